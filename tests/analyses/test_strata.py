"""Strata, and samples chosen by a covariate's value."""

import json
import re

import numpy as np
import pandas as pd
import pytest

from everything import without_figures
from families import Families
from manygwas import InputError, open_results
from manygwas.analyses.cis.export import export_tensorqtl
from manygwas.pipeline.status import status_report
from studies import ORDER, Study, begin, command, run_stages, run_step, snapshot, tile_ids
from vcfs import study_records, write_vcf

SITES = ["St Mary/{1}", "b"]


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.setattr("manygwas.report.page.page_html", lambda *_: "")
    study = Study(tmp_path, samples=400)
    study.covariates["sex"] = sex = study.random.choice(["F", "M"], 400)
    study.covariates["site"] = [*np.resize(SITES, 397), "c", "c", "c"]
    study.traits["y1"] += np.where(sex == "F", 0.8, -0.8) * study.genotypes[:, 7]
    study.traits.loc[sex == "F", "y3"] = np.nan
    return study


def config(study, **sections):
    return study.config(covariates={"columns": ["age", "pc", "sex"]}, **sections)


def run_only(runs, until):
    """Some of a run's inner folders."""
    for name in ORDER[: ORDER.index(until) + 1]:
        for run in (run for run in runs if name in run.steps):
            run_step(run, name)


def kept(study, chosen, name="kept"):
    (path := study.folder / "keep.txt").write_text("\n".join(np.array(study.ids)[chosen]))
    run_stages(config(study, output=study.folder / name, samples={"keep": path}))
    return snapshot(study.folder / name)


def test_a_stratum_is_a_run_on_its_samples_and_their_difference_is_tested(study):
    run_stages(config(study, strata={"by": "sex"}), until="merge_meta")
    own = {sex: open_results(study.output / f"strata/sex={sex}") for sex in "FM"}
    for sex in own:
        folder = study.output / f"strata/sex={sex}"
        assert snapshot(folder) == kept(study, study.covariates["sex"] == sex)
    assert (own["F"].traits, len(own["M"].traits)) == (["y0", "y1", "y2"], 4)
    pooled = snapshot(study.output)
    assert pooled == kept(study, slice(None))

    women, men = (one.trait("y1").set_index("id") for one in own.values())
    found = open_results(study.output / "strata/meta").trait("y1").set_index("id")
    z = (women["beta"] - men["beta"]) / np.hypot(women["se"], men["se"])
    # In strata this small, each se is widened a little to go with Student's p.
    np.testing.assert_allclose(found["q_het"].drop("v7"), z.drop("v7") ** 2, rtol=0.03, atol=1e-3)
    assert study.read("strata/meta/heterogeneity.tsv")[["trait", "id"]].iloc[0].tolist() == [
        "y1",
        "v7",
    ]


def test_strata_of_unlike_spread_and_samples_without_a_value(study):
    sex = study.covariates["sex"].where(np.arange(400) >= 10)
    study.covariates["sex"] = sex
    study.traits = study.traits[["y0"]].mul(np.where(sex == "M", 4, 1), axis=0)
    run_stages(config(study, strata={"by": "sex"}), until="gather_strata")
    [warning] = json.loads((study.output / "strata/run.json").read_text())["warnings"]
    assert "in standard deviations: 'y0'" in warning and "`strata.units: same`" in warning
    run_stages(config(study, strata={"by": "sex", "units": "same"}), 1, False, "merge_meta")
    traits = study.read("strata/meta/traits.tsv")
    assert traits.loc[0, ["n", "unit"]].tolist() == [390, "as given"]
    assert study.read("strata/meta/heterogeneity.tsv")["id"][0] == "v3"


@pytest.mark.parametrize(
    ("values", "message"), [(["f", "F"], "differ only in case"), (["a", "/" * 90], "too long")]
)
def test_values_that_cannot_name_a_folder_are_refused(study, values, message):
    study.covariates["site"] = np.resize(values, 400)
    with pytest.raises(InputError, match=message):
        begin(config(study, strata={"by": "site"}))


def test_samples_by_value_are_those_of_a_list(study):
    study.covariates["batch"] = np.resize([1.0, 2.0, np.nan], 400)
    study.covariates["smoker"] = np.where(np.arange(400) % 7, "No", "Yes")
    where = {"site": SITES[0], "batch": [2, "1.0"], "smoker": False}  # as YAML reads `no`
    run_stages(config(study, samples={"where": where}))
    chosen = (study.covariates["site"] == SITES[0]) & study.covariates["batch"].notna()
    chosen &= study.covariates["smoker"] == "No"
    assert study.qc()["samples"][0]["dropped"]["not_in_where"] == (~chosen).sum()
    assert snapshot(study.output) == kept(study, chosen)


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"strata": {"by": "sx"}}, "Did you mean 'sex'?"),
        ({"strata": {"by": "pc"}}, "would make 400 strata"),
        ({"strata": {"by": "sex", "values": ["F", "W"]}}, "Its values are 'F', 'M'"),
        ({"strata": {"by": "sex"}, "samples": {"where": {"sex": "F"}}}, "would make 1 stratum"),
        ({"strata": {"by": "sex"}, "scan": {"store": "hits"}}, "strata.meta: false"),
        ({"samples": {"where": {"sex": "f"}}}, "has 'f' as sex"),
    ],
)
def test_mistakes_are_named(study, sections, message):
    with pytest.raises(InputError, match=re.escape(message)):
        run_stages(config(study, **sections))


def test_a_stratum_too_small_stops_nothing_else_and_is_then_left_out(study, monkeypatch):
    without_figures(monkeypatch)
    write_vcf(vcf := study.folder / "g.vcf", study.ids, study_records(study))
    given, path = config(study, genotypes={"path": vcf}), study.folder / "c.yaml"
    run_stages(given, until="write_report")
    # One stratum is enough for Snakemake to make from its start.
    run_only(begin(given | {"strata": {"by": "site"}}, fresh=False).inner[1:2], "write_report")
    for marker in list(study.folder.rglob(".manygwas")):
        marker.unlink()

    def run(**strata):
        path.write_text(json.dumps(given | {"strata": {"by": "site", **strata}}))
        return command("manygwas", "run", path, "--set-threads", "scan_shard=1", cwd=study.folder)

    status, printed = run()
    [error] = re.findall("^Error: .*", printed, re.M)
    assert (status, "Traceback" in printed) == (1, False), printed
    assert "In strata/site=c: " in error and "strata.values" in error
    assert "unfinished" in status_report(study.output).splitlines()[0]
    first = study.output / "strata/site=St%20Mary%2F%7B1%7D"
    tiles = tile_ids(first), tile_ids(study.output)
    assert all(tiles)
    assert len(list(study.private.rglob("*.pgen"))) == 1

    status, printed = run(values=SITES)
    assert status == 0, printed
    assert (tile_ids(first), tile_ids(study.output)) == tiles
    assert "complete" in status_report(study.output).splitlines()[0]
    assert open_results(study.output / "strata/meta").trait("y0")["n"].eq(397).all()
    assert not list((study.private / "strata/site=c").rglob("*.np[yz]"))


def test_strata_that_the_config_has_lost_are_outdated_until_it_asks_again(study, monkeypatch):
    monkeypatch.setattr("manygwas.pipeline.reporting.resolve_name", lambda name: lambda job: None)
    given, folder = config(study, strata={"by": "sex"}), study.output / "strata/sex=M"
    run_stages(given, until="write_report")
    (folder / "cis").mkdir()
    (folder / "cis/run.json").write_text("{}")
    tiles = tile_ids(folder)
    assert not list(filter((run := begin(given, False)).review.is_due, run.steps.values()))
    run_stages(config(study), fresh=False, until="write_report")
    assert "strata/" in (study.output / "OUTDATED.txt").read_text()
    assert not list((study.private / "strata").rglob("*.np[yz]"))
    with pytest.raises(InputError, match="outdated"):
        open_results(folder)
    with pytest.raises(InputError, match="an earlier config made"):
        export_tensorqtl(folder, study.folder / "export", [], None, False)
    (folder / "cis/run.json").unlink()
    run_stages(given, fresh=False, until="write_report")
    assert not list(study.output.rglob("OUTDATED.txt"))
    assert tile_ids(folder) == tiles


@pytest.mark.parametrize("by", ["sex", "site"])
def test_relatives_across_strata_stop_their_meta_analysis(tmp_path, by):
    study = Families(tmp_path, samples=400, variants=3000)
    study.traits = pd.DataFrame({"y": study.polygenic(0.9)})
    study.covariates["sex"] = np.resize(["F", "M"], 400)
    study.covariates["site"] = np.repeat(["a", "b"], 200)  # which splits no family
    inner = begin(study.config(scan={"model": "mixed"}, strata={"by": by})).inner
    if by == "site":
        run_only(inner, "merge_meta")
        assert json.loads((study.output / "strata/meta/qc.json").read_text())["q_over_df"] > 0.9
        return
    with pytest.raises(InputError, match=r"relatives in another.*strata\.meta: false"):
        run_only(inner, "merge_meta")
    assert not (study.output / "strata/meta/run.json").exists()
