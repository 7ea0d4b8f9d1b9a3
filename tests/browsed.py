"""A small study with shared loci, genes, strata and awkward names, for the browser's tests."""

import shutil

import numpy as np
import pandas as pd
import pyarrow as pa

from architecture import linked_genotypes
from manygwas.analyses.cross_trait.tables import schema
from manygwas.figures.descriptions import Description, write_descriptions
from manygwas.tables.tsv import write_tsv
from manygwas.web.access import Access
from manygwas.web.browser.app import build
from manygwas.web.browser.folders import Folders
from manygwas.web.browser.study import Options
from sites import TOKEN, client_of
from studies import Study, run_stages

MARKUP, FORMULA = '<img src=x onerror=alert(1)>/"é" & ..', "=1+1"
SAMPLES, VARIANTS, CAUSAL, RARE, NAMELESS = 400, 240, 50, 52, 130
SAMPLE = "person"  # in every sample's ID


def browsed_study(folder):
    """rs50 raises y0 and MARKUP, and lowers y1. Six people carry rs52."""
    study = Study(folder, SAMPLES, VARIANTS, traits=18, seed=3)
    study.ids = [f"{SAMPLE}{number}" for number in range(SAMPLES)]
    study.genotypes = calls = linked_genotypes(study.random, SAMPLES, VARIANTS)
    calls[:, RARE] = np.arange(SAMPLES) < 6
    calls[:, CAUSAL + 1] = np.where(np.arange(SAMPLES) % 9, calls[:, CAUSAL], 1)
    calls[::50, CAUSAL + 1] = np.nan
    half = VARIANTS // 2
    study.variants = [
        (1 + n // half, "." if n == NAMELESS else f"rs{n}", 20_000 * (1 + n % half), "A", "G")
        for n in range(VARIANTS)
    ]
    traits = pd.DataFrame(study.random.normal(size=study.traits.shape), columns=list(study.traits))
    study.traits = traits = traits.rename(columns={"y2": MARKUP, "y3": FORMULA})
    for name, variant, beta in (("y0", CAUSAL, 1), ("y1", CAUSAL, -0.8), (MARKUP, CAUSAL, 0.7)):
        traits[name] += beta * calls[:, variant]
    traits[FORMULA] += calls[:, NAMELESS]
    traits["flat"] = 1.0
    traits.loc[::7, "y1"] = None
    (folder / "genes.bed").write_text(
        "chr1\t990000\t1030000\tAPOX\nchr1\t1100000\t1200000\t<b>G2</b>\nchr2\t10\t9000\tFARX\n"
    )
    (folder / "sites.tsv").write_text("trait\tchrom\tstart\tend\ny0\t1\t1000000\t1000001\n")
    scan = {"enabled": True, "max_inflation": None}
    common = {"scan": scan, "loci": {"genes": folder / "genes.bed"}}
    cis = {"positions": folder / "sites.tsv", "min_variants": 5, "permutations": 100}
    cis["independent"] = True
    config = study.config(**common, cis=cis, fine_mapping={})
    run_stages(config, until="merge_regions")
    (folder / "women.txt").write_text("\n".join(study.ids[::2]))
    stratum = {"output": str(study.output / "strata/sex=F"), "private": str(study.private / "F")}
    stratum |= {"samples": {"keep": str(folder / "women.txt")}, "scan": scan | {"store": "hits"}}
    run_stages(study.config(**common | stratum), until="find_loci")
    for marker in study.output.rglob(".manygwas"):  # as when this process has ended
        marker.write_text("")

    labels = {"y0": "LDL cholesterol", "y1": "<i>HDL</i>"}
    described = {
        name: Description(labels.get(name), "Lipids" if number < 4 else "Body & <size>")
        for number, name in enumerate(traits)
    }
    write_descriptions(study.output / "descriptions.tsv", described)
    _write_cross_trait(study, list(traits)[:-1])
    return study


def browsed_cohorts(folder):
    """The same people three times: as `ukb`; as `abcd`, with other IDs and each pair of alleles
    swapped; and as `strand`, on the other strand with some swapped. `meta` is of `ukb` and others.

    rs3 raises y0, rs30 raises `case`, and the pseudoautosomal rs55 raises y1."""
    pairs, other_strand = ["AG", "CT", "GT", "AG", "AT", "CG"], str.maketrans("ACGT", "TGCA")
    (folder / "genes.bed").write_text("chrX\t50000\t60000\tSHOX\n")
    for name in ("ukb", "abcd", "strand", "others"):
        (folder / name).mkdir()
        study = Study(folder / name, traits=2, seed=int(name == "others"))
        rs30 = study.genotypes[:, 30]
        study.traits["y1"] += 2 * study.genotypes[:, 55]
        study.traits["y0"] += study.genotypes[:, 3]
        study.traits["case"] = (study.random.normal(size=240) + 2 * (rs30 - rs30.mean()) > 0) * 1
        study.variants, study.sexes = [], [2] * len(study.ids)
        for n in range(60):
            pair = pairs[n % 6].translate(other_strand) if name == "strand" else pairs[n % 6]
            if name == "abcd" or (name == "strand" and n % 5):
                pair, study.genotypes[:, n] = pair[::-1], 2 - study.genotypes[:, n]
            own = f"at{1000 * (n + 1)}" if name == "abcd" else f"rs{n}"
            study.variants.append(("1" if n < 50 else "PAR1", own, 1000 * (n + 1), *pair))
        if name == "strand":
            del study.traits["y1"]
        sections = {"scan": {"max_inflation": None}, "loci": {"genes": folder / "genes.bed"}}
        run_stages(study.config(phenotypes={"binary": ["case"]}, **sections), until="find_loci")
    write_descriptions(
        folder / "ukb/results/descriptions.tsv", {"y0": Description("LDL", "Lipids")}
    )
    combined = {name: str(folder / name / "results") for name in ("ukb", "others")}
    meta = {
        "output": str(folder / "meta/results"),
        "meta": {"studies": combined, "discovery": "ukb"},
    }
    run_stages(meta, until="find_loci")
    return folder


def _write_cross_trait(study, names):
    """So few variants give no estimates, so these are drawn, in the tables' own columns."""
    random, pairs = study.random, np.transpose(np.triu_indices(len(names), 1)).tolist()
    heritability = [{"trait": n, "h2": random.uniform(), "se": 0.05} for n in range(len(names))]
    correlation = [
        {"trait1": one, "trait2": two, "rg": random.uniform(-1, 1), "se": 0.1}
        | {"p": (p := random.uniform() ** 4), "q": p**0.8, "neg_log10_p": -np.log10(p)}
        for one, two in pairs
    ]
    for row in (*heritability, *correlation):
        row |= {"method": "ldsc", "status": "ok"}
    heritability[-1] |= {"h2": None, "status": f"{study.folder}/outside/x.gz has no rows"}
    partitioned = [
        {"trait": n, "annotation": annotation, "status": "ok"}
        | {key: random.uniform(0, 9) for key in ("enrichment", "enrichment_se", "coefficient_z")}
        for n in range(3)
        for annotation in ("coding", "NA", "<b>1</b>")
    ]
    tables = {"heritability": heritability, "correlation": correlation, "partitioned": partitioned}
    for name, rows in tables.items():
        table = pa.Table.from_pylist(rows, schema(name))
        for place, key in enumerate(table.column_names):
            if key.startswith("trait"):
                table = table.set_column(place, key, [[names[n] for n in table[key].to_pylist()]])
        write_tsv(study.output / f"cross_trait/{name}.tsv", [table])


def app_of(*folders, token=TOKEN, prefix="", **options):
    return build(Folders(folders, Options(**options)), Access(token, prefix))


def copy_of(study, folder):
    """Results without their private folder, to damage, and a client of them."""
    copy = shutil.copytree(study.output, folder / "results")
    return copy, client_of(app_of(copy))
