"""What computed a result."""

import datetime
import platform
import resource
import sys
from contextlib import suppress
from functools import cache
from importlib import metadata
from typing import TYPE_CHECKING, Any

import manygwas

if TYPE_CHECKING:
    from manygwas.config import Config

FORMAT_VERSION = 1  # of all that is stored outside the store
LIBRARIES = ("numpy", "pandas", "pgenlib", "pyarrow", "pydantic", "snakemake", "torch")


def run_record(config: "Config") -> dict[str, Any]:
    """How every run.json begins. An analysis's own also has a `summary` line and `warnings`."""
    return {
        "format_version": FORMAT_VERSION,
        "finished": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "config": config.model_dump(),
        "versions": _versions(),
    }


@cache
def _versions() -> dict[str, str]:
    found = {"manygwas": manygwas.__version__, "python": platform.python_version()}
    for library in LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            found[library] = metadata.version(library)
    return found


def peak_memory_mb() -> int:
    """Of this process. Snakemake's own figure is sampled, so it misses short peaks."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak // (2**20 if sys.platform == "darwin" else 2**10)
