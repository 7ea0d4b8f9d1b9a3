import io
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from manygwas import open_results
from manygwas.cli import main
from manygwas.store.tiles import Store
from studies import Study


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    study = Study(tmp_path_factory.mktemp("query"), traits=3)
    study.variants = [("1" if n < 30 else "X", f"v{n}", 1000 * n + 1, "A", "C") for n in range(60)]
    study.variants[58] = ("PAR2", *study.variants[58][1:])
    study.sexes = [2] * 240
    study.traits["y0"] += 300 * study.genotypes[:, 3]
    study.traits.columns = ["y0", "größe", "=cmd"]
    study.run()
    return str(study.output)


def query(capsys, *arguments):
    capsys.readouterr()
    assert main(["query", *arguments]) == 0
    return pd.read_csv(io.StringIO(capsys.readouterr().out), sep="\t")


def test_a_variant_has_a_row_for_each_trait(folder, capsys):
    table = query(capsys, folder, "--variant", "v3")
    expected = open_results(folder).trait("y0")
    assert list(table) == ["trait", *expected]
    assert table["trait"].tolist() == ["y0", "größe", "'=cmd"]
    numbers = ["pos", "eaf", "n", "beta", "se", "t", "neg_log10_p"]
    np.testing.assert_allclose(table[numbers][:1], expected[numbers][3:4], rtol=1e-6)
    assert 308 < table["neg_log10_p"][0] < np.inf


@pytest.mark.parametrize(
    ("region", "ids"),
    [
        ("1:1,001-3,001", ["v1", "v2", "v3"]),
        ("chrX:0-31001", ["v30", "v31"]),
        ("23:59001-99999999999999999999", ["v59"]),
        ("X:57001-59001", ["v57", "v58", "v59"]),
        ("PAR2:57001-59001", ["v58"]),
        ("1:2-3", []),
    ],
)
def test_a_region_includes_both_ends(folder, capsys, region, ids):
    table = query(capsys, folder, "--region", region, "--trait", "größe", "--trait", "größe")
    assert table["id"].tolist() == ids
    assert table["trait"].tolist() == ["größe"] * len(ids)


@pytest.mark.parametrize("store", ["full", "hits"])
def test_several_variants_and_regions_give_each_test_once(study, capsys, monkeypatch, store):
    study.variants = [(str(1 + n // 30), f"v{n}", 1 + n % 30, "A", "C") for n in range(60)]
    study.run(scan={"store": store, "hit_p": 1})
    reads, read = [], Store.read
    monkeypatch.setattr(Store, "read", lambda *given: reads.append(given) or read(*given))
    flags = ["--variant=v59", "--variant=v0", "--variant=v5", "--variant=v0"]
    flags += ["--region=1:4-9", "--region=1:5-6", "--region=chr1:9-10", "--region=2:2-2"]
    table = query(capsys, str(study.output), *flags)
    ids = [f"v{n}" for n in (0, 3, 4, 5, 6, 7, 8, 9, 31, 59)]
    assert table["id"].tolist() == np.repeat(ids, 4).tolist()
    assert len(reads) == len({str(given[1:]) for given in reads})
    expected = open_results(study.output).trait("y2").set_index("id")["beta"][ids]
    np.testing.assert_allclose(table["beta"][2::4], expected, rtol=1e-6)


def test_files_of_variants_and_regions(folder, tmp_path, capsys):
    files = {
        "a.txt": "v59\r\nrs0\r\nv2\r\n",
        "b.csv": "CHR,START,STOP\nchrX,31001,32001\n",
        "c.bed": "1\t10001\t12001\n",  # after v10, up to v12
        "d.txt": "rs0\n",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    ids, table, bed, strangers = (str(tmp_path / name) for name in files)
    flags = ["--variants", ids, "--regions", table, "--regions", bed, "--variant", "v0"]
    found = query(capsys, folder, *flags, "--trait", "y0")
    assert found["id"].tolist() == ["v0", "v2", "v11", "v12", "v31", "v32", "v59"]
    assert main(["query", folder, "--variants", ids]) == 0
    assert f"for 1 of the 3 IDs in {ids}: 'rs0'" in capsys.readouterr().err
    assert main(["query", folder, "--variants", strangers]) == 1
    assert f"No ID in {strangers}" in capsys.readouterr().err


def test_traits_are_globs_unless_they_are_exact_names(study, capsys):
    study.traits.columns = ["a[1]", "a1", "b*", "b2"]
    study.run()
    for pattern, names in {"a[1]": ["a[1]"], "a*": ["a[1]", "a1"], "b*": ["b*"]}.items():
        table = query(capsys, str(study.output), "--variant", "v1", "--trait", pattern)
        assert table["trait"].tolist() == names


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--region", "1"], "Write CHR:A-B"),
        (["--region", "1:a-b"], "Write CHR:A-B"),
        (["--region", "1:,-5"], "Write CHR:A-B"),
        (["--region", "1:9-5"], "ends before it starts"),
        (["--variant", "rs0"], "rs0"),
        (["--variant", "rs0", "--variant", "v1"], "named 'rs0'."),
        (["--variant", "v1", "--trait", "y0", "--trait", "z*"], "'z*' is not a tested trait"),
        (["--variant", "v1", "--trait", "Y0"], "Did you mean 'y0'?"),
    ],
)
def test_bad_input_gives_one_message(folder, capsys, arguments, message):
    capsys.readouterr()
    assert main(["query", folder, *arguments]) == 1
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert message in err


def test_a_closed_pipe_is_no_error(folder):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "manygwas", "query", folder, "--variant", "v1"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, timeout=120)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")
