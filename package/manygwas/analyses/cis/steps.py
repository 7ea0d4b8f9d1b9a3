"""The steps of the cis windows."""

import shutil
from functools import partial
from pathlib import Path

from manygwas.analyses.cis.config import Cis
from manygwas.analyses.cis.layout import CisLayout
from manygwas.analyses.prepare.steps import VARIANT_LISTS
from manygwas.config import Config
from manygwas.errors import InputError
from manygwas.steps.step import Analysis, Step

HERE = "manygwas.analyses.cis"
NET_THREADS = 4
# What decides a trait's numbers. The windows give each chain its digest, so they need its lengths.
_LATER = ("bslmm", "shard_traits", "fdr", "pairs", "independent")
DECIDING = (
    *(f"cis.{key}" for key in Cis.model_fields if key not in _LATER),
    *("cis.bslmm.burn_in", "cis.bslmm.iterations", "variants.min_info", *VARIANT_LISTS),
)


def require_gemma(config: Config) -> str:
    if not (found := shutil.which(program := config.section(Cis).bslmm.program)):
        raise InputError(
            f"cis.features has bslmm, but the program {program} is not installed. "
            "Install GEMMA (apt install gemma), give its path as cis.bslmm.program, or set "
            "cis.bslmm.elsewhere to run it on another machine."
        )
    return str(Path(found).absolute())


def _require_positions(config: Config) -> None:
    if not config.section(Cis).positions:
        from manygwas.analyses.cis.positions import require_beds  # which imports pyarrow

        require_beds(config.phenotypes.path)


def _asks(config: Config, key: str) -> bool:
    return "cis" in config.additions and getattr(config.section(Cis), key)


def _has(config: Config, feature: str) -> bool:
    return "cis" in config.additions and feature in config.section(Cis).features


def _device(config: Config) -> str | None:
    on_gpu = _has(config, "elastic_net") and config.section(Cis).elastic_net.device == "cuda"
    return "cuda" if on_gpu else None


PLAN = Step(
    "plan_windows",
    f"{HERE}.plan:plan_windows",
    CisLayout,
    requires=_require_positions,
    changes=("Traits on X have windows.", "Only tests over 5 Mb from a trait have a trans FDR."),
    settings=("cis.shard_traits", "cis.bslmm.program", "variants.min_hwe_p"),
    tables=lambda config: config.paths(
        "cis.positions", "cis.groups", "cis.elastic_net.folds", *VARIANT_LISTS
    ),
    private=True,
    precedes=("merge_shards",),
    mem_mb=6000,
)
_of_shards = partial(
    Step,
    layout=CisLayout,
    settings=DECIDING,
    mem_mb=2500,
    minutes=15,
    serial_blas=True,
    planner=PLAN.name,
)
WINDOWS = _of_shards(
    "window_features",
    f"{HERE}.shard:window_features",
    changes=(
        "With many donors, the elastic net works from Gram matrices and stops once its error has "
        "risen, and the traces of Haseman-Elston are in single precision.",
        "A window's p is that of the fitted beta distribution, however few its variants are.",
        "A skewed trait's permutations are of the residuals of a robust regression.",
        "Permutations take dosages in 32nds.",
    ),
    threads=lambda config: NET_THREADS if _has(config, "elastic_net") else 1,
    device=_device,
    title="Window shards",
)
BSLMM = _of_shards(
    "bslmm",
    f"{HERE}.bslmm:run_chains",
    # With `elsewhere` it is planned all the same, and runs only for the target bslmm_chains.
    when=lambda config: _has(config, "bslmm") and not config.section(Cis).bslmm.elsewhere,
    requires=require_gemma,
    settings=(*DECIDING, "cis.bslmm.program"),
    threads=4,
    title="BSLMM shards",
)
PAIRS = _of_shards(
    "write_pairs",
    f"{HERE}.pairs:write_pairs",
    when=lambda config: _asks(config, "pairs"),
    title="Pair shards",
)
PLAN_SIGNALS = Step(
    "plan_signals",
    f"{HERE}.independent:plan_signals",
    CisLayout,
    when=lambda config: _asks(config, "independent"),
    settings=("cis.fdr",),
)
SIGNALS = _of_shards(
    "select_signals",
    f"{HERE}.independent:select_signals",
    when=PLAN_SIGNALS.when,
    settings=(),  # its tasks' keys hold those of the windows
    minutes=30,
    planner=PLAN_SIGNALS.name,
    title="Signal shards",
)
MERGE = Step(
    "merge_units",
    f"{HERE}.merge:merge_units",
    CisLayout,
    settings=("cis.fdr", "cis.pairs", "cis.independent"),
    publishes=("cis/run.json", "cis/units.tsv.gz"),
    minutes=240,
)
ANALYSIS = Analysis(
    "cis",
    (PLAN, WINDOWS, BSLMM, PAIRS, PLAN_SIGNALS, SIGNALS, MERGE),
    Cis,
    chapter=f"{HERE}.chapter:cis_chapter",
)
