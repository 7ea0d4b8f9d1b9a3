"""The corrections from a block's own codes, in torch and in each build of the compiled kernels."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

from families import saddlepoint_p
from manygwas.analyses.scan.mixed.compiled_terms import CompiledTerms
from manygwas.analyses.scan.mixed.terms import CARRIER, CARRIERS, CUMULANTS, Chosen, Terms
from manygwas.genotypes.packed import PackedBlock, pack
from manygwas.genotypes.source import FLOAT_UNIT, Block
from manygwas.kernels.compiled.binary import CompiledFirth, CompiledListed
from manygwas.kernels.firth import Firth
from manygwas.kernels.saddlepoint import ROUNDING, Listed, Scores, cumulants_of, is_far
from products import LIBRARIES

seeds = st.integers(0, 2**32)


def any_block(random, samples, unit):
    """Rare and common variants of either allele, and their dosages. No unit means a .bed."""
    frequency = np.array([[0.002], [0.05], [0.4], [0.7], [0.998]])
    codes = random.binomial(2, frequency, (5, samples)) * (unit or 1)
    unsure = random.random(codes.shape) < 0.05
    codes[unsure] = random.integers(2 * (unit or 1) + 1, size=unsure.sum())
    codes[random.random(codes.shape) < 0.02] = -1
    dosages = np.where(codes < 0, np.nan, codes / (unit or 1))
    if unit is None:
        positions = np.sort(random.choice(samples + random.choice([0, 9]), samples, replace=False))
        calls = np.ones((5, samples + 9), np.int8)
        calls[:, positions] = codes
        return PackedBlock(pack(calls), positions), dosages
    block = Block.empty(5, samples, unit)
    block.padded[:, :samples] = codes.astype(block.padded.dtype)
    return block, dosages


@given(
    seeds,
    st.sampled_from([7, 1024, 1033]) | st.integers(7, 2500),
    st.sampled_from([None, 1, 255, 2**14, FLOAT_UNIT]),
    st.integers(1, 4),
)
def test_sums_and_lists_are_those_of_the_plain_terms_in_any_batch(seed, samples, unit, size):
    random = np.random.default_rng(seed)
    block, dosages = any_block(random, samples, unit)
    fitted, other = expit(random.normal(-2, 2, (2, 2, samples))) * (random.random(samples) < 0.9)
    frame = random.normal(size=(size, samples))
    frame /= np.linalg.norm(frame, axis=0).max()
    traits, columns = np.tile([0, 1], 5), np.repeat(np.arange(5), 2)
    mean = np.array([0.01, 0.1, 0.8, 1.4, 1.99])[columns]
    coefficients, whole = random.normal(0, 0.1, (10, size)), random.random(10) < 0.3
    chosen = Chosen(*map(torch.tensor, (traits, columns, mean, coefficients, whole)))

    minor = np.where(mean[:, None] > 1, 2 - dosages[columns], dosages[columns])
    carriers = ~(minor < CARRIER) & (fitted[traits] > 0)
    kept = np.where(whole[:, None], fitted[traits] > 0, carriers)
    g = (np.nan_to_num(dosages[columns] - mean[:, None]) - coefficients @ frame) * kept
    p, q = other[traits], 1 - other[traits]
    second, third, fourth = (p * q**k + q * (-p) ** k for k in (2, 3, 4))
    moments = fitted[traits] * (1 - fitted[traits]), second, third, fourth - 3 * second**2
    expected = [carriers.sum(1), np.abs(g).max(1)]
    expected += [(m * g**k).sum(1) for m, k in zip(moments, (2, 2, 3, 4), strict=True)]

    null = torch.tensor(fitted), torch.tensor(frame), torch.eye(size).expand(2, -1, -1)
    found = []
    for terms in (Terms(*null), *(CompiledTerms(*null, library) for library in LIBRARIES)):
        risks = terms.prepared(torch.tensor(other))
        found.append(sums := terms.summed(block, chosen, risks))
        assert_allclose(sums[:, :6].T, expected, rtol=1e-4, atol=1e-4)
        assert_allclose(sums[:, CUMULANTS], found[0][:, CUMULANTS], rtol=1e-4, atol=1e-3)
        assert_array_equal(terms.summed(block, chosen[3:4], risks), sums[3:4])
        [(_, listed)] = terms.listed(block, chosen, risks, sums[:, CARRIERS])
        seen = []
        for tests, *arrays in listed.by_width():
            seen += tests.tolist()
            for values, plain in zip(arrays, (g, p), strict=True):
                for test, row in zip(tests, values, strict=True):
                    own = plain[test, kept[test]]
                    assert_allclose(row, np.pad(own, (0, len(row) - len(own))), atol=1e-6)
                    assert row[-1] == 0
        assert sorted(seen) == list(range(10))
    assert all(torch.equal(one, found[1]) for one in found[2:])


def log_tails(genotypes, risks, rest, cut, library, cases=None):
    cumulants = cumulants_of(genotypes, risks)
    listed = Listed.of(genotypes, risks)
    if library:
        listed = CompiledListed(
            listed.chunks, listed.genotypes.float(), listed.risks.float(), library
        )
    exact = Scores.by_terms(listed, cumulants[:, 0], rest, cut).tails(cut, cases)[0]
    if (far := is_far(genotypes.abs().amax(1), cumulants[:, 0] + rest, cut)).all():
        return exact
    return exact.where(far, Scores.by_series(cumulants, rest).tails(cut, cases)[0])


@given(seeds, st.integers(5, 3000), st.floats(-7, 1), st.floats(2, 12), st.sampled_from([0, 0.3]))
def test_the_saddlepoint_is_that_of_a_plain_solver_in_any_batch(seed, samples, level, z, rest):
    random = np.random.default_rng(seed)
    risks = expit(level + random.normal(size=(3, samples)))
    genotypes = random.binomial(2, 0.3, (3, samples)) - random.normal(0.6, 0.02, (3, samples))
    genotypes, risks = (x.astype(np.float32).astype(float) for x in (genotypes, risks))
    own = (risks * (1 - risks) * genotypes**2).sum(axis=1)
    cuts = z * np.sqrt(own * (1 + rest))
    given = [torch.tensor(x) for x in (genotypes, risks, own * rest, cuts)]
    found = [log_tails(*given, library) for library in (None, *LIBRARIES)]
    assert all(torch.equal(one, found[1]) for one in found[2:])
    for library, log_p in zip((None, *LIBRARIES[:1]), found, strict=False):
        assert_array_equal(log_tails(*(x[1:2] for x in given), library), log_p[1:2])
    cases = torch.tensor(np.array([(risks * (1 - risks)).sum(axis=1), 1 - 2 * risks.mean(axis=1)]))
    plain, *compiled = (log_tails(*given, library, cases) for library in (None, *LIBRARIES[:1]))
    assert all(torch.allclose(log_p, plain, rtol=1e-4) for log_p in compiled)
    for row in range(3):
        normal = max(rest * own[row], (ROUNDING * cuts[row]) ** 2)
        p = saddlepoint_p(cuts[row], genotypes[row], risks[row], normal)
        for log_p in found if p > 1e-300 else ():
            assert float(log_p[row]) == pytest.approx(np.log(p), rel=1e-4, abs=1e-4)


@given(seeds, st.integers(30, 400), st.integers(1, 3))
def test_the_compiled_firth_fits_are_torchs(seed, samples, terms):
    random = np.random.default_rng(seed)
    design = random.uniform(-1, 1, (2, terms, samples)) * (random.random(samples) < 0.9)
    offsets = random.normal(-1, 2, (2, samples))
    cases = 1.0 * (random.random(offsets.shape) < expit(offsets + design[:, 0]))
    given = [torch.tensor(x) for x in (design, offsets, cases)]
    expected = (plain := Firth(*given)).estimates()
    for fits in (CompiledFirth(*given, library) for library in LIBRARIES):
        assert_allclose(fits.estimates(), expected, atol=1e-6, equal_nan=False)
        assert_allclose(fits.information(expected), plain.information(expected), atol=1e-9)
