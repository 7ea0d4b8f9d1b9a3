"""Small studies that together have every step, and a search of a folder for their people."""

import base64
import gzip
import json
import re
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from combining import manifests, simulated
from molecular import Molecular
from studies import run_stages, snapshot
from vcfs import record, write_vcf

GEMMA = "#!/bin/sh\nprintf 'h pve\\n0.2 0.3\\n0.4 0.5\\n' > out.hyp.txt\n"


class Everything(Molecular):
    """A mixed scan, cis windows and correlations."""

    idle = ()  # steps of its run that get no task

    def __init__(self, folder, seed=0, variants=400):
        super().__init__(folder, samples=120, variants=variants, traits=3, seed=seed)
        self.ids = [f"Person{seed}x{n:03d}" for n in range(120)]
        self.traits["y2"] = (self.traits["y2"] > self.traits["y2"].median()) * 1
        self.traits[["y0", "y1"]] = (self.traits[["y0", "y1"]] + 1e-8 * np.pi).round(11)
        self.covariates["pc"] = (self.covariates["pc"] + 1e-8 * np.e).round(11)
        (folder / "pairs.txt").write_text(f"IID1 IID2\n{self.ids[1]} {self.ids[2]}\n")

    def usual(self):
        return {
            "phenotypes": {"binary": "y2"},
            "samples": {"unrelated": self.folder / "pairs.txt"},
            "scan": {"enabled": True, "model": "mixed", "hit_p": 1e-3},
            "cis": {"features": ["geometry", "he"]},
            "cross_trait": {"reference": self.folder / "g.bed", "window_bp": 10_000},
        }

    def whole(self, without=(), **sections):
        """The config, with these keys changed."""
        usual = self.usual()
        usual |= {name: usual.get(name, {}) | keys for name, keys in sections.items()}
        cis = usual.pop("cis", None)
        config = self.settings(usual, **cis) if cis else self.config(**usual)
        return {name: section for name, section in config.items() if name not in without}

    def again(self, **changes):
        return run_stages(self.whole(**changes), fresh=False, until="write_report")

    def change(self):
        """Of the data. A second one undoes it."""
        self.traits["y0"] *= -1

    def results(self):
        """Every test, and the content of every table, of the run and of its strata."""
        folders = [path.parents[1] for path in sorted(self.output.glob("**/store/traits.parquet"))]
        tables = (path for path in self.output.rglob("*.tsv*") if path.suffix in (".tsv", ".gz"))
        contents = {path: path.read_bytes() for path in tables if "logs" not in path.parts}
        return list(map(snapshot, folders)), contents

    def traces(self, people=slice(None)):
        """Each ID and measured value, as text and as it would be stored."""
        values = np.hstack([self.traits[["y0", "y1"]], self.covariates[["pc"]]])[people].ravel()
        texts = [*np.array(self.ids)[people], *(f"{abs(value):.11f}"[:11] for value in values)]
        found = [text.encode(code) for text in texts for code in ("ascii", "utf-32-le")]
        return found + [value.tobytes() for value in values]

    def calls(self):
        """Some variants' first genotypes, in a .bed's coding and as numbers."""
        rows = self.genotypes[3:99, ::40].T
        packed = np.array([3, 2, 0])[self.genotypes[:, ::40].T.astype(int)].reshape(-1, 30, 4)
        packed = (packed << [0, 2, 4, 6]).sum(axis=2).astype(np.uint8)
        return [row.tobytes() for kind in ("i1", "f4", "f8") for row in rows.astype(kind)] + [
            row.tobytes() for row in packed
        ]

    def derived(self):
        """Runs of the private folder's numbers by sample, such as residuals and components."""
        arrays = map(np.load, self.private.glob("**/prepared/*.npy"))
        tables = map(np.atleast_2d, arrays)
        vectors = (row for one in tables for row in (*one, *one.T) if len(row) > 50)
        runs = [row[:4] for row in vectors if np.all(row[:4] % 1 > 0) and np.ptp(row[:4])]
        return [run.astype(kind).tobytes() for run in runs for kind in ("f4", "f8")]


class Deep(Everything):
    """With all that can follow a scan. A script stands in for GEMMA."""

    idle = ("partition_traits", "local_estimates")

    def __init__(self, folder):
        super().__init__(folder)
        (folder / "gemma").write_text(GEMMA)
        (folder / "gemma").chmod(0o700)

    def usual(self):
        usual = super().usual()
        usual["cis"] = {
            "features": ["geometry", "he", "elastic_net", "bslmm"],
            "bslmm": {"program": self.folder / "gemma"},
            "elastic_net": {"screen": 4},
            "permutations": 100,
            "pairs": True,
            "independent": True,
        }
        usual["cross_trait"]["ldsc"] = {"estimator": "batched", "pairs": [["y0", "y1"]]}
        return usual | {"fine_mapping": {"flank_bp": 10_000, "effects": 2}}


class Stratified(Everything):
    """From a VCF and a long table, with components and sparse kinship."""

    def __init__(self, folder):
        super().__init__(folder, variants=2000)
        self.genotypes = self.random.binomial(2, 0.4, self.genotypes.shape).astype(float)
        self.genotypes[1:5:2, ::2] = self.genotypes[5:9:2, ::2]  # two related pairs
        self.covariates["site"] = np.resize(["a", "b"], 120)
        self.traits = self.traits[["y0", "y1"]]
        cells = np.array(["0/0", "0/1", "1/1"])[self.genotypes.T.astype(int)].tolist()
        rows = zip(cells, self.variants, strict=True)
        lines = [record(calls, "GT", chrom, pos, name) for calls, (chrom, name, pos, *_) in rows]
        write_vcf(folder / "g.vcf", self.ids, lines)

    def usual(self):
        rows = self.traits.assign(IID=self.ids).melt("IID", var_name="trait")
        rows.to_csv(path := self.folder / "long.tsv", sep="\t", index=False)
        return {
            "genotypes": {"path": self.folder / "g.vcf"},
            "phenotypes": {"path": path, "layout": "long"},
            "covariates": {"columns": ["age", "pc"], "genotype_pcs": 1, "trait_pcs": 1},
            "scan": {"model": "mixed", "max_inflation": None},
            "mixed": {"kinship": "sparse", "min_relationship": 0.2},
            "strata": {"by": "site", "check_overlap": False},
        }


class Combined(Everything):
    """Of outside files. Its only people are those of the reference."""

    idle = ("correlate_pairs", "correlate_tile")

    def __init__(self, folder):
        super().__init__(folder)
        self.rows = [simulated(seed, 50) for seed in (0, 1)]
        self.rows[0].loc[7, "beta"] = 8 * self.rows[0]["se"][7]
        rows = pd.DataFrame(
            self.variants, columns=["CHR", "SNP", "BP", "effect_allele", "other_allele"]
        )
        rows[["CHR"]].assign(coding=rows.index % 2).to_csv(folder / "all.annot", index=False)
        rows = rows.assign(Z=self.random.normal(size=len(rows)) * 1.3, N=5000)
        rows.to_csv(folder / "outside.tsv", sep="\t", index=False)
        self.config()

    def change(self):
        self.rows[0]["beta"] *= -1

    def whole(self):
        meta = {"studies": manifests(self.folder, self.rows), "discovery": "s0"}
        cross_trait = self.usual()["cross_trait"] | {
            "traits": [],
            "sumstats": {"outside": self.folder / "outside.tsv"},
            "methods": ["ldsc", "partitioned", "lava"],
            "annotations": self.folder / "all.annot",
        }
        config = {"output": self.output, "meta": meta, "cross_trait": cross_trait}
        return json.loads(json.dumps(config, default=str))


def without_figures(monkeypatch):
    """Drawing them would take most of a small run's time."""

    def write_figures(*given):
        [folder] = (one for one in given if isinstance(one, Path))
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "manhattan.png").touch()

    for module in ("loci.chapter.figures", "fine_mapping.chapter.figures", "cross_trait.heat_maps"):
        monkeypatch.setattr(f"manygwas.analyses.{module}.write_figures", write_figures)


def holding(folder, traces):
    """The files in which any of these is found."""
    files = (path for path in folder.rglob("*") if path.is_file())
    contents = {str(path.relative_to(folder)): content(path) for path in files}
    # Looking for each in every file would take seconds, and most have no start in any.
    every = b"".join(contents.values()) + b"\xff" * 8
    starts = np.sort(np.ndarray(len(every) - 7, "u8", every, strides=1))
    keys = [np.frombuffer(one, "u8", 1)[0] for one in traces if len(one) >= 8]
    begun = {key.tobytes() for key in starts[np.searchsorted(starts, keys)]}
    traces = [one for one in traces if len(one) < 8 or one[:8] in begun]
    return sorted(name for name, data in contents.items() if any(one in data for one in traces))


def content(path):
    """Unpacked. A report's is without its scripts, and with its data."""
    data = path.read_bytes()
    if data.startswith(b"\x1f\x8b"):
        return gzip.decompress(data)
    if data.startswith(b"PAR1"):
        chunks = (chunk for column in pq.read_table(path).columns for chunk in column.chunks)
        return b"".join(bytes(one) for chunk in chunks for one in chunk.buffers() if one)
    if data.startswith(b"PK"):
        with zipfile.ZipFile(path) as archive:
            return b"".join(map(archive.read, archive.namelist()))
    if path.suffix == ".html":
        page = data.partition(b"<script>")[0]
        packed = re.findall(rb'type="text/plain">([^<]+)', page)
        return page + b"".join(zlib.decompress(base64.b64decode(one)) for one in packed)
    return data
