"""The ledger's verdicts in sentences: who leaked, what that cost the others, and which cell cured it."""

from collections.abc import Iterator

from slothound.analysis.anatomy import NOTICEABLE_S
from slothound.analysis.contrasts import describe, difference, is_worse, weight
from slothound.analysis.model import CellSummary, Difference, Finding
from slothound.analysis.wording import (
    between,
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

FELT_SHARE = 0.1


def leaks(cells: list[CellSummary]) -> Iterator[Finding]:
    """One finding for each client that leaked, about its worst cell. The worst client comes first."""
    leaking: dict[str, list[CellSummary]] = {}
    pairs = [(name, cell) for cell in cells for name, client in cell.clients.items() if client.verdict == "leak"]
    for name, cell in sorted(pairs, key=lambda pair: -(pair[1].clients[pair[0]].leaked_share or 0)):
        leaking.setdefault(name, []).append(cell)
    for name, (worst, *others) in leaking.items():
        parts = [_what_leaked(name, worst)]
        if len(cells) > 1:
            among = f", the worst of {len(others) + 1} in which it leaked" if others else ""
            parts.append(f"That was {cell_name(worst.cell, worst.settings)}{among}.")
        parts += _harm_and_cure(name, worst, _cure(name, worst, cells))
        parts += _peak_memory([worst])
        numbers = [cell.cell for cell in (worst, *others)]
        yield Finding(kind="leak", label="LEAK", tone="bad", sentence=" ".join(parts), cells=numbers)


def _what_leaked(name: str, cell: CellSummary) -> str:
    client = cell.clients[name]
    states = client.states or {}
    requests = plural(client.leaked_requests or 0, "request")
    if states.get("pinned", 0) > states.get("orphaned", 0):
        what = f"kept {requests} in their slots while it was behind on reading"
    else:
        what = f"left {requests} running after it hung up"
    bounds = between(cell.bounds.get(f"clients.{name}.leaked_share"), percent)
    tokens = f", {count(client.tokens_for_nobody)} tokens for nobody" if client.tokens_for_nobody else ""
    return f"{name} ({client.kind}) {what}: {percent(client.leaked_share)} of slot time ({bounds}){tokens}."


def _cure(name: str, leaking: CellSummary, cells: list[CellSummary]) -> CellSummary | None:
    """The cell most like the leaking one in which this client is clean."""
    clean = (cell for cell in cells if name in cell.clients and cell.clients[name].verdict == "clean")
    return min(clean, key=lambda cell: (len(_changed(leaking, cell)), cell.verdict == "leak"), default=None)


def _changed(before: CellSummary, after: CellSummary) -> dict[str, object]:
    return {key: value for key, value in after.settings.items() if before.settings.get(key) != value}


def _harm_and_cure(name: str, cell: CellSummary, cure: CellSummary | None) -> list[str]:
    """Another client's figure is cited only as evidence of harm: it was better in the cure, or it was queueing."""
    others = [other for other in cell.clients if other != name]
    if cure is None:
        queued = [other for other in others if (found := cell.clients[other].diagnosis) and found.cause == "queue"]
        return [f"Meanwhile {listing(queued)} waited in the server's queue."] if queued else []
    clean = "had no leak" if cure.verdict != "leak" else f"had no leak from {name}"
    text = f"C{cell_name(cure.cell, _changed(cell, cure))[1:]} {clean}"
    reliefs = []
    for paths in (("ttft.p95", "ttft.p50"), ("tokens_per_s",)):
        changes = [difference(cell, cure, f"clients.{other}.{path}") for other in others for path in paths]
        real = [each for each in changes if each and each.beyond_noise and not is_worse(each) and _felt(each)]
        reliefs += [describe(max(real, key=lambda each: abs(each.new - each.base)))] if real else []
    return [f"{text}, and there {listing(reliefs)}." if reliefs else f"{text}."]


def _felt(change: Difference) -> bool:
    timed = ".ttft." in change.path
    return weight(change) >= FELT_SHARE and (not timed or abs(change.new - change.base) >= NOTICEABLE_S)


def _peak_memory(cells: list[CellSummary]) -> list[str]:
    """The simulator's memory says nothing about a server."""
    peaks = [cell.server.rss_peak_bytes or 0 for cell in cells if cell.server and not cell.simulated]
    return [f"The server's memory peaked at {size(max(peaks))}."] if any(peaks) else []


def other_verdicts(cells: list[CellSummary]) -> Iterator[Finding]:
    """What is clean, if nothing leaked; and each client without a verdict, with what would settle it."""
    clean = [cell for cell in cells if cell.verdict == "clean"]
    if clean and not any(cell.verdict == "leak" for cell in cells):
        where = "" if len(cells) == 1 else " in any cell" if clean == cells else f" in {cells_text(_numbers(clean))}"
        text = f"No client leaked a slot{where}."
        if lags_s := [cell.bounds["release_lag.max"][1] or 0 for cell in clean if _all_released(cell)]:
            text += f" After a hang-up, a slot was free within {seconds(max(lags_s))}."
        text = " ".join([text, *_peak_memory(clean)])
        yield Finding(kind="clean", label="CLEAN", tone="good", sentence=text, cells=_numbers(clean))

    undecided: dict[str, list[CellSummary]] = {}
    for cell in cells:
        for name, client in cell.clients.items():
            if client.verdict == "unknown" and (cell.valid or cell.partial):
                undecided.setdefault(name, []).append(cell)
    alike: dict[tuple[str, tuple[int, ...]], list[str]] = {}
    for name, found in undecided.items():
        alike.setdefault((found[0].clients[name].reason, tuple(_numbers(found))), []).append(name)
    for (reason, numbers), names in alike.items():
        where = f" in {cells_text(numbers)}" if len(numbers) < len(cells) else ""
        text = sentence(f"No leak verdict for {listing(names)}{where}: {reason}")
        yield Finding(kind="unknown", label="UNKNOWN", tone="warning", sentence=text, cells=list(numbers))


def _all_released(cell: CellSummary) -> bool:
    return cell.bounds.get("release_lag.max", (0, None))[1] is not None


def _numbers(cells: list[CellSummary]) -> list[int]:
    return [cell.cell for cell in cells]
