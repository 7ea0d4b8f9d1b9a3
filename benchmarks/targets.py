"""The scan's cost for each further variant: the difference between two sizes of one study."""

import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from baselines import has_vnni
from measure import Row, WorkflowCost, baseline, config, timed, workflow
from shards import GENOME, TRAITS
from synthetic import Inputs

FEW = 16_384
NO_VNNI = {"ONEDNN_MAX_CPU_ISA": "AVX2"}


@dataclass(frozen=True)
class Further:
    cpu: float
    wall: float
    bare: float  # the product, measured before, between and after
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
    bare: str = "int8",
    cores: int = 1,
    env: Mapping[str, str] = {},
    **scan: object,
) -> Further:
    traits = traits or inputs.traits(TRAITS)
    configs = [config(inputs, genotypes(size), traits, **scan) for size in (FEW, FEW + more)]
    costs, products = [], [baseline(bare, Inputs.samples, TRAITS, env=env)]
    for settings in configs:
        costs.append(workflow(inputs.folder, settings, cores, env))
        products.append(baseline(bare, Inputs.samples, TRAITS, env=env))
    few, many = (one.cost for one in costs)
    cpu, wall = (many.cpu - few.cpu) / more, (many.wall - few.wall) / more
    return Further(cpu, wall, statistics.median(products), costs[1])


@cache
def complete(inputs: Inputs) -> Further:
    return further(inputs, inputs.bed, 2**18)


def scan(inputs: Inputs) -> Iterator[Row]:
    full, two = complete(inputs), further(inputs, inputs.bed, 2**18, cores=2)
    yield "bare two-limb int8 product", micro(full.bare)
    yield "bare float32 product", micro(baseline("float32", inputs.samples, TRAITS))
    yield "product in use", full.larger.run["shards"][0]["product"]
    yield "BED, `store: full`", full.text(full.ratio) + " int8", "1.5"
    for name, genotypes, store, target in (
        ("hard-call PGEN", inputs.pgen, "full", "1.5"),
        ("BED", inputs.bed, "hits", "1.0"),
        ("hard-call PGEN", inputs.pgen, "hits", "1.0"),
    ):
        found = further(inputs, genotypes, 2**18, store=store)
        yield f"{name}, `store: {store}`", found.text(found.ratio) + " int8", target
    yield "2 cores, wall time", f"{full.wall / two.wall:.2f} x as fast as 1", "at least 1.7"
    settings = config(inputs, inputs.bed(FEW + 2**18), inputs.traits(TRAITS), store="compact")
    stores = ("full", full.larger, "4.2"), ("compact", workflow(inputs.folder, settings), "2.1")
    for name, run, target in stores:
        each = run.store_bytes / ((FEW + 2**18) * TRAITS)
        yield f"size of `store: {name}`", f"{each:.2f} bytes a test", target


def harder(inputs: Inputs) -> Iterator[Row]:
    usual = complete(inputs).ratio
    found = further(inputs, lambda size: inputs.bed(size, 0.02), 2**17)
    yield "2% of calls missing", found.text(found.ratio / usual) + " complete data", "1.75"
    found = further(inputs, inputs.bed, 2**16, inputs.traits(TRAITS, 0.05))
    name = "each trait lacks its own 5% of samples"
    yield name, found.text(found.ratio / usual) + " complete data", "5; the aim is 2"
    for name, genotypes in (("8-bit BGEN", inputs.bgen), ("dosage PGEN", inputs.dosage_pgen)):
        found = further(inputs, genotypes, 2**16, bare="float32")
        decoding = baseline("decoding", genotypes(FEW))
        rest = (found.cpu - decoding) / found.bare
        yield (
            name,
            f"{micro(found.cpu)}: decoding ({micro(decoding)}) + {rest:.2f} x float32",
            "0.8",
        )
    for name, env in (
        ("without VNNI", NO_VNNI),
        ("without VNNI or the compiled kernels", NO_VNNI | {"MANYGWAS_KERNELS": "torch"}),
    ):
        found = further(inputs, inputs.bed, 2**16, bare="float32", env=env)
        yield name, found.text(found.ratio) + " float32", "1.4"
    if has_vnni():
        found = further(inputs, inputs.bed, 2**17, env={"MANYGWAS_KERNELS": "torch"})
        yield "with VNNI, without the compiled kernels", found.text(found.ratio) + " int8"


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
    usual, large = complete(inputs), Inputs(inputs.folder, 10 * inputs.samples)
    yield "a shard's peak memory", f"{usual.larger.peak_mb:,} MiB", "2,048"
    cases: dict[str, tuple[int, Callable[[], Further]]] = {
        "variants": (10, lambda: further(inputs, inputs.bed, 10 * 2**16)),
        "samples": (1, lambda: further(large, large.bed, 2**16, large.large_traits(TRAITS))),
        "traits": (1, lambda: further(inputs, inputs.bed, 2**16, inputs.large_traits(10 * TRAITS))),
    }
    for name, (factor, run) in cases.items():
        found = run()
        base = further(inputs, inputs.bed, 2**16) if name == "variants" else usual
        yield f"10 x the {name}", f"{factor * found.ratio / base.ratio:.1f} x the time", "11"
        memory = found.larger
        yield "its shard's peak memory", f"{memory.peak_mb:,} MiB", f"{memory.asked_mb:,}, as asked"


def against_plink2(inputs: Inputs) -> Iterator[Row]:
    for traits, more in ((1, 2**18), (16, 2**14), (128, 2**11), (TRAITS, 2**9)):
        table, seconds = inputs.traits(traits), []
        ours = complete(inputs) if traits == TRAITS else further(inputs, inputs.bed, 2**18, table)
        for size in (128, 128 + more):
            command = ["plink2", "--bfile", inputs.bed(size).with_suffix(""), "--threads", 1]
            command += ["--pheno", table, "--covar", inputs.covariate_table()]
            with tempfile.TemporaryDirectory(dir=inputs.folder) as scratch:
                seconds.append(timed([*command, "--glm", "hide-covar"], 1, Path(scratch)).cpu)
        theirs = (seconds[1] - seconds[0]) / more
        figure = f"{micro(ours.cpu)} against {micro(theirs)}: {theirs / ours.cpu:,.1f} x as fast"
        yield f"{traits} trait(s)", figure, "at least 100" if traits == TRAITS else ""


def many_traits(inputs: Inputs) -> Iterator[Row]:
    cohort = Inputs(inputs.folder, 23_000)
    for traits, more in ((2048, 2**16), (20_480, 2**15)):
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
