"""What proves a quick restart, on synthetic records."""

import pytest

from slothound.ledger.restarts import RestartDetector
from slothound.records.types import Request, ServerFacts, SlotSample

ROUTER = ServerFacts("", router=True, model_slots={"a": 1, "b": 1})
RENUMBERED = "its task numbers began again"


def request(id_, sent_at, outcome="lost", closed_at=None):
    return Request(1, 1, "c", "fast", "w", "measure", id_, outcome, sent_at, sent_at, closed_at=closed_at)


def judged(*events, facts=None):
    """One event a second: a poll, as a list of (task, request id, busy), or what happens to a request."""
    restarts = RestartDetector(facts or ServerFacts(""))
    for at, event in enumerate(events, 1):
        match event:
            case [*slots] if isinstance(event, list):
                rows = [SlotSample(1, 1, at, at, n, busy, id_, task) for n, (task, id_, busy) in enumerate(slots)]
                restarts.add_slots(rows)
            case ("send", id_):
                restarts.add_requests([request(id_, at)], [])
            case (outcome, id_):
                restarts.add_requests([], [request(id_, 1, outcome, at)])
            case _:
                restarts.refused_at = at
    return restarts.evidence(len(events) + 2)


UNUSED, CUT = (None, None, False), ("truncated", 9)
SOUND = {
    "an older task takes the slot": ([UNUSED], ("send", 1), ("send", 2), [(90, 2, True)], CUT, [(3, 1, True)]),
    "the same, with no request ids": ([(2, None, False)], [(90, None, True)], CUT, [(3, None, True)]),
    "the same, beside a refusal": ([UNUSED], ("send", 1), [(90, 2, True)], "refused", [(3, 1, True)]),
    "idle slots that show no task": ([(-1, None, False)], [(5, 1, True)], CUT, [(-1, None, False)]),
    "a refusal alone": ([(5, 1, True)], "refused"),
    "a stream that lives through a cut and a refusal": (("send", 1), CUT, "refused"),
    "one that ends after them": (("send", 1), CUT, "refused", ("completed", 1)),
    "two servers behind one address": ([(90, 1, True)], ("send", 2), [(3, 2, True)]),
}
RESTARTED = {
    "a later request has a lower number": ([(90, 1, True)], CUT, ("send", 2), [(3, 2, True)]),
    "a number is used twice": ([(0, 1, True)], CUT, [(0, 2, True)]),
    "below what the idle server showed": ([(50, None, False)], [(90, None, True)], CUT, [(3, None, True)]),
    "it has forgotten every task": ([(90, 1, False)], [UNUSED]),
}


@pytest.mark.parametrize("case", SOUND)
def test_no_restart(case):
    assert judged(*SOUND[case]) is None


@pytest.mark.parametrize("case", RESTARTED)
def test_task_numbers_that_began_again(case):
    assert judged(*RESTARTED[case]) == RENUMBERED


def test_every_stream_cut_and_connections_refused():
    assert judged(("send", 9), CUT, "refused") == "it cut its streams and refused connections"


def test_on_a_router_each_model_counts_for_itself():
    first = [(900, 1, True), (10, 2, False)]
    assert judged(first, ("send", 3), CUT, [(900, 1, True), (11, 3, True)], facts=ROUTER) is None
    assert judged(first, [(900, 1, True), UNUSED], facts=ROUTER) is None  # unloaded, and loaded again
    assert judged(first, ("send", 3), CUT, [(900, 1, True), (0, 3, True)], facts=ROUTER) == RENUMBERED
