"""A population's reference genotypes: indexing them, and reading them along a chromosome."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from manygwas.analyses.cross_trait.config import CrossTrait
from manygwas.analyses.cross_trait.inputs import ld_tables, reference_files
from manygwas.analyses.cross_trait.layout import CrossTraitLayout
from manygwas.analyses.cross_trait.steps import LD
from manygwas.analyses.prepare.index import index_files
from manygwas.cohort.matching import in_list
from manygwas.config import Config
from manygwas.errors import Causes, InputError
from manygwas.genotypes.files import GenotypeFile, numbered
from manygwas.genotypes.index import IndexedFile, index_file, read_in_any_order, read_index
from manygwas.genotypes.plink_tables import read_distances
from manygwas.genotypes.source import Block, open_source
from manygwas.steps.job import Job
from manygwas.steps.tasks import Cost, Task
from manygwas.sumstats.studies import gap_error
from manygwas.system.files import digest_of
from manygwas.tables.ids import read_id_list

MIN_SAMPLES = 20


@dataclass(frozen=True)
class Chromosome:
    """A task of the LD scores."""

    chrom: str
    populations: list[int]  # one, or both for Popcorn


@dataclass(frozen=True)
class LdGenotypes:
    folder: Path  # of the samples and genetic positions of each file
    files: list[IndexedFile]

    @staticmethod
    def load(layout: CrossTraitLayout, population: int) -> "LdGenotypes":
        folder = layout.reference_index(population)
        return LdGenotypes(folder, read_index(folder))

    @property
    def chromosomes(self) -> list[str]:
        """The numbered ones: scaffolds and sex chromosomes have no place in these methods."""
        names = {name for file in self.files for name in file.autosomes}
        return sorted((name for name in names if name.isdecimal() and name != "0"), key=int)

    def file(self, chrom: str) -> IndexedFile:
        first, *others = (file for file in self.files if chrom in file.chromosomes)
        if others:
            raise InputError(
                f"cross_trait.reference: chromosome {chrom} is in {first.file.path} and in "
                f"{others[0].file.path}. Merge them with plink2 --pmerge."
            )
        return first

    def samples(self, chrom: str) -> np.ndarray:
        return np.load(self.folder / f"samples{self.file(chrom).number}.npy")

    def variants(self, chrom: str) -> pa.Table:
        """Rows of the index, in order of position."""
        return pq.read_table(self.file(chrom).table, filters=[("chrom", "=", chrom)]).sort_by("pos")

    def blocks(self, variants: pa.Table, height: int) -> Iterator[Block]:
        chrom = variants["chrom"][0].as_py()
        with closing(self.file(chrom).reader(self.samples(chrom))) as reader:
            for top in range(0, len(variants), height):
                yield read_in_any_order(reader, variants[top : top + height])

    def reach(self, variants: pa.Table, settings: CrossTrait) -> np.ndarray:
        """For each variant, the first later one that is beyond its window."""
        (width, unit), places = settings.window, variants["pos"].to_numpy()
        if unit == "variants":
            places = np.arange(len(variants))
        elif unit == "cM":
            places, width = self._centimorgans(variants), width * (1 + 1e-12)
        return np.searchsorted(places, places + width, side="right")

    def _centimorgans(self, variants: pa.Table) -> np.ndarray:
        chrom, positions = variants["chrom"][0].as_py(), variants["pos"].to_numpy()
        file = self.file(chrom)
        saved = self.folder / f"distances{file.number}.npy"
        places = np.load(saved)[variants["record"].to_numpy()] if saved.exists() else np.zeros(1)
        if not np.ptp(places) > 0:
            problem = "has no genetic positions"
        elif len(falls := np.flatnonzero(~(np.diff(places) >= 0))):
            problem = f"has a genetic position that falls at {variants['id'][falls[0] + 1]}"
        elif np.ptp(places) < 5e-8 * np.ptp(positions) and np.ptp(positions) > 2e7:
            problem = "has genetic positions that seem to be in morgans"
        else:
            return places
        raise InputError(
            f"{file.file.variants or file.file.path} {problem} on chromosome {chrom}, and "
            "cross_trait.window_cm needs centimorgans. Add them with plink --cm-map, or use "
            "cross_trait.window_bp."
        )


def index_reference(job: Job[CrossTraitLayout]) -> None:
    """Check the references, and plan a task for the LD of each of their chromosomes."""
    config, settings, tasks = job.config, job.config.section(CrossTrait), dict[str, Task]()
    references = [_indexed(job, *one) for one in enumerate(reference_files(config)[0])]
    inputs = job.origin.result().inputs
    tables = [inputs[path].digest for path in ld_tables(config)]
    for population, genotypes in enumerate(references):
        for chrom in filter(settings.takes, genotypes.chromosomes):
            file, name = genotypes.file(chrom), f"{population}_{chrom}"
            seen = [inputs[str(path)].digest for path in file.file.parts]
            key = digest_of([seen, file.file.reader, genotypes.samples(chrom).tolist(), tables])
            cost = _cost(genotypes, chrom, settings)
            tasks[name] = Task(name, key, Chromosome(chrom, [population]), cost)
    _check_chromosomes([one.chromosomes for one in references], settings)
    shared = references[0].chromosomes if settings.uses("popcorn") else []
    for chrom in filter(settings.takes, shared):
        first, second, name = tasks[f"0_{chrom}"], tasks[f"1_{chrom}"], f"both_{chrom}"
        key = digest_of([first.key, second.key, settings.popcorn_effects])
        cost = Cost.together([first.cost, second.cost])
        cost = replace(cost, mem_mb=2 * cost.mem_mb)  # it holds both at once
        tasks[name] = Task(name, key, Chromosome(chrom, [0, 1]), cost)
    job.plan(LD, list(tasks.values()))


def _indexed(job: Job[CrossTraitLayout], population: int, files: list[GenotypeFile]) -> LdGenotypes:
    indexed = index_files(job, files, lambda layout: layout.reference_index(population))
    genotypes = LdGenotypes(job.out.reference_index(population), indexed)
    for number, file in enumerate(files):
        np.save(genotypes.folder / f"samples{number}.npy", _chosen(file, job.config))
        if job.config.section(CrossTrait).window_cm and file.path.endswith((".bed", ".pgen")):
            distances = read_distances(Path(str(file.variants)))
            if distances is not None:
                np.save(genotypes.folder / f"distances{number}.npy", distances)
    if not genotypes.chromosomes:
        raise InputError(f"{files[0].path} has no numbered autosome. Give another reference.")
    return genotypes


def counted_variants(config: Config) -> dict[str, float]:
    """The first reference's on each numbered chromosome, without waiting for its index."""
    counts = Counter[str]()
    for file in reference_files(config)[0][0]:
        with TemporaryDirectory() as folder:
            counts.update(index_file(Path(folder), 0, file, config.genotypes.autosomes).chromosomes)
    return {chrom: n for chrom, n in counts.items() if chrom.isdecimal() and chrom != "0"}


def require_listed(present: Collection[str], settings: CrossTrait, key: str) -> None:
    if lacking := [str(n) for n in settings.chromosomes or () if str(n) not in present]:
        raise InputError(
            f"{key} lacks chromosome {', '.join(lacking)}, which cross_trait.chromosomes lists. "
            "Add it to the one, or remove it from the other."
        )


def _check_chromosomes(references: Sequence[Sequence[str]], settings: CrossTrait) -> None:
    used = [{int(chrom) for chrom in present if settings.takes(chrom)} for present in references]
    with Causes() as causes:
        for present in references:
            with causes.gather():
                require_listed(present, settings, "cross_trait.reference")
        if settings.uses("popcorn") and used[0] != used[1]:
            causes.add(
                "cross_trait.reference: only one of the two has chromosome "
                f"{', '.join(map(str, sorted(used[0] ^ used[1])))}, so Popcorn's h2 would be too "
                "low. Add it to the other, or set "
                f"`cross_trait.chromosomes: {sorted(used[0] & used[1])}`."
            )
        annotated = numbered(settings.annotations or "")
        if annotated and (gaps := sorted(set().union(*used) - set(annotated))):
            causes.add(gap_error("cross_trait.annotations", str(settings.annotations), gaps))


def _chosen(file: GenotypeFile, config: Config) -> np.ndarray:
    samples, settings = open_source(file).samples(), config.section(CrossTrait)
    chosen = np.arange(len(samples.ids))
    if settings.reference_samples:
        listed = read_id_list(Path(settings.reference_samples))
        with Causes() as causes:
            chosen = chosen[in_list(samples, listed, config.samples.lookalike_ids, causes)]
    if len(chosen) < MIN_SAMPLES:
        raise InputError(
            f"{file.path} gives {len(chosen)} samples, and LD needs at least {MIN_SAMPLES}. Check "
            "cross_trait.reference and cross_trait.reference_samples."
        )
    return chosen


def _cost(genotypes: LdGenotypes, chrom: str, settings: CrossTrait) -> Cost:
    variants, samples = genotypes.variants(chrom), len(genotypes.samples(chrom))
    ahead = genotypes.reach(variants, settings) - np.arange(len(variants))
    work = 20 if genotypes.file(chrom).has_dosages else 4
    held = work * samples * (int(ahead.max()) + 4096) + 4000 * len(variants)
    return Cost(float(ahead.sum()) * (samples + 1000) * work * 5e-12, held // 2**20)
