"""Decides when a server that generates nothing has hung.

It gets `server.hang_timeout`, on top of the time that the waiting requests' own work can explain. A request that waits
all that time is proof enough. Where clients give up sooner, a canary waits in their place: a request for one token.
"""

import math
from contextlib import suppress
from typing import Literal

import gevent

from slothound import clock
from slothound.errors import CannotMeasure
from slothound.recording.observer import LiveAttempt, Observer
from slothound.recording.server_health.availability import AvailabilityCheck
from slothound.recording.server_health.generation_progress import NOTICEABLE_S, GenerationProgress, Standstill
from slothound.records.types import Problem, Request
from slothound.scenario.model import Scenario
from slothound.servers.control_client import NoAnswer
from slothound.servers.field_preflight import small_request
from slothound.servers.poller import PollResult

OVERDUE_S = 3  # more than lies between two polls
_FINAL_WAIT = 1 / 3  # of `hang_timeout`: the least that a canary waits once the load is off
_CANARY_LIMIT_S = 86400
_GATEWAY_TIMEOUTS = (408, 504, 524)


class HangDetector(Observer):
    def __init__(self, scenario: Scenario, server: AvailabilityCheck, progress: GenerationProgress) -> None:
        self._scenario, self.server, self.progress = scenario, server, progress
        self._timeout_s = scenario.server.hang_timeout
        self._canary: gevent.Greenlet[..., None] | None = None
        self._canary_at = math.inf  # when the one that is still unanswered was sent
        self._found: Standstill | None = None
        self._canary_failed = False
        self._stopped_at = math.inf

    def polled(self, result: PollResult) -> None:
        self.server.add_poll_result(result)
        self.progress.add_slots(result.slots, clock.now())

    def tick(self, live: LiveAttempt) -> None:
        live.overdue_s = self._overdue_s(math.inf)

    def problem(self) -> Problem | None:
        """While the load is on."""
        progress, now = self.progress, clock.now()
        quiet_s = progress.unexcused_s(now)
        still = progress.standstill(now) if progress.quiet_s(now) > min(NOTICEABLE_S, self._timeout_s / 2) else None
        if problem := self.server.problem(still.allowed_s if still else 0):
            return problem
        if now - self._canary_at > quiet_s:
            self._cancel_canary()
        if still:
            limit_s, waited_s = self._timeout_s + still.allowed_s, progress.longest_wait_s(now)
            if quiet_s > limit_s and (waited_s > limit_s or now - self._canary_at > limit_s / 2):
                return self._hung(still)
            if quiet_s > limit_s / 2 > waited_s and progress.given_up and self._canary is None:
                self._canary, self._canary_at = gevent.spawn(self._send_canary, progress.given_up), now
        passed_over = progress.passed_over(now, self._timeout_s)
        return passed_over and self._hung(passed_over)

    def _overdue_s(self, sent_before_at: float) -> float:
        """For how long nothing has been generated for a request that waits, once its work no longer explains that."""
        progress, now = self.progress, clock.now()
        waited_s = min(progress.unexcused_s(now), progress.longest_wait_s(now, sent_before_at))
        still = progress.standstill(now) if waited_s > OVERDUE_S else None
        return waited_s if still and waited_s > OVERDUE_S + still.allowed_s else 0

    def overdue(self, sent_before_at: float) -> bool:
        """Whether a request has waited for longer than anything explains, so that cutting it could hide a hang."""
        return bool(
            self._overdue_s(sent_before_at) or self.progress.passed_over(clock.now(), OVERDUE_S, sent_before_at)
        )

    def deadlocked(self) -> bool:
        """Whether requests wait in vain behind readers of ours that hold every slot."""
        progress, now = self.progress, clock.now()
        waited_s = min(progress.quiet_s(now), progress.longest_wait_s(now))
        still = progress.standstill(now) if progress.held and waited_s > self._timeout_s else None
        return still is not None and waited_s > self._timeout_s + still.allowed_s

    def stop(self) -> None:
        self._stopped_at = min(self._stopped_at, clock.now())
        self._cancel_canary()

    @property
    def in_doubt(self) -> bool:
        """Once the load is off: whether it ended in a wait that no token has ended since."""
        return self.progress.quiet_s(self._stopped_at) > NOTICEABLE_S

    def final_problem(self) -> Problem | None:
        """A hang that began too late for `problem` to see."""
        if not (self.in_doubt and (still := self.progress.standstill(clock.now()))):
            return None
        left_s = self._timeout_s + still.allowed_s - self.progress.unexcused_s(clock.now())
        if self._ask(still.example, max(left_s, _FINAL_WAIT * self._timeout_s)) != "none":
            self.progress.generated(clock.now())
            return None
        self._canary_failed = True
        return self._hung(still._replace(seconds=self.progress.quiet_s(clock.now())))

    def fatal_hang(self) -> CannotMeasure | None:
        """A server that is not ours to restart, and is still hung, would only make every cell wait as long."""
        if self._found is None or self.server.manager.server:
            return None
        if not self._canary_failed and self._ask(self._found.example, _FINAL_WAIT * self._timeout_s) != "none":
            return None
        return CannotMeasure(
            f"{self.server.ready.facts.url} has hung: {_description(self._found)}, and with the load off it does not "
            "answer a request for one token. Restart it. If it is only slow, raise server.hang_timeout."
        )

    def _ask(self, like: Request, timeout_s: float) -> Literal["answered", "refused", "none"]:
        ready, workload = self.server.ready, self._scenario.clients[like.client].workload
        without = [*filter(None, [workload.dialect.id_field]), *self.progress.attempt.server.left_out]
        with suppress(NoAnswer), gevent.Timeout(timeout_s, exception=False):
            model = ready.model_of(workload)
            reply = small_request(ready.front, workload, model, without, stream=like.stream, timeout_s=timeout_s)
            return "answered" if reply.status == 200 else "none" if reply.status in _GATEWAY_TIMEOUTS else "refused"
        return "none"

    def _send_canary(self, like: Request) -> None:
        outcome = self._ask(like, _CANARY_LIMIT_S)
        if outcome != "none":
            (self.progress.generated if outcome == "answered" else self.progress.refused)(clock.now())
            self._canary, self._canary_at = None, math.inf

    def _cancel_canary(self) -> None:
        if self._canary is not None:
            self._canary.kill()
        self._canary, self._canary_at = None, math.inf

    def _hung(self, still: Standstill) -> Problem:
        if still.scope == "server" and (silent := self.server.silent()):
            return silent
        self._found = still
        return self.server.hung(_description(still))


def _description(still: Standstill) -> str:
    if still.scope == "server":
        return f"it answers, but has generated nothing for {still.seconds:.0f} s"
    client = still.example.client
    whom = f"a request of {client}" if still.requests == 1 else f"a request of {client} and {still.requests - 1:,} more"
    return f"it answers, but has generated nothing for {still.seconds:.0f} s for {whom}, while it served later ones"
