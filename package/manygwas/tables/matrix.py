"""A NumPy matrix on disk, of any size."""

from pathlib import Path

import numpy as np

from manygwas.errors import InputError


class Matrix:
    def __init__(self, path: Path) -> None:
        self.path = path
        array = self._map()
        if array.ndim != 2 or array.dtype.kind not in "biuf" or not array.size:
            raise InputError(
                f"{path} holds {array.dtype} of shape {array.shape}. Save a matrix of numbers."
            )
        self.shape, self.dtype = array.shape, array.dtype
        self.fortran = not array.flags.c_contiguous

    def read(self, rows: slice | np.ndarray, columns: slice | np.ndarray) -> np.ndarray:
        """A copy. The file is mapped anew each time, so that its pages do not stay resident."""
        return np.array(self._map()[rows, columns])

    def _map(self) -> np.ndarray:
        try:
            array = np.lib.format.open_memmap(self.path, mode="r")
        except Exception as error:  # a damaged header raises anything that Python's parser can
            raise InputError(
                f"{self.path} cannot be read as a NumPy matrix ({error}). It may be cut short, or "
                "hold objects: write it again with numpy.save, as numbers."
            ) from None
        return array[:, None] if array.ndim == 1 else array
