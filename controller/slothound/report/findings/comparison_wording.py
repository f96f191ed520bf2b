"""comparison.json: what analysis/sweeps/comparison.py decided about two runs, in words."""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct

from slothound.analysis.checks import Status
from slothound.analysis.model import Capacity, Finding, Summary, Tone
from slothound.analysis.statistics.differences import MAX_REPEATS, is_worse, magnitude
from slothound.analysis.sweeps import comparison as decided
from slothound.analysis.sweeps.comparison import CellPair, Change
from slothound.formatting import (
    cell_name,
    count,
    listing,
    load_text,
    percent,
    plural,
    seconds,
    sentence,
    setting_value,
    settings_text,
    signed_percent,
    utc_time,
    with_others,
)
from slothound.ledger.slot_time import Verdict
from slothound.report.findings.gate_wording import gate_outcome, gate_reason
from slothound.report.findings.reason_wording import explain
from slothound.report.findings.run_wording import Case, progress
from slothound.report.findings.sweep_wording import describe
from slothound.security.header_values import hidden

CHANGES_NAMED = 4
DIFFERENCES_NAMED = 8
_LEADING = ("regression", "unknown", "capacity", "same")
_KINDS: dict[Status, str] = {"failure": "regression", "error": "unknown", "skipped": "skipped", "pass": "capacity"}
_HEADINGS: dict[str, tuple[str, Tone]] = {
    "regression": ("WORSE", "bad"),
    "unknown": ("UNKNOWN", "warning"),
    "capacity": ("CAPACITY", "info"),
    "same": ("PASS", "good"),
    "skipped": ("SKIPPED", "warning"),
    "improvement": ("BETTER", "good"),
    "scenario": ("NOTE", "info"),
    "doubt": ("NOTE", "warning"),
}
Scenarios = tuple[dict[str, Any], dict[str, Any]]
_INCIDENTAL = ("name", "description", "seed")
# Their values are long, or may hold a key, so only that they differ is said.
_UNQUOTED = ("proxy.command", "proxy.config", "sweep.proxy")


class CellComparison(Struct, frozen=True, kw_only=True):
    settings: dict[str, Any]
    base_cell: int
    new_cell: int
    base_verdict: Verdict
    new_verdict: Verdict
    changes: list[Change]
    regressions: list[str]  # clauses; a new leak is one, though it is no difference between two figures
    open_questions: list[str]  # clauses: why a regression cannot be ruled out


class Comparison(Struct, frozen=True, kw_only=True):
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

    @property
    def subtitle(self) -> str:
        return f"{self.new_title} against {self.base_title}, tolerance {percent(self.tolerance)}"


def worded_comparison(
    runs: decided.ComparedRuns, scenarios: Scenarios = ({}, {}), names: Sequence[str] = ()
) -> Comparison:
    """`scenarios` are the two runs' own, to say what differed. `names` are what the user calls the runs."""
    base, new = runs.base, runs.new
    checks, cells = [_case(each, runs) for each in runs.checks], [*map(_cell, runs.pairs)]
    differing = _run_differences(base, new, scenarios)
    findings = [_finding(_KINDS[case.status], case.message) for case in checks]
    findings += [*_of_cells(cells), *_notes(runs, differing)]
    findings.sort(key=lambda finding: (*_LEADING, finding.kind).index(finding.kind))
    skipped = [case.message for case, why in zip(checks, runs.checks, strict=True) if type(why) is decided.CellObstacle]
    for pair, cell in zip(runs.pairs, cells, strict=True):
        message = "; ".join([*cell.regressions, *cell.open_questions])
        checks.append(Case(cell_name(cell.new_cell, cell.settings), "no regression", pair.status, message))
    base_name, new_name = names or (base.id, new.id)
    return Comparison(
        base=base.id,
        new=new.id,
        base_title=_title(base_name, base),
        new_title=_title(new_name, new),
        differing=differing,
        name=new.name,
        simulated=base.simulated or new.simulated,
        tolerance=runs.tolerance,
        exit_code=runs.exit_code,
        findings=findings,
        cells=cells,
        skipped=skipped,
        checks=checks,
    )


def _title(name: str, run: Summary) -> str:
    server = run.server_title or (run.build and f"build {run.build}")
    facts = [run.name, run.model, server, run.started_at and utc_time(run.started_at)]
    return f"{name} ({', '.join(str(fact) for fact in facts if fact)})"


def _finding(kind: str, text: str, *cells: int) -> Finding:
    label, tone = _HEADINGS[kind]
    return Finding(kind=kind, label=label, tone=tone, sentence=text, cells=list(cells))


def _case(check: decided.CapacityChange | decided.Obstacle, runs: decided.ComparedRuns) -> Case:
    if isinstance(check, decided.CapacityChange):
        group, name = f"search {settings_text(check.base.settings)}", f"no fall in the capacity for {check.base.key}"
        return Case(group, name, check.status, _capacity(check))
    if isinstance(check, decided.CellObstacle):
        cell = cell_name(check.new.cell, check.new.settings)
        return Case(cell, "can be compared", check.status, sentence(_obstacle(check, cell)))
    if check.code == "nothing_served":
        return Case("runs", "had a request served", check.status, "No request was served in either run.")
    if check.code == "no_cells":
        return Case("runs", "can be compared", check.status, "The runs have no cell to compare.")
    which, run = ("base", runs.base) if check.code == "base_unfinished" else ("new", runs.new)
    assert run.unfinished
    text = f"The {which} run is unfinished: it stopped after {progress(run.unfinished)}."
    return Case("runs", f"the {which} run is finished", check.status, text)


def _obstacle(obstacle: decided.CellObstacle, cell: str) -> str:
    base, new, left_out = obstacle.base, obstacle.new, f"The new run's {cell} is left out:"
    match obstacle.code:
        case "only_new":
            return f"The new run's {cell} has no match in the base run"
        case "only_base":
            return f"The base run's {cell} has no match in the new run, so a regression there would not show"
        case "simulated":
            return f"{left_out} the {'base' if base.simulated else 'new'} run is simulated and the other is real"
        case "now_fails":
            fault = decided.server_faults(new)[0].message
            return f"The server got through {cell} in the base run, and failed it in the new one: {fault}"
        case "mended":
            fault = decided.server_faults(base)[0].message
            return f"The server failed {cell} in the base run, and got through it in the new one: {fault}"
        case "invalid":
            run, invalid = ("base", base) if new.valid else ("new", new)
            state = "was interrupted" if invalid.partial else "is invalid"
            return f"{left_out} it {state} in the {run} run ({invalid.problems[0].message.rstrip('.')})"
        case "clients":
            return f"{left_out} its clients are {listing(new.clients)}, and the base run's are {listing(base.clients)}"
        case "repeat_missing":
            return f"A repeat of the new run's {cell} is missing: {new.problems[0].message}"


def _answer(found: Capacity) -> str:
    if found.value is None:
        return "none proven"
    return "at least " * (not found.finished) + load_text(found.key, found.value)


def _capacity(found: decided.CapacityChange) -> str:
    was, now, change = found.base, found.new, found.change
    capacity = f"Capacity{with_others(was.settings)}"
    before, after = map(_answer, (was, now))
    step = f"from {before} to {after}" + f" ({signed_percent(change)})" * bool(
        now.value and was.finished and now.finished
    )
    match found.code:
        case "no_search":
            return f"The new run has no search for {was.key}{with_others(was.settings)}."
        case "no_base":
            return f"{capacity}: none proven in the base run, and {after} in the new."
        case "base_unfinished":
            return f"{capacity} is {after}, and the base run's search did not finish: it found {before}."
        case "held" if change <= 0 and not now.finished:
            return f"{capacity} was {before}, and is now {after}."
        case "held" if not change:
            return f"{capacity} is {after} in both runs."
        case "held":
            return f"{capacity} {f'rose {step}' if change > 0 else f'fell {step}, which is within the tolerance'}."
        case "fell" | "fell_below":
            gate, fall = now.failed_gates[0], step if found.code == "fell" else f"below the base run's {before}"
            breach = f"With {load_text(now.key, now.fails_at or 0)}, {gate.gate} now {gate_outcome(gate)}"
            return f"{capacity} fell {fall}. {breach}."
        case "unproven":
            why = "no breach shows that it fell" if now.finished else "its search did not finish"
            return f"{capacity} was {before}, and the new run has {after}: {why}."


def _cell(pair: CellPair) -> CellComparison:
    def clauses(found: list[decided.Breakage | Change]) -> list[str]:
        return [_change(each) if isinstance(each, Change) else _breakage(each, pair) for each in found]

    return CellComparison(
        settings=pair.new.settings,
        base_cell=pair.base.cell,
        new_cell=pair.new.cell,
        base_verdict=pair.base.verdict,
        new_verdict=pair.new.verdict,
        changes=pair.changes,
        regressions=clauses(pair.regressions),
        open_questions=clauses(pair.open_questions),
    )


def _change(change: Change) -> str:
    if change.judgement != "not proven":
        return describe(change.difference)
    advice = f"about {change.repeats_needed} repeats of each run would settle it"
    if change.repeats_needed is None:
        advice = f"more than {MAX_REPEATS} repeats, or more requests in each, are needed to settle it"
    return f"{describe(change.difference)}, which is not proven: {advice}"


def _breakage(breakage: decided.Breakage, pair: CellPair) -> str:
    name, new = breakage.client, pair.new
    match breakage.code:
        case "service":
            return "no request is served any more"
        case "leak":
            before = "was clean" if pair.base.clients[name].verdict == "clean" else "was not seen to leak"
            share = new.clients[name].leaked_share
            return f"{name} {before}, and now leaks{'' if share is None else f' {percent(share)} of slot time'}"
        case "verdict":
            return f"{name} was clean, and has no leak verdict any more ({explain(new.clients[name].reason)})"
        case "job_time":
            return f"the job {name} no longer finishes within the cell"
        case "job_items":
            job = new.clients[name].job
            assert job
            return f"the job {name} now completes only {count(job.completed)} of {plural(job.items, 'item')}"
        case "recovery":
            return f"the server no longer recovers within {seconds(new.figure('recovery.observed_s'))}"
        case "throughput":
            return f"throughput is no longer known ({explain(new.why_unknown('tokens_per_s'))})"
        case "gate":
            was, now = breakage.gates
            if not was.passed:
                return f"the gate {now.gate} now {gate_outcome(now)}, and the base run had not settled it"
            measured = f" ({gate_reason(was)})" * (now.status == "fail")
            return f"the gate {now.gate} held{measured}, and now {gate_outcome(now)}"


def _of_cells(cells: list[CellComparison]) -> Iterator[Finding]:
    for cell in sorted(cells, key=lambda cell: -len(cell.regressions)):
        lead = f"In {cell_name(cell.new_cell, cell.settings)}, " if cell.settings else "Against the base run, "
        gains = [describe(change.difference) for change in cell.changes if change.judgement == "improvement"]
        by_kind = {"regression": cell.regressions, "unknown": cell.open_questions, "improvement": gains}
        for kind, clauses in by_kind.items():
            more = f"; and {len(clauses) - CHANGES_NAMED} more" if len(clauses) > CHANGES_NAMED else ""
            if clauses:
                yield _finding(kind, f"{lead}{'; '.join(clauses[:CHANGES_NAMED])}{more}.", cell.new_cell)


def _notes(runs: decided.ComparedRuns, differing: list[str]) -> Iterator[Finding]:
    if not runs.exit_code:
        where = f" in {plural(len(runs.pairs), 'cell')}" if runs.pairs else ""
        text = f"No regression{where}: nothing got worse beyond both the noise and {percent(runs.tolerance)}."
        yield _finding("same", text)
    if differing:
        more = [f"{len(differing) - DIFFERENCES_NAMED} more"] * (len(differing) > DIFFERENCES_NAMED)
        text = f"What differs in the new run: {'; '.join([*differing[:DIFFERENCES_NAMED], *more])}."
        yield _finding("scenario", text)
    lesser = [
        (pair.new.cell, change)
        for pair in runs.pairs
        for change in pair.changes
        if change.judgement == "not proven" and is_worse(change.difference) and not pair.open_questions
    ]
    if lesser:
        number, change = max(lesser, key=lambda each: magnitude(each[1].difference))
        text = f"{plural(len(lesser), 'figure')} got worse with too few samples to judge."
        yield _finding("doubt", f"{text} In cell {number}, {_change(change)}.", number)
    cells = (cell for pair in runs.pairs for cell in (pair.base, pair.new))
    if any(len(cell.attempts) == 1 and all(gate.binding for gate in cell.gates) for cell in cells):
        text = "With one repeat, the noise is judged from within a run. Set `repeats` to see it between runs."
        yield _finding("doubt", text)


def _run_differences(base: Summary, new: Summary, scenarios: Scenarios) -> list[str]:
    """What differed before any load, in the server and the scenario. Each is a phrase, such as `users from 4 to 8`."""
    named = base.server_title and new.server_title
    server = ("the server", base.server_title, new.server_title) if named else None
    facts = (server or ("the server's build", base.build, new.build), ("the model", base.model, new.model))
    found = [f"{name} from {was or 'unknown'} to {now or 'unknown'}" for name, was, now in facts if was != now]
    changed = {key: pair for key, *pair in _leaves("", *map(hidden, scenarios)) if key not in _INCIDENTAL}
    for key, (was, now) in changed.items():
        _, inherited, own_key = key.partition(".workload.")
        if inherited and changed.get(f"workload.{own_key}") == [was, now]:
            continue
        if key.startswith(_UNQUOTED) or (isinstance(was, dict) != isinstance(now, dict) and None in (was, now)):
            found.append(key + (" (added)" if was is None else " (removed)" if now is None else ""))
        else:
            before, after = ("unset" if (text := setting_value(key, each)) == "null" else text for each in (was, now))
            found.append(f"{key} from {before} to {after}")
    return found


def _leaves(key: str, was: Any, now: Any) -> Iterator[tuple[str, Any, Any]]:
    if isinstance(was, dict) and isinstance(now, dict):
        for name in was | now:
            yield from _leaves(f"{key}.{name}" if key else name, was.get(name), now.get(name))
    elif was != now:
        yield key, was, now
