"""The jobs that estimate genome-wide heritabilities and correlations."""

from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import combinations, product
from typing import Any

import numpy as np
import pyarrow as pa

from manygwas.analyses.cross_trait import ldsc, popcorn, sumher, tables
from manygwas.analyses.cross_trait.plan import Plan
from manygwas.analyses.cross_trait.reference import Reference, popcorn_scores
from manygwas.analyses.cross_trait.regression import MIN_SNPS, OK, TOO_FEW
from manygwas.analyses.cross_trait.tasks import NAME, settings_of
from manygwas.config import Config
from manygwas.layout import Layout
from manygwas.system.files import read_json, write_json
from manygwas.system.progress import Progress

Row = dict[str, Any]


class Estimator:
    """Traits, by their numbers in the plan, as each method takes them."""

    def __init__(self, layout: Layout, config: Config) -> None:
        self.layout, self.settings, self.plan = layout, settings_of(config), Plan.load(layout)
        self.references = [Reference(layout, n) for n in range(len(self.settings.populations))]
        self.column = cache(lambda population, name: self.references[population].column(name))
        self.arrays = lru_cache(2)(lambda trait: self.plan.traits[trait].whole())
        self.popcorn_scores = cache(lambda: dict(np.load(popcorn_scores(layout))))

    def ldsc(self, trait: int, rows: np.ndarray, kind: type = np.float64) -> ldsc.Heritability:
        population = self.plan.traits[trait].population
        scores = self.column(population, "L2")[rows].astype(kind, copy=False)
        common, free = self.references[population].about["M"], self.settings.ldsc.free_intercept
        return ldsc.Heritability(*self.values(trait, rows, kind), scores, common, free)

    def sumher(self, trait: int, rows: np.ndarray) -> sumher.Snps:
        population = self.plan.traits[trait].population
        scores, tagging = (self.column(population, name)[rows] for name in ("L2", "tagging"))
        total = self.references[population].about["Q"]
        return sumher.Snps(*self.values(trait, rows), scores.clip(1), tagging / total)

    def values(
        self, trait: int, rows: np.ndarray, kind: type = np.float64
    ) -> tuple[np.ndarray, np.ndarray]:
        z, n = (self.arrays(trait)[name][rows].astype(kind, copy=False) for name in ("z", "n"))
        return z, n

    def present(self, trait: int) -> np.ndarray:
        return ~np.isnan(self.arrays(trait)["z"])

    def heritabilities(self, number: int, fits: dict[str, list[float]]) -> Iterator[Row]:
        """Also notes in `fits` what the batched estimator weights the trait by."""
        trait, rows = self.plan.traits[number], self.present(number)
        count, fits[trait.name] = int(np.count_nonzero(rows)), [0, 1]
        for method in filter(self.settings.uses, ("ldsc", "sumher")):
            row: Row = {"trait": number, "method": method, "n_snps": count, "n": trait.record["n"]}
            if count < MIN_SNPS:
                yield row | {"status": TOO_FEW}
                continue
            row["status"] = OK
            if method == "ldsc":
                model = self.ldsc(number, rows, np.float32)  # twice as fast, and within 1e-6
                row, fit = row | model.row(), model.fit(two_step=False)
                fits[trait.name] = np.nan_to_num([fit.slope.value, fit.intercept.value]).tolist()
            else:
                row |= sumher.heritability(
                    self.sumher(number, rows), self.settings.sumher.inflation
                )
            if trait.prevalence and "h2" in row:
                factor = ldsc.liability_factor(trait.prevalence, trait.record["case_share"])
                row |= {"h2_liability": factor * row["h2"], "se_liability": factor * row["se"]}
            yield row

    def correlation(self, method: str, first: int, second: int) -> Row:
        if method == "popcorn":
            shared = self.popcorn_scores()
            slots = shared["slots"]
            rows = self.present(first)[slots[0]] & self.present(second)[slots[1]]
        else:
            rows = self.present(first) & self.present(second)
        if (count := int(np.count_nonzero(rows))) < MIN_SNPS:
            row: Row = {"status": TOO_FEW}
        elif method == "ldsc":
            two_step = self.settings.ldsc.two_step_rg
            row = ldsc.correlation(self.ldsc(first, rows), self.ldsc(second, rows), two_step)
        elif method == "sumher":
            row = sumher.correlation(self.sumher(first, rows), self.sumher(second, rows))
        else:
            both = [self.values(first, slots[0, rows]), self.values(second, slots[1, rows])]
            z, n = np.stack(both, axis=1)
            row = popcorn.correlation(z, n, shared["scores"][:, rows], float(shared["M"]))
        return row | {"trait1": first, "trait2": second, "n_snps": count}


def heritabilities(layout: Layout, config: Config, shard: str) -> None:
    estimator, fits, rows = Estimator(layout, config), dict[str, list[float]](), list[Row]()
    numbers = estimator.plan.jobs["h2"][shard]["traits"]
    progress = Progress("traits", len(numbers))
    for number in numbers:
        rows += estimator.heritabilities(number, fits)
        progress.advance(1)
    folder = layout.task(NAME, "h2", shard)
    tables.write_piece(folder, "heritability", tables.from_rows("heritability", rows))
    write_json(folder / "fits.json", fits)


def correlations(layout: Layout, config: Config, shard: str) -> None:
    estimator, found = Estimator(layout, config), []
    job = estimator.plan.jobs["rg"][shard]
    rows, columns = job.get("rows", []), job.get("columns", [])
    pairs = job.get("pairs") or [
        *(combinations(rows, 2) if rows == columns else product(rows, columns))
    ]
    progress, labels = Progress("pairs", len(pairs)), {k: job[k] for k in ("method", "estimator")}
    for pair in pairs:
        found.append(estimator.correlation(job["method"], *pair) | labels)
        progress.advance(1)
    table = tables.from_rows("correlation", found)
    tables.write_piece(layout.task(NAME, "rg", shard), "correlation", table)


def batched_correlations(
    layout: Layout, config: Config, shard: str, threads: int = 1, scheduled_gpu: bool = False
) -> None:
    from manygwas.compute.backend import choose_backend  # only these jobs need torch
    from manygwas.compute.devices import claim_device

    with claim_device(config.scan.device, scheduled_gpu) as device:
        table = _batched(Estimator(layout, config), shard, choose_backend(device).device, threads)
    tables.write_piece(layout.task(NAME, "batched", shard), "correlation", table)


def _batched(estimator: Estimator, shard: str, device: Any, threads: int) -> pa.Table:
    from manygwas.analyses.cross_trait.batched import Group, all_pairs

    layout, traits, fits = estimator.layout, estimator.plan.traits, dict[str, list[float]]()
    job = estimator.plan.jobs["batched"][shard]
    for block in read_json(layout.task(NAME, "plan") / "jobs.json")["batched"][shard]["after"]:
        fits |= read_json(layout.task(NAME, "h2", block) / "fits.json")
    left, right = (
        Group([traits[number] for number in job[side]], fits, device)
        for side in ("rows", "columns")
    )
    is_square, population = job["rows"] == job["columns"], left.traits[0].population
    found = all_pairs(
        left,
        left if is_square else right,
        estimator.column(population, "L2"),
        estimator.references[population].about["M"],
        estimator.settings.ldsc.free_intercept,
        threads,
    )
    first, second = np.meshgrid(job["rows"], job["columns"], indexing="ij")
    wanted = np.triu(np.ones(first.shape, bool), 1) if is_square else np.ones(first.shape, bool)
    numbers = {trait.name: number for number, trait in enumerate(traits)}
    for names in estimator.settings.ldsc.pairs:  # another job gives those
        chosen = [numbers.get(name, -1) for name in names]
        wanted &= ~(np.isin(first, chosen) & np.isin(second, chosen))
    size = int(wanted.sum())
    columns = {k: v[wanted] for k, v in (found | {"trait1": first, "trait2": second}).items()}
    columns |= {key: pa.repeat(job[key], size) for key in ("method", "estimator")}
    return tables.from_columns("correlation", columns, size)
