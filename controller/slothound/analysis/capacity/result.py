"""What the attempts of one search show. The same steps steer the search and go into its report."""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from slothound.analysis.attempt import AttemptAnalysis, final_attempts
from slothound.analysis.capacity.alone import longest_fit
from slothound.analysis.capacity.boundary import SearchState, Step
from slothound.analysis.capacity.cause import first_limit
from slothound.analysis.cell import summarize_cell
from slothound.analysis.gates import result_of, step_tests, worst_first
from slothound.analysis.model import AloneBreach, Capacity, CapacityStep, CellSummary, GateResult
from slothound.analysis.requests.misses import passes_shown
from slothound.analysis.statistics.differences import without
from slothound.scenario.distributions import typical
from slothound.scenario.model import Search


class JudgedStep(NamedTuple):
    step: Step
    cell: CellSummary
    attempts: list[AttemptAnalysis]  # those of its value, up to its own

    @property
    def took_s(self) -> float:
        attempt = self.attempts[-1].attempt
        return (attempt.stopped_at or attempt.started_at) - attempt.started_at


def is_alone(analysis: AttemptAnalysis) -> bool:
    return bool(analysis.attempt.step and analysis.attempt.step.alone)


def judged_steps(search: Search, attempts: Sequence[AttemptAnalysis]) -> list[JudgedStep]:
    """`attempts` are those of one search, in the order in which they ran."""
    repeats, steps = defaultdict(list), []
    for each in final_attempts([each for each in attempts if not is_alone(each)]):
        if each.attempt.valid:  # our own trouble is no evidence of the server's limit
            repeats[each.attempt.cell].append(each)
            steps.append(judge_step(search, [*repeats[each.attempt.cell]]))
    return steps


def judge_step(search: Search, attempts: list[AttemptAnalysis]) -> JudgedStep:
    cell = summarize_cell(attempts)
    result = result_of(*cell.gates)
    step = Step(float(cell.settings[search.key]), "unknown" if result == "pass" and not cell.served else result)
    if found := step_tests(attempts):
        tests = found.tests.values()
        breach = any(test.side == "fail" and test.shown for test in tests)
        settled = {"fail": breach, "pass": passes_shown(found, attempts[0].scenario)}.get(step.result, False)
        whole = len(tests) == len(cell.gates) and all(limit.allowed for limit in found.tests)
        misses = any(test.misses for test in tests)
        step = step._replace(settled=settled, rounds=found.rounds if whole else 0, misses=misses)
    return JudgedStep(step, cell, attempts)


def alone_breach(attempts: Sequence[AttemptAnalysis]) -> AloneBreach | None:
    for each in attempts:
        plan = each.attempt.step
        if plan and plan.alone and plan.speed and result_of(*summarize_cell([each]).gates) == "fail":
            alone, (client,) = plan.alone, each.scenario.clients.values()
            times_s = each.totals().sample(alone.figure)
            prompt_tokens = round(typical(client.workload.prompt_tokens))
            fit = longest_fit(plan.speed, alone.limit_s) if alone.figure == "ttft" else None
            fits = fit if fit and fit[0] < prompt_tokens else (None, None)
            return AloneBreach(
                gate=each.scenario.gates[0],
                cell=each.attempt.cell,
                figure=alone.figure,
                measured_s=float(times_s.min()),
                limit_s=alone.limit_s,
                requests=len(times_s),
                prompt_tokens=prompt_tokens,
                output_tokens=round(typical(client.workload.output_length)),
                longer_share=alone.longer_share,
                fits_prompt_tokens=fits[0],
                fits_s=fits[1],
            )
    return None


def needs_s(search: Search, steps: Sequence[JudgedStep]) -> float | None:
    """An estimate for the rest of the search. The steps to come lie nearer the limit, so they take two rounds."""
    if not steps:
        return None
    lengths_s = [each.took_s * 2 / each.step.rounds if each.step.rounds else each.took_s for each in steps[-2:]]
    return SearchState(search, [each.step for each in steps]).steps_left() * fmean(lengths_s)


def capacity_of(search: Search, attempts: Sequence[AttemptAnalysis]) -> Capacity:
    """`attempts` are those of one search, in the order in which they ran. There is at least one."""
    steps, alone = judged_steps(search, attempts), alone_breach(attempts)
    state = SearchState(search, [each.step for each in steps])
    found, finished = state.boundary(), alone is not None or state.next_value() is None

    def at(value: float | None) -> JudgedStep | None:
        return next((each for each in steps[::-1] if value is not None and math.isclose(each.step.value, value)), None)

    def gates(step: JudgedStep | None) -> list[GateResult]:
        return [gate for gate in step.cell.gates if not gate.passed] if step else []

    passing, failing = at(found.passes), at(found.fails)
    failed = [gate for gate in gates(failing) if gate.status == "fail"]
    if alone:
        failed = summarize_cell([each for each in attempts if is_alone(each)][-1:]).gates
    plans = [each.attempt.step for each in attempts if each.attempt.step]
    return Capacity(
        key=search.key,
        settings=without(attempts[0].attempt.settings, search.key),
        value=found.passes,
        cell=passing.cell.cell if passing else None,
        fails_at=search.min if alone else found.fails,
        failed_gates=failed,
        unproven_at=found.unproven,
        unproven_gates=worst_first(gates(at(found.unproven))),
        finished=finished,
        confirmed=alone is not None or (finished and found.confirmed),
        probes=[(each.step.value, each.step.result == "pass") for each in steps],
        steps=list(map(_reported, steps)),
        limit=first_limit(failed, failing.attempts if failing else [each for each in attempts if is_alone(each)][-1:]),
        alone=alone,
        speed=plans[-1].speed if plans else None,
        needs_s=None if finished else needs_s(search, steps),
    )


def _reported(judged: JudgedStep) -> CapacityStep:
    step, requests = judged.step, judged.attempts[-1].totals().count("requests")
    return CapacityStep(
        value=step.value,
        cell=judged.cell.cell,
        result=step.result,
        settled=step.settled,
        requests=requests,
        took_s=judged.took_s,
    )
