"""The page: sections of charts and tables, with Plotly inside the file.

Text reaches the page through Jinja's escaping, and a chart's text through `plot.label`. Should either slip, the
security policy still runs no script but our two, and lets nothing be fetched.
"""

import base64
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import jinja2
import msgspec
from markupsafe import Markup

from slothound import __version__
from slothound.analysis.model import Finding
from slothound.report.layout import SIMULATED
from slothound.report.table import WORD_TONES, Table, plain

MAX_FINDINGS = 100
MAX_ROWS = 200
MAX_CHART_BYTES = 3_500_000  # Plotly is nearly 5 MB, and the file must stay under 10
_HERE = Path(__file__).parent


@dataclass(frozen=True)
class Chart:
    title: str
    figure: dict[str, Any]
    caption: str = ""
    half: bool = False  # shares its row with another


@dataclass(frozen=True)
class Panel:
    """The charts of one cell or setting. A folded one is drawn when the reader opens it."""

    title: str
    charts: Sequence[Chart]
    folded: bool = False
    flag: str = ""  # a verdict, or why the figures are not to be trusted


@dataclass(frozen=True)
class Section:
    title: str
    lead: str = ""
    panels: Sequence[Panel] = ()
    tables: Sequence[Table] = ()
    listing: str = ""  # preformatted text
    note: str = ""  # what was left out
    drawing: Markup | None = None  # from a template of its own; it comes before the charts


@dataclass(frozen=True)
class Page:
    title: str
    subtitle: str
    sections: Sequence[Section]
    findings: Sequence[Finding] = ()
    question: str = ""
    simulated: bool = False
    styles: Sequence[str] = ()  # further style sheets, by their paths from report/
    command: tuple[str, str] | None = None  # a caption and a line to paste, which follow the first finding


def templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader([_HERE, _HERE.parent]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: plain(value) if type(value) is str else value,
    )


def render(page: Page) -> str:
    sections, figures = _within_budget(page.sections)
    # Importing plotly takes longer than the rest of a small report.
    library = Path(str(distribution("plotly").locate_file("plotly/package_data/plotly.min.js")))
    scripts = [path.read_text(encoding="utf-8") for path in (library, _HERE / "page.js")] if figures else []
    return (
        templates()
        .get_template("page.html.jinja")
        .render(
            page=page,
            findings=page.findings[:MAX_FINDINGS],
            sections=sections,
            json_of=lambda chart: figures[id(chart)],
            scripts=[Markup(script) for script in scripts],
            allowed_scripts=" ".join(map(_digest, scripts)) or "'none'",
            tones=WORD_TONES,
            simulated=SIMULATED,
            version=__version__,
        )
    )


def _digest(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"


def _within_budget(sections: Sequence[Section]) -> tuple[list[Section], dict[int, Markup]]:
    """The sections that have something to show, and each chart's JSON by its `id`. Open panels are paid for first."""
    figures: dict[int, Markup] = {}
    left_bytes = MAX_CHART_BYTES
    for panel in sorted((panel for section in sections for panel in section.panels), key=lambda panel: panel.folded):
        encoded = {id(chart): msgspec.json.encode(chart.figure).replace(b"<", rb"\u003c") for chart in panel.charts}
        if (size_bytes := sum(map(len, encoded.values()))) <= left_bytes:
            left_bytes -= size_bytes
            figures |= {key: Markup(data.decode()) for key, data in encoded.items()}
    kept = []
    for section in sections:
        wanted = [panel for panel in section.panels if panel.charts]
        panels = [panel for panel in wanted if id(panel.charts[0]) in figures]
        tables = [table.first(MAX_ROWS) for table in section.tables if table.rows]
        cut = f" To keep this file small, {len(wanted) - len(panels)} more are left out." * (len(panels) < len(wanted))
        if wanted or tables or section.listing or section.drawing:
            kept.append(replace(section, panels=panels, tables=tables, note=section.note + cut))
    return kept, figures
