"""Traits that come, change and go between runs in one folder."""

import logging
import shutil

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from families import Families
from manygwas import InputError, open_results
from manygwas.analyses.prepare import traits
from manygwas.analyses.prepare.groups import Grouping
from manygwas.analyses.scan import cutting
from studies import Study, run_stages, snapshot


@pytest.fixture(autouse=True)
def panels_of_three(monkeypatch, unchecked, few_probes):
    monkeypatch.setattr(traits, "panel_traits", lambda *_: 3)


def tiles(study):
    paths = study.output.glob("store/*/*.panel*")
    return {(p.parent.name, p.name): (p.stat().st_ino, p.stat().st_ctime_ns) for p in paths}


def rescanned(study, **sections):
    """The panels that a run writes anew. Its results are those of a fresh run."""
    before, config = tiles(study), study.config(**sections)
    is_fresh, fresh = not study.output.exists(), study.folder / "fresh"
    run_stages(config, fresh=False, until="find_loci")
    if not is_fresh:
        run_stages(config | {"output": str(fresh)}, until="find_loci")
        assert snapshot(study.output) == snapshot(fresh)
        for name in ("loci.tsv", "clumps.tsv.gz", "multivariate.tsv.gz"):
            found, expected = (
                [p.read_bytes() for p in top.glob(name)] for top in (study.output, fresh)
            )
            assert found == expected
    changed = (name for (_, name), _ in tiles(study).items() - before.items())
    return sorted({int(name.split(".")[1].removeprefix("panel")) for name in changed})


@pytest.mark.parametrize(
    "scan", [{"top_k": 2, "multivariate": True, "shard_variants": 40}, {"store": "compact"}]
)
def test_only_the_panels_that_changed_are_scanned(tmp_path, scan):
    study, scan = Study(tmp_path, traits=6), {"hit_p": 0.01, **scan}
    study.traits.loc[::7, "y4"] = np.nan
    assert rescanned(study, scan=scan) == [0, 1]
    study.traits.insert(1, "skewed", np.exp(2 * study.random.normal(size=240)).round(6))
    assert rescanned(study, scan=scan) == [2]
    study.traits.loc[5, "y3"] += 1
    assert rescanned(study, scan=scan) == [1]
    study.traits = study.traits.drop(columns="y1").iloc[:, ::-1]
    assert rescanned(study, scan=scan) == [0]
    study.traits = study.traits.drop(columns="skewed")
    assert rescanned(study, scan=scan) == []
    assert not any("panel2" in name for _, name in tiles(study))


def test_a_further_table_with_a_store_of_hits(study, monkeypatch):
    scan, scanned = {"store": "hits", "hit_p": 0.05}, []
    rescanned(study, scan=scan)
    more = study.table("more.tsv", pd.DataFrame({"z": study.traits["y0"] ** 2}))
    paths = [more, study.folder / "traits.tsv"]
    with monkeypatch.context() as patch:
        from manygwas.analyses.scan.part import Part

        real = Part.write_tile
        patch.setattr(Part, "write_tile", lambda *given: scanned.append(given[1]) or real(*given))
        run_stages(study.config(scan=scan, phenotypes={"path": paths}), fresh=False)
    assert scanned == [2]
    rescanned(study, scan=scan, phenotypes={"path": paths})


def test_further_traits_leave_the_shards_as_they_were_cut(study, monkeypatch):
    monkeypatch.setattr("manygwas.analyses.scan.workload.Workload.least", 1)
    monkeypatch.setattr(cutting, "SHARD_SECONDS", 4e-6)
    monkeypatch.setattr(cutting, "HOURS", 0)
    rescanned(study)
    study.traits = study.traits.join(
        study.traits.add_prefix("more").iloc[::-1].reset_index(drop=True)
    )
    assert rescanned(study) == [2, 3]
    ours, fresh = (len(open_results(study.folder / n).run["shards"]) for n in ("results", "fresh"))
    assert 1 < ours < fresh


def test_a_mixed_model_fits_only_the_new_traits(tmp_path):
    study = Families(tmp_path, samples=201, variants=300, chromosomes=2)
    study.traits["ill"] = study.disease(0.9, 0.3)
    sections = {"scan": {"model": "mixed"}, "phenotypes": {"binary": "ill*"}}
    run_stages(study.config(**sections))
    kept = [*study.private.glob("nulls/*/w*"), *study.private.glob("relationship/*/*")]
    before = tiles(study), [path.stat().st_ctime_ns for path in kept]
    study.traits.insert(0, "ill too", study.disease(0.9, 0.3))
    study.traits.insert(0, "first", study.polygenic(0.5))
    run_stages(study.config(**sections), fresh=False)
    assert tiles(study).items() > before[0].items()
    assert [path.stat().st_ctime_ns for path in kept] == before[1]
    found = open_results(study.output).region("1", 0, 10**6)
    expected = study.run(**sections).region("1", 0, 10**6)
    pd.testing.assert_frame_equal(found, expected, rtol=1e-3, atol=1e-4)


def test_a_change_of_the_sample_list_is_announced(study, caplog):
    study.traits.iloc[:5] = np.nan
    rescanned(study)
    study.traits["z"] = study.random.normal(size=240)
    with caplog.at_level(logging.WARNING):
        run_stages(study.config(), fresh=False, until="residualize")
    assert "5 are new, and 0 are gone. So every trait is scanned again" in caplog.text
    assert rescanned(study) == [0, 1]


def test_a_run_that_was_given_up_costs_its_predecessor_nothing(study):
    rescanned(study)
    expected, before = snapshot(study.output), tiles(study)
    run_stages(study.config(phenotypes={"traits": ["y1"]}), fresh=False, until="scan_shard")
    with pytest.raises(InputError, match="No variant passed"):
        run_stages(study.config(variants={"min_mac": 10**6}), fresh=False)
    assert snapshot(study.output) == expected
    assert rescanned(study) == []
    assert tiles(study).keys() == {key for key in before if not key[1].endswith(".next")}
    shutil.rmtree(study.private)
    assert rescanned(study) == []


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.lists(st.integers(0, 30), min_size=1, unique=True), min_size=1, max_size=5))
def test_a_trait_keeps_its_number_and_its_panel(tables):
    grouping, homes = Grouping(), {}
    for table in tables:
        names, binary = list(map(str, table)), [trait % 3 == 0 for trait in table]
        groups = grouping.groups("cohort", names, binary, [4, 2], lambda _: False)
        numbers = grouping.numbered(names)
        assert sorted(place for places in groups.values() for place in places) == [
            *range(len(names))
        ]
        for panel, places in groups.items():
            assert len(places) <= (2 if binary[places[0]] else 4)
            assert len({binary[place] for place in places}) == 1
            for place in places:
                home = panel, numbers[place]
                assert homes.setdefault(names[place], home) == home
    assert len({number for _, number in homes.values()}) == len(homes)
