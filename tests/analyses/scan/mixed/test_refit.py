"""h2 fitted again for each variant, against GEMMA and plain float64."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chi2

import formats
from families import Families, assert_close, imputed, projected_inverse, reml_share
from manygwas import open_results
from manygwas.compute.backend import Backend
from manygwas.kernels.minima import lowest
from manygwas.kernels.planes import TorchProduct
from outside import peer
from studies import run_stages, snapshot


def test_t_and_the_likelihood_ratio_are_gemmas_on_its_own_matrix(tmp_path):
    study = Families(tmp_path, samples=99, variants=400, siblings=9)
    random, gaps = study.random, study.random.random(99) < 0.3
    study.genotypes = 2.0 * (study.genotypes + random.random((99, 400)) > 1.5)  # inbred lines
    study.traits = pd.DataFrame(
        {
            "strong": (study.polygenic(0.9) + 2 * study.genotypes[:, 0]).mask(gaps),
            "none": random.normal(size=99).round(6) + np.arange(99) % 9 / 3,
            "inherited": study.polygenic(0.95),
        }
    )
    study.genotypes[::37, ::5] = np.nan
    config = study.config(scan={"model": "mixed"}, mixed={"kinship": tmp_path / "k.cXX.txt"})
    np.savetxt(tmp_path / "c", study.design)
    study.traits.to_csv(tmp_path / "p", sep=" ", na_rep="NA", header=False, index=False)
    files = "-bfile", tmp_path / "g", "-p", tmp_path / "p", "-outdir", tmp_path
    peer("gemma", *files, "-n", 2, "-gk", 1, "-o", "k")
    config["mixed"]["refit"] = True
    run_stages(config)
    bounds = set()
    for number, name in enumerate(study.traits, 1):
        model = "-k", tmp_path / "k.cXX.txt", "-c", tmp_path / "c"
        peer("gemma", *files, *model, "-n", number, "-lmm", 4)
        theirs = pd.read_csv(tmp_path / "result.assoc.txt", sep="\t").set_index("rs")
        found = open_results(study.output).trait(name)
        found = found[found["id"].isin(theirs.index) & (found["method"] == "mixed-refit")]
        assert len(found) > 330
        assert_close(found, theirs.assign(t=theirs["beta"] / theirs["se"]))
        p = theirs["p_lrt"][found["id"]].to_numpy()
        assert found["lrt"].to_numpy() == pytest.approx(chi2.isf(p, 1), rel=1e-3, abs=1e-3)
        assert found["neg_log10_p_lrt"].to_numpy() == pytest.approx(-np.log10(p), 1e-3, 5e-3)
        bounds |= {*theirs["l_remle"], *theirs["l_mle"]} & {1e-5, 1e5}
    assert bounds == {1e-5, 1e5}


@pytest.mark.usefixtures("unchecked", "few_probes")
def test_dosages_with_a_chromosome_left_out_beside_a_binary_trait(tmp_path, monkeypatch):
    study = Families(tmp_path, samples=100, variants=200, chromosomes=2)
    study.traits["y"] = study.traits["y"].mask(study.random.random(100) < 0.1)
    study.traits["ill"] = study.disease(0.5, 0.4)
    array, matrix = study.config()["genotypes"]["path"], study.relationship(1)
    records = [
        row | {"chrom": str(c)} for row, c in zip(formats.imputed(study), study.chrom, strict=True)
    ]
    near = imputed(study.genotypes)[:, 7] + study.random.normal(0, 0.004, 100)
    study.covariates["near"] = near.round(6)
    sections = {
        "genotypes": {"path": formats.write_bgen(tmp_path / "g.bgen", study.ids, records)},
        "phenotypes": {"binary": "ill"},
        "mixed": {"genotypes": array, "refit": True},
    }
    scan = {"hit_p": 0.1, "max_inflation": None}
    found = study.mixed(scan=scan, **sections).trait("y").set_index("id")
    rows = study.traits["y"].notna().to_numpy()
    y, matrix = study.traits["y"].to_numpy()[rows], matrix[rows][:, rows]
    for variant in range(5, 10):
        g, design = imputed(study.genotypes[rows])[:, variant], study.design[rows]
        share = reml_share(matrix, np.column_stack([design, g]), y)
        p = projected_inverse(share * matrix + (1 - share) * np.eye(len(y)), design)
        beta = g @ p @ y / (g @ p @ g)
        se = ((y @ p @ y / (g @ p @ g) - beta**2) / (len(y) - 5)) ** 0.5
        assert found.loc[f"v{variant}", ["t", "se"]].tolist() == pytest.approx(
            [beta / se, se], 1e-3, 1e-4
        )
    hits = study.read("results.tsv.gz")
    assert (hits["lrt"].isna() == (hits["trait"] == "ill")).all() and (
        hits["neg_log10_p"] >= 1
    ).all()

    expected, on_torch = snapshot(study.output), Backend(torch.device("cpu"), TorchProduct(False))
    monkeypatch.setattr("manygwas.compute.backend.choose_backend", lambda _: on_torch)
    study.mixed(threads=2, scan=scan | {"shard_variants": 67}, **sections)
    assert snapshot(study.output) == expected

    sections["mixed"]["refit"] = False
    run_stages(study.config(scan=scan | {"model": "mixed"}, **sections), fresh=False)
    assert set(open_results(study.output).trait("y")["method"]) == {"mixed-exact"}


@given(st.floats(-3, 43), st.floats(0, 0.05))
def test_a_minimum_between_the_points_is_found_even_if_an_end_looks_lower(centre, gap):
    def function(x):
        return np.minimum(np.cosh((x - centre) / 2), 1 + gap + (x if centre > 20 else 40 - x))

    values = torch.from_numpy(function(np.arange(41.0)))[:, None]
    expected = function(np.linspace(0, 40, 40_001)).min()
    assert lowest(values).of(values).item() == pytest.approx(expected, abs=1e-3)
