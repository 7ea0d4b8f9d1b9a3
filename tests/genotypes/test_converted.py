"""What a VCF, BCF or BIMBAM file's genotypes become, and which files are refused."""

import gzip
import json
import re
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pgenlib
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from manygwas import InputError
from manygwas.genotypes.converted import heads, pgen_writer, sites
from manygwas.genotypes.converted.bimbam import BimbamConverter
from manygwas.genotypes.converted.parts import Parts
from manygwas.genotypes.converted.vcf import VcfConverter
from manygwas.genotypes.files import find_genotypes
from manygwas.genotypes.index import in_folder, index_file
from manygwas.genotypes.source import open_source
from manygwas.system import progress
from vcfs import COLUMNS, HEADER, bgzip, record, vcf_text, write_vcf

NAN, IDS = np.nan, ["a", "b", "c"]
WHOLE_DS = "DS,Number=A,Type=Integer"


class Converted:
    def __init__(self, path, field="auto", accepted=()):
        [file] = find_genotypes([str(path)], None, None, "bgen")[0]
        folder = path.with_name(f"{path.name}-{field}-copy")
        if file.is_vcf:
            self.about = VcfConverter(path, Parts(folder), field, accepted).run()
        else:
            self.about = BimbamConverter(file, Parts(folder)).run()
        indexed = index_file(folder, 0, replace(file, converted=str(folder)), 22)
        self.file = in_folder(indexed, folder)
        self.labels = pq.read_table(self.file.table).to_pandas()
        every = np.arange(len(self.labels))
        with closing(self.file.reader(np.arange(self.about.samples))) as reader:
            self.block = reader.read(every, np.ones_like(every))
        self.values = self.block.dosages(every)

    def check(self, expected):
        np.testing.assert_allclose(self.values, expected, rtol=0, atol=2**-15 + 1e-7)


@pytest.fixture(params=["g.vcf", "g.bcf"])
def convert(request, tmp_path):
    def run(*records, ids=IDS, **options):
        return Converted(write_vcf(tmp_path / request.param, ids, records), **options)

    return run


def cell(alts):
    allele = st.sampled_from([None, *range(alts + 1), *range(alts + 1)])
    dosages = st.lists(
        st.integers(0, 2000) | st.sampled_from([0, 1000]), min_size=alts, max_size=alts
    )
    return st.tuples(allele, st.sampled_from("/|"), allele, dosages | st.sampled_from([".", ""]))


LINES = st.sampled_from([1, 1, 1, 2, 3]).flatmap(
    lambda alts: st.tuples(
        st.just(alts),
        st.sampled_from(["GT", "GT:DS", "GT:DP", "GT:DP:DS", "GT:DS:DP"]),
        st.lists(cell(alts), min_size=3, max_size=3),
    )
)


@given(st.lists(LINES, min_size=1, max_size=6), st.sampled_from(["auto", "GT"]))
def test_any_records_give_their_own_numbers(tmp_path_factory, lines, field):
    records, expected = [], []
    for alts, fields, cells in lines:
        texts, rows = [], np.empty((alts, 3))
        for sample, (first, mark, second, dosages) in enumerate(cells):
            stated = (
                dosages if isinstance(dosages, str) else ",".join(f"{d / 1e3:g}" for d in dosages)
            )
            parts = {"GT": f"{first}{mark}{second}".replace("None", "."), "DP": "12", "DS": stated}
            texts.append(":".join(parts[name] for name in fields.split(":")).partition("::")[0])
            calls = [(first == allele) + (second == allele) for allele in range(1, alts + 1)]
            rows[:, sample] = NAN if None in (first, second) else calls
            if field == "auto" and "DS" in fields and isinstance(dosages, list):
                rows[:, sample] = np.divide(dosages, 1e3)
        alleles = ",".join("AGT"[:alts])
        records.append(record([text.rstrip(":") for text in texts], fields, alt=alleles))
        expected += list(rows)
    folder = tmp_path_factory.mktemp("any")
    text, binary = (
        Converted(write_vcf(folder / n, IDS, records), field) for n in ("g.vcf", "g.bcf")
    )
    text.check(expected)
    assert text.about == binary.about


def test_labels_filters_and_placeholders(convert):
    records = [
        record("0/1 2/2 1|2", chrom="2", pos=90, name="rs1;rs2", alt="A,GTT", info="R2=0.9,0.2"),
        record("0/0 0/0 0/0", alt="<NON_REF>"),
        record("0/1 0/3 2/2", pos=7, alt="T,*,<*>", filters="PASS", info="INFO=0.5"),
        record("0/0 0/0 0/0", alt="."),
        record("0/1 0/1 0/1", pos=8, filters="LowQual;GENOTYPED"),
        record("0/1 1/1 ./1", chrom="2", pos=3, alt="<DEL>", filters="GENOTYPED", info="R2=."),
    ]
    found = convert(*records)
    found.check([[1, 0, 1], [0, 2, 1], [1, 0, 0], [1, 2, NAN]])
    assert found.labels.iloc[:, :5].to_numpy().tolist() == [
        ["2", 90, "rs1;rs2", "A", "C"],
        ["2", 90, "rs1;rs2", "GTT", "C"],
        ["1", 7, ".", "T", "C"],
        ["2", 3, ".", "<DEL>", "C"],
    ]
    np.testing.assert_allclose(np.fromfile(found.file.stated_quality, "<f4"), [0.9, 0.2, 0.5, NAN])
    assert found.file.skipped == {"no_alt_allele": 4, "failed_filter": 1}
    assert found.about.filters == ["LowQual"]
    assert convert(*records, accepted=["Low*"]).file.variants == 5


def test_a_haploid_counts_double_and_is_marked(convert):
    found = convert(
        record("0|1:0.9 0|1:1.2 1|1:2", "GT:DS", "X"),  # pseudoautosomal
        record("1:0.9 0|1:1.2 0:0.1", "GT:DS", "X"),
        record(".:0.5 ./.:0.5 1:.", "GT:DS", "X"),
        record("1:1 .:0.5 0:0", "GT:DS", "X"),
        record("1 0/1 .", "GT", "X"),
        record("1:0.8 .:. 0:0", "GT:DS", "Y"),
        record("0/1:1 .:0.5 0/0:2.001", "GT:DS"),
    )
    on_x = [[0.9, 1.2, 2], [1.8, 1.2, 0.2], [1, 0.5, 2], [2, 0.5, 0], [2, 1, NAN]]
    found.check([*on_x, [1.6, NAN, 0], [1, 0.5, 2]])
    assert found.block.haploid.tolist() == [[0, 0, 0], *[[1, 0, 1]] * 4, [1, 1, 1], [0, 0, 0]]


@pytest.mark.parametrize("name", ["g.vcf", "g.bcf"])
def test_a_joint_callers_call_without_reads_is_missing(tmp_path, name):
    records = [
        record("0/0:0 0/0:10 0/1", "GT:DP"),
        record("0/0:0 0/2:7 0/0:.", "GT:DP", alt="A,G"),
        record("0:0 1:5 0/0:300", "GT:DP", "X"),
        record("0|1:0:0.8 0|0:0:. 1|1:9:2", "GT:DP:DS"),  # imputed since
    ]
    expected = np.array([[NAN, 0, 1], [NAN, 0, 0], [NAN, 1, 0], [NAN, 2, 0], [0.8, 0, 2]])
    header = f"{HEADER}##source=GenotypeGVCFs\n"
    Converted(write_vcf(tmp_path / name, IDS, records, header)).check(expected)
    Converted(write_vcf(tmp_path / name, IDS, records)).check(np.nan_to_num(expected))


def test_haploid_dosages_that_already_run_to_two_stay(convert):
    rare = record("0:0.3 0|0:0.1 0:0", "GT:DS", "X")
    common = record("1:1.9 0|1:1 0:0.2", "GT:DS", "X")
    found = convert(rare, common, record("1:0.9 .:. 0:0", "GT:DS", "Y"))
    found.check([[0.3, 0.1, 0], [1.9, 1, 0.2], [1.8, NAN, 0]])
    with pytest.raises(InputError, match="chromosome X the DS of haploid calls mostly runs to 1"):
        convert(common, record("1:0.9 0|1:1 1:1", "GT:DS", "X"))


def test_dosages_without_calls_on_x_must_show_their_scale(convert):
    records = [record("2 1.9 1.8", "DS", "X"), record("0 . 1.7", "DS", "X")]
    convert(*records).check([[2, 1.9, 1.8], [0, NAN, 1.7]])
    with pytest.raises(InputError, match="X has DS without GT"):
        convert(record("1 1.9 0.9", "DS", "X"), record("0 1.6 1", "DS", "X"))


@pytest.mark.parametrize(
    ("bad", "options", "message"),
    [
        (record("0/1 0/2 0/0"), {}, "an allele that ALT does not have"),
        (record("0/1/1 0/0 0/0"), {}, "over two alleles"),
        (record("0/1:1 0/0:-1 0/0:0", "GT:DS"), {}, "a DS is -1"),
        (record("0/1:1 0/0:2.5 0/0:.", "GT:DS"), {}, "a DS is 2.5"),
        (record("1 0 0", "DS", alt="A,G"), {}, "DS has 1 numbers a sample, and ALT has 2"),
        (record("1 0 0", "DS"), {"field": "GT"}, "without GT. Set genotypes.field: DS"),
        (record("1 0 0", "DP"), {}, "FORMAT is 'DP', without GT"),
    ],
)
def test_a_faulty_record_is_named(convert, bad, options, message):
    with pytest.raises(InputError, match=rf"g\.(vcf, line 15|bcf, record 2) \(1:5\): .*{message}"):
        convert(record("0/0 0/1 1/1"), bad, **options)


GOOD = record("0/1:0.9 0/0:0 1/1:1.75", "GT:DS")
WHOLE = vcf_text(IDS, [GOOD, record("0/1 0/0 1/1")])


@pytest.mark.parametrize(
    "data",
    [
        gzip.compress(WHOLE.encode()),
        b"".join(bgzip(WHOLE.encode(), 100)),
        WHOLE.replace("\n", "\r\n").encode("utf-8-sig"),
        WHOLE.replace('""', '"é"').encode("latin-1"),
        WHOLE.replace(GOOD, f"\n{GOOD}\n").encode() + b"\n\n",
        WHOLE.replace("\n", "\t\n").encode(),
        WHOLE.rstrip().encode(),
        WHOLE.replace(HEADER, "").encode(),
    ],
    ids=["gzip", "bgzip", "windows", "latin", "blank", "tabs", "unended", "undeclared"],
)
def test_a_vcf_as_people_save_it(tmp_path, data):
    (path := tmp_path / "g.vcf.gz").write_bytes(data)
    (found := Converted(path)).check([[0.9, 0, 1.75], [1, 0, 2]])
    assert open_source(found.file.file).samples().ids == IDS


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"".join(bgzip(WHOLE.encode(), len(WHOLE) - 34)[:1]), "cut short: it lacks the block"),
        (b"".join(bgzip(WHOLE.encode()))[:-40], "cut short: it lacks the block"),
        (gzip.compress(WHOLE.encode())[:-12], "cannot be read .* cut short"),
        (WHOLE[:-3], "line 15: the file is cut short"),
        (WHOLE[:-5], "line 15: expected FORMAT and 3 samples, in 12 columns .* found 11"),
        (WHOLE[:-25], "line 15: expected FORMAT"),
        (WHOLE[:200], "cut short within its header"),
        ("", "not a VCF or BCF"),
        (WHOLE.replace("\t", " "), "with tabs between"),
        (
            HEADER + COLUMNS.removesuffix("\tFORMAT") + "\n1\t5\t.\tA\tC\t.\t.\t.\n",
            "has no samples",
        ),
        (WHOLE.replace("\tb\t", "\ta\t"), "line 13: the sample ID 'a' is repeated"),
        (WHOLE + record("0/1 0/0 1/1 0/0") + record("0/1 0/0"), "line 16: .* found 13"),
        (WHOLE + record("0/1:1 0/0:0", "GT:DS") + GOOD[:-1] + "\t0/0:0\n", "line 16: .* found 11"),
        (WHOLE + record("0/1 0/0 1/1", pos="1e+05"), r"line 16: the position '1e\+05'"),
        (WHOLE + record("0/1:x 0/0:0 1/1:2", "GT:DS"), "line 16: a sample's cell does not fit"),
        (WHOLE + record("A/C 0/0 1/1"), "line 16: a sample's cell does not fit"),
        (WHOLE * 2, "line 16: a header stands among the records"),
        (WHOLE.replace("\tb\t", "\tb\0\t"), "not a text file"),
        (WHOLE.replace("0/0:0", "\0" * 5), "not a text file"),
    ],
    ids=range(19),
)
def test_a_damaged_vcf_is_refused(tmp_path, data, message):
    (path := tmp_path / "g.vcf").write_bytes(data if isinstance(data, bytes) else data.encode())
    with pytest.raises(InputError, match=f"{re.escape(str(path))}.*{message}"):
        Converted(path)


@pytest.mark.parametrize("lost", [1, 20, 60])
def test_a_cut_bcf_without_compression_is_refused(tmp_path, lost):
    path = write_vcf(tmp_path / "g.bcf", IDS, [GOOD] * 3)
    path.write_bytes(gzip.decompress(path.read_bytes())[:-lost])
    with pytest.raises(InputError, match=r"g\.bcf, record [23]: .*cut short"):
        Converted(path)


def test_a_bcf_is_its_vcf_whatever_its_types_and_lengths(tmp_path):
    kinds = {"TYPED": "0,Type=Flag", "CSQ": "1,Type=String", "AC": ".,Type=Integer"}
    kinds |= {"INFO_SCORE": "1,Type=String"} | {f"K{n}": "0,Type=Flag" for n in range(130)}
    more = "".join(f'##INFO=<ID={k},Number={v},Description="a,ID=b">\n' for k, v in kinds.items())
    header = HEADER.replace("\n", f"\n{more}", 1).replace("DS,Number=A,Type=Float", WHOLE_DS)
    info = f"TYPED;CSQ={'x' * 300};AC=1,70000;K129"
    records = [
        record("300:1 4:. .:2", "DP:DS", name="rs" + "1" * 20, info=f"{info};R2=0.25"),
        record("0/1 0|0 1|1", chrom="2", alt="A" * 200, info="INFO_SCORE=0.5"),
        record("0/70 69|70 .", alt=",".join("G" * n for n in range(1, 71)), filters="GENOTYPED"),
    ]
    text, binary = (
        Converted(write_vcf(tmp_path / name, IDS, records, header)) for name in ("g.vcf", "g.bcf")
    )
    assert text.about == binary.about
    np.testing.assert_equal(binary.values[[0, 1, -1]], [[1, NAN, 2], [1, 0, 2], [1, 1, NAN]])
    assert np.fromfile(binary.file.stated_quality, "<f4")[:2].tolist() == [0.25, 0.5]

    # Without IDX, the numbers of a header's keys follow from their order.
    data = gzip.decompress((path := tmp_path / "g.bcf").read_bytes())
    end = 9 + int.from_bytes(data[5:9], "little")
    plain = re.sub(rb",IDX=\d+", b"", data[9:end])
    path.write_bytes(data[:5] + len(plain).to_bytes(4, "little") + plain + data[end:])
    assert Converted(path).about == text.about
    path.write_bytes(b"BCF\x02\x01" + data[5:])
    with pytest.raises(InputError, match=r"is in BCF 2\.1"):
        Converted(path)


def test_a_bcfs_records_may_span_blocks_and_each_block_is_checked(tmp_path):
    path = write_vcf(tmp_path / "g.bcf", IDS, [GOOD] * 3)
    blocks = bgzip(gzip.decompress(path.read_bytes()), 29)
    path.write_bytes(b"".join([*blocks[:-4], blocks[-1], *blocks[-4:]]))  # as when files are joined
    Converted(path).check([[0.9, 0, 1.75]] * 3)
    path.write_bytes(b"".join(blocks[:-1]))
    with pytest.raises(InputError, match="cut short: it lacks the block"):
        Converted(path)
    blocks[-3] = blocks[-3][:-8] + bytes(4) + blocks[-3][-4:]
    path.write_bytes(b"".join(blocks))
    with pytest.raises(InputError, match=r"cannot be read .* damaged"):
        Converted(path)


def test_no_damaged_byte_of_a_bcf_gives_a_traceback(tmp_path):
    path = write_vcf(tmp_path / "g.bcf", IDS, [GOOD.replace("\t.\tGT", "\tR2=1\tGT")])
    data, refused = gzip.decompress(path.read_bytes()), 0
    for place in range(9 + int.from_bytes(data[5:9], "little"), len(data)):
        for bits in (0x06, 0x90):
            path.write_bytes(data[:place] + bytes([data[place] ^ bits]) + data[place + 1 :])
            try:
                VcfConverter(path, Parts(tmp_path / "copy"), "auto", []).run()
            except InputError:
                refused += 1
    assert refused > 40


def test_batches_and_pieces_change_no_call(tmp_path, monkeypatch):
    records = [record("0/1 0/0 1/1"), record("1 0/0 0"), GOOD, record("2/2 0/1 .", alt="A,G")] * 9
    whole = Converted(write_vcf(tmp_path / "g.vcf", IDS, records))
    monkeypatch.setattr(sites, "BATCH_BYTES", 5000)
    monkeypatch.setattr(pgen_writer, "PIECE_RECORDS", 4)
    Converted(write_vcf(tmp_path / "h.vcf", IDS, records)).check(whole.values)


@pytest.mark.parametrize("packing", ["bgzip", "gzip", "none", "joined"])
def test_records_are_read_from_any_of_them_on(tmp_path, packing):
    lines = [record("0/1 0/0 1/1", pos=n).encode() for n in range(20)]
    text, path = b"".join(lines), tmp_path / "g.vcf.gz"
    blocks = bgzip(text, 3 * len(lines[0]))
    forms = {"bgzip": blocks, "gzip": [gzip.compress(text)], "none": [text]}
    forms["joined"] = [blocks[0], gzip.compress(gzip.decompress(blocks[1])), *blocks[2:]]
    path.write_bytes(b"".join(forms[packing]))
    for first in range(21):
        if first == 3 and packing == "bgzip":  # so it cannot be unpacked again
            path.write_bytes(b"".join([blocks[0][:-8], bytes(4), blocks[0][-4:], *blocks[1:]]))
        offset = sum(map(len, lines[:first]))
        assert list(heads.read_records(path, False, offset)) == lines[first:]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_a_vcfs_labels_are_decoded_as_a_tables_are(tmp_path, encoding):
    ids, path = ["Šárka", "b", "é"], tmp_path / "g.vcf"
    path.write_bytes(vcf_text(ids, [record("0/1 0/0 1/1", name="µ1", info="A=é")]).encode(encoding))
    assert (found := Converted(path)).labels["id"].tolist() == ["µ1"]
    assert open_source(found.file.file).samples().ids == ids


def test_reading_the_rest_of_a_file_logs_its_progress(tmp_path, monkeypatch, caplog):
    caplog.set_level("INFO")
    monkeypatch.setattr(progress, "QUIET_SECONDS", -1)
    monkeypatch.setattr(heads, "BUFFER_BYTES", 100)
    (path := tmp_path / "g.vcf").write_text(GOOD * 1000)
    assert len(list(heads.read_records(path, False, 400 * len(GOOD)))) == 600
    assert re.search(rf"of {600 * len(GOOD):,} bytes of g.vcf read, about .* left", caplog.text)


def test_a_copy_of_format_1_is_read_as_one_part(tmp_path):
    found = Converted(write_vcf(tmp_path / "g.vcf", IDS, [GOOD]))
    folder, first = Path(found.file.file.converted), np.zeros(1, int)
    about = {key: value for key, value in vars(found.about).items() if key != "starts"}
    (folder / "conversion.json").write_text(json.dumps(about | {"format_version": 1}))
    (folder / "part0.npz").unlink()
    assert (folder / "genotypes.pgen").exists() and (folder / "variants.parquet").exists()
    with closing(found.file.reader(np.arange(3))) as reader:
        assert (reader.read(first, first + 1).dosages(first) == found.values).all()


def test_pgenlib_reads_joined_pieces_across_a_block(tmp_path):
    random, path = np.random.default_rng(0), tmp_path / "g.pgen"
    calls = np.tile(random.integers(3, size=100, dtype=np.int8), (2**16 + 9, 1))  # so, by linkage
    calls[np.arange(len(calls)), random.integers(100, size=len(calls))] = -9
    with closing(pgen_writer.PgenWriter(path, 100)) as writer:
        for row in calls:
            writer.add(row)
        writer.finish()
    assert [*tmp_path.iterdir()] == [path] and path.stat().st_size < calls.size / 6
    with pgenlib.PgenReader(bytes(path)) as reader:
        reader.read_range(2**16, len(calls), found := np.empty((9, 100), np.int8))
        assert (found == calls[2**16 :]).all()
        reader.read_range(0, len(calls), found := np.empty_like(calls))
    assert (found == calls).all()


@pytest.fixture
def bimbam(tmp_path):
    def run(text, places="rs2\t70\t2\t0.1\nrs1, 1200, 1\nrs9 NA NA\n", samples="a\nb\nc\n"):
        for name, content in {"anno": places, "samples": samples}.items():
            if content:
                (tmp_path / f"g.{name}.txt").write_text(content)
        (path := tmp_path / "g.geno.txt.gz").write_bytes(gzip.compress(text.encode()))
        return Converted(path)

    return run


def test_bimbam_counts_its_first_allele(bimbam):
    found = bimbam("rs1, A, T, 0.02, 0.80, 1.50\nrs2\tG\tC\tNA\t2\t1\n\nrs3,A,C,0,1,2\n")
    found.check([[0.02, 0.8, 1.5], [NAN, 2, 1], [0, 1, 2]])
    assert found.labels.iloc[:, :5].to_numpy().tolist() == [
        ["1", 1200, "rs1", "A", "T"],
        ["2", 70, "rs2", "G", "C"],
        ["0", 0, "rs3", "A", "C"],
    ]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("rs1, A, T, 0, 1\n", {}, "line 1: expected an ID, two alleles and the 3 samples"),
        ("rs1, A, T, 0, 1, -9\n", {}, "line 1 has the value -9"),
        ("rs1, A, T, 0, 1, AT\n", {}, "line 1: .*'AT'"),
        ("rs5, A, T, 0, 1, 2\n", {}, "anno.txt names no variant"),
        ("rs1, A, T, 0, 1, 2\n", {"places": "id pos chr\n"}, "anno.txt, line 1: .* a header"),
        ("rs1, A, T, 0, 1, 2\n", {"samples": ""}, r"names no samples.*g\.samples\.txt"),
    ],
)
def test_faulty_bimbam_is_refused(bimbam, text, options, message):
    with pytest.raises(InputError, match=message):
        bimbam(text, **options)
