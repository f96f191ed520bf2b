"""Compares two runs, cell by cell.

A change is a regression when it is for the worse, beyond the noise and beyond the tolerance. So is anything that worked
and no longer does: a gate, a verdict, a cell that the server now fails. What keeps the comparison from ruling a
regression out is an open question, and no pass. Cells are matched by their settings.
"""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from msgspec import Struct

from slothound.analysis.checks import Status, exit_code
from slothound.analysis.model import Capacity, CellSummary, Difference, GateResult, Summary
from slothound.analysis.requests.time_split import NOTICEABLE_S
from slothound.analysis.statistics.differences import (
    LARGE_CHANGE,
    differences,
    has_survivor_bias,
    is_undecided,
    is_worse,
    jitter,
    magnitude,
    repeats_to_settle,
    settings_key,
)
from slothound.records.types import Problem

Judgement = Literal[
    "regression", "improvement", "within tolerance", "noise", "not proven", "no interval", "fewer served"
]
_SERVERS_FAULT = ("server_down", "server_hung", "no_answers")


class Change(Struct, frozen=True):
    difference: Difference
    judgement: Judgement
    repeats_needed: int | None = None  # about how many of each run would settle one that is not proven


class Breakage(NamedTuple):
    """Something that was well in the base run's cell, and is broken or no longer shown in the new one."""

    code: Literal["service", "leak", "job_time", "job_items", "recovery", "gate", "verdict", "throughput"]
    client: str = ""
    gates: tuple[GateResult, ...] = ()  # the base run's result, and the new one's


class CellPair(NamedTuple):
    base: CellSummary
    new: CellSummary
    changes: list[Change]
    regressions: list[Breakage | Change]
    open_questions: list[Breakage | Change]  # why a regression cannot be ruled out

    @property
    def status(self) -> Status:
        return "failure" if self.regressions else "error" if self.open_questions else "pass"


class CellObstacle(NamedTuple):
    """Why a cell is not compared, or not in full."""

    code: Literal["simulated", "now_fails", "mended", "invalid", "clients", "repeat_missing", "only_new", "only_base"]
    status: Status
    base: CellSummary  # both are the one cell, if it has no match
    new: CellSummary


class RunObstacle(NamedTuple):
    code: Literal["base_unfinished", "new_unfinished", "nothing_served", "no_cells"]
    status: Status


Obstacle = CellObstacle | RunObstacle


class CapacityChange(NamedTuple):
    code: Literal["no_search", "no_base", "base_unfinished", "held", "fell", "fell_below", "unproven"]
    status: Status
    base: Capacity
    new: Capacity  # the base run's again, if the new run has no such search

    @property
    def change(self) -> float:
        return (self.new.value or 0) / (self.base.value or 1) - 1


class ComparedRuns(NamedTuple):
    base: Summary
    new: Summary
    tolerance: float
    checks: list[CapacityChange | Obstacle]
    pairs: list[CellPair]

    @property
    def exit_code(self) -> int:
        return exit_code({each.status for each in self.checks} | {pair.status for pair in self.pairs})


def compare_runs(base: Summary, new: Summary, tolerance: float) -> ComparedRuns:
    pairs, obstacles = _pair(base, new)
    found = {(each.key, settings_key(each.settings)): each for each in new.capacity}
    searches = [
        _capacity_change(was, found.get((was.key, settings_key(was.settings))), tolerance)
        for was in base.capacity
        if base.simulated == new.simulated
    ]
    if new.nothing_served and base.nothing_served:
        obstacles.append(RunObstacle("nothing_served", "error"))
    if not (pairs or searches or any(each.status == "failure" for each in obstacles)):
        obstacles.append(RunObstacle("no_cells", "error"))
    # A search's probes lie at the very edge of its gates, so one that tips over is news only if the capacity fell.
    gates_count = not new.capacity or any(each.status == "failure" for each in searches)
    cells = [
        _compare(*pair, [_judge(*pair, each, tolerance) for each in changes], bool(new.capacity), gates_count)
        for pair, changes in zip(pairs, differences(pairs), strict=True)
    ]
    return ComparedRuns(base, new, tolerance, [*searches, *obstacles], cells)


def server_faults(cell: CellSummary) -> list[Problem]:
    return [each for each in cell.problems if each.kind in _SERVERS_FAULT]


def _pair(base: Summary, new: Summary) -> tuple[list[tuple[CellSummary, CellSummary]], list[Obstacle]]:
    """The cells that can be compared, and an obstacle for each thing that cannot."""
    unmatched = {settings_key(cell.settings): cell for cell in base.cells}
    obstacles: list[Obstacle] = []
    pairs, extra = [], []
    for cell in new.cells:
        if (partner := unmatched.pop(settings_key(cell.settings), None)) is None:
            extra.append(CellObstacle("only_new", "skipped", cell, cell))
            continue
        if obstacle := _obstacle(partner, cell):
            obstacles.append(obstacle)
        alike = partner.simulated == cell.simulated and partner.clients.keys() == cell.clients.keys()
        if partner.valid and cell.valid and alike:
            pairs.append((partner, cell))
    if base.capacity and new.capacity:  # two searches probe different values, and their answers are what is compared
        return pairs, obstacles
    obstacles += [*extra, *(CellObstacle("only_base", "error", cell, cell) for cell in unmatched.values())]
    if base.unfinished:
        obstacles.append(RunObstacle("base_unfinished", "skipped"))
    if new.unfinished:
        obstacles.append(RunObstacle("new_unfinished", "error"))
    return pairs, obstacles


def _obstacle(base: CellSummary, new: CellSummary) -> CellObstacle | None:
    if base.simulated != new.simulated:
        return CellObstacle("simulated", "error", base, new)
    if server_faults(new) and base.valid and not server_faults(base):
        return CellObstacle("now_fails", "failure", base, new)
    if server_faults(base) and new.valid and not new.problems and not base.valid:
        return CellObstacle("mended", "skipped", base, new)
    if not (base.valid and new.valid):
        return CellObstacle("invalid", "error", base, new)
    if base.clients.keys() != new.clients.keys():
        return CellObstacle("clients", "error", base, new)
    return CellObstacle("repeat_missing", "error", base, new) if new.problems else None


def _capacity_change(was: Capacity, now: Capacity | None, tolerance: float) -> CapacityChange:
    """It fell if the new run breaches a gate at a load with which the base run was proven to meet them."""
    if now is None:
        return CapacityChange("no_search", "error", was, was)
    if was.value is None:
        settled = was.finished and was.unproven_at is None and now.finished
        return CapacityChange("no_base", "pass" if settled else "error", was, now)
    held = CapacityChange("held", "pass", was, now)
    if held.change >= -tolerance:
        above_range = was.fails_at is not None and (now.value or 0) >= was.fails_at
        return held if was.finished or above_range else CapacityChange("base_unfinished", "error", was, now)
    if now.fails_at is not None and now.fails_at <= was.value:
        exact = now.finished and (now.value is not None or now.unproven_at is None)
        return CapacityChange("fell" if exact else "fell_below", "failure", was, now)
    return CapacityChange("unproven", "error", was, now)


def _compare(base: CellSummary, new: CellSummary, changes: list[Change], probe: bool, gates_count: bool) -> CellPair:
    ranked = sorted(changes, key=lambda each: magnitude(each.difference), reverse=True)
    worse = [each for each in ranked if each.judgement == "regression"]
    doubted = [each for each in ranked if each.judgement == "not proven" and _is_alarming(each.difference)]
    before = {gate.gate: gate for gate in base.gates}
    gates = [(was, now) for now in new.gates if (was := before.get(now.gate))]
    failing = [Breakage("gate", gates=(was, now)) for was, now in gates if was.passed and now.status == "fail"]
    unsettled = [
        Breakage("gate", gates=(was, now))
        for was, now in gates
        if (was.status, now.status) in (("pass", "unknown"), ("unknown", "fail"))
    ]
    regressions: list[Breakage | Change] = [*_breakages(base, new), *failing * gates_count, *worse]
    open_questions: list[Breakage | Change] = [] if probe else [*unsettled, *_lost_evidence(base, new), *doubted]
    return CellPair(base, new, changes, regressions, open_questions)


def _judge(base: CellSummary, new: CellSummary, change: Difference, tolerance: float) -> Change:
    if not is_worse(change) and has_survivor_bias(base, new, change.path):
        return Change(change, "fewer served")
    if change.beyond_noise:
        if change.change is not None and abs(change.change) <= tolerance:
            return Change(change, "within tolerance")
        return Change(change, "regression" if is_worse(change) else "improvement")
    if magnitude(change) > tolerance and is_noticeable(change):
        two_repeats = any(cell.throughput_interval == "repeats" and len(cell.attempts) == 2 for cell in (base, new))
        if two_repeats or is_undecided(change, tolerance) or magnitude(change) >= LARGE_CHANGE:
            return Change(change, "not proven", repeats_to_settle(base, new, change))
    return Change(change, "no interval" if change.low is None or change.high is None else "noise")


def is_noticeable(change: Difference) -> bool:
    """A few milliseconds more of waiting are a large share of a short wait, and still no news."""
    size, waits = abs(change.new - change.base), any(f".{block}." in change.path for block in ("ttft", "total"))
    return size > jitter(change.path) and (not waits or size >= NOTICEABLE_S)


def _is_alarming(change: Difference) -> bool:
    """Too large a turn for the worse to pass unexplained. A tail moves about twice as much by chance as the rest."""
    return is_worse(change) and magnitude(change) >= LARGE_CHANGE * (2 if change.path.endswith(".p95") else 1)


def _breakages(base: CellSummary, new: CellSummary) -> Iterator[Breakage]:
    if base.served and not new.served:
        yield Breakage("service")
    for name, client in new.clients.items():
        before = base.clients[name]
        if client.verdict == "leak" and before.verdict != "leak":
            yield Breakage("leak", name)
        if before.job and client.job and before.job.completion_s is not None:
            if client.job.completion_s is None:
                yield Breakage("job_time", name)
            elif before.job.completed == before.job.items and client.job.completed < client.job.items:
                yield Breakage("job_items", name)
    if base.recovery and new.recovery and base.recovery.time_s is not None and new.recovery.time_s is None:
        yield Breakage("recovery")


def _lost_evidence(base: CellSummary, new: CellSummary) -> Iterator[Breakage]:
    """What the base run showed to be well, and the new run does not show at all."""
    for name, client in new.clients.items():
        if (base.clients[name].verdict, client.verdict) == ("clean", "unknown"):
            yield Breakage("verdict", name)
    if base.tokens_per_s is not None and new.tokens_per_s is None:
        yield Breakage("throughput")
