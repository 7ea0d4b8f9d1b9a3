"""The lists under `samples`, applied to each list of genotyped samples."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from manygwas.cohort.matching import in_list, nothing_in_common, require_no_lookalikes
from manygwas.cohort.unrelated import read_pairs
from manygwas.config import Samples
from manygwas.errors import Causes
from manygwas.tables.ids import SampleIds, read_id_list, word_rows

REASONS = {"keep": "not_in_keep", "remove": "in_remove"}


def left_out_by_lists(
    lists: Sequence[SampleIds], settings: Samples, causes: Causes
) -> list[dict[str, np.ndarray]]:
    """For each list of genotyped samples, a mask for each reason. A faulty list drops nobody."""
    masks = [{why: np.zeros(len(one.ids), bool) for why in REASONS.values()} for one in lists]
    for key, reason in REASONS.items():
        if not (path := getattr(settings, key)):
            continue
        with causes.gather():
            listed = read_id_list(Path(path))
            found = [in_list(one, listed, settings.lookalike_ids, causes) for one in lists]
            if lists and _is_one_line_of_ids(lists[0], listed):
                causes.add(f"samples.{key}: {path} has its IDs on one line. Give each a line.")
            elif any(mask.any() for mask in found):
                for own, mask in zip(masks, found, strict=True):
                    own[reason] = ~mask if key == "keep" else mask
            elif lists and (choices := _choices(key, lists[0], listed, settings)):
                causes.add(f"samples.{key}: {nothing_in_common(lists[0], listed)} {choices}")
    return masks


def check_pairs(lists: Sequence[SampleIds], settings: Samples) -> None:
    """A pair with a rewritten ID would be passed over, and both relatives kept."""
    if isinstance(settings.unrelated, str):
        first, second = read_pairs(Path(settings.unrelated))
        everyone = SampleIds(first.path, ids=first.ids + second.ids)
        for genotyped in lists:
            require_no_lookalikes(genotyped, everyone, settings.lookalike_ids)


def _is_one_line_of_ids(genotyped: SampleIds, listed: SampleIds) -> bool:
    """It would be read as one sample's FID and IID."""
    if len(listed.ids) != 1:
        return False
    cells = word_rows(listed.path)[-1][1]
    return len(set(cells) & set(genotyped.ids)) > max(2, len(cells) / 2)


def _choices(key: str, genotyped: SampleIds, listed: SampleIds, settings: Samples) -> str:
    """What to do about a list that names no genotyped sample; nothing if that is right."""
    without = f"To run without the list, set samples.{key}: null."
    if key == "keep":
        return without
    if not listed.ids:
        return ""
    if not set(listed.families).isdisjoint(genotyped.ids) and len(set(listed.families)) > 1:
        return f"Give one ID a line, or FID and then IID. {without}"
    if settings.remove_may_match_nobody:
        return ""
    return (
        "If the list is right, as when those who withdrew have left the genotypes already, set "
        "samples.remove_may_match_nobody: true."
    )
