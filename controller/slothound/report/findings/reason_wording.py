"""The clause that explains a leak verdict or a missing figure. For `unknown`, it also says what would settle it."""

from slothound.analysis.reasons import MissingCode, MissingFigure, Reason
from slothound.formatting import plural, seconds
from slothound.ledger.reasons import VerdictCode
from slothound.ledger.verdicts import MIN_CANCELLED
from slothound.report.findings.evidence_wording import OUTSIDE_VERDICTS, SHOWN_BY, STEPS

_STALLS = "/slots stalls during a long batch (--batch-size), and when all HTTP threads are taken (--threads-http)"
_WATCH_IT = "send the load straight to one server, or name the one that serves it with --monitor-url"
_FEW_CANCELLED = (
    f"fewer than {MIN_CANCELLED} of its hang-ups showed the slot free while generation would still have been running"
)
VERDICTS: dict[VerdictCode, str] = {
    "generation": "{requests} kept running after it hung up",
    "prefill": "{requests} stayed in prefill, for nobody, after it hung up",
    "neighbour": "{requests} kept a slot after it hung up, until another request's prefill was over",
    "reader": "{requests} held a slot while it was behind on reading",
    "stuck": "{requests} left a slot stuck after it hung up",
    "cancelled": "after {hang_ups} the slot was seen free before generation was due to end",
    "released": "{requests} seen to give the slot back on time",
    "answered": "each of its requests was answered in full, so none was left running",
    "all_released": "every client gave its slots back on time",
    "by_client": "{clients}",
    "no_request": "it sent no request",
    "no_poll": "/slots never answered",
    "no_echo": "no slot ever showed one of our seeds, so slot time cannot be tied to a client; "
    "let `seed` reach the server unchanged, and make the outputs long enough to last 2 s",
    "fixed_seed": "its requests carry a fixed seed or none, so no slot can be tied to them; "
    "remove `seed` from its body",
    "seed_refused": "the server refuses `seed`, so no slot can be tied to a request; "
    "send the load to llama-server itself",
    "no_id_field": "a slot does not show whose embeddings or reranking it works on, and not every request was "
    "answered; let this client wait for its answers, or look for `cancel task` in the server's log",
    "no_spare_field": "this API has no `seed`, so the request id goes in `top_p` and `temperature`, and they were not "
    "free for it; leave both out of its body",
    "too_brief": "its requests seem to have kept their slots beyond the grace period, but too briefly for a poll to "
    "prove; use longer outputs or prompts, and a longer `duration`",
    "outside_window": "a slot was held for it beyond the grace period, but not in the measured window; {run_longer}",
    "elsewhere": f"its requests went to a server or a model whose slots were not watched; {_WATCH_IT}",
    "partly_elsewhere": f"some requests were served by a server whose slots were not watched; {_WATCH_IT}",
    "unobserved": f"over a fifth of the slot time went unobserved; {_STALLS}",
    "unwatched": f"no poll was answered while one of its requests could have leaked; {_STALLS}",
    "anonymous": "a busy slot showed no seed, so it may have been working for this client; let `seed` reach the server",
    "turnover": "no leak was seen, but the slots changed hands so often that over a fifth of their time could have "
    "leaked between two polls; use fewer users, so that hang-ups do not queue",
    "few_hang_ups": f"fewer than {MIN_CANCELLED} of its requests ended early, too few to judge; {{run_longer}}",
    "short_outputs": f"{_FEW_CANCELLED}; use longer outputs",
    "unknown_length": f"{_FEW_CANCELLED}; use a server and an API that take `ignore_eos`, with no `stop`",
    "never_in_slot": "no poll ever showed one of its requests in a slot; "
    "let it wait 2 s or more, with a slot free for it",
    "never_released": "none of its requests was seen to give its slot back on time; {run_longer}",
    "no_release": "none of its requests was seen both in a slot and out of it; "
    "use longer outputs (2 s or more), and a `duration` of several of them",
    **OUTSIDE_VERDICTS,
}
MISSING_FIGURES: dict[MissingCode, str] = {
    "no_window": "the measured window never opened",
    "cut_short": "answers that overlap the window were cut before they could be counted; {drain_longer}",
    "no_token_count": "the server gave no token count (`usage`) for answers that were not streamed",
    "no_output": "embeddings and reranking have no output tokens; see `inputs_per_s`",
    "no_prompt_count": "the server did not count the prompts' tokens",
    "unread_unknown": "only /slots shows what was generated for a client that hung up",
    "cache_unknown": "too many requests ended before the server said what came from its cache",
    "nothing_reusable": "no request began like an earlier one; use `turns`, `agent` or `shared_prefix_tokens`",
    "no_cache_count": "the server gives no count of cached tokens, or never one above 0",
    "no_sample": "no measured request has this time",
    "no_timings": "no request completed with the server's timings",
    "gaps_not_recorded": "the version of slothound that made this run did not record when gaps fell; run it again",
    "no_stream": "only a stream that has begun can show a freeze; add a client of the kind `fast`",
    "paced": "its reader sets its own pace, so its gaps say nothing of the server; add a client of the kind `fast`",
    "held_streams": "its streams came in one piece, so a freeze would not show; turn off the proxy's buffering",
    "unwatched_prefills": "no stream was under way to show what the long prefills did to the other slots; "
    "add a client of the kind `fast`",
    "no_first_token": "no measured request had a first token of its own, or the server's timings to date one",
    "unsplit_wait": "neither the server's timings nor a stream beside it showed what the server did during these "
    "waits; keep a client of the kind `fast` streaming, with a slot of its own",
    "never_idle": "the slots were not seen idle after the load stopped",
    "job_unfinished": "the cell ended before the job did; raise `duration`, or leave it out",
    "burst_unfinished": "the measured window ended before the burst did",
    "not_recovered": "the server did not recover within {reason.observed_s:.0f} s",
    "invalid": "the cell is invalid: {reason.problem}",
    "no_metrics": "the server's /metrics was not read; start it with --metrics",
    "no_slots": "the server shows no slots, and the evidence from outside cannot give this figure",
    "not_measured": "this cell has no such measurement",
}


def explain(reason: Reason, until_stop: bool = False) -> str:
    """`until_stop`: the run lasts until Stop is pressed, so it has no `duration` or `drain` to raise."""
    if isinstance(reason, str):
        return reason
    if isinstance(reason, MissingFigure):
        return MISSING_FIGURES[reason.code].format(reason=reason, drain_longer=run_longer(until_stop, "raise `drain`"))
    return VERDICTS[reason.code].format(
        after=seconds(reason.after_s),
        shown_by=SHOWN_BY[reason.evidence],
        step=reason.step or STEPS.get(reason.code),
        requests=leaked_requests(reason.requests, reason.unproven),
        hang_ups=plural(reason.requests, "hang-up"),
        clients="; ".join(f"{name}: {explain(own, until_stop)}" for name, own in reason.clients),
        run_longer=run_longer(until_stop),
    )


def run_longer(until_stop: bool, in_a_scenario: str = "use a longer `duration`") -> str:
    return "let it run longer" if until_stop else in_a_scenario


def leaked_requests(proven: int, unproven: int) -> str:
    return f"{'at least ' * bool(unproven)}{plural(proven, 'request')}"
