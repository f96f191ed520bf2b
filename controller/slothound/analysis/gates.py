"""Judges a cell's gates. A gate passes only if it holds over the figure's whole interval."""

import math
import operator
from typing import Literal

from slothound.analysis.intervals import Notes
from slothound.analysis.model import CellSummary, GateResult
from slothound.analysis.slot_figures import LEAK_FIGURES
from slothound.analysis.wording import count, format_for, plural
from slothound.scenario.figures import PERCENTILES, samples_needed
from slothound.scenario.gates import Gate

_OPERATORS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "==": operator.eq}
_OPERATORS["!="] = operator.ne
_PERCENTILES = {f"p{percentile}": percentile for percentile in PERCENTILES}


def judge(gate: Gate, cell: CellSummary, notes: Notes) -> GateResult:
    path = ".".join(gate.path)
    value = cell.figure(path)
    show = format_for(path)

    def result(status: Literal["pass", "fail", "unknown"], reason: str, bound: float | None = None) -> GateResult:
        return GateResult(gate=gate.text, cell=cell.cell, status=status, value=value, judged_on=bound, reason=reason)

    if not cell.valid:
        return result("unknown", "the cell was interrupted" if cell.partial else "the cell is invalid")
    owner, names = (cell.clients[gate.path[1]], gate.path[2:]) if gate.path[0] == "clients" else (cell, gate.path)
    holds = _OPERATORS[gate.op]
    # A leak figure of zero means nothing where a leak would not have shown.
    about_leaks = names[0] in (*LEAK_FIGURES, "verdict") or names in (("states", "orphaned"), ("states", "pinned"))
    if about_leaks and owner.verdict == "unknown" and (gate.op, gate.value) != ("==", "unknown"):
        return result("unknown", f"the leak verdict is unknown: {owner.reason}")
    if isinstance(gate.value, str):
        return result("pass" if holds(owner.verdict, gate.value) else "fail", f"{owner.verdict}: {owner.reason}")
    ceiling, unserved = notes.ceilings.get(path, (None, 0))
    endless = f"{plural(unserved, 'request')} failed or went unserved, which counts as infinitely slow"
    if value is None:
        return result("fail", endless) if unserved else result("unknown", cell.why_unknown(path))

    low, high = cell.bounds.get(path, (value, value))
    high = max(value, ceiling) if ceiling is not None else math.inf if high is None else high
    if shortage := _too_few(path, cell, unserved):
        # Too few samples can still prove a breach, and never a pass.
        breached = not any(holds(end, gate.value) for end in (low, high, math.inf))
        return result("fail" if breached else "unknown", f"{show(value)}, from too few samples: {shortage}")
    worst = low if gate.op.startswith(">") or (gate.op == "==" and holds(high, gate.value)) else high
    if gate.op == "!=":
        worst = min(max(gate.value, low), high)
    if math.isinf(worst):
        return result("fail", f"{show(value)}, but {endless if unserved else 'it has no upper bound'}")
    reason = show(value)
    if show(worst) != reason:
        reason += f", and at {'least' if worst < value else 'most'} {show(worst)}"
    return result("pass" if holds(worst, gate.value) else "fail", reason, worst)


def _too_few(path: str, cell: CellSummary, unserved: int) -> str | None:
    block, _, name = path.rpartition(".")
    if name not in _PERCENTILES:
        return None
    n, needed = cell.figure(f"{block}.n") or 0, samples_needed(_PERCENTILES[name])
    return f"{name} needs {count(needed)}, and there are {count(n)}" if n + unserved < needed else None
