"""What shards gather about each trait, so that the merge never reads the dense store."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from manygwas.files import atomic
from manygwas.results.statistics import HISTOGRAM_BINS

_COUNT = np.dtype("<u2")  # a part has fewer than 65,536 variants


def write_histogram(path: Path, counts: np.ndarray) -> None:
    with atomic(path) as private:
        private.write_bytes(pa.compress(counts.astype(_COUNT).data, "zstd"))


def read_histogram(path: Path, traits: int) -> np.ndarray:
    data = pa.decompress(path.read_bytes(), traits * HISTOGRAM_BINS * _COUNT.itemsize, "zstd")
    return np.frombuffer(data, _COUNT).reshape(traits, HISTOGRAM_BINS)
