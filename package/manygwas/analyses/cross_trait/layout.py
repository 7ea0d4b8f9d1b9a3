"""Where the cross-trait results lie, and the files that its steps hand each other."""

from dataclasses import dataclass
from pathlib import Path

from manygwas.analyses.cross_trait.config import CrossTrait
from manygwas.analyses.scan.layout import ScanLayout
from manygwas.system.files import read_json


@dataclass(frozen=True)
class About:
    """A population's regression variants."""

    M: float  # the reference's common variants
    sizes: dict[str, float]  # its variants on each chromosome
    unlisted: int  # those that are no regression variants
    inputs: dict[str, str]
    Q: float = 0  # the sum of SumHer's shares
    samples: int | None = None
    chromosomes: int = 0
    listed_in_vain: int = 0
    variants: int = 0
    digest: str = ""
    has_alleles: bool = False


class CrossTraitLayout(ScanLayout):
    @property
    def results(self) -> Path:
        return self.root / "cross_trait"

    @property
    def ld_scores(self) -> Path:
        return self.results / "ld_scores"

    def reference_index(self, population: int) -> Path:
        """The folder with its genotypes' index, and the samples to use of each file."""
        return self.private / "reference" / f"population{population}"

    def scores(self, population: int) -> Path:
        """Its regression variants, with their LD scores."""
        return self.estimates_plan.with_name(f"population{population}.parquet")

    def about(self, population: int) -> About:
        return read_json(self.scores(population).with_suffix(".json"), About)

    @property
    def popcorn_scores(self) -> Path:
        return self.estimates_plan.with_name("popcorn.npz")

    def catalogue(self, settings: CrossTrait, population: int) -> Path:
        """Each set of regression variants has its own folder."""
        top = Path(settings.catalogue or self.results / "catalogue")
        return top / self.about(population).digest

    @property
    def own(self) -> Path:
        """The scan's traits, in the form of a catalogue."""
        return self.estimates_plan.with_name("own")

    @property
    def read_again(self) -> Path:
        """Likewise, the catalogue's entries from an earlier version."""
        return self.estimates_plan.with_name("read_again")

    @property
    def estimates_plan(self) -> Path:
        return self.root / "tasks" / "cross_trait" / "plan.json"
