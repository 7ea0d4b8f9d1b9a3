"""Meta-analysis of results folders."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

from combining import assert_plain, combine, every_test, manifests, refusal, simulated, table
from everything import without_figures
from manygwas import InputError, open_results
from manygwas.analyses.meta import planner
from manygwas.pipeline.reporting import NOTE
from manygwas.pipeline.status import status_report
from manygwas.store.export import export_results
from manygwas.store.outdated import EARLIER_SCAN
from manygwas.store.query import query_results
from outside import ROOT
from studies import Study, run_stages, tile_ids

VARIANTS = 90


def cohort(folder, seed, samples=700):
    """All have the same frequencies. y0 follows v3, and y1 follows v50 in the first alone."""
    folder.mkdir()
    study = Study(folder, samples, VARIANTS, traits=4, seed=seed)
    frequency = np.random.default_rng(99).uniform(0.1, 0.9, VARIANTS)
    study.traits["y0"] -= study.genotypes[:, 3]
    study.genotypes = study.random.binomial(2, frequency, (samples, VARIANTS)).astype(float)
    study.traits["y0"] += 0.6 * study.genotypes[:, 3]
    study.traits["y1"] += 0.8 * study.genotypes[:, 50] * (seed == 0)
    study.traits["ill"] = (study.random.random(samples) < 0.3).astype(int)
    study.traits["skewed"] = np.exp(study.random.normal(size=samples) * 0.8)
    study.variants = [(str(1 + n // 45), f"v{n}", 1000 * n + 1, "A", "C") for n in range(VARIANTS)]
    return study


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    """The second is shuffled, lacks some variants and a trait, and has some alleles reversed."""
    top = tmp_path_factory.mktemp("scans")
    a, b, c = (cohort(top / name, seed) for seed, name in enumerate("abc"))
    kept = b.random.permutation(VARIANTS)[:75]
    b.genotypes[:, ::2] = 2 - b.genotypes[:, ::2]
    b.variants = [(*one[:3], *("AC" if n % 2 else "CA")) for n, one in enumerate(b.variants)]
    b.genotypes, b.variants = b.genotypes[:, kept], [b.variants[n] for n in kept]
    b.traits = b.traits.drop(columns="y2").iloc[:, ::-1]
    c.variants[7] = (*c.variants[7][:3], "G", "C")
    c.traits.loc[::5, "y0"] = c.genotypes[::30, 9] = np.nan
    c.traits["own"] = c.traits["y3"] + c.traits["y2"]
    for one, scan in ((a, {}), (b, {"shard_variants": 25}), (c, {"store": "compact"})):
        config = one.config(phenotypes={"binary": "ill"}, scan=scan, genome_build="GRCh38")
        run_stages(config, until="find_loci" if one is a else "merge_shards")
    return {name: one.output for name, one in zip("abc", (a, b, c), strict=True)}


@pytest.fixture(scope="module")
def folder(scans, tmp_path_factory):
    folder = tmp_path_factory.mktemp("combined")
    with pytest.MonkeyPatch.context() as patch:
        without_figures(patch)
        combine(folder, scans, until="write_report", meta={"discovery": "a"})
    return folder


def edited(scans, name, folder, change):
    copy = shutil.copytree(scans[name], folder / name)
    change(run := json.loads((copy / "run.json").read_text()))
    (copy / "run.json").write_text(json.dumps(run))
    return scans | {name: copy}


def test_every_test_is_the_plain_weighted_mean(scans, folder):
    found = every_test(open_results(folder / "meta"))
    assert_plain(found, [every_test(open_results(path)) for path in scans.values()])
    traits = table(folder, "traits.tsv").set_index("trait")
    assert traits["studies"].to_dict() == dict.fromkeys(traits.index, 3) | {"y2": 2, "own": 1}
    assert traits["unit"].to_dict() == dict.fromkeys(traits.index, "as given") | {"ill": "log odds"}
    assert traits["variants"].to_dict() == found.groupby("trait").size().to_dict()
    chi = found["t"].pow(2).groupby("trait").median() / 0.454936
    np.testing.assert_allclose(traits["lambda_gc"], chi[traits.index], rtol=5e-3)


def test_hits_differences_and_loci_are_listed(folder):
    found = every_test(open_results(folder / "meta")).reset_index()
    hits = found[found["neg_log10_p"] >= -np.log10(5e-8)].sort_values("pos")
    listed = table(folder, "results.tsv.gz")
    pd.testing.assert_frame_equal(listed, hits[listed.columns].reset_index(drop=True), rtol=1e-6)
    assert listed.columns[-5:].tolist() == [
        "studies",
        "direction",
        "q_het",
        "neg_log10_p_het",
        "i2",
    ]
    best = found.loc[found["neg_log10_p_het"].idxmax()]
    assert table(folder, "heterogeneity.tsv").loc[0, ["trait", "id"]].tolist() == ["y1", "v50"]
    bins = pd.read_parquet(folder / "meta/plots/heterogeneity.parquet")
    assert bins["neg_log10_p_het"].max() == best["neg_log10_p_het"]
    assert len(bins) == VARIANTS
    assert table(folder, "loci.tsv")["id"].tolist() == listed["id"].tolist()


def test_the_discovery_loci_are_looked_up_in_the_others(scans, folder, tmp_path):
    found = table(folder, "replication.tsv")
    theirs = pd.read_csv(scans["a"] / "clumps.tsv.gz", sep="\t")
    assert found[["locus", "trait", "id"]].equals(theirs[["locus", "trait", "id"]])
    assert found[["id", "replicated"]].to_numpy().tolist() == [["v3", True], ["v50", False]]
    others = combine(tmp_path, {name: scans[name] for name in "bc"})
    for row, own in zip(found.itertuples(), theirs.itertuples(), strict=True):
        expected = others.variant(row.id, [row.trait]).iloc[0]
        sign = 1 if expected["effect_allele"] == row.effect_allele else -1
        assert [row.beta, row.neg_log10_p, row.discovery_beta] == pytest.approx(
            [sign * expected["beta"], expected["neg_log10_p"], own.beta], rel=1e-4
        )


@pytest.mark.parametrize("has_clumps", [True, False])
def test_a_discovery_locus_of_a_trait_that_is_not_combined_says_so(scans, tmp_path, has_clumps):
    copy = shutil.copytree(scans["a"], tmp_path / "a")
    store = open_results(copy)._store
    traits = store.read(store.traits)
    store.write(store.traits, traits.append_column("binary", [np.isin(traits["trait"], ["y1"])]))
    theirs = pd.read_csv(copy / "clumps.tsv.gz", sep="\t")
    if not has_clumps:
        (copy / "clumps.tsv.gz").unlink()
    combine(tmp_path, {"a": copy, "c": scans["c"]}, "replicate_loci", meta={"discovery": "a"})
    found = table(tmp_path, "replication.tsv")
    assert found[["locus", "trait", "id"]].equals(theirs[["locus", "trait", "id"]])
    assert found["status"].tolist() == ["tested", "not in log odds in every study"]
    assert found["replicated"].isna().tolist() == [False, True]
    np.testing.assert_allclose(found["discovery_neg_log10_p"], theirs["neg_log10_p"], rtol=1e-5)


def test_a_study_that_becomes_outdated_stops_the_next_run(scans, tmp_path):
    studies = {"a": scans["a"], "c": shutil.copytree(scans["c"], tmp_path / "c")}
    combine(tmp_path, studies)
    (tmp_path / "c/OUTDATED.txt").write_text(NOTE.format(EARLIER_SCAN))
    with pytest.raises(InputError, match=r"meta\.studies\.c: the scan in .* is outdated"):
        combine(tmp_path, studies, fresh=False)


def test_other_studies_replace_a_meta_analysis_only_on_purpose(scans, tmp_path):
    combine(tmp_path, scans)
    others = manifests(tmp_path, [simulated(0), simulated(1)])
    with pytest.raises(InputError, match=r"of other studies: 'a', 'b', 'c'.*delete .*run\.json"):
        combine(tmp_path, others, fresh=False)
    assert open_results(tmp_path / "meta").studies == list(scans)
    (tmp_path / "meta/run.json").unlink()
    assert combine(tmp_path, others, fresh=False).traits == ["y"]


def test_shards_panels_and_stores_change_no_number(scans, folder, tmp_path, monkeypatch):
    whole = open_results(folder / "meta")
    monkeypatch.setattr(planner, "PANEL_COLUMNS", 12)
    monkeypatch.setattr("manygwas.analyses.scan.plan.PART_VARIANTS", 19)
    monkeypatch.setattr("manygwas.analyses.meta.sources.MARK_STEP", 2)
    monkeypatch.setattr(planner, "MARK_STEP", 2)
    cut = combine(tmp_path, scans, scan={"shard_variants": 30})
    assert len(cut.run["shards"]) > 3
    pd.testing.assert_frame_equal(every_test(cut), every_test(whole), check_exact=True)
    best = every_test(combine(tmp_path, scans, scan={"store": "hits", "top_k": 2}))
    expected = every_test(whole).sort_values("neg_log10_p").groupby("trait").tail(2)
    pd.testing.assert_frame_equal(best.sort_index(), expected.sort_index(), check_exact=True)


def test_a_meta_analysis_is_a_study_too(scans, folder, tmp_path):
    combine(tmp_path / "first", {name: scans[name] for name in "ab"})
    found = every_test(combine(tmp_path, {"ab": tmp_path / "first/meta", "c": scans["c"]}))
    expected = every_test(open_results(folder / "meta"))
    columns = ["n", "eaf", "se", "t"]
    pd.testing.assert_frame_equal(found[columns], expected[columns], rtol=1e-5, atol=1e-5)
    studies = {"ab": tmp_path / "first/meta", "b": scans["b"]}
    assert "ab and b hold the same study" in refusal(tmp_path, studies)


def test_query_export_status_and_the_report_work(folder, tmp_path):
    rows = query_results(folder / "meta", ["v3"], [], [], [], ["y0"]).to_pandas()
    export_results(folder / "meta", "gwas-ssf", tmp_path, ["y0"])
    exported = pd.read_csv(tmp_path / "y0.tsv.gz", sep="\t").set_index("source_id").loc["v3"]
    assert (exported["direction"], exported["n"]) == (rows["direction"][0], rows["n"][0])
    assert "GRCh38" in (tmp_path / "y0.tsv.gz-meta.yaml").read_text()
    assert "Shards: 2 done" in status_report(folder / "meta")
    page = (folder / "meta/report.html").read_text()
    assert "We combined 3 studies (a, b, c)" in page
    assert "clumped by distance" in page


def test_only_a_studys_content_makes_shards_run_again(scans, tmp_path):
    combine(tmp_path, scans)
    before = tile_ids(tmp_path / "meta")
    moved = edited(scans, "b", tmp_path, lambda run: run.update(finished="2020-01-01T00:00:00"))
    combine(tmp_path, moved, fresh=False)
    assert tile_ids(tmp_path / "meta") == before
    turned = combine(tmp_path, dict(reversed(scans.items())), fresh=False)
    assert turned.variant("v1", ["own"])["direction"][0][1:] == "??"


def test_units_that_differ_become_standard_deviations(scans, tmp_path):
    other = cohort(tmp_path / "d", 4)
    other.traits["y0"] *= 1e-25
    other.run()  # in which `ill` is quantitative
    studies = {"a": scans["a"], "d": other.output}
    found = every_test(combine(tmp_path, studies))
    expected = []
    for path in studies.values():
        rows = every_test(open_results(path)).drop("ill", level="trait")
        scale = pd.read_parquet(path / "store/traits.parquet").set_index("trait")["scale"]
        rows.loc[rows.index.isin(["y0"], "trait"), ["beta", "se"]] /= scale["y0"]
        expected.append(rows)
    assert_plain(found, expected)
    traits = table(tmp_path, "traits.tsv").set_index("trait")
    assert traits.loc[["y0", "y1"], "unit"].tolist() == ["standard deviations", "as given"]
    assert traits.loc["ill", "status"] == "not in log odds in every study"
    warnings = " ".join(json.loads((tmp_path / "meta/qc.json").read_text())["warnings"])
    assert "standard deviations: 'y0'" in warnings
    assert "'ill': binary" in warnings


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda run: run["config"]["scan"].update(store="hits"), "only its hits"),
        (lambda run: run["config"].update(genome_build="GRCh37"), "b says GRCh37"),
        (lambda run: run["config"]["genotypes"].update(autosomes=29), "29 for b"),
    ],
)
def test_hits_and_other_builds_are_refused(scans, tmp_path, change, message):
    assert message in refusal(tmp_path, edited(scans, "b", tmp_path, change))


def test_the_same_people_are_refused(scans, tmp_path):
    copy = shutil.copytree(scans["a"], tmp_path / "copy")
    assert "a and again are the same results" in refusal(tmp_path, scans | {"again": copy})
    study = cohort(tmp_path / "d", 0)
    study.run(covariates={"columns": ["age"]}, phenotypes={"binary": "ill"})
    assert "same genotypes of 700 people" in refusal(tmp_path, scans | {"d": study.output})


def test_mistakes_in_the_config_are_named(scans, tmp_path):
    assert "meta.studies.x: " in refusal(tmp_path, scans | {"x": tmp_path / "nowhere"})
    assert "folder of the study 'x'" in refusal(tmp_path, scans | {"x": tmp_path / "meta"})
    assert "`scan.model` has no effect" in refusal(tmp_path, scans, scan={"model": "mixed"})
    assert "a config of their own" in refusal(tmp_path, scans, fine_mapping={})
    assert "two or more" in refusal(tmp_path, list(scans.values()))
    shutil.copytree(scans["c"], tmp_path / "meta")
    with pytest.raises(InputError, match="holds a scan"):
        combine(tmp_path, {name: scans[name] for name in "ab"}, fresh=False)


def test_stores_of_earlier_formats_are_read(tmp_path):
    formats = ROOT / "tests/store/formats"
    studies = {"one": formats / "1/full", "two": formats / "2/compact", "three": formats / "3/full"}
    found = combine(tmp_path, studies, meta={"method": "sample-size", "check_overlap": False})
    counts = pd.concat(every_test(open_results(path))["n"] for path in studies.values())
    assert every_test(found)["n"].to_dict() == counts.groupby(counts.index).sum().to_dict()
