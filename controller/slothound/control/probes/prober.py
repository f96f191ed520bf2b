"""Runs the probes that a cell needs, each kind of hang-up once in a run, and records them in a folder of their own.

They come after the cell's last record, and its figures never read that folder. So they change nothing that is measured.
"""

import hashlib
import json
import math
from collections.abc import Callable
from contextlib import closing
from typing import Any

from msgspec.structs import replace

from slothound import clock
from slothound.control.attempt_plan import AttemptSpec
from slothound.control.probes.pace_clients import LIMIT_S
from slothound.control.probes.steps import PROMPT_TOKENS, HangUpKind, ProbePlanner, ProbeStep
from slothound.errors import CannotMeasure, SlothoundError
from slothound.ledger.evidence.accounts import probe_key
from slothound.ledger.evidence.probe import EXPERIMENT, HangUpProbe
from slothound.recording.observer import LiveAttempt
from slothound.recording.recorder import Recorder
from slothound.records.reader import PROBES, RUN
from slothound.records.types import Attempt
from slothound.records.writer import RunWriter
from slothound.scenario.loading.sweep import Cell
from slothound.scenario.model import Scenario
from slothound.security.header_values import hidden

BUDGET_S = 120  # after this, a probe begins no other experiment
_MOST_INVALID = 3
_KIND = "kind"  # the setting by which a resumed run finds a probe again
_OF_CELL = {"name", "server", "simulator", "proxy", "grace"}
_OF_WORKLOAD = {"endpoint", "model", "headers", "body"}


def probe_hang_ups(recorder: Recorder, scenario: Scenario, run: Callable[[AttemptSpec, Recorder], None]) -> None:
    """For the attempt that has just ended. `run` executes one experiment."""
    attempt = recorder.folder.attempts()[-1]
    if not (attempt.valid and attempt.server.slots_off and recorder.folder.info.command == "run"):
        return
    outside = recorder.analysis(attempt).snapshot.outside
    wanted = [(name, stream) for name, account in outside.items() for stream in account.unprobed]
    if not (wanted := [each for each in wanted if scenario.clients[each[0]].workload.dialect.generates]):
        return
    try:
        (path := recorder.writer.path / PROBES).mkdir(exist_ok=True)
    except OSError as error:
        raise CannotMeasure(f"Cannot write to {recorder.writer.path}: {error.strerror}.") from None
    with closing(RunWriter(path)) as writer:
        own = Recorder(writer)
        if (path / RUN).exists():
            own.resume()
        else:
            own.begin(scenario.name, "probe", attempt.server, {}, {"sim": recorder.folder.info.simulated})
        for name, stream in sorted(wanted, key=lambda each: not each[1]):  # what is likelier to leak comes last
            probe = _ProbeRun(own, scenario, name, stream)
            attempt = replace(attempt, probes=attempt.probes | {probe_key(name, stream): probe.number})
            recorder.writer.add_attempt(attempt)
            probe.finish(attempt, run, recorder.note)


class _ProbeRun:
    def __init__(self, recorder: Recorder, scenario: Scenario, name: str, stream: bool) -> None:
        self._recorder, self._name = recorder, name
        client, others = scenario.clients[name], [each for other, each in scenario.clients.items() if other != name]
        beside_own = stream and scenario.user_counts().get(name) != 1
        self._kind = HangUpKind(stream, client.close, beside_own or any(each.streams for each in others))
        workload = client.workload.model_dump(mode="json", include=_OF_WORKLOAD) | {"prompt_tokens": PROMPT_TOKENS}
        self._base: dict[str, Any] = scenario.model_dump(mode="json", include=_OF_CELL) | {"workload": workload}
        self._key = hashlib.sha256(json.dumps([hidden(self._base), self._kind]).encode()).hexdigest()[:12]
        numbers = {each.settings[_KIND]: each.cell for each in recorder.folder.attempts()}
        self.number = numbers.get(self._key, len(numbers) + 1)

    def finish(self, cell: Attempt, run: Callable[[AttemptSpec, Recorder], None], say: Callable[[str], None]) -> None:
        folder, said = self._recorder.folder, False
        while True:
            attempts = [each for each in folder.attempts() if each.cell == self.number]
            planner = ProbePlanner(HangUpProbe(folder.records(attempts)), self._kind, cell.server, self._base["grace"])
            spent_s = sum((each.stopped_at or each.started_at) - each.started_at for each in attempts)
            invalid = sum(not each.valid for each in attempts)
            if spent_s > BUDGET_S or invalid >= _MOST_INVALID or not (step := planner.next_step()):
                return
            if not said:
                form = "streamed" if self._kind.stream else "buffered"
                say(f"The server shows no slots, so a probe now tries {self._name}'s {form} hang-ups on their own")
                said = True
            try:
                run(self._spec(step, len(attempts) + 1), self._recorder)
            except SlothoundError as error:
                say(f"The probe ended early: {error}")
                return

    def _spec(self, step: ProbeStep, number: int) -> AttemptSpec:
        # A kept connection would hold one of the server's HTTP threads into the next experiment.
        clients = {name: client | {"keep_alive": False} for name, client in step.clients.items()}
        server = self._base["server"] | {"hang_timeout": self._base["server"]["hang_timeout"] + LIMIT_S}
        keys = {"server": server, "clients": clients, "duration": step.duration_s, "probe_hang_ups": False, "traces": 0}
        cell = Cell(self.number, {_KIND: self._key, EXPERIMENT: step.name}, Scenario.model_validate(self._base | keys))

        def enough(live: LiveAttempt) -> bool:
            return clock.now() >= (live.attempt.window_end_at or math.inf) or bool(step.enough and step.enough(live))

        return AttemptSpec(cell, enough=enough, attempt=number)
