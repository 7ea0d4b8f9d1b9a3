"""A VCF's records as variants: one for each ALT allele, from DS or GT, with haploids as 0 or 2."""

import math
from collections.abc import Generator, Sequence
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

import numpy as np

from manygwas.errors import InputError
from manygwas.genotypes.chromosomes import chromosome_name
from manygwas.genotypes.converted.bcf import BinaryParser
from manygwas.genotypes.converted.folder import Conversion, Part
from manygwas.genotypes.converted.heads import read_head, read_records
from manygwas.genotypes.converted.parts import Converter, Parts, Records
from manygwas.genotypes.converted.sites import Site, TextParser
from manygwas.genotypes.converted.writer import ROUNDING, Writer

# Minimac says in FILTER how it came by a variant, which is no failure.
PASSING = ("PASS", ".", "", "GENOTYPED", "GENOTYPED_ONLY", "TYPED", "TYPED_ONLY", "IMPUTED")
# No ALT, a gVCF's "any other allele", and a deletion that has a record of its own.
PLACEHOLDERS = frozenset((".", "", "<NON_REF>", "<*>", "<X>", "*"))
AUTOSOMES = frozenset(map(str, range(1, 23)))
_human_name = cache(lambda chrom: chromosome_name(chrom, 22))


class _OtherScale(Exception):
    """On this chromosome a haploid's DS runs to 2, and not to 1."""


class VcfConverter(Converter):
    """Its `counts` are haploid calls less diploid ones, in records that have both, and dosages
    near 2 on X, in records without calls."""

    def __init__(self, path: Path, parts: Parts, field: str, accepted: Sequence[str]) -> None:
        self.head = head = read_head(path)
        start = Part(0 if head.is_bcf else len(head.lines), head.size)
        super().__init__(path, len(head.samples), parts, start)
        self.field, self.accepted, self.to_two = field, (*PASSING, *accepted), set[str]()
        self._failures = cache(self._failed_filters)
        wanted = ["DS"] * (field != "GT") + ["DP"] * head.needs_reads
        self._parser = BinaryParser(path, head) if head.is_bcf else TextParser(path, head, wanted)

    def run(self) -> Conversion:
        while True:
            try:
                return super().run()
            except _OtherScale as found:
                self.to_two.add(found.args[0])

    def can_use(self, part: Part) -> bool:
        return self.to_two.isdisjoint(part.doubled)

    def records(self, after: Part) -> Generator[bytes, None, None]:
        return read_records(self.path, self.head.is_bcf, after.offset)

    def write(self, records: Records, writer: Writer) -> None:
        for site in self._parser.sites(records):
            failed = self._failures(site.filters)
            for allele, alt in enumerate(site.alts, 1):
                if alt in PLACEHOLDERS:
                    self.part.skipped["no_alt_allele"] += 1
                elif failed:
                    self.part.skipped["failed_filter"] += 1
                    self.part.filters.update(failed)
                else:
                    labels = site.chrom, site.pos, site.id, alt, site.ref
                    writer.add(labels, *self._values(site, allele), _quality(site, allele))

    def _failed_filters(self, filters: str) -> list[str]:
        names = filters.split(";")
        return [name for name in names if not any(fnmatchcase(name, p) for p in self.accepted)]

    def _values(self, site: Site, allele: int) -> tuple[np.ndarray, np.ndarray | None]:
        """Calls as int8 or dosages as float32, and who is haploid, if anyone is."""
        fields = site.format.split(":")
        if "DS" in fields and self.field != "GT":
            self.part.has_ds = True
            return self._dosages(site, allele, "GT" in fields)
        if "GT" not in fields:
            fix = "Set genotypes.field: DS." if "DS" in fields else "Export it with GT or DS."
            raise self._fault(site, f"FORMAT is '{site.format}', without GT. {fix}")
        calls, haploid = self._calls(site, allele)
        if self.head.needs_reads and "DP" in site.tables:
            calls[site.tables["DP"][:, 0] == 0] = -9
        return calls, haploid

    def _calls(self, site: Site, allele: int) -> tuple[np.ndarray, np.ndarray | None]:
        if site.calls is not None:
            return site.calls, None
        if (codes := site.tables.get("GT")) is None:
            return np.full(self.samples, -9, np.int8), None
        if codes.shape[1] > 2:
            raise self._fault(site, "a GT has over two alleles. Only ploidy 1 and 2 can be tested.")
        # 0 for missing, 1 for REF and so on. What pads a haploid call is negative.
        alleles = np.ascontiguousarray(codes.T) >> 1
        if alleles.max() > 1 + len(site.alts):
            raise self._fault(site, "a GT names an allele that ALT does not have. Correct it.")
        first, haploid = alleles[0], (alleles[-1] < 0) | (len(alleles) == 1)
        second = np.where(haploid, first, alleles[-1])
        called = (first > 0) & (second > 0)
        copies = np.add(first == 1 + allele, second == 1 + allele, dtype=np.int8)
        calls = np.where(called, copies, np.int8(-9))
        if not (haploid & called).any():  # many programs write a missing diploid call as one dot
            return calls, None
        balance = self.counts[0]
        if (diploid := called & ~haploid).any():
            balance += haploid & called
            balance -= diploid
        return calls, haploid & (called | (balance >= 0))  # earlier records tell for a missing call

    def _dosages(
        self, site: Site, allele: int, has_calls: bool
    ) -> tuple[np.ndarray, np.ndarray | None]:
        dosages, calls, haploid = self._stated(site, allele), None, None
        if not (is_whole := not math.isnan(least := dosages.min())):
            dosages[np.isnan(dosages)] = np.nan  # htslib's signalling NaN would mislead fmin
        if has_calls and not (is_whole and self.part.diploid.get(site.chrom)):
            calls, haploid = self._calls(site, allele)
            if _human_name(site.chrom) in AUTOSOMES and (calls >= 0).any():
                self.part.diploid.setdefault(site.chrom, haploid is None)
        most = dosages.max() if is_whole else np.fmax.reduce(dosages)
        least = least if is_whole else np.fmin.reduce(dosages)
        if least < -ROUNDING or most > 2 + ROUNDING:
            value = least if least < -ROUNDING else most
            raise self._fault(
                site, f"a DS is {value:g}, and must be from 0 to 2, or a dot. Correct it."
            )
        if calls is not None and haploid is not None:
            self._scale(site, dosages, calls, haploid)
        elif _human_name(site.chrom) == "X" and (calls is None or calls.max() < 0) and most > 0:
            self.part.bare_x = self.part.bare_x or site.place
            self.counts[1] += dosages > 1.5
        if least < 0 or most > 2 or haploid is not None:
            dosages = dosages.clip(0, 2)
        if not is_whole:  # plink2, for one, leaves out a DS that only repeats the call
            np.copyto(dosages, -9 if calls is None else calls, where=np.isnan(dosages))
        return dosages, haploid

    def _stated(self, site: Site, allele: int) -> np.ndarray:
        """NaN where there is none."""
        table, alts = site.tables.get("DS"), len(site.alts)
        if table is not None and table.dtype.kind not in "fi":
            raise self._fault(site, "the header does not declare DS as Type=Float. Correct it.")
        if table is not None and table.dtype.kind == "i":
            is_missing = table < np.iinfo(table.dtype).min + 8
            table = np.where(is_missing, np.nan, table).astype(np.float32)
        if table is not None and table.shape[1] == alts:
            return table[:, allele - 1].copy()
        if table is None or np.isnan(table).all():
            return np.full(self.samples, np.nan, np.float32)
        raise self._fault(
            site,
            f"DS has {table.shape[1]} numbers a sample, and ALT has {alts} alleles. Give one for "
            "each, or set genotypes.field: GT.",
        )

    def _scale(
        self, site: Site, dosages: np.ndarray, calls: np.ndarray, haploid: np.ndarray
    ) -> None:
        """Double the haploids' dosages, unless the file has done so."""
        beyond, balances = dosages > 1 + ROUNDING, self.part.beyond_one
        if site.chrom in self.to_two or site.chrom in balances:
            carriers = haploid & (calls == 2) & ~np.isnan(dosages)
            balances[site.chrom] += 2 * int((carriers & beyond).sum()) - int(carriers.sum())
        elif (beyond & haploid & (calls >= 0)).any():
            raise _OtherScale(site.chrom)
        else:
            dosages *= 1 + (haploid & ~beyond)
            self.part.doubled[site.chrom] += 1

    def require_sense(self) -> None:
        part = self.part
        if self.field == "DS" and part.variants and not part.has_ds:
            raise InputError(f"{self.path}: no record has DS. Set genotypes.field: GT.")
        for chrom in (chrom for chrom, balance in part.beyond_one.items() if balance < 0):
            raise InputError(
                f"{self.path}: on chromosome {chrom} the DS of haploid calls mostly runs to 1, but "
                "some are above it. Export it again on one scale, or set genotypes.field: GT."
            )
        # If males' dosages run to 1, theirs are near 2 only in the pseudoautosomal regions.
        few, many = np.quantile(self.counts[1], [0.02, 0.98])
        if part.bare_x and few <= 0.15 * many:
            raise InputError(
                f"{self.path}, {self._word} {part.bare_x}: X has DS without GT, so nothing says "
                "whether a male's dosage runs to 1 or to 2. Export it with both fields, or leave "
                "X out."
            )

    @property
    def _word(self) -> str:
        return "record" if self.head.is_bcf else "line"

    def _fault(self, site: Site, problem: str) -> InputError:
        place = f"{self._word} {site.place} ({site.chrom}:{site.pos})"
        return InputError(f"{self.path}, {place}: {problem}")


def _quality(site: Site, allele: int) -> float:
    if not site.quality:
        return math.nan
    values = site.quality.split(",")
    try:
        return float(values[allele - 1 if len(values) > 1 else 0])
    except (ValueError, IndexError):  # such as a dot
        return math.nan
