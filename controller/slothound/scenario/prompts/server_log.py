"""The requests in llama-server's own log, as the entries of a workload."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from itertools import count
from typing import NamedTuple

from slothound.scenario.prompts.held_prompts import HeldPrompts, spans_of
from slothound.scenario.prompts.log_lines import LogEvent, LogParser
from slothound.scenario.prompts.logged_tasks import LoggedTask, LoggedTasks
from slothound.scenario.prompts.prompt_file import PromptEntry
from slothound.scenario.prompts.record_shapes import FAILED

UNSIZED = "Left out, as they were cancelled and the log does not give their lengths (with -lv 4 it does)"
UNFINISHED = "Left out, as they never got a slot or their end is not in the log"


class LoggedRequest(NamedTuple):
    at_s: float | None
    entry: PromptEntry | str  # or why there is none


def logged_requests(lines: Iterable[str]) -> Iterator[LoggedRequest]:
    arrived: deque[LoggedTask] = deque()
    tasks, texts = LoggedTasks(arrived.append), count()
    held: defaultdict[str, HeldPrompts] = defaultdict(HeldPrompts)  # by process
    entries: dict[int, PromptEntry | str] = {}  # by the `id` of a task in `arrived`

    def entry_of(task: LoggedTask, released: LogEvent) -> PromptEntry | str:
        if task.failed or not (lengths := task.lengths()):
            return FAILED if task.failed else UNSIZED
        parts = held[released.process].add(released.slot, *lengths, task.kept_share, next(texts))
        return PromptEntry([], lengths.output, None, prompt_tokens=lengths.prompt, spans=spans_of(parts))

    def oldest() -> LoggedRequest:
        task = arrived.popleft()
        return LoggedRequest(task.at_s, entries.pop(id(task), UNFINISHED))

    for event in filter(None, map(LogParser().feed, lines)):
        if (task := tasks.add(event)) and event.kind == "released":
            entries[id(task)] = entry_of(task, event)
        elif event.kind == "started":
            held.pop(event.process, None)
        while arrived and arrived[0].over:
            yield oldest()
    while arrived:
        yield oldest()
