"""The CUDA path without a GPU: fake tensors, a wrong default device, and a pretended driver."""

import subprocess
import sys
import weakref

import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from manygwas import scan_arrays
from manygwas.compute import backend
from manygwas.compute.backend import Backend, choose_backend
from manygwas.compute.gpu_needs import SPARE_BLOCKS
from manygwas.compute.operands import PanelOperands
from manygwas.kernels import linear
from manygwas.kernels.packed import unpack
from manygwas.kernels.planes import TorchPlanes, TorchProduct
from manygwas.kernels.product import split
from manygwas.kernels.summaries import histogram
from outside import ROOT
from studies import snapshot


def test_no_tensor_is_made_on_the_default_device(monkeypatch):
    on_torch = Backend(torch.device("cpu"), TorchProduct(False))
    monkeypatch.setattr("manygwas.analyses.scan.arrays.choose_backend", lambda _: on_torch)
    random = np.random.default_rng(0)
    traits = random.lognormal(0, 2, (1200, 4))
    traits[::9, 1] = traits[400:, 2] = np.nan
    cohort = random.integers(-1, 3, (1200, 30)), traits, random.normal(size=(1200, 2))
    expected = scan_arrays(*cohort, device="cpu")
    with torch.device("meta"):
        np.testing.assert_array_equal(scan_arrays(*cohort, device="cpu").t, expected.t)


@pytest.mark.parametrize("use_int8", [True, False])
def test_kernels_stay_on_the_device_of_their_inputs(use_int8):
    with FakeTensorMode():

        def on_device(*shape, dtype=torch.float64):
            return torch.empty(shape, dtype=dtype, device="meta")

        calls = unpack(on_device(16, 30, dtype=torch.uint8), on_device(112, dtype=torch.int64))
        cross = TorchPlanes((calls,)).times(split(on_device(4, 112, dtype=torch.int8), 1, use_int8))
        _, unexplained = linear.covariate_coordinates(on_device(1, 2, 16), on_device(1, 2, 2))
        t, _ = linear.t_statistics(cross, unexplained, on_device(4, 1), on_device(4, 1))
        counts = histogram(t.float(), 8)
    assert (counts.device.type, counts.shape) == ("meta", (4, 8))


def test_a_shard_gives_the_same_files_by_the_gpus_route(study, monkeypatch):
    study.genotypes[::17, ::3] = study.covariates.loc[4, "pc"] = np.nan
    study.run(scan={"hit_p": 0.3})
    expected, calls = snapshot(study.output), []

    class Pretended(Backend):
        is_gpu, hardware = True, "pretended"
        stream, staging, host = (
            getattr(choose_backend("cpu"), n) for n in ("stream", "staging", "host")
        )

        def has_room(self):
            return True

        def block_variants(self, *arguments):
            calls.append(arguments)
            return 7

    monkeypatch.setattr(
        "manygwas.compute.backend.choose_backend",
        lambda _: Pretended(torch.device("cpu"), TorchProduct(False)),
    )
    monkeypatch.setattr("manygwas.analyses.scan.plan.PART_VARIANTS", 11)
    monkeypatch.setenv("MANYGWAS_KERNELS", "torch")
    study.run(threads=3, scan={"hit_p": 0.3})
    assert calls
    assert '"packed": true' in (study.output / "shards/chr1-0001/journal").read_text()
    assert snapshot(study.output) == expected


def test_blocks_follow_a_gpus_free_memory(monkeypatch):
    gpu, sizes = Backend(torch.device("cuda"), TorchProduct(True)), []
    for free in (2**26, 2**32, 2**37):
        monkeypatch.setattr(Backend, "memory", lambda _, free=free: (free, free))
        sizes.append(gpu.block_variants(35_365, False, 4, host_bytes=8842))
    assert 32 == sizes[0] < sizes[1] < sizes[2] == backend.MAX_GPU_VARIANTS
    # Packed calls bring every sample of their file along.
    assert 2**25 < 500_000 // 4 * gpu.block_variants(35_365, False, 4, 500_000 // 4) <= 2**26


@pytest.mark.parametrize("threads", [1, 4, 16, 48])
@pytest.mark.parametrize("tests_on_host", [False, True])
def test_a_gpus_crew_holds_no_more_blocks_than_the_plan_allows(threads, tests_on_host):
    crew = Backend(torch.device("cuda"), TorchProduct(True)).crew(threads, True, tests_on_host)
    assert crew.decoders + 1 + crew.testers + 1 <= threads + SPARE_BLOCKS
    assert tests_on_host or crew.decoders == threads


def test_the_gpu_tests_and_benchmark_need_only_what_a_bare_gpu_machine_has(tmp_path):
    script = (
        "import sys; absent = 'snakemake pydantic pgenlib scipy yaml pytest bgen psutil deflate';"
        "absent += ' xopen charset_normalizer jinja2 tenacity matplotlib';"
        "sys.modules.update(dict.fromkeys(absent.split()));"
        f"sys.path[:0] = [{str(ROOT)!r} + end for end in ('/tests', '/tests/gpu', '/benchmarks')];"
        "import test_device, gpu;"
        "gpu.main('--device cpu --samples 300 --traits 8 --variants 600'.split())"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], text=True, cwd=tmp_path)
    assert "8,931,083" in printed
    assert "| BGEN | ragged |" in printed


def test_a_gpu_without_room_holds_two_passes_of_panels_at_most(study, counting, monkeypatch):
    alive, most, real = weakref.WeakSet(), [], PanelOperands.__init__

    def load(operands, *arguments):
        real(operands, *arguments)
        alive.add(operands)
        most.append(len(alive))

    expected = (study.run(), snapshot(study.output))[1]
    full = counting.StandIn(product=TorchProduct(False))
    monkeypatch.setenv("MANYGWAS_KERNELS", "torch")
    monkeypatch.setattr(counting.StandIn, "has_room", lambda _: False)
    monkeypatch.setattr(counting.StandIn, "block_variants", lambda *_: 2)
    monkeypatch.setattr("manygwas.compute.backend.choose_backend", lambda _: full)
    monkeypatch.setattr("manygwas.analyses.scan.plan.PART_VARIANTS", 12)
    monkeypatch.setattr("manygwas.compute.panel.MAX_TRAITS", 2)
    monkeypatch.setattr(
        "manygwas.analyses.scan.workload.PART_VARIANTS", 2**26
    )  # a pass for each panel
    monkeypatch.setattr(PanelOperands, "__init__", load)
    study.run(threads=16)
    assert snapshot(study.output) == expected
    assert (len(most), max(most)) == (10, 2)
