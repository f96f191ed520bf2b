"""The style that all charts share, as Plotly's JSON.

Plotly reads tags, entities and `%{...}` in its text, so whatever came from a scenario or a server goes through `label`.
Colour never carries a meaning alone: a client also has a marker, and a slot state a pattern.
"""

import html
import math
import textwrap
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from slothound.analysis.model import Interval
from slothound.formatting import seconds
from slothound.report.html.page import Chart
from slothound.text import one_line

Trace = dict[str, Any]
INK, QUIET, GRID, LEAK = "#1b2430", "#5a6573", "#e8ebef", "#b3200e"
FONT = '-apple-system, BlinkMacSystemFont, "Segoe UI", "Liberation Sans", sans-serif'
# From Okabe and Ito's palette and Paul Tol's, with no red: that is kept for leaks.
_CLIENT_COLOURS = ("#0072b2", "#009e73", "#cc79a7", "#56b4e9", "#e69f00", "#332288", "#999933", "#882255")
_GREYS = ("#1b2430", "#7b8794", "#46566b", "#a3adb8")
_SYMBOLS = ("circle", "square", "diamond", "triangle-up", "x", "star", "triangle-down")
_DASHES = ("solid", "dash", "dot", "dashdot", "longdash")
TEXT_INSIDE: Trace = {"textposition": "inside", "insidetextanchor": "middle"}
LEGEND_ROW_PX = 22
MAX_CLIENT_KEYS = 16


class Pen(NamedTuple):
    colour: str
    symbol: str = "circle"
    dash: str = "solid"

    def style(self) -> Trace:
        return {
            "line": {"color": self.colour, "dash": self.dash, "width": 2},
            "marker": {"color": self.colour, "symbol": self.symbol, "size": 7},
        }


def client_pens(names: Iterable[str]) -> dict[str, Pen]:
    """Once the colours run out they come round again, with another dash."""
    n = len(_CLIENT_COLOURS)
    return {
        name: Pen(_CLIENT_COLOURS[index % n], _SYMBOLS[index % len(_SYMBOLS)], _DASHES[index // n % len(_DASHES)])
        for index, name in enumerate(dict.fromkeys(names))
    }


def neutral_pen(index: int) -> Pen:
    """For a line that is no client's."""
    return Pen(_GREYS[index % len(_GREYS)], _SYMBOLS[index % len(_SYMBOLS)], _DASHES[index % len(_DASHES)])


def tint(colour: str, strength: float) -> str:
    """`colour` mixed with white."""
    return "#" + bytes(round(255 - (255 - part) * strength) for part in bytes.fromhex(colour[1:])).hex()


def label(text: str, limit: int = 60, wrap: int | None = None) -> str:
    lines = textwrap.wrap(one_line(text, limit), wrap or limit)
    return "<br>".join(html.escape(line, quote=False).replace("%{", "&#37;{") for line in lines)


def rounded(values: Iterable[float | None]) -> list[float | None]:
    """Four digits are more than a chart can show."""
    return [None if value is None else float(f"{value:.4g}") for value in values]


def axis(title: str = "", **more: Any) -> dict[str, Any]:
    return {
        "title": {"text": title, "standoff": 8, "font": {"size": 12, "color": QUIET}},
        "gridcolor": GRID,
        "zerolinecolor": "#b9c0c9",
        "automargin": True,
        "ticklabelstandoff": 4,
        "separatethousands": True,
        "exponentformat": "none",
        **more,
    }


def share_axis(title: str, **more: Any) -> dict[str, Any]:
    return axis(title, tickformat=".3~%", **more)


def rows_axis(names: Sequence[str], title: str = "", **more: Any) -> dict[str, Any]:
    """Rows 0, 1, 2 ... from the top. Two of them may have the same name."""
    ticks = {"tickvals": list(range(len(names))), "ticktext": list(names)}
    return axis(title, range=[len(names) - 0.4, -0.6], showgrid=False, zeroline=False, fixedrange=True, **ticks, **more)


def log_time_axis(title: str, times_s: Iterable[float]) -> dict[str, Any]:
    """Each tick carries its unit."""
    logs = [math.log10(time_s) for time_s in times_s if time_s > 0] or [0]
    low, high = min(logs) - 0.2, max(logs) + 0.2
    steps = (1,) if high - low > 2.5 else (1, 2, 5) if high - low > 0.9 else (1, 1.5, 2, 3, 5, 7)
    ticks = [step * 10.0**power for power in range(math.floor(low), math.ceil(high) + 1) for step in steps]
    return axis(f"{title} (log scale)", type="log", range=[low, high], tickvals=ticks, ticktext=[*map(seconds, ticks)])


def error_bars(values: Sequence[float | None], bounds: Sequence[Interval | None], colour: str) -> dict[str, Any]:
    """An open side gets no whisker."""
    below, above = [], []
    for value, interval in zip(values, bounds, strict=True):
        low, high = interval or (None, None)
        below.append(0 if value is None or low is None else max(0, value - max(low, 0)))
        above.append(0 if value is None or high is None else max(0, high - value))
    return {"array": rounded(above), "arrayminus": rounded(below), "color": colour, "thickness": 1.2, "width": 3}


def chart(title: str, data: Sequence[Trace], plot_px: int, caption: str = "", half: bool = False, **more: Any) -> Chart:
    """`plot_px` is the height inside the axes. The legend lies above, and gets as many rows as its names need."""
    data = [{"showlegend": bool(trace.get("name"))} | trace for trace in data]
    names = [str(trace["name"]) for trace in data if trace["showlegend"]]
    rows = math.ceil(sum(46 + 5.6 * len(name) for name in names) / (440 if half else 960))
    top_px = 14 + LEGEND_ROW_PX * rows
    layout = {
        "height": top_px + plot_px + 46,
        "margin": {"l": 56, "r": 28, "t": top_px, "b": 46},
        "font": {"family": FONT, "size": 12, "color": INK},
        "showlegend": bool(names),
        "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom", "traceorder": "normal", "bgcolor": "#fff0"},
        "modebar": {"orientation": "v", "bgcolor": "#fff"},
        "hovermode": "closest",
        "hoverlabel": {"bgcolor": "#fff", "font": {"color": INK}, "namelength": -1},
    }
    return Chart(title, {"data": data, "layout": layout | more}, caption, half)


class BarStyle(NamedTuple):
    """Of one kind of slot time, in the timeline and in the shares alike."""

    name: str
    thickness: float  # of a row
    strength: float = 1  # of the client's colour
    pattern: str = ""
    outline: str = "#fff"

    def marker(self, colour: str) -> dict[str, Any]:
        leaked = self.outline == LEAK
        fill = tint(colour, self.strength)
        marker: dict[str, Any] = {"color": fill, "line": {"color": self.outline, "width": 2 if leaked else 0.8}}
        if self.pattern:
            ink = INK if leaked else colour
            marker["pattern"] = {"shape": self.pattern, "fgcolor": ink, "bgcolor": fill, "fgopacity": 1, "size": 7}
            marker["pattern"]["solidity"] = 0.28
        return marker


BAR_STYLES = {
    "serving": BarStyle("serving", 0.5),
    "prefill": BarStyle("prefill", 0.5, 0.5),
    "blocked": BarStyle("blocked by a prefill", 0.5, 0.25, "-", INK),
    "inferred": BarStyle("slot inferred", 0.18),
    "grace": BarStyle("within grace", 0.5, 0.18, outline=QUIET),
    "orphaned": BarStyle("LEAKED: client gone", 0.76, 1, "/", LEAK),
    "pinned": BarStyle("LEAKED: not reading", 0.76, 1, "x", LEAK),
    "leaked": BarStyle("LEAKED", 0.76, 1, "/", LEAK),
    "left stuck": BarStyle("LEAKED: slot stuck", 0.76, 1, "|", LEAK),
    "unproven": BarStyle("may have leaked", 0.76, 0.18, "/", QUIET),
    "stuck": BarStyle("stuck", 0.5, 0.1, "|", QUIET),
    "foreign": BarStyle("not our request", 0.5, 0.45),
    "unobserved": BarStyle("unobserved", 0.76, 0.05, "."),
    "idle": BarStyle("idle", 0.5, 0.1),
}


def slot_bars(kind: str, client: str | None, pens: Mapping[str, Pen], hover: str, shape: Trace) -> Trace:
    """One client's slot time of one kind, or nobody's."""
    marker = BAR_STYLES[kind].marker(pens[client].colour if client else QUIET)
    bars = {"type": "bar", "orientation": "h", "meta": {"look": kind, "client": client}}
    return bars | shape | {"marker": marker, "hovertemplate": f"{hover}<extra></extra>"}


def slot_keys(pens: Mapping[str, Pen], clients: Container[object], kinds: Container[str]) -> list[tuple[str, Trace]]:
    """The legend of `slot_bars`: each client and each kind of slot time, with its key."""
    named = [(name, label(name), {"color": pen.colour}) for name, pen in pens.items() if name in clients]
    styled = [(kind, style.name, style.marker("#9aa4b0")) for kind, style in BAR_STYLES.items() if kind in kinds]
    empty = {"type": "bar", "x": [None], "y": [None], "orientation": "h"}
    return [(key, empty | {"name": name, "marker": marker}) for key, name, marker in named[:MAX_CLIENT_KEYS] + styled]
