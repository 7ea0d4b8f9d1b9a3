"""Writing the report of a finished run."""

from manygwas.analysis import run_record
from manygwas.config import Config
from manygwas.files import atomic, read_json, write_json
from manygwas.layout import ANALYSES, Layout
from manygwas.report.cis import cis_chapter
from manygwas.report.cross_trait import cross_trait_chapter
from manygwas.report.findings import read_findings
from manygwas.report.page import page_html


def write_report(layout: Layout, config: Config) -> None:
    """The figures, and then the page, whose presence says that all are whole."""
    found = read_findings(layout, config) if config.scans else None
    earlier = [f"{name}/" for name in ANALYSES if (layout.root / name / "run.json").exists()]
    earlier = [name for name in earlier if not getattr(config, name[:-1])]
    if found:
        from manygwas.report.figures import write_figures  # matplotlib takes a second

        write_figures(layout, found)
    elif layout.run.exists() and "run_key" in read_json(layout.run):
        earlier.append("the scan's tables, store/ and run.json")
    else:
        write_json(layout.run, run_record(config))
    if earlier:
        layout.outdated.write_text(
            f"{layout.root} also holds results of an earlier config, which the present one does "
            f"not update: {'; '.join(earlier)}. Each run.json has the config behind its results.\n",
            encoding="utf-8",
        )
    others = [cross_trait_chapter(layout, config)] if config.cross_trait else []
    others += [cis_chapter(layout, config)] if config.cis else []
    with atomic(layout.report) as private:
        private.write_text(page_html(layout, found, others), encoding="utf-8")
