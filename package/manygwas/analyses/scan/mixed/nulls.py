"""Fitting one panel's null models, with a part for each round and each chromosome."""

import logging
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from manygwas.analyses.prepare.relationship import streamed, workers
from manygwas.analyses.prepare.stored_matrix import StoredRelationship
from manygwas.analyses.scan.layout import ScanLayout
from manygwas.analyses.scan.mixed.estimates import estimates
from manygwas.analyses.scan.mixed.exact import exact_shares
from manygwas.analyses.scan.mixed.fitting import Fit, Linear, linear_fits, logistic_fits
from manygwas.analyses.scan.mixed.plan import holds_dense, probe_count, solved_together
from manygwas.analyses.scan.mixed.stored import Estimates, StoredNull
from manygwas.analyses.scan.plan import NullTask, Plan
from manygwas.cohort import pql, reml
from manygwas.cohort.by_family import family_fits
from manygwas.cohort.sparse_matrix import SparseMatrix
from manygwas.compute.backend import Backend
from manygwas.compute.panel import Dither, Panel, PanelBuilder, uniform
from manygwas.errors import AccuracyError
from manygwas.kernels.families import Families
from manygwas.kernels.relationship import WHOLE, Dense, Relationship, Workers
from manygwas.kernels.solver import Space
from manygwas.steps.job import Job
from manygwas.system.progress import Progress

logger = logging.getLogger(__name__)

Values = dict[str, Any]  # what a part of the fit found, most of it by trait
# Samples per variant of K. A fit that wrongly trusts all of K's noise inflates tests by this share.
MAX_NOISE = 0.05


def fit_null(job: Job[ScanLayout]) -> Estimates:
    backend = job.worker.backend
    with workers(1 if backend.is_gpu else job.threads) as pool, backend.stream():
        return NullJob(job, backend, pool).run()


class NullJob:
    def __init__(self, job: Job[ScanLayout], backend: Backend, pool: Workers) -> None:
        self.job, self.backend, self.pool, layout = job, backend, pool, job.layout
        self.task, self.seed = job.spec(NullTask), job.config.seed
        self.is_binary = self.task.kind == "binary"
        self._panel_key = Plan.load(layout).cohorts[self.task.cohort].keys[self.task.panel]
        self.matrices = StoredRelationship(layout, self.task.cohort)
        self.about = self.matrices.about() if job.config.is_mixed else None
        self.cohort = layout.cohort(self.task.cohort)
        self.traits = Panel.load(self.cohort.panel(self.task.panel)).traits
        self.positions, self.covariates = self.cohort.positions(), self.cohort.covariates().filled
        self.samples, self.dither = len(self.positions), Dither.of(self.seed, self.positions)

    def run(self) -> Estimates:
        if not self.is_binary and (families := self._families):
            values = self.job.part(self._key(WHOLE), partial(self._by_family, families))
            return estimates(False, values, {WHOLE: values})
        wanted = sorted(set(self.about.fits.values())) if self.about else [WHOLE]
        whole, values = self._variances()
        fits, progress = dict[int, Values](), Progress("chromosomes fitted", len(wanted))
        for group in self._groups(wanted):
            found = {number: self.job.finished(self._key(number)) for number in group}
            for fit in () if all(found.values()) else whole(group, self._markers(group)):
                key = self._key(fit.left_out)
                found[fit.left_out] = self.job.make(key, partial(self._save, fit))
            fits |= {number: record.result for number, record in found.items() if record}
            progress.advance(len(group))
        return estimates(self.is_binary, values, fits)

    def _key(self, part: object) -> str:
        """Only the fit with the whole K takes the task's own key, which X can change."""
        return f"{self.job.key if part == WHOLE else self._panel_key}-{part}"

    def _by_family(self, families: Families, out: ScanLayout) -> Values:
        traits = self.backend.tensor(self.cohort.read_residuals(self.traits))
        scores, values = family_fits(families, self._space.frame, traits, self._markers([WHOLE])[0])
        return self._save(Fit(WHOLE, scores, None, values), out) | self._diagonals(traits)

    def _groups(self, wanted: list[int]) -> Iterator[list[int]]:
        """Reading streamed calls costs as much as several vectors, so a pass serves more."""
        if WHOLE in wanted:
            yield [WHOLE]
        size = 1 if self._is_dense else max(1, min(256, self._width) // len(self.traits))
        others = [number for number in wanted if number != WHOLE]
        yield from (others[start : start + size] for start in range(0, len(others), size))

    def _variances(self) -> tuple[Callable[[list[int], Tensor], Iterator[Fit]], Values]:
        """What fits the panel without some chromosomes, and the estimates by trait."""
        if self.is_binary:
            cases, offsets = self.backend.tensor(np.load(self.cohort.binary(self.task.panel)))
            fits = pql.Logistic.plain(self._space.frame, cases, offsets)
            fits, values = self._search(fits) if self.about else (fits, {})
            return partial(logistic_fits, self._space, fits, axes=self._axes), values
        traits = self.backend.tensor(self.cohort.read_residuals(self.traits))

        def variances(out: ScanLayout) -> Values:
            shares, sound = self._shares(traits)
            return {"genetic": shares.tolist(), "sound": sound.tolist()} | self._diagonals(traits)

        values = self.job.part(self._key("variances"), variances)
        shares = self.backend.tensor(np.array(values["genetic"]))
        return partial(linear_fits, Linear(self._space, traits, shares), axes=self._axes), values

    def _shares(self, traits: Tensor) -> tuple[Tensor, Tensor]:
        """Also gives which are sound. In a small cohort, chance alone takes some fits to the upper
        bound, and does no harm."""
        about = self.matrices.about()
        few = (~traits.isnan()).sum(1) <= MAX_NOISE * about.variants
        few |= about.kind != "dense"  # the check for inflation has seen to such a matrix's noise
        if about.exact:
            shares, demands = exact_shares(self.matrices, self.covariates, traits, self.backend)
            return shares, (shares < reml.MAX_SHARE) | (few & ~demands)
        shares = reml.genetic_shares(self._space, traits, self._probes)
        sound = shares < reml.MAX_SHARE
        if len(rows := (few & ~sound).nonzero()[:, 0]):
            sound[rows] = ~reml.demand_the_bound(self._space, traits[rows], self._probes)
        return shares, sound

    def _search(self, plain: pql.Logistic) -> tuple[pql.Logistic, Values]:
        def save(out: ScanLayout) -> Values:
            (folder := StoredNull(out, self.task).folder).mkdir(parents=True)
            torch.save(vars(search) | {"fits": vars(search.fits)}, folder / "search.pt")
            values = {"genetic": search.fits.variance.tolist(), "settled": (~search.going).tolist()}
            return values | self._diagonals(plain.cases) | {"rounds": done}

        if record := self.job.finished(key := self._key("variances")):
            path = StoredNull(self.job.layout, self.task).folder / "search.pt"
            state, done = torch.load(path, self.backend.device), record.result["rounds"]
            search = pql.Search(pql.Logistic(**state.pop("fits")), **state)
        else:
            search, done = pql.Search.start(self._space, plain), 0
        while search.going.any() and done < pql.MAX_ROUNDS:
            search, done = search.advanced(self._space, self._probes), done + 1
            record = self.job.make(key, save)
            logger.info(f"round {done}: {int(search.going.sum()):,} traits go on")
        assert record
        return search.fits, record.result

    def _diagonals(self, traits: Tensor) -> Values:
        """The mean of K's diagonal on each trait's samples, which is 2 among inbred lines."""
        assert self._space.relationship
        present = (~traits.isnan()).double()
        return {"diagonal": (present @ self._space.relationship.diagonal / present.sum(1)).tolist()}

    def _save(self, fit: Fit, out: ScanLayout) -> Values:
        values = {name: column.tolist() for name, column in fit.values.items()}
        scores = self.backend.host(fit.scores).copy()
        builder = PanelBuilder(self.covariates, self.dither, fine=self.is_binary)
        builder.add(scores, 0, handful=-1)
        if (panel := builder.finish()) is None or len(panel.traits) < len(scores):
            raise AccuracyError(
                f"A null model of {self.task.name} leaves its trait no variance. Look for a "
                "trait that the covariates all but decide, and leave it out."
            )
        (stored := StoredNull(out, self.task)).folder.mkdir(parents=True)
        panel.save(stored.panel(fit.left_out))
        arrays = {stored.scores(fit.left_out): scores}
        if fit.risks is not None:
            arrays[stored.risks(fit.left_out)] = risks = self.backend.host(fit.risks)
            values |= {"gain": self._gains(risks)} if self.about else {}
        for path, rows in arrays.items():
            with path.open("wb") as stream:
                np.save(stream, np.ascontiguousarray(rows).T)
        return values

    def _gains(self, risks: np.ndarray) -> list[float]:
        """By trait, the w0 / w^2 of store/gains.py."""
        cases, offsets = np.load(self.cohort.binary(self.task.panel))
        both = torch.from_numpy(offsets).sigmoid().numpy(), risks
        plain, mixed = (np.mean(one * (1 - one), 1, where=~np.isnan(cases)) for one in both)
        return (plain / mixed**2).tolist()

    def _markers(self, group: list[int]) -> Tensor:
        if not self.about or self.about.exact:
            return self._space.frame.new_zeros(len(group), 0, self.samples)
        markers = np.stack([np.load(self.matrices.markers(number)) for number in group])
        return self.backend.tensor(markers).flatten(1, 2)

    @cached_property
    def _axes(self) -> Tensor | None:
        if not self.about or self.about.exact or not len(axes := np.load(self.matrices.axes)):
            return None
        return self.backend.tensor(axes)

    @cached_property
    def _probes(self) -> Tensor:
        """A sample's signs follow its place in the genotype file, as its dither does."""
        count = probe_count(self.samples)
        if count == self.samples:
            return self.backend.tensor(np.eye(count) * count**0.5)
        size = int(self.positions.max()) + 1
        draws = [uniform(self.seed, 2 + n, size)[self.positions] for n in range(count)]
        return self.backend.tensor(np.where(np.array(draws) < 0.5, np.int8(-1), np.int8(1)))

    @cached_property
    def _is_dense(self) -> bool:
        return not self.about or holds_dense(self.about, self.samples, len(self.traits))

    @cached_property
    def _width(self) -> int:
        variants = 0 if self._is_dense else self.matrices.about().variants
        return solved_together(self.samples, variants)

    @cached_property
    def _families(self) -> Families | None:
        if not self.about or self.about.exact or self.about.kind != "sparse":
            return None
        by_size, load = SparseMatrix.load(self.matrices.sparse).families(), self.backend.tensor
        return Families.of((load(members), load(blocks)) for members, blocks in by_size)

    @cached_property
    def _space(self) -> Space:
        relationship: Relationship | None = self._families
        if self.about and (self.about.exact or self.about.kind == "given"):
            load, matrices = self.backend.tensor, self.matrices
            relationship = Dense(lambda number: load(np.load(matrices.matrix(number))), self.pool)
        elif self.about and self.about.kind == "dense":
            calls = streamed(self.matrices, self.samples, self.backend.device, self.pool)
            relationship = Dense.of(calls) if self._is_dense else calls
        return Space(self.backend.tensor(self.covariates.frame), relationship, self._width)
