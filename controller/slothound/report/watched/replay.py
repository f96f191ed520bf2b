"""The commands that close the loop: replay what was watched, tune for it, and watch again."""

import shlex
from contextlib import suppress
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from slothound.analysis.watched.model import WatchSummary
from slothound.records.trace_file import TRACE
from slothound.records.watch_folder import WatchFolder
from slothound.report.watched.episode_wording import NAMES
from slothound.report.watched.times import moment
from slothound.text import one_line

_REPLAYED = ("freeze", "lost_cache", "queueing", "saturation")
_BEFORE_S, _SLICE_S = 120, 300  # the streams that an episode held up began before it
_FIRST_ROWS = 200  # they are in the order in which the requests ended
_BY_POLLS = "It comes from polls, so its times and lengths are estimates, and it lacks the shortest requests."
_PRECISION = "Its columns at_error_s and lengths_from give each row's precision."


class NextSteps(NamedTuple):
    lead: str
    commands: list[str]  # lines for a shell, with comments


def next_steps(folder: WatchFolder, summary: WatchSummary) -> NextSteps:
    url, trace = shlex.quote(one_line(folder.info.server.url)), folder.path / TRACE
    commands = []
    if (first_at := _first_arrival_at(trace)) is None:
        lead = "This watch has no trace to replay: that needs requests, and llama-server's slots or its log."
    else:
        lead = f"{TRACE} has each request's arrival time and lengths, and no text. "
        lead += f"{_BY_POLLS} " * ("log" not in summary.evidence) + _PRECISION
        what, options = _slice(summary, first_at)
        workload = f"{shlex.quote(one_line(str(trace), 1000))}{options}"
        commands += [f"# Replay {what}.", f"slothound run {workload} --url {url}"]
        commands += ["# Find the launch flags that suit it.", f"slothound tune {workload} --model MODEL.gguf"]
    if summary.verdict != "clean":
        commands += ["# Try each kind of hang-up on the server. A replay has none.", f"slothound audit --url {url}"]
    if commands:
        lead += " All but the last command load the server, so use a spare one or a quiet hour."
        commands += ["# After a change, watch again.", f"slothound watch --url {url}"]
    return NextSteps(lead, commands)


def _first_arrival_at(trace: Path) -> float | None:
    with suppress(OSError, ValueError), trace.open() as file:
        return min(datetime.fromisoformat(row.partition(",")[0]).timestamp() for row in islice(file, 1, _FIRST_ROWS))
    return None


def _slice(summary: WatchSummary, first_at: float) -> tuple[str, str]:
    """Around the worst episode that a replay can bring back, and that the trace still has."""
    if summary.end_at - first_at <= _SLICE_S:
        return "it", ""
    what, options = "its first 5 minutes", f" --set workload.slice.duration={_SLICE_S}s"
    if worst := next((each for each in summary.episodes if each.kind in _REPLAYED and each.end_at > first_at), None):
        what = f"the 5 minutes around the {NAMES[worst.kind]} of {moment(worst.start_at)}"
        start = datetime.fromtimestamp(max(first_at, worst.start_at - _BEFORE_S), UTC)
        options = f" --set workload.slice.start={start:%Y-%m-%dT%H:%M:%SZ}{options}"
    return what, options
