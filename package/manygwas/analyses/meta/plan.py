"""The plan of a meta-analysis."""

from dataclasses import dataclass

import pyarrow as pa

from manygwas.analyses.meta.layout import MetaLayout
from manygwas.analyses.meta.sources import Source
from manygwas.analyses.scan.plan import Shard
from manygwas.compute.filters import Keep
from manygwas.system.files import read_json

# A row for each combined trait, source and sample list: where its tests are, as in that source's
# table of traits, the factor that brings them to the trait's unit, and their share of cases.
TERM_SCHEMA = pa.schema(
    [(name, pa.int32()) for name in ("place", "source", "cohort", "panel", "number", "pattern")]
    + [("key", pa.string()), ("n", pa.int64()), ("df", pa.int64())]
    + [("factor", pa.float64()), ("case_share", pa.float64())]
)


@dataclass(frozen=True)
class Window:
    """A task: the variants of a shard's chromosomes from `start`, and before `stop`."""

    shard: Shard  # without its number of variants, which only matching shows
    start: int
    stop: int


@dataclass(frozen=True)
class StudyCounts:
    """For qc.json."""

    study: str
    samples: int
    traits: int
    variants: int
    dropped: dict[str, int]  # rows of its files, by reason


@dataclass(frozen=True)
class MetaPlan:
    key: str
    keep: Keep
    bin_width: int
    extents: dict[str, list[int]]  # by chromosome, in their order
    renamed: dict[str, str]  # chromosomes that the studies name in different ways
    sources: list[Source]
    discovery_p: float  # up to which the discovery study's tests are looked up
    build: str | None
    autosomes: int
    inputs: dict[str, str]  # digests, by path
    contents: list[str]  # digests of the studies' results, and of those inside them
    mixed: list[str]  # the studies with a mixed model
    may_be_related: bool  # they are parts of a cohort with relatives
    studies: list[StudyCounts]
    warnings: list[str]

    @staticmethod
    def load(layout: MetaLayout) -> "MetaPlan":
        return read_json(layout.meta_plan, MetaPlan)
