"""Privacy, limits, the queue's order and retention, in this process and with no job running."""

import gzip
import io
import re
import shutil
import sqlite3
import tarfile
import time
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from hosting import HOSTILE, PASSWORD, TABLE, Mailbox, error_of, key_of
from manygwas.config.loading import read_config_file
from manygwas.errors import InputError
from manygwas.sumstats import listing
from manygwas.tables.table import Selection
from manygwas.web.service import processes
from manygwas.web.service.accounts import DAY
from manygwas.web.service.database import VERSIONS, Database
from manygwas.web.service.inputs import one_line
from mirrors import serving
from outside import ROOT

FORMATS = Path(__file__).with_name("formats")


def test_nobody_reaches_another_s_input_or_job(hosted):
    site = hosted()
    ann, bob, nobody = site.member(), site.member("bob"), site.stranger()
    job = key_of(ann.submit(first := ann.bring(TABLE, "secret")))
    ann.post(f"jobs/{job}/share")
    [(link,)] = site.rows("SELECT share FROM jobs")
    pages = [f"jobs/{job}", f"api/jobs/{job}", f"shared/{job}", f"inputs/{first[6:]}"]
    pages += [f"files/{key}/{name}" for key in (job, link) for name in ("config.yaml", "run.log")]
    pages += [f"jobs/{link}", f"api/jobs/{link}"]
    actions = ("cancel", "rerun", "delete", "share", "revoke")
    forms = [f"jobs/{key}/{one}" for key in (job, link) for one in actions]
    forms += [f"inputs/{first[6:]}", f"inputs/{first[6:]}/delete"]
    assert {bob.get(path).status_code for path in pages} == {404}
    assert {bob.post(path, name="his").status_code for path in forms} == {404}
    assert {nobody.post(path).status_code for path in forms} == {403}
    assert not any("secret" in one.get(path).text for one in (bob, nobody) for path in pages)
    assert not any("secret" in bob.get(path).text for path in ("", "inputs", "new"))
    assert "from the list" in error_of(bob.submit(first))
    assert "from the list" in error_of(bob.submit(bob.bring(TABLE), versus="own", second=first))
    assert bob.post(f"inputs/{bob.bring(TABLE)[6:]}?job={job}", name="his").status_code == 404
    assert ann.get(f"files/{job}/..%2F..%2Fservice.sqlite").status_code == 404
    assert ann.job(job)["state"] == "waiting" and "secret" in ann.get("inputs").text


def test_files_past_a_limit_or_of_no_use_are_refused_and_leave_nothing(hosted):
    site = hosted(limits={"upload_mb": 0.1, "unpacked_mb": 2, "inputs": 2})
    ann, archive = site.member(), io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        tar.addfile(tarfile.TarInfo("empty"))
    large = gzip.compress(TABLE + b"rs3\tA\tG\t1\t9\n" * 10**6)
    causes = {
        TABLE * 3000: "The limit for a file is 0.1 MB",
        large[:-500]: "unpacks to more than the limit of 2 MB",  # so it stopped before the damage
        gzip.compress(TABLE)[:-12]: "damaged or cut short",
        archive.getvalue(): "is an archive",
        b"PK\3\4" + bytes(99): "a workbook",
        bytes(range(256)) * 9: "not a text file",
        gzip.compress(b"a\t" * 400_000): "too many columns",
        b"SNP\t" * 600 + b"P\n" + b"1\t" * 600 + b"1\n": "too many columns",
        TABLE.partition(b"rs1")[0]: "no rows",
        b"": "holds no table",
    }
    for content, cause in causes.items():
        message = error_of(ann.upload(content, "../my.tsv.gz"))
        assert cause in message and str(site.home.root) not in message
    assert site.files() == []

    def unread():
        raise AssertionError("the body was read")
        yield

    huge = {"Content-Length": str(10**12), "Content-Type": "multipart/form-data; boundary=x"}
    assert ann.client.post("inputs", content=unread(), headers=huge).status_code == 413
    assert ann.client.post("login", content=unread(), headers=huge).status_code == 413
    assert site.stranger().client.post("inputs", content=unread(), headers=huge).status_code == 403
    assert ann.client.post("inputs", content=iter([TABLE])).status_code == 411
    for content in (TABLE.decode().encode("utf-16"), TABLE.replace(b"\n", b"\r")[:-1]):
        assert "<b>effect_allele</b>" in ann.upload(content, "x.tar").text
    assert "which is the limit" in error_of(ann.upload(TABLE))


def test_users_can_give_no_path_or_address(hosted, monkeypatch):
    monkeypatch.setattr("urllib.request.urlopen", lambda *_, **__: pytest.fail("it fetched"))
    site = hosted(mirrors=dict.fromkeys(("gwas_catalog", "neale"), "http://mirror.invalid"))
    ann = site.member()
    for name in ("http://other.invalid/x", "data/EUR.fam", "../GCST1", "GCST\u0661", "a?b"):
        for source in ("gwas_catalog", "neale"):
            assert "is no name of a" in error_of(ann.post("inputs", source=source, study=name))
    assert "does not fetch" in error_of(ann.post("inputs", source="opengwas", study="ieu-a-2"))
    job = key_of(ann.submit(first := ann.bring(TABLE, path="data/EUR.fam", format="ldsc")))
    config = read_config_file(site.home.jobs / job / "config.yaml")
    assert config["cross_trait"]["sumstats"] == {"mine": {"path": f"upload-{first[6:]}"}}


def test_the_limit_on_uploads_is_also_that_of_a_job_s_downloads(hosted, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serving(tmp_path / "mirror") as mirror:
        mirror.publish("50.gwas.imputed_v3.both_sexes.tsv.bgz", TABLE)
        site = hosted(mirrors={"neale": mirror.address}, limits={"upload_mb": 0.1})
        key = key_of((ann := site.member()).post("inputs", source="neale", study="50"))
    ann.post(f"inputs/{key}", name="mine")
    config = read_config_file(site.home.jobs / key_of(ann.submit(f"input:{key}")) / "config.yaml")
    assert config["cross_trait"]["max_download_mb"] == 0.1


def test_what_a_job_would_stop_for_is_refused_before_it_is_queued(hosted):
    ann = hosted().member()
    path = f"inputs/{key_of(ann.upload(TABLE))}"
    causes = {
        "gives no sample size": {"columns.n": "-"},
        "A prevalence needs": {"prevalence": "0.1"},
        "prevalence: Input should be less than 1": {"prevalence": "5"},
        "n: Input should be a finite number": {"n": "inf"},
        "n_cases and n_controls together": {"n_cases": "5"},
        "one of EUR, EAS": {"population": "AFR"},
        "both alleles come from one column": {"columns.other_allele": "1"},
        "Give the trait a name": {"name": "\u202e "},
    }
    for cause, fields in causes.items():
        assert cause in error_of(ann.post(path, **{"name": "mine"} | fields))
    assert "from the list" in error_of(ann.submit(path.replace("s/", ":")))
    first = ann.bring(TABLE, "Waist")
    causes = {
        "Did you mean 'Height'": {"trait": "Hieght"},
        "Both sides have a trait named 'Waist'": {"versus": "groups", "groups": ["Body"]},
        "at least one group": {"versus": "groups"},
        "none of the other side": {"trait": "Height (EAS)"},
        "all of the other side": {"method": "popcorn"},
        "one of the methods": {"method": "partitioned"},
    }
    for cause, fields in causes.items():
        assert cause in error_of(ann.submit(first, **fields))


def test_any_name_stays_that_name_in_the_config(hosted):
    from snakemake.common.configfile import load_configfile

    site = hosted()
    ann = site.member()
    first, form = ann.bring(TABLE), {"versus": "trait", "trait": "Height", "method": "ldsc"}
    user = site.service.accounts.user_of(*ann.client.cookies.values())
    words = st.sampled_from([HOSTILE, "null", "007", "1e5", "<<", "?if 1", "__use_yte__", "*", "~"])

    @given(words | st.text("[]*?{}:#'\"\\ -é\n\x85\u2028!&%a1", min_size=1, max_size=12))
    @settings(max_examples=15)
    def check(typed):
        site.rows("DELETE FROM jobs")
        if name := one_line(typed):
            site.service.inputs.confirm(site.service.inputs.find(user, first[6:]), typed, {})
            job = site.service.jobs.submit(user, form | {"first": first}, [])
            for config in (
                load_configfile(site.home.jobs / job / "config.yaml"),
                yaml.safe_load(ann.get(f"files/{job}/config.yaml").text),
            ):
                assert list(config["cross_trait"]["sumstats"]) == [name]
                selection = Selection(config["cross_trait"]["against"])
                assert selection.takes(name) and not selection.takes("Height")

    check()


def test_the_queue_takes_users_in_turns_within_the_limits(hosted, monkeypatch):
    site = hosted(limits={"running": 3, "running_per_user": 2, "unfinished": 4, "jobs": 5})
    running, started = set(), []

    def start(home, folder, *_):
        running.add(folder.root.name)
        started.append(names[folder.root.name])
        return type("Ended", (), {"poll": lambda _: 0})()

    def end(name, outcome=None):
        running.remove(keys[name])
        if outcome:
            (site.home.jobs / keys[name] / "outcome.json").write_text(outcome)
        site.queue.advance()

    monkeypatch.setattr(processes, "start", start)
    monkeypatch.setattr(processes, "is_held", lambda folder: folder.root.name in running)
    people, keys = {name: site.member(name) for name in "abc"}, {}
    for name, count in zip("abc", (4, 2, 1), strict=True):
        first = people[name].bring(TABLE)
        keys |= {f"{name}{n}": key_of(people[name].submit(first)) for n in range(1, count + 1)}
    names, ann = {key: name for name, key in keys.items()}, people["a"]
    first = ann.bring(TABLE)
    assert "4 unfinished jobs" in error_of(ann.submit(first))
    places = {name: people[name[0]].job(key)["place"] for name, key in keys.items()}
    assert sorted(places, key=places.get) == ["a1", "b1", "c1", "a2", "b2", "a3", "a4"]
    site.queue.advance()
    assert started == ["a1", "b1", "c1"]
    ann.post(f"jobs/{keys['a3']}/cancel")
    end("c1", "[]")
    end("b1", '["A cause."]')
    end("b2", "[]")
    assert started[3:] == ["a2", "b2"]  # a4 waits, though there is room
    for _ in range(3):
        end("a1")  # killed
    assert started[5:] == ["a1", "a1", "a4"]
    assert "It was killed 3 times" in ann.get(f"jobs/{keys['a1']}").text
    assert "no longer on the server" in people["c"].get(f"jobs/{keys['c1']}").text
    assert "A cause." in people["b"].get(f"jobs/{keys['b1']}").text
    site.rows("UPDATE jobs SET started = started - ? WHERE id = ?", DAY + 1, keys["a2"])
    site.queue.advance()
    assert ann.job(keys["a2"])["stopping"] and not ann.job(keys["a4"])["stopping"]
    end("a2")
    assert "the limit of 24 hours" in ann.get(f"jobs/{keys['a2']}").text
    key_of(ann.submit(first))
    assert "5 jobs, which is the limit" in error_of(ann.submit(first))
    assert ann.job(key_of(ann.post(f"jobs/{keys['a3']}/rerun")))["place"] == 2


def test_a_killed_job_s_steps_leave_slurm_before_it_starts_again(hosted, tmp_path, monkeypatch):
    site = hosted(profile="slurm-cpu")
    ann, started, listed = site.member(), [], tmp_path / "listed"
    job = key_of(ann.submit(ann.bring(TABLE)))
    listed.write_text(f"7 {site.home.jobs / job}\n8 {site.home.jobs / 'another'}\n")
    for name, script in (("squeue", f"cat {listed}"), ("scancel", f'echo "$@" > {tmp_path}/ended')):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setattr(processes, "start", lambda *given: started.append(given[3]))
    site.rows("UPDATE jobs SET state = 'running', started = ?, starts = 1", time.time())
    site.queue.advance()
    assert (tmp_path / "ended").read_text() == "7\n" and started == []
    listed.write_text("")
    site.queue.advance()
    assert started == [["--profile", "slurm-cpu"]]


def test_what_is_deleted_or_past_its_days_leaves_the_disk(hosted):
    site = hosted(limits={"days": 2})
    ann = site.member()
    first, second = ann.bring(TABLE), ann.bring(TABLE)
    old, deleted, waiting = (key_of(ann.submit(first)) for _ in range(3))
    ann.post(f"jobs/{old}/cancel")
    ann.post(f"jobs/{deleted}/delete")
    (stray := site.home.jobs / ("0" * 12)).mkdir()
    site.queue.sweep()
    site.queue.sweep_strays()
    assert {one.name for one in site.files()} == {first[6:], second[6:], old, waiting, stray.name}
    ann.post(f"inputs/{second[6:]}/delete")
    later = time.time() + 2 * DAY + 1
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(time, "time", lambda: later)
        site.queue.sweep()
        site.queue.sweep_strays()
    assert [one.name for one in site.files()] == [waiting]
    assert (site.home.jobs / waiting / f"upload-{first[6:]}").read_bytes() == TABLE
    assert ann.get(f"jobs/{old}").status_code == 404


def test_the_catalogue_s_changes_show_without_a_restart(hosted, example, tmp_path):
    config = read_config_file(example.config)
    config["cross_trait"]["catalogue"] = str(folder := tmp_path / "my own" / "catalogue")
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    (tmp_path / "data").symlink_to(example.data)
    ann = hosted().member()
    assert ann.get("api/catalogue").json() == [] and "0 traits" in ann.get("catalogue").text
    trait = listing.copy(listing.entries(example.data / "catalogue")[0], folder, HOSTILE)
    [row] = ann.get("api/catalogue", params={"filter": "simulated", "group": "Body"}).json()
    assert (row["trait"], row["citation"]) == (HOSTILE, "manygwas's example")
    job = key_of(ann.submit(ann.bring(TABLE), trait=HOSTILE))
    compared = yaml.safe_load(ann.get(f"files/{job}/config.yaml").text)["cross_trait"]
    assert compared["compare_with"] == {"catalogue": "data/catalogue", "traits": [HOSTILE]}
    (tmp_path / "jobs" / job / "run.log").write_text(f"{folder}/a.json, {tmp_path}/jobs/{job}/b\n")
    assert ann.job(job)["log"] == "a.json, b\n"
    listing.remove([trait])
    assert ann.get("api/catalogue").json() == []


@pytest.mark.parametrize("version", range(1, len(VERSIONS) + 1))
def test_each_version_of_the_database_opens(hosted, tmp_path, version):
    shutil.copy(FORMATS / f"service{version}.sqlite", tmp_path / "service.sqlite")
    site = hosted(limits={"days": 10**6})
    ann = site.stranger()
    page = ann.post("login", email="ann@example.org", password=PASSWORD).text
    assert "LDL against Lipids, Body, by LDSC" in page and "number 1 in the queue" in page
    assert "ldl.tsv.gz" in ann.get("inputs").text
    [job] = site.queue.waiting()
    assert job.asked.traits[0].entry == {"n": 5000, "columns": {"z": "Z"}}
    [(link,)] = site.rows("SELECT share FROM jobs WHERE share IS NOT NULL")
    assert "LDL against Height" in site.stranger().get(f"shared/{link}").text
    tables = "SELECT sql FROM sqlite_schema ORDER BY name"
    fresh = Database(tmp_path / "fresh.sqlite")
    assert [*map(tuple, site.rows(tables))] == [*map(tuple, fresh.rows(tables))]


def test_faults_of_the_operator_s_files_are_named(hosted, tmp_path):
    documented = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/service.md").read_text(), re.S)[1]
    found, usual = hosted(**yaml.safe_load(documented)).service.settings, hosted().service.settings
    assert found.model_copy(update={"url": None, "mail": None, "mirrors": usual.mirrors}) == usual
    causes = {
        "Did you mean 'limits.upload_mb'": {"limits": {"uploads_mb": 1}},
        "mail needs url": {"mail": Mailbox().settings},
        "no login or query": {"mirrors": {"neale": "https://me:secret@example.org"}},
        "is no folder": {"profile": "slurm"},
    }
    for cause, given_settings in causes.items():
        with pytest.raises(InputError, match=cause):
            hosted(**given_settings)
    with sqlite3.connect(path := tmp_path / "service.sqlite") as link:
        link.execute("PRAGMA user_version = 99")
    with pytest.raises(InputError, match="a later manygwas"):
        hosted()
    path.write_text("damaged" * 99)
    with pytest.raises(InputError, match="Restore its backup"):
        hosted()
