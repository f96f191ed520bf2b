"""`slothound ui` over two workers: start, resize, stop and start again, through the routes that the page uses."""

from collections import Counter
from types import SimpleNamespace

import psutil
import pytest

from support.runs import json_lines, rows, scenario_file

pytestmark = pytest.mark.xdist_group("ui-starts")

SCENARIO = {
    "name": "shop",
    "server": {"parallel": 16},
    "simulator": {"tokens_per_s": 200, "slowdown": 0, "stall_every": 30, "stall": "400ms"},
    "stall": "300ms",
    "workload": {"prompt_tokens": 40, "output_tokens": 20},
    "clients": {
        "chat": {"kind": "fast", "weight": 100, "think_time": "200ms", "workload": {"output_tokens": 40}},
        "hasty": {
            "kind": "abandoning",
            "after_tokens": 2,
            "think_time": "300ms",
            "workload": {"output_tokens": 400},
        },
        "late": {"kind": "buffered", "timeouts": {"total": "50ms"}, "think_time": "500ms", "max_requests": 2},
        "feed": {"kind": "fast", "arrivals": {"pattern": "constant", "stages": [{"rate": 5, "duration": "2s"}]}},
        "job": {"kind": "buffered", "batch": {"items": 5, "fan_out": 2}},
    },
    "duration": "1s",
    "sweep": {"workload.prompt_tokens": [40, 50]},
}


def _table(stats):
    return {(row["name"], row["method"]): row for row in stats["stats"]}


def _users(ui):
    """By client, as the workers report them."""
    count = ui.json("/stats/requests")["user_count"]
    return {name: round(each["ratio"] * count) for name, each in ui.json("/tasks")["total"].items() if each["ratio"]}


def _children(ui, module):
    return [child.pid for child in ui.children(module)]


@pytest.fixture(scope="module")
def session(program, tmp_path_factory):
    folder, found = tmp_path_factory.mktemp("ui"), SimpleNamespace()
    with program(folder, "slothound ui", scenario_file(folder, SCENARIO), "--sim", "--workers", 2, "--out", "o") as ui:
        found.listening = {each.laddr.ip for each in psutil.Process(ui.process.pid).net_connections() if not each.raddr}
        found.simulators = [_children(ui, "slothound.simulator")]
        assert ui.swarm(3, cell=2)["success"]
        ui.until(lambda stats: stats["user_count"] == 3, "/stats/requests")
        found.fewest = _users(ui)
        found.second_start = ui.swarm(3, scenario="shop")
        found.too_few = ui.swarm(2)
        wanted = {("chat", "stall"): 1, ("hasty", "hang-up"): 1, ("late", "failed"): 2, ("job", "total"): 5}
        ui.until(
            lambda stats: all(
                _table(stats).get(row, {}).get("num_requests", 0) >= count
                for row, count in (wanted | {("feed", "total"): 10}).items()
            ),
            "/stats/requests",
        )
        for count in (7, 4):
            assert ui.swarm(count)["success"]
            ui.until(lambda stats, count=count: stats["user_count"] == count, "/stats/requests")
        found.lowered = _users(ui)
        found.first = ui.stop()
        found.stats, found.series = ui.json("/stats/requests"), ui.json("/slothound/live?series")["series"]

        clients = {"chat": ("fast", {"workload.output_tokens": "7"}), "new": ("lazy", {"tokens_per_s": "1k"})}
        assert ui.swarm(2, clients, run_time="2s")["success"]
        found.second = ui.last_run()
        found.second_stats, found.live = ui.json("/stats/requests"), ui.json("/slothound/live")
        found.reports = [ui.ask(f"/slothound/runs/{run['id']}/report.html") for run in found.live["runs"]]
        found.simulators.append(_children(ui, "slothound.simulator"))

        assert ui.swarm(3)["success"]
        ui.until(lambda stats: stats["user_count"] == 3, "/stats/requests")
        psutil.Process(_children(ui, "slothound.locust_bridge.worker")[0]).kill()
        found.invalid = ui.last_run()
        found.invalid_view, found.invalid_state = ui.json("/slothound/live")["runs"][-1], ui.json("/stats/requests")
        found.invalid_live = ui.json("/slothound/live?series")
        found.children = psutil.Process(ui.process.pid).children()
        found.code = ui.interrupt()
    return found


def test_it_listens_on_loopback_alone(session):
    assert session.listening == {"127.0.0.1"}


def test_each_client_gets_a_user_and_scheduled_ones_are_not_counted(session):
    assert session.fewest == {"chat": 1, "hasty": 1, "late": 1}
    assert session.lowered == {"chat": 2, "hasty": 1, "late": 1}
    assert not session.too_few["success"]
    assert "the clients need at least 3" in session.too_few["message"]
    assert [row["users"] for row in rows(session.first.path / "user_counts.csv")] == [3, 7, 4]


def test_a_resize_starts_nothing_again_that_has_finished(session):
    sent = Counter(row["client"] for row in session.first.all_requests)
    assert (sent["late"], sent["job"], sent["feed"]) == (2, 5, 10)
    assert {row["worker"] for row in session.first.requests(client="feed")} == {"w1", "w2"}


def test_a_start_is_one_cell_that_lasts_until_it_is_stopped(session):
    (attempt,) = session.first.attempts
    assert attempt["window_end_at"] == attempt["stopped_at"] > attempt["started_at"] + 1.5
    assert {row["asked_prompt_tokens"] for row in session.first.all_requests} == {50}
    assert session.first.summary["simulated"]
    assert "still on" in session.second_start["message"]


def test_locust_counts_each_request_once_and_no_hang_up_as_a_failure(session):
    requests, table = session.first.all_requests, _table(session.stats)
    outcomes = Counter(row["outcome"] for row in requests)
    assert set(outcomes) - {"cut"} == {"completed", "abandoned", "timed_out"}
    assert table["Aggregated", ""]["num_requests"] == len(requests) - outcomes["cut"]
    assert table["Aggregated", ""]["num_failures"] == outcomes["timed_out"] == 2
    assert table["hasty", "hang-up"]["num_requests"] == outcomes["abandoned"]
    assert [(each["name"], each["error"]) for each in session.stats["errors"]] == [("late", "timed_out: total")]


def test_the_table_and_the_charts_have_ttft_total_time_and_stalls_by_client(session):
    chat, table = session.first.requests(client="chat"), _table(session.stats)
    for row, times in {
        "TTFT": [each["ttft_s"] for each in chat if each["ttft_s"]],
        "total": [each["total_s"] for each in chat if each["outcome"] == "completed"],
        "stall": [each["stalled_s"] for each in chat if each["stalls"]],
    }.items():
        assert table["chat", row]["num_requests"] == len(times)
        assert table["chat", row]["max_response_time"] == pytest.approx(1000 * max(times), abs=1)
    assert sum(count for _, count in session.series["stalls"]["chat"]) == sum(each["stalls"] for each in chat)
    assert session.series["ttft"].keys() == {"chat", "hasty", "feed"}
    assert session.series["total"].keys() == {"chat", "feed", "job"}


def test_the_next_start_has_its_own_mix_and_folder_on_the_same_server(session):
    asked = {(row["client"], row["kind"], row["asked_tokens"]) for row in session.second.all_requests}
    assert asked == {("chat", "fast", 7), ("new", "lazy", 20)}
    assert {name for name, _ in _table(session.second_stats)} <= {"chat", "new", "Aggregated"}
    assert session.first.path.parent == session.second.path.parent != session.second.path != session.first.path
    assert session.simulators[0] == session.simulators[1] != []
    served = {line["seed"] for line in json_lines(session.second.path / "truth.jsonl")}
    assert served >= {row["seed"] for row in session.second.requests(outcome="completed")}
    assert not served & {row["seed"] for row in session.first.requests(outcome="completed")}


def test_each_run_links_to_its_own_report(session):
    for (status, _, text), run in zip(session.reports, (session.first, session.second), strict=True):
        assert (status, text) == (200, (run.path / "report.html").read_text())


def test_a_lost_worker_ends_the_run_and_the_page_says_so(session):
    assert "worker_lost" in {problem["kind"] for problem in session.invalid.attempts[0]["problems"]}
    assert session.invalid_view["status"] == "invalid"
    assert "exited" in session.invalid_view["problem"]
    assert (session.invalid_state["state"], session.invalid_state["user_count"]) == ("stopped", 0)


def test_an_invalid_run_has_no_verdict_and_no_figure(session):
    view = session.invalid_live["slots_view"]
    assert (view["verdict"], view["figures"], session.invalid_live["series"]) == ("invalid", [], None)
    assert {(client["verdict"], client.get("leaked")) for client in view["clients"]} == {("unknown", None)}
    assert session.invalid_view["leaked"] == "–"


def test_ctrl_c_leaves_nothing_running(session):
    assert session.code == 0
    assert psutil.wait_procs(session.children, timeout=30)[1] == []
