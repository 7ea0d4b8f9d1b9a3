import os

import pytest

try:
    from hypothesis import HealthCheck, settings
except ImportError:  # the GPU tests run without it
    pass
else:
    settings.register_profile(
        "seeded",
        derandomize=True,
        deadline=None,
        max_examples=int(os.environ.get("MANYGWAS_EXAMPLES", "40")),
        suppress_health_check=list(HealthCheck),
    )
    settings.load_profile("seeded")


@pytest.fixture
def study(tmp_path):
    from studies import Study

    return Study(tmp_path)
