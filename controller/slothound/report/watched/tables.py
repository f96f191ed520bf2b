"""A watch's tables, for any format to render."""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import replace
from heapq import nlargest
from itertools import groupby

from slothound.analysis.watched.episodes import OF_LOAD, lost_s
from slothound.analysis.watched.model import PeriodSummary, WatchClientSummary, WatchFigures, WatchSummary
from slothound.analysis.watched.whole import summarise_watch
from slothound.formatting import count, percent, plural
from slothound.ledger.slot_time import State
from slothound.ledger.watched.model import Episode, EpisodeKind
from slothound.records.types import RunInfo
from slothound.report.table import Column, Table
from slothound.report.watched.episode_wording import NAMES, client_name, cost_text
from slothound.report.watched.times import clock_time, day, duration, time_span, zone
from slothound.report.watched.watch_wording import GAP_CAUSES, kinds_seen

MOST_ROWS = 31
WORST_PERIODS = 12
STATE_MEANINGS: dict[State, str] = {
    "serving": "working for a client that is still there",
    "blocked": "standing still while another prompt is read",
    "orphaned": "working on after its client has hung up",
    "pinned": "waiting for a slow reader",
    "stuck": "busy, but making no tokens",
    "foreign": "busy, and nothing tells whether its client is there",
    "idle": "free",
    "unobserved": "not watched, or the server did not answer",
}
_BUSY: tuple[State, ...] = ("serving", "blocked", "orphaned", "pinned", "stuck", "foreign")
_CAUSED: dict[EpisodeKind, str] = {"freeze": "froze others for", "lost_cache": "cache lost"}
_FIGURES = [Column("verdict", numeric=False), Column("leaked"), Column("busy"), Column("unobserved", spare=1)]
_FIGURES += [Column("new requests", spare=4), Column("episodes", numeric=False, spare=5)]


def title(info: RunInfo) -> str:
    return f"Watch of {info.server.url.partition('://')[2]}"


def subtitle_parts(summary: WatchSummary) -> list[str]:
    slots = summary.slots and plural(summary.slots, "slot")
    parts = [summary.server_title, summary.model, slots, time_span(summary.start_at, summary.end_at)]
    return [part for part in parts if part]


def busy_share(figures: WatchFigures) -> float | None:
    """Of the slot time that was observed."""
    busy = sum(figures.states.get(state, 0) for state in _BUSY)
    observed = busy + figures.states.get("idle", 0)
    return busy / observed if observed else None


def _kinds_text(figures: WatchFigures | WatchClientSummary) -> str:
    """An episode that began earlier counts here too."""
    return ", ".join(f"{NAMES[kind]} ({count(figures.episode_totals[kind].n or 1)})" for kind in kinds_seen(figures))


def _start(at: float) -> str:
    return f"{day(at)} {clock_time(at)}"


def _began(at: float) -> Column:
    return Column(f"began ({zone(at)})", numeric=False)


def episodes_table(title: str, episodes: Iterable[Episode], summary: WatchSummary) -> Table:
    columns = [Column("episode", False), _began(summary.end_at), Column("lasted", spare=1), Column("client", False)]
    rows = [
        [
            NAMES[each.kind],
            _start(each.start_at),
            duration(each.end_at - each.start_at) + " so far" * each.ongoing,
            client_name(each.client) if each.client else "",
            cost_text(each.kind, each.cost_s.estimate),
        ]
        for each in episodes
    ]
    return Table(title, [*columns, Column("cost")], rows)


def clients_table(summary: WatchSummary) -> Table:
    columns = [Column("client", numeric=False), Column("leaked"), Column("leaked requests", spare=1)]
    columns += [*map(Column, _CAUSED.values()), Column("busy", spare=2), Column("requests seen", spare=3)]
    columns.append(Column("episodes", numeric=False, spare=4))
    rows = []
    for name, client in summary.clients.items():
        proven = client.leaked_requests or "leak" in client.episode_totals
        leaked = [duration(client.leaked_s), count(client.leaked_requests)] if proven else ["", ""]
        caused = [
            f"{'≥ ' * own.at_least}{duration(own.cost_s)}" if (own := client.episode_totals.get(kind)) else ""
            for kind in _CAUSED
        ]
        seen = [duration(client.busy_s), count(client.requests)] if client.busy_s else ["", ""]
        rows.append([client_name(name), *leaked, *caused, *seen, _kinds_text(client)])
    note = (
        "Times are slot time. A slot does not tell whose request it has, so the split between clients is an estimate."
    )
    table = Table("Who caused them" if has_culprit(summary) else "The clients", columns, rows, note)
    return table.without_empty_columns() if rows else table


def has_culprit(summary: WatchSummary) -> bool:
    return any(kind not in OF_LOAD for each in summary.clients.values() for kind in each.episode_totals)


def states_table(summary: WatchSummary) -> Table:
    columns = [Column("state", numeric=False), Column("share"), Column("slot time"), Column("means", False, spare=1)]
    rows = [
        [state, percent(share), duration(share * summary.slot_s), STATE_MEANINGS[state]]
        for state, share in summary.states.items()
        if share
    ]
    return Table("Slot time by state", columns, rows)


def gaps_table(summary: WatchSummary) -> Table:
    rows = [[_start(gap.start_at), duration(gap.end_at - gap.start_at), GAP_CAUSES[gap.cause]] for gap in summary.gaps]
    return Table("The longest gaps", [_began(summary.end_at), Column("lasted"), Column("why", numeric=False)], rows)


def period_tables(info: RunInfo, periods: Iterable[PeriodSummary]) -> list[Table]:
    """Every period of a short watch. Of a longer one, the last days and the worst periods. The newest row is first."""
    last = list(deque(periods, MOST_ROWS + 1))[::-1]
    if len(last) <= MOST_ROWS:
        return [_periods_table("The periods", last)]
    by_day = groupby(periods, lambda each: day(each.start_at))
    days = deque(((name, _figures_row(summarise_watch(info, own))) for name, own in by_day), MOST_ROWS)
    troubled = (each for each in periods if each.episode_totals)
    worst = nlargest(WORST_PERIODS, troubled, key=lambda each: lost_s(each.episode_totals))
    by_days = Table("Day by day", [Column("day", False), *_FIGURES], [[name, *row] for name, row in reversed(days)])
    newest = by_days if len(days) > 2 else _periods_table("The last periods", last[:WORST_PERIODS])
    return [replace(newest, note="summary.json has every period."), _periods_table("The worst periods", worst)]


def _periods_table(title: str, periods: Sequence[PeriodSummary]) -> Table:
    columns = [Column("period", spare=2), _began(periods[0].end_at if periods else 0), Column("length", spare=3)]
    rows = [
        [str(each.cell), _start(each.start_at), duration(each.window_s) + " so far" * each.partial, *_figures_row(each)]
        for each in periods
    ]
    return Table(title, [*columns, *_FIGURES], rows)


def _figures_row(figures: WatchFigures) -> list[str]:
    busy = busy_share(figures)
    leaked = "maybe " * bool(figures.verdict == "unknown" and figures.leaked_share) + percent(figures.leaked_share)
    shares = leaked, percent(busy), percent(figures.states.get("unobserved"))
    return [figures.verdict, *shares, count(None if busy is None else figures.requests), _kinds_text(figures)]
