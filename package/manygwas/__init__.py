"""Exact genome-wide association for thousands of traits at once."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from manygwas.errors import InputError

if TYPE_CHECKING:
    from manygwas.analyses.scan.arrays import scan_arrays
    from manygwas.store.reader import open_results

__version__ = "0.1.0"
__all__ = ["InputError", "open_results", "scan_arrays"]

# Imported on first use, so that `import manygwas` loads neither torch nor pandas.
_HOMES = {"open_results": "manygwas.store.reader", "scan_arrays": "manygwas.analyses.scan.arrays"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'manygwas' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
