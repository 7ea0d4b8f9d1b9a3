"""Finding related pairs: every sample against every other, in tasks of one row of tiles each."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import NormalDist

import numpy as np

from manygwas.analyses.prepare.layout import PrepareLayout
from manygwas.analyses.prepare.matrix_files import genotypes_of
from manygwas.analyses.prepare.steps import COMPARE, PLAN_RELATIVES, makes_sparse, projects
from manygwas.cohort import kinship
from manygwas.cohort.sparse_matrix import PAIR
from manygwas.config.study import KINSHIP_CUTOFF, Config
from manygwas.errors import InputError, a_few
from manygwas.genotypes.index import IndexedFile
from manygwas.kernels.kinship import as_bits
from manygwas.steps.job import Job
from manygwas.steps.tasks import Cost, Task
from manygwas.system.files import digest_of, read_json, write_json

KINSHIP_VARIANTS, MIN_VARIANTS = 20_000, 200
ROUGH_VARIANTS, ROUGH_PRODUCTS = 3072, 2**41
# Noise may join this share of the samples to a stranger in a sparse matrix, and may hide no pair
# of the first degree, which starts at this kinship.
FALSE_PAIRS, FIRST_DEGREE = 0.01, 0.177
PRODUCTS_PER_SECOND = 4e10  # cautious, for one core
LIST_CHOICE = (
    "give a list of related pairs, such as the output of plink2 --make-king-table on genome-wide "
    "genotypes, as `samples.unrelated: FILE`"
)
SPARSE_CHOICES = (
    "Name more variants, from the whole genome, in `mixed.genotypes`; or name a .grm.sp in "
    "`mixed.kinship`; or, as inbred lines need, set `mixed.kinship: dense`."
)


@dataclass(frozen=True)
class KinshipCalls:
    """The thinned genotypes of one list of samples."""

    path: str
    digest: str
    samples: int
    variants: int
    noise: float  # the standard error of a kinship
    choices: str  # what to do if they will not serve `samples.unrelated`

    def by_chance(self, share: float = FALSE_PAIRS) -> float:
        """The kinship with some stranger that noise gives to this share of the samples."""
        return -NormalDist().inv_cdf(share / self.samples) * self.noise

    def sparse_cutoff(self, config: Config) -> float:
        """In kinship."""
        return max(config.mixed.min_relationship / 2, self.by_chance())

    def projected_cutoff(self, config: Config) -> float:
        """Past which a pair is kept out of the components' fit. At 0.5, none is."""
        is_enough = self.variants >= MIN_VARIANTS
        return min(0.5, max(config.samples.kinship, self.by_chance())) if is_enough else 0.5


# Each set of calls with its pairs, whose people are numbered among all the analysed samples.
Pairs = list[tuple[KinshipCalls, np.ndarray]]


@dataclass(frozen=True)
class Row:
    source: int  # the number of its `KinshipCalls`
    top: int  # its first sample
    variants: int
    cutoff: float


def plan_relatives(job: Job[PrepareLayout]) -> None:
    config, everyone = job.config, job.layout.everyone()
    searched, tasks, judged = list[KinshipCalls](), list[Task](), list[set[int]]()
    from_matrix = makes_sparse(config) or config.samples.unrelated is not True
    for files, places in genotypes_of(job.layout, config, everyone, from_matrix):
        people = np.argsort(places)[(places < 0).sum() :]
        if not len(people) or any(known.issuperset(people.tolist()) for known in judged):
            continue
        choices = _choices([everyone.ids[n] for n in people if judged and n not in judged[0]])
        number, positions = len(searched), places[people]
        wanted, identities = variants_wanted(config, len(people)), [f.identity for f in files]
        key = digest_of([job.step.version, number, identities, positions.tolist(), wanted])
        save = partial(_save_bits, files, positions, wanted, number)
        digest, count, noise = job.part(key, save)
        calls = KinshipCalls(files[0].file.path, digest, len(people), count, noise, choices)
        searched.append(calls)
        (path := _file(job.out, number, "people")).parent.mkdir(parents=True, exist_ok=True)
        np.save(path, people)
        if (cutoff := _cutoff(calls, config)) < 0.5:
            tasks += _tasks(number, calls, cutoff)
        judged.append(set(people.tolist()))
    if not searched:
        raise InputError(
            f"{config.mixed.genotypes and config.mixed.genotypes[0]} holds none of the analysed "
            f"samples, such as {a_few(everyone.ids)}. Check mixed.genotypes."
        )
    job.plan(COMPARE, tasks)
    write_json(job.out.pair_search, searched)


def compare_samples(job: Job[PrepareLayout]) -> None:
    row = job.spec(Row)
    bits = np.asarray(np.load(_file(job.layout, row.source, "bits"), "r"))

    def save(out: PrepareLayout) -> None:
        (folder := COMPARE.home(out, job.name)).mkdir(parents=True)
        np.save(folder / "pairs.npy", kinship.close_pairs(bits, row.variants, row.top, row.cutoff))

    job.part(f"{job.key}-pairs", save)  # or a job's first task would be done again after a kill


def found_pairs(job: Job[PrepareLayout]) -> tuple[Pairs, np.ndarray]:
    """Also gives who was compared. A pair is judged on the first calls that have both people."""
    layout, names, judged = job.layout, list(job.gather(COMPARE)), list[np.ndarray]()
    found = []
    for number, calls in enumerate(read_json(layout.pair_search, list[KinshipCalls])):
        own = (name for name in names if name.startswith(f"list{number + 1}-"))
        paths = (COMPARE.home(layout, name) / "pairs.npy" for name in own)
        pairs = np.hstack([np.zeros(0, PAIR), *map(np.load, paths)])
        people = np.load(_file(layout, number, "people"))
        pairs["first"], pairs["second"] = people[pairs["first"]], people[pairs["second"]]
        for known in judged:
            pairs = pairs[~(np.isin(pairs["first"], known) & np.isin(pairs["second"], known))]
        judged.append(people)
        found.append((calls, pairs))
    return found, np.unique(np.hstack(judged))


def variants_wanted(config: Config, samples: int) -> int:
    """For the components alone, a large cohort's search must not cost more than their fit."""
    if config.samples.unrelated is True or makes_sparse(config):
        return KINSHIP_VARIANTS
    return min(KINSHIP_VARIANTS, max(ROUGH_VARIANTS, ROUGH_PRODUCTS // samples**2))


def _save_bits(
    files: list[IndexedFile], positions: np.ndarray, wanted: int, number: int, out: PrepareLayout
) -> tuple[str, int, float]:
    calls = kinship.thinned_calls(files, positions, wanted)
    bits = np.vstack([as_bits(calls[top : top + 2048]) for top in range(0, len(calls), 2048)])
    (path := _file(out, number, "bits")).parent.mkdir(parents=True)
    np.save(path, bits)
    return hashlib.sha256(bits.ravel().data).hexdigest()[:16], calls.shape[1], kinship.noise(calls)


def _cutoff(calls: KinshipCalls, config: Config) -> float:
    """The lowest kinship that is wanted."""
    drops, wanted = config.samples.unrelated is True, config.samples.kinship
    if not (drops or makes_sparse(config)):
        return calls.projected_cutoff(config)
    if calls.variants < MIN_VARIANTS:
        raise InputError(
            f"{'samples.unrelated' if drops else '`mixed.kinship: sparse`'} needs at least "
            f"{MIN_VARIANTS} common, well-called autosomal variants, and {calls.path} has "
            f"{calls.variants}. {calls.choices if drops else SPARSE_CHOICES}"
        )
    if drops and wanted < min(KINSHIP_CUTOFF, calls.by_chance(0.5)):
        raise InputError(
            f"samples.kinship: with {calls.variants:,} variants of {calls.path}, kinship has a "
            f"standard error of {calls.noise:.3f}, so noise alone would take many pairs past "
            f"{wanted:g}. Raise it, or {LIST_CHOICE}."
        )
    if not makes_sparse(config):
        return wanted
    if (cutoff := calls.sparse_cutoff(config)) > FIRST_DEGREE:
        raise InputError(
            f"`mixed.kinship: sparse`: with {calls.variants:,} variants of {calls.path}, kinship "
            f"has a standard error of {calls.noise:.3f}, which hides even siblings. "
            + SPARSE_CHOICES
        )
    if drops:
        return min(cutoff, wanted)
    return min(cutoff, calls.projected_cutoff(config)) if projects(config) else cutoff


def rows_of_tiles(samples: int, variants: int) -> Iterator[tuple[int, Cost]]:
    """The first sample of each task, and its cost."""
    for top in range(0, samples, kinship.TILE_SAMPLES):
        pairs = min(kinship.TILE_SAMPLES, samples - top) * (samples - top)
        yield top, Cost(pairs * variants / PRODUCTS_PER_SECOND)


def _tasks(number: int, calls: KinshipCalls, cutoff: float) -> Iterator[Task]:
    for place, (top, cost) in enumerate(rows_of_tiles(calls.samples, calls.variants), 1):
        row = Row(number, top, calls.variants, cutoff)
        key = digest_of([calls.digest, row, kinship.TILE_SAMPLES])
        yield Task(f"list{number + 1}-{place:04d}", key, row, cost)


def _choices(unknown: list[str]) -> str:
    """`unknown` are the samples that the first calls lack."""
    if not unknown:
        return f"Instead, {LIST_CHOICE}; or keep relatives with `samples.unrelated: false`."
    return (
        f"That leaves unknown the kinship of {len(unknown):,} samples that the other genotypes "
        f"lack ({a_few(unknown)}). Leave them out with `samples.remove: FILE`, or {LIST_CHOICE}."
    )


def _file(layout: PrepareLayout, number: int, kind: str) -> Path:
    return PLAN_RELATIVES.home(layout) / f"{kind}{number + 1}.npy"
