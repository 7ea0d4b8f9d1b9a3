"""The null models that a run needs, and what each panel's take. Free of torch."""

from collections.abc import Iterator

import numpy as np

from manygwas.analyses.prepare.records import CohortRecord, Matrix
from manygwas.analyses.prepare.steps import MAX_DENSE_SAMPLES, RELATIONSHIP
from manygwas.analyses.prepare.stored_matrix import StoredRelationship
from manygwas.analyses.scan.plan import NullTask
from manygwas.compute.gpu_needs import GpuNeeds
from manygwas.steps.tasks import Cost, Task
from manygwas.system.files import digest_of, file_digest

EXACT_TRACE_SAMPLES = 512
# Products with K that a trait needs for each chromosome, and cautious operations a second.
PRODUCTS, CORE_SPEED, GPU_SPEED = 40, 4e10, 2.5e13
PASS_OPERATIONS = 1e9  # what starting a streamed product costs, about
PLAIN_SECONDS = 1e-6  # for each value of a trait, in a fit without K


def probe_count(samples: int) -> int:
    """The error in h2 falls with samples x probes. A tiny cohort gets a probe for each sample."""
    return samples if samples <= EXACT_TRACE_SAMPLES else max(10, 120_000 // samples)


def solved_together(samples: int, streamed_variants: int) -> int:
    return int(np.clip(2**25 // max(samples, streamed_variants), 16, 2048))


def holds_dense(about: Matrix, samples: int, traits: int) -> bool:
    dense, streamed = _operations(about, samples, traits)
    return (
        about.exact or about.kind == "given" or (samples <= MAX_DENSE_SAMPLES and dense < streamed)
    )


def _operations(about: Matrix, samples: int, traits: int) -> tuple[float, float]:
    """To fit a panel with K dense, and with K streamed, where reading costs about 6 vectors."""
    vectors, variants = traits * (len(about.fitted) + 4), about.variants
    dense = 2 * samples**2 * (PRODUCTS * vectors + variants)
    return dense, PRODUCTS * (samples * variants * (vectors + 6) + PASS_OPERATIONS)


def further_fit(stored: StoredRelationship, about: Matrix) -> list[str]:
    """Beside the chromosomes that are left out, X takes a fit with the whole K. This is what that
    fit adds to the keys of its own shards and of the null models, so that the others stand."""
    if not about.fitted or -1 not in about.fits.values():
        return []
    return ["exact" if about.exact else file_digest(stored.markers(-1))]


def null_tasks(number: int, cohort: CohortRecord, about: Matrix | None) -> Iterator[Task]:
    """One for each of a cohort's panels that has a model. Their keys hold nothing of the scan's
    settings, so that a new filter refits no model, and nothing of a `further_fit`."""
    samples, fits = cohort.samples, set(about.fits.values()) if about else {-1}
    usual = sorted(about.fitted if about and about.fitted else fits)
    for place, panel in cohort.panels.items():
        if panel.kind == "least-squares":
            continue
        traits, operations, is_binary = panel.traits, 0.0, panel.kind == "binary"
        size = 8 * samples * traits * (30 if is_binary else 12)
        if about:
            dense, variants = holds_dense(about, samples, traits), about.variants
            width = solved_together(samples, 0 if dense else variants)
            size += samples * (variants // 4 + 8 * 16 * width)
            size += 12 * samples**2 if dense else (72 * width + 8 * traits + 1024) * variants
            own = traits if is_binary else panel.patterns
            load = (traits + own * probe_count(samples) // 8) * (1 + is_binary)
            operations = _operations(about, samples, load)[not dense]
        plain, mem_mb = PLAIN_SECONDS * samples * traits * len(fits), size // 2**20
        gpu = GpuNeeds(base_mb=mem_mb, device_seconds=operations / GPU_SPEED, host_seconds=plain)
        disk = 8 * samples * traits * len(fits) * (1 + is_binary)
        cost = Cost(plain + operations / (4 * CORE_SPEED), mem_mb, disk, gpu)
        name = f"cohort{number + 1}-{place + 1:04d}"
        key = digest_of([panel.key, usual, about and [about.digest, RELATIONSHIP.version]])
        yield Task(name, key, NullTask(name, number, place, panel.kind), cost)
