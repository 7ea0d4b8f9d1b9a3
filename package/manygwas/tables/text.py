"""Text files as runs of whole UTF-8 lines, whatever their compression, encoding and line ends."""

import codecs
import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from manygwas.errors import InputError
from manygwas.system.progress import Progress

RUN_BYTES = 2**24
MAX_LINE_BYTES = 100_000_000
# The library offers the first two only for a file that starts with their mark.
ENCODINGS = ["utf_32", "utf_16", "utf_8", "cp1252", "latin_1"]
WIDE_ENCODINGS = ["utf_32", "utf_16", "utf_16_le", "utf_16_be"]


def line_runs(path: Path, name: str | Path | None = None) -> Iterator[tuple[int, bytes]]:
    """Yield the number of a run's first line, and the run. Every line ends with a line feed.
    `name` is what messages call the file."""
    line, rest, name = 1, b"", name or path
    for data in _utf8_reads(path, name):
        data = rest + data
        # A final carriage return waits for the line feed that may follow it.
        end = max(data.rfind(b"\n"), data.rfind(b"\r", 0, len(data) - 1)) + 1
        run, rest = data[:end], data[end:]
        if run:
            run = _clean(name, run)
            yield line, run
            line += run.count(b"\n")
        require_line(rest, name, line)
    if rest.rstrip(b"\x1a"):  # DOS ends a file with this byte
        yield line, _clean(name, rest.rstrip(b"\x1a") + b"\n")


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """The lines that are not blank."""
    for first, run in line_runs(path):
        for number, line in enumerate(run.decode().split("\n"), first):
            if line.strip():
                yield number, line


def require_line(line: bytes, name: str | Path, number: int) -> None:
    if b"\0" in line:
        raise _not_text(name)
    if len(line) > MAX_LINE_BYTES:
        raise InputError(
            f"{name}, line {number}: this passes the limit of {MAX_LINE_BYTES:,} bytes for a "
            "line. Check that the file has its line ends, or split the table."
        )


def decoded(data: bytes, name: str | Path) -> str:
    """Some text of a file that is otherwise read as bytes."""
    return data.decode("ascii" if data.isascii() else _encoding(data, name))


def _utf8_reads(path: Path, name: str | Path) -> Iterator[bytes]:
    decoder = None
    for data in _reads(path, name):
        # ASCII reads alike in every narrow encoding, so the choice waits for other bytes.
        if decoder is None and (b"\0" in data or not data.isascii()):
            decoder = codecs.getincrementaldecoder(_encoding(data, name))()
        try:
            yield decoder.decode(data, final=not data).encode() if decoder else data
        except UnicodeError as error:
            raise InputError(
                f"{name} is cut short, or mixes encodings ({error}). Save all of it as UTF-8."
            ) from None


def _reads(path: Path, name: str | Path) -> Iterator[bytes]:
    """Decompressed pieces, and an empty one at the end."""
    with unpacked(path, name) as (raw, stream):
        progress = Progress(f"bytes of {path.name} read", path.stat().st_size)
        while data := stream.read(RUN_BYTES):
            progress.advance(raw.tell() - progress.done)
            # Half a character at the end would rule out the right encoding.
            yield data + stream.readline(MAX_LINE_BYTES) if data[-1] > 127 else data
    yield b""


@contextmanager
def unpacked(
    path: Path, name: str | Path, start: int = 0
) -> Iterator[tuple[io.BufferedReader, IO[bytes]]]:
    """A file as it is, and decompressed from a byte at which that can `start`."""
    from xopen import xopen  # here, since a machine that only scans may lack it

    try:
        # Without the file's name, xopen goes by its content: endings often lie.
        with os.fdopen(os.open(path, os.O_RDONLY), "rb") as raw:
            raw.seek(start)
            with xopen(raw, "rb", threads=0) as stream:
                yield raw, stream
    except (MemoryError, InputError):
        raise
    except Exception as error:  # each decompressor has an error class of its own
        raise InputError(
            f"{name} cannot be read ({error}). If it is damaged or cut short, copy it again."
        ) from None


def _encoding(data: bytes, name: str | Path) -> str:
    from charset_normalizer import from_bytes

    # Nearly any bytes pass for UTF-16, so it is offered only where there are its zeros.
    is_wide = b"\0" in data[:200]
    match = from_bytes(
        data[: min(len(data), 2**12) // 4 * 4] if is_wide else data,
        cp_isolation=WIDE_ENCODINGS if is_wide else ENCODINGS,
        # To the library any table looks like noise, and UTF-8 often more so than Latin-1. Given
        # no text to judge, it takes the first that decodes every byte. Byte order does need text.
        chunk_size=2**12 if is_wide else 0,
        steps=1,
        threshold=100,
        preemptive_behaviour=False,
    ).best()
    if match is None:
        raise _not_text(name)
    if not match.encoding.startswith("utf") and re.search(rb"\xc3[\x80-\xbf]|\xef\xbb\xbf", data):
        raise InputError(f"{name} mixes UTF-8 with another encoding. Save all of it as UTF-8.")
    return match.encoding


def _clean(name: str | Path, run: bytes) -> bytes:
    if b"\0" in run:
        raise _not_text(name)
    if b"\r" in run:
        run = run.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return run if run.isascii() else run.replace(codecs.BOM_UTF8, b"")


def _not_text(name: str | Path) -> InputError:
    return InputError(
        f"{name} is not a text file, or is damaged. Save it again as TSV or CSV, or give it the "
        "ending of its real format."
    )
