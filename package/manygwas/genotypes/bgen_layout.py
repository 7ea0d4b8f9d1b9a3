"""The uncompressed parts of a BGEN file: its header, sample IDs and variant records.

Parsed here, with every length checked, so that a damaged file is refused before a decoder sees it.
"""

import os
import struct
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa

from manygwas.errors import InputError

NO_COMPRESSION, ZLIB, ZSTD = range(3)


@dataclass(frozen=True)
class Record:
    start: int
    name: str
    chrom: str
    position: int
    alleles: list[str]
    data: int = field(compare=False)  # where its genotype block begins, which a .bgi does not say
    end: int


class BgenFile:
    def __init__(self, path: Path, stream: BinaryIO) -> None:
        self.path, self.stream = path, stream
        self.size = os.fstat(stream.fileno()).st_size
        offset, self._length, self.records, self.samples, magic = struct.unpack(
            "<IIII4s", self._take(20)
        )
        if magic not in (b"bgen", b"\0\0\0\0") or not 20 <= self._length <= offset <= self.size:
            raise InputError(f"{path} does not begin like a BGEN file. Check the path.")
        self.first_record = offset + 4
        stream.seek(self._length)
        flags = self._number(4)
        self.compression, self.layout, self._has_ids = flags & 3, flags >> 2 & 15, bool(flags >> 31)
        if self.layout not in (1, 2) or self.compression > ZSTD:
            raise InputError(f"{path} is not BGEN 1.1, 1.2 or 1.3. Convert it with qctool.")

    def embedded_ids(self) -> list[str] | None:
        if not self._has_ids:
            return None
        self.stream.seek(self._length + 4)
        length, count = self._number(4), self._number(4)
        ids = [self._text(2) for _ in range(count if count == self.samples else 0)]
        if count != self.samples or self.stream.tell() != self._length + 4 + length:
            raise self.damaged("its list of samples does not fit its header")
        return ids

    def record(self, start: int) -> Record:
        self.stream.seek(start)
        if self.layout == 1 and self._number(4) != self.samples:
            raise self.damaged(f"the variant at byte {start:,} has the wrong number of samples")
        other_name, rsid, chrom = self._text(2), self._text(2), self._text(2)
        position = self._number(4)
        alleles = [self._text(4) for _ in range(2 if self.layout == 1 else self._number(2))]
        data = self.stream.tell()
        bare = self.layout == 1 and self.compression == NO_COMPRESSION
        end = data + (6 * self.samples if bare else 4 + self._number(4))
        if end > self.size or not alleles:
            raise self.damaged(f"the variant at byte {start:,} is incomplete")
        name = rsid if rsid not in ("", ".") else other_name or "."
        return Record(start, name, chrom, position, alleles, data, end)

    def genotypes(self, record: Record) -> bytes:
        """Its genotype block in layout 2. If compressed, that begins with its expanded length."""
        self.stream.seek(record.data + 4)
        return self._take(record.end - record.data - 4)

    def has_haploids(self, record: Record) -> bool:
        if self.layout == 1:
            return False
        block = self.genotypes(record)
        try:
            if self.compression == ZLIB:
                block = zlib.decompressobj().decompress(block[4:], 8)
            elif self.compression == ZSTD:
                block = pa.input_stream(pa.py_buffer(block[4:]), compression="zstd").read(8)
            return block[6] == 1  # the least ploidy
        except (zlib.error, OSError, IndexError) as error:
            raise self.damaged(f"variant {record.name} does not decompress: {error}") from None

    def damaged(self, problem: str) -> InputError:
        return InputError(f"{self.path} is damaged or cut short: {problem}. Copy it again.")

    def undecodable(self, start: int, problem: str) -> InputError:
        return InputError(
            f"{self.path}: variant {self.record(start).name} cannot be decoded: {problem}. Copy "
            "the file again if it is damaged, or leave the variant out with variants.exclude."
        )

    def _take(self, count: int) -> bytes:
        data = self.stream.read(count) if count <= self.size else b""
        if len(data) != count:
            raise self.damaged("it ends before all that it promises")
        return data

    def _number(self, width: int) -> int:
        return int.from_bytes(self._take(width), "little")

    def _text(self, width: int) -> str:
        length = self._number(width)
        if length > 2**26:
            raise self.damaged(f"the label at byte {self.stream.tell():,} makes no sense")
        return self._take(length).decode(errors="replace")
