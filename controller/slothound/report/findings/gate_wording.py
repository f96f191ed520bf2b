"""How the gates came out, which analysis/gates.py decides."""

from collections.abc import Iterator

from slothound.analysis.gates import Result, furthest_off, result_of, worst_first
from slothound.analysis.model import Finding, GateResult, Summary
from slothound.formatting import cells_text, count, format_for, plural, sentence
from slothound.report.findings.reason_wording import explain
from slothound.scenario.gates import parse_gate

VERBS: dict[Result, str] = {
    "pass": "holds",
    "fail": "fails",
    "not proven": "is not proven",
    "unknown": "cannot be judged",
}


def gate_reason(gate: GateResult, until_stop: bool = False) -> str:
    """What was measured, or why nothing was."""
    if isinstance(reason := gate.reason, str):
        return reason
    because = explain(reason.because, until_stop)
    if gate.doubt == "invalid":
        return "the cell was interrupted" if reason.interrupted else "the cell is invalid"
    if gate.doubt == "no_verdict":
        return f"the leak verdict is unknown: {because}"
    if reason.verdict:
        return f"{reason.verdict}: {because}"
    endless = f"{plural(reason.unserved, 'request')} failed or went unserved, which counts as infinitely slow"
    if gate.value is None:
        return endless if reason.unserved else because
    path = parse_gate(gate.gate).path
    show = format_for(".".join(path))
    value, bound = show(gate.value), gate.judged_on if gate.passed else reason.at_least
    if gate.doubt == "samples":
        needs = f"{path[-1]} needs {count(reason.samples_needed)}, and there are {count(reason.samples)}"
        return f"{value}, from too few samples: {needs}"
    if reason.unserved:
        return f"{value}, but {endless}"
    if reason.misses is not None:
        doubt = ", too few to rule out bad spells" * (gate.doubt == "bound")
        return f"{value}; {count(reason.misses)} of {plural(reason.samples, 'request')} missed the limit{doubt}"
    if gate.doubt == "bound":
        if gate.judged_on is None:
            return f"{value}, but it has no upper bound"
        side = "little" if gate.judged_on < gate.value else "much"
        return f"{value}, but it may be as {side} as {show(gate.judged_on)}"
    if bound is None or show(bound) == value:
        return value
    return f"{value}, and at {'least' if bound < gate.value else 'most'} {show(bound)}"


def gate_outcome(gate: GateResult) -> str:
    return f"{VERBS[result_of(gate)]} ({gate_reason(gate)})"


def unmet_gates(summary: Summary) -> Iterator[Finding]:
    """Breaches first. Cells share a finding only if they share its reason, and the worst of them is quoted."""
    groups: dict[tuple[str, str | None, str], list[GateResult]] = {}
    for gate in worst_first([gate for gate in summary.gates if gate.binding and not gate.passed]):
        has_figure = gate.value is not None and gate.doubt in (None, "bound", "samples")
        groups.setdefault((gate.gate, gate.doubt, "" if has_figure else gate_reason(gate)), []).append(gate)
    for results in groups.values():
        worst = furthest_off(results)
        numbers = [gate.cell for gate in results]
        where = "" if len(summary.cells) == 1 else f" in {cells_text(numbers)}"
        if any(gate_reason(gate) != gate_reason(worst) for gate in results):
            where += f". The worst is cell {worst.cell}"
        text = sentence(f"The gate {worst.gate} {VERBS[result_of(worst)]}{where}: {gate_reason(worst)}")
        if worst.doubt in ("bound", "samples"):
            text += " That is no breach, and no pass: measure more requests to settle it."
        failed, cells = worst.status == "fail", list(dict.fromkeys([worst.cell, *numbers]))
        label = "FAIL" if failed else "UNKNOWN"
        yield Finding(kind="gate", label=label, tone="bad" if failed else "warning", sentence=text, cells=cells)


def met_gates(summary: Summary) -> Iterator[Finding]:
    """Only for a run that measured all that it planned."""
    gates = [gate for gate in summary.gates if gate.binding]
    whole = not (summary.unfinished or summary.nothing_served or any(cell.problems for cell in summary.cells))
    if gates and whole and all(gate.passed for gate in gates):
        n = len({gate.gate for gate in gates})
        text = "The gate holds" if n == 1 else f"All {n} gates hold"
        if len(summary.cells) > 1:
            everywhere = len(gates) == n * len(summary.cells)
            text += " in every cell" if everywhere else " in every cell that has the client concerned"
        yield Finding(kind="gate", label="PASS", tone="good", sentence=f"{text}.")
