"""Shards that stop, run twice, get damaged or come from elsewhere."""

import errno
import logging
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

from manygwas import InputError, open_results
from manygwas.analyses.scan import distributions, part, plan, planner, shard
from manygwas.analyses.scan.distributions import Distributions
from manygwas.analyses.scan.plan import Plan
from manygwas.pipeline.config import parse_config
from manygwas.pipeline.registry import STEPS
from manygwas.pipeline.run import Run
from manygwas.pipeline.status import status_report
from manygwas.steps.tasks import Schedule
from manygwas.system import files
from studies import Study, run_stages, run_step, snapshot, tile_ids, worker, write_plink

SCAN = {"shard_variants": 30, "hit_p": 0.2}


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(plan, "PART_VARIANTS", 10)


def done(run, name):
    return STEPS["scan_shard"].done(run.layout, name)


def jobs(run):
    return list(Schedule.load(run.layout, STEPS["scan_shard"]).jobs)


def notes(run):
    return Run(run.config).review.notes


def rewritten(before, study):
    after = tile_ids(study.output)
    return sorted(name for name in after if before.get(name) != after[name])


@pytest.fixture(scope="module")
def pristine(tmp_path_factory):
    """A finished run, and a copy of its folder."""
    folder, copy = tmp_path_factory.mktemp("study"), tmp_path_factory.mktemp("copy")
    study = Study(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plan, "PART_VARIANTS", 10)
        run = run_stages(study.config(scan=SCAN))
    return run, snapshot(study.output), folder, shutil.copytree(folder, copy, dirs_exist_ok=True)


@pytest.fixture
def study(pristine):
    """In the folder of that run, which is emptied, since its records name the inputs there."""
    shutil.rmtree(folder := pristine[2])
    folder.mkdir()
    return Study(folder)


@pytest.fixture
def finished(study, pristine):
    run, expected, folder, copy = pristine
    shutil.copytree(copy, folder, dirs_exist_ok=True)
    return run, expected, tile_ids(study.output)


def test_a_shard_resumes_after_its_disk_fills(study, finished, monkeypatch):
    run, expected, _ = finished
    real = part.Part.write_tile

    def full_disk(self, *arguments):
        if self.number == 2:
            raise OSError(errno.ENOSPC, "No space left on device")
        real(self, *arguments)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(part.Part, "write_tile", full_disk)
        run_stages(study.config(scan=SCAN))
    assert not done(run, "chr1-0001").exists()
    assert "unfinished" in status_report(study.output)
    before = tile_ids(study.output)
    run_stages(study.config(scan=SCAN), fresh=False)
    assert [name for name in rewritten(before, study) if "0001" in name] == ["chr1-0001/part2"]
    assert snapshot(study.output) == expected


def flip(path):
    """Keeps the size and the modification time."""
    status, data = path.stat(), bytearray(path.read_bytes())
    data[len(data) // 3] ^= 1
    path.write_bytes(data)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize("damage", [flip, os.unlink, lambda path: os.truncate(path, 9)])
@pytest.mark.parametrize(
    "name", ["store/*2/part1.panel*", "shards/*2/part1.hits*", "shards/*2/part1.*gram"]
)
def test_damage_is_refused_by_name_and_only_that_part_is_redone(
    study, finished, damage, name, monkeypatch
):
    run, expected, before = finished
    real, scanned = shard.ShardScan.scan, []
    monkeypatch.setattr(
        shard.ShardScan, "scan", lambda *given: scanned.append(given[1]) or real(*given)
    )
    damage(next(study.output.glob(name)))
    assert "chr1-0002 failed" in status_report(study.output)
    with pytest.raises(
        InputError, match=r"merged: chr1-0002 \(.*part1.* is missing or damaged\)\."
    ):
        run_step(run, "merge_shards")
    run_stages(study.config(scan=SCAN), fresh=False)
    assert rewritten(before, study) == ["chr1-0002/part1"] * name.startswith("store")
    assert scanned == [{1: {0}}] * ("hits" not in name)  # a part's hits follow from its panels'
    assert snapshot(study.output) == expected


def test_a_record_that_was_altered_vouches_for_nothing(study, finished):
    run, expected, before = finished
    journal = STEPS["scan_shard"].journal(run.layout, "chr1-0001")
    journal.write_text(journal.read_text().replace('"tested": 30', '"tested": 20'))
    with pytest.raises(InputError, match=r"chr1-0001 \(it has no record"):
        run_step(run, "merge_shards")
    run_stages(study.config(scan=SCAN), fresh=False)
    assert (rewritten(before, study), snapshot(study.output)) == ([], expected)


def test_two_copies_of_a_shard_at_once(study, finished):
    run, expected, _ = finished
    for folder in (run.layout.store, study.output / "shards"):
        shutil.rmtree(folder)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: worker(run, "scan_shard").run_tasks(name), 2 * jobs(run)))
    run_step(run, "merge_shards")
    assert snapshot(study.output) == expected


def test_a_shard_of_a_replaced_plan_writes_nothing(study, finished):
    run, _, _ = finished
    orphan = worker(run, "scan_shard")
    run_stages(study.config(scan=SCAN, seed=2), fresh=False)
    with pytest.raises(InputError, match="planned again"):
        done(run, "chr1-0001").unlink()
        orphan.run_tasks("chr1-0001")
    assert open_results(study.output).traits


@pytest.mark.parametrize(("seed", "accepted"), [(0, True), (1, False)])
def test_shards_copied_from_another_cluster(study, finished, tmp_path, seed, accepted):
    run, expected, _ = finished
    (tmp_path / "far").mkdir()
    other = Study(tmp_path / "far", seed=seed)
    other.run(scan=SCAN)
    for folder in ("store", "shards"):
        shutil.copytree(other.output / folder, study.output / folder, dirs_exist_ok=True)
    if accepted:
        assert notes(run) == []
        run_step(run, "merge_shards")
        assert snapshot(study.output) == expected
    else:
        with pytest.raises(InputError, match=r"chr1-0001 \(it comes from other inputs.*chr1-0002"):
            run_step(run, "merge_shards")


def test_a_new_threshold_or_exclusion_rescans_only_what_it_must(study, finished):
    before = finished[2]
    (study.folder / "exclude").write_text("v59")
    changed = study.config(
        scan=SCAN | {"hit_p": 0.01}, variants={"exclude": study.folder / "exclude"}
    )
    run_stages(changed, fresh=False)
    assert {name.split("/")[0] for name in rewritten(before, study)} == {"chr1-0002"}
    found = snapshot(study.output)
    run_stages(changed)
    assert found == snapshot(study.output)


def test_a_change_that_the_sampled_digest_misses_is_still_found(study, monkeypatch):
    monkeypatch.setattr(files, "SAMPLED_RUNS", 2)
    monkeypatch.setattr(files, "SAMPLED_BYTES", 16)
    config = study.config(scan=SCAN)
    key, before = Plan.load(run_stages(config).layout).key, tile_ids(study.output)
    study.genotypes[7, 25] = (study.genotypes[7, 25] + 1) % 3
    write_plink(study.folder / "g", study.genotypes, study.ids)
    assert Plan.load(run_stages(config, fresh=False).layout).key == key
    assert rewritten(before, study) == ["chr1-0001/part2"]
    study.check(open_results(study.output))


def test_a_merge_resumes_after_the_traits_that_it_plotted(study, finished, monkeypatch, caplog):
    run, expected, _ = finished
    plots, added, real = pd.read_parquet(run.layout.trait_plots), [], Distributions._table

    def killed_in_the_second_run(self, inside, progress):
        added.append(inside.argmax())
        if len(added) == 2:
            raise KeyboardInterrupt
        return real(self, inside, progress)

    monkeypatch.setattr(distributions, "RUN_TRAITS", 2)
    monkeypatch.setattr(Distributions, "_table", killed_in_the_second_run)
    monkeypatch.setattr("manygwas.system.progress.QUIET_SECONDS", 0)
    config = study.config(scan=SCAN, genome_build="GRCh38")
    with pytest.raises(KeyboardInterrupt):
        run_stages(config, fresh=False)
    assert snapshot(study.output) == expected
    with caplog.at_level(logging.INFO):
        run_stages(config, fresh=False)
    assert added == [0, 2, 2]
    assert "0 of 2 traits plotted, about" in caplog.text
    assert "1 of 6 parts read for the table of hits, about" in caplog.text
    assert snapshot(study.output) == expected
    pd.testing.assert_frame_equal(pd.read_parquet(run.layout.trait_plots), plots, check_exact=True)


def test_a_smaller_plan_leaves_no_stray_file(study, finished):
    run_stages(study.config(), fresh=False)
    assert sorted(tile_ids(study.output)) == [f"chr1-0001/part{n}" for n in range(6)]


def test_each_setting_reaches_just_the_steps_after_it(study, monkeypatch):
    monkeypatch.setattr("manygwas.analyses.loci.chapter.figures.write_figures", lambda *_: None)

    def due(**sections):
        run = Run(parse_config(config | sections, ""))
        return [name for name, step in run.steps.items() if run.review.is_due(step)]

    run_stages(config := study.config(), until="write_report")
    last = ["merge_shards", "find_loci", "write_report"]
    planned = ["plan_shards", "scan_shard", *last]
    assert due(loci={"r2": 0.5}) == last
    assert due(scan={"device": "cpu"}) == []
    assert due(variants={"min_maf": 0.1}) == planned
    assert due(scan={"max_inflation": 2}) == ["check_inflation", *planned]
    assert due(seed=5) == (prepared := ["residualize", "check_inflation", *planned])
    assert due(covariates=None) == ["align_samples", "find_relatives", *prepared]


@pytest.mark.usefixtures("unchecked")
def test_a_store_that_would_not_fit_stops_the_plan(tmp_path, monkeypatch):
    study = Study(tmp_path, samples=100, variants=3000, traits=200)
    monkeypatch.setattr(plan, "PART_VARIANTS", 2**14)
    needs = []
    with monkeypatch.context() as patch:
        patch.setattr(planner, "_require_space", lambda _, size: needs.append(size))
        study.run()
    written = [*study.output.glob("store/*/*"), *study.output.glob("shards/*/*")]
    assert 1 <= needs[0] / sum(path.stat().st_size for path in written) < 1.25

    usage = shutil.disk_usage(tmp_path)._replace(free=10**6)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    message = study.refusal()
    assert all(part in message for part in ("room for 1.0 MB", "store: compact", "store: hits"))
    assert not (study.output / "store").exists()


def test_small_chromosomes_share_a_job_and_are_redone_one_by_one(study, monkeypatch):
    study.variants = [(str(1 + n // 15), f"v{n}", n + 1, "A", "C") for n in range(60)]
    alone = run_stages(study.config(scan={"shard_variants": 100}))
    assert len(jobs(alone)) == 4
    expected, real = snapshot(study.output), shard.ShardScan.scan

    def one_fails(job, *arguments):
        if job.shard.chrom == "3":
            raise InputError("damaged")
        return real(job, *arguments)

    config = study.config()
    with monkeypatch.context() as patch, pytest.raises(InputError, match="damaged"):
        patch.setattr(shard.ShardScan, "scan", one_fails)
        run_stages(config)
    before = tile_ids(study.output)
    assert sorted(before) == [f"chr{chrom}-0001/part{n}" for chrom in (1, 2, 4) for n in (0, 1)]
    run = run_stages(config, fresh=False)
    assert jobs(run) == ["chr1-0001"]
    assert tile_ids(study.output).items() > before.items()
    assert snapshot(study.output) == expected

    for name, path in {"chr2": "shards/chr2*/journal", "chr4": "store/chr4*/part0.panel*"}.items():
        next(study.output.glob(path)).unlink()
        assert [note[:10] for note in notes(run)] == [f"Shard {name}"]
        assert jobs(run_stages(config, fresh=False))[0] == f"{name}-0001"
    assert snapshot(study.output) == expected
