"""Things to know before trusting a cell's figures."""

from collections.abc import Iterator

from slothound.analysis.model import CellSummary
from slothound.figure_table import figure_label
from slothound.formatting import count, listing, percent, plural, seconds
from slothound.report.findings.grouping import Remark
from slothound.report.findings.reason_wording import explain
from slothound.report.prompt_files import unfit_advice, unfit_claim

LATE_SHARE = 0.05
CACHED_SHARE = 0.2
HIT_SHARE = 0.1  # of the answers; the chat template alone, which every prompt shares, makes no hit
FOREIGN_SHARE = 0.01
# Our own delay matters once it is this long, and this share of a time: the worst delay for a tail, or else the mean.
_OWN_DELAYS = {
    "p95": ("generator.loop_delay_max_s", "at worst", 0.05, 0.5),
    "p50": ("generator.loop_delay_mean_s", "on average", 0.002, 0.25),
}
_ERRORS = ("server_error", "connect_error", "truncated")


def cautions(cell: CellSummary) -> Iterator[Remark]:
    for about in (_of_the_server, _of_the_requests, _own_delay, _slow_readers, _of_the_counts):
        yield from about(cell)


def _of_the_server(cell: CellSummary) -> Iterator[Remark]:
    if cell.server and cell.server.swapped:
        yield Remark("swapped", "The server's machine swapped", "its figures show a lack of memory")
    if (foreign := (cell.states or {}).get("foreign", 0)) >= FOREIGN_SHARE:
        claim = "The server also worked on requests that were not recognised as this run's"
        advice = "If someone else was using it, these figures are of a shared server"
        yield Remark("foreign", claim, f"they took {percent(foreign)} of slot time", foreign, advice=advice)
    for field, effect in cell.left_out.items():
        yield Remark("left_out", f"The server refuses `{field}`, so {effect}")
    for name, unfit in cell.unfit.items():
        yield Remark("unfit", unfit_claim(name, unfit), advice=unfit_advice(unfit))


def _of_the_requests(cell: CellSummary) -> Iterator[Remark]:
    causes = [each.diagnosis and each.diagnosis.cause for each in cell.clients.values() if each.errors]
    if any(cause != "failing" for cause in causes):  # else each has a finding of its own
        if share := cell.rejected_share:
            evidence = f"{percent(share)} were, after a median of {seconds(cell.time_to_rejection.p50)}"
            yield Remark("rejected", "Requests were rejected", evidence, share)
        if errors := {name: n for name in _ERRORS if (n := cell.outcomes[name])}:
            kinds = listing(f"{count(n)} {name}" for name, n in errors.items())
            evidence, share = f"{kinds} of {plural(cell.requests, 'request')}", sum(errors.values()) / cell.requests
            yield Remark("errors", "Requests failed", evidence, share, advice="requests.csv says why")
    if cell.dropped_starts or (cell.late_starts or 0) > LATE_SHARE * cell.requests:
        late, dropped = cell.late_starts or 0, cell.dropped_starts or 0
        evidence = f"{plural(late, 'request')} started late and {count(dropped)} never did"
        advice = "Under open-loop load, times count from when they were due"
        share = (late + dropped) / cell.requests
        yield Remark("late", "Requests did not start on time", evidence, share, advice=advice)


def _slow_readers(cell: CellSummary) -> Iterator[Remark]:
    advice = "To test what a slow reader does to the server, give it longer outputs or a slower pace"
    for name, client in cell.clients.items():
        if client.kind in ("lazy", "stalled") and client.ttft.n and not client.backpressure_share:
            claim = "was never seen to fill its receive buffer, so it did not hold the server back"
            yield Remark("backpressure", f"{name} ({client.kind}) {claim}", advice=advice)


def _own_delay(cell: CellSummary) -> Iterator[Remark]:
    """The longest time of which our own delay could be a large part."""
    found = []
    for percentile, (delay, how, least_s, share) in _OWN_DELAYS.items():
        delay_s = cell.figure(delay) or 0
        for name, client in cell.clients.items():
            path = f"clients.{name}.{'ttft' if client.stream else 'total'}.{percentile}"
            if (time_s := cell.figure(path)) and delay_s >= max(least_s, share * time_s):
                found.append((delay_s, time_s, how, figure_label(path)))
    if found:
        delay_s, time_s, how, label = max(found)
        claim = "slothound's own delay may be a large part of a measured time"
        evidence = f"it got to events {seconds(delay_s)} late {how}, and {label} is {seconds(time_s)}"
        yield Remark("own_delay", claim, evidence, delay_s, advice="Use more workers, or a quieter machine")


def _of_the_counts(cell: CellSummary) -> Iterator[Remark]:
    if cell.valid or cell.partial:
        generating = [name for name in cell.clients if cell.figure(f"clients.{name}.inputs_per_s") is None]
        unknown = {name: cell.unknown.get(f"clients.{name}.tokens_per_s") for name in generating}
        for reason in dict.fromkeys(filter(None, unknown.values())):
            names = listing(name for name, each in unknown.items() if each == reason)
            whole = ", and so is the cell's" if cell.tokens_per_s is None and len(unknown) > 1 else ""
            yield Remark("throughput", f"The throughput of {names} is unknown{whole}", explain(reason), reason=reason)
    in_turns = cell.figure("cache.later_wait_s") is not None  # then the cache is the subject, and has its own table
    hits = 0 if in_turns else cell.cache_hits or 0
    if (share := cell.cached_share or 0) > CACHED_SHARE and hits > HIT_SHARE * cell.outcomes["completed"]:
        evidence = f"{percent(share)} of prompt tokens came from the server's cache"
        yield Remark("cache", "The prompt cache spared the server some prefill", evidence, share)
    if cell.tokens_from_frames:
        advice = "A frame may hold several tokens, so the true token rates may be higher"
        yield Remark("frames", "The server gave no token counts for streams, so frames were counted", advice=advice)
