"""Compares two runs, cell by cell.

A change is a regression when it is for the worse, beyond the noise and beyond the tolerance. A new leak always is one.
Cells are matched by their settings, and a simulated cell is never set against a real one.
"""

from collections.abc import Iterator
from typing import Any, Literal

from slothound.analysis.contrasts import describe, differences, is_undecided, is_worse, settings_key, weight
from slothound.analysis.model import CellSummary, Difference, Finding, Part, Summary
from slothound.analysis.slot_time import Verdict
from slothound.analysis.wording import cell_name, listing, percent, plural, seconds, sentence, settings_text
from slothound.errors import EXIT_FAILED, CannotMeasure

Judgement = Literal["regression", "improvement", "within tolerance", "noise", "no interval"]
CHANGES_NAMED = 4
_LOAD_KEYS = ("workload", "users", "clients", "targets")


class Change(Part, frozen=True, kw_only=True):
    difference: Difference
    judgement: Judgement


class CellComparison(Part, frozen=True, kw_only=True):
    settings: dict[str, Any]
    base_cell: int
    new_cell: int
    base_verdict: Verdict
    new_verdict: Verdict
    changes: list[Change]
    regressions: list[str]  # clauses; a new leak is one, though it is no difference between two figures


class Comparison(Part, frozen=True, kw_only=True):
    base: str  # the runs' ids
    new: str
    name: str
    simulated: bool
    tolerance: float
    exit_code: int
    findings: list[Finding]
    cells: list[CellComparison]
    skipped: list[str]  # a sentence for each cell that was not compared


def compare_runs(
    base: Summary, new: Summary, tolerance: float, scenarios: tuple[dict[str, Any], dict[str, Any]] = ({}, {})
) -> Comparison:
    """`scenarios` are the two runs' own, to warn when they did not send the same load."""
    unmatched = {settings_key(cell.settings): cell for cell in base.cells}
    pairs, skipped = [], []
    for cell in new.cells:
        partner = unmatched.pop(settings_key(cell.settings), None)
        if partner is None:
            skipped.append(f"The new run's {cell_name(cell.cell, cell.settings)} has no match in the base run.")
        elif obstacle := _obstacle(partner, cell):
            skipped.append(sentence(f"The new run's {cell_name(cell.cell, cell.settings)} is left out: {obstacle}"))
        else:
            pairs.append((partner, cell))
    for cell in unmatched.values():
        skipped.append(f"The base run's {cell_name(cell.cell, cell.settings)} has no match in the new run.")

    cells = [_compare(*pair, found, tolerance) for pair, found in zip(pairs, differences(pairs), strict=True)]
    findings = [*_verdicts(cells, tolerance), *_undecided(cells, tolerance), *_doubts(pairs)]
    if differing := [key for key in _LOAD_KEYS if scenarios[0].get(key) != scenarios[1].get(key)]:
        text = f"The two scenarios differ in {listing(differing)}, which may explain a change."
        findings.append(Finding(kind="scenario", label="NOTE", tone="warning", sentence=text))
    findings += [Finding(kind="skipped", label="SKIPPED", tone="warning", sentence=text) for text in skipped]
    regressed = any(cell.regressions for cell in cells)
    return Comparison(
        base=base.id,
        new=new.id,
        name=new.name,
        simulated=base.simulated or new.simulated,
        tolerance=tolerance,
        exit_code=EXIT_FAILED if regressed else 0 if cells else CannotMeasure.exit_code,
        findings=findings,
        cells=cells,
        skipped=skipped,
    )


def _obstacle(base: CellSummary, new: CellSummary) -> str | None:
    if base.simulated != new.simulated:
        return f"the {'base' if base.simulated else 'new'} run is simulated and the other is real"
    for run, cell in (("base", base), ("new", new)):
        if not cell.valid:
            return f"it {'was interrupted' if cell.partial else 'is invalid'} in the {run} run"
    if base.clients.keys() != new.clients.keys():
        return f"its clients are {listing(new.clients)}, and the base run's are {listing(base.clients)}"
    return None


def _compare(base: CellSummary, new: CellSummary, found: list[Difference], tolerance: float) -> CellComparison:
    changes = [Change(difference=each, judgement=_judge(each, tolerance)) for each in found]
    worse = [describe(change.difference) for change in changes if change.judgement == "regression"]
    return CellComparison(
        settings=new.settings,
        base_cell=base.cell,
        new_cell=new.cell,
        base_verdict=base.verdict,
        new_verdict=new.verdict,
        changes=changes,
        regressions=[*_breakages(base, new), *worse],
    )


def _judge(change: Difference, tolerance: float) -> Judgement:
    if not change.beyond_noise:
        return "no interval" if change.low is None or change.high is None else "noise"
    if change.change is not None and abs(change.change) <= tolerance:
        return "within tolerance"
    return "regression" if is_worse(change) else "improvement"


def _breakages(base: CellSummary, new: CellSummary) -> Iterator[str]:
    for name, client in new.clients.items():
        before = base.clients[name]
        if client.verdict == "leak" and before.verdict == "clean":
            yield f"{name} was clean, and now leaks {percent(client.leaked_share)} of slot time"
        if before.job and client.job and before.job.completion_s is not None and client.job.completion_s is None:
            yield f"the job {name} no longer finishes within the cell"
    if base.recovery and new.recovery and base.recovery.time_s is not None and new.recovery.time_s is None:
        yield f"the server no longer recovers within {seconds(new.recovery.observed_s)}"


def _verdicts(cells: list[CellComparison], tolerance: float) -> Iterator[Finding]:
    def finding(cell: CellComparison, clauses: list[str], kind: str, label: str, tone: Any) -> Finding:
        more = f"; and {len(clauses) - CHANGES_NAMED} more" if len(clauses) > CHANGES_NAMED else ""
        lead = f"With {settings_text(cell.settings)}, " if cell.settings else "Against the base run, "
        text = f"{lead}{'; '.join(clauses[:CHANGES_NAMED])}{more}."
        return Finding(kind=kind, label=label, tone=tone, sentence=text, cells=[cell.new_cell])

    yield from (finding(cell, cell.regressions, "regression", "WORSE", "bad") for cell in cells if cell.regressions)
    if not cells:
        yield Finding(kind="invalid", label="NO DATA", tone="bad", sentence="The runs have no cell to compare.")
    elif not any(cell.regressions for cell in cells):
        text = f"No regression in {plural(len(cells), 'cell')}: nothing got worse beyond both the noise and "
        yield Finding(kind="same", label="PASS", tone="good", sentence=f"{text}{percent(tolerance)}.")
    for cell in cells:
        if gains := [describe(change.difference) for change in cell.changes if change.judgement == "improvement"]:
            yield finding(cell, gains, "improvement", "BETTER", "good")


def _undecided(cells: list[CellComparison], tolerance: float) -> Iterator[Finding]:
    moved = [(cell, change.difference) for cell in cells for change in cell.changes]
    if worse := [(cell, change) for cell, change in moved if is_worse(change) and is_undecided(change, tolerance)]:
        cell, change = max(worse, key=lambda pair: weight(pair[1]))
        text = (
            f"{plural(len(worse), 'figure')} got worse with too few samples to judge. "
            f"In cell {cell.new_cell}, {describe(change)}. Measure more requests, or more repeats."
        )
        yield Finding(kind="doubt", label="NOTE", tone="warning", sentence=text, cells=[cell.new_cell])


def _doubts(pairs: list[tuple[CellSummary, CellSummary]]) -> Iterator[Finding]:
    texts = []
    for base, new in pairs:
        for name, client in new.clients.items():
            verdicts = (base.clients[name].verdict, client.verdict)
            if verdicts == ("unknown", "leak"):
                texts.append(f"{name} leaks in cell {new.cell}, and the base run has no verdict on it.")
            elif verdicts[0] != "unknown" and verdicts[1] == "unknown":
                texts.append(sentence(f"{name} has no leak verdict any more in cell {new.cell}: {client.reason}"))
    if any(cell.throughput_interval != "repeats" for pair in pairs for cell in pair):
        texts.append("With one repeat, the noise is judged from within a run. Set `repeats` to see it between runs.")
    return (Finding(kind="doubt", label="NOTE", tone="warning", sentence=text) for text in texts)
