"""Where the cis results lie, and the files that its steps hand each other."""

from pathlib import Path

from manygwas.analyses.scan.layout import ScanLayout
from manygwas.system.files import digest_of


class CisLayout(ScanLayout):
    @property
    def cis(self) -> Path:
        return self.root / "cis"

    @property
    def units(self) -> Path:
        return self.cis / "units.tsv.gz"

    @property
    def cis_run(self) -> Path:
        return self.cis / "run.json"

    @property
    def unfinished_chains(self) -> Path:
        return self.cis / "bslmm_unfinished.tsv"

    def chain(self, trait: str) -> Path:
        name = digest_of(trait)
        return self.cis / "bslmm" / name[:2] / f"{name}.json"

    @property
    def cis_plan(self) -> Path:
        return self.records / "plans" / "cis" / "plan.json"

    @property
    def planned_units(self) -> Path:
        """A row for each trait, along the genome."""
        return self.cis_plan.with_name("units.parquet")

    def planned_variants(self, chromosome: int) -> Path:
        return self.cis_plan.with_name(f"variants{chromosome}.parquet")

    def folds(self, cohort: int) -> Path:
        return self.private / "cis" / f"folds{cohort}.npy"

    def part_table(self, shard: str, key: str, name: str) -> Path:
        """A part's `units` or `weights`."""
        return self.root / "tasks" / "window_features" / shard / f"{key}.{name}.parquet"
