"""One answer on speed and leaks for each server of a sweep, against the sweep's first.

Speed is that of the clients that wait for their answers. Each launch of a server has luck of its own, so a figure's
interval takes in how it varied from repeat to repeat, and one repeat gives no answer.
"""

import math
from collections.abc import Iterator, Mapping
from statistics import fmean

from msgspec.structs import replace

from slothound.analysis.attempt import AttemptAnalysis, final_attempts
from slothound.analysis.cell import summarize_cell
from slothound.analysis.model import CellSummary, Difference, LeakAnswer, ServerComparison, SpeedAnswer
from slothound.analysis.statistics.differences import difference, families, has_survivor_bias, is_worse, magnitude
from slothound.analysis.statistics.intervals import t_margin, widening
from slothound.analysis.sweeps.comparison import is_noticeable, server_faults
from slothound.figure_table import figure_spec

Repeats = Mapping[int, list[CellSummary]]  # by cell: each valid repeat, summarised on its own

TOLERANCE = 0.05
_WIDEST_LOG_MARGIN = math.log(100)  # an interval of over 100 times each way bounds nothing
_PROGRAM_KEYS = ("binary", "command", "url")
_SPEED_FIGURES = ("tokens_per_s", "tpot.p50", "ttft.p50")


def server_comparisons(
    cells: list[CellSummary], attempts: Mapping[int, list[AttemptAnalysis]]
) -> Iterator[ServerComparison]:
    """`attempts` are by cell. The cells of an older folder name no server, and keep the findings that they had."""
    if any(cell.server_title for cell in cells):
        for key in (*(f"server.{name}" for name in _PROGRAM_KEYS), "server"):
            for base, *others in families(cells, key):
                if key != "server" or any(_program(each) != _program(base) for each in others):
                    yield from (_compare(key, base, new, attempts, len(others)) for new in others)


def _program(cell: CellSummary) -> list[object]:
    return [(cell.settings["server"] or {}).get(name) for name in _PROGRAM_KEYS]


def _compare(
    key: str, base: CellSummary, new: CellSummary, attempts: Mapping[int, list[AttemptAnalysis]], pairs: int
) -> ServerComparison:
    broken = base.valid and base.served and bool(not new.served if new.valid else server_faults(new))
    repeats = {cell.cell: _repeats(attempts[cell.cell]) for cell in (base, new)}
    paths: list[str] = []
    if base.valid and new.valid and not broken:
        waiting = [name for name in base.clients if _waits(name, base) and _waits(name, new)]
        paths = [f"clients.{name}.{figure}" for name in waiting for figure in _SPEED_FIGURES]
        paths += [f"clients.{name}.error_share" for name in waiting if new.clients[name].errors]
    changes = [found for path in paths if (found := _change(base, new, repeats, path, len(paths) * pairs))]
    repeated = min(map(len, repeats.values())) > 1
    shown = [each for each in changes if repeated and _is_shown(base, new, each)]
    speed = "fails" if broken else _speed(changes, shown) if repeated else "unknown"
    leaks = _leaks(base, new, repeats)
    return ServerComparison(
        key=key,
        base_cell=base.cell,
        new_cell=new.cell,
        speed=speed,
        leaks=leaks,
        changes=changes,
        leak_change=_change(base, new, repeats, "leaked_share"),
        shown=[each.path for each in shown],
        regression=key == "server.binary" and (speed in ("fails", "slower", "mixed") or leaks == "new leak"),
    )


def _waits(name: str, cell: CellSummary) -> bool:
    """What a client that means to hang up gets done depends on its patience, and a paced one's on its own pace."""
    client = cell.clients.get(name)
    if client is None or client.paced or client.kind == "abandoning":
        return False
    return client.outcomes["completed"] > 0 and (client.stream or not client.hang_ups)


def _repeats(attempts: list[AttemptAnalysis]) -> list[CellSummary]:
    return [summarize_cell([each]) for each in final_attempts(attempts) if each.attempt.valid]


def _change(base: CellSummary, new: CellSummary, repeats: Repeats, path: str, among: int = 1) -> Difference | None:
    """Noise multiplies a speed or a time, so their intervals are Student's on the logarithms of the repeats."""
    before, after = ([each.figure(path) for each in repeats[cell.cell]] for cell in (base, new))
    found = difference(_widened(base, before, path), _widened(new, after, path), path, among)
    old_logs, new_logs = ([math.log(value) for value in values if value] for values in (before, after))
    whole = len(old_logs) == len(before) > 1 and len(new_logs) == len(after) > 1
    if not (found and whole) or figure_spec(path).is_share:
        return found
    margin = math.hypot(t_margin(old_logs), t_margin(new_logs)) * widening(among)
    centres = (math.log(found.new / found.base), fmean(new_logs) - fmean(old_logs))  # pooled, and repeat by repeat
    if margin > _WIDEST_LOG_MARGIN:
        return replace(found, low=None, high=None, change_low=None, change_high=None)
    low, high = math.expm1(min(centres) - margin), math.expm1(max(centres) + margin)
    return replace(found, low=low * found.base, high=high * found.base, change_low=low, change_high=high)


def _widened(cell: CellSummary, repeats: list[float | None], path: str) -> CellSummary:
    """A cell's own bounds may leave out how a figure varies from repeat to repeat."""
    bounds, values = dict(cell.bounds), [value for value in repeats if value is not None]
    low, high = bounds.pop(path, (0, None))
    if len(values) > 1 and (pooled := cell.figure(path)) is not None:
        margin = t_margin(values)
        bounds[path] = max(0, min(low, pooled - margin)), None if high is None else max(high, pooled + margin)
    return replace(cell, bounds=bounds)


def _is_shown(base: CellSummary, new: CellSummary, change: Difference) -> bool:
    real = change.beyond_noise and magnitude(change) > TOLERANCE and is_noticeable(change)
    return real and (is_worse(change) or not has_survivor_bias(base, new, change.path))


def _speed(changes: list[Difference], shown: list[Difference]) -> SpeedAnswer:
    if directions := set(map(is_worse, shown)):
        return "mixed" if len(directions) == 2 else "slower" if True in directions else "faster"
    return "no difference shown" if any(map(bounds_speed, changes)) else "unknown"


def bounds_speed(change: Difference) -> bool:
    """Whether it limits how much faster or slower tokens come. A first token's wait says little of that."""
    closed = change.change_low is not None and change.change_low > -1 and change.change_high is not None
    return closed and change.path.endswith(("tokens_per_s", "tpot.p50"))


def _leaks(base: CellSummary, new: CellSummary, repeats_of: Repeats) -> LeakAnswer:
    """Client by client. A leak in only one of several repeats may have missed the other server by chance."""

    def verdict(cell: CellSummary, name: str) -> str:
        client, repeats = cell.clients.get(name), repeats_of[cell.cell]
        if not (cell.valid and client and (client.hang_ups or client.verdict == "leak")):
            return "untried"
        seen = [each.clients[name].verdict for each in repeats]
        return "rare" if seen.count("leak") == 1 and "clean" in seen else client.verdict

    pairs = {(verdict(base, name), verdict(new, name)) for name in base.clients} - {("untried", "untried")}
    if ("clean", "leak") in pairs:
        return "new leak"
    if any(set(pair) <= {"leak", "rare"} for pair in pairs):
        return "both leak"
    if not pairs or pairs - {("clean", "clean"), ("leak", "clean")}:
        return "unknown"
    return "cured" if ("leak", "clean") in pairs else "neither leaks"
