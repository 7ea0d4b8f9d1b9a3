"""A finished run's harmonised traits: as tables with the reference's IDs, and for a catalogue."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from manygwas.analyses.cross_trait.fits import Fitter
from manygwas.analyses.cross_trait.layout import CrossTraitLayout
from manygwas.analyses.cross_trait.plan import EstimatesPlan
from manygwas.analyses.cross_trait.reference import Reference
from manygwas.errors import InputError, suggestion
from manygwas.sumstats import catalogue, listing
from manygwas.sumstats.catalogue import Trait
from manygwas.sumstats.changes import FIRST_WITH_STEPS
from manygwas.sumstats.config import SOLE_POPULATION
from manygwas.sumstats.matching import orientations
from manygwas.sumstats.studies import record_name
from manygwas.system.files import read_json
from manygwas.tables.table import Selection
from manygwas.tables.tsv import write_tsv


class Finished:
    """The traits that took part in a run."""

    def __init__(self, results: Path) -> None:
        self.layout = layout = CrossTraitLayout(results, results)
        if not (layout.estimates_plan.is_file() and (layout.results / "run.json").is_file()):
            raise InputError(
                f"{results} has no cross-trait results. Run its config with a `cross_trait` "
                "section that has the catalogue's reference. A finished scan is not repeated."
            )
        run = read_json(layout.results / "run.json")
        self.populations, self._output = list(run["references"]), run["config"]["output"]
        self._is_mixed = run["config"]["scan"]["model"] == "mixed"
        free = run["config"]["cross_trait"]["ldsc"]["free_intercept"]
        self._fitter = cache(lambda population: Fitter(Reference(layout, population), free))
        self.plan = read_json(layout.estimates_plan, EstimatesPlan)
        self.traits = {trait.name: trait for trait in self.plan.traits}

    def trait(self, name: str) -> Trait:
        """With its whole record, wherever the command is run and the results have been moved."""
        if not (planned := self.traits.get(name)):
            raise InputError(
                f"{self.layout.root} has no trait '{name}'.{suggestion(name, self.traits)}"
            )
        within = os.path.relpath(planned.folder, self._output)
        for folder in (self.layout.root / within, Path(planned.folder)):
            found = catalogue.find(folder, name)
            if found and found.record.checksum == planned.record.checksum:
                return replace(planned, folder=str(folder), record=found.record)
        raise InputError(
            f"'{name}' is no longer in {planned.folder} as it was. Run {self.layout.root} again."
        )

    def for_catalogue(self, name: str) -> Trait:
        trait, populations = self.trait(name), self.populations
        record = replace(
            self._fitter(trait.population).with_fit(trait), prevalence=trait.prevalence
        )
        if trait.is_scanned:  # to any other run, it is an outside trait
            population = populations[0] if populations[1:] else SOLE_POPULATION
            version = record.harmonising or FIRST_WITH_STEPS  # the run's, which may not be today's
            record = replace(record, format="manygwas", harmonising=version, population=population)
            record = replace(record, needs_intercept=self._is_mixed and bool(record.case_share))
        return replace(trait, record=record)


def write_harmonised(results: Path, name: str, path: Path) -> None:
    """In ldsc's format. LD scores name no alleles, and then A1 is the A of either strand."""
    trait = (run := Finished(results)).trait(name)
    arrays = trait.whole()
    rows = np.flatnonzero(~np.isnan(arrays["z"]))
    variants, z = Reference(run.layout, trait.population).table().take(rows), arrays["z"][rows]
    if "kind" in arrays:
        alleles = [pa.repeat("A", len(rows)), np.where(arrays["kind"][rows] == 1, "G", "C")]
    else:
        alleles = [variants["effect_allele"], variants["other_allele"]]
        z = z * np.sign(orientations(variants))
    places = pc.binary_join_element_wise(variants["chrom"], variants["pos"].cast("string"), ":")
    ids = pc.if_else(pc.equal(variants["id"], "."), places, variants["id"])
    table = pa.table([ids, *alleles, z, arrays["n"][rows]], names=["SNP", "A1", "A2", "Z", "N"])
    write_tsv(path, [table], for_programs=True)


def add_to_catalogue(
    results: Path, folder: Path, patterns: Sequence[str], prefix: str, replacing: bool, **said: str
) -> list[Trait]:
    """By default the run's own traits, without those of `compare_with`. `said` describes them."""
    run, selection = Finished(results), Selection(patterns or None)
    own = [trait.name for trait in run.plan.traits if patterns or not trait.is_compared]
    traits = [run.for_catalogue(name) for name in own if selection.takes(name)]
    selection.require_all("--trait", [run.layout.results / "harmonisation.tsv"])
    sets = [run.layout.about(n).digest for n in range(len(run.populations))]
    if (there := listing.variant_sets(folder)) and not there & set(sets):
        raise InputError(
            f"{results} has other regression variants than {folder}, so its traits could meet none "
            "there. Run it with the catalogue's reference, regression_variants and chromosomes."
        )
    for trait in () if replacing else traits:
        old = catalogue.opened(folder / sets[trait.population] / record_name(prefix + trait.name))
        if old and (old.record.checksum, old.record.n) != (trait.record.checksum, trait.record.n):
            raise InputError(
                f"{folder} has another trait named '{old.name}', so nothing was added. Give "
                "--prefix to keep both, or --replace."
            )
    return [
        listing.copy(described, folder, prefix + trait.name, sets[trait.population])
        for trait in traits
        for described in [replace(trait, record=replace(trait.record, **said))]  # type: ignore[arg-type]
    ]
