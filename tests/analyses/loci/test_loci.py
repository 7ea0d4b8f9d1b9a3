"""Clumps and loci from whole runs, against plink1.9 --clump and against what was planted."""

import logging
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from formats import imputed, write_bgen, write_pgen
from manygwas.analyses.loci import hit_genotypes, loci
from manygwas.project.example import write_example
from outside import bolt_example, peer
from studies import Study, run_stages, write_plink

LAX = {"scan": {"hit_p": 1}, "loci": {"p": 1, "r2": 0.2, "window_bp": 95}}


def find(config, fresh=True):
    run = run_stages(config, fresh=fresh, until="find_loci")
    return read(run.layout.loci), read(run.layout.clumps)


def read(path):
    return pd.read_csv(path, sep="\t", dtype={"chrom": str}, keep_default_na=False)


def groups(clumps):
    return {(row.trait, row.id): set(row.members.split(";")) - {""} for row in clumps.itertuples()}


def plink_groups(prefix, output, r2, window_bp):
    """PLINK is given ranks in place of p, as it would break ties in its own way."""
    samples, listed = f"{output}-private/prepared/samples.tsv", output / "ranks.tsv"
    found = {}
    for trait, hits in read(output / "results.tsv.gz").groupby("trait"):
        ranks = hits["neg_log10_p"].rank(method="first", ascending=False) / (len(hits) + 1)
        pd.DataFrame({"SNP": hits["id"], "P": ranks}).to_csv(listed, sep="\t", index=False)
        peer(
            *("plink1.9", "--bfile", prefix, "--keep", samples, "--clump", listed),
            *("--clump-p1", 1, "--clump-p2", 1, "--clump-r2", r2, "--memory", 256),
            *("--clump-kb", (window_bp + 1) / 1000, "--out", output / "peer"),
        )
        for row in pd.read_csv(output / "peer.clumped", sep=r"\s+").itertuples():
            found[trait, row.SNP] = set(row.SP2.replace("(1)", "").split(",")) - {"NONE"}
    return found


@pytest.fixture
def linked(tmp_path):
    """Neighbours are in LD, and some calls are missing."""
    study = Study(tmp_path, traits=3)
    haplotypes = study.random.random((2, 240, 60)) < 0.4
    for variant in range(1, 60):
        copied = study.random.random((2, 240)) < 0.8
        haplotypes[..., variant][copied] = haplotypes[..., variant - 1][copied]
    study.haplotypes, study.genotypes = haplotypes, haplotypes.sum(axis=0).astype(float)
    study.genotypes[study.random.random((240, 60)) < 0.03] = np.nan
    study.variants = [("1", f"v{n}", 10 * n + 1, "A", "C") for n in range(60)]
    return study


def test_clumps_of_real_genotypes_are_those_of_plink(tmp_path):
    prefix, output = bolt_example(tmp_path) / "eur", tmp_path / "results"
    traits = {"path": f"{prefix}.pheno.covars", "traits": ["PHENO", "QCOV2"]}
    config = {
        "output": str(output),
        "genotypes": {"path": f"{prefix}.bed"},
        "phenotypes": traits | {"missing_codes": [-9]},
        "scan": {"hit_p": 0.05},
    }
    for r2, window_bp in [(0.1, 500_000), (0.5, 50_000)]:
        _, clumps = find(config | {"loci": {"p": 0.05, "r2": r2, "window_bp": window_bp}}, False)
        assert len(clumps) > 2000 and (clumps["n_variants"] > 1).sum() > 300
        assert groups(clumps) == plink_groups(prefix, output, r2, window_bp)


@pytest.mark.parametrize("chrom", ["1", "X"])
def test_missing_calls_dropped_samples_and_males_count_as_in_plink(linked, chrom):
    linked.variants = [(chrom, *row[1:]) for row in linked.variants]
    linked.sexes = [1, 2] * 120
    if chrom == "X":
        linked.genotypes[:160:2] = 2 * linked.haplotypes[0, :160:2]  # the rest have stray hets
    linked.covariates.loc[:50, "pc"] = np.nan
    for r2, window_bp in [(0.2, 20), (0.25, 1000), (0.4, 1000), (0.6, 1000)]:
        settings = LAX | {"loci": {"p": 1, "r2": r2, "window_bp": window_bp}}
        _, clumps = find(linked.config(**settings), fresh=False)
        assert groups(clumps) == plink_groups(linked.folder / "g", linked.output, r2, window_bp)


def test_shards_batches_and_the_order_and_number_of_files_change_nothing(linked, monkeypatch):
    expected = find(linked.config(**LAX))
    monkeypatch.setattr(loci, "WRITTEN_HITS", 7)
    monkeypatch.setattr(hit_genotypes, "DECODED_CALLS", 500)
    monkeypatch.setattr(hit_genotypes, "COMPARED_BYTES", 1)
    paths = [
        write_plink(
            linked.folder / f"piece{number}",
            linked.genotypes[:, chosen],
            linked.ids,
            [linked.variants[n] for n in chosen],
        )
        for number, chosen in enumerate(np.split(linked.random.permutation(60), 2))
    ]
    settings = LAX | {"scan": {"hit_p": 1, "shard_variants": 7}, "genotypes": {"path": paths}}
    for found, table in zip(find(linked.config(**settings)), expected, strict=True):
        pd.testing.assert_frame_equal(found, table)


def test_a_search_that_is_killed_resumes_after_its_last_chromosome(linked, monkeypatch, caplog):
    linked.variants = [(1 + n // 20, *row[1:]) for n, row in enumerate(linked.variants)]
    expected, searched = find(linked.config(**LAX)), []
    find(linked.config(**LAX | {"loci": {"p": 0.01}}), fresh=False)

    def killed_on_the_second(layout, index, chrom, variants):
        searched.append(chrom)
        if len(searched) == 2:
            raise KeyboardInterrupt
        return hit_genotypes.HitGenotypes(layout, index, chrom, variants)

    monkeypatch.setattr(loci, "HitGenotypes", killed_on_the_second)
    monkeypatch.setattr("manygwas.system.progress.QUIET_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        find(linked.config(**LAX), fresh=False)
    with caplog.at_level(logging.INFO):
        found = find(linked.config(**LAX), fresh=False)
    assert searched == ["1", "2", "2", "3"]
    assert "of 40 variants searched for loci, about" in caplog.text
    for ours, table in zip(found, expected, strict=True):
        pd.testing.assert_frame_equal(ours, table)


def test_files_with_different_samples_are_compared_on_those_they_share(study):
    study.traits["y0"] += 2 * study.genotypes[:, 3]
    rows = study.random.permutation(240)[:200]
    first = write_plink(study.folder / "a", study.genotypes[:, [3]], study.ids)
    second = write_plink(
        study.folder / "b",
        study.genotypes[rows][:, [3]],
        [study.ids[n] for n in rows],
        [("1", "copy", 50, "A", "C")],
    )
    _, clumps = find(study.config(genotypes={"path": [first, second]}, loci={"r2": 1}))
    assert groups(clumps) == {("y0", "v0"): {"copy"}}


@pytest.mark.parametrize("ending", ["bgen", "pgen"])
def test_dosages_are_clumped_on_their_correlation(linked, ending):
    probabilities, path = imputed(linked), linked.folder / f"g.{ending}"
    if ending == "bgen":
        write_bgen(path, linked.ids, probabilities)
    else:
        records = [("1", f"v{n}", "C", "A") for n in range(60)]
        write_pgen(path, linked.ids, records, dosages=linked.genotypes.T.copy())
    _, clumps = find(linked.config(**LAX, genotypes={"path": path}))
    r2, expected = pd.DataFrame(linked.genotypes).corr().to_numpy() ** 2, {}
    for trait, hits in linked.read("results.tsv.gz").groupby("trait"):
        left = hits.sort_values("neg_log10_p", ascending=False)["id"].str[1:].astype(int).tolist()
        while left:
            index = left.pop(0)
            expected[trait, f"v{index}"] = {f"v{n}" for n in left if r2[index, n] >= 0.2}
            left = [n for n in left if r2[index, n] < 0.2]
    assert groups(clumps) == expected


def test_rows_describe_their_variants_in_genome_order_though_ids_repeat(study):
    chroms = ["X"] * 20 + ["10"] * 20 + ["2"] * 20
    study.variants = [(chrom, "same", 10 * n + 1, "A", "C") for n, chrom in enumerate(chroms)]
    study.genotypes[:, 25] = study.genotypes[:, 22]
    study.traits["y0"] += 2 * study.genotypes[:, 3]
    study.traits["y1"] += 2 * study.genotypes[:, 22]
    study.traits["y2"] += 300 * study.genotypes[:, 22]
    study.traits["y3"] += 2 * study.genotypes[:, 50]
    genes = study.folder / "genes.bed"
    genes.write_text("chr10\t200\t230\tINSIDE\nchrX\t40\t90\tBESIDE\n")
    found, clumps = find(study.config(scan={"hit_p": 0.5}, loci={"genes": genes}))
    labels = found.iloc[:, :14].drop(columns=["id", *loci.ALLELES, "neg_log10_p"])
    assert labels.to_numpy().tolist() == [
        [1, "2", 501, 501, 501, "y3", 1, "y3", "NA", "NA"],
        [2, "10", 221, 251, 221, "y2", 2, "y2;y1", "INSIDE", "0"],
        [3, "X", 31, 31, 31, "y0", 1, "y0", "BESIDE", "10"],
    ]
    assert found["neg_log10_p"][1] > 400
    assert clumps["locus"].tolist() == [1, 2, 2, 3]
    assert clumps["members"].tolist() == ["", "same", "same", ""]
    assert clumps[["start", "end", "n_variants"]].iloc[1].tolist() == [221, 251, 2]
    shared = ["trait", "chrom", "pos", "beta", "se", "t", "neg_log10_p"]
    assert len(clumps.merge(study.read("results.tsv.gz"), on=shared)) == len(clumps)


def test_no_hit_gives_headers_alone(study):
    found, clumps = find(study.config(scan={"hit_p": 1e-200}))
    with_hits = find(study.config(scan={"hit_p": 1e-3}))
    assert found.empty and clumps.empty and len(with_hits[0])
    assert [list(found), list(clumps)] == list(map(list, with_hits))


def test_each_planted_effect_of_the_example_is_in_a_locus_of_its_trait(tmp_path):
    write_example(data := tmp_path / "data")
    files = {"genotypes": "genotypes.bed", "phenotypes": "traits.tsv"}
    files["covariates"] = "covariates.tsv"
    config = {section: {"path": str(data / name)} for section, name in files.items()}
    found, clumps = find(config | {"output": str(tmp_path / "results")})
    planted = read(data / "planted.tsv").merge(
        read(tmp_path / "results/results.tsv.gz"), "inner", ["trait", "id"]
    )
    assert len(planted) == 12
    assert sorted(clumps["trait"].unique()) == sorted(planted["trait"])
    for effect in planted.itertuples():
        (locus,) = found[found["id"] == effect.id].itertuples()
        assert effect.trait in locus.traits.split(";")
        assert locus.chrom == effect.chrom and locus.start <= effect.pos <= locus.end


def test_the_stage_needs_no_torch():
    code = "import sys, manygwas.analyses.loci.loci; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
