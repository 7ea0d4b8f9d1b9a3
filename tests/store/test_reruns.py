"""Reading a folder that several runs have written."""

import re
import shutil

import duckdb
import pandas as pd
import pytest

from everything import without_figures
from families import Families
from manygwas import InputError, open_results
from manygwas.cli import main
from manygwas.store.export_formats import FORMATS
from molecular import Molecular
from outside import ROOT
from studies import run_stages, snapshot

NOTE = (
    "results also holds results of an earlier config, which the present one does not update: {}. "
    "Each run.json has the config behind its results.\n"
)


def all_readings(folder, capsys):
    results, found = open_results(folder), [snapshot(folder)]
    found += [results.traits, results.variant("v3").to_dict(), results.region("1", 0, 99).to_dict()]
    found.append(pd.read_parquet(folder / "plots/traits.parquet").astype(str).to_dict())
    capsys.readouterr()
    assert main(["query", str(folder), "--region=1:1-60", "--trait=y*", "--trait=new"]) == 0
    found.append(capsys.readouterr().out)
    if results.run["config"]["scan"]["store"] == "hits":
        return found
    query = re.search(r"```sql\n(.*?)```", (ROOT / "docs/results.md").read_text(), re.S)[1]
    rows = duckdb.sql(query.replace("'results/", f"'{folder}/")).df()
    found.append(rows.sort_values(["trait", "id"], ignore_index=True).to_dict())
    for form in FORMATS:
        flags = [f"--format={form}", f"--output={folder / form}", "--genome-build=GRCh38"]
        assert main(["export", str(folder), *flags]) == 0
        found.append({path.name: path.read_bytes() for path in (folder / form).glob("[!.]*")})
    return found


@pytest.mark.parametrize("store", ["full", "compact", "hits"])
def test_traits_whose_numbers_are_not_their_places_read_as_in_a_fresh_run(study, capsys, store):
    study.traits["y3"] = (study.traits["y3"] > 0.5).astype(int)
    study.traits.loc[::7, "y2"] = None
    sections = {"scan": {"store": store, "hit_p": 0.05, "top_k": 5, "shard_variants": 40}}
    study.run(**sections, phenotypes={"binary": "y3"})
    study.traits.insert(2, "new", study.genotypes[:, 3] + study.random.normal(size=240))
    study.traits = study.traits.drop(columns="y0")
    config = study.config(**sections, phenotypes={"binary": "y3"})
    run_stages(config, fresh=False)
    traits = pd.read_parquet(study.output / "store/traits.parquet").sort_values("place")
    assert traits["number"].tolist() == [1, 4, 2, 3]
    run_stages(config | {"output": str(fresh := study.folder / "fresh")})
    assert all_readings(study.output, capsys) == all_readings(fresh, capsys)


def test_a_binary_mixed_trait_keeps_its_effective_n_and_an_older_store_lacks_it(tmp_path, capsys):
    study = Families(tmp_path, samples=201, variants=300)
    study.traits = study.traits.iloc[:, :1].assign(ill=study.disease(0.9, 0.3))
    sections = {"scan": {"model": "mixed"}, "phenotypes": {"binary": "ill"}}
    run_stages(study.config(**sections))
    export = ["export", str(study.output), "--format=ldsc", "--trait=ill", "--output"]
    assert main([*export, str(tmp_path / "before")]) == 0
    study.traits.insert(0, "first", study.polygenic(0.5))
    run_stages(study.config(**sections), fresh=False)
    assert main([*export, str(tmp_path / "after")]) == 0
    files = (tmp_path / name / "ill.sumstats.gz" for name in ("before", "after"))
    assert len({path.read_bytes() for path in files}) == 1

    store = open_results(study.output)._store
    store.write(store.traits, store.read(store.traits).drop_columns("gains"))
    assert main([*export, str(tmp_path / "older")]) == 1
    assert "The effective N of 'ill' needs figures of its null model" in capsys.readouterr().err


@pytest.mark.parametrize("version", ["1", "2", "3"])
def test_an_outdated_scan_is_read_only_on_purpose(tmp_path, capsys, version):
    folder = shutil.copytree(ROOT / "tests/store/formats" / version / "full", tmp_path / "results")
    (folder / "OUTDATED.txt").write_text(NOTE.format("cis/; cross_trait/"))
    expected = open_results(folder).trait("y0")
    (folder / "OUTDATED.txt").write_text(
        NOTE.format("cis/; the scan's tables, store/ and run.json")
    )
    with pytest.raises(InputError, match=r"OUTDATED.txt.*open_results\(folder, outdated=True\)"):
        open_results(folder)
    pd.testing.assert_frame_equal(open_results(folder, outdated=True).trait("y0"), expected)
    for command in (
        ["query", str(folder), "--variant=v1"],
        ["export", str(folder), "--format=plink2", f"--output={tmp_path / 'out'}"],
    ):
        assert main(command) == 1
        out, err = capsys.readouterr()
        assert not out and "--outdated" in err and not (tmp_path / "out").exists()
        assert main([*command, "--outdated"]) == 0
        capsys.readouterr()


def test_a_scan_stays_flagged_through_a_run_that_stops_before_its_report(tmp_path, monkeypatch):
    without_figures(monkeypatch)
    study = Molecular(tmp_path, variants=100, traits=2)
    study.run()
    for window_bp, until in ((1000, "write_report"), (2000, "merge_units")):
        study.cis({"scan": {"enabled": False}}, fresh=False, until=until, window_bp=window_bp)
        with pytest.raises(InputError, match="outdated"):
            open_results(study.output)
    assert not (study.output / "report.html").exists()
    run_stages(study.config(), fresh=False, until="write_report")
    assert "cis/" in (study.output / "OUTDATED.txt").read_text()
    assert open_results(study.output).traits
