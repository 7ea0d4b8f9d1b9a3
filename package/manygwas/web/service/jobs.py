"""Jobs: from what a user chose to a folder with a config, and what its owner can do with it."""

import glob
import json
import secrets
import shutil
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from manygwas.errors import InputError, suggestion
from manygwas.sumstats import catalogue, listing
from manygwas.sumstats.catalogue import Trait
from manygwas.system.files import from_json
from manygwas.web.problems import Problem, quoted
from manygwas.web.service.accounts import User, new_secret
from manygwas.web.service.catalogued import UNGROUPED, Catalogue, prepared_for
from manygwas.web.service.database import Database
from manygwas.web.service.folders import RunFolder
from manygwas.web.service.inputs import Input, Inputs
from manygwas.web.service.settings import Home
from manygwas.web.service.studies import study_path


@dataclass(frozen=True)
class Own:
    """One of the user's traits."""

    name: str
    input: str = ""  # unless an earlier job harmonised it
    origin: str = ""
    source: str = ""
    entry: dict[str, Any] = field(default_factory=dict)

    @property
    def is_upload(self) -> bool:
        return bool(self.input and not self.source)

    @property
    def file(self) -> str:
        """An upload's name in its job's folder."""
        return f"upload-{self.input}"


@dataclass(frozen=True)
class Asked:
    method: str
    traits: list[Own]
    groups: list[str]  # of the catalogue
    partners: list[str]  # single traits of it

    @property
    def prepared(self) -> str:
        return prepared_for(self.method)


@dataclass(frozen=True)
class Job:
    id: str
    owner: int | None
    title: str
    asked: Asked
    state: str  # waiting, running, done, failed or cancelled
    submitted: float
    started: float | None
    ended: float | None
    starts: int
    stopped: float | None  # when it was told to
    cause: str
    share: str | None
    mail_due: float | None

    def folder(self, home: Home) -> RunFolder:
        return RunFolder(home.jobs / self.id)


def jobs_where(database: Database, condition: str, *values: object) -> list[Job]:
    rows = database.rows(f"SELECT * FROM jobs WHERE {condition}", *values)
    return [from_json(Job, dict(row) | {"asked": json.loads(row["asked"])}) for row in rows]


class Jobs:
    def __init__(self, inputs: Inputs, catalogue: Catalogue) -> None:
        self.inputs, self.catalogue = inputs, catalogue
        self.home, self.settings, self.database = inputs.home, inputs.settings, inputs.database

    def of(self, user: User) -> list[Job]:
        return jobs_where(self.database, "owner = ? ORDER BY submitted DESC", user.id)

    def find(self, user: User | None, key: str, is_shared: bool = False) -> Job:
        """Another's job is as one that does not exist. With `is_shared`, a link's token will do."""
        condition = "id = ?1 AND owner = ?2 OR share = ?1 AND owner AND ?3"
        if not (found := jobs_where(self.database, condition, key, user and user.id, is_shared)):
            raise Problem(404, "No such job", "It was deleted, or is private.")
        return found[0]

    def choices(self, user: User) -> dict[str, dict[str, str]]:
        """The traits that a form offers, by their keys."""
        inputs = [one for one in self.inputs.of(user) if one.entry is not None]
        return {
            "Your GWAS": {f"input:{one.id}": one.name for one in inputs},
            "As an earlier job harmonised it": {
                f"job:{job.id}:{own.name}": f"{own.name} (job {job.id})"
                for job in self.of(user)
                for own in job.asked.traits * (job.state == "done")
            },
        }

    def submit(self, user: User, form: Mapping[str, str], groups: Sequence[str]) -> str:
        versus, method = form.get("versus"), form.get("method", "")
        if method not in self.catalogue.methods:
            raise InputError("Choose one of the methods.")
        sides = ("first", "second") if versus == "own" else ("first",)
        chosen = [self._chosen(user, form.get(side, "")) for side in sides]
        groups = list(dict.fromkeys(groups)) if versus == "groups" else []
        partners = [form.get("trait", "").strip()] * (versus == "trait")
        asked = Asked(method, [own for own, _ in chosen], groups, partners)
        self._require_pairs(asked)
        others = [*(own.name for own in asked.traits[1:]), *partners, *groups]
        named = ", ".join(others) if len(others) < 4 else f"{len(others):,} groups"
        title = f"{asked.traits[0].name} against {named}, by {self.catalogue.methods[method][0]}"
        folder = RunFolder(self.home.jobs / (key := secrets.token_hex(6)))
        try:
            folder.set_up(self._config(asked))
            for own, earlier in chosen:
                if earlier:
                    listing.copy(earlier, folder.catalogue)
                elif own.is_upload:
                    (folder.root / own.file).hardlink_to(self.inputs.file(own.input))
            with self.database.together():
                self._require_room(user, 1)
                self.database.rows(
                    "INSERT INTO jobs (id, owner, title, asked, state, submitted) "
                    "VALUES (?, ?, ?, ?, 'waiting', ?)",
                    *(key, user.id, title, json.dumps(asked, default=vars), time.time()),
                )
        except BaseException:
            shutil.rmtree(folder.root, ignore_errors=True)
            raise
        return key

    def rerun(self, user: User, job: Job) -> None:
        """With today's catalogue, and any corrections to its inputs. Finished work is kept."""
        now = {one.id: one for one in self.inputs.of(user)}
        traits = [
            replace(_own(now[own.input]), name=own.name) if own.input in now else own
            for own in job.asked.traits
        ]
        self._require_pairs(asked := replace(job.asked, traits=traits))
        config = self._config(asked)
        if not job.folder(self.home).config.exists():
            raise InputError("Its files are gone. Delete it, and start a new job.")
        with self.database.together():
            if self.find(user, job.id).ended:
                self._require_room(user, 0)
                job.folder(self.home).set_up(config)
                self.database.rows(
                    "UPDATE jobs SET asked = ?, submitted = ?, state = 'waiting', starts = 0, "
                    "cause = '', ended = NULL, stopped = NULL, mail_due = NULL WHERE id = ?",
                    *(json.dumps(asked, default=vars), time.time(), job.id),
                )

    def cancel(self, user: User, job: Job) -> None:
        with self.database.together():
            self._set(job, "state = 'cancelled', ended = ?", "state = 'waiting'", time.time())
            self._set(job, "stopped = ?", "state = 'running' AND stopped IS NULL", time.time())

    def delete(self, user: User, job: Job) -> None:
        self._set(job, "owner = NULL", "owner")

    def share(self, user: User, job: Job) -> None:
        self._set(job, "share = ?", "share IS NULL", new_secret())

    def revoke(self, user: User, job: Job) -> None:
        self._set(job, "share = NULL", "owner")

    def _set(self, job: Job, change: str, condition: str, *values: object) -> None:
        statement = f"UPDATE jobs SET {change} WHERE {condition} AND id = ?"
        self.database.rows(statement, *values, job.id)

    def _chosen(self, user: User, key: str) -> tuple[Own, Trait | None]:
        """With its harmonised data, if those are reused."""
        if not any(key in some for some in self.choices(user).values()):
            raise InputError("Choose a trait of yours from the list.")
        kind, _, rest = key.partition(":")
        if kind == "input":
            return _own(self.inputs.find(user, rest)), None
        earlier, _, name = rest.partition(":")
        job = self.find(user, earlier)
        # A job that ran again for another population holds both, and this is the one it used.
        stated = next(own.entry.get("population") for own in job.asked.traits if own.name == name)
        folder, population = job.folder(self.home), self.catalogue.population(stated)
        with suppress(OSError, ValueError):
            variants = folder.layout.about(self.catalogue.populations.index(population)).digest
            if (trait := catalogue.find(folder.catalogue / variants, name)) and trait.is_whole():
                return Own(name, entry={"population": population}), trait
        raise InputError(f"The harmonised data of job {job.id} are gone. Bring the GWAS again.")

    def _require_pairs(self, asked: Asked) -> None:
        listed, (first, *second) = self.catalogue.listed(), asked.traits
        known: dict[str, Mapping] = {"trait": listed.groups, "group": listed.counts}
        for kind, names in (("trait", asked.partners), ("group", asked.groups)):
            for name in set(names) - known[kind].keys():
                nearest = suggestion(name[:80], known[kind])
                raise InputError(f"The catalogue has no {kind} {quoted(name)}.{nearest}")
        groups = set(asked.groups)
        names = [*asked.partners, *(k for k, group in listed.groups.items() if group in groups)]
        others = {name: listed.populations[name] for name in names}
        others |= {
            own.name: self.catalogue.population(own.entry.get("population")) for own in second
        }
        if not others:
            raise InputError("Choose at least one group to compare it with.")
        if first.name in others:
            raise InputError(
                f"Both sides have a trait named '{first.name}'. Choose another, or rename yours."
            )
        ours = self.catalogue.population(first.entry.get("population"))
        is_across = asked.method == "popcorn"
        if not any((theirs != ours) == is_across for theirs in others.values()):
            raise InputError(
                f"'{first.name}' is of the population {ours}, and {'all' if is_across else 'none'} "
                "of the other side is. Popcorn compares two populations; other methods stay in one."
            )

    def _require_room(self, user: User, more: int) -> None:
        jobs, limits = self.of(user), self.settings.limits
        if len(jobs) + more > limits.jobs:
            raise InputError(f"You have {limits.jobs} jobs, which is the limit. Delete one.")
        if sum(not job.ended for job in jobs) >= limits.unfinished:
            raise InputError(
                f"You have {limits.unfinished} unfinished jobs, which is the limit. Wait for one, "
                "or cancel it."
            )

    def _config(self, asked: Asked) -> dict[str, Any]:
        """Users' text is only ever a value or a trait's name in it, and never a path."""
        mirrors, sumstats = self.settings.mirrors, {}
        for own in asked.traits:
            if own.input:
                path = study_path(mirrors, own.source, own.origin) if own.source else own.file
                sumstats[own.name] = {"path": path} | own.entry
        keys: dict[str, Any] = {
            "sumstats": sumstats,
            "against": [glob.escape(asked.traits[0].name)],
        }
        if any(own.source for own in asked.traits):
            keys["mirrors"] = mirrors.model_dump(exclude_none=True)
            keys["max_download_mb"] = self.settings.limits.upload_mb
        if asked.groups or asked.partners:
            groups, names = [one for one in asked.groups if one != UNGROUPED], asked.partners
            if UNGROUPED in asked.groups:
                names = [k for k, one in self.catalogue.listed().groups.items() if one == UNGROUPED]
            chosen = {key: some for key, some in (("groups", groups), ("traits", names)) if some}
            keys["compare_with"] = {"catalogue": self.catalogue.path} | chosen
        return self.catalogue.config(asked.method, **keys)


def _own(given: Input) -> Own:
    return Own(given.name, given.id, given.origin, given.source, given.entry or {})
