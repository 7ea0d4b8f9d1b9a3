"""Mixed models at a biobank's size, on an array's genotypes with relatives."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from coalescent import haplotypes
from manygwas import open_results
from manygwas.tables.tsv import write_tsv
from measure import Row, config, workflow
from mixed import CHROMOSOMES, TRAITS, bolt, planned, step
from synthetic import Inputs

SEGMENT, THINNED, CAUSAL, MISSING, SIBLINGS = 250, 10, 10, 0.005, 0.3
KILLED_AT = 50  # products


def array(inputs: Inputs, samples: int, variants: int) -> Path:
    """A folder with calls, traits whose h2 runs from 0.2 to 0.6, and a disease with 10% cases.

    In each segment a parent draws two coalescent haplotypes, with every tenth common variant.
    """
    folder = inputs.folder / f"array-n{samples}-m{variants}"
    if (folder / "binary.tsv").exists():
        return folder
    folder.mkdir(parents=True, exist_ok=True)
    pool = np.array(list(haplotypes(2000, SEGMENT * THINNED))[::THINNED]).T.copy()
    random, genetic = np.random.default_rng(1), np.zeros((TRAITS, samples), np.float32)
    everyone, paired = np.arange(samples), int(SIBLINGS * samples)
    family = np.where(everyone < paired, everyone // 2, everyone)
    with (folder / "g.bed").open("wb") as stream:
        stream.write(b"\x6c\x1b\x01")
        for _ in range(variants // SEGMENT):
            parents = random.integers(len(pool), size=(2, samples, 2))
            calls = np.add(*(pool[x[family, random.integers(2, size=samples)]] for x in parents))
            causal = calls[:, random.choice(SEGMENT, CAUSAL)].astype(np.float32)
            effects = random.standard_normal((TRAITS, CAUSAL), np.float32) / causal.std(0)
            genetic += effects @ causal.T
            codes = (3 - calls - (calls >> 1)).view(np.uint8)
            codes.ravel()[random.integers(codes.size, size=int(MISSING * codes.size))] = 1
            stream.write(np.bitwise_or.reduce([codes[k::4] << 2 * k for k in range(4)]).T.tobytes())
    ids = Inputs(folder, samples).ids
    rows = (f"{1 + n * CHROMOSOMES // variants}\trs{n}\t0\t{4000 * n + 1}" for n in range(variants))
    (folder / "g.bim").write_text("".join(f"{row}\tA\tG\n" for row in rows))
    (folder / "g.fam").write_text("".join(f"{i} {i} 0 0 1 1\n" for i in ids))
    h2 = np.vstack([0.4, random.uniform(0.2, 0.6, (TRAITS - 1, 1))])
    genetic = (genetic - genetic.mean(1, keepdims=True)) / genetic.std(1, keepdims=True)
    traits = h2**0.5 * genetic + (1 - h2) ** 0.5 * random.normal(size=genetic.shape)
    for name, values in (("traits", traits.round(5)), ("binary", 1.0 * (traits[:1] > 1.28))):
        columns = {f"y{number}": row for number, row in enumerate(values)}
        write_tsv(folder / f"{name}.tsv", [pa.table({"FID": ids, "IID": ids} | columns)])
    return folder


def product(inputs: Inputs) -> Iterator[Row]:
    bed = array(inputs, 120_000, 100_000) / "g.bed"
    for vectors, target in ((1, "1/10"), (64, "1/3")):
        given = "product", bed, 120_000, vectors
        plain = step(inputs, *given, 0, env={"MANYGWAS_KERNELS": "torch"})[0]
        for rough in (0, 1)[:vectors]:
            ours, peak = step(inputs, *given, rough)
            speed = f"{ours:.1f} s against {plain:.0f} s in float32: 1/{plain / ours:.1f}"
            memory = f"{peak - (bed.stat().st_size >> 20):,} MiB beside the calls"
            name = f"K times {vectors} vector(s){', at one byte' * rough}"
            yield name, f"{speed}; {memory}", f"{target}; 1,024"


def binary_fit(inputs: Inputs) -> Iterator[Row]:
    """It is killed once, and the figures include the work that this loses."""
    folder = array(inputs, samples := 120_000, 100_000)
    settings = config(Inputs(inputs.folder, samples), folder / "g.bed", folder / "binary.tsv")
    settings["phenotypes"]["binary"], settings["scan"]["model"] = "*", "mixed"
    results, before = planned(inputs, settings)
    yield "packing the calls, and all else before the fit", f"{before:.0f} s"
    with suppress(SystemExit):
        step(inputs, "fit", results, KILLED_AT)
    first = json.loads((inputs.folder / "products").read_text())
    peak = step(inputs, "fit", results, 0)[1]
    second = json.loads((inputs.folder / "products").read_text())
    assert first["products"] == KILLED_AT
    for name, counts in (("until it is killed", first), ("from there to the end", second)):
        figure = "{products} products with {vectors:,} vectors, in {seconds:.0f} s"
        yield name, figure.format(**counts)
    yield "peak memory", f"{peak:,} MiB"


def against_bolt(inputs: Inputs) -> Iterator[Row]:
    cohort, folder = Inputs(inputs.folder, 40_000), array(inputs, 40_000, 50_000)
    with tempfile.TemporaryDirectory(dir=inputs.folder) as scratch:
        theirs = bolt(cohort, folder, Path(scratch))
        table = pd.read_csv(Path(scratch, "out"), sep="\t", index_col="SNP")
    expected = (table["BETA"] / table["SE"]).pow(2).nlargest(100)
    yield "`bolt --lmmInfOnly`", f"{theirs:.0f} s"
    for count, target in ((1, "1/5"), (TRAITS, "1/100")):
        settings = config(cohort, folder / "g.bed", folder / "traits.tsv", model="mixed")
        settings["phenotypes"]["traits"] = [f"y{n}" for n in range(count)]
        ours = workflow(inputs.folder, settings).cost.cpu / count
        yield f"{count} trait(s)", f"{ours:.1f} s a trait: 1/{theirs / ours:.1f}", target
        found = open_results(inputs.folder / "results").trait("y0").set_index("id")["t"] ** 2
        ratios = found[expected.index] / expected
        figure = f"{ratios.median():.3f}, from {ratios.min():.3f} to {ratios.max():.3f}"
        yield "chi-square over BOLT's, at its top 100", figure, "within 3%"
