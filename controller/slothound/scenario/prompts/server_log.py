"""The requests in llama-server's own log: when each came, its lengths, and what it shared with an earlier one."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from slothound.scenario.prompts.log_lines import LogEvent, LogParser
from slothound.scenario.prompts.prompt_file import PromptEntry, TokenSpan
from slothound.scenario.prompts.record_shapes import FAILED
from slothound.scenario.prompts.shared_text import clipped

UNSIZED = "Left out, as they were cancelled and the log does not give their lengths (with -lv 4 it does)"
UNFINISHED = "Left out, as they never got a slot or their end is not in the log"
_REMEMBERED = 256  # ended tasks
_PARSING_S = 1  # an idle server gives a request its slot within this time of its arrival


class LoggedRequest(NamedTuple):
    at_s: float | None
    entry: PromptEntry | str  # or why there is none


class _Held(NamedTuple):
    """What a slot held when a task ended."""

    tokens: int
    prompt: list[TokenSpan]


@dataclass
class _Task:
    at_s: float | None
    kept_share: float | None = None  # of the saved prompt that was restored for it
    said: dict[str, int] = field(default_factory=dict)  # the value of each kind of event
    entry: PromptEntry | str | None = None


@dataclass
class _Process:
    arrivals: deque[float | None] = field(default_factory=deque)  # of requests that have no slot yet
    cancelled_in_queue: set[int] = field(default_factory=set)
    running: dict[int, _Task] = field(default_factory=dict)
    ended: deque[int] = field(default_factory=lambda: deque(maxlen=_REMEMBERED))
    slots: dict[int | None, _Held] = field(default_factory=dict)
    saved: deque[_Held] = field(default_factory=lambda: deque(maxlen=_REMEMBERED))
    kept_share: float | None = None


class _Requests:
    def __init__(self) -> None:
        self.tasks: deque[_Task] = deque()  # in the order of their arrival
        self._processes: defaultdict[str, _Process] = defaultdict(_Process)
        self._unused = 0  # where the imagined text that no prompt has yet begins

    def add(self, event: LogEvent) -> None:
        process = self._processes[event.process]
        if event.kind == "started":
            for task in self._processes.pop(event.process).running.values():
                task.entry = UNFINISHED
        elif event.kind == "arrived":
            process.arrivals.append(event.at_s)
        elif event.kind == "idle":
            self._drop_from_queue(process, len(process.cancelled_in_queue))
            while process.arrivals and (process.arrivals[0] or 0) <= (event.at_s or _PARSING_S) - _PARSING_S:
                process.arrivals.popleft()
        elif event.kind == "restored":
            process.kept_share = event.value
        elif event.task is not None:
            self._add_to_task(process, event.task, event)

    def _add_to_task(self, process: _Process, number: int, event: LogEvent) -> None:
        if event.kind == "launched":
            # An arrival names no task. But tasks are numbered as they arrive, and get their slots in that order.
            self._drop_from_queue(process, sum(each < number for each in process.cancelled_in_queue))
            at_s = process.arrivals.popleft() if process.arrivals else event.at_s
            if number in process.running:
                process.running[number].entry = UNFINISHED
            process.running[number] = _Task(at_s, process.kept_share)
            self.tasks.append(process.running[number])
            process.kept_share = None
        elif task := process.running.get(number):
            task.said.setdefault(event.kind, int(event.value))
            if event.kind == "released":
                task.entry = self._entry(process.running.pop(number), process, event.slot)
                process.ended.append(number)
        elif event.kind == "cancelled" and number not in process.ended and process.arrivals:
            process.cancelled_in_queue.add(number)

    def _drop_from_queue(self, process: _Process, count: int) -> None:
        for number in sorted(process.cancelled_in_queue)[:count]:
            process.cancelled_in_queue.remove(number)
            if process.arrivals:
                self.tasks.append(_Task(process.arrivals.popleft(), entry=UNFINISHED))

    def _entry(self, task: _Task, process: _Process, slot: int | None) -> PromptEntry | str:
        """A slot holds the prompt and all of the answer but its last token."""
        said, held = task.said, task.said["released"]
        if "failed" in said or not ("generated" in said or "cancelled" in said):
            return FAILED
        if "generated" not in said and "prompt" not in said:
            return UNSIZED
        prompt = said.get("prompt") or max(held - said["generated"] + 1, said.get("prefilled", 0), 1)
        output = max(1, said.get("generated", held - prompt + 1))
        cached = said.get("cached", prompt - said.get("prefilled", prompt))
        earlier = process.slots.get(slot)
        if (share := task.kept_share) is not None and process.saved:
            earlier = min(reversed(process.saved), key=lambda each: abs(cached / max(each.tokens, 1) - share))
        spans = clipped(earlier.prompt if earlier else (), 0, cached)
        start, self._unused = self._unused, self._unused + prompt - sum(high - low for low, high in spans)
        joined = bool(spans) and spans[-1][1] == start
        spans.append((spans.pop()[0] if joined else start, self._unused))
        process.slots[slot] = _Held(held, spans)
        process.saved.append(process.slots[slot])
        return PromptEntry([], output, None, prompt_tokens=prompt, spans=spans)


def logged_requests(lines: Iterable[str]) -> Iterator[LoggedRequest]:
    requests = _Requests()
    for event in filter(None, map(LogParser().feed, lines)):
        requests.add(event)
        while requests.tasks and (entry := requests.tasks[0].entry) is not None:
            yield LoggedRequest(requests.tasks.popleft().at_s, entry)
    for task in requests.tasks:
        yield LoggedRequest(task.at_s, task.entry or UNFINISHED)
