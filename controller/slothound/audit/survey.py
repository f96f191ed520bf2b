"""The first experiments: how fast the server is, and what it shows of its slots."""

from slothound.audit.lab import Client, Experiment, Lab
from slothound.audit.sizing import GRACE_S, POLL_S, REQUEST_LIMIT_S, Survey, Witness, room
from slothound.audit.trial import WHEN_IDLE, Spoiled, Trial, Unknown, closed_at, sent_at, tokens_made
from slothound.records.types import Request

FIRST_TOKENS = 16
STREAM_S = POLL_S + 0.7
CAP_S, THOROUGH_CAP_S = 10, 130  # past the usual caps of 30, 60, 100 and 120 s


def once(kind: str, tokens: int, prompt_tokens: int | None = None, **keys: object) -> Client:
    """A client whose users each send one request, bounded in tokens and in time."""
    workload = {"output_tokens": tokens} | ({"prompt_tokens": prompt_tokens} if prompt_tokens else {})
    return {"kind": kind, "max_requests": 1, "workload": workload, "timeouts": {"total": REQUEST_LIMIT_S}, **keys}


def survey(lab: Lab) -> Survey:
    context = lab.facts.slot_context
    warm_up = lab.run(Experiment("warm-up", {"probe": once("fast", min(FIRST_TOKENS, room(context)), max_requests=2)}))
    first = warm_up.requests("probe", "completed")[-1]
    tokens = min(max(2 * FIRST_TOKENS, round(STREAM_S * decode_rate(first))), room(context))
    trial = one_stream(lab, tokens)
    stream = trial.requests("probe", "completed", "truncated")[0]
    signs = trial.analysis.totals("probe").sums
    bursts = bool(signs["held"] or signs["clumped"])
    sample = stream if stream.frames >= FIRST_TOKENS else first
    return Survey(
        tokens_per_s=decode_rate(sample),
        fastest_tokens_per_s=decode_rate(sample),
        first_token_s=max(0.001, (first.total_s or 0) - tokens_made(first) / decode_rate(first))
        if bursts
        else first.ttft_s or 0,
        bytes_per_token=sample.bytes_read / tokens_made(sample),
        slot_context=context,
        witness=_witness(trial, stream),
        bursts=bursts,
        natural_tokens=natural_tokens(stream),
    )


def one_stream(lab: Lab, tokens: int) -> Trial:
    return lab.run(Experiment("one-stream", {"probe": once("fast", tokens)}))


def decode_rate(request: Request) -> float:
    """By the server's clock if it tells, since a proxy may deliver all the tokens at once."""
    tokens = tokens_made(request)
    if tokens < 2:
        raise Spoiled(
            f"the server answered with {tokens} of the {request.asked_tokens} tokens that were asked for",
            "Check that the model writes text through this endpoint",
        )
    if request.server_decode_s:
        return (tokens - 1) / request.server_decode_s
    if request.tpot_s and request.token_reads > request.frames / 2:
        return tokens / (request.output_tokens or tokens) / request.tpot_s
    return tokens / (closed_at(request) - sent_at(request))


def natural_tokens(request: Request) -> int | None:
    stopped = request.outcome == "completed" and request.finish_reason not in ("length", "limit")
    return request.output_tokens if stopped and (request.output_tokens or 0) < request.asked_tokens else None


def _witness(trial: Trial, stream: Request) -> Witness:
    if trial.sightings(stream):
        return "slots"
    # A gauge that is refreshed only now and then would show a leak that is not there.
    polls = [poll for poll in trial.all_polls if poll.running is not None]
    during = [poll.running for poll in polls if (stream.first_token_at or 0) < poll.sent_at < closed_at(stream) - 0.5]
    after = [poll.running for poll in polls if poll.sent_at > closed_at(stream)][:2]
    return "metrics" if all(during) and 0 in after else "canary"


def long_stream(lab: Lab) -> Request:
    """One stream, read for as long as the audit waits for a cap."""
    wait_s = THOROUGH_CAP_S if lab.choices.thorough else CAP_S
    tokens = lab.survey.tokens_for(wait_s * 1.6)
    reader = once("abandoning", tokens, after=wait_s, timeouts={"total": wait_s + GRACE_S})
    trial = lab.run(Experiment("long-stream", {"reader": reader}))
    return trial.requests("reader", "abandoned", "completed", "truncated", "server_error")[0]


def sure_tokens(lab: Lab, asked_tokens: int) -> int:
    """How many of them the server would write. Many servers do not heed `ignore_eos`, so from outside it is tried."""
    undisturbed = (each for trial in lab.history if not trial.closed_early for each in trial.all_requests)
    natural = min((tokens for each in undisturbed if (tokens := natural_tokens(each))), default=None)
    if natural is None and lab.survey.witness != "slots":
        natural = natural_tokens(long_stream(lab))
    return asked_tokens if natural is None else min(asked_tokens, natural)


def need_privacy(lab: Lab, trial: Trial) -> None:
    if trial.foreign:
        ending = Unknown if lab.choices.shared else Spoiled  # on a server in use, a second try only adds to the load
        raise ending("other people's requests reached the server meanwhile", WHEN_IDLE)
    if lab.choices.shared and lab.survey.witness != "slots":
        raise Unknown("others use this server, and without /slots their requests look like ours", WHEN_IDLE)
