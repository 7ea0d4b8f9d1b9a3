"""Writing the report of a finished run."""

from manygwas.analysis import run_record
from manygwas.config import Config
from manygwas.files import atomic, read_json, write_json
from manygwas.layout import Layout
from manygwas.report.cis import cis_chapter
from manygwas.report.cross_trait import cross_trait_chapter
from manygwas.report.findings import read_findings
from manygwas.report.page import page_html


def write_report(layout: Layout, config: Config) -> None:
    """The figures, and then the page, whose presence says that all are whole."""
    found = read_findings(layout, config) if config.scans else None
    if found:
        from manygwas.report.figures import write_figures  # matplotlib takes a second

        write_figures(layout, found)
    elif not (layout.run.exists() and "run_key" in read_json(layout.run)):  # an earlier scan's
        write_json(layout.run, run_record(config))
    others = [cross_trait_chapter(layout, config)] if config.cross_trait else []
    others += [cis_chapter(layout, config)] if config.cis else []
    with atomic(layout.report) as private:
        private.write_text(page_html(layout, found, others), encoding="utf-8")
