"""Cells of text as numbers. A cell that could mean two things is refused, never guessed."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from manygwas.errors import InputError

MISSING = ("", ".", "na", "nan", "-nan", "n/a", "#n/a", "#na", "<na>", "null")
NUMBER = r"^[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?$"
INFINITY = r"^[+-]?(?i:inf(inity)?)$"
# 1,234 and 1.234 are whole numbers in some places and fractions in others.
GROUPED = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"


class Numbers:
    """Converts one file's cells, and checks at the end that it used one decimal mark throughout."""

    def __init__(
        self, path: str | Path, section: str = "", missing_codes: Sequence[float | str] = ()
    ) -> None:
        """`section` is that of the config which has `missing_codes` for this file, if any."""
        self.path, self.section = path, section
        self.words, self.codes = set(MISSING), []
        for code in missing_codes:
            try:
                self.codes.append(float(code))
            except ValueError:
                self.words.add(str(code).strip().lower())
        self.usual_mark = "."
        self._first: dict[str, str] = {}  # by mark, a cell that has it
        self._certain: set[str] = set()  # marks seen where they cannot separate thousands

    def is_missing(self, cell: str) -> bool:
        return cell.lower() in self.words

    def without_codes(self, values: np.ndarray) -> np.ndarray:
        for code in self.codes:
            with np.errstate(over="ignore"):  # a file of float32 holds -999.9 only roughly
                values[(values == code) | (values == float(np.float32(code)))] = np.nan
        return values

    def or_null(self, cells: pa.Array) -> pa.Array:
        return pc.if_else(pc.is_in(pc.utf8_lower(cells), pa.array(self.words)), None, cells)

    def parse(
        self, cells: pa.Array, place: Callable[[int], str], infinite: bool = False
    ) -> np.ndarray:
        """float64 with NaN for missing; `place` names the cell at an index."""
        text, values = cells, _cast(cells)
        if values is None or not pc.all(pc.is_finite(values)).as_py():
            text = self.or_null(self._tidy(cells))
            self._note_mark(",", text, place)
            values = _cast(pc.replace_substring(text, ",", ".") if "," in self._first else text)
        self._note_mark(".", text, place)
        if values is None:
            right = pc.match_substring_regex(text, f"{NUMBER}|{INFINITY}" if infinite else NUMBER)
        else:
            right = pc.invert(pc.is_nan(values)) if infinite else pc.is_finite(values)
        if (index := pc.index(right, False).as_py()) >= 0 or values is None:
            raise self.not_a_number(place(index), cells[index].as_py())
        return self.without_codes(values.to_numpy(zero_copy_only=False, writable=True))

    def look_like_numbers(self, cells: Sequence[str]) -> np.ndarray:
        found = pc.match_substring_regex(self._tidy(pa.array(cells, pa.string())), NUMBER)
        return found.to_numpy(zero_copy_only=False)

    def not_a_number(self, place: str, cell: object) -> InputError:
        if re.fullmatch(r"[+-]?\d{1,3}([.,' \xa0\u202f]\d{3})+([.,]\d+)?", str(cell).strip()):
            return InputError(
                f"{self.path}, {place}: '{cell}' has thousands separators. Save the numbers "
                "without them."
            )
        fix = "Correct the cell, or write NA if it means missing."
        if self.section:
            chooser = "traits" if self.section == "phenotypes" else "columns"
            fix = (
                f"Correct the cell, add it to {self.section}.missing_codes if it means missing, or "
                f"leave this one out with {self.section}.{chooser}."
            )
        return InputError(f"{self.path}, {place}: '{str(cell)[:60]}' is not a finite number. {fix}")

    @property
    def uses_points(self) -> bool:
        return "." in self._certain

    def saw_point(self, place: str, value: float) -> None:
        """For a reader that has parsed numbers with decimal points by itself."""
        self._first.setdefault(".", f"'{value}' ({place})")
        self._certain.add(".")

    def finish(self) -> None:
        fix = "Save the numbers with decimal points and without thousands separators."
        if len(self._first) == 2:
            raise InputError(
                f"{self.path} has both {self._first[',']} and {self._first['.']}, so one mark "
                f"separates thousands or the file mixes two conventions. {fix}"
            )
        for mark, cell in self._first.items():
            if mark != self.usual_mark and mark not in self._certain:
                raise InputError(
                    f"{self.path}: in {cell}, '{mark}' may be a decimal mark or may separate "
                    f"thousands, and no other cell settles it. {fix} Use tabs between columns."
                )

    def _note_mark(self, mark: str, text: pa.Array, place: Callable[[int], str]) -> None:
        if mark in self._certain:
            return
        has_mark = pc.match_substring(text, mark)
        if (index := pc.index(has_mark, True).as_py()) < 0:
            return
        self._first.setdefault(mark, f"'{text[index]}' ({place(index)})")
        if not pc.all(pc.match_substring_regex(text.filter(has_mark), GROUPED)).as_py():
            self._certain.add(mark)

    @staticmethod
    def _tidy(cells: pa.Array) -> pa.Array:
        return pc.replace_substring(pc.utf8_trim_whitespace(cells), "\N{MINUS SIGN}", "-")


def _cast(cells: pa.Array) -> pa.Array | None:
    try:
        return pc.cast(cells, pa.float64())
    except pa.ArrowInvalid:
        return None
