"""Cis windows under the mixed model, against dense float64 algebra and the scan."""

import numpy as np
import pytest
from pytest import approx

from families import projected_inverse, reml_share, standardised
from manygwas import InputError, open_results
from molecular import Siblings
from outside import peer

WITH_SCAN = {"scan": {"model": "mixed", "enabled": True}}


def relationship(genotypes):
    z = standardised(genotypes)
    return z @ z.T / z.shape[1]


def test_the_best_test_is_generalised_least_squares_and_the_scans(tmp_path):
    study = Siblings(tmp_path, traits=4, h2=0.5, variants=800)
    study.traits["y0"] += study.genotypes[:, study.positions["start"][0] // 1000]
    study.covariates["site"] = np.arange(120) < 10
    study.covariates = study.covariates.astype(float)
    study.traits.loc[:14, "y1"] = study.traits.loc[::3, "y2"] = np.nan
    units, scan = study.cis(WITH_SCAN), open_results(study.output)
    whole, rest = relationship(study.genotypes), relationship(study.genotypes[:, 200:])
    for name, unit in units.iterrows():
        donors = study.traits[name].notna().to_numpy()
        (numbers, x), y = study.window(unit, donors), study.traits[name].to_numpy()[donors]
        design = np.column_stack([np.ones(len(y)), study.covariates[donors]])
        design, own = design[:, design.any(axis=0)], np.ix_(donors, donors)
        share = reml_share(whole[own], design, y)
        p = projected_inverse(share * rest[own] + (1 - share) * np.eye(len(y)), design)
        score, variance = x.T @ p @ y, (x * (p @ x)).sum(axis=0)
        best, df = np.argmax(score**2 / variance), len(y) - design.shape[1] - 1
        beta = score[best] / variance[best]
        se = np.sqrt((y @ p @ y - beta * score[best]) / df / variance[best])
        assert unit["best_id"] == f"v{numbers[best]}"
        assert unit[["background_share", "best_beta", "best_se", "best_eaf"]].tolist() == approx(
            [share, beta, se, x[:, best].mean() / 2], abs=1e-4
        )
        row = scan.trait(name).set_index("id").loc[unit["best_id"]]
        assert unit["best_neg_log10_p"] == approx(row["neg_log10_p"], rel=2e-3)


def test_relatives_give_the_net_and_bslmm_nothing_to_find(tmp_path):
    peer("gemma", "-h")
    study = Siblings(tmp_path, traits=5, h2=0.9)
    study.positions["start"], study.positions["end"] = 1, 200_000
    study.traits["y4"] += 2 * study.genotypes[:, 100]
    settings = {"features": ["elastic_net", "bslmm"], "elastic_net": {"screen": 20}}
    settings["bslmm"] = {"burn_in": 500, "iterations": 2000}
    fixed = study.cis({"scan": {"max_inflation": None}}, **settings)["bslmm_pve"]
    units = study.cis(WITH_SCAN, threads=2, **settings)
    assert units["bslmm_pve"][:4].mean() < 0.2 < 0.4 < fixed[:4].mean()
    assert units["en_r2"][:4].mean() < 0.01 and units.loc["y4", ["en_r2", "bslmm_pve"]].min() > 0.4


def test_a_trait_that_twins_share_exactly_gets_a_status(tmp_path):
    study = Siblings(tmp_path, traits=2, h2=0.3, variants=800)
    study.genotypes[1::2] = study.genotypes[::2]
    study.traits["y0"] = np.repeat(study.random.normal(size=60), 2)
    study.covariates[:] = np.repeat(study.covariates[::2].to_numpy(), 2, axis=0)
    units = study.cis(WITH_SCAN).sort_index()
    assert units["status"].tolist() == ["null model at upper bound", "ok"]
    assert units.loc["y0", "p_eff":].isna().all()


def test_too_many_donors_are_refused_with_the_choices(tmp_path):
    with pytest.raises(InputError, match=r"up to 100 donors.*exact_samples: 120.*unrelated: true"):
        Siblings(tmp_path, traits=1, variants=400).cis(
            WITH_SCAN | {"mixed": {"exact_samples": 100}}
        )


def test_a_trait_that_siblings_share_beyond_their_genes_gets_a_status(tmp_path):
    study = Siblings(tmp_path, 300, traits=2, h2=0.3, variants=3000)
    study.traits["y0"] = np.repeat(study.random.normal(size=75), 4) + 0.05 * study.traits["y0"]
    units = study.cis(WITH_SCAN).sort_index()
    assert units["status"].tolist() == ["null model at upper bound", "ok"]
