"""Runs the probes that a cell needs, each kind of hang-up once in a run, and records them in a folder of their own.

They come after the cell's last record, and its figures never read that folder. So they change nothing that is measured.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from itertools import count
from typing import Any

from msgspec.structs import replace

from slothound import clock
from slothound.control.attempt_plan import AttemptSpec
from slothound.control.probes.pace_clients import LIMIT_S, PROMPT_TOKENS
from slothound.control.probes.steps import HangUpKind, ProbePlanner, ProbeStep
from slothound.errors import CannotMeasure, SlothoundError
from slothound.ledger.evidence.accounts import OutsideAccount, probe_key
from slothound.ledger.evidence.probe import EXPERIMENT, HangUpProbe
from slothound.ledger.ledger import snapshot_of
from slothound.recording.observer import LiveAttempt
from slothound.recording.recorder import Recorder
from slothound.records.reader import PROBES, RUN
from slothound.records.types import Attempt
from slothound.records.writer import RunWriter
from slothound.scenario.loading.sweep import Cell
from slothound.scenario.model import Scenario
from slothound.security.header_values import hidden

BUDGET_S, CELL_BUDGET_S = 120, 300  # after these, one probe, or all those of a cell, begin no other experiment
_OUR_OWN = (
    "generator_lag",
    "worker_lost",
    "interrupted",
)  # after any other problem, a second try would go the same way
_KIND = "kind"  # the setting by which a resumed run finds a probe again
_OF_CELL = {"name", "server", "simulator", "proxy", "grace"}
_OF_WORKLOAD = {"endpoint", "model", "headers", "body"}
Say = Callable[[str], None]
RunExperiment = Callable[[AttemptSpec, Recorder], None]


def probe_hang_ups(recorder: Recorder, scenario: Scenario, run: RunExperiment) -> None:
    """For the attempt that has just ended. Its record names its probes before they begin."""
    attempts = recorder.folder.attempts()
    attempt = attempts[-1]
    if not (attempt.valid and recorder.folder.info.command == "run"):
        return
    outside = recorder.analysis(attempt).snapshot.outside
    wanted = {probe_key(name, stream) for name, account in outside.items() for stream in account.unprobed}
    if not (probes := [each for each in _possible(scenario, outside) if each.name_in_attempt in wanted]):
        return
    with _recording(recorder, attempt) as own:
        numbers = {each.settings[_KIND]: each.cell for each in own.folder.attempts()}
        unused = count(1 + max((number for each in attempts for number in each.probes.values()), default=0))
        numbers = defaultdict(lambda: next(unused), numbers)
        attempt = replace(attempt, probes={each.name_in_attempt: numbers[each.key] for each in probes})
        recorder.writer.add_attempt(attempt)
        _finish(probes, own, attempt, run, recorder.note)


def finish_probes(recorder: Recorder, scenario: Scenario, run: RunExperiment) -> None:
    """Those that the last attempt names, which a run that is resumed may have begun."""
    attempt = recorder.folder.attempts()[-1]
    outside = snapshot_of(recorder.folder.records([attempt])[0]).outside if attempt.probes else {}
    if probes := [each for each in _possible(scenario, outside) if each.name_in_attempt in attempt.probes]:
        with _recording(recorder, attempt) as own:
            _finish(probes, own, attempt, run, recorder.note)


def _finish(probes: "list[_ProbeRun]", recorder: Recorder, cell: Attempt, run: RunExperiment, say: Say) -> None:
    end_at = clock.now() + CELL_BUDGET_S
    for probe in probes:
        probe.finish(recorder, cell, run, say, min(end_at, clock.now() + BUDGET_S))


def _possible(scenario: Scenario, outside: dict[str, OutsideAccount]) -> "list[_ProbeRun]":
    """Streams come first, since they are less likely to leave work behind."""
    names = [name for name in outside if scenario.clients[name].workload.dialect.generates]
    return [_ProbeRun(scenario, name, stream, outside[name].queue_beyond) for stream in (True, False) for name in names]


@contextmanager
def _recording(of_run: Recorder, attempt: Attempt) -> Iterator[Recorder]:
    path, info = of_run.writer.path / PROBES, of_run.folder.info
    try:
        path.mkdir(exist_ok=True)
    except OSError as error:
        raise CannotMeasure(f"Cannot write to {path}: {error.strerror}.") from None
    with closing(RunWriter(path)) as writer:
        recorder = Recorder(writer)
        if (path / RUN).exists():
            recorder.resume()
        else:
            recorder.begin(f"{info.name} probes", "probe", attempt.server, {}, {"sim": info.simulated})
        yield recorder


class _ProbeRun:
    def __init__(self, scenario: Scenario, name: str, stream: bool, queue_beyond: float) -> None:
        self._queue_beyond = queue_beyond
        self._name, self.name_in_attempt = name, probe_key(name, stream)
        client, others = scenario.clients[name], [each for other, each in scenario.clients.items() if other != name]
        beside_own = stream and scenario.user_counts().get(name) != 1
        self._kind = HangUpKind(stream, client.close, beside_own or any(each.streams for each in others))
        workload = client.workload.model_dump(mode="json", include=_OF_WORKLOAD) | {"prompt_tokens": PROMPT_TOKENS}
        self._base: dict[str, Any] = scenario.model_dump(mode="json", include=_OF_CELL) | {"workload": workload}
        self.key = hashlib.sha256(json.dumps([hidden(self._base), self._kind]).encode()).hexdigest()[:12]

    def finish(self, recorder: Recorder, cell: Attempt, run: RunExperiment, say: Say, end_at: float) -> None:
        folder, number = recorder.folder, cell.probes[self.name_in_attempt]
        for steps in count():
            attempts = [each for each in folder.attempts() if each.cell == number]
            probe = HangUpProbe.of(folder.records(attempts))
            planner = ProbePlanner(probe, self._kind, cell.server, self._base["grace"], self._queue_beyond)
            under_load_s = sum((each.stopped_at or each.started_at) - each.started_at for each in attempts)
            failed = any(problem.kind not in _OUR_OWN for each in attempts for problem in each.problems)
            if failed or under_load_s > BUDGET_S or clock.now() > end_at or not (step := planner.next_step()):
                return
            if not steps:
                form = "streamed" if self._kind.stream else "buffered"
                say(f"No slot shows our requests, so a probe now tries {self._name}'s {form} hang-ups on their own")
            try:
                run(self._spec(step, number, len(attempts) + 1), recorder)
            except SlothoundError as error:
                say(f"The probe ended early: {error}")
                return

    def _spec(self, step: ProbeStep, number: int, attempt: int) -> AttemptSpec:
        # A kept connection would hold one of the server's HTTP threads into the next experiment.
        clients = {name: client | {"keep_alive": False} for name, client in step.clients.items()}
        server = self._base["server"] | {"hang_timeout": self._base["server"]["hang_timeout"] + LIMIT_S}
        keys = {"server": server, "clients": clients, "duration": step.duration_s, "probe_hang_ups": False, "traces": 0}
        cell = Cell(number, {_KIND: self.key, EXPERIMENT: step.name}, Scenario.model_validate(self._base | keys))

        def enough(live: LiveAttempt) -> bool:
            end_at = live.attempt.window_end_at or live.attempt.started_at + LIMIT_S
            return clock.now() >= end_at or bool(step.enough and step.enough(live))

        return AttemptSpec(cell, enough=enough, attempt=attempt)
