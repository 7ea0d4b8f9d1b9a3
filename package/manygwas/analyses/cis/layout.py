"""Where the cis results lie, and the files that its steps hand each other."""

from pathlib import Path

from manygwas.analyses.scan.layout import ScanLayout
from manygwas.system.files import Place, digest_of


class CisLayout(ScanLayout):
    cis = Place("cis")
    units = Place("cis/units.tsv.gz")
    pairs = Place("cis/pairs")
    independent = Place("cis/independent.tsv.gz")
    cis_run = Place("cis/run.json")
    unfinished_chains = Place("cis/bslmm_unfinished.tsv")
    cis_plan = Place("records/plans/cis/plan.json")
    # A row for each trait, along the genome.
    planned_units = Place("records/plans/cis/units.parquet")
    significant_units = Place("records/plans/signals/units.parquet")  # some of those rows

    def chain(self, trait: str) -> Path:
        name = digest_of(trait)
        return self.cis / "bslmm" / name[:2] / f"{name}.json"

    def planned_variants(self, chromosome: int) -> Path:
        return self.cis_plan.with_name(f"variants{chromosome}.parquet")

    def folds(self, cohort: int) -> Path:
        return self.private / "cis" / f"folds{cohort}.npy"
