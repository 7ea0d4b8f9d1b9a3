"""What an export names, replaces and refuses."""

import subprocess
import sys

import numpy as np
import pytest
import yaml

from exporting import contents, export, read
from manygwas.cli import main
from manygwas.store.export import file_stems
from manygwas.store.export_formats import FORMATS
from studies import Study


@pytest.mark.parametrize("form", FORMATS)
def test_a_second_export_has_the_same_bytes(genome, tmp_path, form):
    assert export(genome, form, tmp_path, "--genome-build", "GRCh38") == 0
    first = contents(tmp_path)
    assert export(genome, form, tmp_path, "--genome-build", "GRCh38", "--trait", "y1") == 0
    assert contents(tmp_path) == first


def test_awkward_names_get_safe_distinct_files(tmp_path):
    ordinary = ["height", "21001-0.0", "results"]
    names = [*ordinary, "../up", "a/b", "a_b/", "..", "größe", "<script>", "=cmd", "BMI", "bmi"]
    names += ["x" * 300, "x" * 301, "nul"]
    study = Study(tmp_path, variants=5, traits=len(names))
    study.traits.columns = names
    results = study.run(genome_build="GRCh37")
    assert export(study, "gwas-ssf", tmp_path / "all") == 0
    table = read(tmp_path / "all/trait_files.tsv")
    assert table["trait"].tolist() == [name.replace("=", "'=") for name in names]
    assert table["file"].tolist()[:3] == [f"{name}.tsv.gz" for name in ordinary]
    assert table["file"].str.fullmatch(r"\w[\w.~-]*").all()
    assert table["file"].str.lower().is_unique
    for name, file in zip(names, table["file"], strict=True):
        found = read(tmp_path / "all" / file)["beta"]
        np.testing.assert_allclose(found, results.trait(name)["beta"], rtol=1e-6)
        metadata = yaml.safe_load((tmp_path / "all" / f"{file}-meta.yaml").read_bytes())
        assert metadata["trait_description"] == [name]

    assert export(study, "plink2", tmp_path / "one", "--trait", "bmi") == 0
    assert read(tmp_path / "one/trait_files.tsv")["file"][0] == table["file"][names.index("bmi")]


def test_a_trait_cannot_take_the_file_of_another():
    taken = file_stems(["a/b"])["a/b"]
    assert len(set(file_stems(["a/b", taken]).values())) == 2


def test_refusals_write_nothing(study, tmp_path, capsys):
    study.traits = study.traits.rename(columns={"y1": "results", "y2": "input"})
    study.run(genome_build="GRCh37", phenotypes={"path": study.table("input.tsv.gz", study.traits)})
    (tmp_path / "link").symlink_to(study.output)
    before, out = contents(tmp_path), tmp_path / "out"
    for arguments, message in [
        (("plink2", study.output), "a run's own files"),
        (("plink2", tmp_path / "link"), "a run's own files"),
        (("plink2", study.output / "store" / "more"), "a run's own files"),
        (("plink2", tmp_path), "input.tsv.gz is an input of this run"),
        (("plink2", tmp_path / "g.bed"), "is a file"),
        (("plink2", out, "--trait", "y0", "--trait", "Y3"), "Did you mean 'y3'?"),
        (("gwas-ssf", out, "--genome-build", "GRCh38"), "does not lift positions over"),
    ]:
        capsys.readouterr()
        assert export(study, *arguments) == 1
        assert message in capsys.readouterr().err
        assert contents(tmp_path) == before
    assert export(study, "plink2", study.output / "export") == 0


@pytest.mark.parametrize("name", ["y1.tsv.gz", "y1.tsv.gz-meta.yaml", "trait_files.tsv"])
@pytest.mark.parametrize("form", ["gwas-ssf", "plink2"])
def test_only_an_exports_unchanged_files_are_replaced(genome, tmp_path, capsys, name, form):
    build, path = ("--genome-build", "GRCh38"), tmp_path / name
    for why in ("is on no export's record", "was changed since its export"):
        with path.open("ab") as stream:
            stream.write(b"genotyping_technology: [array]\n")
        before = contents(tmp_path)
        assert export(genome, form, tmp_path, *build) == 1
        assert f"{path}, which {why}" in capsys.readouterr().err
        assert contents(tmp_path) == before
        path.unlink()
        assert export(genome, "gwas-ssf", tmp_path, *build) == 0
    assert export(genome, form, tmp_path, *build) == 0
    assert (tmp_path / "y1.tsv.gz-meta.yaml").exists() == (form == "gwas-ssf")


def test_completed_metadata_stays_while_other_traits_are_exported(genome, tmp_path):
    flags = ("gwas-ssf", tmp_path, "--genome-build", "GRCh38", "--trait")
    assert export(genome, *flags, "y0") == 0
    (completed := tmp_path / "y0.tsv.gz-meta.yaml").write_text("sex: combined\n")
    assert export(genome, *flags, "y[1-9]") == 0
    assert completed.read_text() == "sex: combined\n"
    assert read(tmp_path / "trait_files.tsv")["trait"].tolist() == ["y0", "y1"]


def test_gwas_ssf_needs_a_build(genome, tmp_path, capsys):
    assert export(genome, "gwas-ssf", tmp_path) == 1
    assert "Add --genome-build GRCh37" in capsys.readouterr().err


def test_a_store_of_hits_is_refused(study, tmp_path, capsys):
    study.run(scan={"store": "hits"})
    assert export(study, "ldsc", tmp_path / "out") == 1
    assert "scan.store: full or compact" in capsys.readouterr().err


def test_an_export_without_a_row_fails(study, tmp_path, capsys):
    study.variants = [("1", f"v{n}", n + 1, "1", "2") for n in range(60)]
    study.run(genome_build="GRCh38")
    assert export(study, "gwas-ssf", tmp_path / "out") == 1
    messages = capsys.readouterr().err
    assert "240 rows, over all traits, left out for an allele" in messages
    assert "can hold none of these tests" in messages


def test_the_command_offers_every_format_and_starts_without_heavy_imports(capsys):
    with pytest.raises(SystemExit):
        main(["export", "--help"])
    assert "{gwas-ssf,plink2,regenie,ldsc,tensorqtl}" in capsys.readouterr().out
    check = "import sys, manygwas.cli; print({'pandas', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "set()\n"
