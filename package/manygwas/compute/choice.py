"""A job's kernels. It takes Triton's only if they build, are right, and in a scan, win."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial

import numpy as np
import torch

from manygwas.compute.backend import Backend, choose_backend
from manygwas.compute.cards import find_cards
from manygwas.compute.engine import Scanner
from manygwas.compute.filters import Filters
from manygwas.compute.panel import Dither, build_panel
from manygwas.compute.projection import Covariates
from manygwas.compute.race import Product, Size, fastest
from manygwas.errors import AccuracyError, InputError
from manygwas.genotypes.packed import PackedBlock, pack
from manygwas.genotypes.source import Block, fixed_point
from manygwas.kernels.compiled import both_ways
from manygwas.kernels.compiled.library import LIMIT_VARIABLE
from manygwas.kernels.compiled.planes import CompiledProduct
from manygwas.kernels.planes import TorchProduct
from manygwas.kernels.relationship import Streamed
from manygwas.kernels.rounded import InIntegers, PlaneSums

logger = logging.getLogger(__name__)

MIN_CAPABILITY = 8, 0
PROBED_SAMPLES, PROBED_TRAITS = 1100, 40  # enough for two limbs, and for their larger tile
RACED_SAMPLES, RACED_VARIANTS, RACED_TRAITS = 2**14, 2048, 512
LARGE = Size(RACED_SAMPLES, RACED_TRAITS, RACED_VARIANTS)


def for_scan(backend: Backend, has_dosages: bool, size: Size = LARGE) -> Backend:
    """The same device, with the kernels that are the best there."""
    asked = os.environ.get(LIMIT_VARIABLE)
    if asked == "torch":
        return backend
    if asked != "triton" and not backend.is_gpu:
        assert isinstance(backend.product, Product)
        return replace(backend, product=fastest(backend.product, size))
    return _chosen(backend, has_dosages, asked == "triton")


def tried_device(device: str, is_elsewhere: bool) -> str:
    """Check a device's kernel, and describe them. `is_elsewhere` if a scheduler gives the GPU."""
    if is_elsewhere and device != "cpu" and not find_cards().usable:
        build = "" if torch.version.cuda or torch.version.hip else ", and this torch cannot use one"
        return f"not tried, since this machine has no GPU{build}. Run the check on a GPU node too"
    check_bits(backend := for_scan(choose_backend(device), True), True)
    return f"{backend.hardware}, whose {backend.product.name} product is exact"


def for_relationship(plain: Streamed) -> Streamed:
    """The same K, on the integer kernels if its device has any."""
    backend = choose_backend(str(plain.frequency.device))
    sums = _plane_sums(backend, os.environ.get(LIMIT_VARIABLE))
    return InIntegers.of(plain, sums) if sums else plain


@cache
def _plane_sums(backend: Backend, asked: str | None) -> PlaneSums | None:
    if asked == "triton" or (backend.is_gpu and asked != "torch"):
        with _doing_without_triton(backend, asked == "triton"):
            _fused(backend, asked == "triton")
            from manygwas.kernels.fused.both_ways import plane_sums

            check_plane_sums(plane_sums, backend.device)
            return plane_sums
    if isinstance(backend.product, CompiledProduct):
        return partial(both_ways.plane_sums, backend.product.library)
    return None


def check_plane_sums(sums: PlaneSums, device: torch.device) -> None:
    random, size = np.random.default_rng(0), 301
    calls, vectors = pack(random.integers(-1, 3, (size, size))), random.normal(size=(2, size))
    arrays = calls, np.full(size, 0.4, np.float32), np.arange(size) % 2, vectors
    packed, frequency, chromosome, rows = (torch.tensor(one, device=device) for one in arrays)
    plain = Streamed(packed, size, frequency, chromosome)
    expected, found = (
        torch.cat([one.times(rows, chromosome[:2]), one.diagonal[None]])
        for one in (plain, InIntegers.of(plain, sums))
    )
    if not torch.allclose(found, expected, rtol=0, atol=1e-3):
        raise AccuracyError("their product with K is not torch's")


@cache
def _chosen(backend: Backend, has_dosages: bool, demanded: bool) -> Backend:
    with _doing_without_triton(backend, demanded):
        fused = _fused(backend, demanded)
        check_bits(fused, has_dosages)
        if not demanded and (ratio := _seconds(fused) / _seconds(backend)) > 1:
            raise RuntimeError(f"they take {ratio:.1f} times as long")
        return fused
    return backend


@contextmanager
def _doing_without_triton(backend: Backend, demanded: bool) -> Iterator[None]:
    """Swallows a failure, unless they were demanded or the device is lost."""
    try:
        yield
    except Exception as error:  # a compiler and a driver can fail in any way
        lines = str(error).strip().splitlines() or [type(error).__name__]
        cause = lines[-1 if lines[0].startswith("at ") else 0]  # a compiler quotes the source first
        problem = f"The Triton kernels cannot be used on {backend.hardware}: {cause[:300]}."
        if not _still_works(backend):
            raise InputError(f"{problem} Set {LIMIT_VARIABLE}=torch, and run again.") from error
        if demanded:
            raise InputError(f"{problem} Unset {LIMIT_VARIABLE} to do without them.") from error
        logger.warning(f"{problem} This job uses torch, which gives a scan the same results.")


def _fused(backend: Backend, demanded: bool) -> Backend:
    own = torch.cuda.get_device_capability(backend.device) if backend.is_gpu else MIN_CAPABILITY
    if own < MIN_CAPABILITY:
        raise RuntimeError("they need compute capability 8.0, and it has {}.{}".format(*own))
    try:
        from manygwas.kernels.fused.planes import FusedProduct
    except ImportError as error:
        raise RuntimeError(f"{error}; `pip install 'triton>=3.6'` adds them") from None
    if not (backend.is_gpu or _is_interpreted()):
        raise RuntimeError("they need a GPU, or TRITON_INTERPRET=1")
    if _is_interpreted() and not demanded:
        raise RuntimeError("TRITON_INTERPRET is set, which makes them slow")
    return replace(backend, product=FusedProduct())


def _still_works(backend: Backend) -> bool:
    """A kernel's fault leaves the device unusable for the rest of the process."""
    try:
        with backend.stream():
            return torch.ones(1, device=backend.device).item() == 1
    except RuntimeError:
        return False


def _is_interpreted() -> bool:
    from manygwas.kernels.fused.launch import INTERPRETED

    return INTERPRETED


def check_bits(backend: Backend, has_dosages: bool) -> None:
    """A small ragged scan that needs every build of the kernels that the real one can need."""
    random, everyone = np.random.default_rng(0), np.arange(PROBED_SAMPLES)
    dither = Dither.of(1, everyone)
    cohort = Covariates.of(random.normal(size=(2, PROBED_SAMPLES)), [])[0]
    # A GPU gets more work than it has programs for, so that a race between them would show.
    variants, ragged = (1100, 32) if backend.is_gpu else (20, 2)
    traits = random.normal(size=(PROBED_TRAITS + ragged, PROBED_SAMPLES))
    complete, gapped = np.split(traits, [PROBED_TRAITS])
    gapped[random.random(gapped.shape) < np.linspace(0.05, 0.7, ragged)[:, None]] = np.nan
    panels = [
        build_panel(complete, 0, cohort, dither),
        build_panel(gapped, PROBED_TRAITS, cohort, dither),
    ]

    calls = random.binomial(2, 0.3, (variants, PROBED_SAMPLES))
    few, many = (np.where(random.random(calls.shape) < gaps, -1, calls) for gaps in (0.01, 0.2))
    blocks: list[Block | PackedBlock] = [PackedBlock(pack(few), everyone)]
    for codes, unit in [(many, 1), *[(few, 255)] * has_dosages]:
        blocks.append(block := Block.empty(variants, PROBED_SAMPLES, unit))
        block.codes[:] = np.where(codes < 0, -1, codes * (unit - (unit > 1)))
    if has_dosages:
        blocks.append(fixed_point(np.where(few < 0, np.nan, few * random.random(few.shape) / 9)))

    def scanned(where: Backend) -> list[np.ndarray]:
        scanner = Scanner(cohort, traits.__getitem__, dither, Filters(), where)
        loaded = [scanner.load(panel) for panel in panels if panel]
        found = [one for block in blocks for one in scanner.test(block, loaded, check=False)]
        return [where.host(rows) for one in found for rows in (one.t, *one.by_pattern.values())]

    expected = scanned(Backend(torch.device("cpu"), TorchProduct(use_int8=False)))
    for ours, theirs in zip(scanned(backend), expected, strict=True):
        if not np.array_equal(ours, theirs, equal_nan=True):
            raise AccuracyError("their results are not the CPU's")


def _seconds(backend: Backend) -> float:
    """Of a product that fills the device, from packed calls. The first run warms up."""
    device, product, times = backend.device, backend.product, []
    with backend.stream():
        packed = torch.full((RACED_VARIANTS, RACED_SAMPLES // 4), 0xB2, device=device).byte()
        everyone = torch.arange(RACED_SAMPLES, device=device)
        weights = product.weights(everyone.int().expand(RACED_TRAITS, -1), 2)
    for _ in range(4):
        start = time.perf_counter()
        with backend.stream():
            product.unpacked(packed, everyone).called.times(weights)
        times.append(time.perf_counter() - start)
    return min(times[1:])
