"""The formats of outside summary statistics: which heading holds what.

A1 is the effect allele in some and the other allele in others, so a format is recognised only by
headings that no other has, and no heading of an allele or an effect means anything outside it.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from manygwas.cross_trait.config import Sumstats
from manygwas.errors import InputError, a_few, suggestion

EFFECTS = ("z", "beta", "odds_ratio")
SIZES = {"n", "n_effective", "half_n_effective"}
# A column that a user names takes the place of the format's others of its group.
GROUPS = (
    {*EFFECTS, "hazard_ratio"},
    {"p", "neg_log10_p"},
    {"eaf", "maf"},
    SIZES,
)
# Headings that mean the same in any file. They fill the roles that its format leaves empty.
VOCABULARY = {
    "se": "se|stderr|standard_?error|sebeta",
    "p": "p|p[-_.]?val(ue)?",
    "neg_log10_p": "neg_log_?10_p(_?val(ue)?)?|mlog(10)?p",
    "eaf": "eaf|effect_?allele_?freq(uency)?",
    "maf": "maf|minor_?af|minor_?allele_?freq(uency)?",
    "info": "info|info_?score|imp(utation)?_?info|(mach_)?r2|rsq",
    "n": "n|n_?(total|samples)|total_?n|(total_?)?sample_?size|num_samples|obs_ct",
    "half_n_effective": "n_?eff_?(half|div_?2)",
    "n_effective": "n_?eff(ective)?|effective_n",
    "n_cases": "n(um)?[_.]?(cas?|cases?)",
    "n_controls": "n(um)?[_.]?(con?|controls?|ctrls?)",
}


@dataclass(frozen=True)
class Format:
    signature: str  # headings that must all be there. Every heading is a regular expression.
    columns: str  # role=heading, with the preferred heading first where a role is repeated
    passes: Mapping[str, str] = field(default_factory=dict)  # what a usable row has, by heading
    closed: bool = False  # whether it is recognised only without any other heading


_REGENIE = (
    "chrom=CHROM pos=GENPOS id=ID effect_allele=ALLELE1 other_allele=ALLELE0 beta=BETA se=SE "
    "neg_log10_p=LOG10P eaf=A1FREQ info=INFO n=N n_cases=N_CASES n_controls=N_CONTROLS"
)
FORMATS = {
    "gwas-ssf": Format(
        "effect_allele other_allele",
        "chrom=chromosome chrom=chrom pos=base_pair_location pos=pos id=rsid id=rs_id "
        "id=variant_id id=id effect_allele=effect_allele other_allele=other_allele beta=beta "
        "odds_ratio=odds_ratio hazard_ratio=hazard_ratio se=standard_error se=se p=p_value "
        "neg_log10_p=neg_log_?10_p(_value)? eaf=effect_allele_frequency eaf=eaf info=info n=n "
        "n_effective=n_?eff(ective)?",
    ),
    "plink2": Format(
        "CHROM ID REF ALT A1 OBS_CT",
        "chrom=CHROM pos=POS id=ID effect_allele=A1 ref=REF alt=ALT beta=BETA odds_ratio=OR se=SE "
        r"se=LOG\(OR\)_SE p=P neg_log10_p=(NEG_)?LOG10_P eaf=A1_FREQ info=MACH_R2 n=OBS_CT",
        {"TEST": "ADD", "ERRCODE": r"\."},
    ),
    "regenie": Format(
        "GENPOS ALLELE0 ALLELE1 LOG10P", _REGENIE, {"TEST": "ADD(-CONDTL)?", "EXTRA": "NA|REGE.*"}
    ),
    "saige": Format(
        r"MarkerID|SNPID Allele1 Allele2 AF_Allele2 p\.value",
        "chrom=CHR pos=POS id=rsid id=MarkerID id=SNPID effect_allele=Allele2 "
        r"other_allele=Allele1 beta=BETA se=SE p=p\.value eaf=AF_Allele2 info=imputationInfo n=N "
        r"n_cases=N[_.]cases? n_controls=N[_.](ctrl|controls)",
    ),
    "bolt-lmm": Format(
        "ALLELE1 ALLELE0 P_BOLT_LMM(_INF)?",
        "chrom=CHR pos=BP id=SNP effect_allele=ALLELE1 other_allele=ALLELE0 beta=BETA se=SE "
        "p=P_BOLT_LMM p=P_BOLT_LMM_INF eaf=A1FREQ info=INFO n=N",
    ),
    "fastgwa": Format(
        "CHR SNP POS A1 A2 N AF1",
        "chrom=CHR pos=POS id=SNP effect_allele=A1 other_allele=A2 beta=BETA se=SE p=P eaf=AF1 "
        "info=INFO n=N",
    ),
    "neale": Format(
        "variant minor_allele minor_AF n_complete_samples",
        "variant=variant beta=beta se=se p=pval maf=minor_AF n=n_complete_samples",
        {"low_confidence_variant": "false"},
    ),
    "finngen": Format(
        "chrom ref alt rsids sebeta",
        "chrom=chrom pos=pos id=rsids effect_allele=alt other_allele=ref beta=beta se=sebeta "
        "p=pval neg_log10_p=mlogp eaf=af_alt",
    ),
    "gwas-vcf": Format(
        "CHROM POS ID REF ALT FILTER FORMAT",
        "chrom=CHROM pos=POS id=ID effect_allele=ALT other_allele=REF keys=FORMAT",
        {"FILTER": r"PASS|\."},
    ),
    "big40": Format(
        r"rsid a1 a2 pval\(-log10\)",
        "chrom=chr pos=pos id=rsid effect_allele=a2 other_allele=a1 beta=beta se=se "
        r"neg_log10_p=pval\(-log10\)",
    ),
    "daner": Format(
        r"SNP A1 A2 FRQ_A_\d+ FRQ_U_\d+",
        "chrom=CHR pos=BP id=SNP effect_allele=A1 other_allele=A2 odds_ratio=OR beta=BETA se=SE "
        r"p=P eaf=FRQ_U_\d+ info=INFO n_cases=Nca n_controls=Nco half_n_effective=Neff_half "
        "n_effective=Neff",
    ),
    "ldsc": Format(
        "SNP A1 A2 Z N", "id=SNP effect_allele=A1 other_allele=A2 z=Z n=N eaf=FRQ", closed=True
    ),
}
FORMATS["ukb-ppp"] = FORMATS["regenie"]
VCF_KEYS = {"ES": "beta", "SE": "se", "LP": "neg_log10_p", "AF": "eaf", "SI": "info", "EZ": "z"}
VCF_KEYS |= {"NS": "n", "SS": "n"}
# Beside rows of these tests, plink2's ADD is adjusted for them and is not the marginal test.
OTHER_GENETIC_TERMS = r"^(ADDx.+|DOMDEV(x.+)?|GENO_2DF)$"


@dataclass(frozen=True)
class Columns:
    format: str
    roles: dict[str, int]  # the place of each role's column
    passes: dict[int, str]
    headings: dict[str, str]  # by role
    test: int | None  # the place of the column that names each row's test
    ignored: set[str]  # the roles that the user has emptied, or filled in another way


def recognise(name: str, header: Sequence[str], source: Sumstats) -> Columns:
    def find(pattern: str) -> int | None:
        places = (n for n, cell in enumerate(header) if re.fullmatch(pattern, cell, re.I))
        return next(places, None)

    def roles_of(form: Format) -> dict[str, int]:
        pairs = (entry.split("=") for entry in reversed(form.columns.split()))
        return {role: n for role, pattern in pairs if (n := find(pattern)) is not None}

    def fits(form: Format) -> bool:
        whole = not form.closed or len(roles_of(form)) == len(header)
        return whole and all(find(pattern) is not None for pattern in form.signature.split())

    fitting = [key for key, form in FORMATS.items() if fits(form)]
    found = source.format or (fitting[0] if fitting else None)
    form = FORMATS[found] if found else Format("", "")
    roles = roles_of(form)
    passes = {n: usable for key, usable in form.passes.items() if (n := find(key)) is not None}
    if (test := find("TEST")) is not None:
        passes.setdefault(test, "ADD(-CONDTL)?|ADDITIVE|NA|")
    if "keys" in roles:
        roles["values"] = roles["keys"] + 1
        if len(header) != roles["values"] + 1:
            raise InputError(
                f"{name} must hold exactly one trait. Choose it with bcftools view -s."
            )
    else:
        roles = _from_vocabulary(roles, header) | roles
    ignored = set[str](source.columns)
    for role, heading in source.columns.items():
        ignored |= next((group for group in GROUPS if role in group and heading), set())
    if "n_effective" in source.columns:
        ignored.add("half_n_effective")
    if source.columns.get("n_cases") and source.columns.get("n_controls"):
        ignored |= SIZES
    roles = {role: place for role, place in roles.items() if role not in ignored}
    for role, heading in source.columns.items():
        if heading and (place := find(re.escape(heading.lstrip("#")))) is not None:
            if not role.endswith("allele"):  # a column has one meaning, and now it is this
                roles = {k: n for k, n in roles.items() if n != place or k in source.columns}
            roles[role] = header.index(heading) if heading in header else place
        elif heading:
            raise InputError(
                f"{name} has no column '{heading}'.{suggestion(heading, header)} Its columns: "
                f"{a_few(header, 20)}."
            )
    _require_enough(name, header, roles, found)
    headings = {role: header[place] for role, place in roles.items()}
    return Columns(found or "columns", roles, passes, headings, test, ignored)


def _from_vocabulary(roles: Mapping[str, int], header: Sequence[str]) -> dict[str, int]:
    filled = {role for group in GROUPS[1:3] if group & roles.keys() for role in group}
    return {
        role: place
        for role, pattern in VOCABULARY.items()
        for place, cell in reversed(list(enumerate(header)))
        if role not in filled and place not in roles.values() and re.fullmatch(pattern, cell, re.I)
    }


def _require_enough(
    name: str, header: Sequence[str], roles: Mapping[str, int], found: str | None
) -> None:
    def has(*choices: str) -> bool:
        return any(set(choice.split()) <= roles.keys() for choice in choices)

    needs = {
        "effect_allele and other_allele": has(
            "effect_allele other_allele", "effect_allele ref alt", "variant"
        ),
        "id, or chrom and pos": has("id", "chrom pos", "variant"),
        "beta, odds_ratio or z": has(*EFFECTS, "hazard_ratio", "keys"),
        "p, neg_log10_p or se": has("z", "p", "neg_log10_p", "se", "keys"),
    }
    if lacking := [need for need, met in needs.items() if not met]:
        problem = f"lacks columns of the {found} format" if found else "is in no known format"
        raise InputError(
            f"{name} {problem}: its header is {a_few(header, 20)}. Under its entry in "
            f"cross_trait.sumstats, say in `columns` which heading holds {'; '.join(lacking)}. "
            "The effect allele is never guessed."
        )
    if "other_allele" in roles and roles["other_allele"] == roles.get("effect_allele"):
        raise InputError(f"{name}: both alleles come from one column. Name both in `columns`.")
