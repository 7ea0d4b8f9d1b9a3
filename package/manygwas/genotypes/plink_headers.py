"""Checks that a .bed or .pgen is whole and fits its tables, which pgenlib finds out too late."""

import struct
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from manygwas.errors import InputError

MAGIC = b"\x6c\x1b"
BED, FIXED_CALLS, FIXED_DOSAGES, FIXED_PHASED_DOSAGES, STANDARD = 0x01, 0x02, 0x03, 0x04, 0x10
RECORDS_PER_BLOCK = 2**16
DOSAGE_BITS = 0x60
PROBED_RECORDS = 512
# A .bed does not state its number of samples, so indexing leaves it in a note of this name.
SAMPLE_COUNT = "samples.txt"


@dataclass(frozen=True)
class Header:
    mode: int
    records: int = 0  # a .bed states neither count
    samples: int = 0
    size: int = 0  # of the whole file, as the header implies
    has_dosages: bool = False


def read_header(path: Path) -> Header:
    with path.open("rb") as stream:
        start = stream.read(12)
        if len(start) < 3 or start[:2] != MAGIC:
            raise InputError(
                f"{path} does not begin like a PLINK genotype file. Check the path; if the file "
                "is compressed, unpack it, and if it is damaged, copy it again."
            )
        mode = start[2]
        if mode == BED:
            return Header(mode)
        if mode not in (FIXED_CALLS, FIXED_DOSAGES, FIXED_PHASED_DOSAGES, STANDARD):
            raise InputError(
                f"{path} uses PLINK's storage mode {mode:#04x}, which cannot be streamed. "
                "Rewrite it with plink2 --make-pgen."
            )
        try:
            records, samples, control = struct.unpack("<IIB", start[3:])
            if mode == STANDARD:
                return Header(mode, records, samples, *_walk_index(stream, records, control))
        except (struct.error, ValueError):
            raise InputError(f"{path} is cut short within its header. Copy it again.") from None
    width = -(-samples // 4) + 2 * samples * (mode - FIXED_CALLS)
    flags = -(-records // 8) if control >> 6 == 3 else 0
    return Header(mode, records, samples, 12 + flags + records * width, mode != FIXED_CALLS)


def _walk_index(stream: BinaryIO, records: int, control: int) -> tuple[int, bool]:
    """Where the last record ends, and whether any record holds dosages."""
    if control & 8:  # compact layouts for a handful of samples, which hold hard calls only
        return 0, False
    blocks = -(-records // RECORDS_PER_BLOCK)
    starts = np.frombuffer(stream.read(8 * blocks), "<u8").reshape(blocks)
    length_bytes, end, has_dosages = (control & 3) + 1, 0, False
    for block, block_start in enumerate(starts):
        count = min(RECORDS_PER_BLOCK, records - block * RECORDS_PER_BLOCK)
        kinds = np.frombuffer(stream.read(count if control & 4 else -(-count // 2)), np.uint8)
        has_dosages |= bool(control & 4 and (kinds & DOSAGE_BITS).any())
        lengths = np.frombuffer(stream.read(count * length_bytes), np.uint8).reshape(count, -1)
        end = int(block_start) + sum(int(n) << 8 * i for i, n in enumerate(lengths.sum(axis=0)))
        stream.seek(count * (control >> 4 & 3) + (-(-count // 8) if control >> 6 == 3 else 0), 1)
    return end, has_dosages


def check_fit(
    path: Path, sample_table: str, samples: int, variant_table: str, records: int
) -> None:
    header, size = read_header(path), path.stat().st_size
    fix = "It is cut short, or these files do not belong together: copy all three again."
    if header.mode == BED:
        expected = 3 + records * -(-samples // 4)
        if size != expected:
            raise InputError(
                f"{path} has {size:,} bytes, but the {samples:,} samples in {sample_table} and "
                f"the {records:,} variants in {variant_table} need {expected:,}. {fix}"
            )
        if not _last_byte_fits(path, samples, records):
            raise InputError(
                f"{path} does not hold the {samples:,} samples in {sample_table}: lines seem to "
                "have been added or removed there. Restore the file that came with the genotypes. "
                "If its last sample really has two copies of every first allele, convert the "
                "files with plink2 --make-pgen."
            )
    elif (header.samples, header.records) != (samples, records):
        raise InputError(
            f"{path} holds {header.samples:,} samples and {header.records:,} variants, but "
            f"{sample_table} lists {samples:,} and {variant_table} lists {records:,}. "
            "Restore the tables that came with the genotypes."
        )
    elif size < header.size:
        raise InputError(
            f"{path} has {size:,} bytes where its header promises {header.size:,}. "
            "It is cut short: copy it again."
        )


def _last_byte_fits(path: Path, samples: int, records: int) -> bool:
    """A .bed's size hides a miscount of up to three samples, but its last bytes show it."""
    width, used = -(-samples // 4), (samples - 1) % 4 + 1
    with path.open("rb") as stream:
        last = []
        for record in np.linspace(0, records - 1, min(records, PROBED_RECORDS)).astype(int):
            stream.seek(3 + (record + 1) * width - 1)
            last.append(stream.read(1)[0])
    padding = {byte >> 2 * used for byte in last}
    final_sample = {byte >> 2 * (used - 1) & 3 for byte in last}
    first_sample = {byte & 3 for byte in last}
    is_padding = used > 1 and len(last) >= 100 and final_sample == {0} and len(first_sample) > 2
    return len(padding) == 1 and not is_padding
