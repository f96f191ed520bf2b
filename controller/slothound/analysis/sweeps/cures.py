"""Which cell of a sweep cured a client's leak, and what the other clients gained there."""

from collections.abc import Iterator

from slothound.analysis.model import CellSummary, Difference
from slothound.analysis.requests.time_split import NOTICEABLE_S
from slothound.analysis.statistics.differences import difference, is_worse, magnitude

NOTICEABLE_SHARE = 0.1


def cure_of(name: str, leaking: CellSummary, cells: list[CellSummary]) -> CellSummary | None:
    """The cell most like the leaking one in which this client is clean, and still hangs up if there is such a one."""
    clean = (cell for cell in cells if name in cell.clients and cell.clients[name].verdict == "clean" and cell.valid)

    def distance(cell: CellSummary) -> tuple[int, bool, bool]:
        return len(changed_settings(leaking, cell)), not cell.clients[name].hang_ups, cell.verdict == "leak"

    return min(clean, key=distance, default=None)


def changed_settings(before: CellSummary, after: CellSummary) -> dict[str, object]:
    return {key: value for key, value in after.settings.items() if before.settings.get(key) != value}


def reliefs(leaking: CellSummary, cure: CellSummary, clients: list[str]) -> Iterator[Difference]:
    """The largest real gain in their waits, and the largest in their goodput."""
    for paths in (("ttft.p95", "ttft.p50"), ("goodput_tokens_per_s",)):
        changes = [difference(leaking, cure, f"clients.{name}.{path}") for name in clients for path in paths]
        if real := [
            each for each in changes if each and each.beyond_noise and not is_worse(each) and _is_noticeable(each)
        ]:
            yield max(real, key=lambda each: abs(each.new - each.base))


def _is_noticeable(change: Difference) -> bool:
    timed = ".ttft." in change.path
    return magnitude(change) >= NOTICEABLE_SHARE and (not timed or abs(change.new - change.base) >= NOTICEABLE_S)
