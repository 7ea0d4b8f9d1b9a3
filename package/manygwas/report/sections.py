"""The parts of the page that are plain HTML, and so can be read where scripts do not run."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from importlib import resources
from string import Template
from typing import Any

import numpy as np

from manygwas.report.findings import Findings
from manygwas.report.methods import counted, methods_paragraph, p_text

MAX_WARNINGS = 50
REASONS = {
    "not_in_keep": "not in samples.keep",
    "in_remove": "in samples.remove",
    "not_in_phenotypes": "not in the trait table",
    "not_in_covariates": "not in the covariate table",
    "missing_covariate": "a covariate is missing",
    "not_in_relationship_matrix": "not in the relationship matrix's genotypes",
    "unknown_sex_on_x": "sex unknown, on X",
    "not_in_extract": "not in variants.extract",
    "in_exclude": "in variants.exclude",
    "in_condition": "in scan.condition",
    "max_missing": "too many missing calls",
    "min_mac": "minor allele count too low",
    "min_maf": "minor allele frequency too low",
    "min_info": "INFO too low",
}
STAGES = {
    "index_variants": "Index variants",
    "align_samples": "Align samples",
    "find_relatives": "Find relatives",
    "residualize": "Prepare traits",
    "check_inflation": "Check inflation",
    "build_relationship": "Relationship matrix",
    "plan_shards": "Plan shards",
    "fit_null": "Null models, all added up",
    "scan_shard": "Scan, all shards added up",
}


@dataclass(frozen=True)
class Chapter:
    """What the scan, or one further analysis, adds to the page."""

    html: str
    links: dict[str, str]  # titles, by the ID of their section
    data: dict[str, Any]  # for the scripts
    methods: str
    warnings: list[str]
    run: dict[str, Any]


def template(name: str) -> Template:
    return Template((resources.files("manygwas.report") / name).read_text("utf-8"))


def scan_chapter(found: Findings, data: dict[str, Any]) -> Chapter:
    html = template("scan.html").substitute(totals=_totals(found), filters=_filters(found.qc))
    links = {name: name.title() for name in ("filters", "genome", "traits", "loci")}
    return Chapter(html, links, data, methods_paragraph(found), found.qc["warnings"], found.run)


def sections(chapters: Sequence[Chapter]) -> dict[str, str]:
    """HTML for each of the template's fields."""
    run, finished = chapters[0].run, max(chapter.run["finished"] for chapter in chapters)
    links = {name: title for chapter in chapters for name, title in chapter.links.items()}
    links |= {"methods": "Methods", "run": "Run"}
    return {
        "about": escape(
            f"manygwas {run['versions']['manygwas']} · finished "
            + finished.replace("T", " ").replace("+00:00", " UTC")
        ),
        "links": "".join(f'<a href="#{name}">{title}</a>' for name, title in links.items()),
        "warnings": _warnings([text for chapter in chapters for text in chapter.warnings]),
        "body": "".join(chapter.html for chapter in chapters),
        "methods": "".join(f'<p class="prose">{escape(one.methods)}</p>' for one in chapters),
        "timings": _timings(run) if "timings" in run else "",
        "software": _card("Software", "", (_row(*entry) for entry in run["versions"].items())),
    }


def _warnings(warnings: list[str]) -> str:
    if not warnings:
        return '<p class="clean">The run gave no warnings.</p>'
    items = [f"<li>{escape(warning)}</li>" for warning in warnings[:MAX_WARNINGS]]
    if len(warnings) > MAX_WARNINGS:
        items.append(f"<li>{len(warnings) - MAX_WARNINGS:,} more are in qc.json and run.json.</li>")
    title = counted(len(warnings), "warning")
    return f'<div class="warnings"><h2>{title}</h2><ul>{"".join(items)}</ul></div>'


def _totals(found: Findings) -> str:
    qc, inflation = found.qc, found.traits.table["lambda_gc"].to_numpy()
    totals = {
        "samples": f"{max(cohort['kept'] for cohort in qc['samples']):,}",
        "variants": f"{qc['variants']['kept']:,}",
        "traits": f"{qc['traits']['kept']:,}",
        f"hits at p ≤ {p_text(found.config.scan.hit_p)}": f"{qc['hits']:,}",
        "loci": f"{found.loci.total:,}",
    }
    if np.isfinite(inflation).any():
        totals["median inflation λ"] = f"{np.nanmedian(inflation):.3f}"
    return "".join(f"<div><b>{value}</b>{name}</div>" for name, value in totals.items())


def _filters(qc: Mapping[str, Any]) -> str:
    cards = []
    for kind in ("samples", "variants", "traits", "covariates"):
        groups = qc[kind] if isinstance(qc[kind], list) else [qc[kind]]
        for counts in groups:
            rows = [_row("In the input", f"{counts['total']:,}")]
            rows += [
                _row(REASONS.get(why, why.replace("_", " ")), f"\N{MINUS SIGN}{count:,}", "dropped")
                for why, count in counts["dropped"].items()
                if count
            ]
            rows.append(_row("Analysed", f"{counts['kept']:,}", "kept"))
            cards.append(_card(kind.title(), counts["source"] if len(groups) > 1 else "", rows))
    return "".join(cards)


def _timings(run: Mapping[str, Any]) -> str:
    timings, shards = run["timings"], run["shards"]
    longest = max([*timings.values(), 1e-9])
    rows = [
        f"<tr><td>{escape(STAGES.get(stage, stage))}</td><td class=bar>"
        f'<i style="width:{100 * timings[stage] / longest:.1f}%"></i></td>'
        f"<td>{timings[stage]:,.1f} s</td></tr>"
        for stage in dict.fromkeys([*STAGES, *timings])
        if stage in timings
    ]
    hardware = ", ".join(sorted({shard["hardware"] for shard in shards}))
    note = (
        f"{counted(len(shards), 'shard')} on {hardware}. The slowest took "
        f"{max(shard['seconds'] for shard in shards):,.1f} s; peak memory was "
        f"{max(shard['peak_mb'] for shard in shards):,} MB."
    )
    return _card("Timings", note, rows)


def _row(name: str, value: str, style: str = "") -> str:
    return f'<tr class="{style}"><td>{escape(name)}</td><td>{escape(value)}</td></tr>'


def _card(title: str, note: str, rows: Iterable[str]) -> str:
    note = f'<p class="note">{escape(note)}</p>' if note else ""
    return f'<div class="card"><h3>{title}</h3><table>{"".join(rows)}</table>{note}</div>'
