"""The ledger's verdicts in sentences: who leaked, what that cost the others, and which cell cured it."""

from collections.abc import Iterator

from slothound.analysis.contrasts import difference
from slothound.analysis.model import CellSummary, ClientSummary, Finding
from slothound.analysis.wording import (
    between,
    cell_name,
    cells_text,
    count,
    listing,
    number,
    percent,
    plural,
    seconds,
    sentence,
    size,
)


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
        if worst.server and worst.server.rss_peak_bytes:
            parts.append(f"The server's memory peaked at {size(worst.server.rss_peak_bytes)}.")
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
    bystanders = [(other, client) for other, client in cell.clients.items() if other != name and client.ttft.n]
    victim = max(bystanders, key=lambda pair: (not pair[1].paced, pair[1].ttft.p95), default=None)
    parts, relief = [], ""
    if victim:
        other, client = victim
        enough = "p95" not in client.ttft.too_few

        def wait(figures: ClientSummary) -> str:
            return seconds(figures.ttft.p95 if enough else figures.ttft.max)

        parts.append(f"{other}'s {'p95' if enough else 'longest'} time to first token was {wait(client)}.")
        if cure and other in cure.clients and cure.clients[other].ttft.n:
            relief = f", and {wait(cure.clients[other])}"
            gain = difference(cell, cure, f"clients.{other}.tokens_per_s")
            if gain and gain.beyond_noise:
                relief += f"; {other} got {number(gain.new)} tokens/s there, against {number(gain.base)}"
    if cure:
        clean = "had no leak" if cure.verdict != "leak" else f"had no leak from {name}"
        parts.append(f"C{cell_name(cure.cell, _changed(cell, cure))[1:]} {clean}{relief}.")
    return parts


def other_verdicts(cells: list[CellSummary]) -> Iterator[Finding]:
    """What is clean, if nothing leaked; and each client without a verdict, with what would settle it."""
    cells = [cell for cell in cells if cell.valid or cell.partial]
    clean = [cell for cell in cells if cell.verdict == "clean"]
    if clean and not any(cell.verdict == "leak" for cell in cells):
        where = "" if len(cells) == 1 else " in any cell" if clean == cells else f" in {cells_text(_numbers(clean))}"
        text = f"No client leaked a slot{where}."
        if lags_s := [cell.bounds["release_lag.max"][1] or 0 for cell in clean if _all_released(cell)]:
            text += f" After a hang-up, a slot was free within {seconds(max(lags_s))}."
        if peaks := [cell.server.rss_peak_bytes for cell in clean if cell.server and cell.server.rss_peak_bytes]:
            text += f" The server's memory peaked at {size(max(peaks))}."
        yield Finding(kind="clean", label="CLEAN", tone="good", sentence=text, cells=_numbers(clean))

    undecided: dict[str, list[CellSummary]] = {}
    for cell in cells:
        for name, client in cell.clients.items():
            if client.verdict == "unknown":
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
