"""Stratified LD score regression, as ldsc's --h2 with --overlap-annot."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from manygwas.analyses.cross_trait.regression import (
    BLOCKS,
    MIN_SNPS,
    NOT_HERITABLE,
    OK,
    TOO_FEW,
    Estimate,
    Row,
    block_edges,
)
from manygwas.compute.statistics import neg_log10_p

LARGEST_CHI2, LARGEST_SHARE = 80, 0.001
COLLINEAR = 1e-10  # of a column's sum of squares, what the others must leave
CONTINUOUS, SINGULAR = "continuous: use the coefficient", "annotations are collinear on its SNPs"


@dataclass(frozen=True)
class Annotations:
    """Over the reference's common variants."""

    names: list[str]
    is_binary: list[bool]
    variants: int
    sums: list[float]
    overlaps: list[list[float]]


@dataclass(frozen=True)
class Scores:
    """By regression variant."""

    each: np.ndarray  # (variants, annotations)
    total: np.ndarray
    weight: np.ndarray  # NaN where the weight scores lack the variant


def partition(
    z: np.ndarray, n: np.ndarray, scores: Scores, about: Annotations, free_intercept: bool
) -> tuple[Row, list[Row]]:
    """A trait's row of heritability.tsv, and those of its annotations."""
    chi2, rows = z * z, np.flatnonzero(~np.isnan(z) & ~np.isnan(scores.weight))
    rows = rows[chi2[rows] < max(LARGEST_CHI2, LARGEST_SHARE * n[rows].max(initial=0))]
    total: Row = {"n_snps": len(rows), "status": TOO_FEW}
    if len(rows) >= MIN_SNPS + len(about.names):
        grams = _block_grams(chi2[rows], n[rows], rows, scores, sum(about.sums), free_intercept)
        total |= {"mean_chi2": chi2[rows].mean(), "status": _fault(grams, about.names) or OK}
    if total["status"] != OK:
        return total, [{"annotation": name, "status": total["status"]} for name in about.names]
    solved = _leaving_out(grams)
    h2 = Estimate((tau := solved[:, : len(about.names)]) @ about.sums)
    total |= {"h2": h2.value, "se": h2.se, "intercept": 1, "estimator": "fixed-intercept"}
    if free_intercept:
        intercept = Estimate(1 + solved[:, -1])
        total |= {"intercept": intercept.value, "intercept_se": intercept.se}
        total["estimator"] = "one-step"
    return total, _by_annotation(tau, h2, about)


def _block_grams(
    chi2: np.ndarray, n: np.ndarray, rows: np.ndarray, scores: Scores, size: float, free: bool
) -> np.ndarray:
    """Weighted products of each N l, any constant, and chi2 - 1, as (blocks, terms, terms)."""
    total, count = scores.total[rows], scores.each.shape[1]
    h2 = np.clip(size * (chi2.mean() - 1) / np.mean(n * total), 0, 1)
    roots = 1 / (np.sqrt(scores.weight[rows].clip(1)) * (1 + h2 * n * total.clip(1) / size))
    others = np.column_stack([roots] * free + [roots * (chi2 - 1)])
    grams, factors = [], (roots * n)[:, None]
    for start, stop in pairwise(block_edges(len(rows)).tolist()):
        terms = np.empty((stop - start, count + others.shape[1]))
        np.multiply(scores.each[rows[start:stop]], factors[start:stop], out=terms[:, :count])
        terms[:, count:] = others[start:stop]
        grams.append(terms.T @ terms)
    return np.array(grams)


def _fault(grams: np.ndarray, names: list[str]) -> str:
    total = grams.sum(axis=0)
    if first_collinear(total[:-1, :-1]):
        return SINGULAR
    shares = (grams.diagonal(0, 1, 2).max(axis=0) / total.diagonal())[: len(names)]
    if shares.max() > 1 - COLLINEAR:
        return f"{names[shares.argmax()]} lies within one block of the jackknife"
    return ""


def first_collinear(gram: np.ndarray) -> list[int]:
    """The first column that earlier ones add up to, and then those. Empty if there is none."""
    left = gram.copy()
    for column, size in enumerate(gram.diagonal()):
        if left[column, column] <= COLLINEAR * size:
            earlier = gram[:column, :column]
            parts = np.linalg.solve(earlier, gram[:column, column]) ** 2 * earlier.diagonal()
            return [column, *np.flatnonzero(parts > COLLINEAR * size).tolist()]
        left -= np.outer(left[column], left[column] / left[column, column])
    return []


def _leaving_out(grams: np.ndarray) -> np.ndarray:
    """(1 + blocks, terms - 1): the fit to all the blocks, and then without each."""
    total = grams.sum(axis=0)
    scale = np.append(total.diagonal()[:-1] ** -0.5, 1)  # N l is far larger than the constant
    sums = np.concatenate([total[None], total - grams]) * np.outer(scale, scale)
    return np.linalg.solve(sums[:, :-1, :-1], sums[:, :-1, -1:])[..., 0] * scale[:-1]


def _by_annotation(tau: np.ndarray, h2: Estimate, about: Annotations) -> list[Row]:
    sums, inside = np.array(about.sums), tau @ np.array(about.overlaps)
    # Not by its sum, which given scores take from frequencies with other rounding.
    holds_all = about.is_binary & (np.diagonal(about.overlaps) == about.variants)
    with np.errstate(divide="ignore", invalid="ignore"):
        rest = np.where(holds_all, np.nan, about.variants - sums)
        excess = inside / sums - (h2.values[:, None] - inside) / rest  # of h2 for each SNP
        shares, prop_snps = inside / h2.values[:, None], sums / about.variants
        enrichment = shares / np.where(sums, prop_snps, np.nan)
        columns = {"annotation": about.names, "prop_snps": prop_snps}
        estimates = {"prop_h2": shares, "enrichment": enrichment, "coefficient": tau}
        for name, values in estimates.items():
            columns |= {name: values[0], f"{name}_se": _errors(values)}
        columns["coefficient_z"] = tau[0] / _errors(tau)
        t = excess[0] / _errors(excess)
    columns["enrichment_p"] = np.where(np.isnan(t), t, 10 ** -neg_log10_p(np.nan_to_num(t), BLOCKS))
    columns["status"] = np.where(about.is_binary, OK if h2.value > 0 else NOT_HERITABLE, CONTINUOUS)
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _errors(values: np.ndarray) -> np.ndarray:
    return np.array([Estimate(column).se for column in values.T])
