"""Which device a job computes on."""

import itertools
import logging
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from manygwas.errors import InputError
from manygwas.locks import try_lock

logger = logging.getLogger(__name__)


def resolve_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if not name.startswith(("cpu", "cuda")):
        raise InputError(f"The device is '{name}'. Use cpu, cuda or auto.")
    if name.startswith("cuda") and not torch.cuda.is_available():
        raise InputError(
            f"A GPU was asked for, but torch {torch.__version__} finds no GPU on "
            f"{os.uname().nodename}. Run where there is one, with a CUDA build of torch, or set "
            "scan.device: cpu."
        )
    return torch.device(name)


@contextmanager
def claim_device(device: str, scheduled_gpu: bool) -> Iterator[str]:
    """Resolve a shard's device. Without a scheduler, wait for a GPU that no other shard has."""
    if device != "cpu" and scheduled_gpu:
        yield "cuda"
    elif device == "cpu" or not torch.cuda.is_available():
        yield device
    else:
        numbers = range(torch.cuda.device_count())
        for attempt, number in enumerate(itertools.cycle(numbers), 1):
            name = f"manygwas-{os.getuid()}-{torch.cuda.get_device_properties(number).uuid}.lock"
            with Path(tempfile.gettempdir(), name).open("a") as lock:
                if try_lock(lock):
                    yield f"cuda:{number}"
                    return
            if attempt == len(numbers):
                logger.info("waiting for a free GPU")
            time.sleep(0.1 if attempt >= len(numbers) else 0)
