"""Ways to spare a test the work that it is not about."""

import pytest

from manygwas.pipeline.registry import STEPS
from manygwas.system.files import write_json


@pytest.fixture
def unchecked(monkeypatch):
    """The check for inflation has tests of its own, and changes no number of a scan."""
    monkeypatch.setattr(
        STEPS["check_inflation"].run.replace(":", "."),
        lambda job: write_json(job.out.inflation, {"method": "not checked"}),
    )


@pytest.fixture
def few_probes(monkeypatch):
    """As many as a biobank gets, where a test takes the run's own variances, or needs none."""
    monkeypatch.setattr("manygwas.analyses.scan.mixed.nulls.probe_count", lambda samples: 10)
