"""The cohorts that a run scans: each sample list less its relatives, and its own for X and Y."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

import numpy as np

from manygwas.analyses.prepare.layout import PrepareLayout
from manygwas.analyses.prepare.matrix_files import in_any, matrix_files
from manygwas.analyses.prepare.pcs.stored import StoredComponents
from manygwas.analyses.prepare.records import Relatives, SampleAccount
from manygwas.analyses.prepare.selection import VariantSelection
from manygwas.analyses.prepare.stored_kinship import StoredKinship
from manygwas.cohort.aligned import AlignedSamples
from manygwas.cohort.inferred_sex import infer_sexes
from manygwas.cohort.matching import require_no_lookalikes
from manygwas.cohort.sexes import is_carried, sex_covariates, with_known_sexes
from manygwas.config import Config
from manygwas.errors import InputError, config_line
from manygwas.genotypes.index import IndexedFile
from manygwas.genotypes.source import open_source

# The pseudoautosomal regions too: near their borders, frequencies differ between the sexes.
SEX_LINKED = ("X", "XY", "PAR", "PAR1", "PAR2", "Z")
# Up to this share of samples without a recorded sex are just left out of X.
FEW_UNKNOWN = 0.1


class Kind(IntEnum):
    USUAL = 0
    WITH_SEX = 1  # sex is a further covariate
    MALES = 2


class SexOnX(IntEnum):
    """What a sample list's tests of X need."""

    NOTHING = 0  # a covariate carries sex, or there is only one
    RECORDED = 1
    INFERRED = 2
    UNKNOWN = 3


@dataclass(frozen=True)
class Cohort:
    samples: AlignedSamples
    account: SampleAccount
    chromosomes: list[tuple[int, str]]  # with the number of the file that holds each
    kind: Kind = Kind.USUAL
    sex: SexOnX = SexOnX.NOTHING


def find_cohorts(layout: PrepareLayout, config: Config) -> list[Cohort]:
    aligned, index = layout.alignment(), layout.files()
    cohorts: dict[tuple[Kind, int], Cohort] = {}
    relatives = layout.related()
    is_made = config.is_mixed and not config.mixed.kinship_file
    matrix = matrix_files(layout, config) if is_made else []
    for number, given in enumerate(with_known_sexes(layout.lists(), aligned.covariates)):
        files = [file for file in index if aligned.list_of_file[file.number] == number]
        # Samples under a rewritten ID would be dropped as absent from the relationship matrix.
        for other in matrix if config.mixed.genotypes else ():
            ours, theirs = (open_source(one.file).samples() for one in (files[0], other))
            require_no_lookalikes(ours, theirs, config.samples.lookalike_ids)
        samples, sex = _settle_sex(layout, files, given, aligned.covariates)
        unfit = _unfit(layout, config, samples, relatives)
        lacking = _not_in_matrix(layout, matrix, samples) if config.is_mixed else {}
        has_females, report = bool((samples.sexes == "female").any()), aligned.lists[number]
        for file, chrom in [(one.number, name) for one in files for name in one.chromosomes]:
            kind = Kind.MALES if chrom == "Y" and has_females else Kind.USUAL
            if chrom in SEX_LINKED and sex in (SexOnX.RECORDED, SexOnX.INFERRED):
                kind = Kind.WITH_SEX
            if (kind, number) not in cohorts:
                kept, dropped = samples.without(unfit | _wrong_sex(samples, kind) | lacking)
                own = replace(report, dropped=report.dropped | dropped)
                cohorts[kind, number] = Cohort(kept, own, [], kind, sex)
            cohorts[kind, number].chromosomes.append((file, chrom))
    return [cohorts[key] for key in sorted(cohorts) if len(cohorts[key].samples.ids)]


def require_sex(
    layout: PrepareLayout, config: Config, cohorts: list[Cohort], selection: VariantSelection
) -> None:
    """Refuse to scan X where sex cannot be known."""
    index = layout.files()
    for cohort in cohorts if config.scans else ():
        if cohort.sex == SexOnX.UNKNOWN:
            files = {file for file, chrom in cohort.chromosomes if chrom in SEX_LINKED}
            scanned = (chrom for file in files for chrom, _ in selection.by_chromosome(index[file]))
            if any(chrom in SEX_LINKED for chrom in scanned):
                raise without_sex(config, cohort.samples.source)


def without_sex(config: Config, source: str) -> InputError:
    tables = config_line("covariates.path", [*(config.covariates.path or []), "sex.tsv"])
    return InputError(
        f"Chromosome X needs each sample's sex, or a trait that differs between the sexes gives "
        f"false hits there, as on Z and in the pseudoautosomal regions. {source} records it for "
        "too few, no covariate is named sex, and calls on X do not settle it. "
        f"Record it in that file; or write a table with the columns IID and sex, and set {tables}; "
        "or list the IDs of those variants, and set variants.exclude: x.txt"
    )


def _settle_sex(
    layout: PrepareLayout,
    files: list[IndexedFile],
    samples: AlignedSamples,
    covariates: Sequence[dict[str, Any]],
) -> tuple[AlignedSamples, SexOnX]:
    """The samples with any sexes that X had to supply, and what the tests of X need."""
    if not any(chrom in SEX_LINKED for file in files for chrom in file.chromosomes):
        return samples, SexOnX.NOTHING
    known = samples.sexes != ""
    # With males as 1 and females as 0, which means unknown, a file records one sex only.
    has_both = {"male", "female"} <= set(samples.sexes.tolist())
    if is_carried(samples):
        return samples, SexOnX.NOTHING
    if has_both and (~known).mean() <= FEW_UNKNOWN:
        return samples, SexOnX.RECORDED
    if sex_covariates(samples, covariates):
        return samples, SexOnX.NOTHING
    on_x = [file for file in files if "X" in file.chromosomes]
    inferred = infer_sexes(on_x, samples.positions) if on_x else None
    if inferred is not None and (inferred != "").any():
        samples = replace(samples, sexes=np.where(known, samples.sexes, inferred))
        return samples, SexOnX.NOTHING if is_carried(samples) else SexOnX.INFERRED
    if has_both and known.mean() > 0.5:
        return samples, SexOnX.RECORDED
    has_one_sex = inferred is not None and not has_both
    return samples, SexOnX.NOTHING if has_one_sex else SexOnX.UNKNOWN


def _unfit(
    layout: PrepareLayout, config: Config, samples: AlignedSamples, relatives: Relatives
) -> dict[str, np.ndarray]:
    """By reason, who is dropped on every chromosome."""
    reasons = {}
    if config.samples.max_missing is not None:
        reasons["max_missing"] = _among(samples, relatives.poorly_called)
    reasons["related"] = _among(samples, relatives.drop)
    if config.covariates.genotype_pcs:
        scores = StoredComponents(layout, "genotype").scores(samples)
        reasons["no_genotype_pcs"] = np.isnan(scores[0])
    return reasons


def _wrong_sex(samples: AlignedSamples, kind: Kind) -> dict[str, np.ndarray]:
    if kind == Kind.WITH_SEX:
        return {"unknown_sex_on_x": samples.sexes == ""}
    return {"female_on_y": samples.sexes == "female"} if kind == Kind.MALES else {}


def _not_in_matrix(
    layout: PrepareLayout, files: list[IndexedFile], samples: AlignedSamples
) -> dict[str, np.ndarray]:
    """It is made from these files, or else was given."""
    held = in_any(files, samples) if files else StoredKinship(layout).rows(samples) >= 0
    return {"not_in_relationship_matrix": ~held}


def _among(samples: AlignedSamples, keys: list[tuple[str, str]]) -> np.ndarray:
    """By IID, with the FID too where an IID repeats: FIDs may differ from file to file."""
    if len(set(samples.ids.tolist())) == len(samples.ids):
        return np.isin(samples.ids, np.array([name for _, name in keys], str))
    wanted = set(keys)
    return np.array([key in wanted for key in samples.keys], bool)
