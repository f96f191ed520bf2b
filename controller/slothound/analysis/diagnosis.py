"""Names what holds a streaming client's answers up, from the signs that anatomy.py counts.

The causes are tried from the client outwards, since a stream that its own reader holds up says little about the
server. Nothing follows from a client's settings alone.
"""

from slothound.analysis.anatomy import MIN_FRAMES
from slothound.analysis.model import Cause, ClientSummary, Diagnosis, Queue
from slothound.analysis.percentiles import Ranked
from slothound.analysis.tally import Tally
from slothound.analysis.wording import number, percent, seconds, size

SLOW_FIRST_TOKEN_S = 1.0  # unless the scenario has a target
LONG_QUEUE_S = 0.25
STALLING_SHARE = 0.1
UNSERVED_SHARE = 0.25
BUSY_QUEUE = 0.5

READS_SLOWLY = "reads slowly, as configured"
TITLES: dict[Cause, str] = {
    "healthy": "healthy",
    "queue": "waiting in the server's queue",
    "prefill": "slow prefill",
    "stalls": "stalls between chunks",
    "proxy": "buffered by a proxy",
    "parser": "buffered by the parser",
    "consumer": "the consumer cannot keep up",
    "unknown": "unknown",
}


def diagnose(tally: Tally, queue: Queue | None, ttft_target_s: float | None) -> Diagnosis:
    slow_s = ttft_target_s or SLOW_FIRST_TOKEN_S
    cause, evidence = _on_the_way(tally) or _at_the_server(tally, queue, slow_s) or _no_sign(tally, slow_s)
    return Diagnosis(cause=cause, evidence=evidence)


def title(client: ClientSummary) -> str:
    """A reader that was told to be slow is not at fault."""
    cause = client.diagnosis.cause if client.diagnosis else "unknown"
    return READS_SLOWLY if cause == "consumer" and client.kind in ("lazy", "stalled") else TITLES[cause]


def _mean(tally: Tally, name: str) -> float:
    """Of a sign's evidence, over the requests that show it."""
    return tally.sums[name] / tally.sums[name.partition(".")[0]]


def _most(tally: Tally, sign: str, among: str) -> bool:
    return tally.sums[sign] > tally.sums[among] / 2


def _clumps(tally: Tally, sign: str) -> str:
    reads = number(_mean(tally, f"{sign}.reads"))
    return f"{number(_mean(tally, f'{sign}.frames'))} frames came in {reads} read{'' if reads == '1' else 's'}"


def _on_the_way(tally: Tally) -> tuple[Cause, str] | None:
    if _most(tally, "unparsed", "long"):
        return "parser", (
            f"tokens lay read but not parsed for {seconds(_mean(tally, 'unparsed.wait_s'))}, "
            f"with up to {size(_mean(tally, 'unparsed.held_bytes'))} held"
        )
    if _most(tally, "behind", "flowing"):
        evidence = f"it spent {seconds(_mean(tally, 'behind.reading_s'))} on a stream"
        if timed := tally.sums["behind.timed"]:
            evidence += f" that the server decoded in {seconds(tally.sums['behind.decode_s'] / timed)}"
        if unread_bytes := _mean(tally, "behind.unread_bytes"):
            evidence += f", with up to {size(unread_bytes)} unread"
        if render_s := _mean(tally, "behind.render_s"):
            evidence += f"; rendering took {seconds(render_s)}"
        return "consumer", evidence
    if _most(tally, "held", "timed"):
        span_s = _mean(tally, "held.span_s")
        return "proxy", (
            f"{_clumps(tally, 'held')}{f' over {seconds(span_s)}' if span_s else ''}, "
            f"though the server took {seconds(_mean(tally, 'held.decode_s'))} to decode them"
        )
    if _most(tally, "clumped", "long"):
        return "unknown", (
            f"{_clumps(tally, 'clumped')}; without the server's timings, "
            "a buffering proxy cannot be told from a server that sends in bursts"
        )
    return None


def _at_the_server(tally: Tally, queue: Queue | None, slow_s: float) -> tuple[Cause, str] | None:
    """Of several causes, the one that costs a request the most time."""
    sums = tally.sums
    found: list[tuple[float, Cause, str]] = []
    if sums["timed"]:
        queue_s, prefill_s = sums["split.queue_s"] / sums["timed"], sums["split.prefill_s"] / sums["timed"]
        # With a queue that the server reports as always empty, the wait was spent somewhere else.
        if queue_s > min(LONG_QUEUE_S, slow_s / 2):
            waited = f"a request waited {seconds(queue_s)} beyond its {seconds(prefill_s)} of prefill"
            if queue is None or queue.max:
                found.append((queue_s, "queue", waited + (f", with up to {queue.max} queued" if queue else "")))
            else:
                elsewhere = "but no poll found a queue: look at the network, a proxy or other requests' prefill"
                found.append((queue_s, "unknown", f"{waited}, {elsewhere}"))
        if prefill_s > queue_s and prefill_s + queue_s > slow_s:
            found.append((prefill_s, "prefill", f"prefill took {seconds(prefill_s)}, the queue {seconds(queue_s)}"))
    if queue and queue.mean >= BUSY_QUEUE:
        depth = f"while the server's queue held {number(queue.mean)} on average"
        if _unserved_share(tally) > UNSERVED_SHARE:
            found.append((0, "queue", f"{percent(_unserved_share(tally))} of requests got no token, {depth}"))
        elif not sums["timed"] and (wait_s := _median_wait_s(tally)) > LONG_QUEUE_S:
            found.append((wait_s, "queue", f"the first token took {seconds(wait_s)}, {depth}"))
    if sums["stalling"] and sums["stalling"] >= STALLING_SHARE * sums["flowing"]:
        evidence = (
            f"{percent(sums['stalling'] / sums['flowing'])} of streams stalled, "
            f"for {seconds(_mean(tally, 'stalling.longest_s'))} at their longest gap"
        )
        found.append((sums["stalling.time_s"] / sums["flowing"], "stalls", evidence))
    return max(found)[1:] if found else None


def _no_sign(tally: Tally, slow_s: float) -> tuple[Cause, str]:
    if not tally.sums["flowing"]:
        return "unknown", "no measured request got a token"
    if _unserved_share(tally) > UNSERVED_SHARE:
        return "unknown", f"{percent(_unserved_share(tally))} of requests got no token, and no queue was seen"
    first_token = f"the first token took {seconds(_median_wait_s(tally))}"
    if not tally.sums["timed"] and _median_wait_s(tally) > slow_s:
        return "unknown", f"{first_token}; without the server's timings, queue and prefill cannot be told apart"
    if not tally.sums["long"]:
        return "unknown", f"{first_token}, but streams of under {MIN_FRAMES} frames are too short to judge"
    return "healthy", f"{first_token}, and {_clumps(tally, 'long')}"


def _unserved_share(tally: Tally) -> float:
    """Those that gave up on a first token."""
    return (tally.sums["starved"] + tally.sample("left_after").size) / max(1, tally.sums["ended"])


def _median_wait_s(tally: Tally) -> float:
    waits_s = tally.sample("ttft", "ttft.of_failed")
    return Ranked(waits_s).percentile(50) if waits_s.size else 0.0
