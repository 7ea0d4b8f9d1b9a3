"""A small study with every analysis, and a search of a folder for its people."""

import gzip

import numpy as np
import pyarrow.parquet as pq

from molecular import Molecular
from studies import run_stages, snapshot


class Everything(Molecular):
    def __init__(self, folder, seed=0):
        super().__init__(folder, samples=120, variants=400, traits=3, seed=seed)
        self.ids = [f"Person{seed}x{n:03d}" for n in range(120)]
        self.traits["y2"] = (self.traits["y2"] > self.traits["y2"].median()) * 1
        self.traits[["y0", "y1"]] = (self.traits[["y0", "y1"]] + 1e-8 * np.pi).round(11)
        self.covariates["pc"] = (self.covariates["pc"] + 1e-8 * np.e).round(11)
        (folder / "pairs.txt").write_text(f"IID1 IID2\n{self.ids[1]} {self.ids[2]}\n")

    def whole(self, without=(), **sections):
        """The config, with these keys changed."""
        usual = {
            "phenotypes": {"binary": "y2"},
            "samples": {"unrelated": self.folder / "pairs.txt"},
            "scan": {"enabled": True, "model": "mixed", "hit_p": 1e-3},
        }
        usual["cross_trait"] = {"reference": self.folder / "g.bed", "window_bp": 10_000}
        changed = {name: usual.get(name, {}) | keys for name, keys in sections.items()}
        config = self.settings(usual | changed, features=["geometry", "he"])
        return {name: section for name, section in config.items() if name not in without}

    def again(self, without=(), until="write_report", **sections):
        return run_stages(self.whole(without, **sections), fresh=False, until=until)

    def results(self):
        names = ("loci.tsv", "cis/units.tsv.gz", "cross_trait/correlation.tsv")
        return snapshot(self.output), [(self.output / name).read_bytes() for name in names]

    def traces(self, people=slice(None)):
        """Each ID and measured value, as text and as it would be stored."""
        values = np.hstack([self.traits[["y0", "y1"]], self.covariates[["pc"]]])[people].ravel()
        texts = [*np.array(self.ids)[people], *(f"{abs(value):.11f}"[:11] for value in values)]
        found = [text.encode(code) for text in texts for code in ("ascii", "utf-32-le")]
        return found + [value.tobytes() for value in values]

    def calls(self):
        """Some variants' first genotypes, in a .bed's coding and as numbers."""
        rows = self.genotypes[3:99, ::40].T
        packed = np.fromfile(self.folder / "g.bed", np.uint8)[3:].reshape(400, -1)[::40]
        return [row.tobytes() for kind in ("i1", "f4", "f8") for row in rows.astype(kind)] + [
            row.tobytes() for row in packed
        ]


def holding(folder, traces):
    """The files in which any of these is found."""
    files = (path for path in folder.rglob("*") if path.is_file())
    contents = {str(path.relative_to(folder)): _content(path) for path in files}
    return sorted(name for name, data in contents.items() if any(one in data for one in traces))


def _content(path):
    data = path.read_bytes()
    if data.startswith(b"\x1f\x8b"):
        return gzip.decompress(data)
    if data.startswith(b"PAR1"):
        chunks = (chunk for column in pq.read_table(path).columns for chunk in column.chunks)
        return b"".join(bytes(one) for chunk in chunks for one in chunk.buffers() if one)
    return data
