"""What an analysis adds to the report, and the making of its HTML."""

import base64
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from manygwas.figures.text import counted, p_text

SCRIPTS = tuple(
    Path(__file__).with_name(f"{name}.js")
    for name in ("data", "table", "plots", "rows", "regional")
)

_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {"whole": "{:,}".format, "counted": counted, "p_text": p_text}
_compiled = cache(_templates.from_string)


@dataclass(frozen=True)
class Chapter:
    """Text goes in as it is, and is escaped by the page. HTML comes from `render`."""

    links: Mapping[str, str]  # titles in the page's menu, by the ID of their section
    html: Markup
    methods: str = ""
    warnings: Sequence[str] = ()  # shown under its first heading; the first chapter's, on top
    run: Mapping[str, Any] = field(default_factory=dict)  # the analysis's run.json
    run_cards: Markup | None = None  # for the page's last section
    # Defines `async function show(data)`, in a scope of its own, and may use all of SCRIPTS
    # and report/page.js.
    script: Path | None = None
    data: Any = None  # for the script: what JSON can hold, with NumPy arrays and pandas series
    style: Path | None = None
    is_appendix: bool = False  # it comes after the chapters of results


def render(template: Path, **values: Any) -> Markup:
    """A Jinja template, which may import the macros of parts.html. Every value is escaped."""
    return Markup(_compiled(template.read_text("utf-8")).render(values))


def packed(content: bytes) -> str:
    """Compressed, in an alphabet that means nothing to an HTML parser. data.js unpacks it."""
    return base64.b64encode(zlib.compress(content, 4)).decode()
