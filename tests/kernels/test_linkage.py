"""The difference product gives the dense one's integers, whatever parents and routes it takes."""

from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import emulation
from manygwas.compute.backend import Backend
from manygwas.compute.choice import check_bits
from manygwas.genotypes.packed import pack
from manygwas.kernels import linkage
from manygwas.kernels.compiled import linked
from manygwas.kernels.compiled.linked import LinkedProduct
from manygwas.kernels.compiled.planes import CompiledProduct
from outside import absent
from products import LIBRARIES

CPU, SEEDS = torch.device("cpu"), st.integers(0, 2**32)
SAMPLES = st.sampled_from([1, 3, 63, 255, 1024, 1025, 2050]) | st.integers(1, 2300)
BREAKEVENS = st.sampled_from([0, 0.02, 0.3, 1])  # from all dense to none


@pytest.fixture(autouse=True)
def dense_for_even_one_variant(monkeypatch):
    if not LIBRARIES:
        absent("needs a C compiler when the package is installed")
    monkeypatch.setattr(linked, "DENSE_START", 0)


def in_linkage(random, variants, samples, missing=0.0):
    """Sums of a few founders' haplotypes, with some calls wrong and some alleles flipped."""
    founders = random.integers(6, size=(2, samples))
    calls = (random.random((variants, 6)) < 0.3)[:, founders].sum(axis=1)
    calls = np.where(
        random.random(calls.shape) < 0.002, random.integers(3, size=calls.shape), calls
    )
    calls = np.where(random.random((variants, 1)) < 0.3, 2 - calls, calls)
    gaps = random.random(calls.shape) < missing * random.integers(2, size=(variants, 1))
    return np.where(gaps, -1, calls).astype(np.int8)


def any_links(random, variants, parents):
    earlier = (random.random((variants, parents)) * np.arange(variants)[:, None]).astype(int) + 1
    signs = np.where(random.random(earlier.shape) < random.random((variants, 1)), 1, -1)
    used = np.arange(parents) < random.integers(parents + 1, size=(variants, 1))
    used[0] = False
    constants = random.integers(-13, 15, variants)
    return np.column_stack([constants, earlier * signs * used]).astype(np.int32)


def any_weights(random, rows, samples, bits, outliers):
    weights = random.integers(-(2**bits), 2**bits, (rows, samples))
    far = random.random(weights.shape) < outliers
    weights[far] = random.integers(-(2**30), 2**30, far.sum())
    return weights


def with_links(planes, links, random):
    vars(planes)["links"] = links, random.random(len(links)) / 2


def check_product(library, seed, rows, samples, breakeven, unit, bits, outliers):
    random, product = np.random.default_rng(seed), LinkedProduct(library, breakeven)
    codes = calls = in_linkage(random, 30, samples, 0.03)
    if unit > 1:
        unsure = random.random(calls.shape) < random.choice([0, 0.05, 1], (30, 1))
        codes = np.where(
            unsure, random.integers(2 * unit + 1, size=calls.shape), unit * calls.astype(int)
        )
        codes[calls < 0] = -1
    genotypes = product.genotypes(torch.from_numpy(codes.astype("i2" if unit > 1 else "i1")), unit)
    links = any_links(random, 30, library.most_parents)
    with_links(genotypes.called.nearest if unit > 1 else genotypes.called, links, random)
    weights = any_weights(random, rows, samples, bits, outliers if unit < 2**14 else 0)
    prepared = product.weights(torch.from_numpy(weights).int(), 2)
    for most in (0, rows) if unit > 1 else (0,):
        with mock.patch.object(linked, "DIRECT_ROWS", most):
            assert np.array_equal(genotypes.called.times(prepared), weights @ codes.clip(0).T)
    if genotypes.missing:
        gaps = codes[genotypes.incomplete.numpy()] < 0
        with_links(genotypes.missing, any_links(random, len(gaps), library.most_parents), random)
        assert np.array_equal(genotypes.missing.times(prepared), weights @ gaps.T)
    plain = linkage.multiply(*map(torch.from_numpy, (weights, calls.clip(0), links.astype(int))))
    assert np.array_equal(plain, weights @ calls.clip(0).T)


@given(
    seed=SEEDS,
    rows=st.sampled_from([1, 17, 40, 70, 140]),
    samples=SAMPLES,
    breakeven=BREAKEVENS,
    unit=st.sampled_from([1, 1, 255, 2**14]),
    bits=st.sampled_from([7, 15, 23]),
    outliers=st.sampled_from([0, 0.001, 0.03]),
)
def test_any_parents_give_the_dense_sums(seed, rows, samples, breakeven, unit, bits, outliers):
    for library in LIBRARIES:
        check_product(library, seed, rows, samples, breakeven, unit, bits, outliers)


@given(SEEDS, SAMPLES, st.sampled_from([1, 8, 13, 40]), BREAKEVENS, st.booleans())
def test_sums_over_sets_and_of_squares(seed, samples, rows, breakeven, chosen):
    random = np.random.default_rng(seed)
    calls, shared = in_linkage(random, 30, samples), random.random(6) < 0.8
    masks = random.random((6, samples)) < random.choice([0, 0.05, 0.9], (6, 1))
    weights = random.choice(
        [-(2**23) + 2**16, 2**23 - 2**16, 77], (7, rows, samples), p=[0.05, 0.9, 0.05]
    )
    weights = np.where(shared[:, None, None], weights[6], weights[:6]).astype(np.int32)
    sets = [
        (torch.from_numpy(np.flatnonzero(m)), torch.from_numpy(w[:, m]))
        for m, w in zip(masks, weights, strict=True)
    ]
    for library in LIBRARIES:
        backend = Backend(CPU, product := LinkedProduct(library, breakeven))
        genotypes = product.unpacked(torch.from_numpy(pack(calls)), torch.arange(samples))
        if not chosen:
            with_links(genotypes.called, any_links(random, 30, library.most_parents), random)
        total = torch.ones(6, rows, 30, dtype=torch.float64)
        genotypes.called.add_sets(backend.sets(sets, 3, shared, samples), total)
        assert np.array_equal(total, 1 + (weights * masks[:, None]) @ calls.T.astype(int))
        marks = backend.weights(masks.view(np.int8), 1)
        squares = genotypes.squares(marks, genotypes.called.times(marks))
        assert np.array_equal(squares, masks @ np.square(calls.T, dtype=int))


@given(SEEDS, SAMPLES, st.sampled_from([1, 4, 13]), st.sampled_from([3, 255, 2**14, 32767]))
def test_dosages_and_their_squares_straight_from_the_codes(seed, samples, rows, unit):
    random = np.random.default_rng(seed)
    shares = random.choice([0, 0.01, 1], (variants := random.integers(1, 15), 1))
    codes = random.integers(-1, 2 * unit + 1, (variants, samples))
    codes = np.where(random.random(codes.shape) < shares, codes, 2 * unit * (codes[:, :1] % 2))
    weights = any_weights(random, rows, samples, random.choice([15, 23]), random.choice([0, 0.001]))
    called = codes.clip(0).T.astype(object)
    for library in LIBRARIES:
        product = LinkedProduct(library, 0.3, is_narrow=True)
        genotypes = product.genotypes(torch.from_numpy(codes.astype("i2")), unit)
        prepared = product.weights(torch.from_numpy(weights).int(), 2)
        sums = genotypes.called.whole.direct.times(prepared.pairs)
        assert np.array_equal(sums, weights @ called)
        assert torch.equal(genotypes.called.times(prepared), sums)
        errors = genotypes.squares(prepared, sums).numpy() - (weights @ called**2).astype(float)
        # Beyond 2^53 they round.
        assert (np.abs(errors) <= (np.abs(weights) @ called * unit // 2**50).astype(float)).all()


@pytest.mark.parametrize(("unit", "code"), [(1, 2), (255, 127), (2**14, 2**13), (32767, 16384)])
def test_sums_at_the_edge_of_overflow(unit, code):
    """Every sample is an entry of the largest size, of one sign, beyond the end of a segment."""
    samples, extremes = 300_000, [[-32768], [32767]]
    codes = torch.full((2, samples), code, dtype=torch.int8 if unit == 1 else torch.int16)
    for library in LIBRARIES:
        called = (product := LinkedProduct(library, 9)).genotypes(codes, unit).called
        links = np.array([[0] * 7, [-13] + [-1] * 6], np.int32)
        vars(called.nearest if unit > 1 else called)["links"] = links, np.zeros(2)
        found = called.times(product.weights(torch.tensor(extremes).int().expand(-1, samples), 2))
        assert np.array_equal(found, np.multiply(extremes, [code * samples] * 2))


def test_direct_sums_at_the_edge_of_overflow():
    samples, extremes = 300_000, [[-32768], [32767]]
    for library in LIBRARIES:
        product = LinkedProduct(library, 0.3)
        called = product.genotypes(torch.full((1, samples), 511, dtype=torch.int16), 256).called
        weights = product.weights(torch.tensor(extremes).int().expand(-1, samples), 2)
        found = called.whole.direct.times(weights.pairs)
        assert np.array_equal(found, np.multiply(extremes, 511 * samples))


def test_the_chosen_parents_leave_few_entries_and_know_how_many():
    calls = in_linkage(np.random.default_rng(1), 300, 5001)
    for library in LIBRARIES:
        planes = LinkedProduct(library, 1).genotypes(torch.from_numpy(calls), 1).called
        links, shares = planes.links
        left = linkage.remainders(torch.from_numpy(calls), torch.from_numpy(links).long()) != 0
        assert left[50:].float().mean() < 0.03 < 0.5 < (calls != 0).mean()
        np.testing.assert_allclose(shares, left.float().mean(1), atol=0.05)


@pytest.mark.parametrize("library", LIBRARIES, ids=lambda library: library.name)
def test_a_ragged_scan_has_the_bits_of_plain_torch(library):
    for product in (CompiledProduct(library), *(LinkedProduct(library, x) for x in (0.5, 2))):
        check_bits(Backend(CPU, product), True)


def test_the_build_for_arm(tmp_path):
    with emulation.arm(tmp_path) as library:
        for seed, unit in enumerate([1, 1, 255, 2**14]):
            check_product(library, seed, 37, 1300, 0.3, unit, 15 + 8 * (seed % 2), 0.01)
        for product in (CompiledProduct(library), LinkedProduct(library, 0.5)):
            check_bits(Backend(CPU, product), True)
        calls, kept = in_linkage(np.random.default_rng(0), 9, 300), np.arange(300) % 7 > 1
        found = product.unpacked(torch.from_numpy(pack(calls)), torch.arange(300)[kept])
        each = product.weights(torch.eye(kept.sum(), dtype=torch.int8), 1)
        assert np.array_equal(found.called.times(each).T, calls[:, kept])
