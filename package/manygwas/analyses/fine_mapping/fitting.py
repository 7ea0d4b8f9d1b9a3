"""Fitting a region's traits in batches, and reading credible sets off each fit."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from manygwas.analyses.fine_mapping.calls import Calls
from manygwas.analyses.fine_mapping.config import FineMapping
from manygwas.analyses.fine_mapping.linkage import (
    Matrix,
    Pattern,
    RegionLd,
    cohort_sums,
    wants_matrix,
)
from manygwas.analyses.fine_mapping.logistic import linearised
from manygwas.analyses.fine_mapping.signals import LEAST_SQUARES, LOGISTIC, Signal, Tester
from manygwas.analyses.fine_mapping.tables import EXHAUSTED, OK, UNFINISHED
from manygwas.compute.panel import panel_traits
from manygwas.compute.projection import Projection
from manygwas.kernels import susie

BATCH_CELLS, BATCH_VALUES = 2**23, 2**23  # effects x traits x variants, and traits x samples
TIED = 1e-9  # probabilities that differ by less than this share differ by rounding alone


@dataclass(frozen=True)
class CredibleSet:
    members: np.ndarray  # the likeliest first
    purity: float
    log_bf: float
    z: np.ndarray  # by variant, given the trait's other effects
    # For colocalisation: each variant's share of the sum of Bayes factors, and the log of that sum.
    weights: np.ndarray
    log_total: float


@dataclass(frozen=True)
class Fitted:
    signal: Signal
    status: str
    samples: int
    sweeps: int
    noise: float | None = None
    pip: np.ndarray = field(default_factory=lambda: np.zeros(0))
    sets: list[CredibleSet] = field(default_factory=list)  # the strongest first
    r2: np.ndarray | None = None  # with the best test's variant, for the region's strongest trait


def fit_region(
    calls: Calls, signals: Sequence[Signal], tester: Tester, settings: FineMapping, inside: int
) -> Iterator[Fitted]:
    """The results are of the first variants, which are those `inside` the region."""
    strongest = max(signals, key=lambda one: one.neg_log10_p or 0)
    for linkage, batch in _batches(calls, signals, tester, settings.effects):
        if batch[0].method == LOGISTIC:
            linkage, traits = _logistic_traits(linkage, batch, tester, settings.effects)
        else:
            traits = _traits(linkage, batch, tester)
        fit = susie.fit(traits, linkage.times, settings.effects, settings.max_sweeps)
        for place, signal in enumerate(batch):
            found = _read_off(fit, place, signal.only(slice(inside)), linkage, settings)
            if signal is strongest and found.status == OK:
                found = replace(found, r2=_r2_with_best(found.signal, place, linkage))
            yield found
        del linkage, traits, fit  # before the next are made


def _batches(
    calls: Calls, signals: Sequence[Signal], tester: Tester, effects: int
) -> Iterator[tuple[RegionLd, list[Signal]]]:
    def present(signal: Signal) -> np.ndarray:
        return ~np.isnan(tester.cohort.read_residuals(np.array([signal.trait]))[0])

    def projection(signal: Signal) -> Projection:
        return tester.projection(signal, present(signal))

    groups, backend, basis = defaultdict(list), tester.backend, tester.covariates.basis
    has_gaps = np.isnan(tester.covariates.design).any()  # which the models fill in otherwise
    for one in signals:
        kind = has_gaps and one.method == LEAST_SQUARES, one.method == LOGISTIC
        groups[np.packbits(present(one)).tobytes(), kind].append(one)
    whole, unit = cohort_sums(calls, basis, backend), next(iter(calls))[1].unit
    size = max(1, min(BATCH_CELLS // (effects * calls.variants), BATCH_VALUES // calls.samples))
    others, weighted = list[tuple[int, Signal]](), list[tuple[int, Signal]]()
    for number, own in enumerate(groups.values()):
        if own[0].method == LOGISTIC:
            weighted += [(number, one) for one in own]
        elif wants_matrix(calls.variants, calls.samples, len(own), len(groups), unit):
            matrix = Matrix(calls, backend, projection(own[0]), whole, size)
            yield from ((matrix, own[top : top + size]) for top in range(0, len(own), size))
            del matrix
        else:
            others += [(number, one) for one in own]
    if len(groups) > 1 or weighted:  # each may bring a basis of its own
        size = min(size, max(1, panel_traits(calls.samples, len(basis), complete=False) // 4))
    batches = (one[n : n + size] for one in (others, weighted) for n in range(0, len(one), size))
    for batch in batches:
        patterns = {
            n: Pattern.of(calls, projection(one), backend, whole) for n, one in dict(batch).items()
        }
        yield RegionLd(calls, backend, [patterns[n] for n, _ in batch]), [one for _, one in batch]


def _traits(linkage: RegionLd, batch: Sequence[Signal], tester: Tester) -> susie.Traits:
    """Each has a variance of 1, and as many samples as its covariates leave it."""
    tensor, patterns = tester.backend.tensor, linkage.patterns[: len(batch)]
    df = tensor(np.array([[float(one.projection.df)] for one in patterns]))
    t = tensor(np.array([one.t for one in batch], float))
    tested = t.isfinite() & torch.stack([one.scale > 0 for one in patterns])
    if any(one.plain is not None for one in batch):
        t = tensor(np.array([one.t if one.plain is None else one.plain for one in batch], float))
    r, is_exact = t / (t * t + df).sqrt(), np.array([one.method == LEAST_SQUARES for one in batch])
    if len(exact := np.flatnonzero(is_exact).tolist()):
        residuals = tester.cohort.read_residuals(np.array([batch[n].trait for n in exact]))
        np.copyto(residuals, 0, where=np.isnan(residuals))
        residuals /= np.sqrt(np.einsum("ij,ij->i", residuals, residuals))[:, None]
        r[exact] = linkage.correlations(residuals, exact)
    penalty = torch.zeros_like(r)
    for place, one in enumerate(batch):
        if one.penalty is not None:
            penalty[place] = tensor(one.penalty)
    cross, length = torch.where(tested, r * (df + 1), 0), df[:, 0] + 1
    return susie.Traits(
        cross, length, length + 1, tensor(is_exact), susie.even_prior(tested), penalty
    )


def _logistic_traits(
    linkage: RegionLd, batch: Sequence[Signal], tester: Tester, effects: int
) -> tuple[RegionLd, susie.Traits]:
    calls, backend, found = linkage.calls, linkage.backend, []
    for pattern, one in zip(linkage.patterns, batch, strict=True):
        tested = np.isfinite(np.asarray(one.t))
        found.append(linearised(calls, backend, pattern, tested, tester.outcomes(one), effects))
    z = backend.tensor(np.array([one.z for one in found]))
    penalty, prior = np.array([one.penalty for one in found]), susie.even_prior(z.isfinite())
    # Only a scale, since the variance is known. It leaves room for whatever the effects explain.
    length = calls.samples + 10 * effects * z.nan_to_num_().square().amax(1)
    cross, is_exact = z * length.sqrt()[:, None], torch.zeros_like(length, dtype=torch.bool)
    traits = susie.Traits(cross, length, length + 1, is_exact, prior, backend.tensor(penalty))
    return RegionLd(calls, backend, [one.pattern for one in found]), traits


def _read_off(
    fit: susie.Fit, place: int, signal: Signal, linkage: RegionLd, settings: FineMapping
) -> Fitted:
    sweeps, host = int(fit.sweeps[place]), linkage.backend.host
    samples = linkage.patterns[place].projection.samples
    if not fit.converged[place]:
        return Fitted(signal, EXHAUSTED if fit.exhausted[place] else UNFINISHED, samples, sweeps)
    effects, factors, alpha = fit.live(place)
    factors.masked_fill_(fit.traits.log_prior[place].isinf(), -torch.inf)
    sets, seen, inside = [], set(), len(np.asarray(signal.t))
    for effect, own, shares in zip(effects.tolist(), factors, host(alpha), strict=True):
        members = credible_set(shares, settings.coverage)
        if (key := np.sort(members).tobytes()) in seen or members.max() >= inside:
            continue
        seen.add(key)
        if (purity := linkage.purity(place, members, settings.min_purity)) >= settings.min_purity:
            own, scores = own[:inside], fit.z[effect, place, :inside]
            z, weights = (host(one.float()) for one in (scores, own.softmax(0)))
            log_bf, total = float(fit.log_bf[effect, place]), float(own.logsumexp(0))
            sets.append(CredibleSet(members, purity, log_bf, z, weights, total))
    sets.sort(key=lambda one: -one.log_bf)
    pip = host((1 - (1 - alpha[:, :inside]).prod(0)).float())
    return Fitted(signal, OK, samples, sweeps, float(fit.noise[place]), pip, sets)


def _r2_with_best(signal: Signal, place: int, linkage: RegionLd) -> np.ndarray:
    t, lead, backend = np.asarray(signal.t), np.zeros((1, linkage.calls.variants)), linkage.backend
    lead[0, np.nanargmax(np.abs(t))] = 1
    [r] = backend.host(linkage.times(backend.tensor(lead), backend.tensor(np.array([place]))))
    # Some variants only other traits have.
    return np.where(np.isnan(t), np.nan, np.square(r[: len(t)]).clip(max=1))


def credible_set(alpha: np.ndarray, coverage: float) -> np.ndarray:
    """The fewest variants that hold so much. Of those in perfect LD, the earlier go first."""
    order = np.argsort(-alpha)
    ranked = alpha[order]
    ties = np.cumsum(np.r_[False, ranked[1:] < ranked[:-1] * (1 - TIED)])
    size = np.searchsorted(ranked.cumsum(), coverage) + 1
    reach = np.searchsorted(ties, ties[:size][-1], "right")
    return order[np.lexsort((order[:reach], ties[:reach]))][:size]
