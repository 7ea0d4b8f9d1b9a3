"""Writing the report of a finished run."""

from manygwas.config import Config
from manygwas.files import atomic
from manygwas.layout import Layout
from manygwas.report.figures import write_figures
from manygwas.report.findings import read_findings
from manygwas.report.page import page_html


def write_report(layout: Layout, config: Config) -> None:
    """The figures, and then the page, whose presence says that all are whole."""
    found = read_findings(layout, config)
    write_figures(layout, found)
    with atomic(layout.report) as private:
        private.write_text(page_html(layout, found), encoding="utf-8")
