"""Making a panel from a few traits at a time, and saving it."""

from dataclasses import replace

import numpy as np

from manygwas.analyses.prepare.prepared import PreparedCohort
from manygwas.analyses.prepare.records import PanelRecord
from manygwas.compute.panel import Dither, Panel, PanelBuilder
from manygwas.compute.projection import Covariates
from manygwas.compute.residuals import TESTED, Checks
from manygwas.compute.statistics import NORMAL
from manygwas.system.files import digest_of

# Covariates that leave no sample less sure of its outcome than this have decided the trait.
DECIDED = 1e-4
TOO_FEW = "too few cases or controls"


def panel_widths(
    usual: int, samples: int, covariates: int, exact_absent: float | None
) -> list[int]:
    """Of quantitative and of binary traits. Exact tests need the mean number of absent samples."""
    binary = min(usual, 128, 2**30 // (samples * (60 + 3 * covariates)))
    if exact_absent is not None:
        usual = min(usual, int(2**28 / (samples * min(exact_absent + 1, samples / 2))))
        binary = min(binary, 2**28 // samples**2)
    return [max(1, usual), max(1, binary)]


class PanelWriter:
    def __init__(self, covariates: Covariates, dither: Dither, kind: str, scans: bool) -> None:
        self.kind, self._rows, self._binary = kind, 0, list[np.ndarray]()
        self.covariates = covariates if kind == "least-squares" else covariates.filled
        # A null model's scores, which are what it scans, get their tails when it is fitted.
        with_tails = scans and kind == "least-squares"
        self._builder = PanelBuilder(self.covariates, dither, with_tails=with_tails)

    def add(self, values: np.ndarray) -> Checks:
        """As `PanelBuilder.add`."""
        first, self._rows = self._rows, self._rows + len(values)
        return (self._add_binary if self.kind == "binary" else self._builder.add)(values, first)

    def _add_binary(self, values: np.ndarray, first_trait: int) -> Checks:
        import torch

        from manygwas.cohort.pql import Logistic

        torch.set_num_threads(1)
        both = np.stack([values, np.zeros_like(values)])
        decided = np.zeros(len(values), bool)
        if (varies := (values == 0).any(axis=1) & (values == 1).any(axis=1)).any():
            frame = torch.from_numpy(self.covariates.frame)
            fits = Logistic.plain(frame, torch.from_numpy(values[varies]))
            both[1, varies] = fits.fixed.numpy()
            decided[varies] = (fits.residuals.abs().amax(1) < DECIDED).numpy()
        values[decided] = np.nan
        checks = self._builder.add(values, first_trait)
        checks.status[decided] = "explained by covariates"
        checks.status[checks.status == "nearly constant"] = TOO_FEW
        self._binary.append(both[:, checks.status == TESTED])
        return checks

    def save(
        self, prepared: PreparedCohort, number: int, places: list[int], key: str
    ) -> PanelRecord | None:
        """`places` are those of the traits that were added. None if none can be tested."""
        if (panel := self._builder.finish()) is None:
            return None
        panel = replace(panel, traits=np.array(places)[panel.traits])
        prepared.panel(number).parent.mkdir(parents=True)
        if self.kind == "binary":
            np.save(prepared.binary(number), np.hstack(self._binary))
            panel = replace(
                panel, df=np.full_like(panel.df, NORMAL), scale=np.ones_like(panel.scale)
            )
        # Tiles are named by its number, and their columns by pattern too.
        key = digest_of([key, number, panel.pattern.tolist()])
        panel.save(prepared.panel(number))
        return record_of(panel, key, self.kind, self.covariates.basis.shape[1])


def record_of(panel: Panel, key: str, kind: str, samples: int) -> PanelRecord:
    gathered = np.where(panel.shared, samples - panel.samples, panel.samples)
    own = panel.samples if kind == "binary" else gathered
    exact_rows = int(own[panel.pattern].sum()) + samples * (kind == "linear")
    counts = len(panel.traits), len(panel.df), int(panel.joint), int(panel.skewed.sum())
    return PanelRecord(key, kind, *counts, int(gathered.sum()), exact_rows)
