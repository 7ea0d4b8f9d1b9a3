"""Whether a finished run in the folder was of the same people."""

import logging

from manygwas.analyses.prepare.layout import PrepareLayout
from manygwas.errors import InputError
from manygwas.system.files import read_json

logger = logging.getLogger(__name__)


def compare_with_finished(layout: PrepareLayout, ids: list[str], digests: dict[str, str]) -> None:
    """`ids` are of the first cohort, and `digests` of the inputs."""
    if not layout.run.exists():
        return
    if (path := layout.cohort(0).samples).exists():
        earlier = {line.partition("\t")[2] for line in path.read_text("utf-8").splitlines()[1:]}
        shared = len(earlier.intersection(ids))
        is_other = 2 * shared < min(len(earlier), len(set(ids)))
        evidence = f"only {shared:,} of its {len(earlier):,} samples are among these {len(ids):,}"
        if earlier != set(ids) and not is_other:
            logger.warning(
                f"The sample list has changed: {len(set(ids)) - shared:,} are new, and "
                f"{len(earlier) - shared:,} are gone. So every trait is scanned again."
            )
    else:
        inputs = set(read_json(layout.run).get("inputs", {}).values())
        is_other = bool(inputs) and inputs.isdisjoint(digests.values())
        evidence = "none of its input files is among these"
    if is_other:
        raise InputError(
            f"{layout.root} holds a finished study of other people: {evidence}. Give this one "
            f"another `output`. Or, to replace that study on purpose, delete {layout.run} and run "
            "again."
        )
