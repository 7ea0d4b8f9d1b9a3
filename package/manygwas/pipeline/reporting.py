"""What ends a run: the report, a note of earlier results, and the last few lines."""

import tempfile
from collections.abc import Container
from pathlib import Path
from pkgutil import resolve_name

from manygwas.analyses.strata.folders import FOLDER, inner_layout, inner_names
from manygwas.config import Config
from manygwas.pipeline.registry import ANALYSES, STEPS
from manygwas.pipeline.report_step import WRITE
from manygwas.steps.attempt import Attempt
from manygwas.steps.job import STAGING, Job, clear_staging, discard, open_journal
from manygwas.steps.journal import Record, remove
from manygwas.steps.layout import Layout
from manygwas.steps.logs import is_job_log
from manygwas.steps.provenance import run_record
from manygwas.system.files import read_json, write_json

SHOWN_WARNINGS = 8
NOTE = (
    "This folder also holds results of an earlier config, which the present one does not update: "
    "{}. Each run.json has the config behind its results.\n"
)


def write_report(job: Job[Layout]) -> None:
    from manygwas.figures.descriptions import read_descriptions, write_descriptions
    from manygwas.report.page import page_html

    clear_staging(job.layout)  # every other job has ended
    wanted = [one for one in ANALYSES if one.chapter and one.is_in(job.config)]
    made = (resolve_name(one.chapter)(job) for one in wanted)
    chapters = sorted(filter(None, made), key=lambda chapter: chapter.is_appendix)
    job.out.root.mkdir(parents=True, exist_ok=True)
    descriptions = {}
    if path := job.config.phenotypes.descriptions:
        write_descriptions(job.out.descriptions, descriptions := read_descriptions(Path(path)))
    job.out.report.write_text(page_html(chapters, descriptions), encoding="utf-8")
    _note_earlier_results(job)
    _clear_private(job.layout, but=job.worker.attempt)


def _clear_private(layout: Layout, but: Container[str] = ()) -> None:
    for step in STEPS.values():  # they may hold someone who has since been removed
        if step.private and step.name not in but:
            discard(layout, step)
    for log in filter(is_job_log, list(layout.private.glob("logs/**/*.log"))):
        remove(layout, log)  # of a failure that is past


def _retire_strata(job: Job[Layout], scan: str) -> list[str]:
    """Those that the config no longer has. One that is wanted again is merged again."""
    wanted = Attempt.load(job.layout).strata
    retired = [name for name in inner_names(job.layout.root) if name not in wanted]
    for layout in (inner_layout(job.layout, name) for name in retired):
        _clear_private(layout)
        for path in list(layout.records.glob("*.done")):
            path.unlink()
        held = [f"{a.name}/" for a in ANALYSES if (layout.root / a.name / "run.json").exists()]
        with tempfile.TemporaryDirectory(prefix=STAGING, dir=layout.root) as scratch:
            staged = Layout(Path(scratch), Path(scratch, "private"))
            staged.outdated.write_text(NOTE.format("; ".join([*held, scan])), encoding="utf-8")
            open_journal(layout, WRITE).add(Record("retired"), staged)
    return [f"{FOLDER}/{name}/" for name in retired]


def _note_earlier_results(job: Job[Layout]) -> None:
    from manygwas.store.outdated import EARLIER_SCAN

    layout, config = job.layout, job.config
    retired = _retire_strata(job, EARLIER_SCAN)
    unwanted = (one.name for one in ANALYSES if one.section and not one.is_in(config))
    earlier = [f"{name}/" for name in unwanted if (layout.root / name / "run.json").exists()]
    if f"{FOLDER}/" not in earlier:
        earlier += retired
    if not config.has_store:
        if layout.run.exists() and "run_key" in read_json(layout.run):
            earlier.append(EARLIER_SCAN)
        else:
            write_json(job.out.run, run_record(config))
    if earlier:
        job.out.outdated.write_text(NOTE.format("; ".join(earlier)), encoding="utf-8")


def summary(layout: Layout, config: Config) -> str:
    lines, warnings = [] if config.scans else ["manygwas finished."], list[str]()
    for analysis in (one for one in ANALYSES if one.is_in(config)):
        if analysis.summary:
            own, warned = resolve_name(analysis.summary)(layout, config)
            lines, warnings = lines + own, warnings + warned
        elif (path := layout.root / analysis.name / "run.json").exists():
            run = read_json(path)
            lines.append(f"  {analysis.name.replace('_', '-') + ' ':<11}{run['summary']}")
            warnings += run["warnings"]
    if layout.outdated.exists():
        warnings.insert(0, layout.outdated.read_text("utf-8").strip())
    if layout.unused_gpu.exists():
        warnings.insert(0, f"A GPU went unused. {layout.unused_gpu} says why, and what to do.")
    lines.append(f"  {'report':<11}{layout.report}")
    lines += [f"Warning: {warning}" for warning in warnings[:SHOWN_WARNINGS]]
    if (more := len(warnings) - SHOWN_WARNINGS) > 0:
        lines.append(f"{more:,} more warnings are in qc.json and run.json.")
    return "\n".join(lines)
