"""Kernels from exact sums to t, twins of ../linear.py as compute/sums.py applies it.

Each rounds where its twin rounds and nowhere else, so the order of the operations matters here.
"""

import triton
import triton.language as tl

from manygwas.kernels.fused.layout import LOW_MASK
from manygwas.kernels.fused.sets import ROWS, dosage_squares, set_sums
from manygwas.kernels.grids import COORDINATE_GRID, CORRELATION_GRID

# Adding one of these and taking it off again rounds to its grid.
SNAP_CORRELATION = tl.constexpr(1.5 * 2**52 * CORRELATION_GRID)
SNAP_COORDINATE = tl.constexpr(1.5 * 2**52 * COORDINATE_GRID)
NAN = tl.constexpr(0x7FF8 << 48)  # its bits


@triton.jit(
    do_not_specialize=["count", "levels", "missing_levels", "covariates", "unit", "has_haploid"]
)
def patterns(
    # The block. Its planes are by sample, and its sums are over the cohort.
    called_planes: tl.tensor,
    missing_plane: tl.tensor,
    called_sums: tl.tensor,  # (1 + covariates, height)
    missing_sums: tl.tensor,
    counts: tl.tensor,
    haploid: tl.tensor,  # (count, height): haploid calls
    # The panel, by pattern.
    listed: tl.tensor,
    limbs: tl.tensor,
    runs: tl.tensor,  # (count + 1,): where each set begins
    shares_basis: tl.tensor,
    samples: tl.tensor,
    basis_sums: tl.tensor,
    basis_step: tl.tensor,
    whitening: tl.tensor,
    min_unexplained: tl.tensor,
    members: tl.tensor,  # the traits in the order of their patterns
    member_starts: tl.tensor,
    leak: tl.tensor,  # (traits, covariates)
    # Results, each (count, height).
    exact: tl.tensor,  # mean, length, unexplained, the least of that, and eaf
    reported: tl.tensor,  # float32: info and genotype_ss
    outcomes: tl.tensor,  # the number of the first filter that failed, or TESTED
    leaked: tl.tensor,  # (traits, height)
    scratch: tl.tensor,  # (programs, 2 x size + 1, TILE)
    max_missing: tl.float64,
    min_mac: tl.float64,
    min_maf: tl.float64,
    min_info: tl.float64,
    min_variance: tl.float64,
    count: int,  # of patterns
    levels: int,
    missing_levels: int,
    covariates: int,
    unit: int,
    has_haploid: int,
    size: int,  # 1 + covariates, padded
    height: int,
    width: int,
    TESTED: tl.constexpr,
    BITS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Each program takes a pattern and a tile of variants at a time. What lies between its steps,
    ten times the size of the results, goes through a scratch area that stays in the cache."""
    lanes, tiles, plane = tl.arange(0, TILE), height // TILE, count * height
    own_called = scratch + tl.program_id(0) * (2 * size + 1) * TILE
    own_missing, own_squares = own_called + size * TILE, own_called + 2 * size * TILE
    for item in range(tl.program_id(0), count * tiles, tl.num_programs(0)):
        pattern, tile = item // tiles, item % tiles
        first, last = tl.load(runs + pattern), tl.load(runs + pattern + 1)
        sets = listed, limbs, first, last, size, height, width
        of_called = called_planes + tile * (TILE * BITS // 8), levels
        of_missing = missing_plane + tile * (TILE // 4), missing_levels
        set_sums(own_called, own_squares, *of_called, *sets, BITS, BITS == 2, TILE)
        set_sums(own_missing, own_squares, *of_missing, *sets, 2, False, TILE)
        tl.debug_barrier()

        variants, shares = tile * TILE + lanes, tl.load(shares_basis + pattern)
        if BITS == 2:
            low, high = tl.load(own_squares + lanes), 0.0
        else:
            low, high = dosage_squares(*of_called, *sets, TILE)
        low = low + shares * tl.load(counts + height + variants)
        high = high + shares * tl.load(counts + 2 * height + variants)
        squares = high * (LOW_MASK + 1) + low
        sums = own_called + lanes, called_sums + variants, shares, height, levels
        gaps = own_missing + lanes, missing_sums + variants, shares, height, missing_levels
        people, total = tl.load(samples + pattern), _row(*sums, 0, TILE)
        called = people - _row(*gaps, 0, TILE)

        divisor, spread = tl.where(called < 1, 1, called), called * squares - total * total
        centred_ss = tl.where(spread > 1e-12 * called * squares, spread, 0) / divisor
        mean, one_copy = total / divisor, tl.cast(unit, tl.float64)
        copies, dosage_ss = total / one_copy, centred_ss / (one_copy * one_copy)
        eaf, minor = copies / (2 * called), tl.minimum(copies, 2 * called - copies)
        at = pattern * height + variants
        weighted_calls = called + tl.load(haploid + at, has_haploid > 0, 0)
        info = dosage_ss / (2 * eaf * (1 - eaf) * weighted_calls)
        outcome = tl.where(info < min_info, 4, TESTED)
        outcome = tl.where(minor / (2 * called) < min_maf, 3, outcome)
        outcome = tl.where(minor < min_mac, 2, outcome)
        outcome = tl.where(centred_ss == 0, 1, outcome)
        outcome = tl.where((people - called) / people > max_missing, 0, outcome)
        nan = tl.full((), NAN, tl.int64).to(tl.float64, bitcast=True)
        length = tl.where(outcome == TESTED, tl.sqrt(centred_ss), nan)
        rounding = tl.where(min_variance > 0, min_variance * called / dosage_ss, 0)
        tl.store(exact + at, mean)
        tl.store(exact + plane + at, length)
        tl.store(exact + 3 * plane + at, tl.load(min_unexplained + pattern) + rounding)
        tl.store(exact + 4 * plane + at, eaf)
        tl.store(reported + at, info.to(tl.float32))
        tl.store(outcomes + at, outcome.to(tl.int8))

        # Correlations take the place of the called sums, and coordinates that of the missing.
        correlations, coordinates, basis = own_called + TILE, own_missing, pattern * covariates
        for row in range(covariates):
            weight_sums = tl.load(basis_sums + basis + row) - _row(*gaps, row + 1, TILE)
            along = _row(*sums, row + 1, TILE) - mean * weight_sums
            along = along * tl.load(basis_step + basis + row) / length
            tl.store(correlations + row * TILE + lanes, along + SNAP_CORRELATION - SNAP_CORRELATION)
        tl.debug_barrier()
        for top in range(0, covariates, ROWS):
            rows = (top + tl.arange(0, ROWS))[:, None]
            matrix = whitening + (basis + rows).to(tl.int64) * covariates
            found = _times(matrix, rows < covariates, correlations, covariates, TILE)
            found = found + SNAP_COORDINATE - SNAP_COORDINATE
            tl.store(coordinates + rows * TILE + lanes[None, :], found)
        tl.debug_barrier()
        unexplained = tl.full((TILE,), 1, tl.float64)
        for row in range(covariates):
            coordinate = tl.load(coordinates + row * TILE + lanes)
            unexplained -= coordinate * coordinate
        tl.store(exact + 2 * plane + at, unexplained)
        tl.store(reported + plane + at, (dosage_ss * unexplained).to(tl.float32))
        end = tl.load(member_starts + pattern + 1)
        for start in range(tl.load(member_starts + pattern), end, ROWS):
            real = (start + tl.arange(0, ROWS) < end)[:, None]
            traits = tl.load(members + start + tl.arange(0, ROWS)[:, None], real, 0)
            share = _times(leak + traits * covariates, real, coordinates, covariates, TILE)
            tl.store(leaked + traits * height + variants[None, :], share, real)
        tl.debug_barrier()


@triton.jit
def _row(
    own: tl.tensor,
    cohort: tl.tensor,
    shares: tl.tensor,
    height: int,
    levels: int,
    row: int,
    TILE: tl.constexpr,
) -> tl.tensor:
    """A pattern's sum is its set's, on top of the cohort's if it shares the cohort's basis."""
    return shares * tl.load(cohort + row * height, levels > 0, 0) + tl.load(own + row * TILE)


@triton.jit
def _times(
    rows: tl.tensor, real: tl.tensor, vectors: tl.tensor, count: int, TILE: tl.constexpr
) -> tl.tensor:
    """(ROWS, count) @ (count, TILE). Both are on grids, so nothing is rounded."""
    total = tl.zeros((ROWS, TILE), tl.float64)
    for step in range(count):
        vector = tl.load(vectors + step * TILE + tl.arange(0, TILE)[None, :])
        total = tl.fma(tl.load(rows + step, real, 0), vector, total)
    return total


@triton.jit(do_not_specialize=["traits", "has_gaps"])
def t_statistics(
    called: tl.tensor,  # (traits, height): sums of each trait over the called plane
    gaps: tl.tensor,  # and over the missing one
    leaked: tl.tensor,
    means: tl.tensor,  # these five are (patterns, height)
    lengths: tl.tensor,
    unexplained: tl.tensor,
    min_unexplained: tl.tensor,
    outcomes: tl.tensor,
    pattern: tl.tensor,  # these five are (traits,)
    totals: tl.tensor,
    trait_ss: tl.tensor,
    df: tl.tensor,
    min_residual_ss: tl.tensor,
    t: tl.tensor,  # (traits, height) float32
    doubtful: tl.tensor,
    traits: int,
    has_gaps: int,
    height: int,
    TESTED: tl.constexpr,
    TILE: tl.constexpr,
    TRAITS: tl.constexpr,
) -> None:
    variants = (tl.program_id(0) * TILE + tl.arange(0, TILE))[None, :]
    rows = (tl.program_id(1) * TRAITS + tl.arange(0, TRAITS))[:, None]
    real, rows = rows < traits, tl.minimum(rows, traits - 1)
    at, by_pattern = rows * height + variants, tl.load(pattern + rows) * height + variants
    left, squares = tl.load(unexplained + by_pattern), tl.load(trait_ss + rows)
    weight_sums = tl.load(totals + rows) - tl.load(gaps + at, has_gaps > 0, 0)
    cross = tl.load(called + at) - tl.load(means + by_pattern) * weight_sums
    along = (cross / tl.load(lengths + by_pattern) - tl.load(leaked + at)) / tl.sqrt(left)
    residual_ss = squares - along * along
    tl.store(t + at, (along / tl.sqrt(residual_ss / tl.load(df + rows))).to(tl.float32), real)
    needed = tl.load(min_unexplained + by_pattern) / tl.where(left < 0, 0, left) * squares
    sure = (residual_ss >= needed) & (residual_ss >= tl.load(min_residual_ss + rows))
    tested = tl.load(outcomes + by_pattern) == TESTED
    tl.store(doubtful + at, tl.where(sure, 0, tested).to(tl.int8), real)
