"""Whether the reference has a study's chromosomes. h2 is only that of those which it has."""

from collections.abc import Iterable, Mapping
from statistics import median

from manygwas.analyses.cross_trait.config import CrossTrait
from manygwas.analyses.cross_trait.layout import About
from manygwas.config import Config
from manygwas.errors import InputError, a_few
from manygwas.sumstats.catalogue import Record

STRAY_SHARE, STRAY_ROWS = 0.003, 20  # the smallest human autosome has four times that share
THIN = 0.1  # of the usual number of the reference's variants for each of the study's


def require_chromosomes(records: Iterable[Record], about: About, config: Config) -> None:
    """`about` is their reference's."""
    settings, sizes = config.section(CrossTrait), about.sizes
    if settings.chromosomes or not any(map(settings.uses, ("ldsc", "sumher", "popcorn"))):
        return
    autosomes = [str(number) for number in range(1, config.genotypes.autosomes + 1)]
    absent = [chrom for chrom in autosomes if chrom not in sizes]
    names, lacking = [], set[str]()
    for record in records:
        if counts := record.chromosomes:
            own = _lacking({chrom: counts[chrom] for chrom in autosomes if chrom in counts}, sizes)
            names += [record.trait] * bool(own)
            lacking.update(own)
        elif absent and _seems_wider(record, about):
            names.append(record.trait)
    if not names:
        return
    key = "cross_trait.ld_scores" if settings.ld_scores else "cross_trait.reference"
    listed = ", ".join(sorted(lacking or absent, key=int))
    problem = f"lacks chromosome {listed}, " + (
        f"or nearly all its variants, and {a_few(names)} has it"
        if lacking
        else f"and a chromosome's worth of the variants of {a_few(names)}"
    )
    raise InputError(
        f"{key} {problem}, so h2 would be too low. Give a reference with the whole genome. For "
        "the h2 of its own chromosomes alone, set `cross_trait.chromosomes: "
        f"[{', '.join(chrom for chrom in sizes if chrom not in lacking)}]`."
    )


def _lacking(counts: Mapping[str, int], sizes: Mapping[str, float]) -> list[str]:
    least = max(STRAY_ROWS, STRAY_SHARE * sum(counts.values()))
    density = {chrom: sizes.get(chrom, 0) / n for chrom, n in counts.items() if n >= least}
    usual = median([one for one in density.values() if one] or [1])
    return [chrom for chrom, one in density.items() if one < THIN * usual]


def _seems_wider(record: Record, about: About) -> bool:
    """Whether rows that name no chromosome exceed the reference by half a small one."""
    if (beyond := record.longest_absence) is None:
        unmatched = record.dropped["not_in_reference"]
        beyond = max(unmatched - about.unlisted, min(unmatched, about.listed_in_vain))
    smallest = max(min(about.sizes.values()) / sum(about.sizes.values()), 4 * STRAY_SHARE)
    return bool(beyond >= max(STRAY_ROWS, smallest / 2 * (record.rows - beyond)))
