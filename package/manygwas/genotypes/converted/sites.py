"""The records of a VCF, one by one. htslib parses all genotypes but the usual ones."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby, islice
from operator import attrgetter
from pathlib import Path
from typing import Any

import cyvcf2
import numpy as np

from manygwas.errors import InputError
from manygwas.genotypes.converted.heads import COLUMNS, Head, is_plain_text
from manygwas.genotypes.converted.parts import Records
from manygwas.genotypes.converted.usual import read_usual
from manygwas.system.files import nameless_file
from manygwas.tables.text import decoded, require_line

# Imputation quality in INFO, from Minimac, Beagle, IMPUTE or GLIMPSE, and STITCH or QUILT.
QUALITY_KEYS = ("R2", "DR2", "INFO", "INFO_SCORE")
_QUALITY = re.compile(rf"(?:^|;)(?:{'|'.join(QUALITY_KEYS)})=([^;]*)")
_FORMAT = re.compile(r"[\w.:]+")
# htslib takes any other field for text, which spares it their numbers.
_HEADER = """##fileformat=VCFv4.2
##contig=<ID=1>
##FORMAT=<ID=GT,Number=1,Type=String,Description="">
"""
_NUMBERS = '##FORMAT=<ID={},Number=A,Type=Float,Description="">\n'
# It reads the header again for each batch of lines, so a batch must be far the longer.
BATCH_BYTES, BATCH_BYTES_A_SAMPLE = 2**23, 256
RUN_CALLS = 2**14  # of the usual records that are read together
_format = attrgetter("format")


@dataclass(slots=True)
class Site:
    place: int  # its line, or in a BCF its record
    chrom: str
    pos: int
    id: str
    ref: str
    alts: list[str]
    filters: str
    quality: str  # a number, one for each ALT, or nothing
    format: str
    # By field, (samples, numbers). GT is in htslib's codes, and may be absent if there are `calls`.
    tables: dict[str, np.ndarray] = field(default_factory=dict)
    calls: np.ndarray | None = None  # of a usual record
    cells: bytes = b""  # the rest of its line


class TextParser:
    """htslib sees only FORMAT and the samples, of lines that are known to be whole. It would
    crash on a blank line or a bad position, and pass over a cell too many."""

    def __init__(self, path: Path, head: Head, wanted: list[str]) -> None:
        """Beside GT, the first of the `wanted` fields that a record has is read."""
        cyvcf2.cyvcf2.set_htslib_log_level(0)
        self.path, self.samples, self.wanted = path, len(head.samples), wanted
        columns = "\t".join([*COLUMNS, *map(str, range(self.samples))])
        self._header = "".join([_HEADER, *map(_NUMBERS.format, wanted), columns]).encode()

    def sites(self, records: Records) -> Iterator[Site]:
        batch, size, limit = [], 0, max(BATCH_BYTES, BATCH_BYTES_A_SAMPLE * self.samples)
        for number, line in self._lines(records):
            batch.append(self._site(number, line))
            if (size := size + len(line) + 1000) > limit:  # a site itself takes room too
                yield from self._parsed(batch)
                batch, size = [], 0
        yield from self._parsed(batch)

    def _lines(self, records: Records) -> Records:
        for number, whole in records:
            require_line(whole, self.path, number)
            if line := whole.rstrip(b" \t\r\n\x1a"):  # DOS ends a file with the last of these
                yield number, line
            # A file without compression has no other sign that it is whole.
            if not whole.endswith((b"\n", b"\r")) and is_plain_text(self.path):
                *others, last = line.split(b"\t")[9:] or [b""]
                if len(last) < min(map(len, others), default=0):
                    problem = "the file is cut short within this line. Copy it again."
                    raise self._fault(number, problem)

    def _site(self, number: int, line: bytes) -> Site:
        cells = line.split(b"\t", 9)[-1]
        fixed = decoded(line[: -len(cells) - 1], self.path).split("\t")
        if line.startswith(b"#"):
            problem = "a header stands among the records. Join files with bcftools concat"
            raise self._fault(number, f"{problem}, or list them in the config.")
        if len(fixed) < 9:
            raise self._misshapen(number, line.count(b"\t") + 1)
        chrom, pos, name, ref, alts, _, filters, info, fields = fixed
        if not (pos.isdecimal() and len(pos) < 16):
            raise self._fault(number, f"the position '{pos[:20]}' is no whole number. Correct it.")
        quality = found[1] if (found := _QUALITY.search(info)) else ""
        labels = chrom, int(pos), name, ref, alts.split(",")
        return Site(number, *labels, filters, quality, fields, cells=cells)

    def _parsed(self, batch: list[Site]) -> Iterator[Site]:
        height = max(1, RUN_CALLS // self.samples)
        biallelic = sorted((site for site in batch if len(site.alts) == 1), key=_format)
        for _, group in groupby(biallelic, _format):
            while run := list(islice(group, height)):
                if not self._read_usual(run) and len(run) > 1:
                    for site in run:
                        self._read_usual([site])
        others = [site for site in batch if site.calls is None]
        records = self._through_htslib(others) if others else iter(())
        for site in batch:
            try:
                if site.calls is None:
                    site.tables = self._tables(next(records))
            except MemoryError:
                raise
            except Exception:  # cyvcf2 has no class of its own
                problem = "a sample's cell does not fit FORMAT. A GT must be like 0/1, and a DS a"
                fix = "number. Correct the line, or copy the file again if it is cut short."
                raise self._fault(site.place, f"{problem} {fix}") from None
            yield site
            site.tables = {}

    def _tables(self, record: Any) -> dict[str, np.ndarray]:
        tables = {"GT": record.format("GT", int), **{n: record.format(n) for n in self.wanted}}
        return {name: table for name, table in tables.items() if table is not None}

    def _read_usual(self, run: list[Site]) -> bool:
        fields, lines = run[0].format, [site.cells for site in run]
        name = next((name for name in self.wanted if name in fields.split(":")), None)
        found = read_usual(fields, lines, self.samples, name)
        for site, (calls, numbers) in zip(run, found or (), strict=False):
            site.calls = calls
            if name and numbers is not None:
                site.tables = {name: numbers[:, None]}
        return bool(found)

    def _through_htslib(self, sites: list[Site]) -> Iterator[Any]:
        with os.fdopen(nameless_file(), "w+b") as stream:
            stream.write(self._header)
            for site in sites:
                columns = site.cells.count(b"\t") + 10
                if columns != self.samples + 9 or not _FORMAT.fullmatch(site.format):
                    raise self._misshapen(site.place, columns)
                start = f"\n1\t1\t.\tA\tC\t.\t.\t.\t{site.format}\t"
                stream.writelines([start.encode(), site.cells])
            stream.seek(0)
            return cyvcf2.VCF(os.dup(stream.fileno()))

    def _misshapen(self, number: int, found: int) -> InputError:
        return self._fault(
            number,
            f"expected FORMAT and {self.samples:,} samples, in {self.samples + 9:,} columns with "
            f"tabs between them, and found {found:,}. If the file is cut short, copy it again.",
        )

    def _fault(self, number: int, problem: str) -> InputError:
        return InputError(f"{self.path}, line {number}: {problem}")
