"""The three kinds of store, top_k, and reading by variant or region."""

import numpy as np
import pandas as pd
import pytest

from manygwas import InputError
from studies import Study, run_stages, snapshot


@pytest.fixture
def strong(study):
    study.traits["y3"] = study.genotypes[:, 20] + 1e-5 * study.traits["y3"]
    study.traits.loc[::9, "y1"] = np.nan
    study.genotypes[:, 31] = study.genotypes[:, 30]  # a tie
    study.genotypes[:, 5] = 0
    return study


def everything(results):
    tables = [results.trait(name).assign(trait=name) for name in results.traits]
    table = pd.concat(tables).sort_values(["pos", "trait"], ignore_index=True)
    return table[["trait", *table.columns[:-1]]]


def test_smaller_stores_keep_the_same_hits_and_summaries(strong):
    scan = {"hit_p": 0.05, "top_k": 8, "shard_variants": 25}
    full = everything(strong.run(scan=scan))
    files, plots = (
        snapshot(strong.output)[1],
        pd.read_parquet(strong.output / "plots/traits.parquet"),
    )
    assert full["neg_log10_p"].max() > 1000

    compact = everything(strong.run(scan=scan | {"store": "compact"}))
    assert snapshot(strong.output)[1] == files
    for column in ("t", "beta", "se"):
        np.testing.assert_allclose(compact[column], full[column], rtol=1e-3, atol=1e-6)

    results = strong.run(scan=scan | {"store": "hits"})
    assert snapshot(strong.output)[1] == files
    assert not list(strong.output.glob("store/*/*panel*"))
    listed = strong.read("results.tsv.gz")
    pd.testing.assert_frame_equal(everything(results), listed, check_dtype=False, rtol=1e-6)
    assert results.variant("v3")["trait"].tolist() == listed.query("id == 'v3'")["trait"].tolist()
    assert (
        pd.read_parquet(strong.output / "plots/traits.parquet")
        .astype(str)
        .equals(plots.astype(str))
    )


def test_top_k_adds_each_traits_best_variants(strong):
    every = everything(strong.run())
    run_stages(config := strong.config(scan={"shard_variants": 11}))
    for k in (7, 1, 100):
        run_stages(config | {"scan": {"shard_variants": 11, "top_k": k}}, fresh=False)
        listed, traits = strong.read("results.tsv.gz"), strong.read("traits.tsv").set_index("trait")
        for name, found in every.groupby("trait"):
            ranked = found.sort_values("neg_log10_p", ascending=False, kind="stable")
            hits = (found["neg_log10_p"] >= -np.log10(5e-8)).sum()
            assert set(listed[listed["trait"] == name]["id"]) == set(ranked["id"][: max(k, hits)])
            assert traits.loc[name, "hits"] == hits


def test_reading_a_variant_or_a_region(strong, monkeypatch):
    monkeypatch.setattr("manygwas.analyses.prepare.traits.panel_traits", lambda *_: 3)
    results = strong.run(scan={"shard_variants": 25})
    expected = everything(results)

    def same(found, query):
        pd.testing.assert_frame_equal(
            found, expected.query(query).reset_index(drop=True), check_exact=True
        )

    same(results.variant("v30"), "id == 'v30'")
    same(results.variant("v30", ["y3", "y1"]), "id == 'v30' and trait in ('y1', 'y3')")
    same(results.variant("v5"), "id == 'v5'")
    same(results.region("chr01", 231, 271), "231 <= pos <= 271")
    same(results.region("X", 1, 10**9), "pos < 0")
    with pytest.raises(InputError, match="No variant"):
        results.variant("rs0")


def test_plots_are_gathered_in_the_shards(tmp_path):
    study = Study(tmp_path, variants=3000)
    study.variants = [(2 - n % 2, f"v{n}", 7919 * n % 10**6, "A", "C") for n in range(3000)]
    results = study.run(scan={"shard_variants": 700})
    bins, plots = (pd.read_parquet(study.output / f"plots/{n}.parquet") for n in ("bins", "traits"))
    assert 700 <= len(bins) <= 1402
    for row in plots.itertuples():
        found = results.trait(row.trait)
        width = bins["end"][0] - bins["start"][0] + 1
        peaks = found.groupby(["chrom", found["pos"] // width * width])["neg_log10_p"].max()
        expected = peaks.reindex(pd.MultiIndex.from_frame(bins[["chrom", "start"]]))
        np.testing.assert_allclose(row.manhattan, expected, rtol=1e-6)
        ranks = np.rint((len(found) + 1) * 10.0 ** -row.qq_expected.astype(float)).astype(int)
        observed = np.sort(found["neg_log10_p"])[::-1][ranks - 1]
        np.testing.assert_allclose(row.qq_observed, observed, rtol=0.01, atol=1e-3)
