"""Runs one cell until its gates are settled either way, or until it has had its share of requests."""

import dataclasses
import math
from collections.abc import Sequence
from time import monotonic, process_time

import msgspec
import polars as pl

from slothound import clock
from slothound.analysis.attempt import AttemptAnalysis
from slothound.analysis.capacity.boundary import ALLOWANCE
from slothound.analysis.capacity.stopping import has_verdict, is_over
from slothound.analysis.requests.limits import request_limits
from slothound.analysis.requests.misses import tested
from slothound.control.attempt_plan import AttemptSpec
from slothound.control.budget import Budget
from slothound.control.controller import Controller
from slothound.recording.observer import LiveAttempt, Observer
from slothound.records.steps import StepPlan
from slothound.records.tables import schema_of
from slothound.records.types import Attempt, Request
from slothound.scenario.loading.sweep import Cell
from slothound.scenario.model import Scenario

STOP_S = 2  # before the budget ends, so that the step is whole and counts
_LOOK_S, _LOOK_SHARE = 0.5, 0.02  # between looks: so long, or that share of the step; and they take no more of a core
_BEHIND_S = 0.5  # how much older one worker's news may be than the latest
_OPEN_ENDED = 1_000_000  # requests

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
    """The cell's own `duration` or `requests` takes the place of `most_rounds`, unless that asks for the least.

    `earlier` are its other repeats.
    """
    scenario = cell.scenario
    if not (scenario.steady() and any(request_limits(scenario).values())):
        return controller.run_cell(AttemptSpec(cell, repeat))
    if not (scenario.duration or scenario.requests):
        cell = dataclasses.replace(cell, scenario=scenario.model_copy(update={"requests": _OPEN_ENDED}))
    elif most_rounds > 1:
        most_rounds = math.inf
    stopper = _Stopper(scenario, most_rounds, earlier, controller.budget)
    spec = AttemptSpec(cell, repeat, enough=stopper.enough, step=plan or StepPlan(), observers=(stopper,))
    return controller.run_cell(spec)


class _Stopper(Observer):
    def __init__(self, scenario: Scenario, most_rounds: float, earlier: Sequence[AttemptAnalysis], budget: Budget):
        self._scenario, self._most_rounds, self._budget = scenario, most_rounds, budget
        self._earlier, self._earlier_s = [each.records.requests for each in earlier], sum(e.window_s for e in earlier)
        self._ended, self._in_flight = _frame([]), dict[int, Request]()
        self._new: list[Request] = []
        self._look_at = self._heard_at = 0.0

    def attempt_started(self, attempt: Attempt) -> None:
        """After a fault the cell is tried again, from nothing."""
        self._ended, self._in_flight, self._new = _frame([]), {}, []

    def requests_under_way(self, requests: Sequence[Request]) -> None:
        self._in_flight |= {request.seed: request for request in requests}

    def requests_ended(self, requests: list[Request]) -> None:
        self._new += requests
        self._heard_at = clock.now()
        for request in requests:
            self._in_flight.pop(request.seed, None)

    def enough(self, live: LiveAttempt) -> bool:
        """Not while the server may have hung: that must show as a fault, and not as a limit."""
        began_at, cpu_s, now = monotonic(), process_time(), clock.now()
        window_s = min(now, live.attempt.window_end_at or math.inf) - live.attempt.window_start_at
        if began_at < self._look_at or window_s <= 0 or live.overdue_s:
            return False
        self._ended, self._new = pl.concat([self._ended, _frame(self._new)], rechunk=True), []
        requests = pl.concat([self._ended, self._under_way(self._heard_at - _BEHIND_S)])
        found = tested(self._scenario, [*self._earlier, requests], self._earlier_s + window_s)
        self._look_at = began_at + max(
            _LOOK_S, _LOOK_SHARE * min(window_s, 100), (process_time() - cpu_s) / _LOOK_SHARE
        )
        if not self._budget.allows(STOP_S + self._look_at - began_at) and has_verdict(found, self._scenario):
            return True
        return is_over(found, self._scenario, self._most_rounds, window_s)

    def _under_way(self, at: float) -> pl.DataFrame:
        """As if they were cut at that moment."""
        scheduled = [name for name, client in self._scenario.clients.items() if client.arrivals or client.retrieval]
        start_at = pl.when(c("client").cast(pl.String).is_in(scheduled)).then("due_at").otherwise("sent_at")
        first_s = c("first_token_at") - start_at
        times = dict.fromkeys(("ttft_s", "first_answer_s", "first_shown_s"), first_s)
        return _frame([*self._in_flight.values()]).with_columns(closed_at=pl.lit(at), **times)


def _frame(requests: list[Request]) -> pl.DataFrame:
    return pl.DataFrame(list(map(msgspec.structs.astuple, requests)), schema_of(Request), orient="row")
