"""Which traits take part, and how their heritabilities and pairs are cut into tasks."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, combinations, combinations_with_replacement, product
from typing import Any

import numpy as np

from manygwas.analyses.cross_trait import annotations
from manygwas.analyses.cross_trait.catalogued import catalogued, for_merge
from manygwas.analyses.cross_trait.config import CrossTrait, correlates_scan
from manygwas.analyses.cross_trait.earlier import is_earlier
from manygwas.analyses.cross_trait.lava_files import read_loci, read_overlap
from manygwas.analyses.cross_trait.layout import CrossTraitLayout
from manygwas.analyses.cross_trait.outside import Outcome
from manygwas.analyses.cross_trait.plan import Block, EstimatesPlan, Loci, Pairs, Tile
from manygwas.analyses.cross_trait.reference import Reference
from manygwas.analyses.cross_trait.steps import (
    ANNOTATE,
    GATHER,
    H2,
    LOCAL,
    OUTSIDE,
    PAIRS,
    PARTITION,
    TILE,
)
from manygwas.analyses.cross_trait.vetting import vetted
from manygwas.errors import InputError, a_few, suggestion
from manygwas.steps.job import Job
from manygwas.steps.step import Step
from manygwas.steps.tasks import Cost, Task
from manygwas.sumstats.catalogue import Record, Trait
from manygwas.system.files import digest_of, from_json, read_json, write_json
from manygwas.tables.table import Selection

FEW_PAIRS = 200  # up to here, ldsc's own estimator is the default
FEW_PARTNERS = 8  # up to here, pairs take less time one by one than in a tile
H2_TRAITS, BATCHED_TRAITS, TASK_PAIRS, TASK_LOCI = 512, 512, 1024, 100
# Roughly, for each regression variant.
PAIR_SECONDS = {"ldsc": 4e-7, "sumher": 2e-6, "popcorn": 2e-7}
LOCUS_SECONDS, TILE_PAIR_SECONDS, TILE_TRAIT_SECONDS = 2e-6, 2e-10, 2e-8
H2_SECONDS, PARTNER_SECONDS, ANNOTATION_SECONDS = {"ldsc": 1e-8, "sumher": 1e-6}, 2e-9, 1e-8


def plan_estimates(job: Job[CrossTraitLayout]) -> None:
    settings, skipped, warnings = job.config.section(CrossTrait), dict[str, str](), list[str]()
    traits = list(_named(job, skipped))
    others, compared = catalogued(job, traits, warnings)
    own = {trait.name for trait in traits + others}
    traits = _with_disputes(job.layout, vetted(job, traits + others + compared, skipped))
    if earlier := [trait.name for trait in traits if is_earlier(trait)]:
        warnings.append(
            f"{len(earlier):,} trait(s) of the catalogue ({a_few(earlier)}) are as an earlier "
            "version harmonised them, since their files or settings are gone. Their records show "
            "no fault, and nothing that a later change would alter. Name their files in "
            "cross_trait.sumstats for all of today's checks."
        )
    numbers = _numbers(traits, settings, skipped)
    selection = Selection(settings.against)
    against = [number for name, number in numbers.items() if selection.takes(name)]
    if (
        settings.against is None
        and settings.compare_with
        and (own or settings.sumstats or settings.manifest)
    ):
        against = [number for name, number in numbers.items() if name in own]
        if not against:
            raise InputError(f"No trait is left to compare. {' '.join(skipped.values())}")
    for pattern in set(settings.against or ()) - selection.matched:
        if pattern in skipped:
            raise InputError(f"cross_trait.against: '{pattern}' cannot be used. {skipped[pattern]}")
        raise _unknown("against", pattern, numbers)
    planner = Planner(job, traits, set(against), numbers)
    planner.add_blocks()
    if settings.uses("partitioned"):
        planner.add_partitions()
    planner.add_pairs()
    if settings.uses("lava"):
        planner.add_loci()
    if settings.against and not (planner.correlating or planner.tasks[LOCAL]):
        warnings.append("cross_trait.against leaves no pair of traits to correlate.")
    for step, tasks in planner.tasks.items():
        job.plan(step, tasks)
    traits = [for_merge(trait, trait.name not in own) for trait in traits]
    write_json(
        job.out.estimates_plan, EstimatesPlan(traits, against, skipped, warnings), indent=None
    )


def _named(job: Job[CrossTraitLayout], skipped: dict[str, str]) -> Iterator[Trait]:
    layout, settings = job.layout, job.config.section(CrossTrait)
    if correlates_scan(job.config):
        records = read_json(layout.own / "records.json", list[Record])
        yield from (Trait(str(layout.own), record) for record in records)
    try:
        outcomes = [from_json(Outcome, one.result) for one in job.gather(OUTSIDE).values()]
    except InputError as error:
        raise InputError(
            f"{error} If another run that shares the catalogue has replaced a trait, give the two "
            "different names in `cross_trait.sumstats`."
        ) from None
    folders = [str(layout.catalogue(settings, n)) for n in range(len(settings.populations))]
    for outcome in outcomes:
        if record := outcome.record:
            population = settings.populations.index(record.population)
            yield Trait(folders[population], record, population, record.prevalence)
        else:
            skipped[outcome.name] = outcome.fault


def _numbers(traits: list[Trait], settings: CrossTrait, skipped: dict[str, str]) -> dict[str, int]:
    """Also gives each trait the prevalence that the config lists for it."""
    numbers: dict[str, int] = {}
    for number, trait in enumerate(traits):
        if numbers.setdefault(trait.name, number) != number:
            raise InputError(
                f"Two traits are named '{trait.name}': they come from the scan, "
                "cross_trait.sumstats or a catalogue. Rename the outside one, or leave the scan's "
                "out with cross_trait.traits."
            )
        prevalence = settings.prevalence.get(trait.name, trait.prevalence)
        traits[number] = replace(trait, prevalence=prevalence)
        if prevalence and not trait.record.case_share:
            raise InputError(
                f"'{trait.name}' has a prevalence, but no numbers of cases and controls. Add "
                "n_cases and n_controls to its entry, or list it in phenotypes.binary."
            )
    if not traits:
        raise InputError(
            "cross_trait has no trait to work on. A catalogue's traits count only under the "
            f"regression variants that they were harmonised to. {' '.join(skipped.values())}"
        )
    listed = {"prevalence": settings.prevalence, "ldsc.pairs": sum(settings.ldsc.pairs, ())}
    for key, names in listed.items():
        for name in set(names) - numbers.keys() - skipped.keys():
            raise _unknown(key, name, numbers)
    return numbers


def _unknown(key: str, name: str, numbers: Mapping[str, int]) -> InputError:
    return InputError(f"cross_trait.{key}: no trait is named '{name}'.{suggestion(name, numbers)}")


def _with_disputes(layout: CrossTraitLayout, traits: list[Trait]) -> list[Trait]:
    """LD scores name no alleles, so a SNP's are then those that most traits give it."""
    if layout.about(0).has_alleles:
        return traits

    def vote(trait: Trait) -> np.ndarray:
        kind = trait.whole()["kind"]
        return (kind == 2).view(np.int8) - (kind == 1).view(np.int8)

    votes = np.zeros(layout.about(0).variants, np.int32)
    for trait in traits:
        votes += vote(trait)
    winners = np.sign(votes).astype(np.int8)
    outvoted = ((own != 0) & (own != winners) for own in map(vote, traits))
    return [
        replace(trait, disputed=np.flatnonzero(marks).tolist())
        for trait, marks in zip(traits, outvoted, strict=True)
    ]


class Planner:
    def __init__(
        self,
        job: Job[CrossTraitLayout],
        traits: list[Trait],
        against: set[int],
        numbers: Mapping[str, int],
    ) -> None:
        self.job, self.settings, self.against = job, job.config.section(CrossTrait), against
        self.given, self.traits = traits, [trait.brief() for trait in traits]
        populations = range(len(self.settings.populations))
        # In order of name, so that the config's order changes no bit of any estimate.
        order = sorted(range(len(traits)), key=lambda number: traits[number].name)
        self.groups = [[n for n in order if traits[n].population == one] for one in populations]
        self.variants = max(job.layout.about(one).variants for one in populations)
        self.tasks: dict[Step, list[Task]] = {
            step: [] for step in (H2, PARTITION, PAIRS, TILE, LOCAL)
        }
        # Of each population: the traits of `against`, and the others.
        self.sides = [
            [[n for n in one if (n in against) == side] for side in (1, 0)] for one in self.groups
        ]
        count = sum(len(a) * (len(a) - 1) // 2 + len(a) * len(b) for a, b in self.sides)
        estimator, uses_ldsc = self.settings.ldsc.estimator, self.settings.uses("ldsc")
        is_batched = estimator == "batched" or (estimator == "auto" and count > FEW_PAIRS)
        self.is_batched = uses_ldsc and is_batched
        self.named = self._named_pairs(numbers) if uses_ldsc else []

    @property
    def correlating(self) -> list[tuple[Step, Task]]:
        """The tasks that give genome-wide correlations."""
        blocks = [(H2, task) for task in self.tasks[H2] if task.spec.partners]
        return blocks + [(step, task) for step in (TILE, PAIRS) for task in self.tasks[step]]

    def add_blocks(self) -> None:
        methods = list(filter(self.settings.uses, ("ldsc", "sumher")))
        for group, (ins, outs) in zip(self.groups, self.sides, strict=True):
            kinds = [(ins, []), (outs, ins)] if self._has_partners(ins) else [(group, [])]
            for members, partners in kinds:
                each = sum(map(H2_SECONDS.__getitem__, methods)) + PARTNER_SECONDS * len(partners)
                for some in _cut(members, H2_TRAITS):
                    ours, own = set(some), {n: self.given[n].brief("fit") for n in some}
                    named = [two for two in self.named if partners and not ours.isdisjoint(two)]
                    spec = Block(own, methods, self._some(partners), named)
                    self._add(H2, spec, len(some) * self.variants * each)

    def add_partitions(self) -> None:
        for population, group in enumerate(self.groups):
            cells = annotations.load(self.job.layout, population)[0].each.size
            for some in _cut(group, H2_TRAITS):
                spec, keys = Block(self._some(some), []), [self.job.after[ANNOTATE.name]]
                self._add(
                    PARTITION, spec, len(some) * cells * ANNOTATION_SECONDS, cells >> 18, keys
                )

    def add_pairs(self) -> None:
        settings, groups, against = self.settings, self.groups, self.against
        is_batched, named = self.is_batched, self.named
        for method, (ins, outs) in product(filter(settings.uses, ("ldsc", "sumher")), self.sides):
            in_tiles = is_batched and method == "ldsc"
            outs = [] if in_tiles and self._has_partners(ins) else outs
            size = BATCHED_TRAITS if in_tiles else int(TASK_PAIRS**0.5)
            width = size if in_tiles else max(size, TASK_PAIRS // max(1, len(ins)))
            tiles = [*combinations_with_replacement(_cut(ins, size), 2)]
            for rows, columns in [*tiles, *product(_cut(ins, size), _cut(outs, width))]:
                if not in_tiles:
                    pairs = combinations(rows, 2) if rows == columns else product(rows, columns)
                    self._add_listed(method, list(pairs))
                elif rows != columns or len(rows) > 1:
                    self._add_tile(rows, columns, named)
        self._add_listed("ldsc", [pair for pair in named if is_batched or not against & set(pair)])
        if settings.uses("popcorn"):
            if not all(groups):
                raise InputError(
                    "popcorn needs traits of both populations. Give some a `population`."
                )
            self._add_listed("popcorn", [(a, b) for a, b in product(*groups) if against & {a, b}])

    def add_loci(self) -> None:
        settings, job, count = self.settings.lava, self.job, len(self.traits)
        if isinstance(settings.overlap, str):  # now, rather than in every task
            read_overlap(settings.overlap, [trait.name for trait in self.traits])
        overlaps, keys = dict[str, list[str]](), []
        for step, task in self.correlating if settings.overlap is True else ():
            if step != PAIRS or task.spec.method == "ldsc":
                overlaps.setdefault(step.name, []).append(task.name)
                keys.append(step.key(job.config, task.key))
        keys.append(job.digests.get(str(settings.overlap), ""))
        for population, group in enumerate(self.groups):
            reference, against = Reference(job.layout, population), sorted(self.against)
            loci = read_loci(settings.loci, reference, job.config.genotypes.autosomes)
            for some in _cut(loci, TASK_LOCI) if group else ():
                p = settings.p or 0.05 / len(loci)
                spec = Loci(self._some(group), population, some, p, against, count, overlaps)
                seconds = len(some) * (LOCUS_SECONDS * self.variants + len(group) / 100)
                self._add(LOCAL, spec, seconds, len(group), keys)

    def _has_partners(self, ins: list[int]) -> bool:
        """Whether the other traits' blocks give their pairs with these."""
        return self.is_batched and len(ins) <= FEW_PARTNERS

    def _named_pairs(self, numbers: Mapping[str, int]) -> list[tuple[int, int]]:
        named = sorted({tuple(sorted(pair)) for pair in self.settings.ldsc.pairs})
        pairs = [(numbers[a], numbers[b]) for a, b in named if {a, b} <= numbers.keys()]
        for a, b in ((self.traits[a], self.traits[b]) for a, b in pairs):
            if a is b or a.population != b.population:
                raise InputError(
                    f"cross_trait.ldsc.pairs: '{a.name}' and '{b.name}' are not two traits of one "
                    "population. Remove that pair."
                )
        return pairs

    def _add_listed(self, method: str, pairs: list[tuple[int, int]]) -> None:
        for some in _cut(pairs, TASK_PAIRS):
            seconds = len(some) * self.variants * PAIR_SECONDS[method]
            self._add(PAIRS, Pairs(self._some(chain(*some)), method, some), seconds)

    def _add_tile(self, rows: list[int], columns: list[int], named: list[tuple[int, int]]) -> None:
        traits, cells = self._some(rows + columns), len(rows) * len(columns)
        blocks = [task for task in self.tasks[H2] if task.spec.traits.keys() & traits.keys()]
        named = [pair for pair in named if set(pair) <= traits.keys()]
        spec = Tile(traits, rows, columns, named, [task.name for task in blocks])
        seconds = self.variants * (TILE_PAIR_SECONDS * cells + TILE_TRAIT_SECONDS * len(traits))
        self._add(TILE, spec, seconds, cells // 50, [H2.version])  # it holds the blocks' sums

    def _some(self, numbers: Iterable[int]) -> dict[int, Trait]:
        return {number: self.traits[number] for number in numbers}

    def _add(self, step: Step, spec: Any, seconds: float, mb: int = 0, keys: Sequence = ()) -> None:
        unplaced = {
            name: [(number, replace(trait, folder="")) for number, trait in traits.items()]
            for name, traits in vars(spec).items()
            if name in ("traits", "partners")
        }
        key = digest_of([self.job.after[GATHER.name], replace(spec, **unplaced), keys])
        cost, tasks = Cost(seconds, mb + 400 * self.variants // 2**20), self.tasks[step]
        tasks.append(Task(f"{len(tasks) + 1:04d}", key, spec, cost))


def _cut(items: list, most: int) -> list[list]:
    """In equal pieces."""
    pieces = -(-len(items) // most)
    return [items[n * len(items) // pieces : (n + 1) * len(items) // pieces] for n in range(pieces)]
