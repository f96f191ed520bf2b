"""Which experiment a probe runs next. It stops as soon as its records hold a verdict."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from slothound.control.probes import pace_clients
from slothound.control.probes.pace_clients import ASSUMED_CONTEXT, LIMIT_S, PROMPT_TOKENS, lasting_tokens, streams
from slothound.ledger.evidence import gauge, pace
from slothound.ledger.evidence.probe import (
    CANARY,
    CROWD,
    HANG_UP,
    LONG_ANSWER,
    NEIGHBOUR,
    QUEUED,
    REFERENCE,
    HangUpProbe,
)
from slothound.ledger.evidence.reading import POLL_S, SPEED_MARGIN
from slothound.recording.observer import LiveAttempt
from slothound.records.types import ServerFacts

_MOST_FILLED = 16  # slots
_CROWDS = (3, 10)  # sent at once, until some have to wait
_GAUGE_HANG_UPS = 3
_ASSUMED_TOKEN_S = 0.01
_SLACK_S, _QUEUED_S = 0.3, 0.5


class HangUpKind(NamedTuple):
    stream: bool
    close: str
    busy: bool  # another client streams meanwhile, which keeps some servers from noticing


class ProbeStep(NamedTuple):
    name: str
    clients: dict[str, dict[str, Any]]
    duration_s: float | None = None  # None: until every client is done
    enough: Callable[[LiveAttempt], bool] | None = None


class ProbePlanner(NamedTuple):
    probe: HangUpProbe
    kind: HangUpKind
    facts: ServerFacts
    grace_s: float
    queue_beyond: float  # with fewer slots than this, the cell's hang-ups may have been queued

    def next_step(self) -> ProbeStep | None:
        probe = self.probe
        if probe.verdict:
            return None if probe.verdict.held or self.queue_beyond <= probe.room else self._queue_step()
        if not (alone_s := probe.alone_s):
            return None if probe.experiments else ProbeStep(REFERENCE, pace_clients.reference(_ASSUMED_TOKEN_S))
        if self.facts.has_metrics and not probe.named(LONG_ANSWER):
            return self._long_answer(SPEED_MARGIN * POLL_S / alone_s)
        last, rounds = probe.experiments[-1], probe.rounds
        longest = max((each.asked_tokens for each in last.requests_of(HANG_UP)), default=1)
        if last.name == "pace" and pace.may_run_on(probe.pace_round(last, both_controls=False), last.polls):
            return self._long_answer(longest)  # it ends after they do
        since = [each.name for each in probe.experiments[probe.experiments.index(rounds[-1]) :]] if rounds else []
        if since[:1] == ["pace"] and CROWD not in since:
            return ProbeStep(*self._crowd(pace.HANG_UPS + 1) if REFERENCE in since else self._reference(alone_s))
        if probe.stops and LONG_ANSWER not in since:
            return self._long_answer(max(reach for *_, reach in probe.stops))
        return self._round_or_crowd() if len(rounds) < pace.MOST_ROUNDS else None

    def _queue_step(self) -> ProbeStep | None:
        probe, slots = self.probe.in_queue, self.probe.slots
        if probe.verdict or len(probe.rounds) >= pace.MOST_ROUNDS:
            return None
        if not slots:
            return None if len(probe.crowd) >= _CROWDS[-1] else ProbeStep(*self._crowd(_CROWDS[-1]))
        if slots > _MOST_FILLED:
            return None
        if probe.stops and probe.experiments[-1].name == QUEUED:
            return self._long_answer(max(reach for *_, reach in probe.stops))
        return self._canary_round(slots, queued=True) if len(probe.crowd) >= slots else ProbeStep(*self._crowd(slots))

    def _round_or_crowd(self) -> ProbeStep | None:
        probe, crowd = self.probe, len(self.probe.crowd)
        unread = len(probe.named("gauge")) - len(list(probe.readings("gauge")))
        if probe.gauge_follows and unread < 2:
            return self._gauge_round() if crowd else ProbeStep(*self._crowd(_GAUGE_HANG_UPS + 1))
        slots = probe.slots if (probe.slots or 0) <= _MOST_FILLED else None
        if slots and not probe.named("pace") and len(probe.named("canary")) - len(list(probe.readings("canary"))) < 2:
            return self._canary_round(slots) if crowd >= slots else ProbeStep(*self._crowd(slots))
        largest = max((len(each.requests) for each in probe.named(CROWD)), default=0)
        if not probe.slots and (larger := [users for users in _CROWDS if users > largest]):
            return ProbeStep(*self._crowd(larger[0]))
        return self._pace_round() if crowd == pace.HANG_UPS + 1 else ProbeStep(*self._crowd(pace.HANG_UPS + 1))

    def _reference(self, alone_s: float) -> tuple[str, dict[str, dict[str, Any]]]:
        return REFERENCE, pace_clients.reference(alone_s)

    def _crowd(self, users: int) -> tuple[str, dict[str, dict[str, Any]]]:
        return CROWD, pace_clients.crowd(self.probe.alone_s or _ASSUMED_TOKEN_S, users)

    def _fitted(self, tokens: float) -> int:
        return max(1, min(math.ceil(tokens), (self.facts.slot_context or ASSUMED_CONTEXT) - 2 * PROMPT_TOKENS))

    def _long_answer(self, tokens: float) -> ProbeStep:
        return ProbeStep(LONG_ANSWER, {LONG_ANSWER: streams(self._fitted(tokens))})

    def _startup_s(self, users: int) -> float:
        """By when so many requests, sent together, are all being answered."""
        return 1 + SPEED_MARGIN * users * self.probe.first_token_s

    def _hang_ups(self, users: int, close_s: float, neighbours: int) -> dict[str, dict[str, Any]]:
        probe, kind = self.probe, self.kind
        tokens = self._fitted(lasting_tokens(close_s + self.grace_s + _SLACK_S, probe.crowd_s, probe.first_token_s))
        keys = {"kind": "buffered", "stream": kind.stream, "close": kind.close, "timeouts": {"total": close_s}}
        staying = {NEIGHBOUR: streams(self._fitted(2 * tokens))} if neighbours else {}
        return {HANG_UP: streams(tokens, users=users, **keys), **staying}

    def _shares(self, slots: int) -> tuple[int, int]:
        """How many of so many slots hang up, and how many stay."""
        neighbours = int(self.kind.busy and slots > 1)
        return slots - neighbours, neighbours

    def _gauge_round(self) -> ProbeStep:
        users, neighbours = self._shares(min(self.probe.slots or _MOST_FILLED, _GAUGE_HANG_UPS + 1))
        close_s = max(self._startup_s(users), POLL_S)

        def stopped(live: LiveAttempt) -> bool:
            poll = live.last_poll and live.last_poll.poll
            return bool(
                poll
                and poll.sent_at > live.attempt.started_at + close_s + _SLACK_S / 3
                and not poll.error
                and gauge.counted(poll) <= neighbours
            )

        return ProbeStep("gauge", self._hang_ups(users, close_s, neighbours), close_s + self.grace_s + POLL_S, stopped)

    def _canary_round(self, slots: int, *, queued: bool = False) -> ProbeStep:
        """The canaries come while the server is full, and wait. So they also outlast whatever leaks.

        With `queued`, as many again hang up ahead of them in the queue, and would take the slots that come free.
        """
        users, neighbours = self._shares(slots)
        full_s = self._startup_s(slots)
        start_s = full_s + (_QUEUED_S + _SLACK_S) * queued
        close_s = start_s + max(1, 4 * self.probe.first_token_s)
        retries = {"max": LIMIT_S, "backoff": 0.5, "multiplier": 1}  # for a server that refuses when it is full
        canaries = self._crowd(users)[1][CROWD] | {"start_after": start_s, "retries": retries}
        clients = self._hang_ups(users, close_s, neighbours) | {CANARY: canaries}
        if queued:
            clients[QUEUED] = clients[HANG_UP] | {"start_after": full_s, "timeouts": {"total": _QUEUED_S}}
        name = QUEUED if queued else "canary"
        return ProbeStep(name, clients, LIMIT_S / 2, lambda live: live.outcomes["completed"] >= users)

    def _pace_round(self) -> ProbeStep:
        close_s = self._startup_s(pace.HANG_UPS)
        start_s = close_s + self.grace_s + _SLACK_S
        references = pace_clients.reference(self.probe.alone_s or _ASSUMED_TOKEN_S, start_after=start_s)
        clients = self._hang_ups(pace.HANG_UPS, close_s, self.kind.busy) | references
        if self.kind.busy:  # the reference takes its place, and so is as alone as in the controls
            clients[NEIGHBOUR] |= {"kind": "abandoning", "after": start_s - _SLACK_S}
        return ProbeStep("pace", clients, LIMIT_S / 2, lambda live: live.outcomes["completed"] >= pace.REFERENCES)
