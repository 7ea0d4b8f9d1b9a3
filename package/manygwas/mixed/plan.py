"""The blocks of null models that a run needs, and what each takes. Free of torch."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from manygwas.files import digest_of
from manygwas.scan.plan import NullBlock

MAX_DENSE_SAMPLES = 30_000  # two such matrices take 7.2 GB
EXACT_TRACE_SAMPLES = 512
# Products with K that a trait needs for each chromosome, and cautious operations a second.
PRODUCTS, CORE_SPEED, GPU_SPEED = 40, 4e10, 4e12


def probe_count(samples: int) -> int:
    """The error in h2 falls with samples x probes. A tiny cohort gets a probe for each sample."""
    return samples if samples <= EXACT_TRACE_SAMPLES else max(10, 120_000 // samples)


def solved_together(samples: int, streamed_variants: int) -> int:
    return int(np.clip(2**25 // max(samples, streamed_variants // 4), 16, 2048))


def holds_dense(about: dict[str, Any], samples: int, traits: int) -> bool:
    dense, streamed = _operations(about, samples, traits)
    return about["exact"] or (samples <= MAX_DENSE_SAMPLES and dense < streamed)


def _operations(about: dict[str, Any], samples: int, traits: int) -> tuple[float, float]:
    """To fit a block with K dense, and with K streamed, where decoding costs about 24 vectors."""
    vectors, variants = traits * (len(about["left_out"]) + 4), about["variants"]
    dense = 2 * samples**2 * (PRODUCTS * vectors + variants)
    return dense, 4 * samples * variants * PRODUCTS * (vectors + 24)


def _minutes(seconds: float) -> int:
    return 20 + math.ceil(4 * seconds / 60)


def null_blocks(
    number: int, cohort: dict[str, Any], about: dict[str, Any] | None, key: Any
) -> Iterator[NullBlock]:
    """One for each of a cohort's panels that has a model. `about` describes the cohort's K."""
    samples = cohort["samples"]
    fits = about["fits"] if about else {chrom: -1 for _, chrom in cohort["chromosomes"]}
    for place, panel in enumerate(cohort["panels"]):
        if panel["kind"] == "least-squares":
            continue
        traits, operations = panel["traits"], 0.0
        size = 8 * samples * traits * (30 if panel["kind"] == "binary" else 12)
        if about:
            dense, variants = holds_dense(about, samples, traits), about["variants"]
            width = solved_together(samples, 0 if dense else variants)
            size += samples * (variants // 4 + 8 * 16 * width)
            size += 12 * samples**2 if dense else 4 * width * variants
            own = traits if panel["kind"] == "binary" else panel["patterns"]
            load = (traits + own * probe_count(samples) // 8) * (1 + (panel["kind"] == "binary"))
            operations = _operations(about, samples, load)[not dense]
        yield NullBlock(
            name=f"cohort{number + 1}-{place + 1:04d}",
            key=digest_of([key, cohort["key"], place, fits, about and about["digest"]]),
            cohort=number,
            panel=place,
            kind=panel["kind"],
            fits=fits,
            mem_mb=3000 + size // 2**20,
            minutes=_minutes(operations / (4 * CORE_SPEED)),
            gpu_minutes=_minutes(operations / GPU_SPEED),
            disk_bytes=8
            * samples
            * traits
            * len(set(fits.values()))
            * (1 + (panel["kind"] == "binary")),
        )
