"""llama-server's log, a line at a time, as events on one clock. It holds no lines, so it can follow a growing log.

Builds differ in which lines they write. A line that says nothing of a request gives no event.
"""

import re
from datetime import UTC, datetime
from typing import Literal, NamedTuple

EventKind = Literal[
    "started",  # a server process
    "idle",
    "arrived",  # a request for a completion, before it has a task number
    "similar",  # a slot's prompt, for the next task
    "restored",  # a saved prompt, for the next task; `value` is the share of it that this task keeps
    "launched",
    "prompt",  # here and below, `value` is a count of tokens
    "cached",
    "progress",  # between two batches of a prefill that has lasted 3 s; the tokens read so far
    "prefilled",  # those of the prompt that were not cached
    "generated",
    "released",  # what the slot then holds
    "cancelled",
    "failed",
]


class LogEvent(NamedTuple):
    kind: EventKind
    at_s: float | None  # Unix time where the lines have dates, or else from the log's start; None without timestamps
    process: str  # the port of a router's child, and otherwise empty
    slot: int | None = None
    task: int | None = None
    value: float = 0
    took_s: float = 0  # by the server's timings
    similarity: float = 0  # the share of the next task's prompt that the server says it has read before


_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_PREFIX = re.compile(
    # The first three are what docker and journalctl put before each line.
    r"(?:[\w.-]+ +\| )?"
    r"(?:(?P<date>\d{4}-\d\d-\d\d[T ]\d\d:\d\d:[\d.]+(?:Z|[-+][\d:]+)?|[A-Z][a-z]{2} [ \d]\d \d\d:\d\d:[\d.]+) )?"
    r"(?:\S+ [\w.-]+\[\d+\]: )?(?:\[ *(?P<process>\d{1,5})\] )?"
    r"(?:(?P<minutes>\d{1,9})\.(?P<seconds>\d\d)\.(?P<ms>\d{3})\.(?P<us>\d{3}) )?(?:[DIWE] )?"
)
_SLOT = r"slot +\w+: id +(?P<slot>\d{1,9}) \| task (?P<task>\d{1,18}) \| "
_COUNT = r"(?P<value>\d{1,9})"
_TIMING = rf"eval time = +(?P<ms>\d{{1,12}}\.\d+) ms / +{_COUNT} (?:tokens|runs)"
_SIMILARITY = r"(?P<similarity>\d\.\d+)"
_LINES: dict[EventKind | None, str] = {
    "started": r"system_info: n_threads",
    "idle": r"srv +update_slots: all slots are idle",
    "arrived": r"srv +params_from_: Chat format",
    "similar": r"(?:slot +\w+: id +\d+ \| task -1 \| selected slot by LCP similarity, sim_best"
    rf"|srv +load: +- looking for better prompt, base f_keep = [-\d.]+, sim) = {_SIMILARITY}",
    "restored": rf"srv +load: +- found better prompt with f_keep = (?P<value>\d\.\d+), sim = {_SIMILARITY}",
    "launched": _SLOT + "processing task",
    "prompt": _SLOT + rf"new prompt, .*(?:task\.n_tokens|n_prompt_tokens) = {_COUNT}",
    "cached": _SLOT + rf"(?:cached )?n_tokens = {_COUNT}, memory_seq_rm",  # again for each later batch
    "progress": _SLOT + rf"prompt processing, n_tokens = +{_COUNT}",
    "prefilled": rf"(?:{_SLOT})?prompt {_TIMING}",
    "generated": rf"(?:{_SLOT})? *{_TIMING}",
    "released": _SLOT + rf"stop processing: (?:n_tokens|n_past) = {_COUNT}",
    "cancelled": r"srv +\w+: cancel task, id_task = (?P<task>\d{1,18})",
    "failed": r"srv +send_error: task id = (?P<task>\d{1,18})",
    None: _SLOT + r"\s*$",  # names the task of the timings that follow
}
_PATTERNS = [(kind, re.compile(pattern)) for kind, pattern in _LINES.items()]
_ANY = re.compile("|".join(re.sub(r"\(\?P<\w+>", "(?:", pattern) for pattern in _LINES.values()))
LONGEST_LINE = 400  # a verbose log also has whole requests


def _unix_s(date: str) -> float | None:
    try:
        if date[0].isdigit():
            moment = datetime.fromisoformat(date)
        else:  # with no year, so a leap year stands in
            moment = datetime.strptime(f"2000 {date}" + ".0" * ("." not in date), "%Y %b %d %H:%M:%S.%f")
    except ValueError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


class LogParser:
    def __init__(self) -> None:
        self.at_s: float | None = None  # of the last line
        self._clocks: dict[str, tuple[float, float]] = {}  # by process: when it started, and its last timestamp
        self._timed: dict[str, tuple[int | None, int | None]] = {}  # by process: whose timings come next

    def feed(self, line: str) -> LogEvent | None:
        line = _COLOUR.sub("", line[:LONGEST_LINE])
        prefix = _PREFIX.match(line)
        assert prefix
        process = prefix["process"] or ""
        self._read_clock(prefix, process)
        if not _ANY.match(line, prefix.end()):
            return None
        kind, found = next((kind, found) for kind, each in _PATTERNS if (found := each.match(line, prefix.end())))
        if kind == "started" and prefix["minutes"] is None:  # an earlier process may have had timestamps
            self._clocks.pop(process, None)
            self.at_s = _unix_s(prefix["date"]) if prefix["date"] else None
        named = found.groupdict()
        slot, task = (None if named.get(name) is None else int(named[name]) for name in ("slot", "task"))
        if kind is None:
            self._timed[process] = slot, task
            return None
        if kind in ("prefilled", "generated") and task is None:
            slot, task = self._timed.get(process, (None, None))
        value, ms, similarity = (float(named.get(name, 0)) for name in ("value", "ms", "similarity"))
        return LogEvent(kind, self.at_s, process, slot, task, value, ms / 1000, similarity)

    def _read_clock(self, prefix: re.Match[str], process: str) -> None:
        """The server counts from its own start. Without dates, it is taken to have started again at once."""
        date = prefix["date"]
        if prefix["minutes"] is None:
            if date and process not in self._clocks:
                self.at_s = _unix_s(date) or self.at_s
            return
        own_s = 60 * int(prefix["minutes"]) + float(f"{prefix['seconds']}.{prefix['ms']}{prefix['us']}")
        zero_s, last_s = self._clocks.get(process, (None, 0))
        if zero_s is None or own_s < last_s:
            zero_s = dated_s - own_s if (dated_s := date and _unix_s(date)) else self.at_s or 0
        self._clocks[process] = zero_s, own_s
        self.at_s = zero_s + own_s
