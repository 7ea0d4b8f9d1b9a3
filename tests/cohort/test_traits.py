"""Trait and covariate QC, and the transforms."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from manygwas.cohort import covariates
from studies import Study, run_stages


def test_untestable_traits_get_a_reason_and_the_rest_keep_their_names(study):
    noise, rows = study.random.normal(size=240), np.arange(240)
    columns = {
        "constant": (np.full(240, 3.3), "constant"),
        "empty": (np.full(240, np.nan), "no values"),
        "rounding": (1 + 2e-16 * noise, "nearly constant"),
        "handful": (np.where(rows < 3, noise, 0), "nearly constant"),
        "explained": (
            2 * study.covariates["age"] - study.covariates["pc"],
            "explained by covariates",
        ),
        "sparse": (np.where(rows < 4, noise, np.nan), "too few samples"),
        "huge mean": (1e9 + 1e-3 * noise, "tested"),
        "tiny": (1e-9 * noise, "tested"),
        "first half": (np.where(rows < 120, noise, np.nan), "tested"),
        "second half": (np.where(rows < 120, np.nan, noise), "tested"),
    }
    study.traits = pd.DataFrame({name: values for name, (values, _) in columns.items()})
    results = study.run()
    assert study.read("traits.tsv")["status"].tolist() == [why for _, why in columns.values()]
    assert results.traits == list(columns)[-4:]
    study.check(results, traits=results.traits)
    report = study.qc()["traits"]
    assert report["kept"] + sum(report["dropped"].values()) == report["total"] == 10

    study.run(phenotypes={"transform": "rank-normal", "traits": ["rounding", "empty", "tiny"]})
    assert study.read("traits.tsv")["status"].tolist() == ["no values", "nearly constant", "tested"]
    assert study.qc()["traits"]["dropped"]["not selected"] == 7


@pytest.mark.parametrize("code", [-9, -999])
def test_an_undeclared_missing_code_stops_the_run(study, code):
    study.traits.loc[7, "y1"] = code
    message = study.refusal()
    assert f"trait 'y1', sample 's7': {code}" in message
    assert f"phenotypes.missing_codes: [{code}]" in message
    study.check(study.run(phenotypes={"real_values": code}))
    results = study.run(phenotypes={"missing_codes": code})
    study.traits.loc[7, "y1"] = np.nan
    study.check(results)

    study.covariates.loc[3, "age"] = code
    assert "covariates.tsv, line 5, column 'age'" in study.refusal()


def test_an_honest_minus_nine_is_data(study):
    study.traits["y1"] = (study.traits["y1"] * 8).round()
    assert (study.traits["y1"] == -9).any()
    study.check(study.run())
    assert study.qc()["warnings"] == []


def test_odd_trait_names_stay_text(study):
    names = ["left / right", "größe µm", '<script>"x"', "=cmd|' /C calc'!A0"]
    study.traits.columns = names
    study.check(study.run(scan={"hit_p": 1}))
    shown = [*names[:3], "'" + names[3]]
    assert study.read("traits.tsv")["trait"].tolist() == shown
    assert study.read("results.tsv.gz")["trait"][:4].tolist() == shown


def test_a_two_valued_trait_is_quantitative_unless_listed(study):
    study.traits["y1"] = study.random.integers(1, 3, 240)
    study.traits["y2"] = study.random.integers(0, 3, 240)
    study.check(study.run(), traits=["y0", "y2"])
    [warning] = study.qc()["warnings"]
    assert "two values ('y1')" in warning


def test_rank_normal_follows_every_exclusion_and_averages_ties(study):
    study.traits["y1"] = study.traits["y1"].round(1)
    study.traits.loc[::7, "y2"] = np.nan
    study.traits.loc[100, "y3"] = 1000
    study.covariates.loc[:19, "pc"] = np.nan
    results = study.run(phenotypes={"transform": "rank-normal", "outlier_sd": 6})
    study.traits.loc[:19], study.traits.loc[100, "y3"] = np.nan, np.nan
    study.traits[:] = stats.norm.ppf((study.traits.rank() - 0.375) / (study.traits.count() + 0.25))
    study.check(results)
    table = study.read("traits.tsv")
    assert table["outliers"].tolist() == [0, 0, 0, 1]
    assert table["unit"].str.contains("standard deviations").all()


def test_collinear_covariates_and_absent_levels_give_the_right_degrees_of_freedom(study):
    site, sex = study.random.integers(0, 5, 240), study.random.choice(["F", "M"], 240)
    age = study.covariates["age"]
    extra = {"age2": age**2, "months": 12 * age, "date": 1e9 + site * study.covariates["pc"]}
    study.covariates = study.covariates.assign(**extra, one=1, site=site, sex=sex)
    study.traits.loc[site == 2, "y1"] = study.traits.loc[sex == "M", "y2"] = np.nan
    results = study.run(covariates={"categorical": "site"})
    design = pd.get_dummies(study.covariates, columns=["site", "sex"]).to_numpy(float)
    study.check(results, design=design)
    for name, rank in (("y0", 10), ("y1", 9), ("y2", 9)):
        found = results.trait(name)
        p = 2 * stats.t.sf(found["t"].abs(), found["n"] - rank - 1)
        np.testing.assert_allclose(found["neg_log10_p"], -np.log10(p), rtol=1e-7)
    [report] = study.qc()["covariates"]
    dropped = {c["column"]: c["status"] for c in report["columns"] if c["status"] != "kept"}
    assert dropped == {"months": "collinear", "one": "constant"}
    assert (report["total"], report["kept"]) == (11, 9)


def test_hundreds_of_levels(tmp_path):
    study = Study(tmp_path, samples=1500, variants=12)
    study.covariates["plate"] = [f"p{n}" for n in study.random.integers(0, 300, 1500)]
    study.traits[study.random.random((1500, 4)) < [0, 0.05, 0.3, 0.7]] = np.nan
    study.check(study.run(), design=pd.get_dummies(study.covariates).to_numpy(float))


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ([f"name{n}" for n in range(240)], "'extra' has 240 categories"),
        (["unknown", *range(239)], "line 2, column 'extra': 'unknown'"),
        (["male", "Male", "female"] * 80, "differ only in case"),
        (["M", "F", "-9"] * 80, "missing_codes: [-9]"),
        ([f"{n % 30} y" for n in range(240)], "begin like one"),
        ([np.nan] * 240, "empty covariate 'extra'"),
    ],
)
def test_unusable_covariates_are_refused(study, column, message):
    study.covariates["extra"] = column
    assert message in study.refusal()


def test_unknown_names_and_too_many_covariates_are_refused(study, monkeypatch):
    assert "Did you mean 'age'" in study.refusal(covariates={"columns": ["Age"]})
    assert "named 'z*'" in study.refusal(phenotypes={"traits": ["y0", "z*"]})
    assert "covariates.categorical" in study.refusal(covariates={"categorical": ["site"]})
    monkeypatch.setattr(covariates, "MAX_COLUMNS", 1)
    assert "pass the limit" in study.refusal()


def test_a_missing_code_is_found_in_float32_and_beside_other_codes(study):
    study.traits["y1"] = (170 + 8 * study.traits["y1"]).round()
    study.traits.loc[:30, "y1"], study.traits.loc[50, "y1"] = -9, -1
    assert "missing_codes: [-9]" in study.refusal()
    path = study.folder / "y.parquet"
    study.traits.replace(-9, -999.9).astype("float32").assign(IID=study.ids)[:-1].sample(
        frac=1, random_state=0
    ).to_parquet(path)
    results = study.run(phenotypes={"path": path, "missing_codes": [-999.9, -1]})
    assert results.trait("y1")["n"][0] == 240 - 31 - 1 - 1


def test_a_trait_may_be_named_like_an_id(study):
    study.traits.columns = ["y0", "SID", "y2", "fid"]
    study.check(study.run())
    assert study.qc()["samples"][0]["tables"][0]["id_columns"] == ["IID"]


def test_an_absurd_value_cannot_make_covariates_collinear(study):
    study.covariates = study.covariates.astype(float)
    study.covariates.loc[0] = 1e12
    assert "Covariate 'age' has a value of size 1e+12" in study.refusal()


def test_a_category_of_a_few_samples_is_not_named_in_the_results(study):
    """It may be someone's ID."""
    study.covariates["mother"] = ["a"] * 228 + ["b"] * 5 + ["s17"] * 4 + ["s99"] * 3
    [cohort] = run_stages(study.config(), until="residualize").layout.prepared().cohorts
    names = [one["column"] for one in cohort.covariates]
    assert names == ["age", "pc", "mother=b", "mother=(rare 3)", "mother=(rare 4)"]
