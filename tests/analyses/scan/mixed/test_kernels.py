"""Properties of the relationship matrix, the solver and Firth's fit."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import log_ndtr

from families import projected_inverse, projected_solve, standardised
from manygwas.analyses.scan.mixed.fitting import Linear, linear_fits
from manygwas.compute.choice import for_relationship
from manygwas.genotypes.packed import pack
from manygwas.kernels import ridge
from manygwas.kernels.compiled import both_ways
from manygwas.kernels.firth import Firth
from manygwas.kernels.relationship import ROUGH, WHOLE, Dense, Streamed
from manygwas.kernels.rounded import InIntegers
from manygwas.kernels.saddlepoint import normal_deviate
from manygwas.kernels.solver import Space
from outside import absent, need_triton
from products import LIBRARIES

seeds = st.integers(0, 2**32)


def relationships(random, samples, variants):
    calls = random.integers(-1, 3, (variants, samples), dtype=np.int8)
    calls[:, :2] = 0, 2
    genotypes, chromosome = np.where(calls < 0, np.nan, calls).T, np.arange(variants) % 3
    frequency = torch.tensor(np.nanmean(genotypes, axis=0) / 2).float()
    z = {n: standardised(genotypes[:, chromosome != n]) for n in (WHOLE, 0, 1, 2)}
    matrices = {n: part @ part.T / part.shape[1] for n, part in z.items()}
    return Streamed(
        torch.tensor(pack(calls)), samples, frequency, torch.tensor(chromosome)
    ), matrices


@given(seeds, st.integers(2, 700), st.integers(3, 600))
def test_streamed_and_dense_products_are_k_whatever_the_workers(seed, samples, variants):
    random = np.random.default_rng(seed)
    streamed, matrices = relationships(random, samples, variants)
    vectors, left_out = torch.tensor(random.normal(size=(4, samples))), torch.tensor([*matrices])
    found, dense = streamed.times(vectors, left_out), Dense.of(streamed)
    for row, matrix in enumerate(matrices.values()):
        expected = matrix @ vectors[row].numpy()
        for product in (found[row], dense.times(vectors[[row]], left_out[[row]])[0]):
            assert_allclose(product, expected, atol=2e-5 * np.abs(expected).max())
    for relationship in (streamed, dense):
        assert_allclose(relationship.diagonal, matrices[WHOLE].diagonal(), rtol=1e-4, atol=1e-6)
    with ThreadPoolExecutor(3) as pool:
        assert torch.equal(replace(streamed, workers=pool.map).times(vectors, left_out), found)


def check_integers(streamed, matrices, sums, random):
    matrix = InIntegers.of(streamed, sums)
    vectors = random.normal(size=(9, streamed.samples)) * 10.0 ** random.integers(-9, 9, (9, 1))
    vectors[0, 0] *= 1000
    left_out, rough = torch.arange(9) % 4 - 1, torch.arange(9) % 3 == 2
    found = matrix.times(torch.tensor(vectors), left_out, rough)
    for row, vector in enumerate(vectors):
        expected = (own := matrices[int(left_out[row])]) @ vector
        scale = np.linalg.norm(own) * np.linalg.norm(vector) / len(own) ** 0.5
        error = np.linalg.norm(found[row].numpy() - expected) / max(scale, np.linalg.norm(expected))
        assert error < (2 * ROUGH if rough[row] else 2e-4)
    assert_allclose(matrix.diagonal, matrices[WHOLE].diagonal(), rtol=1e-5, atol=1e-6)
    return matrix, torch.tensor(vectors), found


@given(seeds, st.sampled_from([40, 255, 257, 2049]), st.sampled_from([30, 256, 300, 2049]))
@settings(max_examples=max(1, settings().max_examples // 4))
def test_integer_products_are_k_with_the_same_bits_in_any_company(seed, samples, variants):
    if not LIBRARIES:
        absent("needs a C compiler when the package is installed")
    given, results = relationships(np.random.default_rng(seed), samples, variants), []
    for library in LIBRARIES:
        sums = partial(both_ways.plane_sums, library)
        matrix, vectors, found = check_integers(*given, sums, np.random.default_rng(seed))
        with ThreadPoolExecutor(3) as pool:
            alone = replace(matrix, workers=pool.map).times(vectors[1:2], torch.tensor([0]))
        # So many are looked up in tables, in two panels.
        crowded = matrix.times(vectors.repeat(3, 1), torch.zeros(27, dtype=torch.int64))
        results += [found[1], alone[0], *crowded[1::9]]
    assert all(torch.equal(one, results[0]) for one in results)


@pytest.mark.parametrize("pairs", [1, 8])
def test_the_largest_factors_and_calls_overflow_nothing(pairs):
    calls = np.zeros((512, 2600), np.int8)
    signs = torch.tensor([[1.0], [-1.0]]).double().repeat(pairs, 1)
    plain = Streamed(torch.tensor(pack(calls)), 2600, torch.full((512,), 0.5), torch.arange(512))
    for library in LIBRARIES:
        matrix = InIntegers.of(plain, partial(both_ways.plane_sums, library))
        found = matrix.times(signs.expand(-1, 2600), torch.tensor([WHOLE, 7] * pairs))
        assert_allclose(found, 2 * 2600 * signs.expand(-1, 2600), rtol=1e-6)


def test_the_triton_product_is_k_when_calls_arrive_in_runs(monkeypatch):
    need_triton()
    from manygwas.kernels.fused import both_ways as fused

    monkeypatch.setattr(fused, "RUN_BYTES", 1)
    random = np.random.default_rng(0)
    check_integers(*relationships(random, 261, 300), fused.plane_sums, random)


@cache
def hard_calls():
    """With more samples than variants, LD, ancestry, relatives, rare variants, missing calls and
    one large effect. Also gives K without each of two chromosomes."""
    random = np.random.default_rng(1)
    frequency = np.geomspace(0.02, 0.5, 600)[random.permutation(600), None]
    frequency = frequency * np.where(np.arange(900) < 750, 1, random.uniform(0.2, 1.8, (600, 1)))
    calls = random.binomial(2, frequency, (600, 900)).astype(np.int8)
    for row in (row for row in range(600) if row % 8):
        calls[row] = np.where(random.random(900) < 0.8, calls[row - 1], calls[row])
    calls[::2, :300], chromosome = calls[::2, 300:600], np.arange(600) // 100
    calls[random.random(calls.shape) < 0.03] = -1
    genotypes = np.where(calls < 0, np.nan, calls).T
    z, design = standardised(genotypes), np.column_stack([np.ones(900), random.random(900)])
    y = z @ random.normal(size=600) / 30 + z[:, 0] + random.normal(size=(2, 900))
    y[1, ::9] = np.nan
    matrices = {n: (own := z[:, chromosome != n]) @ own.T / 500 for n in (0, 4)}
    return calls, genotypes, chromosome, design, y, matrices


@pytest.mark.parametrize("linkage_values", [0, 10**9])
@pytest.mark.parametrize(("share", "scale"), [(0, 1), (0.3, 1e-25), (0.7, 1e25), (0.99, 1)])
def test_rough_products_from_a_near_start_give_the_dense_fit(
    share, scale, linkage_values, monkeypatch
):
    monkeypatch.setattr(ridge, "LD_VALUES", linkage_values)
    calls, genotypes, chromosome, design, y, matrices = hard_calls()
    y = scale * y
    arrays = map(torch.tensor, (np.nanmean(genotypes, 0, np.float32) / 2, chromosome))
    matrix = for_relationship(Streamed(torch.tensor(pack(calls)), 900, *arrays))
    space = Space(torch.tensor(np.linalg.qr(design)[0].T), matrix, 3)
    whole = Linear(space, torch.tensor(y), torch.full((2,), share, dtype=torch.float64))
    for fit in linear_fits(whole, [0, 4], torch.zeros(2, 0, 900)):
        assert fit.values["converged"].all()
        for trait, scores in zip(y, fit.scores.numpy(), strict=True):
            own = matrices[fit.left_out][present := ~np.isnan(trait)][:, present]
            variance = share * own + (1 - share) * np.eye(len(own))
            expected = projected_solve(variance, design[present], trait[present])
            assert np.linalg.norm(scores[present] - expected) < 1e-3 * np.linalg.norm(expected)


@given(seeds, st.integers(20, 90), st.integers(1, 7), st.floats(0.01, 10))
def test_solves_forms_and_traces_are_those_of_the_dense_p(seed, samples, width, genetic):
    random = np.random.default_rng(seed)
    streamed, matrices = relationships(random, samples, 60)
    design = np.column_stack([np.ones(samples), random.normal(size=(samples, 2))])
    weights = random.uniform(1e-3, 1, (3, samples)) * (
        random.random((3, samples)) < [[1], [0.9], [0.7]]
    )
    space = Space(torch.tensor(np.linalg.qr(design)[0].T), streamed, width)
    ones, vectors = (
        torch.ones(3, dtype=torch.float64),
        torch.tensor(random.normal(size=(3, samples))),
    )
    systems = space.systems(torch.tensor(weights), ones, genetic * ones)
    solution, converged = systems.solve(vectors * systems.roots, 1e-6)
    probes = torch.eye(samples) * samples**0.5
    systems = replace(systems, space=replace(space, width=12 * width))  # for so many probes
    form, traces = systems.forms_and_traces(vectors * systems.roots, probes, torch.tensor([0]))
    assert converged.all()
    for model, present in enumerate(weights > 0):
        matrix, v = matrices[WHOLE][present][:, present], vectors[model, present].numpy()
        p = projected_inverse(
            np.diag(1 / weights[model, present]) + genetic * matrix, design[present]
        )
        assert_allclose((solution * systems.roots)[model, present], p @ v, atol=1e-4)
        assert_allclose(form.total(lambda x: 1 / (1 + genetic * x))[model], v @ p @ v, rtol=1e-4)
        if model == 0:
            assert_allclose(
                traces.total(lambda x: x / (1 + genetic * x)), (p * matrix).sum(), rtol=1e-4
            )


@given(st.floats(1e-3, 3000))
def test_the_normal_deviate_undoes_the_tail(z):
    log_p = torch.tensor([log_ndtr(-z) + np.log(2)])
    assert float(normal_deviate(log_p)) == pytest.approx(z, rel=1e-9)


@given(*[st.integers(0, 40)] * 4)
def test_firths_estimate_of_a_table_adds_a_half_to_each_cell(a, b, c, d):
    counts = [a + (a + b == 0), b, c + (c + d == 0), d]
    carrier, cases = (
        torch.tensor(np.repeat(x, counts))[None] for x in ([1.0, 1, 0, 0], [1.0, 0, 1, 0])
    )
    fits = Firth(torch.stack([torch.ones_like(cases), carrier], 1), 0 * cases, cases)
    expected = np.log(np.add(counts, 0.5)) @ [1, -1, -1, 1]
    assert float(fits.estimates()[0, 1]) == pytest.approx(expected, abs=1e-5)
