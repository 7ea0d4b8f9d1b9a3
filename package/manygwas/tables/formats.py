"""Opening a table in whatever format it has."""

from collections.abc import Collection
from pathlib import Path

from manygwas.errors import InputError
from manygwas.tables.delimited import DelimitedSheet
from manygwas.tables.numbers import Numbers
from manygwas.tables.parquet import ParquetSheet
from manygwas.tables.sheet import Sheet


def magic_of(path: Path) -> bytes:
    try:
        with path.open("rb") as stream:
            return stream.read(6)
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}). Check the path.") from None


def open_sheet(
    path: Path,
    headings: Collection[str],
    numbers: Numbers,
    sheet: str | None,
    ragged: bool = False,
    optional_header: bool = False,
) -> Sheet:
    """By content, since a file's ending often lies."""
    magic = magic_of(path)
    if magic.startswith(b"PAR1\x15"):
        return ParquetSheet(path, numbers)
    if magic.startswith(b"PK\x03\x04") and path.suffix.lower() in (".xlsx", ".xlsm"):
        from manygwas.tables.workbook import WorkbookSheet

        book = WorkbookSheet(path, sheet, headings, numbers)
        if optional_header and not book.is_known:  # its first entry would pass for the header
            raise InputError(f"{path} has no header that is known here. Save it as text.")
        return book
    return DelimitedSheet(path, headings, numbers, ragged, optional_header)
