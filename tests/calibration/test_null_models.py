"""Binary traits and mixed models on null variants, through whole runs."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from families import Families, family_genotypes, firth_fit, write_sparse
from nulls import assert_calibrated, every_p, null_calls, size
from studies import write_plink

HIT = -np.log10(5e-8)


def studies(folder, tests, samples, **options):
    """Each has up to a million tests, and its relationships from other variants than those."""
    traits, variants = (50, 20_000) if size(tests) > tests else (32, tests // 32)
    for seed in range(-(-size(tests) // (traits * variants))):
        study = Families(folder, samples, chromosomes=1, seed=seed, siblings=1, **options)
        yield study, [f"y{n}" for n in range(traits)], variants


def scanned(study, calls, model="mixed", exact_samples=0, scan=None, refit=False, **sections):
    array = write_plink(study.folder / "array", study.genotypes, study.ids)
    study.genotypes, study.variants = calls.astype(float), None
    mixed = {"genotypes": array, "exact_samples": exact_samples, "refit": refit}
    return study.run(scan={"model": model, **(scan or {})}, mixed=mixed, **sections)


def near_copies(random, calls, count):
    """Of one variant. Each differs from it in up to four samples."""
    copies = np.repeat(calls[:, None], count, axis=1)
    for column in range(count):
        samples = random.choice(len(calls), 1 + column % 4, replace=False)
        copies[samples, column] = np.abs(calls[samples] - 1)
    return copies


@pytest.mark.parametrize("model", ["fixed", "mixed"])
def test_rare_diseases_beside_a_conditioning_variant(tmp_path, model):
    found = []
    for study, names, variants in studies(tmp_path, 96_000, 800, variants=800):
        random = study.random
        study.covariates["site"] = 1 * (np.arange(800) < 12)
        risks = expit(np.linspace(-3.6, -2, len(names)) + study.covariates[["pc"]].to_numpy() / 2)
        cases = pd.DataFrame(1.0 * (random.random(risks.shape) < risks), columns=names)
        study.traits = cases.mask(random.random(risks.shape) < np.arange(len(names)) % 2 / 5)
        calls = null_calls(random, 800, variants, rarest=0.002)
        calls[:, 0] = random.binomial(2, 0.2, 800)
        calls[:, 1 : variants // 200 + 1] = near_copies(random, calls[:, 0], variants // 200)
        settings = {"scan": {"condition": "v0"}, "phenotypes": {"binary": "y*"}}
        found.append(every_p(scanned(study, calls, model, **settings)))
    assert_calibrated(f"3 to 13% cases beside a conditioning variant, {model}", np.hstack(found))


@pytest.mark.parametrize("explained_by", ["condition", "dosage", "level"])
def test_one_case_makes_no_hit_where_covariates_explain_the_rest(tmp_path, explained_by):
    study = Families(tmp_path, samples=1000, variants=4, siblings=1)
    study.traits["y"] = 1.0 * (np.arange(1000) < 12)
    calls = study.random.binomial(2, 0.15, 1000).astype(float)
    calls[:12] = np.arange(12) % 2
    if explained_by == "level":
        calls = calls.clip(0, 1)
    study.genotypes = np.abs(calls[:, None] - np.eye(1000, 12))  # each differs in one case
    sections = {"phenotypes": {"binary": "y"}}
    if explained_by == "dosage":
        noise = study.random.exponential(0.002, study.genotypes.shape)
        np.save(tmp_path / "g.npy", np.abs(study.genotypes - noise))
        (tmp_path / "g.samples.txt").write_text("\n".join(study.ids))
        sections["genotypes"] = {"path": tmp_path / "g.npy"}
    study.variants = None
    if explained_by == "condition":
        study.genotypes = np.column_stack([study.genotypes, calls])
        sections["scan"] = {"condition": "v12"}
    else:
        study.covariates["near"] = calls
    found = study.run(**sections).trait("y")
    # The one sample that differs is a case with a chance of about 0.01.
    assert len(found) == 12 and found["neg_log10_p"].between(1, 3).all()


def test_fits_at_the_upper_bound_are_calibrated_or_not_tested(tmp_path):
    found = []
    for study, names, variants in studies(tmp_path, 96_000, 200, variants=8000):
        random, calls = study.random, null_calls(study.random, 200, variants, rarest=0.005)
        study.traits = pd.DataFrame(random.normal(size=(200, len(names))), columns=names)
        # A third of the people were entered twice, and three traits have both entries.
        for rows in (calls, study.genotypes):
            rows[150:] = rows[:50]
        study.traits.iloc[150:, :3] = study.traits.iloc[:50, :3]
        study.traits.iloc[150:, 3:] = np.nan
        found.append(every_p(scanned(study, calls, exact_samples=200)))
        traits = study.read("traits.tsv")
        assert set(traits["status"][:3]) == {"null model at upper bound"}
        assert set(traits["status"][3:]) == {"tested"}
        assert "at upper bound" in set(traits["convergence"][3:])
    assert_calibrated("mixed fits, some at the upper bound", np.hstack(found))


def test_two_populations_under_the_variance_ratio_without_components(tmp_path):
    found, group = [], np.arange(300) % 2
    for study, names, variants in studies(tmp_path, 96_000, 300, variants=4):
        random = study.random
        usual = np.hstack([random.uniform(0.1, 0.9, 3000), np.geomspace(0.01, 0.5, variants)])
        frequency = random.beta(9 * usual, 9 * (1 - usual), (2, len(usual)))  # Fst 0.1
        study.genotypes, calls = np.split(random.binomial(2, frequency[group]), [3000], axis=1)
        study.traits = pd.DataFrame(random.normal(size=(len(names), 300)) + group, index=names).T
        found.append(every_p(scanned(study, calls)))
    assert_calibrated("two populations, mixed model by the ratio", np.hstack(found))


@pytest.mark.parametrize("model", ["fixed", "mixed"])
def test_a_rare_variant_of_large_effect_is_found_and_every_beta_is_near_firths(tmp_path, model):
    study = Families(tmp_path, samples=1500, variants=400, chromosomes=1, siblings=1)
    y = study.traits["y"] = 1.0 * (np.arange(1500) < 25)
    calls = null_calls(study.random, 1500, 60)
    calls[:, :8] = 0
    for cases in range(8):
        calls[25 - cases : 37 - cases, cases] = 1
    settings = {"phenotypes": {"binary": "y"}, "scan": {"hit_p": 1e-30}}
    found = scanned(study, calls, model, **settings).trait("y").set_index("id")
    assert found["neg_log10_p"]["v7"] > HIT
    for name, row in found.iterrows():
        beta, se = firth_fit(np.column_stack([study.design, calls[:, int(name[1:])]]), y)
        assert row["beta"] == pytest.approx(beta, abs=0.12, rel=0.1 * (model == "mixed"))
        assert row["se"] > se / 2


def test_refitted_tests_of_skewed_and_ragged_traits_in_a_small_cohort(tmp_path):
    found = []
    for study, names, variants in studies(tmp_path, 80_000, 200, variants=4000):
        both = family_genotypes(study.random, 200, np.geomspace(0.015, 0.5, variants + 4000))
        calls, study.genotypes = np.split(study.random.permutation(both, axis=1), [variants], 1)
        traits = np.column_stack([study.polygenic(0.4) for _ in names])
        traits[:, ::2] = np.exp(traits[:, ::2])
        absent = (study.random.random((200, 4)) < 0.15)[:, np.arange(len(names)) // 2 % 4]
        study.traits = pd.DataFrame(traits, columns=names).mask(absent)
        results = scanned(study, calls, exact_samples=200, refit=True)
        found.append(results.region(1, 0, 10**9))
    for name, column in (("Wald test", "neg_log10_p"), ("likelihood ratio", "neg_log10_p_lrt")):
        assert_calibrated(f"200 siblings, h2 refitted: {name}", pd.concat(found)[column])


def test_a_sparse_matrix_with_skewed_and_ragged_traits_in_families(tmp_path):
    found, ids = [], np.arange(600)
    for study, names, variants in studies(tmp_path, 96_000, 600, variants=4):
        random, frequency = study.random, np.geomspace(0.005, 0.5, variants)
        # Half are in sibships of three, and the rest have no relative.
        both = (family_genotypes(random, 300, frequency, size) for size in (3, 1))
        study.genotypes, family = np.vstack([*both]), np.where(ids < 300, ids // 3 * 3, ids)
        traits = random.normal(size=(600, len(names)))[family] / 2
        traits += random.normal(size=traits.shape) * 0.75**0.5
        traits[:, ::2] = np.exp(traits[:, ::2])
        study.traits = pd.DataFrame(traits, columns=names).mask(random.random(traits.shape) < 0.1)
        matrix = ((family[:, None] == family) + np.eye(600)) / 2
        mixed = {"kinship": write_sparse(tmp_path / "k", matrix, study.ids), "exact_samples": 0}
        study.variants = None
        found.append(every_p(study.mixed(mixed=mixed)))
    assert_calibrated("siblings and singles, sparse matrix by the ratio", np.hstack(found))
