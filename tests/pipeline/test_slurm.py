"""The profiles, on a real one-node Slurm."""

import os
import re
import shutil
import subprocess
from contextlib import contextmanager

import pytest
import yaml

import warm
from cluster import running_cluster, until
from manygwas.analyses.scan.steps import SCAN
from manygwas.pipeline.slurm.nodes import Limits, gpu_limits
from manygwas.steps.layout import Layout
from manygwas.steps.tasks import Schedule
from studies import command, hand_over, snapshot

OFTEN = ("--slurm-init-seconds-before-status-checks", "1")
TIMED_OUT = "Socket timed out on send/recv operation"


@pytest.fixture
def slurm():
    """Starting one takes a second, and a test that shared it would wait for another's jobs."""
    with running_cluster() as cluster:
        yield cluster


def project(study, **scan):
    assert command("manygwas", "init", ".", cwd=study.folder)[0] == 0
    config = study.config(scan={"hit_p": 0.2, "shard_variants": 30, **scan})
    (study.folder / "config/config.yaml").write_text(yaml.safe_dump(config))
    return config


def without_slurm(folder):
    (folder / "bin").mkdir()
    for name in ("bash", "which"):
        (folder / "bin" / name).symlink_to(shutil.which(name))
    return str(folder / "bin")


@contextmanager
def driving(study, environment, *arguments):
    with (study.folder / "driver.log").open("w") as log:
        driver = subprocess.Popen(
            [warm.python(), "-m", *arguments, *OFTEN],
            cwd=study.folder,
            env=environment,
            stdout=log,
            stderr=log,
        )
    try:
        yield driver
    finally:
        driver.kill()
        print((study.folder / "driver.log").read_text())


def test_slurm_gpu_survives_a_bad_day_and_matches_a_local_run(study, slurm):
    study.run(scan={"hit_p": 0.2, "shard_variants": 7})
    expected = snapshot(study.output)
    for folder in (study.output, study.private):
        shutil.rmtree(folder)
    project(study, device="cpu")
    polls = study.folder / "failed_polls"
    environment = slurm.wrapped(
        study.folder,
        # The first job is accepted, but the answer is lost. Each shard's first job never ends.
        sbatch=f"""if mkdir sent 2>/dev/null; then
            $real --hold "$@" >/dev/null; echo "sbatch: error: {TIMED_OUT}" >&2; exit 1
        fi
        shard=$(echo "$@" | grep -o 'scan_shard_wildcards_[^ ]*') && mkdir $shard 2>/dev/null &&
            exec $real "$@" --wrap "sleep 600"
        exec $real "$@" """,
        # The second has been forgotten by the time anyone asks.
        squeue=f"""if [ -e outage ]; then echo >>{polls}; echo "Away" >&2; exit 1; fi
        $real "$@" | sed '/^2|COMPLETED/d' """,
    )
    environment |= {
        "MANYGWAS_MAIL": "root@localhost",
        "MANYGWAS_ACCOUNT": "lab",
        "MANYGWAS_GPU_ACCOUNT": "007",
        "MANYGWAS_GPU_TYPE": "a100-80gb",
        "MANYGWAS_GPU_CONSTRAINT": "nvlink|ib",
        "SQUEUE_PARTITION": "urgent",
    }

    def running_scan(other_than=None):
        scans = (job for job in slurm.jobs(study.folder) if "scan_shard" in job["Comment"])
        running = (job for job in scans if job["JobState"] == "RUNNING")
        return next((job for job in running if job["Comment"] != other_than), None)

    with driving(study, environment, "snakemake", "--profile", "slurm-gpu") as driver:
        preempted = until(running_scan, driver)
        slurm.run(
            "sbatch", "-p", "urgent", "-c", "4", "-D", "/", "-o", os.devnull, "--wrap", "true"
        )
        cancelled = until(lambda: running_scan(other_than=preempted["Comment"]), driver)
        (study.folder / "outage").touch()
        slurm.run("scancel", cancelled["JobId"])
        until(lambda: polls.exists() and polls.stat().st_size > 6, driver)
        (study.folder / "outage").unlink()
        assert driver.wait(500) == 0

    assert snapshot(study.output) == expected
    assert (study.folder / "driver.log").read_text().count("Slurm does not answer") == 2
    stray, *submitted = slurm.jobs(study.folder)
    assert (stray["JobState"], len(submitted)) == ("CANCELLED", 12)
    for job in submitted:
        asked = [job.get(key) for key in ("TresPerNode", "Partition", "Account", "Features")]
        if "scan_shard" in job["Comment"]:
            assert asked == ["gres:gpu:a100-80gb:1", "gpu", "007", "nvlink|ib"]
        else:
            assert asked == [None, "cpu", "lab", "(null)"]
        assert job["MailUser"] == "root@localhost"
    for hit, state, growth in ((preempted, "PREEMPTED", 1), (cancelled, "CANCELLED", 2)):
        first, again = (job for job in submitted if job["Comment"] == hit["Comment"])
        assert (first["JobState"], again["JobState"]) == (state, "COMPLETED")
        for key, number in (("MinMemoryNode", r"(\d+)M"), ("TimeLimit", r"00:(\d+):00")):
            before, after = (int(re.fullmatch(number, job[key])[1]) for job in (first, again))
            assert after == growth * before


def test_a_refusal_stops_the_run_at_once(study, slurm, monkeypatch):
    hand_over(project(study))
    counted = slurm.wrapped(study.folder, sbatch='echo "$SBATCH_QOS" >>sent; exec $real "$@"')

    def last_words(*arguments, **variables):
        status, printed = command(*arguments, *OFTEN, cwd=study.folder, env=counted | variables)
        assert (status, "Traceback" in printed, "restart" in printed) == (1, False, False), printed
        [message] = re.findall("Error: Slurm will not run scan_shard: (.*)", printed)
        return message

    wrong = {"MANYGWAS_GPU_PARTITION": "no such", "MANYGWAS_QOS": "low"}
    message = last_words("manygwas", "run", "--profile", "slurm-gpu", **wrong)
    assert message.startswith("invalid partition specified: no such")
    assert message.endswith("Set MANYGWAS_GPU_PARTITION.")
    assert (study.folder / "sent").read_text() == "low\n"
    assert Schedule.load(Layout(study.output, study.private), SCAN).on_gpu  # first for a CPU
    assert message in command("manygwas", "status", study.output, cwd=study.folder)[1]

    # Slurm accepts these, and would never start them.
    too_long = ("--set-resources", "scan_shard:runtime=61", "--set-threads", "scan_shard=3")
    message = last_words("snakemake", "--profile", "slurm-gpu", *too_long)
    assert "PartitionTimeLimit" in message
    assert "scan_shard:runtime=" in message
    left = {(job["JobState"], job["CPUs/Task"]) for job in slurm.jobs(study.folder)}
    assert left == {("CANCELLED", "3")}

    monkeypatch.setenv("SLURM_CONF", slurm.environment["SLURM_CONF"])
    assert gpu_limits.__wrapped__("gpu", "gpu:a100-80gb:1", "nvlink") == Limits(4, 16000, 60)


def test_what_each_profile_asks_for(study):
    project(study)
    assert command("manygwas", "run", "--until", "plan_shards", cwd=study.folder)[0] == 1
    site = {"MANYGWAS_GPU_PARTITION": "big", "MANYGWAS_GPU_TYPE": "a100", "MANYGWAS_ACCOUNT": "007"}
    site |= {
        "MANYGWAS_GPU_QOS": "high",
        "PATH": without_slurm(study.folder),
    }  # a dry run needs no Slurm

    def requests(*arguments, cwd=study.folder):
        flags = ("--dry-run", "--set-resources", "scan_shard:runtime=9")
        status, printed = command(*arguments, *flags, cwd=cwd, env=os.environ | site)
        assert status == 0, printed
        return dict(
            re.findall(r"rule (\w+):\n(?:    .*\n)*?((?:    threads.*\n)?    resources.*)", printed)
        )

    gpu = requests("snakemake", "--profile", "slurm-gpu")
    for part in ("gres=gpu:a100:1", "slurm_partition=big", "slurm_account=007", "qos=high"):
        assert part in gpu["scan_shard"]
    assert ("runtime=9" in gpu["scan_shard"], "threads: 4" in gpu["scan_shard"]) == (True, True)
    assert ("gres" in gpu["merge_shards"], "qos" in gpu["merge_shards"]) == (False, False)
    assert "gres" not in requests("snakemake", "--profile", "local")["scan_shard"]
    (study.folder / "slurm-cpu").unlink()  # the command then finds the one it ships with
    cpu = requests("manygwas", "run", "--profile", "slurm-cpu")["scan_shard"]
    assert ("gres" in cpu, "slurm_account=007" in cpu) == (False, True)
    no_gpu = {"MANYGWAS_REQUEST_GPU": "1", "CUDA_VISIBLE_DEVICES": ""}  # as in a slurm-gpu job
    status, printed = command("manygwas", "run", cwd=study.folder, env=os.environ | no_gpu)
    assert (status, printed.count("finds no GPU"), "scan.device: cpu" in printed) == (1, 1, True)

    # Outside such a job, a card that torch cannot use is named once, by the first of two shards.
    (study.folder / "bin/nvidia-smi").write_text("#!/bin/sh\necho A100, 470.82\n")
    (study.folder / "bin/nvidia-smi").chmod(0o755)
    old = {"PATH": f"{study.folder}/bin:{os.environ['PATH']}", "CUDA_VISIBLE_DEVICES": "99"}
    status, printed = command("manygwas", "run", cwd=study.folder, env=os.environ | old)
    assert (status, printed.count("/whl/cu126")) == (0, 1), printed
    assert "Warning: A GPU went unused" in printed
