"""Against the outputs of ldsc, LDAK, LAVA and Popcorn, to the limits that come with them."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from architecture import analyse, harmonised
from manygwas.analyses.cross_trait.reference import Reference
from outside import need_shared

TRAITS = ("t1", "t2", "t3", "t4")


@pytest.fixture
def peers():
    return need_shared("reference/cross-trait")


@pytest.fixture
def run(peers, tmp_path):
    def analysed(**settings):
        usual = {} if "ld_scores" in settings else {"reference": peers / "panel/eur.bed"}
        return analyse(
            {"output": tmp_path / "results", "cross_trait": usual | settings}, fresh=False
        )

    return analysed


def table(path):
    return pd.read_csv(path, sep=r"\s+" if "tagging" in path.name else "\t")


def munged(peers, names=TRAITS):
    return {name: peers / f"ldsc/munged/{name}.sumstats.gz" for name in names}


def assert_row(row, expected, limit, **names):
    for key, value in expected.items():
        if value is not None and names.get(key, key) in row:
            assert row[names.get(key, key)] == approx(value, abs=limit), key


def assert_pairs(found, expected, limit):
    for pair, values in expected.items():
        row = found.rg.loc["ldsc", *pair.split(",")]
        for number in "12":
            own = values[f"trait{number}"]
            values = values | {f"h2_{number}": own["h2"], f"intercept_{number}": own["intercept"]}
        assert_row(row, values, limit, rg_se="se")
        assert row["neg_log10_p"] == approx(-np.log10(values["p"]), rel=30 * limit, abs=1e-3)


def test_ldsc_from_its_own_files(peers, run):
    expected = json.loads((peers / "ldsc/expected.json").read_text())
    given = {"ld_scores": peers / "ldsc/ld", "sumstats": munged(peers)}
    binary = {"n_cases": 7200, "n_controls": 16_800, "prevalence": 0.05}
    given["sumstats"]["t3"] = {"path": given["sumstats"]["t3"]} | binary
    found = run(**given)
    for name in TRAITS:
        assert_row(found.h2.loc["ldsc", name], expected["h2"][name], 1e-6, h2_se="se")
    names = {"h2": "h2_liability", "h2_se": "se_liability"}
    assert_row(found.h2.loc["ldsc", "t3"], expected["h2_liability"]["t3"], 1e-6, **names)
    assert_pairs(found, expected["rg"], 1e-6)
    assert set(found.rg["estimator"]) == {"ldsc"}

    found = run(**given, ldsc={"free_intercept": False})
    for name in TRAITS:
        assert_row(found.h2.loc["ldsc", name], expected["h2_no_intercept"][name], 1e-6, h2_se="se")
    assert_pairs(found, expected["rg_no_intercept"], 1e-6)
    assert_pairs(run(**given, ldsc={"two_step_rg": True}), expected["rg_two_step_30"], 1e-6)


def test_batched_correlations_are_within_a_quarter_of_ldscs_error(peers, run):
    expected = json.loads((peers / "ldsc/expected.json").read_text())["rg"]
    chosen = {"estimator": "batched", "pairs": [["t3", "t1"]]}
    found = run(ld_scores=peers / "ldsc/ld", sumstats=munged(peers), ldsc=chosen).rg
    assert len(found) == 6
    for pair, values in expected.items():
        row = found.loc["ldsc", *pair.split(",")]
        assert row["estimator"] == ("ldsc" if pair == "t1,t3" else "batched")
        assert row["n_snps"] == values["n_snps"]
        assert abs(row["rg"] - values["rg"]) <= 0.25 * values["rg_se"]
        assert row["se"] == approx(values["rg_se"], rel=0.1)


def test_ld_scores_munging_and_the_whole_chain(peers, run):
    files = {name: peers / f"ldsc/{name}.ssf.tsv.gz" for name in TRAITS}
    found = run(window_cm=1, sumstats=files | {"messy": peers / "ldsc/messy.daner.gz"})
    for chrom in (21, 22):
        ours, theirs = (
            one / f"{chrom}.l2" for one in (found.folder / "ld_scores", peers / "ldsc/ld")
        )
        scores = [table(one.with_suffix(".l2.ldscore.gz")) for one in (ours, theirs)]
        pd.testing.assert_frame_equal(*scores, atol=6e-4, rtol=0)
        for ending in (".l2.M", ".l2.M_5_50"):
            assert ours.with_suffix(ending).read_text() == theirs.with_suffix(ending).read_text()

    ids = Reference(found.run.layout, 0).column("id")
    for name, ours in harmonised(found).items():
        theirs = table(peers / f"ldsc/munged/{name}.sumstats.gz").set_index("SNP").reindex(ids)
        z = theirs["Z"] * np.where(theirs["A1"].isin(["A", "T"]), 1, -1)
        np.testing.assert_allclose(ours["z"], z, atol=6e-4)
        np.testing.assert_allclose(
            ours["n"][z.notna()], theirs["N"].dropna(), atol=6e-4, rtol=2**-24
        )
    counts = table(peers / "ldsc/munged/messy.counts.tsv").set_index("step")["rows"]
    names = {"read": "rows", "not_in_snp_list": "not_in_reference", "duplicate_id": "duplicate"}
    counts = counts.rename(names)
    assert found.counts.loc["messy", counts.index].to_dict() == counts.to_dict()

    expected = json.loads((peers / "ldsc/expected.json").read_text())
    for name in TRAITS:
        assert found.h2.loc[("ldsc", name), "h2"] == approx(expected["h2"][name]["h2"], abs=5e-4)
    for pair in ("t1,t2", "t1,t3", "t2,t3"):
        rg = found.rg.loc[("ldsc", *pair.split(",")), "rg"]
        assert rg == approx(expected["rg"][pair]["rg"], abs=5e-4)

    found = run(sumstats=munged(peers, ["t1"]))
    theirs = table(peers / "ldsc/chr22_other_windows.tsv.gz")["L2_1000kb_chunk1"]
    ours = table(found.folder / "ld_scores/22.l2.ldscore.gz")["L2"]
    np.testing.assert_allclose(ours, theirs, atol=6e-4)


@pytest.mark.parametrize("model", ["alpha", "thin"])
def test_sumher(peers, run, tmp_path, model):
    expected = json.loads((peers / "sumher/expected.json").read_text())[model]
    files, third = munged(peers, TRAITS[:3]), table(peers / "ldsc/munged/t3.sumstats.gz")
    panel = (
        pd.read_csv(peers / "panel/eur.bim", sep="\t", header=None).set_index(1).loc[third["SNP"]]
    )
    same_strand = (third["A1"].to_numpy() == panel[4]) | (third["A1"].to_numpy() == panel[5])
    files["t3"] = tmp_path / "t3"  # the peer drops the other strand
    third[same_strand.to_numpy()].to_csv(files["t3"], sep="\t", index=False)
    thin = model == "thin" and peers / "sumher/thin.in.gz"
    for inflation, key in (
        ("none", "default"),
        ("intercept",) * 2,
        ("genomic-control", "genomic_control"),
    ):
        settings = {"thin": thin, "inflation": inflation}
        found = run(window_cm=1, sumstats=files, methods="sumher", sumher=settings)
        for name in files:
            row, theirs = found.h2.loc["sumher", name], expected["hers"][name][key]
            assert_row(
                row, theirs, 1e-4, h2_se="se", scaling="intercept", scaling_se="intercept_se"
            )
            assert row["log_likelihood"] == approx(theirs["logl"], abs=0.02)
    names = {"Her1_All": "h2_1", "Her2_All": "h2_2", "Coher_All": "gcov", "Cor_All": "rg"}
    names |= {"Intercept1": "intercept_1", "Intercept2": "intercept_2", "Overlap": "gcov_intercept"}
    for pair, theirs in expected["cors"].items():
        values = {names[key]: one["value"] for key, one in theirs.items()}
        values |= {f"{names[key]}_se": one["se"] for key, one in theirs.items()}
        assert_row(found.rg.loc["sumher", *pair.split(",")], values, 1e-4, rg_se="se")
    reference = Reference(found.run.layout, 0)
    assert approx(expected["Q"], abs=1e-3) == reference.about.Q
    if thin:
        tagging = table(peers / "sumher/thin.tagging.gz")[:-2]
        np.testing.assert_allclose(
            reference.column("tagging"), tagging["Base"].astype(float), atol=6e-5
        )
        found = run(window_cm=1, sumstats=files, methods="sumher", sumher={"thin": True})
        # The peer's list differs from the stated rule by 5 SNPs, whose shares are each below 0.6.
        assert approx(expected["Q"], abs=3) == Reference(found.run.layout, 0).about.Q


def test_lava(peers, run):
    folder = peers / "lava"
    files = {name: {"path": folder / f"{name}.sumstats.gz"} for name in ("q1", "q2", "b1")}
    files["b1"] |= {
        "n_cases": 9000,
        "n_controls": 21_000,
        "prevalence": 0.3,
    }  # the peer takes the case share
    for overlap in (False, True):
        settings = {
            "loci": folder / "loci.txt",
            "p": 1,
            "overlap": overlap and folder / "sample_overlap.txt",
        }
        found, theirs = (
            run(sumstats=files, methods="lava", lava=settings),
            table(folder / "bivar.tsv"),
        )
        theirs = theirs[theirs["overlap"] == overlap].set_index(["locus", "phen1", "phen2"])
        assert set(found.local_rg.index) == set(theirs.index)
        for key, expected in theirs.iterrows():
            row = found.local_rg.loc[key]
            assert row["rg"] == approx(
                expected["rho"], abs=0.01 if "b1" in key else 1e-5, nan_ok=True
            )
            if overlap:
                assert abs(np.log(row["p"] / expected["p"])) <= np.log(
                    1.25 if row["p"] > 1e-8 else 2
                )
                limits = expected[["rho.lower", "rho.upper"]].tolist()
                assert row[["rg_lower", "rg_upper"]].tolist() == approx(limits, abs=0.05)
    theirs = table(folder / "univ.tsv").set_index(["locus", "phen"])
    assert set(found.local_h2.query("status == 'ok'").index) == set(theirs.index)
    for key, expected in theirs.iterrows():
        row, is_binary = found.local_h2.loc[key], "b1" in key
        assert (row["n_snps"], row["components"]) == (expected["n_snps"], expected["K"])
        limits = {"abs": 1e-4} if is_binary else {"rel": 1e-5}
        assert row["h2"] == approx(expected["h2_obs"], **limits)
        assert row["h2_liability"] == approx(expected["h2_latent"], abs=1e-4, nan_ok=True)
        assert row["neg_log10_p"] == approx(
            -np.log10(expected["p"]), abs=0.2 if is_binary else 1e-5
        )


def test_popcorn(peers, run, tmp_path):
    folder = peers / "popcorn"
    for name in ("pop2.bed", "pop2.bim", "pop2.fam"):
        (tmp_path / name).write_bytes(gzip.decompress((folder / f"{name}.gz").read_bytes()))
    for effects, key in (("standardised", "gi"), ("per-allele", "ge")):
        assert_popcorn(peers, run, tmp_path, effects, key)


def assert_popcorn(peers, run, tmp_path, effects, key):
    folder = peers / "popcorn"
    found = run(
        reference={"EUR": peers / "panel/eur.bed", "SIM": tmp_path / "pop2.bed"},
        sumstats={
            "one": folder / "pop1.sumstats.gz",
            "two": {"path": folder / "pop2.sumstats.gz", "population": "SIM"},
        },
        methods=["ldsc", "popcorn"],
        popcorn={"effects": effects},
    )
    ours, theirs = np.load(found.run.layout.popcorn_scores), table(folder / "scores.tsv.gz")
    assert (
        Reference(found.run.layout, 0).column("id")[ours["slots"][0]].tolist()
        == theirs["SNP"].tolist()
    )
    for scores, name, limit in zip(ours["scores"], "12X", (1e-4, 1e-4, 0.25), strict=True):
        np.testing.assert_allclose(scores, theirs[f"{key}_score{name}"], atol=limit)
    expected = json.loads((folder / "expected.json").read_text())[key]
    values = {name: expected[name]["value"] for name in ("h2_1", "h2_2", "rho")}
    values |= {"se": expected["rho"]["se"], "n_snps": expected["n_snps"]}
    assert found.rg.index.tolist() == [("popcorn", "one", "two")]
    assert_row(found.rg.iloc[0], values | {"p_rg_is_1": expected["p_rho_equals_1"]}, 1e-3, rho="rg")
    assert found.h2["status"].tolist() == ["ok", "ok"]
