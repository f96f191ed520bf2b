"""What counts as progress, and how long a wait may be, on synthetic records. The attempt starts at time 0."""

import pytest

from slothound.recording.server_health.generation_progress import GenerationProgress
from slothound.records.types import Attempt, Request, ServerFacts, SlotSample
from slothound.records.worker_messages import RecordBatch

CLIENTS = {
    "chat": {"kind": "fast"},
    "whole": {"kind": "buffered"},
    "tab": {"kind": "stalled"},
    "other": {"kind": "fast", "workload": {"model": "b"}},
}
TIMEOUT_S = 30
FOREIGN_ID = 5


def request(id_, sent_at, client="chat", prompt=100, output=100, outcome="lost", **fields):
    sizes = {"asked_prompt_tokens": prompt, "asked_tokens": output, "stream": client != "whole"}
    kind = CLIENTS[client]["kind"]
    return Request(1, 1, client, kind, "w", "measure", 1000 + id_, outcome, sent_at, sent_at, **sizes | fields)


def served(id_, sent_at, client="chat", queued_s=0):
    """100 prompt tokens in 0.5 s, and 100 output tokens in 2 s."""
    first_at = sent_at + queued_s + 0.5
    times = {"first_token_at": first_at, "last_token_at": first_at + 1.5, "closed_at": first_at + 1.5}
    return request(id_, sent_at, client, outcome="completed", frames=100, token_reads=100, output_tokens=100, **times)


class SyntheticProgress(GenerationProgress):
    def __init__(self, speeds=None):
        attempt = Attempt(1, 1, 1, {}, {"clients": CLIENTS}, ServerFacts("", model="a"), 1000, 0, 0)
        super().__init__(attempt, {} if speeds is None else speeds)

    def batch(self, now, *, ended=(), waiting=(), reading=(), frames=0, prompts=None):
        waits = {each.seed: now - (each.last_token_at or each.sent_at) for each in waiting}
        running = [*waiting, *reading]
        batch = RecordBatch(
            1, 1, 0, list(ended), running, [], [], [], {}, False, False, frames, 0, None, waits, prompts or {}
        )
        self.add_batch("w", batch, {each.seed: each for each in running}, now)
        return self

    def poll(self, now, *slots, took_s=0):
        """Each slot is (request id or None when idle, tokens decoded)."""
        samples = [
            SlotSample(1, 1, now - took_s, now, number, id_ is not None, id_, id_, decoded)
            for number, (id_, decoded) in enumerate(slots)
        ]
        self.add_slots(samples, now)
        return self


def measured():
    return SyntheticProgress().batch(2, ended=[served(0, 0)])


def test_think_time_is_no_wait():
    progress = measured().batch(500)
    assert progress.quiet_s(500) == 0
    assert progress.batch(503, waiting=[request(1, 501)]).quiet_s(503) == 2


def test_only_tokens_and_whole_answers_end_a_wait():
    waiting = [request(1, 2, status=200)]
    refused = request(2, 9, outcome="rejected", status=429, closed_at=9.01)
    progress = measured().batch(3, waiting=waiting).batch(10, waiting=waiting, ended=[refused])
    assert progress.quiet_s(10) == 8
    assert progress.batch(11, waiting=waiting, frames=1).quiet_s(12) == 1


@pytest.mark.parametrize("ending", [{"outcome": "timed_out"}, {"outcome": "server_error", "status": 504}])
def test_the_wait_goes_on_when_a_client_or_a_gateway_gives_up(ending):
    progress = measured().batch(5, ended=[request(1, 3, closed_at=5, **ending)]).batch(40)
    assert (progress.quiet_s(40), progress.given_up.seed) == (37, 1001)


@pytest.mark.parametrize(
    ("waiting", "needs_s"),
    [
        (request(1, 2), 0.5),
        (request(1, 2, prompt=400), 2),
        (request(1, 2, "whole", output=5000), 100),
        (request(1, 2, frames=5, last_token_at=2), 0),
    ],
)
def test_the_allowance_follows_the_work_at_the_measured_speed(waiting, needs_s):
    assert 2 * needs_s <= measured().batch(3, waiting=[waiting]).standstill(3).allowed_s <= 4 * needs_s


@pytest.mark.parametrize("known", [True, False], ids=["generated", "from a file"])
def test_a_short_prompt_says_little_of_a_long_one(known):
    waiting = request(1, 2, prompt=30_000 if known else None)
    progress = measured().batch(3, waiting=[waiting], prompts={"chat": 30_000})
    assert progress.standstill(3).allowed_s >= 30_000 / 30


def test_a_stream_may_come_all_at_once_until_one_has_not():
    assert SyntheticProgress().batch(1, waiting=[request(1, 0, output=1000)]).standstill(1).allowed_s >= 1000 / 5


def test_many_requests_may_share_the_speed_that_one_had_in_an_earlier_cell():
    speeds = {}
    SyntheticProgress(speeds).batch(2, ended=[served(0, 0)])
    crowd = [request(id_, 0, "whole") for id_ in range(32)]
    assert 32 * 2 <= SyntheticProgress(speeds).batch(1, waiting=crowd).standstill(1).allowed_s <= 32 * 2 * 2


def test_arrivals_that_pile_up_do_not_put_the_limit_off():
    pile = [request(id_, 2 + id_, "whole") for id_ in range(1, 100)]
    assert measured().batch(102, waiting=pile).standstill(102).allowed_s < 10


def test_counts_in_the_slots_are_progress_but_new_tasks_are_not():
    progress = measured().batch(3, waiting=[request(1, 2, "whole", output=5000)]).poll(3, (1001, 10))
    assert progress.poll(5, (1001, 90)).poll(7, (1001, 90)).poll(9, (1002, 0)).quiet_s(9) == 4
    assert progress.standstill(9).allowed_s < 2  # its decoding would show


@pytest.mark.parametrize(("second_slot", "quiet_s"), [((FOREIGN_ID + 1, 0), 0), ((None, 100), 4)])
def test_work_for_others_explains_a_wait_only_on_a_full_server(second_slot, quiet_s):
    progress = measured().poll(2, (1000, 100), second_slot).batch(3, waiting=[request(1, 3)])
    assert (
        progress.poll(5, (FOREIGN_ID, 100), second_slot).poll(7, (FOREIGN_ID, 200), second_slot).quiet_s(7) == quiet_s
    )


@pytest.mark.parametrize(
    ("backpressure", "slots", "excused"),
    [(True, [], True), (False, [], False), (True, [(1001, 400)], True), (True, [(1001, 400), (1002, 0)], False)],
)
def test_a_stalled_reader_is_an_excuse_if_it_may_hold_every_slot(backpressure, slots, excused):
    load = {"reading": [request(1, 2, "tab", paced=True, backpressure=backpressure)], "waiting": [request(2, 3)]}
    progress = measured().batch(4, **load).poll(4, *slots).batch(100, **load)
    assert progress.unexcused_s(100) == pytest.approx(0 if excused else 97, abs=1)


def test_a_stalled_reader_that_left_room_for_others_is_no_excuse():
    reading = [request(1, 2, "tab", paced=True, backpressure=True)]
    progress = measured().batch(4, reading=reading).batch(8, reading=reading, ended=[served(2, 6)])
    assert progress.batch(100, reading=reading, waiting=[request(3, 8)]).unexcused_s(100) == 92


@pytest.mark.parametrize(("took_s", "quiet_s"), [(8, 0), (0, 17)])
def test_prefills_for_clients_that_hung_up_show_in_polls_that_they_held_up(took_s, quiet_s):
    progress = measured().batch(5, ended=[request(1, 3, outcome="timed_out", closed_at=5)]).poll(10, (1001, 1))
    assert progress.poll(20, (1002, 1), took_s=took_s).batch(20, waiting=[request(3, 19)]).quiet_s(20) == quiet_s


def test_a_long_queue_that_moves_passes_nobody_over():
    progress = measured().batch(300, waiting=[request(9, 5)], ended=[served(8, 4, queued_s=290)])
    assert progress.passed_over(300, TIMEOUT_S) is None


@pytest.mark.parametrize(("later_at", "found"), [(20, False), (50, True)])
def test_a_request_is_passed_over_once_much_later_ones_are_served(later_at, found):
    progress = measured().batch(later_at + 2, waiting=[request(1, 5)], ended=[served(2, later_at)])
    assert (progress.passed_over(later_at + 2, TIMEOUT_S) is not None) == found


def test_a_long_buffered_answer_is_not_passed_over_by_short_ones():
    progress = measured().batch(92, waiting=[request(1, 2, "whole", output=5000)], ended=[served(2, 90)])
    assert progress.passed_over(92, TIMEOUT_S) is None


@pytest.mark.parametrize("moving", [True, False])
def test_another_model_has_a_queue_of_its_own(moving):
    reading = [request(3, 4, "other")] * moving
    progress = measured().batch(102, waiting=[request(1, 5, "other")], reading=reading, ended=[served(2, 100)])
    assert (progress.passed_over(102, TIMEOUT_S) is None) == moving
