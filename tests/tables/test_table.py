"""However a table was saved, it gives the clean file's values or a message that names the cause."""

import bz2
import csv
import gzip
import io
import lzma

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from manygwas import InputError
from manygwas.config import TableSection
from manygwas.tables import columnar, delimited, parquet, table, text
from manygwas.tables.ids import read_id_list
from manygwas.tables.spool import Spool
from manygwas.tables.table import Selection, Table

IDS = ["007", "1e5", "NA12878", "12345.0", "NA"]
CLEAN = pd.DataFrame(
    {"height": [1.75, np.nan, -0.5, 1e-7, 1234.5], "größe": [1.0, 2.0, np.nan, 4.0, 5.0]}, IDS
).rename_axis("IID")


def open_table(path, select=None, traits_in_rows=False, **options):
    given = TableSection(layout=f"{'traits' if traits_in_rows else 'samples'}-in-rows", **options)
    return Table(path, "phenotypes", given, Selection(select))


def read(path, **options):
    opened = open_table(path, **options)
    spool = Spool.write(path.with_name("spool"), opened.rectangles())
    values = spool.read(0, len(opened.names), np.arange(len(opened.samples.ids)))
    return pd.DataFrame(values.T, opened.samples.ids, opened.names).rename_axis("IID")


def read_text(folder, content, **options):
    (folder / "t.txt").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read(folder / "t.txt", **options)


def same(found, expected=CLEAN):
    pd.testing.assert_frame_equal(found, expected, check_exact=True)


PACKERS = [bytes, gzip.compress, bz2.compress, lzma.compress]
PACKERS.append(lambda data: pa.compress(data, "zstd", asbytes=True))


@given(
    seed=st.integers(0, 2**32),
    shape=st.tuples(st.integers(2, 90), st.integers(1, 7)),
    delimiter=st.sampled_from("\t,; "),
    decimal=st.sampled_from(".,"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "latin-1", "utf-32"]),
    packer=st.sampled_from(PACKERS),
    missing=st.sampled_from(["", "NA", "NaN", ".", "na", "#N/A"]),
    id_name=st.sampled_from(["IID", "#IID", "eid", "Id", "SAMPLE", ""]),
    title=st.sampled_from([[], [["Cohort export"]], [["Sample sheet", "2024"], []], [["sep=;"]]]),
    extras=st.sets(st.sampled_from(["blank rows", "padding", "no final newline", "wide", "runs"])),
    transposed=st.booleans(),
)
def test_every_way_of_saving_gives_the_same_table(
    tmp_path_factory, seed, shape, delimiter, decimal, quoting, ending, encoding, packer, missing,
    id_name, title, extras, transposed,
):  # fmt: skip
    random = np.random.default_rng(seed)
    values = (random.normal(size=shape) * 10.0 ** random.integers(-3, 6, shape)).round(5)
    values[random.random(shape) < 0.2], values[0] = np.nan, 0.5
    names = [f"trait é{number}" for number in range(shape[1])]
    expected = pd.DataFrame(values, [f"0{n}" for n in range(shape[0])], names).rename_axis("IID")
    if delimiter == " ":
        missing, id_name = missing or "NA", id_name or "IID"

    def cell(value):
        return missing if np.isnan(value) else repr(float(value)).replace(".", decimal)

    rows = [[id_name, *names], *([name, *map(cell, row)] for name, row in expected.iterrows())]
    rows = list(map(list, zip(*rows, strict=True))) if transposed else rows
    if len(title) == 2 and len(rows[0]) < 5:
        title = []  # as wide as the header, such a title is refused and not skipped
    if "padding" in extras:
        rows = [[*row, "", ""] for row in rows] if delimiter != " " else rows
    if "blank rows" in extras:
        rows = [[], rows[0], [], *rows[1:], [""] * len(rows[0]), []]
    stream = io.StringIO()
    csv.writer(stream, delimiter=delimiter, quoting=quoting, lineterminator=ending).writerows(
        [*title, *rows]
    )
    content = stream.getvalue().rstrip(ending if "no final newline" in extras else "")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "WIDE", 1 if "wide" in extras else delimited.WIDE)
        patch.setattr(text, "RUN_BYTES", 1001 if "runs" in extras else text.RUN_BYTES)
        folder = tmp_path_factory.mktemp("table")
        found = read_text(folder, packer(content.encode(encoding)), traits_in_rows=transposed)
    same(found, expected)


@given(
    st.integers(0, 10**6), st.sampled_from([b"", b"\t", b"\n", b'"', b"x", b"\0", b",", b"\xff"])
)
def test_damage_gives_a_table_or_a_message_and_never_a_crash(tmp_path_factory, place, junk):
    content = CLEAN.to_csv(sep="\t").encode()
    place %= len(content)
    try:
        found = read_text(
            tmp_path_factory.mktemp("t"), content[:place] + junk + content[place + 1 :]
        )
    except InputError as error:
        assert "t.txt" in str(error)
    else:
        assert found.shape[0] == len(CLEAN)


@pytest.mark.parametrize(
    "content",
    [
        '"height" "größe"\n"007" 1.75 1\n"1e5" NA 2\n"NA12878" -0.5 NA\n"12345.0" 1e-7 4\n'
        '"NA" 1234.5 5\n',
        ",FID,IID,height,größe\n0,a,007,1.75,1\n1,a,1e5,,2\n2,a,NA12878,\N{MINUS SIGN}0.5,\n"
        "3,a,12345.0,1E-07,+4\n4,a,NA, 1234.5 ,5.\n# made by hand\n",
        "  #FID   IID \t height größe\n a 007   1.75 1\n a 1e5 . 2\n a NA12878 -.5 nan\n"
        "a 12345.0 1e-7 4 \na\tNA\t1234.5\t5\n",
    ],
    ids=["R row names", "pandas index and odd numbers", "aligned with spaces"],
)
def test_hand_made_files(tmp_path, content):
    same(read_text(tmp_path, content))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("IID\ta\ns1\t1\n\ns2\t<LOD\n", r"line 4, column 'a': '<LOD'.*missing_codes"),
        ("IID\ta\ns1\t1\ns2\tinf\n", r"line 3, column 'a': 'inf'"),
        ("IID\ta\ns1\t1e999\ns2\t1\n", r"line 2, column 'a': '1e999'"),
        ("IID\ta\ns1\t5%\n", r"'5%'"),
        ("IID;a\ns1;1.234,5\n", r"'1.234,5'"),
        ("IID\ta\ns1\t1,234\ns2\t999\n", r"'1,234' \(line 2.*may separate thousands"),
        ("IID;a\ns1;1.234\ns2;999\n", r"may separate thousands"),
        ("IID;a;b\ns1;1.234;0,5\n", r"has both '0,5'"),
        ("IID,a\ns1,1,5\ns2,2,5\n", r"line 2: 3 cells"),
        ("IID\ta\tb\ns1\t1\t2\ns2\t1\n", r"line 3: 2 cells where the header has 3"),
        ("IID\ta\ta\ns1\t1\t2\n", r"'a' appears 2 times"),
        ("IID\ta\t\ns1\t1\t2\n", r"column 3 holds values but has no name"),
        ("IID\ta\ns1\t1\n\t2\n", r"line 3: there are values but no ID"),
        ("person\ta\ns1\t1\n", r"no column is named IID.*id_column"),
        ("s1 s1 0.5\ns2 s2 0.7\n", r"add a header"),
        (",a\n0,1.5\n1,2.5\n", r"only counts the rows"),
        ('IID,a\ns1,1\n"s2,2\ns3,3\n', r"quotes do not pair up"),
        ('IID,a,b\ns1,1,"\ns2,2,3\ns3,3,"\n', r"takes in whole rows"),
        ("IID\ta\n", r"no rows"),
        ("", r"holds no table"),
        (gzip.compress(b"IID\ta\n" + b"s\t1\n" * 99, mtime=0)[:-9], r"cut short"),
    ],
)
def test_refusals_name_the_place(tmp_path, content, message):
    with pytest.raises(InputError, match=r"t\.txt.*(" + message + ")"):
        read_text(tmp_path, content)


def test_declared_missing_codes_and_unselected_text(tmp_path):
    content = "who\ta\tnote\tb[1]\ns1\t-9.0\tfine\t<lod\ns2\t2\t?\t3\n"
    found = read_text(
        tmp_path, content, select=["a*", "b[1]"], id_column="WHO", missing_codes=[-9, "<LOD"]
    )
    same(
        found,
        pd.DataFrame({"a": [np.nan, 2], "b[1]": [np.nan, 3]}, ["s1", "s2"]).rename_axis("IID"),
    )


@pytest.mark.parametrize("more", ["", "\tgid\tstrand"])
def test_a_phenotype_bed(tmp_path, more):
    content = f"#chr\tstart\tend\tphenotype_id{more}\ts1\ts2\n"
    content += f"chr1\t9\t10\tg1{more}\t1.5\t2\nchrX\t1\t2\tg2{more}\tNA\t4\n"
    expected = pd.DataFrame({"g1": [1.5, 2], "g2": [np.nan, 4]}, ["s1", "s2"]).rename_axis("IID")
    same(read_text(tmp_path, content), expected)
    same(read_text(tmp_path, content, select=["g2"], traits_in_rows=True), expected[["g2"]])


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("kind", ["parquet", "xlsx", "npy", "fortran.npy"])
def test_binary_formats(tmp_path, monkeypatch, kind, transposed):
    monkeypatch.setattr(columnar, "GROUP_VALUES", 4)
    monkeypatch.setattr(parquet, "GROUP_VALUES", 4)
    frame, path, options = CLEAN.T if transposed else CLEAN, tmp_path / f"t.{kind}", {}
    if kind == "parquet":
        frame.rename_axis(columns=None).to_parquet(path)
    elif kind == "xlsx":
        frame.to_excel(path, startrow=2, na_rep="")
    else:
        np.save(path, np.array(frame, order="F" if "fortran" in kind else "C"))
        options = {"sample": str(tmp_path / "ids"), "names": str(tmp_path / "names")}
        (tmp_path / "ids").write_text("\n".join(IDS))
        (tmp_path / "names").write_text("\n".join(CLEAN), encoding="utf-8")
    same(read(path, traits_in_rows=transposed, **options))
    as_text = open_table(path, ["height"], transposed, **options)
    assert [float(cell or "nan") for cell in as_text.cells()[0]][2:] == [-0.5, 1e-7, 1234.5]


def test_numeric_ids_in_typed_formats_are_written_in_full(tmp_path):
    frame = pd.DataFrame({"eid": [1000001.0, 25.0], "a": [1, 2]})
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_excel(tmp_path / "t.xlsx", index=False)
    for name in ("t.parquet", "t.xlsx"):
        assert read(tmp_path / name).index.tolist() == ["1000001", "25"]


@pytest.mark.parametrize("cell", ["#DIV/0!", "=B2*2", True, pd.Timestamp("2024-03-01")])
def test_workbook_cells_that_are_not_numbers_are_named(tmp_path, cell):
    book = openpyxl.Workbook()
    for row in (["IID", "a"], ["s1", 1], ["s2", cell]):
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match="row 3, column 'a'"):
        read(tmp_path / "t.xlsx")


def test_a_workbook_with_two_tables_needs_a_choice(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as writer:
        (CLEAN * 2).to_excel(writer, sheet_name="old")
        CLEAN.to_excel(writer, sheet_name="new")
    with pytest.raises(InputError, match=r"phenotypes\.sheet"):
        read(tmp_path / "t.xlsx")
    same(read(tmp_path / "t.xlsx", sheet="new"))


@pytest.mark.parametrize("kind", ["parquet", "xlsx", "npy"])
def test_truncated_binary_tables_are_refused(tmp_path, kind):
    path = tmp_path / f"t.{kind}"
    writers = {"parquet": CLEAN.to_parquet, "xlsx": CLEAN.to_excel}
    writers.get(kind, lambda path: np.save(path, CLEAN))(path)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(InputError, match=path.name):
        read(path, sample=str(tmp_path / "ids"))


def test_too_many_traits_are_refused_at_the_header(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "MAX_TRAITS", 1)
    with pytest.raises(InputError, match="limit for one table"):
        read_text(tmp_path, "IID\ta\tb\nnever read\t1\t2\n")


@pytest.mark.parametrize(
    "content",
    ["a\nb", "f a\r\nf b\r\n", "#IID\tSEX\na\t1\nb\t2\n", "\ufeffeid\n\na\nb\n", "f,a\nf,b"],
)
def test_id_lists(tmp_path, content):
    (tmp_path / "ids").write_text(content, encoding="utf-8")
    assert read_id_list(tmp_path / "ids").ids == ["a", "b"]


@pytest.mark.parametrize(
    "content",
    [
        "sample,a,state\ns1,1,ID\ns2,,OR\n",
        ",a,group\ns1,1,Sample\ns2,,Control\n",
        "IID\ta\tb\t\ns1\t1\t2\ns2\t\t2\n",
        "IID\ta\tb\ns1\t1\t2\t\ns2\t\t2\t\n",
    ],
)
def test_neither_values_nor_padding_mislead_the_search_for_the_header(tmp_path, content):
    expected = pd.DataFrame({"a": [1, np.nan]}, ["s1", "s2"]).rename_axis("IID")
    same(read_text(tmp_path, content, select=["a"]), expected)


@pytest.mark.parametrize(
    "heading", ["participant.eid", "Participant ID", "f.eid", "SampleID", "person_id", "X.IID"]
)
def test_the_id_headings_of_exports(tmp_path, heading):
    same(read_text(tmp_path, CLEAN.rename_axis(heading).reset_index().to_csv()))


def test_two_such_headings_need_a_choice(tmp_path):
    with pytest.raises(InputError, match=r"any of 'sample_id', 'subject_id'.*id_column"):
        read_text(tmp_path, "subject_id,sample_id,a\n1,2,0.5\n2,1,0.7\n")
