"""Each change to what harmonising gives, and the traits whose numbers it can alter.

After a change, catalogues harmonise their files again. A trait whose files are gone stays in use
only if its record shows that no later change can touch it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # the Snakefile loads this
    from manygwas.sumstats.catalogue import Record

OPEN_FORMATS = ("gwas-ssf", "columns")  # whose files may have any further column


@dataclass(frozen=True)
class Change:
    text: str  # a sentence, which users are shown
    touches: "Callable[[Record], bool]" = lambda record: True  # unless the record rules that out


def _may_be_misread(record: "Record") -> bool:
    """A row that was dropped for its INFO shows that this column was read."""
    return (
        (record.format in OPEN_FORMATS and not record.dropped["info"])
        or (record.format == "plink2" and record.dropped["flagged"] >= record.kept)
        or record.dropped["p_value"] > max(10, 0.005 * record.kept)
    )


def _may_be_mistaken(record: "Record") -> bool:
    is_mixed = record.format in ("regenie", "ukb-ppp", "saige", "bolt-lmm")
    return (
        (is_mixed and not record.case_share)
        or record.dropped["duplicate"] > max(20, 0.05 * record.kept)
        or (record.format in OPEN_FORMATS and "eaf" in record.not_found.split())
    )


CHANGES = (
    Change(
        "Headings such as R2 count in any format. p values that are rounded to 0, and ADD rows "
        "beside other genetic terms, are refused.",
        _may_be_misread,
    ),
    Change(
        "A mixed model's N must be its effective one, several tests of a variant are refused, and "
        "headings such as AF count in any format.",
        _may_be_mistaken,
    ),
)
HARMONISING = 1 + len(CHANGES)
FIRST_WITH_STEPS = 3  # the harmonising at which the steps' own versions began
STEP_CHANGES = tuple(change.text for change in CHANGES[FIRST_WITH_STEPS - 1 :])


def touching(record: "Record") -> list[str]:
    """The changes since it was harmonised that can alter its numbers."""
    # The first two versions did not note themselves, and only the second noted its columns.
    version = record.harmonising or (2 if record.columns else 1)
    return [change.text for change in CHANGES[version - 1 :] if change.touches(record)]
