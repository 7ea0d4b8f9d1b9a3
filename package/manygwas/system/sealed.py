"""Records that are kept apart from any run, and must show any damage by themselves."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from manygwas.system.files import digest_of, read_json, write_json

Record = dict[str, Any]


def write_record(path: Path, record: Record) -> None:
    write_json(path, record | {"seal": digest_of(record)})


def read_record(path: Path) -> Record:
    """Empty if there is none that is whole."""
    with suppress(OSError, ValueError):
        record = read_json(path)
        if isinstance(record, dict) and record.pop("seal", None) == digest_of(record):
            return record
    return {}
