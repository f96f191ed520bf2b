"""Experiments with one request at a time: the server's speed, and how long it writes."""

from slothound.audit.experiments.context import AuditContext
from slothound.audit.experiments.plan import Experiment, one_request
from slothound.audit.experiments.result import ExperimentResult, elapsed_s, natural_tokens, tokens_made
from slothound.audit.experiments.sizing import Sizing, max_output
from slothound.audit.model import InvalidExperiment
from slothound.audit.remedies import context_setting
from slothound.ledger.evidence.reading import POLL_S
from slothound.records.types import Request
from slothound.scenario.model import GRACE_S

FIRST_TOKENS = 16
_ENOUGH_TOKENS = 1200  # a fast model slows as it writes
STREAM_S = POLL_S + 0.7
CAP_S, THOROUGH_CAP_S = 10, 130  # past the usual caps of 30, 60, 100 and 120 s


def calibrate(audit: AuditContext) -> tuple[ExperimentResult, Request]:
    """Sets the sizing, and returns the stream by which the evidence is chosen."""
    context = audit.facts.slot_context
    warm_up = one_request("fast", min(FIRST_TOKENS, max_output(context)), max_requests=2)
    first = audit.run(Experiment("warm-up", {"probe": warm_up})).expect("probe", "completed")[-1]
    tokens = min(max(2 * FIRST_TOKENS, round(STREAM_S * decode_rate(first))), max_output(context))
    # A server that shows slots is llama-server, which heeds `ignore_eos` if nothing on the way drops it.
    forced = first.fixed_length and not (audit.facts.slots_off or audit.facts.gateway)
    if forced:  # an idle slot still shows the stream, so no poll need fall within it
        tokens = min(tokens, max(_ENOUGH_TOKENS, round(decode_rate(first))))
    result, stream = one_stream(audit, tokens, None if forced or not audit.options.revision else 0)
    forced = forced and bool(result.samples_of(stream)) and not natural_tokens(stream)
    sums = result.analysis.totals("probe").sums
    bursts = bool(sums["held"] or sums["clumped"])
    sample = stream if stream.frames >= FIRST_TOKENS else first
    before_decoding_s = max(0.001, (first.total_s or 0) - tokens_made(first) / decode_rate(first))
    audit.sizing = Sizing(
        tokens_per_s=decode_rate(sample),
        fastest_tokens_per_s=decode_rate(sample),
        first_token_s=before_decoding_s if bursts else first.ttft_s or 0,
        bytes_per_token=sample.bytes_read / tokens_made(sample),
        slot_context=context,
        bursts=bursts,
        natural_tokens=natural_tokens(stream),
        context_setting=context_setting(audit.facts),
        text_seed=None if forced or not audit.options.revision else int(bool(natural_tokens(stream))),
    )
    return result, stream


def one_stream(audit: AuditContext, tokens: int, text_seed: int | None = None) -> tuple[ExperimentResult, Request]:
    result = audit.run(Experiment("one-stream", {"probe": one_request("fast", tokens)}, text_seed=text_seed))
    return result, result.expect("probe", "completed", "truncated")[0]


def decode_rate(request: Request) -> float:
    """By the server's clock if it tells, since a proxy may deliver all the tokens at once."""
    tokens = tokens_made(request)
    if tokens < 2:
        raise InvalidExperiment(
            f"the server answered with {tokens} of the {request.asked_tokens} tokens that were asked for",
            "Check that the model writes text through this endpoint",
        )
    if request.server_decode_s:
        return (tokens - 1) / request.server_decode_s
    if request.tpot_s and request.token_reads > request.frames / 2:
        return tokens / (request.output_tokens or tokens) / request.tpot_s
    return tokens / elapsed_s(request)


def long_stream(audit: AuditContext) -> Request:
    """One stream, read for as long as the audit waits for a cap."""
    wait_s = THOROUGH_CAP_S if audit.options.thorough else CAP_S
    tokens = audit.sizing.tokens_for(wait_s * 1.6)
    reader = one_request("abandoning", tokens, after=wait_s, timeouts={"total": wait_s + GRACE_S})
    result = audit.run(Experiment("long-stream", {"reader": reader}))
    return result.expect("reader", "abandoned", "completed", "truncated", "server_error")[0]


def sure_tokens(audit: AuditContext, asked_tokens: int) -> int:
    """How many of them the server would write. Many servers do not heed `ignore_eos`, so from outside it is tried."""
    undisturbed = (each for result in audit.history if not result.closed_early for each in result.requests)
    natural = min((tokens for each in undisturbed if (tokens := natural_tokens(each))), default=None)
    if natural is None and not audit.evidence.per_request:
        natural = natural_tokens(long_stream(audit))
    return asked_tokens if natural is None else min(asked_tokens, natural)
