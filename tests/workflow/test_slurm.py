"""The profiles, on a real one-node Slurm."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time

import pytest
import yaml

from outside import absent, need_shared
from studies import command, snapshot


@pytest.fixture
def slurm():
    """The environment in which Slurm's commands reach a cluster of this test's own."""
    script = need_shared("local-slurm")
    if os.geteuid() or not shutil.which("slurmctld", path=os.environ["PATH"] + ":/usr/sbin"):
        absent("needs root, and Debian's slurmctld, slurmd, slurm-client, munge and iproute2")
    with tempfile.TemporaryDirectory(prefix="slurm") as folder:
        subprocess.run(["bash", script, "start", folder], check=True)
        path = f"{folder}/bin:{os.environ['PATH']}"
        yield os.environ | {"SLURM_CONF": f"{folder}/slurm.conf", "PATH": path}
        subprocess.run(["bash", script, "stop", folder], check=True)


def project(study, **scan):
    assert command("manygwas", "init", ".", cwd=study.folder)[0] == 0
    config = study.config(scan={"hit_p": 0.2, "shard_variants": 30, **scan})
    (study.folder / "config/config.yaml").write_text(yaml.safe_dump(config))


def jobs(environment):
    printed = subprocess.check_output(["scontrol", "-o", "show", "job"], env=environment, text=True)
    return [
        dict(re.findall(r"(\S+?)=(\S*)", line)) for line in printed.splitlines() if "JobId" in line
    ]


def test_slurm_gpu_retries_a_cancelled_shard_and_matches_a_local_run(study, slurm):
    study.run(scan={"hit_p": 0.2, "shard_variants": 7})
    expected = snapshot(study.output)
    shutil.rmtree(study.output)
    project(study, device="cpu")
    environment = slurm | {"MANYGWAS_MAIL": "root@localhost"}
    with (study.folder / "driver.log").open("w+") as log:
        driver = subprocess.Popen(
            [sys.executable, "-m", "snakemake", "--profile", "slurm-gpu"],
            cwd=study.folder,
            env=environment,
            stdout=log,
            stderr=log,
        )
        try:
            cancelled = None
            while driver.poll() is None and not cancelled:
                time.sleep(0.2)
                running = [job for job in jobs(slurm) if job["JobState"] == "RUNNING"]
                cancelled = next((job for job in running if "scan_shard" in job["Comment"]), None)
            if cancelled:
                subprocess.run(["scancel", cancelled["JobId"]], env=slurm, check=True)
            status = driver.wait(500)
        finally:
            driver.kill()
        log.seek(0)
        assert status == 0, log.read()

    assert snapshot(study.output) == expected
    submitted = jobs(slurm)
    assert len(submitted) == 10
    for job in submitted:
        is_scan = "scan_shard" in job["Comment"]
        assert ("gpu:1" in job.get("TresPerNode", ""), job["Partition"] == "gpu") == (
            is_scan,
            is_scan,
        )
        assert job["MailUser"] == "root@localhost"
    first, retry = (job for job in submitted if job["Comment"] == cancelled["Comment"])
    assert first["JobState"] == "CANCELLED"
    assert int(retry["MinMemoryNode"][:-1]) == 2 * int(first["MinMemoryNode"][:-1])
    assert retry["TimeLimit"] > first["TimeLimit"]


def test_what_each_profile_asks_for(study):
    project(study)
    assert command("manygwas", "run", "--until", "plan_shards", cwd=study.folder)[0] == 1
    site = {"MANYGWAS_GPU_PARTITION": "big", "MANYGWAS_GPU_TYPE": "a100", "MANYGWAS_ACCOUNT": "007"}

    def requests(*arguments, cwd=study.folder):
        flags = ("--dry-run", "--set-resources", "scan_shard:runtime=9")
        status, printed = command(*arguments, *flags, cwd=cwd, env=os.environ | site)
        assert status == 0, printed
        return dict(re.findall(r"rule (\w+):\n(?:    .*\n)*?    resources: (.*)", printed))

    gpu = requests("snakemake", "--profile", "slurm-gpu")
    for part in ("gres=gpu:a100:1", "slurm_partition=big", "slurm_account=007", "runtime=9"):
        assert part in gpu["scan_shard"]
    assert "gres" not in gpu["merge_shards"]
    assert "gres" not in requests("snakemake", "--profile", "local")["scan_shard"]
    (study.folder / "slurm-cpu").unlink()  # the command then finds the one it ships with
    cpu = requests("manygwas", "run", "--profile", "slurm-cpu")["scan_shard"]
    assert ("gres" in cpu, "slurm_account=007" in cpu) == (False, True)
    no_gpu = {"MANYGWAS_REQUEST_GPU": "1", "CUDA_VISIBLE_DEVICES": ""}  # as in a slurm-gpu job
    status, printed = command("manygwas", "run", cwd=study.folder, env=os.environ | no_gpu)
    assert (status, printed.count("finds no GPU"), "scan.device: cpu" in printed) == (1, 1, True)
