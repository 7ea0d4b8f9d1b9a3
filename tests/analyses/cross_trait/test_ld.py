import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from architecture import World, linked_genotypes
from manygwas import InputError
from manygwas.analyses.cross_trait.reference import Reference
from plain_ld import ArrayGenotypes, plain_scores, windows_of
from products import PRODUCTS


@pytest.mark.parametrize("product", PRODUCTS)
@given(
    st.integers(0, 99),
    st.integers(20, 70),
    st.integers(1, 90),
    st.integers(0, 60),
    st.sampled_from([0, 0.1]),
    st.sampled_from([1, 255, 2**14]),
)
def test_scores_are_those_of_the_plain_formula(product, seed, samples, variants, width, gaps, unit):
    random = np.random.default_rng(seed)
    dosages = linked_genotypes(random, samples, variants).T
    dosages[:, :2] = 0, 2
    dosages = (dosages + np.rint(random.normal(0, 0.1 * unit, dosages.shape)) / unit).clip(0, 2)
    dosages[:, 2:][random.random((variants, samples - 2)) < gaps] = np.nan
    positions = np.sort(random.integers(0, 100, variants))
    values = random.random((variants, 2))
    stretch = ArrayGenotypes(dosages, unit).stretch()
    found = [
        windows_of(positions, width, product, threads).scores(stretch, values) for threads in (1, 3)
    ]
    np.testing.assert_allclose(found[0], plain_scores(dosages, positions, width, values), atol=1e-9)
    np.testing.assert_array_equal(*found)


@pytest.fixture
def world(tmp_path):
    world = World(tmp_path, samples=60, variants=1000)
    world.sumstats = {"a": world.write("a", world.study())}
    return world


def scores(found, chrom=1):
    return pd.read_csv(found.folder / f"ld_scores/{chrom}.l2.ldscore.gz", sep="\t")


def test_unsorted_files_a_sample_list_and_a_window_of_snps(world):
    from studies import write_plink

    world.genotypes[:40, 7] = 2  # which then varies among no kept sample
    order = world.random.permutation(1000)
    variants = [world.variants[n] for n in order]
    write_plink(world.folder / "panel", world.genotypes[:, order], world.ids, variants)
    (keep := world.folder / "keep").write_text("\n".join(world.ids[:40]))
    found = world.run(
        sumstats=world.sumstats, window_bp=None, window_snps=9, reference_samples=keep
    )
    used = np.flatnonzero(world.genotypes[:40, :500].std(axis=0))
    expected = plain_scores(
        world.genotypes[:40, used].T, np.arange(len(used)), 9, np.ones(len(used))
    )
    assert scores(found)["SNP"].tolist() == [f"rs{n + 1}" for n in used]
    np.testing.assert_allclose(scores(found)["L2"], expected, rtol=1e-6)


def test_annotations_and_reading_the_scores_back(world):
    annotation = world.random.random(1000).round(2)
    table = pd.DataFrame(
        {"SNP": [row[1] for row in world.variants], "base": 1, "coding": annotation}
    )
    table[:500][::-1].to_csv(world.folder / "a.1.annot.gz", sep="\t", index=False)
    table[500:][["coding"]].to_csv(world.folder / "a.2.annot.gz", index=False)
    (listed := world.folder / "list").write_text("\n".join(table["SNP"][::2]))
    found = world.run(
        sumstats=world.sumstats,
        annotations=world.folder / "a.{chrom}.annot.gz",
        regression_variants=listed,
    )
    for chrom, rows in ((1, slice(500)), (2, slice(500, None))):
        positions = np.array([row[2] for row in world.variants[rows]])
        values = np.column_stack([np.ones(500), annotation[rows]])
        expected = plain_scores(world.genotypes[:, rows].T, positions, 40_000, values)[::2]
        np.testing.assert_allclose(
            scores(found, chrom)[["baseL2", "codingL2"]], expected, rtol=1e-6
        )
        counts = np.loadtxt(found.folder / f"ld_scores/{chrom}.l2.M")
        np.testing.assert_allclose(counts, values.sum(axis=0))
    assert Reference(found.run.layout, 0).about.variants == 500
    saved = (found.folder / "ld_scores").rename(world.folder / "saved")
    again = world.run(sumstats=world.sumstats, ld_scores=saved)
    assert again.h2["h2"].item() == pytest.approx(found.h2["h2"].item(), abs=1e-6)


def test_faults_of_the_reference_are_explained(world):
    (listed := world.folder / "list").write_text("1:100\n1:200\n")
    (short := world.folder / "short").write_text("coding\n1\n0\n")
    for settings, message in [
        ({"window_bp": None, "window_cm": 1}, "panel.bim has no genetic positions on chromosome 1"),
        ({"regression_variants": listed}, "no ID in .*list is in the reference"),
        ({"annotations": short}, "short has 2 rows, and chromosome 1 of the reference has 500"),
        ({"reference_samples": listed}, "gives 0 samples"),
        ({"ld_scores": world.folder}, "is not a folder with files such as"),
        ({"reference": "nowhere.bed"}, "cross_trait.reference: nowhere.bed does not exist"),
        ({"window_snps": 5}, "window_bp and window_snps are both given"),
        ({"ld_scores": "x", "methods": "lava"}, "lava needs genotypes"),
        ({"methods": "popcorn"}, "popcorn needs two references"),
        ({"against": "b"}, "cross_trait.against: no trait is named 'b'"),
        ({"prevalence": {"a": 0.1}}, "'a' has a prevalence, but no numbers of cases"),
    ]:
        with pytest.raises(InputError, match=message):
            world.run(sumstats=world.sumstats, **settings)
