"""Long tables, and the link from a lab's IDs to the genotypes'."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from manygwas import InputError
from manygwas.analyses.scan.estimate import estimate
from manygwas.cohort.long.codes import Code
from manygwas.cohort.long.olink import plate_covariates
from manygwas.pipeline.config import parse_config
from manygwas.tables import parquet, pivot, text
from manygwas.tables.spool import Spool
from studies import Study, begin, run_stages, run_step, snapshot


def saved(study, frame, name="long.csv", **options):
    path = study.folder / name
    if name.endswith(".parquet"):
        frame.to_parquet(path, index=False)
    else:
        frame.to_csv(path, index=False, **options)
    return str(path)


def melted(study, names=("person", "trait", "value")):
    frame = study.traits.set_axis(study.ids).rename_axis("id").reset_index().melt("id")
    return frame.set_axis(names, axis=1)


def aligned(study, path, **keys):
    """The traits of the analysed samples as alignment leaves them, the table's entry for qc.json,
    and the covariates."""
    config = study.config(phenotypes={"path": path, "layout": "long"} | keys)
    run_step(run := begin(config), "align_samples")
    found, [samples] = (layout := run.layout).alignment(), layout.lists()
    table, ids = found.trait_tables[0], samples.ids.tolist()
    spool = Spool(layout.aligned.with_name(table.spool), table.pieces)
    values = spool.read(0, len(table.names), samples.trait_rows[0])
    covariates = {
        about["name"]: np.take(about["levels"], own.astype(int)) if about["levels"] else own
        for about, own in zip(found.covariates, samples.covariates, strict=True)
    }
    entry = found.lists[0].tables[0]
    return pd.DataFrame(values.T, ids, table.names), entry, pd.DataFrame(covariates, ids)


def refusal(study, frame, **keys):
    with pytest.raises(InputError) as caught:
        aligned(study, saved(study, frame), **keys)
    return str(caught.value)


def dropped(entry):
    account = entry["long"]
    assert account["total"] == account["kept"] + sum(account["dropped"].values())
    return {reason: count for reason, count in account["dropped"].items() if count}


def assert_same(found, expected):
    pd.testing.assert_frame_equal(found, expected, check_exact=True, check_names=False)


def test_a_long_table_gives_the_bits_of_its_wide_twin(study):
    study.traits = study.traits.mask(study.random.random(study.traits.shape) < 0.1)
    study.run(scan={"hit_p": 1})
    wide, frame = snapshot(study.output), melted(study).dropna()
    frame = frame.sample(frac=1, random_state=1).sort_values("trait", kind="stable")
    study.run(scan={"hit_p": 1}, phenotypes={"path": saved(study, frame), "layout": "long"})
    assert snapshot(study.output) == wide
    assert study.qc()["samples"][0]["tables"][0]["long"]["kept"] == len(frame)


@settings(max_examples=8)
@given(
    st.integers(0, 2**32),
    st.sampled_from([("a.csv", {}), ("a.txt", {"sep": ";", "decimal": ","}), ("a.parquet", {})]),
    st.sampled_from([("IID", "variable", "value"), ("Participant ID", "Analyte", "Result")]),
)
def test_any_rows_in_any_order_are_pivoted_as_pandas_does(tmp_path_factory, seed, form, names):
    study = Study(tmp_path_factory.mktemp("long"), samples=30, variants=4, traits=40, seed=seed)
    frame = melted(study, names).sample(1500, replace=True, random_state=seed)
    frame[names[2]] = np.where(np.arange(1500) % 9, study.random.integers(1, 800, 1500) / 8, np.nan)
    paths = [saved(study, frame[n::2], f"{n}{form[0]}", **form[1]) for n in range(2)]
    with pytest.MonkeyPatch.context() as patch:  # several runs, and several blocks
        patch.setattr(text, "RUN_BYTES", 4000)
        patch.setattr(parquet, "BATCH_ROWS", 200)
        patch.setattr(pivot, "BLOCK_VALUES", 1)
        found, entry, _ = aligned(study, paths, repeats="mean")
    expected = frame.pivot_table(names[2], names[0], names[1], "mean")
    assert_same(found, expected.reindex(index=found.index, columns=found.columns))
    assert found.shape == expected.shape and entry["long"]["kept"] == expected.count().sum()
    assert set(dropped(entry)) == {"no_value", "repeat"}


def test_repeats_that_differ_need_a_choice(study):
    frame = melted(study)
    twice = pd.concat([frame, frame[:3], frame[:3]])
    assert_same(aligned(study, saved(study, twice))[0], study.traits.set_axis(study.ids))
    twice.iloc[-1, 2] = 50
    assert "sample 's2' has 3 values of 'y0'" in refusal(study, twice)
    found, entry, _ = aligned(study, saved(study, twice), repeats="first")
    assert (found.loc["s2", "y0"], dropped(entry)) == (study.traits["y0"][2], {"repeat": 6})


def test_only_selected_traits_must_be_numbers_in_one_unit(study):
    frame = melted(study).astype({"value": str}).assign(unit="mg/L")
    frame.loc[250, "value"], frame.loc[500, "unit"] = "positive", "g/L"
    assert "line 252, column 'value': 'positive' is not a finite" in refusal(study, frame)
    assert "line 502, column 'unit': 'y2' is in 'g/L'" in refusal(study, frame, traits="y[02]")
    found, entry, _ = aligned(study, saved(study, frame), traits="y[03]")
    assert (list(found), dropped(entry)) == (["y0", "y3"], {"not_selected": 480})


@pytest.mark.parametrize("names", [("IID", "code", "score"), ("IID", "gene", "count")])
def test_measurements_beside_a_code_are_no_diagnoses(study, names):
    path = saved(study, melted(study, names).assign(condition="fed"))
    assert_same(aligned(study, path)[0], study.traits.set_axis(study.ids))


@pytest.mark.parametrize(
    ("change", "keys", "message"),
    [
        (lambda f: f.rename(columns={"trait": "what"}), {}, "phenotypes.trait_column and"),
        (lambda f: f.assign(id=range(len(f))), {}, "any of 'person', 'id' may hold the sample"),
        (lambda f: f, {"value_column": "valeu"}, "no column 'valeu'. Did you mean 'value'?"),
        (lambda f: f.replace("s5", ""), {}, "line 7, column 'person': there is no ID"),
        (lambda f: f.replace("y1", ""), {}, "line 242, column 'trait': no trait is named"),
        (lambda f: f.assign(person="tube " + f["person"]), {}, "phenotypes.link takes a table"),
        (lambda f: f[:0], {}, "has a header but no rows"),
        (lambda f: f.assign(value=f["value"].abs().mask(f.index < 3, -999)), {}, "missing_codes"),
        (lambda f: f, {"code_prefix": 3}, "has no codes to group"),
        (lambda f: f, {"layout": "samples-in-rows"}, "a long table, with a row for each measure"),
        (lambda f: f.drop(columns="value").rename(columns={"trait": "icd10", "person": "eid"}),
         {"layout": "samples-in-rows"}, "for each diagnosis. Set phenotypes.layout: long"),
        (lambda f: f.set_axis(["IID", "field", "value"], axis=1).replace("y(.)", r"\1", regex=True),
         {"layout": "samples-in-rows"}, "Set phenotypes.layout: long"),
        (lambda f: f.set_axis(["IID", "a", "b"], axis=1), {"layout": "samples-in-rows"},
         "If each row holds one measurement"),
    ],
)  # fmt: skip
def test_mistakes_are_explained(study, change, keys, message):
    assert message in refusal(study, change(melted(study)), **keys)


def test_a_wide_table_with_a_column_of_diagnoses_is_not_called_long(study):
    frame = study.traits.assign(IID=study.ids, diagnosis="asthma")
    assert "long" not in refusal(study, frame, layout="samples-in-rows").partition(".csv")[2]


def diagnoses(study, **cases):
    rows = [
        (study.ids[n], code.replace("_", "."), "2020-01-31") for code in cases for n in cases[code]
    ]
    return pd.DataFrame(rows, columns=["person_id", "code", "date"])


def test_diagnoses_give_the_bits_of_their_wide_twin(tmp_path):
    study = Study(tmp_path, variants=20)
    study.sexes, people = [1, 2] * 120, np.arange(240)
    # Too few cases of the prostate for their sex to show, and one in a woman.
    frame = diagnoses(
        study, E11_9=range(30), E110=range(20, 50), C61=[*range(0, 24, 2), 7], A00=[3, 3]
    )
    frame.loc[len(frame)], frame.loc[len(frame) + 1] = ("s1", "NA", ""), ("other", "E11", "")
    study.traits = pd.DataFrame({"A00": people == 3, "C61": people < 24, "E11": people < 50}) * 1.0
    study.traits.loc[1::2, "C61"] = np.nan
    study.run(scan={"hit_p": 1}, phenotypes={"binary": "*"})
    wide = snapshot(study.output)
    study.run(scan={"hit_p": 1}, phenotypes={"path": saved(study, frame), "layout": "long"})
    assert snapshot(study.output) == wide
    entry = study.qc()["samples"][0]["tables"][0]
    assert entry["one_sex"] == {"C61": {"sex": "female", "samples": 120, "cases": 1}}
    assert (entry["genotyped"], entry["not_genotyped"], dropped(entry)) == (50, 1, {"no_code": 1})


def cases_of(found):
    return {name: np.flatnonzero(found[name]).tolist() for name in found}


def test_codes_are_grouped_by_their_start_and_version(study):
    frame = diagnoses(study, E88_01=[0], e8809=[1], E880_9=[2], _=[], asthma=[3], I10=[4])
    frame.loc[5] = "s5", "201826", ""
    frame["vocabulary_id"] = ["ICD10CM", "ICD10CM", "ICD9CM", "", "ICD10", "SNOMED"]
    path, usual = saved(study, frame), {"201826": [5], "I10": [4], "asthma": [3]}
    assert cases_of(aligned(study, path)[0]) == usual | {"E88": [0, 1], "ICD9_E880": [2]}
    whole = {"E8801": [0], "E8809": [1], "ICD9_E8809": [2]}
    assert cases_of(aligned(study, path, code_prefix=0)[0]) == usual | whole
    marked = pd.DataFrame({"IID": study.ids[:3], "icd10": ["G01*", "G01 Meningitis", "G01X"]})
    assert cases_of(aligned(study, saved(study, marked))[0]) == {"G01": [0, 1, 2]}
    assert "line 4, column 'icd10': 'G01, I10' is several" in refusal(
        study, marked.replace("G01X", "G01, I10")
    )
    both = pd.DataFrame({"eid": ["s0", "s1"], "level": 1, "diag_icd9": ["2500", ""]})
    path = saved(study, both.assign(diag_icd10=["", "E119"]))
    assert cases_of(aligned(study, path)[0]) == {"E11": [1], "ICD9_250": [0]}


def test_a_map_gives_a_code_its_traits_and_a_trait_its_sex(study):
    study.covariates["sex"] = ["M", "F"] * 120
    frame = diagnoses(study, E119=range(30), E1165=[40], E10=[41], Z99=[42], X1=range(100, 130))
    rows = [("E11", "250.2", ""), ("E11.6", "250.20", ""), ("E11.6", "008", "Both")]
    rows += [("E10", "", ""), ("X1", "600", "Male")]
    codes = saved(study, pd.DataFrame(rows, columns=["ICD10", "PHECODE", "sex"]), "map.csv")
    keys = {"path": saved(study, frame), "layout": "long", "code_map": codes}
    found, entry, _ = aligned(study, **keys)
    expected = {"008": [40], "250.2": [*range(30)], "250.20": [40], "600": [*range(100, 130)]}
    assert (cases_of(found), dropped(entry)) == (expected, {"not_in_code_map": 2})
    [cohort] = (
        run_stages(study.config(phenotypes=keys), until="residualize").layout.prepared().cohorts
    )
    assert (cohort.n[3], cohort.cases[3]) == (120, 15)
    study.covariates["sex"] = "F"
    run = run_stages(study.config(phenotypes=keys), until="residualize")
    assert run.layout.prepared().cohorts[0].status[3] == "no values"
    assert "has none of the codes" in refusal(study, diagnoses(study, Q1=[0]), code_map=codes)


def coded(study, *codes):
    rows = [(study.ids[n], *code.split("@")) for n, code in enumerate(codes)]
    return pd.DataFrame(rows, columns=["IID", "code", "vocabulary"])


def test_codes_that_only_look_alike_stay_apart(study):
    others = "E11.1@OPCS-4", "25.0@ICD9Proc", "B2111ZZ@ICD10PCS", "E1130@HCPCS", "E849.0@"
    frame = coded(study, *others, "250.0@9.0", "e11.9: diabetes@", '["E119"]@', "E84.9@10")
    expected = {"OPCS4_E11.1": [0], "ICD9PROC_25.0": [1], "ICD10PCS_B2111ZZ": [2]}
    expected |= {"HCPCS_E1130": [3], "ICD9_E849": [4], "ICD9_250": [5], "E11": [6, 7], "E84": [8]}
    assert cases_of(aligned(study, path := saved(study, frame))[0]) == expected
    codes = saved(study, pd.DataFrame({"code": ["E11", "E84"], "trait": ["t2d", "cf"]}), "map.csv")
    assert cases_of(aligned(study, path, code_map=codes)[0]) == {"cf": [8], "t2d": [6, 7]}
    assert "lost their leading zeros" in refusal(study, coded(study, "38.9@ICD9CM"))


@pytest.mark.parametrize(
    "cell",
    [
        *("E11.9 Type 2 diabetes|I10 Hypertension", '["E119","I10"]', "S72.001A, I10", "e11;i10"),
        *("250.00 401.9", "E11.30+ H36.0*", "I20-25", "I20\N{EN DASH}I25", "410-414"),
    ],
)
def test_several_codes_in_a_cell_are_refused(cell):
    with pytest.raises(ValueError, match="is several codes"):
        Code.of(cell, "code", "")


def test_a_code_counts_for_each_entry_that_it_starts_with(study):
    rows = [("heart", "I2", "41*"), ("infarct", "I21.x", "410.xx"), ("pressure", "I10X", "")]
    rows = pd.DataFrame([*rows, ("sepsis", "", "038")], columns=["trait", "icd10", "icd9"])
    path = saved(study, coded(study, "I21.4@10", "I25@10", "410.71@9", "I10@", "0389@9"))
    found = cases_of(aligned(study, path, code_map=saved(study, rows, "map.csv"))[0])
    assert found == {"heart": [0, 1, 2], "infarct": [0, 2], "pressure": [3], "sepsis": [4]}
    with pytest.raises(InputError, match=r"map\.csv, line 2: 'I20-25' is several codes"):
        aligned(study, path, code_map=saved(study, rows.replace("I2", "I20-25"), "map.csv"))


def test_phecodes_go_by_the_longest_entry_and_count_for_their_parents(study):
    rows = {"ICD10": ["E11", "E11.2", "E11.3", "E10"], "phecode": [250.2, 250.22, 362.1, 250.1]}
    path = saved(study, coded(study, "E11.9@", "E11.21@", "E11.31@", "E10@"))
    found = cases_of(aligned(study, path, code_map=saved(study, pd.DataFrame(rows), "map.csv"))[0])
    assert found == {"250.1": [3], "250.2": [0, 1], "250.22": [1], "362.1": [2]}


def test_only_those_in_a_link_are_controls(study):
    link = pd.DataFrame({"study": study.ids[:100], "hospital": [f"H{n}" for n in range(100)]})
    frame = diagnoses(study, I10=[0, 1, 2]).assign(person_id=["H7", "H9", "s2"])
    found, entry, _ = aligned(study, saved(study, frame), link=saved(study, link, "link.csv"))
    assert (len(found), cases_of(found), dropped(entry)) == (
        100,
        {"I10": [7, 9]},
        {"not_in_link": 1},
    )


def test_a_link_serves_a_wide_table_whose_ids_are_others_in_the_genotypes(study):
    labs = study.ids[1:] + study.ids[:1]
    path = saved(study, study.traits.assign(sample=labs), "wide.csv")
    link = pd.DataFrame({"IID": study.ids, "tube": labs})[:200]

    def linked(frame, **options):
        link = saved(study, frame, "link.csv", **options)
        return aligned(study, path, layout="samples-in-rows", link=link)

    found, entry, _ = linked(link)
    assert_same(found, study.traits.set_axis(study.ids)[:200])
    assert (entry["not_in_link"], entry["not_genotyped"]) == (40, 0)
    for frame, options, message in [
        (link, {"header": False}, "do not show which column is which"),
        (link.replace({"tube": {"s9": "s1"}}), {}, "gives 's1' to two people, in lines 2 and 10"),
        (link.replace({"IID": {"s9": "s1"}}), {}, "sample 's1' is in lines 3 and 11"),
        (link.replace({"tube": {"s9": "S9"}}), {}, "only look like those in"),
        (link.assign(tube="L" + link["tube"]), {}, "links none of the IDs"),
        (link[["IID"]], {}, "needs two columns"),
    ]:
        with pytest.raises(InputError, match=message):
            linked(frame, **options)


def olink(study, style):
    """An export, the traits that it should give, and the rows that it should lose."""
    frame = melted(study, ("SampleID", "OlinkID", "NPX"))
    number = frame["SampleID"].str[1:].astype(int)
    frame["Assay"] = frame["OlinkID"].map({"y0": "LEP", "y1": "IL6", "y2": "IL6", "y3": "TNF"})
    frame = frame.assign(
        SampleID="L" + number.astype(str),
        Panel=np.where(frame["OlinkID"] < "y2", "Inflammation", "Oncology"),
        PlateID="P" + (number // 80).astype(str),
        SampleType="SAMPLE",
        AssayType="assay",
        SampleQC=np.where(number == 4, "FAIL", np.where(frame.index == 5, "WARN", "PASS")),
        AssayQC=np.where((frame["Assay"] == "TNF") & (number >= 200), "WARN", "PASS"),
    )
    first = frame[number == 0]
    extra = [
        first.assign(SampleID="CONTROL_SAMPLE_1", SampleType="SAMPLE_CONTROL", PlateID=plate)
        for plate in ("P0", "P1")
    ]
    extra += [
        frame[:240].assign(OlinkID="c", Assay="Extension control 1", AssayType="ext_ctrl"),
        first.assign(SampleID="stranger"),
        first[:1].assign(NPX=0.5),  # a second well
        frame[number == 1].assign(PlateID="P2", NPX=9.0),  # a bridge between plates
        frame[number == 4].assign(SampleID="L4-rerun", PlateID="P1", SampleQC="PASS"),
    ]
    frame = pd.concat([frame, *extra])
    if style == "Explore":
        frame = frame.drop(columns=["SampleType", "AssayType"])
        frame = frame.rename(columns={"SampleQC": "QC_Warning", "AssayQC": "Assay_Warning"})
    traits = study.traits.set_axis(study.ids).set_axis(["LEP", "IL6_y1", "IL6_y2", "TNF"], axis=1)
    traits.iloc[0, 0] = (traits.iloc[0, 0] + 0.5) / 2
    traits.iloc[5, 0] = traits.iloc[200:, 3] = np.nan
    lost = {"control_sample": 8, "control_assay": 240, "sample_qc": 5, "assay_qc": 40}
    lost |= {"not_in_link": 4, "repeat_on_another_plate": 4, "repeat": 1}
    link = [*((f"L{n}", name) for n, name in enumerate(study.ids)), ("L4-rerun", "s4")]
    return frame, saved(study, pd.DataFrame(link), "link.txt", header=False), traits, lost


@pytest.mark.parametrize(
    ("style", "name", "options"),
    [
        ("Explore", "npx.csv", {"sep": ";"}),
        ("HT", "npx.csv", {"quoting": 2}),
        ("HT", "npx.parquet", {}),
    ],
)
def test_an_olink_export_is_read_as_it_is(study, style, name, options):
    frame, link, traits, lost = olink(study, style)
    path = saved(study, frame, name, **options)
    found, entry, covariates = aligned(study, path, link=link)
    assert_same(found, traits)
    assert dropped(entry) == lost and entry["not_genotyped"] == 0
    assert covariates["plate"].tolist() == [f"P{n // 80 + (n == 4)}" for n in range(240)]
    with pytest.raises(InputError, match="is a long table"):
        aligned(study, path, layout="samples-in-rows")


def test_an_olink_export_gives_the_bits_of_its_wide_twin(study):
    frame, link, traits, _ = olink(study, "HT")
    keys = {"path": saved(study, frame), "layout": "long", "link": link}
    study.run(scan={"hit_p": 1}, phenotypes=keys)
    long, warnings = snapshot(study.output), " ".join(study.qc()["warnings"])
    assert "several assays ('IL6')" in warnings and "1 value(s) are the mean" in warnings
    assert estimate(parse_config(study.config(phenotypes=keys), ""))["scan_shard"][0].seconds > 0
    study.traits, study.covariates["plate"] = traits, [f"P{n // 80 + (n == 4)}" for n in range(240)]
    study.run(scan={"hit_p": 1})
    assert snapshot(study.output) == long


def test_olinks_choices_can_be_overridden(study):
    frame, link, _, _ = olink(study, "HT")
    keys = {"link": link, "plate": False, "keep_warned": True, "traits": ["TNF"]}
    found, entry, covariates = aligned(study, saved(study, frame), **keys)
    expected = study.traits["y3"].to_numpy().copy()
    expected[1] = (expected[1] + 9) / 2
    assert found["TNF"].tolist() == expected.tolist() and list(covariates) == ["age", "pc"]
    assert dropped(entry)["not_selected"] == 3 * 241 + 1
    assert "'TRUE' is no QC flag" in refusal(study, frame.assign(SampleQC="TRUE"))
    with pytest.raises(InputError, match="would be a covariate of the traits in"):
        aligned(study, [saved(study, frame), saved(study, melted(study), "other.csv")])


@pytest.mark.parametrize("apart", [False, True])
def test_the_plates_of_every_panel_are_adjusted_for(apart):
    first = np.arange(200) % 5
    second = np.random.default_rng(0).permutation(first) if apart else first
    found = plate_covariates({"a": [f"a{n}" for n in first], "b": [f"b{n}" for n in second]}, "")
    design = np.vstack([one.values == np.arange(len(one.levels))[:, None] for one in found])
    plates = np.vstack([own == np.arange(5)[:, None] for own in (first, second)])
    ranks = map(np.linalg.matrix_rank, (design, plates, np.vstack([design, plates])))
    assert set(ranks) == {9 if apart else 5}
