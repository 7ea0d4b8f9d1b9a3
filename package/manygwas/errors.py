"""Failures that are shown to the user as one message, without a traceback."""

import difflib
from collections.abc import Iterable, Sequence


class InputError(ValueError):
    """Something the user can fix. The message names the file, the place and the fix."""


class AccuracyError(RuntimeError):
    """This machine's arithmetic failed a self-check, so none of its numbers can be used."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or nothing when none is near."""
    by_lower = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower(), by_lower, n=1)
    return f" Did you mean '{by_lower[nearest[0]]}'?" if nearest else ""


def a_few(items: Sequence[object], limit: int = 4) -> str:
    """The first items, quoted, for a message."""
    shown = ", ".join(f"'{str(item)[:40]}'" for item in items[:limit])
    return shown + (", ..." if len(items) > limit else "")
