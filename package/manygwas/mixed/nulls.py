"""The job that fits one block's null models. It resumes after its last whole step."""

import logging
import time
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from manygwas.errors import AccuracyError, InputError
from manygwas.files import atomic
from manygwas.kernels.relationship import WHOLE, Dense, Relationship, Streamed, Workers
from manygwas.kernels.solver import Space
from manygwas.layout import Layout
from manygwas.mixed import pql, reml
from manygwas.mixed.estimates import estimates
from manygwas.mixed.fitting import Fit, linear_fits, logistic_fits
from manygwas.mixed.plan import holds_dense, probe_count, solved_together
from manygwas.mixed.relationship import streamed, workers
from manygwas.mixed.stored import StoredNull, StoredRelationship, fit_name
from manygwas.progress import Progress
from manygwas.provenance import peak_memory_mb
from manygwas.receipts import Record, read_record, receipt, write_record
from manygwas.scan.backend import Backend, choose_backend
from manygwas.scan.devices import claim_device
from manygwas.scan.panel import Dither, Panel, PanelBuilder, uniform
from manygwas.scan.plan import Plan
from manygwas.scan.prepared import PreparedCohort, start_matrix

logger = logging.getLogger(__name__)

# Samples per variant of K. A fit that wrongly trusts all of K's noise inflates tests by this share.
MAX_NOISE = 0.05


def fit_null(
    layout: Layout, name: str, device: str, threads: int, scheduled_gpu: bool = False
) -> None:
    plan, started = Plan.load(layout), time.monotonic()
    with claim_device(device if plan.is_mixed else "cpu", scheduled_gpu) as claimed:
        backend = choose_backend(claimed)
        with workers(1 if backend.is_gpu else threads) as pool, backend.stream():
            job = NullJob(layout, plan, name, backend, pool)
            manifest = job.run()
    manifest |= {"seconds": round(time.monotonic() - started, 3), "peak_mb": peak_memory_mb()}
    write_record(layout.null_manifest(name), manifest)


class NullJob:
    def __init__(
        self, layout: Layout, plan: Plan, name: str, backend: Backend, pool: Workers
    ) -> None:
        self.layout, self.plan, self.backend, self.pool = layout, plan, backend, pool
        self.block = next(block for block in plan.nulls if block.name == name)
        self.stored, self.is_binary = StoredNull(layout, self.block), self.block.kind == "binary"
        self.matrices = StoredRelationship(layout, self.block.cohort)
        self.about = self.matrices.about() if plan.is_mixed else {}
        self.cohort = PreparedCohort(layout.cohort(self.block.cohort))
        self.traits = Panel.load(self.cohort.panel(self.block.panel)).traits
        self.positions, self.covariates = self.cohort.positions(), self.cohort.covariates().filled
        self.samples = len(self.positions)

    def run(self) -> Record:
        """Gives the manifest."""
        self._remove_foreign_steps()
        wanted = sorted(set(self.block.fits.values()))
        whole, values = self._variances()
        records: dict[int, Record] = {}
        progress = Progress("chromosomes fitted", len(wanted))
        for group in self._groups(wanted):
            found = {number: self.stored.finished(fit_name(number)) for number in group}
            if not all(found.values()):
                markers = self._markers(group)
                found = {fit.left_out: self._save(fit) for fit in whole(group, markers)}
            records |= {number: record for number, record in found.items() if record}
            progress.advance(len(group))
        files = {name: entry for one in records.values() for name, entry in one["files"].items()}
        fits = {number: record["values"] for number, record in records.items()}
        summary = estimates(self.is_binary, values, fits)
        return {"key": self.block.key, "files": files, **summary}

    def _remove_foreign_steps(self) -> None:
        for path in self.stored.folder.glob("*.json"):
            if (record := read_record(path)) and record["key"] != self.block.key:
                for file in (*(self.layout.root / name for name in record["files"]), path):
                    file.unlink(missing_ok=True)

    def _groups(self, wanted: list[int]) -> Iterator[list[int]]:
        """Decoding streamed calls costs as much as two dozen vectors, so a pass serves more."""
        if WHOLE in wanted:
            yield [WHOLE]
        size = 1 if self._is_dense else max(1, min(256, self._width) // len(self.traits))
        others = [number for number in wanted if number != WHOLE]
        yield from (others[start : start + size] for start in range(0, len(others), size))

    def _variances(self) -> tuple[Callable[[list[int], Tensor], Iterator[Fit]], Record]:
        """What fits the block without some chromosomes, and the estimates by trait."""
        if self.is_binary:
            cases, offsets = self.backend.tensor(np.load(self.cohort.binary(self.block.panel)))
            fits = pql.Logistic.plain(self._space.frame, cases, offsets)
            fits, values = self._search(fits) if self.plan.is_mixed else (fits, {})
            return partial(logistic_fits, self._space, fits, axes=self._axes), values
        traits = self.backend.tensor(self.cohort.read_residuals(self.traits))
        if not (record := self.stored.finished("variances")):
            shares = self._shares(traits)
            values = {"genetic": shares.tolist(), "sound": self._are_sound(traits, shares).tolist()}
            values |= self._diagonals(traits)
            record = self._commit("variances", [], values)
        shares = self.backend.tensor(np.array(record["values"]["genetic"]))
        return partial(linear_fits, self._space, traits, shares, axes=self._axes), record["values"]

    def _shares(self, traits: Tensor) -> Tensor:
        shares = traits.new_empty(len(traits))
        exact = ~traits.isnan().any(1) & self.about["exact"]
        if exact.any():
            paths = self.matrices.eigenvalues(WHOLE), self.matrices.eigenvectors(WHOLE)
            values, vectors = (self.backend.tensor(np.load(path)).double() for path in paths)
            shares[exact] = reml.exact_shares(values, vectors, traits[exact])
        if not exact.all():
            shares[~exact] = reml.genetic_shares(self._space, traits[~exact], self._probes)
        return shares

    def _are_sound(self, traits: Tensor, shares: Tensor) -> Tensor:
        """In a small cohort, chance alone takes some fits to the upper bound, and does no harm."""
        sound = shares < reml.MAX_SHARE
        few = (~traits.isnan()).sum(1) <= MAX_NOISE * self.about["variants"]
        if len(rows := (few & ~sound).nonzero()[:, 0]):
            sound[rows] = ~reml.demand_the_bound(self._space, traits[rows], self._probes)
        return sound

    def _search(self, plain: pql.Logistic) -> tuple[pql.Logistic, Record]:
        path = self.stored.folder / "search.pt"
        if record := self.stored.finished("variances"):
            state = torch.load(path, self.backend.device)
            search, done = pql.Search(pql.Logistic(**state.pop("fits")), **state), record["rounds"]
        else:
            search, done = pql.Search.start(self._space, plain), 0
        while search.going.any() and done < pql.MAX_ROUNDS:
            search, done = search.advanced(self._space, self._probes), done + 1
            with atomic(path) as private, private.open("wb") as stream:
                torch.save(vars(search) | {"fits": vars(search.fits)}, stream)
            values = {"genetic": search.fits.variance.tolist(), "settled": (~search.going).tolist()}
            values |= self._diagonals(plain.cases)
            record = self._commit("variances", [path], values, rounds=done)
            logger.info(f"round {done}: {int(search.going.sum()):,} traits go on")
        assert record
        return search.fits, record["values"]

    def _diagonals(self, traits: Tensor) -> Record:
        """The mean of K's diagonal on each trait's samples, which is 2 among inbred lines."""
        assert self._space.relationship
        present = (~traits.isnan()).double()
        return {"diagonal": (present @ self._space.relationship.diagonal / present.sum(1)).tolist()}

    def _save(self, fit: Fit) -> Record:
        values = {name: column.tolist() for name, column in fit.values.items()}
        scores = self.backend.host(fit.scores).copy()
        builder = PanelBuilder(self.covariates, self._dither, fine=self.is_binary)
        builder.add(scores, 0, handful=-1)
        if (panel := builder.finish()) is None or len(panel.traits) < len(scores):
            raise AccuracyError(
                f"A null model of {self.block.name} leaves its trait no variance. Look for a "
                "trait that the covariates all but decide, and leave it out."
            )
        with (
            atomic(saved := self.stored.panel(fit.left_out)) as private,
            private.open("wb") as stream,
        ):
            panel.save(stream)
        arrays = {self.stored.scores(fit.left_out): scores}
        if fit.risks is not None:
            arrays[self.stored.risks(fit.left_out)] = self.backend.host(fit.risks)
        for path, rows in arrays.items():
            with atomic(path) as private, private.open("wb") as stream:
                start_matrix(stream, self.samples, len(rows))
                stream.write(np.ascontiguousarray(rows).data)
        return self._commit(fit_name(fit.left_out), [saved, *arrays], values)

    def _commit(self, step: str, files: list[Path], values: Record, **more: Any) -> Record:
        if not self.layout.plan.exists() or all(
            block.key != self.block.key for block in Plan.load(self.layout).nulls
        ):
            raise InputError(
                f"{self.layout.root} was planned again while {self.block.name} was being fitted, "
                "so it stopped. Run again."
            )
        record = {"key": self.block.key, "files": receipt(self.layout.root, files)}
        write_record(self.stored.record(step), record := record | {"values": values, **more})
        return record

    def _markers(self, group: list[int]) -> Tensor:
        if self.about.get("exact", True):
            return self._space.frame.new_zeros(len(group), 0, self.samples)
        markers = np.stack([np.load(self.matrices.markers(number)) for number in group])
        return self.backend.tensor(markers).flatten(1, 2)

    @cached_property
    def _axes(self) -> Tensor | None:
        if self.about.get("exact", True) or not len(axes := np.load(self.matrices.axes)):
            return None
        return self.backend.tensor(axes)

    @cached_property
    def _dither(self) -> Dither:
        return Dither.of(self.plan.seed, self.positions)

    @cached_property
    def _probes(self) -> Tensor:
        """A sample's signs follow its place in the genotype file, as its dither does."""
        count = probe_count(self.samples)
        if count == self.samples:
            return self.backend.tensor(np.eye(count) * count**0.5)
        size = int(self.positions.max()) + 1
        draws = [uniform(self.plan.seed, 2 + n, size)[self.positions] for n in range(count)]
        return self.backend.tensor(np.where(np.array(draws) < 0.5, np.int8(-1), np.int8(1)))

    @cached_property
    def _streamed(self) -> Streamed:
        return streamed(self.matrices, self.samples, self.backend.device, self.pool)

    @cached_property
    def _is_dense(self) -> bool:
        return not self.about or holds_dense(self.about, self.samples, len(self.traits))

    @cached_property
    def _width(self) -> int:
        return solved_together(self.samples, 0 if self._is_dense else self.about["variants"])

    @cached_property
    def _space(self) -> Space:
        relationship: Relationship | None = None
        if self.about and self.about["exact"]:
            load, matrices = self.backend.tensor, self.matrices
            relationship = Dense(lambda number: load(np.load(matrices.matrix(number))), self.pool)
        elif self.about:
            relationship = Dense.of(self._streamed) if self._is_dense else self._streamed
        return Space(self.backend.tensor(self.covariates.frame), relationship, self._width)
