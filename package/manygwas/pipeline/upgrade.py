"""Taking over a results folder from a release that had stamps in place of journals.

Only files on that release's own record are touched. Its results stay until they are replaced.
"""

import logging
import shutil
from pathlib import Path

from manygwas.analyses.prepare.layout import PrepareLayout
from manygwas.pipeline.registry import STEPS
from manygwas.steps.job import open_journal
from manygwas.steps.journal import Receipt, Record, remove
from manygwas.steps.layout import PRIVATE, Layout
from manygwas.steps.logs import is_job_log
from manygwas.system.files import read_json
from manygwas.system.sealed import read_record

logger = logging.getLogger(__name__)

# By the stage that wrote them: the step that now replaces the files that users read.
HEIRS = {
    "merge": "merge_shards",
    "loci": "find_loci",
    "report": "write_report",
    "cis-merge": "merge_units",
    "cross_trait-scores": "gather_scores",
    "cross_trait-merge": "merge_estimates",
}
OF_INDIVIDUALS = ("aligned", "index", "kinship", "nulls", "prepared", "relationship")
STAMPS = "stamps/*." + "[0-9a-f]" * 16
RECORDS = ("shards/*/*.json", "nulls/*/*.json", "shards/*.json", "nulls/*.json", STAMPS)


def is_earlier(layout: Layout) -> bool:
    """The stamps go last, so an upgrade that is cut short goes on in the next run."""
    return any(map(read_record, layout.root.glob(STAMPS)))


def notice(layout: Layout) -> str:
    return (
        f"{layout.root} is from an earlier release, so it will be computed again, once. Its "
        "results stay readable until they are replaced. Its data on individuals will be deleted, "
        f"and made again in {layout.private}."
    )


def take_over(layout: Layout) -> None:
    root = layout.root
    records = {
        path: found for one in RECORDS for path in root.glob(one) if (found := read_record(path))
    }
    _keep_sample_list(PrepareLayout.of(layout))
    if layout.run.exists() and "run_key" not in (run := read_json(layout.run)) and "config" in run:
        _hand_over(layout, "write_report", {"run.json": Receipt.of(layout.run)})
    for log in filter(is_job_log, layout.logs.rglob("*.log")):  # its errors may quote samples
        log.unlink()
    for path, record in records.items():
        files = {name: Receipt(*receipt) for name, receipt in record.get("files", {}).items()}
        if path.parent.parent == root / "shards":
            _hand_over(layout, "scan_shard", files, path.parent.name)
        elif path.parent != root / "shards":
            shown = [name for name in files if not name.startswith("tasks/")]
            heir = path.parent == root / "stamps" and HEIRS.get(path.stem)
            if heir:
                _hand_over(layout, heir, {name: files.pop(name) for name in shown})
            for name, receipt in files.items():
                _clear(layout, name, receipt)
    for path in (*root.glob("stamps/.*.lock"), *records):
        remove(layout, path)
    if left := [str(root / name) for name in OF_INDIVIDUALS if (root / name).exists()]:
        logger.warning(
            f"What is left in {', '.join(left)} was not on the earlier release's record. Before "
            "you publish the results, see that it holds nothing about individuals."
        )


def _keep_sample_list(layout: PrepareLayout) -> None:
    """It tells whether the next run is of the same people."""
    name, kept = "prepared/samples.tsv", layout.cohort(0).samples
    if (layout.root / name).exists() and not kept.exists():
        kept.parent.mkdir(exist_ok=True)
        shutil.copyfile(layout.root / name, kept)
        layout.restrict(kept)
        _hand_over(layout, "residualize", {PRIVATE + name: Receipt.of(kept)})


def _hand_over(layout: Layout, step: str, files: dict[str, Receipt], task: str = "") -> None:
    if step in STEPS:
        open_journal(layout, STEPS[step], task).add(Record("", files))


def _clear(layout: Layout, name: str, receipt: Receipt) -> None:
    """Times say nothing of a folder that was copied. What a user has edited is kept, in private."""
    if (path := layout.root / name).is_file() and Receipt.of(path) != receipt:
        (aside := layout.private / f"{name}.yours").parent.mkdir(parents=True, exist_ok=True)
        layout.restrict(Path(shutil.move(path, aside)))
        logger.warning(f"{path} was not as manygwas wrote it, and is kept as {aside}.")
    remove(layout, path)
