"""The scan's plan. A shard reads its own part and what all share, and nothing of the config."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from manygwas.analyses.scan.layout import ScanLayout
from manygwas.analyses.scan.steps import SCAN
from manygwas.compute.filters import Filters, Keep
from manygwas.steps.tasks import Schedule, Task
from manygwas.store.tiles import PART_VARIANTS
from manygwas.system.files import from_json, read_json


@dataclass(frozen=True)
class Shard:
    name: str
    key: str  # of all that decides its tests but the traits. No path enters it.
    hits_key: str  # with all its traits, and which tests are hits
    chrom: str
    file: int
    cohort: int
    left_out: int  # the number of the chromosome that its null models leave out, or -1
    variants: int
    number: int  # marks its variants in the file's array of shard numbers
    first_row: int
    last_row: int
    further: list[str] = field(default_factory=list)  # small contigs that share it with `chrom`

    @property
    def chromosomes(self) -> list[str]:
        return [self.chrom, *self.further]

    def contigs_of(self, rows: pa.Table) -> np.ndarray:
        """As places among `chromosomes`."""
        return pc.index_in(rows["chrom"], pa.array(self.chromosomes)).to_numpy()

    @property
    def parts(self) -> int:
        return -(-self.variants // PART_VARIANTS)

    def span(self, part: int) -> range:
        """Of a part, among the shard's variants."""
        return range(self.variants)[part * PART_VARIANTS :][:PART_VARIANTS]

    def tile_key(self, part: int, panel_key: str) -> str:
        return f"{self.key}-{panel_key}-{part}"


@dataclass(frozen=True)
class NullTask:
    """The null models of one panel's traits."""

    name: str
    cohort: int
    panel: int
    kind: str  # "linear" or "binary"


@dataclass(frozen=True)
class CohortPlan:
    keys: dict[int, str]  # of each panel, with its null models'
    passes: list[list[int]]  # the panels that each pass over the genotypes serves
    nulls: dict[int, NullTask]  # by panel
    tiers: dict[int, int]  # of the panels that hold the joint test's components


@dataclass(frozen=True)
class Plan:
    key: str  # of the whole run, whatever the shard size
    seed: int
    keep: Keep
    filters: Filters
    cohorts: list[CohortPlan]
    bin_width: int  # of the Manhattan plot, in base pairs
    screen_p: float | None = None  # tests that cannot reach this p value may be left rough
    interaction: bool = False
    is_mixed: bool = False
    refit: bool = False  # whether h2 is fitted again for each variant
    keeps_variants: bool = False  # whether some have their tests kept beside a store of hits

    @staticmethod
    def load(layout: ScanLayout) -> "Plan":
        return read_json(layout.plan, Plan)


@dataclass(frozen=True)
class Planned:
    """What the planner tells the merge."""

    dropped: dict[str, int]  # variants that no shard holds, by reason
    digests: dict[str, str]
    warnings: list[str]


@dataclass(frozen=True)
class Machine:
    device: str
    hardware: str
    product: str  # the kernel
    threads: int


@dataclass(frozen=True)
class Scanned:
    """Of a part, or of a whole shard."""

    outcomes: dict[str, int]
    machine: Machine
    peak_mb: int
    seconds: float


def planned_shards(layout: ScanLayout) -> list[Shard]:
    names = Schedule.load(layout, SCAN).keys
    return [from_json(Shard, Task.load(layout, SCAN, name).spec) for name in names]
