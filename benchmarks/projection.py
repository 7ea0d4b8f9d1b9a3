"""A projection, and no measurement, of the scan on an H100.

The device's work is counted, by running the GPU's own code on the CPU, and divided by half of the
card's rated speeds. The host's is timed here, in a real shard whose device answers at once.
"""

import os

from manygwas.analyses.scan.steps import SCAN

os.environ["TRITON_INTERPRET"] = "1"

import argparse
import shutil
import signal
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from counting import StandIn, counted
from manygwas.analyses.scan import part, shard
from manygwas.analyses.scan.layout import ScanLayout
from manygwas.analyses.scan.shard import ShardScan
from manygwas.compute.backend import Backend, choose_backend
from manygwas.compute.engine import LoadedPanel, Scanner, Tests
from manygwas.compute.panel import Dither, Panel
from manygwas.compute.stream import read_block
from manygwas.genotypes.source import new_bytes
from manygwas.store.tiles import PART_VARIANTS
from manygwas.system.memory import reuse_freed_memory
from shards import FORMATS, GENOME, RAGGED, TRAITS, prepare, scan_again, shard_of
from synthetic import Inputs

# Half of the H100 SXM's rated speeds, a second.
MULTIPLY_ADDS, MEMORY_BYTES, BUS_BYTES = 495e12, 1.67e12, 32e9
LAUNCH_SECONDS = 15e-6  # assumed, for each operation, one at a time
DISK_BYTES = 8 * GENOME * TRAITS / 24.6  # TorchGWAS's disk writes 8 bytes a test in 24.6 s
HOST_CORES, PARTS, COUNTED_VARIANTS, SAMPLING = 48, 4, 256, 250


@dataclass
class Loaded:
    job: ShardScan
    backend: Backend

    def __post_init__(self) -> None:
        job, cohort = self.job, self.job.cohort
        haploid = cohort.haploid("1") if job.file.has_dosages else None
        given = cohort.covariates(), cohort.read_residuals, Dither.of(1, job.positions)
        self.scanner = Scanner(*given, job.plan.filters, self.backend, haploid)
        self.panel = self.scanner.load(Panel.load(cohort.panel(0)))

    def block(self, variants: int) -> Any:
        job = self.job
        with closing(job.file.scan_reader(job.positions, new_bytes, True)) as reader:
            return read_block(reader, job.part(0).variants[:variants])

    def test(self, block: Any) -> Tests:
        return self.scanner.test(block, [self.panel], check=False)[0]


def missing_calls(inputs: Inputs, layout: ScanLayout) -> str:
    """What 2% of them add to a small block."""
    found = []
    for missing in (0, 0.02):
        loaded = Loaded(shard_of(layout, inputs.bed(COUNTED_VARIANTS, missing), 1), StandIn())
        with counted(run_first=True) as counts:
            loaded.test(loaded.block(COUNTED_VARIANTS))
        found.append((counts["multiply_adds"] + counts["additions"], counts["launches"]))
    (usual, fewer), (work, launches) = found
    return f"{work / usual:.2f} x the arithmetic, and {launches - fewer} more launches"


def device_work(job: ShardScan, found: Tests) -> dict[str, float]:
    """For each variant. `found` are the tests of a whole block."""
    backend = StandIn()
    loaded, height = Loaded(job, backend), found.t.shape[1]
    block, blocks = loaded.block(height), PART_VARIANTS / height
    backend.moved.clear()
    with counted() as testing:
        loaded.test(block)
    uploaded = backend.moved.pop("bytes")
    whole, rest = divmod(PART_VARIANTS, height)
    with counted() as writing:
        tests = [found] * whole + [narrowed(found, rest)] * bool(rest)
        job.part(0).write_tile(0, loaded.panel.reported, tests, backend, job.layout)
    launches = testing["launches"] + writing["launches"] / blocks
    return {
        "launches": launches / height,
        "multiply_adds": testing["multiply_adds"] / height,
        "bytes": testing["bytes"] / height + writing["bytes"] / PART_VARIANTS,
        "bus": uploaded / height + backend.moved["bytes"] / PART_VARIANTS,
    }


def narrowed(tests: Tests, variants: int) -> Tests:
    groups = tests.by_test, tests.by_pattern
    by_test, by_pattern = ({k: v[:, :variants] for k, v in group.items()} for group in groups)
    return Tests(by_test, by_pattern, tests.outcome[:variants])


def replayed(job: ShardScan, found: Tests) -> Callable[[], None]:
    """A scan of the shard in which the device's steps give their earlier answers at once."""

    class Instant(StandIn):
        def tensor(self, array: Any) -> torch.Tensor:
            return torch.from_numpy(array)

        def host(self, tensor: torch.Tensor) -> Any:
            return tensor.numpy()

    def once(step: Callable[..., Any]) -> Callable[..., Any]:
        answers: dict[None, Any] = {}
        return lambda *given: answers[None] if answers else answers.setdefault(None, step(*given))

    def test(scanner: Scanner, block: Any, panels: list[LoadedPanel], check: bool) -> list[Tests]:
        return [narrowed(found, len(block))]

    backend = Instant(product=choose_backend("cpu").product)
    names = "histogram", "peaks", "reaching"
    steps: dict[str, Any] = {name: once(getattr(part, name)) for name in names}
    joined, height = once(Tests.joined), found.t.shape[1]

    def scan() -> None:
        with (
            mock.patch.multiple(part, **steps),
            mock.patch.object(Tests, "joined", joined),
            mock.patch.object(Scanner, "test", test),
            mock.patch.object(Instant, "block_variants", lambda *_: height),
            mock.patch.object(shard, "for_scan", lambda *_: backend),
        ):
            scan_again(job, backend)

    scan()  # loads the panel, and finds those answers
    return scan


def host_seconds(scan: Callable[[], None]) -> tuple[float, float]:
    """For each variant: CPU time, and the time for which Python's lock is held, by sampling."""
    times = []
    for _ in range(3):
        start = time.process_time()
        scan()
        times.append(time.process_time() - start)
    with tempfile.NamedTemporaryFile("r") as stacks:
        command = ["record", "--gil", "--nonblocking", "--format", "raw", "--output", stacks.name]
        command += ["--rate", str(SAMPLING), "--pid", str(os.getpid())]
        with subprocess.Popen(["py-spy", *command], stdout=subprocess.PIPE) as sampler:
            sampler.stdout.readline()  # type: ignore[union-attr]
            repeats = 1 + int(5 / times[0])
            for _ in range(repeats):
                scan()
            sampler.send_signal(signal.SIGINT)
            sampler.communicate()
        lines = Path(stacks.name).read_text().splitlines()
    locked = sum(int(line.rpartition(" ")[2]) for line in lines) / SAMPLING / repeats
    return statistics.median(times) / PARTS / PART_VARIANTS, locked / PARTS / PART_VARIANTS


def stages(job: ShardScan) -> tuple[dict[str, float], str]:
    """Seconds a variant in each, and what they follow from."""
    samples = len(job.positions)
    height = StandIn().block_variants(samples, job.file.has_dosages, 4, job._host_bytes(True))
    on_cpu = Loaded(job, choose_backend("cpu"))
    found = on_cpu.test(on_cpu.block(height))
    work, (cpu, locked) = device_work(job, found), host_seconds(replayed(job, found))
    multiply_adds = work["multiply_adds"]
    folders = job.layout.store, SCAN.home(job.layout)
    files = [path for top in folders for path in top.rglob("*") if path.is_file()]
    written = sum(path.stat().st_size for path in files) / PARTS / PART_VARIANTS
    seconds = {
        "host": cpu / HOST_CORES,
        "lock": locked,
        "launches": work["launches"] * LAUNCH_SECONDS,
        "bus": work["bus"] / BUS_BYTES,
        "device": multiply_adds / MULTIPLY_ADDS + work["bytes"] / MEMORY_BYTES,
        "disk": written / DISK_BYTES,
    }
    counts = f"{cpu * 1e6:.1f} µs | {work['launches'] * height:.0f} for {height:,} variants"
    return seconds, f"{counts} | {multiply_adds / 1e6:.0f} M | {work['bytes'] / 1e3:.0f} kB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*")
    parser.add_argument("--scratch", type=Path, required=True)
    options = parser.parse_args()
    reuse_freed_memory()
    torch.set_num_threads(1)
    inputs, formats = Inputs(options.scratch), {name: make for name, (make, _) in FORMATS.items()}
    formats["BGEN with zlib"] = partial(Inputs.bgen, compression="zlib")
    print(
        "\n| genotypes | traits | host | lock | launches | bus | device | disk | projected | "
        "host time | launches a block | multiply-adds | memory traffic |\n" + "|---" * 13 + "|"
    )
    with tempfile.TemporaryDirectory(dir=options.scratch) as folder:
        layouts = {
            name: ScanLayout(Path(folder, name), Path(folder, f"{name}-private"))
            for name in ("complete", "ragged")
        }
        for layout, missing in zip(layouts.values(), (0, RAGGED), strict=True):
            prepare(layout, inputs, missing)
        for name in options.formats or formats:
            for kind, layout in layouts.items():
                genotypes = formats[name](inputs, PARTS * PART_VARIANTS)
                seconds, counts = stages(shard_of(layout, genotypes, 1))
                # Launching holds Python's lock too.
                slowest = max(*seconds.values(), seconds["lock"] + seconds["launches"])
                figures = [f"{each * GENOME:.2f} s" for each in (*seconds.values(), slowest)]
                print("|", " | ".join([name, kind, *figures, counts]), "|", flush=True)
                shutil.rmtree(layout.store)
        for kind, layout in layouts.items():
            print(f"\n2% of calls missing, {kind} traits: {missing_calls(inputs, layout)}")


if __name__ == "__main__":
    main()
