"""Olink's NPX exports, as its software writes them for Target, Explore and Explore HT."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from manygwas.cohort.covariates import Covariate
from manygwas.cohort.long.base import Setting
from manygwas.cohort.long.values import Values
from manygwas.cohort.trait_table import TraitTable
from manygwas.errors import InputError, a_few
from manygwas.tables.long import Label, Labels, LongFile, Run

# Not a bare "control" in lower case, which a study may have written for its participants.
CONTROL_TYPE = re.compile(r"CONTROL|(?i:.+[ _]?(control|ctrl)|empty|calibrator)")
CONTROL_ID = re.compile(r".*(control|ctrl).*|(neg|ipc|sc|nc|pc)([-_ \d].*)?", re.I)
CONTROL_ASSAY = re.compile(r"(inc|ext|amp|det)[a-z]*[ _](control|ctrl)[ _]?\d*", re.I)
PASSED, WARNED, FAILED = range(3)
FLAGS = {
    PASSED: re.compile(r"pass(ed)?|ok", re.I),
    WARNED: re.compile(r"(manual[ _])?warn(ing)?", re.I),
    FAILED: re.compile(r"fail(ed)?|excluded", re.I),
}


class Olink(Values):
    SOURCE = ("family", "id", "panel", "block", "plate", "sample_type")
    REPEATS = "mean"

    def __init__(self, files: Sequence[LongFile], setting: Setting) -> None:
        super().__init__(files, setting)
        self._assay_of = Labels(("trait", "olink_id", "panel", "assay_type"), self._assay)
        self._flags = {
            role: Labels((role,), partial(_flag, role)) for role in ("sample_qc", "assay_qc")
        }

    def add(self, run: Run) -> None:
        sources, traits = self.source_of(run), self._assay_of(run)
        reasons = {"control_sample": sources < 0, "control_assay": traits < 0}
        worst = WARNED if self.given.keep_warned else PASSED
        reasons |= {role: flag(run) > worst for role, flag in self._flags.items()}
        values = run.values(~np.logical_or.reduce([*reasons.values()]))
        rows = self.keep(sources, reasons | {"no_value": np.isnan(values)})
        self.pivot.add(sources[rows], traits[rows], values[rows])

    def finish(self) -> TraitTable:
        linked = self.linked()
        known = self.setting.genotyped if linked is None else linked
        # Older exports mark a control by its name alone, which a participant's may resemble.
        is_control = [
            not sample_type and name not in known and bool(CONTROL_ID.fullmatch(name))
            for _, name, *_, sample_type in self.sources
        ]
        self.drop_sources(np.array(is_control, bool), "control_sample")
        samples, sample_of = self.samples(linked)
        plates = self._plates(sample_of, len(samples.ids)) if self.given.plate else []
        assays = Counter(name for name, _ in self.traits)
        names = [f"{name}_{own}" if assays[name] > 1 else name for name, own in self.traits]
        wanted = np.array([*map(self.setting.selection.takes, names)], bool)
        names = [name for name, is_wanted in zip(names, wanted, strict=True) if is_wanted]
        table = self.table(samples, np.where(self.held > 0, sample_of, -1), names, wanted)
        used = int(table.values_held.sum()) + self.pivot.repeats
        self.dropped["not_selected"] += int(self.held.sum()) - used
        notes = list(table.notes)
        if twice := [name for name, count in assays.items() if count > 1]:
            notes += [
                f"{len(twice):,} protein(s) have several assays ({a_few(twice)}). Each assay is a "
                "trait, with its OlinkID after the name."
            ]
        return replace(table, covariates=plates, notes=notes)

    def _source(self, label: Label, run: Run, row: int) -> int:
        return -1 if CONTROL_TYPE.fullmatch(label[-1]) else super()._source(label, run, row)

    def _assay(self, label: Label, run: Run, row: int) -> int:
        name, olink_id, panel, assay_type = label
        if CONTROL_ASSAY.fullmatch(name) or CONTROL_ASSAY.fullmatch(assay_type):
            return -1
        if not (name or olink_id):
            raise run.refusal(row, "trait", "no assay is named. Name it, or delete the row.")
        return self.trait_number((name or olink_id, olink_id or panel))

    def _plates(self, sample_of: np.ndarray, samples: int) -> list[Covariate]:
        """A mean over two plates would belong to neither. So of a person's runs of one panel, only
        the plate with the most usable values is kept."""
        held: dict[tuple[str, str, int], Counter[str]] = defaultdict(Counter)
        keys = [
            (source[2], source[3], row)
            for source, row in zip(self.sources, sample_of.tolist(), strict=True)
        ]
        for key, source, count in zip(keys, self.sources, self.held.tolist(), strict=True):
            held[key][source[4]] += count
        best = {key: max(plates, key=plates.__getitem__) for key, plates in held.items()}
        others = [source[4] != best[key] for key, source in zip(keys, self.sources, strict=True)]
        self.drop_sources(np.array(others, bool), "repeat_on_another_plate")
        by_panel: dict[str, list[str]] = defaultdict(lambda: [""] * samples)
        for (panel, block, row), plate in best.items():
            if row >= 0:
                by_panel[f"{panel} {block}".strip()][row] = plate
        return plate_covariates(dict(sorted(by_panel.items())), str(self.path))


def plate_covariates(by_panel: dict[str, list[str]], path: str) -> list[Covariate]:
    """From each person's plate, or "", on each panel. A category for each combination spans every
    panel's plates, and is the smaller design unless the panels were laid out apart."""
    combined = [
        " + ".join(own) if len(set(own) - {""}) > 1 else max(own)
        for own in zip(*by_panel.values(), strict=True)
    ]
    columns = {"plate": combined}
    if len(set(combined)) > sum(len(set(plates)) for plates in by_panel.values()):
        columns = {f"plate ({panel})": plates for panel, plates in by_panel.items()}
    found = ((name, *np.unique(plates, return_inverse=True)) for name, plates in columns.items())
    return [
        Covariate(name, path, values.astype(float), levels.tolist())
        for name, levels, values in found
        if len(levels) > 1
    ]


def _flag(role: str, label: Label, run: Run, row: int) -> int:
    if run.file.numbers.is_missing(label[0]):
        return PASSED
    for flag, words in FLAGS.items():
        if words.fullmatch(label[0]):
            return flag
    raise run.refusal(row, role, f"'{label[0][:60]}' is no QC flag. Write PASS, WARN or FAIL.")


def require_alone(files: Sequence[LongFile], others: Sequence[LongFile]) -> None:
    """Covariates are those of every trait in a run."""
    if others and any("plate" in file.roles for file in files):
        raise InputError(
            f"The plates of {files[0].path} would be a covariate of the traits in "
            f"{others[0].path} too. Give each a run of its own, or set phenotypes.plate: false."
        )
