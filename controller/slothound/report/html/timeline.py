"""The slot timeline: a row per slot, a bar per request, a mark at each hang-up, and the queue underneath.

Bars are never merged or thinned out, since that would show a request that did not happen. A cell with too many shows
fewer slots and a shorter stretch instead, chosen around its leaks, and its caption says so.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from slothound.analysis.attempt import AttemptAnalysis
from slothound.analysis.requests.throughput import window
from slothound.formatting import between, count, percent, plural, seconds, sentence
from slothound.ledger.slot_time import HangUp, Span
from slothound.report.findings.reason_wording import explain
from slothound.report.html import plot
from slothound.report.html.page import Chart
from slothound.report.html.plot import BAR_STYLES, INK, QUIET, Pen, Trace

MAX_SLOTS = 48
MAX_BARS = 3000
MAX_POLLS = 600
QUEUE_PX, GUTTER_PX = 70, 18
LEAD = (
    "Each row is one of the server's generation slots, and each bar a request in its client's colour. "
    "A tall hatched bar is leaked time: the slot stayed busy, beyond the grace period, for a client that had hung up "
    "or stopped reading. A striped, outlined bar is blocked: it made no tokens during a neighbour's prefill. "
    "Polls come every 1.5 to 2 s, so an edge between two of them is an estimate, and a thin bar "
    "stands for requests too short for any poll to see. Drag to zoom."
)


def has_timeline(attempt: AttemptAnalysis) -> bool:
    return attempt.snapshot.account.measurable or bool(attempt.records.polls["queued"].max())


def leakiest(attempts: Sequence[AttemptAnalysis], pens: Mapping[str, Pen], title: str = "") -> Iterator[Chart]:
    """The timeline of one of a cell's repeats, if any has one."""
    if repeats := list(filter(has_timeline, attempts)):
        worst = max(repeats, key=_lost_s)
        chart = timeline(worst, pens, title)
        which = f" This is repeat {worst.attempt.repeat} of {len(repeats)}; none leaked more." * (len(repeats) > 1)
        yield replace(chart, caption=chart.caption + which)


def _lost_s(attempt: AttemptAnalysis) -> tuple[float, float]:
    return attempt.snapshot.account.leaked_s.estimate, attempt.snapshot.account.state_s.get("blocked", 0)


def timeline(attempt: AttemptAnalysis, pens: Mapping[str, Pen], title: str = "") -> Chart:
    zero_at, end_at = window(attempt.records)
    account = attempt.snapshot.account
    spans = [span for span in attempt.snapshot.spans if span.state != "idle"] if account.measurable else []
    slots = _slots(attempt.snapshot.spans) if account.measurable else []
    rows = {slot: row for row, slot in enumerate(slots)}
    spans, from_at, to_at = _time_range([span for span in spans if span.slot in rows], zero_at, end_at)
    data = [*_bars(spans, rows, pens, zero_at), *_hang_ups(attempt, rows, from_at, to_at, zero_at)]
    queue = _queue(attempt, from_at, to_at, zero_at)
    deepest = max((depth or 0 for line in queue for depth in line["y"]), default=1)
    slots_px = len(slots) * max(13, min(34, 420 // max(1, len(slots))))
    plot_px = slots_px + (QUEUE_PX + GUTTER_PX if queue else 0)
    shown_s, names = [from_at - zero_at, to_at - zero_at], [str(slot) for slot in slots]
    below = [0, QUEUE_PX / max(QUEUE_PX, plot_px)]
    axes: dict[str, Any] = {
        "xaxis": plot.axis("time in the measured window (s)", range=shown_s, anchor="y2" if queue else "y"),
        "yaxis": plot.rows_axis(names, "slot", domain=[1 - max(1, slots_px) / plot_px, 1], visible=bool(slots)),
        "yaxis2": plot.axis("queued<br>(requests)", domain=below, range=[0, 1.1 * deepest], tickvals=[0, deepest]),
    }
    notes = [_verdict(attempt)]
    hang_ups = attempt.snapshot.hang_ups if slots else []
    if unplaced := sum(each.slot is None and from_at <= each.closed_at <= to_at for each in hang_ups):
        notes.append(f"Not marked: {plural(unplaced, 'hang-up')} of requests that no poll saw in a slot.")
    if not queue and attempt.records.polls["queued"].max() == 0:
        notes.append("No poll found a request in the server's queue.")
    if account.measurable and len(slots) < account.slots:
        notes.append(f"Drawn are {len(slots)} of {count(account.slots)} slots: the leakiest, then the busiest.")
    if to_at - from_at < end_at - zero_at:
        notes.append(f"Drawn are {seconds(to_at - from_at)} of the {seconds(end_at - zero_at)} window.")
    return plot.chart(title, data + queue, plot_px, " ".join(notes), barmode="overlay", **axes)


def _verdict(attempt: AttemptAnalysis) -> str:
    account = attempt.snapshot.account
    if not (attempt.attempt.valid or attempt.interrupted):
        return sentence(f"This attempt is invalid, and proves nothing: {attempt.attempt.problems[0].message}")
    if not account.measurable:
        return sentence(f"The slots cannot be drawn: {attempt.attempt.server.slots_off or explain(account.reason)}")
    low, share, high = (leaked_s / account.slot_s for leaked_s in account.leaked_s)
    grace = f"a grace period of {seconds(attempt.scenario.grace)}"
    sentences = []
    if account.verdict == "leak":
        sentences.append(f"{percent(share)} of slot time leaked ({between((low, high), percent)}), with {grace}.")
    if blocked_s := account.state_s.get("blocked"):
        sentences.append(f"{percent(blocked_s / account.slot_s)} of slot time was blocked by a neighbour's prefill.")
    if unproven := sum(client.unproven_requests for client in account.clients.values()):
        sentences.append(f"The pale hatched time of {plural(unproven, 'request')} is an estimate that no poll proves.")
    return " ".join(sentences)


def _slots(spans: Sequence[Span]) -> list[int]:
    leaked_s: defaultdict[int, float] = defaultdict(float)
    busy_s: defaultdict[int, float] = defaultdict(float)
    for span in spans:
        busy_s[span.slot] += (span.end_at - span.start_at) * (span.state != "idle")
        leaked_s[span.slot] += (span.end_at - span.start_at) * span.leaked
    return sorted(sorted(busy_s, key=lambda slot: (-leaked_s[slot], -busy_s[slot], slot))[:MAX_SLOTS])


def _time_range(spans: list[Span], from_at: float, to_at: float) -> tuple[list[Span], float, float]:
    """As much as MAX_BARS allows, from a little before the longest leak or, with none, the longest block."""
    if len(spans) <= MAX_BARS:
        return spans, from_at, to_at
    spans = sorted(spans, key=lambda span: span.start_at)
    lost_s = [(span.end_at - span.start_at) * (span.leaked or span.state == "blocked") for span in spans]
    worst = max(range(len(spans)), key=lambda i: (spans[i].leaked, lost_s[i]))
    first = max(0, min(worst - MAX_BARS // 4, len(spans) - MAX_BARS))
    from_at = spans[first].start_at if first else from_at
    to_at = spans[first + MAX_BARS].start_at if first + MAX_BARS < len(spans) else to_at
    return [span for span in spans if span.end_at > from_at and span.start_at < to_at], from_at, to_at


def _style_of(span: Span) -> str:
    if span.leaked:
        return "unproven" if not span.proven else "left stuck" if span.state == "stuck" else span.state
    if span.client and span.seed is None:
        return "inferred"
    if span.state == "serving":
        return "prefill" if span.prefill else "serving"
    return "grace" if span.state in ("orphaned", "pinned") else span.state


def _bars(spans: Sequence[Span], rows: Mapping[int, int], pens: Mapping[str, Pen], zero_at: float) -> list[Trace]:
    groups: defaultdict[tuple[str, str | None], list[Span]] = defaultdict(list)
    for span in spans:
        groups[_style_of(span), span.client].append(span)
    bars = []
    for (kind, client), group in sorted(groups.items(), key=lambda item: list(BAR_STYLES).index(item[0][0])):
        style = BAR_STYLES[kind]
        who = f"<b>{plot.label(client)}</b>: " if client else ""
        seed = "<br>seed %{customdata}" if group[0].seed is not None else ""
        shape = {
            "y": [rows[span.slot] for span in group],
            "base": [round(span.start_at - zero_at, 3) for span in group],
            "x": [round(span.end_at - span.start_at, 3) for span in group],
            "customdata": [span.seed for span in group] if seed else [],
            "width": style.thickness,
        }
        hover = f"{who}{style.name}<br>%{{base:.2f}} s to %{{x:.2f}} s{seed}"
        bars.append(plot.slot_bars(kind, client, pens, hover, shape) | {"legendgroup": client or kind})
    busiest = dict(Counter(span.client for span in spans if span.client).most_common(plot.MAX_CLIENT_KEYS))
    # A sliver of prefill, which nobody could find in the chart, needs no key.
    whole_s = max((span.end_at for span in spans), default=0) - min((span.start_at for span in spans), default=0)
    least_s = whole_s / 300
    kinds = {_style_of(each) for each in spans if _style_of(each) != "prefill" or each.end_at - each.start_at > least_s}
    return bars + [key | {"legendgroup": name} for name, key in plot.slot_keys(pens, busiest, kinds - {"serving"})]


def _hang_ups(
    attempt: AttemptAnalysis, rows: Mapping[int, int], from_at: float, to_at: float, zero_at: float
) -> list[Trace]:
    """One that no poll placed in a slot has no row. One that came before its slot did lies over another's bar."""
    found = [each for each in attempt.snapshot.hang_ups if each.slot in rows and from_at <= each.closed_at <= to_at]
    began_at = {span.seed: span.start_at for span in reversed(attempt.snapshot.spans)}
    groups: defaultdict[bool, list[HangUp]] = defaultdict(list)
    for each in found[:MAX_BARS]:
        groups[each.closed_at < began_at.get(each.seed, math.inf)].append(each)  # no span: after the window
    return [
        {
            "mode": "markers",
            "name": "hang-up, queued" if queued else "hang-up",
            "x": [round(each.closed_at - zero_at, 3) for each in group],
            "y": [rows[each.slot] - 0.3 for each in group if each.slot is not None],
            "text": [plot.label(f"{each.client}, seed {each.seed}") for each in group],
            "marker": {"symbol": "triangle-down", "size": 11, "color": "#fff" if queued else INK}
            | {"line": {"color": INK if queued else "#fff", "width": 1}},
            "hovertemplate": "%{text}<br>hung up at %{x:.2f} s<extra></extra>",
        }
        for queued, group in sorted(groups.items())
    ]


def _queue(attempt: AttemptAnalysis, from_at: float, to_at: float, zero_at: float) -> list[Trace]:
    polls = attempt.records.polls.filter(pl.col("answered_at").is_between(from_at - 2, to_at + 2))
    if not polls["queued"].max():
        return []
    # Where polls share a point, the deepest queue stands for them.
    points = polls.group_by(pl.int_range(pl.len()) * MAX_POLLS // max(MAX_POLLS, polls.height), maintain_order=True)
    polls = points.agg(pl.col("answered_at").first(), pl.col("queued").max())
    line = {
        "mode": "lines+markers",
        "meta": {"look": "queue"},
        "x": (polls["answered_at"] - zero_at).round(2).to_list(),
        "y": polls["queued"].to_list(),
        "yaxis": "y2",
        "fill": "tozeroy",
        "fillcolor": plot.tint(QUIET, 0.2),
        "line": {"color": QUIET, "width": 1.5},
        "marker": {"size": 4},
        "hovertemplate": "%{y} queued at %{x:.1f} s<extra></extra>",
    }
    return [line]
