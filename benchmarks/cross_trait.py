"""Genetic correlations and LD scores, through the whole workflow, against bare float32 products."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from manygwas.analyses.cross_trait.layout import CrossTraitLayout
from manygwas.project import bundled
from manygwas.sumstats import catalogue
from manygwas.sumstats.harmonise import REASONS
from manygwas.sumstats.studies import HARMONISING
from manygwas.tables.tsv import write_tsv
from measure import Cost, Row, baseline, save_config, timed
from synthetic import Inputs

SNPS, TRAITS = 10**6, 500


def library(inputs: Inputs, traits: int) -> dict[str, Any]:
    """LD scores, and a catalogue whose traits each lack their own 3% of SNPs and vary in N."""
    folder, random = inputs.folder / "cross-trait", np.random.default_rng(1)
    settings = {"ld_scores": str(folder / "ld"), "regression_variants": str(folder / "list")}
    settings["catalogue"] = str(folder / f"catalogue{traits}")
    if Path(settings["catalogue"]).exists():
        return settings
    ids, scores = pa.array([f"rs{n}" for n in range(SNPS)]), random.gamma(2, 40, SNPS)
    table = {"CHR": pa.repeat(1, SNPS), "SNP": ids, "BP": np.arange(SNPS), "L2": scores}
    write_tsv(folder / "ld/1.l2.ldscore.gz", [pa.table(table)])
    (folder / "ld/1.l2.M_5_50").write_text("6000000\n")
    alleles = {"A1": pa.repeat("A", SNPS), "A2": pa.repeat("G", SNPS)}
    write_tsv(folder / "list", [pa.table({"SNP": ids} | alleles)])
    run(inputs, settings, "--until", "gather_scores")
    layout = CrossTraitLayout(inputs.folder / "results", inputs.folder / "results-private")
    target = Path(settings["catalogue"], layout.about(0).digest)
    found: dict[str, Any] = {"format": "ldsc", "matched_by": "ID", "rows": SNPS}
    record = catalogue.Record(
        1e5, dropped=dict.fromkeys(REASONS, 0), harmonising=HARMONISING, **found
    )
    shared, noise = random.normal(size=SNPS), random.normal(size=(2, SNPS + traits))
    for number in range(traits):
        n = 1e5 - 2e4 * random.random(SNPS, np.float32)
        genetic = 0.6 * shared + 0.8 * noise[0, number:][:SNPS]
        z = genetic * np.sqrt(n * scores * 0.3 / 6e6) + noise[1, number:][:SNPS]
        z[random.random(SNPS, np.float32) < 0.03] = np.nan
        catalogue.save(target, f"y{number}", {"z": z, "n": n}, record)
    return settings


def run(inputs: Inputs, settings: dict[str, Any], *flags: str) -> Cost:
    save_config(inputs.folder, {"cross_trait": settings, "scan": {"device": "cpu"}})
    command = [sys.executable, "-m", "snakemake", "--configfile", "config.yaml", "--cores", 1]
    return timed([*command, "--snakefile", bundled("workflow/Snakefile"), *flags], 1, inputs.folder)


def all_pairs(inputs: Inputs) -> Iterator[Row]:
    settings, products = library(inputs, TRAITS), []
    products.append(baseline("product", 5000, TRAITS))
    cost = run(inputs, settings)
    products.append(baseline("product", 5000, TRAITS))
    bare = 5 * min(products) * TRAITS * SNPS / 5000
    yield "five bare float32 products", f"{bare:.0f} s"
    name = f"all pairs of {TRAITS} traits x {SNPS:,} SNPs"
    yield name, f"{cost.cpu:.0f} s: {cost.cpu / bare:.2f} x", "3"
    yield "peak memory of all processes together", f"{cost.peak_mb:,} MiB", "8,192"


def one_against_all(inputs: Inputs) -> Iterator[Row]:
    for traits in (TRAITS // 2, TRAITS, 2 * TRAITS):
        cost = run(inputs, library(inputs, traits) | {"against": "y0"})
        yield f"one trait against {traits - 1:,}", f"{cost.cpu:.0f} s; {cost.peak_mb:,} MiB"


def ld_scores(inputs: Inputs) -> Iterator[Row]:
    """For each further variant. The baseline multiplies each pair within a window once."""
    for samples, ahead, more in ((503, 3000, 2**19), (5000, 3000, 2**17), (503, 300, 2**19)):
        reference, costs = Inputs(inputs.folder, samples), []
        for size in (2**13, 2**13 + more):
            settings = {
                "reference": str(reference.bed(size)),
                "window_snps": ahead,
                "catalogue": "none",
            }
            costs.append(run(inputs, settings, "--until", "gather_scores").cpu)
        each, bare = (costs[1] - costs[0]) / more, baseline("product", samples, ahead)
        name = f"LD scores: {samples:,} samples, {ahead:,} variants on each side"
        yield name, f"{each * 1e6:.0f} µs against {bare * 1e6:.0f}: {each / bare:.2f} x", "1"
