"""Where the scan's results lie, and the files that its steps hand each other."""

from pathlib import Path

from manygwas.analyses.prepare.layout import PrepareLayout


class ScanLayout(PrepareLayout):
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
    def store(self) -> Path:
        return self.root / "store"

    @property
    def trait_plots(self) -> Path:
        return self.root / "plots" / "traits.parquet"

    @property
    def genome_bins(self) -> Path:
        return self.root / "plots" / "bins.parquet"

    @property
    def plan(self) -> Path:
        return self.records / "plans" / "scan.json"

    @property
    def planned(self) -> Path:
        return self.plan.with_name("planned.json")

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

    @property
    def windows(self) -> Path:
        """By trait: the `chrom`, `start` and `end` within which a hit is cis, or nulls."""
        return self.plan.with_name("windows.parquet")
