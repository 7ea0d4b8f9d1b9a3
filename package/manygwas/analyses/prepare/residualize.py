"""The step that settles each cohort and its covariates, and prepares its traits."""

import hashlib
from collections import Counter
from collections.abc import Iterator

import numpy as np

from manygwas.analyses.prepare.cohorts import Cohort, Kind, SexOnX, find_cohorts, require_sex
from manygwas.analyses.prepare.groups import Grouping
from manygwas.analyses.prepare.index import filter_warnings
from manygwas.analyses.prepare.layout import PrepareLayout
from manygwas.analyses.prepare.panel_writer import TOO_FEW
from manygwas.analyses.prepare.pcs.stored import computed
from manygwas.analyses.prepare.people import compare_with_finished
from manygwas.analyses.prepare.records import Aligned, CohortRecord, Prepared
from manygwas.analyses.prepare.selection import VariantSelection
from manygwas.analyses.prepare.steps import MAX_DENSE_SAMPLES, genotype_files, projects
from manygwas.analyses.prepare.traits import Design, Preparation
from manygwas.cohort.condition import conditioning_variants
from manygwas.cohort.covariates import Covariate, design_matrix, exposure
from manygwas.cohort.value_checks import refuse_diagnoses
from manygwas.compute.projection import Covariates
from manygwas.config.study import KINSHIP_CUTOFF, MOST_EXACT, Config
from manygwas.errors import Causes, InputError, a_few
from manygwas.steps.job import Job
from manygwas.system.files import write_json

WITHOUT_X = Kind.USUAL, SexOnX.INFERRED


def residualize(job: Job[PrepareLayout]) -> None:
    layout, config, aligned = job.layout, job.config, job.layout.alignment()
    digests = aligned.digests | layout.related().digests
    with Causes() as causes:  # all that can stop the run, before any trait is worked on
        for table in (table for table in aligned.trait_tables if any(table.binary)):
            refuse_diagnoses(table.path, config)  # the config may have changed since it was read
        found = find_cohorts(layout, config)
        with causes.gather():
            require_sex(layout, config, found, VariantSelection(layout, config.variants, []))
        with causes.gather():
            _require_room(config, max((len(one.samples.ids) for one in found), default=0))
        designs = []
        for number, cohort in enumerate(found):
            with causes.gather():
                designs.append(_design(job, aligned, cohort, number))
        indexed = {path: one for file in layout.files() for path, one in file.digests.items()}
        for cohort in found[:1]:
            compare_with_finished(layout, cohort.samples.ids.tolist(), digests | indexed)
    memory = layout.memory(f"panels-{designs[0].key if designs else ''}")
    grouping, spared = Grouping.load(memory), dict[str, tuple[str, str]]()
    preparations = [
        Preparation(job, aligned, number, cohort, designs[number])
        for number, cohort in enumerate(found)
    ]
    cohorts = [one.run(grouping, spared) for one in preparations]
    for one in preparations:
        one.finish()
    if not any(cohort.panels for cohort in cohorts):
        statuses = Counter(cohorts[0].status if cohorts else ["without samples"])
        reasons = ", ".join(f"{count:,} {why}" for why, count in statuses.items())
        raise InputError(
            f"{', '.join(config.phenotypes.path)}: no trait can be tested ({reasons}). A trait "
            "must vary, have more samples than there are covariates, and not be a covariate "
            "itself: check phenotypes.traits and covariates.columns."
            + " To test a trait with fewer cases, lower phenotypes.min_cases."
            * (TOO_FEW in statuses)
        )
    write_json(memory, grouping)
    np.save(job.out.trait_numbers, grouping.numbered(aligned.names))
    components = {own.key: own.about() for own in computed(layout, config)}
    warnings = [
        *genotype_files(config)[2],
        *dict.fromkeys(_trait_warnings(aligned, cohorts, preparations, [*spared])),
        *filter_warnings(layout.files()),
        *(warning for about in components.values() for warning in about.warnings),
    ]
    if config.samples.kinship != KINSHIP_CUTOFF and not (
        config.samples.unrelated or projects(config)
    ):
        warnings.append(
            "samples.kinship was not used. To drop relatives, set `samples.unrelated: true`."
        )
    unselected = aligned.traits_not_selected, aligned.covariates_not_selected
    summaries = {key: about.summary for key, about in components.items()}
    prep = Prepared(aligned.names, *unselected, cohorts, warnings, digests, summaries)
    write_json(job.out.prep, prep)


def _trait_warnings(
    aligned: Aligned, cohorts: list[CohortRecord], done: list[Preparation], spared: list[str]
) -> Iterator[str]:
    yield from (note for table in aligned.trait_tables for note in table.notes)
    for joint in (cohort.multivariate for cohort in cohorts):
        if joint and joint["rank"] < joint["traits"]:
            few = joint["rank"] < joint["independent"]
            reason = "there are too few samples for more" if few else "some are collinear"
            yield (
                f"The joint test uses {joint['rank']:,} principal components of "
                f"{joint['traits']:,} traits, since {reason}."
            )
    names = enumerate(aligned.names)
    if two := [name for n, name in names if any(one.verdicts[n].is_two_valued for one in done)]:
        yield (
            f"{len(two):,} trait(s) take only two values ({a_few(two)}) and were tested as "
            "quantitative: beta is a difference, not a log odds ratio. List those with cases and "
            "controls in phenotypes.binary."
        )
    if spared:
        yield (
            f"{len(spared):,} binary trait(s) have cases in one sex only ({a_few(spared)}), so the "
            "other sex does not count among their controls. qc.json has the numbers, under one_sex."
        )


def _require_room(config: Config, samples: int) -> None:
    """For what needs the relationship matrix whole."""
    settings = config.mixed
    if config.is_mixed and settings.refit and samples > settings.exact_samples:
        larger = f"Set `mixed.exact_samples: {samples}`, or do" if samples <= MOST_EXACT else "Do"
        raise InputError(
            f"mixed.refit needs exact tests, which {settings.exact_samples:,} samples get, and "
            f"there are {samples:,}. {larger} without it: among so many it changes little."
        )
    if config.is_mixed and settings.write_kinship and samples > MAX_DENSE_SAMPLES:
        raise InputError(
            f"mixed.write_kinship takes up to {MAX_DENSE_SAMPLES:,} samples, and there are "
            f"{samples:,}. Remove it. `mixed.kinship: sparse` writes the close relatives."
        )


def _design(job: Job[PrepareLayout], aligned: Aligned, cohort: Cohort, number: int) -> Design:
    layout, config, prepared = job.layout, job.config, job.out.cohort(number)
    given = [
        Covariate(values=values, **about)
        for about, values in zip(aligned.covariates, cohort.samples.covariates, strict=True)
    ]
    given += [one for own in computed(layout, config) for one in own.covariates(cohort.samples)]
    exposed = np.zeros(0)
    if config.scan.interaction is not None:
        prepared.folder.mkdir(parents=True, exist_ok=True)
        np.save(prepared.exposure, exposed := exposure(given, config.scan.interaction))
    if cohort.kind == Kind.WITH_SEX:
        name = f"{cohort.sex.name.lower()} sex (on X)"
        male = (cohort.samples.sexes == "male").astype(float)
        given.append(Covariate(name, cohort.samples.source, male, None))
    given += conditioning_variants(layout.files(), config.scan.condition, cohort.samples)
    design, names = design_matrix(given, len(cohort.samples.ids))
    covariates, verdicts = Covariates.of(design, [column for _, column in names])
    columns = [
        {"covariate": name, "column": column, "status": verdict}
        for (name, column), verdict in zip(names, verdicts, strict=True)
    ]
    # Sexes that X has shown are nothing to the autosomes, which must not be scanned again for it.
    males = (cohort.samples.sexes == "male") & ((cohort.kind, cohort.sex) != WITHOUT_X)
    arrays = cohort.samples.positions, covariates.design, males, exposed
    key = hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:16]
    return Design(covariates, columns, key)
