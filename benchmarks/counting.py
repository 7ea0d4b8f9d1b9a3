"""Counting what the GPU's code asks of a device, by running that code on the CPU.

Triton's kernels run in its interpreter, so TRITON_INTERPRET must be set before it is imported.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves
from triton.runtime.interpreter import InterpretedFunction

from manygwas.compute.backend import Backend
from manygwas.kernels.fused import launch
from manygwas.kernels.fused.planes import FusedProduct
from manygwas.kernels.product import padded

H100_BYTES = 80 * 2**30


@dataclass(frozen=True)
class StandIn(Backend):
    """Takes every branch that a GPU takes. Its transfers are copies, and are counted."""

    device: torch.device = field(default=torch.device("cpu"))
    product: Any = field(default_factory=FusedProduct)
    moved: Counter[str] = field(default_factory=Counter, compare=False)

    @property
    def is_gpu(self) -> bool:
        return True

    @property
    def hardware(self) -> str:
        return "stand-in"

    def stream(self) -> Any:
        return nullcontext()

    def memory(self) -> tuple[int, int]:
        return H100_BYTES, H100_BYTES

    def staging(self, size: int) -> np.ndarray:
        return np.empty(size, np.uint8)

    def tensor(self, array: np.ndarray) -> Tensor:
        self.moved.update(bytes=array.nbytes)
        return super().tensor(array).clone()

    def host(self, tensor: Tensor) -> np.ndarray:
        self.moved.update(bytes=tensor.nbytes)
        return tensor.clone().numpy()


class Operations(TorchDispatchMode):
    """Counts what torch launches in this thread."""

    def __init__(self) -> None:
        super().__init__()
        self.counts = Counter[str]()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if not (func.is_view or "empty" in func.__name__):
            # Of a tensor that only lends its type, nothing is read.
            lends = func.__name__.startswith(("new_", "zeros_like", "full_like"))
            self.add([result] if lends else tree_leaves([args, result]))
        if func is torch.ops.aten._int_mm.default:
            self.counts["multiply_adds"] += args[0].numel() * args[1].shape[1]
        return result

    def add(self, operands: list[Any]) -> None:
        """A launch is taken to move each of its tensors through the device's memory once."""
        sizes = [one.nbytes for one in operands if torch.is_tensor(one)]
        self.counts.update(launches=1, bytes=sum(sizes))


@contextmanager
def counted(run_first: bool = False) -> Iterator[Counter[str]]:
    """Launches, bytes, the tensor cores' multiply-adds, and the additions for missing calls.

    The kernels are skipped, so any size can be counted. With `run_first` the one that finds the
    missing calls does run. Otherwise there seem to be none.
    """
    operations, real = Operations(), InterpretedFunction.run

    def run(kernel: Any, *arguments: Any, **options: Any) -> None:
        name, given = kernel.fn.__name__, dict(zip(kernel.arg_names, arguments, strict=False))
        operations.add(list({id(one): one for one in arguments}.values()))
        with _disable_current_modes():
            operations.counts.update(arithmetic(name, given | options))
            if run_first and name == "split_codes":
                real(kernel, *arguments, **options)
            elif name == "t_statistics":
                given["doubtful"].zero_()

    with (
        mock.patch.object(InterpretedFunction, "run", run),
        mock.patch.object(launch, "INTERPRETED", run_first),
        operations,
    ):
        yield operations.counts


def arithmetic(kernel: str, given: dict[str, Any]) -> dict[str, int]:
    """Of one launch, padding included. A test holds it to what the interpreter multiplies."""
    if kernel == "multiply":
        rows = padded(given["limb_rows"], given["ROWS"])
        return {"multiply_adds": len(given["planes"]) * given["height"] * rows * given["width"]}
    if kernel == "patterns":
        rows = 3 * given["size"] * (given["levels"] + given["missing_levels"])
        rows += given["size"] // 2 * (given["BITS"] == 2)  # for the squares
        return {"multiply_adds": rows * given["listed"].numel() * given["height"]}
    if kernel == "add_gaps":
        return {"additions": len(given["listed"]) * given["stride"]}
    return {}
