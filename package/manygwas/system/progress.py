"""Progress of long steps, as log lines, which read as well in a file as on a terminal."""

import logging
import time

logger = logging.getLogger(__name__)

QUIET_SECONDS = 10


class Progress:
    def __init__(self, what: str, total: int) -> None:
        self.what, self.total, self.done = what, total, 0.0
        self.started = self.shown = time.monotonic()

    def advance(self, count: float) -> None:
        self.done += count
        now = time.monotonic()
        # The gaps widen, so that a step of hours does not fill its log.
        if self.done < self.total and now - self.shown > max(
            QUIET_SECONDS, (now - self.started) / 20
        ):
            self.shown = now
            left = (now - self.started) * (self.total - self.done) / max(1, self.done)
            logger.info(
                f"{self.done:,.0f} of {self.total:,} {self.what}, about {duration(left)} left"
            )


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def size_text(size: float) -> str:
    for unit in ("kB", "MB", "GB", "TB"):
        size /= 1000
        if size < 1000 or unit == "TB":
            break
    return f"{size:,.1f} {unit}"
