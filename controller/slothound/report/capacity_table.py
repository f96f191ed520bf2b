"""The steps of a capacity search, by load: what each measured, against the targets."""

from typing import NamedTuple

from slothound.analysis.gates import Result
from slothound.analysis.model import Capacity, CellSummary, GateResult, Summary
from slothound.formatting import count, format_for, number, setting_name, setting_value, with_others
from slothound.report.findings.capacity.cause import gate_path
from slothound.report.table import Column, Table
from slothound.scenario.gates import parse_gate

MAX_GATES = 4
BAR_CHARS = 8  # up to the target, and as many again beyond it


class MeasuredLoad(NamedTuple):
    value: float
    result: Result
    cell: CellSummary

    def gate(self, text: str) -> GateResult | None:
        return next((each for each in self.cell.gates if each.gate == text), None)


def measured_loads(found: Capacity, summary: Summary) -> list[MeasuredLoad]:
    """The lowest first, each with its latest result."""
    cells = {cell.cell: cell for cell in summary.cells}
    latest = {step.value: MeasuredLoad(step.value, step.result, cells[step.cell]) for step in found.steps}
    return [latest[value] for value in sorted(latest)]


def targets_of(found: Capacity, loads: list[MeasuredLoad]) -> list[str]:
    """The gates on numbers: the one that breaks first, then any other that broke, and then the rest."""
    results = [gate for load in loads for gate in load.cell.gates]
    broken = [found.limit.gate] if found.limit else found.failed_gates
    ranked = dict.fromkeys(gate.gate for gate in (*broken, *sorted(results, key=lambda gate: gate.status != "fail")))
    return [text for text in ranked if not isinstance(parse_gate(text).value, str)][:MAX_GATES]


def steps_tables(summary: Summary, *, bars: bool = True) -> list[Table]:
    """`bars` stand in for a chart, where there can be none."""
    return [_table(found, measured_loads(found, summary), bars) for found in summary.capacity if found.steps]


def _table(found: Capacity, loads: list[MeasuredLoad], bars: bool) -> Table:
    targets = targets_of(found, loads)
    barred = [text for text in targets[:bars] if parse_gate(text).op[0] == "<" and parse_gate(text).value]
    columns = [Column(setting_name(found.key).replace(".", " ")), Column("result", numeric=False)]
    columns += [Column(text, spare=index) for index, text in enumerate(targets)]
    columns += [
        Column("tokens/s", spare=MAX_GATES),
        *(Column(name, spare=MAX_GATES + 1) for name in ("requests", "cell")),
    ]
    columns[3:3] = [Column("", numeric=False, spare=1) for _ in barred]
    rows = []
    for load in loads:
        row = [setting_value(found.key, load.value), load.result, *(_figure(load.gate(text)) for text in targets)]
        row[3:3] = [_bar(load.gate(text)) for text in barred]
        rows.append([*row, number(load.cell.tokens_per_s), count(load.cell.requests), str(load.cell.cell)])
    note = "✗ marks a figure that breaks its target, and ? one that is not proven to meet it."
    note += " The line in each bar is the target." * len(barred)
    return Table(f"Steps of the search{with_others(found.settings)}", columns, rows, note)


def _figure(gate: GateResult | None) -> str:
    if gate is None:
        return ""
    return {"pass": "", "fail": "✗ ", "unknown": "? "}[gate.status] + format_for(gate_path(gate.gate))(gate.value)


def _bar(gate: GateResult | None) -> str:
    if gate is None or gate.value is None:
        return ""
    share = gate.value / float(parse_gate(gate.gate).value)
    if share <= 1:
        return ("█" * round(share * BAR_CHARS)).ljust(BAR_CHARS, "·") + "│"
    return "█" * BAR_CHARS + "│" + "█" * max(1, round(min(share - 1, 1) * BAR_CHARS)) + "▸" * (share > 2)
