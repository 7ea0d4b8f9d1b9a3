"""What shards gather about each trait, so that neither merge nor report reads the dense store."""

import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa


@dataclass(frozen=True)
class Summary:
    """Of one panel on one part."""

    counts: np.ndarray  # (traits, bins of |t|); a part has fewer than 65,536 variants
    # The stretches that the part touches: pos // width, times the shard's contigs, plus the contig.
    bins: np.ndarray
    peaks: np.ndarray  # (traits, those stretches): the largest |t|, or -1 if there is no test
    # By variant: the furthest `Outcome` of any trait. For components, their share and the eaf.
    variants: np.ndarray

    def save(self, path: Path) -> None:
        data = io.BytesIO()
        for array in (self.counts.astype(np.uint16), self.bins, self.peaks, self.variants):
            np.save(data, array)
        path.parent.mkdir(parents=True, exist_ok=True)
        packed = pa.compress(data.getbuffer(), "zstd", asbytes=True)
        path.write_bytes(data.tell().to_bytes(8, "little") + packed)

    @staticmethod
    def load(path: Path) -> "Summary":
        packed = path.read_bytes()
        size = int.from_bytes(packed[:8], "little")
        data = io.BytesIO(pa.decompress(packed[8:], size, "zstd", asbytes=True))
        return Summary(*(np.load(data) for _ in range(4)))
