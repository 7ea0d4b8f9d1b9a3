"""From genotypes to correlations: through Snakemake, and on the page."""

import json
import re

import numpy as np
import pandas as pd
import pytest
import yaml

from architecture import Tables, World, analyse, as_written, harmonised, labels, linked_genotypes
from manygwas import InputError, open_results
from manygwas.pipeline.status import status_report
from manygwas.store.export import export_results
from studies import Study, command, hand_over

LOADINGS = np.array([0.9, 0.8, -0.7, 0])


def cohort(folder, samples, variants):
    study = Study(folder, samples, variants=8)
    random = study.random
    study.genotypes = x = linked_genotypes(random, samples, variants)
    study.variants = labels(random, variants)
    shared, own = random.normal(size=(variants, 1)), random.normal(size=(variants, 4))
    effects = shared * LOADINGS + own * np.sqrt(1 - LOADINGS**2)
    genetic = (x - x.mean(0)) / x.std(0) @ effects * (0.6 / variants) ** 0.5
    study.traits[:] = genetic + 0.4**0.5 * random.normal(size=genetic.shape)
    return study


def config(study, store, **settings):
    settings = {"reference": study.folder / "g.bed", "window_bp": 30_000} | settings
    return study.config(scan={"store": store}, cross_trait=settings)


def test_one_run_recovers_the_planted_correlations_even_from_a_store_of_hits(tmp_path):
    study = cohort(tmp_path, 4000, 5000)
    (tmp_path / "c.yaml").write_text(yaml.safe_dump(config(study, "hits")))
    status, printed = command("manygwas", "run", "c.yaml", cwd=tmp_path)
    assert status == 0, printed
    assert "4 traits and 6 correlations" in printed
    assert "complete" in status_report(study.output)
    found = Tables(study.output)
    assert (np.abs(found.h2["h2"] - 0.6) < 3 * found.h2["se"]).all()
    planted = np.outer(LOADINGS, LOADINGS)[np.triu_indices(4, 1)]
    assert (np.abs(found.rg["rg"] - planted) < 3 * found.rg["se"]).all()
    assert found.rg["se"].max() < 0.12
    assert len(open_results(study.output).trait("y0")) < 500
    full = analyse(config(study, "full"), fresh=False)
    pd.testing.assert_frame_equal(full.rg, found.rg, check_exact=True)


def test_a_scans_traits_are_as_their_exports_would_be(tmp_path):
    study = cohort(tmp_path, 400, 1000)
    study.traits.loc[:99, "y1"] = np.nan
    study.traits["y2"] = (study.traits["y2"] > 0.5) * 1
    given = config(study, "full", traits=["y[0-2]"], prevalence={"y2": 0.1})
    given["phenotypes"]["binary"] = "y2"
    found = analyse(given)
    assert found.h2["h2_liability"].notna().tolist() == [False, False, True]
    own = harmonised(found)
    export_results(study.output, "plink2", tmp_path / "out")
    sumstats = {name: tmp_path / f"out/{name}.tsv.gz" for name in own}
    settings = {"reference": tmp_path / "g.bed", "sumstats": sumstats}
    for name, outside in harmonised(
        analyse({"output": tmp_path / "r", "cross_trait": settings})
    ).items():
        np.testing.assert_allclose(own[name]["z"], outside["z"], atol=1e-5)
        np.testing.assert_array_equal(own[name]["n"], outside["n"])
    given["cross_trait"]["sumstats"] = {"y0": sumstats["y0"]}
    with pytest.raises(InputError, match="Two traits are named 'y0'"):
        analyse(given)


def test_a_run_without_a_scan_redoes_only_what_it_must(tmp_path):
    world, output = World(tmp_path, 100, 2000), tmp_path / "results"
    files = {name: world.write(name, world.study(rg=0.8)) for name in ("a", "b", "{c}")}

    def run(**settings):
        given = world.config(sumstats=files, ldsc={"estimator": "batched"}, **settings)
        (tmp_path / "c.yaml").write_text(json.dumps(given, default=str))
        status, printed = command("manygwas", "run", "c.yaml", "--cores", 2, cwd=tmp_path)
        return status, printed, set(re.findall(r"Finished jobid: \d+ \(Rule: (\w+)", printed))

    hand_over(as_written(world.config(sumstats=files)), until="gather_scores")
    text = (tmp_path / "b.sumstats").read_text()
    (tmp_path / "b.sumstats").write_text(text.replace("A1", "X1"))
    status, printed, _ = run()
    assert status == 1 and "Error: b: " in printed and "Traceback" not in printed
    assert re.search(r"\nb-\w+ failed: b: ", status_report(output))

    (tmp_path / "b.sumstats").write_text(text)
    status, printed, rules = run(methods=["ldsc", "lava"])
    assert status == 0, printed
    assert "b: kept" in printed and "a: kept" not in printed
    assert not rules & {"index_reference", "ld_scores", "gather_scores"}
    assert "results: complete" in status_report(output)
    assert json.loads((output / "run.json").read_text())["format_version"] == 1
    with pytest.raises(InputError, match="holds no scan"):
        open_results(output)
    expected = (output / "cross_trait/correlation.tsv").read_bytes()

    (output / "tasks/local_estimates/0001/local_correlation0.parquet").write_bytes(b"damaged")
    (output / "run.json").unlink()
    (mine := output / "cross_trait/ld_scores/mine.txt").write_text("mine")
    status, printed, rules = run(methods=["ldsc", "lava"])
    rules -= {"cross_trait_tables", "report_page", "results"}
    assert rules == {"plan_estimates", "local_estimates", "merge_estimates", "write_report"}, (
        printed
    )
    assert (output / "run.json").exists() and mine.exists()
    assert (output / "cross_trait/correlation.tsv").read_bytes() == expected
