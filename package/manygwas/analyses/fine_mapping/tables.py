"""The columns of the results, and the statuses of a fit or a region."""

import pyarrow as pa

from manygwas.genotypes.source import LABELS

OK, NO_SIGNAL, UNFINISHED = "ok", "no signal", "not converged"
NO_VARIANTS, ONE_VARIANT, EXHAUSTED = "no variants", "one variant", "no variance left"
SPLIT, NEEDS_SCAN = "in files with different samples", "binary without a scan"
SHADOW = "shadow"
TOP_REGIONS = 12  # that are drawn

_TEXTS = "trait trait1 trait2 region chrom id effect_allele other_allele status method capped "
_TEXTS += "loci direction"
_INTEGERS = "pos start end set set1 set2 size n n_variants n_traits n_sets sweeps signal"
_KINDS = dict.fromkeys(_TEXTS.split(), pa.string()) | dict.fromkeys(_INTEGERS.split(), pa.int64())
_LABELS = " ".join(LABELS)
_COLUMNS = {
    "regions": "region chrom start end n_variants loci capped status n_traits n_sets",
    "fits": "trait region status method n n_variants neg_log10_p sweeps residual_variance n_sets",
    "sets": "trait region set size purity id pip log10_bf",
    "variants": f"trait region {_LABELS} pip set",
    "coloc": "region trait1 set1 trait2 set2 h0 h1 h2 h3 h4",
    "signals": f"region signal {_LABELS} trait set h4 direction z",
    "plots": "region trait id pos neg_log10_p r2 pip set",
}
SCHEMAS = {
    table: pa.schema([(name, _KINDS.get(name, pa.float64())) for name in names.split()])
    for table, names in _COLUMNS.items()
}
GENES = pa.schema(
    [(name, _KINDS.get(name, pa.string())) for name in ("region", "name", "start", "end")]
)
