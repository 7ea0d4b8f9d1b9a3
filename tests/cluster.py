"""A real one-node Slurm on the loopback interface, and wrappers that make its commands fail."""

import os
import re
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from outside import absent, need_shared

# The node has 4 CPUs, 16000 MB and one GPU. A job in `urgent` preempts those in `gpu`.
SETTINGS = {
    "Name=gpu File": "Name=gpu Type=a100-80gb File",
    "Gres=gpu:1": "Gres=gpu:a100-80gb:1 Features=nvlink,ib",
    "PartitionName=gpu Nodes=localhost": (
        "PartitionName=gpu Nodes=localhost MaxTime=60 PreemptMode=CANCEL\n"
        "PartitionName=urgent Nodes=localhost PriorityTier=9\n"
        "PreemptType=preempt/partition_prio\nPreemptMode=REQUEUE"
    ),
}


class Cluster:
    def __init__(self, folder):
        path = f"{folder}/bin:{os.environ['PATH']}"
        self.environment = os.environ | {"SLURM_CONF": f"{folder}/slurm.conf", "PATH": path}

    def run(self, *command):
        return subprocess.check_output(command, env=self.environment, text=True)

    def jobs(self, folder):
        """Those of the runs in that folder, in order."""
        lines = self.run("scontrol", "-o", "show", "job").splitlines()
        found = [dict(re.findall(r"(\S+?)=(\S*)", line)) for line in lines if "JobId" in line]
        ours = [job for job in found if job["WorkDir"] == str(folder)]
        return sorted(ours, key=lambda job: int(job["JobId"]))

    def wrapped(self, folder, **scripts):
        """An environment in which each named command is that shell text. `$real` is the command."""
        (folder := folder / "wrappers").mkdir()
        for name, script in scripts.items():
            (folder / name).write_text(f"#!/bin/sh\nreal={shutil.which(name)}\n{script}\n")
            (folder / name).chmod(0o755)
        return self.environment | {"PATH": f"{folder}:{self.environment['PATH']}"}


@contextmanager
def running_cluster():
    script = need_shared("local-slurm").read_text()
    if os.geteuid() or not shutil.which("slurmctld", path=os.environ["PATH"] + ":/usr/sbin"):
        absent("needs root, and Debian's slurmctld, slurmd, slurm-client, munge and iproute2")
    for usual, ours in SETTINGS.items():
        assert script.count(usual) == 1
        script = script.replace(usual, ours)
    with tempfile.TemporaryDirectory(prefix="slurm") as folder:
        subprocess.run(["bash", "-c", script, "local-slurm", "start", folder], check=True)
        try:
            yield Cluster(Path(folder))
        finally:
            subprocess.run(["bash", "-c", script, "local-slurm", "stop", folder], check=True)


def until(found, driver, seconds=300):
    """The first true value of `found()`, while the driver lives."""
    deadline = time.monotonic() + seconds
    while not (value := found()):
        assert driver.poll() is None, "the run ended early"
        assert time.monotonic() < deadline, "the run hangs"
        time.sleep(0.2)
    return value
