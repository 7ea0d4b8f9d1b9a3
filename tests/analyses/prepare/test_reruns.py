"""The preparation after a kill, and after a change to the config."""

import numpy as np
import pandas as pd
import pytest

from manygwas import InputError
from manygwas.analyses.prepare import call_rates, parsed, traits
from manygwas.analyses.prepare.inflation import faint
from manygwas.analyses.prepare.inflation import traits as passes
from manygwas.cohort import reading
from structured import sibships, study_of
from studies import Study, run_stages, tile_ids, write_plink


def counted(monkeypatch, owner, name, fatal=0):
    """The arguments of each call, of which the one with that number is killed."""
    calls, real = [], getattr(owner, name)

    def call(*given):
        calls.append(given)
        if len(calls) == fatal:
            raise KeyboardInterrupt
        return real(*given)

    monkeypatch.setattr(owner, name, call)
    return calls


def killed(config, until, fresh=True):
    with pytest.raises(KeyboardInterrupt):
        run_stages(config, fresh=fresh, until=until)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_preparing_traits_resumes_at_the_panel_that_was_interrupted(study, monkeypatch):
    """With all that the first cohort's panels tell the second's, and the user."""
    monkeypatch.setattr(traits, "panel_traits", lambda *_: 2)
    study.sexes, rows = [1, 2] * 120, np.arange(240)
    study.variants = [("1" if n < 50 else "Y", f"v{n}", n + 1, "A", "C") for n in range(60)]
    study.traits = study.traits.assign(y1=rows % 3 // 2, ill=(rows < 90) * (rows % 2))
    config = study.config(phenotypes={"binary": "ill"})
    layout = run_stages(config, until="residualize").layout
    expected, prep = contents(folder := layout.prep.parent), layout.prepared()
    assert len(prep.warnings) == 2 and prep.cohorts[1].status[4] == "no values"

    calls = counted(monkeypatch, traits.Preparation, "_panel", fatal=5)
    killed(config, "residualize")
    run_stages(config, fresh=False, until="residualize")
    assert [given[1] for given in calls] == [0, 1, 2, 0, 1, 1, 2]
    assert contents(folder) == expected and not [*study.private.rglob("*.draft")]

    # The panels of a finished run have written nothing in the next one's draft.
    layout.cohort(0).residuals.unlink()
    calls.clear()
    killed(config, "residualize", fresh=False)
    run_stages(config, fresh=False, until="residualize")
    assert contents(folder) == expected


def test_a_table_is_parsed_once_and_nothing_stays_of_a_removed_sample(study, monkeypatch):
    study.ids[7], study.traits.loc[7, "y0"] = "withdrew", 1.23456
    (remove := study.folder / "remove").write_text("withdrew\n")
    paths = [study.table(f"{n}.tsv", study.traits.iloc[:, n::2]) for n in range(2)]
    config = study.config(
        phenotypes={"path": paths, "traits": "y[012]"}, samples={"remove": remove}
    )
    expected = contents(folder := run_stages(config, until="align_samples").layout.aligned.parent)

    monkeypatch.setattr(parsed, "LARGE_BYTES", 0)
    calls = counted(monkeypatch, reading, "_read_wide", fatal=2)
    killed(config, "align_samples")
    with pytest.raises(InputError, match="Did you mean 'age'"):
        covariates = config["covariates"] | {"columns": ["Age"]}
        run_stages(config | {"covariates": covariates}, fresh=False, until="align_samples")
    run_stages(config, fresh=False, until="align_samples")
    assert [given[0].name for given in calls] == ["0.tsv", "1.tsv", "1.tsv"]
    assert contents(folder) == expected
    kept = b"".join(contents(study.private).values())
    assert b"withdrew" not in kept and np.float64(1.23456).tobytes() not in kept

    remove.write_text("s8\n")  # so the values that were erased are needed
    run_stages(config, fresh=False, until="align_samples")
    assert np.float64(1.23456).tobytes() in b"".join(contents(folder).values())


def test_the_check_of_inflation_resumes_within_a_pass(tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    study = study_of(tmp_path, sibships(random, 60, 2, 40, 200), random.normal(size=(100, 24)))
    monkeypatch.setattr(passes, "BLOCK_VALUES", 1)
    run_stages(config := study.config(), until="check_inflation")
    expected = contents(study.output / "inflation")

    monkeypatch.setattr(passes, "PART_SECONDS", 0)
    counted(monkeypatch, faint.Faint, "shares", fatal=2)
    killed(config, "check_inflation")
    blocks = counted(monkeypatch, passes.Traits, "block")
    run_stages(config, fresh=False, until="check_inflation")
    assert [given[1][0] for given in blocks] == [8, 16]
    assert contents(study.output / "inflation") == expected


def test_counting_missing_calls_resumes_at_the_next_file(study, monkeypatch):
    study.genotypes[5, 27:33] = study.genotypes[6, :5] = np.nan
    halves = enumerate(np.hsplit(study.genotypes, 2))
    paths = [write_plink(study.folder / f"g{n}", half, study.ids) for n, half in halves]
    config = study.config(genotypes={"path": paths}, samples={"max_missing": 0.09})
    calls = counted(monkeypatch, call_rates, "thinned_runs", fatal=2)
    killed(config, "find_relatives")
    found = run_stages(config, fresh=False, until="find_relatives").layout.related()
    assert (len(calls), found.poorly_called) == (3, [("s5", "s5")])


def test_a_later_joint_test_of_diagnoses_is_refused_too(study):
    rows = pd.DataFrame({"IID": study.ids[:60], "icd10": ["I10", "E11"] * 30})
    rows.to_csv(path := study.folder / "long.csv", index=False)
    config = study.config(phenotypes={"path": path, "layout": "long"})
    run_stages(config, until="find_relatives")
    for scan in ({"multivariate": True}, {"interaction": "age"}):
        for fresh in (False, True):
            with pytest.raises(InputError, match=r"long\.csv holds diagnoses"):
                run_stages(config | {"scan": scan}, fresh=fresh, until="residualize")


def test_sexes_that_a_further_file_shows_rescan_no_autosome(tmp_path):
    study = Study(tmp_path, variants=320, traits=1)
    on_x, study.genotypes = study.genotypes[:, 20:], study.genotypes[:, :20]
    on_x[::3] = 2 * study.random.binomial(1, on_x.mean(axis=0) / 2, (80, 300))
    study.variants = [("1", f"v{n}", 10**5 * n + 1, "A", "C") for n in range(20)]
    run_stages(config := study.config())
    before, variants = tile_ids(study.output), [("X", f"x{n}", n + 1, "A", "C") for n in range(300)]
    paths = [config["genotypes"]["path"], write_plink(tmp_path / "x", on_x, study.ids, variants)]
    run_stages(config | {"genotypes": {"path": paths}}, fresh=False)
    assert tile_ids(study.output).items() > before.items()
