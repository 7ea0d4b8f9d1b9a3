"""The columns and numbers of each format."""

import gzip
import hashlib
import re
from collections import Counter
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import yaml
from scipy.special import log_ndtr

from exporting import ODD_VARIANTS, export, read
from families import Families, projected_inverse, reml_share
from manygwas import open_results
from manygwas.store.export_formats import FORMATS, Scan, p_text
from manygwas.store.pieces import Pieces
from outside import need_shared, peer
from studies import Study


@pytest.fixture(scope="module")
def mixed_files(tmp_path_factory):
    """Calls out of order and dosages, in small shards, with an ID that is in both."""
    study = Study(tmp_path_factory.mktemp("files"), 200, 20 + len(ODD_VARIANTS), traits=2)
    study.variants = [(str(6 - n // 4), f"rs{n}", 1000 - n, "G", "T") for n in range(20)]
    study.variants += ODD_VARIANTS
    study.sexes = [2] * 200
    study.variants[-7] = ("9", "rs1", 5, "A", "C")
    lines = ["##fileformat=VCFv4.2", "##contig=<ID=7>"]
    lines += ['##FORMAT=<ID=DS,Number=A,Type=Float,Description="Dosage">']
    lines += ["\t".join(["#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT", *study.ids])]
    for n, row in enumerate(study.random.uniform(0, 2, (3, 200)).round(2)):
        lines.append("\t".join([f"7\t{n + 1}\trs{n + 19}\tA\tG\t.\t.\t.\tDS", *map(str, row)]))
    (dosages := study.folder / "d.vcf").write_text("\n".join(lines) + "\n")
    calls = study.config()["genotypes"]["path"]
    study.run(genotypes={"path": [calls, dosages]}, scan={"shard_variants": 3})
    return study


def neg_log10(texts):
    return [float(-Decimal(text).log10()) for text in texts]


def test_gwas_ssf_is_sorted_coded_and_described(genome, tmp_path, capsys):
    assert export(genome, "gwas-ssf", tmp_path, "--genome-build", "GRCh38") == 0
    messages = capsys.readouterr().err
    assert "2 rows, over all traits, left out for a chromosome other than" in messages
    assert "2 rows, over all traits, left out for an allele" in messages

    table, ours = read(tmp_path / "y0.tsv.gz"), open_results(genome.output).trait("y0")
    assert len(table) == len(ours) - 2
    places = list(zip(table["chromosome"], table["base_pair_location"], strict=True))
    assert places == sorted(places)
    assert table["variant_id"].tolist()[-5:] == [
        *("23_100_CT_A", "23_500_C_A", "23_900_C_A", "24_5_C_A", "25_5_C_A")
    ]
    both = table.merge(ours, left_on="rsid", right_on="id", suffixes=("_ssf", ""))
    assert len(both) == table["rsid"].count() == 44
    assert set(both["effect_allele_ssf"]) == {"G"}
    np.testing.assert_allclose(
        both[["beta_ssf", "standard_error", "effect_allele_frequency", "neg_log_10_p_value"]],
        both[["beta", "se", "eaf", "neg_log10_p"]],
        rtol=1e-6,
    )
    np.testing.assert_allclose(neg_log10(both["p_value"]), both["neg_log10_p"], atol=1e-5)

    metadata = yaml.safe_load((tmp_path / "y0.tsv.gz-meta.yaml").read_text())
    md5 = hashlib.md5((tmp_path / "y0.tsv.gz").read_bytes()).hexdigest()
    assert (metadata["data_file_md5sum"], metadata["genome_assembly"]) == (md5, "GRCh38")
    assert metadata["samples"] == [{"sample_size": 400}]
    assert "1 row left out for an allele" in metadata["author_notes"]


def test_the_gwas_catalog_validator_accepts_it(genome, tmp_path):
    assert export(genome, "gwas-ssf", tmp_path, "--genome-build", "GRCh37") == 0
    path = tmp_path / "y0.tsv.gz"
    assert "Data table is valid" in peer("gwas-ssf", "validate", path, "--min-rows", 50)
    assert "GRCh37" in peer("gwas-ssf", "read", path, "--get-all-metadata")


def test_plink2_matches_its_own_output(study, tmp_path):
    study.traits["y0"] += 100 * study.genotypes[:, 3]
    study.families = ["0"] * len(study.ids)  # as plink2 assumes of a table without FID
    plain = study.run().trait("y0")["method"] == "least-squares"  # that effect skews the trait
    assert export(study, "plink2", tmp_path / "out") == 0
    peer(
        *("plink2", "--bfile", tmp_path / "g", "--pheno", tmp_path / "traits.tsv"),
        *("--covar", tmp_path / "covariates.tsv", "--out", tmp_path / "peer"),
        *("--glm", "hide-covar", "omit-ref"),
        "cols=chrom,pos,ref,alt,a1freq,test,nobs,orbeta,se,tz,p,err",
    )
    ours, theirs = read(tmp_path / "out/y0.tsv.gz"), read(tmp_path / "peer.y0.glm.linear")
    assert list(ours) == list(theirs)
    numbers = ["A1_FREQ", "BETA", "SE", "T_STAT"]
    labels = ours.columns.difference([*numbers, "P"])
    pd.testing.assert_frame_equal(ours[labels], theirs[labels])
    np.testing.assert_allclose(ours[numbers[:2]], theirs[numbers[:2]], rtol=1e-3, atol=1e-4)
    assert plain.sum() > 55
    ours, theirs = ours[plain], theirs[plain]
    np.testing.assert_allclose(ours[numbers], theirs[numbers], rtol=1e-3, atol=1e-4)
    assert max(neg_log10(ours["P"])) > 308
    np.testing.assert_allclose(neg_log10(ours["P"]), neg_log10(theirs["P"]), rtol=1e-3, atol=1e-4)


def test_regenie_counts_allele1_and_keeps_every_row(genome, tmp_path):
    assert export(genome, "regenie", tmp_path, "--trait", "y0") == 0
    table, ours = read(tmp_path / "y0.tsv.gz", " "), open_results(genome.output).trait("y0")
    assert table["ALLELE1"].tolist() == ours["effect_allele"].tolist()
    assert table["ALLELE0"].tolist() == ours["other_allele"].tolist()
    assert table.set_index("ID")["CHROM"][["x", "par1", "y"]].tolist() == ["23", "23", "Y"]
    np.testing.assert_allclose(
        table[["A1FREQ", "N", "BETA", "SE", "CHISQ", "LOG10P"]],
        ours.assign(t=ours["t"] ** 2)[["eaf", "n", "beta", "se", "t", "neg_log10_p"]],
        rtol=1e-6,
    )


def test_ldsc_has_the_signed_deviate_of_each_p(genome, tmp_path, capsys):
    assert export(genome, "ldsc", tmp_path, "--trait", "y0") == 0
    messages = capsys.readouterr().err
    assert "1 row, over all traits, left out for no ID" in messages
    assert "2 rows, over all traits, left out for an ID that several" in messages
    table = read(tmp_path / "y0.sumstats.gz")
    ours = open_results(genome.output).trait("y0").set_index("id").loc[table["SNP"]]
    assert len(table) == len(genome.variants) - 3
    assert table["A1"].tolist() == ours["effect_allele"].str.upper().tolist()
    assert np.sign(table["Z"]).tolist() == np.sign(ours["beta"]).tolist()
    found = -(log_ndtr(-table["Z"].abs()) + np.log(2)) / np.log(10)
    np.testing.assert_allclose(found, ours["neg_log10_p"], rtol=1e-5)


@pytest.mark.parametrize(
    ("form", "real"),
    [
        ("regenie", "mixed/regenie_example/expected_Y1.regenie.gz"),
        ("ldsc", "cross-trait/ldsc/munged/t1.sumstats.gz"),
    ],
)
def test_headers_are_those_of_real_files(genome, tmp_path, form, real):
    header = gzip.decompress(need_shared(f"reference/{real}").read_bytes()).splitlines()[0]
    assert export(genome, form, tmp_path) == 0
    ours = gzip.decompress(next(tmp_path.glob("y0.*")).read_bytes()).splitlines()[0]
    assert ours == header.replace(b" INFO", b"")


@pytest.mark.parametrize("form", FORMATS)
def test_a_piece_at_a_time_gives_the_same_file(mixed_files, tmp_path, monkeypatch, capsys, form):
    found = []
    for size, output in ((2**17, tmp_path / "whole"), (1, tmp_path / "pieces")):
        monkeypatch.setattr("manygwas.store.pieces.PIECE_VARIANTS", size)
        assert export(mixed_files, form, output, "--genome-build", "GRCh38", "--trait", "y0") == 0
        files = {path.name: path.read_bytes() for path in output.glob("y0*")}
        found.append((files, re.findall("Warning.*", capsys.readouterr().err)))
    assert found[0][0] == found[1][0] and sorted(found[0][1]) == sorted(found[1][1])
    pieces = Pieces(open_results(mixed_files.output), FORMATS[form].order)
    assert len(list(pieces.tests("y0"))) > 2


def test_p_is_written_from_its_logarithm():
    found = p_text([0, 2, 400, 400 + 1e-9, 5000.5, np.nan]).to_pylist()
    assert found == ["1", "0.01", "1e-400", "1e-400", "3.16228e-5001", None]


def test_further_columns_go_where_the_format_has_a_place():
    labels = {"chrom": "1", "pos": 5, "effect_allele": "A", "other_allele": "C", "n": 9}
    row = labels | {"eaf": 0.2, "beta": 1.0, "se": 0.5, "t": 2.0, "neg_log10_p": 1.0, "info": 1.1}
    row |= {"beta_int": 3.0, "se_int": 1.0, "t_int": 3.0}
    row |= {"neg_log10_p_int": 2.0, "neg_log10_p_joint": 500.0}
    unknown = dict.fromkeys(("info", "beta_int", "neg_log10_p_int", "neg_log10_p_joint"))
    rows = [row | {"id": "a"}, row | unknown | {"id": "b"}, row | {"id": "c d", "beta": None}]

    def convert(form):
        notes = Counter()
        table = FORMATS[form].convert(pa.Table.from_pylist(rows), Scan(22, "my age"), notes)
        return table.to_pydict(), notes

    table, notes = convert("plink2")
    assert table["TEST"] == ["ADD", "ADDxmy_age", "USER_2DF"] * 2
    assert table["BETA"] == [1, 3, None, 1, None, None]
    assert table["P"] == ["0.1", "0.01", "1e-500", "0.1", None, None]
    assert notes == {"left out for a label that is empty or holds white space": 1}
    table, _ = convert("regenie")
    assert table["TEST"][:3] == ["ADD", "ADD-INT_SNPxmy_age", "ADD-INT_2DF"]
    assert table["CHISQ"][:3] == [4, 9, None]
    assert table["INFO"] == [1.1] * 3 + [None] * 3
    table, notes = convert("gwas-ssf")
    np.testing.assert_array_equal(table["info"], [1, np.nan])
    assert table["neg_log10_p_joint"] == [500, None]
    assert notes == {
        "left out for an undefined statistic": 1,
        "with info clipped to the range 0 to 1": 1,
    }


def test_files_for_programs_keep_ids_as_they_are(study, tmp_path):
    ids = ["@v", "=v", "+v", "-v", 'v"1', "'v"]
    names = [*ids, *(f"v{n}" for n in range(54))]
    study.variants = [("1", name, n + 1, "A", "C") for n, name in enumerate(names)]
    study.ids[:4] = ids[:4]
    study.run(genome_build="GRCh38", scan={"hit_p": 1})
    for form in FORMATS:
        assert export(study, form, tmp_path / form, "--trait", "y0") == 0
        text = gzip.decompress(next((tmp_path / form).glob("y0*.gz")).read_bytes()).decode()
        assert set(ids) <= set(text.split()), form
    (samples,) = tmp_path.rglob("samples.tsv")
    assert set(ids[:4]) <= set(samples.read_text().split())
    assert {"'@v", "'=v", 'v"1'} <= set(study.read("results.tsv.gz")["id"])


def test_an_interaction_run_matches_plink2s_rows(study, tmp_path):
    study.families = ["0"] * len(study.ids)
    results = study.run(scan={"interaction": "pc"})
    assert export(study, "plink2", tmp_path / "out", "--trait", "y0") == 0
    peer(
        *("plink2", "--bfile", tmp_path / "g", "--pheno", tmp_path / "traits.tsv"),
        *("--covar", tmp_path / "covariates.tsv", "--out", tmp_path / "peer"),
        *("--glm", "interaction", "omit-ref", "--parameters", "1-3,5", "--tests", "1,4"),
    )
    ours, theirs = read(tmp_path / "out/y0.tsv.gz"), read(tmp_path / "peer.y0.glm.linear")
    assert list(ours.drop(columns="A1_FREQ")) == list(theirs)
    found, expected = (table.set_index("TEST") for table in (ours, theirs))
    # plink2 takes one variance for all, so its errors are not ours.
    numbers = ["BETA", "SE", "T_OR_F_STAT", "P"]
    term, theirs = (table.loc["ADDxpc", numbers].astype(float) for table in (found, expected))
    np.testing.assert_allclose(term["BETA"], theirs["BETA"], rtol=1e-3, atol=1e-4)
    stored = results.trait("y0")
    p_int, p_joint = (10 ** -stored[f"neg_log10_p_{name}"] for name in ("int", "joint"))
    np.testing.assert_allclose(
        term[numbers[1:]], np.column_stack([stored["se_int"], stored["t_int"], p_int]), rtol=1e-3
    )
    np.testing.assert_allclose(found.loc["USER_2DF", "P"].astype(float), p_joint, rtol=1e-3)


def test_ldsc_gets_a_mixed_models_effective_n(tmp_path):
    study = Families(tmp_path, 160, 300, chromosomes=2)
    study.mixed(scan={"max_inflation": None})
    assert export(study, "ldsc", tmp_path / "out") == 0
    found = read(tmp_path / "out/y.sumstats.gz")
    y, design, identity = study.traits["y"].to_numpy(), study.design, np.eye(160)
    plain, share = projected_inverse(identity, design), reml_share(study.relationship(), design, y)
    for chrom in (1, 2):
        p = projected_inverse(share * study.relationship(chrom) + (1 - share) * identity, design)
        g = study.genotypes[:, study.chrom == chrom]
        gain = (
            np.median((g * (p @ g)).sum(0) / (g * (plain @ g)).sum(0))
            * (y @ plain @ y)
            / (y @ p @ y)
        )
        assert abs(gain - 1) > 0.04
        np.testing.assert_allclose(found["N"][study.chrom == chrom], 160 * gain, rtol=0.02)
    study.mixed(mixed={"loco": False})
    assert export(study, "ldsc", tmp_path / "out") == 1
