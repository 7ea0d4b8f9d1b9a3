"""What a real Slurm cannot be made to do in seconds, played by scripts in its commands' place."""

import os
import re

import pytest

from manygwas.pipeline.slurm import nodes
from manygwas.pipeline.slurm.nodes import Limits
from manygwas.pipeline.slurm.refusals import FULL_QUEUE, OUTAGE, refusal
from studies import command

SNAKEFILE = """
from manygwas.pipeline.slurm import executor

executor.adopt_slurm(Path("slurm.log"))
executor.RESUBMISSIONS = 1
executor.OUTAGE_SECONDS = 1

rule all:
    input: config["jobs"].split()

rule work:
    output: "{job,[a-z_]+}"
    shell: "touch {output}"
"""
# A job's ID is its line in `sent`, and its name says what becomes of it.
SBATCH = """name=$(echo "$@" | sed 's/.*--comment rule_work_wildcards_\\([a-z_]*\\).*/\\1/')
echo $name >>sent; wc -l <sent"""
SQUEUE = """number=0; while read name; do
    number=$((number + 1))
    case $name in
        fine) touch fine; echo "$number|COMPLETED|None";;
        out_of_memory|node_fail|special_exit) echo "$number|$(echo $name | tr a-z A-Z)|None";;
        held) echo "$number|PENDING|launch failed requeued held";;
        too_long) mkdir asked 2>/dev/null && why=Config || why=TimeLimit
            echo "$number|PENDING|Partition$why";;
        accounted) touch accounted; echo $number >account;;
    esac
done <sent"""


def run_with(folder, jobs, **scripts):
    (folder / "Snakefile").write_text(SNAKEFILE)
    (folder / "bin").mkdir()
    usual = {"sbatch": SBATCH, "squeue": SQUEUE, "scancel": 'echo "$@" >>cancelled'}
    usual |= {"sacct": 'grep -qx "$4" account && echo COMPLETED', "scontrol": ":", "sinfo": "false"}
    for name, script in (usual | scripts).items():
        (folder / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / "bin" / name).chmod(0o755)
    flags = "--executor slurm --jobs 9 --retries 1 --keep-going --latency-wait 1 --forceall"
    flags += " --slurm-init-seconds-before-status-checks 1 --scheduler greedy --config"
    environment = os.environ | {"PATH": f"{folder}/bin:{os.environ['PATH']}"}
    return command("snakemake", *flags.split(), f"jobs={jobs}", cwd=folder, env=environment)


def test_every_way_for_a_job_to_end_ends_the_run(tmp_path):
    (tmp_path / "forgotten").touch()  # by an earlier run, so it must not count
    tries = {"fine": 1, "accounted": 1, "out_of_memory": 2, "special_exit": 2, "held": 2}
    tries |= {"forgotten": 2, "node_fail": 3}
    status, printed = run_with(tmp_path, " ".join(tries))
    sent = (tmp_path / "sent").read_text().split()
    assert (status, {name: sent.count(name) for name in tries}) == (1, tries), printed
    assert printed.count("Finished jobid") == 2
    cancelled = {sent[int(number) - 1] for number in (tmp_path / "cancelled").read_text().split()}
    assert cancelled == {"special_exit", "held", "forgotten"}


def test_a_vague_reason_waits_for_the_one_that_names_the_limit(tmp_path):
    assert run_with(tmp_path, "too_long")[0] == 1
    assert re.search("PartitionTimeLimit.*work:runtime=", (tmp_path / "slurm.log").read_text())


def test_a_full_queue_is_waited_out_but_not_a_long_outage(tmp_path):
    full = 'echo "sbatch: error: QOSMaxSubmitJobPerUserLimit" >&2; exit 1'
    (tmp_path / "slurm.log").write_text("mine")
    status, printed = run_with(
        tmp_path,
        "first second",
        sbatch=f"if [ -e sent ] && mkdir full; then {full}; fi\n{SBATCH}",
        squeue='[ $(wc -l <sent) = 1 ] && echo "1|RUNNING" || { echo Away >&2; exit 1; }',
    )
    assert (status, "takes no more jobs" in printed, "restart" in printed) == (1, True, False)
    assert sorted((tmp_path / "sent").read_text().split()) == ["first", "second"]
    assert re.search("not answered.*Away.*run the same", (tmp_path / "slurm.log").read_text())
    assert (tmp_path / "slurm.log.yours").read_text() == "mine"
    assert (tmp_path / "cancelled").read_text().startswith("--name")


@pytest.mark.parametrize(
    ("reason", "on_gpu", "first"),
    [
        ("Invalid account or account/partition combination specified", True, "GPU_ACCOUNT"),
        ("Invalid account or account/partition combination specified", False, "ACCOUNT"),
        ("Invalid partition name specified", False, "CPU_PARTITION"),
        ("Invalid qos specification", True, "GPU_QOS"),
        ("Invalid feature specification", True, "GPU_CONSTRAINT"),
        ("Invalid generic resource (gres) specification", True, "GPU_TYPE"),
        ("Requested node configuration is not available", True, "GPU_PARTITION"),
        ("AssocMaxSubmitJobLimit; Job violates accounting/QOS policy", False, "ACCOUNT"),
        ("Ask the help desk, and try again", True, "GPU_ACCOUNT"),
    ],
)
def test_a_refusal_names_its_variable(reason, on_gpu, first):
    message = refusal("scan_shard", reason, on_gpu)
    assert (reason in message, re.findall(r"MANYGWAS_(\w+)", message)[0]) == (True, first)
    assert not OUTAGE.search(reason)
    assert bool(FULL_QUEUE.search(reason)) == ("SubmitJob" in reason)


def test_a_gpu_gets_its_share_of_the_nodes_that_could_run_it(monkeypatch):
    shown = {
        "partition": "PartitionName=gpu MaxTime=1-02:00:00 MaxMemPerNode=UNLIMITED\n"
        "PartitionName=short MaxTime=00:30:00 MaxCPUsPerNode=8 MaxMemPerCPU=1000",
        "node": "NodeName=a CPUEfctv=60 CPUTot=64 AvailableFeatures=ib,amd RealMemory=500000 "
        "MemSpecLimit=4000 Gres=gpu:h100:4(S:0,1) Partitions=gpu,short\n"
        "NodeName=b CPUTot=24 AvailableFeatures=ib Gres=gpu:v100:2(S:0),gpu:t4:2(S:1),mps:400 "
        "RealMemory=90000 Partitions=gpu\n"
        "NodeName=c CPUTot=2 Gres=(null) RealMemory=900000 Partitions=gpu",
    }
    monkeypatch.setattr(nodes, "ask", lambda *words, seconds: shown[words[-1]])
    limits = nodes.gpu_limits.__wrapped__
    assert limits("gpu", "gpu:1", "") == Limits(6, 496_000, 1560)
    assert limits("gpu", "gpu:h100:1", "") == limits("gpu", "gpu:1", "ib&amd")
    assert limits("gpu", "gpu:h100:1", "") == Limits(15, 496_000, 1560)
    assert limits("gpu", "gpu:t4:1", "ib|amd") == Limits(6, 90_000, 1560)
    assert limits("short", "gpu:1", "") == Limits(8, 8000, 30)
    assert limits("other", "gpu:1", "") == Limits()
