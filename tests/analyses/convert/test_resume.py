"""A conversion that is killed goes on from its last part, and gives an unbroken one's bytes."""

import gzip
import os
from contextlib import closing, suppress

import numpy as np
import pyarrow.parquet as pq
import pytest

from manygwas import InputError
from manygwas.genotypes.converted import heads, parts
from manygwas.genotypes.converted.writer import Writer
from manygwas.genotypes.index import read_index
from studies import run_stages, snapshot, state_of
from vcfs import bgzip, record, study_records, vcf_text, write_vcf

HEIGHT = 4


class Killed(BaseException):
    pass


@pytest.fixture
def written(monkeypatch):
    """The parts that are begun, of a few records each. A job dies at the end of its `fatal` one."""

    class Begun(list):
        fatal = 0

        def shorten(self):
            monkeypatch.setattr(parts, "PART_CALLS", HEIGHT * (240 + parts.RECORD_CALLS))

    def finish(writer, counts, real=Writer.finish):
        real(writer, counts)
        begun.append(int(writer._arrays.stem.removeprefix("part")))
        if len(begun) == begun.fatal:
            raise Killed

    begun = Begun()
    monkeypatch.setattr(Writer, "finish", finish)
    return begun


def awkward_records():
    """What each gives depends on earlier ones. X's scale shows only in the fourth part."""

    def on(chrom, male, female, fields="GT:DS", **more):
        return record([male, female] * 120, fields, chrom, **more)

    return [
        on("1", "0/1:0.9", "0/0:0.25", info="R2=0.5"),
        on("1", "0/2", "1/2", "GT", alt="A,G"),
        on("1", "0/1", "1/1", "GT", filters="LowQual"),
        on("Y", "1:0.75", ".:."),
        *[on("2", "0/1", "1/1", "GT", filters="LowQual")] * HEIGHT,  # a part without variants
        *[on("X", "0:0.25", "0|1:1")] * HEIGHT,
        on("X", "1:1.75", "0|0:0"),
        *[on("X", "0:0.5", "0|1:1.25")] * HEIGHT,
        record(["0:0.5", ".:0.5", ".:0.25", "0|1:1"] * 60, "GT:DS", "X"),
        record(["1:0.5", ".:.", ".:0.25", ".:."] * 60, "GT:DS", "Y", alt="A"),
    ]


def contents(study):
    return {path.name: path.read_bytes() for path in study.private.glob("converted/*/*")}


def read_back(run):
    [file] = read_index(run.layout.index.parent)
    rows = np.arange(file.variants)
    with closing(file.reader(np.arange(3, 200))) as reader:
        block = reader.read(rows, np.ones_like(rows))
    labels = pq.read_table(file.table).to_pylist()
    quality = file.stated_quality and file.stated_quality.read_bytes()
    return block.dosages(rows), block.haploid, quality, file.skipped, labels


@pytest.mark.parametrize("name", ["g.vcf", "g.vcf.gz", "g.bcf", "g.geno.txt.gz"])
def test_killed_again_and_again_it_gives_the_same_bytes(study, written, name):
    path = study.folder / name
    if name == "g.vcf.gz":
        path.write_bytes(b"".join(bgzip(vcf_text(study.ids, awkward_records()).encode(), 5000)))
    elif "geno" in name:
        rows = (",".join(map(str, row)) for row in study.genotypes.T[: 4 * HEIGHT] * 0.75)
        path.write_bytes(gzip.compress("".join(f"v,A,C,{row}\n" for row in rows).encode()))
        path.with_name("g.samples.txt").write_text("\n".join(study.ids))
    else:
        write_vcf(path, study.ids, awkward_records())
    config = study.config(genotypes={"path": path})
    in_one_part = read_back(run_stages(config, until="index_variants"))
    written.shorten()
    written.clear()
    np.testing.assert_equal(read_back(run_stages(config, until="index_variants")), in_one_part)
    unbroken, order = contents(study), list(written)
    assert order == ([0, 1, 2, 3, 4] if "geno" in name else [0, 1, 2, 2, 3, 4])

    written.fatal, finished = 2, []
    for attempt in range(len(order)):
        written.clear()
        with suppress(Killed):
            run_stages(config, fresh=not attempt, until="gather_conversions")
        finished.append(written[0])
    assert finished == order and contents(study) == unbroken

    written.fatal = 0
    for lost in ("genotypes2.pgen", "part0.npz"):
        next(study.private.glob(f"converted/*/{lost}")).write_bytes(b"damaged")
        written.clear()
        run_stages(config, fresh=False, until="gather_conversions")
        assert contents(study) == unbroken
    assert written == [0]


def test_a_finished_copy_stays_until_all_of_the_next_is_whole(study, written):
    study.genotypes[::17, ::3] = np.nan
    study.run()
    expected, path = snapshot(study.output), study.folder / "g.vcf"
    written.shorten()
    config = study.config(genotypes={"path": write_vcf(path, study.ids, study_records(study))})
    run_stages(config)
    assert snapshot(study.output) == expected
    before = state_of(next(study.private.glob("converted/*")))

    study.genotypes = 2 - study.genotypes
    write_vcf(path, study.ids, [*study_records(study, slice(9)), record("0/1")])
    with pytest.raises(InputError, match="line 23: expected FORMAT"):
        run_stages(config, fresh=False)
    assert before.items() <= state_of(study.private).items()

    write_vcf(path, study.ids, study_records(study, slice(9)))
    run_stages(config, fresh=False)
    assert len(contents(study)) == 3 * 3 + 1
    np.testing.assert_allclose(
        snapshot(study.output)[0][0]["t"], -np.array(expected[0][0]["t"][:9])
    )


def test_no_part_of_a_damaged_download_outlasts_a_second_download(study, monkeypatch):
    """Plain gzip is checked only at its end, and wget gives each copy the server's time."""
    monkeypatch.setattr(parts, "PART_CALLS", 1000 * (240 + parts.RECORD_CALLS))
    monkeypatch.setattr(heads, "SAMPLED_BYTES", 1)
    text = vcf_text(study.ids, [record(["0/0", "0/1"] * 120)] * 8000)
    whole, path = gzip.compress(text.encode(), 0), study.folder / "g.vcf.gz"
    config = study.config(genotypes={"path": path})

    def download_and_convert(content):
        path.write_bytes(content)
        os.utime(path, (0, 0))
        return run_stages(config, fresh=False, until="index_variants")

    unsampled = 70_000  # by the file's digest
    damaged = whole[:unsampled] + whole[unsampled:].replace(b"0/0", b"1/1", 120)
    with pytest.raises(InputError, match="copy it again"):
        download_and_convert(damaged)
    assert read_back(download_and_convert(whole))[0].max() == 1
