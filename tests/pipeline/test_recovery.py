"""Real runs that are killed, run out of disk or find damage. The same command then finishes."""

import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
import yaml

import warm
from manygwas import InputError, open_results
from manygwas.pipeline.status import status_report
from outside import ROOT, absent
from studies import command, hand_over, snapshot, tile_ids

# Acts just before a finished file would be renamed into place.
TRAP = """
import os, signal, sys, time

def hook(event, arguments):
    target = str(arguments[1]) if event == "os.rename" else ""
    if ".staging" not in target and target.endswith(tuple(os.environ["TRAP_AT"].split())):
        print("Trapped at", os.path.basename(target), flush=True)
        exec(os.environ["TRAP_DO"])

sys.addaudithook(hook)
"""
KILL = "os.killpg(0, signal.SIGKILL)"


def trapped(folder, name, action):
    (folder / "trap").mkdir(exist_ok=True)
    (folder / "trap/sitecustomize.py").write_text(TRAP)
    path = f"{folder / 'trap'}:{ROOT / 'package'}"  # this checkout, whichever is installed
    return os.environ | {"PYTHONPATH": path, "TRAP_AT": name, "TRAP_DO": action}


def prepared(study, planned=True):
    """The results of an undisturbed run with other shards, and a config for two shards."""
    study.run(scan={"hit_p": 0.2})
    expected = snapshot(study.output)
    for folder in (study.output, f"{study.output}-private"):
        shutil.rmtree(folder)
    config = study.save_config(scan={"hit_p": 0.2, "shard_variants": 30})
    if planned:
        hand_over(yaml.safe_load(Path(config).read_text()))
    return expected, config


def finished_work(output):
    records = [*output.glob("records/*.done"), *output.glob("shards/*.json")]
    return {path: path.stat().st_mtime_ns for path in records}


def test_a_run_killed_in_each_stage(study):
    expected, config = prepared(study, planned=False)
    stages = {"index.json", "aligned.json", "relatives.json", "prep.json", "scan.json", "run.json"}
    stages.add("part0.hits.parquet")
    done = {}
    while stages:
        environment = trapped(study.folder, " ".join(stages), KILL)
        status, printed = command(
            "manygwas", "run", config, "-c1", cwd=study.folder, env=environment
        )
        assert status == -signal.SIGKILL, printed
        stages.remove(re.search(r"Trapped at (\S+)", printed)[1])
        assert done.items() <= finished_work(study.output).items()
        done = finished_work(study.output)
        deadline = time.monotonic() + 30  # a killed job takes a moment to end
        while (
            " running: " in (report := status_report(study.output)) and time.monotonic() < deadline
        ):
            time.sleep(0.1)
        assert ("unfinished" in report, "was killed" in report) == (True, True), report
        with pytest.raises(InputError, match="no finished run"):
            open_results(study.output)

    status, printed = command("manygwas", "run", config, cwd=study.folder)
    assert status == 0, printed
    assert done.items() <= finished_work(study.output).items()
    assert ("[chr1" in printed, (study.output / "report.html").exists()) == (False, True)
    assert snapshot(study.output) == expected
    assert not [*study.folder.rglob("*.partial"), *study.folder.rglob("*.staging*")]
    assert not list(study.folder.rglob("*.yours*"))


def test_a_failed_shard_stops_no_other_and_damage_is_repaired(study):
    expected, config = prepared(study)
    arguments = ("snakemake", "-s", ROOT / "Snakefile", "--configfile", config, "--cores", 1)
    environment = trapped(
        study.folder, "chr1-0001/part0.hits.parquet", "raise MemoryError('no room')"
    )
    assert command(*arguments, cwd=study.folder, env=environment)[0] == 1
    _, report = command("manygwas", "status", study.output, cwd=study.folder)
    assert "1 done, 0 running, 1 failed" in report
    assert "chr1-0001 failed: MemoryError: no room" in report
    assert f"log: {study.output}/logs/scan/chr1-0001.log" in report
    status, printed = command(*arguments, cwd=study.folder)
    assert (status, "[chr1-0002]" in printed) == (0, False), printed
    assert "complete" in status_report(study.output)

    before = tile_ids(study.output)
    os.truncate(study.output / "store/chr1-0002/part0.panel0.parquet", 100)
    os.truncate(study.private / "prepared/residuals.npy", 200)
    assert "unfinished" in status_report(study.output)
    printed = command(*arguments, "-np", cwd=study.folder)[1]
    assert "Shard chr1-0002 will run again" in printed
    assert "residualize will run again: private:prepared/residuals.npy is missing or" in printed
    status, printed = command(*arguments, cwd=study.folder)
    assert (status, "[chr1-0001]" in printed) == (0, False), printed
    assert [name for name, tile in tile_ids(study.output).items() if before[name] != tile] == [
        "chr1-0002/part0"
    ]
    assert snapshot(study.output) == expected

    # One shard comes from another cluster, and the other is asked for by name.
    far = study.output.rename(study.folder / "far")
    shutil.rmtree(study.private)
    for name in ("store/chr1-0002", "shards/chr1-0002"):
        shutil.copytree(far / name, study.output / name)
    shutil.copy(far / "shards/chr1-0002.json", study.output / "shards")
    assert command(*arguments, "--until", "plan_shards", cwd=study.folder)[0] == 0
    target = study.output / "shards/chr1-0001.json"
    status, printed = command(*arguments, target, cwd=study.folder)
    assert (status, "[chr1-0001]" in printed, "[chr1-0002]" in printed) == (0, True, False), printed
    status, printed = command(*arguments, "--until", "merge_shards", cwd=study.folder)
    assert (status, "[chr1" in printed) == (0, False), printed
    assert snapshot(study.output) == expected


def test_a_live_run_is_never_disturbed(study):
    expected, config = prepared(study)
    gate = study.folder / "gate"
    wait = (
        f"open({str(gate)!r}, 'w').close()\nwhile os.path.exists({str(gate)!r}): time.sleep(0.05)"
    )
    first = subprocess.Popen(
        [warm.python(), "-m", "manygwas", "run", config],
        cwd=study.folder,
        env=trapped(study.folder, "chr1-0002/part0.hits.parquet", wait),
    )
    try:
        while not gate.exists():
            assert first.poll() is None
            time.sleep(0.05)
        report = status_report(study.output)
        assert ("under way" in report, "chr1-0002 running" in report) == (True, True), report
        (study.folder / "elsewhere").mkdir()
        flags = ("-s", ROOT / "Snakefile", "--configfile", config, "--cores", 1)
        for arguments, folder, message in (
            (("manygwas", "run", config), study.folder, "Another run"),
            (("snakemake", *flags), study.folder, "Another run"),
            (("snakemake", *flags), study.folder / "elsewhere", "Another run"),
        ):
            status, printed = command(*arguments, cwd=folder)
            assert (status, message in printed) == (1, True), printed
    finally:
        gate.unlink(missing_ok=True)
        assert first.wait(300) == 0
    assert snapshot(study.output) == expected


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", disk]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        absent("needs the right to mount a small tmpfs")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_disk_that_fills_during_the_scan(study, tmp_path, small_disk):
    study.output = small_disk / "results"
    expected, config = prepared(study)
    filler = small_disk / "filler"
    fill = f"os.system('head -c 9M /dev/zero > {filler} 2> /dev/null')"
    environment = trapped(tmp_path, "chr1-0002/part0.panel0.parquet", fill)
    status, printed = command("manygwas", "run", config, "-c1", cwd=tmp_path, env=environment)
    assert status != 0
    assert ("is full" in printed, "Traceback" in printed) == (True, False), printed
    assert not (study.output / "run.json").exists()

    filler.unlink()
    status, printed = command("manygwas", "run", config, cwd=tmp_path)
    assert (status, "[residualize]" in printed) == (0, False), printed
    assert snapshot(study.output) == expected
