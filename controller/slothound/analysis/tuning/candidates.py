"""The candidates of a tuning's search, and which of them leads.

A candidate takes the lead by a margin, and by a wider one if it adds a flag, so that noise does not fill the launch
line. A narrow win with a new flag must be repeated on other requests.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean
from typing import Any, Literal

from msgspec.structs import replace

from slothound.analysis.attempt import AttemptAnalysis, final_attempts
from slothound.analysis.cell import summarize_cell
from slothound.analysis.model import CellSummary
from slothound.analysis.statistics.differences import headline_paths
from slothound.analysis.sweeps.comparison import server_faults
from slothound.analysis.tuning.aims import Aims
from slothound.analysis.tuning.causes import causes_of
from slothound.analysis.tuning.model import STAGE, Candidate, CandidateOutcome, TuningStage
from slothound.scenario.model import Search

_LEAST_GAIN, _NEW_FLAG_GAIN, _CLEAR_GAIN = math.log(1.03), math.log(1.06), math.log(1.2)
_SHORTFALL = 0.05  # of requests


def cells_of(attempts: Iterable[AttemptAnalysis], stage: TuningStage) -> list[list[AttemptAnalysis]]:
    """Each cell's attempts, in the order in which the cells began."""
    cells = defaultdict(list)
    for each in attempts:
        if each.attempt.settings.get(STAGE) == stage:
            cells[each.attempt.cell].append(each)
    return list(cells.values())


def launch_settings(settings: dict[str, Any], search: Search | None) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key != STAGE and not (search and key == search.key)}


def figures_of(cell: CellSummary, aims: Aims) -> dict[str, float | None]:
    gaps = [f"clients.{name}.gap.max" for name, client in cell.clients.items() if client.stream and not client.paced]
    others = [
        path for path in (*headline_paths(cell, cell), *gaps, "server.rss_peak_bytes") if cell.figure(path) is not None
    ]
    return {path: cell.figure(path) for path in (*aims.paths, *others)}


def contest(leader: Candidate, rival: Candidate) -> Literal["wins", "loses", "again"]:
    """Measurements with the same number had the same requests, so they are compared in pairs."""
    if rival.outcome != "measured":
        return "loses"
    if rival.settings == leader.settings:  # at another load
        return "wins"
    gains = [before - after for before, after in zip(leader.costs, rival.costs, strict=False)] or [math.inf]
    if rival.settings.keys() <= leader.settings.keys():
        return "wins" if gains[0] > _LEAST_GAIN else "loses"
    if not _NEW_FLAG_GAIN < gains[0] < _CLEAR_GAIN:
        return "wins" if gains[0] >= _CLEAR_GAIN else "loses"
    return "again" if len(gains) < 2 else "wins" if gains[1] > _LEAST_GAIN else "loses"


def leader_of(candidates: list[Candidate]) -> Candidate:
    return next(each for each in reversed(candidates) if each.led)


class AttemptSummaries(dict[tuple[int, int], CellSummary]):
    """Of single attempts that have ended, each made once."""

    def of(self, each: AttemptAnalysis) -> CellSummary:
        if each.attempt.key not in self:
            self[each.attempt.key] = summarize_cell([each])
        return self[each.attempt.key]


def candidates_of(
    attempts: list[AttemptAnalysis], aims: Aims, search: Search | None, summaries: AttemptSummaries
) -> list[Candidate]:
    """The first is the baseline."""
    found: list[Candidate] = []
    for own in cells_of(attempts, "search"):
        repeats = list(map(summaries.of, final_attempts(own)))
        cell = repeats[0]
        if not found:
            baseline, shown = cell, aims.shown_by(cell) if cell.valid else aims
        outcome = _outcome(own, repeats, baseline)
        costs = [shown.cost(each) for each in repeats if each.valid or server_faults(each)]
        # What ended a candidate may be a request that was then cut, and is in no figure.
        flatters = outcome == "dropped" and bool(found) and costs[:1] <= leader_of(found).costs[:1]
        known = cell.valid and not flatters
        candidate = Candidate(
            cell=cell.cell,
            settings=launch_settings(cell.settings, search),
            load=cell.settings[search.key] if search else None,
            outcome=outcome,
            problem=next((problem.message for each in repeats for problem in each.problems), None),
            figures=figures_of(cell, aims) if known else {},
            room=shown.room(cell) if known else None,
            cost=fmean(costs) if outcome == "measured" else None,
            costs=costs,
            causes=causes_of(cell, shown) if cell.valid else [],
        )
        found.append(replace(candidate, led=not found or contest(leader_of(found), candidate) == "wins"))
    return found


def _outcome(own: list[AttemptAnalysis], repeats: list[CellSummary], baseline: CellSummary) -> CandidateOutcome:
    cell = repeats[0]
    if any(map(server_faults, repeats)):
        return "failed"
    if not cell.valid:
        return "skipped" if cell.problems[0].kind == "not_started" else "invalid"
    if any(each.attempt.stopped_early for each in own):
        return "dropped"
    return "degraded" if is_degraded(cell, baseline) else "measured"


def is_degraded(cell: CellSummary, baseline: CellSummary) -> bool:
    """Whether it gained its speed by reading less of the prompts, or by writing less of the answers."""

    def unfit(each: CellSummary) -> int:
        return sum(of_client.shortened + of_client.left_out for of_client in each.unfit.values())

    def cut_share(each: CellSummary) -> float:
        return sum(short.n for short in (each.cut_prompts, each.short_answers) if short) / max(1, each.requests)

    return unfit(cell) > unfit(baseline) or (cut_share(cell) > _SHORTFALL and not cut_share(baseline))
