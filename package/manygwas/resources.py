"""What each rule asks of a scheduler. Memory and time grow with each attempt."""

import os
from collections.abc import Callable
from typing import Any

# The slurm-gpu profile sets this. A resource in the profile would be lost to any
# `--set-resources` of the user's, and with it the GPU.
GPU_VARIABLE = "MANYGWAS_REQUEST_GPU"


def growing(first: int | Callable[[Any], int]) -> Callable[[Any, int], int]:
    """A resource that is `first`, then twice that, and so on. `first` may take the wildcards."""
    return lambda wildcards, attempt: attempt * (first(wildcards) if callable(first) else first)


def gpu_request() -> dict[str, str]:
    if not os.environ.get(GPU_VARIABLE):
        return {}
    kind = os.environ.get("MANYGWAS_GPU_TYPE")
    return {
        "gres": f"gpu:{kind}:1" if kind else "gpu:1",
        "slurm_partition": os.environ.get("MANYGWAS_GPU_PARTITION") or "gpu",
    }
