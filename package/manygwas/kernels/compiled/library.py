"""Building the C files as shared libraries, and loading the one that suits this processor.

The package's build runs this file on its own, so it imports only the standard library.
"""

import ctypes
import hashlib
import os
import platform
import shlex
import subprocess
from functools import cache
from pathlib import Path
from typing import Any

FOLDER = Path(__file__).parent
# Names the most that may be used: one of BUILDS, or "torch" for none of them. "triton" limits
# nothing here: it demands the scan's GPU kernels.
LIMIT_VARIABLE = "MANYGWAS_KERNELS"
FLAGS = "-O3 -ffp-contract=off -shared -fPIC"
_AVX2 = "-mavx2 -mbmi2 -mpopcnt"
BUILDS = {
    "avx512": f"{_AVX2} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni",
    "avx2": _AVX2,
}
PORTABLE = "portable"  # for any processor, and so of these files alone
PORTABLE_SOURCES = ("bgen.c", "net.c", "pgen.c")
_TYPES = {"l": ctypes.c_long, "i": ctypes.c_int, "d": ctypes.c_double, "?": ctypes.c_bool}
# The result's type, then the arguments'. `p` is an array.
_SIGNATURES = {
    "is_supported": "?:",
    "multiply": ":plllpllldpp",
    "multiply_words": ":pllpllldpp",
    "widen_digits": ":plililp",
    "transpose": ":plllp",
    "multiply_sets": ":pllpplpllldpp",
    "split_calls": "l:pl?plllpppp",
    "split_dosages": "l:pl?illlilpppp",
    "square": ":plililp",
}
_PORTABLE_SIGNATURES = {
    "net_path": "l:pllpdpldpp",
    "gather_bgen": "l:ipll?plp",
    "inflate_each": "l:pppplp",
    "decode_bgen": "l:ppllplplp",
    "read_pgen": "l:ipplpllplpl",
}


class Library:
    """Its functions take C-contiguous NumPy arrays, and run without the interpreter's lock."""

    def __init__(self, name: str) -> None:
        self.name, self._code = name, ctypes.CDLL(str(FOLDER / file_name(name)))
        if name != PORTABLE:
            self.strip, self.batch, self.digit_bits, self.spare_samples = (
                ctypes.c_long.in_dll(self._code, constant).value
                for constant in ("strip", "batch", "digit_bits", "spare_samples")
            )
        signatures = _PORTABLE_SIGNATURES | ({} if name == PORTABLE else _SIGNATURES)
        for function, signature in signatures.items():
            result, arguments = signature.split(":")
            code = getattr(self._code, function)
            code.restype = _TYPES.get(result)
            code.argtypes = [_TYPES.get(letter, ctypes.c_void_p) for letter in arguments]

    def call(self, function: str, *arguments: Any) -> Any:
        return getattr(self._code, function)(*map(_address, arguments))


def checked(result: int, path: Path) -> int:
    """A decoder's result, which is minus the system's error number if reading failed."""
    if result < 0:
        raise OSError(-result, os.strerror(-result), str(path))
    return result


def _address(argument: Any) -> Any:
    if not hasattr(argument, "ndim") or not argument.ndim:
        return argument
    if not argument.flags.c_contiguous:
        raise ValueError("a compiled kernel was given an array that is not contiguous")
    return argument.ctypes.data


def file_name(build: str) -> str:
    """Holds a digest of the sources, so that a stale library is never loaded."""
    sources = b"".join(path.read_bytes() for path in sorted(FOLDER.glob("*.[ch]")))
    digest = hashlib.sha256(sources + BUILDS.get(build, "").encode()).hexdigest()
    return f"lib{build}-{digest[:12]}.so"


def build_all(target: Path) -> list[Path]:
    """The libraries that could be built. Without them the scan runs on torch alone."""
    built = []
    for build, flags in ((BUILDS if is_x86() else {}) | {PORTABLE: ""}).items():
        command = [*shlex.split(os.environ.get("CC", "cc")), *FLAGS.split()]
        sources = sorted(FOLDER.glob("*.c"))
        sources = [path for path in sources if build != PORTABLE or path.name in PORTABLE_SOURCES]
        command += [*flags.split(), *map(str, sources)]
        try:
            subprocess.run([*command, "-o", str(path := target / file_name(build))], check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            print(f"The {build} kernels were not built: {error}")
        else:
            built.append(path)
    return built


def is_x86() -> bool:
    return platform.machine() == "x86_64"


@cache
def usable() -> dict[str, Library]:
    """Those that were built and that this processor runs, fastest first."""
    found = {}
    for name in BUILDS:
        try:
            library = Library(name)
        except OSError:
            continue
        if library.call("is_supported"):
            found[name] = library
    return found


def for_net() -> Library | None:
    """The fastest that may be used, of those with the elastic net. All give the same bits."""
    if names := [name for name in allowed() if name in usable()]:
        return usable()[names[0]]
    return _portable() if allowed() else None


@cache
def for_decoding() -> Library | None:
    """The fastest, whatever the limit: that chooses a product, and any product needs feeding."""
    return next(iter(usable().values()), None) or _portable()


def _portable() -> Library | None:
    return Library(PORTABLE) if (FOLDER / file_name(PORTABLE)).exists() else None


def allowed() -> list[str]:
    """oneDNN's limit counts too, so that one variable turns VNNI off here and in torch."""
    onednn = os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper()
    limit, names = os.environ.get(LIMIT_VARIABLE), [*BUILDS, "torch"]
    if limit in (None, "", "triton"):
        limit = "avx2" if onednn.startswith("AVX2") else "avx512"
    if limit not in names:
        raise ValueError(
            f"{LIMIT_VARIABLE} is '{limit}'. Use {', '.join(names)} or triton, or unset it."
        )
    return names[names.index(limit) : -1]


if __name__ == "__main__":
    for stale in FOLDER.glob("*.so"):
        stale.unlink()
    build_all(FOLDER)
