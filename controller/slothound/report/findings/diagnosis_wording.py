"""What went wrong with a client's answers: they failed, hung, were not what was asked for, or came slowly."""

from collections.abc import Iterator

from slothound.analysis.diagnosis import reads_slowly_on_purpose
from slothound.analysis.model import Cause, CellSummary, ClientSummary, Diagnosis, Tone
from slothound.analysis.reasons import Symptoms
from slothound.analysis.requests.time_split import NOTICEABLE_S
from slothound.analysis.requests.totals import SILENT_S
from slothound.formatting import count, listing, number, percent, plural, seconds, size
from slothound.ledger.freezes.standstills import MIN_FRAMES
from slothound.report.findings.grouping import Remark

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
_TITLES_BY_SIGN = {"frozen": "held up by long prefills", "others_prefill": "waiting for other requests' prefills"}
# By cause and symptom, which summary.json calls `sign`. "" stands for any symptom.
_EVIDENCE: dict[tuple[Cause, str], str] = {
    ("hanging", ""): "{requests} went silent in mid-answer, until the client gave up or the cell ended",
    ("waiting", ""): f"{{requests}} had waited over {seconds(SILENT_S)} for a first token when the cell ended",
    ("timeouts", ""): "{requests} outlasted the time limit that the scenario gives this client; "
    "the server sent no error for them",
    ("incomplete", "filtered"): "{answers} were ended by the server's content filter",
    ("incomplete", "short"): "{answers} were far shorter than was asked",
    ("incomplete", "cut_prompt"): "{answers} answered a prompt that may have been cut",
    ("parser", ""): "on average, tokens lay read but not parsed for {wait}, and held bytes peaked at {size}",
    ("proxy", ""): "on average, {reads}{over_span}, though the server took {decode} to decode them",
    ("prefill", ""): "on average, prefill took {prefill} and the queue {wait}",
    ("prefill", "others_prefill"): "on average a request waited {wait} while the server read other requests' prompts, "
    "and {prefill} for its own",
    ("stalls", "frozen"): "its streams stood still for up to {span}, {share} of their time, in {causes} prefills",
    ("stalls", ""): "{share} of streams stalled, and the longest gap was {span}",
    ("queue", "starved"): "{requests} still had no token when the cell ended, {backlog}",
    ("queue", "timed_out"): "{requests} timed out, {backlog}",
    ("queue", "no_token"): "{share} of requests got no token, {backlog}",
    ("queue", "first_token"): "{first_token}, {backlog}",
    ("queue", "waited"): "{waited}{peak_queue}",
    ("queue", "orphaned_prefill"): "{waited}, while the server spent {span} in prefill for clients that had left",
    ("unknown", "waited"): "{waited}, but no poll found a queue: "
    "look at other requests' prefill, a proxy or the network",
    ("unknown", "clumped"): "on average, {reads}; without the server's timings, "
    "a buffering proxy cannot be told from a server that sends in bursts",
    ("unknown", "no_tokens"): "no measured request got a token",
    ("unknown", "no_token"): "{share} of requests got no token, and no queue was seen",
    ("unknown", "first_token"): "{first_token}; without the server's timings, queue and prefill cannot be told apart",
    ("unknown", "few_frames"): f"{{first_token}}, but streams of under {MIN_FRAMES} frames are too short to judge",
    ("healthy", ""): "{first_token}, and on average {reads}",
}
# The kind, label and tone of the finding for each cause. Any other cause is one of latency.
_HEADINGS: dict[Cause, tuple[str, str, Tone]] = {
    "failing": ("failures", "ERRORS", "bad"),
    "hanging": ("failures", "HUNG", "bad"),
    "waiting": ("failures", "WAITING", "bad"),
    "timeouts": ("timed_out", "GAVE UP", "warning"),
    "unknown": ("diagnosis", "LATENCY", "info"),
}


def title(client: ClientSummary) -> str:
    if reads_slowly_on_purpose(client):
        return "reads slowly, as configured"
    return _TITLES_BY_SIGN.get(found.sign, TITLES[found.cause]) if (found := client.diagnosis) else TITLES["unknown"]


def evidence_of(diagnosis: Diagnosis) -> str:
    if isinstance(found := diagnosis.evidence, str):
        return found
    requests = f"{count(found.requests)} of {plural(found.among, 'request')}"
    if diagnosis.cause == "failing":
        kinds = listing(f"{count(n)} {name}" if len(found.errors) > 1 else name for name, n in found.errors.items())
        error = f', most often with "{found.commonest_error}"' if found.commonest_error else ""
        return f"{requests} failed ({kinds}){error}"
    if diagnosis.cause == "consumer":
        return _slow_consumer(found)
    reads, wait, prefill = number(found.reads), seconds(found.wait_s), seconds(found.prefill_s)
    return (_EVIDENCE.get((diagnosis.cause, diagnosis.sign)) or _EVIDENCE[diagnosis.cause, ""]).format(
        requests=requests,
        answers=f"{count(found.requests)} of {plural(found.among, 'answer')}",
        share=percent(found.share),
        causes=listing(f"{name}'s" for name in found.stalled_by) if found.stalled_by else "",
        wait=wait,
        prefill=prefill,
        decode=seconds(found.decode_s),
        span=seconds(found.span_s),
        over_span=f" over {seconds(found.span_s)}" if found.span_s else "",
        size=size(found.size_bytes),
        reads=f"{number(found.frames)} frames came in {reads} read{'' if reads == '1' else 's'}",
        first_token=f"the median first token took {wait}",
        waited=f"on average a request waited {wait} beyond its {prefill} of prefill",
        backlog=f"while the server's queue held {number(found.queued)} on average",
        peak_queue=f", with up to {found.queued} queued" if found.queued else "",
    )


def _slow_consumer(found: Symptoms) -> str:
    """Its time runs to the end of rendering, and its backlog is sampled between reads, so the words say so."""
    text = f"on average it took {seconds(found.span_s)} to {'read and render' if found.rendered else 'read'} a stream"
    if not found.finished:
        text = f"on average it spent {seconds(found.span_s)} on a stream without finishing it"
    if found.decode_s is not None:
        text += f" that the server decoded in {seconds(found.decode_s)}"
    if found.after_close_s > NOTICEABLE_S:
        text += f" (the last {seconds(found.after_close_s)} came after the final read, where total time ends)"
    if found.size_bytes:
        text += f", and between two reads {size(found.size_bytes)} piled up in the kernel"
    return text


def harm_from_hang_ups(cell: CellSummary) -> Iterator[Remark]:
    if found := cell.lockout:
        claim = "After our hang-ups the server refused everything, with nothing of ours in flight"
        evidence = f"it refused the last {plural(found.refused, 'request')}, over {seconds(found.for_s)}"
        evidence += f", after {plural(found.hang_ups, 'hang-up')}"
        advice = "It may never give back the place of a request that was hung up on: see if it needs a restart"
        yield Remark("lockout", claim, evidence, found.for_s, advice=advice, label="REFUSED", tone="bad")
    for name, client in cell.clients.items():
        if harm := client.collateral:
            other = f"other {name} users'" if harm.after == name else f"{harm.after}'s"
            claim = f"{name}'s failures followed {other} hang-ups"
            which = f"{count(harm.followed)} of the {count(harm.broken)} answers"
            evidence = (
                f"{'the one answer' if harm.broken == 1 else which} that broke off did so at the moment of such a "
                f"hang-up, which would happen by chance in {percent(harm.chance)} of runs"
            )
            advice = "A hang-up must not end anyone else's answer: `slothound audit` tests that"
            yield Remark("collateral", claim, evidence, harm.followed, advice=advice, label="HARM", tone="bad")


def wrong_answers(cell: CellSummary) -> Iterator[Remark]:
    completed = cell.outcomes["completed"]

    def remark(kind: str, claim: str, n: int, evidence: str, advice: str) -> Remark:
        evidence = f"{count(n)} of {plural(completed, 'answer')} {evidence}"
        return Remark(kind, claim, evidence, n / max(1, completed), advice=advice, label="ANSWERS")

    if n := cell.filtered_answers:
        claim = "The server's content filter ended answers early"
        yield remark("filtered", claim, n, "finished with content_filter", "They are completed, but not good requests")
    if (short := cell.short_answers) and short.n:
        evidence = f"had {count(short.counted_tokens)} of {plural(short.asked_tokens or 0, 'token')} on average"
        advice = "The load was lighter than the scenario describes: the server may not heed `ignore_eos`"
        yield remark("short", "Answers were far shorter than asked", short.n, evidence, advice)
    if (cut := cell.cut_prompts) and cut.n:
        evidence = (
            f"came with a count of {count(cut.counted_tokens)} prompt tokens on average, "
            f"for {count(cut.asked_tokens)} or more that were sent"
        )
        yield remark("cut_prompts", "The server may be cutting prompts", cut.n, evidence, "Check its context size")


def diagnoses(wanted_kind: str, cell: CellSummary) -> Iterator[Remark]:
    """Those that name a fault, but for those that `wrong_answers` and `freezes` cover. The tables have the rest."""
    for name, client in cell.clients.items():
        if (found := client.diagnosis) and found.cause not in ("healthy", "incomplete") and found.sign != "frozen":
            kind, label, tone = _HEADINGS.get(found.cause, ("diagnosis", "LATENCY", "warning"))
            # A search makes a queue on purpose, and its answer names the cause.
            searched = found.cause == "queue" and not all(gate.binding for gate in cell.gates)
            if kind == wanted_kind and not (searched or reads_slowly_on_purpose(client)):
                claim = f"{name}: {'no diagnosis' if found.cause == 'unknown' else title(client)}"
                reason = found.cause, found.sign
                yield Remark(kind, claim, evidence_of(found), found.severity, reason, label=label, tone=tone)
