"""A window's tests of a trait that is not normal, from the scan's table and under its rules."""

import numpy as np

from manygwas.kernels import tails

BATCH = 128  # tests with a saddlepoint of their own


class Skewed:
    """Turns one trait's |r| into strengths. Student's p stands wherever it is the larger."""

    def __init__(
        self, residual: np.ndarray, directions: np.ndarray, classes: np.ndarray, df: int
    ) -> None:
        self.directions, self.df = directions, df
        self.cumulants = tails.Cumulants.of(residual[None])
        [scores], [least] = tails.quantiles(self.cumulants, len(residual))
        self.needed = (classes >= least) & (classes > 0)
        table = tails.with_ends(tails.t_of_score(np.pad(scores, ((0, 0), (1, 0))), df))
        known = np.linspace(0, 1, len(table))
        *cuts, self.ends = (np.interp(classes, known, column) for column in table.T)
        self.cuts = np.column_stack(cuts)
        self.targets = tails.t_of_deviate(np.r_[0, tails.DEVIATES], df)

    def strengths(self, sizes: np.ndarray, for_ranking: bool = False) -> np.ndarray:
        """Of |r| as (rows, variants). One that cannot be its row's best stays as it is."""
        least = sizes.max(1, where=~self.needed, initial=float(self._r(tails.SADDLEPOINT_T)))
        at = np.divmod(np.flatnonzero(self.needed & (sizes > least[:, None])), sizes.shape[1])
        found = sizes.copy("K")
        found[at] = self.calibrated(at[1], sizes[at].astype(np.float64), for_ranking)
        return found

    def calibrated(
        self, variants: np.ndarray, r: np.ndarray, for_ranking: bool = False
    ) -> np.ndarray:
        """Permutations often reach a rare variant's cliff, so in ranking p is held at its edge."""
        t, cuts = t_of_r(r, self.df), self.cuts[variants]
        end, targets = self.ends[variants], np.broadcast_to(self.targets, cuts.shape)
        found = tails.interpolate(np.minimum(t, end)[:, None], cuts, targets)[:, 0]
        far = np.flatnonzero(t > (cuts[:, -1] if for_ranking else end))
        for some in (far[top : top + BATCH] for top in range(0, len(far), BATCH)):
            z = r[some] * (self.df + 1) ** 0.5
            deviates = self.cumulants.of_tests(self.directions[variants[some]], z)
            found[some] = tails.t_of_deviate(deviates, self.df)
        return np.where(found < t, self._r(found), r)

    def _r(self, t: np.ndarray | float) -> np.ndarray:
        return t / np.sqrt(self.df + t * t)


def t_of_r(r: np.ndarray, df: int) -> np.ndarray:
    return r * np.sqrt(df / (1 - r * r).clip(1e-15))
