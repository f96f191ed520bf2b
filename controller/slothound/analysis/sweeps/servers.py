"""One answer on speed and leaks for each server of a sweep, against the sweep's first.

Speed is that of the clients that wait for their answers. Each launch of a server has luck of its own, so a figure's
interval takes in how it varied from repeat to repeat, and one repeat gives no answer.
"""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from slothound.analysis.attempt import AttemptAnalysis, final_attempts
from slothound.analysis.cell import summarize_cell
from slothound.analysis.model import CellSummary, Difference, LeakAnswer, ServerComparison, SpeedAnswer
from slothound.analysis.statistics.differences import difference, families, is_worse
from slothound.analysis.statistics.intervals import t_margin
from slothound.analysis.sweeps.comparison import Change, is_noticeable, judge, server_faults

TOLERANCE = 0.05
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
    changes: list[Change] = []
    repeats_of = {cell.cell: _repeats(attempts[cell.cell]) for cell in (base, new)}
    if base.valid and new.valid and not broken:
        waiting = [name for name in base.clients if _waits(name, base) and _waits(name, new)]
        paths = [f"clients.{name}.{figure}" for name in waiting for figure in _SPEED_FIGURES]
        paths = [path for path in paths if difference(base, new, path)]
        among = len(paths) * pairs
        paths += [f"clients.{name}.error_share" for name in waiting if new.clients[name].errors]
        base, new = (_across_repeats(cell, repeats_of[cell.cell], [*paths, "leaked_share"]) for cell in (base, new))
        found = (difference(base, new, path, among) for path in paths)
        changes = [judge(base, new, each, TOLERANCE) for each in found if each]
    repeats = min(len(base.attempts), len(new.attempts))
    speed = "fails" if broken else _speed(changes) if repeats > 1 else "unknown"
    leaks = _leaks(base, new, repeats_of)
    return ServerComparison(
        key=key,
        base_cell=base.cell,
        new_cell=new.cell,
        speed=speed,
        leaks=leaks,
        changes=[each.difference for each in changes],
        leak_change=difference(base, new, "leaked_share"),
        shown=[each.difference.path for each in changes if repeats > 1 and _is_shown(each)],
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


def _across_repeats(cell: CellSummary, repeats: list[CellSummary], paths: list[str]) -> CellSummary:
    """A cell's own interval for a median leaves the repeats out where each has few requests."""
    bounds = dict(cell.bounds)
    for path in paths:
        values = [value for each in repeats if (value := each.figure(path)) is not None]
        low, high = bounds.pop(path, (0, None))
        if len(values) > 1 and (pooled := cell.figure(path)) is not None:
            margin = t_margin(values)
            bounds[path] = max(0, min(low, pooled - margin)), high and max(high, pooled + margin)
    return replace(cell, bounds=bounds)


def _is_shown(change: Change) -> bool:
    """A few milliseconds more of waiting are a large share of a short wait, and still no news."""
    return change.judgement in ("regression", "improvement") and is_noticeable(change.difference)


def _speed(changes: list[Change]) -> SpeedAnswer:
    if directions := {is_worse(each.difference) for each in changes if _is_shown(each)}:
        return "mixed" if len(directions) == 2 else "slower" if True in directions else "faster"
    return "no difference shown" if any(bounds_speed(each.difference) for each in changes) else "unknown"


def bounds_speed(change: Difference) -> bool:
    """Whether it limits how much faster or slower tokens come. A first token's wait says little of that."""
    closed = change.change_low is not None and change.change_low > -1 and change.change_high is not None
    return closed and change.path.endswith(("tokens_per_s", "tpot.p50"))


def _leaks(base: CellSummary, new: CellSummary, repeats_of: Mapping[int, list[CellSummary]]) -> LeakAnswer:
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
