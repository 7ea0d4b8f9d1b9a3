"""The report's chapter on cis windows, of a bounded size."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from manygwas.analyses.cis.config import Cis
from manygwas.analyses.cis.layout import CisLayout
from manygwas.analyses.cis.tables import OK, UNITS
from manygwas.figures.chapter import Chapter, render
from manygwas.figures.tables import blocks, plain
from manygwas.steps.job import Job
from manygwas.steps.layout import Layout
from manygwas.system.files import read_json

SHOWN = 5000
EDGES = np.linspace(-0.5, 1.5, 81)
SHARES = ("he_h2_adjusted", "en_r2", "bslmm_pve")
LISTED = ("trait", "chrom", "start", "n_variants", "best_id", "best_neg_log10_p", "q", *SHARES)
RELATED = (
    " Genome-wide relatedness was allowed for by a linear mixed model, whose variance components "
    "were estimated for each trait by restricted maximum likelihood."
)


def cis_chapter(job: Job[Layout]) -> Chapter:
    layout, settings = CisLayout.of(job.layout), job.config.section(Cis)
    run, columns = read_json(layout.cis_run), {name: UNITS.field(name).type for name in LISTED}
    counts, ends = {name: np.zeros(len(EDGES) - 1, int) for name in SHARES}, dict[str, int]()
    best = pa.schema(columns.items()).empty_table()
    for block in blocks(layout.units, columns):
        block = block.filter(block["best_neg_log10_p"].is_valid())
        for name, total in counts.items():
            shares = block[name].drop_null().to_numpy()
            total += np.histogram(shares.clip(EDGES[0], EDGES[-1]), EDGES)[0]
        latest = block.group_by("chrom", use_threads=False).aggregate([("start", "max")])
        for row in latest.to_pylist():
            ends[row["chrom"]] = max(ends.get(row["chrom"], 0), row["start_max"])
        best = pa.concat_tables([best, block]).sort_by([("best_neg_log10_p", "descending")])[:SHOWN]
    data: dict[str, Any] = {name: best[name].to_numpy() for name in LISTED}
    data["trait"] = [plain(name) for name in data["trait"]]
    data |= {"ends": list(ends.items()), "edges": EDGES, "total": run["statuses"].get(OK, 0)}
    data["counts"] = {name: total for name, total in counts.items() if total.any()}
    totals = {"traits with features": data["total"]}
    if settings.permutations:
        totals["with a cis variant at q ≤ 0.05"] = run["at_5%_fdr"]
    totals |= {why: count for why, count in run["statuses"].items() if why != OK}
    return Chapter(
        {"cis": "Cis"},
        render(Path(__file__).with_suffix(".html"), totals=totals),
        _methods(settings) + RELATED * job.config.is_mixed,
        run["warnings"],
        run,
        script=Path(__file__).with_suffix(".js"),
        data=data,
    )


def _methods(settings: Cis) -> str:
    shared = f", shared within blocks of {settings.block_bp:,} bp" * bool(settings.block_bp)
    sentences = {
        "he": "Cis heritability was estimated by Haseman-Elston regression, with the covariates "
        "projected out of the kinship too.",
        "elastic_net": "Held-out R² comes from an elastic net (alpha 0.1, 0.5 or 1) in nested "
        f"cross-validation, on at most {settings.elastic_net.screen:,} variants.",
        "bslmm": "The variance explained was also estimated by GEMMA's BSLMM (Zhou et al. 2013), "
        f"with {settings.bslmm.iterations:,} iterations after a burn-in of "
        f"{settings.bslmm.burn_in:,}.",
    }
    permuted = (
        f" Each window's p value comes from {settings.permutations:,} permutations, with a beta "
        "approximation in the far tail, and the FDR across traits is Benjamini and Hochberg's."
    )
    return (
        f"Each trait's cis window reached {settings.window_bp:,} bp to each side{shared}, and held "
        f"the variants with MAF of at least {settings.min_maf:g} and at most "
        f"{settings.max_missing:.0%} of calls missing. Traits were adjusted for the covariates."
        + permuted * bool(settings.permutations)
        + "".join(f" {text}" for feature, text in sentences.items() if feature in settings.features)
    )
