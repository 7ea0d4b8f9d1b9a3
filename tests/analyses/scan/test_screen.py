"""The one-limb screen under `store: hits`."""

import numpy as np
import pandas as pd
import pytest
import torch

from manygwas.compute import screen
from manygwas.compute.backend import Backend
from manygwas.errors import AccuracyError
from products import PRODUCTS
from studies import Study, run_stages, snapshot

HITS = {"store": "hits", "hit_p": 1e-4}


pytestmark = pytest.mark.usefixtures("unchecked")


@pytest.fixture
def small(tmp_path, monkeypatch):
    monkeypatch.setattr("manygwas.analyses.scan.planner.SCREEN_VARIANTS", 600)
    return with_hard_cases(Study(tmp_path, samples=1200, variants=600, traits=24))


def with_hard_cases(study):
    """Hundreds of tests near the threshold, and the variants that rounding finds hardest."""
    random, calls = study.random, study.genotypes
    calls[:, 100:500] = np.where(random.random((1200, 400)) < 0.5, calls[:, [7]], calls[:, 100:500])
    study.traits["y1"] += 0.36 * calls[:, 7]
    study.traits["y2"] = random.lognormal(size=1200) + 0.8 * calls[:, 7]
    study.traits["y3"] = calls[:, 20] + 1e-5 * study.traits["y3"]
    study.traits.loc[::9, ["y1", "y4"]] = np.nan
    study.covariates["near"] = calls[:, 30] + 1e-3 * random.normal(size=1200)
    study.covariates["same"] = calls[:, 31]
    calls[:, 40:][random.random(calls[:, 40:].shape) < 0.01] = np.nan
    return study


def spy(monkeypatch):
    shares, real = [], screen.Screen.rough

    def rough(*arguments):
        t, survives = real(*arguments)
        shares.append(survives.float().mean().item())
        return t, survives

    monkeypatch.setattr(screen.Screen, "rough", rough)
    return shares


def plots(study, name):
    return np.stack(pd.read_parquet(study.output / "plots/traits.parquet")[name])


def test_a_screen_keeps_every_hit_and_barely_moves_the_summaries(tmp_path, monkeypatch):
    large = with_hard_cases(Study(tmp_path, samples=1200, variants=9000, traits=24))
    config = large.config()
    run_stages(config | {"scan": HITS | {"store": "full"}})
    hits, traits, qc = large.read("results.tsv.gz"), large.read("traits.tsv"), large.qc()
    quantiles, shares = plots(large, "qq_observed"), spy(monkeypatch)
    assert (hits["neg_log10_p"] < 4.3).sum() > 30

    run_stages(config | {"scan": HITS}, fresh=False)
    assert 0 < np.mean(shares) < 0.01
    pd.testing.assert_frame_equal(large.read("results.tsv.gz"), hits, check_exact=True)
    assert large.qc()["variants"] == qc["variants"]
    np.testing.assert_allclose(large.read("traits.tsv")["lambda_gc"], traits["lambda_gc"], 0.02)
    np.testing.assert_allclose(plots(large, "qq_observed")[:, 1:], quantiles[:, 1:], rtol=0.02)

    expected = snapshot(large.output)
    other = Backend(torch.device("cpu"), PRODUCTS[0])
    monkeypatch.setattr("manygwas.compute.backend.choose_backend", lambda _: other)
    run_stages(config | {"scan": HITS | {"shard_variants": 2111}}, threads=2, fresh=False)
    assert snapshot(large.output) == expected


def test_a_trait_that_is_mostly_near_its_mean_is_not_screened(small, monkeypatch):
    small.traits.loc[0, "y9"], shares = 1e4, spy(monkeypatch)
    small.run(scan=HITS)
    assert not shares


def test_a_wrong_screen_stops_the_run(small, monkeypatch):
    real = screen.Screen.rough
    monkeypatch.setattr(
        screen.Screen, "rough", lambda *a: (torch.zeros_like(real(*a)[0]), real(*a)[1])
    )
    with pytest.raises(AccuracyError, match="screen"):
        small.run(scan=HITS)
