import os
from importlib import import_module

import pytest

# Tests run side by side, and a library's idle threads would spin on the others' cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Triton reads this when it is imported. `make test-gpu` is what runs the kernels on a GPU.
os.environ["TRITON_INTERPRET"] = "1"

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


@pytest.fixture
def counting(monkeypatch):
    """The benchmarks' stand-in for a GPU, and their counter of its work."""
    from outside import ROOT, need_triton

    need_triton()
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return import_module("counting")
