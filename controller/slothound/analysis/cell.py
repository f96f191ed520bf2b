"""A cell's figures, pooled over its valid repeats.

An invalid attempt says nothing about the server, so a cell with no valid one keeps only its outcomes. One that was
merely interrupted keeps its figures, marked as partial.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from msgspec.structs import replace

from slothound.analysis.attempt import AttemptAnalysis, final_attempts
from slothound.analysis.diagnosis import Surroundings, diagnose
from slothound.analysis.figures import machines, throughput
from slothound.analysis.figures.abandonment import abandonment
from slothound.analysis.figures.hang_up_harm import collateral, lockout
from slothound.analysis.figures.jobs import job
from slothound.analysis.figures.recovery import recovery
from slothound.analysis.figures.request_totals import FAILED, LATENCIES, OUTCOMES, RequestTotals, pool
from slothound.analysis.figures.slots import client_accounts, slot_figures, time_to_idle_s
from slothound.analysis.figures.time_split import PARTS
from slothound.analysis.gates import judge_all
from slothound.analysis.model import CellSummary, ClientSummary, Cost, Percentiles, Queue, TimeSplit, TokenShortfall
from slothound.analysis.statistics.intervals import FigureNotes, ratio
from slothound.analysis.statistics.percentiles import SortedTimes, block, latency
from slothound.text import one_line

Attempts = Sequence[AttemptAnalysis]
MAX_CACHE_DOUBT = 0.2  # of the prompt tokens
_SHARES = {
    "good_share": ("good", "judged"),
    "error_share": ("failed", "ended"),
    "rejected_share": ("rejected", "ended"),
    "cached_share": ("cached_tokens", "cacheable_tokens"),
    "backpressure_share": ("pressure", "pressure_known"),
}


def summarize_cell(attempts: list[AttemptAnalysis]) -> CellSummary:
    """`attempts` are all those of one cell, in the order in which they ran."""
    repeats = final_attempts(attempts)
    valid = [each for each in repeats if each.attempt.valid]
    usable = valid or [each for each in repeats if each.interrupted]
    used = usable or repeats
    first, records = used[0], [each.records for each in used]
    problems = list(dict.fromkeys(problem for each in repeats for problem in each.attempt.problems))
    notes = FigureNotes(one_sample=first.scenario.search is not None)
    figures: dict[str, Any]
    if usable:
        queue = machines.queue(records)
        figures = _figures(notes, used, None)
        clients = {
            name: _client(notes.under(f"clients.{name}"), used, name, queue, figures.get("orphaned_prefill_s"))
            for name in first.scenario.clients
        }
        figures |= {
            "lockout": lockout(records) if _count(figures, "rejected", "server_error") else None,
            "throughput_interval": "repeats" if len(used) > 1 and not notes.one_sample else "batch means",
            "queue": queue,
            "time_to_idle_s": time_to_idle_s(notes, used),
            "recovery": recovery(notes, used),
            "server": machines.server_load(records),
        }
        if queue is None:
            notes.explain("queue", "the server's /metrics was not read; start it with --metrics")
    else:
        reason: dict[str, Any] = {"reason": f"the cell is invalid: {problems[0].message}"}
        notes.explain("", reason["reason"])
        figures = _outcomes(used, None) | reason
        clients = {
            name: ClientSummary(**_identity(used, name), **_outcomes(used, name), **reason)
            for name in first.scenario.clients
        }
    cell = CellSummary(
        cell=first.attempt.cell,
        settings=first.attempt.settings,
        targets=first.scenario.targets.model_dump(exclude_none=True),
        simulated=first.attempt.server.simulated,
        valid=bool(valid),
        partial=bool(usable and not valid),
        problems=problems,
        attempts=[each.attempt.attempt for each in used],
        failed_repeats=sum(not (each.attempt.valid or each.interrupted) for each in repeats),
        window_s=sum(each.window_s for each in used),
        slots=first.snapshot.account.slots or first.attempt.server.slots,
        generator=machines.generator_health(records),
        left_out=first.attempt.server.left_out,
        clients=clients,
        bounds=notes.bounds,
        unknown=notes.unknown,
        **figures,
    )
    return replace(cell, served=_served(used, cell), gates=judge_all(first.scenario, cell, notes))


def _served(attempts: Attempts, cell: CellSummary) -> bool:
    """Whether any request got its answer, or read on until it chose to leave or the cell ended.

    Clients that hang up before any answer still get what they came for, where the slots show what followed.
    """
    sums = pool(each.totals() for each in attempts).sums
    if sums["completed"] or sums["left_while_served"] or cell.verdict == "leak":
        return True
    if cell.errors or sums["went_silent"]:
        return False
    under_way = sums["flowing"] or cell.tokens_per_s or cell.requests_per_s
    return bool(under_way) or (cell.verdict == "clean" and not sums["judged"])


def _identity(attempts: Attempts, name: str) -> dict[str, Any]:
    scenario = attempts[0].scenario
    client = scenario.clients[name]
    return {
        "kind": client.kind,
        "stream": getattr(client, "stream", True),
        "paced": any((name, True) in each.client_totals for each in attempts),
        "users": client.batch.fan_out if client.batch else scenario.user_counts().get(name),
    }


def _outcomes(attempts: Attempts, client: str | None) -> dict[str, Any]:
    totals = pool(each.totals(client) for each in attempts)
    return {"requests": totals.count("requests"), "outcomes": {name: totals.count(name) for name in OUTCOMES}}


def _client(
    notes: FigureNotes, attempts: Attempts, name: str, queue: Queue | None, orphaned_prefill_s: float | None
) -> ClientSummary:
    scenario, records = attempts[0].scenario, [each.records for each in attempts]
    identity, client = _identity(attempts, name), scenario.clients[name]
    totals, figures = pool(each.totals(name) for each in attempts), _figures(notes, attempts, name)
    around = Surroundings(
        streams=identity["stream"],
        ttft_target_s=scenario.targets.ttft,
        queue=queue,
        orphaned_prefill_s=orphaned_prefill_s,
        longest_gap_s=figures["gap"].max,
        commonest_error=_commonest_error(attempts, name) if totals.sums["failed"] > totals.sums["timed_out"] else None,
    )
    broken = _count(figures, "truncated", "server_error") + totals.count("went_silent")
    return ClientSummary(
        **identity,
        **figures,
        diagnosis=diagnose(totals, around),
        collateral=collateral(records, name) if broken else None,
        job=job(notes, records, name, client, client.batch.items) if client.batch else None,
        abandonment=abandonment(totals, expected=client.patience.first_token is not None),
    )


def _count(figures: dict[str, Any], *outcomes: str) -> int:
    return sum(figures["outcomes"][name] for name in outcomes)


def _commonest_error(attempts: Attempts, client: str) -> str | None:
    own = (pl.col("client") == client) & (pl.col("phase") == "measure") & FAILED
    errors = pl.concat(each.records.requests.filter(own)["error"] for each in attempts).drop_nulls()
    return one_line(min(errors.mode()), 120) if errors.len() else None


def _figures(notes: FigureNotes, attempts: Attempts, client: str | None) -> dict[str, Any]:
    """For one client, or with None for the cell, whose times leave paced readers out."""
    client_totals = [each.totals(client) for each in attempts]
    timed = client_totals if client else [each.totals(paced=False) for each in attempts]
    whole, streams = pool(client_totals), pool(timed)
    flows = [each.flows[client] if client else throughput.combined([*each.flows.values()]) for each in attempts]
    return {
        **_outcomes(attempts, client),
        **throughput.rates(notes, flows, [each.window_s for each in attempts]),
        **{name: _share(notes, name, client_totals) for name in _SHARES if name != "cached_share"},
        "cached_share": _cached_share(notes, client_totals, whole),
        **{name: latency(notes, name, timed) for name in LATENCIES},
        **{name: latency(notes, name, client_totals) for name in ("start_lag", "time_to_rejection")},
        **slot_figures(notes, attempts, client),
        "gap": _gaps(notes, attempts, client, streams.count("ttft.failed")),
        "stalls": streams.count("stalls") if streams.sums["flowing"] else None,
        "stalled_s": streams.sums["stalled_s"] if streams.sums["flowing"] else None,
        "late_starts": whole.count("late"),
        "dropped_starts": whole.count("dropped"),
        "retries": whole.count("retries"),
        "cache_hits": whole.count("cache_hits") if whole.sums["cache_known"] else None,
        "tokens_from_frames": bool(whole.sums["from_frames"]),
        "filtered_answers": whole.count("filtered"),
        "short_answers": _shortfall(whole, "short"),
        "cut_prompts": _shortfall(whole, "cut_prompt"),
        "cost": _cost(notes, attempts, client, whole),
        "time_split": _time_split(notes, streams),
    }


def _share(notes: FigureNotes, name: str, repeats: Sequence[RequestTotals]) -> float | None:
    part, whole = _SHARES[name]
    share = ratio(sum(totals.sums[part] for totals in repeats), sum(totals.sums[whole] for totals in repeats))
    each = [totals.sums[part] / totals.sums[whole] for totals in repeats if totals.sums[whole]]
    if share is not None and len(each) > 1:
        low, high = notes.across(share, each)
        notes.bound(name, low, min(1.0, high))
    return share


def _cached_share(notes: FigureNotes, repeats: Sequence[RequestTotals], whole: RequestTotals) -> float | None:
    """Only a finished answer tells what came from the cache, and a retry is likelier both to finish and to hit."""
    share = _share(notes, "cached_share", repeats)
    cached, known, untold = (whole.sums[name] for name in (*_SHARES["cached_share"], "cache_unknown_tokens"))
    if share is None or not untold:
        return share
    low, high = notes.bounds.get(f"{notes.prefix}cached_share", (share, share))
    notes.bound(
        "cached_share", min(low, cached / (known + untold)), max(high or 0, (cached + untold) / (known + untold))
    )
    if untold <= MAX_CACHE_DOUBT * (known + untold):
        return share
    notes.explain("cached_share", "too many requests ended before the server said what came from its cache")
    return None


def _shortfall(totals: RequestTotals, sign: str) -> TokenShortfall:
    n = totals.count(sign)
    asked, counted = (ratio(totals.sums[f"{sign}.{name}"], n) for name in ("asked", "counted"))
    return TokenShortfall(n=n, asked_tokens=asked, counted_tokens=counted)


def _gaps(notes: FigureNotes, attempts: Attempts, client: str | None, failures: int) -> Percentiles:
    paced = {name for each in attempts for name, is_paced in each.client_totals if is_paced}
    names = [client] if client else [name for name in attempts[0].scenario.clients if name not in paced]
    bins = []
    for rows in (each.records.gaps for each in attempts):
        own = np.isin(rows["client"].to_numpy(), names)
        bins.append((rows["gap_s"].to_numpy()[own], rows["count"].to_numpy()[own]))
    pooled = SortedTimes(*map(np.concatenate, zip(*bins, strict=True)))
    each = [SortedTimes(*pair) for pair in bins] if len(bins) > 1 else []
    return block(notes.under("gap"), pooled, each, failures)


def _cost(notes: FigureNotes, attempts: Attempts, client: str | None, totals: RequestTotals) -> Cost:
    read = None if totals.sums["uncounted"] else totals.count("tokens_read")
    prompt = None if totals.sums["unsized_prompts"] else totals.count("prompt_tokens")
    unread: int | None = sum(account.tokens_unread for account in client_accounts(attempts, client))
    if totals.sums["hung_up"] and not all(each.snapshot.account.measurable for each in attempts):
        notes.explain("cost", "only /slots shows what was generated for a client that hung up")
        unread = None
    if read is None or prompt is None:
        notes.explain("cost", throughput.NO_COUNT if read is None else "the server did not count the prompts' tokens")
    generated = None if read is None or unread is None else read + unread
    price = attempts[0].scenario.price
    total = None
    if price and prompt is not None and generated is not None:
        total = (prompt * price.prompt + generated * price.output) / 1e6
    return Cost(
        prompt_tokens=prompt,
        tokens_read=read,
        tokens_generated=generated,
        unread_share=None if unread is None or generated is None else ratio(unread, generated),
        price=total,
        unread_price=unread * price.output / 1e6 if price and unread is not None else None,
        currency=price.currency if price else None,
    )


def _time_split(notes: FigureNotes, totals: RequestTotals) -> TimeSplit | None:
    n = totals.count("timed")
    if not n:
        notes.explain("time_split", "no request completed with the server's timings")
        return None
    return TimeSplit(n=n, **{name: totals.sums[f"split.{name}"] / n for name in PARTS})
