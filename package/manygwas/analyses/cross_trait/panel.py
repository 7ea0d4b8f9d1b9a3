"""A population's reference genotypes: indexing them, and reading them along a chromosome."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from manygwas.analyses.cross_trait.config import CrossTrait
from manygwas.analyses.cross_trait.tasks import NAME, find_panel, settings_of
from manygwas.cohort.matching import in_list
from manygwas.config import Config
from manygwas.errors import Causes, InputError
from manygwas.genotypes.chromosomes import chromosome_name
from manygwas.genotypes.files import GenotypeFile
from manygwas.genotypes.index import IndexedFile, index_variants, read_in_any_order
from manygwas.genotypes.plink_tables import read_distances
from manygwas.genotypes.source import Block, open_source
from manygwas.layout import Layout
from manygwas.sumstats.sources import gap_error, numbered
from manygwas.system.files import write_json
from manygwas.tables.ids import read_id_list

MIN_SAMPLES = 20
DEFAULT_WINDOW_BP = 1_000_000


class Panel:
    def __init__(self, layout: Layout, population: int) -> None:
        self.layout = _folder(layout, population)
        self.files = self.layout.files()

    @property
    def chromosomes(self) -> list[str]:
        """The numbered ones: scaffolds and sex chromosomes have no place in these methods."""
        names = {name for file in self.files for name in file.autosomes}
        return sorted((name for name in names if name.isdecimal() and name != "0"), key=int)

    @property
    def sizes(self) -> dict[str, int]:
        """The variants on each of them."""
        return {chrom: self.file(chrom).chromosomes[chrom] for chrom in self.chromosomes}

    def file(self, chrom: str) -> IndexedFile:
        first, *others = (file for file in self.files if chrom in file.chromosomes)
        if others:
            raise InputError(
                f"cross_trait.reference: chromosome {chrom} is in {first.file.path} and in "
                f"{others[0].file.path}. Merge them with plink2 --pmerge."
            )
        return first

    def samples(self, chrom: str) -> np.ndarray:
        return np.load(self.layout.root / f"samples{self.file(chrom).number}.npy")

    def variants(self, chrom: str) -> pa.Table:
        """Rows of the index, in order of position."""
        path = self.layout.variants(self.file(chrom).number)
        return pq.read_table(path, filters=[("chrom", "=", chrom)]).sort_by("pos")

    def blocks(self, variants: pa.Table, height: int) -> Iterator[Block]:
        chrom = variants["chrom"][0].as_py()
        with closing(self.file(chrom).reader(self.samples(chrom))) as reader:
            for top in range(0, len(variants), height):
                yield read_in_any_order(reader, variants[top : top + height])

    def reach(self, variants: pa.Table, settings: CrossTrait) -> np.ndarray:
        """For each variant, the first later one that is beyond its window."""
        if settings.window_snps:
            places, width = np.arange(len(variants)), float(settings.window_snps)
        elif settings.window_cm:
            places, width = self._centimorgans(variants), settings.window_cm * (1 + 1e-12)
        else:
            places, width = variants["pos"].to_numpy(), settings.window_bp or DEFAULT_WINDOW_BP
        return np.searchsorted(places, places + width, side="right")

    def _centimorgans(self, variants: pa.Table) -> np.ndarray:
        chrom, positions = variants["chrom"][0].as_py(), variants["pos"].to_numpy()
        file = self.file(chrom)
        saved = self.layout.root / f"distances{file.number}.npy"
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


def index_reference(
    layout: Layout, config: Config, panels: Sequence[Sequence[GenotypeFile]]
) -> None:
    """Check the references, and plan a job for the LD of each of their chromosomes."""
    settings, jobs = settings_of(config), {}
    for population, files in enumerate(panels):
        folder = _folder(layout, population)
        index_variants(folder, files, config.genotypes.autosomes)
        for number, file in enumerate(files):
            np.save(folder.root / f"samples{number}.npy", _chosen(file, config))
            if settings.window_cm and file.path.endswith((".bed", ".pgen")):
                distances = read_distances(Path(str(file.variants)))
                if distances is not None:
                    np.save(folder.root / f"distances{number}.npy", distances)
        panel = Panel(layout, population)
        if not panel.chromosomes:
            raise InputError(f"{files[0].path} has no numbered autosome. Give another reference.")
        for chrom in filter(settings.takes, panel.chromosomes):
            jobs[f"{population}_{chrom}"] = _size(panel, chrom, settings)
    _check_chromosomes([Panel(layout, n).chromosomes for n in range(len(panels))], settings)
    for chrom in Panel(layout, 0).chromosomes if settings.uses("popcorn") else ():
        if other := jobs.get(f"1_{chrom}"):
            jobs[f"both_{chrom}"] = {key: jobs[f"0_{chrom}"][key] + other[key] for key in other}
    write_json(layout.task(NAME, "index") / "jobs.json", jobs)


def counted_variants(config: Config) -> dict[str, int]:
    """The first reference's on each numbered chromosome, without waiting for its index."""
    patterns, counts = next(iter(settings_of(config).panels.values())), Counter[str]()
    for file in find_panel(patterns, [], config)[0]:
        with TemporaryDirectory() as notes:
            for table in open_source(file).variants(Path(notes)):
                for one in pc.value_counts(table["chrom"]).to_pylist():
                    counts[chromosome_name(one["values"], config.genotypes.autosomes)] += one[
                        "counts"
                    ]
    return {chrom: n for chrom, n in counts.items() if chrom.isdecimal() and chrom != "0"}


def require_listed(present: Collection[str], settings: CrossTrait, key: str) -> None:
    if lacking := [str(n) for n in settings.chromosomes or () if str(n) not in present]:
        raise InputError(
            f"{key} lacks chromosome {', '.join(lacking)}, which cross_trait.chromosomes lists. "
            "Add it to the one, or remove it from the other."
        )


def _check_chromosomes(panels: Sequence[Sequence[str]], settings: CrossTrait) -> None:
    used = [{int(chrom) for chrom in present if settings.takes(chrom)} for present in panels]
    with Causes() as causes:
        for present in panels:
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
    samples, settings = open_source(file).samples(), settings_of(config)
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


def _size(panel: Panel, chrom: str, settings: CrossTrait) -> dict[str, int]:
    variants, samples = panel.variants(chrom), len(panel.samples(chrom))
    ahead = panel.reach(variants, settings) - np.arange(len(variants))
    work = 20 if panel.file(chrom).has_dosages else 4
    held = work * samples * (int(ahead.max()) + 4096) + 4000 * len(variants)
    seconds = float(ahead.sum()) * (samples + 1000) * work * 2e-11
    return {"mem_mb": 2000 + held // 2**20, "minutes": 20 + int(seconds // 60)}


def _folder(layout: Layout, population: int) -> Layout:
    return Layout(layout.task(NAME, "index") / f"population{population}")
