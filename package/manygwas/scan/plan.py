"""The shard plan: which variants each job scans. A shard reads nothing else of the config."""

from dataclasses import asdict, dataclass, field
from typing import Any

from manygwas.files import read_json, write_json
from manygwas.layout import Layout
from manygwas.scan.filters import Filters, Keep
from manygwas.scan.gpu_needs import GpuNeeds


@dataclass(frozen=True)
class Shard:
    name: str
    key: str  # a digest of all that decides its tests: code, settings and inputs, but no path
    chrom: str
    file: int
    cohort: int
    variants: int
    number: int  # marks its variants in the file's array of shard numbers
    first_row: int
    last_row: int
    mem_mb: int  # this and the next are of its whole job, on a CPU
    minutes: int = 0
    job: str = ""  # the shard whose job scans it: itself, or an earlier one if both are small
    gpu: GpuNeeds = field(default_factory=GpuNeeds)  # of its whole job


@dataclass(frozen=True)
class NullBlock:
    """The null models of one panel's traits, which one job fits."""

    name: str
    key: str
    cohort: int
    panel: int
    kind: str  # "linear" or "binary"
    fits: dict[str, int]  # for each chromosome, the number of the one left out of K, or -1
    mem_mb: int
    minutes: int
    disk_bytes: int
    gpu_minutes: int = 0


@dataclass(frozen=True)
class Plan:
    key: str  # as a shard's, for the whole run and whatever the shard size
    seed: int
    keep: Keep
    screen_p: float | None  # tests that cannot reach this p value may be left rough
    interaction: bool
    bin_width: int  # of the Manhattan plot, in base pairs
    bins: dict[str, list[int]]  # by chromosome, the first and last of pos // bin_width
    filters: Filters
    passes: list[list[list[int]]]  # by cohort: the panels that each pass over the genotypes serves
    shards: list[Shard]
    is_mixed: bool
    nulls: list[NullBlock]
    genotype_files: list[list[int]]  # size and time of each file that is too large to digest whole
    dropped: dict[str, int]  # variants that no shard holds, by reason
    digests: dict[str, str]
    warnings: list[str]
    on_gpu: bool = False  # whether its jobs were packed for a GPU

    def save(self, layout: Layout) -> None:
        write_json(layout.plan, asdict(self))

    @staticmethod
    def load(layout: Layout) -> "Plan":
        saved: dict[str, Any] = read_json(layout.plan)
        saved["shards"] = [
            Shard(**shard | {"gpu": GpuNeeds(**shard.get("gpu", {}))}) for shard in saved["shards"]
        ]
        saved["nulls"] = [NullBlock(**block) for block in saved["nulls"]]
        saved["filters"] = Filters(**saved["filters"])
        saved["keep"] = Keep(**saved["keep"])
        return Plan(**saved)

    def job(self, name: str) -> list[Shard]:
        """A shard, then those that share its job."""
        return [shard for shard in self.shards if name in (shard.name, shard.job)]

    def shard(self, name: str) -> Shard:
        return next(shard for shard in self.shards if shard.name == name)
