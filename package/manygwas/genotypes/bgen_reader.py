"""The genotypes of a BGEN file: usual variants directly, and any others through a library.

The compiled decoder runs in the caller's thread. NumPy and the bgen package hold Python's lock too
much for threads to scale, so they run in a process, which starts only if it is needed.
"""

from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from manygwas.genotypes.bgen_decoders import LibraryReader
from manygwas.genotypes.bgen_layout import BgenFile
from manygwas.genotypes.bgen_usual import UsualReader
from manygwas.genotypes.isolated import IsolatedReader
from manygwas.genotypes.source import Allocator, Block
from manygwas.kernels.compiled import library


@dataclass(frozen=True)
class Wanted:
    path: Path
    package: str  # `genotypes.reader`
    positions: np.ndarray
    marks_haploids: bool

    def usual_reader(self, file: BgenFile, code: library.Library | None) -> UsualReader | None:
        """Whoever asks for bgen-reader gets it for every variant."""
        if self.package != "bgen" or file.layout != 2:
            return None
        return UsualReader(file, self.positions, self.marks_haploids, code)


class BgenReader:
    def __init__(self, wanted: Wanted, allocate: Allocator) -> None:
        self.wanted, self.allocate, code = wanted, allocate, library.for_decoding()
        with ExitStack() as stack:
            file = BgenFile(wanted.path, stack.enter_context(wanted.path.open("rb")))
            self._usual = code and wanted.usual_reader(file, code)
            self._open = stack.pop_all()

    def read(self, records: np.ndarray, alleles: np.ndarray) -> Block:
        block = self._usual.read(records, self.allocate) if self._usual else None
        return self._isolated.read(records, alleles) if block is None else block

    def close(self) -> None:
        self._open.close()

    @cached_property
    def _isolated(self) -> IsolatedReader:
        arguments = self.wanted, self._usual is None
        reader = IsolatedReader(self.wanted.path, _InProcess, arguments, self.allocate)
        return self._open.enter_context(closing(reader))


class _InProcess:
    """Its file closes when its process ends."""

    def __init__(self, wanted: Wanted, try_usual: bool) -> None:
        self.wanted, self.file = wanted, BgenFile(wanted.path, wanted.path.open("rb"))
        self._usual = wanted.usual_reader(self.file, None) if try_usual else None

    def read(self, records: np.ndarray, alleles: np.ndarray, allocate: Allocator) -> Block:
        block = self._usual.read(records, allocate) if self._usual else None
        return self._others.read(records, alleles, allocate) if block is None else block

    @cached_property
    def _others(self) -> LibraryReader:
        wanted = self.wanted
        return LibraryReader(self.file, wanted.package, wanted.positions, wanted.marks_haploids)
