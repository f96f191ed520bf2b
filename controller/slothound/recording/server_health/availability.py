"""Tells a server that has crashed, restarted or fallen silent from one that is only slow or overloaded."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from time import monotonic

import gevent

from slothound import clock
from slothound.ledger.restarts import RestartDetector
from slothound.records.types import CLOSED_BY_US, Problem, ProblemKind, Request
from slothound.scenario.model import Scenario
from slothound.servers.manager import ReadyServer, ServerManager
from slothound.servers.poller import PollResult

_REFUSED = "Connection refused"
_HEALTH_S = 3
_RETRY_S = 0.25
_MAX_ERRORS = 100


class AvailabilityCheck:
    def __init__(self, manager: ServerManager, ready: ReadyServer, scenario: Scenario) -> None:
        self.manager, self.ready = manager, ready
        self.heard_at = monotonic()  # it last sent a client or the sampler anything, or answered /health
        self._limit_s = scenario.server.hang_timeout
        self._sampled = scenario.slots == "sample" and ready.poller.sees_server
        self._restarts = RestartDetector(ready.facts)
        self._refused = False  # a connection, since /health was last asked about that
        self._errors: Counter[str] = Counter()
        self._answered = self._begun = False  # a request did not fail; one was cut in the middle of its answer
        self._fails_midway = self._poll_failed = False

    def add_requests(self, started: Iterable[Request], ended: Sequence[Request]) -> None:
        self._restarts.add_requests(started, ended)
        for request in ended:
            if request.status and not (request.paced or request.outcome in CLOSED_BY_US):
                self.heard_at = monotonic()
            if request.outcome == "connect_error" and _REFUSED in (request.error or ""):
                self._refused, self._restarts.refused_at = True, request.closed_at or clock.now()
            self._count(request)

    def _count(self, request: Request) -> None:
        empty = request.outcome == "truncated" and not request.frames and request.status == 200
        if empty or request.outcome in ("server_error", "connect_error"):
            self._fails_midway |= bool(request.frames)
            if (error := request.error or request.outcome) in self._errors or len(self._errors) < _MAX_ERRORS:
                self._errors[error] += 1
        elif request.outcome in ("cut", "dropped"):
            self._begun |= bool(request.frames)
        else:
            self._answered = True

    def add_poll_result(self, result: PollResult) -> None:
        self._poll_failed = bool(result.poll.error)
        if self._sampled and not result.silent:
            self.heard_at = monotonic()
        if _REFUSED in (result.poll.error or ""):
            self._refused, self._restarts.refused_at = True, result.poll.answered_at
        self._restarts.add_slots(result.slots)

    @property
    def in_doubt(self) -> bool:
        """Whether only `final_problem` can clear the server."""
        return self._poll_failed if self._sampled else not (self._answered or self._begun)

    def problem(self, allowed_s: float = 0) -> Problem | None:
        """While the load is on. For `allowed_s`, the work in hand may keep it from answering anything."""
        if down := self._down(clock.now()):
            return down
        return self.silent() if monotonic() - self.heard_at > self._limit_s + allowed_s else None

    def silent(self) -> Problem | None:
        """/slots waits for a whole batch of a prefill, so it takes /health to show that nothing answers."""
        heard_at = self.heard_at
        if self._healthy():
            self.heard_at = monotonic()
        if self.heard_at > heard_at:
            return None
        return self.hung(f"it answered neither /health nor a client for {monotonic() - heard_at:.0f} s")

    def hung(self, how: str) -> Problem:
        return self._with_log("server_hung", f"the server hung: {how}")

    def wait_for_recovery(self) -> Problem | None:
        """Once the load is off: gives a server whose polls have failed what is left of its time, and no more."""
        while self._poll_failed and not self._healthy():
            if problem := self.problem():
                return problem
            gevent.sleep(_RETRY_S)
        return None

    def final_problem(self) -> Problem | None:
        """Once the load is off: a hang that began too late for `problem` to see."""
        return self._down(math.inf) or (self.silent() if self.in_doubt else None)

    def no_answers(self) -> Problem | None:
        if self._errors and not (self._answered or (self._begun and not self._fails_midway)):
            return Problem("no_answers", f"every request failed, most with: {self._errors.most_common(1)[0][0]}")
        return None

    def _down(self, now: float) -> Problem | None:
        if dead := self.manager.child_exit_text():
            return self._with_log("server_down", f"{dead} during the cell")
        if self._refused:
            self._refused = False
            if not self._healthy():
                return self._with_log("server_down", "the server went down during the cell: it refused connections")
        evidence = self._restarts.evidence(now)
        return self._with_log("server_down", f"the server restarted during the cell: {evidence}") if evidence else None

    def _healthy(self) -> bool:
        return self.ready.healthy(min(_HEALTH_S, self._limit_s))

    def _with_log(self, kind: ProblemKind, message: str) -> Problem:
        return Problem(kind, f"{message}.{tail}" if (tail := self.manager.log_tail()) else message)
