"""Names what holds a client's answers up, from the signs that anatomy.py and answers.py count.

Answers that never came are named first. Then the causes are tried from the client outwards, since a stream that its
own reader holds up says little about the server. Nothing follows from a client's settings alone.
"""

from typing import NamedTuple

from slothound.analysis.figures.bad_answers import SILENT_S
from slothound.analysis.figures.request_totals import RequestTotals
from slothound.analysis.figures.time_split import MIN_FRAMES, NOTICEABLE_S
from slothound.analysis.model import Cause, ClientSummary, Diagnosis, Queue
from slothound.analysis.statistics.percentiles import SortedTimes
from slothound.formatting import count, listing, number, percent, plural, seconds, size
from slothound.records.types import FAILURES

SLOW_FIRST_TOKEN_S = 1.0  # unless the scenario has a target
LONG_QUEUE_S = 0.25
STALLING_SHARE = 0.1
UNSERVED_SHARE = 0.25
UNHEALTHY_SHARE = 0.05  # of requests that went wrong: too few to hide another cause, and too many for `healthy`
BUSY_QUEUE = 0.5

READS_SLOWLY = "reads slowly, as configured"
TITLES: dict[Cause, str] = {
    "healthy": "healthy",
    "failing": "requests fail",
    "hanging": "answers hang",
    "waiting": "answers do not begin",
    "timeouts": "it gives up at its own timeout",
    "queue": "waiting in the server's queue",
    "prefill": "slow prefill",
    "stalls": "stalls between chunks",
    "proxy": "buffered by a proxy",
    "parser": "buffered by the parser",
    "consumer": "the consumer cannot keep up",
    "incomplete": "not the answers that it asked for",
    "unknown": "unknown",
}


class Surroundings(NamedTuple):
    """What a diagnosis needs to know besides a client's totals."""

    streams: bool
    ttft_target_s: float | None
    queue: Queue | None
    orphaned_prefill_s: float | None  # of the whole cell
    longest_gap_s: float | None
    commonest_error: str | None


def diagnose(totals: RequestTotals, around: Surroundings) -> Diagnosis | None:
    """Of a client that does not stream, only what went wrong with its answers can be told."""
    slow_s = around.ttft_target_s or SLOW_FIRST_TOKEN_S
    found = _no_answers(totals, around, UNSERVED_SHARE)
    if around.streams:
        found = found or _on_the_way(totals) or _at_the_server(totals, around, slow_s)
    found = found or _no_answers(totals, around, UNHEALTHY_SHARE) or _incomplete(totals)
    return found or (_no_sign(totals, slow_s) if around.streams else None)


def _found(cause: Cause, sign: str, severity: float, evidence: str) -> Diagnosis:
    return Diagnosis(cause=cause, evidence=evidence, sign=sign, severity=severity)


def title(client: ClientSummary) -> str:
    """A reader that was told to be slow is not at fault."""
    cause = client.diagnosis.cause if client.diagnosis else "unknown"
    return READS_SLOWLY if cause == "consumer" and client.kind in ("lazy", "stalled") else TITLES[cause]


def _mean(totals: RequestTotals, name: str) -> float:
    """Of a sign's evidence, over the requests that show it."""
    return totals.sums[name] / totals.sums[name.partition(".")[0]]


def _most(totals: RequestTotals, sign: str, among: str) -> bool:
    return totals.sums[sign] > totals.sums[among] / 2


def _clumps(totals: RequestTotals, sign: str) -> str:
    reads = number(_mean(totals, f"{sign}.reads"))
    return f"{number(_mean(totals, f'{sign}.frames'))} frames came in {reads} read{'' if reads == '1' else 's'}"


def _no_answers(totals: RequestTotals, around: Surroundings, least: float) -> Diagnosis | None:
    """Where at least that share of the requests failed, hung or timed out: whichever of those is commonest."""
    errors = {name: n for name in FAILURES if name != "timed_out" and (n := totals.count(name))}
    failed, silent, waiting = sum(errors.values()), totals.count("went_silent"), totals.count("never_began")
    timed_out = totals.count("timed_out") - totals.count("went_silent.timed_out")
    among = totals.count("ended") + totals.count("left_hanging")
    if not among or failed + silent + waiting + timed_out < least * among:
        return None
    most = max(failed, silent, waiting, timed_out)
    share, some = most / among, f"{count(most)} of {plural(among, 'request')}"
    if most == failed:
        kinds = listing(f"{count(n)} {name}" for name, n in errors.items()) if len(errors) > 1 else next(iter(errors))
        error = f', most often with "{around.commonest_error}"' if around.commonest_error else ""
        return _found("failing", " ".join(errors), share, f"{some} failed ({kinds}){error}")
    if most == silent:
        evidence = f"{some} went silent in mid-answer, until the client gave up or the cell ended"
        return _found("hanging", "silent", share, evidence)
    if (depth := _backlog(around)) and (most == waiting or totals.sums["starved"] > timed_out / 2):
        ended = "still had no token when the cell ended" if most == waiting else "timed out"
        return _found("queue", "starved" if most == waiting else "timed_out", share, f"{some} {ended}, {depth}")
    if most == waiting:
        evidence = f"{some} had waited over {seconds(SILENT_S)} for a first token when the cell ended"
        return _found("waiting", "waiting", share, evidence)
    evidence = f"{some} outlasted the time limit that the scenario gives this client; the server sent no error for them"
    return _found("timeouts", "timed_out", share, evidence)


def _backlog(around: Surroundings) -> str | None:
    if around.queue and around.queue.mean >= BUSY_QUEUE:
        return f"while the server's queue held {number(around.queue.mean)} on average"
    return None


def _incomplete(totals: RequestTotals) -> Diagnosis | None:
    signs = {
        "filtered": "were ended by the server's content filter",
        "short": "were far shorter than was asked",
        "cut_prompt": "answered a prompt that may have been cut",
    }
    sign, completed = max(signs, key=totals.count), totals.count("completed")
    if not completed or totals.count(sign) < UNHEALTHY_SHARE * completed:
        return None
    evidence = f"{count(totals.count(sign))} of {plural(completed, 'answer')} {signs[sign]}"
    return _found("incomplete", sign, totals.count(sign) / completed, evidence)


def _on_the_way(totals: RequestTotals) -> Diagnosis | None:
    if _most(totals, "unparsed", "long"):
        wait_s, held = _mean(totals, "unparsed.wait_s"), size(_mean(totals, "unparsed.held_bytes"))
        evidence = f"on average, tokens lay read but not parsed for {seconds(wait_s)}, and held bytes peaked at {held}"
        return _found("parser", "unparsed", wait_s, evidence)
    if _most(totals, "behind", "flowing"):
        return _behind(totals)
    if _most(totals, "held", "timed"):
        span_s, decode_s = _mean(totals, "held.span_s"), _mean(totals, "held.decode_s")
        evidence = (
            f"on average, {_clumps(totals, 'held')}{f' over {seconds(span_s)}' if span_s else ''}, "
            f"though the server took {seconds(decode_s)} to decode them"
        )
        return _found("proxy", "held", decode_s - span_s, evidence)
    if _most(totals, "clumped", "long"):
        evidence = (
            f"on average, {_clumps(totals, 'clumped')}; without the server's timings, "
            "a buffering proxy cannot be told from a server that sends in bursts"
        )
        return _found("unknown", "clumped", totals.sums["clumped.frames"] / totals.sums["clumped.reads"], evidence)
    return None


def _behind(totals: RequestTotals) -> Diagnosis:
    """Of completed streams, as the table's total time is, unless there are none.

    Its time runs to the end of rendering, and its backlog is sampled between reads, so it says so.
    """
    sign = "behind_to_the_end" if totals.sums["behind_to_the_end"] else "behind"
    reading_s = _mean(totals, f"{sign}.reading_s")
    verb = "read and render" if totals.sums[f"{sign}.render_s"] else "read"
    evidence = f"on average it took {seconds(reading_s)} to {verb} a stream"
    if sign == "behind":
        evidence = f"on average it spent {seconds(reading_s)} on a stream without finishing it"
    elif timed := totals.sums[f"{sign}.timed"]:
        evidence += f" that the server decoded in {seconds(totals.sums[f'{sign}.decode_s'] / timed)}"
    if (after_s := _mean(totals, f"{sign}.after_close_s")) > NOTICEABLE_S:
        evidence += f" (the last {seconds(after_s)} came after the final read, where total time ends)"
    if unread_bytes := _mean(totals, f"{sign}.unread_bytes"):
        evidence += f", and between two reads {size(unread_bytes)} piled up in the kernel"
    return _found("consumer", "behind", reading_s, evidence)


def _at_the_server(totals: RequestTotals, around: Surroundings, slow_s: float) -> Diagnosis | None:
    """Of several causes, the one that costs a request the most time."""
    sums, queue = totals.sums, around.queue
    found: list[tuple[float, Diagnosis]] = []

    def add(cause: Cause, sign: str, cost_s: float, evidence: str) -> None:
        found.append((cost_s, _found(cause, sign, cost_s, evidence)))

    if sums["timed"]:
        queue_s, prefill_s = sums["split.queue_s"] / sums["timed"], sums["split.prefill_s"] / sums["timed"]
        # With a queue that the server reports as always empty, the wait was spent somewhere else.
        if queue_s > min(LONG_QUEUE_S, slow_s / 2):
            waited = f"on average a request waited {seconds(queue_s)} beyond its {seconds(prefill_s)} of prefill"
            if queue is None or queue.max:
                add("queue", "waited", queue_s, waited + (f", with up to {queue.max} queued" if queue else ""))
            elif (around.orphaned_prefill_s or 0) > queue_s:
                wasted = f"the server spent {seconds(around.orphaned_prefill_s)} in prefill for clients that had left"
                add("queue", "orphaned_prefill", queue_s, f"{waited}, while {wasted}")
            else:
                elsewhere = "but no poll found a queue: look at other requests' prefill, a proxy or the network"
                add("unknown", "waited", queue_s, f"{waited}, {elsewhere}")
        if prefill_s > queue_s and prefill_s + queue_s > slow_s:
            evidence = f"on average, prefill took {seconds(prefill_s)} and the queue {seconds(queue_s)}"
            add("prefill", "prefill", prefill_s, evidence)
    if depth := _backlog(around):
        if (share := _unserved_share(totals)) > UNSERVED_SHARE:
            found.append((0, _found("queue", "no_token", share, f"{percent(share)} of requests got no token, {depth}")))
        elif not sums["timed"] and (wait_s := _median_wait_s(totals)) > LONG_QUEUE_S:
            add("queue", "first_token", wait_s, f"the median first token took {seconds(wait_s)}, {depth}")
    if sums["stalling"] and sums["stalling"] >= STALLING_SHARE * sums["flowing"]:
        longest_s = around.longest_gap_s or float(totals.sample("longest_stall").max(initial=0))
        evidence = (
            f"{percent(sums['stalling'] / sums['flowing'])} of streams stalled, "
            f"and the longest gap was {seconds(longest_s)}"
        )
        found.append((sums["stalling.time_s"] / sums["flowing"], _found("stalls", "stalling", longest_s, evidence)))
    return max(found, key=lambda each: each[0])[1] if found else None


def _no_sign(totals: RequestTotals, slow_s: float) -> Diagnosis:
    if not totals.sums["flowing"]:
        return _found("unknown", "no_tokens", 0, "no measured request got a token")
    if (share := _unserved_share(totals)) > UNSERVED_SHARE:
        return _found("unknown", "no_token", share, f"{percent(share)} of requests got no token, and no queue was seen")
    wait_s = _median_wait_s(totals)
    first_token = f"the median first token took {seconds(wait_s)}"
    if not totals.sums["timed"] and wait_s > slow_s:
        evidence = f"{first_token}; without the server's timings, queue and prefill cannot be told apart"
        return _found("unknown", "first_token", wait_s, evidence)
    if not totals.sums["long"]:
        evidence = f"{first_token}, but streams of under {MIN_FRAMES} frames are too short to judge"
        return _found("unknown", "few_frames", wait_s, evidence)
    return _found("healthy", "none", 0, f"{first_token}, and on average {_clumps(totals, 'long')}")


def _unserved_share(totals: RequestTotals) -> float:
    """Those that gave up on a first token."""
    return (totals.sums["starved"] + totals.sample("left_after").size) / max(1, totals.sums["ended"])


def _median_wait_s(totals: RequestTotals) -> float:
    waits_s = totals.sample("ttft", "ttft.of_failed")
    return SortedTimes(waits_s).percentile(50) if waits_s.size else 0.0
