"""The peers' published numbers, each to the tolerance that its folder states."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.stats import norm

from families import imputed, projected_inverse, standardised
from manygwas.analyses.scan.mixed.corrections import Corrections
from manygwas.analyses.scan.mixed.fitting import logistic_fits
from manygwas.analyses.scan.mixed.quadratic import Quadratic, own_factor
from manygwas.analyses.scan.mixed.ratio import Ratio
from manygwas.analyses.scan.mixed.score import Score, Weighted
from manygwas.cohort import reml
from manygwas.cohort.pql import Logistic, Search
from manygwas.compute.backend import choose_backend
from manygwas.compute.engine import Scanner
from manygwas.compute.filters import Filters
from manygwas.compute.panel import Dither, build_panel
from manygwas.compute.projection import Covariates
from manygwas.genotypes.source import encode_dosages
from manygwas.kernels.firth import Firth
from manygwas.kernels.relationship import Dense
from manygwas.kernels.solver import Space
from manygwas.store.tiles import METHODS
from outside import need_shared

SAIGEGDS_TAU = 0.3322063


def table(name, **options):
    return pd.read_csv(need_shared(f"reference/mixed/{name}"), sep=r"\s+", **options)


def calls(prefix):
    """(samples, variants) copies of the allele in column 5."""
    people = table(f"{prefix}.fam", header=None)
    data = np.fromfile(need_shared(f"reference/mixed/{prefix}.bed"), np.uint8, offset=3)
    bits = np.unpackbits(data.reshape(-1, -(-len(people) // 4)), axis=1, bitorder="little")
    codes = (bits[:, 0::2] + 2 * bits[:, 1::2])[:, : len(people)]
    names = table(f"{prefix}.bim", header=None)[1]
    return pd.DataFrame(np.array([2, np.nan, 1, 0])[codes.T], people[1], names)


def scanned(genotypes, cases, risks, covariates, ratio=1.0, exact=None):
    """The shards' own tests under a given null model. `exact` is K and tau."""
    backend, dither = choose_backend("cpu"), Dither.of(1, np.arange(len(cases)))
    basis = Covariates.of(np.array(covariates, float).T, "abc")[0]
    cases, risks = (torch.tensor(np.array([x], float)) for x in (cases, risks))
    frame = torch.tensor(basis.frame)
    given = replace(Logistic.plain(frame, cases), fixed=risks.logit())
    scores = given.scores(given.systems(Space(frame, None, 1))).numpy()
    panel = build_panel(scores, 0, basis, dither)
    weighted, variance = Weighted.of(risks, frame), Ratio(*torch.full((2, 1, 1), ratio))
    if exact:
        rows = own_factor(exact[0], weighted.weights[0].sqrt(), weighted.basis(0), 1, exact[1])
        variance = Quadratic(backend, 1, None, [(0, 1.0, rows)])
    corrections = Corrections(risks, cases == 1, frame, weighted.whitening)
    scanner = Scanner(basis, scores.__getitem__, dither, Filters(), backend)
    loaded = scanner.load_scores(panel, scores.__getitem__, panel)
    loaded = loaded.under(Score(weighted, variance, corrections, dither, backend))
    block = encode_dosages(genotypes.to_numpy().T, "", np.arange(genotypes.shape[1]))
    found = scanner.test(block, [loaded], check=True)[0].by_test
    t, se = (found[name][0].double().numpy() for name in ("t", "se"))
    columns = {"t": t, "se": se, "beta": t * se, "p": 2 * norm.sf(np.abs(t))}
    return pd.DataFrame(
        columns | {"method": np.take(METHODS, found["method"][0])}, genotypes.columns
    )


@pytest.fixture(autouse=True)
def one_step_estimates(monkeypatch):
    """The peers give those, and Firth's only on request."""
    for name in ("NEAR", "FIRTH_Z"):
        monkeypatch.setattr(f"manygwas.analyses.scan.mixed.effects.{name}", np.inf)


@pytest.fixture
def uncorrected(monkeypatch):
    """Calls `scanned` without the saddlepoint step."""

    def scan(*arguments, **options):
        with monkeypatch.context() as patch:
            patch.setattr("manygwas.analyses.scan.mixed.corrections.SADDLEPOINT_Z", np.inf)
            return scanned(*arguments, **options)

    return scan


def adjusted(genotypes, risks, covariates):
    design, weights = design_of(covariates), np.asarray(risks * (1 - risks))[:, None]
    g = imputed(np.asarray(genotypes))
    return g - design @ np.linalg.solve(design.T @ (weights * design), design.T @ (weights * g))


def design_of(covariates):
    return np.column_stack([np.ones(len(covariates)), covariates])


def space_of(matrix, covariates):
    frame = torch.tensor(np.linalg.qr(design_of(covariates))[0].T)
    return Space(frame, Dense(lambda _: torch.tensor(matrix)), 4096)


def every_probe(samples):
    return torch.eye(samples) * samples**0.5


def searched(space, cases):
    cases = torch.tensor(np.array(cases, float))[None]
    search = Search.start(space, Logistic.plain(space.frame, cases))
    for _ in range(20):
        if search.going.any():
            search = search.advanced(space, every_probe(cases.shape[1]), tolerance=1e-6)
    assert search.fits.converged.all() and not search.going.any()
    return search.fits


def coefficients(covariates, fixed):
    return np.linalg.lstsq(design_of(covariates), fixed[0].numpy(), rcond=None)[0]


def gmmat(name, trait):
    """On all the samples of K, with the trait missing wherever a covariate is."""
    people = table(f"gmmat_exact/{name}.tsv").set_index("id").reindex(range(1, 401))
    values = people[trait].where(people[["age", "sex"]].notna().all(axis=1))
    covariates = people[["age", "sex"]].fillna(0).to_numpy()
    space = space_of(table("gmmat_exact/grm.tsv.gz", header=None).to_numpy(), covariates)
    return space, values.to_numpy(float), covariates


@pytest.mark.parametrize(
    ("name", "variance", "expected"),
    [
        ("pheno", 0.3377331, [0.472081189, -0.006818634, -0.086444746]),
        ("pheno_missing", 0.1925225, [1.01676230, -0.01506251, -0.33240659]),
    ],
)
def test_gmmat_logistic_null_models(name, variance, expected):
    space, cases, covariates = gmmat(name, "disease")
    fits = searched(space, cases)
    assert_allclose(fits.variance, variance, rtol=1e-4)
    assert_allclose(coefficients(covariates, fits.fixed), expected, rtol=1e-4)


def test_gmmat_linear_null_model():
    space, values, covariates = gmmat("pheno_missing", "trait")
    trait = torch.tensor(values)[None]
    share = reml.genetic_shares(space, trait, every_probe(400))
    systems, known = reml.linear_systems(space, trait, share)[0], trait.nan_to_num()
    dual = systems.solve(known, reml.TOLERANCE)[0]
    total = (dual * known).sum() / systems.rank
    assert_allclose(total * torch.cat([1 - share, share]), [0.7682481, 1.3037467], rtol=1e-4)
    fixed = systems.fitted((known - share * systems.related(dual)) * systems.roots)
    assert_allclose(coefficients(covariates, fixed), [3.7634933, 0.0346562, 0.3062784], rtol=1e-4)


def test_gmmat_exact_score_tests(uncorrected):
    space, cases, covariates = gmmat("pheno", "disease")
    fits, expected = searched(space, cases), table("gmmat_exact/expected_score.tsv")
    exact = space.relationship.matrix(-1), float(fits.variance)
    genotypes, risks = (
        2 - calls("gmmat_exact/geno")[expected["SNP"]],
        fits.logits[0].sigmoid().numpy(),
    )
    found = uncorrected(genotypes, cases, risks, covariates, exact=exact)
    assert_allclose(found["se"] ** -2, expected["VAR"], rtol=1e-4)
    assert_allclose(found["t"] / found["se"], expected["SCORE"], rtol=1e-4)
    assert_allclose(found["p"], expected["PVAL"], rtol=1e-4)


def saige(name, prefix, ratio):
    null, expected = (
        table(f"saige_step2/{n}") for n in (f"null_{name}.tsv.gz", f"expected_{name}.tsv")
    )
    genotypes = calls(f"saige_step2/{prefix}")[expected["MarkerID"]]
    given = genotypes, null["y"], null["mu_loco_chr1"], null[["x1", "x2"]], ratio
    return given, null["offset"], expected


@pytest.mark.parametrize(
    ("name", "prefix", "ratio"),
    [("100markers", "markers100", 0.94022084164312), ("signal", "signal", 0.903488845661442)],
)
def test_saige_scores_and_saddlepoints(uncorrected, name, prefix, ratio):
    given, _, expected = saige(name, prefix, ratio)
    normal = uncorrected(*given)
    assert_allclose(normal["se"] ** -2, expected["var"], rtol=1e-3)
    assert_allclose(normal["t"] / normal["se"], expected["Tstat"], rtol=1e-3)
    assert_allclose(normal["p"], expected["p.value.NA"], rtol=1e-3)
    found = scanned(*given)
    assert_allclose(found["p"], expected["p.value"], rtol=1e-3)
    assert ((found["method"] != "score").to_numpy() == expected["Is.SPA"]).all()
    if name != "signal":  # which has Firth's
        assert_allclose(found[["beta", "se"]], expected[["BETA", "SE"]], rtol=1e-3)


@pytest.mark.parametrize(
    ("name", "prefix", "expected"),
    [
        ("100markers", "markers100", {"rs38": (0.830941, 0.297839), "rs23": (-0.466926, 0.182859)}),
        ("signal", "signal", {"rs1": (1.05265, 0.186399)}),
    ],
)
def test_saige_firth_effects_beside_its_own_offsets(name, prefix, expected):
    (genotypes, cases, risks, covariates, _), offsets, _ = saige(name, prefix, 1)
    g = torch.tensor(adjusted(genotypes[[*expected]], risks, covariates).T)
    rows = (torch.tensor(column.to_numpy(float)).expand_as(g) for column in (offsets, cases))
    fits = Firth(torch.stack([torch.ones_like(g), g], 1), *rows)
    beta = fits.estimates()
    se = fits.information(beta).inverse()[:, 1, 1].sqrt()
    assert_allclose(torch.stack([beta[:, 1], se], 1), [*expected.values()], rtol=1e-3)


@pytest.mark.parametrize("ending", ["bed", "bgen"])
def test_regenie_score_tests_through_a_run(study, monkeypatch, ending):
    monkeypatch.setattr("manygwas.analyses.scan.mixed.corrections.SADDLEPOINT_Z", np.inf)
    folder = need_shared("reference/mixed/regenie_example")
    found = study.run(
        genotypes={"path": folder / f"example.{ending}"},
        phenotypes={"path": folder / "phenotype_bin.txt", "binary": "Y*"},
        covariates={"path": folder / "covariates.txt"},
        samples={"remove": folder / "fid_iid_to_remove.txt"},
        variants={"min_mac": 0},
    ).trait("Y1")
    expected = table("regenie_example/expected_Y1.regenie.gz")
    sign = np.where(found["effect_allele"] == expected["ALLELE1"].astype(str), 1, -1)
    by_score = found["neg_log10_p"] <= 2
    assert by_score.sum() == 980
    assert_allclose(found["se"][by_score], expected["SE"][by_score], rtol=1e-4)
    for ours, theirs in ((sign * found["beta"], "BETA"), (found["neg_log10_p"], "LOG10P")):
        assert_allclose(ours[by_score], expected[theirs][by_score], rtol=1e-4, atol=1e-6)
    assert study.read("traits.tsv")[["n", "cases", "controls"]].iloc[0].tolist() == [494, 120, 374]


def test_regenie_firth_rows_from_the_same_kernel():
    """regenie fits the variant alone, beside a Firth fit of the covariates."""
    names = [11, 93, 138, 191, 236, 260, 266, 344, 372, 406, 417, 437, 494, 554, 619, 758, 786]
    names += [794, 864, 900]
    expected = table("regenie_example/expected_Y1.regenie.gz").set_index("ID").loc[names]
    removed = table("regenie_example/fid_iid_to_remove.txt", header=None)[1]
    genotypes = calls("regenie_example/example")[names].drop(removed)
    covariates, cases = (
        table(f"regenie_example/{name}.txt").set_index("IID").loc[genotypes.index, columns]
        for name, columns in (("covariates", ["V1", "V2", "V3"]), ("phenotype_bin", ["Y1"]))
    )
    design, cases = torch.tensor(design_of(covariates).T), torch.tensor(cases.to_numpy(float).T)
    offset = Firth(design[None], 0 * cases, cases).estimates() @ design
    risks = Logistic.plain(torch.linalg.qr(design.T)[0].T, cases).logits[0].sigmoid().numpy()
    g = torch.tensor(adjusted(genotypes, risks, covariates).T)
    fits = Firth(g[:, None], offset.expand_as(g), cases.expand_as(g))
    beta = fits.estimates()

    def penalised_likelihood(beta):
        signed = (beta * g + offset) * (2 * cases - 1)
        return signed.sigmoid().log().sum(1) + fits.information(beta).logdet() / 2

    gain = penalised_likelihood(beta) - penalised_likelihood(0 * beta)
    assert_allclose(beta[:, 0], expected["BETA"], rtol=1e-4)
    assert_allclose(fits.information(beta)[:, 0, 0].rsqrt(), expected["SE"], rtol=1e-4)
    assert_allclose(2 * gain, expected["CHISQ"], rtol=1e-4)


@cache
def saigegds():
    people, genotypes = (
        table("saigegds_full_chain/pheno_and_null.tsv.gz"),
        calls("saigegds_full_chain/geno"),
    )
    expected = table("saigegds_full_chain/expected.tsv.gz").set_index("rs.id")
    counted = table("saigegds_full_chain/geno.bim", header=None).set_index(1)[4][expected.index]
    sign = np.sign(expected["beta"]) * np.where(counted == expected["alt"], 1, -1)
    z = {name: sign * norm.isf(expected[p] / 2) for name, p in (("z", "p.norm"), ("t", "pval"))}
    return people, genotypes, expected.assign(**z)


@cache
def saigegds_fits():
    """K, and the fits with our exact traces and at the peer's τ."""
    people, genotypes, _ = saigegds()
    z = standardised(genotypes.loc[:, (genotypes.mean() - 1).abs() <= 0.99 + 1e-9].to_numpy())
    assert z.shape[1] == 9976
    space = space_of(z @ z.T / z.shape[1], people[["x1", "x2"]].to_numpy())
    ours = searched(space, people["y"])
    return space, ours, ours.moved(space, torch.tensor([SAIGEGDS_TAU]).double(), ours.left_out)


def test_saigegds_tau_differs_by_the_noise_of_its_thirty_probes():
    """Both set y'P K P y to tr(P K), which it estimates."""
    people, (space, ours, theirs) = saigegds()[0], saigegds_fits()
    matrix, design = space.relationship.matrix(-1).numpy(), design_of(people[["x1", "x2"]])

    def reml_score(risks, tau):
        p = projected_inverse(np.diag(1 / (risks * (1 - risks))) + tau * matrix, design)
        residuals, product = people["y"].to_numpy() - risks, p @ matrix
        beside = np.triu(product + product.T, 1)
        return residuals @ matrix @ residuals - product.trace(), np.linalg.norm(beside) / 30**0.5

    tau = float(ours.variance)
    at_ours, _ = reml_score(ours.logits[0].sigmoid().numpy(), tau)
    at_theirs, probes_sd = reml_score(people["mu"].to_numpy(), float(theirs.variance))
    slope = (at_ours - at_theirs) / (SAIGEGDS_TAU - tau)
    print(f"tau: {tau:.3f}; the standard deviation from 30 probes: {probes_sd / slope:.3f}")
    assert abs(at_ours / slope) < 1e-3 * tau
    assert SAIGEGDS_TAU - tau == pytest.approx(0.05, abs=0.001)
    assert probes_sd / slope == pytest.approx(0.05, abs=0.01)


def test_saigegds_step_by_step(uncorrected):
    people, genotypes, expected = saigegds()
    covariates, tested = people[["x1", "x2"]].to_numpy(), genotypes[expected.index]
    given = tested, people["y"], people["mu"], covariates, 0.9410507
    assert_allclose(uncorrected(*given)["t"], expected["z"], atol=2e-3)
    assert_allclose(scanned(*given)["p"], expected["pval"], rtol=0.03)

    space, _, fits = saigegds_fits()
    assert_allclose(
        coefficients(covariates, fits.fixed), [-2.9797356, 0.7518232, 0.91649], rtol=1e-3
    )
    assert_allclose(risks := fits.logits[0].sigmoid().numpy(), people["mu"], rtol=1e-3)
    markers = genotypes.to_numpy()[:, table("saigegds_full_chain/variance_ratio.tsv")["id"] - 1]
    [fit] = logistic_fits(space, fits, [-1], torch.tensor(markers.T)[None])
    assert_allclose(
        ratio := float((fit.values["mixed"] / fit.values["plain"]).mean()), 0.9410507, rtol=1e-3
    )
    assert_allclose(
        uncorrected(tested, people["y"], risks, covariates, ratio)["t"], expected["z"], atol=5e-3
    )


@pytest.mark.usefixtures("unchecked")
def test_saigegds_through_a_run_with_probes_and_a_ratio(study):
    people, _, expected = saigegds()
    people.to_csv(path := study.folder / "people.tsv", sep="\t", index=False)
    found = study.mixed(
        genotypes={"path": need_shared("reference/mixed/saigegds_full_chain/geno.bed")},
        phenotypes={"path": path, "traits": "y", "binary": "y"},
        covariates={"path": path, "columns": "x*"},
        mixed={"exact_samples": 0},
    ).trait("y")
    assert study.read("traits.tsv")["tau"][0] == pytest.approx(SAIGEGDS_TAU, abs=0.15)
    both = found.join(expected["t"].rename("t_expected"), "id", how="inner")
    assert len(both) > 9900
    assert_allclose(both["t"], both["t_expected"], atol=0.15)
    assert any("Chromosome 1 holds nearly all" in text for text in study.qc()["warnings"])
