"""Gaps, periods, restarts and wedges, from rows that are written out."""

import math
import pickle

import pytest
from msgspec.structs import replace

from slothound.ledger.watched.fold import WatchLedger
from slothound.records.types import Poll, ServerFacts, SlotSample
from slothound.records.watched import ClientSocket, LoggedEvent, ServerStatus, SocketSample, WatchGap, time_of
from support.made_up_server import START, History, User, folded

SERVER = ServerFacts("http://made.up", slots=2, slot_context=4096)
LEAKING = [User(stream=True, keep_alive=True), User(patience_s=1, pause_s=(3, 4))]


def poll(at_s, task=None, decoded=0, *, busy=True, took_s=0.01):
    """Of the first slot. The second was never used."""
    times = START + at_s, START + at_s + took_s
    first = SlotSample(1, 1, *times, 0, busy and task is not None, None, task, None if task is None else decoded)
    return [first, SlotSample(1, 1, *times, 1, False), Poll(1, 1, *times)]


def polls(from_s, to_s, task=None, decoded=lambda at_s: 0, **state):
    return [row for at_s in range(from_s, to_s, 2) for row in poll(at_s, task, decoded(at_s), **state)]


def statuses(from_s, to_s, state="up", **fields):
    return [ServerStatus(1, 1, START + at_s, state, **fields) for at_s in range(from_s, to_s, 2)]


def waiting_client(from_s, to_s, request_bytes, cores):
    for at_s in range(from_s, to_s, 2):
        at, ago_s = START + at_s + 0.02, at_s - from_s + 0.5
        yield ClientSocket(
            1, 1, at, "ESTABLISHED", "127.0.0.1", 5, None, False, None, *[ago_s] * 3, request_bytes, 0, 0
        )
        yield SocketSample(1, 1, at, 1, True, cores * at_s)


def episodes(kind, *rows, server=SERVER):
    return [each for each in folded(server, [row for part in rows for row in part]).episodes if each.kind == kind]


def test_a_gap_is_never_idle():
    gap = WatchGap(1, 1, START + 11, START + 100, "suspended")
    snapshot = folded(SERVER, [*polls(0, 12), gap, *polls(100, 112)])
    assert snapshot.state_s["idle"] == pytest.approx(2 * 20, abs=0.1)
    assert (snapshot.gap_s, snapshot.unobserved_s) == (89, pytest.approx(90, abs=0.1))
    assert (snapshot.verdict, snapshot.reason.code) == ("unknown", "unobserved")
    assert snapshot.leaked_s == (0, 0, pytest.approx(180, abs=0.2))


def test_polls_that_are_missing_for_no_stated_reason_are_not_idle_either():
    assert folded(SERVER, [*polls(0, 12), *polls(100, 112)]).unobserved_s == pytest.approx(90, abs=0.1)


def test_a_sleeping_server_is_idle_and_one_that_is_down_is_not():
    snapshot = folded(SERVER, [*polls(0, 10), *statuses(10, 60, "sleeping"), *statuses(60, 70, "down"), *polls(70, 80)])
    assert (snapshot.state_s["idle"], snapshot.down_s) == (pytest.approx(2 * 66, abs=0.1), pytest.approx(12, abs=0.1))


def test_nothing_seen_is_unknown():
    snapshot = WatchLedger(SERVER, START).end_period(START + 1)
    assert (snapshot.verdict, snapshot.state_s["unobserved"]) == ("unknown", 2)


def test_a_prompt_that_ends_while_it_keeps_a_poll_waiting_was_not_idle_time():
    snapshot = folded(SERVER, [*polls(0, 4), *poll(4, task=7, decoded=1, busy=False, took_s=20)])
    assert snapshot.state_s["foreign"] == pytest.approx(21, abs=1)


def test_periods_add_up_to_the_whole_and_an_episode_goes_on_through_them():
    history = History(LEAKING)
    rows = list(history.rows())
    whole, ledger, periods = folded(history.facts, rows), WatchLedger(history.facts, START), []
    for row in rows:
        ledger.add(row)
        if isinstance(row, SocketSample):
            ledger.advance(row.at)
            if row.at > START + 40 * (len(periods) + 1) or row is rows[-1]:
                periods.append(ledger.end_period(row.at))
    assert [each.start_at for each in periods[1:]] == [each.end_at for each in periods[:-1]]
    assert sum(each.leaked_s.estimate for each in periods) == pytest.approx(whole.leaked_s.estimate, abs=0.5)
    leaks = [next(episode for episode in each.episodes if episode.kind == "leak") for each in periods]
    assert len({(each.start_at, each.client, each.ongoing) for each in leaks}) == 1
    assert sum(each.cost_s.low for each in leaks) == pytest.approx(whole.leaked_s.low)
    assert [each.episode_counts.get("leak") for each in periods] == [1, None, None]


def test_it_does_not_matter_how_the_rows_are_handed_over():
    history = History(LEAKING, shows=("slots", "gauge", "sockets", "times", "log"))
    rows, ledger = list(history.rows()), WatchLedger(history.facts, START)
    for row in reversed(rows):
        ledger.add(row)
    for step in range(1200):
        ledger.advance(START + step / 10)
    ledger.advance(math.inf)
    one, other = ledger.snapshot(), folded(history.facts, rows)
    assert (one.leaked_s, one.state_s, one.clients) == (other.leaked_s, other.state_s, other.clients)


def test_a_leak_ends_and_is_handed_over_once():
    history = History([User(patience_s=1, times=1)], seconds=60)
    ledger = WatchLedger(history.facts, START)
    for row in history.rows():
        ledger.add(row)
    ledger.advance(math.inf)
    (leak,), (task,) = ledger.take_ended(), history.tasks
    assert (leak.start_at, leak.end_at) == pytest.approx((task.ask.left + 2, task.end), abs=1.1)
    assert (leak.requests, leak.ongoing, leak.evidence, ledger.take_ended()) == (1, False, ("slots", "sockets"), [])
    assert leak.tokens == pytest.approx((task.end - task.ask.left) * 20, rel=0.35)


def test_memory_stays_flat():
    history, sizes = (
        History([*LEAKING, User(work_s=(2, 3))], seconds=60, shows=("slots", "gauge", "sockets", "times", "log")),
        [],
    )
    rows, ledger = list(history.rows()), WatchLedger(history.facts, START)
    for turn in range(60):
        for row in rows:
            later = {
                name: getattr(row, name) + 61 * turn for name in ("at", "sent_at", "answered_at") if hasattr(row, name)
            }
            later |= {"task": row.task + 10_000 * turn} if getattr(row, "task", None) is not None else {}
            ledger.add(last := replace(row, **later))
        ledger.end_period(time_of(last))
        sizes.append(len(pickle.dumps((ledger._use, ledger._episodes.open, ledger._totals, ledger._pending))))
    assert max(sizes[40:]) <= 1.1 * max(sizes[20:40])


def test_a_cancel_that_the_server_ignores_is_a_leak_with_no_sockets():
    def logged(at_s, kind):
        return LoggedEvent(1, 1, START + at_s, kind, "", 0, 7, 0, 0.1)

    events = [logged(1, "launched"), logged(5, "cancelled"), logged(19, "released")]
    snapshot = folded(SERVER, [*poll(0), *polls(2, 20, 7), *polls(20, 24, 7, busy=False), *events])
    assert (snapshot.verdict, snapshot.reason.code) == ("leak", "cancel_ignored")
    assert snapshot.leaked_s[:2] == pytest.approx((11.8, 12))


@pytest.mark.parametrize(
    "evidence",
    [
        polls(20, 30),  # its slots have forgotten their tasks
        statuses(20, 22, pid=2),
        [LoggedEvent(1, 1, START + 15, "started")],
        [LoggedEvent(1, 1, START + 15, "started"), *statuses(20, 22, pid=2), *polls(22, 30)],
    ],
)
def test_a_restart_is_one_episode_whatever_tells_of_it(evidence):
    before = [*statuses(0, 2, pid=1), *polls(0, 4, 90, busy=False), *polls(4, 10, 99)]
    (restart,) = episodes("restart", before, statuses(10, 20, "down"), evidence)
    assert (restart.start_at, restart.requests) == (pytest.approx(START + 8, abs=0.1), 1)


def test_two_restarts_in_a_row_are_two():
    rows = [*statuses(0, 2, pid=1), *polls(0, 4), *statuses(4, 6, pid=2), *polls(4, 8), *statuses(8, 10, pid=3)]
    assert len(episodes("restart", rows)) == 2


def test_neither_an_outage_of_the_network_nor_a_sleep_is_a_restart():
    before = polls(0, 10, 99, busy=False)
    assert not episodes("restart", before, statuses(10, 20, "down"), polls(20, 30, 99, busy=False))
    assert not episodes("restart", before, statuses(10, 20, "sleeping"), polls(20, 30))


def test_a_count_that_stands_still_is_a_wedge_until_it_moves_again():
    def decoded(at_s):
        return 20 * (min(at_s, 10) + max(0, at_s - 70))

    assert not episodes("wedged", polls(0, 38, 7, decoded))
    assert [each.ongoing for each in episodes("wedged", polls(0, 50, 7, decoded))] == [True]
    snapshot = folded(SERVER, polls(0, 80, 7, decoded))
    (wedge,) = snapshot.episodes
    assert (wedge.start_at - START, wedge.end_at - START) == pytest.approx((10, 70), abs=0.1)
    assert (wedge.ongoing, wedge.cost_s.estimate) == (False, pytest.approx(120))
    assert snapshot.state_s["stuck"] > 25


def test_a_request_that_never_begins_on_an_idle_cpu_is_a_wedge():
    assert episodes("wedged", polls(0, 40, 7), waiting_client(0, 40, 50_000, cores=0))
    assert not episodes("wedged", polls(0, 200, 7), waiting_client(0, 200, 50_000, cores=1))


@pytest.mark.parametrize(
    ("request_bytes", "cores", "seconds", "healthy", "wedged"),
    [
        (200, 0, 50, True, True),
        (200, 0, 50, False, False),
        (20_000, 0, 300, True, False),  # a GPU may be at work
        (20_000, 0, 500, True, True),
        (20_000, 1, 1000, True, False),
    ],
)
def test_an_unanswered_poll_is_a_wedge_only_once_no_prefill_explains_it(request_bytes, cores, seconds, healthy, wedged):
    rows = polls(0, 4), statuses(4, seconds, healthy=healthy), waiting_client(4, seconds, request_bytes, cores)
    assert bool(episodes("wedged", *rows)) == wedged


def test_polls_that_are_refused_are_no_wedge():
    refused = [Poll(1, 1, START + at_s, START + at_s + 0.01, "HTTP 401") for at_s in range(4, 900, 2)]
    assert not episodes("wedged", polls(0, 4), refused, statuses(4, 900, healthy=True))


@pytest.mark.parametrize(("cores", "wedged"), [(0, True), (1, False)])
def test_without_slots_only_a_cpu_that_stopped_shows_a_wedge(cores, wedged):
    rows = [
        replace(row, cpu_s=min(row.at - START, 6) + cores * (row.at - START)) if isinstance(row, SocketSample) else row
        for row in waiting_client(0, 90, 200, 0)
    ]
    server = ServerFacts("http://made.up", slots_off="off")
    assert bool(episodes("wedged", rows, statuses(0, 90, healthy=True), server=server)) == wedged


def test_a_server_that_is_not_polled_so_that_it_may_sleep_is_unobserved_and_not_wedged():
    snapshot = folded(SERVER, [*polls(0, 4), *statuses(4, 3600), *statuses(3600, 3620, healthy=True), *poll(3620)])
    assert (snapshot.episodes, snapshot.unobserved_s) == ([], pytest.approx(3618, abs=0.1))


def test_a_late_poll_still_accounts_for_the_request_that_both_polls_show():
    snapshot = folded(SERVER, [*polls(0, 4, 7, lambda at_s: at_s), *poll(22, 7, 22)])
    assert (snapshot.state_s["foreign"], snapshot.state_s["unobserved"]) == pytest.approx((22, 20), abs=0.1)


def test_a_hang_up_in_a_prefill_that_blocks_the_poll_is_not_clean():
    def rows(state):
        for row in waiting_client(4, 14, 9000, cores=1):
            yield replace(row, state=state, client_open=False) if isinstance(row, ClientSocket) else row
        yield from poll(4, task=7, decoded=1, busy=False, took_s=10)
        for at_s in (0, 2, *range(14, 200, 2)):
            yield from poll(at_s, None if at_s < 4 else 7, 1, busy=False) if at_s != 14 else ()
            yield SocketSample(1, 1, START + at_s + 0.02, 0)

    assert [folded(SERVER, rows(state)).verdict for state in ("ESTABLISHED", "CLOSE_WAIT")] == ["clean", "unknown"]


def test_requests_that_came_and_went_between_polls_are_counted():
    snapshot = folded(SERVER, [row for task in range(5) for row in poll(2 * task, task, busy=False)])
    assert (snapshot.requests, snapshot.verdict, snapshot.reason.code) == (4, "clean", "all_connected")


def test_a_server_that_answers_nothing_is_down_and_none_of_that_time_is_observed():
    def decoded(at_s):
        return 20 * at_s

    rows = [
        *polls(0, 10, 7, decoded),
        *statuses(22, 66, healthy=False),
        *poll(10, 7, 200, took_s=56),
        *poll(68, 7, 240),
    ]
    snapshot = folded(SERVER, rows)
    assert (snapshot.down_s, snapshot.unobserved_s) == pytest.approx((58, 58), abs=0.1)


def test_a_server_that_is_wedged_before_its_first_poll():
    no_clients = [SocketSample(1, 1, START + at_s, 0, True, 0) for at_s in range(0, 40, 2)]
    assert episodes("wedged", statuses(0, 40, healthy=True), no_clients)
    assert not episodes("wedged", statuses(0, 400, healthy=True))  # with no sockets, it may have any prompt


def test_a_server_that_comes_back_as_another_has_restarted():
    ledger = WatchLedger(SERVER, START)
    for row in (*polls(0, 10), *statuses(10, 20, "down")):
        ledger.add(row)
    ledger.server_replaced(START + 20)
    (restart,) = ledger.end_period(START + 20).episodes
    assert (restart.kind, restart.ongoing, restart.cost_s.estimate) == ("restart", False, pytest.approx(24, abs=0.1))


def test_a_short_period_that_is_half_unobserved_is_not_clean():
    ledger = WatchLedger(SERVER, START)
    for row in polls(0, 6):
        ledger.add(row)
    assert ledger.end_period(START + 7.7).verdict == "unknown"


def test_the_last_moment_of_a_proven_leak_is_a_leak_in_the_next_period_too():
    history = History([User(patience_s=1, times=1)], seconds=30)
    rows, ledger = list(history.rows()), WatchLedger(history.facts, START)
    for row in rows:
        ledger.add(row)
    first = ledger.end_period(max(row.at for row in rows if isinstance(row, ClientSocket)))
    second = ledger.end_period(START + 30)
    assert (first.verdict, second.verdict, second.leaked_s.low) == ("leak", "leak", 0)
