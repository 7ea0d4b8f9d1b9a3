"""The whole config: the one source of its keys, defaults and JSON schema."""

from collections.abc import Mapping
from typing import Any

from pydantic import Field, create_model

from manygwas.config import Addition, Config, Section
from manygwas.config.loading import validated
from manygwas.pipeline.registry import ANALYSES


def _field(section: type[Section]) -> Any:
    if issubclass(section, Addition):
        return section | None, Field(None, description=section.__doc__)
    return section, section.model_validate({})


WholeConfig = create_model(
    "Config", __base__=Config, **{one.name: _field(one.section) for one in ANALYSES if one.section}
)


def parse_config(given: Mapping[str, Any], origin: str) -> Config:
    return validated(WholeConfig, given, origin)
