"""Words the verdicts that ledger/evidence/ decided on a server that shows no slots, and what its probes cost."""

from collections.abc import Iterator

from slothound.analysis.model import Finding, Summary
from slothound.formatting import count, plural, seconds
from slothound.ledger.reasons import EvidenceKind, VerdictCode

SHOWN_BY: dict[EvidenceKind | None, str] = {
    None: "",
    "slots": "the server's slots",
    "gauge": "the server's gauge of running requests",
    "sockets": "the sockets that the server kept and the pace of a reference stream",
    "canary": "the wait of a canary request on the full server",
    "pace": "the pace of a reference stream",
}
_AUDIT = "run `slothound audit --only {}` on this server"
_PROBE = "a probe of its kind of hang-up"
OUTSIDE_VERDICTS: dict[VerdictCode, str] = {
    "ran_on": f"in {_PROBE}, the server was still working {{after}} after the close, as shown by {{shown_by}}",
    "ran_from_queue": f"in {_PROBE}, requests that were closed in the queue ran all the same, for {{after}} or more, "
    "as shown by {shown_by}",
    "stopped": f"in {_PROBE}, the server had stopped within {{after}} of the close, as shown by {{shown_by}}, and a "
    "control answer ran on for longer",
    "stopped_in_cell": "after {hang_ups}, {shown_by} fell within {after}, and other answers ran on for longer",
    "reader_released": "the server was done with {requests} while most of the answer was still unread",
    "read_to_end": "it never hung up, and read {requests} to the end without falling behind",
    "probe_off": "the server shows no slots, so only a probe can tell whose hang-ups run on; "
    "remove `probe_hang_ups: false`",
    "no_probe": "no probe tried its hang-ups; {step}",
    "probe_unfinished": f"{_PROBE} could not be finished; {{step}}",
    "probe_unsettled": f"{_PROBE} showed neither a stop nor a leak clearly; {{step}}",
    "probe_answers_end": f"in {_PROBE}, answers ended by themselves too soon to tell that from a cancel; {{step}}",
    "probe_context": f"in {_PROBE}, the longest answer that fits was too short to tell its end from a cancel; "
    "give each request more context on the server",
    "held_in_cell": "the server stops for such a hang-up on its own, but under this load it seemed to work on for "
    "someone who had left; {step}",
    "not_held_in_cell": "in a probe the server worked on after such a hang-up, but under this load it was not seen to; "
    "use longer outputs",
    "ends_in_grace": "in a probe the server worked on after such a hang-up, but this client's answers may end within "
    "the grace period; use longer outputs",
    "in_prefill": "it may have hung up during a long prefill, which the probe does not try; {step}",
    "in_queue": "it may have hung up in the server's queue, and the probe did not settle what follows that; {step}",
    "ended_by_server": "a proxy or the server cut some of its answers, and nothing shows whether the work stopped too; "
    "{step}",
    "unseen_reader": "nothing showed whether the server holds a slot for a reader that is behind; {step}",
    "none_completed": "none of its requests was read to the end; {run_longer}",
}
# What settles it on a server that has no slots to turn on.
STEPS: dict[VerdictCode, str] = {
    "no_probe": "`slothound run` makes one after a valid cell, through an API that generates text",
    "probe_unfinished": "run the scenario again while nobody else uses the server",
    "probe_unsettled": "run the scenario again while the server and its machine are quiet",
    "probe_answers_end": "use a model that writes on for longer",
    "held_in_cell": _AUDIT.format("queued-disconnect"),
    "in_queue": _AUDIT.format("queued-disconnect"),
    "in_prefill": _AUDIT.format("prefill-disconnect"),
    "ended_by_server": "name the backend behind the proxy with --monitor-url",
    "unseen_reader": _AUDIT.format("lazy-reader,stalled-reader"),
}


def probes(summary: Summary) -> Iterator[Finding]:
    if load := summary.probes:
        text = (
            f"No slot showed our requests, so {plural(load.probes, 'kind')} of hang-up got a probe, outside the "
            f"measured time. That added {plural(load.requests, 'request')} for up to {count(load.asked_tokens)} "
            f"tokens, {count(load.hang_ups)} of them closed early, in {seconds(load.duration_s)}. "
            "`probe_hang_ups: false` turns it off."
        )
        yield Finding(kind="probe", label="PROBE", sentence=text)
