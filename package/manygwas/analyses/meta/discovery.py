"""The discovery study's loci, from its own results, whatever of those could be combined."""

from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from manygwas.analyses.loci.clumping import Distance, Hits, clump
from manygwas.analyses.loci.config import Loci
from manygwas.analyses.meta.config import Meta
from manygwas.analyses.meta.inputs import discovery_clumps
from manygwas.analyses.meta.layout import MetaLayout
from manygwas.analyses.meta.plan import MetaPlan
from manygwas.analyses.meta.sources import Piece
from manygwas.analyses.meta.studies import Holding, holdings
from manygwas.analyses.meta.tile import SLACK, cut
from manygwas.compute.statistics import neg_log10_p
from manygwas.figures.tables import INTEGER, REAL, TEXT, blocks, plain
from manygwas.genotypes.chromosomes import chromosome_order
from manygwas.genotypes.source import LABELS
from manygwas.steps.job import Job
from manygwas.system.progress import Progress

TEXTS = ("trait", "chrom", "id", "effect_allele", "other_allele")
LEAD = dict.fromkeys((*TEXTS, "test"), TEXT) | {"pos": INTEGER, "locus": INTEGER}
LEAD["neg_log10_p"] = REAL


def discovery_leads(job: Job[MetaLayout], plan: MetaPlan, names: pa.ChunkedArray) -> pa.Table:
    """Its index variants, or without clumps all its hits. Traits go by their `place` in `names`."""
    if clumps := discovery_clumps(job.config):
        leads = _index_variants(clumps[0]).replace({"chrom": plan.renamed})
    else:
        settings = job.config.section(Meta)
        own = [one for one in holdings(job) if settings.order[one.study] == settings.discovery]
        leads = _hits(own, plan.discovery_p).replace({"chrom": plan.renamed})
        leads["locus"] = _by_distance(leads, job.config.section(Loci).window_bp)
    table = pa.Table.from_pandas(leads, pa.schema(LEAD.items()), preserve_index=False)
    table = table.append_column("place", pc.index_in(table["trait"], names).cast(INTEGER))
    return table.drop_columns("trait").rename_columns({"neg_log10_p": "discovery_neg_log10_p"})


def _index_variants(path: Path) -> pd.DataFrame:
    rows = pa.concat_tables(blocks(path, LEAD, 8)).to_pandas()
    return rows.assign(**{name: rows[name].map(plain) for name in TEXTS})


def _hits(sources: list[Holding], p: float) -> pd.DataFrame:
    pieces = [(source, piece) for source in sources for piece in source.pieces()]
    tables, progress = [pa.schema(LEAD.items()).empty_table()], Progress("parts read", len(pieces))
    for source, piece in pieces:
        tables += _hits_in(source, piece, p)
        progress.advance(1)
    hits = pa.concat_tables(tables, promote_options="default")
    return hits.filter(pc.field("neg_log10_p") >= -np.log10(p)).to_pandas()


def _hits_in(source: Holding, piece: Piece, p: float) -> Iterator[pa.Table]:
    by_panel = itemgetter("panel")
    entries = sorted((one for one in source.entries if one["cohort"] == piece.cohort), key=by_panel)
    for _, members in groupby(entries, by_panel):
        traits = pd.DataFrame(panel := list(members))
        store, tile = piece.tile(source.folder, panel[0])
        t = store.read_tile(tile, traits["number"].tolist(), [])["t"]
        trait, row = np.nonzero(np.abs(t) >= [[SLACK * cut(p, one["df"])] for one in panel])
        if len(row):
            hits = piece.read(source.folder, LABELS).take(row)
            hits = hits.append_column("trait", pa.array(traits["trait"].to_numpy()[trait], TEXT))
            strength = neg_log10_p(t[trait, row], traits["df"].to_numpy()[trait])
            yield hits.append_column("neg_log10_p", pa.array(strength, REAL))


def _by_distance(hits: pd.DataFrame, window_bp: int) -> np.ndarray:
    """Each one's locus, from 1."""
    loci, groups = np.zeros(len(hits), np.int64), hits.groupby("chrom").indices
    for chrom in sorted(map(str, groups), key=chromosome_order):
        own = hits.iloc[groups[chrom]]
        pos, variant = np.unique(own["pos"], return_inverse=True)
        trait = pd.factorize(own["trait"])[0]
        order = np.lexsort((variant, trait))
        ordered = Hits(variant[order], trait[order], own["neg_log10_p"].to_numpy()[order])
        clumps = clump(ordered, pos, Distance(), 1, min(window_bp, int(np.ptp(pos))))
        loci[groups[chrom]] = loci.max() + 1 + clumps.locus[variant]
    return loci
