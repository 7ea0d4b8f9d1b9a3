import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import stats

from architecture import linked_genotypes
from manygwas import InputError, open_results, scan_arrays
from manygwas.analyses.cis.association import Association
from manygwas.analyses.cis.features import Kinship
from manygwas.analyses.cis.permuting import Shuffle
from manygwas.analyses.cis.window_p import Permuted, strength_of
from manygwas.pipeline.status import status_report
from molecular import Molecular, window_test
from outside import bolt_example, peer
from studies import write_plink

ALL = ["geometry", "he", "elastic_net"]


def plain_features(dosages, residual):
    """From K itself, and a regression on every pair of donors."""
    x = np.where(np.isnan(dosages), np.nanmean(dosages, axis=0), dosages)
    z = stats.zscore(x[:, x.var(axis=0) > 1e-8], ddof=1)
    k, r, pairs = z @ z.T / z.shape[1], stats.zscore(residual, ddof=1), np.triu_indices(len(z), 1)
    line = stats.linregress(k[pairs], np.outer(r, r)[pairs])
    return {"he_h2": line.slope, "p_eff": np.trace(k) ** 2 / np.sum(k * k)}


@given(st.integers(0, 99), st.integers(20, 60), st.integers(2, 90))
def test_haseman_elston_is_the_regression_on_all_pairs(seed, donors, variants):
    random = np.random.default_rng(seed)
    x, y = linked_genotypes(random, donors, variants), random.lognormal(size=donors)
    x[:2, 0] = 0, 1
    kinship = Kinship((x - x.mean(axis=0)).T)
    found = {"he_h2": kinship.slope((y - y.mean())[None])[0], "p_eff": kinship.p_eff}
    assert found == approx(plain_features(x, y))


def test_each_trait_has_its_window_its_own_donors_and_the_scans_best_test(tmp_path):
    study = Molecular(tmp_path, traits=12)
    study.genotypes[study.random.random(study.genotypes.shape) < 0.02] = np.nan
    study.traits.loc[:14, "y1"] = study.traits.loc[50:, "y7"] = np.nan
    study.traits["y3"] += 3 * study.genotypes[:, 399].clip(0) * 1e3
    study.traits["y3"] = study.traits["y3"].fillna(0)
    order = study.random.permutation(400)
    parts = [order[:150], order[150:]]  # unsorted, and with each chromosome in two files
    files = [
        write_plink(
            tmp_path / f"part{n}",
            study.genotypes[:, some],
            study.ids,
            [study.variants[v] for v in some],
        )
        for n, some in enumerate(parts)
    ]
    sections = {"scan": {"enabled": True, "hit_p": 1e-4}, "genotypes": {"path": files}}
    sections["variants"] = {"min_mac": 0, "max_missing": 1}
    units, scan = study.cis(sections, block_bp=100_000), open_results(study.output)
    blocks = study.positions.groupby(["chrom", (study.positions["start"] - 1) // 100_000])
    assert (
        units["window_start"].tolist()
        == (blocks["start"].transform("min") - 30_000).clip(1).tolist()
    )
    assert units["window_end"].tolist() == (blocks["end"].transform("max") + 30_000).tolist()
    for name, unit in units.iterrows():
        donors = study.traits[name].notna().to_numpy()
        (numbers, x), y = study.window(unit, donors), study.traits[name][donors]
        design = np.column_stack([np.ones(len(y)), study.covariates[donors]])
        expected = plain_features(x, y.to_numpy() - design @ np.linalg.lstsq(design, y)[0])
        expected |= {"n": len(y), "n_variants": len(numbers)}
        assert unit[list(expected)].to_dict() == approx(expected, rel=1e-6, abs=1e-30)
        tests = scan.trait(name).set_index("id").loc[[f"v{n}" for n in numbers]]
        assert unit["best_neg_log10_p"] == approx(tests["neg_log10_p"].max(), rel=2e-3)
        for key in ("beta", "se", "eaf", "pos"):
            assert unit[f"best_{key}"] == approx(tests.loc[unit["best_id"], key], rel=1e-3)

    hits = study.read("results.tsv.gz").merge(study.positions, on="trait", suffixes=("", "_own"))
    near = (hits["chrom"] == hits["chrom_own"].astype(str)) & (
        (hits["pos"] - hits["start"] - 0.5).abs() <= 30_000.5
    )
    assert hits["cis_trans"].tolist() == np.where(near, "cis", "trans").tolist()
    assert set(hits["cis_trans"]) == {"cis", "trans"}


def test_every_trait_has_a_row_and_a_reason(tmp_path):
    study = Molecular(tmp_path, traits=9)
    study.traits["y0"], study.traits.loc[12:, "y1"], study.traits["y2"] = (
        1,
        np.nan,
        study.traits["y2"] > 1,
    )
    study.traits["y2"] *= 1
    study.positions["chrom"] = ["chr1", "01", "1", "chrY", "7", None, "2", "2", "2"]
    study.positions.loc[6, ["start", "end"]] = 10**8
    study.positions = study.positions[:-1]
    units = study.cis({"phenotypes": {"binary": "y2"}}, features=ALL)
    assert units["status"].sort_index().tolist() == [
        "constant",
        "too few samples",
        "binary",
        "not on an autosome",
        "no genotypes on its chromosome",
        "no position",
        "too few variants",
        "ok",
        "no position",
    ]
    assert units["en_r2"].notna().sum() == 1 and units.loc["y6", "n_variants"] == 0
    assert "8 trait(s) have no cis features" in study.warnings()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name\tstrand\n", "needs a header with trait, chrom, start and end"),
        ("trait chrom start end\ny0 1 5 9\ny0 1 5 9\n", "'y0' is in lines 2 and 3"),
        ("trait,chrom,start,end\ny0,1,9,5\n", "line 2: 'y0' runs from '9' to '5'"),
        ("trait,chrom,pos\ncg1,1,9\n", "places none of the traits. Its names look like 'cg1'"),
        ("trait,chrom,pos\ny0,NC_000001,9\n", "no trait is on an autosome of the genotypes"),
    ],
)
def test_faulty_positions_are_explained(tmp_path, text, message):
    (path := tmp_path / "given").write_text(text)
    with pytest.raises(InputError, match=message):
        Molecular(tmp_path).cis(positions=path)


def test_a_bed_file_counts_from_zero(tmp_path):
    (path := tmp_path / "genes.bed").write_text(
        "#chr\tstart\tend\tphenotype_id\nchr1\t4e+04\t40001\ty0\n"
    )
    unit = Molecular(tmp_path).cis(positions=path, window_bp=9_999).loc["y0"]
    assert unit[["start", "window_start", "window_end", "n_variants"]].tolist() == [
        40_001,
        30_002,
        50_000,
        20,
    ]


def test_planted_heritability_on_real_genotypes_and_calibrated_nulls(tmp_path):
    flags = "--chr 22 --maf 0.05 --export Av --out"
    peer("plink2", "--bfile", bolt_example(tmp_path) / "eur", *flags.split(), tmp_path / "g")
    raw = pd.read_csv(tmp_path / "g.traw", sep="\t")
    study, h2 = Molecular(tmp_path, 379, traits=460), np.repeat([0.2, 0.5, 0], [40, 20, 400])
    study.genotypes, pos = raw.iloc[:, 6:].to_numpy(float).T, raw["POS"].to_numpy()
    study.variants = [("22", f"v{n}", at, "A", "C") for n, at in enumerate(pos)]
    starts = study.random.choice(pos[200:-200], 460)
    starts = np.resize(starts[:64], 460)  # null traits share windows, which are most of the work
    study.positions = study.positions.assign(chrom=22, start=starts, end=starts)
    for name, start, share in zip(study.traits, starts, h2, strict=True):
        causal = study.random.choice(np.flatnonzero(np.abs(pos - start) <= 500_000), 5)
        genetic = stats.zscore(
            stats.zscore(study.genotypes[:, causal]) @ study.random.normal(size=5)
        )
        study.traits[name] = share**0.5 * genetic + (1 - share) ** 0.5 * study.random.normal(
            size=379
        )
    study.traits += 0.1 * study.covariates[["age"]].to_numpy()
    units = study.cis(window_bp=500_000).loc[study.traits.columns]
    for share in (0.2, 0.5, 0):
        found = units["he_h2"][h2 == share]
        assert abs(found.mean() - share) < 3 * found.sem()
    assert stats.kstest(units["permutation_p"][h2 == 0], "uniform").pvalue > 0.01
    assert (units["q"][h2 > 0] <= 0.05).mean() > 0.95 and (units["q"][h2 == 0] <= 0.05).sum() <= 8
    np.testing.assert_allclose(
        units["q"], stats.false_discovery_control(units["permutation_p"]), rtol=1e-6
    )

    some = [f"y{n}" for n in range(56, 64)]
    study.traits = study.traits[some]
    r2 = study.cis(window_bp=500_000, features="elastic_net", permutations=0)["en_r2"]
    assert 0.38 < r2[some[:4]].mean() < 0.52 and r2[some[4:]].abs().max() < 0.02


def test_the_beta_tail_agrees_with_many_permutations():
    random = np.random.default_rng(0)
    x, y = linked_genotypes(random, 80, 200).T, random.normal(size=80)
    test = Association(x - x.mean(axis=1, keepdims=True), np.zeros((0, 80)), 78)
    [every] = test.best((y - y.mean())[None], np.ones(1), Shuffle(100_000, 1, np.zeros(80, "i1")))[
        2
    ]
    [few], many = (
        Permuted(0, every.maxima[:1000], 78).p(np.array([0.47])),
        np.mean(every.maxima >= 0.47),
    )
    assert many < 0.003 and 0.5 < few / many < 2


def test_the_beta_tail_is_not_held_to_the_counted_p():
    """The strongest permutations happen to be weak, so none reaches a p of 0.005."""
    p = stats.beta.ppf(np.linspace(0.005, 1, 1001)[:-1], 1, 200)
    strength = strength_of(stats.beta.ppf(0.004, 1, 200), 98)
    found = Permuted(strength, strength_of(p, 98), 98).columns()
    assert found["counted_p"] == 1 / 1001 and found["permutation_p"] == approx(0.004, rel=0.4)


def test_plink2_scores_the_weights(tmp_path):
    study = Molecular(tmp_path, samples=150)
    study.traits = (study.traits + 2 * study.genotypes[:, [10, 86, 162, 238, 314, 390]]) * 1000
    study.traits["y5"] = study.random.normal(size=150)
    study.traits.insert(0, "early", study.traits["y4"] * -1)  # y4's window, but not its donors
    study.traits.insert(7, "late", study.traits["y4"] * -2)
    study.traits.loc[0, "y4"] = np.nan
    copies = study.positions.loc[[4, 4]].assign(trait=["early", "late"])
    study.positions = pd.concat([study.positions, copies])
    units = study.cis(features="elastic_net", permutations=0)
    study.traits = study.traits.fillna(study.traits.mean())
    assert units["en_weights"].notna().tolist() == (units["en_nonzero"] > 0).tolist()
    for name, causal in (("y0", 10), ("y4", 314)):
        file, column = (
            study.output / "cis" / units.loc[name, "en_weights"],
            int(units.loc[name, "en_column"]),
        )
        score = "--score", file, 1, 2, column, "header-read", "cols=scoresums"
        peer("plink2", "--bfile", tmp_path / "g", *score, "--out", tmp_path / "s")
        line = stats.linregress(
            pd.read_csv(tmp_path / "s.sscore", sep="\t")[f"{name}_SUM"], study.traits[name]
        )
        assert (
            line.rvalue > np.corrcoef(study.genotypes[:, causal], study.traits[name])[0, 1] - 0.02
        )
        assert 1 < line.slope < 1.4  # shrunk, but in the trait's units


def test_results_of_an_earlier_config_are_named(tmp_path):
    study = Molecular(tmp_path)
    study.cis({"scan": {"enabled": True}})
    study.cis(fresh=False, until="write_report")
    assert "does not update: the scan's tables" in status_report(study.output)
    assert open_results(study.output, outdated=True).traits == list(study.traits)


@pytest.mark.parametrize("carriers", [4, 6])
def test_a_rare_variant_in_a_two_valued_trait_has_about_fishers_p(tmp_path, carriers):
    study = Molecular(tmp_path, samples=200, traits=1)
    study.covariates, study.traits["y0"] = study.covariates[["age"]], np.arange(200) < 20
    study.traits *= 5
    study.genotypes[:, 12] = np.arange(200) < carriers
    study.positions[["start", "end"]] = 12_000
    unit = study.cis(min_maf=0, window_bp=1000, min_variants=2).iloc[0]
    fisher = -np.log10(stats.hypergeom.pmf(carriers, 200, 20, carriers))
    assert unit[["best_id", "best_method"]].tolist() == ["v12", "saddlepoint"]
    assert unit["best_neg_log10_p"] == approx(fisher, rel=0.2)
    design = np.column_stack([study.genotypes[:, 12], np.ones(200), study.covariates])
    assert unit["best_beta"] == approx(np.linalg.lstsq(design, study.traits["y0"])[0][0])
    p = 2 * stats.t.sf(unit["best_beta"] / unit["best_se"], 197)
    assert -np.log10(p) == approx(unit["best_neg_log10_p"], rel=1e-5)


@pytest.mark.parametrize(("carriers", "effect"), [(3, 5), (12, 2), (12, 5), (60, 1), (60, 2)])
def test_a_saddlepoint_row_is_the_scans(tmp_path, carriers, effect):
    """From the table, and from beyond it."""
    study = Molecular(tmp_path, samples=300, traits=1)
    study.covariates = study.covariates[["age"]]
    study.genotypes[:, 12] = np.arange(300) < carriers
    study.traits["y0"] = study.random.lognormal(size=300) + effect * study.genotypes[:, 12]
    study.positions[["start", "end"]] = 12_000
    unit = study.cis(min_maf=0, window_bp=1000, min_variants=2).iloc[0]
    scan = scan_arrays(study.genotypes[:, 12], study.traits, study.covariates)
    assert unit["best_id"] == "v12" and unit["best_method"] == scan.method.item() == "saddlepoint"
    for name in ("beta", "se", "neg_log10_p"):
        assert unit[f"best_{name}"] == approx(getattr(scan, name).item(), rel=1e-4)


def test_the_far_tail_of_a_two_valued_trait_is_not_too_small():
    """Ten variants with no carrier in common, so that the truth follows from counting."""
    x, y = np.repeat(np.eye(10), 9, axis=1) @ np.eye(90, 400), np.arange(400) % 90 < 8
    y |= np.arange(400) >= 360
    test = Association(x - x.mean(axis=1, keepdims=True), np.zeros((0, 400)), 398)
    found = [window_test(test, y - y.mean(), 1000, seed)[1]["permutation_p"] for seed in range(9)]
    assert 1 <= np.median(found) / (10 * stats.hypergeom.sf(7, 400, y.sum(), 9)) < 4


def test_the_best_variant_is_the_one_with_the_least_calibrated_p():
    random = np.random.default_rng(0)
    x = np.vstack([np.arange(200) == 0, random.binomial(2, 0.4, 200)]).astype(float)
    y = random.normal(size=200) + 0.8 * x[1] + 15 * x[0]
    test = Association(x - x.mean(axis=1, keepdims=True), np.zeros((0, 200)), 198)
    assert np.abs(test.directions @ y).argmax() == 0  # by Student's p, one donor's outlier
    best, found = window_test(test, y - y.mean(), 1000)
    assert best == 1 and found["permutation_p"] < 1e-3


def test_a_large_effect_is_not_passed_over_for_a_variant_that_tags_it():
    random = np.random.default_rng(0)
    x = (np.arange(128) < np.array([[22], [12]])).astype(float)
    y = 10 * x[1] + random.normal(size=128)
    test = Association(x - x.mean(axis=1, keepdims=True), np.zeros((0, 128)), 126)
    best, found = window_test(test, y - y.mean(), 1000)
    assert best == 1 and found["neg_log10_p"] > 12 and found["permutation_p"] < 1e-8
