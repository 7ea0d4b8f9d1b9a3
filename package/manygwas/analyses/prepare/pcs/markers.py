"""The variants that give the genotypes' components: common, well called and pruned for LD."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import IO

import numpy as np
import pandas as pd

from manygwas.analyses.prepare.steps import PC_VARIANTS
from manygwas.cohort import thinning
from manygwas.cohort.pruning import unlinked_variants
from manygwas.genotypes.index import IndexedFile
from manygwas.genotypes.packed import pack
from manygwas.system.threads import prefetched

# Files with the same samples, and everyone's place in them or -1.
FileGroups = Sequence[tuple[list[IndexedFile], np.ndarray]]

MIN_MAFS, MIN_COPIES, MAX_MISSING = (0.01, 0.05), 20, 0.1
LD_SAMPLES, LD_REACH = 1024, 512  # the second is about 12 Mb of a human genome
STEPS = 63  # of a code in one copy, so that a centred call fits a byte


@dataclass(frozen=True)
class Candidates:
    calls: np.ndarray  # (variants, bytes) as in a .bed, in a file and in the order they were read
    variants: pd.DataFrame  # chrom, pos, id and frequency, in order. Its index is of those rows.
    some: np.ndarray  # (variants, a few fitted samples): centred codes, which show LD
    call_rates: np.ndarray  # by sample

    @staticmethod
    def read(groups: FileGroups, fitted: np.ndarray, spill: IO[bytes]) -> "Candidates | None":
        """Frequencies are those of the `fitted` samples. None if no variant will do."""
        members, called = np.flatnonzero(fitted), np.zeros(len(fitted), int)
        few = members[np.linspace(0, len(members) - 1, min(LD_SAMPLES, len(members))).astype(int)]
        min_maf = float(np.clip(MIN_COPIES / (2 * len(members)), *MIN_MAFS))
        tables, codes = [], []
        for run, calls in prefetched(_runs(groups, min_maf)):
            is_common, frequency = thinning.frequencies(calls, min_maf, 1, fitted)
            if not is_common.all():
                run = run.filter(is_common)
                calls, frequency = calls[is_common], frequency[is_common]
            spill.write(pack(calls).tobytes())
            called += (calls >= 0).sum(axis=0, dtype=np.int32)
            own = calls.take(few, axis=1)
            centred = STEPS * own - np.rint(2 * STEPS * frequency).astype(np.int8)[:, None]
            codes.append(centred * (own >= 0))
            tables.append(
                run.select(["chrom", "pos", "id"]).to_pandas().assign(frequency=frequency)
            )
        if not called.any():
            return None
        spill.flush()
        variants = pd.concat(tables, ignore_index=True).sort_values(["chrom", "pos", "id"])
        packed = np.memmap(spill, np.uint8, "r").reshape(len(variants), -1)
        return Candidates(packed, variants, np.vstack(codes), called / len(variants))

    def pruned(self, variants: pd.DataFrame) -> pd.DataFrame:
        """Of some of its variants."""
        rows = [own.index.to_numpy() for _, own in variants.groupby("chrom")]
        kept = [own[unlinked_variants(self.some[own].T, LD_REACH)] for own in rows]
        return variants.loc[np.hstack(kept)] if kept else variants


def _runs(groups: FileGroups, min_maf: float) -> Iterator[tuple[thinning.Run, np.ndarray]]:
    """Calls (variants, everyone). They are missing for a sample that a file lacks."""
    autosomes = [thinning.autosomes_of(files) for files, _ in groups]
    total = sum(map(thinning.count_variants, autosomes))
    encode = thinning.common_calls(min_maf, MAX_MISSING)
    for files, (_, places) in zip(autosomes, groups, strict=True):
        positions = np.unique(places[places >= 0])
        wanted = PC_VARIANTS * thinning.count_variants(files) // max(1, total)
        if not (wanted and len(positions)):
            continue
        for run, calls in thinning.thinned_runs(files, positions, wanted, encode, ["id"]):
            yield run, thinning.in_places(calls, positions, places)
