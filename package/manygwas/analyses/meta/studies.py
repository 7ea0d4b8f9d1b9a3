"""What each study holds, and whether the studies can be combined at all."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, combinations
from pathlib import Path
from typing import Any

from manygwas.analyses.meta.config import Meta
from manygwas.analyses.meta.files import SURVEY, Described, StudyFile
from manygwas.analyses.meta.inputs import folders
from manygwas.analyses.meta.layout import MetaLayout
from manygwas.analyses.meta.sources import Piece, Survey
from manygwas.analyses.meta.steps import READ
from manygwas.errors import Causes, InputError, a_few
from manygwas.steps.job import Job
from manygwas.steps.tasks import Task
from manygwas.store.parts import parts_of
from manygwas.store.reader import open_results
from manygwas.system.files import digest_of, from_json, read_json

STANDARDISED, HUMAN_AUTOSOMES = "standard deviations", 22
FEWEST_NAMED = 10  # rsIDs in two studies, to tell their builds apart by


@dataclass(frozen=True)
class Holding:
    """A source, as the planner sees it."""

    study: int
    name: str  # for messages
    task: str
    folder: Path
    content: str  # a digest, wherever it lies
    # A row for each trait and sample list, as in a store's table, with `binary` and `sd`.
    entries: list[dict[str, Any]]
    build: str | None
    run: dict[str, Any] = field(default_factory=dict)  # of a results folder
    rows: dict[str, int] = field(default_factory=dict)  # of a file: those dropped, by reason

    def survey(self) -> Survey:
        if self.task:
            return read_json(self.folder / SURVEY, Survey)
        return Survey.of(self.folder, self.pieces())

    def pieces(self) -> list[Piece]:
        if self.task:
            return self.survey().pieces
        return [Piece(**vars(part)) for part in parts_of(self.run["shards"])]

    @property
    def contents(self) -> list[str]:
        """What tells its results wherever they are listed. A meta-analysis has its studies' too."""
        if self.task:
            return [digest_of([self.entries[0]["trait"], self.entries[0]["content"]])]
        return [self.content, *self.run.get("contents", [])]

    @property
    def is_mixed(self) -> bool:
        within = self.run.get("mixed_studies") or self.entries[0].get("mixed")
        return self.setting("scan", "model") == "mixed" or bool(within)

    def setting(self, section: str, key: str) -> Any:
        return self.run.get("config", {}).get(section, {}).get(key)

    def digests(self, paths: Sequence[str] | None) -> list[str]:
        return [self.run["inputs"].get(path, path) for path in paths or ()]


def holdings(job: Job[MetaLayout]) -> list[Holding]:
    """In the order of the studies."""
    settings, found = job.config.section(Meta), []
    with Causes() as causes:
        for name, folder in folders(job.config).items():
            with causes.gather():
                found.append(_of_folder(settings.order.index(name), name, folder))
    for task, record in job.gather(READ).items():
        spec = from_json(StudyFile, Task.load(job.layout, READ, task).spec)
        about = from_json(Described, record.result)
        entry = dict.fromkeys(("cohort", "panel", "number", "pattern"), 0) | {"trait": spec.trait}
        entry |= {"n": about.n, "cases": about.cases, "sd": about.sd, "scale": 1.0}
        # Under sample-size weights it holds the z of its p, and otherwise beta / se.
        is_normal = about.is_binary or settings.method == "sample-size"
        entry |= {"binary": about.is_binary, "df": 0 if is_normal else max(1, about.n - 2)}
        place, name = READ.home(job.layout, task), f"{spec.study} ({spec.trait})"
        study, rows = settings.order.index(spec.study), about.dropped
        entries = [entry | {"content": spec.content, "mixed": about.is_mixed}]
        entries[0]["unit"] = STANDARDISED * about.is_standardised
        found.append(Holding(study, name, task, place, record.key, entries, about.build, rows=rows))
    return sorted(found, key=lambda one: one.study)


def _of_folder(study: int, name: str, folder: Path) -> Holding:
    run = (results := open_results(folder)).run
    if run["config"]["scan"]["store"] == "hits":
        raise InputError(
            f"meta.studies.{name}: {folder} was run with scan.store: hits, so it holds only its "
            "hits, and combining those would overstate every effect. Run it again with "
            "scan.store: full or compact."
        )
    entries = results._entries(None).sort_by("place").to_pylist()
    for entry in entries:
        sd = entry.get("sd", entry["scale"])
        entry |= {
            "binary": entry.get("binary", bool(entry.get("cases"))),
            "sd": sd if sd > 0 else None,
        }
    content = digest_of([run["run_key"], [shard["key"] for shard in run["shards"]]])
    build = run["config"]["genome_build"]
    return Holding(study, name, "", folder / "store", content, entries, build, run)


def common_build(found: Sequence[Holding], given: str | None) -> str | None:
    builds = {one.build: one.name for one in reversed(found) if one.build}
    if len(builds := builds | ({given: "genome_build"} if given else {})) > 1:
        listed = ", ".join(f"{name} says {build}" for build, name in builds.items())
        raise InputError(
            f"The studies are on different genome builds ({listed}), so their positions cannot be "
            "matched. Lift them over to one build, or correct the `genome_build` that is wrong."
        )
    return next(iter(builds), None)


def common_autosomes(found: Sequence[Holding], given: int) -> int:
    """Their number decides whether a chromosome 23 is X. Files are read with the `given` one."""
    counts = {one.setting("genotypes", "autosomes") or given: one.name for one in reversed(found)}
    if len(counts) > 1 and max(counts) > HUMAN_AUTOSOMES:
        listed = ", ".join(f"{count} for {name}" for count, name in counts.items())
        raise InputError(
            f"genotypes.autosomes is {listed}, so their chromosomes are named in different ways. "
            "Set it alike in each study's config, and in this one if it has a manifest."
        )
    return max(counts)


class Places:
    """Shows a build that nothing states, by where the studies put the same rsIDs."""

    def __init__(self) -> None:
        self._seen: dict[str, tuple[str, str]] = {}

    def require_same(self, name: str, sketch: dict[str, str]) -> None:
        shared = sorted(sketch.keys() & self._seen)
        moved = [one for one in shared if sketch[one] != self._seen[one][0]]
        if len(shared) >= FEWEST_NAMED and 2 * len(moved) > len(shared):
            pos, other = self._seen[moved[0]]
            raise InputError(
                f"{other} and {name} are on different genome builds: of {len(shared):,} rsIDs that "
                f"were compared, {len(moved):,} lie elsewhere, such as {moved[0]} at {pos} and at "
                f"{sketch[moved[0]]}. Lift one over."
            )
        self._seen = {one: (pos, name) for one, pos in sketch.items()} | self._seen


def repeated_people(found: Sequence[Holding], check_overlap: bool) -> Iterator[str]:
    """The causes that the records alone show."""
    holders = defaultdict(list)
    for one in found:
        for content in one.contents:
            holders[content].append(one)
    for both in (both for both in holders.values() if both[1:]):
        is_whole = all(one.contents == both[0].contents for one in both)
        fault = "are the same results, listed twice" if is_whole else "hold the same study"
        yield f"{' and '.join(one.name for one in both)} {fault}. Remove one."
    scans = [one for one in found if one.setting("genotypes", "path") and check_overlap]
    for first, second in combinations(scans, 2):
        sizes = [max(entry["n"] for entry in one.entries) for one in (first, second)]
        if first.content != second.content and sum(sizes) > (people := _genotyped(first, second)):
            yield (
                f"{first.name} and {second.name} have {sizes[0]:,} and {sizes[1]:,} samples from "
                f"the same genotypes of {people:,} people, so some count twice, and p would be too "
                f"small. Give each its own people, with samples.keep. If they are other "
                "people after all, set `meta.check_overlap: false`."
            )


def require_same_studies(layout: MetaLayout, found: Sequence[Holding], settings: Meta) -> None:
    """That a finished meta-analysis here has one of these, by its name, its path or its content."""
    run = read_json(layout.run) if layout.run.exists() else {}
    if "studies" not in run:
        return
    theirs = {*run["studies"], *run["config"]["meta"]["studies"].values(), *run["contents"]}
    ours = [*settings.order, *settings.studies.values()]
    if theirs.isdisjoint(chain(ours, *(one.contents for one in found))):
        raise InputError(
            f"{layout.root} holds a finished meta-analysis of other studies: "
            f"{a_few(run['studies'])}. Give this one another `output`. Or, to replace that one on "
            f"purpose, delete {layout.run} and run again."
        )


def may_be_related(found: Sequence[Holding]) -> bool:
    """Whether two scans of one cohort each dealt with relatives, which they can only within it."""
    aware = [one for one in found if one.is_mixed or one.setting("samples", "unrelated")]
    scans = [one for one in aware if one.setting("genotypes", "path")]
    return any(_genotyped(*pair) < float("inf") for pair in combinations(scans, 2))


def _genotyped(first: Holding, second: Holding) -> float:
    """How many people there are for both, if their genotypes are the same files."""
    own = [set(one.digests(one.setting("genotypes", "path"))) for one in (first, second)]
    shared = own[0] & own[1] & set(first.run["inputs"].values())
    if not shared or not (qc := first.folder.with_name("qc.json")).exists():
        return float("inf")
    return max(cohort["total"] for cohort in read_json(qc)["samples"])
