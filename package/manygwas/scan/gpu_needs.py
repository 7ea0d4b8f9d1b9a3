"""What a scan takes of a GPU and of the host that feeds it. These are projections."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

# Blocks that the host holds beyond one a thread, and the most tiles that it writes at once.
SPARE_BLOCKS, WRITERS = 6, 8
FEWEST_THREADS = 4
# For a time limit: an older card on the torch path, a slow core and a busy shared disk.
OLD_CARD, SLOW_CORE, SLOW_DISK = 25, 4, 20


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

    def minutes(self, threads: int) -> int:
        seconds = OLD_CARD * self.device_seconds + SLOW_DISK * self.disk_seconds
        seconds += SLOW_CORE * self.host_seconds / min(threads, self.most_threads)
        return 10 + math.ceil(seconds / 60)
