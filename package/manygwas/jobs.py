"""What surrounds each rule's work: its log, its stamp, and turning a failure into one message."""

import logging
import os
import shutil
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from manygwas.allocator import reuse_freed_memory
from manygwas.config import Config
from manygwas.errors import AccuracyError, InputError
from manygwas.layout import Layout

FAILURE_MARK = "ERROR: "
logger = logging.getLogger("manygwas")


@contextmanager
def job(snakemake: Any) -> Iterator[tuple[Layout, Config]]:
    """Wrap the body of a rule's script."""
    config, log = Config.model_validate(snakemake.config), Path(snakemake.log[0])
    layout = Layout(Path(config.output))
    reuse_freed_memory()
    logger.setLevel(logging.INFO)
    with log.open("w", encoding="utf-8", buffering=1) as stream:
        for target, prefix in ((stream, "%(asctime)s"), (sys.stderr, f"[{log.stem}]")):
            handler = logging.StreamHandler(target)
            handler.setFormatter(logging.Formatter(f"{prefix} %(message)s"))
            logger.addHandler(handler)
        try:
            stamp = snakemake.output.get("stamp")
            if stamp:
                _clear_stage(Path(snakemake.output[0]).parent, Path(stamp))
            if not stamp:  # the store is about to change, so the folder stops being a result
                for path in layout.results:
                    path.unlink(missing_ok=True)
            yield layout, config
            if stamp:
                Path(stamp).touch()
        except (InputError, AccuracyError) as error:
            message = str(error)
        except Exception as error:
            traceback.print_exc(file=stream)
            message = f"{log.stem} failed: {type(error).__name__}: {error}. See {log}."
        else:
            return
        print(FAILURE_MARK + " ".join(message.split("\n")), file=stream)
    sys.stderr.flush()
    os._exit(1)  # at once: threads may still be blocked in a reader


def failures(layout: Layout, since: float) -> list[str]:
    """The distinct messages of the jobs that have failed since then."""
    messages = []
    for log in sorted(layout.logs.rglob("*.log")):
        if log.stat().st_mtime >= since - 1:
            lines = log.read_text(encoding="utf-8", errors="replace").split("\n")
            messages += [
                line[len(FAILURE_MARK) :] for line in lines if line.startswith(FAILURE_MARK)
            ]
    return list(dict.fromkeys(messages))


def _clear_stage(folder: Path, stamp: Path) -> None:
    for old in stamp.parent.glob(f"{stamp.stem}.*"):
        old.unlink()
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True, exist_ok=True)
