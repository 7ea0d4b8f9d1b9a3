"""Which kernels a scan takes, on a stand-in for a GPU."""

import json
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import warm
from interpreter import quickened
from manygwas import InputError
from manygwas.compute import choice
from manygwas.compute.backend import choose_backend
from manygwas.kernels.planes import TorchProduct
from outside import bolt_example, need_triton
from studies import command, hand_over, run_stages, snapshot


@pytest.fixture
def gpu(counting, monkeypatch):
    """Its probe passes, in no time, and Triton is the faster."""
    monkeypatch.delenv("MANYGWAS_KERNELS", raising=False)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (9, 0))
    monkeypatch.setattr(choice, "_chosen", choice._chosen.__wrapped__)
    monkeypatch.setattr(choice, "_is_interpreted", lambda: False)
    monkeypatch.setattr(choice, "check_bits", lambda *_: None)
    monkeypatch.setattr(choice, "_seconds", lambda backend: 1 if backend.is_fused else 2)
    return counting.StandIn(product=TorchProduct(False))


def test_a_gpu_takes_triton_unless_told_not_to(gpu, monkeypatch, caplog):
    assert choice.for_scan(gpu, False).product.name == "int8 triton"
    assert not choice.for_scan(choose_backend("cpu"), False).is_fused
    monkeypatch.setenv("MANYGWAS_KERNELS", "torch")
    assert choice.for_scan(gpu, False) is gpu
    assert not caplog.text


def fails_to_build(*_):
    raise subprocess.CalledProcessError(1, "gcc")


@pytest.mark.parametrize(
    ("target", "value", "cause"),
    [
        ("torch.cuda.get_device_capability", lambda _: (7, 5), "capability 8.0, and it has 7.5"),
        ("manygwas.compute.choice.check_bits", fails_to_build, "'gcc' returned non-zero"),
        ("manygwas.kernels.fused.launch", None, "pip install 'triton>=3.6'"),
    ],
)
def test_without_them_it_says_why_and_stops_only_on_demand(
    gpu, monkeypatch, caplog, target, value, cause
):
    if value:
        monkeypatch.setattr(target, value)
    else:
        monkeypatch.setitem(sys.modules, "manygwas.kernels.fused.planes", None)
    assert choice.for_scan(gpu, False) is gpu
    assert cause in caplog.text
    assert "uses torch" in caplog.text
    monkeypatch.setenv("MANYGWAS_KERNELS", "triton")
    with pytest.raises(InputError, match="Unset MANYGWAS_KERNELS") as caught:
        choice.for_scan(gpu, False)
    assert cause in str(caught.value)


def test_a_fault_that_takes_the_device_down_stops_the_job(gpu, monkeypatch):
    def fault(*_, **__):
        raise RuntimeError("CUDA error: an illegal memory access\nFor debugging consider ...")

    monkeypatch.setattr(choice, "check_bits", fault)
    monkeypatch.setattr(torch, "ones", fault)
    with pytest.raises(InputError, match=r"illegal memory access\. Set MANYGWAS_KERNELS=torch"):
        choice.for_scan(gpu, False)


def test_slower_kernels_are_taken_only_on_demand(gpu, monkeypatch, caplog):
    monkeypatch.setattr(choice, "_seconds", lambda backend: 3 if backend.is_fused else 2)
    assert choice.for_scan(gpu, False) is gpu
    assert "1.5 times as long" in caplog.text
    monkeypatch.setenv("MANYGWAS_KERNELS", "triton")
    assert choice.for_scan(gpu, False).is_fused


@quickened()
def test_the_probe_notices_a_single_wrong_sum(monkeypatch):
    from manygwas.kernels.fused.planes import Gaps

    real = Gaps.times

    def off_by_one(gaps, weights):
        sums = real(gaps, weights)
        sums[-1, 3] += 1
        return sums

    monkeypatch.setattr(Gaps, "times", off_by_one)
    monkeypatch.setenv("MANYGWAS_KERNELS", "triton")
    with pytest.raises(InputError, match="not the CPU's"):
        choice._chosen.__wrapped__(choose_backend("cpu"), False, True)


@quickened()
def test_the_race_runs_on_both_products(monkeypatch):
    from manygwas.kernels.fused.planes import FusedProduct

    for name in ("RACED_SAMPLES", "RACED_VARIANTS", "RACED_TRAITS"):
        monkeypatch.setattr(choice, name, 132)
    on_torch = replace(choose_backend("cpu"), product=TorchProduct(False))
    assert 0 < choice._seconds(on_torch) < float("inf")
    assert 0 < choice._seconds(replace(on_torch, product=FusedProduct())) < float("inf")


@pytest.mark.parametrize("scan", [{"model": "mixed"}, {"multivariate": True, "store": "hits"}])
@quickened()
def test_a_shard_by_the_gpus_route_gives_the_cpus_files(gpu, study, monkeypatch, scan):
    study.genotypes[::17, ::3] = study.traits.loc[::9, "y1"] = np.nan
    study.traits["y3"] = 1 * (study.traits["y3"] > 0)
    binary = ["y3"] * ("model" in scan)
    settings = {"scan": {"hit_p": 0.3, **scan}, "phenotypes": {"binary": binary}}
    study.run(**settings)
    expected = snapshot(study.output)
    monkeypatch.setattr("manygwas.compute.backend.choose_backend", lambda _: gpu)
    monkeypatch.setattr("manygwas.analyses.scan.plan.PART_VARIANTS", 35)
    study.run(threads=3, **settings)
    assert snapshot(study.output) == expected
    [shard] = json.loads((study.output / "run.json").read_text())["shards"]
    assert (shard["product"], shard["parts"]) == ("int8 triton", 2)


def test_a_scan_needs_no_triton(tmp_path):
    (script := tmp_path / "scan.py").write_text(
        "import sys; assert 'triton' not in sys.modules; sys.modules['triton'] = None;"
        "import manygwas, manygwas.analyses.scan.shard;"
        "print(manygwas.scan_arrays([0, 1, 2, 1, 0], [1, 2, 3, 2.5, 0.5]).t.round(1))"
    )
    assert subprocess.check_output([warm.python(), script], text=True) == "[[5.3]]\n"


def test_the_workflow_on_real_genotypes_gives_the_cpus_bits_through_triton(tmp_path):
    need_triton()
    table = pd.read_csv(bolt_example(tmp_path) / "eur.pheno.covars", sep=" ", na_values=["-9"])
    random, bed = np.random.default_rng(0), np.fromfile(tmp_path / "eur.bed", np.uint8)
    variants = (tmp_path / "eur.bim").read_text().splitlines(keepends=True)
    kept = variants[-6000:]  # of the last two chromosomes, since the interpreter is slow
    (tmp_path / "eur.bim").write_text("".join(kept))
    bed = np.append(bed[:3], bed[3:].reshape(len(variants), -1)[-len(kept) :])
    lost = 3 + np.flatnonzero(random.random(len(bed) - 3) < 0.05)
    bed[lost] = bed[lost] & 0b11111100 | 0b01  # to the few that the file lacks
    bed.tofile(tmp_path / "eur.bed")
    for name, share in (("whole", 0), ("most", 0.05), ("few", 0.6)):
        table[name] = np.where(random.random(len(table)) < share, np.nan, random.normal(size=373))
    table.to_csv(tmp_path / "table.tsv", sep="\t", index=False)
    path = str(tmp_path / "table.tsv")
    config = {
        "genotypes": {"path": str(tmp_path / "eur.bed")},
        "phenotypes": {"path": path, "traits": ["PHENO", "whole", "most", "few"]},
        "covariates": {"path": path, "columns": ["QCOV*", "CAT_COV"]},
        "scan": {"hit_p": 1e-3},
    }
    run_stages(config | {"output": str(tmp_path / "cpu")})
    config["output"] = str(tmp_path / "triton")
    hand_over(config)
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    environment = os.environ | {"MANYGWAS_KERNELS": "triton"}
    status, printed = command("manygwas", "run", "config.yaml", cwd=tmp_path, env=environment)
    assert status == 0, printed
    assert "(int8 triton)" in printed

    expected = snapshot(tmp_path / "cpu")
    assert all(len(trait["t"]) > 4500 for trait in expected[0])
    assert snapshot(tmp_path / "triton") == expected
    for name in ("plots/traits.parquet", *(tmp_path / "cpu").glob("store/*/*.parquet")):
        name = (tmp_path / "cpu" / name).relative_to(tmp_path / "cpu")
        assert (tmp_path / "triton" / name).read_bytes() == (tmp_path / "cpu" / name).read_bytes()
    run = json.loads((tmp_path / "triton/run.json").read_text())
    assert {shard["product"] for shard in run["shards"]} == {"int8 triton"}
