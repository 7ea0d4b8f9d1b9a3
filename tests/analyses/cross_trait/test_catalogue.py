"""The lasting catalogue, manifests, and downloads from a server on this machine."""

import hashlib
import json
from pathlib import Path

import pytest
import yaml

from architecture import World, analyse
from manygwas import InputError
from manygwas.pipeline.config import parse_config
from manygwas.pipeline.run import Run
from manygwas.sumstats import downloads
from mirrors import serving
from outside import ROOT

VCF = "#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT\tx\n"


@pytest.fixture
def world(tmp_path):
    return World(tmp_path, samples=60, variants=1000)


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr(downloads, "PAUSES", (0, 0))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serving(tmp_path / "site") as mirror:
        monkeypatch.setenv("OPENGWAS_JWT", mirror.token + "\n")
        yield mirror


def test_a_catalogue_is_reused_extended_and_repaired(world):
    files = {name: world.write(name, world.study(rg=0.7)) for name in "ac"}
    files["b/é <1>"] = world.write("b", world.study(rg=-0.7))
    folder = world.folder / "catalogue"
    first = world.run(sumstats=files, catalogue=folder)
    written = {path: path.stat().st_mtime_ns for path in folder.glob("*/*")}
    Path(files.pop("c")).unlink()
    files["new"] = world.write("new", world.study())
    found = world.run(sumstats=files, catalogue=folder, against="new", window_bp=39_000)
    assert {path: path.stat().st_mtime_ns for path in written} == written
    assert found.rg.index.tolist() == [("ldsc", "new", name) for name in ("a", "b/é <1>", "c")]

    for path in folder.glob("*/*.npy"):
        if path in written:
            path.write_bytes(path.read_bytes()[:-4] + b"1234")
    with pytest.raises(InputError, match="which holds 'c', is missing or damaged"):
        world.run(sumstats=files, catalogue=folder)
    mended = world.run(sumstats=files | {"c": files["new"]}, catalogue=folder)
    assert mended.h2.loc[("ldsc", "a"), "h2"] == first.h2.loc[("ldsc", "a"), "h2"]
    assert len(list(folder.glob("*/*"))) == 8


def test_downloads_are_retried_and_failures_lose_nothing(world, server):
    for name in "abc":
        server.publish(name, Path(world.write(name, world.study())).read_text())
    server.faults = {"/a": [503, "cut"], "/b": [500] * 6}
    sumstats = {name: f"{server.address}/{name}" for name in ("a", "b", "c", "gone")}
    settings = {"sumstats": sumstats, "catalogue": world.folder / "catalogue"}
    with pytest.raises(InputError, match=r"b: .* in 3 attempts.* gone: .* refused .*404"):
        world.run(**settings)
    with pytest.raises(InputError, match=r"^b: .* in 3 attempts"):
        world.run(**settings, skip_faulty=True)
    with pytest.raises(InputError, match=r"^gone: "):
        world.run(**settings)
    found = world.run(**settings, skip_faulty=True)
    assert server.requests == {"/a": 3, "/b": 7, "/c": 1, "/gone": 4}
    assert len(found.rg) == 3 and "404" in found.counts.loc["gone", "status"]
    assert "'gone' was left out" in found.warnings
    assert not list(world.folder.glob("catalogue/downloads/*"))

    server.publish("d", (server.root / "a").read_text().replace("A1", "X1"))
    source = {"path": f"{server.address}/d"}
    with pytest.raises(InputError, match=r"no known format.*The download is kept"):
        world.run(**settings | {"sumstats": {"d": source}})
    source |= {"format": "ldsc", "columns": {"effect_allele": "X1"}}
    assert len(world.run(**settings | {"sumstats": {"d": source}}).h2) == 4
    assert server.requests["/d"] == 1


def test_a_download_over_the_limit_is_refused_at_once(world, server, monkeypatch):
    server.publish("a", text := Path(world.write("a", world.study())).read_text())
    server.publish("small", text[: text.index("rs701")])
    server.publish("unsized", text)
    # The first is cut short, so only its stated size can have it refused.
    server.faults = {"/a": ["cut"], "/unsized": ["unsized"]}
    sumstats = {name: f"{server.address}/{name}" for name in ("a", "small", "unsized")}
    found = world.run(sumstats=sumstats, max_download_mb=0.03, skip_faulty=True)
    status = found.counts["status"]
    assert status["small"] == "ok" and set(server.requests.values()) == {1}
    assert status[["a", "unsized"]].str.contains("limit of 0.03 MB.*max_download_mb").all()
    assert not list(found.folder.glob("catalogue/downloads/*"))
    monkeypatch.setattr(downloads, "PAGE_MB", 0.03)
    with pytest.raises(InputError, match="page is over the limit"):
        downloads.page(sumstats["a"], "page", 60)


def test_accessions_and_published_manifests_resolve(world, server):
    study = world.study().query("0.05 < eaf < 0.95")
    rows = list(study.itertuples())
    folder = "GCST90002001-GCST90003000/GCST90003000/"
    text = "rsid\teffect_allele\tother_allele\tbeta\tp_value\n" + "".join(
        f"{r.id}\t{r.effect}\t{r.other}\t{r.beta}\t{r.p}\n" for r in rows
    )
    server.publish(folder + "raw.tsv", "")
    server.publish(name := folder + "harmonised/GCST90003000.h.tsv.gz", text)
    md5 = hashlib.md5(text.encode()).hexdigest()
    metadata = "samples: [{sample_size: 3000}, {sample_size: 2000}]\ndata_file_md5sum: "
    server.publish(name + "-meta.yaml", metadata + md5)
    text = "".join(
        f"{r.chrom}\t{r.pos}\t{r.id}\t{r.other}\t{r.effect}\t.\t.\t.\tES:SE\t{r.beta}:0.01\n"
        for r in rows
    )
    server.publish("ieu-a-7/ieu-a-7.vcf.gz", VCF + text)
    text = "variant\tminor_AF\tn_complete_samples\tbeta\tse\n" + "".join(
        f"{r.chrom}:{r.pos}:{r.other}:{r.effect}\t0.3\t5000\t{r.beta}\t0.01\n" for r in rows
    )
    server.publish(file := "50_irnt.gwas.imputed_v3.both_sexes.tsv.bgz", text)
    manifests = {
        "ours.csv": "trait,path,note\nheight,GCST90003000,from the catalog\n",
        "open.tsv": "id\ttrait\tncase\tncontrol\tnsnp\nieu-a-7\tDisease\t1000\t4000\t9\n",
        "neale.tsv": "Phenotype Code\tSex\tFile\twget command\nN/A\tN/A\tvariants.tsv.bgz\twget x\n"
        f"50_irnt\tboth_sexes\t{file}\twget {server.address}/{file} -O {file}\n",
    }
    for key, content in manifests.items():
        (world.folder / key).write_text(content)
    settings = {"manifest": [world.folder / key for key in manifests]}
    settings["ldsc"] = {"estimator": "batched"}
    settings["mirrors"] = dict.fromkeys(("gwas_catalog", "opengwas"), server.address)
    found = world.run(**settings)
    assert found.counts["n"].to_dict() == {
        "50_irnt.both_sexes": 5000,
        "height": 5000,
        "ieu-a-7": 5000,
    }
    assert found.rg["rg"].tolist() == pytest.approx([1, 1, 1], abs=1e-4)
    assert not server.authorised  # a folder of copies gets no token

    server.publish(file.replace("50", "30600").replace("tsv", "varorder.tsv"), text)
    sumstats = {"a": "neale:50_irnt", "b": "neale:30600_irnt.both_sexes"}
    named = world.run(sumstats=sumstats, mirrors={"neale": server.address + "/"})
    assert named.h2["h2"].tolist() == [found.h2.loc[("ldsc", "50_irnt.both_sexes"), "h2"]] * 2

    server.publish(name + "-meta.yaml", metadata + "a" * 32)
    with pytest.raises(InputError, match="published checksum"):
        world.run(**settings)
    for content, message in (
        ("trait,path,n\na,GCST1,many\n", "ours.csv, line 2, column 'n': 'many'"),
        ("trait,path\na,GCST1\n\na,GCST2\n", "line 4: there is another trait named 'a'"),
        ("trait,file\n", "needs the columns trait and path"),
    ):
        (world.folder / "ours.csv").write_text(content)
        with pytest.raises(InputError, match=message):
            world.run(**settings)


def test_opengwas_gets_the_token_and_nothing_else_does(world, server, monkeypatch, caplog):
    caplog.set_level("DEBUG")
    rows = list(world.study().itertuples())
    for name, keys, more in (("ieu-a-2", "", ""), ("ieu-a-3", "", ""), ("ieu-a-4", ":SS", ":700")):
        start = f"\t.\t.\t.\tES:SE{keys}\t"
        text = (
            f"{r.chrom}\t{r.pos}\t{r.id}\t{r.other}\t{r.effect}{start}{r.beta}:0.01" for r in rows
        )
        server.publish(f"{name}/{name}.vcf.gz", VCF + "".join(f"{one}{more}\n" for one in text))
    server.studies = {"ieu-a-2": {"sample_size": 4000, "build": "HG19/GRCh37"}}
    server.studies |= {"ieu-a-3": {}, "ieu-a-4": {}}
    (table := world.folder / "open.csv").write_text(
        "id,trait,sample_size,subcategory,author,year,pmid\n"
        "ieu-a-3,Height,3e+03,Size,Wood,2014,25282103\nieu-a-4,Weight,900,NA,NA,NA,NA\n"
    )
    settings = {"sumstats": {"bmi": "opengwas:ieu-a-2"}, "manifest": table}
    settings["mirrors"] = {"opengwas": server.address + "/api"}
    server.faults = {"/api/gwasinfo/files": [502], "/ieu-a-2/ieu-a-2.vcf.gz": ["cut"]}
    found = world.run(**settings)
    assert found.counts["n"].to_dict() == {"bmi": 4000, "ieu-a-3": 3000, "ieu-a-4": 700}
    described = found.counts.loc["ieu-a-3", ["group", "description", "citation"]]
    assert described.tolist() == ["Size", "Height", "Wood, 2014, PMID 25282103"]
    written = [path.read_bytes() for path in world.folder.glob("results*/**/*") if path.is_file()]
    for secret in (server.token, "/signed/"):
        assert secret not in caplog.text and not any(secret.encode() in one for one in written)

    def refusal(name="ieu-a-2", **more):
        with pytest.raises(InputError) as caught:
            world.run(sumstats={"a": f"opengwas:{name}"}, mirrors=settings["mirrors"], **more)
        assert server.token not in str(caught.value) and "/signed/" not in str(caught.value)
        return str(caught.value)

    assert "has no study 'ieu-a-9'" in refusal("ieu-a-9")
    server.faults = {"/ieu-a-2/ieu-a-2.vcf.gz": [404], "/api/gwasinfo/files": [None, 302, 429]}
    assert "opengwas:ieu-a-2 was refused" in refusal()
    assert "gwasinfo/files was refused" in refusal() and server.requests["/elsewhere"] == 1
    assert server.authorised == {"/api/gwasinfo", "/api/gwasinfo/files"}
    before, lasting = server.requests.total(), {"catalogue": world.folder / "catalogue"}
    for _ in range(2):
        assert "allowance is used up" in refusal(skip_faulty=True, **lasting)
    assert server.requests.total() == before + 1
    for token, cause in (("old", "refused the"), ("", "not set"), (f"{server.token}\na", "stray")):
        monkeypatch.setenv("OPENGWAS_JWT", token)
        assert cause in refusal(skip_faulty=True)


def test_the_recipe_fills_a_catalogue(world, server):
    recipe = yaml.safe_load((ROOT / "config/catalogue.yaml").read_text())["cross_trait"]
    rows = ["phenocode\tphenotype\tcategory\tnum_cases\tnum_controls\tpath_bucket\tpath_https\n"]
    for name in ("I9_CHD", "T2D", "GONE"):
        table = world.study().eval("pos = pos + 5")[
            ["chrom", "pos", "other", "effect", "beta", "se"]
        ]
        header = ["#chrom", "pos", "ref", "alt", "beta", "sebeta"]
        server.publish(name, table.to_csv(sep="\t", header=header, index=False))
        rows.append(f"{name}\tOf {name}\tIX Heart\t900\t4100\tgs://x\t{server.address}/{name}\n")
    (server.root / "GONE").unlink()
    (manifest := world.folder / "finngen.tsv").write_text("".join(rows))
    line = "chain 1 {0} 900000 + 5 800005 {0} 900000 + 0 800000 1\n800000\n\n"
    (chain := world.folder / "a.chain").write_text(line.format(1) + line.format(2))
    own = {"reference": world.path, "regression_variants": None, "manifest": manifest}
    found = world.run(**recipe | own | {"chain": chain, "catalogue": world.folder / "catalogue"})
    assert len(found.h2) == 2 and not len(found.rg) and "404" in found.counts.loc["GONE", "status"]
    said = found.counts.loc["T2D", ["n", "case_share", "group", "description", "lifted_from"]]
    assert said.tolist() == [5000, 0.18, "IX Heart", "Of T2D", "GRCh38"]


def test_a_catalogue_keeps_what_was_last_said_of_a_trait(world):
    folder, path = world.folder / "catalogue", world.write("a", world.study())
    Path(path).write_text(Path(path).read_text().replace("\t5000\n", "\tNA\n"))
    settings = {"reference": {"EUR": world.path, "EAS": world.path}, "catalogue": folder}
    for cases, prevalence in ((500, 0.3), (1500, 0.3), (1500, 0.01)):
        metadata = f"samples: [{{case_count: {cases}, control_count: 3500}}]"
        Path(f"{path}-meta.yaml").write_text(metadata)
        source = {"path": path, "population": "EAS", "prevalence": prevalence}
        named = world.run(sumstats={"a": source}, **settings)
    other_prevalence = world.config(sumstats={"a": source | {"prevalence": 0.3}}, **settings)
    changed = Run(parse_config(json.loads(json.dumps(other_prevalence, default=str)), ""))
    assert changed.review.is_due(changed.steps["harmonise_outside"])
    unnamed = world.run(**settings)
    assert unnamed.counts.loc["a", ["population", "n"]].tolist() == ["EAS", 5000]
    assert unnamed.h2["h2_liability"].item() == named.h2["h2_liability"].item()
    other = world.run(
        sumstats={"b": world.write("b", world.study())}, catalogue=folder, against="b"
    )
    assert "('a') took no part" in other.warnings and "leaves no pair" in other.warnings


def test_a_catalogue_of_format_1_keeps_working(tmp_path):
    """It has one trait whose z squared is exactly 1 + N h2 l / M, with an h2 of 0.25."""
    saved = Path(__file__).with_name("formats") / "1"
    settings = {"ld_scores": saved / "ld", "catalogue": saved / "catalogue"}
    found = analyse({"output": tmp_path / "results", "cross_trait": settings})
    assert found.h2.loc["ldsc", "height"][["h2", "intercept"]].tolist() == pytest.approx(
        [0.25, 1], abs=1e-4
    )
