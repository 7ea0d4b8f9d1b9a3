import importlib.util
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from formats import imputed, write_bgen
from manygwas import open_results
from outside import absent, need_shared
from studies import Study, run_stages


@pytest.fixture(params=["bgen", "bgen-reader"])
def reader(request):
    if request.param == "bgen-reader" and not importlib.util.find_spec("cbgen"):
        absent("needs bgen-reader")
    return request.param


@pytest.mark.parametrize(
    ("compression", "depth", "phased"),
    [
        ("zlib", 8, False),
        ("zstd", 16, False),
        ("zstd", 8, True),
        ("zlib", 16, True),
        ("zlib", 11, False),
    ],
)
def test_both_readers_give_the_written_dosages(study, reader, compression, depth, phased, request):
    if (reader, depth) != ("bgen", 11):  # whose blocks have the most to send between processes
        request.getfixturevalue("in_process")
    study.genotypes[::31, ::2] = study.traits.loc[::9, "y1"] = study.covariates.loc[5, "pc"] = (
        np.nan
    )
    variants = imputed(study, depth, phased)
    path = write_bgen(study.folder / "g.bgen", study.ids, variants, compression=compression)
    results = study.run(threads=2, genotypes={"path": path, "reader": reader})
    study.check(results)
    assert results.trait("y0").iloc[0, :5].tolist() == ["1", 1, "v0", "A", "C"]
    assert len(results.trait("y0")) == 60


def test_an_uncompressed_file(study):
    path = write_bgen(study.folder / "g.bgen", study.ids, imputed(study), compression=None)
    study.check(study.run(genotypes={"path": path}))


def test_version_1_1_with_a_sample_file(study, in_process):
    study.genotypes[::31, ::2] = np.nan
    variants = [
        {"genotypes": 0.75 * np.eye(4, 3)[c]}
        for c in np.nan_to_num(study.genotypes.T, nan=3).astype(int)
    ]
    path = write_bgen(
        study.folder / "g.bgen", study.ids, variants, False, layout=1, compression="zlib"
    )
    assert "genotypes.sample" in study.refusal(genotypes={"path": path})
    sample = study.folder / "ukb.sample"
    sample.write_text("ID_1 ID_2 missing\n0 0 0\n" + "".join(f"f {i} 0\n" for i in study.ids))
    study.check(study.run(genotypes={"path": path, "sample": sample}))
    message = study.refusal(genotypes={"path": path, "sample": sample, "reader": "bgen-reader"})
    assert "bgen-reader cannot read" in message


@pytest.mark.parametrize(
    ("change", "message"),
    [(slice(1, None), "239 samples"), (slice(None, None, -1), "another order")],
)
def test_a_sample_file_that_does_not_fit_is_refused(study, change, message):
    path = write_bgen(study.folder / "g.bgen", study.ids, imputed(study))
    path.with_suffix(".sample").write_text("ID\n0\n" + "\n".join([*study.ids[change][:-1], "-1"]))
    assert message in study.refusal(genotypes={"path": path})


def test_an_absent_stale_or_broken_index_changes_nothing(study, caplog):
    caplog.set_level("INFO")
    variants = imputed(study)
    other = write_bgen(study.folder / "other.bgen", study.ids, variants[::-1])
    path = write_bgen(study.folder / "g.bgen", study.ids, variants)
    index = Path(f"{path}.bgi")
    expected = study.run(genotypes={"path": path}).trait("y0")
    assert index.exists() and "not used" not in caplog.text
    for change in (
        lambda: Path(f"{other}.bgi").replace(index),
        lambda: index.write_text("x"),
        index.unlink,
    ):
        change()
        pd.testing.assert_frame_equal(study.run(genotypes={"path": path}).trait("y0"), expected)


def test_nothing_is_written_beside_the_data_or_in_the_home(study, reader, monkeypatch):
    folder = study.folder / "data"
    folder.mkdir()
    monkeypatch.setenv("HOME", str(folder))
    path = write_bgen(folder / "g.bgen", study.ids, imputed(study))
    before = {file: file.stat().st_mtime_ns for file in (folder, *folder.iterdir())}
    study.run(genotypes={"path": path, "reader": reader}, scan={"shard_variants": 30})
    assert {file: file.stat().st_mtime_ns for file in (folder, *folder.iterdir())} == before


@pytest.mark.parametrize("phased", [False, True])
def test_haploid_males_and_their_missing_calls(tmp_path, reader, phased, in_process):
    study = Study(tmp_path, samples=3000, variants=8, traits=1)
    male = study.random.random(3000) < 0.5
    study.genotypes[male] = 2 * study.random.binomial(1, study.genotypes[male] / 2)
    study.genotypes[::40] = np.nan
    variants = []
    for calls in study.genotypes.T:
        rows = np.stack(
            [calls < 1, calls >= 1, calls < 2, calls == 2]
            if phased
            else [calls == n for n in range(3)],
            1,
        )
        rows = rows.astype(float)
        rows[male] = np.nan
        rows[male, 0], rows[male, 1] = calls[male] == 0, calls[male] == 2
        rows[np.isnan(calls)] = np.nan
        variants.append(
            {
                "genotypes": rows,
                "ploidy": (2 - male).astype(np.uint8),
                "phased": phased,
                "chrom": "X",
            }
        )
    path = write_bgen(study.folder / "x.bgen", study.ids, variants)
    results = study.run(genotypes={"path": path, "reader": reader})
    study.check(results, design=np.column_stack([study.covariates, male]))
    np.testing.assert_allclose(
        results.trait("y0")["info"], 1, atol=0.04
    )  # 1.5 if ploidy is ignored


def test_each_allele_of_a_multiallelic_variant_is_tested(study, reader, in_process):
    pairs = np.sort(study.random.integers(0, 3, (240, 2)))
    rows = np.eye(6)[pairs[:, 1] * (pairs[:, 1] + 1) // 2 + pairs[:, 0]]
    variant = {"genotypes": rows, "alleles": ["C", "A", "T"], "rsid": ".", "varid": "site"}
    path = write_bgen(study.folder / "g.bgen", study.ids, [variant])
    found = study.run(genotypes={"path": path, "reader": reader}).trait("y0")
    assert found[["id", "effect_allele", "other_allele"]].values.tolist() == [
        ["site", "A", "C"],
        ["site", "T", "C"],
    ]
    np.testing.assert_allclose(found["eaf"], [(pairs == 1).mean(), (pairs == 2).mean()], rtol=1e-6)


def test_info_is_the_variance_ratio_on_each_traits_samples(study):
    study.traits.loc[:80, "y1"] = np.nan
    path = write_bgen(study.folder / "g.bgen", study.ids, imputed(study))
    results = study.run(genotypes={"path": path}, variants={"min_info": 0.55}, scan={"hit_p": 1})
    for name, dosages in (("y0", study.genotypes), ("y1", study.genotypes[81:])):
        frequency = dosages.mean(axis=0) / 2
        info = dosages.var(axis=0) / (2 * frequency * (1 - frequency))
        assert 5 < (info >= 0.55).sum() < 55
        np.testing.assert_allclose(results.trait(name)["info"], info[info >= 0.55], rtol=1e-6)
    assert study.qc()["variants"]["dropped"]["min_info"] > 0
    assert study.read("results.tsv.gz").columns[-1] == "info"


def test_truncation_is_refused_before_any_shard(study):
    path = write_bgen(study.folder / "g.bgen", study.ids, imputed(study))
    for size in (path.stat().st_size - 1, 5000, 100, 10, 0):
        os.truncate(path, size)
        assert "g.bgen" in study.refusal(genotypes={"path": path})
        assert not (study.output / "shards").exists()


def test_damage_within_a_variant_is_an_error(study, reader):
    path = write_bgen(study.folder / "g.bgen", study.ids, imputed(study), compression="zlib")
    data = bytearray(path.read_bytes())
    data[-200:-100] = bytes(100)
    path.write_bytes(data)
    assert "g.bgen" in study.refusal(genotypes={"path": path, "reader": reader})


def test_regenies_example_reads_as_its_bed_does(tmp_path, reader, in_process):
    folder = need_shared("reference/mixed/regenie_example")
    tables = []
    for genotypes in ({"path": "example.bed"}, {"path": "example.bgen", "reader": reader}):
        run_stages(
            {
                "output": str(tmp_path / "out"),
                "genotypes": genotypes | {"path": str(folder / genotypes["path"])},
                "phenotypes": {"path": str(folder / "phenotype_bin.txt")},
                "covariates": {"path": str(folder / "covariates.txt")},
            }
        )
        tables.append(open_results(tmp_path / "out").trait("Y1"))
    bed, bgen = tables
    assert len(bed) > 900
    assert bed["id"].equals(bgen["id"])
    sign = np.where(bed["effect_allele"] == bgen["effect_allele"], 1, -1)
    np.testing.assert_allclose(bgen["t"] * sign, bed["t"], atol=1e-5)
