"""A relationship matrix of close relatives only: finding it, reading it, and fitting with it."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from families import (
    Families,
    assert_close,
    assert_near,
    projected_inverse,
    reml_share,
    write_sparse,
)
from manygwas import InputError
from manygwas.cohort import kinship
from manygwas.cohort.by_family import family_fits
from manygwas.cohort.sparse_matrix import SparseMatrix, as_pairs
from manygwas.kernels import families
from structured import components, polygenic, populations, sibships, study_of
from studies import run_stages, snapshot, write_plink

MIXED = {"model": "mixed"}


def read_sparse(path):
    rows, columns, values = np.loadtxt(path, "i,i,d", unpack=True)
    matrix = np.zeros((rows.max() + 1,) * 2)
    matrix[rows, columns] = matrix[columns, rows] = values
    return matrix


@given(st.integers(0, 10**6), st.integers(0, 40), st.floats(0, 0.5))
def test_the_fit_by_families_is_that_of_dense_algebra(seed, count, missing):
    random = np.random.default_rng(seed)
    ends = np.unique(np.sort(random.integers(0, 50, (count, 2))), axis=0)
    ends = ends[ends[:, 0] < ends[:, 1]]
    matrix = SparseMatrix(
        as_pairs(*ends.T, random.uniform(0.1, 1, len(ends))), random.uniform(1, 1.2, 50)
    )
    dense = (matrix := matrix.made_positive()[0]).dense().astype(float)
    assert np.linalg.eigvalsh(dense)[0] > -2e-4
    blocks = families.Families.of(map(torch.from_numpy, one) for one in matrix.families())
    design = np.column_stack([np.ones(50), random.normal(size=50), np.arange(50) < 2])
    traits = random.multivariate_normal(np.zeros(50), dense + np.eye(50), 3)
    np.testing.assert_allclose(blocks.times(torch.tensor(traits)), traits @ dense, atol=1e-5)
    traits[::2, (random.random(50) < missing) | (np.arange(50) < 2)] = np.nan
    markers = random.normal(size=(2, 50)).astype(np.float32)
    scores, values = family_fits(
        blocks, *map(torch.from_numpy, (np.linalg.qr(design)[0].T, traits, markers))
    )
    for row, trait in enumerate(traits):
        has, share = ~np.isnan(trait), values["genetic"][row].item()
        y, own, x, g = trait[has], dense[has][:, has], design[has, : 2 + row % 2], markers[:, has]

        def loss(share, y=y, own=own, x=x):
            inverse = np.linalg.inv(variance := share * own + (1 - share) * np.eye(len(y)))
            volume = np.linalg.slogdet(variance)[1] + np.linalg.slogdet(x.T @ inverse @ x)[1]
            return (len(y) - x.shape[1]) * np.log(y @ projected_inverse(variance, x) @ y) + volume

        assert loss(share) < loss(reml_share(own, x, y)) + 1e-3
        p = projected_inverse(share * own + (1 - share) * np.eye(len(y)), x)
        np.testing.assert_allclose(scores[row, has], p @ y, 1e-2, 1e-3)
        np.testing.assert_allclose(values["mixed"][row], (g @ p * g).sum(1), 1e-2)


@pytest.mark.usefixtures("few_probes")
def test_relatives_are_found_in_an_array_and_tests_are_generalised_least_squares(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(kinship, "TILE_SAMPLES", 128)
    study = Families(tmp_path, samples=300, variants=3000, siblings=3)
    study.traits["gaps"] = study.polygenic(0.6).mask(study.random.random(300) < 0.1)
    study.traits["ill"] = study.disease(0.9, 0.3)
    order = study.random.permutation(299)
    array = write_plink(tmp_path / "a", study.genotypes[order], list(np.take(study.ids, order)))
    study.genotypes, study.chrom, study.variants = (
        x[:200] if isinstance(x, list) else x[..., :200]
        for x in (study.genotypes, study.chrom, study.variants)
    )
    sections = {"phenotypes": {"binary": "ill"}, "mixed": {"kinship": "sparse", "genotypes": array}}
    results, expected = study.mixed(**sections), snapshot(study.output)
    assert study.qc()["samples"][0]["dropped"]["not_in_relationship_matrix"] == 1
    assert any("holds relationships over 0.1" in text for text in study.qc()["warnings"])
    matrix = np.eye(300)
    matrix[:299, :299] = read_sparse(study.private / "kinship/relatives.grm.sp")
    siblings = np.kron(np.eye(100), np.ones((3, 3)) + np.eye(3))[:299, :299] / 2
    assert np.abs(matrix[:299, :299] - siblings)[siblings > 0].max() < 0.13
    assert np.count_nonzero(matrix[:299, :299][siblings == 0]) <= 10

    study.relationship, whole = lambda _: matrix, study.traits.copy()
    study.traits.loc[299] = np.nan
    assert_close(results.trait("gaps"), study.expected("gaps")[0])
    found, tau = results.trait("ill"), study.read("traits.tsv")["tau"][2]
    assert_close(found[found["method"] == "score"], study.expected_scores("ill", tau))

    for ending in ("sp", "id"):
        (study.private / f"kinship/relatives.grm.{ending}").rename(tmp_path / f"k.grm.{ending}")
    study.traits, sections["mixed"] = whole, {"kinship": tmp_path / "k.grm.sp"}
    study.mixed(**sections)
    assert snapshot(study.output) == expected


def test_a_larger_cohort_goes_by_families_and_the_variance_ratio(tmp_path):
    study = Families(tmp_path, samples=800, variants=150, siblings=2)
    order = study.random.permutation(800)
    matrix = np.kron(np.eye(400), [[1, 0.5], [0.5, 1]])
    study.traits["gaps"] = study.polygenic(0.4).mask(study.random.random(800) < 0.2)
    study.traits["ill"] = study.disease(0.9, 0.3)
    path = write_sparse(tmp_path / "k", matrix[order][:, order], np.take(study.ids, order))
    sections = {"phenotypes": {"binary": "ill"}, "mixed": {"kinship": path, "exact_samples": 0}}
    results, traits = study.mixed(**sections), study.read("traits.tsv").set_index("trait")
    study.relationship, study.chrom = lambda _: matrix, np.ones(150)
    (expected, share), found = study.expected("gaps"), results.trait("gaps")
    assert traits["h2"]["gaps"] == pytest.approx(share, abs=1e-3)
    assert set(found["method"]) == {"mixed-ratio"} and traits["tau"]["ill"] > 0.1
    assert_near(found, expected)
    found = results.trait("ill")
    assert_near(
        found[found["method"] == "score"], study.expected_scores("ill", traits["tau"]["ill"])
    )


def test_bad_sparse_matrices_are_refused(tmp_path, monkeypatch):
    study = Families(tmp_path, samples=60, variants=300, siblings=2)
    config, matrix = study.config(scan=MIXED), np.kron(np.eye(30), [[1, 0.5], [0.5, 1]])

    def refusal(kind=None, more="", ids=study.ids, matrix=matrix):
        with (path := write_sparse(tmp_path / "k", matrix, ids)).open("a") as stream:
            stream.write(more)
        with pytest.raises(InputError) as caught:
            mixed = {"mixed": {"kinship": kind or str(path)}}
            run_stages(config | mixed, fresh=False, until="find_relatives")
        return str(caught.value)

    assert "k.grm.id has no sample in common" in refusal(ids=[f"x{n}" for n in range(60)])
    assert "differ from genotyped ones only in" in refusal(ids=["S0", *study.ids[1:]])
    assert "line 89 reads '59 58 0.5'" in refusal(ids=study.ids[:-1])
    assert "line 91: a .grm.sp has a row" in refusal(more="5\t1\t300\t0.2\n")
    assert "line 91, column 3" in refusal(more="5\t1\thalf\n")
    assert "not symmetric: lines 2 and 91" in refusal(more="0\t1\t0.25\n")
    assert "not positive definite: in the family of row 4" in refusal(more="6\t4\t1.4\n")
    assert "sample 1 of its list has 0" in refusal(matrix=matrix - np.eye(60))
    assert "hides even siblings" in refusal("sparse")
    monkeypatch.setattr("manygwas.cohort.sparse_matrix.MAX_FAMILY", 3)
    assert "join 4 samples into one family" in refusal(more="6\t4\t0.1\n")


def test_ancestry_and_relatives_that_the_matrix_lacks_stop_the_run(tmp_path):
    random, groups = np.random.default_rng(0), np.arange(600) % 2
    calls = sibships(random, 600, 40, 0, 2000)
    traits = polygenic(random, calls, 0.7, 4)
    study = study_of(tmp_path, calls, traits, components(calls, 4))

    def check(matrix="sparse"):
        run_stages(study.config(scan=MIXED, mixed={"kinship": matrix}), until="check_inflation")

    check()
    assert study.read("inflation/traits.tsv")["inflation"].between(0.95, 1.05).all()
    with pytest.raises(InputError, match=r"relatives that .*k\.grm\.sp does not hold"):
        check(write_sparse(tmp_path / "k", np.eye(600), study.ids))

    calls[240:] = populations(random, groups[240:], 2000, 0.05)
    study.genotypes = calls.astype(float)
    study.traits = pd.DataFrame({"y": traits[:, 0] + groups * (np.arange(600) >= 240)})
    with pytest.raises(InputError, match=r"only close relatives.* components.*kinship: dense"):
        check()
    study.covariates = pd.DataFrame(components(calls, 8)).add_prefix("pc")
    check()
