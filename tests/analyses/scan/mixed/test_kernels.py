"""Properties of the relationship matrix, the solver and the saddlepoint."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import expit, log_ndtr

from families import projected_inverse, saddlepoint_p, standardised
from manygwas.genotypes.packed import pack
from manygwas.kernels.firth import Firth
from manygwas.kernels.relationship import WHOLE, Dense, Streamed
from manygwas.kernels.saddlepoint import ROUNDING, Scores, normal_deviate
from manygwas.kernels.solver import Space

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
    form = systems.spectra(1, lambda models, _: vectors[models] * systems.roots[models])
    traces = systems[:1].traces(torch.eye(samples) * samples**0.5)
    assert converged.all()
    for model, present in enumerate(weights > 0):
        matrix, v = matrices[WHOLE][present][:, present], vectors[model, present].numpy()
        p = projected_inverse(
            np.diag(1 / weights[model, present]) + genetic * matrix, design[present]
        )
        assert_allclose((solution * systems.roots)[model, present], p @ v, atol=1e-4)
        assert_allclose(form.total(lambda x: 1 / (1 + genetic * x))[model, 0], v @ p @ v, rtol=1e-4)
        if model == 0:
            assert_allclose(
                traces.total(lambda x: x / (1 + genetic * x)), (p * matrix).sum(), rtol=1e-4
            )


@given(seeds, st.integers(5, 3000), st.floats(-7, 1), st.floats(2, 12), st.sampled_from([0, 0.3]))
def test_the_saddlepoint_is_that_of_a_plain_solver_in_any_batch(seed, samples, level, z, rest):
    random = np.random.default_rng(seed)
    risks = expit(level + random.normal(size=(5, samples)))
    genotypes = random.binomial(2, 0.3, (5, samples)) - random.normal(0.6, 0.02, (5, samples))
    own = (risks * (1 - risks) * genotypes**2).sum(axis=1)
    cuts = z * np.sqrt(own * (1 + rest))
    given = [torch.tensor(x) for x in (genotypes, risks, own * (1 + rest), cuts)]
    found = Scores.of(*given).tails(given[3])[0]
    for row in range(5):
        alone = Scores.of(*(x[[row]] for x in given)).tails(given[3][[row]])[0]
        np.testing.assert_array_equal(alone, found[[row]])
        normal = max(rest * own[row], (ROUNDING * cuts[row]) ** 2)
        p = saddlepoint_p(cuts[row], genotypes[row], risks[row], normal)
        if p > 1e-300:
            assert float(found[row]) == pytest.approx(np.log(p), rel=1e-4, abs=1e-4)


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
