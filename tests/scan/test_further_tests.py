"""Conditional, interaction and multivariate tests, against statsmodels and known nulls."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats
from statsmodels.multivariate.manova import MANOVA

from studies import Study, snapshot, write_plink


def with_gaps(study):
    study.genotypes[study.random.random(study.genotypes.shape) < 0.03] = np.nan
    study.traits.loc[::7, "y1"] = study.traits.loc[100:, "y2"] = np.nan
    return study


def own_samples(study, name):
    """A trait, its covariates, and its genotypes with their mean for missing calls."""
    rows = study.traits[name].notna().to_numpy()
    dosages = pd.DataFrame(study.genotypes[rows])
    design = pd.get_dummies(study.covariates[rows], drop_first=True).to_numpy(float)
    return (
        study.traits[name][rows].to_numpy(),
        sm.add_constant(design),
        dosages.fillna(dosages.mean()),
    )


def test_conditioning_is_least_squares_with_those_variants_as_covariates(study):
    study.genotypes[:200, 4] = study.genotypes[:200, 3]
    results = with_gaps(study).run(scan={"condition": ["v3", "v40"]})
    for name in study.traits:
        trait, design, dosages = own_samples(study, name)
        found = results.trait(name).set_index("id")
        assert len(found) == 58
        for variant in (0, 4, 59):
            fit = sm.OLS(trait, np.column_stack([design, dosages[[3, 40, variant]]])).fit()
            expected = [fit.params[-1], fit.bse[-1], -np.log10(fit.pvalues[-1])]
            row = found.loc[f"v{variant}", ["beta", "se", "neg_log10_p"]].tolist()
            assert row == pytest.approx(expected, rel=1e-4, abs=1e-5)
    assert "no variant is named 'rs1'" in study.refusal(scan={"condition": "rs1"})


def test_conditioning_on_a_variant_from_a_file_with_other_samples(study):
    rows = study.random.permutation(240)[:200]
    variant = [("2", "lead", 1, "A", "C")]
    other = write_plink(
        study.folder / "b", study.genotypes[rows, 3:4], [study.ids[n] for n in rows], variant
    )
    paths = [write_plink(study.folder / "a", study.genotypes, study.ids), other]
    results = study.run(genotypes={"path": paths}, scan={"condition": "lead"})
    lead = np.full(240, study.genotypes[rows, 3].mean())
    lead[rows] = study.genotypes[rows, 3]
    study.check(results, design=np.column_stack([study.covariates, lead]))


@pytest.mark.parametrize(("exposure", "robust"), [("age", False), ("sex", False), ("age", True)])
def test_interactions_agree_with_statsmodels(study, exposure, robust):
    study.covariates["sex"] = study.random.choice(["F", "M"], 240)
    values = study.covariates["age"] if exposure == "age" else study.covariates["sex"] == "M"
    study.traits["y1"] += (
        2
        * stats.zscore(values.astype(float))
        * (study.genotypes[:, 9] - study.genotypes[:, 9].mean())
    )
    scan = {"interaction": exposure, "robust": robust, "hit_p": 1e-4}
    results = with_gaps(study).run(scan=scan)
    study.check(results, design=pd.get_dummies(study.covariates).to_numpy(float))
    for name in study.traits:
        trait, design, dosages = own_samples(study, name)
        found, e = results.trait(name), values[study.traits[name].notna()].to_numpy(float)
        for variant in (0, 3, 9, 59):
            model = sm.OLS(trait, np.column_stack([design, dosages[variant], dosages[variant] * e]))
            fit = model.fit(cov_type="HC3" if robust else "nonrobust", use_t=True)
            p = [fit.pvalues[-1], fit.f_test(np.eye(len(fit.params))[-2:]).pvalue]
            expected = [fit.params[-1], fit.bse[-1], fit.tvalues[-1], *-np.log10(p)]
            assert found.iloc[variant, -5:].tolist() == pytest.approx(expected, rel=1e-5)
    hits = study.read("results.tsv.gz")
    assert ["y1", "v9"] in hits[["trait", "id"]].to_numpy().tolist()
    assert list(hits)[-5:] == [
        "beta_int",
        "se_int",
        "t_int",
        "neg_log10_p_int",
        "neg_log10_p_joint",
    ]
    expected = snapshot(study.output)
    study.run(scan=scan | {"shard_variants": 7})
    assert snapshot(study.output) == expected


def test_an_interaction_needs_a_usable_covariate(study):
    study.covariates["site"] = ["a", "b", "c"] * 80
    assert "Did you mean 'age'" in study.refusal(scan={"interaction": "Age"})
    assert "3 categories" in study.refusal(scan={"interaction": "site"})
    study.covariates["sex"] = sex = np.arange(240) % 2
    study.traits.loc[sex == 1, "y1"] = np.nan
    found = study.run(scan={"interaction": "sex"}).trait("y1")
    assert (found["t"].notna().all(), found["t_int"].isna().all()) == (True, True)


def test_robust_errors_calibrate_interactions_under_unequal_variance(tmp_path):
    study = Study(tmp_path, samples=1500, variants=1000, traits=3)
    study.traits = study.traits.drop(columns="y0").mul(study.covariates["pc"].abs(), axis=0)
    share = {}
    for robust in (False, True):
        results = study.run(scan={"interaction": "pc", "robust": robust})
        found = pd.concat(map(results.trait, results.traits))
        share[robust] = (found[["neg_log10_p_int", "neg_log10_p_joint"]] > -np.log10(0.05)).mean()
    assert (share[False] > 0.15).all()
    assert share[True].between(0.035, 0.065).all()


def test_the_joint_test_is_a_manova_even_for_nearly_equal_traits(tmp_path, monkeypatch):
    monkeypatch.setattr("manygwas.scan.components.panel_traits", lambda *_, **__: 2)
    study = Study(tmp_path, samples=1300, traits=5)
    study.traits["y2"] = study.traits["y1"] + 1e-3 * (study.traits["y2"] + study.genotypes[:, 7])
    distinct = study.traits.to_numpy()
    study.traits["sum"] = study.traits["y0"] + study.traits["y3"]
    study.check(study.run(scan={"multivariate": True, "hit_p": 1, "shard_variants": 25}))
    found = study.read("multivariate.tsv.gz")
    assert found["id"].tolist() == [f"v{n}" for n in range(60)]
    for variant in (0, 3, 7, 59):
        design = sm.add_constant(np.column_stack([study.covariates, study.genotypes[:, variant]]))
        table = MANOVA(distinct, design).mv_test([("g", np.eye(4)[-1:])])["g"]["stat"].iloc[0]
        expected = [table["F Value"], -np.log10(float(table["Pr > F"]))]
        assert found.loc[variant, ["f", "neg_log10_p"]].tolist() == pytest.approx(
            expected, rel=1e-3
        )
    assert (
        "5 principal components of 6 traits, since some are collinear" in study.qc()["warnings"][0]
    )

    study.run(scan={"multivariate": True})
    assert study.read("multivariate.tsv.gz")["id"].tolist() == ["v3", "v7"]


@pytest.mark.parametrize(
    ("traits", "missing", "rank"), [(30, 0, 30), (30, 0.3, 30), (700, 0.05, 198)]
)
def test_the_joint_test_is_calibrated(tmp_path, traits, missing, rank):
    study = Study(tmp_path, samples=400, variants=5000, traits=traits + 1)
    study.traits = study.traits.drop(columns="y0") + 3 * study.random.normal(size=(400, 1))
    study.traits[study.random.random(study.traits.shape) < missing] = np.nan
    study.run(scan={"multivariate": True, "hit_p": 1, "store": "compact"}, variants={"min_mac": 60})
    p = 10 ** -study.read("multivariate.tsv.gz")["neg_log10_p"]
    assert len(p) > 4000
    assert stats.kstest(p, "uniform").pvalue > 0.001
    assert 0.005 < (p < 0.01).mean() < 0.016
    assert study.qc()["multivariate"]["rank"] == rank


def test_the_effective_number_of_traits(study):
    study.traits = pd.concat([study.traits.add_suffix(copy) for copy in "abc"], axis=1)
    study.traits[:] = np.tile(
        np.linalg.qr(study.traits.iloc[:, :4] - study.traits.iloc[:, :4].mean())[0], 3
    )
    study.run(scan={"multivariate": True}, covariates={"path": None})
    joint = study.qc()["multivariate"]
    assert (joint["traits"], joint["effective_traits"], joint["study_wide_p"]) == (12, 4, 1.25e-8)
