"""The scan on arrays in memory."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from manygwas.compute.backend import choose_backend
from manygwas.compute.choice import for_scan
from manygwas.compute.engine import Scanner
from manygwas.compute.filters import METHODS, Filters
from manygwas.compute.panel import Dither, build_panel, panel_traits
from manygwas.compute.projection import Covariates
from manygwas.compute.race import Size
from manygwas.errors import InputError
from manygwas.genotypes.source import encode_dosages
from manygwas.store.tiles import method_numbers, with_effects


@dataclass(frozen=True)
class ArrayResults:
    """Each array is (variants, traits), with NaN where a test is not defined."""

    beta: np.ndarray
    se: np.ndarray
    t: np.ndarray
    neg_log10_p: np.ndarray
    method: np.ndarray  # "least-squares" or "saddlepoint"


def scan_arrays(
    genotypes: ArrayLike,
    phenotypes: ArrayLike,
    covariates: ArrayLike | None = None,
    *,
    device: str = "auto",
    seed: int = 1,
) -> ArrayResults:
    """Regress every trait on every variant, with an intercept and the covariates.

    Samples are in rows, in the same order in each array. Genotypes count copies of the effect
    allele, from 0 to 2; NaN, -1 or -9 is a missing call. NaN marks a missing trait or covariate.
    No variant is filtered.
    """
    dosages = _matrix(genotypes, "genotypes")
    traits = _finite(phenotypes, "phenotypes", len(dosages))
    given = np.empty((len(dosages), 0)) if covariates is None else covariates
    design = _finite(given, "covariates", len(dosages))
    samples = np.flatnonzero(~np.isnan(design).any(axis=0) & ~np.isnan(traits).all(axis=0))
    if not len(samples):
        raise InputError("No sample has a trait and every covariate. Samples go in rows.")
    traits, design = traits.take(samples, axis=1), design.take(samples, axis=1)

    adjusted = Covariates.of(design, [f"column {row}" for row in range(len(design))])[0]
    dither = Dither.of(seed, samples)
    size = Size(len(samples), len(traits), dosages.shape[1])
    backend = for_scan(choose_backend(device), dosages.dtype.kind == "f", size)
    scanner = Scanner(adjusted, traits.__getitem__, dither, Filters(), backend)
    width = panel_traits(len(samples), len(adjusted.basis), not np.isnan(traits).any())
    built = [
        build_panel(traits[first : first + width], first, adjusted, dither)
        for first in range(0, len(traits), width)
    ]
    panels = [scanner.load(panel) for panel in built if panel is not None]

    host = backend.host
    shape = (dosages.shape[1], len(traits))
    beta, se, t, neg_log10_p = (np.full(shape, np.nan) for _ in range(4))
    results = ArrayResults(beta, se, t, neg_log10_p, np.full(shape, METHODS[0], object))
    height = backend.block_variants(len(samples), dosages.dtype.kind == "f")
    for first in range(0, shape[0], height):
        variants = slice(first, first + height)
        block = encode_dosages(
            dosages[samples, variants].T, "genotypes", np.arange(shape[0])[variants]
        )
        for loaded, tests in zip(panels, scanner.test(block, panels, first == 0), strict=True):
            panel = loaded.operands.panel
            stored = {name: host(rows).T for name, rows in tests.by_test.items()}
            stored["genotype_ss"] = host(tests.by_pattern["genotype_ss"])[panel.pattern].T
            found = with_effects(stored | {"scale": panel.scale, "df": panel.df[panel.pattern]})
            if "se" in stored:
                found["method"] = np.array(METHODS, object)[method_numbers(stored)]
            for name, values in found.items():
                getattr(results, name)[variants, panel.traits] = values
    return results


def _matrix(values: ArrayLike, name: str) -> np.ndarray:
    try:
        array = np.asarray(values)
        if array.dtype.kind not in "iuf":
            array = array.astype(np.float64)
        if isinstance(values, np.ma.MaskedArray):
            array = np.where(values.mask, np.nan, array)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold numbers, with NaN for missing ones: {error}") from None
    if array.ndim not in (1, 2):
        raise InputError(f"{name} has shape {array.shape}. Give a matrix with samples in rows.")
    return array[:, None] if array.ndim == 1 else array


def _finite(values: ArrayLike, name: str, samples: int) -> np.ndarray:
    """As float64, one column of the user's a row."""
    array = _matrix(values, name)
    if len(array) != samples:
        raise InputError(
            f"{name} has {len(array)} rows but genotypes has {samples}. Samples go in rows."
        )
    if np.isinf(array).any():
        row, column = np.argwhere(np.isinf(array))[0]
        raise InputError(f"{name}[{row}, {column}] is infinite. Use NaN for a missing value.")
    return np.asarray(array.T, np.float64)
