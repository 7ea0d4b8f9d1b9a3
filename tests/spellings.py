"""Ways in which people and programs save a table. Each takes rows of cells, the header first."""

import bz2
import gzip
import lzma
import re

import pyarrow as pa

TITLE = "Exported for the study on 3 March, by the core facility\n"


def joined(rows, delimiter="\t", ending="\n"):
    return "".join(delimiter.join(row) + ending for row in rows)


def changed(rows, pattern, replacement):
    return [[re.sub(pattern, replacement, cell) for cell in row] for row in rows]


def numbered(rows, *corner):
    return [[*corner, *rows[0]], *([str(n), *row] for n, row in enumerate(rows[1:], 1))]


def with_commas(rows):
    return changed(rows, r"^(-?\d+)\.(\d+(e-?\d+)?)$", r"\1,\2")


def quoted(rows):
    return changed(rows, r"^(.*)$", r'"\1"')


TEXTS = {
    "commas": lambda rows: joined(rows, ","),
    "spaces": lambda rows: joined(rows, " "),
    "aligned": lambda rows: joined([[cell.rjust(14) for cell in row] for row in rows], " "),
    "semicolons": lambda rows: joined(with_commas(rows), ";"),
    "decimal commas": lambda rows: joined(with_commas(rows)),
    "quotes": lambda rows: joined(quoted(rows), ","),
    "CRLF": lambda rows: joined(rows, ending="\r\n"),
    "CR": lambda rows: joined(rows, ending="\r"),
    "no final newline": lambda rows: joined(rows)[:-1],
    "n/a": lambda rows: joined(changed(rows, "^NA$", "n/a")),
    "#N/A": lambda rows: joined(changed(rows, "^NA$", "#N/A"), ","),
    "title": lambda rows: TITLE + "\n" + joined(rows),
    "title over spaces": lambda rows: TITLE + joined(rows, " "),
    "padded title": lambda rows: joined([["Study export", *[""] * len(rows[0][1:])], *rows], ","),
    "preamble": lambda rows: "##source=a,b;c d\n" * 300 + joined(rows),
    "comments": lambda rows: "# made by hand\n" + joined(rows) + "# the end\n",
    "hash header": lambda rows: "#" + joined(rows),
    "blank rows": lambda rows: "\n" + joined([*rows[:2], [], ["  "], *rows[2:], [""] * 3]),
    "trailing tabs": lambda rows: joined(rows[:1]) + joined(rows[1:], ending="\t\n"),
    "padded": lambda rows: joined(rows, ",", ",,\n"),
    "repeated header": lambda rows: joined([*rows[:3], rows[0], *rows[3:]]),
    "R row names": lambda rows: joined(quoted(numbered(rows)), " "),
    "R row names, tabs": lambda rows: joined(numbered(rows)),
    "pandas index": lambda rows: joined(numbered(rows, ""), ","),
}
ENCODINGS = ["utf-8-sig", "cp1252", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
PACKERS = {"gzip": gzip.compress, "bzip2": bz2.compress, "xz": lzma.compress}
PACKERS["zstd"] = lambda data: pa.compress(data, "zstd", asbytes=True)

SPELLINGS = {
    **{name: lambda rows, one=one: one(rows).encode() for name, one in TEXTS.items()},
    **{name: lambda rows, name=name: joined(rows).encode(name) for name in ENCODINGS},
    **{name: lambda rows, one=one: one(joined(rows).encode()) for name, one in PACKERS.items()},
}
