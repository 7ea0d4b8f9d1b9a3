"""Nothing is lost from a run's folders, and nothing about individuals is in the results."""

import json
import logging
import os
import re
import shutil
import stat
import subprocess
import sys

import numpy as np
import pytest

import studies
from everything import Combined, Deep, Everything, Stratified, content, holding, without_figures
from manygwas import InputError, open_results
from manygwas.pipeline.config import parse_config
from manygwas.pipeline.registry import STEPS
from manygwas.pipeline.run import Run
from manygwas.steps.journal import Journal
from manygwas.steps.step import Step
from studies import begin, run_stages, snapshot, state_of, tile_ids

PUBLISHED = ("run.json", "results.tsv.gz", "traits.tsv", "loci.tsv", "report.html", "cis/run.json")
CASES = (Deep, Stratified, Combined)


@pytest.fixture(autouse=True)
def quick_and_open(monkeypatch):
    without_figures(monkeypatch)
    earlier = os.umask(0o022)
    yield
    os.umask(earlier)


@pytest.fixture
def whole(tmp_path):
    return Everything(tmp_path)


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


def steps_of(run):
    return {name for one in (run, *run.inner) for name in one.steps}


def test_the_cases_have_every_step_of_the_registry(tmp_path):
    """A new step goes in one of them, and `cut_everywhere` then demands that it does some work."""
    found = set()
    for case in CASES:
        (folder := tmp_path / case.__name__).mkdir()
        found |= steps_of(begin(case(folder).whole())) - set(case.idle)
    assert found == set(STEPS)


@pytest.mark.parametrize("case", CASES)
def test_nothing_is_lost_or_leaked_in_the_life_of_a_study(case, tmp_path, monkeypatch, caplog):
    study = case(tmp_path)
    run_from_closed_inputs(study, caplog)
    expected, planted = study.results(), plant(study.output, study.private)
    (study.output / "loci.tsv").write_text("with my notes")

    with monkeypatch.context() as earlier:  # so that every step has other results to replace
        earlier.setattr(Step, "version", property(lambda step: 2 + len(step.changes)))
        study.change()
        study.again(**{"scan": {"shard_variants": 100}} if case is Deep else {})
        assert "trait" in (study.output / "loci.tsv").read_text()
        assert study.results() != expected
    study.change()
    cut_everywhere(study, monkeypatch)
    assert study.results() == expected
    assert not list(tmp_path.rglob("*.next"))
    assert holding(study.output, study.traces() + study.calls() + study.derived()) == []

    if case is not Combined:
        remove_a_participant(study)
    if case is Deep:
        study.again(without=["cross_trait", "fine_mapping"], scan={"enabled": False})
        shards = {path.parent.name for path in study.output.glob("store/*/*.parquet")}
        assert shards == {"chr1-0001", "chr2-0001"}
    assert all(path.read_text() == str(path) for path in planted)
    [aside] = tmp_path.rglob("*.yours*")
    assert (aside.name, aside.read_text()) == ("loci.tsv.yours", "with my notes")


def run_from_closed_inputs(study, caplog):
    config = study.whole()
    for path in study.folder.iterdir():
        path.chmod(path.stat().st_mode & 0o700)
    study.private.mkdir()
    with caplog.at_level(logging.INFO, "manygwas"):
        run_stages(config, fresh=False, until="write_report")
    assert holding(study.output, study.traces() + study.calls() + study.derived()) == []
    assert "Person" not in caplog.text
    for report in study.output.rglob("report.html"):
        assert bytes(study.folder) not in content(report), report
    for path in (study.private, *study.private.rglob("*")):
        assert not path.stat().st_mode & 0o077, path


def cut_everywhere(study, monkeypatch):
    """Each entry of each step's journals is in turn the one that is not written. Of tasks, parts
    and strata that differ only in their numbers, the first stands for all. The entry
    that comes before files are moved is the journal's own affair, so one case is enough for it."""
    append, run_step, seen, running = Journal._append, studies.run_step, set(), []

    def cut_short(journal, record):
        names = (re.sub(r"[0-9a-f]{16}|[0-9]+", "", name) for name in record.files)
        entry = (running[-1], bool(record.key), *sorted(set(names)))
        if entry not in seen and (record.key or isinstance(study, Deep)):
            seen.add(entry)
            raise KeyboardInterrupt
        append(journal, record)

    config = study.whole()
    with monkeypatch.context() as patch:
        patch.setattr(Journal, "_append", cut_short)
        patch.setattr(studies, "run_step", lambda *job: running.append(job[1]) or run_step(*job))
        for _ in range(200):
            try:
                run = run_stages(config, fresh=False, until="write_report")
                break
            except KeyboardInterrupt:
                continue
        else:
            pytest.fail("The run does not get past its stops.")
    assert steps_of(run) - {name for name, *_ in seen} == set(study.idle)


def remove_a_participant(study):
    """With most analyses, whose private files must then go too."""
    gone = study.traces([7])
    assert {"prepared/samples.tsv", "aligned/traits0.f64"} <= {*holding(study.private, gone)}
    (study.folder / "remove.txt").write_text(f"{study.ids[7]}\n")
    study.again(
        without=["cis", "cross_trait", "fine_mapping", "strata", "mixed"],
        samples={"remove": study.folder / "remove.txt"},
        scan={"model": "fixed", "max_inflation": None},
    )
    # docs/vcf.md: a copy of genotypes has everyone who is in its source.
    assert [name for name in holding(study.private, gone) if "converted/" not in name] == []
    assert not [
        path for path in study.private.glob("relationship/**/*.*") if "mine" not in str(path)
    ]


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


def test_a_private_folder_stays_open_to_its_group(study):
    study.private.mkdir()
    study.private.chmod(0o2770)
    run_stages(study.config(), fresh=False)
    modes = {stat.S_IMODE(path.stat().st_mode) for path in study.private.rglob("*")}
    assert modes == {0o2770, 0o660}


# In a process of its own, since a job that fails ends it.
FAILING = """
import json, os, sys
import torch  # once for all that are forked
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
