"""Benchmark inputs of any shape, written once to a scratch folder and then reused."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from manygwas.example import write_bed
from manygwas.files import atomic

POOL_VARIANTS = 1024


@dataclass(frozen=True)
class Inputs:
    folder: Path
    samples: int = 35_365
    covariates: int = 12

    @property
    def ids(self) -> list[str]:
        return [f"S{number}" for number in range(self.samples)]

    def bed(self, variants: int, missing: float = 0, chromosomes: int = 1) -> Path:
        """Distinct variants, made quickly by rotating the samples of a small pool."""
        path = self.folder / f"n{self.samples}-m{variants}-missing{missing}-chr{chromosomes}.bed"
        if path.exists():
            return path
        random = np.random.default_rng(1)
        frequency = random.uniform(0.01, 0.5, (POOL_VARIANTS, 1)).astype(np.float32)
        shape = (POOL_VARIANTS, self.samples)
        pool = (random.random(shape, np.float32) < frequency).astype(np.int8)
        pool += random.random(shape, np.float32) < frequency
        pool[random.random(shape, np.float32) < missing] = -1
        with atomic(path) as private:
            write_bed(private, [pool])
            packed = np.fromfile(private, np.uint8, offset=3).reshape(POOL_VARIANTS, -1)
            with private.open("r+b") as stream:
                stream.seek(3)
                for start in range(0, variants, POOL_VARIANTS):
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

    def bgen(self, variants: int) -> Path:
        """8-bit, with zstd, and one call in ten uncertain. A small pool of variants repeats."""
        import bgen

        path = self.folder / f"n{self.samples}-m{variants}.bgen"
        if path.exists():
            return path
        random = np.random.default_rng(1)
        with atomic(path) as private:
            with bgen.BgenWriter(
                pool := private.with_suffix(".pool"), self.samples, self.ids
            ) as out:
                for number in range(256):
                    calls = random.binomial(2, random.uniform(0.01, 0.5), self.samples)
                    doubt = (random.random(self.samples) / 4 * (random.random(self.samples) < 0.1))[
                        :, None
                    ]
                    rows = np.eye(3)[calls] * (1 - doubt) + doubt / 3
                    out.add_variant("", f"rs{number}", "1", number + 1, ["G", "A"], rows)
            data = pool.read_bytes()
            start = 4 + int.from_bytes(data[:4], "little")
            with private.open("wb") as stream:
                stream.write(data[:8] + variants.to_bytes(4, "little") + data[12:start])
                stream.writelines([data[start:]] * (variants // 256))
            for scratch in self.folder.glob(f"{pool.name}*"):
                scratch.unlink()
        return path

    def pgen(self, variants: int) -> Path:
        return self._converted(f"m{variants}-calls", "--bfile", self.bed(variants).with_suffix(""))

    def dosage_pgen(self, variants: int) -> Path:
        return self._converted(f"m{variants}-dosages", "--bgen", self.bgen(variants), "ref-first")

    def _converted(self, name: str, *source: object) -> Path:
        stem = self.folder / f"n{self.samples}-{name}"
        if not stem.with_suffix(".done").exists():
            command = ["plink2", *source, "--double-id", "--make-pgen", "--out", stem]
            subprocess.run(list(map(str, command)), check=True, capture_output=True)
            stem.with_suffix(".done").touch()
        return stem.with_suffix(".pgen")

    def traits(self, traits: int, missing: float = 0) -> Path:
        return self._table(f"n{self.samples}-traits{traits}-missing{missing}", "y", traits, missing)

    def large_traits(self, traits: int) -> Path:
        """As Parquet, where text would take gigabytes."""
        path = self.folder / f"n{self.samples}-traits{traits}.parquet"
        if not path.exists():
            values = np.random.default_rng(1).standard_normal((traits, self.samples), np.float32)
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
