"""What a scan takes of a GPU and of the host that feeds it. These are projections."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

# The slurm-gpu profile sets this. A resource in the profile would be lost to any
# `--set-resources` of the user's, and with it the GPU.
GPU_VARIABLE = "MANYGWAS_REQUEST_GPU"
# Blocks that the host holds beyond one a thread, and the most tiles that it writes at once.
SPARE_BLOCKS, WRITERS = 6, 8
FEWEST_THREADS = 4
GPU_BLOCK_BYTES, GPU_BLOCK_VARIANTS = 2**26, 32  # at most the first, unless the second takes more
# For a time limit: an older card on the torch path, a slow core and a busy shared disk.
OLD_CARD, SLOW_CORE, SLOW_DISK = 25, 4, 20


def expects_gpu(device: str | None) -> bool:
    """Whether jobs with this setting are sure to compute on a GPU, or else fail."""
    return device == "cuda" or (device == "auto" and bool(os.environ.get(GPU_VARIABLE)))


@dataclass(frozen=True)
class GpuNeeds:
    most_threads: int = 1  # that can be kept busy
    base_mb: int = 0
    block_mb: int = 0
    tile_mb: int = 0
    device_seconds: float = 0
    host_seconds: float = 0  # of one core
    disk_seconds: float = 0

    @staticmethod
    def together(shards: Sequence["GpuNeeds"]) -> "GpuNeeds":
        """Of a job that scans these one after another."""
        return GpuNeeds(
            max(one.most_threads for one in shards),
            max(one.base_mb for one in shards),
            max(one.block_mb for one in shards),
            max(one.tile_mb for one in shards),
            round(sum(one.device_seconds for one in shards), 3),
            round(sum(one.host_seconds for one in shards), 3),
            round(sum(one.disk_seconds for one in shards), 3),
        )

    @property
    def threads(self) -> int:
        """A core that would work for less than a second is not worth waiting for in the queue."""
        return max(FEWEST_THREADS, min(self.most_threads, int(self.host_seconds)))

    @property
    def seconds(self) -> float:
        """If all goes well. The three overlap."""
        return max(self.device_seconds, self.host_seconds / self.most_threads, self.disk_seconds)

    def mem_mb(self, threads: int) -> int:
        blocks = (threads + SPARE_BLOCKS) * self.block_mb
        return self.base_mb + blocks + min(threads, WRITERS) * self.tile_mb

    def longest(self, threads: int) -> float:
        """In seconds, for a time limit."""
        seconds = OLD_CARD * self.device_seconds + SLOW_DISK * self.disk_seconds
        return seconds + SLOW_CORE * self.host_seconds / min(threads, self.most_threads)
