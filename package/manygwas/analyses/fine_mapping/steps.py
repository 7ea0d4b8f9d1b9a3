"""The steps of fine-mapping."""

from pathlib import Path

from manygwas.analyses.fine_mapping.config import TABLE, FineMapping, kind_of
from manygwas.analyses.fine_mapping.layout import FineMappingLayout
from manygwas.analyses.loci.steps import FIND
from manygwas.analyses.prepare.steps import VARIANT_LISTS
from manygwas.analyses.scan.steps import FILTERS
from manygwas.config import Config
from manygwas.steps.step import Analysis, Step

HERE = "manygwas.analyses.fine_mapping"
FILES = ("run.json", "regions.tsv", "fits.tsv", "sets.tsv", "variants.tsv.gz")


def _tables(config: Config) -> list[str]:
    return config.paths(*VARIANT_LISTS, *["fine_mapping.regions"] * (kind_of(config) == TABLE))


def _require_regions(config: Config) -> None:
    """So that a faulty table stops the run before the scan, and not after it."""
    if kind_of(config) == TABLE:
        from manygwas.analyses.fine_mapping.regions import from_table

        from_table(Path(str(config.section(FineMapping).regions)), config.genotypes.autosomes)


PLAN = Step(
    "plan_regions",
    f"{HERE}.plan:plan_regions",
    FineMappingLayout,
    requires=_require_regions,
    changes=("A shadow of a signal outside its region gets no credible set.",),
    tables=_tables,
    mem_mb=6000,
)
FIT = Step(
    "fit_regions",
    f"{HERE}.task:fit_regions",
    FineMappingLayout,
    changes=(
        "Large effects on binary traits, and skewed mixed ones, are fitted on scores.",
        "A shadow gets no credible set in any kind of region, however weak it is.",
        "Nor does a shadow that several signals cast together.",
    ),
    settings=("fine_mapping", "scans", "seed", *FILTERS, "variants.min_hwe_p", *VARIANT_LISTS),
    mem_mb=0,
    minutes=15,
    device=lambda config: config.scan.device,
    serial_blas=True,
    planner=PLAN.name,
    title="Region groups",
)
MERGE = Step(
    "merge_regions",
    f"{HERE}.merge:merge_regions",
    FineMappingLayout,
    requires=FIND.requires,
    tables=FIND.tables,  # the genes
    publishes=tuple(f"fine_mapping/{name}" for name in FILES),
    minutes=120,
)
ANALYSIS = Analysis(
    "fine_mapping", (PLAN, FIT, MERGE), FineMapping, chapter=f"{HERE}.chapter:fine_mapping_chapter"
)
