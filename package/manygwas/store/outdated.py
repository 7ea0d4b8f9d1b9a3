"""What OUTDATED.txt names. The Snakefile loads this, so it stays light."""

from pathlib import Path

EARLIER_SCAN = "the scan's tables, store/ and run.json"  # in every format


def has_outdated_scan(folder: Path) -> bool:
    note = folder / "OUTDATED.txt"
    return note.is_file() and EARLIER_SCAN.encode() in note.read_bytes()
