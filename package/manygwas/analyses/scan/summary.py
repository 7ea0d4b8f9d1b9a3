"""The scan's share of the lines that end a run."""

from collections.abc import Mapping

from manygwas.analyses.scan.layout import ScanLayout
from manygwas.config import Config
from manygwas.figures.text import contrast_text
from manygwas.steps.layout import Layout
from manygwas.system.files import read_json


def summary(folders: Layout, config: Config) -> tuple[list[str], list[str]]:
    layout = ScanLayout.of(folders)
    qc, hit_p = read_json(layout.qc), config.scan.hit_p
    lines = [f"manygwas finished {qc['tests']:,} tests."]
    for cohort in qc["samples"]:
        where = f" in {cohort['source']}" if len(qc["samples"]) > 1 else ""
        lines.append(count_line("samples", cohort, "analysed" + where))
    lines.append(count_line("traits", qc["traits"], "tested"))
    if binary := qc.get("binary_traits"):
        codings = (f"{count:,} read as {coding}" for coding, count in binary.items())
        lines.append(f"  {'binary':<11}{', '.join(codings)} for control/case")
    if mixed := qc.get("mixed"):
        how = "exact tests" if mixed["exact"] else "tests by a variance ratio"
        origin = config.mixed.kinship_file or f"{mixed['variants']:,} variants"
        what = "close relatives" if config.mixed.kind == "sparse" else "relationships"
        how += ", with h2 refitted for each" * config.mixed.refit
        lines.append(f"  {'mixed':<11}{what} from {origin}; {how}")
    if (inflation := qc["inflation"])["method"] != "modelled":
        largest = inflation.get("largest")
        found = f"at most {largest['inflation']:.2f}" if largest else inflation["method"]
        lines.append(f"  {'inflation':<11}from ancestry and relatives: {found}")
    lines.append(count_line("covariates", qc["covariates"][0], "used"))
    lines.append(count_line("variants", qc["variants"], "tested"))
    lines.append(hits_line(qc, hit_p))
    lines.append(
        f"  {'study-wide':<11}p <= {qc['study_wide_p']:.2g}, "
        f"for {qc['effective_traits']:,g} effective traits"
    )
    if trans := qc.get("trans"):
        lines.append(
            f"  {'trans':<11}{trans['at_5%_fdr']:,} tests and {trans['traits_at_5%_fdr']:,} traits "
            "at q <= 0.05"
        )
    if interaction := qc.get("interaction"):
        lines.append(f"  {'beta_int':<11}{contrast_text(interaction)}")
    if joint := qc.get("multivariate"):
        lines.append(f"  {'joint':<11}{joint['hits']:,} variants")
    shards = read_json(layout.run)["shards"]
    machines = sorted({f"{shard['hardware']} ({shard['product']})" for shard in shards})
    lines.append(f"  {'scanned on':<11}{', '.join(machines)}")
    return lines, qc["warnings"]


def count_line(what: str, counts: Mapping, verb: str) -> str:
    dropped = ", ".join(f"{count:,} {why}" for why, count in counts["dropped"].items() if count)
    return f"  {what:<11}{counts['kept']:,} {verb}" + (f"; dropped: {dropped}" if dropped else "")


def hits_line(qc: Mapping, hit_p: float) -> str:
    return f"  {'hits':<11}{qc['hits']:,} at p <= {hit_p:g}, in {qc['traits_with_hits']:,} traits"
