"""What surrounds each rule's work: its log, its stamp, and turning a failure into one message."""

import errno
import faulthandler
import gc
import logging
import os
import shutil
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TextIO

from manygwas.allocator import reuse_freed_memory
from manygwas.config import Config
from manygwas.errors import AccuracyError, InputError
from manygwas.files import unfinished_copies
from manygwas.joblogs import FAILED, FINISHED, STARTED
from manygwas.layout import Layout
from manygwas.locks import keep_fresh, this_process, try_lock
from manygwas.receipts import receipt, write_record

logger = logging.getLogger("manygwas")


@contextmanager
def job(snakemake: Any) -> Iterator[tuple[Layout, Config]]:
    """Wrap the body of a rule's script."""
    config, log = Config.model_validate(snakemake.config), Path(snakemake.log[0])
    layout, stamp = Layout(Path(config.output)), snakemake.output.get("stamp")
    reuse_freed_memory()
    gc.set_threshold(100_000)  # with `freeze` below, a fifth off importing torch and exiting
    try:
        with log.open("w", encoding="utf-8", buffering=1) as stream:
            _start_log(layout, log, stream)
            if stamp:
                with _stage(layout, Path(stamp)):
                    yield layout, config
            else:
                yield layout, config
            print(FINISHED, file=stream)
        gc.freeze()
        return
    except (InputError, AccuracyError) as error:
        message, details = str(error), ""
    except Exception as error:
        message = f"{log.stem} failed: {type(error).__name__}: {error}. See {log}."
        details = traceback.format_exc()
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            message = (
                f"The disk that holds {layout.root} is full, or your quota there is used up. Free "
                "some space and run the same command again: finished work is kept."
            )
    try:
        with log.open("a", encoding="utf-8") as stream:
            print(details + FAILED + " ".join(message.split("\n")), file=stream)
    except OSError:
        print(f"Error: {message}", file=sys.stderr, flush=True)
    os._exit(1)  # at once: threads may still be blocked in a reader


def asked_for_gpu(resources: Any) -> bool:
    """Whether the scheduler gave this job a GPU, in the words of any of the executors."""
    named = any(resources.get(key) for key in ("gpu", "gpus", "nvidia_gpu"))
    return named or "gpu" in str(resources.get("gres") or "")


def _start_log(layout: Layout, log: Path, stream: TextIO) -> None:
    print(STARTED + this_process(), file=stream)
    if slurm_job := os.environ.get("SLURM_JOB_ID"):
        print(f"Slurm job {slurm_job}", file=stream)
    keep_fresh(log)
    faulthandler.enable(stream)
    logging.raiseExceptions = False  # a full disk is reported once, by what fails to write data
    logger.setLevel(logging.INFO)
    for target, prefix in ((stream, "%(asctime)s"), (sys.stderr, f"[{log.stem}]")):
        handler = logging.StreamHandler(target)
        handler.setFormatter(logging.Formatter(f"{prefix} %(message)s"))
        if target is sys.stderr:
            handler.addFilter(partial(_is_news, layout))
        logger.addHandler(handler)


def _is_news(layout: Layout, record: logging.LogRecord) -> bool:
    """Every job's log says why a GPU went unused, but only the first job tells the terminal."""
    if not hasattr(record, "unused_gpu"):
        return True
    with suppress(OSError), layout.unused_gpu.open("x", encoding="utf-8") as note:
        print(record.getMessage(), file=note)
        return True
    return False


@contextmanager
def _stage(layout: Layout, stamp: Path) -> Iterator[None]:
    """Start a stage from nothing, and stamp it with a receipt if it succeeds."""
    stage, owned = stamp.stem, layout.owned_by(stamp.stem)
    stamp.parent.mkdir(parents=True, exist_ok=True)
    with stamp.with_name(f".{stage}.lock").open("a") as lock:
        try_lock(lock, wait=True)  # a dead run may have left this very job running
        unfinished = [file for path in (stamp, *owned) for file in unfinished_copies(path)]
        for path in [*stamp.parent.glob(f"{stage}.*"), *owned, *unfinished]:
            with suppress(FileNotFoundError):
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        if "-" in stage:
            layout.withdraw_analysis(stage.partition("-")[0])
        yield
        files = [file for path in owned for file in (path, *path.rglob("*")) if file.is_file()]
        write_record(stamp, {"files": receipt(layout.root, files)})
