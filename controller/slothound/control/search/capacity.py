"""One capacity search: it measures the idle server, tries one request alone, and then steps towards the limit.

The prediction and `start` only choose the values. What the steps show, and when the search is over, is the analysis's.
"""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import gevent

from slothound.analysis.attempt import AttemptAnalysis
from slothound.analysis.capacity.alone import Suspect, suspect
from slothound.analysis.capacity.boundary import Aim, SearchState
from slothound.analysis.capacity.prediction import QueueModel, WorkloadLengths, is_load, prefill_s, token_s
from slothound.analysis.capacity.result import JudgedStep, alone_breach, is_alone, judge_step, judged_steps, needs_s
from slothound.analysis.requests.limits import request_limits
from slothound.analysis.requests.misses import ROUND_LIFETIMES, load_kind
from slothound.control.attempt_plan import AttemptSpec
from slothound.control.budget import OutOfTime
from slothound.control.controller import Controller
from slothound.control.search.speed import SpeedMeter, shares_text, workload_lengths
from slothound.control.search.step import STOP_S, run_until_settled
from slothound.errors import SlothoundError
from slothound.formatting import number, plural
from slothound.protocol.errors import ProtocolError
from slothound.recording.observer import SearchProgress
from slothound.records.steps import IdleSpeed, StepPlan
from slothound.scenario.loading.sweep import Cell
from slothound.scenario.model import Scenario, Search
from slothound.servers.control_client import NoAnswer
from slothound.servers.manager import ReadyServer, named_models

_WARMUP_LIFETIMES, _LONGEST_WARMUP_S = 1.5, 120
_USUAL_ROUNDS = 5  # of a whole search

T = TypeVar("T")


def search_steps(
    controller: Controller,
    search: Search,
    cell_at: Callable[[float], Cell],
    earlier: Sequence[AttemptAnalysis],
    start: float | None = None,
) -> Iterator[AttemptAnalysis]:
    """Yields each attempt as it ends. `earlier` are those from before a resume, and `start` the first value to try.

    `cell_at` gives the same number for the same value. It is also asked for `search.min`, which may never run.
    """
    steps = _in_thread(lambda: judged_steps(search, earlier))
    if alone_breach(earlier) or SearchState(search, [each.step for each in steps]).next_value() is None:
        return
    predictor = _Predictor(controller, search, cell_at(search.min).scenario)
    if lone := predictor.measure(earlier):
        cell = dataclasses.replace(cell_at(search.min), scenario=lone.scenario)
        yield (tried := controller.run_cell(AttemptSpec(cell, step=StepPlan(predictor.speed, lone.trial))))
        if alone_breach([tried]) or not tried.attempt.valid:
            return
        predictor.measure([tried])
    while True:
        state = SearchState(search, [each.step for each in steps])
        aim = Aim(start, start, start) if start is not None and not steps else None
        if state.next_value() is None:
            return
        value = state.next_value(aim or _in_thread(lambda: predictor.aim(steps)))
        assert value is not None
        found, cell = state.boundary(), predictor.warmed_up(cell_at(value), value)
        for observer in controller.recorder.observers:
            left_s = needs_s(search, steps) or predictor.search_s(value)
            observer.search_progressed(SearchProgress(search.key, found.passes, found.fails, left_s))
        if not controller.budget.allows(cell.scenario.warmup + STOP_S):
            raise OutOfTime
        repeats = next((each.attempts for each in steps[::-1] if each.cell.cell == cell.number), [])
        plan, rounds = StepPlan(predictor.speed), state.most_rounds(value)
        ended = run_until_settled(controller, cell, 1 + len(repeats), plan=plan, most_rounds=rounds, earlier=repeats)
        yield ended
        if not ended.attempt.valid:  # our own trouble is no evidence of the server's limit
            return
        steps.append(judge_step(search, [*repeats, ended]))


def _in_thread(work: Callable[[], T]) -> T:
    """So that the workers go on hearing from us."""
    result: T = gevent.get_hub().threadpool.apply(work)
    return result


class _Predictor:
    """It has no model where the searched key is not the load, or the workload is not a steady one on one model."""

    def __init__(self, controller: Controller, search: Search, scenario: Scenario) -> None:
        self._controller, self._search, self._scenario = controller, search, scenario
        self.speed: IdleSpeed | None = None
        self._model: QueueModel | None = None
        self._meter: SpeedMeter | None = None

    def measure(self, earlier: Sequence[AttemptAnalysis]) -> Suspect | None:
        """It stops short at a request to try alone, unless `earlier` has tried one or gone on to the steps."""
        controller, scenario = self._controller, self._scenario
        generates = all(client.workload.dialect.generates for client in scenario.clients.values())
        if not (is_load(self._search.key) and scenario.steady() and generates and len(named_models(scenario)) == 1):
            return None
        try:
            ready = controller.idle_server(scenario)
            lengths = workload_lengths(scenario, ready, controller.prompt_preflight)
        except (SlothoundError, NoAnswer):  # the first step meets the same fault, and records it
            return None
        plans = [each.attempt.step for each in earlier if each.attempt.step and not is_alone(each)]
        self.speed = plans[-1].speed if plans else None
        try:
            if not self.speed:
                meter = self._meter = self._meter or self._started_meter(ready, lengths)
                if not any(each.attempt.valid for each in earlier) and (lone := self._suspect(meter, lengths)):
                    self.speed = meter.speed
                    return lone
                meter.together()
                self.speed = meter.speed
                controller.say(_described(self.speed))
        except (SlothoundError, ProtocolError) as error:
            controller.say(f"The speed could not be measured, so the search starts in the middle: {error}")
        else:
            self._model = QueueModel(self._search, scenario, self.speed, lengths)
        return None

    def _started_meter(self, ready: ReadyServer, lengths: WorkloadLengths) -> SpeedMeter:
        self._controller.say("Measuring the idle server's speed, to choose where the search starts")
        meter = SpeedMeter(self._scenario, next(iter(lengths)), ready, self._controller.prompt_preflight)
        meter.alone(max(prompt for pairs in lengths.values() for prompt, _ in pairs))
        return meter

    def _suspect(self, meter: SpeedMeter, lengths: WorkloadLengths) -> Suspect | None:
        clients, preflight = self._scenario.clients, self._controller.prompt_preflight
        uncached = {
            name: pairs for name, pairs in lengths.items() if not shares_text(clients[name].workload, preflight)
        }
        if lone := suspect(self._scenario, meter.speed, uncached):
            self._controller.say(f"One request may break {lone.scenario.gates[0]} by itself, so it is tried alone")
            if lone.trial.figure == "ttft":
                meter.find_fit(lone.trial.limit_s)
        return lone

    def aim(self, steps: Sequence[JudgedStep]) -> Aim | None:
        if not (model := self._model):
            return None
        if steps and (totals := steps[-1].attempts[-1].totals(paced=False).sample("total")).size:
            model.correct(steps[-1].step.value, float(totals.mean()))
        aim = model.aim()
        # A range needs its lower end, so with little time the first pass must be an easy one.
        short_of_time = not self._controller.budget.allows(self.search_s(max(aim.passes, self._search.min)) or 0)
        return model.aim(hurried=short_of_time and all(each.step.result != "pass" for each in steps))

    def search_s(self, value: float) -> float | None:
        if not self._model:
            return None
        samples = max((limit.samples for limit in request_limits(self._scenario).values() if limit), default=0)
        samples *= load_kind(self._scenario).round_scale
        round_s = max(samples / self._model.requests_per_s(value), ROUND_LIFETIMES * self._model.request_s(value))
        return _USUAL_ROUNDS * round_s

    def warmed_up(self, cell: Cell, value: float) -> Cell:
        """A step starts on an empty server, so its warm-up lasts at least until the first requests have ended."""
        if not self._model:
            return cell
        turns = max(client.workload.turns for client in cell.scenario.clients.values())
        warmup_s = min(_WARMUP_LIFETIMES * turns * self._model.request_s(value), _LONGEST_WARMUP_S)
        update = {"warmup": max(cell.scenario.warmup, round(warmup_s, 1))}
        return dataclasses.replace(cell, scenario=cell.scenario.model_copy(update=update))


def _described(speed: IdleSpeed) -> str:
    (tokens, _), (most, _) = speed.prefill[-1], speed.decode[-1]
    together = f" and {number(1 / token_s(speed, most))} each for {most} at once" * (most > 1)
    slots = f", on {plural(speed.slots, 'slot')}" if speed.slots else ""
    return (
        f"It reads {number(tokens / prefill_s(speed, tokens))} prompt tokens/s, and writes "
        f"{number(1 / token_s(speed, 1))} tokens/s for one request{together}{slots}"
    )
