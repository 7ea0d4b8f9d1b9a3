"""One chromosome's LD scores, with what SumHer and Popcorn need of the same windows."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from manygwas.analyses.cross_trait.config import CrossTrait
from manygwas.analyses.cross_trait.ld_files import read_annotations
from manygwas.analyses.cross_trait.panel import Panel
from manygwas.analyses.cross_trait.tasks import NAME, settings_of
from manygwas.analyses.cross_trait.windows import Stretch, Windows
from manygwas.compute.backend import choose_backend
from manygwas.compute.devices import claim_device
from manygwas.config import Config
from manygwas.errors import InputError
from manygwas.layout import Layout
from manygwas.sumstats.matching import Matcher, orientations
from manygwas.system.files import atomic, write_json
from manygwas.tables.ids import read_words

COMMON = 0.05
THIN_BP, THIN_R2 = 100_000, 0.98
MakeWindows = Callable[[np.ndarray], Windows]


def ld_scores(
    layout: Layout, config: Config, shard: str, threads: int, scheduled_gpu: bool = False
) -> None:
    population, chrom = shard.split("_")
    with claim_device(config.scan.device, scheduled_gpu) as device:

        def windows(reach: np.ndarray) -> Windows:
            return Windows(reach, choose_backend(device), threads)

        if population == "both":
            table, totals = _popcorn(layout, settings_of(config), chrom, windows)
        else:
            stretch = _stretch(layout, int(population), chrom)
            table, totals = _scores(stretch, settings_of(config), config, windows)
    with atomic(layout.task(NAME, "ld", shard) / "variants.parquet") as private:
        pq.write_table(table, private)
    write_json(layout.task(NAME, "ld", shard) / "totals.json", totals)


def _stretch(layout: Layout, population: int, chrom: str) -> Stretch:
    panel = Panel(layout, population)
    if not len(stretch := Stretch.of(panel, chrom)):
        raise InputError(
            f"{panel.file(chrom).file.path}: no variant of chromosome {chrom} varies among the "
            "reference's samples. Leave that chromosome out."
        )
    return stretch


def _scores(
    stretch: Stretch, settings: CrossTrait, config: Config, windows: MakeWindows
) -> tuple[pa.Table, dict]:
    variants, eaf = stretch.variants, stretch.eaf
    values = {"L2": np.ones(len(eaf))}
    if settings.annotations:
        every = stretch.panel.variants(variants["chrom"][0].as_py())
        more = read_annotations(settings.annotations, every, variants, config.genotypes.autosomes)
        values |= {f"{name}L2": column for name, column in more.items()}
    common = _is_common(eaf)
    totals = {
        "M": {name: float(column.sum()) for name, column in values.items()},
        "M_5_50": {name: float(column[common].sum()) for name, column in values.items()},
        "samples": stretch.samples,
    }
    if settings.uses("sumher"):
        shares = (2 * eaf * (1 - eaf)) ** (1 + settings.sumher.alpha)
        values["tagging"] = shares * _unthinned(stretch, settings.sumher.thin, windows)
        totals["Q"] = float(values["tagging"].sum())
    reach = stretch.panel.reach(variants, settings)
    scores = windows(reach).scores(stretch, np.column_stack(list(values.values())))
    columns = {"eaf": eaf, "missing": stretch.frequencies.missing}
    for name, column in (columns | dict(zip(values, scores.T, strict=True))).items():
        variants = variants.append_column(name, [column])
    return variants, totals


def _unthinned(stretch: Stretch, thin: bool | str, windows: MakeWindows) -> np.ndarray | bool:
    if isinstance(thin, str):
        kept = pa.array(read_words(Path(thin)), pa.string())
        return np.asarray(pc.is_in(stretch.variants["id"], kept))
    positions = stretch.variants["pos"].to_numpy()
    reach = np.searchsorted(positions, positions + THIN_BP, side="right")
    return not thin or windows(reach).largest_ahead(stretch) < THIN_R2


def _popcorn(
    layout: Layout, settings: CrossTrait, chrom: str, windows: MakeWindows
) -> tuple[pa.Table, dict]:
    """The scores still lack their division by the genome's mean variances, which `totals` give."""
    first, second = (_stretch(layout, population, chrom) for population in (0, 1))
    ours, theirs = orientations(first.variants), orientations(second.variants)
    found = Matcher(first.variants).locate(second.variants, theirs)
    slots = max(found.values(), key=lambda slots: np.count_nonzero(slots >= 0))
    usable = (slots >= 0) & (theirs != 0) & (np.abs(ours[slots]) == np.abs(theirs))
    usable &= _is_common(second.eaf) & _is_common(first.eaf[slots])
    slots, rows = np.unique(np.where(usable, slots, -1), return_index=True)
    slots, rows = slots[slots >= 0], rows[slots >= 0]
    if 20 * len(slots) < min(np.count_nonzero(_is_common(one.eaf)) for one in (first, second)) + 1:
        raise InputError(
            f"The two references share only {len(slots):,} common SNPs on chromosome {chrom}. "
            "Give them the same variant IDs or the same genome build."
        )
    pair, signs = [first[slots], second[rows]], np.sign(ours[slots] * theirs[rows])
    power = settings.popcorn.effects == "per-allele"
    variances = [((one.eaf * (1 - one.eaf)) ** power)[:, None] for one in pair]
    shared = windows(pair[0].panel.reach(pair[0].variants, settings))
    columns: dict[str, np.ndarray] = {}
    for number, (one, variance) in enumerate(zip(pair, variances, strict=True)):
        columns |= {f"{key}{number}": one.variants[key].to_numpy() for key in ("record", "allele")}
        columns[f"score{number}"] = shared.scores(one, variance)[:, 0]
    columns["cross"] = shared.cross_scores(pair, signs, np.sqrt(np.prod(variances, axis=0)))[:, 0]
    totals = {"M": len(slots), "variances": [float(one.sum()) for one in variances]}
    return pa.Table.from_pandas(pd.DataFrame(columns).assign(chrom=chrom)), totals


def _is_common(eaf: np.ndarray) -> np.ndarray:
    """The margin keeps a frequency of exactly 0.95 from passing by rounding."""
    return np.minimum(eaf, 1 - eaf) > COMMON + 1e-12
