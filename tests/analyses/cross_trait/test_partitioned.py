"""Partitioned heritability against ldsc's output, against a known truth, and on faulty files."""

import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.stats import kstest

from architecture import World, analyse, harmonised
from manygwas import InputError
from manygwas.analyses.cross_trait import annotations
from manygwas.analyses.cross_trait.partitioned import Annotations, Scores, partition
from outside import need_shared
from studies import Study

NAMES = {
    "Prop._SNPs": "prop_snps",
    "Prop._h2": "prop_h2",
    "Prop._h2_std_error": "prop_h2_se",
    "Enrichment": "enrichment",
    "Enrichment_std_error": "enrichment_se",
    "Enrichment_p": "enrichment_p",
    "Coefficient": "coefficient",
    "Coefficient_std_error": "coefficient_se",
    "Coefficient_z-score": "coefficient_z",
}


class Peer:
    def __init__(self, folder):
        self.top, self.folder = need_shared("reference/cross-trait"), folder
        self.own = own = self.top / "partitioned"
        table = pd.read_csv(own / "expected_results.tsv", sep="\t").rename(columns=NAMES)
        table["Category"] = table["Category"].str.removesuffix("L2_0")
        self.results = table.set_index(["run", "Category"]).sort_index()
        self.totals = json.loads((own / "expected_totals.json").read_text())

    def run(self, **settings):
        files = {name: self.top / f"ldsc/munged/{name}.sumstats.gz" for name in ("t1", "t2", "t4")}
        usual = {"sumstats": files | {"enriched": self.own / "enriched.sumstats.gz"}}
        usual |= {"methods": ["partitioned"], "annotations": self.own / "{chrom}.annot.gz"}
        return analyse(
            {"output": self.folder / "results", "cross_trait": usual | settings}, fresh=False
        )

    def frequencies(self):
        """In one file, as plink --freq writes it."""
        table = pd.read_csv(self.top / "panel/eur.bim", sep=r"\s+", header=None)[[0, 1]]
        samples = len((self.top / "panel/eur.fam").read_text().splitlines())
        packed = np.fromfile(self.top / "panel/eur.bed", np.uint8)[3:].reshape(len(table), -1, 1)
        codes = (packed >> np.arange(0, 8, 2) & 3).reshape(len(table), -1)[:, :samples]
        eaf = np.nanmean(np.array([1, np.nan, 0.5, 0])[codes], axis=1)
        table = table.set_axis(["CHR", "SNP"], axis=1).assign(MAF=np.minimum(eaf, 1 - eaf))
        (path := self.folder / "eur.frq").write_text(table.round(4).to_string(index=False))
        return path


def test_from_ldscs_own_files_every_number_is_ldscs(tmp_path):
    peer = Peer(tmp_path)
    files = {"weights": peer.top / "ldsc/ld", "frequencies": peer.frequencies()}
    for free, ending in ((True, ""), (False, "_no_intercept")):
        found = peer.run(ld_scores=peer.own, partitioned=files, ldsc={"free_intercept": free})
        for trait in ("enriched", "t1", "t2", "t4")[: 4 if free else 1]:
            ours, theirs = found.parts.loc[trait], peer.results.loc[trait + ending]
            for name in NAMES.values():
                noise = 1e-6 * (name in ("prop_h2_se", "enrichment_se")) * (ours.index == "base")
                assert np.allclose(ours[name], theirs[name], 1e-6, noise, True), (trait, name)
            total = found.h2.loc["partitioned", trait].rename({"se": "h2_se"})
            for name, value in peer.totals[trait + ending].items():
                own = total[name.replace("chisq", "chi2")]
                assert np.isnan(own) if value is None else own == approx(value, 2e-7, 1e-8), name
    assert found.h2["n_snps"]["partitioned", "enriched"] == 11_167 and found.rg.empty


def test_from_our_own_scores_the_estimates_are_ldscs(tmp_path):
    peer = Peer(tmp_path)
    found = peer.run(reference=peer.top / "panel/eur.bed", window_cm=1)
    assert list(found.parts.reset_index())[:9] == [
        *("trait", "annotation", "prop_snps", "prop_h2", "enrichment", "enrichment_se"),
        *("enrichment_p", "coefficient", "coefficient_se"),
    ]
    for trait in ("enriched", "t1", "t2", "t4"):
        ours, theirs = found.parts.loc[trait], peer.results.loc[trait]
        for name in ("coefficient", "prop_h2"):
            error = theirs[f"{name}_se"]
            assert (abs(ours[name] - theirs[name]) <= 0.02 * error + 1e-6 * (name[0] == "p")).all()
            assert np.allclose(ours[f"{name}_se"], error, 3e-3, 1e-6 * (name[0] == "p"))
        np.testing.assert_allclose(ours["enrichment_p"], theirs["enrichment_p"], rtol=5e-2)
        total, expected = found.h2.loc["partitioned", trait], peer.totals[trait]
        assert total["h2"] == approx(expected["h2"], abs=1e-4)
        assert total["intercept"] == approx(expected["intercept"], abs=1e-3)
    status = found.parts.loc["enriched", "status"]
    assert status["score"].startswith("continuous") and set(status.drop("score")) == {"ok"}
    assert found.parts.loc["enriched", "enrichment_q"].isna().sum() == 2  # nor has `base` a test


@pytest.fixture(scope="module")
def annotated(tmp_path_factory):
    world = World(tmp_path_factory.mktemp("annotated"), samples=100, variants=4000)
    table = pd.DataFrame(world.variants).iloc[:, :2].set_axis(["CHR", "SNP"], axis=1)
    world.table = table.assign(coding=(world.random.random(400) < 0.2).repeat(10).astype(int))
    world.table.to_csv(path := world.folder / "all.annot", sep="\t", index=False)
    world.settings = {"methods": "partitioned", "annotations": path}
    world.settings["sumstats"] = {"a": world.write("a", world.study())}
    world.found = world.run(**world.settings)
    world.scores, world.about = annotations.load(world.found.run.layout, 0)
    world.scores = Scores(*map(np.array, vars(world.scores).values()))
    shutil.copytree(world.found.folder / "ld_scores", world.folder / "scores")
    table.assign(FRQ=world.genotypes.mean(0) / 2).to_csv(world.folder / "all.frq", index=False)
    world.given = {"ld_scores": world.folder / "scores"}
    world.given["partitioned"] = {"frequencies": world.folder / "all.frq"}
    return world


@pytest.mark.parametrize("ratio", [1, 3])
def test_simulated_traits_give_back_their_enrichment_and_null_ones_a_uniform_p(ratio):
    """Runs of SNPs have an r of 0.8. Effects have heavy tails, and traits lack a tenth of SNPs."""
    random, traits, size, h2, n = np.random.default_rng(ratio), 200, 12_000, 0.4, 5000
    runs = np.repeat(np.arange(size), random.choice([1, 2, 4, 8], size))[:size]
    values = np.column_stack([np.ones(size), random.random(size) < 0.2])

    def linked(x, r):
        return (1 - r) * x + r * np.add.reduceat(x, np.flatnonzero(np.diff(runs, prepend=-1)))[runs]

    variances = 1 + (ratio - 1) * values[:, 1:]
    effects = random.laplace(size=(size, traits)) * np.sqrt(h2 / 2 * variances / variances.sum())
    own, shared = random.normal(size=(2, size, traits))
    z = n**0.5 * linked(effects, 0.8) + 0.2**0.5 * own + 0.8**0.5 * shared[runs]
    z[random.random(z.shape) < 0.1] = np.nan
    each = linked(values, 0.8**2)
    scores = Scores(each, each.sum(axis=1), each[:, 0])
    about = Annotations(["base", "some"], [True, True], size, values.sum(0), values.T @ values)
    fits = [partition(one, np.full(size, n), scores, about, True) for one in z.T]
    totals, found = (pd.DataFrame(rows) for rows in zip(*((a, b[1]) for a, b in fits), strict=True))
    assert totals["h2"].mean() == approx(h2, rel=0.03)
    enrichment = ratio / variances.mean()
    assert found["enrichment"].mean() == approx(enrichment, abs=3 * found["enrichment"].sem())
    assert found["enrichment"].std() == approx(found["enrichment_se"].mean(), rel=0.15)
    assert (kstest(found["enrichment_p"], "uniform").pvalue > 0.01) == (ratio == 1)


def test_our_scores_read_back_with_weights_that_leave_variants_out(annotated):
    again = annotated.run(**annotated.settings, **annotated.given)
    pd.testing.assert_frame_equal(again.parts, annotated.found.parts, rtol=1e-4, atol=1e-9)
    (folder := annotated.folder / "weights").mkdir()
    for chrom in (1, 2):  # with no counts beside them, as ldsc's are
        table = pd.read_csv(annotated.folder / f"scores/{chrom}.l2.ldscore.gz", sep="\t")
        table = table[["CHR", "SNP", "BP"]].assign(L2=table["baseL2"] / 2)[::-2]
        table.to_csv(folder / f"weights.{chrom}.l2.ldscore.gz", sep="\t", index=False)
    halved = annotated.run(**annotated.settings, partitioned={"weights": folder})
    assert halved.h2["n_snps"].item() == approx(again.h2["n_snps"].item() / 2, rel=0.05)
    (folder / "weights.2.l2.ldscore.gz").unlink()
    with pytest.raises(InputError, match="weights has no regression variant of chromosome '2'"):
        annotated.run(**annotated.settings, partitioned={"weights": folder})


def test_a_scans_traits_on_files_laid_out_like_the_baseline_models(annotated, tmp_path):
    """Scores are of some variants only, and annotations and frequencies of all."""
    study = Study(tmp_path, samples=100, traits=2)
    study.genotypes, study.variants = annotated.genotypes, annotated.variants
    study.traits.loc[:19, "y1"] = np.nan
    table = annotated.table.assign(BP=1, CM=0, base=1, MAF=study.genotypes.mean(0) / 2)
    scores = []
    for chrom, own in table.groupby("CHR"):
        stem, source = tmp_path / f"baselineLD.{chrom}", annotated.folder / f"scores/{chrom}"
        own[["CHR", "BP", "SNP", "CM", "base", "coding"]].to_csv(
            f"{stem}.annot.gz", sep="\t", index=False
        )
        frequencies = own[["CHR", "SNP"]].assign(A1="A", A2="G", MAF=own["MAF"], NCHROBS=200)
        (tmp_path / f"QC.{chrom}.frq").write_text(frequencies.to_string(index=False))
        scores.append(pd.read_csv(f"{source}.l2.ldscore.gz", sep="\t")[::2])
        scores[-1].to_csv(f"{stem}.l2.ldscore.gz", sep="\t", index=False)
        shutil.copy(f"{source}.l2.M_5_50", f"{stem}.l2.M_5_50")
    settings = {"methods": "partitioned", "ld_scores": tmp_path}
    settings["annotations"] = tmp_path / "baselineLD.{chrom}.annot.gz"
    settings["partitioned"] = {"frequencies": tmp_path / "QC.{chrom}.frq"}
    found = analyse(study.config(cross_trait=settings, scan={"max_inflation": None}))

    each, sums = pd.concat(scores)[["baseL2", "codingL2"]].to_numpy(), annotated.about.sums
    for name, trait in harmonised(found).items():
        kept = ~np.isnan(trait["z"])
        chi2, n, own = trait["z"][kept].astype(float) ** 2, trait["n"][kept], each[kept]
        slope = np.clip((chi2.mean() - 1) / np.mean(n * own.sum(1)), 0, 1 / sum(sums))
        roots = 1 / (own[:, 0].clip(1) ** 0.5 * (1 + slope * n * own.sum(1).clip(1)))
        design = np.c_[n[:, None] * own, np.ones(len(n))]
        tau = np.linalg.lstsq(design * roots[:, None], chi2 * roots)[0][:2]
        np.testing.assert_allclose(found.parts.loc[name, "coefficient"], tau, rtol=1e-4)
        assert found.h2["h2"]["partitioned", name] == approx(tau @ sums, rel=1e-4)
    assert found.h2["n"].tolist() == [100, 80]


def test_base_has_no_test_where_rounded_frequencies_count_one_variant_less(annotated):
    about = replace(annotated.about, sums=np.add(annotated.about.sums, [1, 0]))
    z = 1.2 * np.random.default_rng(0).normal(size=4000)
    base, coding = partition(z, np.full(4000, 1e3), annotated.scores, about, False)[1]
    assert np.isnan(base["enrichment_p"]) and 0 < coding["enrichment_p"] < 1


def test_a_trait_that_cannot_be_partitioned_has_a_status(annotated):
    scores, z = annotated.scores, np.random.default_rng(0).normal(size=4000)
    lone = np.column_stack([scores.each[:, 0], np.arange(4000) == 5])
    for values, each, status in (
        (np.where(np.arange(4000) < 100, z, np.nan), scores.each, "too few SNPs"),
        (z, lone, "coding lies within one block"),
        (np.where(lone[:, 1], np.nan, z), lone, "annotations are collinear"),
    ):
        own = Scores(each, scores.total, scores.weight)
        total, rows = partition(values, np.full(4000, 1e3), own, annotated.about, True)
        assert "h2" not in total and all(row["status"].startswith(status) for row in [total, *rows])


def test_faulty_annotations_are_named(annotated):
    table, folder, given = annotated.table, annotated.folder, annotated.given

    def written(name, frame):
        frame.to_csv(folder / name, sep=" ", index=False)
        return {"annotations": folder / name}

    for settings, message in [
        (written("rest", table.assign(rest=1 - table["coding"])), "'rest' follows from 'base', 'c"),
        (written("none", table.assign(none=0)), "'none' is 0 for every variant"),
        (given | written("more", table.assign(more=1)), "has scores for 'base', 'coding', and"),
        (given | written("other", table.assign(coding=1)), "annotation adds up to"),
        (given | written("short", table[1:]), "do not list the same variants of chromosome 1"),
        (given | {"partitioned": {"frequencies": folder / "all.annot"}}, "needs MAF, FRQ or"),
        (given | {"partitioned": {}}, "needs the frequencies of the annotated variants"),
        ({"annotations": None}, "partitioned needs `annotations"),
        ({"methods": "ldsc", "partitioned": {"weights": folder}}, "is not among the methods"),
    ]:
        with pytest.raises(InputError, match=re.escape(message)):
            annotated.run(**annotated.settings | settings)
