"""Timeout advice: what each swept setting kills, against the leaked slot time that it frees.

Both are measured against the loosest setting. Of the settings that meet the gates, the best has the most goodput; among
those that the noise cannot tell from it, the one that leaks least, then the one that kills least, and then the
tightest. Goodput is counted in tokens, since killing the long requests would raise a count of requests.
"""

import math
import re

from slothound.analysis.model import CellSummary, TimeoutAdvice, TimeoutSetting
from slothound.analysis.statistics.differences import difference, families, swept_keys, without
from slothound.analysis.statistics.intervals import ratio
from slothound.scenario.units import seconds

_TIMEOUT_KEY = re.compile(
    r"clients\.[^.]+\.timeouts\.\w+|server\.timeout|simulator\.cap|proxy\.settings\..*(timeout|cap|deadline).*", re.I
)
_KILLS = ("timed_out", "truncated", "server_error")  # a proxy's timeout shows as a cut stream or a 504
_HELD = ("serving", "blocked", "orphaned", "pinned", "stuck")
_GOODPUT = "goodput_tokens_per_s"
MATERIAL = 0.01


def timeout_advice(cells: list[CellSummary]) -> list[TimeoutAdvice]:
    advice = []
    for key in filter(_TIMEOUT_KEY.fullmatch, swept_keys(cells)):
        for family in families((cell for cell in cells if cell.valid), key):
            if len(family) > 1:
                advice.append(_advise(key, sorted(family, key=lambda cell: _limit_s(cell.settings[key]))))
    return advice


def _limit_s(value: object) -> float:
    """Null, zero and words such as `off` turn a timeout off."""
    try:
        return seconds(value) or math.inf
    except ValueError:
        return math.inf


def _advise(key: str, cells: list[CellSummary]) -> TimeoutAdvice:
    loosest = cells[-1]
    measured = [_setting(key, cell, loosest) for cell in cells]
    fired = any(setting.killed for setting in measured)
    # A timeout that never fired is not why goodput moved.
    paths = ["leaked_share", "error_share", *[_GOODPUT] * fired]
    changed = any(_differ(loosest, cell, path) for cell in cells for path in paths)
    best_cell = _best(key, cells).cell if changed or (fired and not measured[-1].killed) else None
    return TimeoutAdvice(key=key, settings=without(loosest.settings, key), measured=measured, best_cell=best_cell)


def _setting(key: str, cell: CellSummary, loosest: CellSummary) -> TimeoutSetting:
    (killed, share), (_, floor) = _killed(key, cell), _killed(key, loosest)
    states = (cell.clients[key.split(".")[1]] if key.startswith("clients.") else cell).states
    waste, usual = cell.known_leak, loosest.known_leak
    return TimeoutSetting(
        value=cell.settings[key],
        cell=cell.cell,
        killed=killed,
        killed_share=None if share is None or floor is None else max(0.0, share - floor),
        freed_share=None if waste is None or usual is None else usual - waste,
        held_share=None if states is None else sum(states.get(state, 0) for state in _HELD),
        goodput_tokens_per_s=cell.goodput_tokens_per_s,
    )


def _best(key: str, cells: list[CellSummary]) -> CellSummary:
    """A cell never wins by a figure that it lacks."""
    cells = [cell for cell in cells if all(gate.passed for gate in cell.gates)] or cells
    cells = [cell for cell in cells if cell.goodput_tokens_per_s is not None] or cells
    top = max(cells, key=lambda cell: cell.goodput_tokens_per_s or 0)
    cells = [cell for cell in cells if not _differ(top, cell, _GOODPUT)]
    least = min(cells, key=lambda cell: math.inf if cell.known_leak is None else cell.known_leak)
    if least.verdict == "clean":
        cells = [cell for cell in cells if cell.verdict != "unknown" or not cell.hang_ups]
    cells = [cell for cell in cells if not _differ(least, cell, "leaked_share")]
    return min(cells, key=lambda cell: _killed(key, cell)[1] or 0)


def _differ(base: CellSummary, new: CellSummary, path: str) -> bool:
    change = difference(base, new, path)
    return change is not None and change.beyond_noise and abs(change.new - change.base) > MATERIAL * change.base


def _killed(key: str, cell: CellSummary) -> tuple[int, float | None]:
    """How many requests, and their share of those that would otherwise have gone on to an end."""
    if key.startswith("clients."):
        outcomes = cell.clients[key.split(".")[1]].outcomes
        killed = outcomes["timed_out"]
    else:
        outcomes = cell.outcomes
        killed = sum(outcomes[name] for name in _KILLS)
    return killed, ratio(killed, killed + outcomes["completed"])
