"""A study of families, and its mixed models in plain float64 with dense inverses."""

import numpy as np
import pandas as pd
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import brentq, minimize_scalar
from scipy.special import expit
from scipy.stats import norm

from studies import Study


def family_genotypes(random, samples, frequency, siblings=4):
    """Sibships, whose parents are not in the study. The variants are unlinked."""
    families, variants = -(-samples // siblings), len(frequency)
    parents = random.random((2, 2, families, 1, variants), np.float32) < frequency
    first = random.random((2, families, siblings, variants), np.float32) < 0.5
    children = np.where(first, parents[:, 0], parents[:, 1]).sum(axis=0)
    return children.reshape(-1, variants)[:samples].astype(float)


class Families(Study):
    def __init__(self, folder, samples=300, variants=600, chromosomes=3, seed=0, siblings=4):
        super().__init__(folder, samples, 4, 1, seed)
        frequency = self.random.uniform(0.05, 0.95, variants)
        self.genotypes = family_genotypes(self.random, samples, frequency, siblings)
        self.chrom = 1 + np.arange(variants) * chromosomes // variants
        self.variants = [(c, f"v{n}", 10 * n + 1, "A", "C") for n, c in enumerate(self.chrom)]
        self.traits = pd.DataFrame({"y": self.polygenic(0.5)})

    def config(self, scan=None, **sections):
        """The fixed model is inflated here, as these tests know."""
        known = {} if (scan or {}).get("model") == "mixed" else {"max_inflation": None}
        return super().config(scan=known | (scan or {}), **sections)

    def polygenic(self, h2, variants=slice(None)):
        z = standardised(self.genotypes[:, variants])
        genetic = z @ self.random.normal(size=z.shape[1]) / z.shape[1] ** 0.5
        noise = self.random.normal(size=len(z))
        return (h2**0.5 * genetic + (1 - h2) ** 0.5 * noise + 0.2 * self.covariates["pc"]).round(6)

    def disease(self, h2, prevalence, variants=slice(None)):
        liability = self.polygenic(h2, variants)
        return (liability > liability.quantile(1 - prevalence)).astype(float)

    @property
    def design(self):
        return np.column_stack([np.ones(len(self.ids)), self.covariates.to_numpy(float)])

    def relationship(self, left_out=None):
        frequency = np.nanmean(self.genotypes, axis=0) / 2
        common = np.minimum(frequency, 1 - frequency) >= 0.01
        z = standardised(self.genotypes[:, common & (self.chrom != left_out)])
        return z @ z.T / z.shape[1]

    def expected(self, name, share=None, loco=True):
        """The Wald tests of a quantitative trait, and its share of K."""
        rows, y, design = self._present(name)
        if share is None:
            share = reml_share(self.relationship(None)[rows][:, rows], design, y)
        tables = []
        for chrom in np.unique(self.chrom):
            matrix = self.relationship(chrom if loco else None)[rows][:, rows]
            p = projected_inverse(share * matrix + (1 - share) * np.eye(len(y)), design)
            g = imputed(self.genotypes[rows][:, self.chrom == chrom])
            score, variance = g.T @ p @ y, (g * (p @ g)).sum(axis=0)
            df = len(y) - design.shape[1] - 1
            with np.errstate(all="ignore"):
                se = np.sqrt((y @ p @ y - score**2 / variance) / df / variance)
                tables.append(pd.DataFrame({"beta": score / variance, "se": se}))
        return self._labelled(tables), share

    def expected_scores(self, name, tau, loco=True):
        """The score tests of a binary trait, with the tail of the whole saddlepoint form."""
        rows, y, design = self._present(name)
        tables = []
        for chrom in np.unique(self.chrom):
            matrix = self.relationship(chrom if loco else None)[rows][:, rows]
            risks, p = penalised_fit(tau * matrix, design, y)
            g = imputed(self.genotypes[rows][:, self.chrom == chrom])
            score, variance = g.T @ (y - risks), (g * (p @ g)).sum(axis=0)
            with np.errstate(all="ignore"):
                tables.append(pd.DataFrame({"beta": score / variance, "se": variance**-0.5}))
        return self._labelled(tables)

    def _present(self, name):
        rows = self.traits[name].notna().to_numpy()
        left, values, _ = np.linalg.svd(self.design[rows], full_matrices=False)
        design = left[:, values > 1e-9 * values[0]]
        return rows, self.traits[name].to_numpy()[rows], design

    def _labelled(self, tables):
        table = pd.concat(tables).set_axis([row[1] for row in self.variants])
        return table.assign(t=table["beta"] / table["se"])


def write_sparse(stem, matrix, ids):
    cells = zip(*np.tril(matrix).nonzero(), strict=True)
    stem.with_suffix(".grm.sp").write_text("".join(f"{i}\t{j}\t{matrix[i, j]}\n" for i, j in cells))
    stem.with_suffix(".grm.id").write_text("".join(f"{name}\t{name}\n" for name in ids))
    return stem.with_suffix(".grm.sp")


def imputed(genotypes):
    return np.where(np.isnan(genotypes), np.nanmean(genotypes, axis=0), genotypes)


def standardised(genotypes):
    mean = np.nanmean(genotypes, axis=0)
    return (imputed(genotypes) - mean) / np.sqrt(mean * (1 - mean / 2)).clip(1e-9)


def projected_inverse(variance, design):
    inverse = np.linalg.inv(variance)
    weighted = inverse @ design
    return inverse - weighted @ np.linalg.solve(design.T @ weighted, weighted.T)


def projected_solve(variance, design, y):
    """P y, in a fraction of the time that P takes."""
    solved = cho_solve(cho_factor(variance), np.column_stack([design, y]))
    weighted, own = solved[:, :-1], solved[:, -1]
    return own - weighted @ np.linalg.solve(design.T @ weighted, design.T @ own)


def reml_share(matrix, design, y):
    rest = np.linalg.svd(design)[0][:, design.shape[1] :]
    values, vectors = np.linalg.eigh(rest.T @ matrix @ rest)
    squares = np.square(y @ rest @ vectors)

    def loss(share):
        variance = share * values + 1 - share
        return len(values) * np.log((squares / variance).sum()) + np.log(variance).sum()

    return minimize_scalar(loss, bounds=(0, 0.99), options={"xatol": 1e-9}).x


def penalised_fit(covariance, design, y):
    logits = np.zeros(len(y))
    for _ in range(15):
        risks = expit(logits)
        weights = risks * (1 - risks)
        working = logits + (y - risks) / weights
        variance = np.diag(1 / weights) + covariance
        last, logits = logits, working - projected_solve(variance, design, working) / weights
        if np.abs(logits - last).max() < 1e-7:  # the next step would be about the square of that
            break
    return expit(logits), projected_inverse(variance, design)


def firth_fit(design, y):
    """The last column's estimate and se, with every column fitted under Firth's penalty."""
    beta = np.linalg.lstsq(design, np.full(len(y), np.log(y.mean() / (1 - y.mean()))))[0]
    for _ in range(300):
        risks = expit(design @ beta)
        weights = risks * (1 - risks)
        inverse = np.linalg.inv(design.T * weights @ design)
        leverage = weights * (design @ inverse * design).sum(axis=1)
        score = design.T @ (y - risks + leverage * (0.5 - risks))
        step = np.linalg.solve(design.T * (weights * (1 + leverage)) @ design, score)
        beta += step / max(1, size := np.abs(design @ step).max())
        if size < 1e-4:
            return beta[-1], inverse[-1, -1] ** 0.5
    raise AssertionError("no convergence")


def saddlepoint_p(cut, genotypes, risks, rest=0.0):
    """Two-sided, from exact terms for these samples and a normal one of variance `rest`."""
    total = 0.0
    for g in (genotypes, -genotypes):
        logits = np.log(risks / (1 - risks))

        def excess(t, g=g, logits=logits):
            return g @ (expit(logits + t * g) - risks) + rest * t - cut

        if excess(1e12) > 0:
            t = brentq(excess, 0, 1e12, xtol=1e-14, maxiter=500)
            tilted = expit(logits + t * g)
            terms = np.logaddexp(np.log1p(-risks), np.log(risks) + t * g) - t * risks * g
            w = np.sqrt(2 * (t * cut - terms.sum() - rest * t * t / 2))
            v = t * np.sqrt(tilted * (1 - tilted) @ (g * g) + rest)
            total += min(norm.sf(w + np.log(v / w) / w), np.exp(-w * w / 2))
    return min(total, (risks * (1 - risks) @ genotypes**2 + rest) / cut**2)


def assert_near(found, expected):
    """What a variance ratio is held to: t within 0.05 x max(1, |t|), and no bias in se."""
    expected = expected.loc[found["id"]].set_axis(found.index)
    assert ((found["t"] - expected["t"]).abs() <= 0.05 * expected["t"].abs().clip(lower=1)).all()
    assert abs((found["se"] / expected["se"]).mean() - 1) < 0.01


def assert_close(found, expected, tolerance=1e-3):
    """The project's accuracy, on the variants that were tested."""
    expected = expected.loc[found["id"]].reset_index(drop=True)
    found = found.reset_index(drop=True)
    assert len(found)
    for name, scale in (
        ("t", np.maximum(1, expected["t"].abs())),
        ("se", expected["se"]),
        ("beta", np.maximum(expected["se"], expected["beta"].abs())),
    ):
        errors = (found[name] - expected[name]).abs() / scale
        assert errors.max(skipna=False) <= tolerance, (name, errors.max(skipna=False))
