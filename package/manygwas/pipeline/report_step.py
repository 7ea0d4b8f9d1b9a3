"""The last step of every run."""

from functools import cache
from pathlib import Path

import manygwas
from manygwas.config import Config
from manygwas.errors import InputError
from manygwas.steps.layout import Layout
from manygwas.steps.step import Analysis, Step

ASSETS = (".css", ".html", ".js")


@cache
def _assets() -> list[Path]:
    package = Path(manygwas.__file__).parent
    folders = (package / name for name in ("analyses", "figures", "report"))
    return sorted(path for top in folders for path in top.rglob("*") if path.suffix in ASSETS)


def _require_descriptions(config: Config) -> None:
    if path := config.phenotypes.descriptions:
        from manygwas.figures.descriptions import read_descriptions

        if Path(path).resolve() == Layout(Path(config.output), Path()).descriptions.resolve():
            raise InputError(
                f"phenotypes.descriptions: the run writes its own {path}. Move it out of the "
                "results folder."
            )
        read_descriptions(Path(path))


WRITE = Step(
    "write_report",
    "manygwas.pipeline.reporting:write_report",
    requires=_require_descriptions,
    settings=("scans", "analysis_names"),
    tables=lambda config: [*_assets(), *config.paths("phenotypes.descriptions")],
    publishes=("report.html",),
)
REPORT = Analysis("report", (WRITE,), when=lambda config: True)
