"""The leak figures that evidence from outside can give, pooled over repeats, and what the probes added to the load."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

from slothound.analysis.attempt import AttemptAnalysis, FigureInputs
from slothound.analysis.model import ProbeLoad
from slothound.ledger.reasons import EvidenceKind, VerdictReason
from slothound.ledger.slot_time import ZERO, Bounded


def evidence_of(reason: VerdictReason | str) -> EvidenceKind | None:
    """For a cell, that of the client whose hang-ups decide it."""
    if isinstance(reason, str):
        return None
    return reason.evidence or next(filter(None, (evidence_of(own) for _, own in reason.clients)), None)


def outside_figures(of: FigureInputs) -> dict[str, Any]:
    """A cell's are those of its clients together. One without an estimate leaves the cell's upper bound open."""
    parts = [
        account for each in of.attempts for name, account in each.snapshot.outside.items() if of.client in (None, name)
    ]
    if not parts:
        return {}
    figures: dict[str, Any] = {"hang_ups": sum(each.hang_ups for each in parts)}
    known = reduce(Bounded.plus, (each.leaked_s for each in parts if each.leaked_s), ZERO)
    high = known.high + sum(each.most_leaked_s for each in parts if not each.leaked_s)
    if known.low or all(each.leaked_s for each in parts):
        figures["leaked_s"] = known.estimate
    if counts := [each.leaked_requests for each in parts if each.leaked_requests is not None]:
        figures["leaked_requests"] = sum(counts) if any(counts) or len(counts) == len(parts) else None
    if "leaked_s" in figures or math.isfinite(high):
        of.notes.bound("leaked_s", known.low, high)
        if slot_s := sum((each.attempt.server.slots or 0) * each.window_s for each in of.attempts):
            of.notes.bound("leaked_share", known.low / slot_s, min(1.0, high / slot_s))
            figures["leaked_share"] = known.estimate / slot_s if "leaked_s" in figures else None
    return {name: value for name, value in figures.items() if value is not None}


def probe_load(attempts: Sequence[AttemptAnalysis]) -> ProbeLoad | None:
    """A probe that several cells share counts once."""
    found = {
        records.attempt.key: records
        for each in attempts
        for experiments in each.records.probes.values()
        for records in experiments
    }
    if not found:
        return None
    requests = [records.requests for records in found.values()]
    by_probe: dict[int, list[float]] = {}
    for (number, _), records in found.items():
        times = records.attempt.started_at, records.attempt.stopped_at or 0, *records.polls["answered_at"].top_k(1)
        by_probe.setdefault(number, []).append(max(times) - times[0])
    return ProbeLoad(
        probes=len(by_probe),
        requests=sum(each.height for each in requests),
        hang_ups=sum(each.filter(outcome="timed_out").height for each in requests),
        asked_tokens=sum(int(each["asked_tokens"].sum()) for each in requests),
        duration_s=sum(map(sum, by_probe.values())),
    )
