"""Where the scan's results lie, and the files that its steps hand each other."""

from pathlib import Path

from manygwas.analyses.prepare.layout import PrepareLayout
from manygwas.system.files import Place


class ScanLayout(PrepareLayout):
    qc = Place("qc.json")
    hits = Place("results.tsv.gz")
    traits = Place("traits.tsv")
    multivariate = Place("multivariate.tsv.gz")
    store = Place("store")
    trait_plots = Place("plots/traits.parquet")
    genome_bins = Place("plots/bins.parquet")
    plan = Place("records/plans/scan.json")
    planned = Place("records/plans/planned.json")
    # By trait: the `chrom`, `start` and `end` within which a hit is cis, or nulls.
    windows = Place("records/plans/windows.parquet")

    def shard_numbers(self, file: int) -> Path:
        """By variant of a genotype file: the number of its shard, or -1."""
        return self.plan.with_name(f"shards{file}.npy")

    def part_hits(self, shard: str, part: int) -> Path:
        return self.root / "shards" / shard / f"part{part}.hits.parquet"

    def beside_tile(self, shard: str, part: int, panel: int, ending: str) -> Path:
        return self.root / "shards" / shard / f"part{part}.panel{panel}.{ending}"

    # What later analyses may give the scan, if their rules come before its own.
    def kept_variants(self, file: int) -> Path:
        """By variant: whether a store of hits keeps its tests all the same, in `kept.parquet`."""
        return self.plan.with_name(f"kept{file}.npy")
