"""libdeflate's own functions, which the `deflate` package carries.

The package's Python functions take the interpreter's lock back after each variant, which would
stop dozens of threads from scaling. A compiled loop calls these instead.
"""

import ctypes
import weakref
from functools import cache
from importlib import import_module

import numpy as np


class Inflater:
    """`function` and `state` are for `inflate_each` in bgen.c. Each thread needs its own."""

    def __init__(self, code: ctypes.CDLL) -> None:
        self.function = code.libdeflate_zlib_decompress
        self.state = code.libdeflate_alloc_decompressor()
        if not self.state:
            raise MemoryError
        weakref.finalize(self, code.libdeflate_free_decompressor, self.state)

    def inflate(self, stored: np.ndarray, target: np.ndarray) -> bool:
        """Whether the zlib data are sound, and just fill the target. Both are contiguous bytes."""
        spans = stored.ctypes.data, len(stored), target.ctypes.data, len(target)
        return not self.function(self.state, *spans, None)


def new_inflater() -> Inflater | None:
    """None if the package is absent, or was built without exporting them."""
    return Inflater(code) if (code := _load()) else None


@cache
def _load() -> ctypes.CDLL | None:
    pointer, size = ctypes.c_void_p, ctypes.c_size_t
    try:
        code = ctypes.CDLL(import_module("deflate._deflate").__file__)
        code.libdeflate_alloc_decompressor.restype = pointer
        code.libdeflate_free_decompressor.argtypes = [pointer]
        code.libdeflate_zlib_decompress.argtypes = [pointer, pointer, size, pointer, size, pointer]
    except (ImportError, OSError, AttributeError):
        return None
    return code
