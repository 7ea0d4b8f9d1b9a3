"""Conditional, interaction and multivariate tests, against statsmodels and known nulls."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats
from statsmodels.multivariate.manova import MANOVA

from interactions import Cohort, digits
from manygwas.analyses.scan.hits import MergedHits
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


@pytest.mark.parametrize("exposure", ["age", "sex"])
def test_an_interaction_is_the_least_squares_estimate(study, exposure):
    study.covariates["sex"] = study.random.choice(["F", "M"], 240)
    values = study.covariates["age"] if exposure == "age" else study.covariates["sex"] == "M"
    study.traits["y1"] += (
        2
        * stats.zscore(values.astype(float))
        * (study.genotypes[:, 9] - study.genotypes[:, 9].mean())
    )
    scan = {"interaction": exposure, "hit_p": 1e-4}
    results = with_gaps(study).run(scan=scan)
    study.check(results, design=pd.get_dummies(study.covariates).to_numpy(float))
    for name in study.traits:
        trait, design, dosages = own_samples(study, name)
        found, e = results.trait(name), values[study.traits[name].notna()].to_numpy(float)
        for variant in (0, 3, 9, 59):
            model = sm.OLS(trait, np.column_stack([design, dosages[variant], dosages[variant] * e]))
            assert found["beta_int"][variant] == pytest.approx(model.fit().params[-1], rel=1e-5)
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
    study.run(scan=scan | {"shard_variants": 23, "robust": True})
    assert snapshot(study.output) == expected


def test_an_interaction_needs_a_usable_covariate(study):
    study.covariates["site"] = ["a", "b", "c"] * 80
    assert "Did you mean 'age'" in study.refusal(scan={"interaction": "Age"})
    assert "3 categories" in study.refusal(scan={"interaction": "site"})
    study.covariates["sex"] = sex = np.arange(240) % 2
    study.traits.loc[sex == 1, "y1"] = np.nan
    found = study.run(scan={"interaction": "sex"}).trait("y1")
    assert (found["t"].notna().all(), found["t_int"].isna().all()) == (True, True)


def common_calls(random, variants, samples):
    return random.binomial(2, random.uniform(0.1, 0.5, (variants, 1)), (variants, samples)).astype(
        np.int8
    )


@pytest.mark.parametrize(("share", "sd"), [(0.5, 1), (0.1, 1.6), (0.1, 0.4), (None, 1)])
def test_interactions_agree_with_the_model_that_knows_the_variances(share, sd):
    random, samples = np.random.default_rng(0), 10_000
    exposure, other = random.normal(size=(2, samples))
    exposure = random.random(samples) < share if share else exposure
    sds, genotypes = np.where(exposure == 1, sd, 1), common_calls(random, 6, samples)
    main, term = np.array([[0, 0, 0, 3, 3, 0.1], [0, 0.3, 20, 0, 0.3, 0]])[..., None]
    traits = random.normal(size=(6, samples)) * sds + genotypes * (main + term * exposure)
    found = Cohort(traits, exposure, [other]).test(genotypes)
    for n, (trait, calls) in enumerate(zip(traits, genotypes, strict=True)):
        design = np.column_stack([np.ones(samples), exposure, other, calls, calls * exposure])
        fit = sm.WLS(trait, design, sds**-2.0).fit()
        assert found.se[n, n] == pytest.approx(fit.bse[-1], rel=0.07)
        assert found.t[n, n] == pytest.approx(fit.tvalues[-1], rel=0.07, abs=0.05)
        assert found.f[n, n] == pytest.approx(fit.f_test(np.eye(5)[-2:]).fvalue, rel=0.14, abs=0.05)


def test_interaction_tails_are_those_of_shuffling_within_strata():
    random, exposure = np.random.default_rng(0), np.arange(1000) < 200
    trait = random.lognormal(size=(1, 1000)) * (1 + exposure)
    # Any 8 exposed and 30 other carriers give the same estimate as a difference of differences.
    genotypes, estimates = np.zeros((20_000, 1000), np.int8), 0
    for rows, carriers, sign in ((exposure, 8, 1), (~exposure, 30, -1)):
        calls = np.tile(np.arange(rows.sum()) < carriers, (len(genotypes), 1))
        genotypes[:, rows] = calls = random.permuted(calls, axis=1)
        values = trait[0, rows] - trait[0, rows].mean()
        estimates += sign * (calls @ values) / (carriers * (1 - carriers / rows.sum()))
    ranks = np.array([200, 60, 20])
    chosen = np.argsort(-np.abs(estimates))[ranks]
    found = digits(Cohort(trait, exposure).test(genotypes[chosen]))[0][0]
    assert found == pytest.approx(-np.log10(ranks / len(genotypes)), abs=0.25)


@pytest.mark.parametrize("fault", ["additive", "multiplicative", "ancestry"])
def test_what_is_no_interaction_does_not_leak_into_the_term(fault):
    random, samples, count = np.random.default_rng(0), 1500, 128
    exposure, minority = random.random((2, samples)) < 0.3
    genotypes, traits = common_calls(random, count, samples), random.normal(size=(count, samples))
    if fault == "additive":
        traits = traits * (1 + 2 * exposure) + 10 * genotypes
    elif fault == "multiplicative":
        genotypes = random.binomial(2, 0.1, genotypes.shape).astype(np.int8)
        traits = (traits + 5) * 1.8**genotypes
    else:
        genotypes, traits = genotypes * minority, traits * (1 + 2 * minority)
    t = Cohort(traits, exposure, [minority]).test(genotypes).t.diagonal()
    assert 0.85 < np.sqrt(np.mean(t * t)) < 1.15


@pytest.mark.parametrize("fault", ["gross outlier", "curve"])
def test_what_the_model_lacks_gives_no_interaction(fault):
    random, samples = np.random.default_rng(0), 600
    exposure, traits = random.normal(size=samples), random.normal(size=(30, samples))
    if fault == "curve":
        traits = traits[:1] + 2 * exposure**2
    else:
        traits[range(30), range(30)] = 300
    genotypes = random.binomial(2, 0.02, (20_000 // len(traits), samples))
    found = np.array(digits(Cohort(traits, exposure).test(genotypes.astype(np.int8))))
    assert (np.isnan(found) == np.isnan(found[0, 0])).all()
    assert np.nanmax(found) < 6
    assert (found > 3).mean(axis=(1, 2)).max() < 1.5e-3


def test_an_interaction_needs_a_few_carriers_on_each_side():
    random, exposure = np.random.default_rng(0), np.arange(1000) < 100
    genotypes = np.zeros((6, 1000), np.int8)
    for calls, exposed, others in zip(
        genotypes, (0, 1, 2, 40, 3, 8), (40, 40, 40, 1, 40, 40), strict=True
    ):
        calls[:exposed] = calls[-others:] = 1
    traits = random.normal(size=(2, 1000))
    traits[1, :8] += 6
    term, joint = digits(Cohort(traits, exposure).test(genotypes))
    assert (np.isnan([term, joint]) == (np.arange(6) < 4)).all()
    assert min(term[1, 5], joint[1, 5]) > 7.3


def test_an_interaction_depends_on_no_other_trait_or_variant():
    random = np.random.default_rng(0)
    exposure, other = random.normal(size=(2, 500))
    genotypes = random.binomial(2, 0.03, (300, 500)).astype(np.int8)
    traits = random.lognormal(size=(4, 500)) * np.exp(other * [[0], [0.5], [0], [0.5]])
    traits[1] += 30 * genotypes[50] * exposure
    together = Cohort(traits, exposure, [other]).test(genotypes)
    alone = Cohort(traits[1:2], exposure, [other]).test(genotypes[37:])
    for name in ("t", "se", "f"):
        np.testing.assert_array_equal(getattr(alone, name)[0], getattr(together, name)[1, 37:])


def test_the_joint_test_is_a_manova_even_for_nearly_equal_traits(tmp_path, monkeypatch):
    monkeypatch.setattr("manygwas.analyses.prepare.joint.panel_traits", lambda *_, **__: 2)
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

    study.run(fresh=False, scan={"multivariate": True})
    assert study.read("multivariate.tsv.gz")["id"].tolist() == ["v3", "v7"]


@pytest.mark.parametrize(
    ("traits", "missing", "rank"), [(30, 0, 30), (30, 0.3, 30), (420, 0.05, 198)]
)
@pytest.mark.usefixtures("unchecked")
def test_the_joint_test_is_calibrated(tmp_path, monkeypatch, traits, missing, rank):
    def of_every_variant(merged, cohorts, real=MergedHits.joint_tables):
        """A `hit_p` of 1 would list each trait's own tests too, which are millions."""
        merged.keep = replace(merged.keep, hit_p=1)
        return real(merged, cohorts)

    monkeypatch.setattr(MergedHits, "joint_tables", of_every_variant)
    study = Study(tmp_path, samples=400, variants=5000, traits=traits + 1)
    study.traits = study.traits.drop(columns="y0") + 3 * study.random.normal(size=(400, 1))
    study.traits[study.random.random(study.traits.shape) < missing] = np.nan
    study.run(scan={"multivariate": True, "store": "compact"}, variants={"min_mac": 60})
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
