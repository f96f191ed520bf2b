"""The watch at a glance: a calendar of hours for a long one, and a line of time for a short one."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from slothound.analysis.watched.episodes import KINDS, severity
from slothound.analysis.watched.model import PeriodSummary, WatchSummary
from slothound.formatting import percent
from slothound.ledger.watched.model import Episode, EpisodeKind
from slothound.report.watched.episode_wording import NAMES
from slothound.report.watched.tables import busy_share
from slothound.report.watched.times import DAY_S, clock_time, day, duration, zone

HOUR_S = 3600
CALENDAR_DAYS = 35
LETTERS: dict[EpisodeKind, str] = dict(zip(KINDS, "WLFRCQS", strict=True))
_FINEST_SHARE = 0.004  # of a lane's width: marks that are closer become one


class CalendarHour(NamedTuple):
    look: str  # a kind of episode, `gap`, `unknown`, `clean`, or `outside` the watch
    letter: str = ""
    busy: float = 0
    hint: str = ""
    partly_seen: bool = False


class LaneMark(NamedTuple):
    look: str
    left: float  # these two are shares of the whole watch
    width: float


@dataclass
class _HourTotals:
    covered_s: float = 0  # by a period
    seen_s: float = 0
    busy_s: float = 0
    clean_s: float = 0
    cost_s: defaultdict[EpisodeKind, float] = field(default_factory=lambda: defaultdict(float))


def _hours(start_at: float, end_at: float) -> Iterator[tuple[float, float]]:
    """The start of each hour of the local clock that this time touches, and the seconds of it in that hour."""
    local = time.localtime(start_at)
    at = int(start_at) - 60 * local.tm_min - local.tm_sec
    while at < end_at or at <= start_at:
        yield at, min(end_at, at + HOUR_S) - max(start_at, at)
        at += HOUR_S


def _counted(period: PeriodSummary) -> list[Episode]:
    """Without one that only came to its end in it, at no cost."""
    return [each for each in period.episodes if each.kind in period.episode_totals]


def _place(at: float) -> tuple[str, int]:
    return day(at), time.localtime(at).tm_hour


def calendar(summary: WatchSummary, periods: Iterable[PeriodSummary]) -> dict[str, list[CalendarHour]]:
    """The 24 hours of each of the last days."""
    start_at = max(summary.start_at, summary.end_at - CALENDAR_DAYS * DAY_S)
    hours = {_place(at): _HourTotals() for at, _ in _hours(start_at, summary.end_at)}

    def within(from_at: float, to_at: float) -> Iterator[tuple[_HourTotals, float]]:
        if to_at >= start_at:
            parts = _hours(max(from_at, start_at), to_at)
            yield from ((hours[place], time_s) for at, time_s in parts if (place := _place(at)) in hours)

    for period in periods:
        in_gaps_s = sum(gap.end_at - gap.start_at for gap in period.gaps)
        seen = (period.window_s - period.unobserved_s) / (period.window_s - in_gaps_s or 1)
        spans = [(period.start_at, period.end_at, 1), *((gap.start_at, gap.end_at, -1) for gap in period.gaps)]
        for from_at, to_at, sign in spans:
            for hour, time_s in within(from_at, to_at):
                hour.covered_s += max(0, sign) * time_s
                hour.seen_s += (seen_s := sign * time_s * seen)
                hour.busy_s += seen_s * (busy_share(period) or 0)
                hour.clean_s += seen_s * (period.verdict != "unknown")
        for episode in _counted(period):
            from_at = max(episode.start_at, period.start_at)
            for hour, time_s in within(from_at, episode.end_at):
                hour.cost_s[episode.kind] += episode.cost_s.estimate * time_s / (episode.end_at - from_at or 1)
    days = {name: [CalendarHour("outside")] * 24 for name, _ in hours}
    for (name, number), hour in hours.items():
        days[name][number] = _shown(f"{name} {number:02}:00", hour)
    return days


def _shown(name: str, hour: _HourTotals) -> CalendarHour:
    kinds = sorted(hour.cost_s, key=lambda kind: severity(kind, hour.cost_s[kind]), reverse=True)
    if hour.seen_s < 1 and not kinds:
        return CalendarHour("gap", hint=f"{name}: not observed")
    busy, partly_seen = hour.busy_s / max(hour.seen_s, 1), hour.seen_s < 0.8 * HOUR_S
    said = [*(NAMES[kind] for kind in kinds), f"{percent(busy)} busy", f"{duration(hour.seen_s)} observed"]
    judged = hour.clean_s > 0.999 * hour.seen_s
    look, letter = (kinds[0], LETTERS[kinds[0]]) if kinds else ("clean", "") if judged else ("unknown", "?")
    return CalendarHour(look, letter, busy, f"{name}: {', '.join(said)}", partly_seen)


def lanes(summary: WatchSummary, periods: Iterable[PeriodSummary]) -> dict[str, list[LaneMark]]:
    """The periods' verdicts, the gaps, and a lane for each kind of episode."""
    whole_s = summary.end_at - summary.start_at or 1
    marks: dict[str, list[LaneMark]] = {"leak verdict": [], "not watched": []} | {NAMES[kind]: [] for kind in KINDS}

    def mark(lane: str, look: str, start_at: float, end_at: float) -> None:
        left, right = (min(1, max(0, (at - summary.start_at) / whole_s)) for at in (start_at, end_at))
        own = marks[lane]
        if own and own[-1].look == look and own[-1].left <= left <= own[-1].left + own[-1].width + _FINEST_SHARE:
            last = own.pop()
            left, right = last.left, max(right, last.left + last.width)
        own.append(LaneMark(look, left, right - left))

    for period in periods:
        mark("leak verdict", period.verdict, period.start_at, period.end_at)
        for episode in sorted(_counted(period), key=lambda each: each.start_at):
            end_at = period.end_at if episode.ongoing else episode.end_at
            mark(NAMES[episode.kind], episode.kind, max(episode.start_at, period.start_at), end_at)
    for gap in summary.gaps:
        mark("not watched", "gap", gap.start_at, gap.end_at)
        mark("leak verdict", "gap", gap.start_at, gap.end_at)
    return {lane: own for lane, own in marks.items() if own}


def ticks(summary: WatchSummary) -> list[str]:
    middle_at = (summary.start_at + summary.end_at) / 2
    return [clock_time(summary.start_at), clock_time(middle_at), f"{clock_time(summary.end_at)} {zone(summary.end_at)}"]
