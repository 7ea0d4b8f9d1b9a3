"""What a step's key is made from."""

from manygwas.pipeline.config import parse_config
from manygwas.pipeline.registry import STEPS
from manygwas.system.files import as_json


def test_a_default_that_is_written_out_changes_no_key():
    """As it would if a real number's default were an integer."""
    given = {"genotypes": {"path": "g"}, "phenotypes": {"path": "p"}, "cis": {"positions": "s"}}
    config = parse_config(given, "")
    again = parse_config(as_json(config.model_dump()), "")
    for step in STEPS.values():
        assert step.settings_of(again) == step.settings_of(config)
