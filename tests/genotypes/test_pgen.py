"""The PGEN reader against pgenlib and the written values, in every way that a record is stored."""

import struct

import numpy as np
import pgenlib
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from formats import write_pgen
from manygwas import InputError
from manygwas.genotypes.packed import PackedBlock
from manygwas.genotypes.plink_headers import read_header, read_index_block
from outside import peer
from products import PRODUCTS
from readers import DECODERS, Indexed, some_of

SEEDS = st.integers(0, 2**32)
SAMPLES = st.integers(1, 9) | st.integers(250, 260) | st.integers(10, 1500)


def varied_calls(random, variants, samples):
    """Common, rare, nearly fixed, nearly all missing, and near copies of the variant before."""
    rows = []
    for _ in range(variants):
        shares = random.dirichlet(np.full(4, random.choice([0.1, 0.3, 3])))
        rows.append(random.choice([0, 1, 2, -9], samples, p=shares))
        if len(rows) > 1 and random.random() < 0.4:
            copy = rows[-2] if random.random() < 0.5 else np.where(rows[-2] < 0, -9, 2 - rows[-2])
            rows[-1] = np.where(random.random(samples) < 0.02, rows[-1], copy)
    return np.array(rows)


def varied_dosages(random, variants, samples):
    """In units of 1/16384, with from none to all of a variant's samples uncertain."""
    calls = varied_calls(random, variants, samples)
    share = random.choice([0, 0.02, 0.3, 1], (variants, 1))
    blur = random.integers(1, random.choice([1500, 8000]), calls.shape)
    codes = np.abs(calls * 2**14 - blur * (random.random(calls.shape) < share))
    return np.where(calls < 0, -1, codes)


def write(folder, calls=None, codes=None):
    variants, samples = (codes if calls is None else calls).shape
    ids, records = [f"s{n}" for n in range(samples)], [("1", "v", "C", "A")] * variants
    if calls is None:
        return write_pgen(folder / "g.pgen", ids, records, dosages=copies(codes, 2**14))
    pairs = np.where(calls[..., None] < 0, -9, calls[..., None] > [1, 0])
    return write_pgen(folder / "g.pgen", ids, records, pairs.reshape(variants, -1))


def copies(codes, unit=1):
    return np.where(codes < 0, np.nan, codes / unit)


def kinds_in(path):
    with path.open("rb") as stream:
        return set(read_index_block(stream, read_header(path), 0).kinds.tolist())


def check(path, expected, random):
    indexed = Indexed(path)
    rows, positions = (some_of(random, count) for count in expected.shape)
    blocks = [indexed.read(decoder, positions, rows) for decoder in DECODERS]
    for block in [*blocks, indexed.read(DECODERS[-1], positions, rows, packed=False)]:
        found = block.dosages(np.arange(len(rows)))
        np.testing.assert_array_equal(found, expected[np.ix_(rows, positions)])
    assert len({block.checksums().tobytes() for block in blocks}) == 1
    return blocks[-1]


@given(seed=SEEDS, samples=SAMPLES)
@example(seed=1, samples=256)  # where a sample's number takes another byte
@example(seed=2, samples=2**16)
def test_hard_calls_come_packed(tmp_path_factory, seed, samples):
    random = np.random.default_rng(seed)
    calls = varied_calls(random, 30, samples)
    path = write(tmp_path_factory.mktemp("pgen"), calls)
    assert isinstance(check(path, copies(calls), random), PackedBlock)


@given(seed=SEEDS, samples=SAMPLES)
def test_dosages_come_in_16_bits(tmp_path_factory, seed, samples):
    random = np.random.default_rng(seed)
    codes = varied_dosages(random, 30, samples)
    codes[0, 0] = 77
    block = check(write(tmp_path_factory.mktemp("pgen"), codes=codes), copies(codes, 2**14), random)
    assert block.padded.dtype == np.uint16
    np.testing.assert_array_equal(copies(block.codes, 2**14), block.dosages(np.arange(len(block))))


def test_those_files_hold_every_kind_of_record(tmp_path):
    random = np.random.default_rng(0)
    kinds = kinds_in(write(tmp_path, codes=varied_dosages(random, 200, 700)))
    assert {kind & 7 for kind in kinds} == {0, 1, 2, 3, 4, 6, 7}
    assert {kind & 0x60 for kind in kinds} == {0, 0x20, 0x40, 0x60}


def test_multiallelic_records_among_linked_ones(tmp_path):
    random = np.random.default_rng(0)
    alleles = np.tile(random.integers(0, 2, 2 * 301), (12, 1))
    counts = np.array([3, 2, 2, 4, 2, 3, 3, 2, 2, 3, 2, 2])
    for row, count in zip(alleles[:9], counts, strict=False):  # the tenth has no second ALT
        row[row > 0] = random.integers(1, count, (row > 0).sum())
    alleles[:, 6:8] = -9
    records = [("1", "v", "C", ",".join("ATG"[: count - 1])) for count in counts]
    path = write_pgen(tmp_path / "m.pgen", [f"s{n}" for n in range(301)], records, alleles)
    expected = [
        np.where(row[::2] < 0, np.nan, (row.reshape(-1, 2) == allele).sum(axis=1))
        for row, count in zip(alleles, counts, strict=True)
        for allele in range(1, count)
    ]
    for _ in range(6):
        check(path, np.array(expected), random)


def test_plink2s_phased_dosages(tmp_path):
    peer(
        *("plink2", "--dummy", 403, 60, 0.03, "phase-freq=0.6", "dosage-freq=0.3", "--seed", 1),
        *("--threads", 1, "--out", tmp_path / "g"),
    )
    path, expected = tmp_path / "g.pgen", np.empty((60, 403))
    assert any(kind & 0x10 and kind & 0x60 for kind in kinds_in(path))
    with pgenlib.PgenReader(bytes(path)) as reader:
        reader.read_dosages_range(0, 60, expected)
    for seed in range(4):
        check(path, copies(expected), np.random.default_rng(seed))


@pytest.mark.parametrize("mode", [2, 3, 4])
def test_records_of_fixed_width(tmp_path, mode):
    random = np.random.default_rng(mode)
    calls = varied_calls(random, 9, 12)
    codes = np.where(calls < 0, -1, np.abs(calls * 2**14 - (mode > 2) * 100))
    tracks = [
        ((calls & 3).reshape(9, 3, 4) @ [1, 4, 16, 64]).astype(np.uint8),
        codes.astype("<u2").view(np.uint8),
        np.zeros((9, 24), np.uint8),
    ]
    path = write(tmp_path, calls)
    header = struct.pack("<2sBIIB", b"\x6c\x1b", mode, 9, 12, 0x40)
    path.write_bytes(header + np.hstack(tracks[: mode - 1]).tobytes())
    check(path, copies(codes, 2**14), random)


def test_a_read_across_two_blocks_of_the_index(tmp_path):
    random = np.random.default_rng(0)
    calls = np.tile(varied_calls(random, 100, 21), (660, 1))
    path = write(tmp_path, calls[:1])
    with pgenlib.PgenWriter(bytes(path), 21, len(calls), False) as writer:
        writer.append_biallelic_batch(calls.astype(np.int8))
    path.with_suffix(".pvar").write_text("#CHROM\tPOS\tID\tREF\tALT\n" + "1\t1\tv\tC\tA\n" * 66000)
    check(path, copies(calls), random)


@settings(max_examples=10)
@given(seed=SEEDS, has_dosages=st.booleans())
def test_damage_is_refused_or_reads_as_in_pgenlib(tmp_path_factory, seed, has_dosages):
    random, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("pgen")
    if has_dosages:
        path = write(folder, codes=varied_dosages(random, 20, 301))
    else:
        path = write(folder, varied_calls(random, 20, 301))
    indexed, whole, positions = Indexed(path), path.read_bytes(), np.arange(301)
    for _ in range(60):
        data = bytearray(whole)
        data[random.integers(12, random.choice([80, len(data)]))] ^= 1 << random.integers(8)
        path.write_bytes(data)
        try:
            block = indexed.read(DECODERS[-1], positions)
        except InputError as error:
            assert "g.pgen" in str(error)
            continue
        try:  # the format has no checksum, so a changed call can still be a valid one
            theirs = indexed.read(None, positions)
        except InputError:
            continue
        assert np.array_equal(block.checksums(), theirs.checksums())


@pytest.mark.parametrize("decoder", DECODERS)
def test_a_dosage_above_two_and_a_file_cut_short_are_refused(tmp_path, decoder):
    path = write(tmp_path, codes=np.full((3, 40), 300))
    indexed, data = Indexed(path), path.read_bytes()
    for damaged in (data[:-1] + b"\x90", data[:-1]):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match=r"g\.pgen cannot be decoded"):
            indexed.read(decoder, np.arange(40))


@pytest.mark.parametrize("product", PRODUCTS)
@pytest.mark.parametrize("unit", [255, 2**14])
def test_a_product_reads_16_bits_as_unsigned_and_as_missing_above_two_copies(product, unit):
    codes = np.zeros((3, 8), np.uint16)
    codes[:, 1] = 2 * unit, 2 * unit + 1, 65535
    genotypes = product.genotypes(torch.from_numpy(codes.view(np.int16)), unit)
    second = product.weights(torch.eye(8, dtype=torch.int8)[1:2], 1)
    assert genotypes.incomplete.tolist() == [1, 2]
    assert genotypes.called.times(second)[0, :3].tolist() == [2 * unit, 0, 0]
