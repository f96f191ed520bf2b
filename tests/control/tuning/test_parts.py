"""The scenario's meaning, the aims, the lengths of measurements and the early stop."""

import math

import pytest

from slothound.analysis.tuning.aims import Aims
from slothound.analysis.tuning.causes import causes_of
from slothound.analysis.tuning.model import Candidate
from slothound.control.tuning.baseline import baseline_of, tuning_cell
from slothound.control.tuning.early_stop import Hopeless, RequestsSoFar
from slothound.control.tuning.lengths import Lengths, WorkloadPace
from slothound.control.tuning.moves import moves, next_load
from slothound.errors import BadInput
from slothound.scenario.loading.sweep import Sweep
from slothound.scenario.model import Search
from slothound.servers.tuning.settings import TunableSetting
from support.synthetic_records import CHAT, T0, SyntheticAttempt


def planned(set_keys=(), **keys):
    return baseline_of(Sweep.from_document(CHAT | keys), set_keys, 900, trade_quality=False)


def test_flags_are_pinned_and_a_files_slots_are_only_the_baseline():
    server = {"parallel": 8, "ctx_size": 8192, "flags": {"threads": 2, "mlock": None}}
    assert planned(server=server)[1].given == {"server.flags.threads": [2]}
    assert planned(["server.parallel"], server=server)[1].given == {"server.flags.threads": [2], "server.parallel": [8]}
    assert planned(needs={"slots": 8})[1].given == {"server.parallel": [8]}


def test_a_sweep_gives_values_for_launch_keys_and_its_last_workload():
    sweep = {"server.flags.b": [64, 256], "server.flags.t": [3], "server.binary": ["old", "new"], "users": [1, 8]}
    baseline, plan = planned(sweep=sweep)
    assert (baseline.base.server.flags, baseline.base.server.binary, baseline.base.users) == ({"t": 3}, "old", 8)
    assert (plan.load, list(plan.given)) == ({"users": 8}, ["server.flags.t", "server.flags.b", "server.binary"])
    cell = tuning_cell(baseline, 5, "search", {"server.binary": "new"}, {"duration": 4})
    assert (cell.number, cell.settings) == (5, {"stage": "search", "server.binary": "new"})
    assert (cell.scenario.server.binary, cell.scenario.users, cell.scenario.duration) == ("new", 8, 4)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"server": {"url": "localhost:1"}}, "already running"),
        ({"search": {"key": "server.parallel"}, "gates": ["ttft.p50 < 1s"]}, "tune needs a load"),
    ],
)
def test_what_cannot_be_tuned_is_refused(keys, message):
    with pytest.raises(BadInput, match=message):
        planned(**keys)


def measured(gates, failures=0, **request):
    """100 requests."""
    attempt = SyntheticAttempt(CHAT | {"gates": gates, "duration": 50}).user(every=0.5, **request)
    for _ in range(failures):
        attempt.request(at=1, ttft=None, total=0.01, outcome="server_error")
    return Aims.of(attempt.scenario), attempt.gaps("chat", {0.02: 1000, 0.5: 1}).cell()


@pytest.mark.parametrize(
    ("gate", "failures", "room"),
    [
        ("ttft.p50 < 1s", 0, 0.8),
        ("gap.max < 250ms", 0, -1),
        ("good_share > 60%", 25, 0.5),  # 20% are not good, and 40% may be
        ("requests >= 50", 0, 0.5),
        ("outcomes.server_error == 0", 0, 1),
        ("ttft.p95 < 1s", 25, -1),  # the served requests are quick, and the gate fails
    ],
)
def test_room_is_the_unused_share_of_the_tightest_limit(gate, failures, room):
    aims, cell = measured([gate], failures)
    assert aims.room(cell) == pytest.approx(room)


def test_a_breach_that_no_flag_cures_does_not_hide_a_gain_on_another_gate():
    gates = ["gap.max < 10ms", "ttft.p50 < 0.1ms"]
    slow, quick = (Aims.cost(*measured(gates, ttft=ttft)) for ttft in (0.8, 0.2))
    assert slow - quick == pytest.approx(math.log(4))


def test_failing_requests_is_no_way_to_be_quick():
    assert Aims.cost(*measured(["ttft.p50 < 1s"], 30, ttft=0.15)) > Aims.cost(*measured(["ttft.p50 < 1s"], ttft=0.2))


def test_targets_stand_in_for_gates():
    aims = Aims.of(SyntheticAttempt(CHAT | {"targets": {"ttft": "500ms", "gap": 2}}).scenario)
    assert (aims.goal, [gate.text for gate in aims.gates]) == ("room", ["ttft.p95 < 0.5s", "gap.max < 2s"])


@pytest.mark.parametrize(
    ("gate", "prefill_s", "cause"),
    [("ttft.p50 < 1s", 0.1, "queue"), ("ttft.p50 < 1s", 1.9, "prefill"), ("tpot.p50 < 1ms", 1, "decode")],
)
def test_the_cause_is_the_longest_part_of_the_tightest_figure(gate, prefill_s, cause):
    aims, cell = measured([gate, "gap.max < 60s"], ttft=2, total=3, server_prefill_s=prefill_s, server_decode_s=1)
    assert causes_of(cell, aims) == [cause]


def hopeless(gate, *requests, in_flight_s=0, silent_s=0):
    aims, leader = measured([gate], ttft=0.5)
    so_far, attempt = RequestsSoFar(lambda: T0 + 20), SyntheticAttempt()
    so_far.requests_ended([attempt.request(at=1, **each) for each in requests])
    so_far.requests_under_way([attempt.request(at=20 - in_flight_s, total=in_flight_s - silent_s, ttft=0)])
    return Hopeless(leader, aims)(so_far)


def test_a_candidate_is_dropped_only_once_it_cannot_lead():
    assert hopeless("gap.max < 1s", {"gap_max_s": 0.9})
    assert not hopeless("gap.max < 1s", {"gap_max_s": 0.55})
    assert hopeless("ttft.p95 < 1s", *[{"ttft": 2}] * 9)
    assert not hopeless("ttft.p95 < 1s", *[{"ttft": 2}] * 5)
    assert not hopeless("ttft.p50 < 1s", *[{"ttft": 2}] * 40)


def test_a_stream_that_stands_still_counts_before_it_ends():
    assert hopeless("gap.max < 1s", in_flight_s=4, silent_s=3)
    assert not hopeless("gap.max < 1s", in_flight_s=4, silent_s=1)


def test_one_ten_times_slower_is_dropped_before_its_first_answer():
    assert hopeless("error_share < 1%", in_flight_s=11)  # the leader's took 2.2 s
    assert not hopeless("error_share < 1%", in_flight_s=5)


def lengths(request_s, client=(), **keys):
    attempt = SyntheticAttempt({"clients": {"chat": {"kind": "fast", **dict(client)}}, "duration": 600, **keys})
    attempt.request(at=0, ttft=request_s / 2, total=request_s)
    return Lengths(attempt.scenario, WorkloadPace.of(attempt.analysis()))


def test_a_measurement_follows_the_servers_pace_and_then_the_budget():
    assert [lengths(request_s).search_window_s(3600, 2) for request_s in (0.01, 2, 20)] == [2, 6, 60]
    assert lengths(20).search_window_s(630, 2) == 40
    assert lengths(20).search_window_s(60, 2) == 25  # or it would show nothing
    assert lengths(2, {"start_after": 20}).search_window_s(3600, 2) > 22


def test_the_rounds_together_give_a_percentile_its_samples():
    assert 3 * lengths(2, gates=["ttft.p95 < 5s"]).confirmation_window_s(6, 600, 2) / 2 >= 72


def test_a_gate_on_a_total_is_judged_over_the_scenarios_own_duration():
    assert 3 * lengths(2, gates=["stalls < 5"]).confirmation_window_s(6, 600, 2) == 600


def test_stages_run_whole_where_the_budget_allows():
    burst = lengths(1, {"arrivals": {"stages": [{"rate": 1, "duration": 10}, {"rate": 9, "duration": 5}]}}, duration=20)
    assert (burst.search_window_s(900, 2), burst.keys(None)) == (None, {})


def candidate(load=None, room=None, settings=(), led=True):
    return Candidate(cell=1, settings=dict(settings), load=load, outcome="measured", room=room, led=led)


def test_every_value_of_the_users_is_tried():
    given = TunableSetting("server.flags.x", None, [None, "a", "b", "c"], given=True)
    tried = [candidate(), candidate(settings={given.key: "a"}, led=False)]
    assert [each.choice[given.key] for each in moves([given], tried, waits_count=False)] == ["b", "c"]


@pytest.mark.parametrize(
    ("history", "load"),
    [
        ([(8, 0.9)], 16),
        ([(8, 0.2)], 11),
        ([(8, -0.5)], None),
        ([(8, -9)], 4),
        ([(8, -9), (4, 0.9)], 9),
        ([(64, 1)], None),
    ],
)
def test_the_load_moves_to_where_the_leader_just_fails(history, load):
    assert next_load(Search(), [candidate(*each) for each in history]) == load
