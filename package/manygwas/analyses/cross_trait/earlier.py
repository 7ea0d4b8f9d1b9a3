"""A catalogue's entries from an earlier harmonising, read again where their files still are."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from manygwas.analyses.cross_trait.config import Sumstats
from manygwas.analyses.cross_trait.outside import read_and_harmonise
from manygwas.analyses.cross_trait.reference import Reference
from manygwas.analyses.cross_trait.tasks import record_name, settings_of
from manygwas.config import Config
from manygwas.errors import InputError
from manygwas.layout import Layout
from manygwas.sumstats import catalogue
from manygwas.sumstats.catalogue import Trait
from manygwas.sumstats.headings import UnnamedError
from manygwas.sumstats.matching import Matcher
from manygwas.sumstats.sources import HARMONISING, source_key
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
    return trait.record["format"] != "scan" and trait.record.get("harmonising", 0) < HARMONISING


def renewed(
    layout: Layout, config: Config, traits: Sequence[Trait], faults: dict[str, str]
) -> Iterator[Trait]:
    """Those that cannot be used go to `faults`. The catalogue itself stays as it is, since it may
    be shared, and the run's own folder holds what is read again."""
    uses_signs = len(traits) > 1 or settings_of(config).uses("lava")

    @cache
    def matcher(population: int) -> Matcher:
        return Matcher(Reference(layout, population).table(), config.genotypes.autosomes)

    for trait in traits:
        try:
            if is_earlier(trait):
                _require_no_known_fault(trait, uses_signs)
                if source := _source(trait):
                    folder = layout.cross_trait / "read_again" / Path(trait.folder).name
                    trait = _again(trait, source, matcher(trait.population), config, folder)
            yield trait
        except InputError as error:
            faults[trait.name] = (
                f"The catalogue's '{trait.name}' is from an earlier version. {error} Name its file "
                f"in `cross_trait.sumstats.{trait.name}.path`, to harmonise it again, or delete "
                f"{trait.folder}/{record_name(trait.name)}."
            )


def _require_no_known_fault(trait: Trait, uses_signs: bool) -> None:
    marks = [mark for mark in WRONG if uses_signs or mark != UNSIGNED]
    found = [text for text in trait.record["warnings"] if any(mark in text for mark in marks)]
    if trait.record["dropped"]["duplicate"] > max(20, trait.record["kept"] / 2):
        found.append("its file has several tests of each variant")
    if found:
        fault = found[0].partition(". ")[0].rstrip(".")
        raise InputError(f"It was harmonised in spite of a fault ({fault}).")


def _source(trait: Trait) -> Sumstats | None:
    """None unless its files are where they were, and as they were."""
    digests = trait.record["inputs"]
    given = trait.record.get("source", {"path": list(digests)})
    found = [sampled_digest(path) for path in map(Path, given["path"]) if path.is_file()]
    return Sumstats.model_validate(given) if found and found == [*digests.values()] else None


def _again(trait: Trait, source: Sumstats, matcher: Matcher, config: Config, folder: Path) -> Trait:
    key, old = source_key(source, settings_of(config), config.genome_build), trait.record
    key += f"-{old['key']}"
    found = catalogue.find(folder, trait.name)
    if not (found and found.record["key"] == key and found.is_whole()):
        # The first records do not hold their config, so what it said is taken from their results.
        sizes = {} if "source" in old else {"n": old["n"]}
        try:
            arrays, about = read_and_harmonise(trait.name, source, matcher, config, folder, **sizes)
        except UnnamedError:  # only its config knew its columns
            return trait
        if "source" not in old:
            is_reversed = np.mean(arrays["z"] * trait.whole()["z"] < 0) > 0.01
            if is_reversed or abs(about["n"] / old["n"] - 1) > 0.1:
                raise InputError(
                    f"Its file now gives {'other signs' if is_reversed else 'another N'}, so it "
                    "was misread, or had settings that the catalogue does not hold."
                )
            about["case_share"] = old["case_share"] or about["case_share"]
        about |= {"key": key, "harmonising": HARMONISING}
        found = catalogue.save(folder, trait.name, arrays, about)
    return replace(trait, folder=found.folder, record=found.record)
