"""The events of llama-server's log, joined into tasks: when each arrived, its lengths, and what it shared."""

from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from slothound.scenario.prompts.log_lines import EventKind, LogEvent

_REMEMBERED = 256  # ended tasks
_MOST_QUEUED = 4096
_PARSING_S = 1  # an idle server gives a request its slot within this time of its arrival


class LoggedLengths(NamedTuple):
    prompt: int
    cached: int
    output: int


@dataclass
class LoggedTask:
    at_s: float | None  # its arrival
    kept_share: float | None = None  # of the saved prompt that was restored for it
    similarity: float = 0  # the share of its prompt that the server said it had read before
    said: dict[EventKind, LogEvent] = field(default_factory=dict)  # the first of each kind
    over: bool = False  # the log will say no more of it

    def count(self, kind: EventKind) -> int | None:
        return int(self.said[kind].value) if kind in self.said else None

    @property
    def failed(self) -> bool:
        """Or it asked for no answer, as one for embeddings does."""
        said = self.said
        return "failed" in said or ("released" in said and not ("generated" in said or "cancelled" in said))

    def lengths(self) -> LoggedLengths | None:
        """Once it has ended. Its slot then holds the prompt and all of the answer but its last token."""
        held, prompt = self.count("released"), self.count("prompt")
        output, read = self.count("generated"), self.count("prefilled")
        if held is None or not (prompt := prompt or (output is not None and max(held - output + 1, read or 0, 1))):
            return None
        cached = self.count("cached")
        cached = prompt - (prompt if read is None else read) if cached is None else cached
        return LoggedLengths(prompt, cached, max(1, held - prompt + 1 if output is None else output))


@dataclass
class _Process:
    # Of requests that have no slot yet.
    arrivals: deque[float | None] = field(default_factory=lambda: deque(maxlen=_MOST_QUEUED))
    cancelled_in_queue: set[int] = field(default_factory=set)
    running: dict[int, LoggedTask] = field(default_factory=dict)
    ended: deque[int] = field(default_factory=lambda: deque(maxlen=_REMEMBERED))
    next: LoggedTask = field(default_factory=lambda: LoggedTask(None))


class LoggedTasks:
    def __init__(self, on_task: Callable[[LoggedTask], None] = lambda task: None) -> None:
        """`on_task` gets each in the order of their arrival, also one that never had a slot."""
        self._on_task = on_task
        self._processes: defaultdict[str, _Process] = defaultdict(_Process)

    def add(self, event: LogEvent) -> LoggedTask | None:
        """Returns the task that it is about, if that has a slot."""
        process = self._processes[event.process]
        if event.kind == "started":
            for task in self._processes.pop(event.process).running.values():
                task.over = True
        elif event.kind == "arrived":
            process.arrivals.append(event.at_s)
        elif event.kind == "idle":
            self._drop_from_queue(process, len(process.cancelled_in_queue))
            while process.arrivals and (process.arrivals[0] or 0) <= (event.at_s or _PARSING_S) - _PARSING_S:
                process.arrivals.popleft()
        elif event.kind in ("similar", "restored"):
            process.next.similarity = max(process.next.similarity, event.similarity)
            process.next.kept_share = event.value if event.kind == "restored" else None
        elif event.task is not None:
            return self._add_to_task(process, event.task, event)
        return None

    def _add_to_task(self, process: _Process, number: int, event: LogEvent) -> LoggedTask | None:
        if event.kind == "launched":
            self._launch(process, number, event)
        if task := process.running.get(number):
            task.said.setdefault(event.kind, event)
            if event.kind == "released":
                process.running.pop(number).over = True
                process.ended.append(number)
        elif event.kind == "cancelled" and number not in process.ended and process.arrivals:
            process.cancelled_in_queue.add(number)
        return task

    def _launch(self, process: _Process, number: int, event: LogEvent) -> None:
        """An arrival names no task. But tasks are numbered as they arrive, and get their slots in that order."""
        self._drop_from_queue(process, sum(each < number for each in process.cancelled_in_queue))
        for earlier, task in list(process.running.items()):
            if earlier == number or task.said["launched"].slot == event.slot:  # its last lines are missing
                process.running.pop(earlier).over = True
        task, process.next = process.next, LoggedTask(None)
        task.at_s = process.arrivals.popleft() if process.arrivals else event.at_s
        process.running[number] = task
        self._on_task(task)

    def _drop_from_queue(self, process: _Process, count: int) -> None:
        for number in sorted(process.cancelled_in_queue)[:count]:
            process.cancelled_in_queue.remove(number)
            if process.arrivals:
                self._on_task(LoggedTask(process.arrivals.popleft(), over=True))
