import os

import pytest

# Tests run side by side, and a library's idle threads would spin on the others' cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")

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
