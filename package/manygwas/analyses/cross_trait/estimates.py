"""The tasks that estimate genome-wide heritabilities and correlations."""

from collections.abc import Iterator
from functools import cache, lru_cache, partial

import numpy as np
import pyarrow as pa

from manygwas.analyses.cross_trait import annotations, ldsc, partners, popcorn, sumher, tables
from manygwas.analyses.cross_trait.config import CrossTrait
from manygwas.analyses.cross_trait.fits import Fitted, Fitter
from manygwas.analyses.cross_trait.layout import CrossTraitLayout
from manygwas.analyses.cross_trait.partitioned import partition
from manygwas.analyses.cross_trait.plan import Block, Pairs, Tile
from manygwas.analyses.cross_trait.reference import Reference
from manygwas.analyses.cross_trait.regression import MIN_SNPS, OK, TOO_FEW, Row
from manygwas.analyses.cross_trait.steps import H2
from manygwas.analyses.cross_trait.tables import Found
from manygwas.steps.job import Job
from manygwas.sumstats.catalogue import Trait

PART_TRAITS, PART_PAIRS = 64, 64


class Estimator:
    """Traits, by their numbers in the plan, as each method takes them."""

    def __init__(self, job: Job[CrossTraitLayout], traits: dict[int, Trait]) -> None:
        layout, self.settings, self.traits = job.layout, job.config.section(CrossTrait), traits
        self.references = [Reference(layout, n) for n in range(len(self.settings.populations))]
        self.column = cache(lambda population, name: self.references[population].column(name))
        free = self.settings.ldsc.free_intercept
        self.fitter = cache(lambda population: Fitter(self.references[population], free))
        self.arrays = lru_cache(2)(lambda trait: traits[trait].whole())
        self.partner = cache(lambda trait: partners.Side.of(self.arrays(trait), self.fitted(trait)))
        self.popcorn_scores = cache(lambda: dict(np.load(layout.popcorn_scores)))
        self.annotations = cache(partial(annotations.load, layout))

    def ldsc(self, trait: int, rows: np.ndarray) -> ldsc.Heritability:
        population = self.traits[trait].population
        scores = self.column(population, "L2")[rows].astype(float, copy=False)
        common, free = self.references[population].about.M, self.settings.ldsc.free_intercept
        return ldsc.Heritability(*self.values(trait, rows), scores, common, free)

    def fitted(self, number: int) -> Fitted:
        trait = self.traits[number]
        return self.fitter(trait.population).fitted(trait, self.arrays(number))

    def sumher(self, trait: int, rows: np.ndarray) -> sumher.Snps:
        population = self.traits[trait].population
        scores, tagging = (self.column(population, name)[rows] for name in ("L2", "tagging"))
        total = self.references[population].about.Q
        return sumher.Snps(*self.values(trait, rows), scores.clip(1), tagging / total)

    def values(self, trait: int, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        z, n = (self.arrays(trait)[name][rows].astype(float) for name in ("z", "n"))
        return z, n

    def present(self, trait: int) -> np.ndarray:
        return ~np.isnan(self.arrays(trait)["z"])

    def heritabilities(self, block: Block, number: int) -> Found:
        rows, fit = dict[str, Row](), Fitted({})
        self.arrays(number)  # which checks them, whatever the methods
        if "ldsc" in block.methods:
            rows["ldsc"] = (fit := self.fitted(number)).row
        if "sumher" in block.methods:
            rows["sumher"] = self._by_sumher(number)
        return {
            "heritability": [self._labelled(number, method, row) for method, row in rows.items()],
            "weights": [{"trait": number, "h2": fit.h2, "intercept": fit.intercept}],
            "correlation": list(self._with_partners(block, number, fit)) if block.partners else [],
        }

    def _by_sumher(self, trait: int) -> Row:
        if (count := int(np.count_nonzero(rows := self.present(trait)))) < MIN_SNPS:
            return {"n_snps": count, "status": TOO_FEW}
        row = sumher.heritability(self.sumher(trait, rows), self.settings.sumher.inflation)
        return {"n_snps": count, "status": OK} | row

    def _with_partners(self, block: Block, number: int, fit: Fitted) -> Iterator[Row]:
        own = partners.Side.of(self.arrays(number), fit)
        fitter = self.fitter(self.traits[number].population)
        labels = {"trait2": number, "method": "ldsc", "estimator": "batched"}
        for other in block.partners:
            if {(other, number), (number, other)}.isdisjoint(block.named):
                row = partners.correlation(self.partner(other), own, fitter)
                yield row | labels | {"trait1": other}

    def partitioned(self, number: int) -> Found:
        trait, free = self.traits[number], self.settings.ldsc.free_intercept
        arrays, is_signed = self.arrays(number), self.present(number)
        z, n = (
            np.where(is_signed, arrays[key], arrays.get(f"unsigned_{key}", np.nan)).astype(float)
            for key in ("z", "n")
        )
        total, rows = partition(z, n, *self.annotations(trait.population), free)
        rows = [row | {"trait": number} for row in rows]
        return {"heritability": [self._labelled(number, "partitioned", total)], "partitioned": rows}

    def correlation(self, method: str, pair: tuple[int, int]) -> Found:
        first, second = pair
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
        row |= {"trait1": first, "trait2": second, "method": method, "estimator": method}
        return {"correlation": [row | {"n_snps": count}]}

    def _labelled(self, number: int, method: str, row: Row) -> Row:
        """A row of heritability.tsv, with any h2 of liability."""
        trait = self.traits[number]
        row = row | {"trait": number, "method": method, "n": trait.record.n}
        if not (trait.prevalence and "h2" in row):
            return row
        factor = ldsc.liability_factor(trait.prevalence, trait.record.case_share)
        return row | {"h2_liability": factor * row["h2"], "se_liability": factor * row["se"]}


def heritabilities(job: Job[CrossTraitLayout]) -> int:
    """It vouches for its traits' arrays, of which tiles and loci read stretches unchecked."""
    block = job.spec(Block)
    estimator, unread = Estimator(job, block.traits | block.partners), dict(block.traits)

    def work(number: int) -> Found:
        del unread[number]
        return estimator.heritabilities(block, number)

    parts = tables.in_parts(job, "traits", list(block.traits), PART_TRAITS, work)
    for trait in unread.values():
        trait.whole()
    job.watch(*(trait.path for trait in block.traits.values()))
    return parts


def partition_traits(job: Job[CrossTraitLayout]) -> int:
    traits = job.spec(Block).traits
    work = Estimator(job, traits).partitioned
    return tables.in_parts(job, "traits", list(traits), PART_TRAITS, work)


def correlate_pairs(job: Job[CrossTraitLayout]) -> int:
    task = job.spec(Pairs)
    work = partial(Estimator(job, task.traits).correlation, task.method)
    return tables.in_parts(job, "pairs", task.pairs, PART_PAIRS, work)


def correlate_tile(job: Job[CrossTraitLayout]) -> int:
    """It has one part."""
    from manygwas.analyses.cross_trait.batched import Group, all_pairs  # only it needs torch

    tile = job.spec(Tile)
    pieces = (tables.piece(job.layout, H2, block, "weights") for block in tile.blocks)
    weights = pa.concat_tables(pieces).to_pandas().set_index("trait")
    device, is_square = job.worker.backend.device, tile.rows == tile.columns
    left, right = (
        Group([tile.traits[n] for n in side], np.nan_to_num(weights.loc[side]), device)
        for side in (tile.rows, tile.columns)
    )
    reference = Reference(job.layout, left.traits[0].population)
    scores, free = reference.column("L2"), job.config.section(CrossTrait).ldsc.free_intercept
    right = left if is_square else right
    found = all_pairs(left, right, scores, reference.about.M, free, job.threads)
    first, second = np.meshgrid(tile.rows, tile.columns, indexing="ij")
    wanted = np.triu(np.ones(first.shape, bool), 1) if is_square else np.ones(first.shape, bool)
    for pair in tile.named:
        wanted &= ~(np.isin(first, pair) & np.isin(second, pair))
    size, fields = int(wanted.sum()), tables.schema("correlation")
    columns = {k: v[wanted] for k, v in (found | {"trait1": first, "trait2": second}).items()}
    columns |= {"method": pa.repeat("ldsc", size), "estimator": pa.repeat("batched", size)}
    arrays = [columns.get(name, pa.nulls(size)) for name in fields.names]
    path = job.step.home(job.out, job.name) / "correlation0.parquet"
    tables.write_table(path, pa.table(arrays, schema=fields))
    return 1
