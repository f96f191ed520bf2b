"""A tuning's result, from its run folder. Once there is a confirmation, no figure of the search goes into it."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from slothound.analysis.attempt import AttemptAnalysis
from slothound.analysis.capacity.result import capacity_of, is_alone
from slothound.analysis.cell import summarize_cell
from slothound.analysis.checks import Status, exit_code, search_status
from slothound.analysis.gates import result_of
from slothound.analysis.model import Capacity, CellSummary, Difference, GateResult, Summary
from slothound.analysis.statistics.differences import LARGE_CHANGE, headline_paths, is_worse, magnitude
from slothound.analysis.summary import summarize
from slothound.analysis.sweeps.comparison import is_noticeable, server_faults
from slothound.analysis.sweeps.servers import TOLERANCE
from slothound.analysis.tuning.aims import Aims
from slothound.analysis.tuning.candidates import (
    AttemptSummaries,
    candidates_of,
    cells_of,
    figures_of,
    is_degraded,
    launch_settings,
    leader_of,
)
from slothound.analysis.tuning.confirmation import Round, change_of, gain_of, rounds_of
from slothound.analysis.tuning.model import STAGE, Gain, Launch, Tuning, TuningVerdict, plan_of
from slothound.records.types import RunInfo
from slothound.scenario.gates import parse_gate
from slothound.scenario.model import Scenario, Search

_NOT_RULED_OUT = 2  # while the gain may be this large, the defaults are not shown to be as good


class _Side(NamedTuple):
    """The baseline or the challenger."""

    attempts: list[AttemptAnalysis]
    cell: CellSummary
    launch: Launch


def tuning_of(info: RunInfo, attempts: list[AttemptAnalysis]) -> Tuning:
    scenario = Scenario.model_validate({key: value for key, value in info.scenario.items() if key != "sweep"})
    plan, aims, search = plan_of(info), Aims.of(scenario), scenario.search
    candidates = candidates_of(attempts, aims, search, AttemptSummaries())
    tried = {key for each in candidates if each.outcome != "invalid" for key in each.settings}
    out_of_time = any(each.attempt.spent_budget_s for own in cells_of(attempts, "search") for each in own)
    nothing = Launch(command=[], settings={}, figures={})
    tuning = Tuning(
        name=info.name,
        simulated=info.simulated,
        goal=aims.goal,
        aims=[gate.text for gate in aims.gates],
        verdict="unknown",
        exit_code=exit_code(["error"]),
        baseline=nothing,
        best=nothing,
        load=plan.load,
        pinned=plan.pinned,
        cut_short=out_of_time,
        untried=[key for key in plan.keys if key not in tried and out_of_time],
        on_request=plan.on_request,
        trades_quality=plan.trades_quality,
        candidates=candidates,
        took_s=sum(_working_s(attempts)),
    )
    if not candidates:
        sized = [_side(own, scenario, attempts).launch for own in cells_of(attempts, "sizing")] or [nothing]
        unmeasured = replace(nothing, command=sized[0].command)
        return replace(tuning, baseline=unmeasured, best=unmeasured)
    leader = leader_of(candidates)
    sides = [_side(own, scenario, attempts) for own in cells_of(attempts, "confirmation")]
    rounds = rounds_of(sides[0].attempts, sides[-1].attempts) if len(sides) == 1 + bool(leader.settings) else []
    if len(rounds) > 1:
        return _confirmed(tuning, scenario, sides[0], sides[-1], rounds)
    searched = {own[0].attempt.cell: own for own in cells_of(attempts, "search")}
    before = next(each for each in reversed(candidates) if not each.settings)
    baseline, best = (_side(searched[each.cell], scenario, attempts).launch for each in (before, leader))
    return replace(
        tuning,
        verdict="unconfirmed" if any(each.settings and each.outcome != "invalid" for each in candidates) else "unknown",
        baseline=baseline,
        best=best,
        challenger=best if best.settings else None,
        load=plan.load | ({search.key: leader.load} if search else {}),
    )


def _working_s(attempts: list[AttemptAnalysis]) -> Iterator[float]:
    """Each attempt with the launch before it, but without a pause before a `resume`."""
    ended_at = None
    for attempt in (each.attempt for each in attempts):
        waited_s = attempt.started_at - (ended_at or attempt.started_at)
        ended_at = attempt.stopped_at or attempt.started_at
        yield ended_at - attempt.started_at + waited_s
        if any(problem.kind == "interrupted" for problem in attempt.problems):
            ended_at = None


def steps_of(attempts: list[AttemptAnalysis], search: Search, settings: dict[str, object]) -> list[AttemptAnalysis]:
    """Of one launch's capacity search, in the order in which they ran."""
    steps = (each for each in attempts if each.attempt.settings.get(STAGE) == "capacity")
    return [each for each in steps if launch_settings(each.attempt.settings, search) == settings]


def _side(own: list[AttemptAnalysis], scenario: Scenario, attempts: list[AttemptAnalysis]) -> _Side:
    cell, aims, search = summarize_cell(own), Aims.of(scenario), scenario.search
    first = next((each for each in own if each.attempt.valid), own[0]).attempt
    settings = launch_settings(cell.settings, search)
    figures = figures_of(cell, aims) if cell.valid else {}
    steps = steps_of(attempts, search, settings) if search else []
    capacity = capacity_of(search, steps) if search and steps else None
    launch = Launch(
        command=first.launch_line,
        settings=settings,
        figures=figures,
        bounds={path: cell.bounds[path] for path in figures if path in cell.bounds},
        gates=_gates_at(capacity, steps) if search else cell.gates,
        capacity=capacity,
        room=aims.shown_by(cell).room(cell) if cell.valid else None,
        cell=cell.cell,
        slots=first.server.slots,
        slot_context=first.server.slot_context,
    )
    return _Side(own, cell, launch)


def _gates_at(capacity: Capacity | None, steps: list[AttemptAnalysis]) -> list[GateResult]:
    """At the highest load that meets them or, with none, at the lowest that does not."""
    if capacity is None or capacity.cell is None:
        return capacity.failed_gates if capacity else []
    return summarize_cell([each for each in steps if each.attempt.cell == capacity.cell and not is_alone(each)]).gates


def _confirmed(tuning: Tuning, scenario: Scenario, base: _Side, new: _Side, rounds: list[Round]) -> Tuning:
    """With no challenger, `new` is the baseline again."""
    load = {scenario.search.key: base.cell.settings[scenario.search.key]} if scenario.search else {}
    tuning = replace(
        tuning, rounds=len(rounds), window_s=new.cell.window_s / len(new.cell.attempts), load=tuning.load | load
    )
    statuses = [_status(side, scenario) for side in (base, new)]
    if new is base:
        compared = any(each.settings and each.outcome != "invalid" for each in tuning.candidates)
        verdict: TuningVerdict = "as_good" if compared else "unknown"
        code = exit_code(["error" if not compared and statuses[0] == "failure" else statuses[0]])
        return replace(tuning, verdict=verdict, exit_code=code, baseline=base.launch, best=base.launch)
    aims = Aims.of(scenario)
    gain = gain_of(rounds, aims.shown_by(base.cell) if base.cell.valid else aims)
    sound = not (server_faults(new.cell) or is_degraded(new.cell, base.cell) or _holds_fewer(new.launch, base.launch))
    sound &= statuses != ["pass", "failure"]
    pooled, paths = Round(base.cell, new.cell), [*new.launch.figures]
    if base.cell.valid and new.cell.valid:
        paths += [path for path in headline_paths(*pooled) if path not in paths]
    # A sole client's figures are the cell's.
    repeated = {f"clients.{name}.{path}" for name in new.cell.clients for path in paths if len(new.cell.clients) == 1}
    shown = [path for path in paths if path in aims.paths or path not in repeated]
    changes = [change for path in shown if (change := change_of(pooled, rounds, path))]
    cured = _cures(pooled, [each.path for each in changes if each.beyond_noise and not is_worse(each)])
    verdict = _verdict(gain, cured=cured) if sound else "as_good"
    takes_over = verdict == "better" or (sound and statuses[1] == "pass" != statuses[0])
    # That nothing meets the gates is not known while a challenger may.
    may_meet = statuses[1] == "error" and verdict != "as_good"
    status = "error" if statuses[takes_over] == "failure" and may_meet else statuses[takes_over]
    losses = [each for each in changes if is_worse(each) and magnitude(each) > TOLERANCE and is_noticeable(each)]
    baseline = replace(base.launch, figures={path: base.cell.figure(path) for path in paths})
    return replace(
        tuning,
        verdict="unproven" if takes_over and verdict == "as_good" else verdict,
        exit_code=exit_code([status]),
        baseline=baseline,
        best=new.launch if takes_over else baseline,
        challenger=new.launch,
        gain=gain,
        changes=changes,
        worse=[each.path for each in losses if each.beyond_noise],
        maybe_worse=[each.path for each in losses if _is_suspect(each)],
    )


def _is_suspect(change: Difference) -> bool:
    return not change.beyond_noise and magnitude(change) >= LARGE_CHANGE


def _cures(pooled: Round, improved: list[str]) -> bool:
    """Whether it breaks no gate, and improves on each that the baseline breaks. A noisy other gate may hide that."""
    before, after = ([each.gate for each in cell.gates if each.status == "fail"] for cell in pooled)
    return bool(before) and not after and all(".".join(parse_gate(text).path) in improved for text in before)


def _verdict(gain: Gain | None, *, cured: bool) -> TuningVerdict:
    if gain and (cured or gain.low > 1) and gain.factor > 1 + TOLERANCE:
        return "better"
    return "unproven" if gain and (gain.factor > 1 + LARGE_CHANGE or gain.high > _NOT_RULED_OUT) else "as_good"


def _holds_fewer(new: Launch, base: Launch) -> bool:
    fails_at, held = new.capacity and new.capacity.fails_at, base.capacity and base.capacity.value
    return bool(fails_at and held and fails_at <= held)


def _status(side: _Side, scenario: Scenario) -> Status:
    """Whether it meets the user's gates."""
    if scenario.search:
        capacity = side.launch.capacity
        return "error" if capacity is None else "pass" if capacity.value is not None else search_status(capacity)
    if server_faults(side.cell):
        return "failure"
    result = result_of(*side.cell.gates) if side.cell.gates else "pass"
    return "failure" if result == "fail" else "pass" if result == "pass" and side.cell.served else "error"


def tuning_summary(info: RunInfo, attempts: list[AttemptAnalysis], tuning: Tuning) -> Summary:
    """Every cell. Candidates are meant to fail, so only the gates of `best` are binding."""
    summary, binding = summarize(info, attempts), tuning.best.cell if tuning.goal != "users" else None
    cells = [
        replace(cell, gates=[replace(gate, binding=cell.cell == binding) for gate in cell.gates])
        for cell in summary.cells
    ]
    return replace(
        summary,
        exit_code=tuning.exit_code,
        cells=cells,
        gates=[gate for cell in cells for gate in cell.gates],
        capacity=[tuning.best.capacity] if tuning.best.capacity else [],
        streaming=[],
        timeouts=[],
        server_comparisons=[],
    )
