"""The direct BGEN decoder against the bgen package and the written values."""

import importlib.util
import struct
import subprocess
import sys
import zlib
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import bgen
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from formats import write_bgen
from manygwas import InputError
from manygwas.genotypes import bgen_usual, libdeflate
from manygwas.genotypes.bgen_layout import BgenFile
from manygwas.genotypes.source import new_bytes
from outside import absent
from readers import DECODERS, Indexed, some_of

SEEDS, COMPRESSIONS = st.integers(0, 2**32), [None, "zlib", "zstd"]


def random_variant(random, ploidy):
    """Arguments for the bgen package's writer, and the codes that they stand for."""
    phased, haploid = random.random() < 0.5, ploidy == 1
    a, b = np.sort(random.choice([0, 255, *random.integers(0, 256, 4)], (2, len(ploidy))), axis=0)
    rows = np.column_stack([255 - a, a, 255 - b, b] if phased else [a, b - a, 255 - b]) / 255
    codes = np.where(haploid, 2 * a, a + b if phased else 510 - a - b)
    rows[haploid] = np.nan
    rows[haploid, :2] = np.column_stack([255 - a, a])[haploid] / 255
    rows = rows[:, :2].copy() if haploid.all() else rows
    missing = random.random(len(ploidy)) < random.choice([0, 0.1, 1])
    rows[missing], codes[missing] = np.nan, -1
    labels = {"alleles": ["C" * random.choice([1, 220, 900]), "A"], "chrom": "X"}
    return labels | {"genotypes": rows, "ploidy": ploidy.astype(np.uint8), "phased": phased}, codes


def random_file(folder, random, samples, compression, variants=14):
    male = random.random(samples) < 0.5
    kinds = [np.full(samples, 2), 2 - male, np.ones(samples, int), 1 + male]
    kinds = [kinds[kind] for kind in some_of(random, 4)]
    ploidy = np.array([kinds[kind] for kind in random.integers(len(kinds), size=variants)])
    written, codes = zip(*(random_variant(random, one) for one in ploidy), strict=True)
    ids = [f"s{number}" for number in range(samples)]
    path = write_bgen(folder / "g.bgen", ids, written, compression=compression)
    return path, np.array(codes), ploidy


def read_usual(path, code, positions, records, has_libdeflate=True):
    inflater = libdeflate.new_inflater if has_libdeflate else lambda: None
    with (
        path.open("rb") as stream,
        patch.object(bgen_usual, "RUN_BYTES", 5000),  # so that a block has several runs
        patch.object(bgen_usual, "new_inflater", inflater),
    ):
        reader = bgen_usual.UsualReader(BgenFile(path, stream), positions, False, code)
        return reader.read(records, new_bytes)


def write_block(path, block, samples, stated=None, compression="zstd"):
    """Two variants: one named `odd`, with this expanded block, and a sound one."""
    data = struct.pack("<4I4sI", 20, 20, 2, samples, b"bgen", 8 + COMPRESSIONS.index(compression))
    starts, sound = [], expanded_block([2] * samples, [255, 0] * samples)
    for name, one, length in ((b"odd", block, stated), (b"end", sound, None)):
        stored = zlib.compress(one) if compression == "zlib" else pa.compress(one, "zstd", True)
        starts.append(len(data))
        data += struct.pack("<HH3sHsIHIsIs", 0, 3, name, 1, b"1", 1, 2, 1, b"C", 1, b"A")
        data += struct.pack("<II", len(stored) + 4, length or len(one)) + stored
    path.write_bytes(data)
    path.with_suffix(".sample").write_text("ID\n0\n" + "".join(f"s{n}\n" for n in range(samples)))
    return np.array(starts)


def expanded_block(ploidy, stored, least=2, most=2, depth=8, samples=None):
    start = struct.pack("<IHBB", samples or len(ploidy), 2, least, most)
    return start + bytes([*ploidy, 0, depth, *stored])


@given(SEEDS, st.integers(1, 40) | st.integers(41, 700), st.sampled_from(COMPRESSIONS))
def test_usual_variants_give_the_written_integers(tmp_path_factory, seed, samples, compression):
    random = np.random.default_rng(seed)
    path, codes, ploidy = random_file(tmp_path_factory.mktemp("bgen"), random, samples, compression)
    with bgen.BgenReader(path) as reader:
        theirs = np.array([one.alt_dosage * (3 - one.ploidy) for one in reader])
    np.testing.assert_array_equal(np.nan_to_num(np.rint(theirs * 255), nan=-1), codes)

    rows, positions = some_of(random, len(codes)), some_of(random, samples)
    records, chosen = Indexed(path).variants["record"].to_numpy()[rows], np.ix_(rows, positions)
    haploid = ploidy[chosen] == 1
    for code in DECODERS:
        block = read_usual(path, code, positions, records, random.random() < 0.7)
        assert (block.unit, block.padded.dtype) == (255, np.int16)
        np.testing.assert_array_equal(block.codes, codes[chosen])
        assert not block.padded[:, len(positions) :].any()
        if (ploidy[rows] == 2).all():
            assert block.haploid is None
        else:
            assert len(block.haploid) == (1 if (haploid == haploid[0]).all() else len(rows))
            assert (block.haploid == haploid).all() and (block[1:].haploid == haploid[1:]).all()


def test_every_route_gives_one_block_in_the_allocators_memory(tmp_path):
    random = np.random.default_rng(5)
    path, codes, _ = random_file(tmp_path, random, 83, "zlib")
    indexed, positions = Indexed(path), np.arange(3, 80)
    blocks = [indexed.read(DECODERS[-1], positions), indexed.read(None, positions)]
    with patch.object(bgen_usual.UsualReader, "read", lambda *_: None):
        blocks.append(indexed.read(DECODERS[-1], positions))
    for block in blocks:
        np.testing.assert_array_equal(block.codes, codes[:, positions])
        np.testing.assert_array_equal(block.checksums(), blocks[0].checksums())
        np.testing.assert_array_equal(block.haploid, blocks[0].haploid)


@pytest.mark.parametrize("compression", ["zlib", "zstd"])
@pytest.mark.parametrize(
    ("block", "stated", "message"),
    [
        (expanded_block([2] * 37, [0, 0] * 36 + [200, 57]), None, "more than 1"),
        (expanded_block([1] + [2] * 36, [9] + [200, 57] * 36, 1), None, "more than 1"),
        (expanded_block([2] * 37, [0] * 73), None, "do not fit"),
        (expanded_block([1] + [2] * 36, [0] * 72, 1), None, "do not fit"),
        (expanded_block([1] + [2] * 36, [0] * 74, 1), None, "do not fit"),
        (expanded_block([2] * 37, [0] * 74, samples=36), None, "do not fit"),
        (expanded_block([2] * 37, [0] * 74), 120, "stated length"),
        (expanded_block([2] * 37, [0] * 73), 121, "stated length"),
    ],
    ids=range(8),
)
def test_a_variant_that_makes_no_sense_is_named(tmp_path, compression, block, stated, message):
    records = write_block(path := tmp_path / "g.bgen", block, 37, stated, compression)
    for code in DECODERS:
        for has_libdeflate in (True, False):
            with pytest.raises(InputError, match=rf"g\.bgen: variant odd .*{message}"):
                read_usual(path, code, np.arange(5), records, has_libdeflate)


@pytest.mark.parametrize(
    "block",
    [
        expanded_block([2] * 4, [0] * 4, depth=4),
        expanded_block([2] * 4, [0] * 16, depth=16),
        expanded_block([3, 1, 2, 2], [0] * 8, 1, 3),
        expanded_block([1, 2, 2, 2], [0] * 8),
        expanded_block([2] * 4, [128] * 8),
    ],
    ids=["4 bits", "16 bits", "triploid", "a stray ploidy", "rounded up"],
)
def test_unusual_variants_are_left_to_the_libraries(tmp_path, block):
    records = write_block(path := tmp_path / "g.bgen", block, 4)
    assert all(read_usual(path, code, np.arange(4), records) is None for code in DECODERS)


def test_a_ploidy_of_0_is_a_missing_call(tmp_path):
    block = expanded_block([0, 1, 2, 0x82, 0], [7, 1, 2, 255, 255], 0)
    records = write_block(path := tmp_path / "g.bgen", block, 5)
    for code in DECODERS:
        found = read_usual(path, code, np.arange(5), records)
        assert found.codes.tolist() == [[-1, 496, 506, -1, -1], [0] * 5]


@settings(max_examples=12)
@given(SEEDS, st.sampled_from(COMPRESSIONS))
def test_every_decoder_makes_the_same_of_damage(tmp_path_factory, seed, compression):
    random = np.random.default_rng(seed)
    path, codes, _ = random_file(tmp_path_factory.mktemp("bgen"), random, 61, compression, 6)
    records, whole = Indexed(path).variants["record"].to_numpy(), path.read_bytes()
    for _ in range(40):
        data, place = bytearray(whole), random.integers(records[0], len(whole))
        data[place] ^= 1 << random.integers(8)
        path.write_bytes(data[:place] if (cut := random.random() < 0.1) else data)
        found = [None] * len(DECODERS)
        for number, code in enumerate(DECODERS):
            with suppress(InputError):
                block = read_usual(path, code, np.arange(61), records)
                found[number] = None if block is None else block.codes.tolist()
        assert found == found[:1] * len(found)
        if found[0] is not None:
            assert not cut and np.min(found[0]) >= -1 and np.max(found[0]) <= 510
            assert compression != "zlib" or found[0] == codes.tolist()  # it alone has a checksum


def test_the_deflate_package_exports_libdeflate():
    if not importlib.util.find_spec("deflate"):
        absent("needs the deflate package")
    stored, target = np.frombuffer(zlib.compress(b"a" * 99), np.uint8), np.zeros(99, np.uint8)
    assert libdeflate.new_inflater().inflate(stored, target) and target.tobytes() == b"a" * 99


def test_the_benchmarks_files_need_no_genotype_library(tmp_path):
    tests = Path(__file__).parents[1]
    script = f"""
import sys
sys.modules.update(dict.fromkeys("bgen cbgen deflate pgenlib pydantic scipy torch yaml".split()))
sys.path[:0] = [{str(tests)!r}, {str(tests.parent / "benchmarks")!r}]
import numpy as np
from pathlib import Path
from readers import DECODERS, Indexed
from synthetic import Inputs
for compression in ("zlib", "zstd"):
    indexed = Indexed(Inputs(Path(), 301).bgen(20, compression))
    np.save(compression, indexed.read(DECODERS[-1], np.arange(301)).codes)
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path)
    for compression in ("zlib", "zstd"):
        [path] = tmp_path.glob(f"*{compression}.bgen")
        with bgen.BgenReader(path) as reader:
            theirs = np.rint([255 * one.alt_dosage for one in reader])
        np.testing.assert_array_equal(np.load(tmp_path / f"{compression}.npy"), theirs)
