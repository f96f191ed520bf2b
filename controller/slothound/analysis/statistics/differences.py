"""Sets cells side by side: which differ in one setting alone, and whether a figure differs by more than its noise."""

import json
import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from slothound.analysis.model import CellSummary, CommonFigures, Difference
from slothound.analysis.statistics.intervals import t_factor, widening, wilson
from slothound.figure_table import figure_spec, headline_figures, samples_needed, split_path

# Scheduling shifts every request of a run alike, by about this much, so no interval within a run shows it.
JITTER_S = {"ttft": 0.005, "total": 0.005, "tpot": 0.0001, "freeze": 0.25}
NEGLIGIBLE = 0.01
SURVIVOR_BIAS = 0.05  # of requests: with that many more lost, the times of the rest are not comparable
LARGE_CHANGE = 0.25  # a change of this size is not put down to noise just because its interval is wide
LONGEST_FREEZE = "freeze.longest_s"
MIN_REQUESTS = 3
MIN_REPEATS, MAX_REPEATS = 3, 30


def settings_key(settings: Mapping[str, Any]) -> str:
    """Equal for equal settings, in any order, and for 8 and 8.0."""
    return json.dumps(json.loads(json.dumps(settings), parse_int=float), sort_keys=True)


def without(settings: Mapping[str, Any], key: str) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if name != key}


def swept_keys(cells: Iterable[CellSummary]) -> list[str]:
    return list(dict.fromkeys(key for cell in cells for key in cell.settings))


def families(cells: Iterable[CellSummary], key: str) -> list[list[CellSummary]]:
    """Groups of cells that agree on every setting but `key`. A client's key means nothing where it is left out."""
    block, *inside = key.split(".")
    client = inside[0] if block == "clients" and len(inside) > 1 else None
    groups: dict[str, list[CellSummary]] = {}
    for cell in cells:
        if key in cell.settings and (client is None or client in cell.clients):
            groups.setdefault(settings_key(without(cell.settings, key)), []).append(cell)
    return list(groups.values())


def headline_paths(base: CellSummary, new: CellSummary) -> list[str]:
    """The figures by which two cells are compared.

    Throughput counts the tokens of answers that were then given up, so where there are such, only goodput is compared.
    Where the two are the same, one of them is enough.
    """
    pair = (base, new)
    lossy = any(_lost_share(cell) > NEGLIGIBLE for cell in pair)
    left_out = {
        "tokens_per_s": lossy,
        "goodput_tokens_per_s": not lossy and all(cell.goodput_tokens_per_s == cell.tokens_per_s for cell in pair),
        "good_share": not base.targets or base.targets != new.targets,
    }
    paths = [figure.name for figure in headline_figures("cell") if not left_out.get(figure.name)]
    for name, client in base.clients.items():
        # A job's items wait their turn by design, and the more so the better it overlaps them.
        skipped = ["ttft", "total"] if client.job else ["job", "total", "tpot"] if client.paced else ["job"]
        frozen = any(cell.figure(f"clients.{name}.{LONGEST_FREEZE}") for cell in pair)
        skipped += [] if frozen else ["freeze"]
        own = (figure.name for figure in headline_figures("client"))
        paths += [f"clients.{name}.{figure}" for figure in own if figure.partition(".")[0] not in skipped]
    return paths


def _lost_share(figures: CommonFigures) -> float:
    """Of the requests that ended, those whose client wanted an answer and got none."""
    clients = figures.clients.values() if isinstance(figures, CellSummary) else [figures]
    gave_up = sum(each.outcomes["abandoned"] for each in clients if getattr(each, "kind", "") != "abandoning")
    return (figures.errors + figures.outcomes["timed_out"] + gave_up) / max(1, figures.ended)


def has_survivor_bias(base: CellSummary, new: CellSummary, path: str) -> bool:
    """A time is of the requests that got that far, so it falls when the slow ones fail. That is no gain."""
    if figure_spec(path).unit != "seconds" or path.endswith(("recovery.time_s", "gap.max", LONGEST_FREEZE)):
        return False
    quick, slow = sorted((base, new), key=lambda cell: cell.figure(path) or 0)
    return _lost_share(_owner(quick, path)) > _lost_share(_owner(slow, path)) + SURVIVOR_BIAS


def _owner(cell: CellSummary, path: str) -> CommonFigures:
    client, _ = split_path(path)
    return cell if client is None else cell.clients[client]


def difference(base: CellSummary, new: CellSummary, path: str, among: int = 1) -> Difference | None:
    """None unless both cells have the figure. `among` is how many are compared, of which some differ by chance."""
    before, after = base.figure(path), new.figure(path)
    if before is None or after is None:
        return None
    is_leak = path.endswith("leaked_share")
    if is_leak and any(_owner(cell, path).known_leak is None for cell in (base, new)):
        return None
    stretch = 1 if is_leak else widening(among)
    (base_down, base_up), (new_down, new_up) = (
        [margin * stretch for margin in _margins(cell, path)] for cell in (base, new)
    )
    # Independent errors add in quadrature. The ledger's bounds are limits and not errors, so they add up in full.
    add = operator.add if is_leak else math.hypot
    jitter_s = jitter(path)
    low = after - before - max(jitter_s, add(new_down, base_up))
    high = after - before + max(jitter_s, add(new_up, base_down))
    change_low = change_high = math.inf
    if before:
        change_low = min(_least_ratio(after, new_down, before, base_up), max(0, after - jitter_s) / before) - 1
        least_inverse = _least_ratio(before, base_down, after, new_up)
        change_high = max(1 / least_inverse if least_inverse else math.inf, (after + jitter_s) / before) - 1
    is_share = figure_spec(path).is_share
    return Difference(
        path=path,
        base=before,
        new=after,
        low=max(low, -1 if is_share else -math.inf) if math.isfinite(low) else None,
        high=min(high, 1 if is_share else math.inf) if math.isfinite(high) else None,
        change_low=change_low if math.isfinite(change_low) else None,
        change_high=change_high if math.isfinite(change_high) else None,
    )


def _least_ratio(top: float, down: float, bottom: float, up: float) -> float:
    """The lower limit of top / bottom, from how far the one may be lower and the other higher (Fieller's interval).

    It is never negative, and it is above 1 exactly when the lower limit of their difference is above 0.
    """
    if down >= top or math.isinf(up):
        return 0
    room = top**2 - down**2
    divisor = top * bottom + math.sqrt(room * up**2 + (bottom * down) ** 2)
    return room / divisor if divisor else math.inf


def jitter(path: str) -> float:
    return JITTER_S.get(path.rpartition(".")[0].rpartition(".")[2], 0)


def differences(pairs: Sequence[tuple[CellSummary, CellSummary]]) -> list[list[Difference]]:
    """For each pair, those of its headline figures, with intervals that hold together."""
    paths = [[path for path in headline_paths(*pair) if difference(*pair, path)] for pair in pairs]
    among = sum(map(len, paths))
    return [
        [found for path in shared if (found := difference(base, new, path, among))]
        for (base, new), shared in zip(pairs, paths, strict=True)
    ]


def _margins(cell: CellSummary, path: str) -> tuple[float, float]:
    """How far below and above its value the figure may lie."""
    value, bounds = cell.figure(path) or 0, cell.bounds.get(path)
    of_cache = path.endswith("cache.lost_share")
    if of_cache or path in ("error_share", "good_share"):
        requests = int(cell.figure(path.removesuffix("lost_share") + "n") or 0) if of_cache else cell.ended
        low, high = wilson(value, max(1, requests))
        bounds = (min(low, bounds[0]), max(high, bounds[1] or 0)) if bounds else (low, high)
    if path.endswith(LONGEST_FREEZE):  # it was seen, and is no estimate, but the same prefill takes longer on some days
        return max(LARGE_CHANGE * value, value - bounds[0] if bounds else 0), LARGE_CHANGE * value
    # Batches that all share the same request or two agree for that reason alone.
    lone = figure_spec(path).is_rate and len(cell.attempts) == 1 and _owner(cell, path).requests < MIN_REQUESTS
    if bounds is None or lone:
        return math.inf, math.inf
    return max(0, value - bounds[0]), math.inf if bounds[1] is None else max(0, bounds[1] - value)


def is_undecided(change: Difference, least: float) -> bool:
    """It moved by more than `least`, towards a side on which too few samples leave its interval open."""
    is_open = (change.low if change.new > change.base else change.high) is None
    return is_open and magnitude(change) > least and abs(change.new - change.base) > jitter(change.path)


def repeats_to_settle(base: CellSummary, new: CellSummary, change: Difference) -> int | None:
    """About how many repeats of each cell would tell a change of this size from the noise. None: over MAX_REPEATS."""
    path, size = change.path, abs(change.new - change.base)
    reach = change.low if change.new > change.base else change.high
    if reach is None:  # a percentile that lacks samples, or a figure that has no interval within one repeat
        block, _, name = path.rpartition(".")
        if not name[1:].isdecimal():
            return MIN_REPEATS
        wanted = samples_needed(int(name[1:]))
        each = [wanted * len(cell.attempts) / (cell.figure(f"{block}.n") or 1) for cell in (base, new)]
        needed = max(MIN_REPEATS, *map(math.ceil, each))
        return needed if needed <= MAX_REPEATS else None
    # An interval is cut off at the least and the most that a figure can be, so its longer side gives its width.
    margins = [max(margin for margin in _margins(cell, path) if math.isfinite(margin)) for cell in (base, new)]
    stretch = max(1, abs(reach - (change.new - change.base)) / (math.hypot(*margins) or 1))

    def shrinkage(cell: CellSummary, repeats: int) -> float:
        had = len(cell.attempts)
        return t_factor(repeats) / t_factor(had) if cell.throughput_interval == "repeats" else math.sqrt(had / repeats)

    for repeats in range(max(MIN_REPEATS, 1 + min(len(base.attempts), len(new.attempts))), MAX_REPEATS + 1):
        if stretch * math.hypot(margins[0] * shrinkage(base, repeats), margins[1] * shrinkage(new, repeats)) < size:
            return repeats
    return None


def is_worse(change: Difference) -> bool:
    return (change.new < change.base) == (figure_spec(change.path).better == "higher")


def magnitude(change: Difference) -> float:
    """How large it is: in points for a share, and relative to the base for anything else."""
    if figure_spec(change.path).is_share:
        return abs(change.new - change.base)
    return math.inf if change.change is None else abs(change.change)
