"""What one kind of evidence says of requests that hung up."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from slothound.ledger.inputs import RequestTimes
from slothound.ledger.reasons import EvidenceKind
from slothound.protocol.long_answers import AnswerLength, chance_of_end
from slothound.records.types import Request

POLL_S = 2.3  # any stretch this long holds a poll
SPEED_MARGIN = 2  # by which a server's speed may change
AnyRequest = Request | RequestTimes


class Reading(NamedTuple):
    evidence: EvidenceKind
    held: bool  # the server worked on beyond the grace period
    at: float  # if held, until when at least; otherwise by when it had stopped
    requests: int = 1  # of how many that is known


def closed_at(request: AnyRequest) -> float:
    return request.closed_at or math.inf


def sent_at(request: AnyRequest) -> float:
    return request.sent_at or closed_at(request)


def answer_length(request: AnyRequest) -> AnswerLength:
    if request.outcome != "completed":
        return AnswerLength(request.frames, ended=False)
    tokens = request.output_tokens or 0
    at_limit = request.finish_reason in ("length", "limit") or tokens >= request.asked_tokens
    return AnswerLength(request.asked_tokens if at_limit else tokens, ended=not at_limit)


def chance_of_ends(least: int, among: int, tokens: float, controls: Sequence[AnswerLength]) -> float:
    """That so many answers or more had ended by themselves within `tokens`. Certain, if no control ran for as long."""
    chance = chance_of_end(tokens, controls) if any(each.tokens >= tokens for each in controls) else 1
    return sum(math.comb(among, n) * chance**n * (1 - chance) ** (among - n) for n in range(least, among + 1))
