"""One name for each chromosome, however a file spells it."""

import re

_NOT_AUTOSOMES = ("X", "Y", "MT", "Z", "W", "XY", "PAR", "PAR1", "PAR2")
_HUMAN_NUMBERS = {"23": "X", "24": "Y", "25": "XY", "26": "MT"}


def chromosome_name(raw: str, autosomes: int) -> str:
    """1, X, Y, MT or PAR1 for the usual ones. A scaffold keeps the name it has."""
    bare = re.sub(r"^(?i:chr)", "", raw.strip()).upper()
    if bare.isascii() and bare.isdigit():
        bare = str(int(bare))
        return _HUMAN_NUMBERS.get(bare, bare) if autosomes == 22 else bare
    bare = {"M": "MT", "0X": "X", "0Y": "Y"}.get(bare, bare)
    return bare if bare in _NOT_AUTOSOMES else raw.strip() or "0"


def is_autosome(name: str) -> bool:
    """Scaffolds and unplaced variants count as autosomal, as most of them are."""
    return name not in _NOT_AUTOSOMES
