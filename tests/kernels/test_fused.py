"""The Triton kernels, in its interpreter and built ahead of time."""

import math

import numpy as np
import pytest
import torch
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

from interpreter import quickened
from manygwas.compute import choice
from manygwas.compute.backend import Backend, choose_backend
from manygwas.compute.engine import Scanner
from manygwas.compute.filters import Filters, Outcome
from manygwas.compute.panel import Dither, build_panel
from manygwas.compute.projection import Covariates
from manygwas.genotypes.packed import PackedBlock, pack
from manygwas.genotypes.source import Block, fixed_point
from manygwas.kernels import linear
from outside import need_triton
from products import PRODUCTS

CPU = torch.device("cpu")
# The interpreter takes a second or two for each, which is too long to shrink one.
FEWER = settings(
    max_examples=max(1, settings().max_examples // 8), phases=[Phase.explicit, Phase.generate]
)


@pytest.fixture(scope="module")
def fused():
    need_triton()
    from manygwas.kernels.fused.planes import FusedProduct

    return Backend(CPU, FusedProduct())


def block_of(random, variants, samples, unit, missing):
    """Common, rare and constant variants. With a unit of 0, dosages of no known precision."""
    frequency = random.choice([0, 0.002, 0.1, 0.5, 0.99, 1], (variants, 1))
    dosages = random.binomial(2, frequency, (variants, samples)).astype(float)
    if unit != 1:
        dosages = np.abs(dosages - random.random(dosages.shape) ** 8 * (frequency % 1 > 0))
    dosages[random.random(dosages.shape) < missing * random.choice([0, 1, 3], (variants, 1))] = (
        np.nan
    )
    if not unit:
        return fixed_point(dosages)
    block = Block.empty(variants, samples, unit)
    block.padded[:, :samples] = np.nan_to_num(np.rint(dosages * unit), nan=-1).astype(int)
    return block


def scan_of(block, traits, design, filters, haploid=None, screen_p=None):
    """As a function of the backend."""
    values, dither = traits.copy(), Dither.of(1, np.arange(traits.shape[1]))
    covariates = Covariates.of(design, [])[0]
    panel = build_panel(values, 0, covariates, dither)

    def scanned(backend):
        scanner = Scanner(covariates, values.__getitem__, dither, filters, backend, haploid)
        [tests] = scanner.test(block, [scanner.load(panel, screen_p)], check=True)
        return {"outcome": tests.outcome, **tests.by_test, **tests.by_pattern}

    return scanned


def assert_same_bits(found, expected):
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        ours, theirs = (one.nan_to_num(-1).numpy().tobytes() for one in (found[name], values))
        assert ours == theirs, name


@FEWER
@given(
    seed=st.integers(0, 2**32),
    samples=st.sampled_from([61, 128, 700, 1301]),
    variants=st.sampled_from([1, 90, 200]),
    covariates=st.sampled_from([0, 2, 15, 16]),
    unit=st.sampled_from([1, 255, 2**14, 65535]),
    missing=st.sampled_from([0, 0.01, 0.3]),
)
@example(seed=1, samples=2100, variants=130, covariates=3, unit=1, missing=0.01)
@example(seed=2, samples=300, variants=100, covariates=17, unit=1, missing=0.3)
@example(seed=3, samples=1200, variants=150, covariates=2, unit=2**14, missing=0.01)
@example(seed=4, samples=200, variants=150, covariates=0, unit=255, missing=0.3)
@example(seed=5, samples=100, variants=150, covariates=1, unit=0, missing=0.01)
@quickened()
def test_every_product_gives_the_same_bits(
    fused, seed, samples, variants, covariates, unit, missing
):
    random = np.random.default_rng(seed)
    block = block_of(random, variants, samples, unit, missing)
    design, traits = random.normal(size=(covariates, samples)), random.lognormal(size=(20, samples))
    traits[0] += 1e5 * np.nan_to_num(block.dosages(np.array([variants // 2]))[0])
    traits[1:3, ::7] = traits[3, : samples // 2 + 1] = np.nan
    haploid = None if unit == 1 else random.random(samples) < 0.3
    scanned = scan_of(block, traits, design, Filters(3, 0.01, 0.5, 0.9), haploid)
    expected = scanned(choose_backend("cpu"))
    for backend in (fused, *(Backend(CPU, product) for product in PRODUCTS)):
        assert_same_bits(scanned(backend), expected)


@pytest.mark.parametrize("screen_p", [None, 1e-4])
@quickened()
def test_packed_calls_of_some_samples_give_the_same_bits(fused, screen_p):
    random = np.random.default_rng(0)
    calls, chosen = block_of(random, 300, 1403, 1, 0.01).codes, random.random(1403) < 0.8
    block = PackedBlock(pack(calls), np.flatnonzero(chosen))
    traits, design = random.normal(size=(40, chosen.sum())), random.normal(size=(2, chosen.sum()))
    traits[:5, :20], design[0] = (
        np.nan,
        calls[(calls >= 0).all(1) & (calls.std(1) > 0.5)][0, chosen],
    )
    scanned = scan_of(block, traits, design, Filters(5, 0.02, 0.03), None, screen_p)
    expected = scanned(choose_backend("cpu"))
    assert set(expected["outcome"].tolist()) == set(Outcome) - {Outcome.MIN_INFO, Outcome.MIN_HWE_P}
    assert_same_bits(scanned(fused), expected)


@pytest.mark.parametrize(("unit", "missing"), [(1, 0.02), (2**14, 0.2)])
def test_sums_go_on_past_a_segment(fused, unit, missing, monkeypatch):
    """Segments of 256 samples stand in for those that keep an int32 from overflowing.

    These scans run in the interpreter as it comes.
    """
    import triton.language as tl

    from manygwas.kernels.fused import launch, planes, product, sets

    assert launch.SEGMENT.value * 128 * 128 < 2**31
    for module in (planes, product):
        monkeypatch.setattr(module, "SEGMENT", tl.constexpr(256))
    monkeypatch.setattr(sets, "SET_SEGMENT", tl.constexpr(2))
    monkeypatch.setattr(product, "GAPS", tl.constexpr(16))
    random = np.random.default_rng(0)
    traits, block = random.normal(size=(2, 700)), block_of(random, 140, 700, unit, missing)
    traits[1, :300] = np.nan
    scanned = scan_of(block, traits, random.normal(size=(1, 700)), Filters())
    assert_same_bits(scanned(fused), scanned(choose_backend("cpu")))


@pytest.mark.parametrize("unit", [1, 255, 2**22])
def test_products_with_squares_are_exact(fused, unit):
    random = np.random.default_rng(0)
    codes = torch.from_numpy(block_of(random, 130, 120, unit, 0.01).padded)
    weights = torch.from_numpy(random.integers(0, 2, (3, codes.shape[1]), np.int8))
    found = fused.product.genotypes(codes, unit).squared.times(fused.product.weights(weights, 1))
    assert torch.equal(found[:, :130].long(), weights.long() @ codes.long().clamp(min=0).square().T)


def test_roots_are_correctly_rounded():
    values = np.random.default_rng(0).random(10_000)
    assert linear.root(torch.from_numpy(values)).tolist() == list(map(math.sqrt, values))


def counted_scan(counting, shape, patterns, missing):
    """A block of calls against 12 covariates and some traits, of which `patterns` are ragged."""
    (variants, samples, count), random = shape, np.random.default_rng(0)
    calls = random.binomial(2, 0.3, (variants, samples))
    calls[random.random(calls.shape) < missing] = -1
    traits, dither = random.normal(size=(count, samples)), Dither.of(1, np.arange(samples))
    traits[:patterns][random.random((patterns, samples)) < 0.05] = np.nan
    cohort = Covariates.of(random.normal(size=(12, samples)), [])[0]
    panel = build_panel(traits, 0, cohort, dither)
    scanner = Scanner(cohort, traits.__getitem__, dither, Filters(), counting.StandIn())
    panels, block = [scanner.load(panel)], PackedBlock(pack(calls), np.arange(samples))
    with counting.counted(run_first=True) as counts:
        scanner.test(block, panels, check=False)
    return counts, lambda: scanner.test(block, panels, check=False)


@quickened()
def test_launches_do_not_grow_with_patterns_nor_arithmetic_with_missing_calls(counting):
    def work(patterns, missing):
        counts = counted_scan(counting, (128, 4096, 512), patterns, missing)[0]
        return counts["launches"], counts["multiply_adds"] + counts["additions"]

    complete, gaps, few, many = work(0, 0), work(0, 0.02), work(2, 0.02), work(512, 0.02)
    assert complete[0] < gaps[0] < few[0] == many[0] <= 100
    assert 2 * 512 * 4096 * 128 < complete[1] < gaps[1] <= 1.3 * complete[1]


def test_the_counted_multiply_adds_are_those_that_the_kernels_make(counting, monkeypatch):
    from triton.runtime.interpreter import InterpreterBuilder

    made, real = [], InterpreterBuilder.create_dot

    def dot(builder, left, right, *rest):
        made.append(left.data.size * right.data.shape[1])
        return real(builder, left, right, *rest)

    counts, scan = counted_scan(counting, (100, 300, 40), 2, 0.01)
    monkeypatch.setattr(InterpreterBuilder, "create_dot", dot)
    scan()
    assert sum(made) == counts["multiply_adds"]


@pytest.fixture(scope="module")
def probed(fused):
    from manygwas.kernels.fused.both_ways import plane_sums
    from triton_builds import recorded

    with quickened(), recorded() as builds:
        choice.check_bits(fused, has_dosages=True)
        choice.check_plane_sums(plane_sums, CPU)
    return builds


@quickened()
def test_the_probe_makes_every_build_that_a_scan_needs(fused, probed):
    from triton_builds import recorded

    random = np.random.default_rng(0)
    traits, design = random.lognormal(size=(1, 160)), random.normal(size=(21, 160))
    with recorded() as builds:
        for unit, variants, missing in ((1, 1, 0), (1, 128, 0.01), (2**14, 16, 0.2)):
            block = block_of(random, variants, 160, unit, missing)
            scan_of(block, traits, design, Filters(1, 0, 1, 0), np.ones(160, bool))(fused)
    assert builds.keys() <= probed.keys()


def test_builds_use_tensor_cores_spill_nothing_and_round_as_a_cpu_does(probed):
    from triton_builds import built

    builds = built(probed, capabilities := [80, 89, 90])
    for capability in capabilities:
        assert len({one["kernel"] for one in builds if one["capability"] == capability}) == 8
    for build in builds:
        product = "wgmma.mma_async" if build["capability"] == 90 else "mma.sync"
        instructions = build["instructions"]
        assert build["spilled"] == 0, build
        assert build["shared"] <= 99 * 1024, build  # the least that any such card offers
        if build["kernel"] in ("multiply", "patterns", "both_ways"):
            assert any(x.startswith(product) and ".s32.s8.s8" in x for x in instructions), build
        # Without `.rn`, the assembler would be free to fuse a product with a sum.
        arithmetic = {x for x in instructions if x.startswith(("add", "sub", "mul", "div", "sqrt"))}
        assert all(".rn." in x for x in arithmetic if x.endswith(("f64", "f32"))), build
        assert build["kernel"] == "patterns" or "fma.rn.f64" not in instructions
