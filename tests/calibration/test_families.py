"""Rare and common diseases that run in families, under the mixed model."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import hypergeom

from families import Families, family_genotypes, standardised
from manygwas.analyses.scan.mixed.held_out import HeldOut
from manygwas.kernels.saddlepoint import Listed, Scores, cumulants_of
from manygwas.project.example import write_bed
from nulls import assert_calibrated, size, tabulated
from studies import write_plink

TESTS, PREVALENCES, POOL, SIBLINGS = 640_000, (0.01, 0.1), 2000, 4


def diseases(study, each):
    """The highest liabilities, whose h2 is a half, for each prevalence."""
    z, shares = standardised(study.genotypes), np.repeat(PREVALENCES, each)
    genetic = z @ study.random.normal(size=(z.shape[1], len(shares))) / z.shape[1] ** 0.5
    liability = (genetic + study.random.normal(size=genetic.shape)) / 2**0.5
    ranks = pd.DataFrame(liability + 0.2 * study.covariates[["pc"]].to_numpy()).rank(pct=True)
    return (1.0 * (ranks > 1 - shares)).add_prefix("y")


def write_null_variants(study, pools):
    """Half are under 1%. Each pool deals the same sibships' calls to other families."""
    count = len(study.ids)
    frequency = np.hstack([np.geomspace(*ends, POOL // 2) for ends in ((0.002, 0.01), (0.01, 0.5))])
    calls = family_genotypes(study.random, count, frequency, SIBLINGS).T.astype(np.int8, order="C")
    sibships = calls.reshape(POOL, -1, SIBLINGS)
    orders = (study.random.permutation(count // SIBLINGS) for _ in range(pools))
    path = study.folder / "null.bed"
    write_plink(path, np.zeros((count, 1)), study.ids)
    write_bed(path, (sibships.take(order, 1).reshape(POOL, -1) for order in orders))
    lines = (f"1\tn{n}\t0\t{n + 1}\tA\tC\n" for n in range(pools * POOL))
    path.with_suffix(".bim").write_text("".join(lines))
    return path


def null_p(study, each, pools):
    """By prevalence, and by whether the variant is rare."""
    study.traits = diseases(study, each)
    array = write_plink(study.folder / "array", study.genotypes, study.ids, study.variants)
    results = study.mixed(
        genotypes={"path": write_null_variants(study, pools)},
        phenotypes={"binary": "y*"},
        mixed={"genotypes": array, "exact_samples": 0},
        scan={"max_inflation": None},
    )
    for name, prevalence in zip(study.traits, np.repeat(PREVALENCES, each), strict=True):
        found = results.trait(name)
        for is_rare, some in found.groupby(found["eaf"] < 0.01)["neg_log10_p"]:
            yield (prevalence, is_rare), some


def test_one_and_ten_percent_of_cases_with_rare_and_common_variants(tmp_path):
    """The small size knows each rate to 0.08, and the full one to 0.02."""
    is_full = size(TESTS) > TESTS
    samples, each, pools = (4000, 10, 50) if is_full else (2000, 8, 20)
    found = {}
    for seed in range(size(TESTS) // (2 * each * pools * POOL)):
        study = Families(
            tmp_path, samples, variants=3000, chromosomes=20, seed=seed, siblings=SIBLINGS
        )
        for key, values in null_p(study, each, pools):
            found.setdefault(key, []).append(values)
    assert len(found) == 4
    for (prevalence, is_rare), values in sorted(found.items()):
        name = f"{prevalence:.0%} cases in families, {'rare' if is_rare else 'common'} variants"
        ratio = tabulated(name, np.hstack(values))[1]
        assert 0.8 <= ratio <= 1.25 if is_full else 0.7 <= ratio <= 1.3
    assert_calibrated("all four", np.hstack([some for each in found.values() for some in each]))


@pytest.mark.parametrize("carriers", [8, 30, 300, 1500])
@pytest.mark.parametrize("cases", [40, 400])
def test_with_few_cases_or_carriers_p_is_the_exact_tests(cases, carriers):
    """For each count of cases among the carriers, short of the most. Fisher's p has steps, and
    this one lies within each. Where they are small, it is near their middle."""
    counts = np.arange(min(cases, carriers) + 1)
    chances, scores = hypergeom.pmf(counts, 4000, cases, carriers), counts - cases * carriers / 4000
    # The other tail, at the same distance, mostly lies between two counts.
    upper, lower = (np.cumsum(x) - x / 2 for x in (chances[::-1], chances))
    exact = upper[::-1] + np.exp(np.interp(-scores, scores, np.log(lower + 1e-300), left=-np.inf))
    wanted = (scores > 0) & (exact < 0.01) & (exact > 1e-6) & (counts < counts[-1])
    cut, risks = torch.tensor(scores[wanted]), torch.full((1, 4000), cases / 4000).double()
    held = HeldOut.of(risks, torch.arange(4000)[None] < cases, risks.logit(), 1000)
    g = ((torch.arange(4000) < carriers).double() - carriers / 4000).expand(len(cut), -1)
    risks = held.risks.expand_as(g)
    terms = Scores.by_terms(Listed.of(g, risks), cumulants_of(g, risks)[:, 0], 0 * cut, cut)
    log_p = terms.tails(cut, torch.stack([held.weight, held.skew]).expand(2, len(cut)))[0]
    found, exact, step = log_p.exp().numpy(), exact[wanted], chances[wanted]
    assert len(found) >= 2 and (np.abs(found - exact) < step / 2).all()
    if carriers >= 300:
        np.testing.assert_allclose(found, exact, rtol=0.2)
