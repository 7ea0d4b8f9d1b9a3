"""Which of this machine's GPUs this torch can use, and for any other, the torch that could."""

import os
import re
import shlex
import subprocess
import sys
import warnings
from dataclasses import dataclass

import torch

# The oldest NVIDIA driver for each major version of CUDA.
DRIVERS = {12: 525, 13: 580}
# The compute capabilities, as in sm_70, that torch's CUDA 12.6 build covers.
CUDA_12 = range(50, 100)


@dataclass(frozen=True)
class Cards:
    usable: list[int]
    problems: dict[int, str]  # for each of the others, the cause and the fix


def find_cards() -> Cards:
    # torch gives its reasons as warnings, in several paragraphs.
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        try:
            numbers = range(torch.cuda.device_count() if torch.cuda.is_available() else 0)
            found = {number: _lacks_kernels(number) for number in numbers}
            reason = str(said[0].message) if said else ""
        except RuntimeError as error:
            found, reason = {}, str(error)
    if not found and (problem := _cannot_start(reason)):
        found = {0: problem}
    usable = [number for number, problem in found.items() if not problem]
    return Cards(usable, {number: problem for number, problem in found.items() if problem})


def install_line(capability: int | None = None) -> str:
    """For this job's own Python. Without the `+cu`, pip would keep the build that it has."""
    build = "cu126" if capability is None or capability in CUDA_12 else "cu130"
    return (
        f"{shlex.quote(sys.executable)} -m pip install torch=={torch.__version__.split('+')[0]}"
        f"+{build} --index-url https://download.pytorch.org/whl/{build}"
    )


def _lacks_kernels(number: int) -> str | None:
    card, built = torch.cuda.get_device_properties(number), torch.cuda.get_arch_list()
    capability = 10 * card.major + card.minor
    if torch.version.hip or not built or any(_runs_on(code, capability) for code in built):
        return None
    return (
        f"torch {torch.__version__} has no code for the {card.name} on {os.uname().nodename}, "
        f"whose compute capability is {card.major}.{card.minor}. {_remedy(capability, None)}"
    )


def _runs_on(code: str, capability: int) -> bool:
    """Machine code runs on later cards of its major version, and PTX on all later ones."""
    if not (parts := re.fullmatch(r"(sm|compute)_(\d+)([a-z]?)", code)):
        return False
    built = int(parts[2])
    if parts[3] == "a":
        return capability == built
    return capability >= built and (parts[1] == "compute" or capability // 10 == built // 10)


def _cannot_start(reason: str) -> str | None:
    """Why torch sees no GPU, if there is one to see."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles"):
        return None
    listed, too_old = _ask_driver("name,driver_version"), "too old" in reason
    if not (listed or too_old):
        return None
    name, _, version = listed.rpartition(", ")
    driver = int(found[0]) if (found := re.match(r"\d+", version)) else None
    digits = _ask_driver("compute_cap").replace(".", "")  # an old driver does not know it
    remedy = _remedy(int(digits) if digits.isdecimal() else None, driver)
    start = f"torch {torch.__version__} cannot use the {name or 'GPU'} on {os.uname().nodename}"
    if not (cuda := torch.version.cuda):
        return f"{start}: it is a build without CUDA. {remedy}"
    needed = DRIVERS.get(int(cuda.split(".")[0]), 0)
    if too_old or (driver and driver < needed):
        which = f"the driver, {version}," if version else "the driver"
        return f"{start}: {which} is too old for CUDA {cuda}. {remedy}"
    cause = reason.partition("\n")[0].rstrip(".") or "CUDA did not start"
    return f"{start}: {cause}. Check the card with nvidia-smi, and CUDA_VISIBLE_DEVICES."


def _remedy(capability: int | None, driver: int | None) -> str:
    if capability is not None and capability < CUDA_12.start:
        return "No build of this torch supports so old a card."
    needed = DRIVERS[12 if capability is None or capability in CUDA_12 else 13]
    if driver and driver < needed:
        return (
            f"Have the driver raised to {needed} or later, then run `{install_line(capability)}`."
        )
    return f"Install a build that can: `{install_line(capability)}`."


def _ask_driver(fields: str) -> str:
    """About the first card. Nothing if there is no NVIDIA driver."""
    command = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=30, check=True)
    except (OSError, subprocess.SubprocessError):
        return ""
    return done.stdout.strip().partition("\n")[0]
