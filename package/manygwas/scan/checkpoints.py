"""Records of finished work: one for each part, and a manifest for each whole shard.

Both hold the shard's key, a receipt for their files, and which genotype file they were read from.
The workflow checks the manifests whenever it starts, so this imports nothing heavy.
"""

import os
from pathlib import Path

from manygwas.layout import Layout
from manygwas.receipts import Record, first_damaged, read_record
from manygwas.scan.plan import NullBlock, Plan, Shard


def record_problem(
    layout: Layout, job: Shard | NullBlock, record: Record, saved_at: Path | None = None
) -> str | None:
    if not record:
        return "its record is missing or damaged"
    if record["key"] != job.key:
        return "it comes from other inputs, settings or code"
    if name := first_damaged(layout.root, record, saved_at):
        return f"{name} is missing or damaged"
    return None


def checked_manifest(
    layout: Layout, plan: Plan, shard: Shard, update: bool = True
) -> tuple[Record, str | None]:
    """A shard's manifest, and why it cannot be merged, if so."""
    path = layout.manifest(shard.name)
    manifest = read_record(path)
    if problem := record_problem(layout, shard, manifest, path if update else None):
        return manifest, problem
    if manifest["selection"] != plan.keep.selection:
        return manifest, "its hits are for another scan.hit_p or top_k"
    if manifest["genotype_file"] != plan.genotype_files[shard.file]:
        return manifest, "its genotype file may have changed"
    return manifest, None


def null_problem(layout: Layout, block: NullBlock, update: bool = True) -> str | None:
    path = layout.null_manifest(block.name)
    return record_problem(layout, block, read_record(path), path if update else None)


def retire_manifests(layout: Layout, plan: Plan, act: bool = True) -> dict[str, str]:
    """Remove each manifest that cannot be merged, so that its shard runs again, and say why.

    The shard's sound parts keep their own records, and are not recomputed.
    """
    present = set(os.listdir(layout.shards)) if layout.shards.is_dir() else set()  # noqa: PTH208
    retired = {}
    for block in plan.nulls:
        if (path := layout.null_manifest(block.name)).exists() and (
            why := null_problem(layout, block, act)
        ):
            if act:
                path.unlink(missing_ok=True)
            retired[block.name] = why
    for shard in plan.shards:
        if f"{shard.name}.json" in present and (
            why := checked_manifest(layout, plan, shard, act)[1]
        ):
            if act:
                layout.manifest(shard.name).unlink(missing_ok=True)
            retired[shard.name] = why
        if shard.job != shard.name and f"{shard.job}.json" in present:
            if f"{shard.name}.json" not in present:
                retired[shard.name] = "its record is missing"
            if act and shard.name in retired:  # Snakemake knows a job by its first shard alone
                layout.manifest(shard.job).unlink(missing_ok=True)
    return retired
