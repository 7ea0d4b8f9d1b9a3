"""The device that a scan computes on. All that differs between a CPU and a GPU is here."""

import logging
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from manygwas.compute.devices import resolve_device
from manygwas.compute.gpu_needs import GPU_BLOCK_BYTES, GPU_BLOCK_VARIANTS, SPARE_BLOCKS, WRITERS
from manygwas.errors import InputError
from manygwas.kernels.compiled import library
from manygwas.kernels.compiled.linked import LinkedProduct
from manygwas.kernels.compiled.listed import Members
from manygwas.kernels.compiled.planes import CompiledProduct
from manygwas.kernels.planes import TorchProduct
from manygwas.kernels.probe import int8_is_best
from manygwas.kernels.product import Weights

if TYPE_CHECKING:
    from manygwas.kernels.fused.planes import FusedProduct

logger = logging.getLogger(__name__)

MAX_GPU_VARIANTS, LINKED_BLOCK_CALLS = 4096, 2**27
GPU_STREAMS = SPARE_BLOCKS - 2  # decoders and testers each hand on one more block


@dataclass(frozen=True)
class Crew:
    """How many threads each stage of a scan has."""

    decoders: int
    testers: int
    writers: int


@dataclass(frozen=True)
class Backend:
    device: torch.device
    product: "TorchProduct | CompiledProduct | FusedProduct"
    _streams: threading.local = field(default_factory=threading.local, compare=False)

    @property
    def is_gpu(self) -> bool:
        return self.device.type == "cuda"

    @property
    def is_fused(self) -> bool:
        return not isinstance(self.product, TorchProduct | CompiledProduct)

    @property
    def takes_packed(self) -> bool:
        """Whether it unpacks two-bit calls faster than pgenlib does."""
        return self.is_gpu or not isinstance(self.product, TorchProduct)

    @property
    def hardware(self) -> str:
        if self.is_gpu:
            return torch.cuda.get_device_name(self.device)
        return f"{os.uname().machine} {torch.backends.cpu.get_cpu_capability()}"

    @contextmanager
    def stream(self) -> Iterator[None]:
        """Queue work on this thread's own stream, and wait for it at the end.

        One thread's transfers then overlap another's products, and what a thread hands on is
        complete.
        """
        if not self.is_gpu:
            yield
            return
        if not hasattr(self._streams, "own"):
            self._streams.own = torch.cuda.Stream(self.device)
        with torch.cuda.device(self.device), torch.cuda.stream(self._streams.own):
            try:
                yield
            finally:
                self._streams.own.synchronize()

    def staging(self, size: int) -> np.ndarray:
        """Bytes on the host that the device can read directly."""
        return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=self.is_gpu).numpy()

    def tensor(self, array: np.ndarray) -> Tensor:
        """A pinned array must stay as it is until the end of `stream`."""
        return torch.from_numpy(np.ascontiguousarray(array)).to(self.device, non_blocking=True)

    def column(self, array: np.ndarray) -> Tensor:
        """float64, with a last axis that broadcasts over variants."""
        return self.tensor(array.astype(np.float64))[..., None]

    def host(self, tensor: Tensor) -> np.ndarray:
        if self.is_gpu:
            pinned = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu", pin_memory=True)
            tensor = pinned.copy_(tensor)
        return tensor.numpy()

    def weights(self, integers: np.ndarray, limbs: int) -> Weights:
        return self.product.weights(self.tensor(integers), limbs)

    def sets(
        self, sets: Sequence[tuple[Tensor, Tensor]], limbs: int, shared: np.ndarray, samples: int
    ) -> object:
        """For `add_sets`. Those marked as `shared` all give a sample the same weights."""
        if isinstance(self.product, LinkedProduct):
            return Members.of(sets, limbs, shared, samples, self.product.library)
        return self.product.sets(sets, limbs, self.device)

    def crew(self, threads: int, has_dosages: bool, tests_on_host: bool) -> Crew:
        """Together they hold at most `threads` + SPARE_BLOCKS blocks on a GPU's host."""
        if not self.is_gpu:  # hard calls decode and tiles are written far faster than tested
            return Crew(threads if has_dosages else 1, threads, 1)
        testers = min(threads, max(GPU_STREAMS, threads * 3 // 4 * tests_on_host))
        decoders = min(threads, threads + GPU_STREAMS - testers)
        return Crew(decoders, testers, min(threads, WRITERS))

    def block_variants(
        self, samples: int, has_dosages: bool, testers: int = 1, host_bytes: int = 0
    ) -> int:
        """Enough to keep the product at full speed: tens of megabytes, or what a GPU has free."""
        size = samples * (4 if has_dosages else 1)
        if isinstance(self.product, LinkedProduct):  # which keeps calls at two bits
            return int(np.clip(LINKED_BLOCK_CALLS // size // 64 * 64, 192, 1024))
        if isinstance(self.product, CompiledProduct):
            return int(np.clip(2**24 // size // 192 * 192, 96 if size > 2**20 else 192, 1152))
        if not (self.is_gpu or self.is_fused):
            return int(np.clip(2**25 // size // 128 * 128, 128, 1024))
        on_host = host_bytes or size
        most = min(MAX_GPU_VARIANTS, GPU_BLOCK_BYTES // on_host)
        if self.is_gpu:
            # Half is left for panels and tiles. A block has up to 8 copies, and its statistics.
            share = self.memory()[0] // 2 // testers
            most = min(most, share // (on_host + 8 * size + 2**18))
        return most // 128 * 128 or max(GPU_BLOCK_VARIANTS, most // 32 * 32)

    def too_small(self) -> InputError:
        return InputError(
            f"{self.hardware} has too little free memory for this cohort. Use a GPU that nothing "
            "else is using, a larger one, or scan.device: cpu."
        )

    def has_room(self) -> bool:
        """Whether panels that are not in use may stay loaded."""
        if not self.is_gpu:
            return False
        free, total = self.memory()
        return free > total // 4 * 3

    def memory(self) -> tuple[int, int]:
        """Of a GPU: the bytes that are free, those in torch's cache among them, and all."""
        free, total = torch.cuda.mem_get_info(self.device)
        cached = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        return free + cached, total


@cache
def choose_backend(device: str) -> Backend:
    chosen = resolve_device(device)
    product = _compiled_product() if chosen.type == "cpu" else None
    return Backend(chosen, product or TorchProduct(int8_is_best(chosen)))


def _compiled_product() -> CompiledProduct | None:
    try:
        allowed = library.allowed()
    except ValueError as error:
        raise InputError(str(error)) from None
    # Torch is often faster than the portable build, which must win a race or be asked for.
    for build in library.candidates():
        if build.name != library.PORTABLE or library.is_limited():
            return CompiledProduct(build)
    if allowed and library.is_x86():
        logger.warning(
            "The compiled kernels are not in use, so the scan takes several times as long. "
            "They need a processor with AVX2, and a C compiler when manygwas is installed."
        )
    return None
