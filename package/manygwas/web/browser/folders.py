"""The served folders and their strata: their names, and whether they can be read now."""

import logging
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from manygwas.errors import InputError, suggestion
from manygwas.pipeline.run import live_driver
from manygwas.steps.layout import Layout
from manygwas.store.outdated import is_outdated
from manygwas.system.files import fingerprint
from manygwas.web.browser.study import Options, Study
from manygwas.web.problems import Problem, quoted

logger = logging.getLogger(__name__)

AGAIN = {"Retry-After": "30"}


class Folders:
    def __init__(self, folders: Sequence[Path], options: Options) -> None:
        """Stops at a folder that cannot be served, unless a run is at work on it."""
        real = list(dict.fromkeys(folder.resolve() for folder in folders))
        self.tops, self.options = dict(zip(_names(real), real, strict=True)), options
        self._open: dict[str, tuple[object, Study]] = {}
        self._lock = threading.Lock()
        for name, folder in self.tops.items():
            if live_driver(Layout(folder, folder)):
                continue
            if not (folder / "run.json").is_file():
                raise InputError(
                    f"{folder} holds no finished run: it has no run.json. Give the `output` of a "
                    "config; if a run failed there, let the same command finish it."
                )
            self._study(name, folder)

    def places(self) -> dict[str, Path]:
        """By name: each folder, then its strata, then their meta-analysis."""
        found = {}
        for name, folder in self.tops.items():
            found[name], within = folder, f"{name}/" * (len(self.tops) > 1)
            strata = [path.parent for path in folder.glob("strata/*/run.json")]
            for stratum in sorted(strata, key=lambda path: (path.name == "meta", path.name)):
                own = within + stratum.name
                found[f"strata/{own}" if own in self.tops else own] = stratum
        return found

    def chosen(self, names: Sequence[str]) -> list[Study]:
        """By default, the first."""
        return [self.study(name) for name in dict.fromkeys(names or [""])]

    def readable(self, names: Iterable[str] = ()) -> list[Study]:
        """By default, of all."""
        found = []
        for name in names or self.places():
            with suppress(Problem):
                found.append(self.study(name))
        return found

    def problems(self, names: Iterable[str]) -> dict[str, str]:
        """Of those that cannot be read now."""
        found = {}
        for name in names:
            try:
                self.study(name)
            except Problem as problem:
                found[name] = problem.detail
        return found

    def study(self, name: str) -> Study:
        name = name or next(iter(self.tops))
        if not (folder := self.tops.get(name) or self.places().get(name)):
            message = f"No study is named {quoted(name)}.{suggestion(name[:200], self.places())}"
            raise Problem(404, "No such study", message)
        tops = (top for top, path in self.tops.items() if path == folder.parent.parent)
        pooled = None if name in self.tops else self.study(next(tops))
        # Files are replaced one by one, so old and new ones could be mixed until the run ends.
        if live_driver(Layout(folder, folder)):
            message = f"A run is under way in {quoted(name)}. Reload this when it has finished."
            raise Problem(503, "These results are being rerun", message, AGAIN)
        try:
            return self._study(name, folder, pooled)
        except (InputError, OSError, KeyError, TypeError) as error:
            logger.error(f"Error: {error}")
            raise _unreadable(name, Layout(folder, folder)) from None

    def _study(self, name: str, folder: Path, pooled: Study | None = None) -> Study:
        layout = Layout(folder, folder)
        note = layout.outdated.exists() and fingerprint(layout.outdated)
        state = fingerprint(layout.run), note, pooled
        with self._lock:
            if self._open.get(name, [None])[0] != state:
                self._open[name] = state, Study(name, folder, self.options, pooled)
            return self._open[name][1]


def _unreadable(name: str, layout: Layout) -> Problem:
    if not layout.run.is_file():
        message = f"{quoted(name)} holds no finished run now: it is being rerun, or its run failed."
        message += " Reload this when the run has finished."
        return Problem(503, "These results are being rerun", message, AGAIN)
    if is_outdated(layout.root):
        message = f"An earlier config made the scan in {quoted(name)}, and the latest run did not "
        message += "update it. Run the scan's own config again, or serve it with --outdated."
        return Problem(409, "An outdated scan", message)
    message = f"run.json or store/traits.parquet of {quoted(name)} is damaged or from another run. "
    return Problem(500, "A damaged file", message + "Restore it, or run the workflow again.")


def _names(folders: Sequence[Path]) -> list[str]:
    """For each, the nearest single name in its path that tells it apart, as in ukb/results."""
    names = [folder.name for folder in folders]
    for up in range(2, 5):
        if len(set(names)) == len(names):
            return names
        names = [
            folder.parts[-min(up, len(folder.parts))] if names.count(name) > 1 else name
            for name, folder in zip(names, folders, strict=True)
        ]
    return [f"{folder.name}-{number}" for number, folder in enumerate(folders, 1)]
