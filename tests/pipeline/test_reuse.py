"""Whatever came before in its folders, a run gives what a fresh one would."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest

from families import Families
from manygwas import open_results
from manygwas.pipeline.registry import STEPS
from manygwas.steps.origin import Seen
from manygwas.steps.step import Step
from manygwas.system import files
from molecular import Molecular
from studies import run_stages, run_step, snapshot, tile_ids, write_plink


def assert_as_fresh(study, config):
    run_stages(config, fresh=False)
    found = snapshot(study.output), study.qc()["variants"]
    run_stages(config)
    np.testing.assert_equal(found, (snapshot(study.output), study.qc()["variants"]))


def change_method(monkeypatch, name):
    monkeypatch.setattr(Step, "version", property(lambda s: 1 + len(s.changes) + (s.name == name)))


@pytest.mark.parametrize("scan", [{}, {"hit_p": 0.9}])
def test_genotypes_that_are_put_back_before_the_merge(study, monkeypatch, scan):
    """The two files differ only where their digests do not look."""
    monkeypatch.setattr(files, "SAMPLED_RUNS", 2)
    monkeypatch.setattr(files, "SAMPLED_BYTES", 16)
    run_stages(config := study.config(scan={"hit_p": 0.5}))
    kept = (study.folder / "g.bed").rename(study.folder / "kept")
    study.genotypes[:, 25] = 0
    write_plink(study.folder / "g", study.genotypes, study.ids)
    run_stages(config, fresh=False, until="scan_shard")
    kept.replace(study.folder / "g.bed")
    config["scan"] |= scan
    assert_as_fresh(study, config)


def test_panels_that_are_numbered_anew(study):
    study.traits["y0"] = (study.traits["y0"] > 1) * 1
    run_stages(study.config(phenotypes={"binary": "y0", "traits": "y0"}))
    run_stages(config := study.config(phenotypes={"binary": "y0"}), fresh=False)
    shutil.rmtree(study.output / "records/choices")
    (study.private / "prepared/prep.json").unlink()
    assert_as_fresh(study, config)


def test_a_private_folder_that_another_output_has_used(study):
    run_stages(study.config(phenotypes={"traits": ["y2", "y3"]}))
    config = study.config(private=study.private)
    run_stages(config, fresh=False, until="plan_shards")
    run_stages(config | {"output": str(study.folder / "other")}, fresh=False)
    run_stages(config, fresh=False)
    study.check(open_results(study.output))


def test_an_exposure_that_the_other_covariates_decide(study):
    for unit in (1, 12):
        study.covariates["time"] = unit * study.covariates["age"]
        run_stages(config := study.config(scan={"interaction": "time"}), fresh=False)
    assert_as_fresh(study, config)


@pytest.mark.parametrize(
    "sections", [{"scan": {"model": "mixed"}}, {"samples": {"unrelated": True}}]
)
def test_more_autosomes_enter_the_relationships(tmp_path, sections):
    study = Families(tmp_path, samples=120, variants=2000)
    study.variants = [(str(21 + n // 500), f"v{n}", 9999 * n + 1, "A", "C") for n in range(2000)]
    (tmp_path / "first").write_text("v1\nv2\n")
    config = study.config(variants={"extract": tmp_path / "first"}, **sections)
    config["scan"] = config.get("scan", {}) | {"max_inflation": None}
    run_stages(config, until="build_relationship")
    config["genotypes"]["autosomes"] = 29
    found = []
    for fresh in (False, True):
        layout = run_stages(config, fresh=fresh, until="build_relationship").layout
        found.append(layout.matrices() if layout.relationship.exists() else layout.related())
    assert found[0] == found[1]


@pytest.mark.parametrize("name", ["index_variants", "build_relationship"])
def test_a_new_method_of_an_earlier_step_reaches_the_tiles(study, monkeypatch, name):
    run_stages(config := study.config(scan={"model": "mixed"}))
    before = tile_ids(study.output)
    change_method(monkeypatch, name)
    run_stages(config, fresh=False)
    assert not before.items() & tile_ids(study.output).items()


def test_a_new_method_of_a_planner_reaches_its_tasks(tmp_path, monkeypatch):
    (study := Molecular(tmp_path)).cis()
    change_method(monkeypatch, "plan_windows")
    study.cis(fresh=False, until="plan_windows")
    assert not STEPS["window_features"].done(study.layout, "0001").exists()


def test_no_file_of_a_killed_job_outlasts_the_run(study, monkeypatch):
    """Even if its task is gone, since the file may hold someone who has been removed."""
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, path, **__: path.touch())
    run = run_stages(study.config(scan={"model": "mixed"}), until="plan_shards")
    with monkeypatch.context() as killed, pytest.raises(ZeroDivisionError):
        killed.setattr(shutil, "move", lambda *_: 1 / 0)
        killed.setattr(shutil, "rmtree", lambda *_, **__: None)
        run_step(run, "fit_null")
    assert [*study.private.rglob("*.scores")]
    run_stages(study.config(), fresh=False, until="write_report")
    assert not [*study.private.rglob("*.scores")]


def test_a_table_of_the_same_size_and_time_is_another(tmp_path):
    """As two versions are that were unpacked in one tick of the clock, and then change places."""

    class Coarse(type(tmp_path)):
        def stat(self):
            inode = super().stat().st_ino
            return SimpleNamespace(st_size=1, st_ino=inode, st_ctime_ns=0, st_mtime_ns=0)

    for name in "ab":
        (tmp_path / name).write_text(name)
    earlier = Seen.of(Coarse(tmp_path / "a"), False, None)
    assert Seen.of(Coarse(tmp_path / "b"), False, earlier).digest != earlier.digest


def test_kinship_outlasts_a_change_of_model(tmp_path, monkeypatch):
    config = Families(tmp_path, samples=120, variants=1000).config(samples={"unrelated": True})
    expected = run_stages(config, until="find_relatives").layout.related()
    monkeypatch.delattr("manygwas.cohort.kinship.thinned_calls")
    run = run_stages(config | {"scan": {"model": "mixed"}}, fresh=False, until="find_relatives")
    assert run.layout.related() == expected


def test_a_further_genotype_file_is_the_only_one_indexed(study, caplog):
    run_stages(config := study.config(), until="index_variants")
    further = write_plink(study.folder / "h", study.genotypes, study.ids)
    config["genotypes"]["path"] = [config["genotypes"]["path"], further]
    with caplog.at_level("INFO", "manygwas.genotypes.index"):
        run_stages(config, fresh=False, until="index_variants")
    assert caplog.messages == [f"{further}: 60 variants"]
