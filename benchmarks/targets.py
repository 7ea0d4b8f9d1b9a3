"""The scan's cost for each further variant: the difference between two sizes of one study."""

import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import product
from pathlib import Path

from manygwas.kernels.compiled.library import PORTABLE, usable
from measure import Row, WorkflowCost, baseline, config, timed, workflow
from shards import GENOME, TRAITS
from synthetic import Inputs

FEW = 16_384


@dataclass(frozen=True)
class Further:
    cpu: float
    wall: float
    bare: float  # the float32 product of 512 traits, measured before, between and after
    larger: WorkflowCost

    @property
    def ratio(self) -> float:
        return self.cpu / self.bare

    def text(self, ratio: float) -> str:
        return f"{micro(self.cpu)}: {ratio:.2f} x"


def micro(seconds: float) -> str:
    return f"{seconds * 1e6:,.0f} µs"


def further(
    inputs: Inputs,
    genotypes: Callable[[int], Path],
    more: int,
    traits: Path | None = None,
    cores: int = 1,
    env: Mapping[str, str] = {},
    **scan: object,
) -> Further:
    traits = traits or inputs.traits(TRAITS)
    configs = [config(inputs, genotypes(size), traits, **scan) for size in (FEW, FEW + more)]
    costs, products = [], [baseline("product", Inputs.samples, TRAITS)]
    for settings in configs:
        costs.append(workflow(inputs.folder, settings, cores, env))
        products.append(baseline("product", Inputs.samples, TRAITS))
    few, many = (one.cost for one in costs)
    cpu, wall = (many.cpu - few.cpu) / more, (many.wall - few.wall) / more
    return Further(cpu, wall, statistics.median(products), costs[1])


def linked(inputs: Inputs) -> Inputs:
    return replace(inputs, linked=True)


@cache
def complete(inputs: Inputs) -> Further:
    return further(inputs, inputs.bed, 2**18 if inputs.linked else 2**16)


def scan(inputs: Inputs) -> Iterator[Row]:
    full = complete(inputs := linked(inputs))
    yield "bare float32 product", micro(full.bare)
    plain = baseline("plain_scan", inputs.bed(FEW), inputs.samples, TRAITS)
    yield "a bare loop like TorchGWAS's", f"{micro(plain)}: {plain / full.cpu:.1f} x our BED"
    yield "product in use", full.larger.run["shards"][0]["product"]
    yield "BED", full.text(full.ratio) + " float32", "0.3; the aim is 0.2"
    found = further(inputs, inputs.pgen, 2**18)
    yield "hard-call PGEN", found.text(found.ratio) + " float32", "0.3; the aim is 0.2"
    wide = further(inputs, inputs.bed, 2**16, inputs.large_traits(8 * TRAITS))
    yield "BED, 4,096 traits", wide.text(wide.ratio / 8) + " float32", "0.22"
    peaks = f"{full.larger.peak_mb:,} and {wide.larger.peak_mb:,} MiB"
    yield "a shard's peak memory, at 512 and 4,096 traits", peaks, "2,048"
    found = further(inputs, inputs.bed, 2**18, store="hits")
    yield "BED, `store: hits`", found.text(found.ratio) + " float32"
    two = further(inputs, inputs.bed, 2**18, cores=2)
    yield "2 cores, wall time", f"{full.wall / two.wall:.2f} x as fast as 1", "at least 1.7"
    settings = config(inputs, inputs.bed(FEW + 2**18), inputs.traits(TRAITS), store="compact")
    stores = ("full", full.larger, "4.2"), ("compact", workflow(inputs.folder, settings), "2.1")
    for name, run, target in stores:
        each = run.store_bytes / ((FEW + 2**18) * TRAITS)
        yield f"size of `store: {name}`", f"{each:.2f} bytes a test", target


def harder(inputs: Inputs) -> Iterator[Row]:
    worst, usual, ragged = complete(inputs), linked(inputs), inputs.traits(TRAITS, 0.05)
    yield "no LD", worst.text(worst.ratio) + " float32", "1.0"
    found = further(usual, lambda size: usual.bed(size, 0.02), 2**17)
    yield "2% of calls missing", found.text(found.ratio) + " float32"
    for cohort, more, name in ((usual, 2**16, ""), (inputs, 2**15, ", and there is no LD")):
        found = further(cohort, cohort.bed, more, ragged)
        figure = f"{found.text(found.ratio)} float32, and {found.ratio / worst.ratio:.2f} x no LD"
        yield f"each trait lacks its own 5% of samples{name}", figure, "2 x no LD"
    for name, genotypes in (("8-bit BGEN", usual.bgen), ("dosage PGEN", usual.dosage_pgen)):
        found, decoding = further(usual, genotypes, 2**16), baseline("decoding", genotypes(FEW))
        rest = f"{(found.cpu - decoding) / found.bare:.2f} x float32"
        yield name, f"{micro(found.cpu)}: decoding ({micro(decoding)}) + {rest}", "0.6"


def kernels(inputs: Inputs) -> Iterator[Row]:
    """Those that this processor would not choose."""
    slower = [name for name in list(usable())[1:] if name != PORTABLE]
    for name, cohort in [*product(slower, (linked(inputs), inputs)), ("torch", linked(inputs))]:
        more = 2**18 if cohort.linked and name != "torch" else 2**15
        found = further(cohort, cohort.bed, more, env={"MANYGWAS_KERNELS": name})
        yield f"`{name}`{', no LD' * (not cohort.linked)}", found.text(found.ratio) + " float32"


def skewed(inputs: Inputs) -> Iterator[Row]:
    """What outliers' side product and the saddlepoint add together, with mostly rare variants."""
    for cohort, more in ((inputs, 2**16), (Inputs(inputs.folder, 5000), 2**18)):
        normal, lognormal = (
            further(cohort, partial(cohort.bed, rare=True), more, cohort.large_traits(TRAITS, kind))
            for kind in (False, True)
        )
        name = f"lognormal traits, {cohort.samples:,} samples"
        yield name, lognormal.text(lognormal.cpu / normal.cpu) + " normal traits"


def scaling(inputs: Inputs) -> Iterator[Row]:
    """Without LD, which takes the most time and memory."""
    usual, large = complete(inputs), Inputs(inputs.folder, 10 * inputs.samples)
    yield "a shard's peak memory", f"{usual.larger.peak_mb:,} MiB", "2,048"
    cases: dict[str, tuple[int, Callable[[], Further]]] = {
        "variants": (10, lambda: further(inputs, inputs.bed, 10 * 2**16)),
        "samples": (1, lambda: further(large, large.bed, 2**16, large.large_traits(TRAITS))),
        "traits": (1, lambda: further(inputs, inputs.bed, 2**16, inputs.large_traits(10 * TRAITS))),
    }
    for name, (factor, run) in cases.items():
        found = run()
        yield f"10 x the {name}", f"{factor * found.ratio / usual.ratio:.1f} x the time", "11"
        memory = found.larger
        yield "its shard's peak memory", f"{memory.peak_mb:,} MiB", f"{memory.asked_mb:,}, as asked"


def against_plink2(inputs: Inputs) -> Iterator[Row]:
    inputs = linked(inputs)
    for traits, more in ((1, 2**16), (16, 2**14), (128, 2**11), (TRAITS, 2**9)):
        table, seconds = inputs.traits(traits), []
        ours = complete(inputs) if traits == TRAITS else further(inputs, inputs.bed, 2**18, table)
        for size in (128, 128 + more):
            command = ["plink2", "--bfile", inputs.bed(size).with_suffix(""), "--threads", 1]
            command += ["--pheno", table, "--covar", inputs.covariate_table()]
            with tempfile.TemporaryDirectory(dir=inputs.folder) as scratch:
                seconds.append(timed([*command, "--glm", "hide-covar"], 1, Path(scratch)).cpu)
        theirs = (seconds[1] - seconds[0]) / more
        figure = f"{micro(ours.cpu)} against {micro(theirs)}: {theirs / ours.cpu:,.1f} x as fast"
        yield f"{traits} trait(s)", figure, "at least 200" if traits == TRAITS else ""


def many_traits(inputs: Inputs) -> Iterator[Row]:
    cohort = Inputs(inputs.folder, 23_000, linked=True)
    for traits, more in ((2048, 2**17), (20_480, 2**15)):
        found = further(cohort, cohort.bed, more, cohort.large_traits(traits))
        whole = f"{found.cpu * GENOME / 3600:.1f} core-hours for {GENOME:,} variants"
        memory = f"{found.larger.peak_mb:,} of {found.larger.asked_mb:,} MiB"
        yield f"{traits:,} traits x 23,000 samples", f"{micro(found.cpu)}, or {whole}; {memory}"


def start_up(inputs: Inputs) -> Iterator[Row]:
    """Wall time on two cores, where the scan itself is next to nothing."""
    with tempfile.TemporaryDirectory(dir=inputs.folder) as scratch:
        manygwas = [sys.executable, "-m", "manygwas"]
        timed([*manygwas, "init", scratch, "--example"], 2, inputs.folder)
        yield "the example", f"{timed([*manygwas, 'run'], 2, Path(scratch)).wall:.1f} s"
    small = Inputs(inputs.folder, 3000)
    settings = config(small, small.bed(8000, chromosomes=22), small.traits(48))
    yield "its size on 22 chromosomes", f"{workflow(small.folder, settings, 2).cost.wall:.1f} s"
