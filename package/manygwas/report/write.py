"""Writing the report of a finished run."""

from manygwas.analysis import run_record
from manygwas.cis.chapter import cis_chapter
from manygwas.config import Config
from manygwas.cross_trait.chapter import cross_trait_chapter
from manygwas.files import atomic, read_json, write_json
from manygwas.layout import ANALYSES, Layout
from manygwas.report.page import page_html
from manygwas.scan.chapter import scan_chapter


def write_report(layout: Layout, config: Config) -> None:
    """The page comes last, so that its presence says that the chapters' figures are whole."""
    makers = {
        scan_chapter: config.scans,
        cross_trait_chapter: config.cross_trait,
        cis_chapter: config.cis,
    }
    chapters = [make(layout, config) for make, is_on in makers.items() if is_on]
    _note_earlier_results(layout, config)
    with atomic(layout.report) as private:
        private.write_text(page_html(chapters), encoding="utf-8")


def _note_earlier_results(layout: Layout, config: Config) -> None:
    earlier = [f"{name}/" for name in ANALYSES if (layout.root / name / "run.json").exists()]
    earlier = [name for name in earlier if not getattr(config, name[:-1])]
    if not config.scans:
        if layout.run.exists() and "run_key" in read_json(layout.run):
            earlier.append("the scan's tables, store/ and run.json")
        else:
            write_json(layout.run, run_record(config))
    if earlier:
        layout.outdated.write_text(
            f"{layout.root} also holds results of an earlier config, which the present one does "
            f"not update: {'; '.join(earlier)}. Each run.json has the config behind its results.\n",
            encoding="utf-8",
        )
