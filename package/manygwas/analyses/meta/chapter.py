"""The report's chapter on the studies, their differences and replication."""

from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from manygwas.analyses.loci.config import Loci, clump_p
from manygwas.analyses.meta.config import Meta
from manygwas.analyses.meta.layout import MetaLayout
from manygwas.analyses.meta.plan import MetaPlan
from manygwas.config import Config
from manygwas.figures.chapter import Chapter, render
from manygwas.figures.tables import INTEGER, REAL, TEXT, blocks, plain
from manygwas.figures.text import counted, p_text
from manygwas.steps.job import Job
from manygwas.steps.layout import Layout
from manygwas.system.files import read_json

HERE, MAX_LISTED = Path(__file__).parent, 5000
TEST = {"trait": TEXT, "chrom": TEXT, "pos": INTEGER, "id": TEXT, "direction": TEXT}
DIFFERENCE = TEST | dict.fromkeys(("neg_log10_p", "neg_log10_p_het", "i2"), REAL)
REPLICATION = TEST | {"replicated": TEXT, "status": TEXT}
REPLICATION |= dict.fromkeys(
    ("discovery_beta", "discovery_neg_log10_p", "beta", "neg_log10_p"), REAL
)
METHODS = {
    "fixed": "by inverse-variance weighting under a fixed effect",
    "random": "by inverse-variance weighting under DerSimonian and Laird's random effects",
    "sample-size": "by weighting z scores with the root of their effective sample size",
}


def meta_chapter(job: Job[Layout]) -> Chapter:
    layout, settings = MetaLayout.of(job.layout), job.config.section(Meta)
    qc, run = read_json(layout.qc), read_json(layout.run)
    data = {
        "extents": [[chrom, *ends] for chrom, ends in MetaPlan.load(layout).extents.items()],
        "bins": _columns(pq.read_table(layout.heterogeneity_bins, columns=list(DIFFERENCE))),
        "differences": _columns(pa.concat_tables(blocks(layout.heterogeneity, DIFFERENCE))),
        "replication": None,
    }
    if settings.discovery:
        table = pa.concat_tables(blocks(layout.replication, REPLICATION))
        data["replication"] = _columns(table.sort_by([("discovery_neg_log10_p", "descending")]))
    html = render(HERE / "chapter.html", qc=qc, discovery=settings.discovery)
    methods = _methods(job.config, qc, run)
    return Chapter({"studies": "Studies"}, html, methods, script=HERE / "chapter.js", data=data)


def _columns(table: pa.Table) -> dict[str, Any]:
    shown = table[:MAX_LISTED].to_pandas()
    for name in shown.columns.intersection(["trait", "id"]):
        shown[name] = [plain(cell or "") for cell in shown[name].fillna("")]
    return shown.to_dict("series") | {"total": len(table)}


def _methods(config: Config, qc: dict[str, Any], run: dict[str, Any]) -> str:
    settings, loci = config.section(Meta), config.section(Loci)
    sentences = [
        f"We combined {len(settings.studies)} studies ({', '.join(settings.order)}) "
        f"{METHODS[settings.method]}, for {counted(qc['variants']['kept'], 'variant')} and "
        f"{counted(qc['traits']['kept'], 'trait')} in up to {qc['samples'][0]['kept']:,} samples, "
        f"using manygwas {run['versions']['manygwas']}.",
        "Variants were matched by position and alleles, and heterogeneity was tested by Cochran's "
        "Q. No genomic control was applied.",
    ]
    if count := qc["standardised"]:
        sentences.append(f"For {counted(count, 'trait')}, effects are in standard deviations.")
    sentences.append(
        f"Each trait's associations at p ≤ {p_text(clump_p(config))} were clumped by distance, "
        f"within {loci.window_bp / 1000:,g} kb of the index variant, and merged across traits."
    )
    if settings.discovery:
        sentences.append(
            f"The loci of {settings.discovery} counted as replicated if the other studies together "
            "had the same direction at a one-sided p of 0.05, after Bonferroni's correction."
        )
    if build := run["config"]["genome_build"]:
        sentences.append(f"Positions are on {build}.")
    return " ".join(sentences)
