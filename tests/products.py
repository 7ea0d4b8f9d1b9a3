"""Every exact product that this machine can run."""

import torch

from manygwas.kernels.compiled.library import usable
from manygwas.kernels.compiled.linked import LinkedProduct
from manygwas.kernels.compiled.planes import CompiledProduct
from manygwas.kernels.planes import TorchProduct

# Without VNNI torch's int8 product may saturate, and the probe then keeps it out of use.
_EXTREMES = torch.full((32, 64), 127, dtype=torch.int8)
INT8_IS_EXACT = bool((torch._int_mm(_EXTREMES, _EXTREMES.T) == 64 * 127**2).all())
PRODUCTS = [TorchProduct(use_int8) for use_int8 in sorted({False, INT8_IS_EXACT})]
PRODUCTS += map(CompiledProduct, usable().values())
LINKED = [LinkedProduct(library, 0.3) for library in usable().values()]
PRODUCTS += LINKED
