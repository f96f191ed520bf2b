"""Judges a cell's gates.

A gate passes if it holds over the figure's whole interval, and fails if the figure itself breaks it. Anything else is
`unknown`, which is neither a pass nor a breach. In a step of a search, the sequential test takes the interval's place.
"""

import math
import operator
from collections.abc import Sequence
from typing import Literal

from msgspec.structs import replace

from slothound.analysis.attempt import AttemptAnalysis
from slothound.analysis.model import CellSummary, GateDoubt, GateResult
from slothound.analysis.reasons import GateReason
from slothound.analysis.requests.limits import ERROR_SHARES, RequestLimit
from slothound.analysis.requests.misses import Tested, tested
from slothound.analysis.statistics.intervals import FigureNotes
from slothound.analysis.statistics.sequential import ShareTest
from slothound.figure_table import PERCENTILES, figure_spec, samples_needed, split_path
from slothound.scenario.gates import Gate, parse_gate
from slothound.scenario.model import Scenario

Result = Literal["pass", "fail", "not proven", "unknown"]
_GateStatus = Literal["pass", "fail", "unknown"]
_OPERATORS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "==": operator.eq}
_OPERATORS["!="] = operator.ne
_PERCENTILES = {f"p{percentile}": percentile for percentile in PERCENTILES}
_WORST_FIRST: tuple[Result, ...] = ("fail", "unknown", "not proven", "pass")


def result_of(*gates: GateResult) -> Result:
    """Of one gate, or the worst of several."""
    results: list[Result] = ["not proven" if gate.doubt == "bound" else gate.status for gate in gates]
    return min(results, key=_WORST_FIRST.index, default="unknown")


def worst_first(gates: Sequence[GateResult]) -> list[GateResult]:
    return sorted(gates, key=lambda gate: _WORST_FIRST.index(result_of(gate)))


def furthest_off(results: Sequence[GateResult]) -> GateResult:
    """Of one gate's results in several cells, the one that is worst for the user."""
    gate = parse_gate(results[0].gate)

    def excess(result: GateResult) -> tuple[bool, float]:
        value = result.judged_on if result.doubt == "bound" else result.value
        if value is None or isinstance(gate.value, str):
            return True, math.inf
        # A breach with no bound, of a figure that itself holds, comes from requests that were never served.
        endless = result.status == "fail" and _OPERATORS[gate.op](value, gate.value)
        return endless, {"<": value, ">": -value}.get(gate.op[0], abs(value - gate.value))

    return max(results, key=excess)


def step_tests(attempts: Sequence[AttemptAnalysis]) -> Tested | None:
    """None unless they are the attempts of a step that the sequential test could end."""
    if not any(each.attempt.step for each in attempts):
        return None
    requests = [each.records.requests for each in attempts]
    return tested(attempts[0].scenario, requests, sum(each.window_s for each in attempts))


def judge_all(
    scenario: Scenario, cell: CellSummary, notes: FigureNotes, attempts: Sequence[AttemptAnalysis]
) -> list[GateResult]:
    """A gate on a client that this cell leaves out does not apply to it."""
    gates = [
        gate for gate in map(parse_gate, scenario.gates) if gate.path[0] != "clients" or gate.path[1] in cell.clients
    ]
    results = [replace(_judge(gate, cell, notes), binding=scenario.search is None) for gate in gates]
    if not (cell.valid and (found := step_tests(attempts))):
        return results
    plan, tests = attempts[-1].attempt.step, {limit.gate: (limit, test) for limit, test in found.tests.items()}
    if plan and plan.alone:
        times_s = attempts[-1].totals().sample(plan.alone.figure)
        misses = int((times_s > plan.alone.limit_s).sum())
        return [_judge_alone(each, GateReason(samples=cell.requests, misses=misses)) for each in results]
    return [_judge_step(each, *tests[each.gate]) if each.gate in tests else each for each in results]


def _judge_alone(plain: GateResult, tries: GateReason) -> GateResult:
    """These requests are not the workload, so they can break a gate, and never meet it."""
    if tries.misses == tries.samples > 1:
        return replace(plain, status="fail", doubt=None, judged_on=None, reason=tries)
    return replace(plain, status="unknown", doubt="bound", judged_on=None, reason=tries)


def _judge_step(plain: GateResult, limit: RequestLimit, test: ShareTest) -> GateResult:
    """The figure's interval holds neither for requests that share their luck, nor for a cell that ends on a look."""
    counted = replace(plain, judged_on=None, reason=GateReason(samples=test.requests, misses=test.misses))
    if test.side == "fail" and test.shown:  # the figure may lack the requests that were still waiting
        return plain if plain.status == "fail" else replace(counted, status="fail", doubt=None)
    if not (limit.allowed and test.requests) or limit.figure in ERROR_SHARES:
        return plain
    if plain.status == "fail" and test.requests >= samples_needed(100 * limit.allowed):
        return plain
    if plain.doubt in ("samples", "no_figure"):
        return plain
    if plain.status != "fail" and test.side == "pass" and test.shown:
        return plain if plain.passed else replace(counted, status="pass", doubt=None)
    return plain if plain.doubt == "bound" else replace(counted, status="unknown", doubt="bound")


def _judge(gate: Gate, cell: CellSummary, notes: FigureNotes) -> GateResult:
    path = ".".join(gate.path)
    value = cell.figure(path)

    def result(status: _GateStatus, reason: GateReason, bound: float | None = None) -> GateResult:
        return GateResult(gate=gate.text, cell=cell.cell, status=status, value=value, judged_on=bound, reason=reason)

    def unknown(doubt: GateDoubt, reason: GateReason, bound: float | None = None) -> GateResult:
        return replace(result("unknown", reason, bound), doubt=doubt)

    if not cell.valid:
        return unknown("invalid", GateReason(interrupted=cell.partial))
    client, _ = split_path(path)
    owner = cell.clients[client] if client else cell
    compare = _OPERATORS[gate.op]
    if figure_spec(path).needs_verdict and owner.verdict == "unknown" and (gate.op, gate.value) != ("==", "unknown"):
        return unknown("no_verdict", GateReason(owner.reason))
    if isinstance(limit := gate.value, str):
        return result("pass" if compare(owner.verdict, limit) else "fail", GateReason(owner.reason, owner.verdict))

    def holds(figure: float) -> bool:
        return bool(compare(figure, limit))

    slowest = notes.with_unserved.get(path)
    unserved = slowest.unserved if slowest else 0
    endless = GateReason(unserved=unserved)
    if value is None:
        return result("fail", endless) if unserved else unknown("no_figure", GateReason(cell.why_unknown(path)))

    low, open_high = cell.bounds.get(path, (value, value))
    judged, high = value, math.inf if open_high is None else open_high
    if slowest and not gate.op.startswith(">"):
        low, judged, high = slowest.low, max(value, slowest.value), max(value, slowest.high)
    # Where the figure is within the limit, only the unserved can be why the gate is not.
    breach = endless if holds(value) and not holds(judged) else GateReason()
    block, _, name = path.rpartition(".")
    samples = int(cell.figure(f"{block}.n") or 0) if name in _PERCENTILES else 0
    if name in _PERCENTILES and samples + unserved < (needed := samples_needed(_PERCENTILES[name])):
        # Too few samples can still prove a breach, and never a pass.
        if any(map(holds, (low, high, math.inf))):
            return unknown("samples", GateReason(samples=samples, samples_needed=needed))
        return result("fail", replace(breach, at_least=low if low < value else None))
    worst = low if gate.op.startswith(">") or (gate.op == "==" and holds(high)) else high
    if gate.op == "!=":
        worst = min(max(limit, low), high)
    bound = worst if math.isfinite(worst) else None
    if not holds(judged):
        return result("fail", breach, bound)
    if bound is None:
        return unknown("bound", endless)
    return result("pass", GateReason(), bound) if holds(bound) else unknown("bound", GateReason(), bound)
