"""Sex on chromosome X, and diseases of one sex."""

import numpy as np
import pandas as pd
import pytest
import yaml

from manygwas import InputError
from manygwas.store.export import export_results
from oracle import assert_accurate, least_squares
from studies import Study, run_stages


def with_x(folder, on_x=40, one_copy=2):
    """20 autosomal variants, 10 pseudoautosomal ones, then X. A third of the samples are male."""
    study = Study(folder, variants=30 + on_x, traits=1)
    study.male = male = np.arange(240) % 3 == 0
    chroms = ["1"] * 20 + ["PAR1"] * 10 + ["X"] * on_x
    study.variants = [(chrom, f"v{n}", n + 1, "A", "C") for n, chrom in enumerate(chroms)]
    frequency = study.genotypes[:, 30:].mean(axis=0) / 2
    study.genotypes[male, 30:] = one_copy * study.random.binomial(1, frequency, (80, on_x))
    study.traits["y0"] += 2 * male
    return study


def check(study, results, rows=slice(None)):
    """Sex is a covariate on X and beside it, and nowhere else."""
    found, plain = results.trait("y0"), study.covariates.to_numpy(float)
    for on_x, design, used in (
        (False, plain, slice(None)),
        (True, np.column_stack([plain, study.male]), rows),
    ):
        part = found[(found["chrom"] != "1") == on_x]
        calls = study.genotypes[used][:, part["id"].str[1:].astype(int)]
        expected = least_squares(calls, study.traits[["y0"]].to_numpy()[used], design[used])
        assert_accurate(part[["beta"]], part[["se"]], part[["t"]], expected)
    assert study.qc()["warnings"] == []


def test_x_takes_the_recorded_sex(tmp_path):
    study = with_x(tmp_path)
    study.sexes = 2 - study.male
    study.sexes[:7] = 0
    check(study, study.run(), rows=slice(7, None))
    assert study.qc()["samples"][1]["dropped"]["unknown_sex_on_x"] == 7


@pytest.mark.parametrize(("name", "recorded"), [("c", True), ("Sex", False), ("f.31.0.0", False)])
def test_a_covariate_that_carries_sex_needs_no_further_cohort(tmp_path, name, recorded):
    study = with_x(tmp_path)
    study.covariates[name] = study.male.astype(int)
    study.sexes = 2 - study.male if recorded else None
    study.check(study.run())
    assert len(study.qc()["samples"]) == 1


@pytest.mark.parametrize("one_copy", [1, 2])
def test_sex_is_inferred_from_enough_variants(tmp_path, one_copy):
    study = with_x(tmp_path, 300, one_copy)
    check(study, study.run())
    assert study.qc()["covariates"][1]["columns"][-1]["column"] == "inferred sex (on X)"


@pytest.mark.parametrize("one_copy", [1, 2])
def test_too_few_variants_stop_a_scan_of_x_only(tmp_path, one_copy):
    study = with_x(tmp_path, 20, one_copy)
    study.sexes = study.male.astype(int)  # 0 is unknown, not female
    assert "covariates.path: [" in study.refusal()
    (on_x := tmp_path / "x.txt").write_text(" ".join(f"v{n}" for n in range(30, 50)))
    assert "pseudoautosomal" in study.refusal(variants={"exclude": on_x})
    on_x.write_text(" ".join(f"v{n}" for n in range(20, 50)))
    study.check(study.run(variants={"exclude": on_x}))
    with pytest.raises(InputError, match="Chromosome X needs"):  # the prepared traits still stand
        run_stages(study.config(), fresh=False)


def test_a_mixed_model_changes_on_x_alone(tmp_path):
    study = with_x(tmp_path)
    study.sexes = 2 - study.male
    found, h2 = study.mixed().trait("y0"), study.read("traits.tsv")["h2"]
    (others := tmp_path / "x.txt").write_text(" ".join(f"v{n}" for n in range(20)))
    study.covariates["sex"] = study.sexes
    adjusted = study.mixed(variants={"exclude": others}).trait("y0")
    np.testing.assert_allclose(found["t"][20:], adjusted["t"], atol=1e-3)
    del study.covariates["sex"]
    study.sexes = [1] * 240
    assert study.mixed().trait("y0")["t"][:20].equals(found["t"][:20])
    assert study.read("traits.tsv")["h2"].equals(h2)


@pytest.mark.parametrize("source", ["recorded", "covariate"])
def test_a_disease_of_one_sex_counts_that_sex_alone(study, source):
    rows = np.arange(240)
    female = rows % 3 == 0
    if source == "recorded":
        study.sexes = 1 + female
        study.variants = [("1" if n < 50 else "Y", f"v{n}", n + 1, "A", "C") for n in range(60)]
    else:
        study.covariates["sex"] = female.astype(int)
    ill = female & (rows < 90)
    traits = {"ill": ill, "by_chance": ~female & (rows < 30), "both": ill | (rows == 1)}
    study.traits = pd.DataFrame(traits).astype(int).assign(own=np.where(female, ill, np.nan))
    results = study.run(phenotypes={"binary": "*"})
    table = study.read("traits.tsv")
    assert (table["n"].tolist()[1:], table["cases"][0]) == ([240, 240, 80], 30)
    assert (table["n"][0], table["controls"][0]) == (80, 50)
    pd.testing.assert_frame_equal(results.trait("ill"), results.trait("own"))
    [(name, entry)] = study.qc()["samples"][0]["tables"][0]["one_sex"].items()
    assert (name, entry["samples"]) == ("ill", 160)
    export_results(study.output, "gwas-ssf", study.folder / "ssf", ["ill"], "GRCh38")
    [sample] = yaml.safe_load((study.folder / "ssf/ill.tsv.gz-meta.yaml").read_text())["samples"]
    assert (sample["sample_size"], sample["control_count"]) == (80, 50)


def test_the_pseudoautosomal_regions_need_sex_without_x_too(tmp_path):
    study = with_x(tmp_path, 0)
    assert "pseudoautosomal" in study.refusal()
    study.sexes = 2 - study.male
    check(study, study.run())
