"""Lifting positions with a chain file, against a walk along its blocks."""

import gzip
from collections import defaultdict

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from architecture import COMPLEMENT, World, analyse, harmonised
from manygwas import InputError
from manygwas.cli import main
from manygwas.sumstats.liftover import MULTIPLY_MAPPED, UNMAPPED, Chain
from studies import Study, write_plink

LENGTH = 600_000


def chain(source, start, target, strand, image, blocks, lengths=(LENGTH, LENGTH)):
    """`blocks` are a size, and the gaps after it on each side."""
    blocks = [*blocks[:-1], blocks[-1][:1]]
    ends = [
        at + sum(one[0] + sum(one[n : n + 1]) for one in blocks)
        for n, at in enumerate((start, image), 1)
    ]
    head = f"chain 9 chr{source} {lengths[0]} + {start} {ends[0]}"
    head += f" chr{target} {lengths[1]} {strand} {image} {ends[1]} 1\n"
    return head + "".join("\t".join(map(str, one)) + "\n" for one in blocks) + "\n"


small = st.integers(0, 12)
blocks = st.lists(st.tuples(st.integers(1, 9), small, small), min_size=1, max_size=3)
chains = st.tuples(
    st.integers(1, 2), small, st.integers(1, 2), st.sampled_from("+-"), small, blocks
)


@given(st.lists(chains, min_size=1, max_size=4))
def test_each_base_goes_where_its_block_says(tmp_path_factory, chains):
    images = defaultdict(list)
    for source, start, target, strand, image, sizes in chains:
        bases = range(1, LENGTH + 1)[:: 1 if strand == "+" else -1]
        for size, skipped, inserted in sizes:
            for step in range(size):
                images[source, start + step + 1].append(
                    (target, bases[image + step], strand == "-")
                )
            start, image = start + size + skipped, image + size + inserted
    path = tmp_path_factory.getbasetemp() / "walked.chain"
    path.write_text("".join(chain(*one) for one in chains))
    places = [(source, pos) for source in (1, 2, 3) for pos in range(90)]
    lifted = Chain(path, "GRCh37", 22).lift(*np.transpose(places))
    for place, found in zip(places, zip(*vars(lifted).values(), strict=True), strict=True):
        if len(images[place]) == 1:
            assert found == images[place][0]
        else:
            assert found[0] == (MULTIPLY_MAPPED if images[place] else UNMAPPED)


def test_a_minus_strand_counts_from_the_far_end(tmp_path):
    """As the format's description has it: forward start = size - reverse end, counted from 0."""
    (path := tmp_path / "a").write_text("#Ensembl\r\nchain 1 1 50 + 10 13 2 100 - 5 8 1\r\n3\r\n")
    lifted = Chain(path, "GRCh38", 22).lift(np.ones(5, int), np.arange(10, 15))
    assert lifted.positions.tolist() == [0, 95, 94, 93, 0]


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """On its other build, chromosome 1 is shifted, has a gap and a doubled stretch, and chromosome
    2 is reversed."""
    world = World(tmp_path_factory.mktemp("builds"), samples=60, variants=1000)
    text = chain(1, 777, 1, "+", 0, [(100_000, 50_000, 50_000), (400_000,)])
    text += chain(1, 200_777, 2, "+", 7, [(20_000,)]) + chain(2, 0, 2, "-", 0, [(LENGTH,)])
    (path := world.folder / "38to37.chain.gz").write_bytes(gzip.compress(text.encode()))
    world.chain, world.text, world.plain = path, text, (plain := world.study())
    first, pos = plain["chrom"] == "1", plain["pos"]
    world.moved = moved = plain.assign(pos=np.where(first, pos + 777, LENGTH + 1 - pos))
    for allele in ("effect", "other"):
        moved.loc[~first, allele] = moved[allele].str.translate(COMPLEMENT)
    world.gap, world.doubled = (
        first & pos.between(a + 1, b) for a, b in [(1e5, 15e4), (2e5, 22e4)]
    )
    return world


def write(world, name, study, labels=("chrom", "pos")):
    table = study[[*labels, "effect", "other", "z", "n"]].rename(
        columns={"effect": "EA", "other": "OA"}
    )
    table.to_csv(path := world.folder / f"{name}.tsv", sep="\t", index=False)
    return str(path)


def test_a_study_on_the_other_build_is_as_it_would_be_on_ours(world, tmp_path):
    moved = write(world, "moved", world.moved)
    named = world.moved.assign(id=world.moved["chrom"] + ":" + world.moved["pos"].astype(str))
    sumstats = {
        "ours": write(world, "ours", world.plain[~(world.gap | world.doubled)]),
        "stated": {"path": moved, "genome_build": "GRCh38"},
        "unstated": moved,
        "within": write(world, "within", named, ["id"]),
        "rsids": write(world, "rsids", world.moved, ["id", "chrom", "pos"]),
    }
    found = world.run(sumstats=sumstats, chain=world.chain, reference_build="GRCh37")
    arrays, counts = harmonised(found), found.counts
    kept = ~np.isnan(arrays["ours"]["z"])
    for name in ("stated", "unstated", "within"):
        np.testing.assert_array_equal(arrays[name]["z"], arrays["ours"]["z"])
        row = counts.loc[name, ["lifted_from", "unmapped", "multiply_mapped", "reversed_strand"]]
        assert row.tolist() == ["GRCh38", 50, 20, kept[500:].sum()]
    assert counts.loc[["ours", "rsids"], "matched_by"].tolist() == ["position", "ID"]
    assert counts.loc[:, "kept":"allele_mismatch"].sum(axis=1).equals(counts["rows"])

    path = tmp_path / "a.sumstats.gz"
    flags = ["--trait", "unstated", "--output", str(path)]
    assert main(["catalogue", "export", str(found.folder.parent), *flags]) == 0
    table, plain = pd.read_csv(path, sep="\t"), world.plain[kept]
    assert table["SNP"].tolist() == plain["id"].tolist() and (table["N"] == 5000).all()
    np.testing.assert_allclose(
        table["Z"] * np.where(table["A1"] == plain["effect"].values, 1, -1), plain["z"], 1e-6
    )
    assert main(["catalogue", "export", str(found.folder.parent), *flags]) == 1


def test_a_scan_on_the_other_build_is_lifted(world, tmp_path):
    study, found = Study(tmp_path, samples=60, variants=1000, traits=1), []
    study.genotypes = world.genotypes
    for build, table in (("GRCh37", world.plain), ("GRCh38", world.moved)):
        given = study.config(scan={"max_inflation": None}, genome_build=build)
        labels = table.assign(id=".")[["chrom", "id", "pos", "effect", "other"]].to_numpy().tolist()
        given["genotypes"]["path"] = write_plink(
            tmp_path / build, world.genotypes, study.ids, labels
        )
        own = world.config(chain=world.chain, reference_build="GRCh37")["cross_trait"]
        found.append(harmonised(run := analyse(given | {"cross_trait": own}))["y0"]["z"])
    np.testing.assert_array_equal(found[1], np.where(world.gap | world.doubled, np.nan, found[0]))
    assert run.counts.loc["y0", ["lifted_from", "unmapped"]].tolist() == ["GRCh38", 50]


@pytest.mark.parametrize(
    ("study", "build", "change", "message"),
    [
        ("moved", None, None, "another genome build.*cross_trait.chain"),
        ("moved", "GRCh38", None, "is on GRCh38 and the reference is on GRCh37.*hg38ToHg19"),
        ("moved", "GRCh37", str, "said to be on GRCh37.*sumstats.a.genome_build: GRCh38"),
        ("plain", "GRCh38", str, "said to be on GRCh38.*sumstats.a.genome_build: GRCh37"),
        ("mixed", None, str, "names no build"),
        ("moved", None, lambda _: chain(1, 0, 1, "+", 99, [(5000,)]), "does not fit the reference"),
    ],
)
def test_a_wrong_or_doubtful_build_stops(world, study, build, change, message):
    world.mixed = pd.concat([world.plain[::2], world.moved[1::2]])
    settings = {"reference_build": "GRCh37"}
    if change:
        (path := world.folder / "changed.chain").write_text(change(world.text))
        settings["chain"] = path
    entry = {"path": write(world, "a", getattr(world, study)), "genome_build": build}
    with pytest.raises(InputError, match=message):
        world.harmonise(entry, **settings)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            chain(1, 0, 1, "+", 0, [(9,)], (249250621, 248956422)),
            "from GRCh37 to GRCh38.*hg38ToHg19",
        ),
        (chain(1, 0, 1, "+", 0, [(9,)], (247249719, 249250621)), "from NCBI36 to GRCh37"),
        (chain(1, 0, 1, "+", 0, [(9, 1, 1), (25,)])[:-3], "cut short at line 3"),
        (chain(1, 0, 1, "+", 0, [(9, 1, 1), (25,)])[:-4], "cut short at line 2"),
        ("<html>Not found</html>", "is no chain file"),
        ("", "aligns no autosome"),
    ],
    ids=range(6),
)
def test_a_faulty_chain_is_explained(tmp_path, text, message):
    (path := tmp_path / "a.chain").write_text(text)
    with pytest.raises(InputError, match=message):
        Chain(path, "GRCh37", 22)
