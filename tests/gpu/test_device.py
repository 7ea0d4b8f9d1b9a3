"""The GPU's code path. Each test runs on the CPU too, and needs only torch, NumPy and pyarrow.

`make test-gpu` runs this file as a script, since a GPU machine may not have pytest.
"""

import tempfile
import unittest
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
import torch

from manygwas import scan_arrays
from manygwas.analyses.fine_mapping.calls import Calls
from manygwas.analyses.fine_mapping.linkage import Matrix, Pattern, RegionLd, cohort_sums
from manygwas.analyses.scan.mixed.corrections import Corrections
from manygwas.analyses.scan.mixed.fitting import Linear, linear_fits, logistic_fits
from manygwas.analyses.scan.mixed.quadratic import Quadratic, own_factor
from manygwas.analyses.scan.mixed.ratio import Ratio
from manygwas.analyses.scan.mixed.score import Score, Weighted
from manygwas.cohort.pql import Logistic, Search
from manygwas.compute.backend import Backend, choose_backend
from manygwas.compute.choice import check_bits, for_relationship, for_scan
from manygwas.compute.engine import Scanner
from manygwas.compute.engine import Tests as Found
from manygwas.compute.filters import Filters
from manygwas.compute.panel import Dither, build_panel
from manygwas.compute.projection import Covariates
from manygwas.compute.stream import Pass, scan_passes
from manygwas.genotypes.packed import PackedBlock, PackedReader, pack
from manygwas.genotypes.source import Block
from manygwas.kernels import all_pairs, coloc, ridge, susie
from manygwas.kernels.net import ALPHAS, Problem, Standardised
from manygwas.kernels.net_batched import batched_solver
from manygwas.kernels.planes import TorchProduct
from manygwas.kernels.relationship import WHOLE, Dense, Streamed
from manygwas.kernels.solver import Space
from manygwas.kernels.summaries import histogram, kth_largest
from manygwas.project.example import write_bed
from manygwas.store.tiles import METHODS
from oracle import assert_accurate, least_squares
from plain_ld import ArrayGenotypes, plain_scores, windows_of

DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]


def cohort():
    random = np.random.default_rng(0)
    calls = random.binomial(2, random.uniform(0.02, 0.5, 70), (1503, 70)).astype(float)
    traits = np.hstack([random.normal(size=(1503, 3)), random.lognormal(0, 2, (1503, 2))])
    traits[:, 0] += 1e4 * calls[:, 0]
    calls[:, 5:][random.random((1503, 65)) < 0.02] = np.nan
    traits[random.random(traits.shape) < [0, 0.05, 0.7, 0, 0.05]] = np.nan
    return calls, traits, np.column_stack([random.normal(size=(1503, 3)), calls[:, 1]])


def streamed(device, calls, traits, covariates, positions, records):
    """As a shard does it: packed bytes from staging buffers, on several threads."""
    backend, dither = (
        for_scan(choose_backend(device), False),
        Dither.of(1, np.arange(len(positions))),
    )
    values = np.ascontiguousarray(traits[positions].T)
    basis = Covariates.of(np.ascontiguousarray(covariates[positions].T), "abcd")[0]
    panel = build_panel(values, 0, basis, dither)
    scanner = Scanner(basis, values.__getitem__, dither, Filters(), backend)
    panels = [scanner.load(panel)]
    request = Pass(pa.table({"record": records, "allele": records}), lambda: panels, True, 0)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "g.bed")
        write_bed(path, [np.nan_to_num(calls.T, nan=-1).astype(np.int8)])

        def reader():
            return PackedReader(path, len(calls), positions, backend.staging)

        counts = []
        [scanned] = scan_passes(scanner, reader, [request], 13, 3, 2, counts.append)
    assert sum(counts) == len(records)
    return Found.joined(scanned.tests[0]).t


def binary_tests(device, exact):
    """From packed calls to Firth's estimates.

    Also gives each score's z by the plain formula in float64, from the same null model.
    """
    backend, dither = for_scan(choose_backend(device), True), Dither.of(1, np.arange(600))
    random, tensor = np.random.default_rng(0), backend.tensor
    calls = random.binomial(2, 0.3, (3000, 600)).astype(np.int8)
    liability = random.normal(size=3000) @ calls / 35 + random.normal(size=600)
    cases = tensor(1.0 * (liability > np.quantile(liability, 0.7))[None])
    covariates = Covariates.of(random.normal(size=(2, 600)), "ab")[0]
    frequency, chromosome = tensor(calls.mean(1) / 2).float(), tensor(np.zeros(3000, int))
    frame, k = tensor(covariates.frame), Streamed(tensor(pack(calls)), 600, frequency, chromosome)
    space, plain = Space(frame, for_relationship(k), 16), Logistic.plain(frame, cases)
    fits = (
        Search.start(space, plain).advanced(space, tensor(random.choice([-1, 1], (30, 600)))).fits
    )
    [fit] = logistic_fits(space, fits, [WHOLE], tensor(calls[None, :30] * 1.0))
    weighted = Weighted.of(fit.risks, frame)
    variance = Ratio(*(fit.values["mixed"] / fit.values["plain"]).mean().expand(2, 1, 1))
    if exact:
        matrix, roots = Dense.of(k).matrix(WHOLE), weighted.weights[0].sqrt()
        rows = own_factor(matrix, roots, weighted.basis(0), 1, float(fits.variance))
        variance = Quadratic(backend, 1, None, [(0, 1.0, rows)])
    scores = fit.scores.cpu().numpy()
    panel = build_panel(scores, 0, covariates, dither)
    scanner = Scanner(covariates, scores.__getitem__, dither, Filters(), backend)
    corrections = Corrections(fit.risks, cases == 1, frame, weighted.whitening)
    model = Score(weighted, variance, corrections, dither, backend)
    loaded = scanner.load_scores(panel, scores.__getitem__, panel).under(model)
    [tests] = scanner.test(Block(calls[:500], 600, 1), [loaded], check=True)
    frequencies = calls.mean(1, keepdims=True) / 2
    standard = (calls - 2 * frequencies) / np.sqrt(2 * frequencies * (1 - frequencies))
    risks, x, g = fit.risks[0].cpu().numpy(), covariates.frame.T, calls[:500].astype(float)
    genetic = float(fits.variance) * standard.T @ standard / len(calls)
    inverse = np.linalg.inv(np.diag(1 / (risks * (1 - risks))) + genetic)
    p = inverse - inverse @ x @ np.linalg.solve(x.T @ inverse @ x, x.T @ inverse)
    z = g @ (cases[0].cpu().numpy() - risks) / np.sqrt((g @ p * g).sum(1))
    return {name: values[0].cpu() for name, values in tests.by_test.items()}, torch.from_numpy(z)


def plain_net(one, alpha, penalty):
    """Coordinate descent, on the standardised problem."""
    betas, left = np.zeros(len(one.rows)), one.y.copy()
    for _ in range(200):
        for number, row in enumerate(one.rows):
            pull = row @ left + betas[number]
            new = np.sign(pull) * max(abs(pull) - alpha * penalty, 0) / (1 + (1 - alpha) * penalty)
            left, betas[number] = left + (betas[number] - new) * row, new
    return betas * one.scale * one.y_length


def kernels_to_test():
    """Every product of a GPU, and one of the CPU that its usual choice is not."""
    yield Backend(torch.device("cpu"), TorchProduct(False))
    if "cuda" in DEVICES:
        yield choose_backend("cuda")
        if find_spec("triton") and torch.cuda.get_device_capability() >= (8, 0):
            from manygwas.kernels.fused.planes import FusedProduct

            yield Backend(torch.device("cuda"), FusedProduct())


class OnEachDevice(unittest.TestCase):
    def test_hard_calls_and_dosages_are_accurate(self):
        calls, traits, covariates = cohort()
        dosages = np.abs(calls - np.random.default_rng(1).random(calls.shape) / 5)
        for genotypes in (calls, dosages):
            expected = least_squares(genotypes, traits, covariates)
            for device in DEVICES:
                found = scan_arrays(genotypes, traits, covariates, device=device)
                assert_accurate(found.beta, found.se, found.t, expected, found.method)

    def test_packed_streams_give_the_bits_of_a_plain_cpu_scan(self):
        calls, traits, covariates = cohort()
        positions, records = np.delete(np.arange(1503), [0, 9, 1500]), np.r_[0:20, 23, 30:70]
        chosen = calls[positions][:, records], traits[positions], covariates[positions]
        expected = scan_arrays(*chosen, device="cpu").t.T.astype(np.float32)
        for device in DEVICES:
            t = streamed(device, calls, traits, covariates, positions, records)
            np.testing.assert_array_equal(t.cpu().numpy(), expected)
            third = np.sort(np.nan_to_num(np.abs(expected), nan=-1))[:, -3:-2]
            np.testing.assert_array_equal(kth_largest(t.abs(), 3).cpu().numpy(), third)
            assert torch.equal(histogram(t, 64).cpu(), histogram(torch.from_numpy(expected), 64))

    def test_every_kernel_gives_the_cpus_bits(self):
        """On a GPU, with more samples than one int32 sum takes, in each format's coding."""
        samples, variants = (70_001, 1000) if "cuda" in DEVICES else (1201, 50)
        random, everyone = np.random.default_rng(0), np.arange(samples)
        traits, dither = random.lognormal(size=(48, samples)), Dither.of(1, everyone)
        traits[8:][random.random((40, samples)) < np.linspace(0.01, 0.99, 40)[:, None]] = np.nan
        covariates = Covariates.of(random.normal(size=(18, samples)), [])[0]
        panel = build_panel(traits, 0, covariates, dither)
        calls = random.binomial(2, np.geomspace(1e-3, 0.9, variants), (samples, variants)).T
        gaps = random.random(calls.shape)
        blocks = [
            PackedBlock(pack(np.where(gaps < x, -1, calls)), everyone) for x in (0, 0.02, 0.2)
        ]
        for unit in (255, 2**14):
            blocks.append(Block.empty(variants, samples, unit))
            codes = np.abs(calls * unit - (gaps**8 * unit).astype(int))
            blocks[-1].padded[:, :samples] = np.where(gaps < 0.01, -1, codes)

        def scanned(backend):
            given = covariates, traits.__getitem__, dither, Filters(5), backend, everyone % 2 == 0
            scanner = Scanner(*given)
            panels = [scanner.load(panel)]
            found = [scanner.test(block, panels, check=True)[0] for block in blocks]
            return [
                x.cpu() for one in found for x in (one.t, one.outcome, *one.by_pattern.values())
            ]

        expected = scanned(choose_backend("cpu"))
        for backend in kernels_to_test():
            with self.subTest(f"{backend.product.name} on {backend.device}"):
                check_bits(backend, has_dosages=True)
                for ours, theirs in zip(scanned(backend), expected, strict=True):
                    np.testing.assert_array_equal(ours, theirs)

    def test_a_mixed_binary_fit_gives_the_plain_scores_and_the_cpus_corrections(self):
        expected, _ = binary_tests("cpu", exact=True)
        for device in DEVICES:
            for exact, tolerance in ((True, 1e-3), (False, 0.05)):
                found, z = binary_tests(device, exact)
                plain = found["method"] == METHODS.index("score")
                assert plain.sum() > 400
                assert METHODS.index("firth") in found["method"]
                wanted = torch.where(plain, z, expected["t"])
                assert ((found["t"] - wanted).abs() / wanted.abs().clamp(min=1)).max() <= tolerance

    def test_a_ridge_solve_gives_the_plain_scores(self):
        random = np.random.default_rng(0)
        calls = random.binomial(2, 0.3, (300, 200)).astype(np.int8).repeat(2, 0)
        frequency, traits = calls.mean(1) / 2, random.normal(size=(2, 200))
        z = ((calls.T - 2 * frequency) / np.sqrt(2 * frequency * (1 - frequency)))[:, 200:]
        traits -= traits.mean(1, keepdims=True)
        expected = np.linalg.solve((z @ z.T / 400 + np.eye(200)) / 2, traits.T).T
        for backend in map(choose_backend, DEVICES):
            given = pack(calls), frequency.astype(np.float32), np.arange(600) // 200
            packed, *by_variant = map(tensor := backend.tensor, given)
            matrix = for_relationship(Streamed(packed, 200, *by_variant))
            space = Space(tensor(np.full((1, 200), 200**-0.5)), matrix, 16)
            whole = Linear(space, tensor(traits), tensor(np.full(2, 0.5)))
            with mock.patch.object(ridge, "LD_VALUES", 0):
                [fit] = linear_fits(whole, [0], tensor(np.zeros((1, 0, 200))))
            error = np.linalg.norm(fit.scores.cpu().numpy() - expected)
            assert error < 1e-3 * np.linalg.norm(expected)

    def test_ld_scores_match_the_plain_formula(self):
        dosages, positions, values = cohort()[0].T, np.arange(70), np.ones((70, 1))
        expected = plain_scores(dosages, positions, 25, values)
        for device in DEVICES:
            windows = windows_of(positions, 25, choose_backend(device).product, 2, device)
            found = windows.scores(ArrayGenotypes(dosages).stretch(), values)
            np.testing.assert_allclose(found, expected, atol=1e-9)

    def test_fine_mapping_has_each_traits_own_ld_and_the_cpus_fit(self):
        calls, traits, design = cohort()
        calls, design, traits = calls[:, 2:].T, design.T.copy(), traits.T[1:3]
        traits += 0.4 * np.nan_to_num(calls[8])
        covariates, fits = Covariates.of(design, "abcd")[0], []
        for device, unit in product(DEVICES, (1, 255)):
            backend, block = choose_backend(device), Block.empty(*calls.shape, unit)
            block.codes[:] = np.nan_to_num(calls * (unit - (unit > 1)), nan=-1)
            with Calls(Path()) as held, backend.stream():
                held.add(block[:40])
                held.add(block[40:])
                whole = cohort_sums(held, covariates.basis, backend)
                for values in traits:
                    projection = covariates.on(~np.isnan(values))
                    x, squares = projection.variant_residuals(np.vstack([calls, values]))
                    r = backend.tensor(x @ x.T / np.sqrt(np.outer(squares, squares)))
                    own = RegionLd(held, backend, [Pattern.of(held, projection, backend, whole)])
                    n, first = r.new_tensor([projection.df + 2]), r.new_zeros(1).long()
                    prior = susie.even_prior(r[-1:, :-1].isfinite())
                    given = susie.Traits(r[-1:, :-1] * (n - 1), n - 1, n, n > 0, prior, 0 * prior)
                    for linkage in (own, Matrix(held, backend, projection, whole, 1)):
                        found = linkage.times(r[:1, :-1], first)
                        torch.testing.assert_close(found, r[:1, :-1] @ r[:-1, :-1])
                        factors = susie.fit(given, linkage.times, 2, 100).live(0)[1][:1]
                        signal = coloc.Signals.of(factors, prior.isfinite())
                        assert coloc.posteriors(signal, signal)[0, 0, 4] > 0.9
                        fits.append(backend.host(factors))
        fits = np.reshape(fits, (-1, 2, 2, len(calls)))
        np.testing.assert_allclose(fits, np.broadcast_to(fits[0, :, :1], fits.shape), atol=1e-4)

    def test_the_sums_of_all_pairs_match_float64(self):
        random = np.random.default_rng(0)
        z, n = random.normal(size=(3, 500)), random.uniform(1e4, 2e4, (3, 500))
        z[0, ::7], scores = np.nan, random.gamma(2, 5, 500)
        floored, root = scores.clip(1), np.sqrt(n * scores / 1e5)
        weights = ~np.isnan(z) / (np.sqrt(floored) * (1.1 + 0.3 * n * floored / 1e5))
        terms = np.nan_to_num([weights * x for x in (1, root, root**2, z, z * root)])
        for device in DEVICES:
            given = (torch.tensor(x, device=device).float() for x in (z, n, [[0.3], [1.1]]))
            (z32, n32, fit), on_device = given, torch.tensor(scores, device=device)
            for number, factor in all_pairs.factors(
                z32, n32, all_pairs.score_terms(on_device, 1e5), fit
            ):
                all_pairs.add_pair_sums(factor, factor, total := factor.new_zeros(3, 3))
                expected = terms[number] @ terms[number].T
                np.testing.assert_allclose(total.cpu(), expected, atol=1e-5 * expected.max())

    def test_elastic_net_paths_reach_the_optimum_on_each_device(self):
        calls, traits, _ = (array[:40] for array in cohort())
        subsets = np.arange(40) % 2 == np.arange(2)[:, None]
        problem = Problem(np.nan_to_num(calls.T), traits[:, 3], subsets, (9, 9, 9))
        one = Standardised.of(problem.x, problem.y, subsets[1])
        others = problem.x[:, ~subsets[1]] - one.centre[:, None]
        solvers = [batched_solver(torch.device(name), 1e-7) for name in DEVICES]
        found = [solver.solve([problem])[0][1] for solver in solvers]
        for number, (alpha, penalties) in enumerate(zip(ALPHAS, one.lambdas(), strict=True)):
            expected = plain_net(one, alpha, penalties[8]) @ others + one.y_centre
            assert np.ptp(expected) > 0
            first, *rest = (paths[number].predictions for paths in found)
            np.testing.assert_allclose(first[-1], expected, atol=1e-4 * one.y_deviation)
            for predictions in rest:
                np.testing.assert_allclose(predictions, first, atol=1e-8)

    def test_blocks_are_halved_when_memory_runs_out(self):
        real, refused = Scanner._test, []

        def short_of_memory(scanner, block, *rest):
            if len(block) > 9:
                refused.append(len(block))
                raise torch.OutOfMemoryError
            return real(scanner, block, *rest)

        for device in DEVICES:
            expected = scan_arrays(*cohort(), device=device)
            with mock.patch.object(Scanner, "_test", short_of_memory):
                found = scan_arrays(*cohort(), device=device)
            np.testing.assert_array_equal(found.t, expected.t)
        assert refused == [70, 35, 17] * len(DEVICES)


if __name__ == "__main__":
    if "cuda" not in DEVICES:
        raise SystemExit(f"torch {torch.__version__} finds no GPU.")
    unittest.main()
