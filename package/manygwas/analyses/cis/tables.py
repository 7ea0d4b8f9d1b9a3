"""The columns of the tables in cis/, and reading them."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from manygwas.figures.tables import blocks, plain
from manygwas.genotypes.source import LABELS, VARIANT_SCHEMA
from manygwas.steps.provenance import FORMAT_VERSION

if TYPE_CHECKING:
    import pandas as pd

OK = "ok"  # the status of a trait that has features, or of a chain that ended well
TOO_FEW_VARIANTS = "too few variants"
_NAMES = (
    "trait status n n_variants chrom start end window_start window_end p_eff ld_metric he_h2 he_se "
    "he_p best_id best_pos best_effect_allele best_other_allele best_eaf best_beta best_se "
    "best_neg_log10_p permutation_p q en_r2 en_rho2 en_covariance_ratio en_variance_ratio "
    "en_calibration_slope en_fold_variance_ratio en_mean_nonzero en_alpha en_lambda en_nonzero "
    "en_weights en_column bslmm_status bslmm_pve bslmm_pve_median bslmm_pve_lower bslmm_pve_upper "
    "bslmm_h bslmm_draws bslmm_seed bslmm_digest bslmm_pve_error he_h2_adjusted he_se_adjusted "
    "background_share best_method best_minor_samples best_minor_copies df counted_p beta_shape1 "
    "beta_shape2 beta_df storey_q nominal_threshold group group_size"
)
_TEXTS = "trait status chrom best_id best_effect_allele best_other_allele en_weights bslmm_status"
_TEXTS += " bslmm_digest best_method group id effect_allele other_allele method"
_INTEGERS = "n n_variants start end window_start window_end best_pos en_nonzero en_column "
_INTEGERS += "bslmm_draws bslmm_seed best_minor_samples best_minor_copies df group_size rank pos "
_INTEGERS += "minor_samples minor_copies"
_KINDS = dict.fromkeys(_TEXTS.split(), pa.string()) | dict.fromkeys(_INTEGERS.split(), pa.int64())
_TEST = [*LABELS, "eaf", "n", "beta", "se", "t", "neg_log10_p", "method"]
_TEST += ["minor_samples", "minor_copies"]
_WINDOW = ["df", "permutation_p", "counted_p", "beta_shape1", "beta_shape2", "beta_df"]


def _schema(names: list[str]) -> pa.Schema:
    return pa.schema([(name, _KINDS.get(name, pa.float64())) for name in names])


UNITS = _schema(_NAMES.split())
# As a shard writes them. The strongest trait of each cluster has its window's `Permuted.curve`.
PART_UNITS = pa.schema([*UNITS, ("cluster", pa.int64()), ("curve", pa.list_(pa.float32()))])
INDEPENDENT = _schema(["trait", "rank", *_TEST, *_WINDOW, "group"])
PAIRS = _schema(["trait", *_TEST]).with_metadata(
    {"manygwas": json.dumps({"format_version": FORMAT_VERSION})}
)
WEIGHTS = pa.schema(
    [("trait", pa.string()), *VARIANT_SCHEMA, ("file", pa.int64()), ("weight", pa.float64())]
)


def ids_of(labels: pa.Table) -> pa.ChunkedArray:
    """For programs that know a variant by its ID alone, so one without an ID gets one."""
    names = ("chrom", "pos", "other_allele", "effect_allele")
    made = pc.binary_join_element_wise(*(labels[name].cast(pa.string()) for name in names), ":")
    return pc.if_else(pc.is_in(labels["id"], pa.array([".", ""])), made, labels["id"])


def frames_of(path: Path, schema: pa.Schema) -> Iterator["pd.DataFrame"]:
    """A TSV file in blocks, with text as it was before it was made safe for spreadsheets."""
    for block in blocks(path, dict(zip(schema.names, schema.types, strict=True))):
        frame = block.to_pandas()
        for name in (one.name for one in schema if one.type == pa.string()):
            frame[name] = frame[name].map(plain, na_action="ignore").astype(frame[name].dtype)
        yield frame
