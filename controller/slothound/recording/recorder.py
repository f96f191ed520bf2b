"""Keeps a run folder, polls the server, and feeds the live ledger and the observers.

It knows nothing of where requests come from. A source of load hands its records to `AttemptRecorder.add_requests`;
with no source, the polls alone are recorded.
"""

import platform
import secrets
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from operator import attrgetter
from time import monotonic
from typing import TYPE_CHECKING, Any

import gevent
from msgspec.structs import replace

from slothound import __version__, clock
from slothound.host import describe_host
from slothound.recording.live import LiveAttempt
from slothound.recording.observer import Observer
from slothound.recording.sampler import Sampler, SamplerOptions
from slothound.records import tables
from slothound.records.reader import RunFolder, trace_name
from slothound.records.types import (
    FORMAT,
    Attempt,
    GapCount,
    Health,
    Problem,
    Request,
    RunCommand,
    RunInfo,
    ServerFacts,
)
from slothound.records.writer import RunWriter
from slothound.servers.poller import Poller, PollResult

if TYPE_CHECKING:
    from slothound.analysis.attempt import AttemptAnalysis

TICK_S = 0.25
# What a reader of the folder needs in order to see a pinned slot.
_reading_state = attrgetter("backpressure", "paused_at", "resumed_at", "first_token_at")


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
        self,
        name: str,
        command: RunCommand,
        server: ServerFacts,
        scenario: dict[str, Any] | None = None,
        options: dict[str, Any] | None = None,
    ) -> None:
        """Writes run.json. `scenario` has the run's `seed`, and `options` are what `resume` needs."""
        scenario, options = scenario or {}, options or {}
        info = RunInfo(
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
        self.writer.begin(info)
        self._open()

    def resume(self) -> None:
        self.writer.reopen()
        self.writer.end_open_attempts(RunFolder(self.writer.path))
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

    def __init__(
        self,
        recorder: Recorder,
        attempt: Attempt,
        poller: Poller,
        options: SamplerOptions,
        observers: Sequence[Observer] = (),
    ) -> None:
        """`observers` follow this attempt alone, and are called before those of the run."""
        self._writer, self._observers = recorder.writer, (*observers, *recorder.observers)
        self.attempt = replace(attempt, offsets=self._writer.offsets())
        self.live = LiveAttempt(self.attempt, with_ledger=any(observer.wants_ledger for observer in self._observers))
        self.sampler = Sampler(poller, options, attempt.key, self.add_poll_result)
        self._in_flight: dict[int, Request] = {}  # by request id
        self._ticked_at = 0.0
        self._stopped_at: float | None = None
        self._writer.add_attempt(self.attempt)
        self._writer.check()

    def start(self) -> None:
        self.sampler.start()
        for observer in self._observers:
            observer.attempt_started(self.attempt)

    def add_requests(self, ended: list[Request], in_flight: Sequence[Request] = ()) -> None:
        """`in_flight` are those that have begun, or have got further, since the last call."""
        self._writer.add(ended)
        self._writer.add([each for each in in_flight if self._has_changed(each)], tables.IN_FLIGHT)
        self._in_flight |= {request.seed: request for request in in_flight}
        for request in ended:
            self._in_flight.pop(request.seed, None)
        self.live.add_requests(ended, in_flight)
        self.live.in_flight = len(self._in_flight)
        for observer in self._observers:
            observer.requests_ended(ended)

    def _has_changed(self, request: Request) -> bool:
        before = self._in_flight.get(request.seed)
        return before is None or _reading_state(request) != _reading_state(before)

    def add_details(self, health: Sequence[Health], gaps: Sequence[GapCount], traces: Mapping[int, str]) -> None:
        """What only the run folder takes. `traces` are by request id."""
        self._writer.add(health)
        self._writer.add(gaps)
        for request_id, text in traces.items():
            self._writer.add_trace(trace_name(*self.attempt.key, request_id), text)

    def add_poll_result(self, result: PollResult) -> None:
        self._writer.add([result.poll])
        self._writer.add(result.slots)
        self.live.add_poll_result(result)
        for observer in self._observers:
            observer.polled(result)

    def tick(self) -> None:
        """Raises if the folder can no longer be written."""
        self._writer.check()
        if monotonic() - self._ticked_at >= TICK_S:
            self._ticked_at = monotonic()
            self.live.catch_up()
            for observer in self._observers:
                observer.tick(self.live)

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
        self.attempt = replace(
            self.attempt, window_end_at=window_end_at, stopped_at=self._stopped_at, problems=list(problems)
        )
        self._writer.add_attempt(self.attempt)
