"""Building the C files as shared libraries, and loading the one that suits this processor.

The package's build runs this file on its own, so it imports only the standard library.
"""

import ctypes
import hashlib
import os
import platform
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

FOLDER = Path(__file__).parent
# Names the most that may be used: one of BUILDS, or "torch" for none of them. "triton" limits
# nothing here: it demands the scan's GPU kernels.
LIMIT_VARIABLE = "MANYGWAS_KERNELS"
FLAGS = "-O3 -ffp-contract=off -fno-math-errno -fno-trapping-math -shared -fPIC"
_AVX2 = "-mavx2 -mbmi2 -mpopcnt"
_AVX512 = f"{_AVX2} -mavx512f -mavx512bw -mavx512dq -mavx512vl"
PORTABLE = "portable"  # for any processor
BUILDS = {"avx512": f"{_AVX512} -mavx512vnni", "avx512bw": _AVX512, "avx2": _AVX2, PORTABLE: ""}
_TYPES = {"l": ctypes.c_long, "i": ctypes.c_int, "d": ctypes.c_double, "?": ctypes.c_bool}
# The result's type, then the arguments'. `p` is an array.
SIGNATURES = {
    "is_supported": "?:",
    "multiply": ":plllpllldpp",
    "multiply_words": ":pllpllldpp",
    "widen_digits": ":plililp",
    "transpose": ":plllp",
    "multiply_sets": ":pllpplpllldpp",
    "split_calls": "l:pl?plllpppp",
    "split_dosages": "l:pl?illlilpppp",
    "square": ":plililp",
    "count_calls": "l:plplllpppp",
    "pack_calls": ":pllp",
    "pack_dosages": ":plllppp",
    "expand_counts": ":plllp",
    "choose_parents": "?:pllldpp",
    "list_remainders": "?:plplplpplp",
    "list_fractions": "?:pllplpplp",
    "lay_words": ":plllpl",
    "multiply_listed": ":plllpplppl",
    "multiply_codes": ":plpll?lplp",
    "add_outliers": ":pplpppl",
    "add_parents": ":plplpl",
    "add_members": ":plpplllppplppl",
    "turn": ":plllp?",
    "plane_sums": "?:plll?pppll",
    "tabulated_sums": "?:plllpplp",
    "gap_sums": ":plllplp",
    "project": "?:pppppppppplllddpp",
    "t_statistics": ":pppppppppppppllpp",
    "unpack_calls": ":plplllpp",
    "sum_terms": ":plillplpplppppppp",
    "tilt_terms": ":ppppplp",
    "sum_firth": ":pllppppp",
    "net_path": "l:pllpdpldpp",
    "gram_path": "l:ppldplldpp",
    "known_sums": ":pppplp",
    "chi2_sums": ":ppppldddddp",
    "pair_sums": ":ppppppldpp",
    "gather_bgen": "l:ipll?plp",
    "inflate_each": "l:pppplp",
    "decode_bgen": "l:ppllplplp",
    "read_pgen": "l:ipplpllplpl",
}
# What those that allocate give if they cannot.
NO_MEMORY = dict.fromkeys(["choose_parents", "plane_sums", "tabulated_sums", "project"], 0)
NO_MEMORY |= {"net_path": -1, "gram_path": -1}


class Library:
    """Its functions take C-contiguous NumPy arrays, and run without the interpreter's lock."""

    def __init__(self, name: str, folder: Path = FOLDER) -> None:
        self.name, self._code = name, ctypes.CDLL(str(folder / file_name(name)))
        self._read_constants()
        for function, signature in SIGNATURES.items():
            result, arguments = signature.split(":")
            code = getattr(self._code, function)
            code.restype = _TYPES.get(result)
            code.argtypes = [_TYPES.get(letter, ctypes.c_void_p) for letter in arguments]

    def call(self, function: str, *arguments: Any) -> Any:
        result = getattr(self._code, function)(*map(_address, arguments))
        if function in NO_MEMORY and result == NO_MEMORY[function]:
            raise MemoryError
        return result

    def _read_constants(self) -> None:
        self.strip, self.batch = self._constant("strip"), self._constant("batch")
        self.digit_bits = self._constant("digit_bits")
        self.spare_samples = self._constant("spare_samples")
        self.tile_samples = self._constant("tile_samples")
        self.tile_bytes = self._constant("tile_bytes")
        self.tabulated_rows = self._constant("tabulated_rows")
        self.most_parents = self._constant("most_parents")

    def _constant(self, name: str) -> int:
        return ctypes.c_long.in_dll(self._code, name).value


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
    digest = hashlib.sha256(sources + BUILDS[build].encode()).hexdigest()
    return f"lib{build}-{digest[:12]}.so"


def build_all(target: Path) -> list[Path]:
    """The libraries that could be built. Without them the scan runs on torch alone."""

    def build(name: str) -> Path | None:
        command = [*shlex.split(os.environ.get("CC", "cc")), *f"{FLAGS} {BUILDS[name]}".split()]
        command += [*map(str, sorted(FOLDER.glob("*.c"))), "-o", str(target / file_name(name))]
        try:
            subprocess.run(command, check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            print(f"The {name} kernels were not built: {error}")
            return None
        return target / file_name(name)

    with ThreadPoolExecutor() as pool:
        return list(filter(None, pool.map(build, BUILDS if is_x86() else [PORTABLE])))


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


def candidates() -> list[Library]:
    """Those that may be used, fastest first. All give the same bits."""
    return [usable()[name] for name in allowed() if name in usable()]


def fastest() -> Library | None:
    return next(iter(candidates()), None)


@cache
def for_decoding() -> Library | None:
    """The fastest, whatever the limit: that chooses a product, and any product needs feeding."""
    return next(iter(usable().values()), None)


def is_limited() -> bool:
    return os.environ.get(LIMIT_VARIABLE) in BUILDS


def allowed() -> list[str]:
    """oneDNN's limit counts too, so that one variable turns VNNI off here and in torch."""
    onednn = os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper()
    limit, names = os.environ.get(LIMIT_VARIABLE), [*BUILDS, "torch"]
    if limit in (None, "", "triton"):
        limit = "avx512bw" if onednn == "AVX512_CORE" else "avx512"
        limit = "avx2" if onednn.startswith("AVX2") else limit
    if limit not in names:
        raise ValueError(
            f"{LIMIT_VARIABLE} is '{limit}'. Use {', '.join(names)} or triton, or unset it."
        )
    return names[names.index(limit) : -1]


if __name__ == "__main__":
    for stale in FOLDER.glob("*.so"):
        stale.unlink()
    build_all(FOLDER)
