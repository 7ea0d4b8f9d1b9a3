"""Benchmark inputs of any shape, written once to a scratch folder and then reused."""

import os
import struct
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from coalescent import imputed, linked_calls
from manygwas.project.example import write_bed
from manygwas.system.files import atomic

# Of distinct variants. A pool is longer than the reach of a variant's parents.
POOL_VARIANTS, LINKED_POOL_VARIANTS = 1024, 2048


@dataclass(frozen=True)
class Inputs:
    folder: Path
    samples: int = 35_365
    covariates: int = 12
    linked: bool = False  # coalescent genotypes, in place of the worst case, which has no LD
    rarest: float = 0.001  # the least frequency of imputed variants without LD

    @property
    def cohort(self) -> str:
        rarest = f"-from{self.rarest}" * (self.rarest != Inputs.rarest)
        return f"n{self.samples}{'-linked' * self.linked}{rarest}"

    @property
    def ids(self) -> list[str]:
        return [f"S{number}" for number in range(self.samples)]

    def bed(
        self, variants: int, missing: float = 0, chromosomes: int = 1, rare: bool = False
    ) -> Path:
        """Distinct variants, made quickly by rotating the samples of a small pool.

        With `rare`, frequencies are log-uniform from that of 7 copies.
        """
        name = f"{self.cohort}-m{variants}-missing{missing}-chr{chromosomes}{'-rare' * rare}"
        path = self.folder / f"{name}.bed"
        if path.exists():
            return path
        random = np.random.default_rng(1)
        frequency = random.uniform(0.01, 0.5, (POOL_VARIANTS, 1)).astype(np.float32)
        if rare:
            frequency = np.geomspace(3.5 / self.samples, 0.5, POOL_VARIANTS, dtype=np.float32)[
                :, None
            ]
        shape = (POOL_VARIANTS, self.samples)
        pool = (random.random(shape, np.float32) < frequency).astype(np.int8)
        pool += random.random(shape, np.float32) < frequency
        pool = np.array(self._linked()) if self.linked else pool
        pool[random.random(pool.shape, np.float32) < missing] = -1
        with atomic(path) as private:
            write_bed(private, [pool])
            packed = np.fromfile(private, np.uint8, offset=3).reshape(len(pool), -1)
            with private.open("r+b") as stream:
                stream.seek(3)
                for start in range(0, variants, len(pool)):
                    packed[:, :-1] = np.roll(packed[:, :-1], 1, axis=1)
                    stream.write(packed[: variants - start].tobytes())
                stream.truncate()
            lines = (
                f"{1 + n * chromosomes // variants}\trs{n}\t0\t{100 * n + 1}\tA\tG\n"
                for n in range(variants)
            )
            path.with_suffix(".bim").write_text("".join(lines))
            path.with_suffix(".fam").write_text("".join(f"{i} {i} 0 0 0 -9\n" for i in self.ids))
        return path

    def bgen(self, variants: int, compression: str = "zstd") -> Path:
        """8-bit, with zstd or zlib. A small pool of imputed variants repeats."""
        path = self.folder / f"{self.cohort}-m{variants}-imputed-{compression}.bgen"
        if path.exists():
            return path
        flag, compress = {"zlib": (1, zlib.compress), "zstd": (2, pa.Codec("zstd", 3).compress)}[
            compression
        ]
        start = struct.pack("<IHBB", self.samples, 2, 2, 2) + b"\2" * self.samples + b"\0\x08"
        pool = []
        for probabilities in self._imputed(variants):
            block = start + probabilities[:, :2].tobytes()
            stored = bytes(compress(block))
            pool.append(struct.pack("<II", len(stored) + 4, len(block)) + stored)
        ids = b"".join(_text(2, name) for name in self.ids)
        with atomic(path) as private, private.open("wb") as stream:
            flags = 2**31 | 2 << 2 | flag  # with sample IDs, in layout 2
            stream.write(
                struct.pack("<4I4sI", 28 + len(ids), 20, variants, self.samples, b"bgen", flags)
            )
            stream.write(struct.pack("<II", 8 + len(ids), self.samples) + ids)
            for n, genotypes in zip(range(variants), cycle(pool)):
                names = _text(2, "") + _text(2, f"rs{n}") + _text(2, "1")
                alleles = struct.pack("<IH", 100 * n + 1, 2) + _text(4, "G") + _text(4, "A")
                stream.writelines([names, alleles, genotypes])
        return path

    def pgen(self, variants: int) -> Path:
        """The calls of `bed`."""
        import pgenlib

        def write(writer: Any) -> None:
            with pgenlib.PgenReader(os.fsencode(self.bed(variants)), self.samples) as reader:
                calls = np.empty(self.samples, np.int8)
                for variant in range(variants):
                    reader.read(variant, calls)
                    writer.append_biallelic(calls)

        return self._pgen("calls", variants, write)

    def dosage_pgen(self, variants: int) -> Path:
        """The dosages of `bgen`."""

        def write(writer: Any) -> None:
            pool = [one @ np.arange(3.0) / 255 for one in self._imputed(variants)]
            for dosages in islice(cycle(pool), variants):
                writer.append_dosages(dosages)

        return self._pgen("imputed", variants, write)

    def _pgen(self, kind: str, variants: int, write: Callable[[Any], None]) -> Path:
        """pgenlib's writer is plink2's own, and chooses the same storage for each record."""
        import pgenlib

        path = self.folder / f"{self.cohort}-m{variants}-{kind}.pgen"
        if path.exists():
            return path
        with atomic(path) as private:
            shape, options = (self.samples, variants), {"dosage_present": kind == "imputed"}
            with pgenlib.PgenWriter(os.fsencode(private), *shape, False, **options) as writer:
                write(writer)
            lines = (f"1\t{100 * n + 1}\trs{n}\tG\tA\n" for n in range(variants))
            path.with_suffix(".pvar").write_text("#CHROM\tPOS\tID\tREF\tALT\n" + "".join(lines))
            path.with_suffix(".psam").write_text("#IID\n" + "".join(f"{i}\n" for i in self.ids))
        return path

    def _linked(self) -> np.ndarray:
        return linked_calls(self.folder, self.samples, LINKED_POOL_VARIANTS)

    def _imputed(self, variants: int) -> Iterator[np.ndarray]:
        """A pool of probabilities (samples, 3), in 255ths.

        Without LD, frequencies are log-uniform, so that by default two variants in five are below
        1%. From about 1% to most of a variant's samples are uncertain: more if it is common.
        """
        random = np.random.default_rng(1)
        if self.linked:
            yield from (imputed(calls, random) for calls in self._linked()[:variants])
            return
        for _ in range(min(variants, POOL_VARIANTS)):
            frequency = np.exp(random.uniform(np.log(self.rarest), np.log(0.5)))
            calls = random.binomial(2, frequency, self.samples)
            unsure = random.random(self.samples) < frequency**0.5 * random.uniform(0.4, 1.5)
            doubt = (random.random(self.samples) * 64).astype(int) * unsure
            further = random.binomial(doubt, np.where(calls == 1, 0.5, 0.1))
            probabilities, every = np.empty((self.samples, 3), np.uint8), np.arange(self.samples)
            probabilities[every, calls] = 255 - doubt
            probabilities[every, np.array([1, 0, 1])[calls]] = doubt - further
            probabilities[every, np.array([2, 2, 0])[calls]] = further
            yield probabilities

    def traits(self, traits: int, missing: float = 0) -> Path:
        return self._table(f"n{self.samples}-traits{traits}-missing{missing}", "y", traits, missing)

    def large_traits(self, traits: int, lognormal: bool = False) -> Path:
        """As Parquet, where text would take gigabytes."""
        path = self.folder / f"n{self.samples}-traits{traits}{'-lognormal' * lognormal}.parquet"
        if not path.exists():
            values = np.random.default_rng(1).standard_normal((traits, self.samples), np.float32)
            values = np.exp(values) if lognormal else values
            columns = {"IID": self.ids} | {f"y{number}": row for number, row in enumerate(values)}
            with atomic(path) as private:
                pq.write_table(pa.table(columns), private, use_dictionary=False, compression="none")
        return path

    def covariate_table(self) -> Path:
        return self._table(f"n{self.samples}-covariates{self.covariates}", "c", self.covariates, 0)

    def _table(self, name: str, prefix: str, columns: int, missing: float) -> Path:
        path = self.folder / f"{name}.tsv"
        if path.exists():
            return path
        random = np.random.default_rng([ord(prefix), columns])
        header = ["FID", "IID", *(f"{prefix}{number}" for number in range(columns))]
        rows, ids = max(1, 2**22 // columns), self.ids
        with atomic(path) as private, private.open("w") as stream:
            print(*header, sep="\t", file=stream)
            for start in range(0, self.samples, rows):
                names = ids[start : start + rows]
                values = random.standard_normal((len(names), columns)).round(6)
                cells = pa.array(values.ravel(), mask=random.random(values.size) < missing)
                text = cells.cast(pa.string()).fill_null("NA")
                lines = pc.binary_join(
                    pa.ListArray.from_arrays(range(0, len(text) + 1, columns), text), "\t"
                )
                for sample, line in zip(names, lines.to_pylist(), strict=True):
                    print(sample, sample, line, sep="\t", file=stream)
        return path


def _text(width: int, text: str) -> bytes:
    return len(text).to_bytes(width, "little") + text.encode()
