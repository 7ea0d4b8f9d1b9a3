"""Writing a relationship matrix for other programs, and for `mixed.kinship` in a later run."""

from pathlib import Path

import numpy as np

from manygwas.cohort.aligned import AlignedSamples
from manygwas.cohort.sparse_matrix import SparseMatrix, as_pairs
from manygwas.tables.ids import SampleIds


def write_dense(
    stem: Path, form: str, matrix: np.ndarray, samples: AlignedSamples, variants: int
) -> None:
    stem.parent.mkdir(parents=True, exist_ok=True)
    listed = AlignedSamples.union([samples])
    if form == "gemma":
        np.savetxt(stem.with_suffix(".txt"), matrix, "%.9g", "\t")
        return write_ids(stem.with_suffix(".txt.id"), listed)
    paths = stem.with_suffix(".grm.bin"), stem.with_suffix(".grm.N.bin")
    with paths[0].open("wb") as values, paths[1].open("wb") as counts:
        for size, row in enumerate(matrix, 1):
            values.write(row[:size].astype("<f4").data)
            counts.write(np.full(size, variants, "<f4").data)
    write_ids(stem.with_suffix(".grm.id"), listed)


def write_sparse(stem: Path, matrix: SparseMatrix, samples: SampleIds) -> None:
    """As GCTA's .grm.sp: the lower triangle, with rows and columns counted from 0."""
    everyone = np.arange(len(matrix.diagonal))
    cells = np.hstack([matrix.pairs, as_pairs(everyone, everyone, matrix.diagonal)])
    cells = np.sort(cells, order=["second", "first"])[["second", "first", "value"]]
    stem.with_suffix(".grm.sp").write_text(
        "".join("{}\t{}\t{!r}\n".format(*cell) for cell in cells.tolist())
    )
    write_ids(stem.with_suffix(".grm.id"), samples)


def write_ids(path: Path, samples: SampleIds) -> None:
    pairs = zip(samples.families, samples.ids, strict=True)
    path.write_text("".join(f"{family or 0}\t{name}\n" for family, name in pairs), "utf-8")
