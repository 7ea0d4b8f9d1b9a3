"""The cohorts that a run scans: each sample list less its relatives, and its males for Y."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from manygwas.cohort.aligned import AlignedSamples, read_lists
from manygwas.config import Config
from manygwas.files import read_json
from manygwas.genotypes.index import read_index
from manygwas.layout import Layout
from manygwas.mixed.sources import Sources


@dataclass(frozen=True)
class Cohort:
    samples: AlignedSamples
    report: dict[str, Any]  # accounts for every genotyped sample
    chromosomes: list[tuple[int, str]]  # with the number of the file that holds each


def find_cohorts(layout: Layout, config: Config) -> list[Cohort]:
    aligned, lists = read_json(layout.aligned), read_lists(layout)
    cohorts: dict[tuple[bool, int], Cohort] = {}
    drop = read_json(layout.relatives)["drop"] if config.samples.unrelated else []
    sources = Sources.of(layout, config) if config.is_mixed else None
    for file in read_index(layout):
        number = aligned["list_of_file"][file.number]
        samples, report = lists[number], aligned["lists"][number]
        for chrom in file.chromosomes:
            males_only = chrom == "Y" and bool((samples.sexes == "female").any())
            if (males_only, number) not in cohorts:
                related = _among(samples, drop)
                female = (samples.sexes == "female") & ~related & males_only
                dropped = report["dropped"] | {"related": int(related.sum())}
                dropped |= {"female_on_y": int(female.sum())} if males_only else {}
                wanted = ~related & ~female
                if sources:
                    held = sources.hold(samples)
                    dropped["not_in_relationship_matrix"] = int((wanted & ~held).sum())
                    wanted &= held
                kept = samples.where(wanted)
                cohorts[males_only, number] = Cohort(kept, report | {"dropped": dropped}, [])
            cohorts[males_only, number].chromosomes.append((file.number, chrom))
    return [cohorts[key] for key in sorted(cohorts) if len(cohorts[key].samples.ids)]


def _among(samples: AlignedSamples, keys: list[list[str]]) -> np.ndarray:
    """By IID, with the FID too where an IID repeats: FIDs may differ from file to file."""
    if len(set(samples.ids.tolist())) == len(samples.ids):
        return np.isin(samples.ids, np.array([name for _, name in keys], str))
    wanted = set(map(tuple, keys))
    return np.array([key in wanted for key in samples.keys], bool)
