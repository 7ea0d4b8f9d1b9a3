"""The usual BGEN variant, of layout 2 with two alleles and 8-bit probabilities, as integers.

Each step takes a run of variants. bgen.c does the same as the NumPy here, without Python's lock.
"""

import struct
import zlib
from dataclasses import replace
from enum import IntEnum
from itertools import accumulate

import numpy as np
import pyarrow as pa
from numpy.lib.stride_tricks import sliding_window_view

from manygwas.genotypes.bgen_layout import NO_COMPRESSION, ZLIB, ZSTD, BgenFile
from manygwas.genotypes.haploids import Haploids
from manygwas.genotypes.libdeflate import new_inflater
from manygwas.genotypes.source import Allocator, Block
from manygwas.genotypes.subset import copy_steps
from manygwas.kernels.compiled.library import Library, checked

UNIT = 255
# A block's bytes: 8 of header, each sample's ploidy, 2 more of header, then the probabilities.
HEADER, PLOIDY_START, PLOIDY_BITS, MISSING_BIT = 10, 8, 0x3F, 0x80
# Of a run, once expanded. Python holds its lock for about 60 µs a run, whatever its length.
RUN_BYTES = 2**23


class Outcome(IntEnum):
    DIPLOID, HAS_HAPLOIDS, UNUSUAL, WRONG_LENGTH, ABOVE_ONE = range(5)


PROBLEMS = {
    Outcome.WRONG_LENGTH: "its genotypes do not fit its samples and alleles",
    Outcome.ABOVE_ONE: "its probabilities sum to more than 1",
}


class UsualReader:
    def __init__(
        self, file: BgenFile, positions: np.ndarray, marks_haploids: bool, code: Library | None
    ) -> None:
        self.file, self.positions, self.marks_haploids = file, positions, marks_haploids
        self._library, self._zstd = code, pa.Codec("zstd")
        self._inflater = new_inflater() if file.compression == ZLIB else None
        self._steps = copy_steps(positions, file.samples)
        self._largest = HEADER + 3 * file.samples
        self._height = max(1, RUN_BYTES // max(self._largest, 2**10))
        self._room = self._largest * 9 // 8 + 2**8  # compression can make a block longer
        self._stored = np.empty(self._height * self._room, np.uint8)
        self._expanded = np.empty(
            self._height * self._largest * (file.compression == ZLIB), np.uint8
        )
        self._sizes = np.empty((self._height, 2), np.int64)  # as stored, and expanded
        self._outcomes = np.empty(self._height, np.uint8)

    def read(self, records: np.ndarray, allocate: Allocator) -> Block | None:
        """None if any of the variants is not usual."""
        if self.file.layout != 2:
            return None
        file, positions, records = self.file, self.positions, records.astype(np.int64)
        block = Block.empty(len(records), len(positions), UNIT, allocate)
        haploids = Haploids(len(records), positions, self.marks_haploids)
        for top in range(0, len(records), self._height):
            starts = records[top : top + self._height]
            if not self._gather(starts):
                return None
            sizes = self._sizes[: len(starts)]
            data = self._expand(starts, sizes)
            outcome = self._decode(data, sizes, block.padded[top : top + len(starts)])
            if outcome == Outcome.UNUSUAL:
                return None
            if outcome != Outcome.DIPLOID:
                rows = np.flatnonzero(self._outcomes[: len(starts)] == outcome)
                if outcome in PROBLEMS:
                    raise file.undecodable(int(starts[rows[0]]), PROBLEMS[outcome])
                places = sizes[:, 1].cumsum() - sizes[:, 1] + PLOIDY_START
                ploidy = sliding_window_view(data, file.samples)[places[rows]]
                haploids.mark(top + rows, ploidy & PLOIDY_BITS == 1)
        return replace(block, haploid=haploids.marks())

    def _gather(self, starts: np.ndarray) -> bool:
        """Read the blocks end to end, as they are stored, and say whether all may be usual."""
        file, filled = self.file, 0
        if self._library:
            source = file.stream.fileno(), starts, len(starts), file.samples, bool(file.compression)
            target = self._stored, self._room, self._sizes
            done = self._library.call("gather_bgen", *source, *target)
            return checked(done, file.path) == len(starts)
        for row, start in enumerate(starts.tolist()):
            record = file.record(start)
            data = file.genotypes(record)
            expanded = int.from_bytes(data[:4], "little") if file.compression else len(data)
            stored = np.frombuffer(data, np.uint8)[4 if file.compression else 0 :]
            fits = HEADER + file.samples <= expanded <= self._largest
            if len(record.alleles) != 2 or not fits or not 0 < len(stored) <= self._room:
                return False
            self._stored[filled : (filled := filled + len(stored))] = stored
            self._sizes[row] = len(stored), expanded
        return True

    def _expand(self, starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """A run at once if that works. One block at a time also finds which is damaged."""
        if self.file.compression == NO_COMPRESSION:
            return self._stored
        if self.file.compression == ZSTD:  # frames that lie end to end expand as one
            stored, expanded = sizes.sum(axis=0).tolist()
            if (data := self._expand_one(self._stored[:stored], expanded)) is not None:
                return data
        elif self._library and self._inflater:
            source = self._inflater.function, self._inflater.state, self._stored, sizes, len(sizes)
            if self._library.call("inflate_each", *source, self._expanded) == len(sizes):
                return self._expanded
        blocks, end = [], 0
        for start, (stored, expanded) in zip(starts.tolist(), sizes.tolist(), strict=True):
            block = self._expand_one(self._stored[end : (end := end + stored)], expanded)
            if block is None:
                raise self.file.undecodable(start, "it does not decompress to its stated length")
            blocks.append(block)
        return np.concatenate(blocks)

    def _expand_one(self, stored: np.ndarray, expanded: int) -> np.ndarray | None:
        if self._inflater:
            block = np.empty(expanded, np.uint8)
            return block if self._inflater.inflate(stored, block) else None
        try:
            if self.file.compression == ZSTD:
                return np.frombuffer(self._zstd.decompress(stored.data, expanded), np.uint8)
            stream = zlib.decompressobj()
            data = stream.decompress(stored.data, expanded + 1)
        except (OSError, zlib.error):
            return None
        return np.frombuffer(data, np.uint8) if stream.eof and len(data) == expanded else None

    def _decode(self, data: np.ndarray, sizes: np.ndarray, rows: np.ndarray) -> Outcome:
        """Fill in the rows and their outcomes, and give the highest of those."""
        samples, positions = self.file.samples, self.positions
        if self._library:
            source = data, sizes, len(sizes), samples, self._steps, len(positions)
            highest = self._library.call(
                "decode_bgen", *source, rows, rows.shape[1], self._outcomes
            )
            return Outcome(checked(highest, self.file.path))
        every = np.empty(samples, np.int16)
        blocks = np.split(data, list(accumulate(sizes[:, 1].tolist())))
        for number, (block, row) in enumerate(zip(blocks, rows, strict=False)):
            codes = row[:samples] if self._steps is None else every
            self._outcomes[number] = _decode_one(block, codes)
            if codes is every:
                every.take(positions, out=row[: len(positions)], mode="clip")
        return Outcome(self._outcomes[: len(rows)].max())


def _decode_one(block: np.ndarray, codes: np.ndarray) -> Outcome:
    """Copies of the second allele in every sample, times UNIT, or -1 if missing."""
    samples, alleles, least, most = struct.unpack_from("<IHBB", block.data)
    if (samples, alleles) != (len(codes), 2):
        return Outcome.WRONG_LENGTH
    marks, stored = block[PLOIDY_START:][:samples], block[HEADER + samples :]
    phased, depth = block[PLOIDY_START + samples :][:2].tolist()
    if depth != 8 or phased > 1 or most > 2:
        return Outcome.UNUSUAL
    if least == most == 2:
        if len(stored) != 2 * samples:
            return Outcome.WRONG_LENGTH
        missing = marks != 2
        if (marks[missing] < MISSING_BIT).any():
            return Outcome.UNUSUAL
        # P(no copy) and P(one copy), or if phased each haplotype's P(no copy).
        pairs = stored.view("<u2")
        first = pairs & 0xFF
        total = pair_total = first + (pairs >> 8)
    else:
        ploidy = marks & PLOIDY_BITS
        ends = ploidy.cumsum(dtype=np.intp) + HEADER + samples  # a byte for each chromosome
        if ploidy.max() > 2 or ends[-1] != len(block):
            return Outcome.UNUSUAL if ploidy.max() > 2 else Outcome.WRONG_LENGTH
        missing, diploid = (marks >= MISSING_BIT) | (ploidy == 0), ploidy == 2
        first, last = block[ends - 2] * diploid, block[ends - 1].astype(np.uint16)
        total = first + last + last * ~diploid  # a haploid sample counts 0 or 2
        pair_total = total * diploid
    pair_total[missing] = 0
    # Some writers round each probability on its own. The libraries decide about those files.
    if not phased and (largest := pair_total.max()) > UNIT:
        return Outcome.UNUSUAL if largest == UNIT + 1 else Outcome.ABOVE_ONE
    np.subtract(2 * UNIT, total if phased else total + first, out=codes, casting="unsafe")
    codes[missing] = -1
    return Outcome.DIPLOID if len(stored) == 2 * samples else Outcome.HAS_HAPLOIDS
