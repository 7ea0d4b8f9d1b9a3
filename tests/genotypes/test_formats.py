"""PLINK files, NumPy matrices, chromosome names, and agreement between the formats."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from formats import imputed, write_bgen, write_pgen
from manygwas import InputError
from manygwas.analyses.scan import cutting
from manygwas.genotypes.chromosomes import chromosome_name
from manygwas.genotypes.files import find_genotypes
from manygwas.genotypes.isolated import IsolatedReader
from oracle import assert_accurate
from outside import peer
from studies import Study, write_plink


def test_one_cohort_exported_by_plink2_gives_one_result(study, in_process):
    study.genotypes[study.random.random(study.genotypes.shape) < 0.02] = np.nan
    study.sexes = study.random.integers(1, 3, 240)
    study.covariates["sex"] = study.sexes
    study.variants = [("1" if n < 40 else "X", f"v{n}", 10**7 + n, "A", "C") for n in range(60)]
    males = np.ix_(study.sexes == 1, range(40, 60))
    study.genotypes[males] = 2 * np.floor(study.genotypes[males] / 2)
    expected = study.run().trait("y0")
    source = ("plink2", "--bfile", study.folder / "g", "--out")
    peer(*source, study.folder / "p", "--make-pgen", "vzs")
    paths = [study.folder / "p.pgen"]
    for name, form in (("a", ["bgen-1.1"]), ("b", ["bgen-1.2", "bits=8"]), ("c", ["bgen-1.3"])):
        peer(*source, study.folder / name, "--export", *form, "ref-first")
        paths.append(study.folder / f"{name}.bgen")
    for path in paths:
        found = study.run(genotypes={"path": path}).trait("y0")
        pd.testing.assert_frame_equal(found[expected.columns], expected, rtol=1e-5, atol=1e-6)


def test_dosages_agree_with_plink2(study, in_process):
    bgen = write_bgen(study.folder / "g.bgen", study.ids, imputed(study, 16))
    prefix, config = study.folder / "d", study.config(genotypes={"path": bgen})
    peer("plink2", "--bgen", bgen, "ref-first", "--make-pgen", "--out", prefix)
    peer(
        *("plink2", "--pfile", prefix, "--pheno", config["phenotypes"]["path"]),
        *("--covar", config["covariates"]["path"], "--out", prefix),
        *("--glm", "hide-covar", "omit-ref", "cols=+machr2"),
    )
    theirs = pd.read_csv(f"{prefix}.y0.glm.linear", sep="\t")
    expected = {"beta": theirs["BETA"], "se": theirs["SE"], "t": theirs["T_STAT"]}
    for path in (bgen, prefix.with_suffix(".pgen")):
        ours = study.run(genotypes={"path": path}).trait("y0")
        assert_accurate(
            ours["beta"], ours["se"], ours["t"], {k: v.to_numpy() for k, v in expected.items()}
        )
        np.testing.assert_allclose(ours["info"], theirs["MACH_R2"], rtol=1e-3)


def test_dosage_pgen_on_x_takes_ploidy_from_sex(study):
    sexes = study.random.integers(1, 3, 240)
    noise = study.random.integers(0, 2000, study.genotypes.shape) / 2**14
    study.genotypes = np.abs(study.genotypes - noise)
    study.genotypes[::23, ::3] = np.nan
    records = [(["2", "X", "PAR1"][n // 20], f"v{n}", "C", "A") for n in range(60)]
    path = write_pgen(
        study.folder / "d.pgen", study.ids, records, dosages=study.genotypes.T.copy(), sexes=sexes
    )
    results = study.run(genotypes={"path": path})
    called, frequency = ~np.isnan(study.genotypes), np.nanmean(study.genotypes, axis=0) / 2
    males = called[sexes == 1].sum(axis=0) / called.sum(axis=0) * (np.arange(60) // 20 == 1)
    expected = np.nanvar(study.genotypes, axis=0) / (2 * frequency * (1 - frequency) * (1 + males))
    np.testing.assert_allclose(results.trait("y0")["info"], expected, rtol=1e-6)


def test_multiallelic_records_repeated_ids_and_long_indels_stay_distinct(study):
    records = [("1", ".", "C", "A"), ("1", ".", "C", "A,T,G"), ("1", "dup", "C" * 5000, "C")]
    records += [("1", "dup", "G", "T,GA")]
    counts = [alts.count(",") + 2 for *_, alts in records]
    alleles = np.stack([study.random.integers(0, count, 480) for count in counts])
    alleles[:, :4] = -9
    path = write_pgen(study.folder / "m.pgen", study.ids, records, alleles)
    pvar = path.with_suffix(".pvar")
    Path(f"{pvar}.zst").write_bytes(pa.compress(pvar.read_bytes(), "zstd"))
    pvar.unlink()
    found = study.run(genotypes={"path": path}, scan={"shard_variants": 3}).trait("y0")
    assert found["effect_allele"].tolist() == ["A", "A", "T", "G", "C", "T", "GA"]
    assert len(found["other_allele"][4]) == 5000
    expected = [
        (row[4:] == n).mean()
        for row, count in zip(alleles, counts, strict=True)
        for n in range(1, count)
    ]
    np.testing.assert_allclose(found["eaf"], expected, rtol=1e-6)


def test_a_bim_with_spaces_and_monomorphic_alleles(study):
    study.genotypes[:, [10, 11]] = 0
    study.variants = [("1", f"v{n}", n, {10: "G", 11: "0"}.get(n, "A"), "G") for n in range(60)]
    config = study.config()
    bim = study.folder / "g.bim"
    bim.write_bytes(bim.read_bytes().replace(b"\t", b"  ").replace(b"\n", b" \r\n") + b"\r\n")
    results = study.run(genotypes={"path": config["genotypes"]["path"].removesuffix(".bed")})
    study.check(results)
    assert len(results.trait("y0")) == 58


@pytest.mark.parametrize(
    ("spellings", "autosomes", "name"),
    [
        (["chr1", "01", "1", "Chr01", "1.0"], 22, "1"),
        (["23", "X", "chrX", "x", "0X"], 22, "X"),
        (["26", "M", "chrM", "MT"], 22, "MT"),
        (["25", "XY"], 22, "XY"),
        (["23", "chr23"], 29, "23"),
        (["0", "", "chr0"], 22, "0"),
        (["chrUn_KI270302v1"], 22, "chrUn_KI270302v1"),
    ],
)
def test_one_name_for_each_chromosome(spellings, autosomes, name):
    assert {chromosome_name(raw, autosomes) for raw in spellings} == {name}


def test_no_chromosome_is_lost_and_y_is_tested_in_males(study):
    raw = ["chr1", "01", "0", "23", "PAR1", "24", "MT", "scaffold/7", "scaffold_7", "30"]
    study.variants = [(raw[n % 10], f"v{n}", n, "A", "C") for n in range(60)]
    study.covariates["sex"] = study.sexes = np.arange(240) % 2 + 1
    study.genotypes[1::2, 5::10] = np.nan
    found = study.run().trait("y0")
    names = ["1", "1", "0", "X", "PAR1", "Y", "MT", "scaffold/7", "scaffold_7", "30"]
    assert found["chrom"].tolist() == names * 6
    assert found["n"].tolist() == [120 if name == "Y" else 240 for name in names] * 6
    assert study.qc()["samples"][1]["dropped"]["female_on_y"] == 120
    other_species = study.run(genotypes={"autosomes": 38}, variants={"max_missing": 1})
    assert other_species.trait("y0")["chrom"][3:6].tolist() == ["23", "PAR1", "24"]


def test_min_info_cannot_apply_to_hard_calls(study):
    assert "min_info cannot apply" in study.refusal(variants={"min_info": 0.8})


@pytest.mark.parametrize("kind", ["int8", "float32", "dosages"])
@pytest.mark.parametrize("order", "CF")
def test_numpy_matrices(study, kind, order):
    if kind == "dosages":
        study.genotypes = np.abs(study.genotypes - study.random.random(study.genotypes.shape) / 9)
    study.genotypes[::31, ::2] = np.nan
    matrix = np.nan_to_num(study.genotypes, nan=-1) if kind == "int8" else study.genotypes
    path = study.folder / "m.npy"
    np.save(path, np.array(matrix[::-1], float if kind == "dosages" else kind, order=order))
    (study.folder / "m.samples.txt").write_text("\n".join(study.ids[::-1]))
    table = study.folder / "variants.csv"
    table.write_text("SNP,chr,bp,A1,A2\n" + "".join(f"v{n},chr2,{n},T,G\n" for n in range(60)))
    results = study.run(genotypes={"path": path, "variants": table})
    study.check(results)
    assert results.trait("y0").iloc[7, :5].tolist() == ["2", 7, "v7", "T", "G"]
    assert ("info" in results.trait("y0")) == (kind == "dosages")


def test_a_matrix_needs_its_sample_ids(study):
    expected = study.run().trait("y0")
    np.save(path := study.folder / "m.npy", study.genotypes)
    assert "genotypes.sample: " in study.refusal(genotypes={"path": path})
    (study.folder / "m.samples.txt").write_text("\n".join(study.ids))
    found = study.run(genotypes={"path": path}).trait("y0")
    assert found["t"].equals(expected["t"])
    assert found["id"][0] == "variant1"
    np.save(path, study.genotypes.T)
    assert "a row a sample" in study.refusal(genotypes={"path": path})
    np.save(path, study.genotypes * 127)
    assert "from 0 to 2" in study.refusal(genotypes={"path": path})


@pytest.mark.parametrize(
    ("ending", "change"),
    [
        ("fam", lambda lines: lines[:-1]),  # these two leave the .bed's size right
        ("fam", lambda lines: [*lines, "x x 0 0 0 -9\n"]),
        ("fam", lambda lines: lines[:-8]),
        ("bim", lambda lines: lines[1:]),
        ("bim", lambda lines: [*lines[:5], "1 v5 0\n", *lines[6:]]),
        ("bim", lambda lines: [*lines[:5], "1 v5 0 far A C\n", *lines[6:]]),
    ],
)
def test_tables_that_do_not_fit_the_bed_are_refused(tmp_path, ending, change):
    study = Study(tmp_path, samples=242, variants=120)
    config, table = study.config(), tmp_path / f"g.{ending}"
    table.write_text("".join(change(table.read_text().splitlines(keepends=True))))
    assert table.name in study.refusal(genotypes=config["genotypes"])


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.integers(1, 255), st.booleans())
def test_a_damaged_pgen_never_crashes(tmp_path_factory, place, junk, cut):
    study = Study(tmp_path_factory.mktemp("pgen"), samples=200, variants=20, traits=1)
    alleles = (study.random.random((20, 400)) < np.geomspace(0.01, 0.5, 20)[:, None]).astype(int)
    path = write_pgen(study.folder / "d.pgen", study.ids, [("1", "v", "C", "A")] * 20, alleles)
    data = bytearray(path.read_bytes())
    place %= len(data) if cut else 150
    data[place] ^= junk
    path.write_bytes(data[:place] if cut else data)
    try:
        study.run(genotypes={"path": path})
    except InputError as error:
        assert "d.pgen" in str(error)
    else:
        assert not cut  # the format has no checksum, so a changed call can still be a valid one


def test_a_decoder_that_crashes_is_reported():
    with pytest.raises(InputError, match=r"x\.bgen stopped with status -6"):
        IsolatedReader(Path("x.bgen"), os.abort, ())


def test_a_patterns_files_come_in_the_order_of_chromosomes(tmp_path):
    names = ["8", "9L", "9R", "10", "X", "Y", "PAR1", "MT"]
    paths = [tmp_path / f"chr{name}.bgen" for name in names]
    for path in paths:
        path.touch()
    files, _ = find_genotypes([str(tmp_path / "chr{chrom}.bgen")], None, None, "bgen")
    assert [Path(file.path) for file in files] == paths


def test_a_chromosome_pattern_loses_no_file_in_silence(study, monkeypatch):
    for name in ("chr1", "chr2", "chr2_old"):
        write_plink(study.folder / name, study.genotypes, study.ids)
    genotypes = {"path": study.folder / "chr{chrom}.bed"}
    assert len(study.run(genotypes=genotypes).trait("y0")) == 120
    [warning] = study.qc()["warnings"]
    assert "chr2_old.bed" in warning
    assert "{" not in warning  # Snakemake would take it for a wildcard
    monkeypatch.setattr(cutting, "SHARD_LIMIT", 1)
    assert "limit of 1 shards" in study.refusal(genotypes=genotypes)
    (study.folder / "chr2.bed").unlink()
    assert "chr2.bed does not exist" in study.refusal(genotypes=genotypes)
