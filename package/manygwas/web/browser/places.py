"""Regions, positions and variants, as people write them."""

import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from manygwas.errors import InputError
from manygwas.genotypes.chromosomes import chromosome_name
from manygwas.genotypes.source import LABELS
from manygwas.store.index import Span
from manygwas.store.query import parse_region
from manygwas.web.browser.study import Study, drawn_with
from manygwas.web.paging import where
from manygwas.web.problems import Problem, quoted

MAX_WIDTH, FLANK = 25_000_000, 250_000
OTHER_STRAND = {"C/T": "A/G", "G/T": "A/C"}
POSITION = re.compile(r"(.+?)[:_ -]\s*([0-9][0-9,]{0,14})(?:[:_ -]([^\W\d_]\S*?)[:_/ -](\S+))?")


def named(study: Study, chrom: str) -> str:
    return chromosome_name(chrom, study.setting("genotypes", "autosomes", 22))


def span_in(text: str) -> Span | None:
    """Also with the dash that pages show, so that what is copied from one can be pasted."""
    try:
        return parse_region(text.replace("\N{EN DASH}", "-"))
    except InputError:
        return None


def region(study: Study, text: str, widest: int = MAX_WIDTH) -> Span:
    if not (span := span_in(text)):
        message = f"{quoted(text)} is not a region. Write CHR:A-B with the lower end first, as in "
        raise Problem(400, "A malformed region", message + "2:1,000,000-1,500,000.")
    chrom, start, end = span
    if end - start > widest:
        message = f"That region spans {end - start:,} bases, and the most is {widest:,}. "
        raise Problem(413, "The region is too wide", message + "Ask for a part of it.")
    return named(study, chrom), start, end


def spans_of(span: Span) -> list[Span]:
    return [(chrom, *span[1:]) for chrom in drawn_with(span[0])]


def position(study: Study, text: str) -> tuple[Span, set[str]] | None:
    """Of CHR:POS, or CHR:POS:A:B with its alleles in either order."""
    if not (found := POSITION.fullmatch(text.strip())):
        return None
    pos = int(found[2].replace(",", ""))
    return (named(study, found[1]), pos, pos), {one.upper() for one in found.group(3, 4) if one}


def around(chrom: str, start: int, end: int) -> str:
    return f"{chrom}:{max(1, start - FLANK)}-{min(end + FLANK, start - FLANK + MAX_WIDTH)}"


def variants_named(study: Study, text: str) -> pa.Table | None:
    """The labels of the variants with this ID, or else at this position. `.` is nobody's ID."""
    if not study.tested or text in ("", "."):
        return None
    for spelling in dict.fromkeys([text, text.strip(), re.sub(r"(?i)^\s*rs", "rs", text).strip()]):
        if len(found := study.variants([spelling], [])):
            return found
    if place := position(study, text):
        return _with_alleles(study.variants([], spans_of(place[0])), place[1]) or None
    return None


def variants_across(studies: Sequence[Study], text: str) -> dict[Study, pa.Table | None]:
    """None for a study that lacks it, under this name and at its place in the first that has it."""
    found = {study: variants_named(study, text) for study in studies}
    if not (named := [(study, one) for study, one in found.items() if one is not None]):
        raise unknown_variant(text)
    first, variants = named[0]
    for study in (one for one in studies if found[one] is None and one.tested):
        if len({first.build, study.build} - {None}) < 2:
            there, known = study.variants([], _spots(variants)), set(_kinds(variants))
            same = pa.array([kind in known for kind in _kinds(there)], pa.bool_())
            found[study] = there.filter(same) or None
    return found


def variant_tests(
    variants: Mapping[Study, pa.Table | None], traits: Sequence[str] | None
) -> dict[Study, pa.Table | None]:
    """Read by position, since an ID may be `.`."""
    found = dict(variants)
    for study, own in variants.items():
        if own is not None:
            tests = study.tests([], _spots(own), traits)
            found[study] = tests.filter(is_among(tests, own))
    return found


def region_tests(
    studies: Sequence[Study], text: str, traits: Sequence[str] | None
) -> dict[Study, pa.Table | None]:
    """None for a study that lacks the chromosome."""
    spans = {study: region(study, text) for study in studies}
    if not (having := [study for study in studies if study.may_have(spans[study][0])]):
        message = f"No variant on chromosome {quoted(spans[studies[0]][0])} was scanned."
        raise Problem(404, "No such chromosome", message)
    tests = {study: study.tests([], spans_of(spans[study]), traits) for study in having}
    return dict.fromkeys(studies) | tests


def is_among(tests: pa.Table, variants: pa.Table) -> pa.ChunkedArray:
    return pc.is_in(_keys(tests), _keys(variants))


def unknown_variant(text: str) -> Problem:
    message = f"No variant is named {quoted(text)}. Check the ID, or give its position as CHR:POS."
    return Problem(404, "No such variant", message)


def rows_within(table: pa.Table, span: Span) -> np.ndarray:
    chrom, start, end = span
    first, last = ("start", "end") if "start" in table.column_names else ("pos", "pos")
    meets = (table[first].to_numpy() <= end) & (table[last].to_numpy() >= start)
    return _rows_on(table, chrom) & meets


def rows_at(study: Study, table: pa.Table, word: str) -> np.ndarray | None:
    """For a table's filter: the rows at chr1, 1:6500000 or 1:6000000-7000000; or the loci that
    hold rs123."""
    if "chrom" not in table.column_names:
        return None
    if re.fullmatch(r"(?i)chr(\d+|[XYZW]|MT?)", word):
        return _rows_on(table, named(study, word))
    is_id = "locus" in table.column_names and re.fullmatch(r"(?i)rs\d+", word)
    if is_id and (variants := variants_named(study, word)):
        return np.logical_or.reduce([rows_within(table, spot) for spot in _spots(variants)])
    span = span_in(word) or span_in(f"{word}-{word.rpartition(':')[2]}")
    return rows_within(table, (named(study, span[0]), *span[1:])) if span else None


def _rows_on(table: pa.Table, chrom: str) -> np.ndarray:
    return where(table["chrom"], lambda cells: pc.is_in(cells, pa.array(drawn_with(chrom))))


def _spots(variants: pa.Table) -> list[Span]:
    spots = ((one["chrom"], one["pos"], one["pos"]) for one in variants.to_pylist())
    return [span for spot in spots for span in spans_of(spot)]


def _kinds(variants: pa.Table) -> Iterator[tuple[int, str]]:
    """Each one's position and alleles, whatever their order and a SNP's strand."""
    for one in variants.to_pylist():
        pair = "/".join(sorted(one[name].upper() for name in ("effect_allele", "other_allele")))
        yield one["pos"], OTHER_STRAND.get(pair, pair)


def _with_alleles(variants: pa.Table, alleles: set[str]) -> pa.Table:
    pairs = (variants[name].to_pylist() for name in ("effect_allele", "other_allele"))
    fits = [alleles <= {one.upper(), other.upper()} for one, other in zip(*pairs, strict=True)]
    return variants.filter(pa.array(fits, pa.bool_()))


def _keys(table: pa.Table) -> pa.ChunkedArray:
    labels = (table[name].cast(pa.string()) for name in LABELS)
    return pc.binary_join_element_wise(*labels, "\t")
