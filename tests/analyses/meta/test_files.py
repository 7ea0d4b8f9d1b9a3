"""Meta-analysis of outside files, and METAL's and metafor's results."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from architecture import World, analyse, harmonised
from combining import (
    as_study,
    assert_plain,
    combine,
    every_test,
    manifests,
    manifests_by_trait,
    refusal,
    simulated,
    table,
)
from manygwas import InputError
from manygwas.analyses.meta import files
from manygwas.store.export import export_results
from outside import need_shared

OTHER_STRAND = str.maketrans("ACGT", "TGCA")
ALLELES = ["effect_allele", "other_allele"]


def minus_log10(text):
    mantissa, _, exponent = str(text).partition("e")
    return -np.log10(float(mantissa)) - float(exponent or 0) if float(mantissa) else np.nan


def beside_reference(folder, method, name, key, allele):
    """Our rows with the reference's, and the sign between them."""
    reference = need_shared("reference/meta/metal")
    rows = [pd.read_csv(reference / f"study{n}.tsv", sep="\t", dtype=str) for n in (1, 2, 3, 4)]
    places = {id: 1000 * n for n, id in enumerate(pd.concat(rows)["id"].unique(), 1)}
    studies = manifests(folder, [one.assign(chrom=1, pos=one["id"].map(places)) for one in rows])
    found = combine(folder, studies, meta={"method": method}).trait("y")
    # METAL drops the rows of a second pair of alleles, which are a variant of their own here.
    repeated = found[found.duplicated("id", keep=False)]
    assert set(repeated["id"]) == {"third_allele", "indel_vs_id"}
    found = found.drop(repeated.index[repeated["direction"].str[0] == "?"]).set_index("id")
    assert len(found) == 618
    texts = dict.fromkeys(["P-value", "HetPVal"], str)
    theirs = pd.read_csv(reference / name, sep="\t", dtype=texts, index_col=key)
    theirs = theirs.drop("na_beta" if "stderr" in name else [])  # a fault of METAL's
    found, first = found.loc[theirs.index], theirs[allele].str.upper()
    on_strand = first.where(
        found[ALLELES].eq(first, axis=0).any(axis=1), first.str.translate(OTHER_STRAND)
    )
    return found, theirs, np.where(found["effect_allele"] == on_strand, 1, -1)


@pytest.mark.parametrize("method", ["fixed", "sample-size"])
def test_it_gives_metals_results(tmp_path, method):
    name = f"expected_{'stderr' if method == 'fixed' else 'samplesize'}.tsv"
    found, metal, sign = beside_reference(tmp_path, method, name, "MarkerName", "Allele1")
    turned = found["direction"].str.translate(str.maketrans("+-", "-+"))
    assert found["direction"].where(sign > 0, turned).tolist() == metal["Direction"].tolist()
    assert (found["studies"] - 1).tolist() == metal["HetDf"].tolist()
    assert found["n"].tolist() == metal["TotalN"].tolist()
    close = np.testing.assert_allclose  # to the reference's rounding, and to float32's
    if method == "fixed":
        close(found["beta"] * sign, metal["Effect"], rtol=1e-6, atol=1e-8)
        close(found["se"], metal["StdErr"], rtol=1e-6)
    else:
        close(found["t"] * sign, metal["Zscore"], atol=6e-4)
    close(found["eaf"].where(sign > 0, 1 - found["eaf"]), metal["Freq1"], atol=6e-5)
    close(found["q_het"], metal["HetChiSq"], rtol=1e-6, atol=6e-4)
    close(found["i2"], metal["HetISq"], atol=0.06)
    close(found["neg_log10_p"], metal["P-value"].map(minus_log10), atol=6e-3 / np.log(10))
    het = metal["HetPVal"].map(minus_log10).dropna()
    close(found["neg_log10_p_het"][het.index], het, atol=6e-4 / np.log(10))
    huge = found.loc["huge_het"]  # with 2 degrees of freedom, p is exp(-Q / 2)
    assert huge["neg_log10_p_het"] == pytest.approx(huge["q_het"] / 2 / np.log(10), rel=1e-4)


def test_random_effects_are_metafors(tmp_path):
    name = "expected_metafor.tsv"
    found, theirs, sign = beside_reference(tmp_path, "random", name, "id", "effect_allele")
    np.testing.assert_allclose(found["beta"] * sign, theirs["beta_random"], rtol=1e-5, atol=1e-8)
    np.testing.assert_allclose(found["se"], theirs["se_random"], rtol=1e-5)
    np.testing.assert_allclose(10 ** -found["neg_log10_p"], theirs["p_random"], rtol=1e-4)


def test_many_shuffled_files(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "PART_ROWS", 24)
    rows = [simulated(seed, 40).sample(frac=0.9, random_state=seed) for seed in range(17)]
    assert_plain(
        every_test(combine(tmp_path, manifests(tmp_path, rows))), list(map(as_study, rows))
    )


def test_a_unit_is_implied_by_the_errors(tmp_path):
    rows = [simulated(0, sd=9), simulated(1, sd=9 * 2.54)]
    found = combine(tmp_path, manifests(tmp_path, rows)).trait("y")
    expected = (rows[0]["beta"] / 9 + rows[1]["beta"] / 9 / 2.54) / 2
    np.testing.assert_allclose(found["beta"], expected, atol=1e-5)
    assert table(tmp_path, "traits.tsv")["unit"][0] == "standard deviations"
    studies = manifests(tmp_path, [rows[0], rows[1].drop(columns="eaf")])
    assert "s1 (y) has no frequencies" in refusal(tmp_path, studies)


def test_palindromes_follow_their_frequencies_in_a_study_of_mixed_strands(tmp_path):
    first, second = simulated(0), simulated(1)
    written, flipped = second.copy(), np.arange(len(second)) % 2 == 0
    for name in ALLELES:
        written.loc[flipped, name] = second[name].str.translate(OTHER_STRAND)
    is_palindrome = second["effect_allele"].str.translate(OTHER_STRAND) == second["other_allele"]
    unclear = is_palindrome & second["eaf"].between(0.4, 0.6)
    lead = unclear.idxmax()
    written.loc[lead, "beta"] = 7 * second["se"][lead]
    studies = manifests(tmp_path, [first, written])
    found = every_test(combine(tmp_path, studies, "replicate_loci", meta={"discovery": "s1"}))
    assert_plain(found, [as_study(first), as_study(second[~unclear])])
    qc = json.loads((tmp_path / "meta/qc.json").read_text())
    assert qc["studies"][1]["dropped"]["ambiguous"] == unclear.sum() > 0
    [locus] = table(tmp_path, "replication.tsv").itertuples()
    assert (locus.id, locus.status) == (f"rs{lead}", "ambiguous or repeated")


def test_an_insertion_is_not_the_deletion_at_its_position(tmp_path):
    first, second = simulated(0, 8), simulated(1, 8)
    for rows in (first, second):
        rows.loc[:1, ["pos", *ALLELES]] = [[5, "AT", "A"], [5, "A", "AT"]]
    first.loc[2, ["eaf", *ALLELES]], second.loc[2, ["eaf", *ALLELES]] = (
        [0.1, "C", "CG"],
        [0.1, "CG", "C"],
    )
    found = combine(tmp_path, manifests(tmp_path, [first, second[1:]])).trait("y")
    counts = found.set_index(ALLELES)["studies"].sort_index()
    assert [
        counts[pair].item() for pair in [("AT", "A"), ("A", "AT"), ("C", "CG"), ("CG", "C")]
    ] == [1, 2, 1, 1]


def test_a_corrected_p_widens_a_plain_se(tmp_path):
    rows = [
        one.assign(p=2 * stats.norm.sf(np.abs(one["beta"] / one["se"])))
        for one in map(simulated, (0, 1))
    ]
    rows[0].loc[0, ["beta", "p"]] = 8 * rows[0]["se"][0], 1e-4
    found = combine(tmp_path, manifests(tmp_path, [rows[0], rows[1][1:]])).trait("y").iloc[0]
    assert (found["neg_log10_p"], found["beta"]) == pytest.approx((4, rows[0]["beta"][0]), rel=1e-5)


def test_a_strong_tests_students_p_is_no_correction(tmp_path):
    rows = [simulated(seed, n=1000) for seed in (0, 1)]
    for one in rows:
        one.loc[:3, "beta"] = one["se"][:4] * [12, 16, 20, 25]
        one["p"] = 2 * stats.t.sf(np.abs(one["beta"] / one["se"]), 990)
    found = every_test(combine(tmp_path, manifests(tmp_path, rows)))
    assert_plain(found, list(map(as_study, rows)))


@pytest.mark.parametrize(("variance", "units", "sd"), [(81, "auto", 9), ("", "same", 1)])
def test_z_alone_is_in_the_unit_of_its_variance(tmp_path, variance, units, sd):
    rows = [simulated(seed, sd=9) for seed in (0, 1)]
    bare = rows[1].assign(z=rows[1]["beta"] / rows[1]["se"]).drop(columns=["beta", "se"])
    studies = manifests(tmp_path, [rows[0], bare], variance=["", variance])
    found = combine(tmp_path, studies, meta={"units": units}).trait("y")
    expected = (rows[0]["beta"] + rows[1]["beta"]) / 2 / 9
    np.testing.assert_allclose(found["beta"] / sd, expected, atol=1e-4)


def test_one_pair_or_one_trait_that_shares_people_is_seen_among_many(tmp_path):
    rows = [simulated(seed, 2000) for seed in range(6)]
    shared = rows[1].assign(beta=0.8 * rows[4]["beta"] + 0.6 * rows[1]["beta"])
    assert "s1 and s4 agree" in refusal(tmp_path, manifests(tmp_path, [rows[0], shared, *rows[2:]]))

    def drawn(seed):
        return {f"y{n}": simulated(10 * seed + n, 2000) for n in range(5)}

    first, second = drawn(1), drawn(2)
    second["y3"]["beta"] = 0.5 * first["y3"]["beta"] + 0.75**0.5 * second["y3"]["beta"]
    assert "Q for y3 is 0.5" in refusal(tmp_path, manifests_by_trait(tmp_path, [first, second]))


def test_another_build_is_seen_in_two_studies_of_four_or_in_one_file(tmp_path):
    rows = [simulated(seed).assign(id=".") for seed in range(4)]
    moved = [one.assign(pos=one["pos"] + 7) for one in rows[2:]]
    message = refusal(tmp_path, manifests(tmp_path, rows[:2] + moved))
    assert "Only 0 of the 400 variants of s2 are in s0 or s1" in message
    studies = [{"x": rows[0], "y": rows[1]}, {"x": rows[2], "y": moved[1]}]
    assert "Only 0 variants of s1 (y)" in refusal(tmp_path, manifests_by_trait(tmp_path, studies))


def test_loci_of_an_outside_discovery_study_go_by_distance(tmp_path):
    first, second = simulated(0), simulated(1)
    first.loc[[10, 12, 100, 200], "beta"] = first["se"][[10, 12, 100, 200]] * [7, 8, -7, 7]
    second.loc[[12, 100], "beta"] = 4 * second["se"][[12, 100]]
    studies = manifests(tmp_path, [first, second.drop(200)])
    combine(tmp_path, studies, until="replicate_loci", meta={"discovery": "s0"})
    found = (
        table(tmp_path, "replication.tsv")
        .astype(object)
        .fillna("NA")[["locus", "id", "direction", "replicated"]]
    )
    expected = [[1, "rs12", "+", True], [2, "rs100", "+", False], [3, "rs200", "?", "NA"]]
    assert found.to_numpy().tolist() == expected
    assert table(tmp_path, "replication.tsv")["status"][2] == "in no other study"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows.assign(pos=rows["pos"] + 7), "different genome builds: of 400 rsIDs"),
        (lambda rows: rows.assign(pos=rows["pos"] + 7, id="."), "Only 0 of the 400 variants of s1"),
        (lambda rows: rows.drop(columns=["chrom", "pos"]), "400 no_position"),
        (lambda rows: rows.drop(columns="n"), "s1, y: "),
        (lambda rows: rows.assign(eaf=1 - rows["eaf"]), "frequencies of s1 (y) mirror"),
        (lambda rows: simulated(0), "the same results, listed twice"),
        (
            lambda rows: rows.assign(beta=0.6 * rows["beta"] + 0.8 * simulated(0)["beta"]),
            "share people",
        ),
    ],
)
def test_studies_that_do_not_fit_are_refused(tmp_path, change, message):
    assert message in refusal(tmp_path, manifests(tmp_path, [simulated(0), change(simulated(1))]))


def test_a_linear_models_effects_are_no_log_odds(tmp_path):
    counts = {"n_cases": [1000, 1000], "n_controls": [4000, 4000]}
    studies = manifests(tmp_path, [simulated(0, sd=2.5), simulated(1, sd=0.4)], **counts)
    assert "'y': binary, with log odds, in some studies" in refusal(tmp_path, studies)
    found = combine(tmp_path, studies, meta={"method": "sample-size"}).trait("y")
    z = [one["beta"] / one["se"] for one in map(simulated, (0, 1))]
    np.testing.assert_allclose(found["t"], (z[0] + z[1]) / 2**0.5, atol=1e-5)


def test_cross_trait_takes_the_combined_traits_as_their_export_would_be(tmp_path):
    world = World(tmp_path, 60, 600)
    names = {"effect": "effect_allele", "other": "other_allele"}
    rows = [world.study(rg=1).drop(columns=["z", "p", "log_p"]).rename(columns=names) for _ in "ab"]
    rows = [one.assign(beta=8 * one["beta"], se=0.08) for one in (rows[0], rows[1][100:])]
    studies = manifests(tmp_path, rows, n_cases=[500, 2500], n_controls=[4500, 2500])
    given = world.config() | {"meta": {"studies": studies, "check_overlap": False}}
    own = harmonised(analyse(given))["y"]
    # The effective sizes are 1,800 and 5,000, and 30% of all are cases.
    assert np.unique(own["n"][np.isfinite(own["z"])]) == pytest.approx([6800 / 0.84], rel=1e-6)
    export_results(tmp_path / "results", "ldsc", tmp_path / "out")
    exported = pd.read_csv(tmp_path / "out/y.sumstats.gz", sep="\t")[100:]
    assert set(exported["N"]) == {round(6800 / 0.84)}
    plain = exported["A1"].str.translate(OTHER_STRAND) != exported["A2"]
    sizes = np.abs(own["z"][np.isfinite(own["z"])])
    np.testing.assert_allclose(sizes, exported["Z"][plain].abs(), atol=1e-5)
    combine(tmp_path, studies, meta={"method": "random", "check_overlap": False})
    with pytest.raises(InputError, match="random effects have less power"):
        export_results(tmp_path / "meta", "ldsc", tmp_path / "out")


def test_runs_of_rows_many_contigs_and_other_names_of_x(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "RUN_ROWS", 10)
    names = ["1"] * 200 + ["X"] * 60 + [f"scaffold{n // 2}" for n in range(140)]
    rows = [simulated(seed).assign(chrom=names) for seed in (0, 1)]
    for chrom, own in enumerate([rows[1][:200], rows[1][200:].replace("X", "PAR1")], 1):
        own.to_csv(tmp_path / f"chr{chrom}.tsv", sep="\t", index=False)
    paths = [tmp_path / "rows0.tsv", tmp_path / "chr{chrom}.tsv"]
    found = combine(tmp_path, manifests(tmp_path, rows, path=paths))
    assert_plain(every_test(found), list(map(as_study, rows)))
    assert len(found.run["shards"]) == 1


def test_odds_ratios_imply_their_share_of_cases(tmp_path):
    rows = [simulated(seed, n=500, sd=(0.02 * 0.98) ** -0.5) for seed in (0, 1)]
    counted = combine(tmp_path, manifests(tmp_path, rows, n_cases=[10, 10], n_controls=[490, 490]))
    expected, plain = counted.trait("y")["t"], sum(one["beta"] / one["se"] for one in rows) / 2**0.5
    ratios = [one.assign(OR=np.exp(one["beta"])).drop(columns="beta") for one in rows]
    found = combine(tmp_path, manifests(tmp_path, ratios)).trait("y")["t"]
    np.testing.assert_allclose(found, expected, atol=0.01)
    assert (expected - plain).abs().max() > 0.3
