"""The most that a job with one GPU can get from a partition."""

import re
import sys
from dataclasses import dataclass
from functools import cache

from manygwas.pipeline.slurm.commands import NoAnswer, ask

UNLIMITED = sys.maxsize


@dataclass(frozen=True)
class Limits:
    cores: int = UNLIMITED  # one GPU's share, on the node that has fewest for each
    mem_mb: int = UNLIMITED  # all of the largest node's, which only a large job or a retry reaches
    minutes: int = UNLIMITED


@cache
def gpu_limits(partitions: str, gres: str, constraint: str) -> Limits:
    """No limit if Slurm is absent, as it may be for a dry run, or knows no such node."""
    try:
        described = {one["PartitionName"]: one for one in _show("partition")}
        nodes = _show("node")
    except NoAnswer:
        return Limits()
    found = [
        _limits(described[name], node, gpus)
        for node in nodes
        for name in set(partitions.split(",")) & set(node.get("Partitions", "").split(","))
        if name in described and (gpus := _gpus(node, gres)) and _has_features(node, constraint)
    ]
    return Limits(
        min((one.cores for one in found), default=UNLIMITED),
        max((one.mem_mb for one in found), default=UNLIMITED),
        min((one.minutes for one in found), default=UNLIMITED),
    )


def time_limit(partitions: str) -> int:
    """The longest of theirs, or that of the default one."""
    key, wanted = ("PartitionName", partitions.split(",")) if partitions else ("Default", ["YES"])
    found = [_minutes(one) for one in _show("partition") if one[key] in wanted]
    return max(found, default=UNLIMITED)


def _show(what: str) -> list[dict[str, str]]:
    lines = ask("scontrol", "--all", "--oneliner", "show", what, seconds=20).splitlines()
    return [fields for line in lines if (fields := dict(re.findall(r"(\w+)=(\S*)", line)))]


def _limits(partition: dict[str, str], node: dict[str, str], gpus: int) -> Limits:
    def number(fields: dict[str, str], key: str, default: int = UNLIMITED) -> int:
        return (int(fields[key]) if fields.get(key, "").isdecimal() else 0) or default

    cores = min(number(node, "CPUTot"), number(node, "CPUEfctv"))
    usable = min(cores, number(partition, "MaxCPUsPerNode"))
    mem_mb = min(
        number(node, "RealMemory") - number(node, "MemSpecLimit", 0),
        number(partition, "MaxMemPerNode"),
        number(partition, "MaxMemPerCPU") * usable,
    )
    return Limits(max(1, min(cores // gpus, usable)), mem_mb, _minutes(partition))


def _minutes(partition: dict[str, str]) -> int:
    clock = re.fullmatch(r"(?:(\d+)-)?(\d+):(\d+):\d+", partition.get("MaxTime", ""))
    return 1440 * int(clock[1] or 0) + 60 * int(clock[2]) + int(clock[3]) if clock else UNLIMITED


def _gpus(node: dict[str, str], gres: str) -> int:
    """How many it has of every type, if it has the wanted one. `gres` is as in `gpu:a100:1`."""
    listed = re.sub(r"\(.*?\)", "", node.get("Gres", "")).split(",")  # less the sockets of each
    counts = [found for one in listed if (found := re.fullmatch(r"(gpu(?::.+)?):(\d+)", one))]
    wanted = re.sub(r":\d+$", "", gres)
    has_wanted = any(wanted in ("gpu", found[1]) for found in counts)
    return sum(int(found[2]) for found in counts) if has_wanted else 0


def _has_features(node: dict[str, str], constraint: str) -> bool:
    """Brackets and counts are not followed. They seldom matter for a job on one node."""
    features = set(node.get("AvailableFeatures", "").split(","))
    options = re.sub(r"\*\d+", "", constraint).split("|")
    return any(features >= set(re.findall(r"[^&,()\[\]]+", option)) for option in options)
