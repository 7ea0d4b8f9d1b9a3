"""`manygwas check`: its faults and figures, and that it changes nothing."""

import multiprocessing.forkserver
import os
import re
import shutil
import tempfile

import numpy as np
import pytest
import yaml

import manygwas.cli.check  # noqa: F401 (Slurm's plugin cannot be imported once PATH is empty)
from architecture import World
from cluster import running_cluster
from families import Families
from manygwas.analyses.scan.estimate import estimate
from manygwas.analyses.scan.steps import FIT_NULL, SCAN
from manygwas.cli import main
from manygwas.compute import choice
from manygwas.compute.backend import choose_backend
from manygwas.compute.gpu_needs import GPU_VARIABLE
from manygwas.pipeline.registry import STEPS
from manygwas.steps.tasks import Schedule, Task
from studies import command, hand_over, run_stages, worker
from vcfs import study_records, write_vcf

PRELOADED = ["pytest", "manygwas.pipeline.rehearsal", estimate.__module__]
PRELOADED += [STEPS[name].run.partition(":")[0] for name in ("check_inflation", "plan_shards")]


@pytest.fixture
def check(study, capsys, monkeypatch):
    """Gives the status, the table's rows by step, the other lines, and the faults."""
    (scratch := study.folder / "scratch").mkdir()
    monkeypatch.setenv(GPU_VARIABLE, "")  # so that a profile's value is undone
    monkeypatch.chdir(study.folder)
    # Starting Python anew for each rehearsal would take most of the time. test_adding.py does so.
    (forking := multiprocessing.get_context("forkserver")).set_forkserver_preload(PRELOADED)
    multiprocessing.forkserver.ensure_running()
    monkeypatch.setattr(multiprocessing, "get_context", lambda method: forking)

    def seen():
        return {
            path: path.is_file() and (path.stat().st_ctime_ns, path.read_bytes())
            for path in study.folder.rglob("*")
            if path.name != ".manygwas"  # a run in this process keeps touching it
        }

    def run(config, *flags):
        before = seen()
        with monkeypatch.context() as patch:
            patch.setattr(tempfile, "tempdir", str(scratch))
            status = main(["check", str(config), "--seconds", "600", *flags])
        out, errors = capsys.readouterr()
        assert seen() == before
        rows = {line.split()[0]: line.split()[1:] for line in out.splitlines() if line}
        return status, rows, out, re.findall("^Error: (.*)", errors, re.MULTILINE)

    return run


def test_it_counts_the_jobs_that_are_left(study, check):
    config = study.save_config(scan={"shard_variants": 20})
    status, rows, out, errors = check(config)
    assert (status, errors, rows["scan_shard"][0], rows["all"][0]) == (0, [], "3", "12")
    assert "product is exact" in out
    assert not study.output.exists()

    run = run_stages(study.config(scan={"shard_variants": 20}), until="plan_shards")
    worker(run, "scan_shard").run_tasks("chr1-0002")
    config = study.save_config(scan={"shard_variants": 20})
    status, rows, _, _ = check(config)
    assert (status, rows["scan_shard"][0], "residualize" in rows) == (0, "2", False)
    # A setting that plans again, and leaves the finished shard as it is.
    status, rows, _, _ = check(study.save_config(scan={"shard_variants": 20, "max_inflation": 2}))
    assert (status, rows["scan_shard"][0], "plan_shards" in rows) == (0, "2", True)


def test_it_lists_every_cause_at_once(study, check, monkeypatch):
    study.traits.iloc[::9, 1] = -9
    sections = {"loci": {"genes": "genes.gtf"}, "covariates": {"columns": ["aeg"]}}
    config = study.save_config(scan={"device": "cuda"}, **sections)
    os.truncate(study.folder / "g.bed", 1000)
    monkeypatch.setenv("PATH", "")
    status, _, out, errors = check(config, "--profile", "slurm-cpu")
    assert status == 1
    for cause in ("genes.gtf", "cut short", "'aeg'", "-9", "no GPU", "no Slurm to submit to"):
        assert any(cause in error for error in errors), cause
    assert "scratch" not in "".join(errors)
    assert re.search("Not checked: .*residualize.*earlier step", out)


def test_it_stops_for_another_study_a_full_disk_and_an_unusable_device(study, check, monkeypatch):
    study.run()
    study.ids = [f"other{name}" for name in study.ids]
    [error] = check(study.save_config())[3]
    assert error.startswith(f"{study.output} holds a finished study of other people")
    free = shutil.disk_usage(".")._replace(free=10)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: free)
    monkeypatch.setattr(choice, "choose_backend", lambda device: choose_backend("cuda:99"))
    disk, device = check("study.yaml", "--output", "new", "--seconds", "0")[3]
    assert "has room for" in disk
    assert device.startswith("A GPU was asked for")


def test_further_analyses_are_planned_too(study, check):
    world = World(study.folder, samples=100, variants=1000)
    outside = {"a": world.write("a", world.study())}
    cross_trait = world.config(sumstats=outside, catalogue="catalogue")["cross_trait"]
    (study.folder / "sites.tsv").write_text("trait\tchrom\tstart\tend\ny0\t1\t100\t101\n")
    cis = {"positions": "sites.tsv", "min_variants": 10}
    status, rows, _, errors = check(study.save_config(cross_trait=cross_trait, cis=cis))
    assert (status, errors) == (0, [])
    assert [rows[name][0] for name in ("ld_scores", "window_features", "heritabilities")] == [
        *"11?"
    ]


def test_relatives_are_sought_by_the_check_and_by_the_workflow(study, check):
    config = Families(study.folder, samples=120, variants=2000).save_config(
        scan={"model": "mixed"}, mixed={"kinship": "sparse"}
    )
    status, rows, _, errors = check(config)
    assert (status, errors, rows["compare_samples"][0], rows["scan_shard"][0]) == (0, [], "1", "1")
    hand_over(yaml.safe_load(config.read_text()), "plan_relatives")
    _, printed = command("manygwas", "run", config, "--until", "find_relatives", cwd=study.folder)
    assert "rule compare_samples" in printed, printed
    assert len((study.private / "kinship/relatives.grm.sp").read_text().splitlines()) >= 300


def test_the_strata_of_a_vcf_are_planned_from_one_copy(study, check):
    write_vcf(vcf := study.folder / "g.vcf", study.ids, study_records(study))
    study.covariates["site"] = ["a"] * 2 + ["b"] * 238
    sections = {"genotypes": {"path": vcf}, "covariates": {"columns": ["age", "pc"]}}
    for is_converted in (False, True):
        status, _, out, [error] = check(study.save_config(strata={"by": "site"}, **sections))
        assert (status, error.startswith("In strata/site=a: ")) == (1, True)
        assert "strata/meta\nNot checked" in out
        assert re.findall(r"scan_shard +(\S+)", out) == ["1", "?", "1"]
        assert out.count("convert_genotypes") == (not is_converted)
        hand_over(study.config(**sections), "gather_conversions")


def test_inputs_that_take_too_long_are_estimated(study, check):
    config = study.save_config(scan={"shard_variants": 20})
    status, rows, out, _ = check(config, "--seconds", "0")
    assert (status, rows["scan_shard"][:2]) == (0, ["~", "3"])
    assert re.search("Not checked: .*align_samples.*for want of time", out)


@pytest.mark.parametrize("model", ["fixed", "mixed"])
def test_the_estimate_is_near_the_plan(study, model):
    study.traits = study.traits.mask(study.random.random(study.traits.shape) < 0.1)
    study.variants = [(n % 22 + 1, f"v{n}", n + 1, "A", "C") for n in range(60)]
    run = run_stages(study.config(scan={"model": model}), until="plan_shards")
    for step in [SCAN, FIT_NULL][: 1 + (model == "mixed")]:
        jobs = Schedule.load(run.layout, step).jobs
        planned = [Task.load(run.layout, step, job).cost for job in jobs]
        found = estimate(run.config)[step.name]
        for size in ("disk_bytes", "mem_mb"):
            ours, real = (sum(getattr(one, size) for one in costs) for costs in (found, planned))
            np.testing.assert_allclose(ours, real, rtol=0.25)


def test_slurm_tests_each_kind_of_request(study, check, monkeypatch):
    config, gpu = study.save_config(), ("--profile", "slurm-gpu", "--seconds", "0")
    with running_cluster() as cluster:
        for name in ("SLURM_CONF", "PATH"):
            monkeypatch.setenv(name, cluster.environment[name])
        status, rows, out, errors = check(config, *gpu)
        assert status == 0, errors
        assert "GPU," in rows["scan_shard"]
        assert "Slurm would accept" in out

        monkeypatch.setenv("MANYGWAS_CPU_PARTITION", "nowhere")
        errors = check(config, *gpu, "--set-resources", "scan_shard:runtime=2h")[3]
        assert len(errors) == 2
        assert re.search("invalid partition.*Set MANYGWAS_CPU_PARTITION", errors[0])
        assert re.search("scan_shard.*time limit.*MANYGWAS_GPU_PARTITION", errors[1])
        assert cluster.run("squeue", "--noheader", "--states=all") == ""
