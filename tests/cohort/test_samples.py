"""Matching samples across files."""

import numpy as np
import pandas as pd
import pytest

from manygwas.analyses.prepare import align


def write(study, frame, name="given.tsv"):
    frame.to_csv(study.folder / name, sep="\t", index=False, na_rep="NA")
    return {"path": study.folder / name}


def test_ids_are_text(study):
    study.ids[:6] = ["007", "7", "1e5", "100000", "NA12878", "NA"]
    study.check(study.run())


@pytest.mark.parametrize("damage", ["{}.0", "0{}"])
def test_ids_that_a_spreadsheet_rewrote_are_diagnosed(study, damage):
    study.ids = [str(1000 + n) for n in range(240)]
    table = study.traits.assign(IID=[damage.format(name) for name in study.ids])
    message = study.refusal(phenotypes=write(study, table))
    assert all(part in message for part in ("'1000'", f"'{damage.format(1000)}'", "spreadsheet"))

    table.loc[40:, "IID"] = study.ids[40:]
    given = {"phenotypes": write(study, table)}
    message = study.refusal(**given)
    assert "40 IDs differ" in message
    assert "samples.lookalike_ids: same" in message
    study.check(study.run(**given, samples={"lookalike_ids": "same"}))
    study.check(study.run(**given, samples={"lookalike_ids": "distinct"}), rows=slice(40, None))


def test_family_ids_count_only_where_an_iid_repeats(study):
    study.families = [f"f{n}" for n in range(240)]
    study.ids[1] = study.ids[0]
    families = ["f0", "f1", *["other"] * 238]
    labels = {"#FID": families, "IID": study.ids}
    tables = {
        "phenotypes": write(study, study.traits.assign(**labels)[::-1]),
        "covariates": write(study, study.covariates.assign(**labels), "c.tsv"),
    }
    study.check(study.run(**tables))
    tables["phenotypes"] = write(study, study.traits.assign(IID=study.ids)[1:])
    assert "g.fam: sample 's0' is in lines 1 and 2" in study.refusal(**tables)


def test_the_same_id_twice_names_both_rows(study):
    table = study.traits.assign(IID=study.ids)
    message = study.refusal(phenotypes=write(study, pd.concat([table, table[5:6]])))
    assert "given.tsv: sample 's5' is in lines 7 and 242" in message


def test_qc_accounts_for_every_sample(study):
    study.ids[:3] = ["-1", "-2", "-1"]
    study.covariates.loc[30:33, "age"] = np.nan
    study.traits.loc[40:44] = np.nan
    strangers = pd.DataFrame({"IID": ["x", "y"], "y0": 1.0})
    traits = pd.concat([study.traits.assign(IID=study.ids).drop(range(10, 17)), strangers])
    covariates = study.covariates.assign(eid=study.ids).drop(range(20, 26))
    results = study.run(
        phenotypes=write(study, traits.sample(frac=1, random_state=0)),
        covariates=write(study, covariates.sample(frac=1, random_state=1), "c.tsv"),
    )
    study.check(results, rows=np.r_[3:10, 17:20, 26:240])
    [report] = study.qc()["samples"]
    assert {why: count for why, count in report["dropped"].items() if count} == {
        "withdrawn": 3,
        "not_in_phenotypes": 7,
        "not_in_covariates": 6,
        "missing_covariate": 4,
        "no_trait_value": 5,
    }
    assert (report["total"], report["kept"]) == (240, 215)
    counts = [
        report["tables"][0][key] for key in ("rows", "genotyped", "withdrawn", "not_genotyped")
    ]
    assert counts == [235, 230, 3, 2]


def test_several_files_are_joined_by_id(study):
    traits, covariates = (frame.assign(IID=study.ids) for frame in (study.traits, study.covariates))
    traits[["IID", "y2", "y3"]][:99:-1].to_parquet(study.folder / "b.parquet")
    study.traits.loc[:99, ["y2", "y3"]] = np.nan
    first = write(study, traits[["IID", "y0", "y1"]])["path"]
    paths = [write(study, covariates[["IID", name]], name)["path"] for name in ("age", "pc")]
    results = study.run(
        phenotypes={"path": [first, study.folder / "b.parquet"]}, covariates={"path": paths}
    )
    study.check(results)
    assert "'y0' is in both" in study.refusal(phenotypes={"path": [first, first]})


def test_matrices_and_traits_in_rows(study):
    np.save(study.folder / "y.npy", study.traits.to_numpy()[::-1])
    (study.folder / "y.samples.txt").write_text("\n".join(study.ids[::-1]))
    (study.folder / "y.names.txt").write_text("\n".join(study.traits))
    site = study.random.choice(["north", "south"], 240)
    study.covariates.assign(site=site).set_axis(study.ids).T.to_csv(study.folder / "c.csv")
    results = study.run(
        phenotypes={"path": study.folder / "y.npy"},
        covariates={"path": study.folder / "c.csv", "layout": "traits-in-rows"},
    )
    study.check(results, design=np.column_stack([study.covariates, site == "south"]))


def test_too_many_samples_are_refused(study, monkeypatch):
    monkeypatch.setattr(align, "MAX_SAMPLES", 100)
    assert "g.fam lists 240 samples" in study.refusal()


def test_iids_that_number_a_familys_members_never_match_across_families(study):
    study.families, study.ids = [f"F{n // 4}" for n in range(240)], [str(n % 4) for n in range(240)]
    study.ids[0] = "5"
    table = study.traits.assign(FID=["F33", *study.families[1:]], IID=study.ids)
    results = study.run(phenotypes=write(study, table), covariates={"path": None})
    study.check(results, rows=slice(1, None), design=np.empty((240, 0)))
