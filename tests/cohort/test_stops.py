"""Input that would give a wrong number stops the run, and input that only resembles it does not."""

import numpy as np
import pandas as pd
import pytest

from manygwas.cohort.coded import holds_codes
from manygwas.cohort.lookalikes import find_lookalikes
from manygwas.cohort.sentinels import Sentinels
from manygwas.config import Phenotypes
from studies import write_plink

RANDOM = np.random.default_rng(0)
DEFAULTS = Phenotypes.model_validate({})


def listed(study, name, entries):
    (study.folder / name).write_text("".join(f"{entry}\n" for entry in entries))
    return study.folder / name


def codes_in(values):
    sentinels = Sentinels("phenotypes", DEFAULTS)
    sentinels.check("y", np.array(values, float), str)
    return " ".join(sentinels.messages())


def test_one_stop_names_every_cause_and_its_lines_mend_them(study):
    study.ids = [f"{n + 1:03d}" for n in range(240)]
    study.traits["y1"] *= 10
    study.traits.loc[100:169, "y1"] = study.traits.loc[200, "y2"] = -9
    study.covariates["c"] = 11001 + np.arange(240) % 8
    remove = {"remove": listed(study, "remove", [*range(1, 11), 240])}
    message = study.refusal(samples=remove, variants={"exclude": listed(study, "x", ["rs1"])})
    assert message.startswith("4 things stop this run.")
    for part in (
        "phenotypes.missing_codes: [-9]",
        "1 more: 'y2'",
        "covariates.categorical: [c]",
        "covariates.quantitative: [c]",
        "samples.lookalike_ids: same",
        "variants.exclude: null",
    ):
        assert part in message
    mended = {"samples": remove | {"lookalike_ids": "same"}, "phenotypes": {"missing_codes": -9}}
    slope = study.run(**mended, covariates={"quantitative": "c"}).trait("y0")
    results = study.run(**mended, covariates={"categorical": "c"})
    assert not np.allclose(slope["t"], results.trait("y0")["t"], atol=0.01)
    study.traits = study.traits.replace(-9, np.nan)
    design = pd.get_dummies(study.covariates, columns=["c"]).to_numpy(float)
    study.check(results, rows=slice(10, 239), design=design)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("007", "7"),
        ("100000", "1e+05"),
        ("1000", "X1000"),
        ("BR-2", "BR.2"),
        ("S007", "s7"),
        ("1234567", "1,234,567"),
        ("204567890123", "2.04568E+11"),
        ("007\0a", "7\0a"),
        ("_a1", "X_a1"),
        ("100000", "X1e.05"),
        ("AbCd-1", "ab_cd_1"),
        ("Jos\u00e9", "Jose"),
        ("a", "a...2"),
        ("2310009E13", "2.31E+19"),
        ("3-12", "12-Mar"),
        ("3-45", "Mar-45"),
        ("SEPT2", "9/2/2024"),
        ("3/12", "2024-03-12 00:00:00"),
    ],
)
def test_rewritten_ids_are_recognised(ours, theirs):
    assert find_lookalikes({ours, "z"}, {theirs, "z"}) == {theirs: [ours]}
    assert not find_lookalikes({ours}, {ours, theirs})


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("1_2", "12"),
        ("1-23", "12-3"),
        ("a7", "b7"),
        ("70", "7"),
        ("3-12", "12-3"),
        ("ABC1", "1-Jan"),
        (str(10**18 + 1), str(10**18 + 2)),
    ],
)
def test_other_ids_are_not(ours, theirs):
    assert not find_lookalikes({ours}, {theirs})


def test_rewritten_ids_among_pairs_and_in_the_relationship_matrix(study):
    pairs = listed(study, "pairs", ["s1 s2", "S3 s4"])
    assert "'S3' and 's3'" in study.refusal(samples={"unrelated": pairs})
    array = write_plink(study.folder / "array", study.genotypes, ["S0", *study.ids[1:]])
    assert "'S0' and 's0'" in study.refusal(scan={"model": "mixed"}, mixed={"genotypes": array})


def test_lists_that_match_nothing(study):
    strangers = listed(study, "strangers", ["p1", "p2"])
    assert "samples.keep: null" in study.refusal(samples={"keep": strangers})
    assert "samples.remove_may_match_nobody: true" in study.refusal(samples={"remove": strangers})
    rightly = {"remove": strangers, "remove_may_match_nobody": True}
    study.check(study.run(samples=rightly))
    for entries, cause in (
        (["S1"], "differ from genotyped ones"),
        (["s1 2024-01-05", "s2 2024-03-01"], "FID and then IID"),
        (["s1 s2 s3 s4"], "on one line"),
    ):
        assert cause in study.refusal(samples=rightly | {"remove": listed(study, "l", entries)})
    for key in ("extract", "exclude"):
        assert f"variants.{key}: no ID" in study.refusal(variants={key: strangers})
    mixed_case = listed(study, "l", ["v1", "V2", "absent"])
    assert "'V2' for 'v2'" in study.refusal(variants={"exclude": mixed_case})


@pytest.mark.parametrize("decimals", [0, 1, 2, 6])
@pytest.mark.parametrize(("code", "spread"), [(-9, 10), (-99, 60)])
def test_a_code_that_recurs_within_the_range(decimals, code, spread):
    values = np.random.default_rng(1).normal(0, spread, 240).round(decimals)
    values[: 5 if decimals == 6 else 40] = code
    assert f"missing_codes: [{code}]" in codes_in(values)


@pytest.mark.parametrize("samples", [100, 1000, 20_000])
def test_honest_values_are_no_codes(samples):
    random = np.random.default_rng(samples)
    for _ in range(20_000 // samples):
        normal, heaped = random.normal(size=samples), random.random(samples) < 0.6
        for values in (
            (8 * normal).round(),
            (8 * normal).round(1),
            (normal - 9).round(),
            (0.3 * normal - 9).round(1),
            3 * (4 * normal).round(),
            np.where(heaped, (8 * normal).round(), 8 * normal),
            random.integers(-9, 10, samples),
            random.integers(-3, 4, samples),
            random.integers(-1, 10, samples),
            random.choice([-3, -1, 1, 3], samples),
        ):
            assert not codes_in(values)


def test_a_code_within_a_long_tail_is_data():
    assert not codes_in(np.random.default_rng(0).standard_t(3, 50_000).round())


def test_answer_codes_beside_a_scale():
    assert "missing_codes: [-3, -1]" in codes_in([*RANDOM.integers(10, 19, 200), -1, -1, -3])
    assert "missing_codes: [-1]" in codes_in([*RANDOM.lognormal(size=200), *[-1] * 8])


@pytest.mark.parametrize("codes", [[-818, -121], [-10], [999], [77, 99], [-7, 8888]])
@pytest.mark.parametrize("scale", [(0, 2), (1, 6), (10, 19)])
def test_other_codes_of_surveys(codes, scale):
    values = np.resize(range(*scale), 200)
    assert f"missing_codes: {codes}" in codes_in([*values, *codes * 2])


def test_honest_values_that_resemble_a_surveys_codes():
    random = np.random.default_rng(1)
    for samples in [50, 200, 5000] * 30:
        for values in (
            random.integers(20, 100, samples),
            random.lognormal(1, 1.5, samples).round(),
            random.integers(-1, 2, samples),
            random.integers(-3, 4, samples) * 10,
            random.choice([0, 99], samples),
            random.normal(30, 12, samples).round(),
        ):
            assert not codes_in(values[values != -9])


@pytest.mark.parametrize(
    ("name", "levels"),
    [
        ("c", range(11001, 11009)),
        ("c", [10003, 11001, 11005, 11010, 11011, 11020]),
        ("c", [1, 6, 1001, 1002, 2001, 2002, 3001, 3002]),
        ("c", range(101, 107)),
        ("site", range(1, 6)),
        ("assessmentCentre", range(2001, 2005)),
        ("country_of_birth", range(5)),
        ("genotyping_batch_no", range(-11, 40)),
        ("f.54.0.0", [1, 2, 3]),
    ],
)
def test_codes(name, levels):
    assert holds_codes(name, RANDOM.choice(levels, 500).astype(float))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("c", RANDOM.integers(40, 70, 5000)),
        ("c", RANDOM.integers(2006, 2011, 5000)),
        ("c", RANDOM.integers(201901, 201913, 5000)),
        ("c", RANDOM.choice([0, 500, 1000, 2000, 4000], 5000)),
        ("c", RANDOM.integers(1000, 3000, 50_000)),
        ("c", RANDOM.normal(1013, 6, 500).round()),
        ("c", RANDOM.normal(140, 2, 500).round()),
        ("c", RANDOM.poisson(3, 500)),
        ("date", RANDOM.integers(43101, 43121, 500)),
        ("distance_to_centre", RANDOM.integers(1, 30, 500)),
        ("volume_left_region", RANDOM.normal(4000, 60, 5000).round()),
        ("birth_cohort", RANDOM.integers(1, 6, 500)),
        ("BirthCohort", RANDOM.integers(1940, 1970, 500)),
        ("batch_size", RANDOM.integers(90, 97, 500)),
        ("hospital_visits", RANDOM.poisson(3, 500)),
        ("site", RANDOM.integers(11001, 11003, 500)),
    ],
)
def test_quantities(name, values):
    assert not holds_codes(name, values.astype(float))


def test_small_codes_show_in_the_traits(study):
    study.covariates["c"] = codes = np.arange(240) % 5 + 1
    study.traits["y2"] += np.array([0, 0, 2, 0, 2, 1])[codes]
    assert "covariates.categorical: [c]" in study.refusal()


@pytest.mark.parametrize("samples", [200, 20_000])
def test_counts_and_scores_stay_slopes_whatever_their_effect(samples):
    random = np.random.default_rng(samples)
    for values in (random.poisson(2, samples), random.integers(1, 11, samples)):
        effects = [0 * values, values, (values - 3) ** 2, values > 0, np.exp(values)]
        traits = [effect + random.lognormal(size=samples) for effect in effects]
        traits.append(random.random(samples) < 0.01 * (1 + values))
        assert not holds_codes("c", values.astype(float), np.array(traits, float))


def test_answer_codes_in_a_trait(study):
    study.traits["y1"] = study.random.integers(10, 19, 240)
    study.traits.loc[:5, "y1"], study.traits.loc[6:7, "y1"] = -1, -3
    assert "phenotypes.missing_codes: [-3, -1]" in study.refusal()


def test_the_missing_category_of_plink2(study):
    study.covariates["place"] = np.resize(["north", "south", "west", "NONE"], 240)
    message = study.refusal(covariates={"categorical": "place"})
    assert "line 5, column 'place': 'NONE' occurs 60 time(s)" in message
    assert "covariates.missing_codes: [NONE]" in message
    design = pd.get_dummies(study.covariates).to_numpy(float)
    study.check(study.run(covariates={"real_values": "NONE"}), design=design)
    design[3::4] = np.nan
    study.check(study.run(covariates={"missing_codes": "NONE"}), design=design)


@pytest.mark.parametrize(
    ("name", "levels", "listed", "stops"),
    [
        *(("site", ["a", word], True, True) for word in ("None", "missing", "?", "--", ".a", "-9")),
        ("site", ["a", "#REF!"], False, True),
        ("site", ["a", "Do not know"], False, True),
        ("site", ["a", "Do not know"], True, False),
        ("ethnicity", ["a", "other", "Unknown"], False, False),
        ("diabetes", ["none", "type 1"], False, False),
        ("site", ["a", "none"], False, True),
        ("c", ["none", "mild", "severe"], False, False),
        ("c", ["NONE", "mild", "severe"], False, True),
        ("bp_medication", ["None", "statin"], False, False),
        ("rhesus", ["+", "-"], False, False),
    ],
)
def test_words_that_may_mean_missing(name, levels, listed, stops):
    sentinels = Sentinels("covariates", DEFAULTS)
    sentinels.check_levels(name, np.arange(len(levels)), levels, str, listed)
    assert bool(list(sentinels.messages())) == stops


def test_ids_that_r_renamed_in_a_transposed_table(study):
    study.ids = [str(1000 + n) if n % 2 else f"BR-{n}" for n in range(200)] + study.ids[200:]
    renamed = [f"X{name}" if name.isdigit() else name.replace("-", ".") for name in study.ids]
    study.traits.set_axis(renamed).T.to_csv(path := study.folder / "t", sep=" ", index_label=False)
    phenotypes = {"path": path, "layout": "traits-in-rows"}
    assert "200 IDs differ" in study.refusal(phenotypes=phenotypes)
    study.check(study.run(phenotypes=phenotypes, samples={"lookalike_ids": "same"}))


@pytest.mark.parametrize("section", ["phenotypes", "covariates"])
def test_a_transposed_table_with_a_row_of_text_names_the_layout(study, section):
    table = study.covariates.assign(sex=np.resize(["M", "F"], 240)).set_axis(study.ids)
    table.T.to_csv(path := study.folder / "t", index_label="ID")
    message = study.refusal(**{section: {"path": path}})
    assert message.endswith(f"Set {section}.layout: traits-in-rows.") and "things" not in message


def test_several_lists_add_up_and_no_entry_passes_for_a_title(study):
    keep = [listed(study, "a", study.ids[:100]), listed(study, "b", study.ids[50:200])]
    remove = [listed(study, "c", ["s0"]), listed(study, "d", ["s1"])]
    study.check(study.run(samples={"keep": keep, "remove": remove}), rows=slice(2, 200))
    uneven = listed(study, "e", ["f s1", "s2", "s3"])
    assert "'f s1' names a sample" in study.refusal(samples={"remove": uneven})


def test_too_few_cases_or_controls(study):
    rows = np.arange(240)
    study.traits = pd.DataFrame({"nine": rows < 9, "ten": rows < 10, "most": rows >= 9}).astype(int)
    study.run(phenotypes={"binary": "*"})
    table, few = study.read("traits.tsv"), "too few cases or controls"
    assert table["status"].tolist() == [few, "tested", few]
    assert table["cases"].tolist() == [9, 10, 231]
    assert len(study.run(phenotypes={"binary": "*", "min_cases": 6}).traits) == 3
