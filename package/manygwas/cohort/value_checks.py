"""What can be wrong with the values of the analysed samples, found before any is worked on."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from manygwas.cohort.coded import holds_codes, refuse_codes
from manygwas.cohort.covariates import Covariate, design_matrix, exposure
from manygwas.cohort.sentinels import Sentinels
from manygwas.cohort.trait_table import TraitTable
from manygwas.cohort.transforms import as_cases
from manygwas.config import Config, Phenotypes
from manygwas.errors import Causes, InputError
from manygwas.tables.table import Selection


def check_traits(
    tables: Sequence[TraitTable],
    analysed: Sequence[np.ndarray],
    settings: Phenotypes,
    causes: Causes,
) -> None:
    """`analysed` has the rows of each table."""
    sentinels, miscoded = Sentinels("phenotypes", settings), Causes()
    for table, rows in zip(tables, analysed, strict=True):
        for trait, values in table.doubtful_traits(rows):
            place = partial(table.place, trait, rows)
            sentinels.check(table.names[trait], values, place)
            if table.binary[trait]:
                with miscoded.gather():
                    as_cases(values, place)
    for message in (*sentinels.messages(), *miscoded.messages):
        causes.add(message)


def check_covariates(
    covariates: Sequence[Covariate], traits: np.ndarray, config: Config, causes: Causes
) -> None:
    """`traits` are some on the same samples, or none."""
    quantities = Selection(config.covariates.quantitative)
    slopes = [one for one in covariates if one.levels is None and not quantities.takes(one.name)]
    coded = [
        (one.path, one.name, one.values)
        for one in slopes
        if holds_codes(one.name, one.values, traits)
    ]
    if coded:
        causes.add(refuse_codes(coded, config.covariates))


def check_design(covariates: list[Covariate], config: Config, causes: Causes) -> None:
    """What preparing the traits would refuse later, for a run that stops here anyway."""
    if config.scan.interaction is not None:
        with causes.gather():
            exposure(covariates, config.scan.interaction)
    for covariate in covariates:
        with causes.gather():
            design_matrix([covariate], len(covariate.values))


def refuse_diagnoses(path: str | Path, config: Config) -> None:
    """Where the config asks for a test that binary traits cannot have."""
    if config.scan.interaction or config.scan.multivariate:
        raise InputError(
            f"{path} holds diagnoses, which are binary traits. Remove scan.interaction and "
            "scan.multivariate, which are least-squares tests."
        )
