"""BSLMM through GEMMA. Each trait's result is a file of its own, under a digest of its inputs, so
that chains can be resumed, and run on another machine."""

import hashlib
import os
import subprocess
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from manygwas.analyses.cis.elastic_net import trait_seed
from manygwas.analyses.cis.plan import OK
from manygwas.analyses.cis.tasks import require_gemma, settings_of
from manygwas.analyses.cis.windows import Group, Piece, Windows
from manygwas.config import Config
from manygwas.layout import FORMAT_VERSION, Layout
from manygwas.system.files import digest_of
from manygwas.system.progress import Progress
from manygwas.system.sealed import read_record, write_record
from manygwas.system.threads import in_order

BATCHES = 10
# The window has chosen the variants, so GEMMA's own filters are off. -notsnp lifts the one on
# frequency even for decorrelated dosages, whose mean may be below 0.
EVERY_VARIANT = ["-notsnp", "-miss", "1", "-r2", "1", "-hwe", "0"]
ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}


@dataclass(frozen=True)
class Genotypes:
    filled: np.ndarray

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(np.rint(self.filled * 1e6).astype("<i4").tobytes()).hexdigest()

    @cached_property
    def text(self) -> str:
        """BIMBAM's format."""
        row = "v%d,A,G" + ",%.6f" * self.filled.shape[1] + "\n"
        return "".join(
            row % (number, *values) for number, values in enumerate(self.filled.tolist(), 1)
        )


@dataclass(frozen=True)
class Chain:
    trait: str
    genotypes: Genotypes
    phenotype: np.ndarray
    seed: int
    flags: list[str]
    # Under the mixed model: the chain with relatedness left in, and that matrix's digest.
    origin: "tuple[Chain, str] | None" = None

    @property
    def digest(self) -> str:
        """Of rounded values, so that another machine's last bits do not change it."""
        if self.origin:
            return digest_of([self.origin[0].digest, self.origin[1]])
        step = 10 ** np.floor(np.log10(self.phenotype.std()) - 4.6)
        rounded = np.rint(self.phenotype / step).astype(int).tolist()
        return digest_of([self.genotypes.digest, rounded, f"{step:.0e}", self.flags])

    def run(self, program: str) -> dict[str, Any]:
        count = len(self.genotypes.filled)
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            (folder / "g").write_text(self.genotypes.text)
            np.savetxt(folder / "p", self.phenotype, "%.10g")
            (folder / "a").write_text("".join(f"v{n},{n},1\n" for n in range(1, count + 1)))
            files = "-g g -p p -a a -outdir . -o out"
            command = [program, *files.split(), *self.flags]
            done = subprocess.run(
                command,
                cwd=folder,
                env=os.environ | ONE_THREAD,
                capture_output=True,
                text=True,
                errors="replace",
            )
            if done.returncode in (-1, -2, -4, -9, -15, -25, 126, 127):  # no fault of this trait's
                raise OSError(
                    f"GEMMA could not finish (status {done.returncode}) {done.stderr[-200:]}"
                )
            draws, path = np.zeros((0, 2)), folder / "out.hyp.txt"
            if not done.returncode and path.exists():
                draws = np.loadtxt(path, skiprows=1, usecols=(0, 1), ndmin=2)
        h, pve = draws[np.isfinite(draws).all(axis=1)].T
        if not len(pve):
            lines = [
                line
                for line in (done.stdout + done.stderr).splitlines()
                if "rror" in line or "RROR" in line
            ]
            return {"status": f"GEMMA failed ({done.returncode}). {' '.join(lines)[:200]}".strip()}
        names, quantiles = (
            ("pve_median", "pve_lower", "pve_upper"),
            np.quantile(pve, [0.5, 0.025, 0.975]),
        )
        found = {"status": OK, "pve": pve.mean(), "h": h.mean(), "draws": len(pve)}
        # Neighbouring draws are alike, so the error of their mean comes from long batches' means.
        means = [batch.mean() for batch in np.array_split(pve, min(BATCHES, len(pve)))]
        found["pve_error"] = np.std(means) / max(1, len(means) - 1) ** 0.5
        return found | dict(zip(names, quantiles.tolist(), strict=True))


def chains(piece: Piece, group: Group, config: Config) -> Iterator[Chain]:
    settings, genotypes = settings_of(config).bslmm, Genotypes(group.filled)
    for row, residual in zip(group.rows, group.residuals, strict=True):
        name, values = piece.units["trait"][row], residual * piece.units["scale"][row]
        seed = trait_seed(config.seed, name)
        flags = f"-bslmm 1 -w {settings.burn_in} -s {settings.iterations} -rpace 10 -seed {seed}"
        origin = None
        if group.before and piece.relatedness:
            origin = next(chains(piece, group.before, config)), piece.relatedness.digest
        yield Chain(name, genotypes, values, seed, flags.split() + EVERY_VARIANT, origin)


def result_path(layout: Layout, trait: str) -> Path:
    name = digest_of(trait)
    return layout.cis / "bslmm" / name[:2] / f"{name}.json"


def run_chains(layout: Layout, config: Config, shard: str, threads: int = 1) -> None:
    program, windows = require_gemma(settings_of(config)), Windows(layout, config)
    units = windows.units("bslmm", shard)
    progress = Progress("chains", len(units))

    def finish(chain: Chain) -> None:
        record = read_record(path := result_path(layout, chain.trait))
        if record.get("digest") != chain.digest or record["result"]["status"] != OK:
            record = {
                "format_version": FORMAT_VERSION,
                "trait": chain.trait,
                "digest": chain.digest,
            }
            write_record(path, record | {"result": chain.run(program) | {"seed": chain.seed}})

    pending = (
        chain
        for piece in windows.pieces(units)
        for group in piece.groups()
        for part in piece.independent(group)
        for chain in chains(piece, part, config)
    )
    with ThreadPoolExecutor(threads) as pool:
        for _ in in_order(pool, finish, pending, 2 * threads):
            progress.advance(1)
