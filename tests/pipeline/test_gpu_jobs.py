"""How jobs are sized for a GPU, and what a change of profile keeps."""

from types import SimpleNamespace

import pytest

from manygwas import InputError
from manygwas.analyses.prepare.records import PanelRecord
from manygwas.analyses.scan import workload
from manygwas.analyses.scan.steps import FIT_NULL, SCAN
from manygwas.analyses.scan.workload import Workload
from manygwas.compute.backend import choose_backend
from manygwas.compute.filters import Keep
from manygwas.compute.gpu_needs import GPU_VARIABLE, GpuNeeds
from manygwas.pipeline import resources
from manygwas.pipeline.config import parse_config
from manygwas.pipeline.resources import Request
from manygwas.pipeline.run import layout_of
from manygwas.pipeline.slurm.nodes import Limits
from manygwas.steps.job import Worker
from manygwas.steps.tasks import Cost, Schedule
from studies import Study, run_stages, snapshot, tile_ids, worker

KEEP = Keep("full", 5e-8, 0, False)


def seed_shard(variants, has_dosages, patterns=1):
    panel = PanelRecord("", "least-squares", 512, patterns, 0, 0, 0, 0)
    account = SimpleNamespace(genotyped=35_365)
    cohort = SimpleNamespace(samples=35_365, account=account, covariates=[], panels={0: panel})
    needs = Workload.of(cohort, [0], False).gpu_needs(variants, has_dosages, KEEP)
    return Cost(seconds=89 * 15, mem_mb=3500, gpu=needs)


def request(step, is_driver=True, **scan):
    given = {"genotypes": {"path": "g.bed"}, "phenotypes": {"path": "t.tsv"}, "scan": scan}
    config = parse_config(given, "config")
    return Request(step, layout_of(config), config, {}, is_driver)


@pytest.fixture
def asked(monkeypatch):
    """The threads, megabytes and minutes of a shard's job under slurm-gpu, on such nodes."""
    monkeypatch.setenv(GPU_VARIABLE, "1")

    def ask(shard, limits=None, attempt=1, threads=None, device="auto", is_driver=True):
        monkeypatch.setattr(resources, "gpu_limits", lambda *_: limits or Limits())
        rule = request(SCAN, is_driver, device=device)
        threads = threads or rule.threads(shard)
        return threads, rule.mem_mb(shard, threads, attempt), rule.minutes(shard, threads, attempt)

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
    def needs():
        rule = request(FIT_NULL, model="mixed")
        return rule.mem_mb(block, 4), rule.minutes(block, 4)

    block = Cost(seconds=880 * 15, mem_mb=500, gpu=GpuNeeds(base_mb=500, device_seconds=84))
    assert needs() == (3500, 900)
    monkeypatch.setenv(GPU_VARIABLE, "1")
    assert needs() == (3500 + resources.CUDA_MB, 55)
    monkeypatch.setenv("MANYGWAS_GPU_TYPE", "gpu:a100:1")
    with pytest.raises(InputError, match="one type alone"):
        needs()


@pytest.mark.parametrize("first_on_gpu", [False, True])
def test_a_change_of_profile_keeps_finished_work(tmp_path, monkeypatch, first_on_gpu):
    study = Study(tmp_path, variants=60)
    monkeypatch.setattr(Workload, "least", 1)
    monkeypatch.setattr(workload, "TESTS_PER_SECOND", 0.0401)  # 100 s a variant
    monkeypatch.setattr(workload, "GPU_SPEEDUP", 1000)
    monkeypatch.setattr(Worker, "backend", choose_backend("cpu"))
    config = study.config()
    study.run(scan={"shard_variants": 60})
    expected = snapshot(study.output)

    def use_profile(on_gpu):
        monkeypatch.setenv(GPU_VARIABLE, "1" if on_gpu else "")

    def shape():
        schedule = Schedule.load(run.layout, SCAN)
        return len(schedule.keys), len(schedule.jobs)

    use_profile(first_on_gpu)
    run = run_stages(config, until="plan_shards")
    assert shape() == ((2, 2) if first_on_gpu else (20, 20))
    worker(run, "scan_shard").run_tasks("chr1-0001")
    done = tile_ids(study.output)

    use_profile(not first_on_gpu)
    run_stages(config, fresh=False)
    assert shape() == ((2, 2) if first_on_gpu else (20, 2 + 1))  # the finished one is apart
    assert Schedule.load(run.layout, SCAN).on_gpu != first_on_gpu
    assert done.items() < tile_ids(study.output).items()
    assert snapshot(study.output) == expected
