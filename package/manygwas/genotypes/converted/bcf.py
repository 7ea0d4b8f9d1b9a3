"""The records of a BCF, with their genotypes left in place. cyvcf2 would widen every allele to 32
bits, which takes four times as long as unpacking the file."""

import re
import struct
from collections.abc import Iterator
from itertools import islice, starmap
from pathlib import Path

import numpy as np

from manygwas.errors import InputError
from manygwas.genotypes.converted.heads import Head
from manygwas.genotypes.converted.parts import Records
from manygwas.genotypes.converted.sites import QUALITY_KEYS, Site
from manygwas.genotypes.converted.usual import INVALID, diploid_calls

RUN_CALLS = 2**18  # of the usual records that are read together
# The lengths of a record's two parts, CHROM, POS, and how many INFO entries, alleles and cells.
_START = struct.Struct("<IIii8xHHI")
_LETTERS = {0: "b", 1: "b", 2: "h", 3: "i", 5: "f", 7: "c"}  # of struct and NumPy, by BCF's type
_BYTES = {kind: struct.calcsize(letter) for kind, letter in _LETTERS.items()}
_DECLARED = re.compile(r"##(contig|FILTER|INFO|FORMAT)=<(?:.*?,)??ID=([^,>]*).*?(?:,IDX=(\d+))?>")


def _read_usual(run: list[Site]) -> None:
    """The calls of the records that have one ALT allele and are diploid."""
    usual = [
        site
        for site in run
        if len(site.alts) == 1 and "GT" in site.tables and site.tables["GT"].strides == (2, 1)
    ]
    if usual:
        codes = np.concatenate([site.tables["GT"] for site in usual]).view(np.uint8)
        codes = codes.reshape(len(usual), -1)
        most = codes.max(axis=1).tolist()
        for site, calls, highest in zip(usual, diploid_calls(codes), most, strict=True):
            site.calls = calls if highest < INVALID else None


class BinaryParser:
    def __init__(self, path: Path, head: Head) -> None:
        self.path, self.samples = path, len(head.samples)
        contigs, keys = dict[str, int](), {"PASS": 0}
        for line in head.lines:
            if found := _DECLARED.fullmatch(line.decode(errors="replace").strip()):
                known = contigs if found[1] == "contig" else keys
                known.setdefault(found[2], int(found[3] or len(known)))
        self.contigs, self.keys = ({n: name for name, n in own.items()} for own in (contigs, keys))
        self.states_quality = not keys.keys().isdisjoint(QUALITY_KEYS)

    def sites(self, records: Records) -> Iterator[Site]:
        sites = starmap(self._checked_site, records)
        while run := list(islice(sites, max(1, RUN_CALLS // self.samples))):
            _read_usual(run)
            yield from run

    def _checked_site(self, number: int, data: bytes) -> Site:
        try:
            return self._site(number, data)
        except (struct.error, LookupError, ValueError):
            raise InputError(
                f"{self.path}, record {number}: the file is damaged or cut short here. "
                "Copy it again."
            ) from None

    def _site(self, number: int, data: bytes) -> Site:
        shared, own, contig, pos, entries, alleles, cells = _START.unpack_from(data)
        shared += 8  # the lengths themselves
        if cells & 0xFFFFFF != self.samples or not _START.size <= shared == len(data) - own:
            raise ValueError
        at, texts = _START.size, []
        for _ in range(1 + alleles):
            _, size, at = _described(data, at)
            texts.append(data[at : (at := at + size)].rstrip(b"\0").decode() or ".")
        name, ref, *alts = texts
        numbers, at = _values(data, at)
        filters = ";".join([self.keys[one] for one in numbers]) or "."
        quality = self._quality(data, at, entries) if self.states_quality else ""
        labels = self.contigs[contig], pos + 1, name, ref, alts or ["."]
        fields, tables = self._fields(data, shared, cells >> 24)
        return Site(number, *labels, filters, quality, fields, tables)

    def _quality(self, data: bytes, at: int, entries: int) -> str:
        for _ in range(entries):
            key, at = _number(data, at)
            if self.keys[key] in QUALITY_KEYS:
                values = _values(data, at)[0]
                is_text = data[at] & 15 == 7
                return b"".join(values).decode() if is_text else ",".join(map(str, values))
            kind, size, at = _described(data, at)
            at += size * _BYTES[kind]
        return ""

    def _fields(self, data: bytes, at: int, count: int) -> tuple[str, dict[str, np.ndarray]]:
        names, tables = [], {}
        for _ in range(count):
            key, at = _number(data, at)
            kind, size, at = _described(data, at)
            names.append(name := self.keys[key])
            if name in ("GT", "DS", "DP") and size:
                values = np.frombuffer(data, _LETTERS[kind], self.samples * size, at)
                tables[name] = values.reshape(-1, size)
            at += self.samples * size * _BYTES[kind]
        if at != len(data) or ("GT" in tables and tables["GT"].dtype.kind != "i"):
            raise ValueError
        return ":".join(names), tables


def _described(data: bytes, at: int) -> tuple[int, int, int]:
    """The type and the number of the values that follow, and where they start."""
    size, kind = divmod(data[at], 16)
    return (kind, size, at + 1) if size < 15 else (kind, *_number(data, at + 1))


def _number(data: bytes, at: int) -> tuple[int, int]:
    if data[at] == 0x11:  # one byte, as nearly all are
        return data[at + 1], at + 2
    end = at + 1 + _BYTES[data[at] & 15]
    return int.from_bytes(data[at + 1 : end], "little"), end


def _values(data: bytes, at: int) -> tuple[tuple, int]:
    kind, size, at = _described(data, at)
    return struct.unpack_from(f"<{size}{_LETTERS[kind]}", data, at), at + size * _BYTES[kind]
