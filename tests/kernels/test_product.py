import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from manygwas.errors import AccuracyError
from manygwas.kernels import linear, probe
from manygwas.kernels.planes import to_planes
from manygwas.kernels.product import multiply, split

CPU = torch.device("cpu")
# Without VNNI the int8 route may saturate, and the probe then keeps it out of use.
EXTREMES = torch.full((32, 64), 127, dtype=torch.int8)
ROUTES = [False, True] if (torch._int_mm(EXTREMES, EXTREMES.T) == 64 * 127**2).all() else [False]


@given(
    seed=st.integers(0, 2**32),
    shape=st.tuples(st.integers(1, 30), st.integers(1, 1300), st.integers(1, 20)),
    limbs=st.integers(1, 3),
    outliers=st.sampled_from([0, 0.002, 0.5]),
    unit=st.sampled_from([1, 1, 255, 2**14, 65535, 2**21]),
    use_int8=st.sampled_from(ROUTES),
)
def test_product_is_exact(seed, shape, limbs, outliers, unit, use_int8):
    random, (rows, samples, variants) = np.random.default_rng(seed), shape
    weights = random.integers(-(256**limbs) // 2, 256**limbs // 2, (rows, samples))
    far = random.random(weights.shape) < outliers
    weights[far] = random.integers(-(2**24), 2**24, far.sum())
    codes = random.integers(-1, 2 * unit + 1, (variants, samples))
    block = torch.from_numpy(codes.astype(np.int8 if unit == 1 else np.int32))

    planes = to_planes(block, unit, use_int8)
    found = planes.called.times(split(torch.from_numpy(weights).int(), limbs, use_int8))
    assert np.array_equal(
        found.numpy()[:, :variants], weights @ ((codes - planes.origin) * (codes >= 0)).T
    )


@pytest.mark.parametrize("use_int8", ROUTES)
@pytest.mark.parametrize("unit", [1, 2**14])
def test_sums_cannot_overflow_at_two_million_samples(use_int8, unit):
    samples, code = 2_000_000, 2 if unit == 1 else 0x3F7F
    weights = torch.tensor([[32639], [-32896]], dtype=torch.int32).expand(-1, samples)
    codes = torch.full(
        (1, samples), code + unit * (unit > 1), dtype=torch.int8 if unit == 1 else torch.int32
    )
    found = to_planes(codes, unit, use_int8).called.times(split(weights, 2, use_int8))
    assert found[:, 0].tolist() == [32639 * code * samples, -32896 * code * samples]


def test_int8_operands_have_the_shapes_cuda_needs(monkeypatch):
    shapes, real = [], torch._int_mm
    monkeypatch.setattr(
        torch, "_int_mm", lambda a, b: shapes.append((*a.shape, *b.shape)) or real(a, b)
    )
    weights = torch.ones(1, 101, dtype=torch.int32)
    weights[0, 7] = 10**6
    to_planes(torch.ones(3, 101, dtype=torch.int8), 1, True).called.times(split(weights, 2, True))
    assert len(shapes) == 2
    assert all(rows > 16 and inner % 8 == columns % 8 == 0 for rows, inner, _, columns in shapes)


def test_probe_turns_down_an_inexact_int8_product(monkeypatch):
    real = torch._int_mm
    monkeypatch.setattr(torch, "_int_mm", lambda a, b: real(a, b).clamp(-(2**15), 2**15 - 1))
    assert not probe.int8_is_best(CPU)


def test_probe_stops_when_no_product_is_exact(monkeypatch):
    monkeypatch.setattr(probe, "multiply", lambda *arguments: multiply(*arguments) + 1)
    with pytest.raises(AccuracyError, match="Neither"):
        probe.int8_is_best(CPU)


def test_a_cpu_without_vnni_gives_the_same_bits():
    script = (
        "import hashlib, manygwas, numpy as np; r = np.random.default_rng(0);"
        "found = manygwas.scan_arrays(r.integers(-1, 3, (1500, 40)), r.lognormal(size=(1500, 5)),"
        " r.normal(size=(1500, 3)), device='cpu');"
        "print(np.isfinite(found.t).sum(), hashlib.sha256(found.t).hexdigest())"
    )
    outputs = [
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | extra, text=True)
        for extra in ({}, {"ONEDNN_MAX_CPU_ISA": "AVX2"})
    ]
    assert outputs[0].startswith("200 ")
    assert outputs[0] == outputs[1]


def test_core_kernels_trace_whole():
    weights = split(torch.randint(-900, 900, (4, 64), dtype=torch.int32), 2, ROUTES[-1])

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
