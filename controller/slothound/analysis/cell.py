"""A cell's figures, pooled over its valid repeats.

An invalid attempt says nothing about the server, so a cell with no valid one keeps only its outcomes. One that was
merely interrupted keeps its figures, marked as partial.
"""

from typing import Any

import polars as pl
from msgspec.structs import replace

from slothound.analysis.attempt import AttemptAnalysis, FigureInputs, final_attempts
from slothound.analysis.diagnosis import DiagnosisContext, diagnose
from slothound.analysis.figures import resources
from slothound.analysis.figures.abandonment import abandonment
from slothound.analysis.figures.formulas import common_figures, outcomes
from slothound.analysis.figures.hang_up_harm import collateral, lockout
from slothound.analysis.figures.jobs import job
from slothound.analysis.figures.recovery import recovery
from slothound.analysis.figures.slots import time_to_idle_s
from slothound.analysis.gates import judge_all
from slothound.analysis.model import CellSummary, ClientSummary
from slothound.analysis.reasons import MissingFigure
from slothound.analysis.requests.totals import FAILED
from slothound.analysis.statistics.intervals import FigureNotes
from slothound.records.server_title import server_title
from slothound.records.types import ServerFacts
from slothound.text import one_line


def summarize_cell(attempts: list[AttemptAnalysis]) -> CellSummary:
    """`attempts` are all those of one cell, in the order in which they ran."""
    repeats = final_attempts(attempts)
    valid = [each for each in repeats if each.attempt.valid]
    usable = valid or [each for each in repeats if each.interrupted]
    used = usable or repeats
    first = used[0]
    problems = list(dict.fromkeys(problem for each in repeats for problem in each.attempt.problems))
    notes = FigureNotes(one_sample=first.scenario.search is not None)
    of = FigureInputs(notes, used)
    if usable:
        figures = _cell_figures(of)
    else:
        reason = MissingFigure("invalid", problem=problems[0].message)
        notes.explain("", reason)
        clients = {
            name: ClientSummary(**_identity(of, name), **outcomes(of.for_client(name)), reason=reason)
            for name in of.scenario.clients
        }
        figures = outcomes(of) | {"reason": reason, "clients": clients}
    facts = first.attempt.server if first.attempt.seed_base else ServerFacts("")  # else it never started
    cell = CellSummary(
        cell=first.attempt.cell,
        settings=first.attempt.settings,
        targets=first.scenario.targets.model_dump(exclude_none=True),
        simulated=first.attempt.server.simulated,
        server_title=server_title(facts),
        server_name=facts.name,
        gateway=facts.gateway,
        valid=bool(valid),
        partial=bool(usable and not valid),
        problems=problems,
        attempts=[each.attempt.attempt for each in used],
        failed_repeats=sum(not (each.attempt.valid or each.interrupted) for each in repeats),
        window_s=sum(each.window_s for each in used),
        slots=first.snapshot.account.slots or first.attempt.server.slots,
        generator=resources.generator_health(of.records),
        left_out=first.attempt.server.left_out,
        unfit=first.attempt.server.unfit,
        bounds=notes.bounds,
        unknown=notes.unknown,
        **figures,
    )
    return replace(cell, served=_served(of.totals.sums, cell), gates=judge_all(of.scenario, cell, notes, used))


def _cell_figures(of: FigureInputs) -> dict[str, Any]:
    figures = common_figures(of) | {"queue": resources.queue(of.records)}
    figures |= {
        "clients": {name: _client(of.for_client(name), name, figures) for name in of.scenario.clients},
        "lockout": lockout(of.records) if of.totals.sums["rejected"] or of.totals.sums["server_error"] else None,
        "throughput_interval": "repeats" if len(of.attempts) > 1 and not of.notes.one_sample else "batch means",
        "time_to_idle_s": time_to_idle_s(of),
        "recovery": recovery(of),
        "server": resources.server_load(of.records),
    }
    if figures["queue"] is None:
        of.notes.explain("queue", MissingFigure("no_metrics"))
    return figures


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


def _identity(of: FigureInputs, name: str) -> dict[str, Any]:
    client = of.scenario.clients[name]
    return {
        "kind": client.kind,
        "stream": client.streams,
        "paced": any((name, True) in each.client_totals for each in of.attempts),
        "users": client.batch.fan_out if client.batch else of.scenario.user_counts().get(name),
    }


def _client(of: FigureInputs, name: str, of_cell: dict[str, Any]) -> ClientSummary:
    client, totals, figures = of.scenario.clients[name], of.totals, common_figures(of)
    around = DiagnosisContext(
        streams=client.streams and not 0 < totals.sums["buffered"] == totals.sums["requests"],  # as a file may say
        ttft_target_s=of.scenario.targets.ttft,
        queue=of_cell["queue"],
        orphaned_prefill_s=of_cell.get("orphaned_prefill_s"),
        longest_gap_s=figures["gap"].max,
        freeze=figures["freeze"],
        stalled_by=figures["stalled_by"] or {},
        froze_others=figures["long_prefills"] is not None,
        first_token_wait=figures["first_token_wait"],
        commonest_error=_commonest_error(of) if totals.sums["failed"] > totals.sums["timed_out"] else None,
    )
    broken = sum(map(totals.count, ("truncated", "server_error", "went_silent")))
    return ClientSummary(
        **_identity(of, name),
        **figures,
        diagnosis=diagnose(totals, around),
        collateral=collateral(of.records, name) if broken else None,
        job=job(of, client, client.batch.items) if client.batch else None,
        abandonment=abandonment(totals, expected=client.patience.first_token is not None),
    )


def _commonest_error(of: FigureInputs) -> str | None:
    own = (pl.col("client") == of.client) & (pl.col("phase") == "measure") & FAILED
    errors = pl.concat(records.requests.filter(own)["error"] for records in of.records).drop_nulls()
    return one_line(min(errors.mode()), 120) if errors.len() else None
