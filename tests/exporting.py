"""A study with awkward variants, and a way to export it."""

import pandas as pd

from manygwas.cli import main
from studies import Study

ODD_VARIANTS = [
    ("X", "x", 500, "A", "C"),
    ("PAR2", "par2", 900, "A", "C"),
    ("PAR1", "par1", 100, "a", "ct"),
    ("MT", "mt", 5, "A", "C"),
    ("Y", "y", 5, "A", "C"),
    ("GL000192.1", "scaffold", 5, "A", "C"),
    ("1", "deletion", 7, "<DEL>", "C"),
    ("1", "1:3:C:A", 3, "A", "C"),
    ("2", ".", 3, "A", "C"),
    ("3", "twice", 3, "A", "C"),
    ("3", "twice", 3, "G", "C"),
]


def whole_genome(folder):
    """Every chromosome, out of order, and a trait whose best p is far below 1e-308."""
    study = Study(folder, 400, 44 + len(ODD_VARIANTS), traits=2)
    study.variants = [(str(22 - n // 2), f"rs{n}", 1000 - n, "G", "T") for n in range(44)]
    study.variants += ODD_VARIANTS
    study.sexes = [1] * 400
    study.traits["y0"] -= 300 * study.genotypes[:, 3]
    assert study.run().trait("y0")["neg_log10_p"].max() > 700
    return study


def export(study, form, output, *flags):
    flags = ("--format", form, "--output", output, *flags)
    return main(["export", str(study.output), *map(str, flags)])


def read(path, separator="\t"):
    text = dict.fromkeys(("P", "p_value", "#CHROM", "CHROM"), str)
    return pd.read_csv(path, sep=separator, dtype=text)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
