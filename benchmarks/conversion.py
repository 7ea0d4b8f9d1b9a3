"""Converting a VCF or BCF, against `bcftools view -Ou`. Run with a file, it converts that."""

import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from manygwas.genotypes.converted.heads import BGZF_END, COLUMNS
from manygwas.genotypes.converted.parts import Parts
from manygwas.genotypes.converted.vcf import VcfConverter

if TYPE_CHECKING:  # their libraries would count towards the conversion's memory
    from measure import Row
    from synthetic import Inputs

POOL_VARIANTS = 128  # of distinct records, which repeat
FIELDS = {"GT": "1,Type=String", "DS": "A,Type=Float", "HDS": "2,Type=Float", "GP": "G,Type=Float"}
FIELDS |= {"AD": "R,Type=Integer", "PL": "G,Type=Integer"}
FIELDS |= dict.fromkeys(("DP", "GQ"), "1,Type=Integer")
Cells = Callable[[np.ndarray, np.random.Generator], np.ndarray]


def phased(calls: np.ndarray, random: np.random.Generator) -> np.ndarray:
    kinds = np.where(random.random(len(calls)) < 0.005, 3, calls)
    return np.array([["0|0", "0|1", "1|1", "./."], ["0|0", "1|0", "1|1", "./."]])[
        random.integers(2, size=len(calls)), kinds
    ]


def imputed(calls: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """As from Minimac, with a fifth of the samples in some doubt."""

    def cell(call: int, doubt: float) -> str:
        a, b = abs((call > 0) - doubt), float(call > 1)
        chances = (1 - a) * (1 - b), a + b - 2 * a * b, a * b
        probabilities = ",".join(f"{chance:.3g}" for chance in chances)
        return f"{int(call > 0)}|{int(b)}:{a + b:.4g}:{a:.3g},{b:g}:{probabilities}"

    cells = np.array([[cell(call, doubt / 1000) for doubt in range(300)] for call in range(3)])
    doubts = random.exponential(30, len(calls)).clip(max=299) * (random.random(len(calls)) < 0.2)
    return cells[calls, doubts.astype(int)]


def sequenced(calls: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """As from GATK."""

    def cell(call: int, depth: int) -> str:
        alt, likelihoods = depth * call // 2, np.roll([0, 3 * depth, 31 * depth], call)
        numbers = f"{depth - alt},{alt}:{depth}:{min(99, 3 * depth)}"
        return f"{call // 2}/{min(1, call)}:{numbers}:{','.join(map(str, likelihoods))}"

    cells = np.array([[cell(call, depth) for depth in range(60)] for call in range(3)])
    cells[:, :16] = "./.:0,0:0:.:."
    return cells[calls, random.poisson(30, len(calls)).clip(max=59)]


KINDS: dict[str, Cells] = {"GT": phased, "GT:DS:HDS:GP": imputed, "GT:AD:DP:GQ:PL": sequenced}


def write_vcf(folder: Path, fields: str, samples: int, variants: int) -> Path:
    from coalescent import linked_calls

    def packed(text: str) -> bytes:
        return subprocess.check_output("bgzip", input=text.encode()).removesuffix(BGZF_END)

    path = folder / f"n{samples}-m{variants}-{fields.replace(':', '-')}.vcf.gz"
    if not path.exists():
        random = np.random.default_rng(1)
        header = ["##fileformat=VCFv4.2", "##contig=<ID=1>", "##source=GenotypeGVCFs"]
        header += ['##INFO=<ID=R2,Number=1,Type=Float,Description="">']
        header += [f'##FORMAT=<ID={k},Number={kind},Description="">' for k, kind in FIELDS.items()]
        header += ["\t".join([*COLUMNS, *(f"S{number}" for number in range(samples))]), ""]
        pool = "".join(
            f"1\t{100 * n + 1}\trs{n}\tG\tA\t.\tPASS\tR2=0.9\t{fields}\t"
            + "\t".join(KINDS[fields](calls, random).tolist())
            + "\n"
            for n, calls in enumerate(linked_calls(folder, samples, POOL_VARIANTS))
        )
        body = packed(pool) * (variants // POOL_VARIANTS)
        path.write_bytes(packed("\n".join(header)) + body + BGZF_END)
    return path


def against_bcftools(inputs: "Inputs") -> "Iterator[Row]":
    """Medians of three, in turns. The second that Python and its imports take is left out."""
    from measure import timed

    def convert(path: Path) -> list[float]:
        return list(map(float, subprocess.check_output([sys.executable, __file__, path]).split()))

    folder, samples = inputs.folder, inputs.samples
    shapes = [(fields, samples, 2048 if fields == "GT" else 256) for fields in KINDS]
    shapes += [("GT", 379, 51_200), ("GT:DS:HDS:GP", 379, 12_800)]
    files = {
        f"`{fields}`, {count:,} x {variants:,}": write_vcf(folder, fields, count, variants)
        for fields, count, variants in shapes
    }
    for name, path in [pair for pair in files.items() if "AD" not in pair[0]]:
        files[f"{name}, as BCF"] = binary = path.with_suffix("").with_suffix(".bcf")
        if not binary.exists():
            subprocess.run(["bcftools", "view", "-Ob1", "-o", binary, path], check=True)
    for name, path in files.items():
        view = ["bcftools", "view", "-Ou", "-o", "/dev/null", path]
        times = [(convert(path)[0], timed(view, 1, folder).cpu) for _ in range(3)]
        ours, theirs = map(statistics.median, zip(*times, strict=True))
        yield name, f"{ours:.2f} s against {theirs:.2f} s: {ours / theirs:.2f}", "2"
    for count, variants in ((samples, 2048), (379, 51_200)):
        peaks = [convert(write_vcf(folder, "GT", count, n * variants))[1] for n in (1, 8)]
        name = f"memory, {count:,} x {variants:,} and 8 times as many"
        yield name, f"{peaks[0]:.0f} and {peaks[1]:.0f} MiB"


if __name__ == "__main__":
    for library in ("pandas", "pyarrow.compute", "xopen"):  # which are imported on first use
        import_module(library)
    with tempfile.TemporaryDirectory(dir=Path(sys.argv[1]).parent) as scratch:
        started = time.process_time()
        VcfConverter(Path(sys.argv[1]), Parts(Path(scratch)), "auto", []).run()
        peak = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
        print(time.process_time() - started, int(peak) / 1024)
