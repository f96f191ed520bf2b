"""How much load fits, or the range in which that lies, and the target that breaks first."""

from collections.abc import Iterator

from slothound.analysis.checks import search_status
from slothound.analysis.model import AloneBreach, Capacity, Finding, GateResult, Summary, Tone
from slothound.formatting import (
    count,
    load_range,
    load_text,
    long_seconds,
    number,
    percent,
    plural,
    rough_time,
    seconds,
    sentence,
    setting_name,
    with_others,
)
from slothound.report.findings.capacity.cause import TIME_NAMES, cause, remedy, target_name
from slothound.report.findings.gate_wording import gate_outcome
from slothound.report.findings.run_wording import FindingSource

GATES_NAMED = 2
_FINEST = 0.01  # of `search.tolerance`


def capacities(summary: FindingSource) -> Iterator[Finding]:
    """Several searches get one finding each, so that their answers stand together."""
    by_number = {cell.cell: cell for cell in summary.cells}
    advice: list[str] = []
    for found in summary.capacity:
        quoted = [gate.cell for gate in (*found.unproven_gates, *found.failed_gates)]
        cells = list(dict.fromkeys(filter(None, [found.cell, *quoted, found.alone.cell if found.alone else None])))
        at_limit = by_number[found.limit.gate.cell] if found.limit else None
        answer, why = " ".join(_answer(found, summary)), cause(found, at_limit)
        if len(summary.capacity) > 1:
            answer, why = f"{answer} {why}".strip(), ""
        yield Finding(kind="capacity", label="CAPACITY", tone=_tone(found), sentence=answer, cells=cells)
        if why:
            yield Finding(kind="limit", label="CAUSE", sentence=why, cells=cells)
        facts = summary.facts_of(at_limit) if at_limit else summary.server_facts
        steps = [_to_settle(found, summary), remedy(found, facts)]
        advice += filter(None, reversed(steps) if _has_gap(found, summary) else steps)  # a small gap matters least
    if advice:
        yield Finding(kind="next", label="NEXT", sentence=" ".join(dict.fromkeys(advice)))


def is_aside(finding: Finding, summary: Summary) -> bool:
    """About the tries of one request alone, which are not the user's workload, and no bad news."""
    alone = {found.alone.cell for found in summary.capacity if found.alone}
    about_them = bool(finding.cells) and alone.issuperset(finding.cells)
    return about_them and finding.tone != "bad" and finding.kind not in ("capacity", "limit")


def _tone(found: Capacity) -> Tone:
    if search_status(found) == "failure":
        return "bad"
    settled = found.confirmed or any(step.settled for step in found.steps if step.value == found.value)
    return "good" if found.finished and settled and None not in (found.value, found.fails_at) else "warning"


def _answer(found: Capacity, summary: FindingSource) -> Iterator[str]:
    name, others = setting_name(found.key), with_others(found.settings)
    if found.alone:
        yield f"{'No user fits' if found.key.endswith('users') else 'No load fits'}{others}:"
        yield from _alone(found.alone)
        return
    if not found.finished:
        budget_s = summary.spent_budget_s
        ended = f"The budget of {long_seconds(budget_s)} ran out" if budget_s else "The search did not finish"
        known = load_range(found.key, found.value, found.fails_at)
        yield f"{ended}, so the answer is a range: {known}{others}." if known else f"{ended}."
    if found.value is not None:
        tokens_per_s = next((cell.tokens_per_s for cell in summary.cells if cell.cell == found.cell), None)
        rate = "" if tokens_per_s is None else f", at {number(tokens_per_s)} tokens/s"
        yield f"The server meets the gates with {load_text(found.key, found.value)}{others}{rate}."
    elif search_status(found) == "failure":
        yield f"No value of {name} that was tried met the gates{others}."
    else:
        yield f"The capacity is unknown{others}: no value of {name} was proven to meet the gates."
    if found.unproven_at is not None:
        yield _at(found.key, found.unproven_at, found.unproven_gates)
    if found.fails_at is not None:
        first = [found.limit.gate] if found.limit else found.failed_gates[:1]
        yield from (f"The target for {target_name(gate.gate)} breaks first." for gate in first)
        yield _at(found.key, found.fails_at, sorted(found.failed_gates, key=lambda gate: gate not in first))
    if _has_gap(found, summary):
        known = load_range(found.key, found.value, found.fails_at)
        yield f"So the capacity is {known}: the loads in between were not settled."
    elif found.finished and None not in (found.value, found.fails_at) and not found.confirmed:
        yield "Repeats disagreed near that limit, so it is approximate."


def _has_gap(found: Capacity, summary: FindingSource) -> bool:
    """A finished search left values open between its two sides."""
    if not (found.finished and found.value is not None and found.fails_at is not None):
        return False
    return found.fails_at - found.value > 1.5 * summary.search.step


def _at(key: str, value: float, gates: list[GateResult]) -> str:
    why = "; ".join(f"{gate.gate} {gate_outcome(gate)}" for gate in gates[:GATES_NAMED])
    return sentence(f"With {load_text(key, value)}, {why or 'there was no breach, and no proof either'}")


def _alone(alone: AloneBreach) -> Iterator[str]:
    yield f"one request alone, on the idle server, breaks the gate {alone.gate}."
    size = f"a prompt of {plural(alone.prompt_tokens, 'token')}"
    size += f" and an answer of {count(alone.output_tokens)}" * (alone.figure == "total")
    tries = f" or more in {count(alone.requests)} tries" * (alone.requests > 1)
    yield f"With {size}, its {TIME_NAMES.get(alone.figure, alone.figure)} was {seconds(alone.measured_s)}{tries}."
    if alone.longer_share < 1:
        yield f"{percent(alone.longer_share)} of the workload's prompts are at least that long."
    if alone.fits_prompt_tokens is not None:
        yield f"A prompt of {plural(alone.fits_prompt_tokens, 'token')} fits: it took {seconds(alone.fits_s)}."


def _to_settle(found: Capacity, summary: FindingSource) -> str | None:
    """The step that would make the answer more exact."""
    tolerance = summary.search.tolerance
    if not found.finished:
        if not found.needs_s:
            return "`slothound resume` goes on with the search."
        gain = f"find the limit to within about {percent(tolerance)}"
        return f"About {rough_time(found.needs_s)} more should {gain}: `slothound resume` goes on with the search."
    too_few = any(gate.doubt == "samples" for gate in found.unproven_gates)
    if _has_gap(found, summary) and found.speed and not too_few and tolerance >= 2 * _FINEST:
        return f"`--set search.tolerance={percent(tolerance / 2)}` narrows the range, in about four times as long."
    if found.unproven_at is not None:
        if all(gate.doubt in ("bound", "samples") for gate in found.unproven_gates):
            return f"More requests in each cell would settle {'it' if found.value is None else 'the values between'}."
    elif found.fails_at is None:
        return "The search reached its top: raise `search.max` to find the limit."
    return None
