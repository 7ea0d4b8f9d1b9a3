"""The commands, as users type them."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from manygwas import InputError, open_results
from manygwas.pipeline.registry import ANALYSES
from manygwas.pipeline.status import status_report
from manygwas.project import init_project
from manygwas.store.tiles import STORE_FORMAT
from outside import ROOT
from studies import begin, command, hand_over, run_stages, state_of

OWN_RULE = """
rule mine:
    input: "results/results.tsv.gz"
    output: "mine.tsv"
    shell: "gzip -dc {input} > {output}"
"""


def test_the_example_finds_its_planted_effects(tmp_path):
    assert command("manygwas", "init", "demo", "--example", cwd=tmp_path)[0] == 0
    project = tmp_path / "demo"
    shutil.rmtree(project / "data")  # as in a checkout, where a rule makes them
    with (project / "Snakefile").open("a") as snakefile:
        snakefile.write(OWN_RULE)
    status, printed = command("snakemake", "--cores", "all", "all", "mine.tsv", cwd=project)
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
    large = loci[loci["neg_log10_p"] > 12].set_index("id")  # the others are of small effects
    assert large["n_traits"].to_dict() == planted["id"].value_counts().to_dict()
    assert loci["nearest_gene"].notna().all() and (project / "results/descriptions.tsv").exists()
    run = json.loads((project / "results/run.json").read_text())
    assert run["format_version"] == STORE_FORMAT
    logs = project / "results/logs"
    assert {path.stem for path in logs.rglob("*.log")} - {"example_data"} == {
        p.stem for p in logs.rglob("*.tsv")
    }

    status, printed = command("manygwas", "run", cwd=project)
    assert (status, "Nothing to be done" in printed, "48 tested" in printed) == (0, True, True)
    assert len(pd.read_csv(project / "mine.tsv", sep="\t")) == len(hits)
    status, printed = command("manygwas", "init", "demo", cwd=tmp_path)
    assert (status, "exists already" in printed) == (1, True)


def test_a_table_asked_for_by_name_follows_the_config_as_does_what_is_made_from_it(study):
    init_project(study.folder, example=False)
    with (study.folder / "Snakefile").open("a") as snakefile:
        snakefile.write(OWN_RULE)
    hand_over(config := study.config(), until="merge_shards")
    counts = [len(study.read("results.tsv.gz"))]
    for hit_p in (0.1, 0.5):  # the first time, Snakemake has no record of its own
        changed = config | {"output": "results", "scan": {"hit_p": hit_p}}
        (study.folder / "config/config.yaml").write_text(json.dumps(changed))
        status, printed = command("snakemake", "--cores", "all", "mine.tsv", cwd=study.folder)
        assert status == 0, printed
        counts.append(len(pd.read_csv(study.folder / "mine.tsv", sep="\t")))
        assert counts[-1] == len(study.read("results.tsv.gz")) > counts[-2]
    assert "Nothing to be done" in command("snakemake", "-c1", "mine.tsv", cwd=study.folder)[1]


def test_a_run_without_a_config_never_serves_stale_results(study):
    config = study.config()
    flags = [f"--{key}={config[key]['path']}" for key in ("genotypes", "phenotypes", "covariates")]
    arguments = ("manygwas", "run", *flags, "--output", study.output)
    status, printed = command(*arguments, cwd=study.folder)
    assert status == 0, printed
    study.check(open_results(study.output))

    # The traits' file keeps its size and time, and Snakemake's own records are gone.
    before = (study.folder / "traits.tsv").stat()
    study.traits[:] = study.traits[::-1].to_numpy()
    os.utime(path := study.table("traits.tsv", study.traits), ns=(0, before.st_mtime_ns))
    assert Path(path).stat().st_size == before.st_size
    shutil.rmtree(study.folder / ".snakemake")
    status, printed = command(*arguments, cwd=study.folder)
    assert status == 0, printed
    study.check(open_results(study.output))

    # Asking for a late rule by name still brings all before it up to date.
    changed = config | {"variants": {"min_maf": 0.3}}
    (study.folder / "changed.json").write_text(json.dumps(changed))
    shutil.rmtree(study.folder / ".snakemake")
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
    status, printed = command(
        "manygwas", "run", path, "-n", cwd=study.folder, env=environment, cold=True
    )
    assert status == 0, printed[-3000:]
    assert "manygwas.pipeline.run" in printed
    assert " torch\n" not in printed
    assert not study.output.exists()


def test_no_spelling_of_a_dry_run_changes_a_file(study, monkeypatch):
    monkeypatch.setattr("manygwas.pipeline.run.keep_fresh", lambda marker: None)
    run_stages(study.config())
    (study.output / ".manygwas").write_text("")  # this process is no longer its driver
    os.truncate(study.output / "store/chr1-0001/part0.panel0.parquet", 100)
    (study.output / "traits.tsv").touch()  # its journal would be given the new time
    path, here = study.save_config(loci={"r2": 0.3}), study.folder / "here"
    here.mkdir()
    before = state_of(study.folder, but=here)
    for flags in ("-nc1", "-nj1", "-nR residualize", "--summary", "--dag", "--lint"):
        arguments = ("-s", ROOT / "Snakefile", "--configfile", path, *flags.split())
        _, printed = command("snakemake", *arguments, cwd=here)
        assert printed.count("Shard chr1-0001 will run again") == 1, printed
        assert "Traceback" not in printed
    assert state_of(study.folder, but=here) == before


def test_a_run_never_overwrites_the_users_files(study):
    with pytest.raises(InputError, match="would overwrite"):
        begin(study.config(output=study.folder), fresh=False)
    assert (study.folder / "traits.tsv").read_text().startswith("IID\ty0")
    (study.folder / "other").mkdir()
    (study.folder / "other/qc.json").write_text("{}")
    with pytest.raises(InputError, match="would overwrite"):
        begin(study.config(output=study.folder / "other"), fresh=False)
    (log := study.output / "logs/slurm.log").parent.mkdir(parents=True)
    log.write_text("ERROR: of my own job")
    run = begin(study.config(), fresh=False)
    assert (log.exists(), run.failures(0)) == (True, [])
    assert "Slurm" not in status_report(study.output)


def test_importing_the_package_is_light():
    script = "import manygwas.cli, sys; print({'torch', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_the_steps_around_the_scan_start_without_torch():
    heavy = ["plan_relatives", "compare_samples", "fit_components", "build_relationship"]
    heavy += ["fit_null", "scan_shard"]
    steps = [step for analysis in ANALYSES[:4] for step in analysis.steps if step.name not in heavy]
    modules = ", ".join(step.run.partition(":")[0] for step in steps)
    subprocess.check_call(
        [sys.executable, "-c", f"import sys, {modules}; exit('torch' in sys.modules)"]
    )
