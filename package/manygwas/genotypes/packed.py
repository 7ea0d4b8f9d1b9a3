"""A .bed's bytes as they are, for a device that unpacks them itself. Needs no library."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from manygwas.errors import InputError
from manygwas.genotypes.source import Allocator, row_checksums, runs_of

# Of the four calls in each byte.
_COPIES = np.array([2, np.nan, 1, 0])[np.arange(256)[:, None] >> np.arange(0, 8, 2) & 3]


def pack(calls: np.ndarray) -> np.ndarray:
    """A .bed's bytes for (variants, samples) copies of the first allele; -1 or -9 is missing."""
    codes = np.full((len(calls), -(-calls.shape[1] // 4) * 4), 2, np.int8)  # 2 is packed as 00
    codes[:, : calls.shape[1]] = calls
    fours = codes.view("<u4")
    fours &= 0x03030303  # a missing call becomes 3
    fours *= 0x01041040  # adds up the four pairs of bits in the top byte
    pairs = (fours >> 24).astype(np.uint8)
    return ~(pairs ^ (pairs >> 1 & 0x55))


@dataclass(frozen=True)
class PackedBlock:
    data: np.ndarray  # (variants, bytes) of uint8, with every sample of the file
    positions: np.ndarray  # the samples wanted

    @staticmethod
    def empty(
        variants: int, samples: int, positions: np.ndarray, allocate: Allocator
    ) -> "PackedBlock":
        width = -(-samples // 4)
        return PackedBlock(allocate(variants * width).reshape(variants, width), positions)

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, variants: slice | np.ndarray) -> "PackedBlock":
        return PackedBlock(self.data[variants], self.positions)

    def dosages(self, variants: np.ndarray) -> np.ndarray:
        copies = _COPIES.take(self.data[variants], axis=0).reshape(-1, 4 * self.data.shape[1])
        if self.positions[-1] < len(self.positions):
            return copies[:, : len(self.positions)]
        return copies.take(self.positions, axis=1)

    def checksums(self) -> np.ndarray:
        return row_checksums(self.data)


class PackedReader:
    def __init__(
        self, path: Path, samples: int, positions: np.ndarray, allocate: Allocator
    ) -> None:
        self.path, self.positions, self.allocate = path, positions, allocate
        self.samples, self.stream = samples, path.open("rb")

    def read(self, records: np.ndarray, alleles: np.ndarray) -> PackedBlock:
        block = PackedBlock.empty(len(records), self.samples, self.positions, self.allocate)
        for _, run in runs_of(records - np.arange(len(records))):  # of neighbours
            rows = block.data[run]
            self.stream.seek(3 + int(records[run.start]) * rows.shape[1])
            if self.stream.readinto(rows.data) != rows.size:
                raise InputError(
                    f"{self.path} has been cut short since it was indexed. Restore it."
                )
        return block

    def close(self) -> None:
        self.stream.close()
