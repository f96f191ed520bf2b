"""Runs one cell until its gates are settled either way, or until it has had its share of requests."""

import dataclasses
import math
from collections.abc import Sequence
from time import monotonic

import msgspec
import polars as pl

from slothound import clock
from slothound.analysis.attempt import AttemptAnalysis
from slothound.analysis.capacity.boundary import ALLOWANCE
from slothound.analysis.requests.limits import request_limits, steady
from slothound.analysis.requests.misses import ROUND_S, Tested, passes_shown, tested
from slothound.control.attempt_plan import AttemptSpec
from slothound.control.budget import Budget
from slothound.control.controller import Controller
from slothound.recording.observer import LiveAttempt, Observer
from slothound.records.steps import StepPlan
from slothound.records.tables import schema_of
from slothound.records.types import Attempt, Request
from slothound.scenario.loading.sweep import Cell
from slothound.scenario.model import DEFAULT_DURATION_S, Scenario

STOP_S = 2  # before the budget ends, so that the step is whole and counts
_LOOK_S, _LOOK_SHARE = 0.5, 0.02  # between looks: so long, and more once they take that share of our time
_BEHIND_S = 0.6  # how old a worker's news of a request may be
_OPEN_ENDED = 1_000_000  # requests
_FAIL_LIFETIMES = 2  # one bad moment hits every request in flight, and is no breach of a percentile
_GROWTH_LIMITS = 10  # arrivals 10% above what the server takes need so many times a limit to queue up to it

c = pl.col


def run_until_settled(
    controller: Controller,
    cell: Cell,
    repeat: int = 1,
    *,
    plan: StepPlan | None = None,
    most_rounds: float = 1 + ALLOWANCE,
    earlier: Sequence[AttemptAnalysis] = (),
) -> AttemptAnalysis:
    """The cell's own `duration` or `requests` is the most that it takes. `earlier` are its other repeats."""
    scenario = cell.scenario
    if not (steady(scenario) and any(request_limits(scenario).values())):
        return controller.run_cell(AttemptSpec(cell, repeat))
    stopper = _Stopper(scenario, most_rounds, earlier, controller.budget)
    if not (scenario.duration or scenario.requests):
        cell = dataclasses.replace(cell, scenario=scenario.model_copy(update={"requests": _OPEN_ENDED}))
    spec = AttemptSpec(cell, repeat, enough=stopper.enough, step=plan or StepPlan(), observers=(stopper,))
    return controller.run_cell(spec)


def is_over(found: Tested, scenario: Scenario, most_rounds: float) -> bool:
    if any(
        test.side == "fail" and test.settled and (not limit.allowed or _outlasts_a_moment(found))
        for limit, test in found.tests.items()
    ):
        return True
    own_length = bool(scenario.duration or scenario.requests)
    if not all(limit and limit.allowed for limit in request_limits(scenario).values()):
        # Only its whole length can pass such a gate.
        long_enough = found.window_s >= DEFAULT_DURATION_S and found.rounds >= 1
        return not own_length and long_enough and (found.rounds >= most_rounds or _rest_hold(found))
    waits_s = [limit_s for limit in found.tests for limit_s in limit.times.values()]
    open_loop = any(client.arrivals for client in scenario.clients.values())
    if found.rounds < 1 or (open_loop and found.window_s < _GROWTH_LIMITS * max(waits_s, default=0)):
        return False
    return passes_shown(found, scenario, to_stop=True) or (
        found.rounds >= most_rounds and (not own_length or most_rounds == 1)
    )


def _outlasts_a_moment(found: Tested) -> bool:
    return found.window_s >= max(ROUND_S, _FAIL_LIFETIMES * found.lifetime_s)


def _rest_hold(found: Tested) -> bool:
    return all(test.settled or not (test.misses and limit.allowed) for limit, test in found.tests.items())


class _Stopper(Observer):
    def __init__(self, scenario: Scenario, most_rounds: float, earlier: Sequence[AttemptAnalysis], budget: Budget):
        self._scenario, self._most_rounds, self._budget = scenario, most_rounds, budget
        self._earlier, self._earlier_s = [each.records.requests for each in earlier], sum(e.window_s for e in earlier)
        self._ended, self._in_flight = _frame([]), dict[int, Request]()
        self._new: list[Request] = []
        self._look_at = 0.0

    def attempt_started(self, attempt: Attempt) -> None:
        """After a fault the cell is tried again, from nothing."""
        self._ended, self._in_flight, self._new = _frame([]), {}, []

    def requests_under_way(self, requests: Sequence[Request]) -> None:
        self._in_flight |= {request.seed: request for request in requests}

    def requests_ended(self, requests: list[Request]) -> None:
        self._new += requests
        for request in requests:
            self._in_flight.pop(request.seed, None)

    def enough(self, live: LiveAttempt) -> bool:
        """Not while the server may have hung: that must show as a fault, and not as a limit."""
        began_at, now = monotonic(), clock.now()
        window_s = min(now, live.attempt.window_end_at or math.inf) - live.attempt.window_start_at
        if began_at < self._look_at or window_s <= 0 or live.overdue_s:
            return False
        self._ended, self._new = pl.concat([self._ended, _frame(self._new)], rechunk=True), []
        requests = pl.concat([self._ended, self._under_way(now - _BEHIND_S)])
        found = tested(self._scenario, [*self._earlier, requests], self._earlier_s + window_s)
        self._look_at = began_at + max(_LOOK_S, (monotonic() - began_at) / _LOOK_SHARE)
        out_of_time = not self._budget.allows(STOP_S + self._look_at - began_at)
        can_pass_early = all(limit and limit.allowed for limit in request_limits(self._scenario).values())
        return is_over(found, self._scenario, self._most_rounds) or (
            out_of_time and can_pass_early and found.rounds >= 1
        )

    def _under_way(self, at: float) -> pl.DataFrame:
        """As if they were cut at that moment."""
        scheduled = [name for name, client in self._scenario.clients.items() if client.arrivals or client.retrieval]
        start_at = pl.when(c("client").cast(pl.String).is_in(scheduled)).then("due_at").otherwise("sent_at")
        first_s = c("first_token_at") - start_at
        times = dict.fromkeys(("ttft_s", "first_answer_s", "first_shown_s"), first_s)
        return _frame([*self._in_flight.values()]).with_columns(closed_at=pl.lit(at), **times)


def _frame(requests: list[Request]) -> pl.DataFrame:
    return pl.DataFrame(list(map(msgspec.structs.astuple, requests)), schema_of(Request), orient="row")
