"""How bursts, batch jobs, impatient users and the neighbours of a swept client fared."""

import math
from collections.abc import Iterator

from slothound.analysis.model import CellSummary, ClientSummary, Finding, Job, Recovery, Summary, Tone
from slothound.analysis.statistics.differences import families, swept_keys, without
from slothound.formatting import cell_name, count, listing, number, percent, plural, seconds, settings_text, with_others

CELLS_LISTED = 6


def bursts_and_jobs(summary: Summary) -> list[Finding]:
    return sorted([*_recovery(summary.cells), *_jobs(summary.cells)], key=lambda finding: finding.tone != "bad")


def _each_cell(kind: str, lead: str, results: list[tuple[CellSummary, str]], tone: Tone) -> Finding:
    """One sentence with a result for each cell. `results` come worst first."""
    parts = [f"{text} with {settings_text(cell.settings)}" if cell.settings else text for cell, text in results]
    more = f" ({len(results) - CELLS_LISTED} more cells are in summary.json)" if len(results) > CELLS_LISTED else ""
    text = f"{lead} {'; '.join(parts[:CELLS_LISTED])}{more}."
    return Finding(kind=kind, label=kind.upper(), tone=tone, sentence=text, cells=[cell.cell for cell, _ in results])


def _recovery(cells: list[CellSummary]) -> Iterator[Finding]:
    def say(recovery: Recovery) -> str:
        if recovery.time_s is None:
            return f"did not recover within {seconds(recovery.observed_s)}"
        return f"recovered in {seconds(recovery.time_s)}" if recovery.time_s else "recovered at once"

    found = [(cell, cell.recovery) for cell in cells if cell.recovery]
    found.sort(key=lambda pair: math.inf if pair[1].time_s is None else pair[1].time_s, reverse=True)
    if found:
        results, never = [(cell, say(recovery)) for cell, recovery in found], found[0][1].time_s is None
        yield _each_cell("recovery", "After the burst, the server", results, "bad" if never else "info")


def _jobs(cells: list[CellSummary]) -> Iterator[Finding]:
    def say(job: Job) -> str:
        items = plural(job.items, "item")
        if job.completion_s is None:
            return f"had done {count(job.completed)} of {items} when the cell ended"
        if job.completed < job.items:
            return f"completed {count(job.completed)} of {items} in {seconds(job.completion_s)} and lost the rest"
        rate = "" if job.tokens_per_s is None else f" ({number(job.tokens_per_s)} tokens/s)"
        return f"did {items} in {seconds(job.completion_s)}{rate}"

    for name in dict.fromkeys(name for cell in cells for name in cell.clients):
        jobs = [(cell, job) for cell in cells if name in cell.clients and (job := cell.clients[name].job)]
        jobs.sort(key=lambda pair: (pair[1].completed / pair[1].items, -(pair[1].completion_s or math.inf)))
        if jobs:
            lost = any(job.completion_s is not None and job.completed < job.items for _, job in jobs)
            results = [(cell, say(job)) for cell, job in jobs]
            yield _each_cell("job", f"{name} (a batch job)", results, "bad" if lost else "info")


def abandonment(summary: Summary) -> Iterator[Finding]:
    cells = summary.cells
    for name in dict.fromkeys(name for cell in cells for name in cell.clients):
        curves = [(cell, curve) for cell in cells if name in cell.clients and (curve := cell.clients[name].abandonment)]
        if not any(curve.left for _, curve in curves):
            continue
        cell, curve = max(curves, key=lambda pair: pair[1].left_share)
        where = f" in {cell_name(cell.cell, cell.settings)}" if len(cells) > 1 else ""
        text = f"{percent(curve.left_share)} of {name}'s requests were given up before a first token{where}."
        if curve.bend_s is not None:
            text += f" Leaving picks up after {seconds(curve.bend_s)} of waiting, as the scenario's limits imply."
        yield Finding(kind="abandonment", label="LEFT", sentence=text, cells=[cell.cell])


def neighbours(summary: Summary) -> Iterator[Finding]:
    """What a client that the sweep switches on does to the others. The cell without it is the control."""
    for key in (key for key in swept_keys(summary.cells) if key.startswith("clients.") and key.count(".") == 1):
        for family in families([cell for cell in summary.cells if cell.valid], key):
            cells = {cell.settings[key]: cell for cell in family if isinstance(cell.settings[key], bool)}
            if len(cells) < 2:
                continue
            lead = f"Beside {key.removeprefix('clients.')}{with_others(without(cells[True].settings, key))}"
            for name, alone in cells[False].clients.items():
                text = f"{lead}, {_against_control(name, cells[True].clients[name], alone)}"
                yield Finding(kind="beside", label="BESIDE", sentence=text, cells=[cells[True].cell, cells[False].cell])


def _against_control(name: str, beside: ClientSummary, alone: ClientSummary) -> str:
    times = {
        "longest pause in mid-answer": (beside.gap.max, alone.gap.max),
        "longest wait for a first token": (beside.ttft.max, alone.ttft.max),
        "median time to a whole answer": (beside.total.p50, alone.total.p50),
    }
    parts = [
        f"{label} was {seconds(pair[0])} ({seconds(pair[1])} alone)"
        for label, pair in times.items()
        if None not in pair
    ]
    who = f"{name}'s {listing(parts[:1] + [f'its {part}' for part in parts[1:]])}. It" if parts else name
    return f"{who} got {plural(beside.outcomes['completed'], 'answer')} ({count(alone.outcomes['completed'])} alone)."
