"""GEMMA's chains, and the workflow when it is killed."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest

from manygwas import InputError
from manygwas.analyses.cis.bslmm import EVERY_VARIANT, Chain, Genotypes, result_path, run_chains
from manygwas.analyses.cis.merge import merge_units
from manygwas.pipeline.status import status_report
from molecular import Molecular
from outside import peer
from studies import command

SHORT = {"burn_in": 200, "iterations": 2000}


def test_bslmm_rows_equal_a_direct_run_of_gemma(tmp_path):
    peer("gemma", "-h")
    study = Molecular(tmp_path, traits=2)
    study.genotypes[::31, ::3] = study.traits.loc[:5, "y1"] = np.nan
    for name, unit in study.cis(features="bslmm", bslmm=SHORT, threads=2).iterrows():
        donors = study.traits[name].notna().to_numpy()
        x, y = pd.DataFrame(study.window(unit, donors)[1]), study.traits[name][donors]
        design = np.column_stack([np.ones(len(y)), study.covariates[donors]])
        np.savetxt(tmp_path / "p", y - design @ np.linalg.lstsq(design, y)[0])
        rows = x.fillna(x.mean()).T.set_index([[f"snp{n},C,T" for n in x]])
        (tmp_path / "x").write_text(rows.to_csv(header=False, float_format="%.6f").replace('"', ""))
        (tmp_path / "a").write_text("".join(f"snp{n},{n + 1},1\n" for n in x))
        files = [
            part
            for flag, file in zip("gpa", "xpa", strict=True)
            for part in (f"-{flag}", tmp_path / file)
        ]
        flags = f"-bslmm 1 -w 200 -s 2000 -rpace 10 -seed {unit['bslmm_seed']} -o out -outdir"
        peer("env", "OPENBLAS_NUM_THREADS=1", "gemma", *files, *flags.split(), tmp_path)
        h, pve = np.loadtxt(tmp_path / "out.hyp.txt", skiprows=1, usecols=(0, 1)).T
        expected = [pve.mean(), *np.quantile(pve, [0.5, 0.025, 0.975]), h.mean(), 200]
        assert unit["bslmm_pve":"bslmm_draws"].tolist() == pytest.approx(expected, abs=1e-6)
        error = pve.reshape(10, -1).mean(axis=1).std(ddof=1) / 10**0.5
        assert unit["bslmm_pve_error"] == pytest.approx(error, abs=1e-6)


@pytest.mark.parametrize("shift", [0, -0.3])  # decorrelated dosages may average below 0
def test_gemma_filters_out_no_variant(shift):
    peer("gemma", "-h")
    random = np.random.default_rng(0)
    rare = np.arange(400) < 6
    dosages = np.vstack([rare, random.binomial(2, 0.4, (20, 400))]) + float(shift)
    trait = 12.0 * rare + random.normal(size=400)
    flags = ["-bslmm", "1", "-w", "500", "-s", "2000", "-seed", "1", *EVERY_VARIANT]
    found = Chain("y", Genotypes(dosages), trait - trait.mean(), 1, flags).run("gemma")
    assert found["pve"] == pytest.approx(np.corrcoef(rare, trait)[0, 1] ** 2, abs=0.05)


def test_chains_from_elsewhere_are_checked_by_their_inputs(tmp_path):
    peer("gemma", "-h")
    (tmp_path / "other").mkdir()
    here, there = Molecular(tmp_path, traits=3), Molecular(tmp_path / "other", traits=3)
    there.traits.loc[0, "y1"] += 0.01
    expected = there.cis(features="bslmm", bslmm=SHORT, shard_traits=1)
    result_path(there.last.layout, "y2").unlink()
    with pytest.raises(InputError, match=r"is missing for 3 trait.*bslmm_chains"):
        here.cis(features="bslmm", bslmm=SHORT | {"elsewhere": True})
    layout, config = here.last.layout, here.last.config
    shutil.copytree(there.output / "cis/bslmm", here.output / "cis/bslmm")
    with pytest.raises(InputError, match=r"missing for 1 .*'y2'.* other inputs for 1 .*'y1'"):
        merge_units(layout, config)
    copied = result_path(layout, "y0").stat().st_mtime_ns
    run_chains(layout, config, "0001")
    merge_units(layout, config)
    assert result_path(layout, "y0").stat().st_mtime_ns == copied
    same = here.read("cis/units.tsv.gz")["bslmm_pve"].to_numpy() == expected["bslmm_pve"]
    assert same.tolist() == [True, False, True]


def test_a_killed_and_resumed_sharded_run_is_bit_for_bit_a_serial_one(tmp_path):
    peer("gemma", "-h")
    study = Molecular(tmp_path)
    study.traits.loc[:5, "y1"] = np.nan
    settings = {"features": ["geometry", "he", "elastic_net", "bslmm"], "block_bp": 150_000}
    study.cis(**settings, bslmm=SHORT)
    expected = study.files()
    shutil.rmtree(study.output)

    def save(**bslmm):
        config = study.settings(**settings, shard_traits=2, bslmm=SHORT | bslmm)
        (tmp_path / "c.yaml").write_text(json.dumps(config))

    save(program="no-gemma")
    status, printed = command("manygwas", "run", "c.yaml", cwd=tmp_path)
    assert status == 1 and "no-gemma is not installed" in printed and not study.output.exists()

    save()
    arguments = [sys.executable, "-m", "manygwas", "run", "c.yaml", "--cores", "2"]
    with subprocess.Popen(
        arguments, cwd=tmp_path, stderr=subprocess.DEVNULL, start_new_session=True
    ) as run:
        while not (done := list(study.output.glob("stamps/cis-windows-*"))):
            assert run.poll() is None
            time.sleep(0.02)
        os.killpg(run.pid, signal.SIGKILL)
    written = done[0].stat().st_mtime_ns
    assert "unfinished" in status_report(study.output)
    status, printed = command("manygwas", "run", "c.yaml", cwd=tmp_path)
    assert status == 0, printed
    assert len(list(study.output.glob("stamps/cis-windows-*"))) == 3
    assert study.files() == expected and done[0].stat().st_mtime_ns == written
    assert "6 of 6 traits" in printed and not (study.output / "store").exists()
    assert "results: complete" in status_report(study.output)
