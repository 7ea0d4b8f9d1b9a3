"""`manygwas status`: what is done, running and failed in a results folder. It changes nothing."""

from collections import Counter
from pathlib import Path

from manygwas.errors import InputError
from manygwas.files import read_json
from manygwas.joblogs import JobState, read_log
from manygwas.layout import ANALYSES, STAGES, Layout
from manygwas.receipts import first_damaged, read_record
from manygwas.recovery import live_driver
from manygwas.scan.checkpoints import checked_manifest, null_problem
from manygwas.scan.plan import NullBlock, Plan, Shard


def status_report(folder: Path) -> str:
    layout = Layout(folder)
    if not (layout.marker.exists() or layout.run.exists()):
        raise InputError(f"{folder} is not a results folder. Give the `output` of the config.")
    jobs = {log.stem: (read_log(log), log) for log in sorted(layout.logs.glob("*.log"))}
    lines, complete, stages = [], layout.run.exists(), list(STAGES)
    analyses = [name for name in ANALYSES if any(layout.logs.glob(f"{name}-*.log"))]
    if layout.plan.exists():
        plan = Plan.load(layout)
        shards = {shard.name: _shard_state(layout, plan, shard) for shard in plan.shards}
        nulls = {block.name: _null_state(layout, block) for block in plan.nulls}
        for title, states in (("Null models", nulls), ("Shards", shards)):
            counts = Counter(job.state for job in states.values())
            lines += [
                f"{title}: {counts['finished']:,} done, {counts['running']:,} running, "
                f"{counts['failed']:,} failed, {counts['waiting']:,} waiting"
            ] * bool(states)
            complete &= counts["finished"] == len(states)
        jobs |= {name: (state, layout.null_log(name)) for name, state in nulls.items()}
        jobs |= {one.name: (shards[one.name], layout.shard_log(one.job)) for one in plan.shards}
        complete = complete and read_json(layout.run).get("run_key") == plan.key
    elif analyses and not (complete and "run_key" in read_json(layout.run)):
        stages = ["report"]
    else:
        lines.append("Shards: not planned yet")
        complete = False
    for analysis in analyses:
        stages.append(f"{analysis}-merge")
        counts = Counter(job.state for name, (job, _) in jobs.items() if name.startswith(analysis))
        lines.append(
            f"Jobs of {analysis}: {counts['finished']:,} done, {counts['running']:,} running, "
            f"{counts['failed']:,} failed"
        )
    for stage in stages:
        records = [read_record(stamp) for stamp in layout.stamps.glob(f"{stage}.*")]
        complete &= any(record and not first_damaged(layout.root, record) for record in records)

    for state in ("running", "failed"):
        for name, (job, log) in jobs.items():
            if job.state == state:
                lines += [f"{name} {state}: {job.detail}", f"    log: {log}"]
    if layout.outdated.exists():
        lines.append(layout.outdated.read_text("utf-8").strip())
    if driver := live_driver(layout):
        verdict = f"a run is under way ({driver})"
    elif complete:
        verdict = "complete"
    elif layout.run.exists() and not (layout.stamps.exists() or layout.plan.exists()):
        verdict, lines = (
            "a copy of a run's results, without the records that would vouch for it",
            [],
        )
    else:
        verdict = "unfinished. Run the same command again: finished work is kept"
    return "\n".join([f"{folder}: {verdict}.", *lines])


def _shard_state(layout: Layout, plan: Plan, shard: Shard) -> JobState:
    if layout.manifest(shard.name).exists():
        problem = checked_manifest(layout, plan, shard, update=False)[1]
        return JobState("failed", f"{problem}.") if problem else JobState("finished")
    return _unfinished(layout.shard_log(shard.job))


def _null_state(layout: Layout, block: NullBlock) -> JobState:
    if layout.null_manifest(block.name).exists():
        problem = null_problem(layout, block, update=False)
        return JobState("failed", f"{problem}.") if problem else JobState("finished")
    return _unfinished(layout.null_log(block.name))


def _unfinished(log: Path) -> JobState:
    job = read_log(log)
    return JobState("waiting") if job.state == "finished" else job  # for an earlier plan
