"""A projection, and no measurement, of the scan on an H100.

The host's work is timed on this machine. The device's is counted, by running the GPU's own code
on the CPU, and divided by half of the card's rated speeds.
"""

import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from manygwas.allocator import reuse_freed_memory
from manygwas.cohort.projection import Covariates
from manygwas.genotypes.packed import PackedReader
from manygwas.genotypes.plink_tables import read_variants
from manygwas.genotypes.source import new_bytes
from manygwas.kernels.planes import TorchProduct
from manygwas.layout import Layout
from manygwas.receipts import receipt
from manygwas.results.store import PART_VARIANTS
from manygwas.scan.backend import MAX_GPU_VARIANTS, Backend
from manygwas.scan.engine import Scanner, Tests
from manygwas.scan.filters import Filters, Keep
from manygwas.scan.panel import Dither, build_panel
from manygwas.scan.part import Part
from manygwas.scan.plan import Shard
from manygwas.scan.stream import read_block
from measure import TRAITS, Row
from synthetic import Inputs
from targets import GENOME

# Half of the H100 SXM's rated speeds, a second.
MULTIPLY_ADDS, MEMORY_BYTES, BUS_BYTES = 495e12, 1.67e12, 32e9
LAUNCH_SECONDS = 15e-6  # assumed, for each operation, one at a time
DISK_BYTES = 8 * GENOME * TRAITS / 24.6  # TorchGWAS's disk writes 8 bytes a test in 24.6 s
HOST_CORES = 16


class Counted(TorchDispatchMode):
    """Counts what torch is asked to do, and the time it takes here."""

    def __init__(self) -> None:
        super().__init__()
        self.counts, self.seconds = Counter[str](), 0.0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        start = time.process_time()
        result = func(*args, **(kwargs or {}))
        if not func.is_view:
            tensors = [leaf for leaf in tree_leaves([args, result]) if torch.is_tensor(leaf)]
            self.counts.update(operations=1, bytes=sum(tensor.nbytes for tensor in tensors))
        if func is torch.ops.aten._int_mm.default:
            self.counts["multiply_adds"] += args[0].numel() * args[1].shape[1]
        self.seconds += time.process_time() - start
        return result


def h100(inputs: Inputs) -> Iterator[Row]:
    reuse_freed_memory()
    torch.set_num_threads(1)
    random, positions = np.random.default_rng(1), np.arange(inputs.samples)
    values, dither = random.normal(size=(TRAITS, inputs.samples)), Dither.of(1, positions)
    covariates = Covariates.of(random.normal(size=(inputs.covariates, inputs.samples)), [])[0]
    panel = build_panel(values, 0, covariates, dither)
    assert panel is not None
    backend = Backend(torch.device("cpu"), TorchProduct(use_int8=True))
    scanner = Scanner(covariates, values.__getitem__, dither, Filters(5, 0, 0.1), backend)
    panels, bed = [scanner.load(panel)], inputs.bed(PART_VARIANTS)
    index = pa.concat_tables(read_variants(bed.with_suffix(".bim"), False))
    index = index.append_column("variant", index["record"])
    shard = Shard("chr1-0001", "key", "1", 0, 0, len(index), 0, 0, 0, 0)

    for _ in range(2):  # the first warms up
        with (
            tempfile.TemporaryDirectory(dir=inputs.folder) as folder,
            closing(PackedReader(bed, inputs.samples, positions, new_bytes)) as reader,
            Counted() as device,
        ):
            start, part = (
                time.process_time(),
                Part(Layout(Path(folder)), shard, 0, index, Keep(), 2**20),
            )
            blocks: list[Tests] = []
            for top in range(0, len(index), MAX_GPU_VARIANTS):
                block = read_block(reader, index[top : top + MAX_GPU_VARIANTS])
                block.checksums()
                blocks += scanner.test(block, panels, check=False)
            part.write_tile(0, panel, blocks, backend)
            part.write_hits()
            part.write_variants()
            written = sum(size for size, *_ in receipt(Path(folder), part.files).values())
            host = (time.process_time() - start - device.seconds) / len(index)

    each = {name: count / len(index) for name, count in device.counts.items()}
    moved = bed.stat().st_size / len(index) + 4 * TRAITS
    stages = {
        f"host, measured: {host * 1e6:.1f} µs on one of {HOST_CORES} cores": host / HOST_CORES,
        f"launches: {each['operations']:.2f} operations": each["operations"] * LAUNCH_SECONDS,
        f"bus: {moved:,.0f} bytes": moved / BUS_BYTES,
        f"device: {each['multiply_adds'] / 1e6:.0f} million multiply-adds, then "
        f"{each['bytes'] / 1e3:,.0f} kB of memory traffic": each["multiply_adds"] / MULTIPLY_ADDS
        + each["bytes"] / MEMORY_BYTES,
        f"disk: {written / len(index):,.0f} bytes written": written / len(index) / DISK_BYTES,
    }
    for name, seconds in stages.items():
        yield name, f"{seconds * GENOME:.1f} s, projected"
