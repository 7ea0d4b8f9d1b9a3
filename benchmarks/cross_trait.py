"""Genetic correlations and LD scores, through the whole workflow, against bare float32 products."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from manygwas.analyses.cross_trait.fits import Fitter
from manygwas.analyses.cross_trait.layout import CrossTraitLayout
from manygwas.analyses.cross_trait.reference import Reference
from manygwas.project import bundled
from manygwas.sumstats import catalogue, frequencies, listing
from manygwas.sumstats.changes import HARMONISING
from manygwas.sumstats.harmonise import REASONS
from manygwas.sumstats.studies import DESCRIBING
from manygwas.tables.tsv import write_tsv
from measure import Cost, Row, baseline, save_config, timed
from synthetic import Inputs

SNPS, TRAITS = 10**6, 500


def library(inputs: Inputs, traits: int, fitted: bool = True) -> dict[str, Any]:
    """LD scores, and a catalogue whose traits each lack their own 3% of SNPs and vary in N.

    Beyond `TRAITS`, a trait's array is a link to an earlier one's, which spares 8 MB of disk each.
    Unless `fitted`, the records lack the h2 that harmonising leaves in them.
    """
    folder = inputs.folder / "cross-trait"
    settings = {"ld_scores": str(folder / "ld"), "regression_variants": str(folder / "list")}
    settings["catalogue"] = str(top := folder / f"catalogue{traits}{'-unfitted' * (not fitted)}")
    if top.exists():
        return settings
    if traits == TRAITS and fitted:
        simulate(inputs, settings)
        return settings
    distinct = listing.entries(Path(library(inputs, TRAITS)["catalogue"]))
    for number, trait in zip(range(traits), cycle(distinct)):
        record = replace(trait.record, trait=f"y{number}", fit=trait.record.fit if fitted else {})
        record = replace(record, file=catalogue.array_name(record.trait, record.checksum))
        record.write(target := top / Path(trait.folder).name)
        (target / record.file).hardlink_to(trait.path)
    return settings


def simulate(inputs: Inputs, settings: dict[str, Any]) -> None:
    random, folder = np.random.default_rng(1), Path(settings["ld_scores"])
    ids, scores = pa.array([f"rs{n}" for n in range(SNPS)]), random.gamma(2, 40, SNPS)
    chromosomes = dict(enumerate(np.array_split(np.arange(SNPS), 22), 1))
    for chrom, rows in chromosomes.items():
        table = {"CHR": pa.repeat(chrom, len(rows)), "SNP": ids.take(rows), "BP": rows}
        write_tsv(folder / f"{chrom}.l2.ldscore.gz", [pa.table(table | {"L2": scores[rows]})])
        (folder / f"{chrom}.l2.M_5_50").write_text(f"{6 * len(rows)}\n")
    alleles = {"A1": pa.repeat("A", SNPS), "A2": pa.repeat("G", SNPS)}
    write_tsv(Path(settings["regression_variants"]), [pa.table({"SNP": ids} | alleles)])
    run(inputs, settings, "--until", "gather_scores")
    layout = CrossTraitLayout(inputs.folder / "results", inputs.folder / "results-private")
    target = Path(settings["catalogue"], layout.about(0).digest)
    found: dict[str, Any] = {"format": "gwas-ssf", "matched_by": "ID", "rows": SNPS}
    found |= dict.fromkeys(DESCRIBING, "Some words, about as many as a real study has here")
    found["chromosomes"] = {str(chrom): len(rows) for chrom, rows in chromosomes.items()}
    found["frequencies"] = frequencies.sketch(random.uniform(0.01, 0.99, SNPS))
    record = catalogue.Record(
        1e5, dropped=dict.fromkeys(REASONS, 0), harmonising=HARMONISING, **found
    )
    fitter = Fitter(Reference(layout, 0), free_intercept=True)
    shared, noise = random.normal(size=SNPS), random.normal(size=(2, SNPS + TRAITS))
    for number in range(TRAITS):
        n = 1e5 - 2e4 * random.random(SNPS, np.float32)
        genetic = 0.6 * shared + 0.8 * noise[0, number:][:SNPS]
        z = genetic * np.sqrt(n * scores * 0.3 / 6e6) + noise[1, number:][:SNPS]
        z[random.random(SNPS, np.float32) < 0.03] = np.nan
        saved = catalogue.save(target, f"y{number}", {"z": z, "n": n}, record)
        fitter.with_fit(catalogue.Trait(str(target), saved)).write(target)


def run(inputs: Inputs, settings: dict[str, Any], *flags: str) -> Cost:
    save_config(inputs.folder, {"cross_trait": settings, "scan": {"device": "cpu"}})
    command = [sys.executable, "-m", "snakemake", "--configfile", "config.yaml", "--cores", 1]
    return timed([*command, "--snakefile", bundled("workflow/Snakefile"), *flags], 1, inputs.folder)


def all_pairs(inputs: Inputs) -> Iterator[Row]:
    settings, products = library(inputs, TRAITS, fitted=False), []
    products.append(baseline("product", 5000, TRAITS))
    cost = run(inputs, settings)
    products.append(baseline("product", 5000, TRAITS))
    bare = 5 * min(products) * TRAITS * SNPS / 5000
    yield "five bare float32 products", f"{bare:.0f} s"
    name = f"all pairs of {TRAITS} traits x {SNPS:,} SNPs"
    yield name, f"{cost.cpu:.0f} s: {cost.cpu / bare:.2f} x", "3"
    yield "peak memory of all processes together", f"{cost.peak_mb:,} MiB", "8,192"


def one_against_all(inputs: Inputs) -> Iterator[Row]:
    for fitted, sizes in ((True, (TRAITS, 15_000)), (False, (TRAITS, 3000))):
        costs, kind = [], "" if fitted else ", with every h2 fitted anew"
        for traits in sizes:
            costs.append(cost := run(inputs, library(inputs, traits, fitted) | {"against": "y0"}))
            yield f"one against {traits - 1:,}{kind}", f"{cost.cpu:.0f} s; {cost.peak_mb:,} MiB"
        each = (costs[1].cpu - costs[0].cpu) / (sizes[1] - sizes[0])
        yield f"each further trait{kind}", f"{each * 1e3:.1f} ms", "20"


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
