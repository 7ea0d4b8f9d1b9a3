"""A folder in the layout of the releases that had stamps."""

import hashlib
import json
import shutil
import zlib

import pytest

from everything import Everything, holding
from manygwas import InputError
from manygwas.pipeline.config import parse_config
from manygwas.pipeline.run import Run
from studies import begin, state_of

STAGES = {
    "index": "index/**/*",
    "align": "aligned/*",
    "kinship": "kinship/*",
    "prepare": "prepared/**/*",
    "relationship": "relationship/**/*",
    "inflation": "inflation/*",
    "merge": "run.json qc.json results.tsv.gz traits.tsv plots/* store/*.parquet",
    "loci": "loci.tsv clumps.tsv.gz",
    "report": "report.html figures/*",
    "cis-merge": "cis/**/*",
    "cross_trait-index": "tasks/cross_trait-index/*",
    "cross_trait-scores": "cross_trait/ld_scores/*",
    "cross_trait-merge": "cross_trait/*",
}


def write_record(root, name, patterns):
    paths = [path for one in patterns.split() for path in root.glob(one) if path.is_file()]
    files = {
        str(path.relative_to(root)): [
            path.stat().st_size,
            None if path.suffix in (".npy", ".f64") else zlib.crc32(path.read_bytes()),
            1,  # no time is as it was, as in a folder that was copied
        ]
        for path in paths
    }
    seal = hashlib.sha256(json.dumps({"files": files}, sort_keys=True).encode()).hexdigest()
    (root / name).parent.mkdir(exist_ok=True)
    (root / name).write_text(json.dumps({"files": files, "seal": seal[:16]}))


def as_earlier(study):
    root = study.output
    for name in ("index", "aligned", "kinship", "prepared", "relationship", "nulls"):
        shutil.copytree(study.private / name, root / name, dirs_exist_ok=True)
    for folder in (study.private, root / "records", root / "tasks"):
        shutil.rmtree(folder)
    for path in (*root.rglob("journal"), *root.rglob(".lock"), root / ".manygwas"):
        path.unlink()
    (root / "tasks/cross_trait-index").mkdir(parents=True)
    (root / "tasks/cross_trait-index/samples.txt").write_text(study.ids[0])
    (root / "logs").mkdir(exist_ok=True)
    (root / "logs/align_samples.log").write_text(f"Started as a 1 1\nERROR: {study.ids[0]}\n")
    for stage, patterns in STAGES.items():
        write_record(root, f"stamps/{stage}.0123456789abcdef", patterns)
    for name in (path.name for path in root.glob("shards/*/")):
        for record in (f"shards/{name}.json", f"shards/{name}/part0.json"):
            write_record(root, record, f"store/{name}/* shards/{name}/*")
    for name in (path.name for path in root.glob("nulls/*/")):
        write_record(root, f"nulls/{name}.json", f"nulls/{name}/*")


def test_an_earlier_folder_is_cleared_of_individuals_and_its_results_replaced(
    tmp_path, monkeypatch
):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, path, **__: path.touch())
    study = Everything(tmp_path)
    study.again(scan={"shard_variants": 100})
    expected, traces = study.results(), study.traces() + study.calls()
    as_earlier(study)
    names = "kinship/king.kin0 stamps/a.json cis/bslmm/y0.json cross_trait/catalogue/a logs/my.log"
    theirs = [study.output / name for name in names.split()]
    for path in theirs:
        path.parent.mkdir(exist_ok=True, parents=True)
        path.write_text("ERROR: mine")
    with (study.output / "kinship/relatives.json").open("a") as edited:
        edited.write("my notes")
    assert len(holding(study.output, traces)) > 5

    config = study.whole()
    before, run = state_of(tmp_path), Run(parse_config(config, "config"))
    run.check()
    [note] = run.notes
    assert ("computed again, once" in note, state_of(tmp_path)) == (True, before)
    begin(config, fresh=False)
    assert Run(run.config).notes == []
    assert (holding(study.output, traces), study.results()) == ([], expected)

    (tmp_path / "other").mkdir()
    other = Everything(tmp_path / "other", seed=1)
    other.output = study.output
    with pytest.raises(InputError, match="only 0 of its 119 samples"):
        other.again()

    study.again()
    assert study.results() == expected
    shards = {path.parent.name for path in study.output.glob("s*/chr*/*")}
    assert shards == {"chr1-0001", "chr2-0001"}
    assert list(tmp_path.rglob("*.yours*")) == [study.private / "kinship/relatives.json.yours"]
    assert all(path.read_text() == "ERROR: mine" for path in theirs)
