"""Real genotypes: 1000 Genomes samples from Debian's bolt-lmm-example, against plink2 --glm."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

from manygwas import open_results
from oracle import assert_accurate
from outside import bolt_example, peer
from studies import run_stages

EXPORTS = {
    "pgen": ["--make-pgen"],
    "vcf.gz": ["--export", "vcf", "bgz", "id-paste=iid"],
    "bcf": ["--export", "bcf", "id-paste=iid"],
}


@pytest.fixture(scope="module")
def bolt(tmp_path_factory):
    return bolt_example(tmp_path_factory.mktemp("bolt"))


def config(bolt, genotypes, **phenotypes):
    table = str(bolt / "eur.pheno.covars")
    return {
        "output": str(bolt / "results"),
        "genotypes": {"path": str(bolt / genotypes)},
        "phenotypes": {"path": table, "traits": ["PHENO"], **phenotypes},
        "covariates": {"path": table, "columns": ["QCOV*", "CAT_COV"], "missing_codes": [-9]},
        "variants": {"min_mac": 1},
    }


@pytest.fixture(scope="module")
def scanned(bolt):
    """Every bit of a format's results."""

    @cache
    def scan(ending):
        if ending != "bed":
            peer(
                "plink2",
                "--bfile",
                bolt / "eur",
                *EXPORTS[ending],
                "--threads",
                1,
                "--out",
                bolt / "eur",
            )
        run_stages(config(bolt, f"eur.{ending}", missing_codes=[-9]))
        tables = [
            (bolt / "results" / name).read_bytes() for name in ("results.tsv.gz", "traits.tsv")
        ]
        return open_results(bolt / "results").trait("PHENO"), tables

    return scan


@pytest.fixture(scope="module")
def theirs(bolt):
    table = pd.read_csv(bolt / "eur.pheno.covars", sep=" ", na_values=["-9"]).dropna()
    table["CAT_COV"] = (table["CAT_COV"] == "B").astype(int)
    table.to_csv(bolt / "clean.tsv", sep="\t", index=False)
    peer(
        *("plink2", "--bfile", bolt / "eur", "--keep", bolt / "clean.tsv", "--geno", 0),
        *("--pheno", bolt / "clean.tsv", "--pheno-name", "PHENO"),
        *("--covar", bolt / "clean.tsv", "--covar-name", "QCOV1,QCOV2,CAT_COV"),
        *("--glm", "hide-covar", "omit-ref", "--out", bolt / "peer"),
    )
    return pd.read_csv(bolt / "peer.PHENO.glm.linear", sep="\t").dropna(subset="T_STAT")


@pytest.mark.parametrize("ending", ["bed", "pgen"])
def test_every_test_agrees_with_plink2(scanned, theirs, ending):
    ours = scanned(ending)[0].set_index("id")
    assert ours["neg_log10_p"].idxmax() == "rs7504254"
    ours = ours.loc[theirs["ID"]]
    assert len(ours) > 50_000
    assert ours["effect_allele"].tolist() == theirs["A1"].tolist()
    assert ours["n"].tolist() == theirs["OBS_CT"].tolist()
    expected = {"beta": theirs["BETA"], "se": theirs["SE"], "t": theirs["T_STAT"]}
    expected = {name: column.to_numpy() for name, column in expected.items()}
    assert_accurate(ours["beta"], ours["se"], ours["t"], expected, ours["method"])
    plain = (ours["method"] == "least-squares").to_numpy()  # the trait's tails are a little long
    assert plain.mean() > 0.95
    found, wanted = ours["neg_log10_p"][plain], -np.log10(theirs["P"][plain])
    np.testing.assert_allclose(found, wanted, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("ending", ["vcf.gz", "bcf"])
def test_as_vcf_and_bcf_they_give_the_same_bits(scanned, ending):
    (found, tables), (expected, expected_tables) = scanned(ending), scanned("bed")
    assert len(found) > 50_000
    assert found.equals(expected) and tables == expected_tables


def test_its_undeclared_missing_code_stops_the_run(bolt):
    with pytest.raises(ValueError, match=r"PHENO.*phenotypes.missing_codes: \[-9\]"):
        run_stages(config(bolt, "eur.bed"))
