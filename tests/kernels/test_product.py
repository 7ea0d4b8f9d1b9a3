import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from manygwas.compute.backend import Backend, choose_backend
from manygwas.errors import AccuracyError, InputError
from manygwas.genotypes.source import Block
from manygwas.kernels import linear, probe
from manygwas.kernels.compiled import library
from manygwas.kernels.planes import TorchProduct
from manygwas.kernels.product import multiply, split
from manygwas.project.example import write_bed
from outside import absent
from products import INT8_IS_EXACT, PRODUCTS

CPU, ONE = torch.device("cpu"), np.ones(1, bool)
UNITS = st.sampled_from([1, 1, 255, 2**14, 65535, 2**21])
SEEDS, ANY_PRODUCT = st.integers(0, 2**32), st.sampled_from(PRODUCTS)


def random_codes(random, variants, samples, unit):
    """From monomorphic to dense, since runs of zeros take a route of their own."""
    codes = random.integers(-1, 2 * unit + 1, (variants, samples))
    codes *= random.random(codes.shape) < random.choice([0, 0.003, 0.1, 1], (variants, 1))
    return codes


def as_sent(codes, unit):
    """In a block's own width. Unsigned codes go to the device as int16."""
    return torch.from_numpy(codes.astype(f"i{Block.empty(1, 1, unit).padded.itemsize}"))


def called(codes):
    return codes.astype(np.int64).clip(0)


@given(
    seed=SEEDS,
    shape=st.tuples(st.integers(1, 70), st.integers(1, 2300), st.sampled_from([1, 5, 20, 400])),
    limbs=st.integers(1, 3),
    outliers=st.sampled_from([0, 0.002, 0.5]),
    unit=UNITS,
)
def test_product_is_exact(seed, shape, limbs, outliers, unit):
    random, (rows, samples, variants) = np.random.default_rng(seed), shape
    weights = random.integers(-(256**limbs) // 2, 256**limbs // 2, (rows, samples))
    far = random.random(weights.shape) < outliers
    weights[far] = random.integers(-(2**24), 2**24, far.sum())
    codes = random_codes(random, variants, samples, unit)
    for product in PRODUCTS:
        genotypes = product.genotypes(as_sent(codes, unit), unit)
        prepared = product.weights(torch.from_numpy(weights).int(), limbs)
        found = genotypes.called.times(prepared).numpy()
        assert np.array_equal(found[:, :variants], weights @ called(codes).T)
        incomplete = np.flatnonzero((codes < 0).any(axis=1))
        assert np.array_equal(genotypes.incomplete, incomplete)
        if len(incomplete):
            found = genotypes.missing.times(prepared).numpy()[:, : len(incomplete)]
            assert np.array_equal(found, weights @ (codes[incomplete] < 0).T)


@given(SEEDS, UNITS, ANY_PRODUCT)
def test_scattered_outliers_are_exact(seed, unit, product):
    """As in skewed traits: few in each row, and none in the first, but many samples have one."""
    random = np.random.default_rng(seed)
    weights = random.integers(-(2**14), 2**14, (40, 900))
    weights[1:] *= np.where(random.random((39, 900)) < 0.02, 300, 1)
    codes = random_codes(random, 70, 900, unit)
    prepared = product.weights(torch.from_numpy(weights).int(), 2)
    found = product.genotypes(as_sent(codes, unit), unit).called.times(prepared).numpy()
    assert np.array_equal(found[:, :70], weights @ called(codes).T)


@given(SEEDS, st.integers(1, 1500), st.integers(1, 150), st.integers(1, 14), UNITS)
def test_sums_over_sets_and_of_squares_are_exact(seed, samples, variants, rows, unit):
    random = np.random.default_rng(seed)
    codes = random_codes(random, variants, samples, unit)
    masks = random.random((4, samples)) < random.choice([0, 0.05, 0.9], (4, 1))
    weights = random.integers(-127 * 256**2, 127 * 256**2, (4, rows, samples), np.int32)
    pairs = [(np.flatnonzero(mask), one[:, mask]) for mask, one in zip(masks, weights, strict=True)]
    for product in PRODUCTS:
        genotypes = product.genotypes(as_sent(codes, unit), unit)
        values = called(codes)
        squares = genotypes.squared.times(product.weights(torch.from_numpy(masks).char(), 1))
        np.testing.assert_allclose(squares[:, :variants], masks @ (values**2).T, rtol=1e-15)
        if genotypes.total_squares is not None:
            np.testing.assert_allclose(genotypes.total_squares[0], (values**2).sum(1), rtol=1e-15)
        total = torch.ones(4, rows, squares.shape[1], dtype=torch.float64)
        listed = [tuple(map(torch.from_numpy, pair)) for pair in pairs]
        sets = Backend(CPU, product).sets(listed, 3, np.arange(4) == 0, samples)
        genotypes.called.add_sets(sets, total)
        assert np.array_equal(total[..., :variants], 1 + (weights * masks[:, None]) @ values.T)


@given(SEEDS, st.integers(1, 700), st.sampled_from([0.02, 0.5, 0.98, 1]), st.booleans())
def test_packed_calls_unpack_to_the_chosen_samples(tmp_path_factory, seed, samples, share, cut):
    random, path = np.random.default_rng(seed), tmp_path_factory.getbasetemp() / "calls.bed"
    codes = random_codes(random, 9, samples, 1)
    write_bed(path, [codes])
    packed = torch.from_numpy(np.fromfile(path, np.uint8, offset=3).reshape(9, -1))
    chosen = np.union1d(np.flatnonzero(random.random(samples) < share), random.integers(samples))
    chosen = chosen[: len(chosen) // 2 + 1] if cut else chosen
    for product in PRODUCTS:
        genotypes = product.unpacked(packed, torch.from_numpy(chosen))
        each = product.weights(torch.eye(len(chosen), dtype=torch.int8), 1)
        found = genotypes.called.times(each)
        if genotypes.missing is not None:
            found -= genotypes.spread(genotypes.missing.times(each), found.shape[1])
        assert np.array_equal(found[:, :9].T, codes[:, chosen])


@pytest.mark.parametrize("product", PRODUCTS, ids=lambda product: product.name)
def test_sums_cannot_overflow_at_two_million_samples(product):
    samples = 2_000_000
    weights = torch.tensor([[32639], [-32896]], dtype=torch.int32).expand(-1, samples)
    prepared = product.weights(weights, 2)
    sets = Backend(CPU, product).sets([(torch.arange(samples), weights)], 2, ONE, samples)
    for unit, codes in {1: [2], 255: [510], 2**14: [0x7FFF, 0x7F7F]}.items():
        column = torch.tensor(codes, dtype=torch.int8 if unit == 1 else torch.int32)[:, None]
        genotypes = product.genotypes(column.repeat(1, samples), unit)
        found = genotypes.called.times(prepared)
        genotypes.called.add_sets(sets, found[None])
        for variant, code in enumerate(codes):
            each = 2 * code * samples
            assert found[:, variant].tolist() == [32639 * each, -32896 * each]


def test_the_compiled_kernels_were_built_and_can_be_limited(monkeypatch):
    if not library.is_x86() or not library.usable():
        absent("needs an x86 processor with AVX2, and a C compiler when the package is installed")
    assert all((library.FOLDER / library.file_name(build)).exists() for build in library.BUILDS)
    monkeypatch.delenv("MANYGWAS_KERNELS", raising=False)
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")
    assert choose_backend.__wrapped__("cpu").product.name == "int8 avx2"
    monkeypatch.setenv("MANYGWAS_KERNELS", "torch")
    assert isinstance(choose_backend.__wrapped__("cpu").product, TorchProduct)
    monkeypatch.setenv("MANYGWAS_KERNELS", "fast")
    with pytest.raises(InputError, match="MANYGWAS_KERNELS is 'fast'"):
        choose_backend.__wrapped__("cpu")


def test_without_a_compiler_the_build_goes_on_and_the_scan_says_so(monkeypatch, tmp_path, caplog):
    monkeypatch.setenv("CC", "no-such-compiler")
    assert library.build_all(tmp_path) == []
    monkeypatch.delenv("MANYGWAS_KERNELS", raising=False)
    monkeypatch.setattr(library, "usable", dict)
    monkeypatch.setattr(library, "is_x86", lambda: True)
    assert isinstance(choose_backend.__wrapped__("cpu").product, TorchProduct)
    assert "C compiler" in caplog.text


def test_a_kernel_that_cannot_allocate_raises():
    failing = object.__new__(library.Library)
    failing._code = SimpleNamespace(project=bool, net_path=int, list_remainders=bool)
    for function, result in (("project", False), ("net_path", -1)):
        with pytest.raises(MemoryError):
            failing.call(function, result)
    assert failing.call("net_path", 0) == 0
    assert failing.call("list_remainders", False) is False  # its caller then makes more room
    assert library.NO_MEMORY.keys() <= library.SIGNATURES.keys()


def test_int8_operands_have_the_shapes_cuda_needs(monkeypatch):
    shapes, real = [], torch._int_mm
    monkeypatch.setattr(
        torch, "_int_mm", lambda a, b: shapes.append((*a.shape, *b.shape)) or real(a, b)
    )
    weights = torch.ones(1, 101, dtype=torch.int32)
    weights[0, 7] = 10**6
    genotypes = TorchProduct(True).genotypes(torch.ones(3, 101, dtype=torch.int8), 1)
    genotypes.called.times(split(weights, 2, True))
    assert len(shapes) == 2
    assert all(
        rows > 16 and rows % 16 == inner % 16 == columns % 16 == 0
        for rows, inner, _, columns in shapes
    )


def test_probe_turns_down_an_inexact_int8_product(monkeypatch):
    real = torch._int_mm
    monkeypatch.setattr(torch, "_int_mm", lambda a, b: real(a, b).clamp(-(2**15), 2**15 - 1))
    assert not probe.int8_is_best(CPU)


def test_probe_stops_when_no_product_is_exact(monkeypatch):
    monkeypatch.setattr(probe, "multiply", lambda *arguments: multiply(*arguments) + 1)
    with pytest.raises(AccuracyError, match="Neither"):
        probe.int8_is_best(CPU)


SCAN = """
import hashlib, manygwas, numpy as np
r = np.random.default_rng(0)
cohort = r.integers(-1, 3, (1500, 40)), r.lognormal(size=(1500, 5)), r.normal(size=(1500, 3))
found = manygwas.scan_arrays(*cohort, device="cpu")
print(np.isfinite(found.t).sum(), hashlib.sha256(found.t).hexdigest())
"""
ON_TORCH = """
import os; from manygwas.compute.backend import choose_backend
os.environ["MANYGWAS_KERNELS"] = "torch"; choose_backend.cache_clear()
assert type(choose_backend("cpu").product).__name__ == "TorchProduct"
"""


def test_a_cpu_without_vnni_gives_the_same_bits(capsys):
    """It takes a new process, since oneDNN reads its limit only once."""
    exec(SCAN, {})
    expected, no_vnni = capsys.readouterr().out, os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    program = [sys.executable, "-c", SCAN + ON_TORCH + SCAN]
    assert expected.startswith("200 ")
    assert subprocess.check_output(program, env=no_vnni, text=True) == 2 * expected


def test_core_kernels_trace_whole():
    weights = split(torch.randint(-900, 900, (4, 64), dtype=torch.int32), 2, INT8_IS_EXACT)

    class Core(torch.nn.Module):
        def forward(self, calls, correlations, whitening, trait_ss, df):
            _, unexplained = linear.covariate_coordinates(correlations, whitening)
            return linear.t_statistics(multiply(weights, [calls]), unexplained, trait_ss, df)[0]

    inputs = (
        torch.randint(0, 3, (16, 64), dtype=torch.int8),
        torch.rand(1, 2, 16, dtype=torch.float64) / 2,
        torch.eye(2, dtype=torch.float64)[None],
        torch.full((4, 1), 1e12, dtype=torch.float64),
        torch.full((4, 1), 60.0, dtype=torch.float64),
    )
    traced = torch.export.export(Core(), inputs).module()
    assert torch.equal(traced(*inputs), Core()(*inputs))
