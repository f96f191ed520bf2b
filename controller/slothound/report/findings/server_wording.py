"""The one answer of a sweep over servers or builds: first in a sentence, and then its figures."""

import re
from collections.abc import Iterator

from slothound.analysis.model import CellSummary, Difference, Finding, ServerComparison, Summary, Tone
from slothound.analysis.statistics.differences import MIN_REPEATS, without
from slothound.analysis.sweeps.servers import TOLERANCE, bounds_speed
from slothound.figure_table import figure_label, figure_spec, split_path
from slothound.formatting import between, figure_text, format_for, listing, percent, signed_percent, with_others

_SPEED = {
    "faster": "it is faster",
    "slower": "it is slower",
    "mixed": "it is faster by one figure and slower by another",
    "no difference shown": "no difference shown in speed",
    "unknown": "its speed is unknown",
    "fails": "it served no requests",
}
_LEAKS = {
    "new leak": "it has a leak that the first has not",
    "cured": "it does not have the first one's leak",
    "both leak": "both leak",
    "neither leaks": "neither leaks",
    "unknown": "whether leaks differ is unknown",
}


def server_comparisons(summary: Summary) -> Iterator[Finding]:
    cells = {cell.cell: cell for cell in summary.cells}
    for found in summary.server_comparisons:
        base, new = cells[found.base_cell], cells[found.new_cell]
        pair = f"{_name(new)} against {_name(base)}{with_others(without(new.settings, found.key))}"
        parts = [f"{pair}: {_SPEED[found.speed]}, and {_LEAKS[found.leaks]}."]
        if found.speed != "fails":
            parts += [*_speed(found, base, new), _leaks(found.leak_change, base, new)]
        label, tone = _heading(found)
        yield Finding(kind="servers", label=label, tone=tone, sentence=" ".join(parts), cells=[base.cell, new.cell])


def _name(cell: CellSummary) -> str:
    """The report's heading says where a version is not told."""
    title = re.sub(r" \([\w ]+ not told\)", "", cell.server_title or "")
    return f"{title} in cell {cell.cell}" if title else f"cell {cell.cell}"


def _heading(found: ServerComparison) -> tuple[str, Tone]:
    worse = found.speed in ("slower", "mixed", "fails") or found.leaks == "new leak"
    better = found.speed in ("faster", "mixed") or found.leaks == "cured"
    if worse:
        return ("MIXED", "warning") if better else ("WORSE", "bad")
    if "unknown" in (found.speed, found.leaks):
        return "UNKNOWN", "warning"
    return ("BETTER", "good") if better else ("COMPARED", "info")


def _speed(found: ServerComparison, base: CellSummary, new: CellSummary) -> Iterator[str]:
    if not found.changes:
        yield "No client completed its requests on both, so there is no speed to compare."
        return
    repeats = min(len(base.attempts), len(new.attempts))
    figures = "; ".join(_change(each, with_interval=repeats > 1) for each in found.changes)
    if repeats == 1:
        yield f"{figures}. One repeat cannot tell that from noise: set repeats to {MIN_REPEATS} or more."
        return
    yield f"Over {repeats} interleaved repeats, with 95% intervals: {figures}."
    if found.speed == "unknown":
        yield "That is too noisy to bound: use a quieter machine, more repeats or a longer duration."
    elif found.speed == "no difference shown":
        loss, path = max((greatest_loss(each), each.path) for each in found.changes if bounds_speed(each))
        advice = ", and more repeats would narrow that" * (loss > 2 * TOLERANCE)
        yield f"The noise could hide a worsening of up to {percent(max(loss, 0))} in {figure_label(path)}{advice}."
    clients = (cell.clients[split_path(each.path)[0] or ""] for each in found.changes for cell in (base, new))
    if any(client.short_answers and client.short_answers.n for client in clients):
        yield "Some answers ended early, so the time per token is the fairest figure."


def greatest_loss(change: Difference) -> float:
    return -(change.change_low or 0) if figure_spec(change.path).better == "higher" else change.change_high or 0


def _change(change: Difference, *, with_interval: bool) -> str:
    path = change.path
    text = f"{figure_label(path)} went from {format_for(path)(change.base)} to {figure_text(path, change.new)}"
    if figure_spec(path).is_share:
        return text
    bounds = (None if change.change_low == -1 else change.change_low, change.change_high)
    interval = "unbounded" if bounds == (None, None) else between(bounds, signed_percent)
    return f"{text} ({signed_percent(change.change)}{f', {interval}' * with_interval})"


def _leaks(change: Difference | None, *pair: CellSummary) -> str:
    if not any(cell.hang_ups or cell.verdict == "leak" for cell in pair):
        return "No client hung up, so leaks were not tested."
    text = f"Leaks: {'; '.join(f'{_leaking(cell)} in cell {cell.cell}' for cell in pair)}."
    if change and (change.base or change.new):
        text += f" Leaked slot time went from {percent(change.base)} to {percent(change.new)}"
        bounded = change.low is not None and change.high is not None
        text += f" (a change of {between((change.low, change.high), signed_percent)})." if bounded else "."
    return text


def _leaking(cell: CellSummary) -> str:
    if cell.verdict != "leak":
        return "none" if cell.verdict == "clean" and cell.hang_ups else "unknown"
    return listing(name for name, client in cell.clients.items() if client.verdict == "leak") or "some"
