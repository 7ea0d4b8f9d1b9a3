"""What a converted file's folder holds. No sample ID is among it."""

from collections import Counter
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path

from manygwas.system.files import Place, read_json

CONVERSION_FORMAT = 2


class Ploidy(IntEnum):
    DIPLOID = 0
    MIXED = 1
    HAPLOID = 2


@dataclass(frozen=True)
class Conversion:
    digest: str  # of all that was written
    samples: int
    variants: int
    has_quality: bool
    skipped: dict[str, int]  # ALT alleles, by reason
    filters: list[str]  # those that most of them failed
    starts: list[int] = field(default_factory=lambda: [0])  # each part's first variant
    format_version: int = CONVERSION_FORMAT


@dataclass
class Part:
    """What a conversion has found from the file's start to the end of one part."""

    place: int = 0  # lines, or a BCF's records
    offset: int = 0  # bytes, once unpacked
    is_last: bool = False
    follows: str = ""  # a digest of the part before it
    digests: list[str] = field(default_factory=list)  # of its own genotypes and variants
    variants: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    filters: Counter[str] = field(default_factory=Counter)
    has_places: bool = False  # whether a BIMBAM file's annotations have named a variant
    has_ds: bool = False
    bare_x: int = 0  # the place of a record on X with dosages and no calls
    # By chromosome:
    diploid: dict[str, bool] = field(default_factory=dict)  # whether an autosome's first calls were
    doubled: Counter[str] = field(default_factory=Counter)  # records whose haploids' DS was
    # Only where it is not doubled: haploid ALT calls with a DS above 1, less the others.
    beyond_one: Counter[str] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        for name in ("skipped", "filters", "doubled", "beyond_one"):  # JSON gives dicts
            setattr(self, name, Counter(getattr(self, name)))


@dataclass(frozen=True)
class Folder:
    root: Path

    about = Place("conversion.json")
    # Only if anyone is haploid: a byte a sample for who is where MIXED, then each variant's Ploidy.
    ploidy = Place("ploidy.u8")
    quality = Place("quality.f32")  # only if the file states any: each variant's R2 or INFO, or NaN

    def genotypes(self, part: int) -> Path:
        """A record for each variant."""
        return self.root / f"genotypes{part or ''}.pgen"

    def variants(self, part: int) -> Path:
        return self.root / f"variants{part or ''}.parquet"

    def arrays(self, part: int) -> Path:
        """What the next part and the end of the conversion need of it."""
        return self.root / f"part{part}.npz"

    def conversion(self) -> Conversion:
        return read_json(self.about, Conversion)
