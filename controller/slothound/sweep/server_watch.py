"""Tells a server that has crashed, restarted or hung from one that is only slow or overloaded.

No single sign is enough. A full listen queue refuses connections on macOS, and a slot may take a task that is older
than its last one, so each of those needs a second sign before the server is blamed.
"""

import math
from collections import Counter
from collections.abc import Iterable
from time import monotonic

import gevent

from slothound.results.records import HANG_UPS, Problem, Request
from slothound.server.monitor import Look
from slothound.server.stage import Site, Stage

_REFUSED = "Connection refused"
_TOGETHER_S = 5  # two signs within this time have one cause
_HEALTH_S = 3
_RETRY_S = 0.25
_MAX_ERRORS = 100


class ServerWatch:
    def __init__(self, stage: Stage, site: Site, hang_timeout_s: float, *, sampled: bool) -> None:
        self.site = site
        self.heard_at = monotonic()  # it last sent a client or the sampler anything, or answered /health
        self._stage, self._limit_s, self._sampled = stage, hang_timeout_s, sampled
        self._refused_at = self._broken_at = self._renumbered_at = self._checked_at = -math.inf
        self._newest_task = -1
        self._forgot_tasks = False
        self._errors: Counter[str] = Counter()
        self._answered = False
        self._look_failed = False

    def add_requests(self, ended: Iterable[Request]) -> None:
        now = monotonic()
        for request in ended:
            if request.status and not (request.paced or request.outcome in (*HANG_UPS, "cut")):
                self.heard_at = now
            if request.outcome == "truncated":
                self._broken_at = now
            if request.outcome == "connect_error" and _REFUSED in (request.error or ""):
                self._refused_at = now
            if request.outcome not in ("server_error", "connect_error"):
                self._answered |= request.outcome not in ("cut", "dropped") or bool(request.frames)
            elif (error := request.error or request.outcome) in self._errors or len(self._errors) < _MAX_ERRORS:
                self._errors[error] += 1

    def add_look(self, look: Look) -> None:
        self._look_failed = bool(look.poll.error)
        if self._sampled and not look.silent:
            self.heard_at = monotonic()
        if _REFUSED in (look.poll.error or ""):
            self._refused_at = monotonic()
        if look.slots:
            newest = max(-1 if slot.task is None else slot.task for slot in look.slots)
            if newest < self._newest_task:
                self._renumbered_at, self._forgot_tasks = monotonic(), self._forgot_tasks or newest < 0
            self._newest_task = newest

    @property
    def in_doubt(self) -> bool:
        """Whether only `aftermath` can clear the server."""
        return self._look_failed if self._sampled else not self._answered

    @property
    def launched(self) -> bool:
        return self._stage.server is not None

    def problem(self, allowed_s: float = 0) -> Problem | None:
        """While the load is on. For `allowed_s`, the work in hand may keep it from answering anything."""
        if down := self._down():
            return Problem("server_down", self._with_log(down))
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
        return Problem("server_hung", self._with_log(f"the server hung: {how}"))

    def outwait(self) -> Problem | None:
        """Once the load is off: gives a server whose polls have failed what is left of its time, and no more."""
        while self._look_failed and not self._healthy():
            if problem := self.problem():
                return problem
            gevent.sleep(_RETRY_S)
        return None

    def aftermath(self) -> Problem | None:
        """Once the load is off: a hang that began too late for `problem` to see."""
        if down := self._down():
            return Problem("server_down", self._with_log(down))
        return self.silent() if self.in_doubt else None

    def no_answers(self) -> Problem | None:
        if self._errors and not self._answered:
            return Problem("no_answers", f"every request failed, most with: {self._errors.most_common(1)[0][0]}")
        return None

    def _down(self) -> str | None:
        if dead := self._stage.dead():
            return f"{dead} during the cell"
        if self._refused_at > self._checked_at:
            self._checked_at = monotonic()
            if not self._healthy():
                return "the server went down during the cell: it refused connections"
        if _together(self._refused_at, self._broken_at):
            return "the server restarted during the cell: it cut its streams and refused connections"
        if self._forgot_tasks or any(_together(self._renumbered_at, at) for at in (self._refused_at, self._broken_at)):
            return "the server restarted during the cell: its task numbers began again"
        return None

    def _healthy(self) -> bool:
        return self.site.healthy(min(_HEALTH_S, self._limit_s))

    def _with_log(self, message: str) -> str:
        return f"{message}.{tail}" if (tail := self._stage.log_tail()) else message


def _together(one_at: float, other_at: float) -> bool:
    return math.isfinite(one_at) and abs(one_at - other_at) < _TOGETHER_S
