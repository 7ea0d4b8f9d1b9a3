"""The last step of every run."""

from pathlib import Path

import manygwas
from manygwas.steps.step import Analysis, Step

ASSETS = (".css", ".html", ".js")


def _assets(config: object) -> list[Path]:
    package = Path(manygwas.__file__).parent
    folders = (package / name for name in ("analyses", "figures", "report"))
    return sorted(path for top in folders for path in top.rglob("*") if path.suffix in ASSETS)


WRITE = Step(
    "write_report",
    "manygwas.pipeline.reporting:write_report",
    settings=("scans", "analysis_names"),
    tables=_assets,
    publishes=("report.html",),
)
REPORT = Analysis("report", (WRITE,), when=lambda config: True)
