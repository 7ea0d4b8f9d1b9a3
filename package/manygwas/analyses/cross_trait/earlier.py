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
from manygwas.sumstats.changes import HARMONISING, touching
from manygwas.sumstats.config import Sumstats
from manygwas.sumstats.headings import UnnamedError
from manygwas.sumstats.studies import DESCRIBING, record_name
from manygwas.system.files import sampled_digest
from manygwas.system.progress import Progress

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
    progress = Progress("earlier traits", sum(map(is_earlier, traits)))
    for trait in traits:
        try:
            yield _usable(job, trait, uses_signs) if is_earlier(trait) else trait
        except InputError as error:
            faults[trait.name] = (
                f"The catalogue's '{trait.name}' is from an earlier version. {error} Name its file "
                f"in `cross_trait.sumstats.{trait.name}.path`, to harmonise it again, or delete "
                f"{trait.folder}/{record_name(trait.name)}. `cross_trait.skip_faulty: true` goes "
                "on without it."
            )
        progress.advance(is_earlier(trait))


def _usable(job: Job[CrossTraitLayout], trait: Trait, uses_signs: bool) -> Trait:
    _require_no_known_fault(trait, uses_signs)
    if (study := _study(trait)) and (record := _again(job, trait, study)):
        return replace(trait, folder=str(_folder(job.layout, trait)), record=record)
    if changes := touching(trait.record):
        raise InputError(
            "Its files or settings are gone, and its numbers may be wrong without these changes: "
            + " ".join(changes)
        )
    return trait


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


def _again(job: Job[CrossTraitLayout], trait: Trait, study: Sumstats) -> Record | None:
    old, chain = trait.record, job.config.section(CrossTrait).chain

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
        said = {key: getattr(old, key) for key in ("prevalence", "population", *DESCRIBING)}
        return catalogue.save(_folder(out, trait), trait.name, arrays, replace(record, **said))

    key = OUTSIDE.key(job.config, Path(trait.folder).name, old, chain and job.digests[chain])
    return job.part(key, work, Record)


def _folder(layout: CrossTraitLayout, trait: Trait) -> Path:
    return layout.read_again / Path(trait.folder).name
