"""Making the shard plan: select variants, cut them into shards, and size each job."""

import logging
import math
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from manygwas.config import PATH_KEYS, Config
from manygwas.errors import InputError, a_few
from manygwas.files import digest_of, file_digest, read_json
from manygwas.genotypes.index import IndexedFile, read_index
from manygwas.layout import Layout
from manygwas.provenance import code_digest
from manygwas.results.statistics import HISTOGRAM_BINS
from manygwas.results.store import PART_VARIANTS
from manygwas.scan.filters import Filters
from manygwas.scan.plan import Plan, Shard
from manygwas.tables.ids import word_rows

logger = logging.getLogger(__name__)

# A shard takes about this long on one core: start-up is then a small part, and a retry is cheap.
SHARD_SECONDS = 300
USUAL_SHARDS, SHARD_LIMIT = 2000, 50_000
# Cautious speeds for one core: multiply-adds of one limb, and the statistics of one test.
LIMB_PRODUCTS_PER_SECOND = 2e11
TESTS_PER_SECOND = 3e7


@dataclass(frozen=True)
class Workload:
    """What scanning one cohort takes."""

    passes: list[list[int]]
    mem_mb: int
    seconds_per_variant: float

    @staticmethod
    def of(cohort: dict[str, Any]) -> "Workload":
        samples = cohort["samples"]
        basis_limbs = 3 * (1 + sum(column["status"] == "kept" for column in cohort["covariates"]))
        # Enough for thousands of traits, so that decoding again is a small part of a further pass.
        budget = int(np.clip(2**14 * samples, 2**29, 2**33))
        passes: list[list[int]] = []
        held: list[int] = []
        seconds = 0.0
        for number, panel in enumerate(cohort["panels"]):
            limbs = samples * (2 * panel["traits"] + panel["patterns"])
            limbs += basis_limbs * panel["gathered"]
            buffers = 4 * PART_VARIANTS * (panel["traits"] + 3 * panel["patterns"])
            size = limbs + buffers + 4 * HISTOGRAM_BINS * panel["traits"]
            if not passes or held[-1] + size > budget:
                passes.append([])
                held.append(0)
            passes[-1].append(number)
            held[-1] += size
            seconds += limbs / LIMB_PRODUCTS_PER_SECOND + panel["traits"] / TESTS_PER_SECOND
        seconds += len(passes) * samples * (100 + basis_limbs) / LIMB_PRODUCTS_PER_SECOND
        # Twice a pass: the float32 fallback doubles the limbs, and passes overlap as they change.
        working = 2 * max(held, default=0) + samples * (4096 + 16 * basis_limbs)
        return Workload(passes, 2000 + working // 2**20, seconds)


def plan_shards(layout: Layout, config: Config) -> None:
    index, prep = read_index(layout), read_json(layout.prep)
    workloads = [Workload.of(cohort) for cohort in prep["cohorts"]]
    paths = {"extract": config.variants.extract, "exclude": config.variants.exclude}
    lists = {key: _read_variant_list(Path(path)) for key, path in paths.items() if path}
    dropped, matched, warnings = Counter[str](), Counter[str](), []
    layout.plan.parent.mkdir(parents=True, exist_ok=True)

    cohort_of = {
        (file, chrom): number
        for number, cohort in enumerate(prep["cohorts"])
        for file, chrom in cohort["chromosomes"]
        if cohort["panels"]
    }
    total_seconds = sum(
        index[file].chromosomes[chrom] * workloads[cohort].seconds_per_variant
        for (file, chrom), cohort in cohort_of.items()
    )
    shard_seconds = max(SHARD_SECONDS, total_seconds / USUAL_SHARDS)
    shards: list[Shard] = []
    counts = Counter[str]()
    for entry in index:
        codes, listed = _read_choices(layout.variants(entry.number), entry, lists)
        selected = np.ones(len(codes), bool)
        for key, reason in (("extract", "not_in_extract"), ("exclude", "in_exclude")):
            unwanted = np.zeros(len(codes), bool)
            if key in listed:
                matched[key] += int(listed[key].sum())
                unwanted = listed[key] if key == "exclude" else ~listed[key]
            dropped[reason] += int((selected & unwanted).sum())
            selected &= ~unwanted

        numbers = np.full(len(codes), -1, np.int32)
        rows = np.flatnonzero(selected)
        rows = rows[np.argsort(codes[rows], kind="stable")]
        ends = np.cumsum(np.bincount(codes[rows], minlength=len(entry.chromosomes)))
        for chrom, on_chrom in zip(entry.chromosomes, np.split(rows, ends[:-1]), strict=True):
            if (cohort := cohort_of.get((entry.number, chrom))) is None:
                dropped["no_testable_trait"] += len(on_chrom)
                continue
            workload = workloads[cohort]
            for part in _cut(on_chrom, config.scan.shard_variants, workload, shard_seconds):
                label = re.sub(r"[^A-Za-z0-9_]", "_", chrom)[:40]
                counts[label.lower()] += 1  # some file systems ignore case
                numbers[part] = len(shards)
                shard = Shard(
                    name=f"chr{label}-{counts[label.lower()]:04d}",
                    chrom=chrom,
                    file=entry.number,
                    cohort=cohort,
                    variants=len(part),
                    number=len(shards),
                    first_row=int(part[0]),
                    last_row=int(part[-1]),
                    mem_mb=workload.mem_mb,
                    minutes=10 + math.ceil(4 * len(part) * workload.seconds_per_variant / 60),
                )
                shards.append(shard)
        if len(shards) > SHARD_LIMIT:
            raise InputError(
                f"{entry.file.path} would take the run past the limit of {SHARD_LIMIT:,} shards. "
                "Raise scan.shard_variants, or leave small scaffolds out with variants.exclude."
            )
        np.save(layout.shard_numbers(entry.number), numbers)

    for key, names in lists.items():
        if not matched[key] and len(names):
            known = pq.read_table(layout.variants(0), columns=["id"])["id"][:4].to_pylist()
            warnings.append(
                f"variants.{key}: no ID in {paths[key]} is in the genotypes. Its IDs look like "
                f"{a_few(names[:5].to_pylist())}, theirs like {a_few(known)}."
            )
    if not shards:
        raise InputError(
            " ".join(
                [*warnings, "No variant is left. Check variants.extract and variants.exclude."]
            )
        )

    hard_calls = [entry.file.path for entry in index if not entry.has_dosages]
    if config.variants.min_info is not None and hard_calls:
        problem = f"variants.min_info cannot apply to {a_few(hard_calls)}: hard calls have no INFO."
        if len(hard_calls) == len(index):
            raise InputError(f"{problem} Remove it, and filter with variants.extract instead.")
        warnings.append(problem)

    filters = Filters(**config.variants.model_dump(exclude={"extract", "exclude"}))
    digests = {path: file_digest(Path(path)) for path in paths.values() if path}
    inputs = [*prep["digests"].values(), *digests.values()]
    inputs += [digest for entry in index for digest in entry.digests.values()]
    key = digest_of([code_digest(), inputs, result_settings(config)])
    passes = [workload.passes for workload in workloads]
    plan = Plan(
        key,
        config.seed,
        config.scan.hit_p,
        filters,
        passes,
        shards,
        dict(dropped),
        digests,
        warnings,
    )
    plan.save(layout)
    logger.info(f"{sum(shard.variants for shard in shards):,} variants in {len(shards):,} shards")


def result_settings(config: Config) -> dict[str, Any]:
    """The settings that decide the results. A path counts only as being given or not."""
    settings = config.model_dump(exclude={"output": True, "scan": {"device", "shard_variants"}})
    for section in settings.values():
        if isinstance(section, dict):
            for key in section.keys() & set(PATH_KEYS):
                section[key] = bool(section[key])
    return settings


def _cut(
    rows: np.ndarray, size: int | None, workload: Workload, shard_seconds: float
) -> list[np.ndarray]:
    if size is None and len(rows):  # equal shards, so that none is a sliver
        shards = math.ceil(len(rows) * workload.seconds_per_variant / shard_seconds)
        size = max(1024, math.ceil(len(rows) / shards))
    return [rows[start : start + (size or 1)] for start in range(0, len(rows), size or 1)]


def _read_variant_list(path: Path) -> pa.Array:
    """Every word of the file is an ID, as in PLINK."""
    return pa.array([cell for _, cells in word_rows(path) for cell in cells], pa.string())


def _read_choices(
    path: Path, entry: IndexedFile, lists: dict[str, pa.Array]
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """For each variant, the number of its chromosome and whether each list names it."""
    table = pq.read_table(path, columns=["chrom", "id"] if lists else ["chrom"])
    codes = pc.index_in(table["chrom"], pa.array(list(entry.chromosomes))).to_numpy()
    return codes, {key: pc.is_in(table["id"], names).to_numpy() for key, names in lists.items()}
