"""Every kind of table that the product reads gives the same values in every spelling."""

from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from manygwas import InputError
from manygwas.analyses.cis.folds import read_folds
from manygwas.analyses.cis.positions import read_positions
from manygwas.analyses.cross_trait.annotation_files import read_annotations
from manygwas.analyses.cross_trait.lava_files import read_loci, read_overlap
from manygwas.analyses.cross_trait.ld_files import read_scores, read_variant_list
from manygwas.analyses.loci.genes import Genes
from manygwas.cohort.unrelated import read_pairs
from manygwas.config import TableSection
from manygwas.genotypes.npy import _read_labels
from manygwas.sumstats.config import Sumstats
from manygwas.sumstats.matching import Matcher
from manygwas.sumstats.reading import Rows, read_sumstats
from manygwas.sumstats.studies import read_manifest
from manygwas.tables import sniff, text
from manygwas.tables.ids import read_id_list, read_words
from manygwas.tables.reader import Reader
from manygwas.tables.table import Selection, Table
from spellings import SPELLINGS

VARIANTS = pa.table(
    {"chrom": ["1"] * 3, "id": ["rs1", "rs2", "rs3"], "record": [0, 1, 2], "allele": [1] * 3}
)


def traits(path):
    table = Table(path, "phenotypes", TableSection(), Selection(None))
    values = np.hstack([piece.values for piece in table.rectangles()])
    return table.samples.ids, table.names, np.nan_to_num(values, nan=-1).tolist()


def positions(path):
    found = read_positions(path, ["gé", "g2", "g3"], 22)
    return found.chromosomes, found.chrom.tolist(), found.start.tolist(), found.end.tolist()


def loci(path):
    reference = SimpleNamespace(column=lambda name: ["1"])
    return [tuple(vars(locus).values()) for locus in read_loci(path, reference, 22)]


def folds(path):
    (path.parent / "samples.tsv").write_text("IID\na\nb\nc\nd\n")
    return read_folds(path, path.parent / "samples.tsv").tolist()


def scores(path):
    path.rename(path.with_name("1.l2.ldscore.gz"))
    path.with_name("1.l2.M_5_50").write_text("30\n")
    table, common = read_scores(path.parent, 22, bool)
    return table["id"].to_pylist(), table["L2"].to_pylist(), common


def annotations(path):
    found = read_annotations(str(path), VARIANTS, VARIANTS, 22)
    return {name: values.tolist() for name, values in found.items()}


def manifest(path):
    listed = read_manifest(path)
    return [(name, one.path, one.prevalence, one.columns) for _, name, one in listed]


def sumstats(path):
    rows, reference = Rows("a"), VARIANTS.append_column("pos", [[1, 2, 3]])
    read_sumstats(rows, path, "a", Sumstats(path=["a"]), Matcher(reference))
    found = rows.columns()
    return [np.nan_to_num(found[key], nan=9).tolist() for key in ("by ID", "orientation", "z")]


# For each kind: its rows, its reader, and what that must give.
KINDS = {
    "traits": (
        "IID größe b|007 1.5 NA|s2 -0.25 3|s3 2 4",
        traits,
        (["007", "s2", "s3"], ["größe", "b"], [[1.5, -0.25, 2], [-1, 3, 4]]),
    ),
    "positions": (
        "gene chr start end|gé chr2 10 20|g2 NA NA NA|g3 X 1e+05 100001",
        positions,
        (["2", "X"], [0, -1, 1], [10, -1, 100000], [20, -1, 100001]),
    ),
    "loci": (
        "LOC CHR START STOP|7 1 5 90|8 1 91 200|9 2 1 50",
        loci,
        [("7", "1", 5, 90), ("8", "1", 91, 200), ("9", "2", 1, 50)],
    ),
    "genes": (
        "chrom start end name|1 100 200 Aé|1 300 400 B|2 1 9 C",
        lambda path: [Genes(path, ["1"], 22).nearest("1", pos) for pos in (100, 401)],
        [("Aé", 1), ("B", 1)],
    ),
    "samples": (
        "FID IID|f é1|f 007|g s3",
        lambda path: (read_id_list(path).families, read_id_list(path).ids),
        (["f", "f", "g"], ["é1", "007", "s3"]),
    ),
    "samples in one column": (
        "eid|é1|007|s3",
        lambda path: read_id_list(path).ids,
        ["é1", "007", "s3"],
    ),
    "variants": (
        "SNP|rs1|rs2|1:5:A:G",
        lambda path: {"rs1", "rs2", "1:5:A:G"} <= set(read_words(path)),
        True,
    ),
    "regression variants": (
        "SNP A1 A2|rs1 A G|rs2 C T|rs3 G T",
        lambda path: read_variant_list(path).to_numpy().tolist(),
        [["rs1", "A", "G"], ["rs2", "C", "T"], ["rs3", "G", "T"]],
    ),
    "pairs": (
        "ID1 ID2 Kinship|a b 0.25|c d 0.01|e f NA|g h 0.1",
        lambda path: [side.ids for side in read_pairs(path)],
        [["a", "g"], ["b", "h"]],
    ),
    "folds": (
        "IID inner1 inner2 inner3 inner4|d 3 3 3 0|a 0 1 1 1|b 1 0 2 2|c 2 2 0 3",
        folds,
        [[0, 1, 2, 3], [1, 0, 2, 3], [1, 2, 0, 3], [1, 2, 3, 0]],
    ),
    "overlap": (
        "trait a b c|a 4 0.5 0|b 0.5 1 0|c 0 0 1",
        lambda path: read_overlap(path, ["b", "a"]).tolist(),
        [[1, 0.25], [0.25, 1]],
    ),
    "LD scores": (
        "CHR SNP BP MAF L2|1 rs1 10 NA 1.5|1 rs2 20 0.1 12.25|1 rs3 30 0.2 3",
        scores,
        (["rs1", "rs2", "rs3"], [1.5, 12.25, 3], {"1": 30}),
    ),
    "annotations": (
        "CHR SNP coding|1 rs3 0.5|1 rs1 1|1 rs2 0",
        annotations,
        {"coding": [1, 0, 0.5]},
    ),
    "manifest": (
        "trait path prevalence columns.p|é a.gz 0.25 NA|b b.gz NA PV|c c.gz 0.5 NA",
        manifest,
        [("é", ["a.gz"], 0.25, {}), ("b", ["b.gz"], None, {"p": "PV"}), ("c", ["c.gz"], 0.5, {})],
    ),
    "summary statistics": (
        "SNP A1 A2 Z N|rs3 A G 1.5 90|rs1 C A NA 90|rs2 T G -0.25 90",
        sumstats,
        [[2, 0, 1], [1, -2, 2], [1.5, 9, -0.25]],
    ),
    "variants of a matrix": (
        "chrom pos id|1 10 a|1 20 b|X 5 c",
        _read_labels,
        {"chrom": ["1", "1", "X"], "pos": [10, 20, 5], "id": ["a", "b", "c"]},
    ),
}


def saved(folder, content, name="table"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_table_in_every_spelling(tmp_path, kind, spelling):
    rows, read, expected = KINDS[kind]
    content = SPELLINGS[spelling]([row.split() for row in rows.split("|")])
    assert read(saved(tmp_path, content)) == expected


@pytest.mark.parametrize("title", ["", "Withdrawn by the end of March\n", "Withdrawn people\n\n"])
@pytest.mark.parametrize(
    "rows", ["a\nb\nc\n", "f\ta\nf\tb\ng\tc\n", "f,a\nf,b\ng,c", "a,\nb,\nc,", "a\nb\t\nc\t"]
)
def test_a_list_needs_no_header(tmp_path, title, rows):
    assert read_id_list(saved(tmp_path, title + rows)).ids == ["a", "b", "c"]


def test_an_id_may_hold_a_delimiter(tmp_path):
    ids = ["rs1", "rs2;rs3", "rs4", "1:5:A:G,T"]
    path = saved(tmp_path, "\n".join(ids))
    assert read_words(path) == read_variant_list(path)["id"].tolist() == ids


def test_a_bed_needs_no_header_and_counts_from_zero(tmp_path):
    path = saved(tmp_path, "track name=x\nchr2\t9\t20\tgé\nchrX\t0\t1\tg3\n", "sites.bed")
    assert positions(path) == (["2", "X"], [0, -1, 1], [10, -1, 1], [20, -1, 1])


def test_names_as_row_names(tmp_path):
    path = saved(tmp_path, "chr pos\ngé 2 10\ng2 2 30\n")
    assert positions(path) == (["2"], [0, 0, -1], [10, 30, -1], [10, 30, -1])
    path = saved(tmp_path, "a b\na 1 0.5\nb 0.5 1\n")
    assert read_overlap(path, ["a", "b"]).tolist() == [[1, 0.5], [0.5, 1]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            "IID\ta\tb\n" + "".join(f"{n + 1}\t{20 - n}\t0.5\t\n" for n in range(20)),
            "R's row names or",
        ),
        ("IID,a,\n1,3,0.5\n2,1,0.7\n3,2,0.1\n", "column 3 holds values but has no name"),
    ],
)
def test_row_names_never_shift_the_columns(tmp_path, content, message):
    for read in (traits, lambda path: Reader(path, ["iid", "a"]).read([0, 1])):
        with pytest.raises(InputError, match=message):
            read(saved(tmp_path, content))


@pytest.mark.parametrize("rows", [3, 80])
@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("IID a b", "{n} {large} 0.5 "),
        ("IID a b", "{large} {large} 0.5 "),
        ("IID a b", "s{n} s{n} 0.5 "),
        ("FID IID a b", "{large} {n} {n} 0.5 "),
        ("FID IID a b", "{n} 0 {large} 0.5 "),
        ("age eid a b", "{n} 50 {large} 0.5 "),
        ("CHR START STOP note", "{large} 1 {n} {large} "),
        ("FID IID a b", "row{n} 1000000 {large} 0.5 "),  # a family is named after one of them
        ("sample a b", "s{n} {large} 0.5 "),
        ("s1 s2 s3", "trait{n} 0.5 1.5 "),
        ("ann bob eve", "trait{n} 0.5 1.5 "),
        ("gene chr start stop strand", "g{n} g{n} 1 {n} {large} "),
        ("chr start stop strand", "g{n} 1 {n} {large} "),
    ],
)
def test_row_names_before_an_empty_last_column(tmp_path, header, row, rows):
    lines = [header, *(row.format(n=n + 1, large=7 * n + 10**6) for n in range(rows))]
    with pytest.raises(InputError, match="R's row names or"):
        Reader(saved(tmp_path, "\n".join(lines).replace(" ", "\t")), ["iid", "eid", "chr", "stop"])


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("IID a b", "{n} {n}.5 1"),
        ("IID a b", "{n} 2 1"),
        ("IID a b", "s{n} {n} 1"),
        ("FID IID a", "{n} {n} {n}.5"),
        ("FID IID", "{n} {n}"),
        ("IID volume", "51234{n:02} 9{n}"),
        ("FID IID volume", "{n} {n} 9{n}"),
        ("gene s1 s2", "{n} 0.5 1"),
        ("region s1 s2", "r{n} 0.5 1"),
        ("trait ann bob", "t{n} 0.5 1"),
        ("sample age b", "s{n} 50 1"),
        ("gene chr start stop strand", "g{n} 1 {n} 99 +"),
        ("LOC CHR START STOP", "{n} {n} 1 9"),
    ],
)
def test_a_stray_delimiter_where_row_names_would_make_no_sense(tmp_path, header, row):
    rows = [row.format(n=n + 1).split() for n in range(20)]
    content = header.replace(" ", ",") + "\n" + "".join(",".join(row) + ",\n" for row in rows)
    reader = Reader(saved(tmp_path, content), ["iid", "chr", "stop"])
    assert (reader.header, [cells for _, cells in reader.rows()]) == (header.split(), rows)


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("IID a", "row{n} s{n} 2"),
        ("IID a", "{n}.1 s{n} 2"),
        (" Unnamed:~0 IID a", "{n} {n} s{n} 2"),
        ("Unnamed:~0.1 Unnamed:~0 IID a", "{n} {n} s{n} 2"),
    ],
)
def test_row_names_and_indexes_are_no_traits(tmp_path, header, row):
    content = "\n".join([header, *(row.format(n=n) for n in range(12))])
    path = saved(tmp_path, content.replace(" ", ",").replace("~", " "))
    assert traits(path) == ([f"s{n}" for n in range(12)], ["a"], [[2] * 12])


def test_row_names_of_traits_before_a_sample_without_values(study):
    study.traits.iloc[-1], study.ids[0] = np.nan, "first"  # which could be a heading
    rows = study.traits.T.to_csv(sep="\t", header=False)
    path = saved(study.folder, "\t".join(study.ids) + "\n" + rows)
    message = study.refusal(phenotypes={"path": path, "layout": "traits-in-rows"})
    assert f"the sample '{study.ids[0]}' heads the column of names" in message


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("word", ["é", "2.31€", "µg", "Ångström", "a\N{EN DASH}b"])
def test_a_first_accent_late_in_a_file(tmp_path, monkeypatch, encoding, word):
    content = ("IID\n" + "sample\n" * 100 + f"{word}\n").encode(encoding)
    for size in range(700, 712):  # so that a read ends within each character
        monkeypatch.setattr(text, "RUN_BYTES", size)
        assert read_id_list(saved(tmp_path, content, "plain.gz")).ids[-1] == word


@given(st.text(st.characters(min_codepoint=1, codec="utf-8"), min_size=1))
@example("IID\tÅ\n\u200bs1\t1€\n")
def test_whatever_is_utf_8_is_read_so(content):
    assert text.decoded(content.encode(), "t") == content


def test_a_read_that_ends_within_a_long_line_of_utf_8(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "RUN_BYTES", 100)
    assert read_words(saved(tmp_path, "北" * 2000 + "\n")) == ["北" * 2000]


def test_mixed_encodings_are_refused(tmp_path):
    with pytest.raises(InputError, match="mixes UTF-8 with another encoding"):
        read_words(saved(tmp_path, "Zürich\n".encode() + "Zürich\n".encode("cp1252")))


def test_limits_of_a_line(tmp_path, monkeypatch):
    path = saved(tmp_path, "IID" + "\ttrait" * 100 + "\n")
    monkeypatch.setattr(sniff, "MAX_CELLS", 50)
    with pytest.raises(InputError, match="more than 50 cells"):
        traits(path)
    monkeypatch.setattr(text, "RUN_BYTES", 100)
    monkeypatch.setattr(text, "MAX_LINE_BYTES", 300)
    with pytest.raises(InputError, match="line 1: this passes the limit of 300 bytes"):
        traits(path)
