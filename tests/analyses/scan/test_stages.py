"""From files to results, through every stage."""

import numpy as np
import pandas as pd
import pytest
import yaml
from scipy import stats

from manygwas import InputError
from manygwas.analyses.scan import plan, shard, workload
from manygwas.analyses.scan.layout import ScanLayout
from studies import Study, run_stages, run_step, write_plink

COLUMNS = ["chrom", "pos", "id", "effect_allele", "other_allele", "eaf", "n"]
COLUMNS += ["beta", "se", "t", "neg_log10_p"]


def with_gaps(study):
    study.genotypes[study.random.random(study.genotypes.shape) < 0.02] = np.nan
    study.traits.loc[::9, "y1"] = np.nan
    study.traits.loc[100:, "y2"] = np.nan
    study.covariates.loc[::50, "pc"] = np.nan
    return study


def test_results_are_least_squares_with_gaps_everywhere(study):
    results = with_gaps(study).run()
    study.check(results)
    found = results.trait("y0")
    assert list(found.columns) == COLUMNS
    assert found.iloc[3, :5].tolist() == ["1", 31, "v3", "A", "C"]
    p = 2 * stats.t.sf(found["t"].abs(), found["n"] - 4)
    np.testing.assert_allclose(found["neg_log10_p"], -np.log10(p), rtol=1e-7)


def test_without_covariates(study):
    study.check(study.run(covariates={"path": None}), design=np.empty((240, 0)))


@pytest.mark.usefixtures("unchecked")
def test_shards_parts_passes_and_threads_change_no_bit(tmp_path, monkeypatch):
    study = with_gaps(Study(tmp_path, samples=1200, variants=150, traits=7))

    def outputs(**settings):
        results = study.run(**settings)
        files = [(study.output / name).read_bytes() for name in ("results.tsv.gz", "traits.tsv")]
        return pd.concat(map(results.trait, study.traits)), files, study.qc()

    table, *rest = outputs(scan={"hit_p": 0.3})
    monkeypatch.setattr(plan, "PART_VARIANTS", 24)
    monkeypatch.setattr(shard.Backend, "block_variants", lambda *_: 5)
    monkeypatch.setattr("manygwas.analyses.prepare.traits.panel_traits", lambda *_: 2)
    monkeypatch.setattr(workload, "PART_VARIANTS", 2**24)  # so that each panel needs its own pass
    other_table, *other_rest = outputs(threads=3, scan={"hit_p": 0.3, "shard_variants": 61})
    assert len(plan.Plan.load(ScanLayout(study.output, study.private)).cohorts[0].passes) > 1
    pd.testing.assert_frame_equal(table, other_table, check_exact=True)
    assert rest == other_rest


@pytest.mark.parametrize("hit_p", [1, 0.05, 1e-300])
def test_hits_and_trait_table_agree_with_the_store(study, hit_p):
    results = with_gaps(study).run(scan={"hit_p": hit_p})
    hits, traits = study.read("results.tsv.gz"), study.read("traits.tsv").set_index("trait")
    assert list(hits.columns) == ["trait", *COLUMNS]
    for name in study.traits:
        found = results.trait(name)
        expected = found[found["neg_log10_p"] >= -np.log10(hit_p)].reset_index(drop=True)
        listed = hits[hits["trait"] == name].drop(columns="trait").reset_index(drop=True)
        pd.testing.assert_frame_equal(listed, expected, check_dtype=False, rtol=1e-6)
        assert traits.loc[name, ["status", "n", "hits", "variants"]].tolist() == [
            "tested",
            found["n"][0],
            len(expected),
            len(found),
        ]
        chi_square = stats.chi2.isf(10 ** -found["neg_log10_p"].median(), 1)
        assert traits.loc[name, "lambda_gc"] == pytest.approx(chi_square / 0.454936, rel=5e-3)


def test_filters_apply_on_each_traits_samples_and_labels_stay_put(study):
    genotypes = study.genotypes
    genotypes[:, 10:17] = 0
    genotypes[:, 11] = 1
    genotypes[:4, 12] = 1  # below min_mac
    genotypes[200:205, 13] = 1  # at min_mac, below min_maf
    genotypes[200:212, 14] = 1  # at min_maf, but absent from y2's samples
    genotypes[:, 15] = study.covariates["carrier"] = (np.arange(240) % 5 == 0).astype(float)
    genotypes[:, 16] = np.nan
    genotypes[:25, 20] = np.nan  # over max_missing
    genotypes[:24, 21] = np.nan  # at max_missing, but over it on y2's samples
    study.traits.loc[120:, "y2"] = np.nan
    results = study.run(variants={"min_maf": 0.025})

    def absent(name):
        return sorted(set(range(60)) - set(results.trait(name)["id"].str[1:].astype(int)))

    assert absent("y0") == [10, 11, 12, 13, 15, 16, 20]
    assert absent("y2") == [10, 11, 12, 13, 14, 15, 16, 20, 21]
    study.check(results)
    variants = study.qc()["variants"]
    assert {why: count for why, count in variants["dropped"].items() if count} == {
        "max_missing": 2,
        "monomorphic": 2,
        "min_mac": 1,
        "min_maf": 1,
        "collinear_with_covariates": 1,
    }
    assert (variants["total"], variants["kept"]) == (60, 53)


def test_sample_and_variant_lists(study):
    lists = {
        "keep": "FID IID\n" + "".join(f"s{n} s{n}\n" for n in range(200)),
        "remove": "s0\ns1\ns239\n",
        "extract": "".join(f"v{n}\n" for n in range(10, 40)),
        "exclude": "v10 v11\nv50\n",
    }
    paths = {key: study.folder / key for key in lists}
    for key, text in lists.items():
        paths[key].write_text(text)
    results = study.run(
        samples={key: paths[key] for key in ("keep", "remove")},
        variants={key: paths[key] for key in ("extract", "exclude")},
    )
    study.check(results, rows=slice(2, 200))
    assert results.trait("y0")["id"].tolist() == [f"v{n}" for n in range(12, 40)]
    qc = study.qc()
    assert [qc["samples"][0]["dropped"][why] for why in ("not_in_keep", "in_remove")] == [40, 2]
    assert [qc["variants"]["dropped"][why] for why in ("not_in_extract", "in_exclude")] == [30, 2]


def test_an_unsorted_file_keeps_its_order_and_shards_keep_to_a_chromosome(study):
    chroms = study.random.choice(["2", "1", "10"], 60).tolist()
    positions = study.random.permutation(60).tolist()
    study.variants = [(chroms[n], f"v{n}", positions[n], "T", "G") for n in range(60)]
    results = study.run(scan={"shard_variants": 9})
    study.check(results)
    found = results.trait("y1")
    assert (found["chrom"].tolist(), found["pos"].tolist()) == (chroms, positions)
    for folder in (study.output / "store").glob("chr*"):
        assert pd.read_parquet(folder / "part0.variants.parquet")["chrom"].nunique() == 1


def test_chromosome_files_with_their_own_samples(study):
    subset = study.random.permutation(240)[:150]
    for chrom, rows, columns in (
        (1, range(240), range(20)),
        (2, subset, range(20, 40)),
        (10, range(240), range(40, 60)),
    ):
        write_plink(
            study.folder / f"chr{chrom}",
            study.genotypes[np.ix_(rows, columns)],
            [study.ids[row] for row in rows],
            [(chrom, f"v{n}", n, "A", "C") for n in columns],
        )
    gap = study.refusal(genotypes={"path": study.folder / "chr{chrom}.bed"})
    assert "no file for chromosome 3, 4" in gap
    results = study.run(genotypes={"path": yaml.safe_load(gap.rpartition("genotypes.path: ")[2])})
    found = results.trait("y0")
    assert found["id"].tolist() == [f"v{n}" for n in range(60)]
    assert found.groupby("chrom")["n"].max().to_dict() == {"1": 240, "2": 150, "10": 240}

    class OnChromosome2:
        def trait(self, name):
            return results.trait(name).query("chrom == '2'")

    study.check(OnChromosome2(), rows=subset)


def test_prepared_arrays_are_standardised_residuals(study):
    with_gaps(study).run()
    residuals, basis = (
        np.load(study.private / f"prepared/{n}.npy") for n in ("residuals", "basis")
    )
    kept = study.covariates["pc"].notna().to_numpy()
    assert study.read("../results-private/prepared/samples.tsv")["IID"].tolist() == list(
        np.array(study.ids)[kept]
    )
    np.testing.assert_array_equal(np.isnan(residuals), study.traits[kept].isna())
    np.testing.assert_allclose(basis.T @ basis, np.eye(2), atol=1e-12)
    np.testing.assert_allclose(basis.T @ np.nan_to_num(residuals), 0, atol=1e-9)
    df = np.isfinite(residuals).sum(axis=0) - 4
    np.testing.assert_allclose(np.nansum(residuals**2, axis=0), df, rtol=1e-6)


def test_nothing_left_to_test_is_an_error(study):
    assert "No variant passed the filters" in study.refusal(variants={"min_mac": 1000})
    study.traits[:] = 1.0
    assert "no trait can be tested (4 constant)" in study.refusal()


def test_the_merge_refuses_a_shard_that_lost_a_file(study):
    run = run_stages(study.config())
    run.layout.run.unlink()
    next(run.layout.store.glob("chr1-0001/*panel0*")).unlink()
    with pytest.raises(InputError, match="chr1-0001"):
        run_step(run, "merge_shards")
    assert not run.layout.run.exists()
