"""Summary statistics with a known genetic architecture, and a way to analyse them in process."""

import gzip
import io
import json
import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
from scipy.stats import norm

from manygwas.analyses.cross_trait.layout import CrossTraitLayout
from manygwas.analyses.cross_trait.outside import harmonise_study
from manygwas.analyses.cross_trait.plan import EstimatesPlan
from manygwas.pipeline.config import parse_config
from manygwas.system.files import read_json
from studies import run_stages, write_plink

PAIRS = ["AG", "GA", "AC", "CA", "TG", "GT", "TC", "CT"] * 2 + ["AT", "CG"]
COMPLEMENT = str.maketrans("ACGT", "TGCA")
OF_SCORES = ("reference", "ld_scores", "window_bp", "annotations", "chromosomes")


def linked_genotypes(random, samples, variants):
    """(samples, variants), in runs of 1 to 24 variants that are in strong LD."""
    runs = np.repeat(np.arange(variants), random.choice([1, 2, 4, 12, 24], variants))[:variants]
    frequency = random.uniform(0.12, 0.88, runs[-1] + 1)[runs]
    shape = (2, samples)
    shared = random.random((*shape, runs[-1] + 1), np.float32)[..., runs]
    own = random.random((*shape, variants), np.float32)
    draws = np.where(random.random((*shape, variants), np.float32) < 0.08, own, shared)
    return (draws < frequency).sum(axis=0).astype(float)


def labels(random, variants):
    """Rows of a .bim: two chromosomes, with a variant in about every 1,000 bases."""
    half, alleles = -(-variants // 2), random.choice(PAIRS, variants)
    places = 1000 * (np.arange(variants) % half) + random.integers(1, 1000, variants)
    return [(str(1 + n // half), f"rs{n + 1}", places[n], *alleles[n]) for n in range(variants)]


class World:
    """Reference genotypes, and studies whose z scores follow its LD."""

    def __init__(self, folder, samples=300, variants=4000, seed=0):
        self.folder, self.random = folder, np.random.default_rng(seed)
        self.genotypes = linked_genotypes(self.random, samples, variants)
        self.variants = labels(self.random, variants)
        self.ids = [f"s{n}" for n in range(samples)]
        self.path = write_plink(folder / "panel", self.genotypes, self.ids, self.variants)
        self.base = self.random.normal(size=variants)
        self._scored = {}

    def study(self, h2=0.4, rg=0.0, n=5000):
        """`rg` is with the effects that all studies share."""
        x = (self.genotypes - self.genotypes.mean(0)) / self.genotypes.std(0) / len(self.ids) ** 0.5
        own = self.random.normal(size=len(self.base))
        effects = (rg * self.base + (1 - rg**2) ** 0.5 * own) * (h2 / len(own)) ** 0.5
        z = np.hstack(
            [
                part.T @ (n**0.5 * part @ some + self.random.normal(size=len(x)))
                for part, some in zip(np.split(x, 100, 1), np.split(effects, 100), strict=True)
            ]
        )
        table = pd.DataFrame(self.variants, columns=["chrom", "id", "pos", "effect", "other"])
        table = table.assign(z=z, se=0.01, beta=0.01 * z, eaf=self.genotypes.mean(0) / 2, n=n)
        return table.assign(
            p=2 * norm.sf(np.abs(z)), log_p=-norm.logsf(np.abs(z)) / np.log(10) - np.log10(2)
        )

    def shuffled(self, study):
        """The same study, with alleles swapped, strands flipped and rows reordered at random."""
        swap, flip = self.random.random((2, len(study))) < 0.5
        effect, other = (study[name].to_numpy(object) for name in ("effect", "other"))
        alleles = np.where(swap, [other, effect], [effect, other])
        alleles[:, flip] = [[one.translate(COMPLEMENT) for one in row] for row in alleles[:, flip]]
        columns = {"effect": alleles[0], "other": alleles[1]}
        columns |= {name: study[name].to_numpy() * (1 - 2 * swap) for name in ("z", "beta")}
        table = study.assign(**columns, eaf=np.where(swap, 1 - study["eaf"], study["eaf"]))
        return table.iloc[self.random.permutation(len(table))]

    def write(self, name, study):
        """In ldsc's format."""
        table = study[["id", "effect", "other", "z", "n"]].set_axis(
            ["SNP", "A1", "A2", "Z", "N"], axis=1
        )
        table.to_csv(path := self.folder / f"{name}.sumstats", sep="\t", index=False)
        return str(path)

    def config(self, **settings):
        usual = {} if "ld_scores" in settings else {"reference": self.path, "window_bp": 40_000}
        return {"output": self.folder / "results", "cross_trait": usual | settings}

    def run(self, **settings):
        """As the service does, it goes on from a copy of a run that stopped at the LD scores."""
        saved = self._with_scores(given := as_written(self.config(**settings)))
        for name in ("results", "results-private"):
            shutil.rmtree(self.folder / name, ignore_errors=True)
        shutil.copytree(saved, self.folder, dirs_exist_ok=True)
        return analyse(given, fresh=False)

    def harmonise(self, entry, genome_build=None, **settings):
        """One study's arrays and record, without the steps around it."""
        given = as_written(self.config(sumstats={"a": entry}, **settings))
        given["genome_build"] = genome_build
        output, config = self._with_scores(given) / "results", parse_config(given, "config")
        layout, worker = CrossTraitLayout(output, output), SimpleNamespace(shared={})
        job = SimpleNamespace(config=config, layout=layout, worker=worker)
        return harmonise_study(job, "a", config.cross_trait.sumstats["a"], 0)

    def _with_scores(self, given):
        if (key := str([given["cross_trait"].get(name) for name in OF_SCORES])) not in self._scored:
            folder = self.folder / f"scored{len(self._scored)}"
            run_stages(given | {"output": str(folder / "results")}, until="gather_scores")
            self._scored[key] = folder
        return self._scored[key]


def as_written(given):
    return json.loads(json.dumps(given, default=str))


def analyse(given, threads=1, fresh=True):
    """What the workflow's rules do. The catalogue stays, if it is outside the results."""
    run = run_stages(as_written(given), threads, fresh, "merge_estimates")
    run.layout = CrossTraitLayout.of(run.layout)
    return Tables(run.layout.root, run)


INDEXED = {
    "h2": ("heritability.tsv", ["method", "trait"]),
    "rg": ("correlation.tsv", ["method", "trait1", "trait2"]),
    "parts": ("partitioned.tsv", ["trait", "annotation"]),
    "counts": ("harmonisation.tsv", ["trait"]),
    "local_h2": ("local_heritability.tsv.gz", ["locus", "trait"]),
    "local_rg": ("local_correlation.tsv.gz", ["locus", "trait1", "trait2"]),
}


class Tables:
    """A run's, as they are now. Each is parsed when it is first asked for."""

    def __init__(self, output, run=None):
        self.folder, self.run = output / "cross_trait", run
        self.warnings = " ".join(json.loads((self.folder / "run.json").read_text())["warnings"])
        self._files = {path.name: path.read_bytes() for path in self.folder.glob("*.tsv*")}

    def __getattr__(self, name):
        if name not in INDEXED:
            raise AttributeError(name)
        file, keys = INDEXED[name]
        content = gzip.decompress(self._files[file]) if ".gz" in file else self._files[file]
        table = pd.read_csv(io.BytesIO(content), sep="\t", dtype={"chrom": str})
        setattr(self, name, table := table.set_index(keys).sort_index())
        return table


def harmonised(found):
    """Each trait's z and n, by regression variant."""
    plan = read_json(found.run.layout.estimates_plan, EstimatesPlan)
    return {trait.name: trait.whole() for trait in plan.traits}
