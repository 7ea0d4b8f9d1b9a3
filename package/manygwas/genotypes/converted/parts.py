"""Converting a file a part at a time, so that a killed job loses only the part that it was at."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing
from copy import deepcopy
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from manygwas.genotypes.converted.folder import Conversion, Folder, Part
from manygwas.genotypes.converted.writer import Writer
from manygwas.system.files import digest_of, file_digest, write_json

logger = logging.getLogger(__name__)

# A part takes some minutes. Each record costs about as much as a thousand calls more.
PART_CALLS, RECORD_CALLS = 2**32, 2**10
Records = Iterator[tuple[int, bytes]]  # each with its place in the file


class Parts:
    """Where a copy is written. A job's own kind also finds what an earlier job has made."""

    def __init__(self, folder: Path) -> None:
        self.folder = Folder(folder)

    def finished(self, number: int) -> Part | None:
        return None

    def make(self, number: int, work: Callable[[Folder], Part]) -> Part:
        return work(self.folder)

    def arrays(self, number: int) -> Path:
        return self.folder.arrays(number)


class Converter(ABC):
    # All that a record may learn from earlier ones must be in these, which a part saves.
    part: Part
    counts: np.ndarray  # (2, samples)

    def __init__(self, path: Path, samples: int, parts: Parts, start: Part) -> None:
        self.path, self.samples, self.parts, self.start = path, samples, parts, start

    @abstractmethod
    def records(self, after: Part) -> Generator[bytes, None, None]: ...

    @abstractmethod
    def write(self, records: Records, writer: Writer) -> None: ...

    @abstractmethod
    def require_sense(self) -> None:
        """Check what only the whole file shows."""

    def can_use(self, part: Part) -> bool:
        return True

    def run(self) -> Conversion:
        made, records = [self.start], None
        with ExitStack() as stack:
            while not (last := made[-1]).is_last:
                part = self.parts.finished(number := len(made) - 1)
                if part and part.follows == digest_of(last) and self.can_use(part):
                    records = None
                else:
                    if not records and number:
                        logger.info(f"{self.path}: {last.variants:,} variants are already done")
                    records = records or stack.enter_context(closing(self.records(last)))
                    part = self.parts.make(number, partial(self._write_part, number, last, records))
                made.append(part)
        self._restore(last, len(made) - 1)
        self.require_sense()
        return self._finish(made[1:])

    def _restore(self, last: Part, parts: int) -> None:
        self.part, self.counts = deepcopy(last), np.zeros((2, self.samples), np.int32)
        if parts:
            with np.load(self.parts.arrays(parts - 1)) as saved:
                self.counts = saved["counts"]

    def _write_part(self, number: int, last: Part, records: Iterator[bytes], out: Folder) -> Part:
        self._restore(last, number)
        part, height = self.part, max(1, PART_CALLS // (self.samples + RECORD_CALLS))

        def counted() -> Records:
            for record in islice(records, height):
                part.place += 1
                part.offset += len(record)
                yield part.place, record

        with Writer(out, number, self.samples, last.variants) as writer:
            self.write(counted(), writer)
            writer.finish(self.counts)
        part.follows, part.is_last = digest_of(last), part.place < last.place + height
        part.variants = writer.variants
        part.digests = [file_digest(out.genotypes(number)), file_digest(out.variants(number))]
        return part

    def _finish(self, made: list[Part]) -> Conversion:
        folder, last, digests = self.parts.folder, made[-1], [part.digests[0] for part in made]
        folder.root.mkdir(parents=True, exist_ok=True)
        if (ploidy := self._joined("ploidy", len(made))).any():
            folder.ploidy.write_bytes((self.counts[0] > 0).tobytes() + ploidy.tobytes())
            digests.append(file_digest(folder.ploidy))
        if has_quality := not np.isnan(quality := self._joined("quality", len(made))).all():
            quality.tofile(folder.quality)
            digests.append(file_digest(folder.quality))
        found = Conversion(
            digest_of([*digests, *(part.digests[1] for part in made)]),
            *(self.samples, last.variants, has_quality, dict(last.skipped)),
            filters=[name for name, _ in last.filters.most_common(10)],
            starts=[0, *(part.variants for part in made[:-1])],
        )
        write_json(folder.about, found)
        return found

    def _joined(self, name: str, parts: int) -> np.ndarray:
        pieces = []
        for number in range(parts):
            with np.load(self.parts.arrays(number)) as saved:
                pieces.append(saved[name])
        return np.concatenate(pieces)
