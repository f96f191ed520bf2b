"""Where nothing forces an answer's length, controls show that a free slot was a cancel and not the answer's end.

The audit then sends one prompt at temperature 0, so that each answer is a control for the others. That rests on the
server's sampling, so once any answer has ended early, chance is counted, and a hang-up has to be repeated.
"""

import math
from typing import NamedTuple

from slothound.audit.experiments.context import AuditContext
from slothound.audit.experiments.evidence_interface import HangUpResult
from slothound.audit.experiments.plan import Experiment, one_request
from slothound.audit.experiments.result import natural_tokens, tokens_made
from slothound.protocol.long_answers import AnswerLength, chance_of_end
from slothound.records.types import Request

_CONTROLS = 3  # for each try of a hang-up
_MARGIN = 1.3  # so that the same controls serve the next hang-up too


class AnswerControls(NamedTuple):
    ran_on: int
    chance: float  # that the slot was free because an answer had ended by itself


def run_controls(audit: AuditContext, hang_up: HangUpResult, tokens: int, tries: int) -> AnswerControls:
    """`tokens` is what an answer could have had when its slot was seen free. It adds the controls that are lacking."""
    length, prompt = math.ceil(_MARGIN * tokens), hang_up.plan.client["workload"].get("prompt_tokens")
    length = min(length, hang_up.requests[0].asked_tokens)
    known = [each for each in _requests(audit) if natural_tokens(each) or tokens_made(each) >= tokens]
    alike = any(each.asked_prompt_tokens == hang_up.requests[0].asked_prompt_tokens for each in known)
    if lacking := max(_CONTROLS * tries - len(known), not alike):
        client = one_request("fast", length, prompt, users=lacking)
        audit.run(Experiment(f"{hang_up.plan.name}-answers", {"control": client}), again=True)
    answers = [AnswerLength(tokens_made(each), bool(natural_tokens(each))) for each in _requests(audit)]
    ran_on = sum(each.tokens >= tokens for each in answers)
    if ended := sorted(each.tokens for each in answers if each.ended and each.tokens < length):
        if len(ended) >= max(ran_on, _CONTROLS):
            raise audit.sizing.too_short(ended[len(ended) // 2], by_itself=True)
    elif ran_on >= _CONTROLS:
        return AnswerControls(ran_on, 0)
    return AnswerControls(ran_on, 1 - (1 - chance_of_end(tokens, answers)) ** len(hang_up.requests))


def _requests(audit: AuditContext) -> list[Request]:
    return [each for result in audit.history for each in result.requests]
