"""Where the fine-mapping results lie, and the files that its steps hand each other."""

from pathlib import Path

from manygwas.analyses.cis.layout import CisLayout
from manygwas.analyses.loci.layout import LociLayout
from manygwas.system.files import Place


class FineMappingLayout(LociLayout, CisLayout):
    fine_mapping = Place("fine_mapping")
    fine_mapping_run = Place("fine_mapping/run.json")
    regional = Place("fine_mapping/plots.parquet")  # the points of the strongest regions' plots
    regional_genes = Place("fine_mapping/genes.parquet")
    # Rows of the index, with their `file` and `cohort`. A region is a run of them.
    region_variants = Place("records/plans/fine_mapping/variants.parquet")

    def fine_mapped(self, name: str) -> Path:
        """One of `tables.SCHEMAS`."""
        return self.fine_mapping / f"{name}.tsv{'.gz' * (name in ('variants', 'coloc'))}"
