"""Keeps a run folder, polls the server, and feeds the live ledger and the observers.

It knows nothing of where requests come from. A source of load hands its records to `AttemptRecorder.add_requests`;
with no source, the polls alone are recorded.
"""

import dataclasses
import platform
import secrets
from collections.abc import Sequence
from importlib.metadata import version
from operator import attrgetter
from time import monotonic
from typing import TYPE_CHECKING, Any

import gevent
from msgspec.structs import replace

from slothound import __version__, clock
from slothound.host import describe_host
from slothound.ledger.ledger import BEHIND_S, Ledger
from slothound.recording.observer import LiveAttempt, Observer
from slothound.recording.poll_schedule import Sampler
from slothound.records import tables
from slothound.records.reader import RunFolder
from slothound.records.types import FORMAT, Attempt, Problem, Request, RunCommand, RunInfo, ServerFacts
from slothound.records.writer import RunWriter
from slothound.servers.poller import PollResult

if TYPE_CHECKING:
    from slothound.analysis.attempt import AttemptAnalysis

TICK_S = 0.25
# What a reader of the folder needs in order to see a pinned slot, or a blocked one.
_reading_state = attrgetter("backpressure", "paused_at", "resumed_at", "first_token_at", "long_gaps")


def run_info(
    name: str, command: RunCommand, server: ServerFacts, scenario: dict[str, Any], options: dict[str, Any]
) -> RunInfo:
    return RunInfo(
        format=FORMAT,
        id=secrets.token_hex(6),
        name=name,
        command=command,
        started_at=clock.now(),
        scenario=scenario,
        seed=scenario.get("seed", 0),
        simulated=options.get("sim") or server.simulated,
        versions={"slothound": __version__, "locust": version("locust"), "python": platform.python_version()},
        host=describe_host(),
        server=server,
        options=options,
    )


class Recorder:
    """One run. Call `begin` or `resume`, make an `AttemptRecorder` for each attempt, then `close`."""

    folder: RunFolder

    def __init__(self, writer: RunWriter, observers: Sequence[Observer] = ()) -> None:
        self.writer, self.observers = writer, observers
        self._analyses: dict[tuple[int, int], AttemptAnalysis] = {}

    def note(self, text: str) -> None:
        for observer in self.observers:
            observer.note(text)

    def begin(
        self, name: str, command: RunCommand, server: ServerFacts, scenario: dict[str, Any], options: dict[str, Any]
    ) -> None:
        """Writes run.json. `scenario` has the run's `seed`, and `options` what `resume` needs. Both may be empty."""
        self.writer.begin(run_info(name, command, server, scenario, options))
        self._open()

    def resume(self) -> None:
        self.writer.resume()
        self._open()

    def _open(self) -> None:
        self.folder = RunFolder(self.writer.path)
        for observer in self.observers:
            observer.run_started(self.folder)

    def analyse_last(self) -> "AttemptAnalysis":
        """Once an attempt's end is written: analyses it as the folder has it, and tells the observers."""
        self.writer.check()
        analysis = self.analysis(self.folder.attempts()[-1])
        for observer in self.observers:
            observer.attempt_ended(analysis)
        return analysis

    def analysis(self, attempt: Attempt) -> "AttemptAnalysis":
        """In a thread, so that the workers go on hearing from us however long it takes."""
        import slothound.analysis.attempt  # noqa: F401  # so that it is not the thread that loads polars

        found: list[AttemptAnalysis] = gevent.get_hub().threadpool.apply(self.analyses, ([attempt],))
        return found[0]

    def analyses(self, attempts: list[Attempt]) -> "list[AttemptAnalysis]":
        """Each is analysed once, unless its line in attempts.jsonl has changed since."""
        from slothound.analysis.attempt import analyse_all

        known = self._analyses
        if new := [each for each in attempts if each.key not in known or known[each.key].attempt != each]:
            known |= {each.attempt.key: each for each in analyse_all(self.folder.records(new))}
        return [known[each.key] for each in attempts]

    def close(self) -> None:
        for observer in self.observers:
            observer.close()


class AttemptRecorder:
    """One attempt. Call `start`, `tick` a few times a second, `stop`, and then `write_end`."""

    def __init__(self, recorder: Recorder, attempt: Attempt, sampler: Sampler, *observers: Observer) -> None:
        """`observers` follow this attempt alone, and are called before those of the run."""
        self._writer, self._observers = recorder.writer, (*observers, *recorder.observers)
        self.live = LiveAttempt(replace(attempt, offsets=self._writer.offsets()))
        self.sampler = dataclasses.replace(sampler, key=attempt.key, on_result=self.add_poll_result)
        self._ledger = Ledger(attempt) if any(observer.wants_ledger for observer in self._observers) else None
        self._in_flight: dict[int, Request] = {}  # by request id
        self._ticked_at = 0.0
        self._stopped_at: float | None = None
        self._writer.add_attempt(self.live.attempt)
        self._writer.check()

    def start(self) -> None:
        self.sampler.start()
        for observer in self._observers:
            observer.attempt_started(self.live.attempt)

    def add_requests(self, ended: list[Request], in_flight: Sequence[Request] = ()) -> None:
        """`in_flight` are those that have begun, or have got further, since the last call."""
        self._writer.add(ended)
        self._writer.add([each for each in in_flight if self._has_changed(each)], tables.IN_FLIGHT)
        self._in_flight |= {request.seed: request for request in in_flight}
        for request in ended:
            self._in_flight.pop(request.seed, None)
        self.live.outcomes.update(request.outcome for request in ended)
        self.live.in_flight = len(self._in_flight)
        if self._ledger:
            for request in (*in_flight, *ended):
                self._ledger.add(request)
        for observer in self._observers:
            observer.requests_under_way(in_flight)
            observer.requests_ended(ended)

    def _has_changed(self, request: Request) -> bool:
        before = self._in_flight.get(request.seed)
        return before is None or _reading_state(request) != _reading_state(before)

    def add_poll_result(self, result: PollResult) -> None:
        self._writer.add([result.poll])
        self._writer.add(result.slots)
        self.live.last_poll = result
        if self._ledger:
            self._ledger.add(result.poll)
            for slot in result.slots:
                self._ledger.add(slot)
        for observer in self._observers:
            observer.polled(result)

    def tick(self) -> None:
        """Raises if the folder can no longer be written."""
        self._writer.check()
        if monotonic() - self._ticked_at >= TICK_S:
            self._ticked_at = monotonic()
            if self._ledger:
                self._advance(self._ledger)
            for observer in self._observers:
                observer.tick(self.live)

    def _advance(self, ledger: Ledger) -> None:
        folded_at = ledger.last_poll_at
        ledger.advance(clock.now() - BEHIND_S)
        if ledger.last_poll_at != folded_at:
            self.live.snapshot = ledger.snapshot()
            ledger.take()

    def stop(self) -> float:
        """Ends the regular polls, and returns when it was first called. Records that come later are still taken."""
        if self._stopped_at is None:
            self._stopped_at = clock.now()
            for observer in self._observers:
                observer.load_stopping()
        self.sampler.stop()
        return self._stopped_at

    def write_end(self, window_end_at: float | None, problems: Sequence[Problem] = ()) -> None:
        """It may be written again, when more is known."""
        ended = replace(self.live.attempt, window_end_at=window_end_at, stopped_at=self._stopped_at)
        self._writer.add_attempt(replace(ended, problems=list(problems)))
