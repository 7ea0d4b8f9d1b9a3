import numpy as np
import pytest

from architecture import linked_genotypes
from manygwas import InputError
from manygwas.inflation import estimate
from structured import components, mean_chi_square, polygenic, populations, sibships, study_of
from studies import prepare_cohort, run_stages, tile_ids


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


def test_uncertain_dosages_show_ancestry_too(tmp_path, random):
    groups = np.arange(300) % 2
    dosages = 0.6 * populations(random, groups, 1600, 0.1) + 0.8 * random.random((300, 1600))
    study = study_of(tmp_path, dosages[:, :600], random.normal(size=(300, 1)) + groups[:, None])
    np.save(path := tmp_path / "g.npy", study.genotypes)
    (tmp_path / "ids.txt").write_text("\n".join(study.ids))
    table, message = checked(study, genotypes={"path": path, "sample": tmp_path / "ids.txt"})
    assert "mostly from ancestry" in message
    assert_true_to(table, study, dosages[:, 1000:])
