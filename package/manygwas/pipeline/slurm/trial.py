"""Asking Slurm whether it would take a job, without queueing one."""

import os
import shlex
from argparse import Namespace
from types import SimpleNamespace
from typing import Any

from snakemake.iocontainers import ResourceList
from snakemake_executor_plugin_slurm.submit_string import get_submit_command
from snakemake_interface_executor_plugins.registry import ExecutorPluginRegistry

from manygwas.pipeline.slurm.commands import NoAnswer, ask
from manygwas.pipeline.slurm.executor import account_flag, gres_flag, use_qos
from manygwas.pipeline.slurm.nodes import time_limit


def objection(resources: dict[str, Any], flags: Namespace) -> str:
    """Slurm's reason, if it would refuse the very `sbatch` that the executor would send."""
    use_qos()
    job = SimpleNamespace(threads=resources["_cores"], resources=ResourceList(fromdict=resources))
    partition = str(resources.get("slurm_partition") or "")
    given = {"run_uuid": "manygwas-check", "comment_str": "check", "slurm_logfile": os.devnull}
    given |= {"account": account_flag(job), "workdir": "."}
    given["partition"] = f"-p {shlex.quote(partition)}" if partition else ""
    settings = ExecutorPluginRegistry().get_plugin("slurm").get_settings(flags)
    call = get_submit_command(job, given, settings) + gres_flag(job)
    try:
        ask(*shlex.split(call), "--test-only", "--wrap", "true", seconds=20)
        # By default Slurm takes such a job, and leaves it pending.
        if (minutes := resources["runtime"]) > (limit := time_limit(partition)):
            return f"its time limit is {minutes} minutes, and the partition allows {limit}"
    except NoAnswer as error:
        return str(error).replace("sbatch: error: ", "").replace("allocation failure: ", "")
    return ""
