"""Each trait's clumps, and the loci that they form across traits. docs/loci.md gives the rules."""

import logging
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import chain, groupby, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from manygwas.analyses.loci.clumping import Clumps, Distance, Hits, clump
from manygwas.analyses.loci.config import Loci, clump_p
from manygwas.analyses.loci.effects import Described
from manygwas.analyses.loci.genes import Genes
from manygwas.analyses.loci.hit_files import TESTS, HitFiles
from manygwas.analyses.loci.hit_genotypes import HitGenotypes
from manygwas.analyses.loci.layout import LociLayout
from manygwas.analyses.loci.shadows import REACH_BP, Indexes, Shadows, find_shadows
from manygwas.analyses.scan.pieces import read_pieces, write_piece
from manygwas.analyses.scan.plan import Shard, planned_shards
from manygwas.errors import a_few
from manygwas.genotypes.chromosomes import chromosome_order
from manygwas.genotypes.source import LABELS
from manygwas.steps.job import Job
from manygwas.system.files import read_json
from manygwas.system.progress import Progress
from manygwas.tables.tsv import write_tsv

logger = logging.getLogger(__name__)

ALLELES = ("effect_allele", "other_allele")
LOCUS_COLUMNS = (
    *("locus", "chrom", "start", "end", "id", "pos", *ALLELES),
    *("trait", "neg_log10_p", "n_traits", "traits"),
)
GENE_COLUMNS = ("nearest_gene", "gene_distance")
CLUMP_COLUMNS = (
    *("trait", "locus", "chrom", "pos", "id", *ALLELES, "beta", "se", "t", "neg_log10_p"),
    *("start", "end", "n_variants", "members"),
)
WRITTEN_HITS = 2**20


@dataclass(frozen=True)
class _Batch:
    """A chromosome, or small contigs with one measure of LD. Each is a part of the step."""

    number: int
    chromosomes: list[str]
    shards: list[Shard]

    @property
    def variants(self) -> int:
        return sum(shard.variants for shard in self.shards)


def find_loci(job: Job[LociLayout]) -> None:
    search = _Search(job)
    keys = {f"{job.key}-{batch.number}": batch for batch in search.batches()}
    sizes = {key: batch.variants for key, batch in keys.items()}
    progress, total, with_hits = job.progress("variants searched for loci", sizes), 0, []
    for key, batch in keys.items():
        if count := job.part(key, partial(search.write, batch, total + 1, progress)):
            total += count
            with_hits.append(batch)
    for name, path, columns in (
        ("clumps", job.out.clumps, CLUMP_COLUMNS + search.run.of_clump),
        ("loci", job.out.loci, search.locus_columns),
    ):
        header = pa.table({column: pa.nulls(0) for column in columns})
        pieces = (search.piece(job.layout, batch, name) for batch in with_hits)
        write_tsv(path, chain([header], read_pieces(pieces)))


class _Search:
    def __init__(self, job: Job[LociLayout]) -> None:
        self.job, self.layout, self.settings = job, job.layout, job.config.section(Loci)
        if job.config.scans:
            self.index, self.shards = self.layout.files(), planned_shards(self.layout)
        else:
            self.index, self.shards = [], read_json(self.layout.merged_shards, list[Shard])
        self.run, self.genes = Described.load(self.layout), None
        if self.settings.genes:
            names = dict.fromkeys(c for one in self.index or self.shards for c in one.chromosomes)
            self.genes = Genes(Path(self.settings.genes), names, self.run.autosomes)
        self.locus_columns = LOCUS_COLUMNS + GENE_COLUMNS * bool(self.genes) + self.run.of_lead

    def batches(self) -> Iterator[_Batch]:
        holding: dict[str, list[Shard]] = {}
        for shard in self.shards:
            for chrom in shard.chromosomes:
                holding.setdefault(chrom, []).append(shard)
        dosed = {chrom for file in self.index if file.has_dosages for chrom in file.chromosomes}
        runs = groupby(
            sorted(holding, key=chromosome_order),
            lambda chrom: chrom in dosed if holding[chrom][0].further else chrom,
        )
        for number, (_, run) in enumerate(runs):
            chromosomes = list(run)
            own = {shard.name: shard for chrom in chromosomes for shard in holding[chrom]}
            yield _Batch(number, chromosomes, list(own.values()))

    def piece(self, layout: LociLayout, batch: _Batch, name: str) -> Path:
        return self.job.step.home(layout) / f"{name}{batch.number}.arrow"

    def write(self, batch: _Batch, first_locus: int, progress: Progress, out: LociLayout) -> int:
        """Gives the number of its loci."""
        files = HitFiles(self.layout, batch.shards, batch.chromosomes, clump_p(self.job.config))
        if (variants := files.variants(self.index)) is None:
            progress.advance(batch.variants)
            return 0
        hits, places = files.hits(variants)
        # Contigs are laid end to end, further apart than any window or shadow.
        pos = variants["pos"].to_numpy().astype(np.int64)
        window = min(self.settings.window_bp, span := int(np.ptp(pos)))
        pos += variants["contig"].to_numpy().astype(np.int64) * (span + window + REACH_BP + 1)

        def advance(share: float) -> None:
            progress.advance(share * batch.variants)

        calls = self.index and HitGenotypes(self.layout, self.index, batch.chromosomes[0], variants)
        with calls or nullcontext():
            clumps = clump(hits, pos, calls or Distance(), self.settings.r2, window, advance)
            tables = _Tables(variants, self.run, hits, clumps, first_locus)
            tests, shadows = files.effects(places[tables.indexes], self.run.stored), None
            if calls:
                indexes = tables.with_statistics(tests, pos, len(calls.basis(calls.cohorts[0])))
                shadows = find_shadows(indexes, calls.r, files.least)
        loci, runs = tables.loci(tests, shadows, self.genes), tables.clumps(tests, shadows)
        write_piece(self.piece(out, batch, "loci"), loci.select(self.locus_columns))
        write_piece(self.piece(out, batch, "clumps"), next(runs), runs)
        logger.info(f"{a_few(batch.chromosomes)}: {len(places):,} hits in {len(loci):,} loci")
        return len(loci)


class _Tables:
    """The rows of one batch. Its `tests` and `shadows` have a row for each of `indexes`."""

    def __init__(
        self, variants: pa.Table, run: Described, hits: Hits, clumps: Clumps, first_locus: int
    ) -> None:
        self.variants, self.run, self.hits, self.owner = variants, run, hits, clumps.owner
        self.pos, self.locus = variants["pos"].to_numpy(), first_locus + clumps.locus
        indexes = np.flatnonzero(self.owner == np.arange(len(self.owner), dtype=self.owner.dtype))
        self.indexes = indexes[np.argsort(hits.variant[indexes], kind="stable")]
        self.locus_of = self.locus[hits.variant[self.indexes]]

    def with_statistics(self, tests: pa.Table, pos: np.ndarray, covariates: int) -> Indexes:
        hits, chosen, test = self.hits, self.indexes, np.array(list(TESTS))[tests["test"]]
        terms = [np.where(test == "interaction", 0, tests["t"])]
        if self.run.contrast:
            terms.append(np.where(test == "main", 0, tests["t_int"]))
        df = (tests["n"].to_numpy() - covariates - 2).clip(1) * ~self.run.is_binary[tests["trait"]]
        variant, strength = hits.variant[chosen], hits.neg_log10_p[chosen]
        return Indexes(variant, pos[variant], hits.trait[chosen], strength, np.array(terms).T, df)

    def loci(self, tests: pa.Table, shadows: Shadows | None, genes: Genes | None) -> pa.Table:
        names, traits = self.run.names, tests["trait"].to_numpy()
        ranked = np.lexsort((-self.hits.neg_log10_p[self.indexes], self.locus_of))
        # Each trait's best clump in each locus.
        pairs = self.locus_of[ranked] * len(names) + traits[ranked]
        ranked = ranked[np.sort(np.unique(pairs, return_index=True)[1])]
        numbers, firsts, counts = np.unique(self.locus_of[ranked], True, return_counts=True)
        columns = self._columns(ranked[firsts], tests, shadows) | {
            "start": self.pos[np.searchsorted(self.locus, numbers, "left")],
            "end": self.pos[np.searchsorted(self.locus, numbers, "right") - 1],
            "n_traits": counts,
            "traits": _joined(names.take(traits[ranked]), counts),
        }
        if shadows:
            has_own = np.isin(numbers, self.locus_of[shadows.caster < 0])
            columns["shadow_of"] = pc.if_else(has_own, None, columns["shadow_of"])
        if genes:
            leads = pa.table({name: columns[name] for name in ("chrom", "pos")})
            found = map(genes.nearest, *leads.to_pydict().values())
            columns |= dict(zip(GENE_COLUMNS, map(pa.array, zip(*found, strict=True)), strict=True))
        return pa.table(columns)

    def clumps(self, tests: pa.Table, shadows: Shadows | None) -> Iterator[pa.Table]:
        """In runs, since the members' IDs take more room than anything else."""
        row = np.empty_like(self.owner)
        row[self.indexes] = np.arange(len(self.indexes))
        row = row[self.owner]
        grouped, bounds = np.argsort(row, kind="stable"), np.r_[0, np.cumsum(np.bincount(row))]
        cuts = np.searchsorted(bounds, np.r_[0 : len(row) : WRITTEN_HITS, len(row)])
        ids = self.variants["id"].combine_chunks()
        for first, stop in pairwise(np.unique(cuts).tolist()):
            inside, sizes = grouped[bounds[first] : bounds[stop]], np.diff(bounds[first : stop + 1])
            members = self.hits.variant[inside[self.owner[inside] != inside]]
            columns = self._columns(np.arange(first, stop), tests, shadows) | {
                "start": self.pos[self.hits.variant[grouped[bounds[first:stop]]]],
                "end": self.pos[self.hits.variant[grouped[bounds[first + 1 : stop + 1] - 1]]],
                "n_variants": sizes,
                "members": _joined(ids.take(members), sizes - 1),
            }
            yield pa.table(columns).select(CLUMP_COLUMNS + self.run.of_clump)

    def _columns(
        self, rows: np.ndarray, tests: pa.Table, shadows: Shadows | None
    ) -> dict[str, Any]:
        variants, tests = self.hits.variant[self.indexes[rows]], tests.take(rows)
        found = {name: self.variants[name].take(variants) for name in LABELS}
        found |= {"locus": self.locus_of[rows], "trait": self.run.names.take(tests["trait"])}
        if shadows:
            casters = shadows.caster[rows]
            found["shadow_of"] = pa.array(self.locus_of[casters], mask=casters < 0)
            found["neg_log10_p_conditional"] = shadows.neg_log10_p[rows].round(3)
        return found | self.run.columns(tests)


def _joined(words: pa.Array, counts: np.ndarray) -> pa.Array:
    offsets = np.r_[0, np.cumsum(counts)].astype(np.int32)
    return pc.binary_join(pa.ListArray.from_arrays(offsets, words), ";")
