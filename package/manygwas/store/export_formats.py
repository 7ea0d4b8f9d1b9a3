"""One trait's tests, laid out as other tools lay them out. docs/exports.md gives the columns."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import ndtri_exp

from manygwas.genotypes.chromosomes import ON_X
from manygwas.store.tiles import COLUMNS

SSF_CHROMOSOMES = {str(n): n for n in range(1, 23)} | dict.fromkeys(ON_X, 23) | {"Y": 24, "MT": 25}
SSF_EXTRAS = COLUMNS[COLUMNS.index("method") :]
BASES = r"^[ACGTacgt]+$"
WORD = r"^[^\s]+$"


@dataclass(frozen=True)
class Scan:
    """What a layout needs to know of the run."""

    autosomes: int
    interaction: str | None
    is_binary: bool = False  # of the trait
    gains: Mapping[str, float] | None = None  # a mixed model's effective N over n, by chromosome
    namesakes: pa.Table | None = None  # its tests, in any piece, of variants that share an ID
    gain: float = 1  # a meta-analysis's effective N over n


def _file_order(variants: pa.Table) -> np.ndarray:
    return variants["variant"].to_numpy()


def _ssf_order(variants: pa.Table) -> np.ndarray:
    known = variants.filter(pc.is_valid(codes := _ssf_codes(variants)))
    return codes.drop_null().to_numpy() << 44 | known["pos"].to_numpy().clip(0)


def _ssf_codes(rows: pa.Table) -> pa.ChunkedArray:
    known = pc.index_in(rows["chrom"], pa.array(list(SSF_CHROMOSOMES)))
    return pc.take(pa.array(list(SSF_CHROMOSOMES.values())), known)


@dataclass(frozen=True)
class Format:
    # From a piece of `Results.trait`. Counts the rows it leaves out or changes, by reason.
    convert: Callable[[pa.Table, Scan, Counter[str]], pa.Table]
    suffix: str = ".tsv.gz"
    separator: str = "\t"
    order: Callable[[pa.Table], np.ndarray] = _file_order  # as `Pieces` takes it


def p_text(neg_log10_p: Any) -> pa.Array:
    """P values as text. Small ones are put together from their logarithm, so none becomes 0."""
    log10_p = -np.asarray(neg_log10_p, np.float64)
    defined = np.isfinite(log10_p)
    text = pc.cast(pa.array((10.0**log10_p).astype(np.float32), mask=~defined), pa.string())
    small = defined & (log10_p < -30)
    exponent = np.floor(log10_p[small])
    mantissa = (10.0 ** (log10_p[small] - exponent)).round(5)
    carried = mantissa >= 10
    written = pc.binary_join_element_wise(
        pc.cast(pa.array(np.where(carried, 1, mantissa).astype(np.float32)), pa.string()),
        pc.cast(pa.array((exponent + carried).astype(np.int64)), pa.string()),
        "e",
    )
    return pc.replace_with_mask(text, pa.array(small), written)


def gwas_ssf(tests: pa.Table, scan: Scan, notes: Counter[str]) -> pa.Table:
    tests = tests.append_column("code", _ssf_codes(tests))
    needs = {
        "a chromosome other than 1 to 22, X, Y and MT": pc.is_valid(tests["code"]),
        "no position": pc.greater(tests["pos"], 0),
        "an allele that is not a sequence of A, C, G and T": _match(
            tests, BASES, "effect_allele", "other_allele"
        ),
        "an undefined statistic": _finite(tests, "beta", "se", "eaf", "neg_log10_p"),
    }
    tests = _keep(tests, needs, notes).sort_by([("code", "ascending"), ("pos", "ascending")])
    effect, other = pc.utf8_upper(tests["effect_allele"]), pc.utf8_upper(tests["other_allele"])
    parts = [pc.cast(part, pa.string()) for part in (tests["code"], tests["pos"], other, effect)]
    columns = {
        "chromosome": tests["code"],
        "base_pair_location": tests["pos"],
        "effect_allele": effect,
        "other_allele": other,
        "beta": tests["beta"],
        "standard_error": tests["se"],
        "effect_allele_frequency": tests["eaf"],
        "p_value": p_text(tests["neg_log10_p"]),
        "rsid": pc.if_else(_match(tests, r"^rs[0-9]+$", "id"), tests["id"], None),
        "variant_id": pc.binary_join_element_wise(*parts, "_"),
        "n": tests["n"],
    }
    if "info" in tests.column_names:
        info = tests["info"].to_numpy()
        columns["info"] = info.clip(0, 1)
        if outside := int(np.count_nonzero((info < 0) | (info > 1))):
            notes["with info clipped to the range 0 to 1"] += outside
    columns |= {"neg_log_10_p_value": tests["neg_log10_p"], "source_id": tests["id"]}
    columns |= {name: tests[name] for name in SSF_EXTRAS if name in tests.column_names}
    return pa.table(columns)


def plink2(tests: pa.Table, scan: Scan, notes: Counter[str]) -> pa.Table:
    tests = _terms(_one_word_labels(tests, notes), scan, "ADDx{}", "USER_2DF")
    columns = {
        "#CHROM": tests["chrom"],
        "POS": tests["pos"],
        "ID": tests["id"],
        "REF": tests["other_allele"],
        "ALT": tests["effect_allele"],
        "A1": tests["effect_allele"],
        "A1_FREQ": tests["eaf"],
    }
    if "info" in tests.column_names:
        columns["MACH_R2"] = tests["info"]
    columns |= {"TEST": tests["test"], "OBS_CT": tests["n"]}
    if scan.is_binary:
        columns |= {"OR": pc.exp(tests["beta"]), "LOG(OR)_SE": tests["se"], "Z_STAT": tests["t"]}
    else:
        statistic = "T_OR_F_STAT" if "neg_log10_p_joint" in tests.column_names else "T_STAT"
        columns |= {"BETA": tests["beta"], "SE": tests["se"], statistic: tests["t"]}
    columns |= {
        "P": p_text(tests["neg_log10_p"]),
        "ERRCODE": pc.if_else(_finite(tests, "neg_log10_p"), ".", "INVALID_RESULT"),
    }
    return pa.table(columns)


def regenie(tests: pa.Table, scan: Scan, notes: Counter[str]) -> pa.Table:
    tests = _terms(_one_word_labels(tests, notes), scan, "ADD-INT_SNPx{}", "ADD-INT_2DF")
    on_x = pc.is_in(tests["chrom"], pa.array(ON_X))
    columns = {
        "CHROM": pc.if_else(on_x, str(scan.autosomes + 1), tests["chrom"]),
        "GENPOS": tests["pos"],
        "ID": tests["id"],
        "ALLELE0": tests["other_allele"],
        "ALLELE1": tests["effect_allele"],
        "A1FREQ": tests["eaf"],
    }
    if "info" in tests.column_names:
        columns["INFO"] = tests["info"]
    columns |= {
        "N": tests["n"],
        "TEST": tests["test"],
        "BETA": tests["beta"],
        "SE": tests["se"],
        "CHISQ": pc.multiply(tests["t"], tests["t"]),
        "LOG10P": tests["neg_log10_p"],
        "EXTRA": pc.if_else(_finite(tests, "neg_log10_p"), "NA", "TEST_FAIL"),
    }
    return pa.table(columns)


def ldsc(tests: pa.Table, scan: Scan, notes: Counter[str]) -> pa.Table:
    tests = _one_word_labels(tests, notes)
    ids = pc.value_counts(
        (_one_word_labels(scan.namesakes, Counter()) if scan.namesakes else tests)["id"]
    )
    repeated = ids.field("values").filter(pc.greater(ids.field("counts"), 1))
    # ldsc knows a variant by its ID alone.
    needs = {
        "no ID": pc.not_equal(tests["id"], "."),
        "an ID that several variants share": pc.invert(pc.is_in(tests["id"], repeated)),
        "an undefined statistic": _finite(tests, "beta", "neg_log10_p"),
    }
    gain = pa.scalar(float(scan.gain))
    if scan.gains is not None:
        places = pc.index_in(tests["chrom"], pa.array(list(scan.gains), pa.string()))
        gain = pa.array(list(scan.gains.values()), pa.float64()).take(places)
        needs["no common variant on its chromosome to give an effective N"] = pc.is_valid(gain)
    size = pc.round(pc.multiply(tests["n"], gain)).cast(pa.int64())
    tests = _keep(tests.append_column("size", size), needs, notes)
    # The normal deviate with the same p, as munge_sumstats.py makes it. Student's t is larger.
    log_tail = -np.log(10) * tests["neg_log10_p"].to_numpy() - np.log(2)
    columns = {
        "SNP": tests["id"],
        "A1": pc.utf8_upper(tests["effect_allele"]),
        "A2": pc.utf8_upper(tests["other_allele"]),
        "Z": np.copysign(ndtri_exp(log_tail), tests["beta"].to_numpy()),
        "N": tests["size"],
    }
    return pa.table(columns)


FORMATS = {
    "gwas-ssf": Format(gwas_ssf, order=_ssf_order),
    "plink2": Format(plink2),
    "regenie": Format(regenie, separator=" "),
    "ldsc": Format(ldsc, suffix=".sumstats.gz"),
}


def _terms(tests: pa.Table, scan: Scan, interaction: str, joint: str) -> pa.Table:
    """A row for each term of each variant, named in the column `test`."""
    main = tests.append_column("test", pa.repeat("ADD", len(tests)))
    if "neg_log10_p_int" not in tests.column_names:
        return main
    statistics, undefined = ("beta", "se", "t", "neg_log10_p"), pa.nulls(len(tests), pa.float64())
    covariate = re.sub(r"\s", "_", scan.interaction or "")
    terms = [main]
    for ending, label in (("int", interaction.format(covariate)), ("joint", joint)):
        columns = {name: main[name] for name in main.column_names}
        columns |= {name: columns.get(f"{name}_{ending}", undefined) for name in statistics}
        terms.append(pa.table(columns | {"test": pa.repeat(label, len(tests))}, main.schema))
    by_variant = np.arange(len(terms) * len(tests)).reshape(len(terms), len(tests)).T.ravel()
    return pa.concat_tables(terms).take(by_variant)


def _one_word_labels(tests: pa.Table, notes: Counter[str]) -> pa.Table:
    """These formats' readers split a line at any white space."""
    whole = _match(tests, WORD, "chrom", "id", "effect_allele", "other_allele")
    return _keep(tests, {"a label that is empty or holds white space": whole}, notes)


def _keep(tests: pa.Table, needs: Mapping[str, Any], notes: Counter[str]) -> pa.Table:
    """The rows that meet every need. Any other counts under the first that it fails."""
    kept = np.ones(len(tests), bool)
    for problem, met in needs.items():
        failed = kept & ~np.asarray(met, bool)
        if failed.any():
            notes[f"left out for {problem}"] += int(failed.sum())
        kept &= ~failed
    return tests if kept.all() else tests.filter(kept)


def _match(tests: pa.Table, pattern: str, *names: str) -> np.ndarray:
    matches = [pc.match_substring_regex(tests[name], pattern).fill_null(False) for name in names]
    return np.logical_and.reduce([np.asarray(match, bool) for match in matches])


def _finite(tests: pa.Table, *names: str) -> np.ndarray:
    return np.logical_and.reduce([np.isfinite(tests[name].to_numpy()) for name in names])
