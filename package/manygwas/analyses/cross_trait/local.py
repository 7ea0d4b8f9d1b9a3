"""The task that runs LAVA on some loci."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import combinations

import numpy as np
import pyarrow as pa

from manygwas.analyses.cross_trait import tables
from manygwas.analyses.cross_trait.config import CrossTrait
from manygwas.analyses.cross_trait.genotypes import LdGenotypes
from manygwas.analyses.cross_trait.lava import LARGEST_RHO, Draws, Locus, marginal_correlations
from manygwas.analyses.cross_trait.lava_files import Place, read_overlap
from manygwas.analyses.cross_trait.layout import CrossTraitLayout
from manygwas.analyses.cross_trait.ldsc import liability_factor
from manygwas.analyses.cross_trait.plan import Loci
from manygwas.analyses.cross_trait.reference import Reference
from manygwas.analyses.cross_trait.regression import NOT_HERITABLE, OK, TOO_FEW, Row
from manygwas.steps.job import Job
from manygwas.sumstats.catalogue import Trait
from manygwas.sumstats.matching import orientations

MAX_MISSING = 0.05
MAX_COMPONENTS_A_SAMPLE = 0.1
# A locus uses the SNPs that all its traits have, so a trait with few must not take part.
MIN_COVERAGE = 0.5
PART_LOCI = 10


def local_estimates(job: Job[CrossTraitLayout]) -> int:
    task = job.spec(Loci)
    genotypes, overlap = LdGenotypes.load(job.layout, task.population), _overlap(job, task)
    chromosome = lru_cache(1)(Reference(job.layout, task.population).table)

    def work(place: Place) -> tables.Found:
        variants, labels, pairs = chromosome(place.chrom), vars(place), list[Row]()
        start, stop = np.searchsorted(variants["pos"], [place.start, place.end + 1])
        rows = {number: labels | {"trait": number, "status": TOO_FEW} for number in task.traits}
        if fitted := _fit(genotypes, variants[start:stop], task.traits, rows):
            (locus, numbers), least = fitted, -np.log10(task.p)
            passed = [
                (row, number)
                for row, number in enumerate(numbers)
                if rows[number]["status"] == OK and rows[number]["neg_log10_p"] >= least
            ]
            draws = Draws(locus.components, job.config.seed, int(place.chrom), abs(place.start))
            pairs += (
                labels | row for row in _pairs(locus, draws, passed, set(task.against), overlap)
            )
        return {"local_heritability": list(rows.values()), "local_correlation": pairs}

    return tables.in_parts(job, "loci", task.places, PART_LOCI, work)


def _fit(
    genotypes: LdGenotypes, variants: pa.Table, every: dict[int, Trait], rows: dict[int, Row]
) -> tuple[Locus, list[int]] | None:
    """Fills in the traits' rows, and gives the locus with the numbers of its traits."""
    if len(variants) < 2:
        return None
    z, n = np.empty((2, len(rows), len(variants)), np.float32)
    for row, number in enumerate(rows):
        every[number].read(variants["slot"][0].as_py(), z[row], n[row])
    z, n = z.astype(np.float64), n.astype(np.float64)
    present = ~np.isnan(z) & (variants["missing"].to_numpy() <= MAX_MISSING)
    covered = present.sum(axis=1) >= max(2, MIN_COVERAGE * np.median(present.sum(axis=1)))
    used = np.flatnonzero(present[covered].all(axis=0))
    if not covered.any() or len(used) < 2:
        return None
    numbers, variants = np.array(list(rows))[covered].tolist(), variants.take(used)
    z, n = z[covered][:, used] * np.sign(orientations(variants)), n[covered][:, used]
    traits, eaf = [every[number] for number in numbers], variants["eaf"].to_numpy()
    shares = [trait.record.case_share for trait in traits]
    marginal = [marginal_correlations(z[row], n[row], eaf, one) for row, one in enumerate(shares)]
    blocks = genotypes.blocks(variants, 1024)
    dosages = np.vstack([one.dosages(np.arange(len(one))) for one in blocks])
    locus = Locus.of(dosages, np.array(marginal), n.mean(axis=1))
    if locus.components < 2:
        return None
    log_p = locus.neg_log10_p(np.array([share is not None for share in shares]))
    for row, (number, trait, share) in enumerate(zip(numbers, traits, shares, strict=True)):
        found = {"n_snps": len(used), "components": locus.components, "n": locus.n[row]}
        if not locus.noise[row] > 0:
            found["status"] = "its statistics do not fit the reference's LD"
        else:
            h2 = locus.components * locus.variances[row]
            found |= {"neg_log10_p": log_p[row], "status": OK if h2 > 0 else NOT_HERITABLE}
            if locus.components <= MAX_COMPONENTS_A_SAMPLE * locus.n[row]:
                found |= {"h2": h2, "h2_liability": h2 * liability_factor(trait.prevalence, share)}
        rows[number] |= found
    return locus, numbers


def _pairs(
    locus: Locus,
    draws: Draws,
    passed: list[tuple[int, int]],
    against: set[int],
    overlap: np.ndarray | None,
) -> Iterator[Row]:
    for (x, first), (y, second) in combinations(passed, 2):
        if not against & {first, second}:
            continue
        row: Row = {"trait1": first, "trait2": second}
        if np.isnan(shared := 0 if overlap is None else overlap[first, second]):
            yield row | {"status": "LDSC gave no overlap of samples"}
            continue
        omega, sigma = locus.pair(x, y, shared)
        rho, p = omega[0, 1] / np.sqrt(omega[0, 0] * omega[1, 1]), draws.p_value(omega, sigma)
        row["gcov"] = omega[0, 1] * locus.components
        if abs(rho) > LARGEST_RHO:
            yield row | {"status": "rg is far out of bounds"}
            continue
        row |= dict(zip(("rg_lower", "rg_upper"), draws.interval(omega, sigma), strict=True))
        log_p = -np.log10(max(p, 1e-300))
        yield row | {"rg": np.clip(rho, -1, 1), "neg_log10_p": log_p, "status": OK}


def _overlap(job: Job[CrossTraitLayout], task: Loci) -> np.ndarray | None:
    """The correlation of each two traits' errors."""
    if not (given := job.config.section(CrossTrait).lava.overlap):
        return None
    matrix = np.full((task.count,) * 2, np.nan, np.float32 if given is True else float)
    if isinstance(given, str):
        numbers, names = list(task.traits), [trait.name for trait in task.traits.values()]
        matrix[np.ix_(numbers, numbers)] = read_overlap(given, names)
    for step, name in ((step, name) for step, names in task.overlaps.items() for name in names):
        table = tables.piece(job.layout, job.worker.steps[step], name, "correlation")
        keys = ("trait1", "trait2", "gcov_intercept", "intercept_1", "intercept_2")
        first, second, shared, *own = (table[key].to_numpy() for key in keys)
        scale = np.sqrt(np.where(np.minimum(*own) > 0, own[0] * own[1], np.nan))
        matrix[first, second] = matrix[second, first] = shared / scale
    return matrix
