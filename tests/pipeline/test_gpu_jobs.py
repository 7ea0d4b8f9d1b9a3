"""How jobs are sized for a GPU, and what a change of profile keeps."""

import shutil

import pytest

from manygwas import InputError
from manygwas.analyses.scan import planner, workload
from manygwas.analyses.scan.plan import NullBlock, Plan, Shard
from manygwas.analyses.scan.shard import scan_shard
from manygwas.analyses.scan.workload import Workload
from manygwas.compute.filters import Keep
from manygwas.config import parse_config
from manygwas.pipeline import resources
from manygwas.pipeline.resources import GPU_VARIABLE, DeviceRule
from manygwas.pipeline.run import Run
from manygwas.pipeline.slurm.nodes import Limits
from studies import Study, run_stages, snapshot, tile_ids

KEEP = Keep("full", 5e-8, 0, False)


def seed_shard(variants, has_dosages, patterns=1):
    panel = {"traits": 512, "patterns": patterns, "gathered": 0, "joint": False}
    cohort = {"samples": 35_365, "genotyped": 35_365, "covariates": []}
    work = Workload.of(cohort | {"panels": [panel | {"kind": "least-squares"}]}, False)
    needs = work.gpu_needs(variants, has_dosages, KEEP)
    return Shard("chr1-0001", "", "1", 0, 0, variants, 0, 0, 0, 3500, 99, gpu=needs)


@pytest.fixture
def asked(monkeypatch):
    """The threads, megabytes and minutes of a shard's job under slurm-gpu, on such nodes."""
    monkeypatch.setenv(GPU_VARIABLE, "1")

    def ask(shard, limits=None, attempt=1, threads=None, device="auto", is_driver=True):
        monkeypatch.setattr(resources, "gpu_limits", lambda *_: limits or Limits())
        rule = DeviceRule(device, {}, is_driver)
        threads = threads or rule.scan_threads(shard)
        given = rule.resources(lambda _, threads: rule.scan_needs(shard, threads))
        return threads, *(given[key](None, threads, attempt) for key in ("mem_mb", "runtime"))

    return ask


def test_a_scan_asks_for_what_feeds_a_gpu(asked):
    calls, dosages = seed_shard(8_931_083, False), seed_shard(8_931_083, True, patterns=512)
    tile = 3 * 16_384 * 512 // 2**20
    threads, mem_mb, minutes = asked(calls)
    assert threads == 16
    assert mem_mb > 4000 + 22 * 128 + 8 * 4 * tile
    assert 20 * 14 / 60 + 10 < minutes < 60
    threads, mem_mb, minutes = asked(dosages)
    assert threads == 48
    assert 4000 + 54 * 128 + 8 * 16 * tile < mem_mb < 16_000
    assert asked(dosages, attempt=2) == (48, 2 * mem_mb, 2 * minutes)
    assert asked(dosages, threads=64)[1] == mem_mb + 16 * 128
    assert asked(dosages, threads=2)[2] > minutes + 8_931_083 * 130e-6 / 2 / 60
    assert asked(seed_shard(1000, True))[0] == 4
    assert asked(calls, device="cpu") == (4, 3500, 99)


def test_no_attempt_asks_for_more_than_the_nodes_have(asked, monkeypatch):
    shard = seed_shard(8_931_083, True)
    assert asked(shard, Limits(2, 16_000, 60), attempt=3) == (2, 16_000, 60)
    threads, mem_mb, _ = asked(shard, Limits(64, 9000, 60))
    assert 4 < threads < 48
    assert mem_mb == asked(shard, threads=threads)[1] <= 9000
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "12")
    assert (asked(shard, is_driver=False)[0], asked(shard)[0]) == (12, 48)


def test_a_null_model_gets_the_time_of_its_device(monkeypatch):
    block = NullBlock("cohort1-0001", "", 0, 0, "linear", {}, 3000, 900, 0, gpu_minutes=55)
    assert DeviceRule("auto", {}, True).null_needs(block) == (3000, 900)
    monkeypatch.setenv(GPU_VARIABLE, "1")
    assert DeviceRule("auto", {}, True).null_needs(block) == (3000, 55)
    monkeypatch.setenv("MANYGWAS_GPU_TYPE", "gpu:a100:1")
    with pytest.raises(InputError, match="one type alone"):
        DeviceRule("auto", {}, True)


@pytest.mark.parametrize("first_on_gpu", [False, True])
def test_a_change_of_profile_keeps_finished_work(tmp_path, monkeypatch, first_on_gpu):
    study = Study(tmp_path, variants=60)
    monkeypatch.setattr(Workload, "least", 1)
    monkeypatch.setattr(workload, "TESTS_PER_SECOND", 0.0401)  # 100 s a variant
    monkeypatch.setattr(workload, "GPU_SPEEDUP", 1000)
    config = study.config()
    study.run(scan={"shard_variants": 60})
    expected = snapshot(study.output)
    run = Run(parse_config(config, "config"))
    layout = run.layout
    for folder in (layout.shards, layout.store):
        shutil.rmtree(folder)

    def use_profile(on_gpu):
        monkeypatch.setenv(GPU_VARIABLE, "1" if on_gpu else "")

    def shape():
        return len(run.shards()), len(run.jobs())

    use_profile(first_on_gpu)
    planner.plan_shards(layout, run.config)
    assert shape() == ((2, 2) if first_on_gpu else (20, 20))
    scan_shard(layout, "chr1-0001", "cpu", 1)
    done = tile_ids(study.output)

    use_profile(not first_on_gpu)
    run_stages(config, fresh=False)
    assert shape() == ((2, 2) if first_on_gpu else (20, 2))
    assert Plan.load(layout).on_gpu != first_on_gpu
    assert done.items() < tile_ids(study.output).items()
    assert snapshot(study.output) == expected
