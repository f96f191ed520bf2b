"""Words the leak verdicts that ledger/verdicts.py decided: who leaked, what that cost, and which cell cured it."""

from collections.abc import Iterator

from slothound.analysis.model import CellSummary, ClientSummary, Finding, Summary
from slothound.analysis.sweeps.setting_effects import changed_settings, cure_of, reliefs
from slothound.formatting import (
    between,
    capitalized,
    cell_name,
    cells_text,
    count,
    listing,
    percent,
    plural,
    seconds,
    sentence,
    size,
)
from slothound.ledger.verdicts import main_cause
from slothound.report.advice import for_leak
from slothound.report.findings.evidence_wording import SHOWN_BY
from slothound.report.findings.reason_wording import explain, leaked_requests
from slothound.report.findings.run_wording import FindingSource
from slothound.report.findings.sweep_wording import describe

WORTH_SAYING_SHARE = 0.01


def leaks(summary: FindingSource) -> Iterator[Finding]:
    """One finding for each client that leaked, about its worst cell. The worst client comes first."""
    cells = summary.cells
    leaking: dict[str, list[CellSummary]] = {}
    pairs = [(name, cell) for cell in cells for name, client in cell.clients.items() if client.verdict == "leak"]
    for name, cell in sorted(pairs, key=lambda pair: -(pair[1].clients[pair[0]].leaked_share or 0)):
        leaking.setdefault(name, []).append(cell)
    for name, (worst, *others) in leaking.items():
        parts = [_what_leaked(name, worst) if _by_slots(worst) else _what_ran_on(name, worst)]
        if len(cells) > 1:
            among = f", the worst of {len(others) + 1} in which it leaked" if others else ""
            parts.append(f"That was {cell_name(worst.cell, worst.settings)}{among}.")
        cure = cure_of(name, worst, cells)
        parts += [*_harm_and_cure(name, worst, cure), *_peak_memory([worst])]
        client = worst.clients[name]
        cause = main_cause(client.leaked_s_by_cause or {})
        parts += for_leak(cause, summary.facts_of(worst), stream=client.stream, cured=cure is not None)
        numbers = [cell.cell for cell in (worst, *others)]
        yield Finding(kind="leak", label="LEAK", tone="bad", sentence=" ".join(parts), cells=numbers)


def _by_slots(cell: CellSummary) -> bool:
    return cell.evidence in ("slots", None)


def _what_ran_on(name: str, cell: CellSummary) -> str:
    """From outside. It gives only the figures that the evidence has."""
    client = cell.clients[name]
    requests = f"at least {plural(client.leaked_requests, 'request')}" if client.leaked_requests else "its requests"
    cost, bounds = "", cell.bounds.get(f"clients.{name}.leaked_s")
    if client.leaked_share:
        shares = between(cell.bounds[f"clients.{name}.leaked_share"], percent)
        cost = f": {percent(client.leaked_share)} of slot time ({shares})"
    elif client.leaked_s:
        exact = bounds is not None and bounds[0] == bounds[1]
        cost = f": {seconds(client.leaked_s)} of work for nobody{f' ({between(bounds, seconds)})' * (not exact)}"
    elif bounds:
        cost = f", for up to {seconds(bounds[1])} in all"
    return f"{name} ({client.kind}) left {requests} running after it hung up{cost}. {_said(client)}"


def _said(client: ClientSummary) -> str:
    return sentence(capitalized(explain(client.reason)))


def _what_leaked(name: str, cell: CellSummary) -> str:
    client = cell.clients[name]
    cause = main_cause(client.leaked_s_by_cause or {})
    requests = leaked_requests(client.leaked_requests or 0, client.unproven_requests or 0)
    what = {
        "generation": f"left {requests} running after it hung up",
        "prefill": f"left {requests} in prefill for nobody after it hung up",
        "neighbour": f"left {requests} in their slots after it hung up, until another request's prefill was over",
        "reader": f"kept {requests} in their slots while it was behind on reading",
        "stuck": f"left {plural(client.stuck_requests or 0, 'slot')} stuck after it hung up, busy but making no tokens",
    }[cause]
    bounds = between(cell.bounds.get(f"clients.{name}.leaked_share"), percent)
    wasted = client.tokens_for_nobody if cause == "generation" else None
    tokens = f", {count(wasted)} tokens for nobody" if wasted else ""
    return f"{name} ({client.kind}) {what}: {percent(client.leaked_share)} of slot time ({bounds}){tokens}."


def _harm_and_cure(name: str, cell: CellSummary, cure: CellSummary | None) -> list[str]:
    """Another client's figure is cited only as evidence of harm: it was better in the cure, or it was queueing."""
    others = [other for other in cell.clients if other != name]
    if cure is None:
        queued = [other for other in others if (found := cell.clients[other].diagnosis) and found.cause == "queue"]
        return [f"Meanwhile {listing(queued)} waited in the server's queue."] if queued else []
    all_seen = cure.verdict == "clean" or (cure.verdict != "leak" and cure.states is not None)
    clean = "had no leak" if all_seen else f"had no leak from {name}"
    text = f"{capitalized(cell_name(cure.cell, changed_settings(cell, cure)))} {clean}"
    if cell.clients[name].hang_ups and not cure.clients[name].hang_ups:
        text += f", since {name} never hung up"
    gains = [describe(change) for change in reliefs(cell, cure, others)]
    return [f"{text}, and there {listing(gains)}." if gains else f"{text}."]


def _peak_memory(cells: list[CellSummary]) -> list[str]:
    """The simulator's memory says nothing about a server."""
    peaks = [cell.server.rss_peak_bytes or 0 for cell in cells if cell.server and not cell.simulated]
    return [f"The server's memory peaked at {size(max(peaks))}."] if any(peaks) else []


def other_verdicts(summary: Summary, *, with_hang_ups: bool) -> Iterator[Finding]:
    """What is clean, if nothing leaked; and each client without a verdict, with what would settle it."""
    cells = summary.cells
    if with_hang_ups != any(cell.hang_ups for cell in cells):
        return
    clean = [cell for cell in cells if cell.verdict == "clean"]
    if clean and not any(cell.verdict == "leak" for cell in cells):
        numbers = [cell.cell for cell in clean]
        where = "" if len(cells) == 1 else " in any cell" if clean == cells else f" in {cells_text(numbers)}"
        parts = [f"No client leaked a slot{where}.", *_evidence(clean), *_peak_memory(clean), *_next_step(clean, cells)]
        yield Finding(kind="clean", label="CLEAN", tone="good", sentence=" ".join(parts), cells=numbers)

    by_client: dict[tuple[str, str], list[int]] = {}
    for cell in cells:
        for name, client in cell.clients.items():
            if client.verdict == "unknown" and (cell.valid or cell.partial):
                by_client.setdefault((name, explain(client.reason)), []).append(cell.cell)
    alike: dict[tuple[str, tuple[int, ...]], list[str]] = {}
    for (name, reason), found in by_client.items():
        alike.setdefault((reason, tuple(found)), []).append(name)
    for (reason, shared), names in alike.items():
        where = f" in {cells_text(shared)}" if len(shared) < len(cells) else ""
        text = sentence(f"No leak verdict for {listing(names)}{where}: {reason}")
        yield Finding(kind="unknown", label="UNKNOWN", tone="warning", sentence=text, cells=list(shared))


def _evidence(clean: list[CellSummary]) -> Iterator[str]:
    """What was tried, and what the polls saw of it."""
    cell = max(clean, key=lambda cell: cell.hang_ups or 0)
    if not _by_slots(cell):
        shown = [(name, client) for name, client in cell.clients.items() if client.hang_ups]
        for name, client in shown:
            form = "streamed" if client.stream else "buffered"
            yield f"{name} ({form}) hung up {plural(client.hang_ups or 0, 'time')}: {sentence(explain(client.reason))}"
        yield from [] if shown else [f"The evidence is {SHOWN_BY[cell.evidence]}."]
        return
    if cell.hang_ups:
        names = [
            f"{name} ({'streamed' if client.stream else 'buffered'})"
            for name, client in cell.clients.items()
            if client.hang_ups
        ]
        measured = cell.outcomes["abandoned"] + cell.outcomes["timed_out"]
        beyond = " (the warm-up and the drain included)" * (cell.hang_ups > measured)
        yield (
            f"{f'In cell {cell.cell}, ' * (len(clean) > 1)}{listing(names)} hung up {plural(cell.hang_ups, 'time')}"
            f"{beyond}, and the server was seen to stop {count(cell.cancelled_requests)} of those answers early."
        )
    lags = [each.release_lag for each in clean]
    if any(lag.n for lag in lags) and not any(lag.failures for lag in lags):
        yield f"Each time, the slot was seen free within {seconds(max(lag.max or 0 for lag in lags))}."
    if slow := {name: None for each in clean for name, client in each.clients.items() if client.backpressure_share}:
        yield f"{listing(slow)} fell behind on reading, and kept no slot beyond the grace period."
    highs = (each.bounds.get("leaked_share", (0, 0))[1] or 0 for each in clean if _by_slots(each))
    if (most := max(highs)) >= WORTH_SAYING_SHARE:
        yield f"A leak too brief for any poll to see could be at most {percent(most)} of slot time."


def _next_step(clean: list[CellSummary], cells: list[CellSummary]) -> Iterator[str]:
    def tried_the_usual_leak(cell: CellSummary) -> bool:
        clients = cell.clients.values()
        return any(each.hang_ups and not each.stream for each in clients) and any(each.stream for each in clients)

    if any(map(tried_the_usual_leak, clean)):
        yield (
            "Next, `slothound audit` tries hang-ups in the queue and in a long prefill, and `slothound run capacity` "
            "finds how many users fit."
        )
    elif not any(cell.hang_ups for cell in cells):
        yield "Nobody hung up, so this says nothing about clients that do: `leak-hunt` tries those."
    elif not any(cell.hang_ups for cell in clean):
        yield "But nobody hung up there."
    elif not any(map(tried_the_usual_leak, cells)):
        yield "The commonest leak, a buffered request that times out beside a stream, was not tried: see `leak-hunt`."
