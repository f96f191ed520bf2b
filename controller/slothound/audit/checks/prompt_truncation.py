"""A prompt that is longer than the context is sent. The control is one that fits, and is counted in full."""

from slothound.audit.experiments.context import AuditContext, asks
from slothound.audit.experiments.plan import Experiment, one_request
from slothound.audit.experiments.prefill import (
    MOST_TOKENS,
    TELL_CONTEXT,
    expected_s,
    prefill_speed,
    send_prompt,
    was_cut,
)
from slothound.audit.experiments.result import ExperimentResult
from slothound.audit.model import Conclusion, InvalidExperiment, Remedy, Skipped, Unknown
from slothound.control.probes.pace_clients import PROMPT_TOKENS
from slothound.formatting import seconds
from slothound.servers.adapters import remedies_for

TRUNCATION_LIMIT_S = 60  # without --thorough, the longest prefill that is risked on a server that may read the prompt
_UNLIKELY_LIMIT_S = 10  # the same, for the largest context that is only a guess
_WAIT_S, _THOROUGH_WAIT_S = 100, 3600
_REFUSAL_S = 5  # a refusal takes no prefill
_MOST_READ, _MOST_SENT = 40_000, 300_000  # contexts, without --thorough: some servers take memory as they need it
_USUAL_CONTEXTS = (1024, 4096, MOST_TOKENS)  # tried in turn where the server does not tell its own
_REMEDY = "Make the server refuse a prompt that is too long, or give it a context that holds your longest one."


@asks("Is a prompt that is longer than the context refused, and not silently cut?")
def prompt_truncation(audit: AuditContext) -> Conclusion:
    told = audit.sizing.slot_context
    read = prefill_speed(audit).known.tokens
    if was_cut(send_prompt(audit, read), "probe"):
        raise Unknown(
            f"the server counts too few tokens even in a prompt of {read:,}, so its count cannot show a cut",
            "Audit it through an API whose usage counts the whole prompt",
        )
    for context in [told] if told else _USUAL_CONTEXTS:
        if (tokens := context + context // 4 + PROMPT_TOKENS) <= read:
            continue
        if not (wait_s := _wait_s(audit, context)):
            break
        if conclusion := _read(audit, send_prompt(audit, tokens, "too-long", wait_s), tokens):
            return conclusion
        read = tokens
    if told:
        raise Skipped(f"a server that cuts the prompt would read {told:,} tokens, which takes too long. Use --thorough")
    raise Unknown(
        f"the server does not tell its context, and it read a prompt of {read:,} tokens in full, the longest that the "
        "audit sent",
        TELL_CONTEXT,
    )


def _wait_s(audit: AuditContext, context: int) -> float | None:
    """None if the prompt is not to be sent. A server that shows its work can be hung up on, and seen to stop."""
    facts = audit.facts
    if audit.options.thorough:
        return _THOROUGH_WAIT_S
    if facts.slot_context and context <= _MOST_SENT and (facts.has_metrics or not facts.slots_off):
        quick = context <= _MOST_READ and prefill_speed(audit).seconds_for(context) <= TRUNCATION_LIMIT_S
        return _WAIT_S if quick else _REFUSAL_S
    limit_s = TRUNCATION_LIMIT_S if facts.slot_context or context < MOST_TOKENS else _UNLIKELY_LIMIT_S
    return _WAIT_S if context <= _MOST_READ and expected_s(audit, context, limit_s) <= limit_s else None


def _read(audit: AuditContext, result: ExperimentResult, tokens: int) -> Conclusion | None:
    """None if a server that does not tell its context read it all."""
    context = audit.sizing.slot_context
    request = result.expect("probe", "completed", "server_error", "timed_out")[0]
    prompt = f"prompt of {tokens:,} tokens" + (f", past the context of {context:,}," if context else "")
    figures = {"context_tokens": context, "prompt_tokens": tokens, "counted_tokens": request.prompt_tokens}
    if request.outcome == "timed_out":
        raise Unknown(
            f"a {prompt} was neither refused nor answered in {seconds(request.total_s)}",
            "Use --thorough, which waits longer",
        )
    if request.outcome == "server_error":
        if request.status in (401, 403, 408, 502, 504):  # these say nothing of its length
            raise InvalidExperiment(f"a {prompt} failed for another reason ({request.error})")
        return Conclusion("pass", f"A {prompt} was refused ({request.error})", figures)
    if was_cut(result, "probe"):
        evidence = f"A {prompt} was answered with no error, but the server counted only {request.prompt_tokens:,}"
        return Conclusion("fail", evidence, figures, (Remedy(remedies_for(audit.facts).prompt_truncation or _REMEDY),))
    if request.prompt_tokens is None:
        raise Unknown(
            f"a {prompt} was answered, and the server does not say how much of it was read",
            "Audit it through an API that reports usage",
        )
    if not context:
        return None
    if (held := _tokens_held(audit, tokens)) > context:
        evidence = f"A {prompt} was read in full: sent again, it found {held:,} tokens cached. Nothing was cut"
        return Conclusion("pass", evidence, figures | {"cached_tokens": held})
    raise Unknown(
        f"a {prompt} was answered, and all {request.prompt_tokens:,} were counted. Either the context is larger than "
        "that, or the count is not of what was read",
        "Audit it with no gateway in front, or with a larger --context",
    )


def _tokens_held(audit: AuditContext, tokens: int) -> int:
    """A count of the prompt may be made before the cut, but a cache holds only what was read."""
    wait_s = _THOROUGH_WAIT_S if audit.options.thorough else _WAIT_S
    client = one_request("fast", 1, tokens, max_requests=2, timeouts={"total": wait_s, "first_token": None})
    client["workload"]["unique"] = False
    result = audit.run(Experiment("too-long-twice", {"probe": client}, patience_s=wait_s))
    return result.expect("probe", "completed")[-1].cached_tokens or 0
