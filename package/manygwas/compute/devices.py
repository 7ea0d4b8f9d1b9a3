"""Which device a job computes on."""

import itertools
import logging
import os
import re
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import torch

from manygwas.compute.cards import Cards, find_cards, install_line
from manygwas.errors import InputError
from manygwas.system.locks import try_lock

logger = logging.getLogger(__name__)


def resolve_device(name: str) -> torch.device:
    """A GPU that was asked for by name must be usable. `auto` may fall back on the CPU."""
    if not re.fullmatch(r"auto|(cpu|cuda)(:(0|[1-9]\d*))?", name):
        raise InputError(f"The device is '{name}'. Use cpu, cuda or auto.")
    if name.startswith("cpu"):
        return torch.device(name)
    cards = find_cards()
    if name in ("auto", "cuda"):
        if usable := _usable(cards, name):
            return torch.device(f"cuda:{usable[0]}" if cards.problems else "cuda")
        return torch.device("cpu")
    if (device := torch.device(name)).index not in cards.usable:
        raise _refusal(cards.problems.get(device.index), f" as {name}")
    return device


@contextmanager
def claim_device(device: str, scheduled_gpu: bool) -> Iterator[str]:
    """Resolve a shard's device. Without a scheduler, wait for a GPU that no other shard has."""
    if device != "cpu" and scheduled_gpu:
        yield "cuda"
    elif device == "cpu" or not (numbers := _usable(find_cards(), device)):
        yield "cpu"
    else:
        for attempt, number in enumerate(itertools.cycle(numbers), 1):
            name = f"manygwas-{os.getuid()}-{torch.cuda.get_device_properties(number).uuid}.lock"
            with Path(tempfile.gettempdir(), name).open("a") as lock:
                if try_lock(lock):
                    yield f"cuda:{number}"
                    return
            if attempt == len(numbers):
                logger.info("waiting for a free GPU")
            time.sleep(0.1 if attempt >= len(numbers) else 0)


def _usable(cards: Cards, name: str) -> list[int]:
    """There may be none only under `auto`."""
    problem = next(iter(cards.problems.values()), None)
    if not cards.usable and name != "auto":
        raise _refusal(problem)
    if not cards.usable and problem:
        _warn_once(f"The work goes on on the CPU, since {problem}")
    return cards.usable


def _refusal(problem: str | None, which: str = "") -> InputError:
    if not problem:
        problem = f"torch {torch.__version__} finds no GPU{which} on {os.uname().nodename}."
        problem += " Run where there is one."
        if not (torch.version.cuda or torch.version.hip):
            problem += f" It also takes a CUDA build of torch: `{install_line()}`."
    return InputError(f"A GPU was asked for, but {problem} To do without, set scan.device: cpu.")


@cache
def _warn_once(message: str) -> None:
    logger.warning(message, extra={"unused_gpu": True})
