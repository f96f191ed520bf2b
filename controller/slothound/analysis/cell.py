"""A cell's figures, pooled over its valid repeats.

An invalid attempt says nothing about the server, so a cell with no valid one keeps only its outcomes. One that was
merely interrupted keeps its figures, marked as partial.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from slothound.analysis import machines, throughput
from slothound.analysis.abandonment import abandonment
from slothound.analysis.anatomy import PARTS
from slothound.analysis.attempt import AttemptAnalysis, standing
from slothound.analysis.diagnosis import diagnose
from slothound.analysis.gates import judge_all
from slothound.analysis.intervals import Notes, ratio
from slothound.analysis.jobs import job
from slothound.analysis.model import CellSummary, ClientSummary, Cost, Percentiles, Queue, TimeSplit
from slothound.analysis.percentiles import Ranked, block, latency
from slothound.analysis.recovery import recovery
from slothound.analysis.slot_figures import client_accounts, slot_figures, time_to_idle_s
from slothound.analysis.tally import LATENCIES, OUTCOMES, Tally, pool

Attempts = Sequence[AttemptAnalysis]
_SHARES = {
    "good_share": ("good", "judged"),
    "error_share": ("failed", "ended"),
    "rejected_share": ("rejected", "ended"),
    "cached_share": ("cached_tokens", "cacheable_tokens"),
    "backpressure_share": ("pressure", "pressure_known"),
}


def summarize_cell(attempts: list[AttemptAnalysis]) -> CellSummary:
    """`attempts` are all those of one cell, in the order in which they ran."""
    repeats = standing(attempts)
    valid = [each for each in repeats if each.attempt.valid]
    usable = valid or [each for each in repeats if each.interrupted]
    used = usable or repeats
    first, records = used[0], [each.records for each in used]
    problems = list(dict.fromkeys(problem for each in repeats for problem in each.attempt.problems))
    notes = Notes(one_sample=first.scenario.search is not None)
    figures: dict[str, Any]
    if usable:
        queue = machines.queue(records)
        clients = {name: _client(notes.under(f"clients.{name}"), used, name, queue) for name in first.scenario.clients}
        figures = _figures(notes, used, None) | {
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
        slots=first.settlement.account.slots or first.attempt.server.slots,
        generator=machines.generator_health(records),
        clients=clients,
        bounds=notes.bounds,
        unknown=notes.unknown,
        **figures,
    )
    return replace(cell, served=_served(used, cell), gates=judge_all(first.scenario, cell, notes))


def _served(attempts: Attempts, cell: CellSummary) -> bool:
    """Clients that hang up before any answer still get what they came for, where the slots show what followed."""
    tally = pool(each.tally() for each in attempts)
    if tally.sums["completed"] or tally.sums["flowing"] or cell.tokens_per_s or cell.requests_per_s:
        return True
    return cell.verdict == "leak" or (cell.verdict == "clean" and not tally.sums["judged"])


def _identity(attempts: Attempts, name: str) -> dict[str, Any]:
    scenario = attempts[0].scenario
    client = scenario.clients[name]
    return {
        "kind": client.kind,
        "stream": getattr(client, "stream", True),
        "paced": any((name, True) in each.tallies for each in attempts),
        "users": client.batch.fan_out if client.batch else scenario.user_counts().get(name),
    }


def _outcomes(attempts: Attempts, client: str | None) -> dict[str, Any]:
    tally = pool(each.tally(client) for each in attempts)
    return {"requests": tally.count("requests"), "outcomes": {name: tally.count(name) for name in OUTCOMES}}


def _client(notes: Notes, attempts: Attempts, name: str, queue: Queue | None) -> ClientSummary:
    scenario = attempts[0].scenario
    identity, batch = _identity(attempts, name), scenario.clients[name].batch
    tally = pool(each.tally(name) for each in attempts)
    return ClientSummary(
        **identity,
        **_figures(notes, attempts, name),
        diagnosis=diagnose(tally, queue, scenario.targets.ttft) if identity["stream"] else None,
        job=job(notes, [each.records for each in attempts], name, batch.items) if batch else None,
        abandonment=abandonment(tally, expected=scenario.clients[name].patience.first_token is not None),
    )


def _figures(notes: Notes, attempts: Attempts, client: str | None) -> dict[str, Any]:
    """For one client, or with None for the cell, whose times leave paced readers out."""
    tallies = [each.tally(client) for each in attempts]
    timed = tallies if client else [each.tally(paced=False) for each in attempts]
    whole, streams = pool(tallies), pool(timed)
    flows = [each.flows[client] if client else throughput.combined([*each.flows.values()]) for each in attempts]
    return {
        **_outcomes(attempts, client),
        **throughput.rates(notes, flows, [each.window_s for each in attempts]),
        **{name: _share(notes, name, tallies) for name in _SHARES},
        **{name: latency(notes, name, timed) for name in LATENCIES},
        **{name: latency(notes, name, tallies) for name in ("start_lag", "time_to_rejection")},
        **slot_figures(notes, attempts, client),
        "gap": _gaps(notes, attempts, client, streams.count("ttft.failed")),
        "stalls": streams.count("stalls") if streams.sums["flowing"] else None,
        "stalled_s": streams.sums["stalled_s"] if streams.sums["flowing"] else None,
        "late_starts": whole.count("late"),
        "dropped_starts": whole.count("dropped"),
        "retries": whole.count("retries"),
        "cache_hits": whole.count("cache_hits") if whole.sums["cache_known"] else None,
        "tokens_from_frames": bool(whole.sums["from_frames"]),
        "cost": _cost(notes, attempts, client, whole),
        "time_split": _time_split(notes, streams),
    }


def _share(notes: Notes, name: str, repeats: Sequence[Tally]) -> float | None:
    part, whole = _SHARES[name]
    share = ratio(sum(tally.sums[part] for tally in repeats), sum(tally.sums[whole] for tally in repeats))
    each = [tally.sums[part] / tally.sums[whole] for tally in repeats if tally.sums[whole]]
    if share is not None and len(each) > 1:
        low, high = notes.across(share, each)
        notes.bound(name, low, min(1.0, high))
    return share


def _gaps(notes: Notes, attempts: Attempts, client: str | None, failures: int) -> Percentiles:
    paced = {name for each in attempts for name, is_paced in each.tallies if is_paced}
    names = [client] if client else [name for name in attempts[0].scenario.clients if name not in paced]
    bins = []
    for rows in (each.records.gaps for each in attempts):
        own = np.isin(rows["client"].to_numpy(), names)
        bins.append((rows["gap_s"].to_numpy()[own], rows["count"].to_numpy()[own]))
    pooled = Ranked(*map(np.concatenate, zip(*bins, strict=True)))
    each = [Ranked(*pair) for pair in bins] if len(bins) > 1 else []
    return block(notes.under("gap"), pooled, each, failures)


def _cost(notes: Notes, attempts: Attempts, client: str | None, tally: Tally) -> Cost:
    read, prompt = tally.count("tokens_read"), tally.count("prompt_tokens")
    unread: int | None = sum(account.tokens_unread for account in client_accounts(attempts, client))
    if tally.sums["hung_up"] and not all(each.settlement.account.measurable for each in attempts):
        notes.explain("cost", "only /slots shows what was generated for a client that hung up")
        unread = None
    price = attempts[0].scenario.price
    return Cost(
        prompt_tokens=prompt,
        tokens_read=read,
        tokens_generated=None if unread is None else read + unread,
        unread_share=None if unread is None else ratio(unread, read + unread),
        price=(prompt * price.prompt + (read + unread) * price.output) / 1e6 if price and unread is not None else None,
        unread_price=unread * price.output / 1e6 if price and unread is not None else None,
        currency=price.currency if price else None,
    )


def _time_split(notes: Notes, tally: Tally) -> TimeSplit | None:
    n = tally.count("timed")
    if not n:
        notes.explain("time_split", "no request completed with the server's timings")
        return None
    return TimeSplit(n=n, **{name: tally.sums[f"split.{name}"] / n for name in PARTS})
