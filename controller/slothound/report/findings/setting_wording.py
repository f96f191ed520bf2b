"""What a swept setting changed, which analysis/sweeps/setting_effects.py decides."""

from collections.abc import Iterator

from slothound.analysis.model import CellSummary, Finding, Summary
from slothound.analysis.statistics.differences import without
from slothound.analysis.sweeps.setting_effects import Ranking, SettingEffect, setting_effects, unproven_change
from slothound.figure_table import figure_label
from slothound.formatting import figure_text, listing, seconds, setting_name, setting_value, under
from slothound.report.findings.sweep_wording import describe

CHANGES_NAMED = 3
VALUES_NAMED = 6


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
    text = f"By {by}, {setting_name(key)}{under(without(worst.settings, key))} is worst at {at(worst)} "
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
        step = f"{setting_name(key)} from {base} to {new}{under(without(hint[1].settings, key))}"
        return f"{step}: {describe(hint[0])}, but too few requests ran to tell that from noise.", [*hint[1:]]
    tried = list(dict.fromkeys(setting_value(key, cell.settings[key]) for family in effect.families for cell in family))
    values = listing(tried) if len(tried) <= VALUES_NAMED else f"{len(tried):,} values from {tried[0]} to {tried[-1]}"
    text = f"{setting_name(key)} at {values}: every difference that was measured is inside the noise."
    return text, effect.families[0][:2]
