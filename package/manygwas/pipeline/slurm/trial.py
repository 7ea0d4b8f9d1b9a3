"""Asking Slurm whether it would take a job, without queueing one."""

import os
import shlex
from argparse import Namespace
from types import SimpleNamespace
from typing import Any

from snakemake.iocontainers import ResourceList
from snakemake_executor_plugin_slurm.submit_string import get_submit_command

from manygwas.pipeline.slurm.commands import NoAnswer, ask
from manygwas.pipeline.slurm.executor import account_flag, gres_flag, use_qos


def objection(resources: dict[str, Any], flags: Namespace) -> str:
    """Slurm's reason, if it would refuse the very `sbatch` that the executor would send."""
    use_qos()
    job = SimpleNamespace(threads=resources["_cores"], resources=ResourceList(fromdict=resources))
    partition = resources.get("slurm_partition")
    given = {"run_uuid": "manygwas-check", "comment_str": "check", "slurm_logfile": os.devnull}
    given |= {"account": account_flag(job), "workdir": "."}
    given["partition"] = f"-p {shlex.quote(str(partition))}" if partition else ""
    names = ("requeue", "no_requeue", "qos", "reservation")
    settings = SimpleNamespace(**{name: getattr(flags, f"slurm_{name}") for name in names})
    call = get_submit_command(job, given, settings) + gres_flag(job)
    try:
        ask(*shlex.split(call), "--test-only", "--wrap", "true", seconds=20)
    except NoAnswer as error:
        return str(error).replace("sbatch: error: ", "").replace("allocation failure: ", "")
    return ""
