"""Both solvers against glmnet and the optimum's conditions, and GENBoostGPU's cross-fit."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from architecture import linked_genotypes
from manygwas.analyses.cis.elastic_net import Split, cross_fit, draw_folds
from manygwas.analyses.cis.features import Kinship, ld_metric
from manygwas.analyses.cis.splits import Unit
from manygwas.kernels.compiled import library
from manygwas.kernels.net import ALPHAS, Problem
from manygwas.kernels.net_batched import batched_solver
from manygwas.kernels.net_gram import GramPaths, Moments, compiled_solver
from molecular import Molecular
from outside import absent, need_shared


def solver(kind, tight=False):
    if kind == "torch":
        return batched_solver(torch.device("cpu"), *[1e-5] * tight)
    if not library.fastest():
        absent("needs the compiled kernels")
    return compiled_solver(library.fastest(), *[1e-14] * tight)


def table(path):
    return pd.read_csv(path, sep="\t")


@pytest.mark.parametrize("tight", [False, True])
def test_glmnets_paths_and_cross_validation(tight):
    folder, solve = need_shared("reference/cis/glmnet_path"), solver("compiled", tight).solve
    x, given = np.loadtxt(folder / "x.tsv.gz").T.copy(), table(folder / "y.tsv")
    y, steps, betas = (
        given["y"].to_numpy(),
        table(folder / "path.tsv"),
        table(folder / "coefficients.tsv.gz"),
    )
    [[paths]] = solve([Problem(x, y, np.ones((1, len(y)), bool), wants_weights=True)])
    split = Split(Unit(x, y, np.zeros((0, len(y))), np.zeros(0), len(x)), given["fold"].to_numpy())
    errors = split.errors(solver("compiled").solve([split.inner()])[0])
    for alpha, path, error, one_se in zip(ALPHAS, paths, errors, (18, 15, 14), strict=True):
        expected, rows = steps[steps["alpha"] == alpha], betas[betas["alpha"] == alpha]
        ours, theirs = np.zeros((2, 100, len(x)))
        ours[:, path.variants] = path.weights
        theirs[rows["step"] - 1, rows["snp"] - 1] = rows["beta_tight" if tight else "beta"]
        np.testing.assert_allclose(path.lambdas, expected["lambda"], rtol=1e-8)
        np.testing.assert_allclose(ours, theirs, atol=1e-3)
        fitted = y.mean() + ours @ (x - x.mean(axis=1, keepdims=True))
        intercepts = expected["intercept_tight" if tight else "intercept"].to_numpy()
        np.testing.assert_allclose(fitted, intercepts[:, None] + theirs @ x, atol=1e-4)
        np.testing.assert_allclose(error.mean * split.deviation**2, expected["cvm"], atol=1e-4)
        np.testing.assert_allclose(error.se * split.deviation**2, expected["cvsd"], atol=1e-4)
        assert error.one_se(100) + 1 == one_se


def test_genboostgpus_locus(tmp_path):
    folder = need_shared("reference/cis/genboostgpu_locus")
    study, given = Molecular(tmp_path, 90, 400, 1), table(folder / "pheno.tsv")
    study.genotypes = pd.read_csv(folder / "genotypes.tsv.gz", sep="\t", header=None).to_numpy(
        float
    )
    study.variants, study.traits, study.covariates = None, given[["y"]], given.drop(columns="y")
    study.positions = pd.DataFrame({"trait": ["y"], "chrom": 1, "start": 1, "end": 1})
    net = {"screen": 150, "folds": folder / "folds.tsv"}
    row = study.cis(
        min_maf=0, max_missing=1, features=["geometry", "he", "elastic_net"], elastic_net=net
    ).iloc[0]
    expected = table(folder / "expected_features.tsv").set_index("feature")["value"]
    expected = expected.drop(["he_se", "he_pvalue"])  # which take pairs for independent
    names = {
        "r2_oof": "en_r2",
        "rho2_oof": "en_rho2",
        "covariance_ratio_oof": "en_covariance_ratio",
    }
    names |= {"score_variance_ratio_oof": "en_variance_ratio"}
    names |= {
        "calibration_slope_oof": "en_calibration_slope",
        "mean_nonzero_snps": "en_mean_nonzero",
    }
    expected = expected.rename(names | {"mean_fold_score_variance_ratio": "en_fold_variance_ratio"})
    for name, value in expected.items():  # the table has seven digits
        assert row[name] == pytest.approx(
            value, **{"abs": 5e-3} if "en_" in name else {"rel": 1e-7}
        )

    x, design = study.genotypes.T.copy(), np.column_stack([np.ones(90), study.covariates])
    kinship = Kinship(np.nan_to_num(x - np.nanmean(x, axis=1, keepdims=True)))
    y = given["y"].to_numpy() - design @ np.linalg.lstsq(design, given["y"])[0]
    found = {"he_h2": kinship.slope(y[None]), "p_eff": kinship.p_eff, "ld_metric": ld_metric(x)}
    for name, value in found.items():
        assert value == pytest.approx(expected[name], abs=1e-9)
    folds = table(folder / "folds.tsv").filter(like="inner").to_numpy().T
    [fit] = cross_fit(
        [Unit(x, given["y"].to_numpy(), design.T[1:], folds, 150)], solver("compiled")
    )
    splits, predictions = (
        table(folder / f"expected_{name}.tsv") for name in ("splits", "predictions")
    )
    assert [model.alpha for model in fit.models] == splits["alpha"].tolist()
    np.testing.assert_allclose([model.penalty for model in fit.models], splits["lambda"], rtol=1e-8)
    np.testing.assert_allclose(fit.adjusted, predictions["adjusted_phenotype"], atol=1e-9)
    np.testing.assert_allclose(fit.predicted, predictions["oof_prediction"], atol=0.05)


@pytest.mark.parametrize("kind", ["compiled", "torch"])
@settings(max_examples=10)
@given(st.integers(0, 99), st.integers(12, 40), st.sampled_from([1, 3, 17, 60, 503]))
def test_every_step_meets_the_conditions_of_the_optimum(kind, seed, samples, variants):
    random = np.random.default_rng(seed)
    x, subset = linked_genotypes(random, samples, variants).T.copy(), np.arange(samples) > 2
    y = 5 + 3 * random.normal(size=samples) + x[0]
    [[paths]] = solver(kind, tight=True).solve([Problem(x, y, subset[None], (30, 30, 30), True)])
    centred, deviation = x - x[:, subset].mean(axis=1, keepdims=True), x[:, subset].std(axis=1)
    for alpha, path in zip(ALPHAS, paths, strict=True):
        weights = np.zeros((len(path.lambdas), variants))
        weights[:, path.variants] = path.weights
        fitted = y[subset].mean() + weights @ centred
        np.testing.assert_allclose(path.predictions, fitted[:, ~subset], atol=1e-9)
        gradient = (
            (y - fitted)[:, subset] @ centred[:, subset].T / subset.sum() / deviation.clip(1e-9)
        )
        ridge = (1 - alpha) * weights * deviation / y[subset].std()
        pull = (gradient / path.lambdas[:, None] - ridge) / alpha
        np.testing.assert_allclose(pull[weights != 0], np.sign(weights[weights != 0]), atol=1e-3)
        assert np.abs(pull).max() <= 1 + 1e-3


def unit(seed, samples=40, variants=30):
    random = np.random.default_rng(seed)
    x = linked_genotypes(random, samples, variants).T.copy()
    y = 2 * x[3] + random.normal(size=samples)
    x[random.random(x.shape) < 0.03] = np.nan
    return Unit(x, y, random.normal(size=(2, samples)), draw_folds(1, str(seed), samples), 20)


@pytest.mark.parametrize("screen", [20, 30], ids=["gram", "donors"])
def test_every_build_gives_the_same_bits(screen):
    solver("compiled")
    builds, one = library.usable().values(), replace(unit(0), screen=screen)
    found = [cross_fit([one], compiled_solver(build))[0].predicted for build in builds]
    assert all(np.array_equal(one, found[0]) for one in found)


def test_a_batch_changes_no_fit_and_both_solvers_agree():
    units = [
        replace(one, folds=one.folds[[0, 1, 2, 3, 4, 10]], screen=40)
        for one in (unit(1, 30, 60), unit(2, 36, 45))
    ]
    together, [alone] = (cross_fit(some, solver("torch"), 99) for some in (units, units[1:]))
    np.testing.assert_allclose(alone.predicted, together[1].predicted, atol=1e-10)
    for ours, compiled in zip(together, cross_fit(units, solver("compiled")), strict=True):
        assert ours.features()["en_r2"] == pytest.approx(compiled.features()["en_r2"], abs=5e-3)
        assert ours.features()["en_mean_nonzero"] > 1


def test_a_shard_without_the_compiled_kernels_fits_in_batches(tmp_path, monkeypatch):
    study = Molecular(tmp_path, samples=40, traits=2)
    study.traits.loc[:2, "y1"] = np.nan
    halves = [np.where(np.arange(40) % 2 == n, 0, 1 + np.arange(40) % 3) for n in (0, 1)]
    folds = study.table("folds.tsv", pd.DataFrame(halves).T.add_prefix("inner"))
    settings = {"features": "elastic_net", "elastic_net": {"screen": 3, "folds": folds}}
    expected = study.cis(**settings)["en_r2"]
    monkeypatch.setenv("MANYGWAS_KERNELS", "torch")
    np.testing.assert_allclose(study.cis(**settings)["en_r2"], expected, atol=5e-3)


@pytest.mark.parametrize("screen", [20, 30], ids=["gram", "donors"])
def test_nothing_is_learned_from_held_out_donors(screen):
    one = replace(unit(3), screen=screen)
    held, x, y = one.folds[0] == 0, one.dosages.copy(), one.y.copy()
    x[:, held], y[held] = 2 - x[:, held], 50 - y[held]
    changed = replace(one, dosages=x, y=y, design=np.where(held, 9, one.design))
    first, second = (fit.models[0] for fit in cross_fit([one, changed], solver("compiled")))
    assert len(first.weights) and first.penalty == second.penalty
    np.testing.assert_array_equal(first.weights, second.weights)


@pytest.mark.parametrize("noise", [1, 0.01])
def test_skipping_the_end_of_a_deep_grid_changes_no_model(monkeypatch, noise):
    one = unit(4, samples=300, variants=120)
    y, folds = np.nan_to_num(one.dosages[3]) + noise * one.y, one.folds[[0, 1, 2, 3, 4]]
    one = replace(one, y=y, folds=folds, screen=120)
    [quick] = cross_fit([one], solver("compiled"))
    monkeypatch.setattr("manygwas.analyses.cis.gram_split.USELESS", np.inf)
    [whole] = cross_fit([one], solver("compiled"))
    np.testing.assert_allclose(quick.predicted, whole.predicted, atol=1e-12)


def gram_paths(x, y):
    single = (x := x - x.mean(axis=1, keepdims=True).round()).astype(np.float32)
    sums = x.sum(axis=1), np.square(x).sum(axis=1), x @ y, single @ single.T
    return GramPaths(Moments(len(y), y.sum(), y @ y, *sums))


@pytest.mark.parametrize("kind", ["compiled", "torch"])
@pytest.mark.parametrize("variants", [1, 8, 43])
def test_a_resumed_gram_path_meets_the_conditions_of_the_optimum(kind, variants):
    random = np.random.default_rng(variants)
    x = linked_genotypes(random, 100, variants).T.copy()
    paths = gram_paths(x, y := 5 + 3 * random.normal(size=100) + x[0])
    for wanted in ([2, 1, 9], [30, 30, 30]):
        solver(kind, tight=True).extend([paths], np.array([wanted]))
    assert paths.steps.tolist() == [30] * 3
    for n, alpha in enumerate(ALPHAS):
        weights = paths.betas[n, :30] * paths.units
        errors = y - y.mean() - weights @ (x - x.mean(axis=1, keepdims=True))
        ridge = (1 - alpha) * weights * x.std(axis=1) / y.std()
        pull = (errors @ x.T / 100 / x.std(axis=1) / paths.penalties[n, :30, None] - ridge) / alpha
        np.testing.assert_allclose(pull[weights != 0], np.sign(weights[weights != 0]), atol=1e-3)
        assert np.abs(pull).max() <= 1 + 1e-3
        np.testing.assert_allclose(paths.explained[n, :30], 1 - errors.var(1) / y.var(), atol=1e-5)


def test_gram_paths_are_glmnets():
    folder = need_shared("reference/cis/glmnet_path")
    x, y = np.loadtxt(folder / "x.tsv.gz").T, table(folder / "y.tsv")["y"].to_numpy()
    steps, betas = table(folder / "path.tsv"), table(folder / "coefficients.tsv.gz")
    solver("compiled", tight=True).extend([paths := gram_paths(x, y)], np.full((1, 3), 40))
    for n, alpha in enumerate(ALPHAS):
        rows, theirs = betas[betas["alpha"] == alpha], np.zeros((100, len(x)))
        theirs[rows["step"] - 1, rows["snp"] - 1] = rows["beta_tight"]
        expected = steps[steps["alpha"] == alpha]["lambda"]
        np.testing.assert_allclose(paths.penalties[n], expected, rtol=1e-8)
        np.testing.assert_allclose(paths.betas[n, :40] * paths.units, theirs[:40], atol=1e-3)


@pytest.mark.parametrize(("dosages", "screen"), [(False, 24), (False, 12), (True, 24)])
def test_gram_matrices_give_the_fit_on_donors(monkeypatch, dosages, screen):
    one = unit(5, samples=150, variants=24)
    x, first = one.dosages, np.arange(150) == 0
    # Constant in an inner fold and an outer one, everywhere, and for want of calls.
    x[[0, 1, 2, 5]] = first, 2 - first, np.ones(150), np.where(first, 1, np.nan)
    if dosages:
        x[6:] += np.random.default_rng(0).uniform(-0.1, 0.1, x[6:].shape)
        x[:2] = 0.37 + 0.61 * x[:2]
    one = replace(one, y=one.y + 4 * first, folds=one.folds[[0, 1, 2, 3, 4, 10]], screen=screen)
    [ours] = cross_fit([one], solver("compiled", tight=True))
    monkeypatch.setattr("manygwas.analyses.cis.elastic_net.uses_gram", lambda *_: False)
    [theirs] = cross_fit([one], solver("compiled", tight=True))
    np.testing.assert_allclose(ours.predicted, theirs.predicted, atol=1e-4)
    assert ours.features() == pytest.approx(theirs.features(), abs=1e-4)
    for own, other in zip(ours.models, theirs.models, strict=True):
        assert own.variants.tolist() == sorted(other.variants, key=own.variants.tolist().index)
        assert np.sort(own.weights) == pytest.approx(np.sort(other.weights), abs=1e-4)


@pytest.mark.parametrize("constant", ["trait", "variants"])
def test_a_split_with_nothing_to_learn_predicts_its_mean(constant):
    one, first = unit(6), np.arange(40) == 0
    changed = {"y": 1.0 * first} if constant == "trait" else {"dosages": np.ones((3, 1)) * first}
    [fit] = cross_fit([replace(one, **changed)], solver("compiled"))
    assert fit.predicted[0] == pytest.approx(0, abs=1e-12) and np.isfinite(fit.predicted).all()


def test_with_many_donors_a_trait_has_the_same_fit_alone(tmp_path):
    study = Molecular(tmp_path, samples=330, traits=3)
    study.genotypes[::29, ::3] = study.traits.loc[:20, "y1"] = np.nan
    study.positions[["chrom", "start", "end"]] = study.positions.iloc[1, 1:].tolist()
    settings = {"features": "elastic_net", "permutations": 0, "window_bp": 10_000}
    together = study.cis(**settings, threads=2).filter(regex="^en_(r2|lambda|nonzero)")
    study.traits, study.positions = study.traits[["y1"]], study.positions[1:2]
    assert study.cis(**settings)[together.columns].equals(together.loc[["y1"]])
    assert together.loc["y1", "en_r2"] > 0.1
