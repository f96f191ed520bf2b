"""Where nothing forces an answer's length, controls show that a free slot was a cancel and not the answer's end.

The audit then asks at temperature 0, and a control is the very request that hung up, with a client that stays. That
proves it only while equal requests get equally long answers. Once an early end may have been chance, the chance is
counted, and the hang-up is repeated until it is small.
"""

import math
from collections import defaultdict
from typing import NamedTuple

from slothound.audit.experiments.calibration import sure_tokens
from slothound.audit.experiments.context import AuditContext
from slothound.audit.experiments.evidence_interface import HangUpResult
from slothound.audit.experiments.plan import AuditClient, Experiment, one_request
from slothound.audit.experiments.result import ExperimentResult, natural_tokens, tokens_made
from slothound.ledger.evidence.reading import SPEED_MARGIN
from slothound.protocol.long_answers import AnswerLength, chance_of_end

_CONTROLS = 3  # for each try of a hang-up
_MARGIN = 1.2  # so that the same controls serve the next hang-up too
_CLIENT = "control"


class AnswerControls(NamedTuple):
    ran_on: int
    chance: float  # that the slot was free because an answer had ended by itself


def run_controls(audit: AuditContext, hang_up: HangUpResult, tokens: int, ran_s: float, tries: int) -> AnswerControls:
    """The slot was seen free `ran_s` after its answer could begin, with at most `tokens` made."""
    name, text = f"{hang_up.plan.name}-answers", _text(hang_up.result, AuditClient.HANG_UP)
    length = min(math.ceil(_MARGIN * tokens), hang_up.requests[0].asked_tokens)
    workload, timed = hang_up.plan.client["workload"] | {"output_tokens": length, "text_seed": text}, 0
    if "prompt_tokens" in workload:  # after a long prompt tokens come slowly, so time stands in for them
        client = one_request("abandoning", length, after=SPEED_MARGIN * ran_s, workload=workload)
        result = audit.run(Experiment(name, {_CLIENT: client}), again=True)
        timed = sum(each.outcome == "abandoned" and each.frames < tokens for each in result.requests if each.frames)
    elif (lacking := _lacking(audit, text, tokens, tries)) > 0:
        client = one_request("fast", length, users=lacking, workload=workload)
        audit.run(Experiment(name, {_CLIENT: client}), again=True)
    by_text = _answers(audit, tokens)
    ran_on, ended = (
        timed + sum(not each.ended for each in by_text[text]),
        [each for each in by_text[text] if each.ended],
    )
    if len(ended) > ran_on * 2:
        raise audit.sizing.too_short(ended[0].tokens, by_itself=True)
    if ran_on and not any(map(_by_chance, by_text.values())):
        return AnswerControls(ran_on, 0)
    chance = chance_of_end(tokens, (each for answers in by_text.values() for each in answers))
    return AnswerControls(ran_on, 1 - (1 - chance) ** len(hang_up.requests))


def _lacking(audit: AuditContext, text: int | None, tokens: int, tries: int) -> int:
    """Where equal answers have gone half the way, one that goes all of it will do for a first try."""
    whole, half = (len(_answers(audit, each)[text]) for each in (tokens, tokens // 2))
    return _CONTROLS * tries - whole if tries > 1 else max(_CONTROLS - half, 1 - whole)


def require_full_length(audit: AuditContext, result: ExperimentResult, client: str, tokens: int) -> None:
    """For a client that read too little of its answer to know that this had so many tokens."""
    if audit.sizing.text_seed is None:
        sure = sure_tokens(audit, tokens)
    else:
        if not _answers(audit, tokens)[text := _text(result, client)]:
            control = one_request("fast", tokens, workload={"output_tokens": tokens, "text_seed": text})
            audit.run(Experiment("reader-answer", {_CLIENT: control}), again=True).expect(_CLIENT, "completed")
        by_text = _answers(audit, tokens)
        doubts = [each for seed, answers in by_text.items() if seed == text or _by_chance(answers) for each in answers]
        sure = min([tokens, *(each.tokens for each in doubts)])
    if sure < tokens:
        raise audit.sizing.too_short(sure, by_itself=True)


def _text(result: ExperimentResult, client: str) -> int | None:
    seed: int | None = result.analysis.attempt.scenario["clients"][client]["workload"]["text_seed"]
    return seed


def _answers(audit: AuditContext, tokens: int) -> defaultdict[int | None, list[AnswerLength]]:
    """By their prompt: those that ended by themselves before so many tokens, and those that did not."""
    by_text: defaultdict[int | None, list[AnswerLength]] = defaultdict(list)
    for result in audit.history:
        for request in result.requests:
            known = (made := tokens_made(request)) >= tokens or natural_tokens(request)
            if known and (text := _text(result, request.client)) is not None:  # the others were sent only once
                by_text[text].append(AnswerLength(made, made < tokens))
    return by_text


def _by_chance(answers: list[AnswerLength]) -> bool:
    """Whether one prompt's answers hold an early end that the others do not repeat."""
    return any(each.ended for each in answers) and (len(answers) == 1 or len(set(answers)) > 1)
