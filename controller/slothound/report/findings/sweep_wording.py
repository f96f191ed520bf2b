"""What a sweep shows, in sentences: capacity, streaming's cost and timeouts."""

from collections.abc import Iterator

from slothound.analysis.checks import search_status
from slothound.analysis.model import (
    Capacity,
    CellSummary,
    Difference,
    Finding,
    GateResult,
    StreamingCost,
    Summary,
    TimeoutAdvice,
    TimeoutSetting,
)
from slothound.analysis.sweeps.timeouts import MATERIAL
from slothound.figure_table import figure_label, figure_spec
from slothound.formatting import (
    between,
    figure_text,
    format_for,
    listing,
    number,
    percent,
    plural,
    seconds,
    sentence,
    setting_name,
    setting_value,
    signed_percent,
    under,
)
from slothound.report.findings.gate_wording import gate_outcome

GATES_NAMED = 2


def amount(key: str, value: float) -> str:
    """A value of a searched key."""
    if key.endswith("users"):
        return plural(value, "user")
    if key.endswith("arrivals.rate"):
        return f"{value:g} requests/s"
    return f"{setting_name(key)}: {setting_value(key, value)}"


def describe(change: Difference) -> str:
    path = change.path
    verb = "rose" if change.new > change.base else "fell"
    relative = "" if figure_spec(path).is_share or not change.change else f" ({signed_percent(change.change)})"
    step = f"from {format_for(path)(change.base)} to {figure_text(path, change.new)}"
    return f"{figure_label(path)} {verb} {step}{relative}"


def besides_users(pair: StreamingCost) -> dict[str, object]:
    return {key: value for key, value in pair.settings.items() if not key.endswith("users")}


def capacities(summary: Summary) -> Iterator[Finding]:
    return (_capacity(found, summary) for found in summary.capacity)


def _capacity(found: Capacity, summary: Summary) -> Finding:
    def at(value: float, gates: list[GateResult]) -> str:
        why = "; ".join(f"{gate.gate} {gate_outcome(gate)}" for gate in gates[:GATES_NAMED])
        return sentence(f"With {amount(found.key, value)}, {why or 'there was no breach, and no proof either'}")

    status, name, others = search_status(found), setting_name(found.key), under(found.settings)
    if found.value is not None and found.cell is not None:
        tokens_per_s = next(cell.tokens_per_s for cell in summary.cells if cell.cell == found.cell)
        rate = "" if tokens_per_s is None else f", at {number(tokens_per_s)} tokens/s"
        parts = [f"The server meets the gates with {amount(found.key, found.value)}{others}{rate}."]
    elif status == "failure":
        parts = [f"No value of {name} that was tried met the gates{others}."]
    else:
        parts = [f"The capacity is unknown{others}: no value of {name} was proven to meet the gates."]
    if not found.finished:
        parts.insert(0, "The search did not finish; `slothound resume` goes on with it.")
    if found.unproven_at is not None:
        parts.append(at(found.unproven_at, found.unproven_gates))
    if found.fails_at is not None:
        parts.append(at(found.fails_at, found.failed_gates))
    if found.finished and found.unproven_at is not None:
        if all(gate.doubt in ("bound", "samples") for gate in found.unproven_gates):
            open_values = "it" if found.value is None else "the values between"
            parts.append(f"More requests in each cell would settle {open_values}.")
    elif found.finished and found.fails_at is None:
        parts.append("That is the top of the search: raise `search.max` to find the limit.")
    elif status == "pass":
        confirmed = "A repeat of each confirmed it."
        parts.append(confirmed if found.confirmed else "Repeats disagreed near that boundary, so it is approximate.")
    limit_found = status == "pass" and found.confirmed and found.fails_at is not None
    quoted = [gate.cell for gate in (*found.unproven_gates, *found.failed_gates)]
    return Finding(
        kind="capacity",
        label="CAPACITY",
        tone="bad" if status == "failure" else "good" if limit_found else "warning",
        sentence=" ".join(parts),
        cells=list(dict.fromkeys(filter(None, [found.cell, *quoted]))),
    )


def streaming_costs(summary: Summary) -> Iterator[Finding]:
    for pair in summary.streaming:
        if pair.cost is None or pair.cost_bounds is None:
            continue
        low, high = pair.cost_bounds
        setting = f" with {plural(pair.users, 'user')}" if pair.users else ""
        setting += under(besides_users(pair))
        rates = f"{number(pair.streamed_tokens_per_s)} against {number(pair.buffered_tokens_per_s)} tokens/s"
        if low <= 0 <= high:
            cost = f"{signed_percent(pair.cost)}, {between(pair.cost_bounds, signed_percent)}"
            text = f"Streaming's cost to {pair.client}{setting} is inside the noise ({cost}): {rates}."
        else:
            verb, bounds = ("cost", (low, high)) if pair.cost > 0 else ("gained", (-high, -low))
            share = f"{percent(abs(pair.cost))} of its throughput ({between(bounds, percent)})"
            text = f"Streaming {verb} {pair.client} {share}{setting}: {rates}."
        if pair.ttft_s is not None and pair.buffered_total_s is not None:
            waits = f"{seconds(pair.ttft_s)} in place of {seconds(pair.buffered_total_s)}"
            text += f" The median wait for the first text was {waits}."
        yield Finding(kind="streaming", label="STREAM", sentence=text, cells=[pair.buffered_cell, pair.streamed_cell])


def timeouts(summary: Summary) -> Iterator[Finding]:
    cells = {cell.cell: cell for cell in summary.cells}
    for advice in summary.timeouts:
        name, loosest = setting_name(advice.key), advice.measured[-1]
        shown = {each.cell: setting_value(advice.key, each.value) for each in advice.measured}
        best = next((each for each in advice.measured if each.cell == advice.best_cell), None)
        if best is None:
            text = _unchanged(advice, [cells[cell] for cell in shown], listing(shown.values()))
        else:
            text = f"Of the settings measured, {name} is best at {shown[best.cell]}{under(advice.settings)}."
            effects = {each.cell: _trade_off(each) for each in (best, advice.measured[0]) if each is not loosest}
            if trades := [f"{shown[cell]} {trade}" for cell, trade in effects.items() if trade]:
                text += f" Against {shown[loosest.cell]}, {'; '.join(trades)}."
        yield Finding(kind="timeout", label="TIMEOUT", sentence=text, cells=list(shown))


def _unchanged(advice: TimeoutAdvice, cells: list[CellSummary], values: str) -> str:
    fired = any(each.killed for each in advice.measured)
    known = {"goodput": all(cell.goodput_tokens_per_s is not None for cell in cells), "failures": True} if fired else {}
    known["leaked slot time"] = all(cell.known_leak is not None for cell in cells)
    same, missing = ([figure for figure in known if known[figure] is measured] for measured in (True, False))
    clauses = [] if fired else ["it ended no request"]
    clauses += [f"{listing(same)} stayed within the noise"] if same else []
    text = f"{setting_name(advice.key)} changed nothing{' that was measured' * bool(missing)}{under(advice.settings)}: "
    text += f"at {values}, {', and '.join(clauses)}."
    return f"{text} Not every cell has a figure for {listing(missing)}." if missing else text


def _trade_off(setting: TimeoutSetting) -> str:
    effects = []
    if (killed := setting.killed_share) is not None:
        effects.append(f"kills {percent(killed) if killed else 'none'} of the good requests")
    if (freed := setting.freed_share) is not None:
        verb = "frees" if freed > 0 else "leaks another"
        effects.append(
            f"{verb} {percent(abs(freed))} of slot time" if abs(freed) >= MATERIAL else "frees no leaked time"
        )
    return " and ".join(effects)
