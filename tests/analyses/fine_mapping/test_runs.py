"""Every kind of region, trait and failure, through the steps."""

import numpy as np
import pandas as pd
import pytest

from causal import Causal, Mapped
from manygwas import InputError, open_results
from manygwas.analyses.fine_mapping import calls, fitting, plan, signals, task
from manygwas.pipeline.config import parse_config
from molecular import Siblings

ANY = {"max_inflation": None}


@pytest.fixture
def study(tmp_path):
    """`up` and `down` share v50, and `other` has v120. `far` is on chromosome 2."""
    study = Causal(tmp_path)
    study.genotypes[::37, ::3] = np.nan
    for name, effects in {
        "up": {50: 0.6, 160: 0.5},
        "=down": {50: -0.6},
        "other": {120: 0.6},
        "far": {300: 0.6},
        "null": {10: 0},
    }.items():
        study.plant(name, effects)
    study.traits.loc[::4, "=down"] = np.nan
    study.traits.loc[:230, "other"] = np.nan
    return study


def test_loci_give_sets_and_shared_signals_that_depend_on_no_batch(study, monkeypatch):
    found = study.mapped({"scan": ANY | {"store": "hits"}})
    assert found.regions["n_variants"].tolist() == [200, 200]
    assert found.fits["trait"].tolist() == ["up", "'=down", "other", "far"]
    assert found.fits["n"].tolist() == [400, 300, 169, 400]
    members = found.members()
    assert len(members) == 5 and found.record["warnings"] == []
    assert all(ids & study.causal[name.lstrip("'")] for (name, _), ids in members.items())
    [pair] = found.coloc.itertuples()
    assert (pair.trait1, pair.trait2) == ("up", "'=down") and pair.h4 > 0.9
    assert "v50" in members["up", pair.set1]
    shared = found.signals[found.signals["id"] == "v50"].set_index("trait")
    assert shared["direction"].to_dict() == {"up": "+", "'=down": "-"}
    assert len(found.signals) == 5 and found.signals["id"].nunique() == 4

    # Alone, by the other product, and from genotypes that wait in a file, in several blocks.
    for with_matrix in (True, False):
        monkeypatch.setattr(fitting, "wants_matrix", lambda *_, answer=with_matrix: answer)
        monkeypatch.setattr(calls, "HELD_BYTES", 30_000)
        monkeypatch.setattr(calls, "BLOCK_VARIANTS", 70)
        names = ["=down", "other"][:: 1 if with_matrix else -1]
        alone = study.mapped({"scan": ANY, "phenotypes": {"traits": names}}, coloc=False)
        assert not hasattr(alone, "coloc")
        for name in ("'=down", "other"):
            both = (one.variants.query(f'trait == "{name}"') for one in (found, alone))
            ours, theirs = (one[["id", "pip", "set"]].reset_index(drop=True) for one in both)
            pd.testing.assert_frame_equal(ours, theirs, rtol=1e-6)


def test_what_cannot_be_fitted_is_a_row_with_a_status(study):
    study.plant("exact", {299: 1}, noise=np.zeros(400))
    rows = ("chr1", 51_000, 51_000), (1, 1, 200_000), (1, 1, 200_000), (2, 1, 200_000), (7, 1, 9)
    found = study.mapped({"scan": {"enabled": False} | ANY}, regions=study.table_of(*rows))
    assert dict(found.regions[["region", "status"]].values) == {
        "1:1-200000": "ok",
        "1:51000-51000": "one variant",
        "2:1-200000": "ok",
        "7:1-9": "no variants",
    }
    assert dict(found.fits.query("status != 'ok'")[["trait", "status"]].values) == {
        "up": "one variant",
        "'=down": "one variant",
        "exact": "no variance left",
    }
    assert set(found.variants["region"]) == {"1:1-200000", "2:1-200000"}
    assert "exact" not in set(found.variants["trait"])
    assert "7:1-9" in found.record["warnings"][1]

    found = study.mapped({"scan": ANY, "phenotypes": {"traits": "up"}}, max_sweeps=1)
    assert found.fits["status"].tolist() == ["not converged"]
    assert found.sets.empty and found.variants.empty
    assert "1 not converged" in found.record["warnings"][0]
    assert study.mapped({"scan": ANY, "phenotypes": {"traits": "null"}}).regions.empty


@pytest.fixture
def shadowed(tmp_path):
    """v45 has an r2 of about 0.06 with v5, 4 Mb away. v47 is a signal of `both`."""
    study = Causal(tmp_path, samples=2000, variants=60)
    haplotypes, copied = study.random.random((2, 2000, 60)) < 0.4, study.random.random((2, 2000))
    haplotypes[..., 45] = np.where(copied < 0.25, haplotypes[..., 5], haplotypes[..., 45])
    study.genotypes = haplotypes.sum(axis=0).astype(float)
    study.variants = [("1", f"v{n}", 100_000 * n + 1, "A", "C") for n in range(60)]
    study.plant("one", {5: 1.5})
    study.plant("both", {5: 1.5, 47: 0.4})
    return study


@pytest.mark.parametrize("kind", ["table and scan", "table", "cis"])
def test_a_shadow_gets_no_set_in_a_region_that_the_scan_did_not_choose(shadowed, kind):
    study, sections = shadowed, {"scan": ANY | {"enabled": "scan" in kind}}
    study.plant("inside", {45: 0.4})
    if kind == "cis":
        study.positions = pd.DataFrame(
            {"trait": study.traits.columns, "chrom": 1, "pos": 4_600_000}
        )
        settings = {"window_bp": 500_000, "features": [], "permutations": 0}
        found = Mapped(study, study.settings(sections | {"fine_mapping": {}}, **settings))
    else:
        study.plant("ill", {5: 4})
        study.traits["ill"] = (study.traits["ill"] > 0) * 1
        sections["phenotypes"] = {"binary": "ill"}
        found = study.mapped(sections, regions=study.table_of((1, 4_100_000, 5_100_000)))
    ill = {"table and scan": ["shadow"], "table": ["binary without a scan"], "cis": []}[kind]
    assert found.fits["status"].tolist() == ["shadow", "ok", "ok", *ill]
    assert found.members() == {("both", 1): {"v47"}, ("inside", 1): {"v45"}}
    assert found.variants.query("pip > 0.9 or pos < 4e6")["id"].tolist() == ["v47", "v45"]


def tagging(folder, shares):
    """Variants lie 100 kb apart. Each of `shares` copies others, on those shares of haplotypes."""
    study = Causal(folder, samples=3000, variants=90)
    haplotypes = study.random.random((2, 3000, 90)) < 0.4
    for tag, own in shares.items():
        sources = study.random.choice(
            [*own, tag], (2, 3000, 1), p=[*own.values(), 1 - sum(own.values())]
        )
        haplotypes[..., [tag]] = np.take_along_axis(haplotypes, sources, 2)
    study.genotypes = haplotypes.sum(axis=0).astype(float)
    study.variants = [("1", f"v{n}", 100_000 * n + 1, "A", "C") for n in range(90)]
    return study


@pytest.mark.parametrize("kind", ["loci", "table"])
def test_a_shadow_of_several_signals_together_gets_no_set(tmp_path, kind):
    four = (12, 14, 16, 18)
    shares = {72: {2: 0.35, 6: 0.2}, 73: dict.fromkeys(four, 0.15), 74: {76: 0.4, 9: 0.2}}
    study = tagging(tmp_path, shares)
    study.plant("two", {2: 1.4, 6: 0.9, 75: 0.3})
    study.plant("four", dict.fromkeys(four, 0.7) | {75: 0.3})
    study.plant("across", {76: 1.6, 9: 0.7})
    regions = study.table_of((1, 6_500_000, 8_500_000)) if kind == "table" else kind
    found = study.mapped({"scan": ANY | {"enabled": kind == "loci"}}, regions=regions)
    far = found.variants.query("pos > 6e6").dropna(subset="set")[["trait", "id"]]
    assert far.values.tolist() == [["two", "v75"], ["four", "v75"], ["across", "v76"]]


def test_a_refit_takes_its_method_from_its_own_variants(tmp_path):
    """v2 has a large effect on `a`, but casts a shadow only for `b`: that of v72 cancels it."""
    study = tagging(tmp_path, {72: {2: 0.18}, 74: {6: 0.8}})
    study.plant("a", {2: 0.25, 72: -0.06, 6: 0.16, 76: 0.13})
    study.plant("b", {2: 1.5, 76: 0.3})
    study.traits = (study.traits > 0) * 1
    regions, both = study.table_of((1, 6_500_000, 8_500_000)), {"binary": "*"}
    together = study.mapped({"scan": ANY, "phenotypes": both}, regions=regions)
    alone = study.mapped({"scan": ANY, "phenotypes": both | {"traits": "a"}}, regions=regions)
    pd.testing.assert_frame_equal(together.sets[:1], alone.sets, rtol=1e-6)
    assert together.sets["id"].tolist() == ["v76", "v76"]
    assert together.fits["method"].tolist() == ["binary", "logistic"]


def test_a_task_keeps_its_finished_parts(study, monkeypatch):
    monkeypatch.setattr(plan, "PART_SECONDS", 0.01)
    fitted, fit_region = [], task.fit_region

    def interrupted(calls, signals, *others):
        fitted.append([one.trait for one in signals])
        if len(fitted) == 2:
            raise KeyboardInterrupt
        return fit_region(calls, signals, *others)

    monkeypatch.setattr(task, "fit_region", interrupted)
    sections = {"scan": ANY | {"enabled": False}, "phenotypes": {"traits": ["other", "far"]}}
    regions = study.table_of((1, 1, 200_000), (2, 1, 200_000))
    with pytest.raises(KeyboardInterrupt):
        study.mapped(sections, regions=regions)
    found = study.mapped(sections, fresh=False, regions=regions)
    assert fitted == [[0], [1], [1]] and found.sets["trait"].tolist() == ["other", "far"]


def test_a_shadow_of_a_signal_outside_the_region_gets_no_set(shadowed):
    study = shadowed
    for settings in ({}, {"p": 1e-6}):
        found = study.mapped({"scan": ANY}, fresh=False, **settings)
        assert found.fits["status"].tolist() == ["ok", "ok", "shadow", "ok"]
        assert found.sets[["trait", "id"]].values.tolist()[1:] == [["both", "v5"], ["both", "v47"]]
        far = found.variants[found.variants["region"] == found.regions["region"][1]]
        assert far.query("pip > 0.2 or pos < 1e6")["id"].tolist() == ["v47"]
        assert found.fits["n_variants"][3] == found.regions["n_variants"][1]
        assert found.fits["neg_log10_p"][3] < 50 and not found.record["warnings"]
    alone = study.mapped({"scan": ANY, "phenotypes": {"traits": "one"}})
    assert alone.regions["status"].tolist() == ["ok", "shadow"]


def test_a_large_effect_on_a_rare_disease_leaves_no_false_set(tmp_path, monkeypatch):
    study = Causal(tmp_path, samples=4000, variants=40)
    # Few haplotypes make every variant a sum of others, which any misfit of z to LD then needs.
    haplotypes = study.random.random((14, 40)) < 0.3
    haplotypes[:, [8, 16, 22]] = np.eye(14, 3)
    study.genotypes = haplotypes[study.random.integers(14, size=(2, 4000))].sum(axis=0) * 1.0
    study.genotypes[:, 39] = study.random.binomial(2, 0.3, 4000)
    study.variants = [("1", f"v{n}", n + 1, "A", "C") for n in range(40)]
    for name, effects in {"a": {8: 3}, "b": {16: 2.5, 39: 0.9}, "c": {22: 3}}.items():
        logits = study.genotypes[:, [*effects]] @ [*effects.values()] + study.covariates["pc"] / 2
        study.traits[name] = (study.random.logistic(size=4000) < logits - 5) * 1.0
        study.causal[name] = {f"v{n}" for n in effects}
    study.traits.loc[::3, "c"] = study.genotypes[::500, ::2] = np.nan
    sections = {"scan": ANY, "phenotypes": {"binary": "*"}}

    def is_right(found):
        return [bool(ids & study.causal[name]) for (name, _), ids in found.members().items()]

    found = study.mapped(sections)
    assert is_right(found) == [True] * 4 and set(found.fits["method"]) == {"logistic"}
    assert set(found.signals["direction"]) == {"+"}
    monkeypatch.setattr(signals, "LARGE_EFFECT", np.inf)  # the scan's z scores alone
    assert not all(is_right(study.mapped(sections, fresh=False, max_sweeps=50)))


def test_binary_and_mixed_traits_take_their_scans_statistic_on_x_too(tmp_path):
    study = Causal(tmp_path, samples=300, variants=300)
    study.sexes = np.tile([1, 2], 150)
    study.genotypes[::2, 170:] = 2.0 * (study.genotypes[::2, 170:] > 1)
    for n in range(150, 300):
        study.variants[n] = ("PAR1" if n < 170 else "X", *study.variants[n][1:])
    study.plant("height", {220: 0.7})
    study.plant("ill", {220: -1.2})
    study.traits["ill"] = (study.traits["ill"] > 0.4) * 1.0
    study.traits.loc[::9, "ill"] = np.nan
    sections = {"scan": ANY | {"model": "mixed"}, "phenotypes": {"binary": "ill"}}
    found = study.mapped(sections, regions=study.table_of(("chrX", 1, 10**6)))
    assert found.fits["n_variants"].tolist() == [150, 150]
    assert found.fits["method"].tolist() == ["mixed", "logistic"]
    best = [open_results(study.output).trait(name)["neg_log10_p"].max() for name in study.traits]
    np.testing.assert_allclose(found.fits["neg_log10_p"], best, rtol=1e-6)
    assert [("v220" in ids) for ids in found.members().values()] == [True, True]
    assert set(found.variants["chrom"]) == {"X"} and len(found.coloc) == 1


@pytest.mark.parametrize("model", ["fixed", "mixed"])
def test_cis_windows_need_no_scan(tmp_path, model):
    study = Siblings(tmp_path, traits=3, h2=0.4, variants=1200)
    study.positions[["start", "end"]] = 100_000
    study.traits["y0"] += 1.5 * study.genotypes[:, 90]
    study.traits["y2"] = (study.traits["y2"] > 0) * 1
    sections = {"scan": ANY | {"model": model}, "phenotypes": {"binary": "y2"}, "fine_mapping": {}}
    found = Mapped(study, study.settings(sections, features=[], permutations=0))
    assert found.fits["status"].tolist() == ["ok", "no signal", "binary without a scan"]
    assert found.members() == {("y0", 1): {"v90"}}
    best = study.read("cis/units.tsv.gz")["best_neg_log10_p"][:2]
    np.testing.assert_allclose(found.fits["neg_log10_p"][:2], best, rtol=1e-3)


def test_mistakes_are_explained(study):
    for sections, message in [
        ({"scan": {"enabled": False}, "fine_mapping": {}}, "there is no scan"),
        ({"fine_mapping": {"regions": "cis"}}, "no cis section"),
    ]:
        with pytest.raises(InputError, match=message):
            parse_config(study.config(**sections), "")
    for regions, message in [
        ("locus", "fine_mapping.regions: locus does not exist"),
        ([(1, 9, 2)], "line 2: 'a region' runs from '9' to '2'"),
        ([], "has no region"),
        ([("NC_1", 1, 9)], "no region is on a chromosome of the genotypes"),
    ]:
        path = regions if isinstance(regions, str) else study.table_of(*regions)
        with pytest.raises(InputError, match=message):
            study.mapped({"scan": ANY | {"enabled": False}}, regions=path)
