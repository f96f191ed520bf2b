"""Things to know before trusting a cell's figures."""

from collections.abc import Iterator

from slothound.analysis.model import CellSummary, Finding
from slothound.analysis.wording import count, percent, plural, seconds, sentence

LATE_SHARE = 0.05
CACHED_SHARE = 0.2  # a chat template alone makes a few tokens of every prompt hit
_ERRORS = ("server_error", "connect_error", "truncated")


def cautions(cells: list[CellSummary]) -> Iterator[Finding]:
    """Each is said once, with the figures of the last cell that it concerns."""
    found: dict[str, dict[int, str]] = {}
    for cell in cells:
        for kind, text in _texts(cell).items():
            found.setdefault(kind, {})[cell.cell] = text
    for kind, texts in found.items():
        *others, last = texts
        where = f" in cell {last}" if len(cells) > 1 else ""
        where += f", and likewise in {len(others)} more" if others else ""
        head, colon, tail = texts[last].partition(": ")
        text = sentence(f"{head}{where}{colon}{tail}")
        yield Finding(kind=kind, label="NOTE", tone="warning", sentence=text, cells=list(texts))


def _texts(cell: CellSummary) -> dict[str, str]:
    texts = {}
    if cell.server and cell.server.swapped:
        texts["swapped"] = "The server's machine swapped: its figures show a lack of memory"
    if "tokens_per_s" in cell.unknown:
        texts["throughput"] = f"Throughput is unknown: {cell.unknown['tokens_per_s']}"
    if cell.rejected_share:
        after = seconds(cell.time_to_rejection.p50)
        texts["rejected"] = f"{percent(cell.rejected_share)} of requests were rejected: the median took {after}"
    if errors := [f"{count(n)} {name}" for name in _ERRORS if (n := cell.outcomes[name])]:
        texts["errors"] = f"Requests failed: {', '.join(errors)} of {count(cell.requests)}; requests.csv says why"
    if cell.dropped_starts or (cell.late_starts or 0) > LATE_SHARE * cell.requests:
        starts = f"{plural(cell.late_starts or 0, 'request')} started late and {count(cell.dropped_starts)} never did"
        texts["late"] = f"{starts}: under open-loop load, times count from when they were due"
    if (cell.cached_share or 0) > CACHED_SHARE:
        texts["cache"] = f"{percent(cell.cached_share)} of prompt tokens came from the server's cache"
    if cell.tokens_from_frames:
        texts["frames"] = "The server gave no token counts: frames were counted, and a frame may hold several tokens"
    return texts
