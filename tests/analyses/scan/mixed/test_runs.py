"""Traits of both types through whole runs: formats, sample lists, stores, reruns and exports."""

import os
import re
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
import yaml

import formats
from families import Families, assert_close, assert_near, family_genotypes, imputed, write_sparse
from manygwas import open_results
from manygwas.analyses.scan import shard
from manygwas.analyses.scan.mixed import nulls
from manygwas.cohort import pql
from manygwas.compute.backend import Backend
from manygwas.compute.engine import Scanner
from manygwas.kernels.planes import TorchProduct
from manygwas.pipeline.status import status_report
from manygwas.store.export import export_results
from studies import command, hand_over, run_stages, snapshot, tile_ids, write_plink

BINARY = {"binary": "ill"}
PATHS = [("fixed", 0), ("mixed", 0), ("mixed", 4000)]


@pytest.fixture
def study(tmp_path, unchecked, few_probes):
    study = Families(tmp_path, samples=201, variants=300, chromosomes=2)
    study.traits["ill"] = study.disease(0.9, 0.3).mask(study.random.random(201) < 0.1)
    study.traits["gaps"] = (study.polygenic(0.5) + 2 * study.genotypes[:, 9]).mask(
        study.traits["y"] > 1
    )
    study.genotypes[::23, ::2] = np.nan
    return study


def settings(model="mixed", exact_samples=4000, **scan):
    scan = {"model": model, "hit_p": 0.01, **scan}
    return {"phenotypes": BINARY, "scan": scan, "mixed": {"exact_samples": exact_samples}}


@pytest.mark.parametrize(("model", "exact_samples"), PATHS)
def test_swapping_the_alleles_changes_only_the_sign_the_labels_and_eaf(study, model, exact_samples):
    study.genotypes[:, 20:120] = study.random.binomial(2, 0.04, (201, 100))
    before = study.run(**settings(model, exact_samples)).region("1", 0, 10**6)
    study.genotypes = 2 - study.genotypes
    study.variants = [(*row[:3], row[4], row[3]) for row in study.variants]
    after = study.run(**settings(model, exact_samples)).region("1", 0, 10**6)
    assert {"score", "firth"} < set(after["method"])
    after = after.assign(beta=-after["beta"], t=-after["t"], eaf=1 - after["eaf"])
    after[["effect_allele", "other_allele"]] = after[["other_allele", "effect_allele"]]
    pd.testing.assert_frame_equal(after, before, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("model", "exact_samples"), [*PATHS, ("sparse", 0), ("streamed", 0)])
def test_shards_threads_and_the_product_change_no_bit(study, monkeypatch, model, exact_samples):
    given = settings(model, exact_samples)
    if model == "sparse":
        siblings = np.kron(np.eye(51), np.ones((4, 4)) + np.eye(4))[:201, :201] / 2
        given["mixed"]["kinship"] = write_sparse(study.folder / "k", siblings, study.ids)
    if model == "streamed":
        monkeypatch.setattr(nulls, "holds_dense", lambda *_: False)
    given["scan"]["model"] = "fixed" if model == "fixed" else "mixed"
    study.run(**given)
    expected = snapshot(study.output)
    on_torch = Backend(torch.device("cpu"), TorchProduct(False))
    monkeypatch.setattr("manygwas.compute.backend.choose_backend", lambda _: on_torch)

    def on_no_default_device(function):
        def wrapped(*arguments):
            with torch.device("meta"):
                return function(*arguments)

        return wrapped

    for owner, name in ((nulls.NullJob, "run"), (Scanner, "test"), (shard, "load_model")):
        monkeypatch.setattr(owner, name, on_no_default_device(getattr(owner, name)))
    given["scan"]["shard_variants"] = 83
    study.run(threads=3, **given)
    assert snapshot(study.output) == expected


def test_a_trait_alone_gets_the_result_that_it_gets_in_a_panel(study):
    results = study.run(**settings(exact_samples=0))
    expected = results.trait("y").set_index("id")
    study.traits = study.traits[["y"]]
    assert_close(study.mixed(mixed={"exact_samples": 0}).trait("y"), expected, 1e-4)


def test_the_smaller_stores_keep_the_same_hits(study):
    full = study.run(**settings()).region("1", 0, 10**6)
    hits = study.read("results.tsv.gz")
    assert {"firth", "mixed-exact"} == set(hits["method"])
    compact = study.run(fresh=False, **settings(store="compact")).region("1", 0, 10**6)
    pd.testing.assert_frame_equal(compact, full, rtol=2e-3, atol=1e-3)
    pd.testing.assert_frame_equal(study.read("results.tsv.gz"), hits)
    found = study.run(fresh=False, **settings(store="hits")).trait("ill")
    assert (found["method"] == "firth").all()
    pd.testing.assert_frame_equal(study.read("results.tsv.gz"), hits)


def test_dosages_with_an_array_of_other_samples_for_the_relationships(study):
    order = study.random.permutation(np.arange(1, 201))
    ids = [*np.take(study.ids, order), "stranger"]
    calls = study.genotypes[[*order, 0]]
    array = write_plink(study.folder / "array", calls, ids, study.variants)
    hard_calls = study.genotypes
    records = [
        row | {"chrom": str(c)} for row, c in zip(formats.imputed(study), study.chrom, strict=True)
    ]
    path = formats.write_bgen(study.folder / "g.bgen", study.ids, records)
    results = study.run(**settings() | {"genotypes": {"path": path}, "mixed": {"genotypes": array}})
    assert study.qc()["samples"][0]["dropped"]["not_in_relationship_matrix"] == 1

    dosages = study.genotypes[1:]
    study.ids, study.traits, study.covariates = (
        study.ids[1:],
        study.traits[1:],
        study.covariates[1:],
    )
    study.genotypes = hard_calls[1:]
    study.relationship = {c: study.relationship(c) for c in (None, 1, 2)}.get
    study.genotypes = dosages
    assert_close(results.trait("gaps"), study.expected("gaps")[0])
    found, tau = results.trait("ill"), study.read("traits.tsv")["tau"][1]
    assert_close(found[found["method"] == "score"], study.expected_scores("ill", tau))


@pytest.mark.parametrize("exact_samples", [0, 4000])
def test_chromosome_x_with_fewer_samples_takes_the_whole_matrix(tmp_path, exact_samples):
    study = Families(tmp_path, samples=401, variants=4000, chromosomes=3, siblings=2)
    study.traits["ill"] = study.disease(0.9, 0.3)
    autosomes = write_plink(study.folder / "auto", study.genotypes, study.ids, study.variants)
    on_x = family_genotypes(study.random, 401, np.full(30, 0.4), siblings=2)
    labels = [("X", f"x{n}", n + 1, "A", "C") for n in range(30)]
    x = write_plink(study.folder / "x", on_x[:20:-1], study.ids[:20:-1], labels)
    given = settings(exact_samples=exact_samples) | {"genotypes": {"path": [autosomes, x]}}
    found = study.run(**given).region("X", 0, 99, ["y"])
    assert (found["n"] == 380).all()
    study.ids, study.traits, study.covariates = (
        study.ids[21:],
        study.traits[21:],
        study.covariates[21:],
    )
    study.genotypes = study.genotypes[21:]
    whole = study.relationship()
    study.relationship, study.genotypes = lambda _: whole, on_x[21:]
    study.variants, study.chrom = labels, np.zeros(30)
    (assert_close if exact_samples else assert_near)(found, study.expected("y")[0])


def test_genotypes_that_give_no_relationships_are_refused(study):
    def refusal(calls, ids=study.ids, variants=None):
        path = write_plink(study.folder / "array", calls, ids, variants)
        return study.refusal(scan={"model": "mixed"}, mixed={"genotypes": path})

    assert "none of the analysed samples" in refusal(study.genotypes, [f"x{i}" for i in study.ids])
    assert "minor allele frequency of 1%" in refusal(np.zeros((201, 5)))
    assert "needs autosomal variants" in refusal(
        np.ones((201, 1)), variants=[("X", "x", 1, "A", "C")]
    )
    np.save(study.folder / "array.npy", study.genotypes)
    unnamed = study.refusal(
        scan={"model": "mixed"}, mixed={"genotypes": study.folder / "array.npy"}
    )
    assert "has no sample IDs" in unnamed
    missing = study.refusal(scan={"model": "mixed"}, mixed={"genotypes": "absent.bed"})
    assert missing.startswith("mixed.genotypes: absent.bed does not exist")


def test_an_interrupted_fit_resumes_and_gives_the_same_bits(study, monkeypatch):
    config = study.config(**settings(exact_samples=0))
    run_stages(config)
    expected, calls = snapshot(study.output), []
    shutil.rmtree(study.output)
    shutil.rmtree(study.private)

    def failing(owner, name):
        real = getattr(owner, name)

        def every_other_time(*arguments):
            calls.append(name)
            if len(calls) % 2 == 0:
                raise KeyboardInterrupt
            return real(*arguments)

        monkeypatch.setattr(owner, name, every_other_time)

    failing(pql.Search, "advanced")
    failing(nulls.NullJob, "_save")
    monkeypatch.setattr("manygwas.analyses.scan.mixed.nulls.holds_dense", lambda *_: True)
    for _ in range(30):
        try:
            run_stages(config, fresh=False)
            break
        except KeyboardInterrupt:
            continue
    assert calls.count("advanced") > 3
    assert calls.count("_save") in (7, 8)  # two blocks of two chromosomes, each saved once
    assert snapshot(study.output) == expected


def test_the_workflow_fits_once_and_repairs_a_damaged_model(study):
    def run(*flags, env=None, **sections):
        config = study.save_config(**sections) if sections else study.folder / "study.yaml"
        status, printed = command("manygwas", "run", config, *flags, cwd=study.folder, env=env)
        assert status == 0, printed
        return printed

    hand_over(study.config(**settings()), until="residualize")
    printed = run(**settings())
    assert re.search(r"binary +1 read as 0/1.*\n +mixed +relationships from 300 variants", printed)
    assert "Null models: 2 done" in status_report(study.output)
    page = (study.output / "report.html").read_text()
    assert "penalised quasi-likelihood" in page and "ordinary least squares" not in page
    assert "gaps" in set(study.read("loci.tsv")["trait"])
    expected, tiles = snapshot(study.output), tile_ids(study.output)
    records = {path: path.stat().st_mtime_ns for path in study.private.glob("nulls/*/with*")}

    gpu = run("--dry-run", "--forcerun", "fit_null", env=os.environ | {"MANYGWAS_REQUEST_GPU": "1"})
    assert re.search(r"rule fit_null:\n(    .*\n)*?    resources: .*gres=gpu:1", gpu)
    (study.private / "nulls/cohort1-0002/without1.risks").write_bytes(b"damaged")
    assert "cohort1-0002 failed" in status_report(study.output)
    assert "Null model cohort1-0002 will run again" in run()
    assert (snapshot(study.output), tile_ids(study.output)) == (expected, tiles)
    changed = [path.name for path, time in records.items() if path.stat().st_mtime_ns != time]
    assert changed == ["without1.risks"]

    records = {path: path.stat().st_mtime_ns for path in records}
    config = yaml.safe_load((study.folder / "study.yaml").read_text())
    run_stages(config | {"variants": {"min_maf": 0.2}}, fresh=False)
    assert open_results(study.output).trait("y")["eaf"].between(0.2, 0.8).all()
    assert records == {path: path.stat().st_mtime_ns for path in records}


def test_a_conditioning_variant_is_a_covariate_and_is_not_tested(study):
    found = study.run(**settings(condition="v8")).region("1", 0, 10**6)
    assert "v8" not in set(found["id"])
    study.covariates["v8"] = imputed(study.genotypes)[:, 8]
    assert_close(found[found["trait"] == "gaps"], study.expected("gaps")[0])


def test_a_change_of_model_leaves_nothing_of_the_old_one(study, monkeypatch):
    monkeypatch.setattr("manygwas.analyses.loci.chapter.figures.write_figures", lambda *_: None)
    study.run(**settings())
    run_stages(study.config(**settings("fixed")), fresh=False, until="write_report")
    names = {path.name.split(".")[0] for path in study.private.glob("nulls/*/*.?????*")}
    assert (names, (study.private / "relationship").exists()) == ({"whole"}, False)


def test_exports_of_a_binary_trait(study):
    found = study.run(**settings()).trait("ill")
    for name in ("plink2", "gwas-ssf"):
        export_results(study.output, name, study.folder / name, ["ill", "y"], "GRCh38")
    table = pd.read_csv(study.folder / "plink2/ill.tsv.gz", sep="\t")
    np.testing.assert_allclose(np.log(table["OR"]), found["beta"], atol=1e-6)
    np.testing.assert_allclose(table[["LOG(OR)_SE", "Z_STAT"]], found[["se", "t"]], rtol=1e-6)
    assert "T_STAT" in pd.read_csv(study.folder / "plink2/y.tsv.gz", sep="\t")
    [sample] = yaml.safe_load((study.folder / "gwas-ssf/ill.tsv.gz-meta.yaml").read_text())[
        "samples"
    ]
    counts = study.traits["ill"].value_counts()
    assert (sample["case_count"], sample["control_count"]) == (counts[1], counts[0])
