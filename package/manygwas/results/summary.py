"""The few lines that end a run."""

from collections.abc import Mapping

from manygwas.config import Config
from manygwas.files import read_json
from manygwas.layout import ANALYSES, Layout

SHOWN_WARNINGS = 8


def summary(layout: Layout, config: Config) -> str:
    lines, warnings = ["manygwas finished."], []
    if config.scans:
        qc = read_json(layout.qc)
        lines, warnings = _scan_lines(layout, qc, config.scan.hit_p), qc["warnings"]
    for name in ANALYSES:
        if getattr(config, name):
            run = read_json(layout.root / name / "run.json")
            lines.append(f"  {name.replace('_', '-') + ' ':<11}{run['summary']}")
            warnings += run["warnings"]
    if layout.outdated.exists():
        warnings.insert(0, layout.outdated.read_text("utf-8").strip())
    if layout.unused_gpu.exists():
        warnings.insert(0, f"A GPU went unused. {layout.unused_gpu} says why, and what to do.")
    lines.append(f"  {'report':<11}{layout.report}")
    lines += [f"Warning: {warning}" for warning in warnings[:SHOWN_WARNINGS]]
    if len(warnings) > SHOWN_WARNINGS:
        lines.append(
            f"{len(warnings) - SHOWN_WARNINGS:,} more warnings are in qc.json and run.json."
        )
    return "\n".join(lines)


def _scan_lines(layout: Layout, qc: Mapping, hit_p: float) -> list[str]:
    lines = [f"manygwas finished {qc['tests']:,} tests."]
    for cohort in qc["samples"]:
        source = f" in {cohort['source']}" if len(qc["samples"]) > 1 else ""
        lines.append(_line("samples", cohort, "analysed" + source))
    lines.append(_line("traits", qc["traits"], "tested"))
    if binary := qc.get("binary_traits"):
        codings = (f"{count:,} read as {coding}" for coding, count in binary.items())
        lines.append(f"  {'binary':<11}{', '.join(codings)} for control/case")
    if mixed := qc.get("mixed"):
        how = "exact tests" if mixed["exact"] else "tests by a variance ratio"
        lines.append(f"  {'mixed':<11}relationships from {mixed['variants']:,} variants; {how}")
    if (inflation := qc["inflation"])["method"] != "modelled":
        largest = inflation.get("largest")
        found = f"at most {largest['inflation']:.2f}" if largest else inflation["method"]
        lines.append(f"  {'inflation':<11}from ancestry and relatives: {found}")
    lines.append(_line("covariates", qc["covariates"][0], "used"))
    lines.append(_line("variants", qc["variants"], "tested"))
    lines.append(
        f"  {'hits':<11}{qc['hits']:,} at p <= {hit_p:g}, in {qc['traits_with_hits']:,} traits"
    )
    if joint := qc.get("multivariate"):
        lines.append(
            f"  {'joint':<11}{joint['hits']:,} variants; {joint['effective_traits']:,g} effective "
            f"traits give a study-wide p of {joint['study_wide_p']:.2g}"
        )
    shards = read_json(layout.run)["shards"]
    machines = sorted({f"{shard['hardware']} ({shard['product']})" for shard in shards})
    lines.append(f"  {'scanned on':<11}{', '.join(machines)}")
    with layout.loci.open("rb") as stream:
        lines.append(f"  {'loci':<11}{sum(1 for _ in stream) - 1:,}")
    lines.append(f"  {'tables':<11}{layout.hits}, and beside it loci.tsv, traits.tsv and store/")
    return lines


def _line(what: str, counts: Mapping, verb: str) -> str:
    dropped = ", ".join(f"{count:,} {why}" for why, count in counts["dropped"].items() if count)
    return f"  {what:<11}{counts['kept']:,} {verb}" + (f"; dropped: {dropped}" if dropped else "")
