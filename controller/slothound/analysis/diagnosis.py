"""Names what holds a client's answers up, from the symptoms that figures/ counts.

Answers that never came are named first. Then the causes are tried from the client outwards, since a stream that its
own reader holds up says little about the server. Nothing follows from a client's settings alone.
"""

from typing import NamedTuple

from msgspec.structs import replace

from slothound.analysis.model import Cause, ClientSummary, Diagnosis, FirstTokenWait, FreezeTotals, Queue
from slothound.analysis.reasons import Symptoms
from slothound.analysis.requests.totals import RequestTotals
from slothound.analysis.statistics.intervals import SortedTimes
from slothound.records.types import FAILURES

SLOW_FIRST_TOKEN_S = 1.0  # unless the scenario has a target
LONG_QUEUE_S = 0.25
STALLING_SHARE = 0.1
UNSERVED_SHARE = 0.25
UNHEALTHY_SHARE = 0.05  # of requests that went wrong: too few to hide another cause, and too many for `healthy`
BUSY_QUEUE = 0.5


class DiagnosisContext(NamedTuple):
    """What a diagnosis needs to know besides a client's totals."""

    streams: bool
    ttft_target_s: float | None
    queue: Queue | None
    orphaned_prefill_s: float | None  # of the whole cell
    longest_gap_s: float | None
    freeze: FreezeTotals | None
    stalled_by: dict[str, float]
    froze_others: bool
    first_token_wait: FirstTokenWait | None
    commonest_error: str | None


def diagnose(totals: RequestTotals, context: DiagnosisContext) -> Diagnosis | None:
    """Of a client that does not stream, only what went wrong with its answers can be told."""
    slow_s = context.ttft_target_s or SLOW_FIRST_TOKEN_S
    found = _no_answers(totals, context, UNSERVED_SHARE)
    if context.streams:
        found = found or _in_delivery(totals) or _at_the_server(totals, context, slow_s)
    found = found or _no_answers(totals, context, UNHEALTHY_SHARE) or _incomplete(totals)
    return found or (_no_symptom(totals, slow_s) if context.streams else None)


def reads_slowly_on_purpose(client: ClientSummary) -> bool:
    """A reader that was told to be slow is not at fault."""
    return bool(client.diagnosis and client.diagnosis.cause == "consumer") and client.kind in ("lazy", "stalled")


def _diagnosis(cause: Cause, symptom: str, severity: float, numbers: Symptoms) -> Diagnosis:
    return Diagnosis(cause=cause, evidence=numbers, sign=symptom, severity=severity)


def _mean(totals: RequestTotals, name: str) -> float:
    """Over the requests that show the symptom with which the name begins."""
    return totals.sums[name] / totals.sums[name.partition(".")[0]]


def _most(totals: RequestTotals, symptom: str, among: str) -> bool:
    return totals.sums[symptom] > totals.sums[among] / 2


def _reads(totals: RequestTotals, symptom: str) -> Symptoms:
    return Symptoms(frames=_mean(totals, f"{symptom}.frames"), reads=_mean(totals, f"{symptom}.reads"))


def _no_answers(totals: RequestTotals, context: DiagnosisContext, least: float) -> Diagnosis | None:
    """Where at least that share of the requests failed, hung or timed out: whichever of those is commonest."""
    errors = {name: n for name in FAILURES if name != "timed_out" and (n := totals.count(name))}
    failed, silent, waiting = sum(errors.values()), totals.count("went_silent"), totals.count("never_began")
    timed_out = totals.count("timed_out") - totals.count("went_silent.timed_out")
    among = totals.count("ended") + totals.count("silent_at_end")
    if not among or failed + silent + waiting + timed_out < least * among:
        return None
    most = max(failed, silent, waiting, timed_out)
    share = most / among
    symptoms = Symptoms(most, among, errors=errors, commonest_error=context.commonest_error, queued=_backlog(context))
    if most == failed:
        return _diagnosis("failing", " ".join(errors), share, symptoms)
    if most == silent:
        return _diagnosis("hanging", "silent", share, symptoms)
    if symptoms.queued and (most == waiting or totals.sums["starved"] > timed_out / 2):
        return _diagnosis("queue", "starved" if most == waiting else "timed_out", share, symptoms)
    if most == waiting:
        return _diagnosis("waiting", "waiting", share, symptoms)
    return _diagnosis("timeouts", "timed_out", share, symptoms)


def _backlog(context: DiagnosisContext) -> float | None:
    return context.queue.mean if context.queue and context.queue.mean >= BUSY_QUEUE else None


def _incomplete(totals: RequestTotals) -> Diagnosis | None:
    symptom, completed = max(("filtered", "short", "cut_prompt"), key=totals.count), totals.count("completed")
    if not completed or (n := totals.count(symptom)) < UNHEALTHY_SHARE * completed:
        return None
    return _diagnosis("incomplete", symptom, n / completed, Symptoms(n, completed))


def _in_delivery(totals: RequestTotals) -> Diagnosis | None:
    if _most(totals, "unparsed", "long"):
        wait_s, held_bytes = _mean(totals, "unparsed.wait_s"), _mean(totals, "unparsed.held_bytes")
        return _diagnosis("parser", "unparsed", wait_s, Symptoms(wait_s=wait_s, size_bytes=held_bytes))
    if _most(totals, "behind", "flowing"):
        return _behind(totals)
    if _most(totals, "held", "timed"):
        span_s, decode_s = _mean(totals, "held.span_s"), _mean(totals, "held.decode_s")
        symptoms = replace(_reads(totals, "held"), span_s=span_s, decode_s=decode_s)
        return _diagnosis("proxy", "held", decode_s - span_s, symptoms)
    if _most(totals, "clumped", "long"):
        frames_per_read = totals.sums["clumped.frames"] / totals.sums["clumped.reads"]
        return _diagnosis("unknown", "clumped", frames_per_read, _reads(totals, "clumped"))
    return None


def _behind(totals: RequestTotals) -> Diagnosis:
    """Of completed streams, as the table's total time is, unless there are none."""
    finished = bool(totals.sums["behind_to_the_end"])
    name = "behind_to_the_end" if finished else "behind"
    timed = totals.sums[f"{name}.timed"] if finished else 0
    symptoms = Symptoms(
        span_s=_mean(totals, f"{name}.reading_s"),
        decode_s=totals.sums[f"{name}.decode_s"] / timed if timed else None,
        after_close_s=_mean(totals, f"{name}.after_close_s"),
        size_bytes=_mean(totals, f"{name}.unread_bytes"),
        finished=finished,
        rendered=bool(totals.sums[f"{name}.render_s"]),
    )
    return _diagnosis("consumer", "behind", symptoms.span_s, symptoms)


def _at_the_server(totals: RequestTotals, context: DiagnosisContext, slow_s: float) -> Diagnosis | None:
    """Of several causes, the one that costs a request the most time."""
    sums, queue, wait = totals.sums, context.queue, context.first_token_wait
    found: list[tuple[float, Diagnosis]] = []

    def add(cause: Cause, symptom: str, cost_s: float, numbers: Symptoms) -> None:
        found.append((cost_s, _diagnosis(cause, symptom, cost_s, numbers)))

    if split := _queue_and_prefill_s(totals, context):
        queue_s, prefill_s = split
        waited = Symptoms(wait_s=queue_s, prefill_s=prefill_s, queued=queue.max if queue else None)
        # With a queue that the server reports as always empty, the wait was spent somewhere else.
        if queue_s > min(LONG_QUEUE_S, slow_s / 2):
            if queue is None or queue.max:
                add("queue", "waited", queue_s, waited)
            elif (wasted_s := context.orphaned_prefill_s or 0) > queue_s:
                add("queue", "orphaned_prefill", queue_s, replace(waited, span_s=wasted_s))
            else:
                add("unknown", "waited", queue_s, waited)
        if prefill_s > queue_s and prefill_s + queue_s > slow_s:
            add("prefill", "prefill", prefill_s, waited)
    # The server's timings cannot tell this from a queue or, in a shared batch, from a slow prefill of its own.
    if wait and wait.others_prefill_s > max(wait.queue_s, wait.own_prefill_s, min(LONG_QUEUE_S, slow_s / 2)):
        found = [each for each in found if each[1].cause == "queue" and (queue or each[1].sign != "waited")]
        if not found:
            behind = Symptoms(wait_s=wait.others_prefill_s, prefill_s=wait.own_prefill_s)
            add("prefill", "others_prefill", wait.others_prefill_s, behind)
    if queued := _backlog(context):
        if (share := _unserved_share(totals)) > UNSERVED_SHARE:
            found.append((0, _diagnosis("queue", "no_token", share, Symptoms(share=share, queued=queued))))
        elif not split and (wait_s := _median_wait_s(totals)) > LONG_QUEUE_S:
            add("queue", "first_token", wait_s, Symptoms(wait_s=wait_s, queued=queued))
    frozen_s = context.freeze.total_s if context.freeze else 0
    if context.freeze and context.freeze.noticeable:
        longest_s, causes = context.freeze.longest_s, tuple(context.stalled_by)
        frozen = Symptoms(share=context.freeze.share, span_s=longest_s, stalled_by=causes)
        found.append((frozen_s / max(1, sums["flowing"]), _diagnosis("stalls", "frozen", longest_s, frozen)))
    if sums["stalling"] >= STALLING_SHARE * sums["flowing"] and sums["stalling.time_s"] > 2 * frozen_s:
        longest_s = context.longest_gap_s or float(totals.sample("longest_stall").max(initial=0))
        stalls = Symptoms(share=sums["stalling"] / sums["flowing"], span_s=longest_s)
        found.append((sums["stalling.time_s"] / sums["flowing"], _diagnosis("stalls", "stalling", longest_s, stalls)))
    return max(found, key=lambda each: each[0])[1] if found else None


def _queue_and_prefill_s(totals: RequestTotals, context: DiagnosisContext) -> tuple[float, float] | None:
    """By the server's timings or, without them, by other streams, which stood still for this client's prefills."""
    if timed := totals.sums["timed"]:
        return totals.sums["split.queue_s"] / timed, totals.sums["split.prefill_s"] / timed
    wait = context.first_token_wait
    return (wait.queue_s + wait.others_prefill_s, wait.own_prefill_s) if wait and context.froze_others else None


def _no_symptom(totals: RequestTotals, slow_s: float) -> Diagnosis:
    if not totals.sums["flowing"]:
        return _diagnosis("unknown", "no_tokens", 0, Symptoms())
    if (share := _unserved_share(totals)) > UNSERVED_SHARE:
        return _diagnosis("unknown", "no_token", share, Symptoms(share=share))
    wait_s = _median_wait_s(totals)
    if not totals.sums["timed"] and wait_s > slow_s:
        return _diagnosis("unknown", "first_token", wait_s, Symptoms(wait_s=wait_s))
    if not totals.sums["long"]:
        return _diagnosis("unknown", "few_frames", wait_s, Symptoms(wait_s=wait_s))
    return _diagnosis("healthy", "none", 0, replace(_reads(totals, "long"), wait_s=wait_s))


def _unserved_share(totals: RequestTotals) -> float:
    """Those that gave up on a first token."""
    return (totals.sums["starved"] + totals.sample("hung_up_after").size) / max(1, totals.sums["ended"])


def _median_wait_s(totals: RequestTotals) -> float:
    waits_s = totals.sample("ttft", "ttft.of_failed")
    return SortedTimes(waits_s).percentile(50) if waits_s.size else 0.0
