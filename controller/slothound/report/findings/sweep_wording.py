"""What a sweep shows, in sentences: streaming's cost, timeouts, and the effect of any other setting."""

from collections.abc import Iterator

from slothound.analysis.model import (
    CellSummary,
    Difference,
    Finding,
    StreamingCost,
    Summary,
    TimeoutAdvice,
    TimeoutSetting,
)
from slothound.analysis.statistics.differences import without
from slothound.analysis.sweeps.setting_effects import Ranking, SettingEffect, setting_effects, unproven_change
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
    setting_name,
    setting_value,
    signed_percent,
    with_others,
)

CHANGES_NAMED = 3
VALUES_NAMED = 6


def describe(change: Difference) -> str:
    path = change.path
    verb = "rose" if change.new > change.base else "fell"
    relative = "" if figure_spec(path).is_share or not change.change else f" ({signed_percent(change.change)})"
    step = f"from {format_for(path)(change.base)} to {figure_text(path, change.new)}"
    return f"{figure_label(path)} {verb} {step}{relative}"


def besides_users(pair: StreamingCost) -> dict[str, object]:
    return {key: value for key, value in pair.settings.items() if not key.endswith("users")}


def streaming_costs(summary: Summary) -> Iterator[Finding]:
    for pair in summary.streaming:
        if pair.cost is None or pair.cost_bounds is None:
            continue
        low, high = pair.cost_bounds
        setting = f" with {plural(pair.users, 'user')}" if pair.users else ""
        setting += with_others(besides_users(pair))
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
            text = f"Of the settings measured, {name} is best at {shown[best.cell]}{with_others(advice.settings)}."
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
    nothing = "nothing that was measured" if missing else "nothing"
    text = f"{setting_name(advice.key)} changed {nothing}{with_others(advice.settings)}: "
    text += f"at {values}, {', and '.join(clauses)}."
    return f"{text} Not every cell has a figure for {listing(missing)}." if missing else text


def _trade_off(setting: TimeoutSetting) -> str:
    effects = []
    if (killed := setting.killed_share) is not None:
        effects.append(f"kills {percent(killed) if killed else 'none'} of the good requests")
    if (freed := setting.freed_share) is not None:
        verb = "frees" if freed > 0 else "leaks another"
        change = f"{verb} {percent(abs(freed))} of slot time"
        effects.append(change if abs(freed) >= MATERIAL else "frees no leaked time")
    return " and ".join(effects)


def settings(summary: Summary) -> Iterator[Finding]:
    for effect in setting_effects(summary):
        if ranking := effect.ranking:
            text, cells = _ranked(effect, ranking), [ranking.worst, ranking.best, *ranking.level]
        else:
            text, cells = _no_difference(effect)
        yield Finding(kind="setting", label="SETTING", sentence=text, cells=[cell.cell for cell in cells])


def _ranked(effect: SettingEffect, ranking: Ranking) -> str:
    key, (path, worst, best, level, _) = effect.key, ranking

    def value(cell: CellSummary) -> str:
        return setting_value(key, cell.settings[key])

    def at(cell: CellSummary) -> str:
        return f"{value(cell)} ({figure_text(path, cell.figure(path))})"

    by = figure_label(path)
    if path == "good_share" and worst.targets:
        targets = listing(f"{name} {seconds(limit_s)}" for name, limit_s in worst.targets.items())
        by = f"the share of requests that met the targets ({targets})"
    elif (limit_s := worst.targets.get(path.partition(".")[0])) is not None:
        by += f", whose target is {seconds(limit_s)}"
    text = f"By {by}, {setting_name(key)}{with_others(without(worst.settings, key))} is worst at {at(worst)} "
    text += f"and best at {at(best)}."
    if broken := [gate.gate for gate in best.gates if gate.status == "fail"]:
        text += f" Even there, the gate {broken[0]} fails."
    if level:
        others = listing(map(value, level)) if len(level) <= VALUES_NAMED else f"{len(level):,} other values"
        text += f" The noise cannot tell the best from {others}."
    if changes := [describe(each) for each in effect.changes if each.path != path][:CHANGES_NAMED]:
        text += f" From {value(worst)} to {value(best)}, {'; '.join(changes)}."
    if effect.quiet:
        combinations = f"{effect.quiet} of {len(effect.families)} combinations"
        text += f" In {combinations} of the other settings it stayed inside the noise."
    return text


def _no_difference(effect: SettingEffect) -> tuple[str, list[CellSummary]]:
    key = effect.key
    if hint := unproven_change(effect.families):
        base, new = (setting_value(key, cell.settings[key]) for cell in hint[1:])
        step = f"{setting_name(key)} from {base} to {new}{with_others(without(hint[1].settings, key))}"
        return f"{step}: {describe(hint[0])}, but too few requests ran to tell that from noise.", [*hint[1:]]
    tried = list(dict.fromkeys(setting_value(key, cell.settings[key]) for family in effect.families for cell in family))
    values = listing(tried) if len(tried) <= VALUES_NAMED else f"{len(tried):,} values from {tried[0]} to {tried[-1]}"
    text = f"{setting_name(key)} at {values}: every difference that was measured is inside the noise."
    return text, effect.families[0][:2]
