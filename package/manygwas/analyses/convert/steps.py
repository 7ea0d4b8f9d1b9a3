"""The steps that convert genotypes, and where the converted files lie."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from manygwas.errors import InputError
from manygwas.genotypes.files import GenotypeFile, genotype_files
from manygwas.steps.step import Analysis, Step
from manygwas.system.files import digest_of

if TYPE_CHECKING:  # a shard imports this, and runs without pydantic
    from manygwas.config import Config

HERE = "manygwas.analyses.convert.work"


def files_to_convert(config: Config) -> list[GenotypeFile]:
    """Each once, though `mixed.genotypes` may name it again."""
    files, others, _ = genotype_files(config)
    return list({task_name(one): one for one in files + others if one.needs_conversion}.values())


def task_name(file: GenotypeFile) -> str:
    stem = re.sub(r"[^A-Za-z0-9]+", "_", Path(file.path).name)[:40]
    return f"{stem}-{digest_of(list(map(str, file.parts)))[:8]}"


def located(file: GenotypeFile, private: Path) -> GenotypeFile:
    """With the folder of its converted copy, if it needs one. Nothing else knows that place."""
    if not file.needs_conversion:
        return file
    return replace(file, converted=str(private / "converted" / task_name(file)))


def _converts(config: Config) -> bool:
    with suppress(InputError):  # which the index's step reports
        return config.uses_cohort and bool(files_to_convert(config))
    return False


PLAN = Step(
    "plan_conversion",
    f"{HERE}:plan",
    bulk=lambda config: [path for file in files_to_convert(config) for path in file.parts],
    private=True,
    mem_mb=1000,
)
CONVERT = Step(
    "convert_genotypes",
    f"{HERE}:convert",
    settings=("genotypes.field", "genotypes.accept_filters"),
    private=True,
    mem_mb=1500,
    minutes=120,
    planner=PLAN.name,
    title="Genotype files",
    waits=True,
    rehearsed=True,
)
GATHER = Step(
    "gather_conversions",
    f"{HERE}:gather",
    private=True,
    precedes=("index_variants",),
    mem_mb=1000,
)
ANALYSIS = Analysis(
    "convert", (PLAN, CONVERT, GATHER), when=_converts, is_shared=True, estimate=f"{HERE}:estimate"
)
