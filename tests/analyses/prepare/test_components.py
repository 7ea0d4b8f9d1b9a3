"""covariates.genotype_pcs and covariates.trait_pcs."""

import json
import re

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from manygwas.analyses.prepare.pcs import traits as of_traits
from manygwas.analyses.prepare.pcs.chapter import components_chapter
from manygwas.analyses.prepare.pcs.density import densities
from manygwas.compute.choice import for_relationship
from manygwas.genotypes.packed import pack
from manygwas.kernels.eigen import SPARE, leading_eigenpairs
from manygwas.kernels.relationship import Streamed
from outside import peer
from structured import mean_chi_square, populations, study_of
from studies import Study, run_stages, snapshot, tile_ids, write_plink

GROUPS = np.repeat([0, 1, 2], [130, 70, 40])
CHILDREN = {240: (0, 1), 241: (130, 131), 242: (200, 201)}
MORE_VARIANTS = pytest.mark.parametrize("ancestry", [3000], indirect=True)


def table(study, kind="genotype"):
    return pd.read_csv(study.private / f"prepared/{kind}_pcs.tsv", sep="\t", index_col="IID")


def used(study):
    names = (study.private / "prepared/genotype_pcs.variants.txt").read_text().split()
    return {int(name[1:]) for name in names}


def fitted(study, threads=1, **sections):
    return run_stages(study.config(**sections), threads, until="fit_components")


def few(study):
    """Only these are scanned. The components still come from all."""
    (path := study.folder / "few.txt").write_text(" ".join(f"v{n}" for n in range(0, 1500, 25)))
    return {"extract": path}


def correlations(first, second):
    pairs = zip(np.asarray(first).T, np.asarray(second).T, strict=False)
    return np.abs([np.corrcoef(one, other)[0, 1] for one, other in pairs])


@pytest.fixture
def ancestry(tmp_path, request):
    """Three populations, a child in each, and a trait that differs between them."""
    random = np.random.default_rng(0)
    calls = populations(random, GROUPS, getattr(request, "param", 1500), 0.03)
    children = [random.binomial(1, calls[list(pair)] / 2).sum(axis=0) for pair in CHILDREN.values()]
    traits = random.normal(size=(243, 2)) + np.append(GROUPS, [0, 1, 2])[:, None]
    return study_of(tmp_path, np.vstack([calls, *children]), traits)


@pytest.fixture
def panel(tmp_path):
    """Traits with three hidden factors and an effect of age."""
    study = Study(tmp_path, samples=150, traits=80)
    study.factors = study.random.normal(size=(150, 3))
    study.traits += study.factors * [2, 1.2, 0.7] @ study.random.normal(size=(3, 80))
    study.traits = study.traits.add(study.covariates["age"] / 3, axis=0).round(5)
    return study


@MORE_VARIANTS
def test_they_are_plink2s_on_the_unrelated_and_relatives_are_projected(ancestry):
    ancestry.genotypes[ancestry.random.random(ancestry.genotypes.shape) < 0.01] = np.nan
    fitted(ancestry, covariates={"genotype_pcs": 6})
    stem, out = ancestry.private / "prepared/genotype_pcs", ancestry.folder / "g"
    chosen = "--keep", f"{stem}.samples.txt", "--extract", f"{stem}.variants.txt"
    peer("plink2", "--bfile", out, *chosen, "--pca", 6, "meanimpute", "--out", out)
    theirs = pd.read_csv(f"{out}.eigenvec", sep="\t", index_col="IID").drop(columns="#FID")
    ours = table(ancestry)
    assert list(theirs.index) == ancestry.ids[:240]
    assert (list(ours.index), list(ours)) == (ancestry.ids, list(theirs))
    assert correlations(ours[:240], theirs).min() > 0.9999
    shares = json.loads((ancestry.output / "components/genotype_pcs.json").read_text())
    ratios = shares["summary"]["variance_explained"] / np.loadtxt(f"{out}.eigenval")
    np.testing.assert_allclose(ratios, 1 / 240, rtol=0.03)
    for child, parents in CHILDREN.items():
        between = ours.iloc[list(parents), :2].mean()
        np.testing.assert_allclose(ours.iloc[child, :2], between, atol=0.2)


def test_shrunken_projections_leave_no_stratification(tmp_path):
    """A quarter of a small cohort is projected, along a weak component."""
    random, groups = np.random.default_rng(1), np.arange(400) % 2
    calls = populations(random, groups, 6000, 0.008)
    is_shared = random.random(calls[:100].shape) < 0.6  # about as siblings are alike
    calls[100:200] = np.where(is_shared, calls[:100], calls[100:200])
    traits = random.normal(size=(400, 8)) + groups[:, None]
    fitted(study := study_of(tmp_path, calls[:, :3000], traits), covariates={"genotype_pcs": 2})
    assert (
        len((study.private / "prepared/genotype_pcs.samples.txt").read_text().splitlines()) == 300
    )
    without, found, truth = (
        np.mean([mean_chi_square(calls[:, 3000:], trait, given) for trait in traits.T])
        for given in (np.zeros((400, 0)), table(study), groups)
    )
    assert without > 1.4 and found == pytest.approx(truth, abs=0.02)


def test_the_stop_offers_them_and_they_lift_it(ancestry):
    message = ancestry.refusal(covariates={"path": None})
    [count] = re.findall(r"`covariates.genotype_pcs: (\d+)`", message)
    covariates = {"path": None, "genotype_pcs": int(count)}
    results = ancestry.run(covariates=covariates, variants=few(ancestry))
    ancestry.check(results, design=table(ancestry).to_numpy())
    qc, first = ancestry.qc(), snapshot(ancestry.output)
    assert (qc["genotype_pcs"]["projected"], qc["covariates"][0]["kept"]) == (3, 10)
    assert not qc["warnings"]

    saved = (ancestry.private / "prepared/genotype_pcs.tsv").rename(ancestry.folder / "pcs.tsv")
    ancestry.run(covariates={"path": saved}, variants=few(ancestry))
    assert snapshot(ancestry.output) == first


def test_threads_change_no_bit(ancestry, monkeypatch):
    monkeypatch.setattr(of_traits, "TILE_VALUES", 1000)
    ancestry.traits = pd.DataFrame(ancestry.random.normal(size=(243, 40))).add_prefix("y")
    found = []
    for threads in (1, 3):
        fitted(ancestry, threads, covariates={"genotype_pcs": 3, "trait_pcs": 3})
        found.append(pd.concat([table(ancestry), table(ancestry, "trait")]))
    assert found[0].equals(found[1])


@MORE_VARIANTS
def test_ld_and_long_regions_are_left_out(ancestry):
    calls, random = ancestry.genotypes, ancestry.random
    calls[:, 1:100:2] = calls[:, 0:100:2]
    # An inversion whose variants are each too weakly linked to be pruned.
    inverted = random.binomial(2, 0.5, (243, 1))
    calls[:, 700:900] = random.binomial(2, 0.33 + 0.17 * inverted, (243, 200))
    for n in range(2900, 3000):
        ancestry.variants[n] = (6, f"v{n}", 30_000_000 + n, "A", "C")
    fitted(ancestry, covariates={"genotype_pcs": 4})
    kept = used(ancestry)
    assert not any({n, n + 1} <= kept for n in range(0, 100, 2))
    assert not kept & {*range(700, 900), *range(2900, 3000)}
    assert len(kept) > 2500
    assert correlations(table(ancestry), inverted.repeat(4, axis=1)).max() < 0.25


@MORE_VARIANTS
def test_files_with_other_samples_share_one_set(ancestry):
    calls, ids, folder = ancestry.genotypes, ancestry.ids, ancestry.folder
    fitted(ancestry, covariates={"genotype_pcs": 2})
    whole, variants = table(ancestry), ancestry.variants
    on_x = [("X", f"x{n}", n + 1, "A", "C") for n in range(20)]
    paths = [
        write_plink(folder / "a", calls[2:, :1500], ids[2:], variants[:1500]),
        write_plink(folder / "b", calls[:0:-1, 1500:], ids[:0:-1], variants[1500:]),
        write_plink(folder / "x", calls[:, :20], ids, on_x, [2] * 243),
    ]
    ancestry.run(genotypes={"path": paths}, covariates={"genotype_pcs": 2}, variants=few(ancestry))
    found = table(ancestry)
    assert sorted(found.index) == sorted(ids[1:])
    assert np.abs(found - whole).drop("s1").max().max() < 0.1
    assert found["PC1"]["s1"] / whole["PC1"]["s1"] > 0.8  # from half of the variants
    assert [one["dropped"]["no_genotype_pcs"] for one in ancestry.qc()["samples"]] == [0, 0, 1]


def test_inbred_lines_and_few_variants_get_warnings(tmp_path):
    study = Study(tmp_path, variants=300)
    study.genotypes = 2.0 * (study.genotypes > 0)
    study.run(covariates={"genotype_pcs": 2})
    siblings, few = study.qc()["warnings"]
    assert "even siblings" in siblings
    assert "on 1 chromosome(s)" in few


def test_more_than_the_data_allow_are_refused(tmp_path):
    study = Study(tmp_path)
    assert "60 independent variants allow 30" in study.refusal(covariates={"genotype_pcs": 40})
    assert "4 quantitative trait(s)" in study.refusal(covariates={"trait_pcs": 4})
    study.variants = [("X", f"v{n}", n + 1, "A", "C") for n in range(60)]
    assert "autosomal variants" in study.refusal(covariates={"genotype_pcs": 2})


def test_trait_components_are_those_of_the_standardised_residuals(panel, monkeypatch):
    monkeypatch.setattr(of_traits, "TILE_VALUES", 1000)
    results = panel.run(covariates={"trait_pcs": 5})
    design = np.column_stack([np.ones(150), panel.covariates])
    residuals = panel.traits - design @ np.linalg.lstsq(design, panel.traits)[0]
    vectors, sizes, _ = np.linalg.svd(residuals / residuals.std())
    found = table(panel, "trait")
    assert correlations(found, vectors).min() > 0.9999
    shares = panel.qc()["trait_pcs"]["variance_explained"]
    np.testing.assert_allclose(shares, sizes[:5] ** 2 / np.sum(sizes**2), rtol=1e-3)
    panel.check(results, design=np.column_stack([panel.covariates, found]), traits=["y0", "y9"])


def test_gaps_shrink_no_sample_and_binary_traits_are_only_adjusted(panel):
    fitted(panel, covariates={"trait_pcs": 3})
    whole = table(panel, "trait")
    panel.traits = panel.traits.mask(panel.random.random(panel.traits.shape) < 0.1)
    panel.traits.iloc[:30, :50] = np.nan
    panel.traits["ill"] = (panel.factors[:, 0] + panel.random.normal(size=150) > 0).astype(int)
    results = panel.run(covariates={"trait_pcs": 3}, phenotypes={"binary": "ill"})
    found = table(panel, "trait")
    assert correlations(found, whole)[0] > 0.98
    assert found["PC1"][:30].std() / whole["PC1"][:30].std() == pytest.approx(1, abs=0.15)
    assert (panel.qc()["trait_pcs"]["traits"], len(results.trait("ill"))) == (80, 60)


def test_more_traits_redo_everything(panel):
    config = panel.config(covariates={"trait_pcs": 3}, phenotypes={"traits": "y?"})
    run_stages(config)
    tiles, config["phenotypes"]["traits"] = tile_ids(panel.output), ["y?", "y10"]
    assert "of only 10 traits" in panel.qc()["warnings"][0]
    run_stages(config, fresh=False)
    added = snapshot(panel.output)
    assert not set(tiles.values()) & set(tile_ids(panel.output).values())
    run_stages(config)
    assert snapshot(panel.output) == added


def test_the_chapter_shows_only_full_cells(ancestry):
    run = fitted(ancestry, covariates={"genotype_pcs": 3, "trait_pcs": 1})
    chapter = components_chapter(run)
    counts = [int(count) for count in re.findall(r"<title>(\d+) samples", chapter.html)]
    assert chapter.html.count('class="density"') == 3
    assert min(counts) >= 5
    assert "fitted on 240 samples and projected to 3 of their relatives" in chapter.methods
    assert components_chapter(run_stages(ancestry.config(), until="index_variants")) is None


def test_an_outlier_moves_no_axis_and_fills_no_cell():
    scores = np.random.default_rng(0).normal(size=(2, 500))
    near, far = (densities(np.column_stack([scores, [x, -x]])) for x in (20, 50))
    assert near == far
    assert np.abs(near[0].limits).max() <= 4
    assert not set(np.ravel(near[0].counts)) & {1, 2, 3, 4}


@given(st.integers(2, 150), st.integers(1, 150), st.integers(1, 8), st.integers(0, 99))
def test_eigenpairs_are_numpys_whatever_the_rank(samples, columns, count, seed):
    random, count = np.random.default_rng(seed), min(count, samples, columns)
    factor = random.normal(size=(samples, columns)) * np.exp(random.normal(size=columns))
    matrix, start = factor @ factor.T, random.normal(size=(count + SPARE, samples))
    values, vectors = leading_eigenpairs(
        lambda rows: rows @ torch.from_numpy(matrix), torch.from_numpy(start), count, factor.size
    )
    true_values, true_vectors = (one[..., ::-1] for one in np.linalg.eigh(matrix))
    top = true_values[0]
    np.testing.assert_allclose(values[:count], true_values[:count], rtol=1e-4, atol=1e-7 * top)
    gaps = np.sort(np.abs(true_values[:count, None] - true_values))[:, 1]
    cosines = np.abs(np.diag(vectors[:count].numpy() @ true_vectors))
    assert (cosines[gaps > 0.01 * true_values[:count] + 1e-5 * top] > 0.999).all()


def test_both_products_give_the_loadings():
    random = np.random.default_rng(0)
    calls, vectors = random.integers(-1, 3, (300, 601)), random.normal(size=(2, 601))
    frequency = random.uniform(0.1, 0.9, (300, 1))
    z = (calls - 2 * frequency) * (calls >= 0) / np.sqrt(2 * frequency * (1 - frequency))
    arrays = torch.from_numpy(pack(calls)), 601, torch.tensor(frequency[:, 0]).float()
    plain = Streamed(*arrays, torch.zeros(300, dtype=torch.long))
    for matrix in (plain, for_relationship(plain)):
        np.testing.assert_allclose(matrix.loadings(torch.tensor(vectors)), vectors @ z.T, atol=0.01)


@pytest.mark.parametrize(
    "sections",
    [
        {"scan": {"model": "mixed"}, "mixed": {"kinship": "sparse"}},
        {"scan": {"interaction": "age"}},
    ],
    ids=["sparse", "interaction"],
)
def test_other_models_get_them_as_if_from_a_table(ancestry, sections):
    sections = sections | {"variants": few(ancestry)}
    ancestry.run(covariates={"genotype_pcs": 2}, **sections)
    assert ancestry.qc()["genotype_pcs"]["projected"] == 3
    first = snapshot(ancestry.output)
    saved = (ancestry.private / "prepared/genotype_pcs.tsv").rename(ancestry.folder / "pcs.tsv")
    ancestry.run(covariates={"path": [ancestry.folder / "covariates.tsv", saved]}, **sections)
    assert snapshot(ancestry.output) == first


def test_more_traits_repeat_neither_the_fit_nor_the_scan(ancestry):
    config = ancestry.config(covariates={"genotype_pcs": 2}, phenotypes={"traits": "y0"})
    run_stages(config)
    fit = ancestry.private / "prepared/genotype_pcs.npy"
    before = fit.stat().st_mtime_ns, tile_ids(ancestry.output)
    config["phenotypes"]["traits"] = None
    run_stages(config, fresh=False)
    assert (fit.stat().st_mtime_ns, tile_ids(ancestry.output)) == before
