"""The sweep and its r2, against plain versions."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from manygwas.analyses.loci.clumping import Hits, clump
from manygwas.analyses.loci.linkage import HardCalls
from manygwas.genotypes.source import encode_dosages


class Matrix:
    """Refuses a pair that was asked for before, and a variant that was released."""

    def __init__(self, values):
        self.values, self.first, self.asked = values, 0, set()

    def r2(self, variant, others):
        pairs = {(variant, other) for other in others.tolist()}
        assert min(variant, *others) >= self.first and not pairs & self.asked
        self.asked |= pairs
        return self.values[variant, others]

    def release_before(self, variant):
        self.first = variant


@given(st.integers(0, 2**32), st.integers(0, 40), st.floats(0.05, 1))
def test_clumps_and_loci_are_those_of_the_plain_rules(seed, window, least):
    random = np.random.default_rng(seed)
    pos = np.sort(random.integers(0, 400, 50))
    r2 = np.triu(random.random((50, 50)) ** 4)
    r2 += r2.T
    is_hit = random.random((4, 50)) < 0.2
    is_hit[random.integers(4, size=50), np.arange(50)] = True
    trait, variant = np.nonzero(is_hit)
    strength = 500.0 * random.integers(1, 20, len(trait))  # with ties

    def linked(one, other):
        return abs(pos[one] - pos[other]) <= window and r2[one, other] >= least

    owner = {}
    for hit in sorted(range(len(trait)), key=lambda hit: -strength[hit]):
        earlier = (n for n, index in owner.items() if n == index and trait[n] == trait[hit])
        owner[hit] = next((n for n in earlier if linked(variant[n], variant[hit])), hit)
    ties = [(variant[hit], variant[index]) for hit, index in owner.items()]
    ties += [pair for pair in combinations({index for _, index in ties}, 2) if linked(*pair)]
    locus = [0]
    for n in range(1, 50):
        joined = pos[n] == pos[n - 1] or any(min(tie) < n <= max(tie) for tie in ties)
        locus.append(locus[-1] + (not joined))

    found = clump(Hits(variant, trait, strength), pos, Matrix(r2), least, window)
    assert dict(enumerate(found.owner.tolist())) == owner
    assert found.locus.tolist() == locus


def haplotype_r2(one, other):
    measure = HardCalls(np.zeros(len(one), bool))
    block = encode_dosages(np.array([one, other], float), "calls", np.arange(2))
    planes = measure.encode(block, slice(None))
    return measure.r2(measure.sums(planes[0], planes[1:]))[0]


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        ([0, 1, 1, 2], [2, 1, 1, 0], 1),
        ([1, 1, 1, 1], [1, 1, 1, 1], 1),
        ([0, 0, 2, 2], [0, 2, 0, 2], 0),
        ([0, 0, 1, 1], [0, 0, 1, 0], 3 / 7),  # the correlation's square is 1/3
        ([0, 0, 0, 2], [0, 1, 2, np.nan], 0),
        ([0, 1, np.nan, np.nan], [np.nan, np.nan, 1, 2], 0),
    ],
)
def test_r2_of_hard_calls(one, other, expected):
    assert haplotype_r2(one, other) == pytest.approx(expected, abs=1e-12)
