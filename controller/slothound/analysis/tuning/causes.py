"""What holds a cell's tightest aims back. It chooses which flag is tried next, and is no finding."""

from slothound.analysis.model import CellSummary, CommonFigures
from slothound.analysis.reasons import Symptoms
from slothound.analysis.tuning.aims import Aims
from slothound.analysis.tuning.model import Bottleneck
from slothound.figure_table import split_path

_NEAR_TIGHTEST = 0.5
_LEAST_PART = 0.2
_OF_FREEZES = ("gap", "freeze", "stalls", "stalled_s", "stalled_by")
_OF_FIRST_TOKEN = ("ttft", "first_answer", "first_shown", "first_token_wait", "queue")


def causes_of(cell: CellSummary, aims: Aims) -> list[Bottleneck]:
    found: list[Bottleneck] = ["context"] if _lacks_context(cell) else []
    shares = aims.shares(cell)
    for gate, share in shares.items():
        if aims.goal == "speed" or share >= _NEAR_TIGHTEST * max(shares.values()):
            client, name = split_path(".".join(gate.path))
            found += _of_figure(cell.clients[client] if client else cell, name.partition(".")[0])
    if cell.cache and cell.cache.misses:
        found.append("cache")
    if aims.goal == "speed" and cell.freeze and cell.freeze.noticeable:
        found.insert(0, "freeze")
    return list(dict.fromkeys(found))


def _lacks_context(cell: CellSummary) -> bool:
    symptoms = (each.diagnosis.evidence for each in cell.clients.values() if each.diagnosis)
    return any(isinstance(each, Symptoms) and "context" in (each.commonest_error or "").lower() for each in symptoms)


def _of_figure(of: CommonFigures, figure: str) -> list[Bottleneck]:
    """The parts of a request's time that go into the figure, the longest first."""
    if figure in _OF_FREEZES:
        return ["freeze"]
    parts: dict[Bottleneck, float] = {}
    if figure != "tpot":
        timed = of.time_split and (of.time_split.queue_s, of.time_split.prefill_s)
        seen = of.first_token_wait and (of.first_token_wait.queue_s, of.first_token_wait.own_prefill_s)
        parts["queue"], parts["prefill"] = timed or seen or (of.ttft.p50 or of.total.p50 or 1,) * 2
    if figure not in _OF_FIRST_TOKEN:
        frozen = of.freeze.share if of.freeze else 0
        decode_s = of.time_split.decode_s if of.time_split else (of.total.p50 or 1) - (of.ttft.p50 or 0)
        parts["freeze"], parts["decode"] = frozen * decode_s, (1 - frozen) * decode_s
    large = [cause for cause, part_s in parts.items() if part_s >= _LEAST_PART * sum(parts.values())]
    return sorted(large, key=lambda cause: -parts[cause])
