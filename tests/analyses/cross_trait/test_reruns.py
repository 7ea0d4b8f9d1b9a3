"""What is done again after a kill, an edit or damage, and what is not."""

import os
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from architecture import World, analyse, as_written, harmonised
from manygwas import InputError
from manygwas.analyses.cross_trait import estimates, ld_scores, local, outside, own
from manygwas.analyses.cross_trait.layout import CrossTraitLayout
from manygwas.steps.job import Job
from manygwas.steps.tasks import Schedule
from studies import Study, begin, run_stages, tile_ids, worker

TABLES = ("*.tsv*", "ld_scores/**/*.gz")


class KilledError(Exception):
    pass


@pytest.fixture
def world(tmp_path):
    world = World(tmp_path, samples=80, variants=1000)
    world.files = {name: world.write(name, world.study(rg=0.7)) for name in "ab"}
    return world


@pytest.fixture
def ran(monkeypatch):
    """The steps that have done some work."""
    names, run = [], Job.run
    monkeypatch.setattr(Job, "run", lambda job: (names.append(job.step.name), run(job)))
    return names


@pytest.fixture
def read(monkeypatch):
    """The outside traits whose files have been harmonised."""
    names, harmonise = [], outside.harmonise_study

    def noted(job, name, *rest):
        names.append(name)
        return harmonise(job, name, *rest)

    monkeypatch.setattr(outside, "harmonise_study", noted)
    return names


def scanned(world, store="full", **settings):
    study = Study(world.folder, 80, variants=1000, traits=2)
    study.genotypes, study.variants = world.genotypes, world.variants
    sections = {"cross_trait": world.config(**settings)["cross_trait"]} if settings else {}
    return study.config(scan={"store": store, "max_inflation": None}, **sections)


def contents(found):
    paths = (path for pattern in TABLES for path in found.folder.glob(pattern))
    return {path.relative_to(found.folder): path.read_bytes() for path in paths}


def in_small_parts(monkeypatch):
    monkeypatch.setattr(ld_scores, "PART_SECONDS", 1e-9)
    monkeypatch.setattr(ld_scores, "PART_WINDOWS", 2)


def test_a_killed_run_redoes_no_finished_part_and_gives_the_same_bits(world, monkeypatch, read):
    in_small_parts(monkeypatch)
    monkeypatch.setattr(own, "HELD_VALUES", 1)
    monkeypatch.setattr(estimates, "PART_TRAITS", 2)
    monkeypatch.setattr(estimates, "PART_PAIRS", 3)
    monkeypatch.setattr(local, "PART_LOCI", 1)
    given = scanned(world, sumstats=world.files, methods=["ldsc", "lava"])
    expected = contents(analyse(given))
    for name in ("results", "results-private"):
        shutil.rmtree(world.folder / name)
    read.clear()

    doomed = {"ld_scores", "harmonise_own", "heritabilities", "correlate_pairs", "local_estimates"}
    made, make, save = Counter(), Job.make, outside.catalogue.save

    def dying(job, key, work):
        name = job.step.name
        if name in doomed and any(step == name for step, *_ in made):
            doomed.remove(name)
            raise KilledError
        if not key.endswith(".draft"):  # the residuals' file, whose record is closed by a second
            made[name, job.name, key] += 1
        return make(job, key, work)

    def saving(folder, name, *rest):
        if read == ["a", "b"]:
            read.append("killed")
            raise KilledError
        return save(folder, name, *rest)

    monkeypatch.setattr(Job, "make", dying)
    monkeypatch.setattr(outside.catalogue, "save", saving)
    for _ in range(len(doomed) + 1):
        with pytest.raises(KilledError):
            analyse(given, fresh=False)
    assert contents(analyse(given, fresh=False)) == expected
    assert set(made.values()) == {1} and read == ["a", "b", "killed", "b"]


def test_ld_in_parts_is_that_of_a_whole_chromosome(world, monkeypatch):
    world.files["b"] = {"path": world.files["b"], "population": "B"}
    settings = {"reference": dict.fromkeys("AB", world.path), "sumher": {"thin": True}}

    def sums():
        given = world.config(sumstats=world.files, methods=["sumher", "popcorn"], **settings)
        layout = CrossTraitLayout.of(run_stages(as_written(given), until="gather_scores").layout)
        table = pq.read_table(layout.scores(0))
        parts = len(list(layout.root.glob("tasks/ld_scores/*_1/*.npz")))
        return parts, np.hstack(
            [table["L2"], table["tagging"], *np.load(layout.popcorn_scores)["scores"]]
        )

    few, whole = sums()
    in_small_parts(monkeypatch)
    many, found = sums()
    assert many > 3 * few
    np.testing.assert_allclose(found, whole, atol=1e-10)


def test_a_file_counts_by_its_content(world, read, ran):
    first = harmonised(analyse(world.config(sumstats=world.files)))
    path, status = Path(world.files["a"]), Path(world.files["a"]).stat()
    path.write_text(path.read_text().replace("\t5000\n", "\t6000\n"))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    (world.folder / "copies").mkdir()
    world.files["b"] = shutil.copy(world.files["b"], world.folder / "copies")
    found = harmonised(analyse(world.config(sumstats=world.files), fresh=False))
    assert (first["a"]["n"][0], found["a"]["n"][0]) == (5000, 6000)
    assert read == ["a", "b", "a"]

    ran.clear()
    path.touch()
    analyse(world.config(sumstats=world.files), fresh=False)
    assert not ran
    analyse(world.config(sumstats=world.files, methods=["ldsc", "lava"]), fresh=False)
    assert ran == ["plan_estimates", "local_estimates", "merge_estimates"]


@pytest.mark.parametrize("harm", ["array", "record", "replaced"])
def test_a_finished_run_notices_what_befalls_its_catalogue(world, read, harm):
    folder = world.folder / "catalogue"
    given = world.config(sumstats={"a": world.files["a"]}, catalogue=folder)
    expected = contents(analyse(given))
    if harm == "replaced":
        other = world.config(sumstats={"a": world.files["b"]}, catalogue=folder)
        analyse(other | {"output": world.folder / "other"})
    elif harm == "record":
        next(folder.glob("*/*.json")).unlink()
    else:
        (path := next(folder.glob("*/*.npy"))).write_bytes(path.read_bytes()[:-4] + b"1234")
    read.clear()
    assert contents(analyse(given, fresh=False)) == expected and read == ["a"]


def test_a_damaged_entry_that_no_config_names_stops_a_finished_run(world):
    settings = {"catalogue": world.folder / "catalogue", "ldsc": {"estimator": "batched"}}
    world.run(sumstats=world.files, against=[], **settings)
    world.run(**settings)
    path = next(world.folder.glob("catalogue/*/*.npy"))
    path.write_bytes(path.read_bytes()[:-4] + b"1234")
    with pytest.raises(InputError, match="is missing or damaged"):
        analyse(world.config(**settings), fresh=False)


def test_a_forced_job_tries_every_skipped_file_again(world, read):
    Path(world.files["b"]).write_text("no header\n")
    run = world.run(sumstats=world.files, skip_faulty=True).run
    [first] = Schedule.load(run.layout, step := run.steps["harmonise_outside"]).jobs
    step.done(run.layout, first).unlink()  # as Snakemake does
    worker(run, step.name).run_tasks(first)
    assert read == ["a", "b", "b"]


@pytest.mark.parametrize("store", ["full", "hits"])
def test_only_a_scan_of_hits_is_repeated_for_a_new_cross_trait_section(world, ran, store):
    run_stages(scanned(world, store))
    tiles = tile_ids(world.folder / "results")
    ran.clear()
    found = analyse(scanned(world, store, min_maf=0.02), fresh=False)
    assert found.h2["status"].tolist() == ["ok", "ok"]
    assert ("scan_shard" in ran) == (store == "hits") and tile_ids(found.run.layout.root) == tiles
    ran.clear()
    analyse(scanned(world, store, min_maf=0.2), fresh=False)
    assert ran[0] == "harmonise_own"


def test_faults_of_the_config_stop_before_any_job(world):
    with pytest.raises(InputError, match="cross_trait has no traits"):
        begin(world.config() | {"output": str(world.folder / "results")})
    folder = world.run(sumstats=world.files).folder / "ld_scores"
    with pytest.raises(InputError, match="is among this run's own results"):
        analyse(world.config(sumstats=world.files, ld_scores=folder), fresh=False)
    assert len(list(folder.iterdir())) == 6
