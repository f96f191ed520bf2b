"""The challenger against the baseline, round by round.

Each round launches both anew and gives them the same requests, which no other round and no candidate had. So the
intervals are Student's, over the rounds' own ratios.
"""

import math
from statistics import fmean
from typing import NamedTuple

from slothound.analysis.attempt import AttemptAnalysis, final_attempts
from slothound.analysis.cell import summarize_cell
from slothound.analysis.model import CellSummary, Difference
from slothound.analysis.statistics.intervals import t_margin
from slothound.analysis.sweeps.comparison import server_faults
from slothound.analysis.tuning.aims import Aims
from slothound.analysis.tuning.model import Gain
from slothound.figure_table import figure_spec

_WIDEST = 50  # of a logarithm


class Round(NamedTuple):
    baseline: CellSummary
    challenger: CellSummary


def rounds_of(baseline: list[AttemptAnalysis], challenger: list[AttemptAnalysis]) -> list[Round]:
    """A server that fails has had its round. After a fault of our own, the round does not count."""

    def by_repeat(attempts: list[AttemptAnalysis]) -> dict[int, CellSummary]:
        cells = {each.attempt.repeat: summarize_cell([each]) for each in final_attempts(attempts)}
        return {repeat: cell for repeat, cell in cells.items() if cell.valid or server_faults(cell)}

    before, after = by_repeat(baseline), by_repeat(challenger)
    return [Round(before[repeat], after[repeat]) for repeat in before if repeat in after]


def gain_of(rounds: list[Round], aims: Aims) -> Gain | None:
    if len(rounds) < 2:
        return None
    gains = [aims.cost(each.baseline) - aims.cost(each.challenger) for each in rounds]
    mean, margin = fmean(gains), t_margin(gains)
    return Gain(*(math.exp(min(each, _WIDEST)) for each in (mean, mean - margin, mean + margin)))


def change_of(pooled: Round, rounds: list[Round], path: str) -> Difference | None:
    """The interval takes in both the pooled change and the mean of the rounds' changes."""
    base, new = (cell.figure(path) for cell in pooled)
    if base is None or new is None:
        return None
    figures = ((each.baseline.figure(path), each.challenger.figure(path)) for each in rounds)
    pairs = [(before, after) for before, after in figures if before is not None and after is not None]
    if len(pairs) < 2:
        return Difference(path=path, base=base, new=new, low=None, high=None)
    if base and new and all(map(all, pairs)):  # noise multiplies a time or a speed
        logs = _interval([math.log(after / before) for before, after in pairs], math.log(new / base))
        low, high = (base * math.expm1(min(each, _WIDEST)) for each in logs)
    else:
        low, high = _interval([after - before for before, after in pairs], new - base)
        low = max(low, -base)
    if figure_spec(path).unit.startswith("share"):
        high = min(high, 1 - base)
    shares = {"change_low": low / base, "change_high": high / base} if base else {}
    return Difference(path=path, base=base, new=new, low=low, high=high, **shares)


def _interval(values: list[float], pooled: float) -> tuple[float, float]:
    mean, margin = fmean(values), t_margin(values)
    return min(pooled, mean - margin), max(pooled, mean + margin)
