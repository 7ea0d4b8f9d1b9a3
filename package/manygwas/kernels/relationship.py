"""The relationship matrix K = Z Z' / M, applied from packed calls or held dense.

Work is cut into pieces of a fixed shape, each with one writer, so the number of workers changes
no bit.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Protocol, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from manygwas.kernels.packed import calls_of_bytes

WHOLE = -1  # in place of a chromosome's number: none is left out
ROUGH = 0.02  # the relative error that a rough product may have
Workers = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]  # as `map`


class Relationship(Protocol):
    def times(self, vectors: Tensor, left_out: Tensor, rough: Tensor | None = None) -> Tensor:
        """Each row times the K that lacks that row's chromosome. A `rough` one may be off."""

    @property
    def diagonal(self) -> Tensor:
        """Of the whole K."""


@dataclass(frozen=True)
class Streamed:
    """Decodes a tile at a time, so it needs little more memory than the calls take."""

    calls: Tensor  # (variants, bytes) as in a .bed; may stay on the host
    samples: int
    frequency: Tensor  # by variant, on the device
    chromosome: Tensor
    workers: Workers = map

    def __getitem__(self, variants: slice) -> Self:
        names = "calls", "frequency", "chromosome"
        return replace(self, **{name: getattr(self, name)[variants] for name in names})

    def times(self, vectors: Tensor, left_out: Tensor, rough: Tensor | None = None) -> Tensor:
        effects = self.over_samples(vectors, rough)[0]
        effects.masked_fill_(self.chromosome == left_out[:, None], 0)
        sums = self.over_variants(effects, rough)[0].to(vectors.dtype)
        return sums.div_(self.kept(left_out)[:, None])

    def loadings(self, vectors: Tensor) -> Tensor:
        """Each row times Z."""
        return self.over_samples(vectors)[0]

    def over_samples(self, vectors: Tensor, rough: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Each row times Z, and the row as it was rounded for that."""
        padded = pad(vectors.float(), (0, -self.samples % 4))
        sums = self.workers(partial(self._over_samples, padded), self._tiles[0])
        return torch.cat(list(sums), 1).mul_(self._scale), padded[:, : self.samples]

    def over_variants(self, effects: Tensor, rough: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Each row times Z', and the row as it was rounded for that."""
        (rows, columns), scaled = self._tiles, effects.float() * self._scale

        def spread(samples: slice) -> Tensor:
            return sum(scaled[:, v] @ self._centred(v, samples) for v in rows)  # type: ignore[return-value]

        return torch.cat(list(self.workers(spread, columns)), 1)[:, : self.samples], effects

    @cached_property
    def diagonal(self) -> Tensor:
        rows, columns = self._tiles

        def squares(samples: slice) -> Tensor:
            return sum(self._precision[v] @ self._centred(v, samples).square_() for v in rows)  # type: ignore[return-value]

        total = torch.cat(list(self.workers(squares, columns)))[: self.samples]
        return total.double() / len(self.calls)

    def kept(self, left_out: Tensor) -> Tensor:
        """How many variants each K has."""
        sizes = pad(torch.bincount(self.chromosome), (0, 1))
        return len(self.calls) - sizes[left_out]

    def standardised(self, variants: slice | Tensor) -> Tensor:
        """Some columns of Z, as rows."""
        centred = self._centred(variants, slice(0, self.samples + 3))[:, : self.samples]
        return centred.mul_(self._scale[variants, None])

    def gram(self, variants: Tensor) -> Tensor:
        """Z Z' over some variants."""
        size, height = self.samples, 512 if variants.is_cpu else 8192
        total = self._precision.new_zeros(size, size)
        strips = [slice(top, min(size, top + height)) for top in range(0, size, height)]
        for run in variants.split(1024):
            z = self.standardised(run)

            def add(strip: slice, z: Tensor = z) -> None:
                total[strip, : strip.stop].addmm_(z[:, strip].T, z[:, : strip.stop])

            list(self.workers(add, reversed(strips)))
        for strip in strips:
            total[: strip.start, strip] = total[strip, : strip.start].T
        return total

    def _over_samples(self, padded: Tensor, variants: slice) -> Tensor:
        total = padded.new_zeros(len(padded), len(self.frequency[variants]))
        for samples in self._tiles[1]:
            total.addmm_(padded[:, samples], self._centred(variants, samples).T)
        return total

    def _centred(self, variants: slice | Tensor, samples: slice) -> Tensor:
        """Copies less their mean, and 0 for a missing call."""
        chosen = variants.to(self.calls.device) if isinstance(variants, Tensor) else variants
        packed = self.calls[:, samples.start // 4 : samples.stop // 4][chosen]
        places = packed.to(self.frequency.device).long()
        copies = self._fours.expand(len(places), -1).gather(1, places).view(torch.float32)
        return copies.sub_(2 * self.frequency[variants, None]).nan_to_num_(0.0)

    @cached_property
    def _fours(self) -> Tensor:
        """Each byte's four calls as one 16-byte element, which one gather moves."""
        calls = calls_of_bytes(self.frequency.device).float()
        return calls.masked_fill_(calls < 0, torch.nan).view(torch.complex128)[:, 0]

    @cached_property
    def _precision(self) -> Tensor:
        return 1 / (2 * self.frequency * (1 - self.frequency))

    @cached_property
    def _scale(self) -> Tensor:
        return self._precision.sqrt()

    @cached_property
    def _tiles(self) -> tuple[list[slice], list[slice]]:
        height, width = (256, 512) if self.frequency.is_cpu else (4096, 32768)
        rows = [slice(top, top + height) for top in range(0, len(self.calls), height)]
        return rows, [slice(left, left + width) for left in range(0, self.samples, width)]


class Dense:
    """Holds the K that was last used, so give it one chromosome at a time."""

    def __init__(self, matrix: Callable[[int], Tensor], workers: Workers = map) -> None:
        self._matrix, self._workers = matrix, workers
        self._held: dict[int, Tensor] = {}

    @staticmethod
    def of(streamed: Streamed) -> "Dense":
        chromosome = streamed.chromosome
        total = streamed.gram(torch.arange(len(chromosome), device=chromosome.device))

        def matrix(left_out: int) -> Tensor:
            own = (chromosome == left_out).nonzero()[:, 0]
            return streamed.gram(own).sub_(total).div_(len(own) - len(chromosome))

        return Dense(matrix, streamed.workers)

    def matrix(self, left_out: int) -> Tensor:
        if left_out not in self._held:
            self._held.clear()
            self._held[left_out] = self._matrix(left_out)
        return self._held[left_out]

    def times(self, vectors: Tensor, left_out: Tensor, rough: Tensor | None = None) -> Tensor:
        [chromosome] = left_out.unique().tolist()
        matrix = self.matrix(chromosome)
        narrow, strips = vectors.to(matrix.dtype), matrix.split(1024 if matrix.is_cpu else 2**20)
        return torch.cat(list(self._workers(lambda k: narrow @ k.T, strips)), 1).to(vectors.dtype)

    @cached_property
    def diagonal(self) -> Tensor:
        return self.matrix(WHOLE).diagonal().to(torch.float64, copy=True)
