"""A VCF's or BCF's header, and its records as bytes, from any of them on."""

import codecs
import io
import re
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import deflate

from manygwas.errors import InputError, a_few
from manygwas.system.progress import Progress
from manygwas.tables.text import MAX_LINE_BYTES, decoded, require_line, unpacked

BCF_MAGIC = b"BCF\x02"
# The empty block that ends every whole file of bgzip's.
BGZF_END = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")
COLUMNS = ("#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT")
SAMPLED_BYTES, BUFFER_BYTES = 2**24, 2**18
# GATK from 4.2.3 to 4.5, and GLnexus, write 0/0 for a sample without any read.
JOINT_CALLERS = re.compile(rb"GenotypeGVCFs|GnarlyGenotyper|GLnexus")


@dataclass(frozen=True)
class Head:
    is_bcf: bool
    samples: list[str]
    lines: list[bytes]
    size: int  # in bytes, once unpacked
    fields: set[str]  # of FORMAT: those that the header declares, or the first record has
    needs_reads: bool  # whether a call with a DP of 0 is missing


def read_head(path: Path) -> Head:
    with _opened(path) as (_, stream):
        return _head(path, stream)


def read_records(path: Path, is_bcf: bool, offset: int) -> Generator[bytes, None, None]:
    """Lines, or a BCF's records, from that many unpacked bytes on."""
    block, rest = _block_at(path, offset)
    with _opened(path, block) as (raw, unpacking):
        if unpacking is raw:
            raw.seek(rest, io.SEEK_CUR)
            rest = 0
        in_blocks = is_bcf and unpacking is not raw and _is_block(raw.peek(18))
        stream: Any = _Blocks(raw) if in_blocks else io.BufferedReader(unpacking, BUFFER_BYTES)
        while passed := stream.read(min(rest, BUFFER_BYTES)):
            rest -= len(passed)
        start = raw.tell()
        progress = Progress(f"bytes of {path.name} read", path.stat().st_size - start)
        for number, record in enumerate(_records(stream, is_bcf)):
            if number % 64 == 0:
                progress.advance(raw.tell() - start - progress.done)
            yield record


def estimate_records(path: Path, has_header: bool) -> int:
    """From how many its first megabytes hold."""
    with _opened(path) as (raw, stream):
        is_bcf = has_header and _head(path, stream).is_bcf
        size, count = 0, int(has_header and not is_bcf)  # that one came with the header
        for record in _records(stream, is_bcf):
            size, count = size + len(record), count + 1
            if size >= SAMPLED_BYTES:
                return count * path.stat().st_size // raw.tell()
        return max(1, count)


def is_plain_text(path: Path) -> bool:
    with path.open("rb") as stream:
        return stream.read(1) == b"#"


def _records(stream: IO[bytes], is_bcf: bool) -> Iterator[bytes]:
    return iter(partial(_bcf_record if is_bcf else _line, stream), b"")


def _line(stream: IO[bytes]) -> bytes:
    return stream.readline(MAX_LINE_BYTES + 1)


def _bcf_record(stream: IO[bytes]) -> bytes:
    own, shared = divmod(int.from_bytes(lengths := stream.read(8), "little"), 2**32)
    return lengths + stream.read(shared + own)


class _Blocks:
    """Of bgzip's. Unpacking is half of a BCF's time, and libdeflate does it in whole blocks, 1.7
    times as fast as xopen's stream."""

    def __init__(self, raw: IO[bytes]) -> None:
        self.raw, self.block = raw, memoryview(b"")

    def read(self, size: int) -> bytes:
        if size <= len(self.block):
            wanted, self.block = self.block[:size], self.block[size:]
            return bytes(wanted)
        pieces = []
        while size > len(self.block) and (start := self.raw.read(18)):
            pieces.append(self.block)
            size -= len(self.block)
            rest = self.raw.read(int.from_bytes(start[16:], "little") + 1 - len(start))
            self.block = memoryview(deflate.gzip_decompress(start + rest))
        pieces.append(self.block[:size])
        self.block = self.block[size:]
        return b"".join(pieces)


def _is_block(start: bytes) -> bool:
    """Of bgzip's, and not plain gzip."""
    return start[:4] == BGZF_END[:4] and start[12:14] == b"BC"


def _block_at(path: Path, offset: int) -> tuple[int, int]:
    """Where unpacking can start, and what it must then pass over. Each of bgzip's blocks states
    both its lengths, so none need be unpacked."""
    block = 0
    with path.open("rb") as stream:
        while _is_block(start := stream.read(18)):
            stream.seek(block + max(18, int.from_bytes(start[16:], "little") - 3))
            if (size := int.from_bytes(stream.read(4), "little")) > offset:
                break
            block, offset = stream.tell(), offset - size
    return block, offset


@contextmanager
def _opened(path: Path, start: int = 0) -> Iterator[tuple[io.BufferedReader, IO[bytes]]]:
    """A bgzip file that is cut between two blocks would unpack without any error."""
    with path.open("rb") as stream:
        is_bgzf = _is_block(stream.read(16))
        stream.seek(max(0, path.stat().st_size - len(BGZF_END)))
        if is_bgzf and stream.read() != BGZF_END:
            raise InputError(
                f"{path} is cut short: it lacks the block that ends every bgzip file. "
                "Copy or download it again."
            )
    with unpacked(path, path, start) as streams:
        yield streams


def _head(path: Path, stream: IO[bytes]) -> Head:
    start, first = stream.read(9), b""
    if is_bcf := start.startswith(BCF_MAGIC):
        if start[4:5] == b"\x01":
            raise InputError(
                f"{path} is in BCF 2.1, which only GATK and Picard read. Write it as a .vcf.gz, "
                "with `gatk VcfFormatConverter`."
            )
        length = int.from_bytes(start[5:], "little")
        lines, size = stream.read(length).rstrip(b"\0").strip().splitlines() or [b""], 9 + length
    else:
        lines = [start + _line(stream)]
        while lines[-1].removeprefix(codecs.BOM_UTF8).startswith(b"##") or lines[-1].isspace():
            lines.append(_line(stream))
        size, first = sum(map(len, lines)), _line(stream)
    text = b"\n".join(lines).removeprefix(codecs.BOM_UTF8)
    fields = re.findall(rb"(?m)^##FORMAT=<ID=(\w+)", text)
    fields += b"".join(first.split(b"\t", 9)[8:9]).split(b":")
    samples = _samples(path, len(lines), lines[-1].removeprefix(codecs.BOM_UTF8))
    needs_reads = any(map(JOINT_CALLERS.search, lines[:-1]))
    names = {field.decode(errors="replace") for field in fields}
    return Head(is_bcf, samples, lines, size, names, needs_reads)


def _samples(path: Path, number: int, line: bytes) -> list[str]:
    cells = line.rstrip().split(b"\t", 9)
    if tuple(cell.decode(errors="replace") for cell in cells[:9]) not in (COLUMNS, COLUMNS[:8]):
        raise InputError(
            f"{path} is not a VCF or BCF, or is cut short within its header: line {number} "
            f"should name the columns {' '.join(COLUMNS)} and the samples, with tabs between "
            "them. Check the path, or copy the file again."
        )
    if len(cells) < 10:
        raise InputError(
            f"{path} has no samples: it lists variants only, as a 'sites' file does. "
            "Name the file that holds the genotypes."
        )
    require_line(line, path, number)
    samples = [cell.strip() for cell in decoded(cells[9], path).split("\t")]
    if repeated := [name for name, count in Counter(samples).items() if count > 1 or not name]:
        raise InputError(
            f"{path}, line {number}: the sample ID {a_few(repeated)} is repeated or empty. "
            "Give each sample its own, with bcftools reheader --samples."
        )
    return samples
