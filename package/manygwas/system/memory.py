"""Keeping freed memory for reuse, in a job that allocates the same large arrays again and again."""

import ctypes
import sys

_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8


def reuse_freed_memory() -> None:
    """glibc hands each large array back to the kernel, and pays page faults to get it again.

    On a virtual machine those faults can cost as much as the arithmetic. This changes the whole
    process, so only the workflow's own jobs call it.
    """
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None) if sys.platform == "linux" else None
    if mallopt is not None:
        for option, value in ((_MMAP_MAX, 0), (_TRIM_THRESHOLD, 2**31 - 1), (_ARENA_MAX, 1)):
            mallopt(option, value)
