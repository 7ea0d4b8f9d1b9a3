"""BSLMM through GEMMA. Each trait's result is a file of its own, under a digest of its inputs, so
that chains can be resumed, and run on another machine. Users copy those files between machines, so
they are in no journal, and nothing deletes them."""

import hashlib
import os
import subprocess
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from manygwas.analyses.cis.config import Cis
from manygwas.analyses.cis.cutting import Shard
from manygwas.analyses.cis.elastic_net import trait_seed
from manygwas.analyses.cis.layout import CisLayout
from manygwas.analyses.cis.steps import require_gemma
from manygwas.analyses.cis.tables import OK
from manygwas.analyses.cis.windows import Pattern, Piece, Windows
from manygwas.config import Config
from manygwas.steps.job import Job
from manygwas.steps.provenance import FORMAT_VERSION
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
class Posterior:
    """A trait's `bslmm_` columns."""

    status: str | None = None
    seed: int | None = None
    pve: float | None = None
    pve_median: float | None = None
    pve_lower: float | None = None
    pve_upper: float | None = None
    pve_error: float | None = None
    h: float | None = None
    draws: int | None = None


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
        return "".join(row % (n, *values) for n, values in enumerate(self.filled.tolist(), 1))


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

    def run(self, program: str, private: Path) -> Posterior:
        count = len(self.genotypes.filled)
        with tempfile.TemporaryDirectory(dir=private) as scratch:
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
            output = (done.stdout + done.stderr).splitlines()
            errors = " ".join(line for line in output if "error" in line.lower())[:200]
            return Posterior(f"GEMMA failed ({done.returncode}). {errors}".strip(), self.seed)
        median, lower, upper = np.quantile(pve, [0.5, 0.025, 0.975])
        # Neighbouring draws are alike, so the error of their mean comes from long batches' means.
        means = [batch.mean() for batch in np.array_split(pve, min(BATCHES, len(pve)))]
        error = np.std(means) / max(1, len(means) - 1) ** 0.5
        return Posterior(OK, self.seed, pve.mean(), median, lower, upper, error, h.mean(), len(pve))


def chains(piece: Piece, pattern: Pattern, config: Config) -> Iterator[Chain]:
    settings, genotypes = config.section(Cis).bslmm, Genotypes(pattern.filled)
    for row, residual in zip(pattern.rows, pattern.residuals, strict=True):
        name, values = piece.units["trait"][row], residual * piece.units["scale"][row]
        seed = trait_seed(config.seed, name)
        flags = f"-bslmm 1 -w {settings.burn_in} -s {settings.iterations} -rpace 10 -seed {seed}"
        origin = None
        if pattern.before and piece.relatedness:
            origin = next(chains(piece, pattern.before, config)), piece.relatedness.digest
        yield Chain(name, genotypes, values, seed, flags.split() + EVERY_VARIANT, origin)


def stored(layout: CisLayout, trait: str) -> tuple[str | None, Posterior]:
    """With the digest of its inputs, or None if there is no whole result."""
    record = read_record(layout.chain(trait))
    return record.get("digest"), Posterior(**record.get("result", {}))


def run_chains(job: Job[CisLayout]) -> None:
    program, edges = require_gemma(job.config), job.spec(Shard).edges
    progress = Progress("chains", edges[-1] - edges[0])
    job.out.private.mkdir(parents=True)

    def finish(chain: Chain) -> None:
        digest, earlier = stored(job.layout, chain.trait)
        if (digest, earlier.status) != (chain.digest, OK):
            result = vars(chain.run(program, job.out.private))
            about = {"format_version": FORMAT_VERSION, "trait": chain.trait, "digest": chain.digest}
            write_record(job.layout.chain(chain.trait), about | {"result": result})

    with Windows(job.layout, job.config) as windows, ThreadPoolExecutor(job.threads) as pool:
        pending = (
            chain
            for piece in windows.pieces(windows.units(edges[0], edges[-1]))
            if piece.has_features
            for pattern in piece.testable()
            for chain in chains(piece, pattern, job.config)
        )
        for _ in in_order(pool, finish, pending, 2 * job.threads):
            progress.advance(1)
