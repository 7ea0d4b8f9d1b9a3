"""Small contigs share shards, and no result shows it."""

import json

import numpy as np
import pandas as pd
import pytest

from families import Families, assert_close
from manygwas import open_results
from manygwas.analyses.scan import cutting
from manygwas.store.gains import ExportGains
from studies import Study, run_stages, snapshot


def shards(study):
    return json.loads((study.output / "run.json").read_text())["shards"]


def place(study, contigs):
    study.variants = [(chrom, f"v{n}", 100 + n % 7, "A", "C") for n, chrom in enumerate(contigs)]


@pytest.mark.parametrize(
    ("name", "autosomes", "size", "expected"),
    [
        ("scaffold_{}", 22, None, ["chr1-0001", "chr2-0001", "contigs-0001", "chrMT-0001"]),
        ("{}", 2000, None, ["contigs-0001", "chrMT-0001"]),
        (
            "chrUn_{}",
            22,
            120,
            ["chr1-0001", "chr2-0001", "contigs-0001", "contigs-0002", "chrMT-0001"],
        ),
    ],
)
def test_ordinary_chromosomes_keep_their_shards(tmp_path, name, autosomes, size, expected):
    study = Study(tmp_path, variants=203, traits=1)
    place(study, ["1", "2", *(name.format(3 + n // 2) for n in range(200)), "MT"])
    study.check(study.run(genotypes={"autosomes": autosomes}, scan={"shard_variants": size}))
    assert [shard["name"] for shard in shards(study)] == expected
    assert all((one["chrom"] is None) == ("contigs" in one["name"]) for one in shards(study))


def test_hits_come_in_the_files_order_of_chromosomes(tmp_path):
    study = Study(tmp_path, variants=44, traits=1)
    place(study, [str(1 + n // 2) for n in range(44)])
    study.run(scan={"hit_p": 1})
    assert study.read("results.tsv.gz")["id"].tolist() == [f"v{n}" for n in range(44)]


@pytest.mark.parametrize(
    "sections",
    [
        {"scan": {"multivariate": True}},
        {"scan": {"store": "hits", "top_k": 3}},
        {"scan": {"model": "mixed"}, "mixed": {"genotypes": "array"}},
    ],
)
@pytest.mark.usefixtures("unchecked", "few_probes")
def test_results_are_those_of_a_shard_for_each_contig(study, monkeypatch, sections):
    """The contigs are interleaved, out of order, at the same positions and in full LD."""
    if "mixed" in sections:
        (study.folder / "array").mkdir()
        array = Study(study.folder / "array", variants=400, seed=1)
        place(array, ["1", "2"] * 200)
        sections = sections | {"mixed": {"genotypes": array.config()["genotypes"]["path"]}}
    place(study, [f"c{(11 - n) % 6}" if n < 54 else "1" for n in range(60)])
    study.genotypes[:, [4, 9, 21]] = study.genotypes[:, [3]]
    study.traits["y0"] += 2 * study.genotypes[:, 3]
    (genes := study.folder / "genes.bed").write_text("c1 0 5 ONE\nc2 0 50 TWO\n")
    config = study.config(**sections, loci={"p": 0.3, "genes": genes})
    config["scan"]["hit_p"], found = 0.3, []
    for few in (100, 2):
        monkeypatch.setattr(cutting, "FEW_CONTIGS", few)
        config["genotypes"]["autosomes"] = 2
        run_stages(config, until="find_loci")
        results, tables = open_results(study.output), sorted(study.output.glob("*.tsv*"))
        plots = [pd.read_parquet(path) for path in sorted(study.output.glob("plots/*"))]
        found.append(
            [
                len(shards(study)),
                snapshot(study.output),
                {path.name: path.read_bytes() for path in tables},
                [np.hstack(table[name]).astype(str).tolist() for table in plots for name in table],
                results.region("c2", 101, 104).to_dict(),
                results.variant("v9").to_dict(),
                "mixed" in sections and ExportGains(study.output, results.run)("y1"),
            ]
        )
    assert (found[0][0], found[1][0]) == (7, 2)
    assert found[0][1:] == found[1][1:]
    clumps = study.read("clumps.tsv.gz").query("trait == 'y0' and neg_log10_p > 10")
    assert clumps[["chrom", "n_variants"]].to_numpy().tolist() == [["c1", 1], ["c2", 3]]


def test_a_mixed_model_leaves_out_small_contigs_in_runs(tmp_path):
    study = Families(tmp_path, samples=120, variants=600, chromosomes=300)
    study.genotypes[:, 100:102] = 0  # a contig that the matrix lacks
    place(study, [f"contig{number}" for number in study.chrom])
    results = study.mixed(scan={"max_inflation": None})
    assert (len(shards(study)), study.qc()["warnings"]) == (20, [])
    sizes = [shard["variants"] for shard in shards(study)]
    study.chrom = np.repeat(np.arange(20), sizes)
    assert_close(results.trait("y"), study.expected("y")[0])
