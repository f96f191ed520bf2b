"""A cell's figures, pooled over its valid repeats.

An invalid attempt says nothing about the server, so a cell with no valid one keeps only its outcomes. One that was
merely interrupted keeps its figures, marked as partial.
"""

from collections.abc import Sequence
from typing import Any

import polars as pl
from msgspec.structs import replace

from slothound.analysis.attempt import AttemptAnalysis, final_attempts
from slothound.analysis.diagnosis import Surroundings, diagnose
from slothound.analysis.figures import resources
from slothound.analysis.figures.abandonment import abandonment
from slothound.analysis.figures.formulas import FigureInputs, common_figures, outcomes
from slothound.analysis.figures.hang_up_harm import collateral, lockout
from slothound.analysis.figures.jobs import job
from slothound.analysis.figures.recovery import recovery
from slothound.analysis.figures.slots import time_to_idle_s
from slothound.analysis.gates import judge_all
from slothound.analysis.model import CellSummary, ClientSummary, Queue
from slothound.analysis.reasons import MissingFigure
from slothound.analysis.requests.totals import FAILED
from slothound.analysis.statistics.intervals import FigureNotes
from slothound.text import one_line


def summarize_cell(attempts: list[AttemptAnalysis]) -> CellSummary:
    """`attempts` are all those of one cell, in the order in which they ran."""
    repeats = final_attempts(attempts)
    valid = [each for each in repeats if each.attempt.valid]
    usable = valid or [each for each in repeats if each.interrupted]
    used = usable or repeats
    first, records = used[0], [each.records for each in used]
    problems = list(dict.fromkeys(problem for each in repeats for problem in each.attempt.problems))
    notes = FigureNotes(one_sample=first.scenario.search is not None)
    inputs = FigureInputs(notes, used, None)
    totals = inputs.totals
    if usable:
        queue = resources.queue(records)
        figures = common_figures(inputs)
        clients = {
            name: _client(notes.under(f"clients.{name}"), used, name, queue, figures.get("orphaned_prefill_s"))
            for name in first.scenario.clients
        }
        figures |= {
            "lockout": lockout(records) if totals.sums["rejected"] or totals.sums["server_error"] else None,
            "throughput_interval": "repeats" if len(used) > 1 and not notes.one_sample else "batch means",
            "queue": queue,
            "time_to_idle_s": time_to_idle_s(notes, used),
            "recovery": recovery(notes, used),
            "server": resources.server_load(records),
        }
        if queue is None:
            notes.explain("queue", MissingFigure("no_metrics"))
    else:
        reason: dict[str, Any] = {"reason": MissingFigure("invalid", problem=problems[0].message)}
        notes.explain("", reason["reason"])
        figures = outcomes(inputs) | reason
        clients = {
            name: ClientSummary(**_identity(used, name), **outcomes(FigureInputs(notes, used, name)), **reason)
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
        generator=resources.generator_health(records),
        left_out=first.attempt.server.left_out,
        clients=clients,
        bounds=notes.bounds,
        unknown=notes.unknown,
        **figures,
    )
    return replace(cell, served=_served(totals.sums, cell), gates=judge_all(first.scenario, cell, notes))


def _served(sums: dict[str, float], cell: CellSummary) -> bool:
    """Whether any request got its answer, or read on until it chose to hang up or the cell ended.

    Clients that hang up before any answer still get what they came for, where the slots show what followed.
    """
    if sums["completed"] or sums["hung_up_while_served"] or cell.verdict == "leak":
        return True
    if cell.errors or sums["went_silent"]:
        return False
    under_way = sums["flowing"] or cell.tokens_per_s or cell.requests_per_s
    return bool(under_way) or (cell.verdict == "clean" and not sums["judged"])


def _identity(attempts: Sequence[AttemptAnalysis], name: str) -> dict[str, Any]:
    scenario = attempts[0].scenario
    client = scenario.clients[name]
    return {
        "kind": client.kind,
        "stream": getattr(client, "stream", True),
        "paced": any((name, True) in each.client_totals for each in attempts),
        "users": client.batch.fan_out if client.batch else scenario.user_counts().get(name),
    }


def _client(
    notes: FigureNotes,
    attempts: Sequence[AttemptAnalysis],
    name: str,
    queue: Queue | None,
    orphaned_prefill_s: float | None,
) -> ClientSummary:
    scenario, records = attempts[0].scenario, [each.records for each in attempts]
    identity, client = _identity(attempts, name), scenario.clients[name]
    inputs = FigureInputs(notes, attempts, name)
    totals, figures = inputs.totals, common_figures(inputs)
    around = Surroundings(
        streams=identity["stream"],
        ttft_target_s=scenario.targets.ttft,
        queue=queue,
        orphaned_prefill_s=orphaned_prefill_s,
        longest_gap_s=figures["gap"].max,
        commonest_error=_commonest_error(attempts, name) if totals.sums["failed"] > totals.sums["timed_out"] else None,
    )
    broken = sum(map(totals.count, ("truncated", "server_error", "went_silent")))
    return ClientSummary(
        **identity,
        **figures,
        diagnosis=diagnose(totals, around),
        collateral=collateral(records, name) if broken else None,
        job=job(notes, records, name, client, client.batch.items) if client.batch else None,
        abandonment=abandonment(totals, expected=client.patience.first_token is not None),
    )


def _commonest_error(attempts: Sequence[AttemptAnalysis], client: str) -> str | None:
    own = (pl.col("client") == client) & (pl.col("phase") == "measure") & FAILED
    errors = pl.concat(each.records.requests.filter(own)["error"] for each in attempts).drop_nulls()
    return one_line(min(errors.mode()), 120) if errors.len() else None
