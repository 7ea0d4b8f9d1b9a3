"""Quantitative traits under the mixed model, against dense float64 algebra and GEMMA."""

import re
from functools import cache
from unittest import mock

import numpy as np
import pandas as pd
import pytest

from families import Families, assert_close, assert_near, family_genotypes, standardised
from manygwas import open_results
from manygwas.analyses.scan.mixed import nulls
from manygwas.analyses.scan.steps import FIT_NULL, SCAN
from manygwas.steps.job import discard
from outside import peer
from studies import run_stages, write_plink


@pytest.fixture
def families(tmp_path):
    return Families(tmp_path)


def traits_of(study):
    return study.read("traits.tsv").set_index("trait")


@pytest.mark.usefixtures("unchecked")
def test_exact_tests_are_generalised_least_squares_on_each_traits_own_samples(
    families, monkeypatch
):
    monkeypatch.delattr("manygwas.analyses.scan.mixed.nulls.NullJob._probes")
    random, count = families.random, len(families.ids)
    families.covariates["site"] = (np.arange(count) < 40).astype(int)
    families.genotypes[:, 100:][random.random((count, 500)) < 0.02] = np.nan
    families.covariates["near"] = families.genotypes[:, 7] + random.normal(0, 0.004, count).round(6)
    absent = {
        "complete": np.zeros(count, bool),
        "some": random.random(count) < 0.1,
        "most": random.random(count) < 0.6,
        "a_level": np.arange(count) < 45,
    }
    families.traits = pd.DataFrame(
        {name: 100 + 7 * families.polygenic(0.6).mask(gone) for name, gone in absent.items()}
    )
    results = families.mixed()
    for name in absent:
        expected, share = families.expected(name)
        found = results.trait(name)
        assert_close(found, expected)
        assert "v7" in set(found["id"]) and set(found["method"]) == {"mixed-exact"}
        spread = share * families.relationship().diagonal()[~absent[name]].mean()
        assert traits_of(families)["h2"][name] == pytest.approx(
            spread / (spread + 1 - share), abs=1e-4
        )


def test_without_loco_the_whole_matrix_serves_every_chromosome(families):
    found = families.mixed(mixed={"loco": False}).trait("y")
    assert_close(found, families.expected("y", loco=False)[0])


def test_the_iterative_path_agrees_with_the_exact_one(tmp_path, monkeypatch):
    study = Families(tmp_path, samples=801, variants=1500, siblings=2)
    study.genotypes[study.random.random(study.genotypes.shape) < 0.01] = np.nan
    study.traits["gaps"] = study.polygenic(0.3).mask(study.random.random(801) < 0.1)
    study.relationship = cache(study.relationship)
    exact = {name: study.expected(name) for name in study.traits}
    config = study.config(scan={"model": "mixed"}, mixed={"exact_samples": 800})
    for dense in (True, False):
        monkeypatch.setattr(nulls, "holds_dense", asked := mock.Mock(return_value=dense))
        run = run_stages(config, fresh=False)
        assert asked.called
        results, traits = open_results(study.output), traits_of(study)
        for name, (expected, share) in exact.items():
            found = results.trait(name)
            assert traits["h2"][name] == pytest.approx(share, abs=0.01)
            assert set(found["method"]) == {"mixed-ratio"}
            assert_near(found, expected)
            errors = found["se"] / expected["se"].to_numpy() - 1
            assert 2 * errors.std() == pytest.approx(traits["ratio_cv"][name], rel=0.5)
        for step in (FIT_NULL, SCAN):  # the preparation serves both
            discard(run.layout, step)


def test_a_trait_whose_ratio_varies_gets_a_status(tmp_path):
    study = Families(tmp_path, samples=400, variants=900, siblings=8)
    # Half the variants are the same throughout a family.
    study.genotypes[:, ::2] = study.genotypes[np.arange(400) // 8 * 8, ::2]
    study.traits["y"] = study.polygenic(0.7)
    study.traits["none"] = np.linalg.eigh(study.relationship())[1][:, 20]
    assert study.mixed(mixed={"exact_samples": 0}).trait("none")["id"].size == 900
    assert traits_of(study)["status"].tolist() == ["variance ratio varies", "tested"]
    [warning] = [text for text in study.qc()["warnings"] if "variance ratio" in text]
    assert ("1 trait(s) ('y')" in warning, "mixed.exact_samples" in warning) == (True, True)
    assert traits_of(study)["variance_ratio"]["none"] == pytest.approx(1)


def test_the_ratio_is_right_for_variants_that_follow_ancestry(tmp_path):
    study = Families(tmp_path, samples=600, variants=1500, chromosomes=1)
    random, group = study.random, np.arange(600) % 3
    frequency = random.uniform(0.3, 0.7, 1500) + random.normal(0, 0.15, (3, 1500))
    study.genotypes = random.binomial(2, frequency.clip(0.02, 0.98)[group]).astype(float)
    study.traits["y"] = study.polygenic(0.3) + group
    study.traits["two"] = study.traits["y"].mask(group == 1)
    study.traits["ill"] = 1.0 * (study.polygenic(0.3) + group > 1.5)
    results = study.mixed(mixed={"exact_samples": 0}, phenotypes={"binary": "ill"})
    study.relationship = cache(study.relationship)
    for name in ("y", "two"):
        assert_near(results.trait(name), study.expected(name, loco=False)[0])
    found = results.trait("ill")
    expected = study.expected_scores("ill", traits_of(study)["tau"]["ill"], loco=False)
    assert_near(found[found["method"] == "score"], expected)
    assert traits_of(study)["ratio_cv"].max() < 0.03


@pytest.mark.usefixtures("unchecked")
def test_against_gemma_with_a_variant_that_explains_30_percent(tmp_path):
    study = Families(tmp_path, samples=800, variants=2000)
    g = study.genotypes[:, 0]
    study.traits["strong"] = (
        study.traits["y"] + g * study.traits["y"].std() / g.std() * (3 / 7) ** 0.5
    )
    del study.traits["y"]
    write_plink(tmp_path / "array", study.genotypes[:, 1:], study.ids)
    results = study.mixed(mixed={"loco": False, "genotypes": tmp_path / "array.bed"})
    z = standardised(study.genotypes[:, 1:])
    for name, values in (("k", z @ z.T / z.shape[1]), ("c", study.design), ("p", study.traits)):
        np.savetxt(tmp_path / name, values, "%.9g")
    files = [part for flag in "kcp" for part in (f"-{flag}", tmp_path / flag)]
    peer("gemma", "-bfile", tmp_path / "g", *files, "-lmm", 1, "-outdir", tmp_path)
    theirs = pd.read_csv(tmp_path / "result.assoc.txt", sep="\t").set_index("rs")
    log = (tmp_path / "result.log.txt").read_text()
    h2 = float(re.search(r"pve estimate in the null model = (\S+)", log)[1])
    assert traits_of(study)["h2"]["strong"] == pytest.approx(h2, abs=0.02)
    t, ours = theirs["beta"] / theirs["se"], results.trait("strong").set_index("id")["t"]
    assert len(t) == 2000
    assert ((ours - t).abs() <= 0.05 * t.abs().clip(lower=1)).all()
    df = 800 - 4
    score = ours["v0"] * ((df + 1) / (df + ours["v0"] ** 2)) ** 0.5
    print(f"t of the strong variant: {ours['v0']:.2f}; GEMMA {t['v0']:.2f}; score {score:.2f}")
    assert score < 0.9 * t["v0"]


def test_families_inflate_the_fixed_model_and_not_the_mixed_one(tmp_path):
    study = Families(tmp_path, samples=500, variants=4000, chromosomes=2, siblings=5)
    # Chromosome 2 has no effect on any trait.
    study.traits = pd.DataFrame(
        {f"y{n}": study.polygenic(0.7, study.chrom == 1) for n in range(20)}
    )

    def null_p(results):
        return 10 ** -results.region("2", 0, 10**6)["neg_log10_p"]

    assert (null_p(study.run()) < 0.01).mean() > 0.04
    for exact_samples in (0, 4000):
        p = null_p(study.mixed(fresh=False, mixed={"exact_samples": exact_samples}))
        assert (p < 0.5).mean() == pytest.approx(0.5, abs=0.01)
        assert (p < 0.01).mean() == pytest.approx(0.01, rel=0.2)


@pytest.mark.parametrize("exact_samples", [0, 4000])
@pytest.mark.usefixtures("unchecked")
def test_a_trait_at_the_upper_bound_gets_a_status_and_the_run_goes_on(families, exact_samples):
    vectors = np.linalg.eigh(families.relationship())[1]
    families.traits["none"], families.traits["all"] = vectors[:, 20], vectors[:, -20:].sum(axis=1)
    families.traits["a_variant"] = families.genotypes[:, 3]
    results, traits = families.mixed(mixed={"exact_samples": exact_samples}), traits_of(families)
    assert traits["convergence"][:3].tolist() == ["converged", "at lower bound", "at upper bound"]
    assert traits["status"][:3].tolist() == ["tested", "tested", "null model at upper bound"]
    assert traits["h2"][1:3].tolist() == pytest.approx([0, 0.99], abs=1e-3)
    families.check(results, traits=["none"])
    found = results.region("1", 0, 10**6)
    assert np.isfinite(found[["beta", "se", "neg_log10_p"]]).all(axis=None)
    assert "all" not in {
        *results.traits,
        *found["trait"],
        *families.read("results.tsv.gz")["trait"],
    }
    assert any("'all'" in text and "duplicate" in text for text in families.qc()["warnings"])


def test_a_fit_that_chance_took_to_the_upper_bound_is_tested(tmp_path):
    study = Families(tmp_path, samples=100, variants=4000, chromosomes=1, siblings=1)
    study.traits = pd.DataFrame({f"y{n}": study.polygenic(0.5) for n in range(12)})
    results, traits = study.mixed(), traits_of(study)
    assert set(traits["status"]) == {"tested"}
    name = traits.index[traits["convergence"] == "at upper bound"][0]
    assert_close(results.trait(name), study.expected(name, loco=False)[0])


def test_a_solve_that_does_not_converge_gives_no_tests(families, monkeypatch):
    monkeypatch.setattr("manygwas.kernels.solver.MAX_STEPS", 3)
    message = families.refusal(scan={"model": "mixed"})
    assert "every null model failed" in message and "('y')" in message
    families.traits["none"] = np.linalg.eigh(families.relationship())[1][:, 20]
    assert set(families.mixed().region("1", 0, 10**6)["trait"]) == {"none"}
    row = traits_of(families).loc["y"]
    assert (row["status"], row["variants"]) == ("null model not converged", 0)
    assert np.isnan(row["h2"])


def test_one_chromosome_is_not_left_out_and_the_run_says_so(tmp_path):
    study = Families(tmp_path, chromosomes=1)
    assert_close(study.mixed().trait("y"), study.expected("y", loco=False)[0])
    assert any("Chromosome 1 holds all" in text for text in study.qc()["warnings"])
    assert study.qc()["mixed"]["left_out"] == []


@pytest.mark.usefixtures("unchecked")
def test_variants_within_and_outside_the_matrix_each_get_their_own_ratio(tmp_path):
    study = Families(tmp_path, samples=1000, variants=600, chromosomes=1, siblings=1)
    rare = study.random.binomial(1, 0.015, (1000, 100))
    study.genotypes, study.chrom = np.hstack([study.genotypes, rare]), np.ones(700)
    study.variants = [(1, f"v{n}", n + 1, "A", "C") for n in range(700)]
    found = study.mixed(mixed={"exact_samples": 0}).trait("y")
    errors = found["se"] / study.expected("y", loco=False)[0]["se"][found["id"]].to_numpy()
    assert errors.groupby(found["eaf"] < 0.01).mean().tolist() == pytest.approx([1, 1], abs=0.02)


@pytest.mark.usefixtures("unchecked")
def test_the_ratio_allows_for_errors_beside_a_conditioning_variant(tmp_path):
    study = Families(tmp_path, samples=400, variants=2000, chromosomes=1)
    array = write_plink(tmp_path / "array", study.genotypes, study.ids)
    calls = family_genotypes(study.random, 400, np.full(1000, 0.3))
    wrong = study.random.random((400, 20)) < 0.01
    calls[:, 1:21] = np.where(wrong, np.abs(calls[:, :1] - 1), calls[:, :1])
    study.genotypes, study.variants = calls, None
    by_ratio, exact = (
        study.mixed(
            scan={"condition": "v0"}, mixed={"genotypes": array, "exact_samples": limit}
        ).trait("y")["se"]
        for limit in (0, 400)
    )
    assert (by_ratio / exact)[:18].median() == pytest.approx(1, abs=0.03)
    assert (by_ratio / exact)[20:].median() == pytest.approx(1, abs=0.02)
