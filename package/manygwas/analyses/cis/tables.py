"""The columns of cis/units.tsv.gz, and of the weights."""

import pyarrow as pa

from manygwas.genotypes.source import VARIANT_SCHEMA

OK = "ok"  # the status of a trait that has features, or of a chain that ended well
BEST_LABELS = ("id", "pos", "effect_allele", "other_allele")
_NAMES = (
    "trait status n n_variants chrom start end window_start window_end p_eff ld_metric he_h2 he_se "
    "he_p best_id best_pos best_effect_allele best_other_allele best_eaf best_beta best_se "
    "best_neg_log10_p permutation_p q en_r2 en_rho2 en_covariance_ratio en_variance_ratio "
    "en_calibration_slope en_fold_variance_ratio en_mean_nonzero en_alpha en_lambda en_nonzero "
    "en_weights en_column bslmm_status bslmm_pve bslmm_pve_median bslmm_pve_lower bslmm_pve_upper "
    "bslmm_h bslmm_draws bslmm_seed bslmm_digest bslmm_pve_error he_h2_adjusted he_se_adjusted "
    "background_share best_method"
)
_TEXTS = "trait status chrom best_id best_effect_allele best_other_allele en_weights bslmm_status"
_TEXTS += " bslmm_digest best_method"
_INTEGERS = "n n_variants start end window_start window_end best_pos en_nonzero en_column "
_INTEGERS += "bslmm_draws bslmm_seed"
_KINDS = dict.fromkeys(_TEXTS.split(), pa.string()) | dict.fromkeys(_INTEGERS.split(), pa.int64())

UNITS = pa.schema([(name, _KINDS.get(name, pa.float64())) for name in _NAMES.split()])
WEIGHTS = pa.schema(
    [("trait", pa.string()), *VARIANT_SCHEMA, ("file", pa.int64()), ("weight", pa.float64())]
)
