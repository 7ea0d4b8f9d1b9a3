"""A shard's throughput on one device, from a .bed to the store. Needs no Snakemake."""

import argparse
import os
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa

from manygwas.cohort.projection import Covariates
from manygwas.genotypes.packed import PackedReader
from manygwas.genotypes.plink_tables import read_variants
from manygwas.layout import Layout
from manygwas.pipeline import in_order
from manygwas.receipts import receipt
from manygwas.results.store import PART_VARIANTS
from manygwas.scan.backend import choose_backend
from manygwas.scan.engine import Scanner
from manygwas.scan.filters import Filters, Keep
from manygwas.scan.panel import Dither, build_panel
from manygwas.scan.part import Part
from manygwas.scan.plan import Shard
from manygwas.scan.stream import Pass, Scanned, scan_passes
from synthetic import Inputs

TRAITS, COVARIATES, GENOME = 512, 12, 8_931_083


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--samples", type=int, default=35_365)
    parser.add_argument("--variants", type=int, default=2**20)
    parser.add_argument("--threads", type=int, default=min(8, os.cpu_count() or 1))
    options = parser.parse_args(arguments)
    backend, random = choose_backend(options.device), np.random.default_rng(1)
    positions, threads = np.arange(options.samples), options.threads

    values, dither = random.normal(size=(TRAITS, options.samples)), Dither.of(1, positions)
    covariates = Covariates.of(random.normal(size=(COVARIATES, options.samples)), [])[0]
    panel = build_panel(values, 0, covariates, dither)
    assert panel is not None
    scanner = Scanner(covariates, values.__getitem__, dither, Filters(5, 0, 0.1), backend)
    operands = [scanner.load(panel)]
    height = backend.block_variants(options.samples, False, threads)
    print(f"{backend.hardware}; {backend.product.name}; {threads} threads; blocks of {height}")

    with tempfile.TemporaryDirectory() as folder:
        bed = Inputs(Path(folder), options.samples).bed(options.variants)
        index = pa.concat_tables(read_variants(bed.with_suffix(".bim"), False))
        index = index.append_column("variant", index["record"])
        shard = Shard("chr1-0001", "key", "1", 0, 0, len(index), 0, 0, 0, 0, 0)

        def write(scanned: Scanned) -> None:
            part = scanned.request.label
            part.write_tile(0, panel, scanned.tests[0], backend)
            part.write_hits()
            part.write_variants()
            receipt(Path(folder), part.files)

        for name, finish in (("warm-up", None), ("read and test", None), ("with the store", write)):
            parts = [
                Part(
                    Layout(Path(folder)),
                    shard,
                    number,
                    index[start : start + PART_VARIANTS],
                    Keep(),
                    2**20,
                )
                for number, start in enumerate(range(0, len(index), PART_VARIANTS))
            ]
            started = time.perf_counter()
            stream = scan_passes(
                scanner,
                lambda: PackedReader(bed, options.samples, positions, backend.staging),
                (Pass(part.variants, operands, part.number == 0, part) for part in parts),
                height,
                threads,
                threads,
            )
            with ThreadPoolExecutor(threads) as pool:
                for _ in in_order(pool, finish or (lambda _: None), stream, threads - 1):
                    pass
            each = (time.perf_counter() - started) / len(index)
            print(f"{name}: {each * 1e6:.2f} µs a variant, or {each * GENOME:.0f} s for {GENOME:,}")


if __name__ == "__main__":
    main()
