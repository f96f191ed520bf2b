"""Judges a cell's gates.

A gate passes if it holds over the figure's whole interval, and fails if the figure itself breaks it. Anything else is
`unknown`, which is neither a pass nor a breach.
"""

import math
import operator
from collections.abc import Sequence
from typing import Literal

from msgspec.structs import replace

from slothound.analysis.figures.slots import LEAK_FIGURES
from slothound.analysis.model import CellSummary, GateDoubt, GateResult
from slothound.analysis.statistics.intervals import FigureNotes
from slothound.figure_table import PERCENTILES, samples_needed
from slothound.formatting import count, format_for, plural
from slothound.scenario.gates import Gate, parse_gate
from slothound.scenario.model import Scenario

Result = Literal["pass", "fail", "not proven", "unknown"]
_OPERATORS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "==": operator.eq}
_OPERATORS["!="] = operator.ne
_PERCENTILES = {f"p{percentile}": percentile for percentile in PERCENTILES}
_LEAK_FIGURES = (*LEAK_FIGURES, "verdict", "stuck_requests", "unproven_requests")
_LEAK_STATES = (("states", "orphaned"), ("states", "pinned"), ("states", "stuck"))
_WORST_FIRST: tuple[Result, ...] = ("fail", "unknown", "not proven", "pass")
VERBS: dict[Result, str] = {
    "pass": "holds",
    "fail": "fails",
    "not proven": "is not proven",
    "unknown": "cannot be judged",
}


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


def judge_all(scenario: Scenario, cell: CellSummary, notes: FigureNotes) -> list[GateResult]:
    """A gate on a client that this cell leaves out does not apply to it."""
    gates = [
        gate for gate in map(parse_gate, scenario.gates) if gate.path[0] != "clients" or gate.path[1] in cell.clients
    ]
    return [replace(_judge(gate, cell, notes), binding=scenario.search is None) for gate in gates]


def _judge(gate: Gate, cell: CellSummary, notes: FigureNotes) -> GateResult:
    path = ".".join(gate.path)
    value = cell.figure(path)
    show = format_for(path)

    def result(status: Literal["pass", "fail", "unknown"], reason: str, bound: float | None = None) -> GateResult:
        return GateResult(gate=gate.text, cell=cell.cell, status=status, value=value, judged_on=bound, reason=reason)

    def unknown(doubt: GateDoubt, reason: str, bound: float | None = None) -> GateResult:
        return replace(result("unknown", reason, bound), doubt=doubt)

    if not cell.valid:
        return unknown("invalid", "the cell was interrupted" if cell.partial else "the cell is invalid")
    owner, names = (cell.clients[gate.path[1]], gate.path[2:]) if gate.path[0] == "clients" else (cell, gate.path)
    compare = _OPERATORS[gate.op]
    # A leak figure of zero means nothing where a leak would not have shown.
    about_leaks = names[0] in _LEAK_FIGURES or names in _LEAK_STATES
    if about_leaks and owner.verdict == "unknown" and (gate.op, gate.value) != ("==", "unknown"):
        return unknown("no_verdict", f"the leak verdict is unknown: {owner.reason}")
    if isinstance(limit := gate.value, str):
        return result("pass" if compare(owner.verdict, limit) else "fail", f"{owner.verdict}: {owner.reason}")

    def holds(figure: float) -> bool:
        return bool(compare(figure, limit))

    slowest = notes.with_unserved.get(path)
    unserved = slowest.unserved if slowest else 0
    endless = f"{plural(unserved, 'request')} failed or went unserved, which counts as infinitely slow"
    if value is None:
        return result("fail", endless) if unserved else unknown("no_figure", cell.why_unknown(path))

    low, open_high = cell.bounds.get(path, (value, value))
    judged, high = value, math.inf if open_high is None else open_high
    if slowest and not gate.op.startswith(">"):
        low, judged, high = slowest.low, max(value, slowest.value), max(value, slowest.high)
    # Where the figure is within the limit, only the unserved can be why the gate is not.
    because = f", but {endless}" if holds(value) and not holds(judged) else ""
    if shortage := _too_few(path, cell, unserved):
        # Too few samples can still prove a breach, and never a pass.
        if any(map(holds, (low, high, math.inf))):
            return unknown("samples", f"{show(value)}, from too few samples: {shortage}")
        least = f", and at least {show(low)}" if low < value and show(low) != show(value) else ""
        return result("fail", show(value) + (because or least))
    worst = low if gate.op.startswith(">") or (gate.op == "==" and holds(high)) else high
    if gate.op == "!=":
        worst = min(max(limit, low), high)
    bound = worst if math.isfinite(worst) else None
    if not holds(judged):
        return result("fail", show(value) + because, bound)
    if bound is None:
        return unknown("bound", f"{show(value)}, but {endless if unserved else 'it has no upper bound'}")
    if not holds(bound):
        reason = f"{show(value)}, but it may be as {'little' if bound < value else 'much'} as {show(bound)}"
        return unknown("bound", reason, bound)
    margin = f", and at {'least' if bound < value else 'most'} {show(bound)}" if show(bound) != show(value) else ""
    return result("pass", show(value) + margin, bound)


def _too_few(path: str, cell: CellSummary, unserved: int) -> str | None:
    block, _, name = path.rpartition(".")
    if name not in _PERCENTILES:
        return None
    n, needed = cell.figure(f"{block}.n") or 0, samples_needed(_PERCENTILES[name])
    return f"{name} needs {count(needed)}, and there are {count(n)}" if n + unserved < needed else None
