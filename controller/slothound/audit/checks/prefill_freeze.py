"""A long prompt arrives beside a running stream. The control is a stream with nothing beside it."""

import math
from typing import NamedTuple

from slothound.audit.experiments.calibration import long_stream
from slothound.audit.experiments.concurrency import has_one_slot
from slothound.audit.experiments.context import AuditContext, asks
from slothound.audit.experiments.plan import REQUEST_LIMIT_S, Experiment, one_request
from slothound.audit.experiments.prefill import Prefill, PrefillSpeed, prefill_speed, too_quick
from slothound.audit.experiments.result import closed_at, sent_at, tokens_made
from slothound.audit.experiments.sizing import LONG_S
from slothound.audit.model import UNBUFFER, Conclusion, InvalidExperiment, NotApplicable, Remedy, Unknown
from slothound.control.probes.pace_clients import PROMPT_TOKENS
from slothound.formatting import seconds
from slothound.ledger.evidence.reading import SPEED_MARGIN
from slothound.records.types import Request
from slothound.scenario.model import STALL_S
from slothound.servers.adapters import remedies_for

PREFILLS_S, THOROUGH_PREFILLS_S = (4, 8), (4, 30)  # the second is for a first that leaves a doubt
_CLEAR_PREFILL_S, _CLEAR_FREEZE_S = 2.5 * STALL_S, 0.75 * STALL_S
_BATCHES_TOKENS, _SHORT_OF_TOKENS = 256, 24
_REMEDY = "Make the server read a prompt in smaller batches, or give long prompts a server of their own."


class _Freeze(NamedTuple):
    prefill: Prefill
    longest_s: float  # of the stream's waits for a token meanwhile


@asks("Does a running stream go on while the server reads another client's long prompt?")
def prefill_blocks_streams(audit: AuditContext) -> Conclusion:
    if has_one_slot(audit):
        raise NotApplicable("the server works on one request at a time, so a prompt is never read beside a stream")
    if audit.sizing.bursts:
        raise Unknown("tokens arrive in bursts, so a stream's pauses cannot be seen", UNBUFFER)
    speed, thorough = prefill_speed(audit), audit.options.thorough
    for round_number, prefill_s in enumerate(THOROUGH_PREFILLS_S if thorough else PREFILLS_S, 1):
        found = _prompt_beside_stream(audit, _prompt_tokens(speed, prefill_s), prefill_s, round_number)
        if found.longest_s > STALL_S:
            return _failure(audit, found)
        clear = found.prefill.took_s >= _CLEAR_PREFILL_S and found.longest_s <= _CLEAR_FREEZE_S and not thorough
        if clear or found.prefill.tokens == speed.most_tokens:
            break
        speed = speed.knowing(found.prefill)
    read = f"a prompt of {found.prefill.counted_tokens:,} tokens"
    if found.prefill.took_s <= STALL_S:
        if found.prefill.tokens < speed.most_tokens:
            raise InvalidExperiment(f"{read} was read far sooner than shorter ones had suggested")
        raise too_quick(
            audit,
            f"{read}, the longest that the audit can send, is read in {seconds(found.prefill.took_s)}: "
            f"too soon to cause a stall of {STALL_S:g} s",
        )
    evidence = (
        f"While the server read {read}, for {seconds(found.prefill.took_s)}, a running stream never waited more than "
        f"{seconds(found.longest_s)} for a token"
    )
    return Conclusion("pass", evidence, _figures(found))


def _prompt_tokens(speed: PrefillSpeed, prefill_s: float) -> int:
    """Just short of a multiple of the usual batch sizes.

    Some CPU code reads a last batch of a few dozen tokens far more slowly than a full one, and the verdict would then
    change with the prompt's length from one audit to the next.
    """
    tokens = speed.tokens_for(prefill_s)
    if tokens < _BATCHES_TOKENS or tokens == speed.most_tokens:
        return tokens
    return min(math.ceil(tokens / _BATCHES_TOKENS) * _BATCHES_TOKENS - _SHORT_OF_TOKENS, speed.most_tokens)


def _prompt_beside_stream(audit: AuditContext, prompt_tokens: int, prefill_s: float, round_number: int) -> _Freeze:
    sizing = audit.sizing
    # The two together must fit, since some servers share one context between their slots.
    tokens = sizing.tokens_for(max(LONG_S, SPEED_MARGIN * prefill_s), prompt_tokens + 2 * PROMPT_TOKENS)
    clients = {
        "stream": one_request("fast", tokens),
        "prompt": one_request("fast", 1, prompt_tokens, start_after=min(sizing.startup_s(), sizing.shortest_s(tokens))),
    }
    name = f"prompt-beside-stream-{round_number}"
    result = audit.run(Experiment(name, clients, REQUEST_LIMIT_S, lambda live: live.outcomes.total() > 0))
    audit.require_no_other_traffic(result)
    stream = result.expect("stream", "cut", "completed")[0]
    if not (read := [each for each in result.requests_of("prompt") if each.outcome != "cut"]):
        if stream.outcome == "completed":
            raise _ended_early(stream)
        raise InvalidExperiment(f"the prompt had no answer in {seconds(REQUEST_LIMIT_S)}")
    start_at, end_at = sent_at(result.expect("prompt", "completed")[0]), read[0].first_token_at or closed_at(read[0])
    if not stream.first_token_at or stream.first_token_at > start_at:
        raise InvalidExperiment("the stream had no token yet when the prompt was sent")
    prefill = Prefill(prompt_tokens, read[0].prompt_tokens or prompt_tokens, end_at - start_at)
    if (frozen_s := result.analysis.freezes.longest_s("stream")) > STALL_S:
        return _Freeze(prefill, frozen_s)
    if closed_at(stream) < end_at - STALL_S / 4:
        raise _ended_early(stream)
    if (longest_s := max(stream.gap_max_s or 0, end_at - (stream.last_token_at or 0))) > STALL_S:
        raise InvalidExperiment(
            f"the stream stood still for {seconds(longest_s)}, but not clearly because of the prompt"
        )
    return _Freeze(prefill, longest_s)


def _ended_early(stream: Request) -> Unknown:
    if tokens_made(stream) < stream.asked_tokens:
        return InvalidExperiment(
            f"the stream ended after {tokens_made(stream):,} tokens, before the prompt had been read",
            "Audit it with a model that writes on for longer",
        )
    return InvalidExperiment(
        f"the {stream.asked_tokens:,} tokens of the stream were made before the prompt had been read",
        "Give each slot more context, which allows a longer stream",
    )


def _failure(audit: AuditContext, found: _Freeze) -> Conclusion:
    alone_s = long_stream(audit).gap_max_s or 0
    if alone_s > found.longest_s / 2:
        raise InvalidExperiment(
            f"a stream stood still for {seconds(found.longest_s)} beside a long prompt, but also for "
            f"{seconds(alone_s)} with nothing beside it"
        )
    evidence = (
        f"A running stream stood still for {seconds(found.longest_s)} while the server read another client's prompt of "
        f"{found.prefill.counted_tokens:,} tokens. Alone, it never waited more than {seconds(alone_s)}"
    )
    remedy = Remedy(remedies_for(audit.facts).prefill_freeze or _REMEDY)
    return Conclusion("fail", evidence, _figures(found) | {"gap_alone_s": alone_s}, (remedy,))


def _figures(found: _Freeze) -> dict[str, float]:
    prefill = found.prefill
    return {"freeze_s": found.longest_s, "prompt_tokens": prefill.counted_tokens, "prefill_s": prefill.took_s}
