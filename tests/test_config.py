import json
import re

import pytest

from manygwas import InputError
from manygwas.config.loading import keys, read_config_file
from manygwas.pipeline.config import WholeConfig, parse_config
from manygwas.pipeline.registry import STEPS
from outside import ROOT

LEAST = {"genotypes": {"path": "g.bed"}, "phenotypes": {"path": "y.tsv"}}
KEYS = keys(WholeConfig)
LEAVES = [key for key in KEYS if not any(other.startswith(key + ".") for other in KEYS)]
DERIVED = {"is_mixed": "scan.model", "scans": "scan.enabled"}
CHANGE_NO_RESULT = {"output", "private", "scan.device", "scan.robust", "cis.bslmm.elsewhere"}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (LEAST | {"scan": {"hitp": 1}}, "unknown key 'scan.hitp'. Did you mean 'scan.hit_p'?"),
        (LEAST | {"min_maf": 0.1}, "Did you mean 'variants.min_maf'?"),
        ({"genotypes": {"path": "g.bed"}, "phenotype": {}}, "Did you mean 'phenotypes'?"),
        ({"genotypes": {"path": "g.bed"}}, "'phenotypes.path' is required"),
        (LEAST | {"genotypes": "g.bed"}, "'genotypes' must hold keys"),
        (LEAST | {"scan": {"hit_p": 2}}, "scan.hit_p is 2"),
        (LEAST | {"scan": {"device": "gpu"}}, "'auto', 'cpu' or 'cuda'"),
        (LEAST | {"covariates": {"columns": ["age"]}}, "add covariates.path"),
    ],
)
def test_mistakes_are_explained(given, message):
    with pytest.raises(InputError, match=r"^my\.yaml: .*" + re.escape(message)):
        parse_config(given, "my.yaml")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("scan: {}\nseed: 1\nscan: {}\n", "lines 1 and 3"),
        ("a: [*x", "not valid YAML"),
        ("", "no keys"),
    ],
)
def test_faulty_yaml_is_explained(tmp_path, text, message):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_config_file(tmp_path / "c.yaml")


def test_what_yaml_makes_of_ordinary_writing():
    config = parse_config(LEAST | {"scan": {"hit_p": "5e-8"}, "covariates": None}, "")
    assert (config.scan.hit_p, config.covariates.path) == (5e-8, None)


def test_the_schema_is_current():
    saved = json.loads((ROOT / "workflow/schemas/config.schema.json").read_text())
    assert saved == WholeConfig.model_json_schema(), "run `make schema`"


def test_every_key_is_documented():
    text = (ROOT / "config/README.md").read_text()
    assert [key for key in LEAVES if f"`{key}`" not in text] == []


def test_every_key_that_changes_a_result_makes_a_step_due():
    settings = {DERIVED.get(key, key) for step in STEPS.values() for key in step.settings}
    prefixes = tuple(f"{key}." for key in settings)
    assert {key for key in LEAVES if not f"{key}.".startswith(prefixes)} <= CHANGE_NO_RESULT
