"""Failures that are shown to the user as one message, without a traceback."""

import difflib
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

SHOWN_CAUSES = 30


class InputError(ValueError):
    """Something the user can fix. The message names the file, the place and the fix."""

    causes: Sequence[str] = ()  # each one's own message, if `Causes` gathered them


class AccuracyError(RuntimeError):
    """This machine's arithmetic failed a self-check, so none of its numbers can be used."""


class Causes:
    """Gathers what is wrong with the input, so that one stop names all of it.

    Leaving `with Causes() as causes:` raises if there is any cause, and an `InputError` that ends
    the block early is the last of them.
    """

    def __init__(self) -> None:
        self.messages: dict[str, None] = {}

    def __enter__(self) -> "Causes":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, InputError):
            self.add(error)
        if error is None or isinstance(error, InputError):
            self.stop()

    def add(self, cause: str | InputError) -> None:
        several = cause.causes if isinstance(cause, InputError) else ()
        self.messages |= dict.fromkeys(several or [str(cause)])

    @contextmanager
    def gather(self) -> Iterator[None]:
        """Note the block's `InputError`, and go on after the block."""
        try:
            yield
        except InputError as error:
            self.add(error)

    def stop(self) -> None:
        """Raise now if there is any cause. The message is one line, as a job's log needs."""
        if not (causes := list(self.messages)):
            return
        shown = [f"({number}) {cause}" for number, cause in enumerate(causes[:SHOWN_CAUSES], 1)]
        rest = [f"And {len(causes) - len(shown):,} more."] * (len(causes) > len(shown))
        listed = " ".join([f"{len(causes):,} things stop this run.", *shown, *rest])
        error = InputError(listed if len(causes) > 1 else causes[0])
        error.causes = causes
        raise error from None


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or nothing when none is near."""
    by_lower = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower(), by_lower, n=1)
    return f" Did you mean '{by_lower[nearest[0]]}'?" if nearest else ""


def config_line(key: str, items: Iterable[float | str]) -> str:
    """A key with a list, as it can be pasted into a config."""

    def written(item: float | str) -> str:
        if not isinstance(item, str):
            return f"{item:.15g}"
        keyword = item.lower() in ("yes", "no", "on", "off", "true", "false", "null")
        is_plain = re.fullmatch(r"[A-Za-z_/][\w./-]*", item) and not keyword
        return item if is_plain else json.dumps(item, ensure_ascii=False)

    return f"{key}: [{', '.join(map(written, items))}]"


def a_few(items: Sequence[object], limit: int = 4) -> str:
    """The first items, quoted, for a message."""
    shown = ", ".join(f"'{str(item)[:40]}'" for item in items[:limit])
    return shown + (", ..." if len(items) > limit else "")
