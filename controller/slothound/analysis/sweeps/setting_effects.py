"""What a swept setting changed: its worst and best value, by the user's targets if they differ, and leaks it cured."""

from collections.abc import Iterator
from typing import NamedTuple

from slothound.analysis.model import CellSummary, Difference, Summary
from slothound.analysis.requests.time_split import NOTICEABLE_S
from slothound.analysis.statistics.differences import (
    LARGE_CHANGE,
    difference,
    differences,
    families,
    has_survivor_bias,
    headline_paths,
    is_worse,
    jitter,
    magnitude,
    swept_keys,
)
from slothound.analysis.sweeps.streaming import is_priced, is_stream_key
from slothound.analysis.sweeps.timeouts import MATERIAL
from slothound.figure_table import figure_spec
from slothound.scenario.gates import parse_gate

NOTICEABLE_SHARE = 0.1
_LONGEST_GAP = "gap.max"


class Ranking(NamedTuple):
    """The cells of one family, by the first figure that tells them apart."""

    path: str
    worst: CellSummary
    best: CellSummary
    level: list[CellSummary]  # the others that the noise cannot tell from the best
    rank: int  # of the figure: 0 matters most


class SettingEffect(NamedTuple):
    key: str
    families: list[list[CellSummary]]  # one for each combination of the other settings
    quiet: int  # the families in which it stayed inside the noise
    ranking: Ranking | None  # of the family in which it mattered most
    changes: list[Difference]  # from that ranking's worst cell to its best


def setting_effects(summary: Summary) -> Iterator[SettingEffect]:
    """For each swept key that has no analysis of its own."""
    covered = {each.key for each in summary.capacity} | {each.key for each in summary.timeouts}
    covered |= {each.key for each in summary.server_comparisons}
    cells = [cell for cell in summary.cells if cell.valid]
    for key in swept_keys(cells):
        groups = [family for family in families(cells, key) if _varies(family, key)]
        if key in covered or not groups or (is_priced(summary.streaming) and is_stream_key(key)):
            continue
        # The extremes of many cells differ by chance more often than two given cells do.
        among = sum(len(headline_paths(*family[:2])) * (len(family) - 1) for family in groups)
        rankings = [ranking for family in groups if (ranking := _ranking(family, among))]
        top = min(rankings, key=lambda each: (each.rank, -_spread(each)), default=None)
        changes = _changes(top.worst, top.best, among) if top else []
        yield SettingEffect(key, groups, len(groups) - len(rankings), top, changes)


def unproven_change(groups: list[list[CellSummary]]) -> tuple[Difference, CellSummary, CellSummary] | None:
    """The largest change that is too striking to be called noise, though its interval does not rule that out."""
    pairs = [(family[0], cell) for family in groups for cell in family[1:]]
    found = [
        (change, *pair)
        for pair, changes in zip(pairs, differences(pairs), strict=True)
        for change in changes
        if magnitude(change) > LARGE_CHANGE
        and not change.beyond_noise
        and abs(change.new - change.base) > jitter(change.path)
    ]
    return max(found, key=lambda each: magnitude(each[0]), default=None)


def _varies(family: list[CellSummary], key: str) -> bool:
    """Cells that leave a client out are all the same, whatever is swept inside it."""
    return any(cell.settings[key] != family[0].settings[key] for cell in family)


def _target_paths(cell: CellSummary) -> list[str]:
    paths = ([_LONGEST_GAP] if name == "gap" else [f"{name}.p95", f"{name}.p50"] for name in cell.targets)
    return [path for each in paths for path in each]


def _criteria(family: list[CellSummary]) -> list[str]:
    """The figures by which a family is ranked, the weightiest first."""
    first = family[0]
    paths = ["good_share", *_target_paths(first)] if first.targets else []
    paths += [".".join(parse_gate(gate.gate).path) for cell in family for gate in cell.gates if gate.status == "fail"]
    paths += ["error_share", "good_share", "leaked_share", "recovery.time_s"]
    paths += [f"clients.{name}.job.completion_s" for name in first.clients]
    paths += [_LONGEST_GAP] * any(cell.stalls for cell in family)
    useful = any("goodput_tokens_per_s" in headline_paths(first, cell) for cell in family[1:])
    paths += ["goodput_tokens_per_s" if useful else "tokens_per_s"]
    return paths + [path for path in headline_paths(*family[:2]) if path not in paths and path != "tokens_per_s"]


def _ranking(family: list[CellSummary], among: int) -> Ranking | None:
    for rank, path in enumerate(_criteria(family)):
        direction = -1 if figure_spec(path).better == "higher" else 1
        measured = [cell for cell in family if difference(cell, cell, path)]
        measured.sort(key=lambda cell: direction * (cell.figure(path) or 0))
        if measured and _apart(measured[-1], best := measured[0], path, among):
            level = [cell for cell in measured[1:-1] if not _apart(cell, best, path, among)]
            return Ranking(path, measured[-1], best, level, rank)
    return None


def _apart(worse: CellSummary, better: CellSummary, path: str, among: int) -> bool:
    change = difference(worse, better, path, among)
    if change is None or has_survivor_bias(worse, better, path):
        return False
    if path == _LONGEST_GAP:  # it was seen, and is no estimate: it counts once it is a stall or misses the target
        noticeable = worse.stalls or change.base > worse.targets.get("gap", change.base)
        return bool(noticeable) and magnitude(change) >= LARGE_CHANGE
    return change.beyond_noise and magnitude(change) >= MATERIAL


def _spread(ranking: Ranking) -> float:
    return abs((ranking.worst.figure(ranking.path) or 0) - (ranking.best.figure(ranking.path) or 0))


def _changes(base: CellSummary, new: CellSummary, among: int) -> list[Difference]:
    """Those beyond the noise: the cell's first, and then the largest of each client's."""
    targeted = [_LONGEST_GAP] if "gap" in base.targets else []
    paths = [path for path in (*targeted, *headline_paths(base, new)) if path != "goodput_requests_per_s"]
    real = [found for path in paths if _apart(base, new, path, among) and (found := difference(base, new, path, among))]
    of_clients = sorted((change for change in real if change.path.startswith("clients.")), key=magnitude, reverse=True)
    one_each = {change.path.rpartition(".")[0]: change for change in reversed(of_clients)}
    return [change for change in real if change not in of_clients][:2] + sorted(one_each.values(), key=magnitude)[::-1]


def cure_of(name: str, leaking: CellSummary, cells: list[CellSummary]) -> CellSummary | None:
    """The cell most like the leaking one in which this client is clean, and still hangs up if there is such a one."""
    clean = (cell for cell in cells if name in cell.clients and cell.clients[name].verdict == "clean" and cell.valid)

    def distance(cell: CellSummary) -> tuple[int, bool, bool]:
        return len(changed_settings(leaking, cell)), not cell.clients[name].hang_ups, cell.verdict == "leak"

    return min(clean, key=distance, default=None)


def changed_settings(before: CellSummary, after: CellSummary) -> dict[str, object]:
    return {key: value for key, value in after.settings.items() if before.settings.get(key) != value}


def reliefs(leaking: CellSummary, cure: CellSummary, clients: list[str]) -> Iterator[Difference]:
    """The largest real gain in their waits, and the largest in their goodput."""
    for paths in (("ttft.p95", "ttft.p50"), ("goodput_tokens_per_s",)):
        changes = [difference(leaking, cure, f"clients.{name}.{path}") for name in clients for path in paths]
        if real := [each for each in changes if each and _is_relief(each)]:
            yield max(real, key=lambda each: abs(each.new - each.base))


def _is_relief(change: Difference) -> bool:
    noticeable = ".ttft." not in change.path or abs(change.new - change.base) >= NOTICEABLE_S
    return change.beyond_noise and not is_worse(change) and magnitude(change) >= NOTICEABLE_SHARE and noticeable
