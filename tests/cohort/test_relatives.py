import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from manygwas.cohort import kinship
from manygwas.cohort.unrelated import samples_to_drop
from manygwas.kernels.kinship import Tile, as_bits, may_exceed
from manygwas.kernels.kinship import kinship as exact_kinship
from outside import peer
from studies import Study, run_stages, write_plink


@pytest.fixture
def families(tmp_path):
    """A trio, a family of four, a duplicate, and two half-siblings with all their parents."""
    study = Study(tmp_path, samples=150, variants=6000, traits=1)
    calls, random = study.genotypes, study.random
    for child, *parents in ((2, 0, 1), (5, 3, 4), (6, 3, 4), (10, 9, 20), (11, 9, 21)):
        calls[child] = sum(random.binomial(1, calls[parent] / 2) for parent in parents)
    calls[8] = calls[7]
    calls[random.random(calls.shape) < 0.01] = np.nan
    return study


def one_variant(study):
    """Only it is scanned. Kinship and missing calls still come from all."""
    (path := study.folder / "one.txt").write_text("v3\n")
    return {"extract": path}


def test_kinship_agrees_with_plink2_and_keeps_the_most_samples(families, monkeypatch):
    monkeypatch.setattr(kinship, "TILE_SAMPLES", 16)
    monkeypatch.setattr(kinship, "MAX_MISSING", 1)
    monkeypatch.setattr(kinship, "MIN_MAF", 0)
    results = families.run(samples={"unrelated": True}, variants={"min_mac": 60})
    prefix = families.folder / "g"
    peer(
        "plink2",
        "--bfile",
        prefix,
        "--make-king-table",
        "--king-table-filter",
        0.0884,
        "--out",
        prefix,
    )
    theirs, ours = (
        pd.read_csv(f"{prefix}.kin0", sep="\t"),
        families.read("../results-private/kinship/pairs.tsv"),
    )
    expected = {(row.IID2, row.IID1): row.KINSHIP for row in theirs.itertuples()}
    assert len(expected) == 13
    assert {(r.IID1, r.IID2): r.KINSHIP for r in ours.itertuples()} == pytest.approx(
        expected, abs=2e-6
    )

    kept = (
        families.read("../results-private/prepared/samples.tsv")["IID"]
        .str[1:]
        .astype(int)
        .to_numpy()
    )
    assert sorted(set(range(150)) - set(kept)) == [2, 5, 6, 8, 10, 11]
    assert families.qc()["samples"][0]["dropped"]["related"] == 6
    assert (results.trait("y0")["n"] == 144).all()


def test_kinship_resumes_at_the_row_of_tiles_that_was_interrupted(families, monkeypatch):
    monkeypatch.setattr(kinship, "TILE_SAMPLES", 32)
    families.genotypes = families.genotypes[:, :3000]
    config = families.config(samples={"unrelated": True})
    run_stages(config, until="find_relatives")
    whole = (listed := families.private / "kinship/pairs.tsv").read_bytes()
    computed, pairs = [], kinship.close_pairs

    def interrupted_once(bits, variants, top, cutoff):
        computed.append(top // 32)
        if computed == [0, 1]:
            raise KeyboardInterrupt
        return pairs(bits, variants, top, cutoff)

    monkeypatch.setattr(kinship, "close_pairs", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        run_stages(config, until="find_relatives")
    assert not listed.exists()
    run_stages(config, fresh=False, until="find_relatives")
    assert computed == [0, 1, *range(1, 5)]
    assert listed.read_bytes() == whole


def test_kinship_that_is_mostly_noise_is_refused(families):
    families.genotypes = np.repeat(families.genotypes[:, :150], 4, axis=1)  # strong LD is noisy
    assert "may be noise" in families.refusal(samples={"unrelated": True})


def test_samples_that_only_another_file_has_are_judged_too(families):
    calls, ids = families.genotypes, families.ids
    rest = [n for n in range(150) if n != 8]  # the duplicate of s7

    def run(chrom):
        variants = [(chrom, f"w{n}", n + 1, "A", "C") for n in range(2500)]
        paths = [
            write_plink(families.folder / "a", calls[rest, 2500:], [ids[n] for n in rest]),
            write_plink(families.folder / "b", calls[:, :2500], ids, variants),
        ]
        return {"genotypes": {"path": paths}, "samples": {"unrelated": True}}

    families.run(**run("2"))
    assert [one["kept"] for one in families.qc()["samples"]] == [144, 144]
    assert "kinship of 1 samples that the other genotypes lack ('s8')" in families.refusal(
        **run("X")
    )


def test_a_list_of_pairs_must_be_of_this_study(study):
    (pairs := study.folder / "pairs").write_text("t0 t1\n")
    assert "`samples.unrelated: false`" in study.refusal(samples={"unrelated": pairs})
    pairs.write_text("s0 s1\n")
    (study.folder / "remove").write_text("s0\ns1\n")
    study.run(samples={"unrelated": pairs, "remove": study.folder / "remove"})
    assert study.qc()["relatives"]["pairs"] == 0


@pytest.mark.parametrize(
    "content",
    [
        "s0 s2\ns1 s2\ns7 stranger\n",
        "ID1 ID2 HetHet IBS0 Kinship\ns0 s2 0 0 0.25\ns2 s1 0 0 0.24\ns5 s6 0 0 0.05\n",
        "IID1 IID2 PI_HAT\ns0 s2 0.5\ns1 s2 0.5\ns5 s6 0.15\n",
        "#FID1\tIID1\tFID2\tIID2\tKINSHIP\nf\ts0\tf\ts2\t0.25\nf\ts1\tf\ts2\t0.25\n",
    ],
)
def test_a_ready_list_of_pairs(study, content):
    (study.folder / "pairs").write_text(content)
    results = study.run(samples={"unrelated": study.folder / "pairs"})
    study.check(results, rows=np.arange(240) != 2)


def test_too_few_variants_for_kinship_is_an_error(study):
    assert "list of related pairs" in study.refusal(samples={"unrelated": True})


@given(st.lists(st.tuples(st.integers(0, 10), st.integers(0, 10)), max_size=30))
def test_no_larger_unrelated_set_exists(pairs):
    pairs = [(a, b) for a, b in pairs if a != b]

    def covers(dropped):
        return all(a in dropped or b in dropped for a, b in pairs)

    dropped = samples_to_drop(pairs)
    assert covers(dropped)
    assert not dropped or not any(map(covers, itertools.combinations(range(11), len(dropped) - 1)))


def test_a_large_tangle_leaves_no_pair():
    pairs = np.random.default_rng(0).integers(0, 3000, (6000, 2)).tolist()
    dropped = samples_to_drop(pairs)
    assert all(a == b or a in dropped or b in dropped for a, b in pairs)
    with_kept_relative = {a for pair in pairs for a, b in (pair, pair[::-1]) if b not in dropped}
    assert dropped <= with_kept_relative


@given(st.integers(0, 1000), st.floats(0, 0.3))
def test_the_screen_never_misses_a_pair(seed, missing):
    random = np.random.default_rng(seed)
    calls = random.binomial(2, 0.4, (12, 300)).astype(np.int8)
    calls[1] = calls[0]
    calls[random.random(calls.shape) < missing] = -9
    bits, cutoff = as_bits(calls), random.uniform(-0.1, 0.1)
    exact, tile = exact_kinship(bits[:, None], bits), Tile.of(bits, 300)
    signs = tile.calls.double() - 1
    close = may_exceed(cutoff, signs @ signs.T, tile, tile).numpy()
    assert close[exact > cutoff].all() and exact[0, 1] == 0.5
    assert (calls < 0).any() or (close == (exact > cutoff)).all()


def kept_numbers(study):
    return {int(name[1:]) for name in study.read("../results-private/prepared/samples.tsv")["IID"]}


def test_the_cutoff_applies_to_estimates_and_to_a_list(families):
    families.genotypes = families.genotypes[:, :3000]
    families.run(samples={"unrelated": True, "kinship": 0.354}, variants=one_variant(families))
    assert set(range(150)) - kept_numbers(families) == {8}
    assert families.qc()["relatives"]["kinship"] == 0.354
    (listed := families.folder / "pairs.txt").write_text(
        "ID1 ID2 Kinship\ns1 s2 0.06\ns3 s4 0.03\n"
    )
    run_stages(
        families.config(samples={"unrelated": listed, "kinship": 0.0442}), until="residualize"
    )
    assert set(range(150)) - kept_numbers(families) == {2}
    assert "noise alone" in families.refusal(samples={"unrelated": True, "kinship": 0.005})
    run = run_stages(families.config(samples={"kinship": 0.2}), until="residualize")
    assert "samples.kinship was not used" in run.layout.prepared().warnings[0]


def test_poorly_called_samples_are_plink2s_and_cost_no_relative(families):
    calls = families.genotypes = families.genotypes[:, :3000]
    calls[7, ::10] = np.nan  # s8 is its duplicate
    for sample, gaps in ((30, 150), (31, 151)):
        calls[sample] = np.nan_to_num(calls[sample])
        calls[sample, :gaps] = np.nan
    samples = {"max_missing": 0.05, "unrelated": True, "kinship": 0.354}
    results = families.run(samples=samples, variants=one_variant(families))
    prefix = families.folder / "g"
    peer(
        "plink2", "--bfile", prefix, "--mind", 0.05, "--make-just-fam", "--out", prefix.parent / "p"
    )
    theirs = {int(name[1:]) for name in (prefix.parent / "p.fam").read_text().split()[::6]}
    assert kept_numbers(families) == theirs == set(range(150)) - {7, 31}
    dropped = families.qc()["samples"][0]["dropped"]
    assert (dropped["max_missing"], dropped["related"]) == (2, 0)
    assert results.trait("y0")["n"].max() == 148
    calls[:, 0] = np.nan
    assert "every sample lacks" in families.refusal(samples={"max_missing": 0})
