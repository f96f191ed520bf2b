"""Requests that each fit the context that the server tells, and together do not, are sent at once.

Where it is quick, each nearly fills its slot. Otherwise they only exceed one context together, which shows slots that
share one. The controls are one such request alone, and as many short ones together.
"""

import math

from slothound.audit.checks.concurrency import requests_at_once
from slothound.audit.experiments.context import AuditContext, asks
from slothound.audit.experiments.plan import Experiment, one_request
from slothound.audit.experiments.prefill import TELL_CONTEXT, expected_s, prefill_speed
from slothound.audit.experiments.result import ExperimentResult, natural_tokens, tokens_made
from slothound.audit.model import UNBUFFER, Conclusion, InvalidExperiment, NotApplicable, Remedy, Skipped, Unknown
from slothound.control.probes.pace_clients import PROMPT_TOKENS
from slothound.formatting import number, seconds
from slothound.ledger.evidence.canary import at_once, token_spans
from slothound.recording.observer import LiveAttempt
from slothound.servers.adapters import remedies_for

FILL_ALL_S = 10  # of prefill in all: within this, every slot is filled
OVERCOMMIT_LIMIT_S = 40  # beyond this, the check needs --thorough
_MOST_TOKENS = 80_000  # in all, without --thorough: some servers take memory as they need it
_WAIT_S, _THOROUGH_WAIT_S = 100, 3600
_FULL, _OVER = 0.85, 1.1  # shares of the context: of each prompt that fills a slot, and of all that just exceed one
_ANSWER_TOKENS = 16
_CLIENT = "crowd"
_FAILURES = ("server_error", "rejected", "truncated")
_REMEDY = "Give the server memory for a whole context in each slot, or lower the context that it allows a request."


@asks("Do requests that each fit the context also succeed together?")
def context_overcommit(audit: AuditContext) -> Conclusion:
    if not (audit.facts.command or audit.options.disruptive):
        raise Skipped("it can make other people's requests fail. Use --disruptive")
    if not (context := audit.sizing.slot_context):
        raise Unknown("the server does not tell its context, so nothing says what fits", TELL_CONTEXT)
    if (users := _users(audit)) == 1:
        raise NotApplicable("the server works on one request at a time")
    tokens, fills = _prompt_tokens(audit, context, users)
    # The first to be read must still be writing when the last has been, also if each small batch brings it a token.
    result = _send(audit, "long-together", tokens, max(_ANSWER_TOKENS, min(context // 10, users * tokens // 16)), users)
    if failed := _failed(result):
        return _failure(audit, result, failed, tokens)
    if audit.sizing.bursts:
        raise Unknown(
            "no request failed, but tokens arrive in bursts, so it cannot be seen that they ran together", UNBUFFER
        )
    all_writing = all(each.outcome == "cut" and each.frames for each in result.requests)
    held = tokens * (users if all_writing else at_once(token_spans(result.requests)))
    figures = {"context_tokens": context, "requests": users, "prompt_tokens": tokens, "together_tokens": held}
    if held > context:
        scope = "" if fills else ", so the slots do not share one. --thorough fills every slot"
        evidence = (
            f"None of {users} requests failed, with {held:,} tokens of their prompts in the server at once: "
            f"{number(held / context)} times its context of {context:,}{scope}"
        )
        return Conclusion("pass", evidence, figures)
    if any(map(natural_tokens, result.requests)):
        raise InvalidExperiment(
            "some answers ended before the last prompt had been read, so they were never in the server together",
            "Audit it with a model that writes on for longer",
        )
    wrote_s = max((last_at - first_at for first_at, last_at in token_spans(result.requests)), default=0)
    if wrote_s < users * prefill_speed(audit).seconds_for(tokens):
        raise Unknown(
            f"an answer of {seconds(wrote_s)} ended before the other prompts could have been read",
            "Audit it with a larger model, whose answers last longer",
        )
    evidence = f"{users} requests of {tokens:,} tokens were all answered: the server made some wait, and failed none"
    return Conclusion("pass", evidence, figures)


def _users(audit: AuditContext) -> int:
    """No more than a limit in front of the server lets through."""
    try:
        return requests_at_once(audit)
    except Unknown:
        if not audit.facts.slots:
            raise
        return min(audit.facts.slots, audit.options.stream_counts[-1])


def _prompt_tokens(audit: AuditContext, context: int, users: int) -> tuple[int, bool]:
    """Also says whether such a prompt fills a slot."""
    speed = prefill_speed(audit)
    uncounted = max(1, speed.known.counted_tokens / speed.known.tokens)
    full, least = int(_FULL * context / uncounted), math.ceil(_OVER * context / users)
    if max(least, PROMPT_TOKENS) > full:
        raise Unknown(f"a context of {context:,} tokens is too small for the experiment", "Give each slot more context")
    if audit.options.thorough or (users * full <= _MOST_TOKENS and users * speed.seconds_for(full) <= FILL_ALL_S):
        return full, True
    if users * least > _MOST_TOKENS:
        raise Skipped(f"exceeding a context of {context:,} tokens may take much time and memory. Use --thorough")
    if (total_s := users * expected_s(audit, least, OVERCOMMIT_LIMIT_S / users)) > OVERCOMMIT_LIMIT_S:
        raise Skipped(f"exceeding a context of {context:,} tokens takes {seconds(total_s)} of prefill. Use --thorough")
    return max(least, PROMPT_TOKENS), False


def _send(audit: AuditContext, name: str, tokens: int, answer_tokens: int, users: int) -> ExperimentResult:
    """It ends as soon as all are writing, or one has failed."""
    wait_s = _THOROUGH_WAIT_S if audit.options.thorough else _WAIT_S
    timeouts = {"total": wait_s, "first_token": None, "gap": None}
    client = one_request("fast", answer_tokens, tokens, users=users, timeouts=timeouts)

    def settled(live: LiveAttempt) -> bool:
        return (live.in_flight == users and not live.waiting) or any(live.outcomes[each] for each in _FAILURES)

    result = audit.run(Experiment(name, {_CLIENT: client}, None, settled, patience_s=wait_s, may_be_refused=True))
    if any(each.outcome == "timed_out" for each in result.expect(_CLIENT, "completed", "cut", "timed_out", *_FAILURES)):
        raise Unknown(f"the long prompts took over {seconds(wait_s)}", "Use --thorough, which waits longer")
    return result


def _failed(result: ExperimentResult) -> list[str]:
    """What went wrong, for each request for which something did."""
    ended = [each for each in result.requests if each.outcome == "completed" and not natural_tokens(each)]
    short = (each for each in ended if tokens_made(each) < each.asked_tokens)
    return [
        *(each.error or each.outcome for each in result.requests if each.outcome in _FAILURES),
        *(f"its answer was cut at {tokens_made(each)} of {each.asked_tokens} tokens" for each in short),
    ]


def _failure(audit: AuditContext, result: ExperimentResult, failed: list[str], tokens: int) -> Conclusion:
    audit.require_no_other_traffic(result)
    context, users, answer_tokens = audit.sizing.slot_context, len(result.requests), result.requests[0].asked_tokens
    if alone := _failed(_send(audit, "long-alone", tokens, answer_tokens, 1)):
        raise Unknown(
            f"a request of {tokens:,} tokens fails even alone ({alone[0]}), though the context is {context:,}",
            "Lift the limit that it met, on the server or in front of it",
        )
    if short := _failed(_send(audit, "short-together", PROMPT_TOKENS, _ANSWER_TOKENS, users)):
        raise InvalidExperiment(f"even short requests fail when {users} run together ({short[0]})")
    evidence = (
        f"Of {users} requests of {tokens:,} tokens, which each fit the context of {context:,}, {len(failed)} failed "
        f"when they ran together ({failed[0]}). One alone was served, and so were {users} short ones together"
    )
    figures = {"context_tokens": context, "requests": users, "prompt_tokens": tokens, "failed": len(failed)}
    return Conclusion("fail", evidence, figures, (Remedy(remedies_for(audit.facts).context_overcommit or _REMEDY),))
