"""Each turn's prompt, split into what came from the cache, what was read again, and what was new."""

from collections.abc import Iterator

from slothound.analysis.model import CellSummary, TurnCache
from slothound.formatting import seconds
from slothound.report.cache_tables import cache_table, cache_turns_table
from slothound.report.html.page import Chart, Section
from slothound.report.html.plot import BAR_STYLES, QUIET, Trace, axis, chart, rounded, tint
from slothound.report.html.reported_run import ReportedRun, left_out

MAX_CLIENTS = 8
_LEAD = (
    "Each turn sends the conversation again. What the server has read before can come from its prompt cache; what it "
    "reads again is prefill time lost."
)


def prompt_cache(run: ReportedRun) -> Section:
    def charts(cell: CellSummary) -> Iterator[Chart]:
        for name, turns in list(_conversations(cell).items())[:MAX_CLIENTS]:
            bars = _bars(turns, run.pens[name].colour)
            across, up = axis("turn", dtick=1 + len(turns) // 20, showgrid=False), axis("prompt tokens")
            yield chart(f"{name}: the mean prompt of each turn", bars, 200, barmode="stack", xaxis=across, yaxis=up)

    cells = [cell for cell in run.ranked if _conversations(cell)]
    cells.sort(key=lambda cell: -(cell.figure("cache.lost_tokens") or 0))
    tables = [cache_table(run.summary), cache_turns_table(run.summary)]
    return Section(
        "Prompt cache", _LEAD, run.panels(charts, cells), tables, note=left_out(cells, first="that lost most")
    )


def _conversations(cell: CellSummary) -> dict[str, list[TurnCache]]:
    return {name: each.cache.turns for name, each in cell.clients.items() if each.cache and len(each.cache.turns) > 1}


def _bars(turns: list[TurnCache], colour: str) -> list[Trace]:
    parts: dict[str, list[float | None]] = {
        "from the cache": [],
        "read again": [],
        "reusable, cache unknown": [],
        "new": [],
    }
    for turn in turns:
        reusable, cached = turn.reusable_tokens or 0, turn.cached_tokens
        split = (0, 0, reusable) if cached is None else (cached, reusable - cached, 0)
        for heights, tokens in zip(parts.values(), (*split, (turn.prompt_tokens or reusable) - reusable), strict=True):
            heights.append(tokens if tokens > 0 else None)  # an empty bar would still get its outline
    markers = [
        {"color": colour},
        BAR_STYLES["leaked"].marker(tint(colour, 0.5)),
        BAR_STYLES["unobserved"].marker(QUIET),
        {"color": tint(QUIET, 0.35)},
    ]
    shared = {
        "type": "bar",
        "x": [turn.turn for turn in turns],
        "customdata": [seconds(turn.lost_prefill_s) for turn in turns],
        "hovertemplate": "turn %{x}: %{y:,.0f} tokens<br>prefill lost: %{customdata}",
    }
    return [
        shared | {"name": name, "y": rounded(heights), "marker": marker}
        for (name, heights), marker in zip(parts.items(), markers, strict=True)
        if any(heights)
    ]
