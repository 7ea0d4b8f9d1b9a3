import re
from itertools import count
from types import SimpleNamespace

from manygwas.system import progress
from structured import sibships, study_of
from studies import prepare_cohort, write_plink


def test_each_long_part_of_the_preparation_shows_the_time_left(study, monkeypatch, caplog):
    calls = sibships(study.random, 0, 2, 100, 400)
    study = study_of(study.folder, calls, study.random.normal(size=(100, 20)))
    paths = [
        write_plink(study.folder / name, study.genotypes[:, half], study.ids, study.variants[half])
        for name, half in (("a", slice(200)), ("b", slice(200, None)))
    ]
    for name, value in {
        "tables.text.RUN_BYTES": 1000,
        "analyses.prepare.inflation.markers.TILE_VALUES": 10_000,
        "analyses.prepare.inflation.traits.BLOCK_VALUES": 1,
        "cohort.trait_table.CACHE_VALUES": 100,
    }.items():
        monkeypatch.setattr(f"manygwas.{name}", value)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=count(0, 60).__next__))
    more = {"covariates": {"genotype_pcs": 1}, "phenotypes": {"binary": "y1?"}}
    study.traits.iloc[:, 10:] = (study.traits.iloc[:, 10:] > 0) * 1.0
    with caplog.at_level("INFO"):
        prepare_cohort(study.config(genotypes={"path": paths}, **more))
    assert set(re.findall(r"\d of [\d,]+ (.*), about .* left", caplog.text)) >= {
        "genotype files indexed",
        "bytes of traits.tsv read",
        "variants read",
        "pairs compared",
        "traits seen",
        "traits checked",
        "traits prepared",
        "usual steps to leading axes",
    }
