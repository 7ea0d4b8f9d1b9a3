"""`manygwas query`: the tests of some variants and regions, across traits."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from manygwas.errors import InputError, a_few
from manygwas.store.reader import open_results
from manygwas.tables.ids import read_words
from manygwas.tables.regions import RegionTable

logger = logging.getLogger(__name__)

# The chromosome takes all up to the last colon, since names of HLA contigs hold colons.
REGION = re.compile(r"(.+):\s*([0-9][0-9,]{0,23})\s*-\s*([0-9][0-9,]{0,23})")
LAST_POSITION = 2**63 - 1


def query_results(
    folder: Path,
    variants: Sequence[str],
    regions: Sequence[str],
    variant_files: Sequence[Path],
    region_files: Sequence[Path],
    traits: Sequence[str],
    outdated: bool = False,
) -> pa.Table:
    """Each test once, by variant and then by trait."""
    results = open_results(folder, outdated)
    lists = {path: read_words(path) for path in variant_files}
    ids = [*variants, *(word for words in lists.values() for word in words)]
    spans = [parse_region(text) for text in regions]
    for path in region_files:
        spans += [(one.chrom, one.start, one.end) for one in RegionTable(path).regions()]
    found, unknown = results._chosen(ids, spans, results._matching(traits) or None)
    if typed := [name for name in variants if name in unknown]:
        raise InputError(f"No variant of this run is named {a_few(typed)}. Check the ID.")
    for path, words in lists.items():
        # Another study's list will have some variants that this run lacks.
        absent = [word for word in words if word in unknown]
        if len(absent) == len(words):
            raise InputError(f"No ID in {path} names a variant of this run. Check the list.")
        if absent:
            logger.warning(
                f"Warning: this run has no variant for {len(absent):,} of the {len(words):,} IDs "
                f"in {path}: {a_few(absent)}."
            )
    if results.run["config"]["scan"].get("store") == "hits":
        logger.info("This run has scan.store: hits, so only its hits are shown.")
    elif not len(found):
        logger.info("The run has no test of these traits there.")
    return found


def parse_region(text: str) -> tuple[str, int, int]:
    match = REGION.fullmatch(text.strip())
    if not match:
        raise InputError(f"'{text}' is not a region. Write CHR:A-B, as in 2:1,000,000-1,500,000.")
    start, end = (int(number.replace(",", "")) for number in match.group(2, 3))
    if start > end:
        raise InputError(f"The region '{text}' ends before it starts. Put the lower end first.")
    return match[1].strip(), min(start, LAST_POSITION), min(end, LAST_POSITION)
