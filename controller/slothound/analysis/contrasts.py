"""Sets cells side by side: which differ in one setting alone, and whether a figure differs by more than its noise."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from slothound.analysis.intervals import widening, wilson
from slothound.analysis.model import CellSummary, Difference, Interval
from slothound.analysis.wording import figure_name, figure_text, signed_percent

HIGHER_IS_BETTER = ("tokens_per_s", "goodput_requests_per_s", "good_share")
# Scheduling shifts every request of a run alike, by about this much, so no interval within a run shows it.
JITTER_S = {"ttft": 0.005, "total": 0.005, "tpot": 0.0001}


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


def headline_paths(cell: CellSummary) -> list[str]:
    """The figures by which two cells are compared."""
    paths = ["leaked_share", "tokens_per_s", "goodput_requests_per_s", "error_share", "recovery.time_s"]
    for name, client in cell.clients.items():
        own = ["job.completion_s", "ttft.p50", "ttft.p95"]
        own += [] if client.paced else ["total.p50", "total.p95", "tpot.p50"]
        paths += [f"clients.{name}.{path}" for path in own]
    return paths


def difference(base: CellSummary, new: CellSummary, path: str, among: int = 1) -> Difference | None:
    """None unless both cells have the figure. `among` is how many are looked at, of which some differ by chance."""
    before, after = base.figure(path), new.figure(path)
    if before is None or after is None:
        return None
    (base_low, base_high), (new_low, new_high) = _interval(base, path, before), _interval(new, path, after)
    # Independent errors add in quadrature. The ledger's bounds are limits and not errors, so they add up in full.
    add = (lambda a, b: a + b) if path.endswith("leaked_share") else (lambda a, b: math.hypot(a, b) * widening(among))
    jitter_s = JITTER_S.get(path.rpartition(".")[0].rpartition(".")[2], 0)
    low = after - before - max(jitter_s, add(after - new_low, base_high - before))
    high = after - before + max(jitter_s, add(new_high - after, before - base_low))
    return Difference(
        path=path,
        base=before,
        new=after,
        low=low if math.isfinite(low) else None,
        high=high if math.isfinite(high) else None,
    )


def differences(pairs: Sequence[tuple[CellSummary, CellSummary]]) -> list[list[Difference]]:
    """For each pair, those of its headline figures, with intervals that hold together."""
    paths = [[path for path in headline_paths(base) if difference(base, new, path)] for base, new in pairs]
    among = sum(map(len, paths))
    return [
        [found for path in shared if (found := difference(base, new, path, among))]
        for (base, new), shared in zip(pairs, paths, strict=True)
    ]


def _interval(cell: CellSummary, path: str, value: float) -> tuple[float, float]:
    bounds: Interval | None = cell.bounds.get(path)
    if path == "error_share":
        low, high = wilson(value, cell.requests - cell.outcomes["cut"] - cell.outcomes["lost"])
        return (min(low, bounds[0]), max(high, bounds[1] or 0)) if bounds else (min(low, value), max(high, value))
    if bounds is None:
        return -math.inf, math.inf
    return bounds[0], math.inf if bounds[1] is None else bounds[1]


def is_undecided(change: Difference, least: float) -> bool:
    """It moved by more than `least`, towards a side on which too few samples leave its interval open."""
    return (change.low if change.new > change.base else change.high) is None and weight(change) > least


def is_worse(change: Difference) -> bool:
    return (change.new < change.base) == change.path.endswith(HIGHER_IS_BETTER)


def weight(change: Difference) -> float:
    """How large it is: in points for a share, and relative to the base for anything else."""
    if change.path.endswith("_share"):
        return abs(change.new - change.base)
    return math.inf if change.change is None else abs(change.change)


def describe(change: Difference) -> str:
    path = change.path
    verb = "rose" if change.new > change.base else "fell"
    before, after = figure_text(path, change.base), figure_text(path, change.new)
    if path.endswith("_per_s"):
        before = before.partition(" ")[0]
    relative = "" if path.endswith("_share") or not change.change else f" ({signed_percent(change.change)})"
    return f"{figure_name(path)} {verb} from {before} to {after}{relative}"
