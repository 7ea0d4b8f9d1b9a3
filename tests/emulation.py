"""Builds of the compiled kernels for processors other than this one."""

import shutil
import struct
import subprocess
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np

from manygwas.kernels.compiled import library
from outside import absent, need_path

FOLDER = Path(__file__).parent / "kernels/emulated"
ARM_COMPILER, ARM_ROOT = "aarch64-linux-gnu-gcc", "/usr/aarch64-linux-gnu"


def avx512(name, folder):
    """With SIMDe's versions of the instructions. A vector that is not aligned stops it."""
    need_path("/usr/include/simde", "libsimde-dev")
    flags = f"-O1 -w -Wno-psabi -I{FOLDER} -D__AVX512BW__" + " -D__AVX512VNNI__" * (
        name == "avx512"
    )
    flags += " -fsanitize=alignment -fno-sanitize-recover=all"
    with patch.dict(library.BUILDS, {name: flags}, clear=True):
        assert library.build_all(folder)
        return library.Library(name, folder)


class Served(library.Library):
    """A library in another process, which gets a copy of each array and hands it back."""

    def __init__(self, process, shared):
        self.name, self._process, self._shared = library.PORTABLE, process, shared
        self._read_constants()

    def _constant(self, name):
        return self._ask(name, True, 0, [], [])

    def call(self, function, *arguments):
        result, kinds = library.SIGNATURES[function].split(":")
        numbers, reals, copies, arrays, end = [], [], [], 0, 0
        for kind, value in zip(kinds, arguments, strict=True):
            if isinstance(value, np.ndarray):
                start = -(-end // 64) * 64 + value.ctypes.data % 64
                copy = self._shared[start : (end := start + value.nbytes)].view(value.dtype)
                copy[:], arrays = value.ravel(), arrays | 1 << len(numbers)
                copies.append((value, copy))
                value = start
            (reals if kind == "d" else numbers).append(value or 0)
        found = self._ask(function, False, arrays, numbers, reals)
        for value, copy in copies:
            if value.flags.writeable:
                value[...] = copy.reshape(value.shape)
        return bool(found & 255) if result == "?" else found

    def _ask(self, name, is_constant, arrays, numbers, reals):
        padded = *map(int, (numbers + [0] * 24)[:24]), *(reals + [0] * 4)[:4]
        self._process.stdin.write(
            struct.pack("32s26q4d", name.encode(), is_constant, arrays, *padded)
        )
        return struct.unpack("q", self._process.stdout.read(8))[0]


@contextmanager
def arm(folder):
    if not (shutil.which(ARM_COMPILER) and shutil.which("qemu-aarch64")):
        absent(f"needs {ARM_COMPILER} and qemu-aarch64")
    with patch.dict("os.environ", CC=ARM_COMPILER), patch.object(library, "is_x86", bool):
        [built] = library.build_all(folder)
    subprocess.run([ARM_COMPILER, FOLDER / "serve.c", "-o", folder / "serve"], check=True)
    shared = np.memmap(folder / "shared", np.uint8, "w+", shape=2**28)
    command = ["qemu-aarch64", "-L", ARM_ROOT, folder / "serve", built, folder / "shared"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    ) as process:
        yield Served(process, shared)
