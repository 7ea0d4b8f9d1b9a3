import gc
import inspect
import os
import re
import shutil
from importlib import import_module

import pytest

# Tests run side by side, and a library's idle threads would spin on the others' cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Triton reads this when it is imported. `make test-gpu` is what runs the kernels on a GPU.
os.environ["TRITON_INTERPRET"] = "1"
gc.set_threshold(100_000)  # as in a job: with torch loaded, each full collection is slow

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


def pytest_collection_modifyitems(config, items):
    """Each worker starts with a share of the tests that run whole workflows, or it could be left
    with them when the others are done. It is given an equal run of the list."""
    workers = getattr(config, "workerinput", {}).get("workercount", 1)
    starts_programs = {
        item: bool(re.search(r"\bcommand\(|\bcluster\b|venv", inspect.getsource(item.function)))
        for item in items
    }
    slow, quick = ([one for one in items if starts_programs[one] == is_so] for is_so in (1, 0))
    items.clear()
    for worker in range(workers):
        items += slow[worker::workers]
        items += quick[worker * len(quick) // workers : (worker + 1) * len(quick) // workers]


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


@pytest.fixture(scope="module")
def browser():
    """Headless Chromium. Its build without a window's parts takes half the time."""
    from outside import absent

    if not (program := shutil.which("chromium-headless-shell") or shutil.which("chromium")):
        absent("needs the program chromium-headless-shell, or chromium")
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        absent("needs the Python package playwright")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)
        yield browser
        browser.close()
