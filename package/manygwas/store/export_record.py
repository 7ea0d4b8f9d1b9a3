"""Which files of an export's folder were written by an export, and so may be replaced."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from manygwas.errors import InputError, a_few
from manygwas.system.files import file_digest

RECORD = ".manygwas-export"


class ExportRecord:
    """A line for each file ever written, with its digest. Lines are only added."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / RECORD
        text = self.path.read_text(errors="replace") if self.path.exists() else ""
        self._lines = set(text.splitlines())

    @property
    def names(self) -> set[str]:
        return {line.partition(" ")[2] for line in self._lines}

    def require_own(self, paths: Iterable[Path]) -> None:
        present = [path for path in paths if path.exists() or path.is_symlink()]
        others = [path for path in present if not path.is_file() or _line(path) not in self._lines]
        if not others:
            return
        first, rest = others[0], [path.name for path in others[1:]]
        why = (
            "was changed since its export"
            if first.name in self.names
            else "is on no export's record"
        )
        raise InputError(
            f"This export would replace {first}, which {why}"
            + f", and {len(rest):,} more such file(s) ({a_few(rest)})" * bool(rest)
            + ". Nothing was written. Give --output another folder, or move such files away."
        )

    @contextmanager
    def writing(self, path: Path) -> Iterator[Path]:
        """A file is on record before it has its name, so an interrupted export can be repeated."""
        with tempfile.TemporaryDirectory(prefix=f"{RECORD}.", dir=path.parent) as scratch:
            yield (private := Path(scratch) / path.name)
            if (line := _line(private)) not in self._lines:
                self._lines.add(line)
                with self.path.open("a") as stream:
                    stream.write(line + "\n")
            private.replace(path)


def _line(path: Path) -> str:
    return f"{file_digest(path)} {path.name}"
