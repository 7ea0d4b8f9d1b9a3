"""A methods paragraph, from the run's settings and counts."""

from collections.abc import Sequence

import numpy as np

from manygwas.analyses.loci.chapter.findings import Findings
from manygwas.analyses.loci.config import Loci, clump_p
from manygwas.analyses.loci.shadows import REACH_BP
from manygwas.figures.text import counted, p_text

MAX_NAMED = 12


def methods_paragraph(found: Findings) -> str:
    parts = (
        _model,
        _random_effect,
        _call_rates,
        _samples,
        _inflation,
        _traits,
        _variants,
        _further_tests,
        _loci,
    )
    return " ".join(sentence for part in parts for sentence in part(found))


def _model(found: Findings) -> list[str]:
    qc, condition = found.qc, found.config.scan.condition
    covariates = dict.fromkeys(
        column["column"]
        for cohort in qc["covariates"]
        for column in cohort["columns"]
        if column["status"] == "kept" and column["column"] not in condition
    )
    samples = max(cohort["kept"] for cohort in qc["samples"])
    sentences = [
        f"We tested {counted(qc['variants']['kept'], 'variant')} for association with "
        f"{counted(qc['traits']['kept'], 'trait')} in up to {samples:,} samples, using manygwas "
        f"{found.run['versions']['manygwas']}.",
    ]
    terms = _listed(["an intercept", *covariates], "covariates")
    sentences.append(
        f"Each trait was regressed on effect-allele dosage, with {terms} in the model, on the "
        f"samples that had the trait{' and every covariate' if covariates else ''}. Missing "
        "genotypes took the mean dosage of those samples."
    )
    binary = sum(qc.get("binary_traits", {}).values())
    if binary < qc["traits"]["kept"]:
        fit = "generalised" if found.config.is_mixed else "ordinary"
        sentences.append(
            f"Quantitative traits were fitted by {fit} least squares, and two-sided p values came "
            "from Student's t distribution, or from a saddlepoint approximation where a trait's "
            "residuals were too skewed or heavy-tailed for a variant's number of carriers."
        )
    if binary:
        sentences.append(
            f"For {counted(binary, 'binary trait')} we used the score test of a logistic model, "
            "with a saddlepoint approximation beyond |z| = 2, and Firth's estimate of the effect "
            "at p ≤ 0.01 and wherever the one-step estimate was more than 0.1 from it."
        )
    if condition:
        sentences.append(f"The dosages of {_listed(condition, 'variants')} were also covariates.")
    return sentences


def _random_effect(found: Findings) -> list[str]:
    if not (mixed := found.qc.get("mixed")):
        return []
    binary = sum(found.qc.get("binary_traits", {}).values())
    fits = ["restricted maximum likelihood"] * (binary < found.qc["traits"]["kept"])
    fits += ["penalised quasi-likelihood for binary traits"] * bool(binary)
    settings = found.config.mixed
    origin = f"from {counted(mixed['variants'], 'autosomal variant')}"
    origin = "that was made beforehand" if settings.kinship_file else origin
    when = "without the tested variant"
    if settings.refit:
        when = "again with each variant" + ", for quantitative traits only" * bool(binary)
    return [
        "Relatedness was modelled by a random effect, with a "
        f"{'sparse ' * (settings.kind == 'sparse')}relationship matrix {origin}"
        + (", leaving out the tested chromosome." if mixed["left_out"] else "."),
        f"Its variance was estimated {when}, by {', and by '.join(fits)}.",
        "Each test's variance was "
        + ("computed exactly." if mixed["exact"] else "approximated by a variance ratio."),
    ]


def _call_rates(found: Findings) -> list[str]:
    if (limit := found.config.samples.max_missing) is None:
        return []
    dropped = max(cohort["dropped"]["max_missing"] for cohort in found.qc["samples"])
    return [f"We removed {counted(dropped, 'sample')} with over {100 * limit:g}% of calls missing."]


def _samples(found: Findings) -> list[str]:
    unrelated = found.config.samples.unrelated
    if not unrelated:
        return [] if found.config.is_mixed else ["Relatives were neither removed nor modelled."]
    dropped = max(cohort["dropped"].get("related", 0) for cohort in found.qc["samples"])
    estimated = f"with KING-robust kinship above {found.config.samples.kinship:g}"
    pairs = estimated if unrelated is True else "listed as related"
    return [f"We removed {counted(dropped, 'sample')} so that no pair {pairs} remained."]


def _inflation(found: Findings) -> list[str]:
    about = found.qc.get("inflation", {})
    if largest := about.get("largest"):
        return [
            "We estimated that ancestry and relatives inflate no trait's chi-square more than "
            f"{largest['inflation']:.2f} times."
        ]
    unchecked = about.get("method", "").startswith("not checked")
    return ["The data were too few to estimate inflation from ancestry and relatives."] * unchecked


def _traits(found: Findings) -> list[str]:
    settings, sentences = found.config.phenotypes, []
    kinds = {table["long"]["kind"] for table in found.qc["samples"][0]["tables"] if "long" in table}
    if "Olink" in kinds:
        flagged = "that failed QC" if settings.keep_warned else "with a QC warning or failure"
        sentences.append(f"Olink's control samples and assays, and values {flagged}, were removed.")
    if "diagnoses" in kinds:
        sentences.append("One record of a diagnosis made a case, and all others were controls.")
    if settings.outlier_sd:
        sentences.append(
            f"Measurements more than {settings.outlier_sd:g} standard deviations from the mean "
            "were set to missing."
        )
    if settings.transform == "rank-normal":
        sentences.append(
            "Quantitative traits were rank-normalised before the covariates were fitted."
        )
    return sentences


def _variants(found: Findings) -> list[str]:
    settings = found.config.variants
    rules = [
        (settings.min_mac, f"a minor allele count of at least {settings.min_mac:g}"),
        (settings.min_maf, f"a minor allele frequency of at least {settings.min_maf:g}"),
        (settings.max_missing < 1, f"at most {100 * settings.max_missing:g}% of calls missing"),
        (settings.min_info, f"an imputation r² of at least {settings.min_info or 0:g}"),
    ]
    applied = [rule for active, rule in rules if active]
    sentences = [f"A variant needed {_listed(applied, 'rules')}."] if applied else []
    if settings.min_hwe_p:
        sentences.append(
            "A variant was left out of a trait if its exact Hardy-Weinberg p was below "
            f"{p_text(settings.min_hwe_p)} in that trait's samples (the controls of a binary "
            "trait, and females on X)."
        )
    if settings.extract:
        sentences.append("Only the variants on a given list were considered.")
    if settings.exclude:
        sentences.append("The variants on an exclusion list were left out.")
    return sentences


def _further_tests(found: Findings) -> list[str]:
    scan, qc, sentences = found.config.scan, found.qc, []
    if scan.interaction:
        sentences.append(
            f"In a second model we tested each variant's interaction with {scan.interaction}, "
            "alone and jointly with the variant's own effect (2 degrees of freedom), allowing for "
            "unequal residual variances, with saddlepoint p values where tails were not normal."
        )
        if reference := found.qc.get("interaction", {}).get("reference"):
            sentences.append(f"The reference category was {reference}.")
    if joint := found.qc.get("multivariate"):
        test = "an F test that uses"
        if (tiers := len(joint.get("tiers", []))) > 1:
            test = f"adding the chi-squares of {tiers} sets, each on its own samples, which use"
        reduced = f", reduced to rank {joint['rank']:,}" if joint["rank"] < joint["traits"] else ""
        sentences.append(
            f"Each variant was also tested against {counted(joint['traits'], 'trait')} jointly, by "
            f"{test} their residual correlation{reduced}. Traits that were not normal entered by "
            "their ranks."
        )
    if found.study_wide:
        sentences.append(
            f"The effective number of traits (Li and Ji, 2005) was {qc['effective_traits']:,.1f}, "
            f"which gives a study-wide threshold of p ≤ {p_text(qc['study_wide_p'])}."
        )
    if trans := qc.get("trans"):
        sentences.append(
            f"The FDR among the {trans['tests']:,} trans tests on another chromosome than their "
            "trait, or more than 5 Mb from it, is Benjamini and Hochberg's."
        )
    return sentences


def _loci(found: Findings) -> list[str]:
    config, loci = found.config, found.config.section(Loci)
    sentences = [
        f"Each trait's associations at p ≤ {p_text(clump_p(config))} were clumped greedily on the "
        f"cohort's genotypes (r² ≥ {loci.r2:g} within {loci.window_bp / 1000:,g} kb "
        "of the index variant). Clumps that overlapped or whose index variants were so linked were "
        "merged across traits, which gave "
        f"{counted(found.loci.total, 'locus', 'loci')}."
    ]
    if config.scan.interaction:
        sentences.append("The main, interaction and joint tests were each clumped separately.")
    if found.loci.shadows:
        sentences.append(
            f"Of those loci, {found.loci.shadows:,} fell below that threshold, and lost over half "
            "of the chi-square, on approximate conditioning on stronger index variants within "
            f"{REACH_BP / 1e6:g} Mb, which leaves {found.loci.total - found.loci.shadows:,}."
        )
    inflation = found.traits.table["lambda_gc"].to_numpy()
    if len(inflation := inflation[np.isfinite(inflation)]):
        sentences.append(
            f"The median genomic inflation factor was {np.median(inflation):.3f} (range "
            f"{inflation.min():.3f} to {inflation.max():.3f}); no genomic control was applied."
        )
    if config.genome_build:
        sentences.append(f"Positions are on {config.genome_build}.")
    return sentences


def _listed(names: Sequence[str], kind: str) -> str:
    if len(names) > MAX_NAMED + 1:
        names = [*names[:MAX_NAMED], f"{len(names) - MAX_NAMED:,} more {kind}"]
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else names[0]
