"""Compares two runs, cell by cell.

A change is a regression when it is for the worse, beyond the noise and beyond the tolerance. So is anything that worked
and no longer does: a gate, a verdict, a cell that the server now fails. What keeps the comparison from ruling a
regression out is an open question, and no pass. Cells are matched by their settings.
"""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

from slothound.analysis.checks import Case, Status, exit_code
from slothound.analysis.figures.time_split import NOTICEABLE_S
from slothound.analysis.findings.run import progress
from slothound.analysis.findings.sweeps import amount
from slothound.analysis.gates import VERBS, result_of
from slothound.analysis.model import Capacity, CellSummary, Difference, Finding, Summary, SummaryPart, Tone
from slothound.analysis.statistics.differences import (
    LARGE_CHANGE,
    MAX_REPEATS,
    describe,
    differences,
    has_survivor_bias,
    is_undecided,
    is_worse,
    jitter,
    magnitude,
    repeats_to_settle,
    settings_key,
)
from slothound.analysis.sweeps.run_differences import Scenarios, run_differences
from slothound.formatting import (
    cell_name,
    count,
    listing,
    moment,
    percent,
    plural,
    seconds,
    sentence,
    settings_text,
    signed_percent,
    under,
)
from slothound.ledger.slot_time import Verdict

Judgement = Literal[
    "regression", "improvement", "within tolerance", "noise", "not proven", "no interval", "fewer served"
]
CHANGES_NAMED = 4
DIFFERENCES_NAMED = 8
_LEADING = ("WORSE", "UNKNOWN", "CAPACITY", "PASS")
_SERVERS_FAULT = ("server_down", "server_hung", "no_answers")


class Change(SummaryPart, frozen=True, kw_only=True):
    difference: Difference
    judgement: Judgement
    repeats_needed: int | None = None  # about how many of each run would settle one that is not proven


class CellComparison(SummaryPart, frozen=True, kw_only=True):
    settings: dict[str, Any]
    base_cell: int
    new_cell: int
    base_verdict: Verdict
    new_verdict: Verdict
    changes: list[Change]
    regressions: list[str]  # clauses; a new leak is one, though it is no difference between two figures
    open_questions: list[str]  # clauses: why a regression cannot be ruled out


class Comparison(SummaryPart, frozen=True, kw_only=True):
    base: str  # the runs' ids
    new: str
    base_title: str  # each run's name, server and start
    new_title: str
    differing: list[str]  # what differed between their servers and scenarios
    name: str
    simulated: bool
    tolerance: float
    exit_code: int
    findings: list[Finding]
    cells: list[CellComparison]
    skipped: list[str]  # a sentence for each cell that was not compared
    checks: list[Case]  # what the exit code rests on


def compare_runs(
    base: Summary, new: Summary, tolerance: float, scenarios: Scenarios = ({}, {}), names: Sequence[str] = ()
) -> Comparison:
    """`scenarios` are the two runs' own, to say what differed. `names` are what the user calls the runs."""
    pairs, unpaired = _pair(base, new)
    searches = [*_searches(base, new, tolerance)]
    whole = [*searches, *unpaired]
    if new.nothing_served and base.nothing_served:
        whole.append(Case("runs", "had a request served", "error", "No request was served in either run."))
    if not (pairs or searches or any(case.status == "failure" for case in whole)):
        whole.append(Case("runs", "can be compared", "error", "The runs have no cell to compare."))
    # A search's probes lie at the very edge of its gates, so one that tips over is news only if the capacity fell.
    fell = any(case.status == "failure" for case in searches)
    cells = [
        _compare(*pair, found, tolerance, probe=bool(new.capacity), probe_gates_count=fell)
        for pair, found in zip(pairs, differences(pairs), strict=True)
    ]
    checks = [*whole, *map(_check, cells)]
    differing = run_differences(base, new, scenarios)
    code = exit_code(checks)
    findings = [
        *map(_finding, whole),
        *_of_cells(cells),
        *_pass(cells, tolerance, code),
        *_notes(cells, pairs, differing),
    ]
    findings.sort(key=lambda finding: (*_LEADING, finding.label).index(finding.label))
    base_name, new_name = names or (base.id, new.id)
    return Comparison(
        base=base.id,
        new=new.id,
        base_title=_title(base_name, base),
        new_title=_title(new_name, new),
        differing=differing,
        name=new.name,
        simulated=base.simulated or new.simulated,
        tolerance=tolerance,
        exit_code=code,
        findings=findings,
        cells=cells,
        skipped=[case.message for case in unpaired if case.group != "runs"],
        checks=checks,
    )


def _title(name: str, run: Summary) -> str:
    facts = [run.name, run.model, run.build and f"build {run.build}", run.started_at and moment(run.started_at)]
    return f"{name} ({', '.join(str(fact) for fact in facts if fact)})"


def _finding(case: Case) -> Finding:
    looks: dict[Status, tuple[str, str, Tone]] = {
        "failure": ("regression", "WORSE", "bad"),
        "error": ("unknown", "UNKNOWN", "warning"),
        "skipped": ("skipped", "SKIPPED", "warning"),
        "pass": ("capacity", "CAPACITY", "info"),
    }
    kind, label, tone = looks[case.status]
    return Finding(kind=kind, label=label, tone=tone, sentence=case.message)


def _pair(base: Summary, new: Summary) -> tuple[list[tuple[CellSummary, CellSummary]], list[Case]]:
    """The cells that can be compared, and a check for each thing that cannot."""
    unmatched = {settings_key(cell.settings): cell for cell in base.cells}
    pairs, cases, extra = [], [], []

    def note(cell: CellSummary, status: Status, text: str) -> None:
        name = cell_name(cell.cell, cell.settings)
        cases.append(Case(name, "can be compared", status, sentence(text.replace("CELL", name, 1))))

    for cell in new.cells:
        if (partner := unmatched.pop(settings_key(cell.settings), None)) is None:
            extra.append(cell)
            continue
        if obstacle := _obstacle(partner, cell):
            note(cell, *obstacle)
        if partner.valid and cell.valid and partner.simulated == cell.simulated and _same_clients(partner, cell):
            pairs.append((partner, cell))
    if base.capacity and new.capacity:  # two searches probe different values, and their answers are what is compared
        return pairs, cases
    for cell in extra:
        note(cell, "skipped", "The new run's CELL has no match in the base run")
    for cell in unmatched.values():
        note(cell, "error", "The base run's CELL has no match in the new run, so a regression there would not show")
    if left := base.unfinished:
        text = f"The base run is unfinished: it stopped after {progress(left)}."
        cases.append(Case("runs", "the base run is finished", "skipped", text))
    if left := new.unfinished:
        text = f"The new run is unfinished: it stopped after {progress(left)}."
        cases.append(Case("runs", "the new run is finished", "error", text))
    return pairs, cases


def _same_clients(base: CellSummary, new: CellSummary) -> bool:
    return base.clients.keys() == new.clients.keys()


def _obstacle(base: CellSummary, new: CellSummary) -> tuple[Status, str] | None:
    left_out = "The new run's CELL is left out:"
    if base.simulated != new.simulated:
        return "error", f"{left_out} the {'base' if base.simulated else 'new'} run is simulated and the other is real"
    was, now = ([each for each in cell.problems if each.kind in _SERVERS_FAULT] for cell in (base, new))
    if now and base.valid and not was:
        return "failure", f"The server got through CELL in the base run, and failed it in the new one: {now[0].message}"
    if was and new.valid and not new.problems and not base.valid:
        return "skipped", f"The server failed CELL in the base run, and got through it in the new one: {was[0].message}"
    for run, cell in (("new", new), ("base", base)):
        if not cell.valid:
            state = "was interrupted" if cell.partial else "is invalid"
            return "error", f"{left_out} it {state} in the {run} run ({cell.problems[0].message.rstrip('.')})"
    if not _same_clients(base, new):
        return (
            "error",
            f"{left_out} its clients are {listing(new.clients)}, and the base run's are {listing(base.clients)}",
        )
    if new.problems:
        return "error", f"A repeat of the new run's CELL is missing: {new.problems[0].message}"
    return None


def _searches(base: Summary, new: Summary, tolerance: float) -> Iterator[Case]:
    found = {(each.key, settings_key(each.settings)): each for each in new.capacity}
    for was in base.capacity if base.simulated == new.simulated else ():
        status, text = _capacity_change(was, found.get((was.key, settings_key(was.settings))), tolerance)
        yield Case(f"search {settings_text(was.settings)}", f"no fall in the capacity for {was.key}", status, text)


def _capacity_change(was: Capacity, now: Capacity | None, tolerance: float) -> tuple[Status, str]:
    """It fell if the new run breaches a gate at a load with which the base run was proven to meet them."""
    others = under(was.settings)
    if now is None:
        return "error", f"The new run has no search for {was.key}{others}."
    before, after = ("none proven" if each.value is None else amount(each.key, each.value) for each in (was, now))
    if was.value is None:
        settled = was.finished and was.unproven_at is None and now.finished
        return "pass" if settled else "error", f"Capacity{others}: none proven in the base run, and {after} in the new."
    change = (now.value or 0) / was.value - 1
    step = f"from {before} to {after}" + ("" if now.value is None else f" ({signed_percent(change)})")
    if change >= -tolerance:
        if not (was.finished or change > 0):
            return "error", f"Capacity{others} is at least {after}, and the base run's search did not finish."
        if not change:
            return "pass", f"Capacity{others} is {after} in both runs."
        within = ", which is within the tolerance" * (change < 0)
        return "pass", f"Capacity{others} {'rose' if change > 0 else 'fell'} {step}{within}."
    if now.fails_at is not None and now.fails_at <= was.value:
        gate = now.failed_gates[0]
        breach = f"With {amount(now.key, now.fails_at)}, {gate.gate} now fails ({gate.reason})"
        if now.finished and (now.value is not None or now.unproven_at is None):
            return "failure", f"Capacity{others} fell {step}. {breach}."
        return "failure", f"Capacity{others} fell below the base run's {before}. {breach}."
    why = "no breach shows that it fell" if now.finished else "its search did not finish"
    return "error", f"Capacity{others} was {before}, and the new run has {after}: {why}."


def _compare(
    base: CellSummary,
    new: CellSummary,
    found: list[Difference],
    tolerance: float,
    *,
    probe: bool,
    probe_gates_count: bool,
) -> CellComparison:
    changes = [_judge(base, new, each, tolerance) for each in found]
    worse = sorted((each.difference for each in changes if each.judgement == "regression"), key=magnitude, reverse=True)
    doubted = [each for each in changes if each.judgement == "not proven" and _is_alarming(each.difference)]
    doubted.sort(key=lambda each: magnitude(each.difference), reverse=True)
    gates = _failing_gates(base, new) if probe_gates_count or not probe else ()
    return CellComparison(
        settings=new.settings,
        base_cell=base.cell,
        new_cell=new.cell,
        base_verdict=base.verdict,
        new_verdict=new.verdict,
        changes=changes,
        regressions=[*_breakages(base, new), *gates, *map(describe, worse)],
        open_questions=[] if probe else [*_lost_evidence(base, new), *map(_not_proven, doubted)],
    )


def _judge(base: CellSummary, new: CellSummary, change: Difference, tolerance: float) -> Change:
    def judged(judgement: Judgement, repeats: int | None = None) -> Change:
        return Change(difference=change, judgement=judgement, repeats_needed=repeats)

    if not is_worse(change) and has_survivor_bias(base, new, change.path):
        return judged("fewer served")
    if change.beyond_noise:
        if change.change is not None and abs(change.change) <= tolerance:
            return judged("within tolerance")
        return judged("regression" if is_worse(change) else "improvement")
    if magnitude(change) > tolerance and _is_felt(change):
        two_repeats = any(cell.throughput_interval == "repeats" and len(cell.attempts) == 2 for cell in (base, new))
        if two_repeats or is_undecided(change, tolerance) or magnitude(change) >= LARGE_CHANGE:
            return judged("not proven", repeats_to_settle(base, new, change))
    return judged("no interval" if change.low is None or change.high is None else "noise")


def _is_felt(change: Difference) -> bool:
    """A few milliseconds more of waiting are a large share of a short wait, and still no news."""
    size, waits = abs(change.new - change.base), any(f".{block}." in change.path for block in ("ttft", "total"))
    return size > jitter(change.path) and (not waits or size >= NOTICEABLE_S)


def _is_alarming(change: Difference) -> bool:
    """Too large a turn for the worse to pass unexplained. A tail moves about twice as much by chance as the rest."""
    return is_worse(change) and magnitude(change) >= LARGE_CHANGE * (2 if change.path.endswith(".p95") else 1)


def _not_proven(change: Change) -> str:
    if change.repeats_needed is None:
        way_out = f"more than {MAX_REPEATS} repeats, or more requests in each, are needed to settle it"
    else:
        way_out = f"about {change.repeats_needed} repeats of each run would settle it"
    return f"{describe(change.difference)}, which is not proven: {way_out}"


def _breakages(base: CellSummary, new: CellSummary) -> Iterator[str]:
    if base.served and not new.served:
        yield "no request is served any more"
    for name, client in new.clients.items():
        before = base.clients[name]
        if client.verdict == "leak" and before.verdict != "leak":
            was = "was clean" if before.verdict == "clean" else "was not seen to leak"
            yield f"{name} {was}, and now leaks {percent(client.leaked_share)} of slot time"
        if before.job and client.job and before.job.completion_s is not None:
            if client.job.completion_s is None:
                yield f"the job {name} no longer finishes within the cell"
            elif before.job.completed == before.job.items and client.job.completed < client.job.items:
                done = f"{count(client.job.completed)} of {plural(client.job.items, 'item')}"
                yield f"the job {name} now completes only {done}"
    if base.recovery and new.recovery and base.recovery.time_s is not None and new.recovery.time_s is None:
        yield f"the server no longer recovers within {seconds(new.recovery.observed_s)}"


def _failing_gates(base: CellSummary, new: CellSummary) -> Iterator[str]:
    before = {gate.gate: gate for gate in base.gates}
    for gate in new.gates:
        if gate.status == "fail" and (was := before.get(gate.gate)) and was.passed:
            yield f"the gate {gate.gate} held ({was.reason}), and now fails ({gate.reason})"


def _lost_evidence(base: CellSummary, new: CellSummary) -> Iterator[str]:
    """What the base run showed to be well, and the new run does not show at all."""
    before = {gate.gate: gate for gate in base.gates}
    for gate in new.gates:
        if (was := before.get(gate.gate)) and gate.status == "unknown" and was.passed:
            yield f"the gate {gate.gate} held, and now {VERBS[result_of(gate)]} ({gate.reason})"
        elif was and gate.status == "fail" and was.status == "unknown":
            yield f"the gate {gate.gate} now fails ({gate.reason}), and the base run had not settled it"
    for name, client in new.clients.items():
        if (base.clients[name].verdict, client.verdict) == ("clean", "unknown"):
            yield f"{name} was clean, and has no leak verdict any more ({client.reason})"
    if base.tokens_per_s is not None and new.tokens_per_s is None:
        yield f"throughput is no longer known ({new.why_unknown('tokens_per_s')})"


def _check(cell: CellComparison) -> Case:
    status: Status = "failure" if cell.regressions else "error" if cell.open_questions else "pass"
    message = "; ".join([*cell.regressions, *cell.open_questions])
    return Case(cell_name(cell.new_cell, cell.settings), "no regression", status, message)


def _of_cells(cells: list[CellComparison]) -> Iterator[Finding]:
    def finding(cell: CellComparison, clauses: list[str], kind: str, label: str, tone: Tone) -> Finding:
        more = f"; and {len(clauses) - CHANGES_NAMED} more" if len(clauses) > CHANGES_NAMED else ""
        lead = f"In {cell_name(cell.new_cell, cell.settings)}, " if cell.settings else "Against the base run, "
        text = f"{lead}{'; '.join(clauses[:CHANGES_NAMED])}{more}."
        return Finding(kind=kind, label=label, tone=tone, sentence=text, cells=[cell.new_cell])

    for cell in sorted(cells, key=lambda cell: -len(cell.regressions)):
        if cell.regressions:
            yield finding(cell, cell.regressions, "regression", "WORSE", "bad")
        if cell.open_questions:
            yield finding(cell, cell.open_questions, "unknown", "UNKNOWN", "warning")
        if gains := [describe(change.difference) for change in cell.changes if change.judgement == "improvement"]:
            yield finding(cell, gains, "improvement", "BETTER", "good")


def _pass(cells: list[CellComparison], tolerance: float, code: int) -> Iterator[Finding]:
    if not code:
        where = f" in {plural(len(cells), 'cell')}" if cells else ""
        text = f"No regression{where}: nothing got worse beyond both the noise and "
        yield Finding(kind="same", label="PASS", tone="good", sentence=f"{text}{percent(tolerance)}.")


def _notes(
    cells: list[CellComparison], pairs: list[tuple[CellSummary, CellSummary]], differing: list[str]
) -> Iterator[Finding]:
    if differing:
        more = [f"{len(differing) - DIFFERENCES_NAMED} more"] * (len(differing) > DIFFERENCES_NAMED)
        text = f"What differs in the new run: {'; '.join([*differing[:DIFFERENCES_NAMED], *more])}."
        yield Finding(kind="scenario", label="NOTE", sentence=text)
    lesser = [
        (cell, change)
        for cell in cells
        for change in cell.changes
        if change.judgement == "not proven" and is_worse(change.difference) and not cell.open_questions
    ]
    if lesser:
        cell, change = max(lesser, key=lambda pair: magnitude(pair[1].difference))
        text = f"{plural(len(lesser), 'figure')} got worse with too few samples to judge. In cell {cell.new_cell}, "
        yield Finding(
            kind="doubt", label="NOTE", tone="warning", sentence=f"{text}{_not_proven(change)}.", cells=[cell.new_cell]
        )
    if any(len(cell.attempts) == 1 and all(gate.binding for gate in cell.gates) for pair in pairs for cell in pair):
        text = "With one repeat, the noise is judged from within a run. Set `repeats` to see it between runs."
        yield Finding(kind="doubt", label="NOTE", tone="warning", sentence=text)
