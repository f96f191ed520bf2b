"""The watch's ledger against made-up histories, whose truth is known."""

import random

import pytest
from msgspec.structs import replace

from slothound.records.types import Poll
from support.made_up_server import START, History, User, folded, random_users

LINUX = ("slots", "gauge", "sockets", "times", "cpu")
MACOS = ("slots", "gauge", "sockets", "cpu")
GAUGE = ("gauge", "sockets", "times")
CPU = ("sockets", "times", "cpu")
NO_GAUGE = ("slots", "sockets", "times")
EVIDENCE = [
    LINUX,
    (*LINUX, "log"),
    NO_GAUGE,
    MACOS,
    GAUGE,
    (*GAUGE, "log"),
    CPU,
    ("sockets", "cpu"),
]

CHAT = User(stream=True, work_s=(4, 8), pause_s=(0, 0.001), keep_alive=True, process="chat.py")
IDLE = [User(answers=0, keep_alive=True, pause_s=(2, 4))] * 3


def backend(**changes):
    return User(**{"patience_s": 1, "pause_s": (3, 4), "process": "backend.py"} | changes)


def judged(*users, **settings):
    snapshot = History(list(users), **settings).snapshot()
    return snapshot.verdict, snapshot.reason.code


@pytest.mark.parametrize("shows", EVIDENCE, ids="+".join)
def test_no_history_gets_a_false_verdict_or_a_lower_bound_above_the_truth(shows):
    verdicts = []
    for seed in range(60):
        rng = random.Random(seed)
        history = History(random_users(rng), seed, 60, rng.choice([1, 2, 4, 8]), rng.random() < 0.6, shows)
        snapshot = history.snapshot()
        true_s, (low_s, estimate_s, high_s) = history.leaked_s(snapshot.end_at), snapshot.leaked_s
        verdicts.append(snapshot.verdict)
        assert sum(snapshot.state_s.values()) == pytest.approx(snapshot.slot_s), seed
        assert low_s <= min(true_s, estimate_s), seed
        assert snapshot.verdict != "clean" or true_s < 0.02 * snapshot.slot_s, seed
        assert not {"wedged", "restart"} & snapshot.episode_counts.keys(), seed
        assert true_s <= high_s or snapshot.slots is None, seed
    assert "leak" in verdicts


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("slots", [2, 4])
@pytest.mark.parametrize("log", [(), ("log",)])
@pytest.mark.parametrize("reset", [False, True])
def test_a_leak_beside_a_stream_and_idle_connections_is_sized_and_its_client_named(reset, log, slots, seed):
    history = History([CHAT, backend(reset=reset), *IDLE], seed, slots=slots, shows=(*LINUX, *log))
    snapshot = history.snapshot()
    true_s = history.leaked_s(snapshot.end_at)
    assert (snapshot.verdict, snapshot.reason.client) == ("leak", "127.0.0.1 (backend.py)")
    assert snapshot.leaked_s.low <= true_s <= snapshot.leaked_s.high
    assert snapshot.leaked_s.estimate == pytest.approx(true_s, abs=0.1 * snapshot.slot_s)
    assert snapshot.state_s["orphaned"] == pytest.approx(
        history.leaked_s(snapshot.end_at, 0), abs=0.1 * snapshot.slot_s
    )
    busy_s = snapshot.slot_s - snapshot.state_s["idle"] - snapshot.state_s["unobserved"]
    assert busy_s == pytest.approx(history.busy_s(snapshot.end_at), abs=0.05 * snapshot.slot_s)
    leaks = [each for each in snapshot.episodes if each.kind == "leak"]
    assert max(leaks, key=lambda each: each.cost_s.estimate).client == "127.0.0.1 (backend.py)"


@pytest.mark.parametrize("shows", EVIDENCE, ids="+".join)
def test_every_kind_of_evidence_proves_a_leak_that_closes_with_a_fin(shows):
    assert judged(User(stream=True, pause_s=(0, 0.001)), backend(), shows=shows)[0] == "leak"


@pytest.mark.parametrize("shows", [LINUX, (*LINUX, "log"), GAUGE], ids="+".join)
@pytest.mark.parametrize("seed", range(3))
def test_healthy_traffic_is_clean(shows, seed):
    patient = User(work_s=(0.5, 6), keep_alive=True, pause_s=(0, 3))
    impatient = [User(stream=True, patience_s=2, reset=reset) for reset in (False, True)]
    snapshot = History([CHAT, patient, *impatient, *IDLE], seed, 300, shows=shows).snapshot()
    assert (snapshot.verdict, snapshot.reason.code, snapshot.episodes) == ("clean", "all_connected", [])


def test_a_server_that_cancels_within_the_grace_period_is_clean():
    assert judged(CHAT, backend(), leaks=False) == ("clean", "all_connected")


@pytest.mark.parametrize(
    ("users", "settings", "code"),
    [
        ([CHAT, backend()], {"shows": ("slots", "gauge")}, "no_sockets"),
        ([CHAT, backend(reset=True)], {"direct": False}, "forwarded"),
        ([User(proxy=True, process="litellm")], {}, "proxy"),
        ([CHAT, User(half_close=True, address="192.0.2.7")], {}, "half_closed"),
        ([User(answers=3)], {}, "unmatched"),
        ([CHAT, backend(reset=True)], {"shows": GAUGE}, "unmatched"),
        ([User(stream=True, work_s=(200, 200)), backend(reset=True)], {"shows": CPU}, "hidden"),
        ([User(keep_alive=True), *IDLE], {"shows": MACOS}, "hidden"),
        ([CHAT, backend()], {"shows": ("sockets", "times")}, "no_occupancy"),
    ],
)
def test_what_cannot_be_known_is_unknown(users, settings, code):
    assert judged(*users, **settings) == ("unknown", code)


def test_a_local_client_that_only_stops_sending_is_connected():
    assert judged(CHAT, User(half_close=True)) == ("clean", "all_connected")


@pytest.mark.parametrize("shows", [LINUX, MACOS, GAUGE, CPU], ids="+".join)
def test_a_hang_up_in_the_queue_is_no_leak(shows):
    first, second = User(stream=True, work_s=(20, 20), pause_s=(0, 0.001)), User(stream=True, patience_s=3, from_s=2)
    snapshot = History([first, second], slots=1, shows=shows).snapshot()
    assert snapshot.verdict != "leak"
    assert snapshot.leaked_s.estimate < 0.1 * snapshot.slot_s


@pytest.mark.parametrize("shows", [LINUX, GAUGE], ids="+".join)
def test_a_socket_that_the_server_forgot_to_close_is_no_leak(shows):
    assert judged(CHAT, backend(), leaks=False, keeps_sockets=True, shows=shows)[0] != "leak"


def once(work_s, from_s, **changes):
    return User(work_s=(work_s, work_s), from_s=from_s, times=1, **changes)


QUEUED = {"stream": True, "patience_s": 2.5}
SHORT_RESETS = User(work_s=(1.5, 1.5), patience_s=1, pause_s=(0, 0.001), reset=True, times=30)
ASKS_AGAIN = User(stream=True, work_s=(3, 3), patience_s=6, pause_s=(2, 2), keep_alive=True, times=2)
BEHIND_OTHERS = {
    "two-slots": (NO_GAUGE, 2, [once(20, 2, answers=2), once(5, 2.3, **QUEUED)]),
    "two-slots-later": (CPU, 2, [once(9, 0), once(6, 2, stream=True), once(20, 12, answers=2), once(5, 14, **QUEUED)]),
    "one-of-two-slots-ends": (CPU, 2, [once(10, 0), once(20, 1, stream=True, answers=2), once(5, 12, **QUEUED)]),
    "resets": (CPU, 1, [SHORT_RESETS, once(5, 20, **QUEUED)]),
    "reused-connection": (MACOS, 1, [ASKS_AGAIN, once(30, 2), once(5, 8)]),
}


@pytest.mark.parametrize(("shows", "slots", "users"), BEHIND_OTHERS.values(), ids=BEHIND_OTHERS)
def test_a_queued_hang_up_is_no_leak_where_the_connections_do_not_show_what_is_ahead(shows, slots, users):
    for seed in range(8):
        history = History(users, seed, 50, slots, shows=shows)
        snapshot = history.snapshot()
        assert history.leaked_s(snapshot.end_at) == 0, seed
        assert snapshot.verdict != "leak", seed


@pytest.mark.parametrize("shows", [GAUGE, ("gauge", "sockets")], ids="+".join)
@pytest.mark.parametrize("others", [[], [User(work_s=(0.4, 0.6), keep_alive=True)]], ids=["alone", "quick-answers"])
def test_with_only_a_gauge_brief_leaks_after_resets_are_not_clean(shows, others):
    for seed in range(8):
        history = History([backend(work_s=(5, 5), reset=True, pause_s=(9, 9)), *others], seed, 50, 8, shows=shows)
        snapshot = history.snapshot()
        assert history.leaked_s(snapshot.end_at) > 8, seed
        assert snapshot.verdict == "unknown", seed


@pytest.mark.parametrize(("shows", "slots", "other"), [(NO_GAUGE, 1, once(2, 0.3)), (MACOS, 4, IDLE[0])])
def test_the_upper_bound_covers_a_reset_that_a_queued_or_idle_connection_hides(shows, slots, other):
    for seed in range(8):
        history = History([once(30, 0, patience_s=0.2, reset=True), other], seed, 30, slots, shows=shows)
        snapshot = history.snapshot()
        assert 20 < history.leaked_s(snapshot.end_at) <= snapshot.leaked_s.high, seed


def test_a_request_that_comes_between_a_poll_and_its_sockets_is_not_taken_for_a_queued_one():
    """The queue is full of hang-ups that each run for less than the grace period."""
    users = [User(work_s=(1.9, 1.9), patience_s=0.1, pause_s=(0, 0.001))]
    for seed in range(4):
        assert judged(*users, seed=seed, seconds=25, slots=1, shows=GAUGE)[0] != "leak", seed


def test_a_poll_whose_gauge_disagrees_with_the_log_does_not_part_a_task_from_its_connection():
    history = History([User(work_s=(20, 20), pause_s=(0, 0.001), keep_alive=True)], seconds=40, shows=(*GAUGE, "log"))
    rows = list(history.rows())
    late = next(row for row in rows if isinstance(row, Poll) and row.sent_at > START + 25)
    rows = [replace(row, running=2) if row is late else row for row in rows]
    assert folded(history.facts, rows).verdict != "leak"


def test_with_only_sockets_and_cpu_a_hang_up_that_ends_beside_a_stream_shows_room_for_the_next():
    users = [User(stream=True, work_s=(999, 999)), backend(work_s=(15, 15), pause_s=(20, 20), from_s=2)]
    assert judged(*users, shows=CPU, seconds=22) == ("unknown", "maybe_queued")
    assert judged(*users, shows=CPU, seconds=35) == ("leak", "closed_socket")


def test_with_only_sockets_and_cpu_answers_that_may_have_been_resets_only_delay_the_proof():
    users = [User(work_s=(3, 3), pause_s=(0, 0.001)), once(60, 10, patience_s=1)]
    assert judged(*users, shows=CPU, seconds=40) == ("leak", "closed_socket")


def test_with_only_sockets_a_cpu_that_rests_between_requests_is_clean():
    assert judged(User(work_s=(2, 4), pause_s=(6, 9)), shows=CPU) == ("clean", "all_connected")


def test_an_idle_server_is_clean_without_sockets():
    assert judged(shows=("slots",)) == ("clean", "idle")


def test_two_clients_that_leak_get_an_episode_each():
    users = [CHAT, backend(patience_s=2.5), backend(patience_s=2.5, address="192.0.2.7", process=None)]
    snapshot = History(users, slots=8).snapshot()
    assert sorted(each.client for each in snapshot.episodes) == ["127.0.0.1 (backend.py)", "192.0.2.7"]
    assert snapshot.clients["127.0.0.1 (chat.py)"].leaked_s.estimate == 0


def test_the_number_of_names_is_bounded_and_a_late_leaker_keeps_its_own():
    visitors = [User(work_s=(2, 2), address=f"192.0.2.{number}", times=1, from_s=number) for number in range(60)]
    snapshot = History([*visitors, backend(from_s=70)], slots=8).snapshot()
    assert len(snapshot.clients) <= 20
    assert snapshot.clients["others"].requests > 40
    assert snapshot.reason.client == "127.0.0.1 (backend.py)"


@pytest.mark.parametrize("shows", [LINUX, NO_GAUGE], ids="+".join)
def test_more_clients_than_slots_are_queueing_and_saturation(shows):
    """Five ask all the time, so three always wait."""
    snapshot = History([User(work_s=(3, 5), pause_s=(0, 0.001))] * 5, slots=2, shows=shows).snapshot()
    queueing, saturation = sorted(snapshot.episodes, key=lambda each: each.kind)
    assert (queueing.kind, queueing.requests, saturation.kind, saturation.ongoing) == (
        "queueing",
        3,
        "saturation",
        True,
    )
    assert queueing.client == saturation.client == "127.0.0.1"
    assert queueing.cost_s.estimate == pytest.approx(3 * 118, rel=0.05) == snapshot.waited_s
    assert saturation.cost_s.estimate == pytest.approx(2 * 118, rel=0.05)


def test_one_client_on_one_slot_is_no_saturation():
    snapshot = History([CHAT], slots=1).snapshot()
    assert (snapshot.episodes, snapshot.full_s) == ([], pytest.approx(118, rel=0.05))


def test_a_leak_that_either_of_two_clients_may_have_caused_is_blamed_on_neither():
    """Both hang up with a reset, so a request that no reading showed may be either's."""
    users = [backend(reset=True, patience_s=0.6, pause_s=(9, 9), process=name) for name in ("one.py", "other.py")]
    history = History(users, slots=8, seconds=300)
    snapshot = history.snapshot()
    named_s = sum(each.leaked_s.estimate for each in snapshot.clients.values())
    assert 0 < named_s < 0.7 * snapshot.leaked_s.estimate
    assert None in {each.client for each in snapshot.episodes}


def test_a_full_server_with_no_gauge_is_not_clean_while_a_queued_client_may_stand_in_for_a_reset():
    rng = random.Random(20880)
    history = History(random_users(rng), 20880, 60, rng.choice([1, 2, 4, 8]), rng.random() < 0.6, NO_GAUGE)
    snapshot = history.snapshot()
    assert history.leaked_s(snapshot.end_at) > 0.4 * snapshot.slot_s
    assert (snapshot.verdict, snapshot.reason.code) == ("unknown", "hidden")


def test_a_leaks_episodes_and_its_period_count_the_same_tokens():
    snapshot = History([CHAT, backend()]).snapshot()
    assert snapshot.tokens_for_nobody == sum(each.tokens for each in snapshot.episodes if each.kind == "leak") > 0
