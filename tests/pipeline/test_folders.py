"""Nothing is lost from a run's folders, and nothing about individuals is in the results."""

import itertools
import json
import logging
import os
import shutil
import stat
import subprocess
import sys

import numpy as np
import pytest

from everything import Everything, holding
from manygwas import InputError, open_results
from manygwas.pipeline.config import parse_config
from manygwas.pipeline.run import Run
from manygwas.steps.journal import Journal
from studies import run_stages, snapshot, state_of, tile_ids

PUBLISHED = ("run.json", "results.tsv.gz", "traits.tsv", "loci.tsv", "report.html", "cis/run.json")


@pytest.fixture
def whole(tmp_path, monkeypatch):
    """Drawing the figures would take most of the time."""
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", _no_drawing)
    earlier = os.umask(0o022)
    yield Everything(tmp_path)
    os.umask(earlier)


def _no_drawing(figure, target, **options):
    target.touch()


def review(config):
    run = Run(parse_config(config, "config"))
    return [name for name, step in run.steps.items() if run.review.is_due(step)], run.notes


def plant(*tops):
    """A file, and a folder with one, wherever there is a folder."""
    folders = [path for top in tops for path in (top, *top.rglob("*")) if path.is_dir()]
    files = [folder / name for folder in folders for name in ("mine.json", "mine/fig2.pdf")]
    for path in files:
        path.parent.mkdir(exist_ok=True)
        path.write_text(str(path))
    return files


def test_a_users_files_outlast_every_kind_of_rerun(whole):
    whole.again(scan={"shard_variants": 100})
    planted = plant(whole.output, whole.private)
    (whole.output / "loci.tsv").write_text("with my notes")
    whole.traits["y0"] *= 2
    whole.again()
    assert "trait" in (whole.output / "loci.tsv").read_text()
    whole.again(without=["cis", "cross_trait"], scan={"model": "fixed", "max_inflation": None})
    whole.again(without=["cross_trait"], scan={"enabled": False})
    assert all(path.read_text() == str(path) for path in planted)
    [aside] = whole.folder.rglob("*.yours*")
    assert (aside.name, aside.read_text()) == ("loci.tsv.yours", "with my notes")
    assert {path.parent.name for path in whole.output.glob("store/*/*.parquet")} == {
        "chr1-0001",
        "chr2-0001",
    }


def test_the_working_folder_can_be_the_output(study, monkeypatch):
    config = study.config(output=".")
    for name in ("stamps", "figures", "kinship", "logs", "store", "records"):
        (study.folder / "work" / name).mkdir(parents=True)
    monkeypatch.chdir(study.folder / "work")
    planted = plant(study.folder / "work")
    for changed in ({}, {"variants": {"min_maf": 0.2}}):
        run_stages(config | changed, fresh=False)
    study.check(open_results("."))
    assert all(path.read_text() == str(path) for path in planted)
    assert (study.folder / "work-private/prepared/samples.tsv").exists()


def test_the_results_hold_nobody_and_a_removed_participant_is_gone(whole, caplog):
    config = whole.whole()
    for path in whole.folder.iterdir():
        path.chmod(0o600)
    whole.private.mkdir()
    with caplog.at_level(logging.INFO, "manygwas"):
        run_stages(config, fresh=False, until="write_report")
    assert holding(whole.output, whole.traces() + whole.calls()) == []
    assert "Person" not in caplog.text
    assert str(whole.folder) not in (whole.output / "report.html").read_text()
    for path in (whole.private, *whole.private.rglob("*")):
        assert not path.stat().st_mode & 0o077, path

    gone = whole.traces([7])
    assert {"prepared/samples.tsv", "aligned/traits0.f64"} <= {*holding(whole.private, gone)}
    (whole.folder / "remove.txt").write_text(f"{whole.ids[7]}\n")
    removed = {"samples": {"remove": whole.folder / "remove.txt"}}
    whole.again(["cis"], scan={"model": "fixed", "max_inflation": None}, **removed)
    assert holding(whole.private, gone) == []
    assert not (whole.private / "relationship").exists()


def test_a_private_folder_stays_open_to_its_group(study):
    study.private.mkdir()
    study.private.chmod(0o2770)
    run_stages(study.config(), fresh=False)
    modes = {stat.S_IMODE(path.stat().st_mode) for path in study.private.rglob("*")}
    assert modes == {0o2770, 0o660}


# In a process of its own, since a job that fails ends it.
FAILING = """
import json, os, sys
from manygwas.steps.logs import failures, logged
from studies import ORDER, begin, run_step

for config in json.loads(sys.argv[1]):
    run = begin(config)
    if not os.fork():
        for step in (run.steps[name] for name in ORDER if name in run.steps):
            step.log(run.layout).parent.mkdir(exist_ok=True)
            with logged(run.layout, step.log(run.layout), step.private):
                run_step(run, step.name)
    os.wait()
    print(*failures(run.layout, 0), flush=True)
"""


def test_a_stop_quotes_samples_to_the_terminal_alone(tmp_path):
    def lookalike(study):
        study.ids[5] = study.ids[5].upper()

    def duplicate(study):
        study.ids[5] = study.ids[6]

    def bad_cell(study):
        study.traits["y1"] = study.traits["y1"].astype(object)
        study.traits.loc[5, "y1"] = study.ids[5]

    def ancestry(study):
        study.genotypes = study.random.binomial(2, np.repeat([[0.2], [0.7]], 60, 0), (120, 400))
        study.traits["y1"] += np.repeat([0, 9], 60)
        study.config()

    faults = {lookalike: "PERSON0X005", duplicate: "Person0x006", bad_cell: "Person0x005"}
    faults |= {ancestry: "would inflate"}
    configs, traces = [], [b"Person", b"PERSON"]
    for fault in faults:
        (folder := tmp_path / fault.__name__).mkdir()
        configs.append((study := Everything(folder)).whole(["cis"], scan={"model": "fixed"}))
        traces += study.traces()
        fault(study)
        study.table("traits.tsv", study.traits)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    arguments = [sys.executable, "-c", FAILING, json.dumps(configs)]
    printed = subprocess.check_output(arguments, env=environment, text=True).splitlines()
    for (fault, quoted), line in zip(faults.items(), printed, strict=True):
        assert quoted in line
        assert holding(tmp_path / fault.__name__ / "results", traces) == []
        for path in (tmp_path / fault.__name__).glob("results-private/logs/*"):
            assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_a_typo_costs_no_finished_result(whole, monkeypatch):
    def published():
        return whole.results(), [(whole.output / name).read_bytes() for name in PUBLISHED]

    whole.again()
    expected, tiles, nulls = published(), tile_ids(whole.output), whole.private / "nulls"
    models = {path: times for path, times in state_of(nulls).items() if path.suffix == ".scores"}
    for typo in ({"variants": {"min_maf": 0.5, "min_mac": 500}}, {"covariates": {"columns": "ag"}}):
        with pytest.raises(InputError, match=r"No variant passed|'ag'"):
            whole.again(**typo)
        assert published() == expected
    monkeypatch.delattr("manygwas.analyses.scan.shard.ShardScan.scan")
    whole.again()
    assert (whole.results(), tile_ids(whole.output)) == (expected[0], tiles)
    assert models and models.items() <= state_of(nulls).items()
    assert not list(whole.output.rglob("*.next"))


def test_a_study_of_other_people_replaces_one_only_on_purpose(study):
    study.run()
    expected = snapshot(study.output)
    study.ids, study.traits = [f"other{name}" for name in study.ids], -study.traits
    for _ in range(2):
        with pytest.raises(InputError, match=f"other people.*delete {study.output}/run.json and"):
            run_stages(study.config(), fresh=False)
    assert snapshot(study.output) == expected
    (study.output / "run.json").unlink()
    run_stages(study.config(), fresh=False)
    study.check(open_results(study.output))


def test_only_a_change_of_content_repeats_a_step(whole):
    config = whole.whole(scan={"enabled": False}, without=["cross_trait"])
    run_stages(config, fresh=False, until="write_report")
    table = whole.folder / "covariates.tsv"
    shutil.copy(table, whole.folder / "copy.tsv").replace(table)
    (whole.folder / "g.bed").touch()
    assert review(config) == ([], [])
    (whole.output / "run.json").unlink()
    assert review(config)[0] == ["write_report"]
    run_stages(config, fresh=False, until="write_report")
    assert (review(config)[0], (whole.output / "run.json").exists()) == ([], True)

    before = table.stat()
    table.write_text(table.read_text().replace("\t4", "\t5", 1))
    os.utime(table, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert review(config)[1] == [f"align_samples will run again: {table} has changed."]


def test_every_analysis_resumes_wherever_it_is_cut_short(whole, monkeypatch):
    """Each entry of each journal is in turn the one that is not written."""
    whole.again()
    expected = whole.results()
    whole.traits["y0"] *= -1
    whole.again()
    whole.traits["y0"] *= -1
    append, seen, config = Journal._append, set(), whole.whole()

    def cut_short(journal, record):
        if (entry := (journal.path, record.key, *record.files)) not in seen:
            seen.add(entry)
            raise KeyboardInterrupt
        append(journal, record)

    monkeypatch.setattr(Journal, "_append", cut_short)
    for stops in itertools.count():
        try:
            run_stages(config, fresh=False, until="write_report")
            break
        except KeyboardInterrupt:
            assert stops < 200
    assert stops > 30
    assert whole.results() == expected
    assert not [*whole.folder.rglob("*.yours*"), *whole.folder.rglob("*.next")]
