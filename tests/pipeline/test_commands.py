"""The commands, as users type them."""

import json
import os
import shutil
import subprocess
import sys

import pandas as pd
import pytest

from manygwas import open_results
from outside import ROOT
from studies import command


def test_the_example_finds_its_planted_effects(tmp_path):
    assert command("manygwas", "init", "demo", "--example", cwd=tmp_path)[0] == 0
    project = tmp_path / "demo"
    status, printed = command("snakemake", "--cores", "all", cwd=project)
    assert status == 0, printed
    assert "48 tested" in printed

    planted = pd.read_csv(project / "data/example/planted.tsv", sep="\t")
    hits = pd.read_csv(project / "results/results.tsv.gz", sep="\t")
    best = hits.loc[hits.groupby("trait")["neg_log10_p"].idxmax()].reset_index(drop=True)
    assert best[["trait", "id"]].equals(planted[["trait", "id"]])
    assert ((best["beta"] - planted["beta"]).abs() < 4 * best["se"]).all()
    assert (
        pd.read_csv(project / "results/traits.tsv", sep="\t")["lambda_gc"].between(0.85, 1.2).all()
    )
    loci = pd.read_csv(project / "results/loci.tsv", sep="\t")
    assert sorted(loci["id"]) == sorted(planted["id"])
    run = json.loads((project / "results/run.json").read_text())
    assert run["format_version"] == 2
    logs = project / "results/logs"
    assert {path.stem for path in logs.rglob("*.log")} == {p.stem for p in logs.rglob("*.tsv")}

    status, printed = command("manygwas", "run", cwd=project)
    assert (status, "Nothing to be done" in printed, "48 tested" in printed) == (0, True, True)
    status, printed = command("manygwas", "init", "demo", cwd=tmp_path)
    assert (status, "exists already" in printed) == (1, True)


def test_a_run_without_a_config_never_serves_stale_results(study):
    config = study.config()
    flags = [f"--{key}={config[key]['path']}" for key in ("genotypes", "phenotypes", "covariates")]
    arguments = ("manygwas", "run", *flags, "--output", study.output)
    status, printed = command(*arguments, cwd=study.folder)
    assert status == 0, printed
    study.check(open_results(study.output))

    # An older file takes the traits' place, and Snakemake's own records are gone.
    study.traits *= -2
    os.utime(study.table("traits.tsv", study.traits), (1e9, 1e9))
    shutil.rmtree(study.folder / ".snakemake")
    status, printed = command(*arguments, cwd=study.folder)
    assert status == 0, printed
    study.check(open_results(study.output))

    # Asking for a late rule by name still brings all before it up to date.
    changed = config | {"variants": {"min_maf": 0.3}}
    (study.folder / "changed.json").write_text(json.dumps(changed))
    status, printed = command("manygwas", "run", "changed.json", "write_report", cwd=study.folder)
    assert status == 0, printed
    assert open_results(study.output).trait("y0")["eaf"].between(0.3, 0.7).all()


def missing_file(study):
    return study.save_config(phenotypes={"path": "absent.tsv"}), "absent.tsv does not exist"


def unknown_key(study):
    return study.save_config(variants={"min_mack": 3}), "Did you mean 'variants.min_mac'?"


def truncated_bed(study):
    path = study.save_config()
    os.truncate(study.folder / "g.bed", 1000)
    return path, "g.bed has 1,000 bytes"


def no_common_sample(study):
    path = study.save_config()
    study.ids = [f"x{name}" for name in study.ids]
    study.table("traits.tsv", study.traits)
    return path, "traits.tsv has no sample in common"


@pytest.mark.parametrize("program", ["manygwas", "snakemake"])
@pytest.mark.parametrize("fault", [missing_file, unknown_key, truncated_bed, no_common_sample])
def test_bad_input_gives_one_message_and_no_result(study, program, fault):
    path, message = fault(study)
    flags = ["--snakefile", ROOT / "Snakefile", "--configfile", path, "--cores", 2]
    status, printed = command(
        program, *(["run", path] if program == "manygwas" else flags), cwd=study.folder
    )
    assert status != 0
    assert printed.count(message) == 1, printed
    assert "Traceback" not in printed
    names = ("results.tsv.gz", "traits.tsv", "qc.json", "run.json", "store")
    assert not any((study.output / name).exists() for name in names)


def test_a_named_config_stands_alone_and_a_dry_run_is_light(study):
    path = study.save_config()
    (study.folder / "config").mkdir()
    (study.folder / "config/config.yaml").write_text("samples: {keep: absent.txt}\n")
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    status, printed = command("manygwas", "run", path, "-n", cwd=study.folder, env=environment)
    assert status == 0, printed[-3000:]
    assert "manygwas.pipeline.run" in printed
    assert " torch\n" not in printed
    assert not study.output.exists()


def test_a_run_never_overwrites_the_users_files(study):
    assert "would overwrite" in study.refusal(output=study.folder)
    assert (study.folder / "traits.tsv").read_text().startswith("IID\ty0")
    (study.folder / "other/store/chr1-raw").mkdir(parents=True)
    assert "would overwrite" in study.refusal(output=study.folder / "other")


def test_importing_the_package_is_light():
    script = "import manygwas.cli, sys; print({'torch', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
