"""Where everything lives in a results folder."""

import shutil
from dataclasses import dataclass
from pathlib import Path

FORMAT_VERSION = 1
STAGES = ("index", "align", "kinship", "prepare", "plan", "merge", "loci", "report")
ALL_STAGES = (*STAGES, "inflation", "relationship")  # with those that not every folder has
# The tasks of an analysis are named ANALYSIS-STEP or ANALYSIS-STEP-SHARD. Its last step is `merge`.
ANALYSES = {
    "cross_trait": (
        "run.json",
        "heritability.tsv",
        "correlation.tsv",
        "harmonisation.tsv",
        "local_heritability.tsv.gz",
        "local_correlation.tsv.gz",
    ),
    "cis": ("run.json", "units.tsv.gz", "weights"),
}


@dataclass(frozen=True)
class Layout:
    root: Path

    # What users read. `run` is written last: without it a folder holds no result.
    @property
    def run(self) -> Path:
        return self.root / "run.json"

    @property
    def qc(self) -> Path:
        return self.root / "qc.json"

    @property
    def hits(self) -> Path:
        return self.root / "results.tsv.gz"

    @property
    def traits(self) -> Path:
        return self.root / "traits.tsv"

    @property
    def multivariate(self) -> Path:
        return self.root / "multivariate.tsv.gz"

    @property
    def loci(self) -> Path:
        return self.root / "loci.tsv"

    @property
    def clumps(self) -> Path:
        return self.root / "clumps.tsv.gz"

    @property
    def report(self) -> Path:
        return self.root / "report.html"

    @property
    def figures(self) -> Path:
        return self.root / "figures"

    @property
    def store(self) -> Path:
        return self.root / "store"

    @property
    def trait_plots(self) -> Path:
        return self.root / "plots" / "traits.parquet"

    @property
    def genome_bins(self) -> Path:
        return self.root / "plots" / "bins.parquet"

    @property
    def prep(self) -> Path:
        return self.root / "prepared" / "prep.json"

    def cohort(self, number: int) -> Path:
        """The prepared arrays of one sample list. Most runs have only the first."""
        return self.prep.parent / f"cohort{number + 1}" if number else self.prep.parent

    @property
    def logs(self) -> Path:
        return self.root / "logs"

    @property
    def slurm_log(self) -> Path:
        """Why Slurm ended the latest run, if it did."""
        return self.logs / "slurm.log"

    @property
    def unused_gpu(self) -> Path:
        """Why the latest run left a GPU unused, if it did."""
        return self.logs / "unused_gpu.txt"

    @property
    def outdated(self) -> Path:
        """Names the results here that an earlier config made, and the present one does not."""
        return self.root / "OUTDATED.txt"

    @property
    def cross_trait(self) -> Path:
        return self.root / "cross_trait"

    @property
    def cis(self) -> Path:
        return self.root / "cis"

    @property
    def ld_scores(self) -> Path:
        return self.cross_trait / "ld_scores"

    # What only the workflow reads.
    @property
    def tasks(self) -> Path:
        return self.root / "tasks"

    def task(self, *name: object) -> Path:
        return self.tasks / "-".join(map(str, name))

    @property
    def marker(self) -> Path:
        return self.root / ".manygwas"

    @property
    def aligned(self) -> Path:
        return self.root / "aligned" / "aligned.json"

    @property
    def index(self) -> Path:
        return self.root / "index" / "index.json"

    def variants(self, file: int) -> Path:
        return self.index.with_name(f"variants{file}.parquet")

    @property
    def mixed_genotypes(self) -> "Layout":
        """Holds the index of `mixed.genotypes`."""
        return Layout(self.index.with_name("mixed"))

    @property
    def relationship(self) -> Path:
        return self.root / "relationship" / "relationship.json"

    @property
    def nulls(self) -> Path:
        return self.root / "nulls"

    def null_manifest(self, block: str) -> Path:
        return self.nulls / f"{block}.json"

    def null_log(self, block: str) -> Path:
        return self.logs / "nulls" / f"{block}.log"

    @property
    def relatives(self) -> Path:
        return self.root / "kinship" / "relatives.json"

    @property
    def inflation(self) -> Path:
        return self.root / "inflation" / "inflation.json"

    @property
    def plan(self) -> Path:
        return self.root / "plan" / "plan.json"

    @property
    def shard_size(self) -> Path:
        """Which device the shards were cut for. It is kept with them, so it outlasts a plan."""
        return self.shards / "size.json"

    def shard_numbers(self, file: int) -> Path:
        return self.plan.with_name(f"shards{file}.npy")

    def kept_variants(self, file: int) -> Path:
        """Marks the variants whose tests a store of hits keeps for the cross-trait analyses."""
        return self.plan.with_name(f"kept{file}.npy")

    def kept_tile(self, shard: str, part: int, panel: int) -> Path:
        return self.shards / shard / f"part{part}.panel{panel}.kept.parquet"

    @property
    def shards(self) -> Path:
        return self.root / "shards"

    def manifest(self, shard: str) -> Path:
        return self.shards / f"{shard}.json"

    def part_record(self, shard: str, part: int) -> Path:
        return self.shards / shard / f"part{part}.json"

    def part_hits(self, shard: str, part: int) -> Path:
        return self.shards / shard / f"part{part}.hits.parquet"

    def histogram(self, shard: str, part: int, panel: int) -> Path:
        return self.shards / shard / f"part{part}.panel{panel}.histogram"

    def shard_log(self, shard: str) -> Path:
        return self.logs / "scan" / f"{shard}.log"

    @property
    def stamps(self) -> Path:
        return self.root / "stamps"

    def stamp(self, stage: str, digest: str) -> Path:
        return self.stamps / f"{stage}.{digest}"

    @property
    def results(self) -> list[Path]:
        return [self.run, self.qc, self.hits, self.traits]

    def owned_by(self, stage: str) -> list[Path]:
        """The files and folders that a stage clears and writes."""
        analysis, _, step = stage.partition("-")
        if step == "merge":
            return [self.root / analysis / name for name in ANALYSES[analysis]]
        if step:
            return [self.task(stage), *[self.ld_scores] * (stage == "cross_trait-scores")]
        summaries = [self.store / "traits.parquet", self.trait_plots, self.genome_bins]
        return {
            "index": [self.index.parent],
            "align": [self.aligned.parent],
            "kinship": [self.relatives.parent],
            "prepare": [self.prep.parent],
            "inflation": [self.inflation.parent],
            "relationship": [self.relationship.parent],
            "plan": [self.plan.parent],
            "merge": [*self.results, self.multivariate, *summaries],
            "loci": [self.loci, self.clumps],
            "report": [self.report, self.figures, self.outdated],
        }[stage]

    def withdraw_results(self) -> None:
        """So that nothing from an earlier run can pass for a result of this one."""
        made_from_them = [self.multivariate, self.loci, self.clumps, self.report]
        for path in (*self.results, *made_from_them, *self.figures.glob("*")):
            path.unlink(missing_ok=True)

    def withdraw_analysis(self, analysis: str) -> None:
        for path in (*self.owned_by(f"{analysis}-merge"), self.report):
            shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink(
                missing_ok=True
            )
