"""From the columns of an outside file to the tests that a store holds."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from manygwas.compute.statistics import NORMAL, normal_deviate
from manygwas.errors import Causes
from manygwas.sumstats.config import Sumstats
from manygwas.sumstats.effects import check_signs, z_scores
from manygwas.sumstats.reading import Rows
from manygwas.sumstats.sizes import sample_sizes

RATIOS = ("odds_ratio", "hazard_ratio")
# An se stands unless the row's own p gives a z beyond the first, and under this share of its own.
LEAST_Z, AGREEING = 1.5, 0.95
# Programs write these, and anything from 1e-99 on, for any smaller p: R's 2.2e-16 and 2e-16.
FLOORS, FAR_Z = (8.2095, 8.2221), 21


@dataclass(frozen=True)
class RowRun:
    """What a run of rows shows of its trait."""

    rows: int
    n: int
    case_share: float | None
    is_binary: bool
    sd: float | None
    is_standardised: bool


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def outside_tests(
    values: Mapping[str, np.ndarray], rows: Rows, study: Sumstats, method: str
) -> tuple[dict[str, np.ndarray], RowRun]:
    """`t`, `se`, `eaf` and `n` by row. `t` is NaN where the row cannot be used."""
    absent = np.full(len(values["orientation"]), np.nan)
    eaf = values.get("eaf", absent)
    eaf = np.where((eaf >= 0) & (eaf <= 1), eaf, np.nan)
    with Causes() as causes:
        z, _ = z_scores(values, rows, causes)
        counts, share = sample_sizes(values, rows, study, causes)
        if not study.oriented and (known := np.isfinite(z)).any():
            check_signs(z[known], None, np.zeros(known.sum(), int), rows, causes)
    n = np.sum(counts, axis=0)
    if len(counts) == 2:
        share = float(np.nanmedian(counts[0] / n))
    ratios = [values[name] for name in RATIOS if name in values]
    beta = values.get("beta", np.log(ratios[0]) if ratios else absent)
    frequency = values.get("maf", eaf) if "eaf" not in values else eaf
    # A trait's variance is se^2 times this.
    spread = 2 * frequency * (1 - frequency) * values.get("info", 1) * (n + z * z)
    is_binary = bool(share or ratios)
    if is_z_alone := bool(np.isnan(beta).all()):
        se = (spread * (share * (1 - share) if share else 1 / (study.variance or 1))) ** -0.5
        beta = z * se
        if method != "sample-size" and np.isnan(se).all():
            causes.add(
                f"{rows.name} has neither effects nor frequencies. Name them in "
                "`manifest.columns`, or set `meta.method: sample-size`."
            )
            causes.stop()
    else:
        df = NORMAL if is_binary else max(1, int(np.nanmax(n, initial=0)) - 2)
        se = _widened(beta, values["se"], z, df) if "se" in values else beta / z
    se = np.where(se > 0, se, np.nan)
    variances = (se * se * spread)[np.abs(frequency - 0.5) < 0.49]
    variances = variances[np.isfinite(variances)]
    variance = study.variance or (float(np.median(variances)) if len(variances) else None)
    t = z if method == "sample-size" else beta / se
    t = np.where((n > 0) & (n < 2**31) & ((method == "sample-size") | np.isfinite(se)), t, np.nan)
    n = np.where(np.isfinite(t), n, 0).round().astype(np.int32)
    arrays = {name: one.astype(np.float32) for name, one in {"t": t, "se": se, "eaf": eaf}.items()}
    sd = variance**0.5 if variance else None
    is_standardised = is_z_alone and not (is_binary or study.variance)
    return arrays | {"n": n}, RowRun(len(t), int(n.max()), share, is_binary, sd, is_standardised)


def _widened(beta: np.ndarray, se: np.ndarray, z: np.ndarray, df: int) -> np.ndarray:
    """A saddlepoint's p may come with the plain se, which would undo it. Student's p is no such
    correction, though a strong test's z is far under its t."""
    size, plain = np.abs(z), normal_deviate(np.abs(beta) / se, df)
    is_floor = (size > FAR_Z) | (np.abs(size[:, None] - FLOORS) < 0.002).any(axis=1)
    is_corrected = (size > LEAST_Z) & (size < AGREEING * plain) & (se > 0) & ~is_floor
    return np.where(is_corrected, np.abs(beta) / size, se)
