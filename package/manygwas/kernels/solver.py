"""Conjugate gradients for many mixed models at once, so that each product with K serves them all.

With D a model's root weights, 0 where its trait is missing, and Π the projection that removes
D X, its system is (noise + genetic A) x = Π v, where A = Π D K D Π. Then P v = D x(D v).
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from manygwas.kernels.relationship import ROUGH, WHOLE, Relationship

MAX_STEPS = 500
FORM_TOLERANCE = 1e-3
# A direction of the covariates with less weight than this is absent from a model.
ABSENT = 1e-11


@dataclass(frozen=True)
class Spectrum:
    """v' f(A) v = sum(weights x f(nodes)) along the last axis."""

    nodes: Tensor
    weights: Tensor

    def __getitem__(self, rows: Tensor | slice | int) -> "Spectrum":
        return Spectrum(self.nodes[rows], self.weights[rows])

    def total(self, function: Callable[[Tensor], Tensor]) -> Tensor:
        return (self.weights * function(self.nodes)).sum(-1)

    def matched(self, rank: Tensor, trace: Tensor) -> "Spectrum":
        """Reweighted so that it sums 1 and A exactly, which removes most of the probes' noise."""
        mass = self.weights.sum(-1, keepdim=True)
        mean = self.total(lambda node: node)[..., None] / mass
        spread = self.total(lambda node: (node - mean).square())[..., None]
        slope = (trace[..., None] - rank[..., None] * mean) / spread.clamp(min=1e-9 * mass)
        factor = rank[..., None] / mass + slope * (self.nodes - mean)
        return Spectrum(self.nodes, self.weights * factor)


@dataclass(frozen=True)
class Space:
    """What a cohort's models share."""

    frame: Tensor  # (1 + covariates, samples), orthonormal
    relationship: Relationship | None  # None for a model without a random effect
    width: int  # how many vectors are solved together

    def systems(
        self, weights: Tensor, noise: Tensor, genetic: Tensor, left_out: Tensor | None = None
    ) -> "Systems":
        grams = torch.stack([(self.frame * row) @ self.frame.T for row in weights])
        shares, directions = torch.linalg.eigh(grams)
        gain = torch.where(shares > ABSENT * shares[:, -1:], shares.rsqrt(), 0)
        if left_out is None:
            left_out = torch.full_like(noise, WHOLE, dtype=torch.int64)
        return Systems(
            self, weights.sqrt(), directions.mT * gain[..., None], noise, genetic, left_out
        )


@dataclass(frozen=True)
class Systems:
    """A row for each model."""

    space: Space
    roots: Tensor  # (models, samples)
    # (models, frame, frame): makes D x frame orthonormal, with rows of 0 to spare
    whitening: Tensor
    noise: Tensor
    genetic: Tensor
    left_out: Tensor

    def __getitem__(self, models: Tensor | slice) -> "Systems":
        return replace(self, **{f.name: getattr(self, f.name)[models] for f in fields(self)[1:]})

    def with_variances(self, noise: Tensor, genetic: Tensor) -> "Systems":
        return replace(self, noise=noise, genetic=genetic)

    @property
    def rank(self) -> Tensor:
        """Of Π."""
        return (self.roots.count_nonzero(1) - self.whitening.any(2).sum(1)).double()

    def fitted(self, vectors: Tensor) -> Tensor:
        """The X a for which D X a is nearest to each row."""
        along = ((vectors * self.roots) @ self.space.frame.T)[..., None]
        return (self.whitening.mT @ (self.whitening @ along))[..., 0] @ self.space.frame

    def project(self, vectors: Tensor) -> Tensor:
        return torch.addcmul(vectors, self.fitted(vectors), self.roots, value=-1)

    def related(self, vectors: Tensor, rough: Tensor | None = None) -> Tensor:
        """K times each row."""
        if (relationship := self.space.relationship) is None:
            return torch.zeros_like(vectors)
        rough = torch.zeros_like(self.left_out, dtype=torch.bool) if rough is None else rough
        runs = (x.split(self.space.width) for x in (vectors, self.left_out, rough))
        return torch.cat([relationship.times(*run) for run in zip(*runs, strict=True)])

    def solve(self, vectors: Tensor, tolerance: float) -> tuple[Tensor, Tensor]:
        """x for one row v of each model, and whether its residual fell to that share of v."""
        runs = [self[run]._iterate(vectors[run], tolerance) for run in self.runs(len(vectors))]
        return torch.cat([run[0] for run in runs]), torch.cat([run[1] for run in runs])

    def spectra(
        self, models: Tensor, vectors: Callable[[slice], Tensor], tolerance: float
    ) -> Spectrum:
        """One for each entry of `models`. `vectors` gives the rows v for a run of those.

        They hold for any ratio of genetic to noise up to the model's own, which must exceed 0.
        A quadratic form's error is about the square of the tolerance.
        """
        runs = self.runs(len(models))
        found = [self[models[run]]._iterate(vectors(run), tolerance)[2] for run in runs]
        most = max(one.nodes.shape[1] for one in found)
        nodes, weights = (
            torch.cat([pad(x, (0, most - x.shape[1])) for x in parts])
            for parts in ([one.nodes for one in found], [one.weights for one in found])
        )
        return Spectrum(nodes, weights)

    def forms_and_traces(
        self, vectors: Tensor, probes: Tensor, traced: Tensor, tolerance: float = FORM_TOLERANCE
    ) -> tuple[Spectrum, Spectrum]:
        """In the same passes: that of each model's row v, and for the `traced` models that of
        tr f(A) with the whole K. The probes have mean square v v' = I."""
        count, numbers = len(vectors), torch.arange(len(probes), device=probes.device)
        models = torch.arange(count, device=probes.device)
        places = torch.cat([models, count + numbers.repeat(len(traced))])
        models = torch.cat([models, traced.repeat_interleave(len(probes))])

        def rows(run: slice) -> Tensor:
            is_own = (own := places[run]) < count
            drawn = probes[own[~is_own] - count] * self.roots[models[run][~is_own]].sign()
            return torch.cat([vectors[own[is_own]], drawn])

        found = self.spectra(models, rows, tolerance)
        nodes, weights = (x[count:].reshape(len(traced), -1) for x in (found.nodes, found.weights))
        whole, chosen = Spectrum(nodes, weights / len(probes)), self[traced]
        return found[:count], whole.matched(chosen.rank, chosen._trace())

    def _trace(self) -> Tensor:
        """Of A, with the whole K."""
        assert self.space.relationship is not None
        size = self.whitening.shape[1]
        trace = self.roots.square() @ self.space.relationship.diagonal
        pairs = torch.arange(len(trace) * size, device=trace.device)
        removed = []
        for run in self.runs(len(pairs)):
            chosen = self[pairs[run] // size]
            rows = self.whitening.flatten(0, 1)[run] @ self.space.frame * chosen.roots.square()
            removed.append((rows * chosen.related(rows)).sum(1))
        return trace - torch.cat(removed).view(-1, size).sum(1)

    def runs(self, count: int) -> Iterator[slice]:
        width = -(-count // -(-count // self.space.width))
        return (slice(top, top + width) for top in range(0, count, width))

    def _image(self, vectors: Tensor, related: Tensor) -> Tensor:
        """(noise + genetic A) v. It overwrites `related`, which is K D v."""
        image = related.mul_(self.roots).mul_(self.genetic[:, None])
        return self.project(image.addcmul_(vectors, self.noise[:, None]))

    def _iterate(self, vectors: Tensor, tolerance: float) -> tuple[Tensor, Tensor, Spectrum]:
        """Each row stops by its own residual. The step sizes give Lanczos's tridiagonal matrix."""
        residual = self.project(self.project(vectors))
        start = residual.square().sum(1)
        solution = torch.zeros_like(residual)
        going = (start > 1e-24 * vectors.square().sum(1)).nonzero()[:, 0]
        models, residual, size = self[going], residual[going], start[going]
        direction, carried = residual.clone(), torch.zeros_like(size)
        # A product's error reaches the solution in proportion to the residual that is left
        # (Simoncini and Szyld 2003), so the last steps need only rough ones.
        goal, weight = start * tolerance**2, self.roots.square().mean(1) * self.genetic / self.noise
        rough = goal / (ROUGH * weight.clamp_(min=1)) ** 2
        diagonal: list[Tensor] = []
        beside: list[Tensor] = []
        while len(going) and len(diagonal) < MAX_STEPS:
            related = models.related(direction * models.roots, size <= rough[going])
            image = models._image(direction, related)
            step = size / torch.linalg.vecdot(direction, image)
            solution.index_add_(0, going, direction * step[:, None])
            residual.addcmul_(image, step[:, None], value=-1)
            shrink = torch.linalg.vecdot(residual, residual) / size
            size = size * shrink
            # Two steps at least, or a spectrum would have no width.
            unfinished = size > (goal if diagonal else start * 1e-20)[going]
            diagonal.append(self.noise.index_copy(0, going, 1 / step + carried))
            beside.append(
                torch.zeros_like(start).index_copy(0, going, unfinished * shrink.sqrt() / step)
            )
            direction, carried = direction.mul_(shrink[:, None]).add_(residual), shrink / step
            if not unfinished.all():
                models = models[unfinished]
                going, residual, direction, size, carried = (
                    x[unfinished] for x in (going, residual, direction, size, carried)
                )
        converged = torch.ones_like(start, dtype=torch.bool).index_fill_(0, going, False)
        return solution, converged, self._quadrature(diagonal or [self.noise], beside[:-1], start)

    def _quadrature(self, diagonal: list[Tensor], beside: list[Tensor], size: Tensor) -> Spectrum:
        matrix = torch.diag_embed(torch.stack(diagonal, 1))
        if beside:
            matrix += torch.diag_embed(torch.stack(beside, 1), offset=-1)
        values, vectors = torch.linalg.eigh(matrix)
        nodes = (values - self.noise[:, None]) / self.genetic[:, None]
        return Spectrum(nodes.clamp_(min=0), vectors[:, 0].square() * size[:, None])
