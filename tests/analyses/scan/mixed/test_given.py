"""A dense relationship matrix that comes from a file, or goes to one."""

import gzip

import numpy as np
import pandas as pd
import pytest

from families import Families, assert_close, assert_near
from manygwas import InputError
from manygwas.pipeline.config import parse_config
from manygwas.store.export import export_results
from outside import peer
from studies import run_stages

UNCHECKED = {"max_inflation": None}


@pytest.fixture
def study(tmp_path):
    return Families(tmp_path, samples=120, variants=300)


def write_gcta(stem, matrix, ids):
    matrix[np.tril_indices(len(matrix))].astype("<f4").tofile(f"{stem}.grm.bin")
    stem.with_suffix(".grm.id").write_text("".join(f"f\t{name}\n" for name in ids))
    return f"{stem}.grm.bin"


def write_text(path, matrix):
    np.savetxt(path, matrix, "%.7g", "\t")
    return path


@pytest.mark.parametrize("exact_samples", [0, 4000])
@pytest.mark.usefixtures("unchecked")
def test_a_matrix_of_other_samples_in_another_order_and_scale(tmp_path, exact_samples):
    study = Families(tmp_path, samples=301, variants=900, siblings=2)
    study.traits["gaps"] = study.traits["y"].mask(study.random.random(301) < 0.1)
    study.traits["ill"] = study.disease(0.9, 0.3)
    order, whole = [*study.random.permutation(300), 0], study.relationship()
    ids = [*np.take(study.ids, order[:-1]), "stranger"]
    path = write_gcta(tmp_path / "k", 1e-3 * whole[order][:, order], ids)
    mixed = {"kinship": path, "exact_samples": exact_samples}
    results = study.mixed(scan=UNCHECKED, mixed=mixed, phenotypes={"binary": "ill"})
    assert study.qc()["samples"][0]["dropped"]["not_in_relationship_matrix"] == 1
    assert any("1 samples" in text for text in study.qc()["warnings"])

    study.traits.loc[300] = np.nan
    study.relationship = lambda _: whole / whole.diagonal()[:300].mean()
    check = assert_close if exact_samples else assert_near
    check(results.trait("gaps"), study.expected("gaps")[0])
    found, tau = results.trait("ill"), study.read("traits.tsv")["tau"][2]
    check(found[found["method"] == "score"], study.expected_scores("ill", tau))
    with pytest.raises(InputError, match="leaves no chromosome out"):
        export_results(study.output, "ldsc", tmp_path / "out", ["y"], None)


@pytest.mark.usefixtures("unchecked")
def test_the_matrix_is_written_for_other_programs_and_read_back(study):
    kept = study.private / "kinship"
    expected = study.mixed(mixed={"loco": False, "write_kinship": "gemma"}).trait("y")
    np.testing.assert_allclose(np.loadtxt(kept / "cohort1.txt"), study.relationship(), atol=1e-5)
    text = (kept / "cohort1.txt").read_text().replace("\t", ",").replace("\n", ",\r\n")
    (study.folder / "k.txt.gz").write_bytes(gzip.compress(text.encode("utf-8-sig")))
    (kept / "cohort1.txt.id").rename(study.folder / "k.txt.id")

    config = study.config(scan={"model": "mixed"}, mixed={"write_kinship": "gcta"})
    run_stages(config, fresh=False, until="build_relationship")
    assert not (kept / "cohort1.txt").exists() and not list(study.output.rglob("cohort1.*"))
    peer("plink2", "--bfile", study.folder / "g", "--make-grm-bin", "--out", study.folder / "k")
    for ending in ("bin", "N.bin"):
        theirs = np.fromfile(study.folder / f"k.grm.{ending}", "<f4")
        np.testing.assert_allclose(
            np.fromfile(kept / f"cohort1.grm.{ending}", "<f4"), theirs, atol=1e-5
        )
    assert (kept / "cohort1.grm.id").read_text() == (study.folder / "k.grm.id").read_text()
    for name in ("k.txt.gz", "k.grm.bin"):
        found = study.mixed(mixed={"kinship": study.folder / name}).trait("y")
        assert_close(found, expected.set_index("id"), 2e-4)


def test_bad_matrices_are_refused(study):
    whole, folder, config = study.relationship(), study.folder, study.config()

    def refusal(path, **mixed):
        given = {"scan": {"model": "mixed"}, "mixed": {"kinship": str(path), **mixed}}
        with pytest.raises(InputError) as caught:
            run_stages(config | given, fresh=False, until="residualize")
        return str(caught.value)

    def with_cell(value, both=True):
        matrix = whole.copy()
        matrix[5, 2], matrix[2, 5] = value, value if both else matrix[2, 5]
        return write_text(folder / "k.txt", matrix)

    assert "k.txt is not symmetric: row 6, column 3 has 0.7" in refusal(with_cell(0.7, False))
    assert "k.txt is not positive definite: it has an eigenvalue" in refusal(with_cell(1.5))
    assert "no number in row 3, column 6" in refusal(with_cell(np.nan))
    assert "not of distances" in refusal(write_text(folder / "k.txt", 1 - np.eye(120)))
    assert "line 1: 119 values, where" in refusal(write_text(folder / "k.txt", whole[1:, 1:]))
    assert "has 119 rows" in refusal(write_text(folder / "k.txt", whole[1:]))
    pd.DataFrame(whole, study.ids, study.ids).to_csv(folder / "k.csv")
    assert "without the names of rows" in refusal(folder / "k.csv")
    others = [f"x{n}" for n in range(120)]
    assert "k.grm.id has no sample in common" in refusal(write_gcta(folder / "k", whole, others))
    assert "'s0' is in lines 1 and 2" in refusal(write_gcta(folder / "k", whole, ["s0"] * 120))
    assert "the 119 samples in" in refusal(path := write_gcta(folder / "k", whole, study.ids[1:]))
    (folder / "k.grm.id").unlink()
    assert "k.grm.id does not exist" in refusal(path)
    assert "Did you mean 'sparse'?" in refusal("Sparse")
    assert "`mixed.exact_samples: 120`" in refusal("dense", refit=True, exact_samples=100)
    with pytest.raises(InputError, match="genotypes has no use"):
        parse_config(config | {"mixed": {"kinship": "k.txt", "genotypes": "a.bed"}}, "config")


def test_eigenvalues_just_below_0_are_raised(study):
    values, vectors = np.linalg.eigh(study.relationship())
    values[:3] = -0.03
    path = write_text(study.folder / "k.txt", vectors * values @ vectors.T)
    found = study.mixed(mixed={"kinship": path}).trait("y")
    assert any("eigenvalues down to -0.03" in text for text in study.qc()["warnings"])
    study.relationship = lambda _: vectors * values.clip(0) @ vectors.T
    assert_close(found, study.expected("y")[0])


def test_a_matrix_in_the_wrong_order_stops_the_run(tmp_path):
    study = Families(tmp_path, samples=240, variants=1000, siblings=8)
    study.traits["y"], whole = study.polygenic(0.8), study.relationship()
    config = study.config(scan={"model": "mixed"}, mixed={"kinship": tmp_path / "k.txt"})
    write_text(tmp_path / "k.txt", whole)
    run_stages(config, until="check_inflation")
    order = study.random.permutation(240)
    write_text(tmp_path / "k.txt", whole[order][:, order])
    with pytest.raises(InputError, match=r"k\.txt does not hold would inflate .* in the order"):
        run_stages(config, fresh=False, until="check_inflation")
