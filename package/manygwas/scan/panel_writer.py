"""Sorting a cohort's traits into panels of one type, and saving each when it is full."""

from dataclasses import replace
from typing import Any

import numpy as np

from manygwas.cohort.projection import Covariates
from manygwas.cohort.traits import TESTED, Checks
from manygwas.results.statistics import NORMAL
from manygwas.scan.panel import Dither, PanelBuilder
from manygwas.scan.prepared import PreparedCohort

# Covariates that leave no sample less sure of its outcome than this have decided the trait.
DECIDED = 1e-4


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
    def __init__(
        self,
        prepared: PreparedCohort,
        covariates: Covariates,
        dither: Dither,
        sizes: list[dict[str, Any]],
        widths: list[int],
        is_mixed: bool,
        scans: bool,
    ) -> None:
        """Each saved panel adds an entry to `sizes`."""
        self.prepared, self.sizes, self.widths, self.dither = prepared, sizes, widths, dither
        self.kinds = "linear" if is_mixed else "least-squares", "binary"
        self.covariates = covariates.filled if is_mixed else covariates, covariates.filled
        # A null model's scores, which are what it scans, get their tails when it is fitted.
        self._with_tails = scans and not is_mixed, False
        self._builders = [self._builder(is_binary) for is_binary in (False, True)]
        self._held, self._binary = [0, 0], list[np.ndarray]()

    def add(self, values: np.ndarray, first_trait: int, is_binary: bool) -> Checks:
        """As `PanelBuilder.add`. The traits must fit in the panel."""
        if is_binary:
            checks = self._add_binary(values, first_trait)
        else:
            checks = self._builders[0].add(values, first_trait)
        self._held[is_binary] += len(values)
        if self._held[is_binary] == self.widths[is_binary]:
            self._save(is_binary)
        return checks

    def finish(self) -> None:
        self._save(False)
        self._save(True)

    def _builder(self, is_binary: bool) -> PanelBuilder:
        with_tails = self._with_tails[is_binary]
        return PanelBuilder(self.covariates[is_binary], self.dither, with_tails=with_tails)

    def _add_binary(self, values: np.ndarray, first_trait: int) -> Checks:
        import torch

        from manygwas.mixed.pql import Logistic

        torch.set_num_threads(1)
        both = np.stack([values, np.zeros_like(values)])
        decided = np.zeros(len(values), bool)
        if (varies := (values == 0).any(axis=1) & (values == 1).any(axis=1)).any():
            frame = torch.from_numpy(self.covariates[1].frame)
            fits = Logistic.plain(frame, torch.from_numpy(values[varies]))
            both[1, varies] = fits.fixed.numpy()
            decided[varies] = (fits.residuals.abs().amax(1) < DECIDED).numpy()
        values[decided] = np.nan
        checks = self._builders[1].add(values, first_trait)
        checks.status[decided] = "explained by covariates"
        checks.status[checks.status == "nearly constant"] = "too few cases or controls"
        self._binary.append(both[:, checks.status == TESTED])
        return checks

    def _save(self, is_binary: bool) -> None:
        if (panel := self._builders[is_binary].finish()) is not None:
            if is_binary:
                np.save(self.prepared.binary(len(self.sizes)), np.hstack(self._binary))
                normal, ones = np.full_like(panel.df, NORMAL), np.ones_like(panel.scale)
                panel = replace(panel, df=normal, scale=ones)
            panel.save(self.prepared.panel(len(self.sizes)))
            self.sizes.append(panel.sizes(len(self.dither.traits), self.kinds[is_binary]))
        self._builders[is_binary] = self._builder(is_binary)
        self._held[is_binary] = 0
        if is_binary:
            self._binary.clear()
