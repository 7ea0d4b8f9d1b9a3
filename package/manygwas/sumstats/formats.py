"""The formats of outside summary statistics: which heading holds what.

A1 is the effect allele in some and the other allele in others, so a format is recognised only by
headings that no other has. Every heading is a regular expression, in any case, whose `_` stands for
any separator or none. Where several are listed for a role, the first that a file has is taken.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

_EFFECT_ALLELE = "(effect|eff|tested|coded)_allele|allele_effect|ea"
# Headings that mean the same in any file. They fill the roles that its format leaves empty.
VOCABULARY = {
    "id": "rs(_(ids?|number))? snp snp_(id|name) marker(_(id|name))? variant_id id variants? name",
    "chrom": "chr(om(osome)?)?(_name)?",
    "pos": "base_pair(_location)?|bp|pos(ition)? (bp|pos(ition)?)_(b|hg|grch|build)\\d+",
    "effect_allele": _EFFECT_ALLELE,
    "other_allele": "(other|non_(effect|eff|tested|coded|risk))_allele|allele_other|nea|oa",
    "ref": "ref(erence)?(_allele)?",
    "alt": "alt(ernate|ernative)?(_allele)?",
    "z": "z(_(score|stat))?",
    "beta": "beta b|effect(_size)?|log_(or|odds)",
    "odds_ratio": "or|odds_ratio",
    "hazard_ratio": "hr|hazard_ratio",
    "se": "se|std_err(or)?|standard_error|se_beta",
    "p": "p(_val(ue)?)?",
    "neg_log10_p": "(neg|minus|m)?_log_10_p(_val(ue)?)?|mlogp|p_value_neg_log10",
    "eaf": f"eaf|({_EFFECT_ALLELE})_(af|fre?q(uency)?)|fre?q_({_EFFECT_ALLELE})(_in_.+)?",
    # The filter needs only the minor frequency, which that of either allele gives.
    "maf": "(imp)?_maf|minor_(af|allele_freq(uency)?) (a[12]|alt)?_(af|fre?q(uency)?)_(1|alt)?",
    "info": "info(_score)?|imp(utation)?_info|(mach_)?r2|rsq",
    "n": "n n_(total|samples?|obs|analy[sz]ed)|total_n|(total_)?sample_size|num_samples|obs_ct",
    "half_n_effective": "n_eff_(half|div_2)",
    "n_effective": "n_eff(ective)?|effective_n",
    "n_cases": "n(um)?_(cas?|cases?)",
    "n_controls": "n(um)?_(con?|controls?|ctrls?)",
    "test": "test",
}
ADDITIVE = "ADD(-CONDTL)?|ADDITIVE|NA|"
# Beside rows of these tests, plink's ADD is adjusted for them and is not the marginal test.
OTHER_GENETIC_TERMS = r"ADDx.+|DOMDEV(x.+)?|GENO_2DF"
PASSES = {"(genetic_)?model|term": "(?!dom|rec|geno|het|addx).*"}  # in any file
VCF_KEYS = {"ES": "beta", "SE": "se", "LP": "neg_log10_p", "AF": "eaf", "SI": "info", "EZ": "z"}
VCF_KEYS |= {"NS": "n", "SS": "n", "NE": "n_effective"}


@dataclass(frozen=True)
class Format:
    name: str
    signature: str  # headings that must all be there; heading=cell is what the first row must hold
    columns: str = ""  # role=heading. `role=` keeps the vocabulary from filling that role.
    passes: Mapping[str, str] = field(default_factory=dict)  # what a usable row has, by heading
    packed: Mapping[str, str] = field(default_factory=dict)  # by heading: named groups are roles
    only: str = ""  # if given, it is recognised with no heading beyond these and its signature
    # The heading of each analysis's effect, where a file can hold several. Its group fills `{}`.
    analyses: str = ""
    is_mixed: bool = False  # whether its model takes polygenic effects out of the noise


_A1 = "effect_allele=A1 other_allele=A2 "
_ALT = "effect_allele=ALT other_allele=REF "
_ALLELE1 = "effect_allele=ALLELE1 other_allele=ALLELE0 eaf=A1FREQ "
_GEMMA = _ALLELE1 + "pos=ps eaf=af p=p_wald p=p_lrt p=p_score"
_PLACE = r"^(?P<chrom>\w+):(?P<pos>\d+)"
_REGENIE = Format(
    "regenie",
    "GENPOS ALLELE0 ALLELE1 LOG10P",
    _ALLELE1 + "pos=GENPOS",
    {"EXTRA": "NA|REGE.*|"},
    is_mixed=True,
)
_HTP = Format(
    "regenie-htp",
    "Ref Alt LCI_Effect AAF",
    _ALT + "eaf=AAF odds_ratio=Effect",
    {"Model": "ADD(-WGR)?-(LR|FIRTH|SPA|LOG|POISSON|COX)(-FIRTH)?"},
    {"Info": "(?:^|;)INFO=(?P<info>[^;]+)"},
    is_mixed=True,
)
# The first that fits is taken, so a heading that says which allele is the effect's outranks a tool.
FORMATS = (
    Format("gwas-ssf", "effect_allele other_allele"),
    Format("labelled", _EFFECT_ALLELE),
    Format(
        "plink2",
        "CHROM ID A1 OBS_CT",
        r"effect_allele=A1 other_allele=AX other_allele=OMITTED eaf=A1_FREQ se=LOG\(OR\)_SE",
        {"ERRCODE": r"\.|"},
    ),
    Format("plink1", "SNP A1 TEST NMISS STAT", _A1 + "n=NMISS"),
    Format("plink1", "SNP A1 A2 F_A F_U", _A1 + "eaf=F_U"),
    Format("plink1", r"SNP A1 A2 P\(R\)", _A1 + "n="),  # its N counts studies
    Format("plink1", "SNP A1 A2 FRQ INFO SE P", _A1 + "eaf=FRQ", only="CHR BP OR BETA"),
    _REGENIE,
    replace(_REGENIE, name="ukb-ppp"),
    replace(_HTP, signature="LCI_Effect Model=.*-LR", columns=_ALT + "eaf=AAF n=Num_Cases"),
    _HTP,
    Format(
        "saige",
        "Allele1 Allele2 A[CF]_Allele2",
        "effect_allele=Allele2 other_allele=Allele1 eaf=AF_Allele2",
        is_mixed=True,
    ),
    Format(
        "bolt-lmm",
        "ALLELE1 ALLELE0 P_BOLT_LMM(_INF)?",
        _ALLELE1 + "p=P_BOLT_LMM p=P_BOLT_LMM_INF",
        is_mixed=True,
    ),
    Format("fastgwa", "A1 A2 AF1", _A1 + "eaf=AF1"),
    Format("gcta", "SNP A1 A2 Freq b se N", _A1 + "eaf=Freq"),
    Format("gcta", "Chr SNP bp A1 A2 Freq b se", _A1 + "eaf=Freq", is_mixed=True),
    Format("gemma", "rs ps allele1 allele0 n_obs", _GEMMA),
    Format("gemma", "rs ps allele1 allele0", _GEMMA, is_mixed=True),
    Format("ldak", "Predictor A1 A2", _A1 + "id=Predictor p=Wald_P se=SD eaf=A1Freq"),
    Format(
        "snptest",
        "allele_A allele_B .*frequentist_add.*",
        "effect_allele=allele_B other_allele=allele_A beta={}_beta_1(:.*)? se={}_se_1(:.*)? "
        "p={}_(lrt_)?pvalue info={}_info maf=all_maf n=all_total n_cases=cases_total "
        "n_controls=controls_total",
        analyses="(.*frequentist_add.*)_beta_1(?::.*)?",
    ),
    Format(
        "bgenie",
        "a_0 a_1 .+-log10p",
        "effect_allele=a_1 other_allele=a_0 eaf=af beta={}_beta se={}_se neg_log10_p={}-log10p",
        analyses="(.+)_beta",
    ),
    Format(
        "epacts",
        "MARKER_ID NS CALLRATE",
        "beta=BETA z=SCORE n=NS n_cases=NS?_CASE n_controls=NS?_CTRL info=",  # its R2 is the fit's
        packed={"MARKER_ID": _PLACE + r"_(?P<other_allele>[A-Z]+)/(?P<effect_allele>[A-Z]+)"},
    ),
    Format(
        "rvtests",
        "REF ALT N_INFORMATIVE",
        _ALT + "beta=ALT_EFFSIZE eaf=ALL_AF test=",
        {"Test": r"\w+:\d+|rs\d+"},  # the other rows are of covariates
        {"AF": "^(?P<eaf>[^:]+)", "N_INFORMATIVE": "^(?P<n>[^:]+)"},  # all:cases:controls
    ),
    Format(
        "raremetal",
        "REF ALT POOLED_ALT_AF",
        _ALT + "eaf=POOLED_ALT_AF beta=METAL_Effect se=METAL_StdErr se=EFFECT_SIZE_SD "
        "p=METAL_Pvalue",
    ),
    Format(
        "metal",
        "Allele1 Allele2 Effect|Zscore StdErr|Weight",
        "effect_allele=Allele1 other_allele=Allele2 eaf=Freq1 n=N n=Weight",
    ),
    Format("gwama", "reference_allele other_allele q_statistic", "effect_allele=reference_allele"),
    # Its N is the input's, and not the larger one that its own statistics have.
    Format("mtag", "A1 A2 mtag_z", _A1 + "z=mtag_z p=mtag_pval eaf=FRQ eaf=meta_freq n="),
    Format(
        "hail",
        "locus alleles",
        packed={
            "locus": _PLACE,
            "alleles": r"^\W+(?P<other_allele>\w+)\W+(?P<effect_allele>\w+)\W+$",
        },
    ),
    Format(
        "neale",
        "variant n_complete_samples",
        "n=n_complete_samples",
        {"low_confidence_variant": "false"},
        {"variant": _PLACE + r":(?P<other_allele>\w+):(?P<effect_allele>\w+)$"},
    ),
    Format(
        "pan-ukb",
        "ref alt (neglog10_pval|low_confidence)_(AFR|AMR|CSA|EAS|EUR|MID|meta).*",
        _ALT + "beta=beta_{} se=se_{} neg_log10_p=neglog10_pval_{} eaf=af_{} eaf=af_controls_{}",
        {"low_confidence_{}": "false"},
        analyses="beta_(.+)",
    ),
    Format(
        "finngen-meta",
        "REF ALT (all_)?inv_var_meta_beta",
        _ALT + "beta={}_beta se={}_sebeta p={}_p eaf=all_meta_AF n_cases={}_cases "
        "n_controls={}_controls n=all_meta_sample_N",
        analyses="((?:all_)?inv_var_meta)_beta",
    ),
    Format("finngen", "ref alt sebeta", _ALT + "eaf=af_alt eaf=af"),
    Format("bbj", "REF ALT Frq|ALT_freq Rsq", _ALT + "eaf=ALT_freq eaf=Frq p=P_BOLT"),
    Format(
        "gwas-vcf",
        "CHROM POS ID REF ALT FILTER FORMAT",
        _ALT + "keys=FORMAT info=",
        {"FILTER": r"PASS|\.|"},
    ),
    Format(
        "big40",
        r"rsid a1 a2 pval\(-log10\)",
        r"effect_allele=a2 other_allele=a1 neg_log10_p=pval\(-log10\)",
    ),
    Format("daner", r"SNP A1 A2 FRQ_A_\d+ FRQ_U_\d+", _A1 + r"eaf=FRQ_U_\d+"),
    Format("pgc", "ID A1 A2 FCON|IMPINFO", _A1 + "eaf=FCON eaf=FREQ"),
    Format(
        "giant",
        "A(llele)?1 A(llele)?2 Freq_(Allele)?1_HapMap(CEU)?|Freq_A1_1000G_EUR",
        "effect_allele=A(llele)?1 other_allele=A(llele)?2 eaf=Freq.+",
    ),
    Format("diagram", "RISK_ALLELE OTHER_ALLELE OR", "effect_allele=RISK_ALLELE"),
    Format(
        "gwas-catalog",
        "hm_effect_allele hm_other_allele",
        "id=hm_rsid chrom=hm_chrom pos=hm_pos effect_allele=hm_effect_allele beta=hm_beta "
        "other_allele=hm_other_allele odds_ratio=hm_odds_ratio eaf=hm_effect_allele_frequency",
    ),
    Format("ldsc", "SNP A1 A2 Z N", _A1 + "eaf=FRQ", only="FRQ CHISQ INFO"),
)
NAMES = tuple(dict.fromkeys(form.name for form in FORMATS))
# Plain spellings, which tell a header from the titles above it.
WORDS = {*VOCABULARY, "chr", "snp", "rsid", "bp", "ea", "pval", "p_value", "markername"}
WORDS |= {word for form in FORMATS for word in form.signature.split() if word.isidentifier()}
