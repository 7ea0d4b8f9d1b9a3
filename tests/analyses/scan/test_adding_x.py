"""A file of chromosome X joins a finished study, whose autosomes stay as they were scanned."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from families import Families, family_genotypes
from manygwas import open_results
from manygwas.analyses.scan.mixed.nulls import NullJob
from studies import run_stages, snapshot, state_of, write_plink

pytestmark = pytest.mark.usefixtures("unchecked", "few_probes")


def without_and_with_x(study, **sections):
    """X is so long that a fresh run has wider bins in its plots."""
    study.sexes = [1, 2] * 60
    before = study.config(**sections)
    calls = family_genotypes(study.random, 120, np.full(30, 0.4))
    calls[::2] = 2 * (calls[::2] > 0)
    labels = [("X", f"x{n}", 100 * n + 1, "A", "C") for n in range(30)]
    on_x = write_plink(study.folder / "x", calls, study.ids, labels, study.sexes)
    return before, before | {"genotypes": {"path": [before["genotypes"]["path"], on_x]}}


def finished_work(study):
    states = state_of(study.output / "store") | state_of(study.private / "nulls")
    kept = ("chr[12]*/*.panel*", "without*")
    return {path: state for path, state in states.items() if any(map(path.match, kept))}


@pytest.fixture
def study(tmp_path):
    return Families(tmp_path, samples=120, variants=300, chromosomes=2, siblings=2)


@pytest.mark.parametrize(
    ("has_covariate", "sections"),
    [
        (True, {"scan": {"model": "mixed"}, "mixed": {"exact_samples": 0}}),
        (True, {"scan": {"model": "mixed"}, "phenotypes": {"binary": "ill"}}),
        (False, {"scan": {"model": "mixed"}, "variants": {"min_hwe_p": 1e-6}}),
        (False, {}),
    ],
)
def test_the_autosomes_are_neither_fitted_nor_scanned_again(study, has_covariate, sections):
    """Without a covariate for sex, X has a cohort of its own."""
    if has_covariate:
        study.covariates["sex"] = [1, 2] * 60
    if "phenotypes" in sections:
        study.traits["ill"] = study.disease(0.5, 0.4)
    before, after = without_and_with_x(study, **sections)
    run_stages(before)
    kept, fresh = finished_work(study), study.folder / "fresh"
    with pytest.MonkeyPatch.context() as patch:
        fits, save = [], NullJob._save
        patch.setattr(NullJob, "_save", lambda *given: fits.append(given[1]) or save(*given))
        run_stages(after, fresh=False)
    assert all(fit.left_out == -1 for fit in fits)
    assert kept and finished_work(study) == kept
    assert len(open_results(study.output).region("X", 0, 10**6, ["y"])) == 30
    run_stages(after | {"output": str(fresh)})
    assert snapshot(study.output) == snapshot(fresh)


def test_a_fit_that_fails_on_x_withholds_its_trait_on_the_autosomes_too(study, monkeypatch):
    study.covariates["sex"], study.traits["other"] = [1, 2] * 60, study.polygenic(0.3)
    before, after = without_and_with_x(study, scan={"model": "mixed", "hit_p": 0.1})
    save = NullJob._save

    def first_fails_on_x(job, fit, out):
        if fit.left_out == -1:
            fit = replace(fit, values=fit.values | {"converged": np.array([False, True])})
        return save(job, fit, out)

    monkeypatch.setattr(NullJob, "_save", first_fails_on_x)
    for config, tested in ((before, {"y", "other"}), (after, {"other"}), (before, {"y", "other"})):
        run_stages(config, fresh=False)
        assert set(study.read("results.tsv.gz")["trait"]) == tested
        assert set(study.read("traits.tsv").query("variants > 0")["trait"]) == tested


def assert_as_fresh(study, config):
    run_stages(config, fresh=False, until="find_loci")
    run_stages(config | {"output": str(fresh := study.folder / "fresh")}, until="find_loci")
    assert snapshot(study.output) == snapshot(fresh)
    for name in ("loci.tsv", "clumps.tsv.gz"):
        assert (study.output / name).read_bytes() == (fresh / name).read_bytes(), name
    for name in ("plots/bins.parquet", "plots/traits.parquet"):
        pd.testing.assert_frame_equal(
            *(pd.read_parquet(top / name) for top in (study.output, fresh))
        )


def test_plots_and_loci_follow_bins_and_panels_that_are_chosen_anew(study):
    """The inputs are the same as before, so no step has another key."""
    study.covariates["sex"], study.traits["other"] = [1, 2] * 60, study.polygenic(0.3)
    sections = {"scan": {"model": "mixed", "hit_p": 0.1}, "loci": {"p": 0.1}}
    before, after = without_and_with_x(study, mixed={"exact_samples": 0}, **sections)
    run_stages(before | {"phenotypes": before["phenotypes"] | {"traits": "y"}})
    run_stages(after, fresh=False, until="find_loci")
    for folder in (study.private, study.output / "records/choices"):
        shutil.rmtree(folder)
    assert_as_fresh(study, after)


def test_a_disease_of_males_follows_the_sexes_that_the_file_of_x_records(study):
    """Each time, the sex of another female is unknown."""
    study.traits["ill"] = study.disease(0.5, 0.5) * np.tile([1, 0], 60)
    config = study.config(phenotypes={"binary": "ill", "traits": "ill"})
    labels = [("X", f"x{n}", n + 1, "A", "C") for n in range(5)]

    def with_x(unknown):
        sexes = np.tile([1, 2], 60) * (np.arange(120) != unknown)
        on_x = write_plink(study.folder / "x", study.genotypes[:, :5], study.ids, labels, sexes)
        return config | {"genotypes": {"path": [config["genotypes"]["path"], on_x]}}

    run_stages(with_x(unknown=1))
    assert_as_fresh(study, with_x(unknown=3))
