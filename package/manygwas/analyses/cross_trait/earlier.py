"""A catalogue's entries from an earlier harmonising, read again where their files still are."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from manygwas.analyses.cross_trait.config import CrossTrait
from manygwas.analyses.cross_trait.layout import CrossTraitLayout
from manygwas.analyses.cross_trait.outside import harmonise_study
from manygwas.analyses.cross_trait.steps import OUTSIDE
from manygwas.errors import InputError
from manygwas.steps.job import Job
from manygwas.sumstats import catalogue
from manygwas.sumstats.catalogue import Record, Trait
from manygwas.sumstats.config import Sumstats
from manygwas.sumstats.headings import UnnamedError
from manygwas.sumstats.studies import HARMONISING, record_name
from manygwas.system.files import sampled_digest

# How records that have no `harmonising` describe a result that is wrong, or rests on a guess.
UNSIGNED = "all effects are positive"
WRONG = (
    UNSIGNED,
    "its signs may be reversed",
    "effects are rounded to nothing",
    "Neff was taken as half",
    "cases and controls, and was taken as",
)


def is_earlier(trait: Trait) -> bool:
    return not trait.is_scanned and trait.record.harmonising < HARMONISING


def renewed(
    job: Job[CrossTraitLayout], traits: Sequence[Trait], faults: dict[str, str]
) -> Iterator[Trait]:
    """Those that cannot be used go to `faults`. The catalogue itself stays as it is, since it may
    be shared, and the run's own folder holds what is read again."""
    uses_signs = len(traits) > 1 or job.config.section(CrossTrait).uses("lava")
    for trait in traits:
        try:
            if is_earlier(trait):
                _require_no_known_fault(trait, uses_signs)
                if study := _study(trait):
                    trait = _again(job, trait, study)
            yield trait
        except InputError as error:
            faults[trait.name] = (
                f"The catalogue's '{trait.name}' is from an earlier version. {error} Name its file "
                f"in `cross_trait.sumstats.{trait.name}.path`, to harmonise it again, or delete "
                f"{trait.folder}/{record_name(trait.name)}."
            )


def _require_no_known_fault(trait: Trait, uses_signs: bool) -> None:
    marks = [mark for mark in WRONG if uses_signs or mark != UNSIGNED]
    found = [text for text in trait.record.warnings if any(mark in text for mark in marks)]
    if trait.record.dropped["duplicate"] > max(20, trait.record.kept / 2):
        found.append("its file has several tests of each variant")
    if found:
        fault = found[0].partition(". ")[0].rstrip(".")
        raise InputError(f"It was harmonised in spite of a fault ({fault}).")


def _study(trait: Trait) -> Sumstats | None:
    """None unless its files are where they were, and as they were."""
    digests = trait.record.inputs
    given = trait.record.source or {"path": list(digests)}
    found = [sampled_digest(path) for path in map(Path, given["path"]) if path.is_file()]
    return Sumstats.model_validate(given) if found and found == [*digests.values()] else None


def _again(job: Job[CrossTraitLayout], trait: Trait, study: Sumstats) -> Trait:
    old, subfolder = trait.record, Path(trait.folder).name

    def work(out: CrossTraitLayout) -> Record | None:
        # The first records do not hold their config, so what it said is taken from their results.
        sizes = {} if old.source else {"n": old.n}
        try:
            arrays, record = harmonise_study(job, trait.name, study, trait.population, **sizes)
        except UnnamedError:  # only its config knew its columns
            return None
        if not old.source:
            is_reversed = np.mean(arrays["z"] * trait.whole()["z"] < 0) > 0.01
            if is_reversed or abs(record.n / old.n - 1) > 0.1:
                raise InputError(
                    f"Its file now gives {'other signs' if is_reversed else 'another N'}, so it "
                    "was misread, or had settings that the catalogue does not hold."
                )
            record = replace(record, case_share=old.case_share or record.case_share)
        return catalogue.save(out.read_again / subfolder, trait.name, arrays, record)

    found = job.part(OUTSIDE.key(job.config, subfolder, old), work, Record)
    return (
        replace(trait, folder=str(job.layout.read_again / subfolder), record=found)
        if found
        else trait
    )
