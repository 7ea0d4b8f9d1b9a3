"""What OUTDATED.txt names. The Snakefile loads this, so it stays light."""

from pathlib import Path

EARLIER_SCAN = "the scan's tables, store/ and run.json"  # in every format


def is_outdated(folder: Path, what: str = EARLIER_SCAN) -> bool:
    """`what` is the scan, or an analysis's folder, such as `cis/`."""
    note = folder / "OUTDATED.txt"
    return note.is_file() and f" {what}".encode() in note.read_bytes()
