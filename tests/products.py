"""Every exact product that this machine can run."""

import os
import tempfile
from pathlib import Path

import torch

from emulation import avx512
from manygwas.kernels.compiled.library import usable
from manygwas.kernels.compiled.linked import LinkedProduct
from manygwas.kernels.compiled.planes import CompiledProduct
from manygwas.kernels.planes import TorchProduct

LIBRARIES = list(usable().values())
if os.environ.get("MANYGWAS_EMULATE_AVX512"):
    with tempfile.TemporaryDirectory() as folder:
        LIBRARIES = [avx512(name, Path(folder)) for name in ("avx512", "avx512bw")]

# Without VNNI torch's int8 product may saturate, and the probe then keeps it out of use.
_EXTREMES = torch.full((32, 64), 127, dtype=torch.int8)
INT8_IS_EXACT = bool((torch._int_mm(_EXTREMES, _EXTREMES.T) == 64 * 127**2).all())
PRODUCTS = [TorchProduct(use_int8) for use_int8 in sorted({False, INT8_IS_EXACT})]
PRODUCTS += map(CompiledProduct, LIBRARIES)
PRODUCTS += [LinkedProduct(library, 0.3) for library in LIBRARIES]
