"""Sorting traits into panels, so that those of an earlier run stay as they were.

A panel's tiles stand for as long as its traits do. So each trait keeps its number and its panel,
even while it is left out, and further traits make further panels.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from manygwas.steps.journal import RECORD_FORMAT
from manygwas.system.files import read_json


@dataclass(frozen=True)
class Grouping:
    numbers: dict[str, int] = field(default_factory=dict)  # by name
    panels: dict[str, dict[str, int]] = field(default_factory=dict)  # by cohort, then type and name
    format_version: int = RECORD_FORMAT

    @staticmethod
    def load(path: Path) -> "Grouping":
        return read_json(path, Grouping) if path.exists() else Grouping()

    def numbered(self, names: Sequence[str]) -> list[int]:
        return [self.numbers.setdefault(name, len(self.numbers)) for name in names]

    def groups(
        self,
        cohort: str,
        names: Sequence[str],
        binary: Sequence[bool],
        widths: Sequence[int],
        has_gaps: Callable[[list[int]], bool],
    ) -> dict[int, list[int]]:
        """By panel, its traits' places. `widths` are those of quantitative and of binary traits."""
        known, numbers = self.panels.setdefault(cohort, {}), self.numbered(names)
        tags = [f"{is_binary:d}{name}" for name, is_binary in zip(names, binary, strict=True)]
        groups: dict[int, list[int]] = defaultdict(list)
        for place in sorted(range(len(names)), key=numbers.__getitem__):
            groups[known.get(tags[place], -1)].append(place)
        new = groups.pop(-1, [])
        for panel, places in list(groups.items()):
            # It was sized for traits with no gaps, and would no longer fit in memory.
            if len(places) > 2 * widths[binary[places[0]]] and has_gaps(places):
                new += groups.pop(panel)
        panel = max(known.values(), default=-1)
        for is_binary, width in enumerate(widths):
            places = [place for place in new if binary[place] == is_binary]
            for start in range(0, len(places), width):
                groups[panel := panel + 1] = places[start : start + width]
                known |= {tags[place]: panel for place in groups[panel]}
        return dict(sorted(groups.items()))
