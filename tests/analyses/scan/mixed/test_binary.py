"""Binary traits under both models, against dense float64 algebra and simulations."""

import re
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit, log_ndtr, logit
from statsmodels.discrete.discrete_model import Logit

from families import (
    Families,
    assert_close,
    assert_near,
    firth_fit,
    imputed,
    penalised_fit,
    saddlepoint_p,
)
from manygwas.analyses.scan.mixed.corrections import Corrections
from manygwas.analyses.scan.mixed.effects import Effects
from manygwas.analyses.scan.mixed.score import Score
from structured import drawn
from studies import write_plink


@pytest.mark.parametrize("model", ["fixed", "mixed"])
@pytest.mark.usefixtures("unchecked", "few_probes")
def test_score_tests_on_each_traits_own_samples(tmp_path, model):
    study = Families(tmp_path)
    random, count = study.random, len(study.ids)
    study.genotypes[:, 100:][random.random((count, 500)) < 0.02] = np.nan
    study.covariates["near"] = study.genotypes[:, 7] + random.normal(0, 0.004, count).round(6)
    study.traits["all"] = study.disease(0.9, 0.3)
    study.traits["some"] = study.disease(0.9, 0.4).mask(random.random(count) < 0.3)
    results = study.run(
        scan={"model": model, "hit_p": 0.01}, phenotypes={"binary": ["all", "some"]}
    )
    traits = study.read("traits.tsv").set_index("trait")
    for name in ("all", "some"):
        found = results.trait(name)
        expected = study.expected_scores(name, traits["tau"][name] if model == "mixed" else 0)
        assert_close(found[found["method"] == "score"], expected)


def test_hundreds_of_covariates_leave_few_tests_to_float64(tmp_path, monkeypatch):
    study = Families(tmp_path, samples=2000, variants=200, siblings=1)
    study.covariates = pd.DataFrame(study.random.normal(size=(2000, 300)).round(3)).add_prefix("c")
    study.traits["y"] = y = 1.0 * (study.random.random(2000) < 0.4)
    study.genotypes[:, 0] = np.abs(study.covariates["c0"].gt(0) - np.eye(2000, 5).sum(axis=1))
    study.covariates["c0"] = 1 * study.covariates["c0"].gt(0)
    monkeypatch.setattr(Score, "_check", lambda *_: None)
    with mock.patch.object(Score, "_plainly", autospec=True, side_effect=Score._plainly) as plainly:
        found = study.run(phenotypes={"binary": "y"}).trait("y")
    assert 1 <= plainly.call_count <= 10
    design, g = study.design, study.genotypes
    risks = expit(design @ Logit(y, design).fit(disp=0).params)
    weights = risks * (1 - risks)
    g = g - design @ np.linalg.solve(design.T * weights @ design, design.T * weights @ g)
    expected = pd.DataFrame({"se": (weights @ g**2) ** -0.5, "score": (y - risks) @ g})
    expected = expected.assign(t=expected["score"] * expected["se"]).rename("v{}".format)
    expected["beta"] = expected["t"] * expected["se"]
    assert_close(found[found["method"] == "score"], expected)


@pytest.mark.usefixtures("unchecked")
def test_a_binary_traits_iterative_path_agrees_with_the_exact_one(tmp_path, monkeypatch):
    study = Families(tmp_path, samples=801, variants=1200, siblings=3)
    study.traits["y"] = study.disease(0.8, 0.3)
    with monkeypatch.context() as patch:
        patch.setattr("manygwas.analyses.scan.mixed.nulls.probe_count", lambda samples: samples)
        exact = study.mixed(phenotypes={"binary": "y"}).trait("y").set_index("id")
    tau = study.read("traits.tsv")["tau"][0]
    monkeypatch.setattr("manygwas.analyses.scan.mixed.nulls.holds_dense", lambda *_: False)
    found = study.mixed(phenotypes={"binary": "y"}, mixed={"exact_samples": 0}).trait("y")
    assert study.read("traits.tsv")["tau"][0] == pytest.approx(tau, rel=0.02)
    assert_near(found, exact)


@pytest.mark.usefixtures("unchecked")
def test_corrected_rows_match_plain_fits_and_agree_with_themselves(tmp_path):
    study = Families(tmp_path, samples=2500, variants=400, siblings=1)
    random = study.random
    study.genotypes[:, 200:] = random.binomial(2, np.tile([0.003, 0.997], 100), (2500, 200))
    study.genotypes[::97, ::3] = np.nan
    risk = (
        -2.8
        + study.covariates["pc"]
        + 3 * (study.genotypes[:, 200] == 1)
        + 0.8 * study.genotypes[:, 1]
    )
    study.traits["y"] = pd.Series(random.random(2500) < expit(risk), dtype=float)
    study.traits.loc[::11, "y"] = np.nan
    found = study.run(phenotypes={"binary": "y"}).trait("y")
    np.testing.assert_allclose(found["beta"] / found["se"], found["t"], rtol=1e-12)
    log_p = log_ndtr(-found["t"].abs()) + np.log(2)
    np.testing.assert_allclose(found["neg_log10_p"], -log_p / np.log(10), rtol=1e-9)
    assert (found["method"][found["neg_log10_p"] >= 2] == "firth").all()
    assert found["method"].value_counts().loc[["saddlepoint", "firth"]].min() >= 2

    rows = study.traits["y"].notna().to_numpy()
    y, design = study.traits["y"].to_numpy()[rows], study.design[rows]
    risks = expit(design @ Logit(y, design).fit(disp=0).params)
    weights = risks * (1 - risks)
    for row in found.itertuples():
        called = study.genotypes[rows, int(row.id[1:])]
        g = imputed(called[:, None])[:, 0]
        g = g - design @ np.linalg.solve(design.T * weights @ design, design.T * weights @ g)
        carriers = called != (0 if row.eaf < 0.5 else 2)
        carriers |= 2 * carriers.sum() > len(y)
        score, rest = g @ (y - risks), weights[~carriers] @ g[~carriers] ** 2
        z = score / np.sqrt(weights @ g**2)
        if abs(z) > 2:
            p = saddlepoint_p(abs(score), g[carriers], risks[carriers], rest)
            assert row.neg_log10_p == pytest.approx(-np.log10(p), rel=2e-4)
        else:
            assert abs(row.t) <= abs(z) + 1e-3
        if row.method != "firth":
            assert row.beta == pytest.approx(score / (weights @ g**2), rel=2e-4, abs=1e-4)
        beta, se = firth_fit(np.column_stack([design, g]), y)
        assert row.beta == pytest.approx(beta, abs=0.01 if row.neg_log10_p > 7.31 else 0.15)
        assert row.se > se / 2


def test_one_percent_of_cases_and_rare_variants_are_calibrated_without_relatives(tmp_path):
    study = Families(tmp_path, samples=4000, variants=4, siblings=1)
    study.traits = pd.DataFrame({f"y{n}": study.disease(0, 0.01) for n in range(48)})
    study.genotypes = drawn(study.random, np.geomspace(0.002, 0.02, 2500), 4000)
    study.variants = None
    found = study.run(phenotypes={"binary": "y*"}).region("1", 0, 10**6)
    assert len(found) > 115_000
    assert 0.4e-3 < (found["neg_log10_p"] > 3).mean() <= 1.3e-3


def test_both_codings_give_one_result_and_the_run_says_which_it_read(study):
    cases = (study.traits["y0"] > 2).astype(float).mask(study.traits["y1"] > 1.5)
    study.traits = pd.DataFrame({"a": cases, "skewed": np.exp(study.traits["y1"]), "b": cases + 1})
    study.traits["few"], study.traits["none"] = np.arange(240) < 3, 1
    study.traits["decided"] = study.covariates["age"] > 55
    study.traits = study.traits.astype(float)
    settings = {
        "binary": ["a", "b", "few", "none", "decided"],
        "transform": "rank-normal",
        "outlier_sd": 1.5,
    }
    results, traits = study.run(phenotypes=settings), study.read("traits.tsv").set_index("trait")
    pd.testing.assert_frame_equal(results.trait("a"), results.trait("b"))
    assert results.variant("v3")["method"].tolist()[1] == "least-squares"
    assert results.variant("v3")["beta"][0] > 1
    assert traits["coding"].fillna("")[:3].tolist() == ["0/1", "", "1/2"]
    assert traits.loc["b", ["cases", "controls", "unit"]].tolist() == [
        cases.sum(),
        (cases == 0).sum(),
        "log odds",
    ]
    assert traits["status"][3:].tolist() == [
        "too few cases or controls",
        "constant",
        "explained by covariates",
    ]
    assert study.qc()["binary_traits"] == {"0/1": 1, "1/2": 1}
    assert not any("two values" in text for text in study.qc()["warnings"])


@pytest.mark.parametrize("model", ["fixed", "mixed"])
@pytest.mark.usefixtures("unchecked", "few_probes")
def test_a_disease_of_one_sex_is_tested_in_that_sex(tmp_path, model):
    study = Families(tmp_path)
    male = study.covariates["sex"] = np.arange(300) % 2
    study.genotypes[:, 5] *= 1 - male
    study.traits["y"] = study.disease(0.8, 0.4) * male
    study.traits["males"] = study.traits["y"].where(male == 1)
    results = study.run(scan={"model": model}, phenotypes={"binary": "*"})
    found = results.trait("y").set_index("id")
    assert "v5" not in found.index
    males = results.trait("males")
    assert_close(males[males["method"] == "score"], found, 0.002)
    assert set(study.read("traits.tsv")["convergence"]) == {"converged"}


@pytest.mark.parametrize(
    ("limit", "value", "status"),
    [("MAX_VARIANCE", 0.35, "at upper bound"), ("MAX_ROUNDS", 1, "not converged")],
)
def test_a_disease_whose_fit_failed_gets_a_status(tmp_path, monkeypatch, limit, value, status):
    study = Families(tmp_path, samples=200, variants=300, chromosomes=1)
    study.traits["ill"] = 1.0 * (np.arange(200) < 60)
    monkeypatch.setattr(f"manygwas.cohort.pql.{limit}", value)
    monkeypatch.setattr(f"manygwas.analyses.scan.mixed.estimates.{limit}", value, raising=False)
    found = study.mixed(phenotypes={"binary": "ill"}).region("1", 0, 10**6)
    assert set(found["trait"]) == {"y"}
    assert study.read("traits.tsv")["status"].tolist() == ["tested", f"null model {status}"]


def test_dosages_in_the_tail_have_the_p_of_every_sample_and_firths_beta(tmp_path):
    study = Families(tmp_path, samples=600, variants=4, siblings=1)
    random, y = study.random, 1.0 * (np.arange(600) < 30)
    calls = random.binomial(2, np.geomspace(0.008, 0.1, 40) * (1 + 2 * y[:, None]))
    dosages = np.round(255 * calls * random.beta(4, 0.7, calls.shape)) / 255
    dosages[:, ::2], dosages[::50, ::3] = 2 - dosages[:, ::2], np.nan
    study.genotypes, study.traits["y"] = dosages, y
    np.save(path := tmp_path / "g.npy", dosages)
    (tmp_path / "g.samples.txt").write_text("\n".join(study.ids))
    found = study.run(genotypes={"path": path}, phenotypes={"binary": "y"}).trait("y")
    design = study.design
    risks = expit(design @ Logit(y, design).fit(disp=0).params)
    weighted = design.T * risks * (1 - risks)
    assert len(found) == 40 and (found["t"].abs() > 2.1).sum() > 10
    for row, g in zip(found.itertuples(), imputed(dosages).T, strict=True):
        g = g - design @ np.linalg.solve(weighted @ design, weighted @ g)
        beta, se = firth_fit(np.column_stack([design, g]), y)
        assert row.beta == pytest.approx(beta, abs=max(0.15, se / 4))
        if abs(row.t) > 2.1:
            p = saddlepoint_p(abs(g @ (y - risks)), g, risks)
            assert row.neg_log10_p == pytest.approx(-np.log10(p), rel=0.05)


@pytest.mark.usefixtures("unchecked", "few_probes")
def test_the_corrections_of_a_gpu_are_those_of_the_compiled_kernels(tmp_path, monkeypatch):
    study = Families(tmp_path, samples=400, variants=600, chromosomes=1)
    study.traits = pd.DataFrame({"rare": study.disease(0.8, 0.05), "half": study.disease(0.8, 0.5)})
    study.traits.loc[::7, "half"] = np.nan
    study.genotypes[:, 300:] = study.random.binomial(2, np.tile([0.02, 0.98], 150), (400, 300))
    study.genotypes[:, 0] = study.random.binomial(2, 0.05 + 0.8 * study.traits["rare"])
    study.genotypes[::41, ::3] = np.nan
    settings = {"phenotypes": {"binary": "*"}, "mixed": {"exact_samples": 0}}
    expected = study.mixed(**settings).region("1", 0, 10**6)

    def on_no_default_device(*arguments, applied=Corrections.applied):
        with torch.device("meta"):
            return applied(*arguments)

    monkeypatch.setattr(Corrections, "applied", on_no_default_device)
    monkeypatch.setattr("manygwas.analyses.scan.mixed.compiled_terms.for_decoding", lambda: None)
    for name in ("HOST_BATCH", "HOST_LISTED"):
        monkeypatch.setattr(f"manygwas.analyses.scan.mixed.terms.{name}", 2000)
    with mock.patch.object(
        Effects, "_by_carrier", autospec=True, side_effect=Effects._by_carrier
    ) as by_carrier:
        found = study.mixed(**settings).region("1", 0, 10**6)
    assert by_carrier.called and found["neg_log10_p"].max() > 7.31
    pd.testing.assert_frame_equal(found, expected, rtol=1e-4)


def test_what_is_no_binary_trait_is_refused(study):
    study.traits["three"] = np.arange(240) % 3
    assert re.search(
        r"traits.tsv, trait 'y1', sample 's0': .* is no code",
        study.refusal(phenotypes={"binary": "y1"}),
    )
    assert "sample 's2': a binary trait holds both 0 and 2" in study.refusal(
        phenotypes={"binary": "three"}
    )
    assert "phenotypes.binary" in study.refusal(phenotypes={"binary": "tree"})
    assert "run of its own" in study.refusal(
        phenotypes={"binary": "three"}, scan={"multivariate": True}
    )
    assert "run of its own" in study.refusal(scan={"model": "mixed", "interaction": "age"})


@pytest.mark.parametrize("exact_samples", [0, 4000])
@pytest.mark.usefixtures("unchecked")
def test_a_few_carriers_of_a_common_disease_are_calibrated(tmp_path, exact_samples):
    study = Families(tmp_path, samples=800, variants=1000, chromosomes=1)
    study.traits = pd.DataFrame({f"y{n}": study.disease(0.9, n / 10) for n in range(2, 6)})
    array = write_plink(tmp_path / "array", study.genotypes, study.ids)
    carriers = np.tile(np.arange(800) < 5, (8000, 1))
    study.genotypes = study.random.permuted(carriers, axis=1).T.astype(np.int8)
    study.variants, mixed = None, {"genotypes": array, "exact_samples": exact_samples}
    found = study.mixed(phenotypes={"binary": "y*"}, mixed=mixed).region("1", 0, 10**6)
    assert len(found) == 32_000
    assert (found["neg_log10_p"] > 3).mean() <= 1.3e-3
    assert found["neg_log10_p"].max() < 6


@pytest.mark.usefixtures("unchecked", "few_probes")
def test_firths_estimate_loses_most_of_the_confounding_by_ancestry(tmp_path):
    study = Families(tmp_path, samples=1000, variants=1000)
    random, group = study.random, np.arange(1000) % 2
    frequency = random.uniform(0.2, 0.8, (2, 1000))
    frequency[:, 0] = 0.15, 0.6
    study.genotypes = random.binomial(2, frequency[group]).astype(float)
    risks = expit(-2.5 + 2 * group + 0.9 * study.genotypes[:, 0])
    study.traits["y"] = 1.0 * (random.random(1000) < risks)
    (tmp_path / "v0.txt").write_text("v0")
    only = {"extract": tmp_path / "v0.txt"}
    confounded = study.run(phenotypes={"binary": "y"}, variants=only).variant("v0")["beta"][0]
    found = study.mixed(phenotypes={"binary": "y"}, variants=only).variant("v0").iloc[0]
    # The same mixed model, fitted with the variant in it.
    y, design = study.traits["y"].to_numpy(), np.column_stack([study.design, study.genotypes[:, 0]])
    covariance = study.read("traits.tsv")["tau"][0] * study.relationship(1)
    risks = penalised_fit(covariance, design, y)[0]
    refitted = np.linalg.lstsq(design, logit(risks) - covariance @ (y - risks))[0][-1]
    print(f"beta: {found['beta']:.2f}; refitted {refitted:.2f}; without K {confounded:.2f}")
    assert found["method"] == "firth"
    assert abs(found["beta"] - refitted) < (confounded - refitted) / 4
    assert confounded > 1.4 * refitted
