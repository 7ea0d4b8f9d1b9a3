"""A real shard's throughput on one device, from each format to the store. Needs no Snakemake."""

import argparse
import os
import shutil
import tempfile
import time
from collections.abc import Sequence
from functools import partial
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

import torch

from manygwas.analyses.scan.layout import ScanLayout
from manygwas.analyses.scan.shard import ShardScan
from manygwas.compute.backend import Backend, choose_backend
from manygwas.kernels.compiled import library
from manygwas.system.memory import reuse_freed_memory
from shards import FORMATS, GENOME, RAGGED, TRAITS, prepare, scan_again, shard_of
from synthetic import Inputs


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--samples", type=int, default=35_365)
    parser.add_argument("--traits", type=int, default=TRAITS)
    parser.add_argument("--variants", type=int, default=2**19, help="half as many dosages")
    parser.add_argument("--threads", type=int, default=min(48, len(os.sched_getaffinity(0))))
    parser.add_argument("--scratch", type=Path, help="on the disk to be measured; needs 40 GB")
    options = parser.parse_args(arguments)
    reuse_freed_memory()  # as a job does
    backend = choose_backend(options.device)
    bare = float32_seconds(backend, options.samples, options.traits)
    triton = metadata.version("triton") if find_spec("triton") else "absent"
    print(
        f"{backend.hardware}, {options.threads} threads, torch {torch.__version__}, Triton "
        f"{triton}, compiled decoders {'present' if library.usable() else 'absent'}. "
        f"{options.samples:,} samples x {options.traits} traits. The bare float32 "
        f"product takes {bare * 1e6:.2f} µs a variant.\n\n"
        f"| genotypes | traits | kernel | µs a variant | x float32 | s for {GENOME:,} | TorchGWAS |"
        "\n|---|---|---|---|---|---|---|"
    )
    cases = FORMATS | {"BED, 2% of calls missing": (partial(Inputs.bed, missing=0.02), 0)}
    with tempfile.TemporaryDirectory(dir=options.scratch) as folder:
        inputs = Inputs(Path(folder), options.samples)
        layouts = {
            name: ScanLayout(Path(folder, name), Path(folder, f"{name}-private"))
            for name in ("complete", "ragged")
        }
        for layout, missing in zip(layouts.values(), (0, RAGGED), strict=True):
            prepare(layout, inputs, missing, options.traits)
        for name, (make, theirs) in cases.items():
            if "PGEN" in name and not find_spec("pgenlib"):
                print(f"| {name} | | needs pgenlib | | | | |")
                continue
            has_dosages = name in ("BGEN", "dosage PGEN")
            genotypes = make(inputs, options.variants // (2 if has_dosages else 1))
            for kind, layout in layouts.items():
                each, kernel = seconds(shard_of(layout, genotypes, options.threads), backend)
                figures = f"{each * 1e6:.2f} | {each / bare:.2f} | {each * GENOME:.1f}"
                peer = theirs if theirs and kind == "complete" else ""
                print(f"| {name} | {kind} | {kernel} | {figures} | {peer} |", flush=True)
                shutil.rmtree(layout.store)


def seconds(job: ShardScan, backend: Backend) -> tuple[float, str]:
    """For each variant, after a first scan has built the kernels and loaded the panel.

    The time includes filling and draining the pipeline, which a whole genome hardly feels.
    """
    for _ in range(2):
        job.job.journal.keep([])
        start = time.perf_counter()
        records = scan_again(job, backend)
    return (time.perf_counter() - start) / job.shard.variants, records[0].machine.product


def float32_seconds(backend: Backend, samples: int, traits: int, variants: int = 4096) -> float:
    """For each variant, with both operands on the device already."""
    calls, values = (
        torch.rand(rows, samples, device=backend.device) for rows in (variants, traits)
    )
    times = []
    for _ in range(5):
        start = time.perf_counter()
        float((calls @ values.T)[0, 0])  # waits for the device
        times.append(time.perf_counter() - start)
    return min(times) / variants


if __name__ == "__main__":
    main()
