"""Takes from a workload file the entries that a client uses, and reads little else."""

import heapq
import math
from collections.abc import Hashable, Iterable, Iterator
from itertools import accumulate, islice, takewhile
from pathlib import Path
from typing import NamedTuple

from slothound.errors import BadInput
from slothound.formatting import long_seconds, utc_time
from slothound.scenario.file_options import FIRST_DATE_S
from slothound.scenario.model import Scenario
from slothound.scenario.prompts.prompt_file import PromptEntry, PromptFile, requests_of, shift
from slothound.scenario.prompts.shared_text import clipped
from slothound.scenario.prompts.sources import SERVER_LOG, FileRow, PromptSource
from slothound.scenario.workload import Workload
from slothound.text import one_line

MAX_ENTRIES = 100_000
MAX_BYTES = 64_000_000
LEAST_ROWS = 20_000  # are read whatever is needed, so that a small file is always checked and described whole
_FIRST_ROWS = 1000  # tell when the file starts, and whether it is in order
_SCALE_STEPS = 10**9


class Need(NamedTuple):
    """How much of a file the cells can use."""

    trace: bool = False
    until_s: float = math.inf
    entries: float = math.inf


class _NotInOrder(Exception):
    pass


def _need(scenario: Scenario, name: str) -> Need:
    client = scenario.clients[name]
    speed = client.arrivals.speed if client.arrivals and client.replays else None
    if scenario.search:
        return Need(bool(speed))
    until_s = speed * (scenario.warmup + scenario.duration + scenario.drain) if speed and scenario.duration else None
    counted = None if scenario.warmup else scenario.requests and scenario.requests * client.workload.turns
    entries = (client.max_requests if client.arrivals else None) or counted
    return Need(bool(speed), until_s or math.inf, entries or math.inf)


def read_files(scenarios: Iterable[Scenario]) -> dict[str, PromptFile]:
    """Each by its workload's `prompts_key`."""
    uses: dict[str, tuple[Workload, list[Need]]] = {}
    for scenario in scenarios:
        for name, client in scenario.clients.items():
            if key := client.workload.prompts_key:
                uses.setdefault(key, (client.workload, []))[1].append(_need(scenario, name))
    return {key: take_prompts(each, Need(*map(max, zip(*needs, strict=True)))) for key, (each, needs) in uses.items()}


def take_prompts(workload: Workload, need: Need) -> PromptFile:
    """The entries of the workload's slice, up to the limits. Only a trace's keep their arrival times."""
    timed = need.trace or workload.slice is not None
    source = PromptSource(Path(workload.prompts or ""), workload.time_unit, times=timed)
    return _Reader(source, workload, need).read(timed=timed)


class _Reader:
    def __init__(self, source: PromptSource, workload: Workload, need: Need) -> None:
        self._source, self._workload, self._need = source, workload, need
        self._name = one_line(str(source.path))
        self._start_s, self._end_s = -math.inf, math.inf
        self._first_s = self._last_s = 0.0  # of the file, as far as it was read
        self._whole = True

    def read(self, *, timed: bool) -> PromptFile:
        try:
            entries = _with_sessions(self._entries(self._in_order() if timed else self._source.rows()))
        except _NotInOrder:
            self._source.remarks.clear()
            entries = _with_sessions(self._entries(self._sorted()))
        if not entries:
            raise self._empty()
        times = [each.at_s for each in (*entries, *requests_of(entries)) if each.at_s is not None]
        all_timed = all(entry.at_s is not None for entry in entries)
        if self._need.trace and not all_timed:
            raise self._untimed()
        if timed:
            entries.sort(key=lambda entry: entry.at_s or 0)
        zero_s = min(times, default=0)
        for entry in entries:
            shift(entry, -zero_s)
            (entry.steps or [entry])[0].continues = False
            entry.at_s = entry.at_s if self._need.trace or entry.steps else None
        self._scale(entries)
        span_s = max(times) - min(times) if all_timed else None
        return PromptFile(entries, self._whole, self._source.shape, span_s, +self._source.remarks)

    def _timed(self, rows: Iterable[FileRow]) -> Iterator[tuple[float, FileRow]]:
        """A session's later turn may have only a pause, and then goes with the row before it."""
        time_s = None
        for row in rows:
            if row.time_s is None and not row.session:
                raise self._untimed()
            if (time_s := time_s if row.time_s is None else row.time_s) is not None:
                self._last_s = max(self._last_s, time_s)
                yield time_s, row

    def _place_slice(self, first_s: float) -> None:
        self._first_s = first_s
        if part := self._workload.slice:
            self._start_s = part.start if part.start > FIRST_DATE_S else round(first_s + part.start, 6)
            self._end_s = round(self._start_s + (part.duration or math.inf), 6)

    def _in_slice(self, time_s: float, row: FileRow) -> bool:
        return row.lasts or self._start_s <= round(time_s, 6) < self._end_s

    def _in_order(self) -> Iterator[FileRow]:
        """Seeks the slice's start, and stops after its end. A log of ended requests is only nearly in order."""
        skips = bool(self._workload.slice and self._workload.slice.start)
        head = islice(self._timed(self._source.rows()), LEAST_ROWS if skips else _FIRST_ROWS)
        times = [time_s for time_s, _ in takewhile(lambda each: not each[1].lasts, head)] or [0]
        self._place_slice(min(times))
        late_s = max(latest_s - time_s for latest_s, time_s in zip(accumulate(times, max), times, strict=True))
        if late_s > (max(times) - min(times)) / 2:
            raise _NotInOrder
        seeks = len(times) == LEAST_ROWS and self._start_s - 2 * late_s > max(times)
        latest_s, used_until_s = -math.inf, math.inf
        least_rows = math.inf if self._source.path.is_dir() else LEAST_ROWS * (not seeks)  # a next file may be earlier
        rows = self._source.rows(self._start_s - 2 * late_s if seeks else None)
        for count, (time_s, row) in enumerate(self._timed(rows)):
            if time_s < self._first_s:
                raise _NotInOrder
            latest_s = max(latest_s, time_s)
            late_s = max(late_s, latest_s - time_s)
            if count >= least_rows and time_s - 2 * late_s > min(self._end_s, used_until_s):
                self._whole = time_s >= self._end_s
                return
            if self._in_slice(time_s, row):
                used_until_s = min(used_until_s, time_s + self._need.until_s)
                yield row

    def _sorted(self) -> Iterator[FileRow]:
        """Takes two passes over the whole file."""
        self._place_slice(min(time_s for time_s, _ in self._timed(self._source.rows())))
        inside = (each for each in self._timed(self._source.rows()) if self._in_slice(*each))
        return (row for _, row in heapq.nsmallest(MAX_ENTRIES + 1, inside, key=lambda each: each[0]))

    def _entries(self, rows: Iterable[FileRow]) -> Iterator[tuple[PromptEntry, tuple[Hashable, Hashable] | None]]:
        most = min(MAX_ENTRIES, max(LEAST_ROWS, self._need.entries))
        requests = size = 0
        for row in rows:
            if requests >= most or size > MAX_BYTES:
                self._whole = False
                return
            if not (found := row.entry()):
                continue
            entry, size = found[0], size + found[1]
            if not row.lasts:
                entry.at_s = row.time_s
            elif not self._cut_to_slice(entry):
                continue
            requests += sum(1 for _ in requests_of(entry.steps)) or 1
            yield entry, row.session

    def _cut_to_slice(self, entry: PromptEntry) -> bool:
        """Whether anything of it is left."""
        if not entry.steps:
            self._last_s = max(self._last_s, entry.at_s or 0)
            return self._start_s <= (entry.at_s or 0) < self._end_s
        entry.steps = [step for step in entry.steps if self._cut_to_slice(step)]
        entry.at_s = entry.steps[0].at_s if entry.steps else None
        return bool(entry.steps)

    def _scale(self, entries: list[PromptEntry]) -> None:
        scale, output_scale = self._workload.scale, self._workload.output_scale or self._workload.scale
        steps = round(scale * _SCALE_STEPS)  # places are too large for a float
        for entry in requests_of(entries) if min(scale, output_scale) < 1 else ():
            entry.output_tokens = entry.output_tokens and max(1, round(entry.output_tokens * output_scale))
            if entry.prompt_tokens:
                entry.prompt_tokens = max(1, round(entry.prompt_tokens * scale))
                spans = ((low * steps // _SCALE_STEPS, high * steps // _SCALE_STEPS) for low, high in entry.spans)
                entry.spans = clipped(spans, 0, entry.prompt_tokens)
            elif scale < 1:
                self._source.remarks["Not scaled, as they have text"] += 1

    def _untimed(self) -> BadInput:
        way_out = (
            "this log has no timestamps. Start llama-server with --log-timestamps --log-prefix, or use the lengths "
            "alone, with users or an arrival rate"
            if self._source.shape == SERVER_LOG
            else "this entry has none. Give it a field named at or timestamp"
        )
        return self._source.refusal(f"a {'trace' if self._need.trace else 'slice'} needs arrival times, and {way_out}.")

    def _empty(self) -> BadInput:
        if remarks := +self._source.remarks:
            causes = " ".join(f"{text}: {count:,}." for text, count in remarks.items())
            return BadInput(f"{self._name}: no request is left to send. {causes}")
        if not self._workload.slice or not self._last_s:
            what = "requests in this log" if self._source.shape == SERVER_LOG else "prompts in this file or folder"
            return BadInput(f"{self._name}: there are no {what}.")
        start = f" at {utc_time(self._first_s)}" if self._first_s > FIRST_DATE_S else ""
        reach = f"was read up to {long_seconds(self._last_s - self._first_s)} after that"
        return BadInput(
            f"{self._name}: no request lies in workload.slice. The file starts{start or ' at 0'}, and {reach}."
        )


def _with_sessions(found: Iterable[tuple[PromptEntry, tuple[Hashable, Hashable] | None]]) -> list[PromptEntry]:
    """Makes a session of requests that follow one another."""
    entries: list[PromptEntry] = []
    open_sessions: dict[Hashable, int] = {}  # by the name of its last request
    for entry, session in found:
        if (index := open_sessions.pop(session[0], None) if session else None) is None:
            index = len(entries)
            entries.append(entry)
        elif entries[index].steps:
            entries[index].steps.append(entry)
        else:
            entries[index] = PromptEntry([], None, entries[index].at_s, steps=[entries[index], entry])
        if session:
            open_sessions[session[1]] = index
    return entries
