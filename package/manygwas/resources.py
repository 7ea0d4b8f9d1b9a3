"""What each rule asks of a scheduler. Memory and time grow with each attempt."""

import os
import re
from collections.abc import Callable, Mapping
from typing import Any

from manygwas.errors import InputError
from manygwas.scan.plan import NullBlock, Shard
from manygwas.slurm.nodes import Limits, gpu_limits

# The slurm-gpu profile sets this. A resource in the profile would be lost to any
# `--set-resources` of the user's, and with it the GPU.
GPU_VARIABLE = "MANYGWAS_REQUEST_GPU"
GPU_SETTINGS = {
    "slurm_account": "MANYGWAS_GPU_ACCOUNT",
    "qos": "MANYGWAS_GPU_QOS",
    "constraint": "MANYGWAS_GPU_CONSTRAINT",
}
USUAL_THREADS = 4
CUDA_MB = 2000  # its libraries and context, on the host


def growing(first: int | Callable[[Any], int]) -> Callable[[Any, int], int]:
    """A resource that is `first`, then twice that, and so on. `first` may take the wildcards."""
    return lambda wildcards, attempt: attempt * (first(wildcards) if callable(first) else first)


def expects_gpu(device: str) -> bool:
    """Whether jobs with this setting are sure to compute on a GPU, or else fail."""
    return device == "cuda" or (device == "auto" and bool(os.environ.get(GPU_VARIABLE)))


def gpu_request() -> dict[str, str]:
    if not os.environ.get(GPU_VARIABLE):
        return {}
    kind = os.environ.get("MANYGWAS_GPU_TYPE", "")
    if re.search(r"[\s:,]", kind):
        raise InputError(
            f"MANYGWAS_GPU_TYPE is '{kind}'. Give one type alone, such as a100 for gpu:a100:1. "
            "`sinfo -o %G` lists them."
        )
    return {
        "gres": f"gpu:{kind}:1" if kind else "gpu:1",
        "slurm_partition": os.environ.get("MANYGWAS_GPU_PARTITION") or "gpu",
    } | {key: os.environ[name] for key, name in GPU_SETTINGS.items() if os.environ.get(name)}


class DeviceRule:
    """The requests of a rule that can use a GPU, kept within what the GPU nodes can give."""

    def __init__(
        self, device: str | None, overrides: Mapping[str, object], is_driver: bool
    ) -> None:
        """`device` is None if it has no use for one in this run. `overrides` are the user's."""
        self.on_gpu = device is not None and expects_gpu(device)
        self._request = {} if device is None else gpu_request()
        self._overrides, self._is_driver = overrides, is_driver

    def threads(self, wanted: int) -> Callable[[Any], int]:
        return lambda wildcards: min(wanted, self._limits.cores)

    def resources(self, needs: Callable[[Any, int], tuple[int, int]]) -> dict[str, Any]:
        """`needs` takes a job's wildcards and threads, and gives its megabytes and minutes."""

        def memory(wildcards: Any, threads: int, attempt: int) -> int:
            first = needs(wildcards, threads)[0] + CUDA_MB * self.on_gpu
            return min(attempt * first, self._limits.mem_mb)

        def runtime(wildcards: Any, threads: int, attempt: int) -> int:
            return min(attempt * needs(wildcards, threads)[1], self._limits.minutes)

        return {**self._request, "mem_mb": memory, "runtime": runtime}

    def null_needs(self, block: NullBlock) -> tuple[int, int]:
        return block.mem_mb, block.gpu_minutes if self.on_gpu else block.minutes

    def scan_needs(self, shard: Shard, threads: int) -> tuple[int, int]:
        if self.on_gpu:
            return shard.gpu.mem_mb(threads), shard.gpu.minutes(threads)
        return shard.mem_mb, shard.minutes

    def scan_threads(self, shard: Shard) -> int:
        """Without a scheduler, more would take the cores of the jobs on the other GPUs."""
        wanted = shard.gpu.threads if self.on_gpu and self._request else USUAL_THREADS
        threads = min(wanted, self._limits.cores)
        while threads > USUAL_THREADS and shard.gpu.mem_mb(threads) + CUDA_MB > self._limits.mem_mb:
            threads -= 1  # each holds a block
        return threads

    @property
    def _limits(self) -> Limits:
        if not self._request:
            return Limits()
        if not self._is_driver:  # a job reads the rules again, and must keep to what it was given
            cores = os.environ.get("SLURM_CPUS_PER_TASK")
            return Limits(cores=int(cores)) if cores else Limits()
        asked = {**self._request, **self._overrides}
        return gpu_limits(
            *(str(asked.get(key, "")) for key in ("slurm_partition", "gres", "constraint"))
        )
