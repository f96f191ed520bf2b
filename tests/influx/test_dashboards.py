"""Every query of the dashboards, on a real influxd that a run against a real llama-server streamed to.

The expected values come from summary.json and the CSV files. A misspelt field gives no error, only no values.
"""

import statistics
from collections import defaultdict

import pytest
from pytest import approx

from influx.grafana import RUN_DASHBOARDS, alerting, filled, panels_of, shown
from influx.influxd import PASSWORD, publish, view_of
from support.components import llama_server
from support.runs import rows, run

pytestmark = [pytest.mark.real, pytest.mark.heavy, pytest.mark.xdist_group("influx-dashboards")]

SCENARIO = {
    "name": "dashboards",
    "server": {"parallel": 4, "ctx_size": 32768, "args": ["--threads", 1]},
    "workload": {"prompt_tokens": 16, "output_tokens": 40},
    "clients": {
        "chat": {"kind": "fast"},
        "phone": {"kind": "lazy", "tokens_per_s": 20},
        # While another client streams, this build does not notice that a buffered request's client has left.
        "backend": {
            "kind": "buffered",
            "timeouts": {"total": "500ms"},
            "think_time": "4s",
            "workload": {"output_tokens": 7000},
        },
    },
    "warmup": "500ms",
    "duration": "7s",
    "drain": "500ms",
    "grace": "1s",
    "sweep": {"clients.backend.stream": [False, True]},
}
PANELS = panels_of(*RUN_DASHBOARDS)
RANKS = {"unknown": 0, "clean": 1, "leak": 2}
# panel -> column -> its path in summary.json
OF_CELLS = {
    "Verdict": {"verdict": "rank"},
    "Verdict by cell and run": {"verdict": "rank"},
    "Leaked share": {"at least": "leaked_share:0", "estimate": "leaked_share", "at most": "leaked_share:1"},
    "Throughput": {"tokens_per_s": "tokens_per_s"},
    "Goodput": {"goodput_tokens_per_s": "goodput_tokens_per_s"},
    "Leaked slot time": {"leaked_share": "leaked_share"},
    "TTFT p95": {"ttft.p95": "ttft.p95"},
    "Error share": {"error_share": "error_share"},
    "Mean queue depth": {"queue.mean": "queue.mean"},
    "Cells": {
        "verdict": "verdict",
        "valid": "valid",
        "requests": "requests",
        "tokens/s": "tokens_per_s",
        "tokens/s from": "tokens_per_s:0",
        "tokens/s to": "tokens_per_s:1",
        "leaked": "leaked_share",
        "TTFT p50": "ttft.p50",
        "TTFT p95": "ttft.p95",
        "TTFT samples": "ttft.n",
        "errors": "error_share",
    },
    "Slot time by state": {
        state: f"states.{state}"
        for state in ("serving", "blocked", "orphaned", "pinned", "stuck", "foreign", "idle", "unobserved")
    },
}
OF_CLIENTS = {
    "Verdict by client": {"verdict": "rank", "reason": "reason"},
    "Leaked share by client": {"leaked": "leaked_share"},
    "Leaked share over time": {"leaked": "leaked_share"},
    "Tokens for nobody": {"tokens": "tokens_for_nobody"},
    "Release lag": {"freed within": "release_lag.max"},
    "Throughput by client": {"tokens_per_s": "tokens_per_s"},
    "Freezes and the wait for a first token": {
        "longest freeze": "freeze.longest_s",
        "frozen": "freeze.share",
        "queue": "first_token_wait.queue_s",
        "other prefills": "first_token_wait.others_prefill_s",
        "own prefill": "first_token_wait.own_prefill_s",
    },
    "Abandonment": {
        "requests": "requests",
        "abandoned": "outcomes.abandoned",
        "timed out": "outcomes.timed_out",
        "left while waiting": "abandonment.left_share",
        "half left by": "abandonment.half_left_s",
        "tokens unread": "cost.unread_share",
    },
    "Clients": {
        "verdict": "verdict",
        "kind": "kind",
        "paced": "paced",
        "requests": "requests",
        "tokens/s": "tokens_per_s",
        "leaked": "leaked_share",
        "freed within p50": "release_lag.p50",
        "TTFT p95": "ttft.p95",
        "total p95": "total.p95",
    },
}
OF_UNPACED = {
    "Wait for the first text": {"first_shown.p50": "first_shown.p50"},
    "Total time": {"total.p50": "total.p50"},
    "Latency by client": {
        "TTFT p50": "ttft.p50",
        "TTFT p95": "ttft.p95",
        "TTFT samples": "ttft.n",
        "per token p50": "tpot.p50",
        "gap p99": "gap.p99",
        "gap max": "gap.max",
        "stalls": "stalls",
        "total p50": "total.p50",
        "errors": "error_share",
    },
}
# panel -> (the file, the tag, column -> (how it is boiled down, the file's column))
OF_ROWS = {
    "Time to first token": ("unpaced", "client", {"median": (statistics.median, "ttft_s"), "max": (max, "ttft_s")}),
    "Longest chunk gap": ("unpaced", "client", {"gap": (max, "gap_max_s")}),
    "Outcomes": ("measured", "outcome", {"requests": (len, "seed")}),
    "Held bytes": ("measured", "client", {"held": (max, "held_peak_bytes")}),
    "Unread bytes": ("measured", "client", {"unread": (max, "unread_peak_bytes")}),
    "Queue depth": ("polls", None, {"queued": (max, "queued"), "running": (max, "running")}),
    "Server memory": ("polls", None, {"resident": (max, "server_rss_bytes"), "free": (min, "free_bytes")}),
    "Worker CPU": ("health", "worker", {"cpu": (max, "cpu")}),
    "Loop delay": ("health", "worker", {"delay": (max, "loop_delay_max_s")}),
    "Requests in flight": ("health", "worker", {"requests": (max, "in_flight")}),
    "Worker memory": ("health", "worker", {"memory": (max, "rss_bytes")}),
}


@pytest.fixture(scope="module")
def bucket(influx):
    return influx.bucket()


@pytest.fixture(scope="module")
def done(bucket, tmp_path_factory):
    target = ("--model", "tiny", "--llama-server", llama_server(9222))
    return run(tmp_path_factory.mktemp("run"), SCENARIO, *target, "--influx", bucket.influx.url, env=bucket.env)


@pytest.fixture(scope="module")
def view(done):
    return view_of(done.stderr)


def figure(cell, client, path):
    node = cell["clients"][client] if client else cell
    if path == "rank":
        return RANKS[node["verdict"]]
    if ":" in path:
        name, side = path.split(":")
        return cell["bounds"].get(name, [None, None])[int(side)]
    for name in path.split("."):
        node = node and node[name]
    return node


def values(found, tag, columns):
    return {(row.get(tag), name): row[name] for row in found for name in columns if row[name] is not None}


def test_every_panel_is_checked_here():
    others = ("Slots", "Source", "Attempts", "Stalled by", "Freezes")  # the last two in test_freeze_panels.py
    assert {*OF_CELLS, *OF_CLIENTS, *OF_UNPACED, *OF_ROWS, *others} == set(PANELS)


@pytest.mark.parametrize("title", [*OF_CELLS, *OF_CLIENTS, *OF_UNPACED])
def test_panel_agrees_with_the_summary(title, bucket, done, view):
    columns = (OF_CELLS | OF_CLIENTS | OF_UNPACED)[title]
    clients = [None] if title in OF_CELLS else ["chat", "backend"] if title in OF_UNPACED else SCENARIO["clients"]
    for cell in done.cells:
        found = shown(bucket, title, view | {"var-cell": [str(cell["cell"])]})
        expected = {(client, name): figure(cell, client, path) for client in clients for name, path in columns.items()}
        expected = {key: value for key, value in expected.items() if value is not None}
        assert values(found, "client", columns) == approx(expected, abs=1e-5)
        assert all(set(row) - set(columns) <= {"time", "run", "cell", "settings", "client", "mode"} for row in found)


@pytest.mark.parametrize("title", OF_ROWS)
def test_graph_agrees_with_the_records(title, bucket, done, view):
    source, tag, columns = OF_ROWS[title]
    counted = {(cell["cell"], attempt) for cell in done.cells for attempt in cell["attempts"]}
    polls = [row for row in rows(done.path / "polls.csv") if (row["cell"], row["attempt"]) in counted]
    records = {
        "measured": done.requests(phase="measure"),
        "unpaced": done.requests(phase="measure", paced=False),
        "polls": [row for row in polls if int(view["from"][0]) <= row["answered_at"] * 1000 <= int(view["to"][0])],
        "health": rows(done.path / "health.csv"),
    }[source]
    samples = defaultdict(list)
    for row in records:
        for name, (_, column) in columns.items():
            if row[column] is not None:
                samples[row.get(tag), name].append(row[column])
    expected = {key: columns[key[1]][0](found) for key, found in samples.items()}
    assert expected
    assert values(shown(bucket, title, view), tag, columns) == approx(expected)
    assert len(shown(bucket, title, view, "1s")) > 14


def test_the_leak_shows_in_the_verdict_the_timeline_and_the_alert(bucket, done, view):
    leaking, cured = done.cells
    assert leaking["verdict"] == "leak" != cured["verdict"]
    timeline = [row for row in shown(bucket, "Slots", view | {"var-cell": ["1"]}, "1s") if row["state"]]
    assert {row["slot"] for row in timeline} == {"00", "01", "02", "03"}
    assert len(timeline) == 4 * 8  # 7 s touch 8 whole seconds
    leaked_s = sum(row["state"] == "leaked: backend" for row in timeline)
    assert leaked_s and leaked_s == approx(leaking["leaked_s"], abs=1.5 * leaking["hang_ups"])
    assert alerting(bucket, view) == approx({"1": leaking["leaked_share"]}, abs=1e-5)
    assert [row["source"] for row in shown(bucket, "Source", view)] == [0]


def test_variables_list_the_run_and_narrow_a_panel(bucket, view):
    for dashboard in RUN_DASHBOARDS:
        choices = {
            variable["name"]: {row["value"] for row in bucket.rows(filled(variable["query"]["query"], view))}
            for variable in dashboard["templating"]["list"]
        }
        assert choices == {"run": set(view["var-run"]), "cell": {"1", "2"}, "client": set(SCENARIO["clients"])}
    narrowed = shown(bucket, "Tokens for nobody", view | {"var-client": ["chat", "phone"], "var-cell": ["2"]})
    assert [(row["cell"], row["client"]) for row in narrowed] == [("2", "chat"), ("2", "phone")]
    assert not any(shown(bucket, title, view | {"var-run": ["another"]}) for title in PANELS)


def test_annotations_and_the_attempts_table_mark_each_attempt(bucket, done, view):
    spans = [(int(each["started_at"] * 1000), int(each["stopped_at"] * 1000)) for each in done.attempts]
    for dashboard in RUN_DASHBOARDS:
        (target,) = (annotation["target"] for annotation in dashboard["annotations"]["list"])
        found = bucket.rows(filled(target["query"], view), epoch="ms")
        title, text, end = (target[f"{name}Column"].removeprefix("attempt.") for name in ("title", "text", "timeEnd"))
        assert [(row["time"], row[end]) for row in found] == spans
        assert (found[-1][title], found[-1][text]) == ("valid", "cell 2 (backend.stream: true), repeat 1: valid")
    table = sorted(shown(bucket, "Attempts", view), key=lambda row: row["time"])
    assert [row["status"] == "valid" for row in table] == [not each["problems"] for each in done.attempts]
    assert all(row["from"] < start < end < row["to"] for row, (start, end) in zip(table, spans, strict=True))


def test_streaming_and_publishing_give_the_same_points(influx, bucket, done, view):
    assert "lacks" not in done.stderr
    published = influx.bucket()
    assert view_of(publish(done.path, published)) == view
    assert bucket.dump() == published.dump()


def test_the_token_is_shown_and_kept_nowhere(done):
    kept = [path.read_bytes() for path in done.path.rglob("*") if path.is_file()]
    assert not any(PASSWORD.encode() in text for text in (*kept, done.stdout.encode(), done.stderr.encode()))
