"""One name for each chromosome, however a file spells it."""

import re

ON_X = ("X", "XY", "PAR", "PAR1", "PAR2")
_NOT_AUTOSOMES = ("X", "Y", "XY", "PAR", "PAR1", "PAR2", "Z", "W", "MT")
_HUMAN_NUMBERS = {"23": "X", "24": "Y", "25": "XY", "26": "MT"}


def chromosome_name(raw: str, autosomes: int) -> str:
    """1, X, Y, MT or PAR1 for the usual ones. A scaffold keeps the name it has."""
    bare = re.sub(r"^(?i:chr)", "", raw.strip()).upper().removesuffix(".0")  # pandas writes 1.0
    if bare.isascii() and bare.isdigit():
        bare = str(int(bare))
        return _HUMAN_NUMBERS.get(bare, bare) if autosomes == 22 else bare
    bare = {"M": "MT", "0X": "X", "0Y": "Y"}.get(bare, bare)
    return bare if bare in _NOT_AUTOSOMES else raw.strip() or "0"


def is_autosome(name: str) -> bool:
    """Scaffolds and unplaced variants count as autosomal, as most of them are."""
    return name not in _NOT_AUTOSOMES


def chromosome_order(name: str) -> tuple[int, int, str]:
    """The key that sorts numbers first, then X, Y and the like, then scaffolds by name."""
    if name.isdecimal():
        return 0, int(name), name
    return (1, _NOT_AUTOSOMES.index(name), name) if name in _NOT_AUTOSOMES else (2, 0, name)
