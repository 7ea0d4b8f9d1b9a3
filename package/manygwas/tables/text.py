"""Text files as runs of whole UTF-8 lines, whatever their compression, encoding and line ends."""

import bz2
import codecs
import gzip
import lzma
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from manygwas.errors import InputError

RUN_BYTES = 2**24
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def line_runs(path: Path) -> Iterator[tuple[int, bytes]]:
    """Yield the number of a run's first line, and the run. Every line ends with a line feed."""
    line, rest = 1, b""
    for data in _utf8_reads(path):
        data = rest + data
        # A final carriage return waits for the line feed that may follow it.
        end = max(data.rfind(b"\n"), data.rfind(b"\r", 0, len(data) - 1)) + 1
        run, rest = data[:end], data[end:]
        if run:
            run = _clean(path, run)
            yield line, run
            line += run.count(b"\n")
    if rest.rstrip(b"\x1a"):  # DOS ends a file with this byte
        yield line, _clean(path, rest.rstrip(b"\x1a") + b"\n")


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """The lines that are not blank."""
    for first, run in line_runs(path):
        for number, line in enumerate(run.decode().split("\n"), first):
            if line.strip():
                yield number, line


def _utf8_reads(path: Path) -> Iterator[bytes]:
    try:
        with _decompressed(path) as stream:
            data = stream.read(RUN_BYTES)
            encoding = _wide_encoding(data)
            decoder = codecs.getincrementaldecoder(encoding)() if encoding else None
            while data:
                yield decoder.decode(data).encode() if decoder else data
                data = stream.read(RUN_BYTES)
            if decoder:
                decoder.decode(b"", final=True)
    except (OSError, EOFError, UnicodeError, zlib.error, lzma.LZMAError) as error:
        raise InputError(
            f"{path} cannot be read ({error}). If it is damaged or cut short, copy it again."
        ) from None


def _decompressed(path: Path) -> Any:
    with path.open("rb") as stream:
        magic = stream.read(10)
    if magic.startswith(b"\x1f\x8b"):
        return gzip.open(path)
    if magic.startswith(b"\x28\xb5\x2f\xfd"):
        return pa.input_stream(path, compression="zstd")
    if magic.startswith(b"BZh") and magic.endswith(b"1AY&SY"):
        return bz2.open(path)
    if magic.startswith(b"\xfd7zXZ"):
        return lzma.open(path)
    return path.open("rb")


def _wide_encoding(start: bytes) -> str | None:
    for mark, encoding in _MARKS.items():
        if start.startswith(mark):
            return encoding
    even, odd = start[0:200:2], start[1:200:2]
    if 2 * odd.count(0) > len(odd) and 0 not in even:
        return "utf-16-le"
    if 2 * even.count(0) > len(even) and 0 not in odd:
        return "utf-16-be"
    return None


def _clean(path: Path, run: bytes) -> bytes:
    if b"\0" in run:
        raise InputError(
            f"{path} is not a text file, or is damaged. Save it again as TSV or CSV, or give it "
            "the ending of its real format."
        )
    if b"\r" in run:
        run = run.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if run.isascii():
        return run
    run = run.replace(codecs.BOM_UTF8, b"")
    try:
        run.decode()
    except UnicodeDecodeError:
        return b"\n".join(_from_windows(line) for line in run.split(b"\n"))
    return run


def _from_windows(line: bytes) -> bytes:
    for encoding in ("utf-8", "cp1252"):
        try:
            return line.decode(encoding).encode()
        except UnicodeDecodeError:
            continue
    return line.decode("latin-1").encode()
