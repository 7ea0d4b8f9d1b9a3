import numpy as np
import pytest

from architecture import linked_genotypes
from families import projected_inverse, reml_share, standardised
from manygwas import InputError
from manygwas.analyses.prepare.inflation import estimate
from structured import (
    components,
    drawn,
    mean_chi_square,
    polygenic,
    populations,
    sibships,
    study_of,
)
from studies import prepare_cohort, run_stages, tile_ids, write_plink


@pytest.fixture
def random():
    return np.random.default_rng(5)


def checked(study, **sections):
    """The table of estimates, and the message if the run stops."""
    try:
        prepare_cohort(study.config(**sections))
        message = ""
    except InputError as error:
        message = str(error)
    return study.read("inflation/traits.tsv").set_index("trait").sort_index(), message


def assert_true_to(table, study, null_calls):
    for name, row in table.iterrows():
        truth = mean_chi_square(null_calls, study.traits[name].to_numpy(), study.covariates)
        noise = np.hypot(row["se"], truth * (2 / null_calls.shape[1]) ** 0.5)
        assert abs(row["inflation"] - truth) < 3.5 * noise, name


def test_populations_stop_the_traits_that_differ_between_them(tmp_path, random):
    groups = np.arange(600) % 2
    calls, traits = populations(random, groups, 3000, 0.1), random.normal(size=(600, 4))
    traits[:, :3] += groups[:, None]
    traits[:, 1] = traits[:, 1] > 1.2
    traits[random.random(600) < 0.6, 2] = np.nan
    traits[groups == 1, 3] = np.nan
    study = study_of(tmp_path, calls[:, :1000], traits, chromosomes=1)
    study.genotypes[random.random(study.genotypes.shape) < 0.005] = np.nan
    table, message = checked(study, phenotypes={"binary": "y1"})
    assert_true_to(table, study, calls[:, 1000:])
    assert "3 of 4 trait(s)" in message
    assert f"'y0' {table['inflation']['y0']:.2f} times" in message
    assert "mostly from ancestry" in message
    for line in ("covariates.path:", "scan.model: mixed", "samples.unrelated: true"):
        assert line in message
    offered = float(message.split("`scan.max_inflation: ")[1].split("`")[0])
    assert not checked(study, scan={"max_inflation": offered})[1]
    assert not checked(study, scan={"max_inflation": None})[1]
    prepare_cohort(study.config(scan={"model": "mixed"}))


def test_a_new_limit_is_recorded_and_redoes_no_shard(tmp_path, random):
    study = study_of(tmp_path, sibships(random, 2, 2, 98, 200), random.normal(size=(100, 2)))
    run_stages(config := study.config())
    tiles = tile_ids(study.output)
    run_stages(config | {"scan": {"max_inflation": 2}}, fresh=False)
    assert tile_ids(study.output) == tiles
    assert study.qc()["inflation"]["limit"] == 2
    assert study.qc()["inflation"]["median"] == pytest.approx(1, abs=0.03)


def test_many_small_populations_are_seen(tmp_path, random):
    groups = np.arange(1500) % 50
    calls = populations(random, groups, 3000, 0.02)
    traits = random.normal(size=(1500, 2)) + random.normal(size=(50, 2))[groups] * [1, 0]
    study = study_of(tmp_path, calls[:, :1500], traits)
    table, message = checked(study)
    assert "1 of 2 trait(s)" in message
    assert_true_to(table, study, calls[:, 1500:])


def test_scattered_siblings_are_found_by_a_few_anchors_in_any_order(tmp_path, random, monkeypatch):
    monkeypatch.setattr(estimate, "COMPARISONS", 0)
    monkeypatch.setattr(estimate, "FEWEST_ANCHORS", 150)
    calls, traits = sibships(random, 1200, 3, 800, 2500), np.zeros((2000, 3))
    traits[:, 0] = polygenic(random, calls[:, :700], 0.8, 1)[:, 0]
    traits[:, 1] = random.normal(size=2000)
    traits[:45, 2] = 1  # a rare disease that runs in families
    study = study_of(tmp_path, calls[:, :700], traits)
    table, message = checked(study, phenotypes={"binary": "y2"})
    assert "2 of 3 trait(s)" in message
    assert "mostly from close relatives" in message
    assert_true_to(table, study, calls[:, 700:])

    order = random.permutation(2000)
    study.genotypes, study.ids = study.genotypes[order], [study.ids[n] for n in order]
    study.traits, study.covariates = study.traits.iloc[order], study.covariates.iloc[order]
    np.testing.assert_allclose(checked(study, phenotypes={"binary": "y2"})[0], table, atol=2e-4)


def test_a_small_cohort_stops_only_if_its_siblings_are_alike_beyond_chance(tmp_path, random):
    calls, traits = sibships(random, 80, 2, 0, 1000), np.exp(random.normal(size=(80, 400)))
    table, message = checked(study_of(tmp_path, calls, traits))
    assert table["inflation"].max() > 1.15
    assert not message
    traits = random.normal(size=(80, 400)) + 0.7 * random.normal(size=(40, 400)).repeat(2, axis=0)
    assert "close relatives" in checked(study_of(tmp_path, calls, traits))[1]


def test_true_signal_is_no_inflation(tmp_path, random):
    calls = linked_genotypes(random, 1500, 2400)
    calls[:6:2] = calls[1:6:2]  # a few twins
    traits = np.column_stack(
        [
            polygenic(random, calls, 0.9, 4),
            polygenic(random, calls[:, 1200:], 0.9, 2),
            calls[:, 1195:1205:3] + 0.3 * random.normal(size=(1500, 4)),
        ]
    )
    study = study_of(tmp_path, calls, traits, components(calls, 10), chromosomes=1)
    assert mean_chi_square(calls, traits[:, 0], study.covariates) > 3
    table, message = checked(study)
    assert not message
    design = np.column_stack([np.ones(1500), study.covariates])
    y = traits - design @ np.linalg.lstsq(design, traits)[0]
    from_twins = 2 * (y[:6:2] * y[1:6:2]).sum(axis=0) / np.square(y).sum(axis=0)
    np.testing.assert_allclose(table["inflation"], 1 + from_twins, atol=0.01)


@pytest.mark.parametrize(("founders", "switch"), [(6, 0), (60, 0.01)])
def test_one_region_in_ld_is_not_taken_for_ancestry(tmp_path, random, founders, switch):
    haplotypes, shape = random.random((founders, 500)) < 0.4, (2, 400, 500)
    stretches = (random.random(shape) < switch).cumsum(axis=2)
    copied = np.take_along_axis(random.integers(founders, size=shape), stretches, axis=2)
    calls = (haplotypes[copied, np.arange(500)] ^ (random.random(shape) < 0.02)).sum(axis=0)
    study = study_of(tmp_path, calls, calls[:, :3] + random.normal(size=(400, 3)), chromosomes=1)
    prepare_cohort(study.config())
    assert "not checked" in (study.output / "inflation/inflation.json").read_text()


@pytest.mark.parametrize(("founders", "mutation"), [(2, 0.3), (4, 0.2), (60, 0.02), (200, 0)])
def test_weak_ld_that_does_not_fade_along_a_region_stops_nothing(
    tmp_path, random, founders, mutation
):
    haplotypes = random.random((founders, 200)) < random.uniform(0.2, 0.8, 200)
    copies = haplotypes[random.integers(founders, size=(2, 600))]
    calls = (copies ^ (random.random(copies.shape) < mutation)).sum(axis=0)
    traits = 2 * calls[:, 10::20] + random.normal(size=(600, 10))
    study = study_of(tmp_path, calls, traits, chromosomes=1)
    study.genotypes[random.random(calls.shape) < 0.02] = np.nan
    prepare_cohort(study.config())
    assert "not checked" in (study.output / "inflation/inflation.json").read_text()


def test_one_region_still_shows_faint_populations_and_siblings(tmp_path, random):
    groups = np.arange(800) % 2
    calls, traits = populations(random, groups, 200, 0.02), random.normal(size=(800, 1))
    study = study_of(tmp_path, calls, traits + groups[:, None], chromosomes=1)
    assert "mostly from ancestry" in checked(study)[1]
    traits += random.normal(size=(100, 1)).repeat(8, axis=0)
    study = study_of(tmp_path, sibships(random, 800, 8, 0, 200), traits, chromosomes=1)
    assert "mostly from close relatives" in checked(study)[1]


@pytest.mark.parametrize("chromosomes", [1, 2])
def test_uncertain_dosages_show_ancestry_too(tmp_path, random, chromosomes):
    groups = np.arange(300) % 2
    dosages = 0.6 * populations(random, groups, 1600, 0.1) + 0.8 * random.random((300, 1600))
    traits = random.normal(size=(300, 1)) + groups[:, None]
    study = study_of(tmp_path, dosages[:, :600], traits, chromosomes=chromosomes)
    np.save(path := tmp_path / "g.npy", study.genotypes)
    (tmp_path / "ids.txt").write_text("\n".join(study.ids))
    table, message = checked(study, genotypes={"path": path, "sample": tmp_path / "ids.txt"})
    assert "mostly from ancestry" in message
    assert_true_to(table, study, dosages[:, 1000:])


@pytest.mark.parametrize(("variants", "chromosomes"), [(110, 1), (40, 4)])
def test_plain_ancestry_shows_in_few_variants(tmp_path, random, variants, chromosomes):
    groups = np.arange(500) % 2
    calls, traits = populations(random, groups, 1000, 0.1), random.normal(size=(500, 3))
    traits[:, 0] += groups
    traits[:, 1] += 3 * (calls[:, 5] - np.array([calls[n::2, 5].mean() for n in (0, 1)])[groups])
    study = study_of(tmp_path, calls[:, :variants], traits, chromosomes=chromosomes)
    table, message = checked(study)
    assert "1 of 3 trait(s)" in message
    truth = mean_chi_square(calls[:, variants:], traits[:, 0], study.covariates)
    assert table["inflation"]["y0"] == pytest.approx(truth, rel=0.35)
    study.covariates["group"] = groups
    prepare_cohort(study.config())


def test_siblings_show_in_few_variants_and_true_effects_do_not(tmp_path, random):
    shared = random.normal(size=(240, 2)) + random.normal(size=(60, 2)).repeat(4, axis=0)
    study = study_of(tmp_path, sibships(random, 240, 4, 0, 100), shared, chromosomes=1)
    assert "close relatives" in checked(study)[1]
    calls = sibships(random, 0, 4, 240, 100)
    traits = np.hstack([polygenic(random, calls, 0.9, 8), 3 * calls[:, :2] + shared])
    assert not checked(study_of(tmp_path, calls, traits))[1]


@pytest.mark.parametrize("apart", [False, True])
def test_a_mixed_model_stops_where_few_variants_leave_inflation(tmp_path, random, apart):
    calls = sibships(random, 240, 4, 0, 4400)
    traits = random.normal(size=(240, 3)) + random.normal(size=(60, 3)).repeat(4, axis=0)
    traits[:, 2] = polygenic(random, calls[:, :400], 0.7, 1)[:, 0]
    traits[::4, 1] = np.nan
    study, sections = study_of(tmp_path, calls[:, :400], traits), {"scan": {"model": "mixed"}}
    if apart:
        order = random.permutation(240)
        array = write_plink(tmp_path / "array", calls[order, :400], np.take(study.ids, order))
        study = study_of(tmp_path, calls[:, 400:430], traits)
        sections["mixed"] = {"genotypes": array}
    table, message = checked(study, **sections)
    assert "2 of 3 trait(s)" in message and "mixed.genotypes: FILE" in message
    z, design = standardised(calls[:, :400]), np.column_stack([np.ones(240), study.covariates])
    for name, y in study.traits.items():
        rows = y.notna().to_numpy()
        y, matrix, g = y.to_numpy()[rows], z[rows] @ z[rows].T / 400, calls[rows, 400:]
        share = reml_share(matrix, design[rows], y)
        p = projected_inverse(share * matrix + (1 - share) * np.eye(len(y)), design[rows])
        truth = np.mean((y @ p @ g) ** 2 / (g * (p @ g)).sum(axis=0)) * (len(y) - 3) / (y @ p @ y)
        assert table["inflation"][name] == pytest.approx(truth, abs=0.1)


@pytest.mark.parametrize(("one_copy", "male_sd"), [(2, 1.6), (1, 0.6)])
def test_x_stops_a_trait_that_varies_most_where_its_genotypes_do(
    tmp_path, random, one_copy, male_sd
):
    male, frequency = np.arange(1000) % 2 == 0, random.uniform(0.1, 0.9, 4000)
    calls = drawn(random, frequency, 1000)
    calls[male] = one_copy * (random.random((500, 4000)) < frequency)
    traits = random.normal(size=(1000, 3)) * np.where(male[:, None], [male_sd, 1, 1], 1)
    traits[:, 2] = random.random(1000) < np.where(male == (one_copy == 2), 0.4, 0.05)
    study = study_of(tmp_path, calls[:, :50], traits)
    study.variants = [("X" if n else "1", *row[1:]) for n, row in enumerate(study.variants)]
    study.sexes, binary = 2 - male, {"binary": "y2"}
    assert "between the sexes would inflate the tests of 1 of 2" in study.refusal(phenotypes=binary)
    truth = mean_chi_square(calls, traits[:, 0], np.column_stack([study.covariates, male]))
    assert study.read("inflation/x.tsv")["inflation"][0] == pytest.approx(truth, abs=0.07)
    (on_x := tmp_path / "x.txt").write_text(" ".join(f"v{n}" for n in range(1, 50)))
    prepare_cohort(study.config(phenotypes=binary, variants={"exclude": on_x}))
    study.traits.loc[male, "y0"] /= male_sd
    prepare_cohort(study.config(phenotypes=binary))
