"""Writing files atomically, and recognising them again."""

import hashlib
import json
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from manygwas.errors import InputError

SAMPLED_RUNS = 64
SAMPLED_BYTES = 2**16


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A private name to write to, which becomes `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    private = path.with_name(f".{uuid.uuid4().hex}.{path.name}.partial")
    try:
        yield private
        private.replace(path)
    finally:
        private.unlink(missing_ok=True)


def unfinished_copies(path: Path) -> list[Path]:
    """What killed writers of this path left behind."""
    return list(path.parent.glob(f".*.{path.name}.partial"))


def write_json(path: Path, content: Any) -> None:
    with atomic(path) as private:
        text = json.dumps(content, indent=1, ensure_ascii=False, allow_nan=False)
        private.write_text(text + "\n", encoding="utf-8")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError:
        raise InputError(f"{path} is damaged. Restore it, or run the workflow again.") from None


def digest_of(content: Any) -> str:
    """A short digest of anything JSON can hold."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]


def file_digest(path: Path) -> str:
    with path.open("rb") as stream:
        return "sha256:" + hashlib.file_digest(stream, "sha256").hexdigest()


def fingerprint(path: Path) -> list[int]:
    status = path.stat()
    return [status.st_size, status.st_mtime_ns]


def sampled_digest(path: Path) -> str:
    """For genotypes, which may be terabytes: the size and 4 MiB spread evenly over the file."""
    size = path.stat().st_size
    if size <= SAMPLED_RUNS * SAMPLED_BYTES:
        return file_digest(path)
    digest = hashlib.sha256(str(size).encode())
    with path.open("rb") as stream:
        for run in range(SAMPLED_RUNS):
            stream.seek(run * (size - SAMPLED_BYTES) // (SAMPLED_RUNS - 1))
            digest.update(stream.read(SAMPLED_BYTES))
    return "sampled-sha256:" + digest.hexdigest()
