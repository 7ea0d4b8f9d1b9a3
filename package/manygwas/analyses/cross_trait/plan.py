"""Which traits take part, and how their heritabilities and pairs are cut into jobs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import combinations_with_replacement, product
from typing import Any

import numpy as np

from manygwas.analyses.cross_trait.config import SOLE_POPULATION, CrossTrait, Sumstats
from manygwas.analyses.cross_trait.earlier import is_earlier
from manygwas.analyses.cross_trait.lava_files import read_loci, read_overlap
from manygwas.analyses.cross_trait.outside import catalogue_folder
from manygwas.analyses.cross_trait.reference import Reference
from manygwas.analyses.cross_trait.tasks import NAME, batches, record_name, settings_of
from manygwas.analyses.cross_trait.vetting import vetted
from manygwas.config import Config
from manygwas.errors import InputError, a_few, suggestion
from manygwas.layout import Layout
from manygwas.sumstats import catalogue
from manygwas.sumstats.catalogue import Trait
from manygwas.sumstats.sources import source_key
from manygwas.system.files import read_json, write_json
from manygwas.tables.table import Selection

FEW_PAIRS = 200  # up to here, ldsc's own estimator is the default
H2_TRAITS, BATCHED_TRAITS, JOB_PAIRS, JOB_LOCI = 512, 512, 1024, 100


@dataclass(frozen=True)
class Plan:
    traits: list[Trait]  # as the config has them: the scan's, the named ones, the catalogue's
    against: list[int]  # all of them, if none is named
    skipped: dict[str, str]
    warnings: list[str]
    jobs: dict[str, dict[str, dict[str, Any]]]  # by step, then by shard

    @staticmethod
    def load(layout: Layout) -> "Plan":
        saved = read_json(layout.task(NAME, "plan") / "plan.json")
        return Plan(**saved | {"traits": [Trait(**one) for one in saved["traits"]]})


def plan_estimates(layout: Layout, config: Config, sources: Mapping[str, Sumstats]) -> None:
    settings, skipped = settings_of(config), dict[str, str]()
    traits, warnings = list(_traits(layout, config, sources, skipped)), list[str]()
    traits += _catalogued(layout, config, sources, warnings) if settings.catalogue else []
    traits = _with_disputes(layout, vetted(layout, config, traits, skipped))
    if earlier := [trait.name for trait in traits if is_earlier(trait)]:
        warnings.append(
            f"{len(earlier):,} trait(s) of the catalogue ({a_few(earlier)}) are as an earlier "
            "version harmonised them, since their files or settings are gone. Their records show "
            "no fault. Name their files in cross_trait.sumstats for all of today's checks."
        )
    numbers = _numbers(traits, settings, skipped)
    selection = Selection(settings.against)
    against = [number for name, number in numbers.items() if selection.takes(name)]
    for pattern in set(settings.against or ()) - selection.matched:
        if pattern in skipped:
            raise InputError(f"cross_trait.against: '{pattern}' cannot be used. {skipped[pattern]}")
        raise _unknown("against", pattern, numbers)
    # In order of name, so that the config's order changes no bit of any estimate.
    groups = [
        [number for _, number in sorted(numbers.items()) if traits[number].population == population]
        for population in range(len(settings.populations))
    ]
    sizes = [Reference(layout, n).about["variants"] for n in range(len(groups))]
    h2 = [{"traits": some} for group in groups for some in _cut(group, H2_TRAITS)]
    rg = list(_pair_jobs(settings, groups, set(against), numbers, traits))
    lava = list(_lava_jobs(layout, config, groups, traits)) if settings.uses("lava") else []
    if settings.against and not rg and not lava:
        warnings.append("cross_trait.against leaves no pair of traits to correlate.")
    steps = {"h2": h2, "rg": [], "batched": [], "lava": lava}
    for job in rg:
        steps["batched" if job["estimator"] == "batched" else "rg"].append(job)
    jobs = {
        step: {f"{number:04d}": job for number, job in enumerate(planned, 1)}
        for step, planned in steps.items()
    }
    folder = layout.task(NAME, "plan")
    write_json(folder / "plan.json", asdict(Plan(traits, against, skipped, warnings, jobs)))
    brief = {
        step: {name: _needs(job, jobs["h2"], max(sizes)) for name, job in planned.items()}
        for step, planned in jobs.items()
    }
    write_json(folder / "jobs.json", brief)


def _traits(
    layout: Layout, config: Config, sources: Mapping[str, Sumstats], skipped: dict[str, str]
) -> Iterator[Trait]:
    settings = settings_of(config)
    if config.correlates_scan:
        own = layout.task(NAME, "own")
        for name in read_json(own / "names.json"):
            yield _required(catalogue.find(own, name), own / record_name(name))
    for batch in range(len(batches(sources))):
        skipped |= read_json(layout.task(NAME, "outside", batch) / "skipped.json")
    folders = [catalogue_folder(layout, config, n) for n in range(len(settings.populations))]
    for name, source in sources.items():
        if name not in skipped:
            population = settings.populations.index(str(source.population))
            folder = folders[population]
            trait = _required(catalogue.find(folder, name), folder / record_name(name))
            if trait.record["key"] != source_key(source, settings, config.genome_build):
                raise InputError(
                    f"'{name}' in {folder} is no longer from this config's file: another run that "
                    "shares the catalogue has replaced it. Run again, and give the two traits "
                    "different names in `cross_trait.sumstats`."
                )
            yield replace(trait, population=population, prevalence=source.prevalence)


def _catalogued(
    layout: Layout, config: Config, sources: Mapping[str, Sumstats], warnings: list[str]
) -> list[Trait]:
    """The catalogue's other traits. One of a named population joins only that population."""
    populations, found, unfit = settings_of(config).populations, [], []
    folders = [catalogue_folder(layout, config, n) for n in range(len(populations))]
    named = {record_name(name) for name in sources}
    for path in folders[0].parent.glob("*/*.json"):
        if path.name not in named:
            trait = _required(catalogue.opened(path), path)
            own = trait.record["population"]
            fitting = [
                number
                for number, (name, folder) in enumerate(zip(populations, folders, strict=True))
                if folder == path.parent and (own == name or (own, number) == (SOLE_POPULATION, 0))
            ]
            found += [
                replace(trait, population=n, prevalence=trait.record["prevalence"]) for n in fitting
            ]
            unfit += [trait.name] * (not fitting)
    if unfit := sorted(set(unfit) - {trait.name for trait in found}):
        warnings.append(
            f"{len(unfit):,} trait(s) of the catalogue ({a_few(unfit)}) took no part: they were "
            "harmonised to other regression variants, or for a population of another name."
        )
    return sorted(found, key=lambda trait: trait.name)


def _required(trait: Trait | None, path: object) -> Trait:
    if trait is None:
        raise InputError(f"{path} is missing or damaged. Delete it, and run again.")
    return trait


def _numbers(traits: list[Trait], settings: CrossTrait, skipped: dict[str, str]) -> dict[str, int]:
    """Also gives each trait the prevalence that the config lists for it."""
    numbers: dict[str, int] = {}
    for number, trait in enumerate(traits):
        if numbers.setdefault(trait.name, number) != number:
            raise InputError(
                f"Two traits are named '{trait.name}': one of the scan and an outside one, or two "
                "in the catalogue. Rename the outside one, or leave the scan's out with "
                "cross_trait.traits."
            )
        prevalence = settings.prevalence.get(trait.name, trait.prevalence)
        traits[number] = replace(trait, prevalence=prevalence)
        if prevalence and not trait.record["case_share"]:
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


def _with_disputes(layout: Layout, traits: list[Trait]) -> list[Trait]:
    """LD scores name no alleles, so a SNP's are then those that most traits give it."""
    if Reference(layout, 0).about["has_alleles"]:
        return traits
    votes = sum(np.nan_to_num(2 * trait.whole()["kind"] - 3) for trait in traits)
    outvoted = ((2 * trait.whole()["kind"] - 3) * votes <= 0 for trait in traits)
    return [
        replace(trait, disputed=np.flatnonzero(marks).tolist())
        for trait, marks in zip(traits, outvoted, strict=True)
    ]


def _pair_jobs(
    settings: CrossTrait,
    groups: list[list[int]],
    against: set[int],
    numbers: Mapping[str, int],
    traits: Sequence[Trait],
) -> Iterator[dict[str, Any]]:
    """Each has every pair of a trait of `rows` with one of `columns`, or else a list of `pairs`."""
    sides = [[[n for n in group if (n in against) == side] for side in (1, 0)] for group in groups]
    count = sum(len(ins) * (len(ins) - 1) // 2 + len(ins) * len(outs) for ins, outs in sides)
    estimator = settings.ldsc.estimator.replace("auto", "batched" if count > FEW_PAIRS else "ldsc")
    for method in filter(settings.uses, ("ldsc", "sumher")):
        kind = estimator if method == "ldsc" else method
        size = BATCHED_TRAITS if kind == "batched" else int(JOB_PAIRS**0.5)
        for ins, outs in sides:
            width = size if kind == "batched" else max(size, JOB_PAIRS // max(1, len(ins)))
            tiles = [*combinations_with_replacement(_cut(ins, size), 2)]
            tiles += product(_cut(ins, size), _cut(outs, width))
            for rows, columns in tiles:
                if rows != columns or len(rows) > 1:
                    yield {"method": method, "estimator": kind, "rows": rows, "columns": columns}
    if settings.uses("ldsc"):
        named = sorted({tuple(sorted(pair)) for pair in settings.ldsc.pairs})
        pairs = [[numbers[a], numbers[b]] for a, b in named if {a, b} <= numbers.keys()]
        for a, b in pairs:
            if a == b or traits[a].population != traits[b].population:
                raise InputError(
                    f"cross_trait.ldsc.pairs: '{traits[a].name}' and '{traits[b].name}' are not "
                    "two traits of one population. Remove that pair."
                )
        pairs = [pair for pair in pairs if estimator == "batched" or not against & set(pair)]
        for some in _cut(pairs, JOB_PAIRS):
            yield {"method": "ldsc", "estimator": "ldsc", "pairs": some}
    if settings.uses("popcorn"):
        if not all(groups):
            raise InputError("popcorn needs traits of both populations. Give some a `population`.")
        pairs = [[a, b] for a, b in product(*groups) if against & {a, b}]
        for some in _cut(pairs, JOB_PAIRS):
            yield {"method": "popcorn", "estimator": "popcorn", "pairs": some}


def _lava_jobs(
    layout: Layout, config: Config, groups: list[list[int]], traits: Sequence[Trait]
) -> Iterator[dict[str, Any]]:
    settings = settings_of(config).lava
    if isinstance(settings.overlap, str):  # now, rather than in every job
        read_overlap(settings.overlap, [trait.name for trait in traits])
    for population, group in enumerate(groups):
        loci = read_loci(settings.loci, Reference(layout, population), config.genotypes.autosomes)
        for some in _cut(loci, JOB_LOCI) if group else ():
            cut = settings.p or 0.05 / len(loci)
            yield {"population": population, "traits": group, "loci": some, "p": cut}


def _needs(job: dict[str, Any], h2: Mapping[str, Any], variants: int) -> dict[str, Any]:
    """What the Snakefile reads: resources, and the heritabilities that a batched job waits for."""
    after = []
    if job.get("estimator") == "batched":
        members = {*job["rows"], *job["columns"]}
        after = [name for name, block in h2.items() if members.intersection(block["traits"])]
    mem_mb = 3000 + 400 * variants // 2**20 + (len(job.get("traits", ())) if "loci" in job else 0)
    mem_mb += len(job["rows"]) * len(job["columns"]) // 50 if after else 0  # the blocks' sums
    minutes = 30 + 60 * variants // 10**6
    return {"after": after, "mem_mb": mem_mb, "minutes": minutes}


def _cut(items: list, most: int) -> list[list]:
    """In equal pieces."""
    pieces = -(-len(items) // most)
    return [items[n * len(items) // pieces : (n + 1) * len(items) // pieces] for n in range(pieces)]
