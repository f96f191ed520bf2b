"""A watch's points and every query of its dashboard, on a real influxd.

The expected values are added up by hand from `six_hours`. A misspelt field gives no error, only no values.
"""

import subprocess
import sys
import time

import msgspec
import pytest
from pytest import approx

from influx.grafana import DASHBOARDS, filled, panels_of, shown
from influx.influxd import publish, view_of
from slothound.errors import BadInput
from slothound.influx.database import Database
from slothound.influx.watch_points import WatchPoints
from slothound.ledger.slot_time import STATES, Bounded
from slothound.ledger.watched.model import WatchReason, WatchSnapshot
from slothound.recording.influx_watch import InfluxWatch
from slothound.recording.watch.observer import LiveWatch
from slothound.records.watch_folder import WatchPeriod
from support.watch_periods import (
    AGENT,
    BACKEND,
    CHAT,
    HOUR_S,
    INFO,
    LLAMA,
    START_AT,
    episode,
    period,
    six_hours,
    write_watch,
)

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("influx-watch")]

REVIEW = DASHBOARDS["watch.json"]
COUNTS = {"wedged": 1, "leak": 3, "freeze": 1, "restart": 1, "lost cache": 1, "queueing": 1, "saturation": 1}
VERDICT_S = {"leak": 3 * HOUR_S, "clean": 2 * HOUR_S, "unknown": HOUR_S}
STATE_S = dict.fromkeys(STATES, 0) | {"serving": 14_400, "blocked": 24, "orphaned": 756, "unobserved": 14_400}
STATE_S["idle"] = 86_400 - sum(STATE_S.values())
NONE = {"leaked": 0, "leaked requests": 0, "leaks": 0, "freezes": 0, "lost caches": 0, "queues": 0}
TOTALS = {
    "Watched server": [{"source": 0}],
    "Time by verdict on leaks": [VERDICT_S],
    "Slot time leaked": [{"leaked": 756 / 86_400}],
    "Time without evidence": [{"not watched": HOUR_S, "server down": 0}],
    "Episodes": [COUNTS],
    "Each period's slot time": [{state: time_s / 86_400 for state, time_s in STATE_S.items()}],
    "Each period's verdict": [VERDICT_S],
    "Each period's episodes": [COUNTS],
    "Each period's longest queue": [{"requests": 5}],
    "Who leaked": [{"client": BACKEND, "cost": 720}, {"client": f"{CHAT} 2", "cost": 36}],
    "Who froze others": [{"client": AGENT, "cost": 24}],
    "Whose cache was lost": [{"client": AGENT, "cost": 12}],
    "Episodes by client": [
        NONE | {"client": BACKEND, "leaked": 720, "leaked requests": 6, "leaks": 2, "queues": 1},
        NONE | {"client": f"{CHAT} 2", "leaked": 36, "leaked requests": 1, "leaks": 1},
        NONE | {"client": AGENT, "freezes": 1, "lost caches": 1},
    ],
}
# Its start, kind, cost, length and client.
EPISODES = {
    "Most slot time lost": [
        (4000, "leak", 200, 100, BACKEND),
        (5000, "freeze", 24, 8, AGENT),
        (7000, "leak", 520, 300, BACKEND),
        (11000, "leak", 36, 40, f"{CHAT} 2"),
        (12000, "lost_cache", 12, 12, AGENT),
        (13000, "wedged", 280, 70, ""),
        (13070, "restart", 40, 10, ""),
    ],
    "Longest waits": [(8000, "queueing", 150, 60, BACKEND)],
}


@pytest.fixture(scope="module")
def published(influx, tmp_path_factory):
    bucket, folder = influx.bucket(), write_watch(tmp_path_factory.mktemp("watch"), six_hours())
    return bucket, view_of(publish(folder.path, bucket)), folder


def sent(bucket, folder):
    """By a watch that starts on the folder and ends at once."""
    feed = InfluxWatch(bucket.influx.url)
    feed.watch_started(folder)
    feed.close()
    return bucket.dump()


def test_every_panel_is_checked_here():
    assert {*TOTALS, *EPISODES} == set(panels_of(REVIEW))


@pytest.mark.parametrize("title", TOTALS)
def test_a_panel_adds_up_the_periods(title, published):
    bucket, view, _ = published
    rows = [{name: value for name, value in row.items() if name != "time"} for row in shown(bucket, title, view)]
    assert rows == [approx(row) for row in TOTALS[title]]
    assert not shown(bucket, title, view | {"var-watch": ["another"]})


@pytest.mark.parametrize("title", EPISODES)
def test_a_table_lists_each_episode_once_and_whole(title, published):
    bucket, view, _ = published
    rows = shown(bucket, title, view)
    found = [(row["time"] / 1000 - START_AT, row["episode"], row["cost"], row["lasted"], row["client"]) for row in rows]
    assert sorted(found) == EPISODES[title]
    assert all(row["client"] in row["what happened"] for row in rows)


def test_a_graph_has_a_bar_for_each_period_and_a_gap_is_not_idle(published):
    bucket, view, _ = published
    rows = shown(bucket, "Each period's slot time", view, "10m")
    assert [row["time"] / 1000 - START_AT for row in rows] == [hour * HOUR_S for hour in range(6)]
    assert [(row["idle"], row["unobserved"]) for row in rows[4:]] == [(0, 1), (1, 0)]
    only_the_gap = view | {"from": [rows[4]["time"]], "to": [rows[5]["time"] - 1]}
    assert [row["leaked"] for row in shown(bucket, "Slot time leaked", only_the_gap)] == [None]


def test_the_variable_lists_the_watch_and_annotations_mark_the_servers_own_trouble(published):
    bucket, view, _ = published
    ((variable,), (annotation,)) = REVIEW["templating"]["list"], REVIEW["annotations"]["list"]
    assert [row["value"] for row in bucket.rows(filled(variable["query"]["query"], view))] == view["var-watch"]
    rows = bucket.rows(filled(annotation["target"]["query"], view), epoch="s")
    found = [(row["title"], row["time"] - START_AT, row["end"] / 1000 - START_AT) for row in rows]
    assert found == [("wedged", 13000, 13070), ("restart", 13070, 13080)]


def test_a_watch_sends_what_publish_does_however_often(published, bucket):
    first, _, folder = published
    assert sent(bucket, folder) == sent(bucket, folder) == first.dump()


def test_names_stay_text_and_their_series_are_bounded(bucket, tmp_path):
    odd = 'a,b=c "d" \\ \n\x1b[31m <e>\\'
    names = [odd, *(f"10.0.{number // 250}.{number % 250}" for number in range(399))]
    periods = [
        period(cell + 1, *(episode("leak", cell * HOUR_S, 5, 2, name) for name in names[10 * cell : 10 * cell + 10]))
        for cell in range(40)
    ]
    points = sent(bucket, write_watch(tmp_path, periods))
    assert len(bucket.rows("SHOW SERIES")) == 1 + 1 + 101
    assert sum(point["leaked_s"] for point in points["watch_client"]) == 800
    assert {point["caused_by"] for point in points["watch_episode"]} == {'a,b=c "d" \\ [31m <e>\\', *names[1:]}


def test_a_client_that_gets_a_fuller_name_is_counted_once(published, bucket):
    points, view = WatchPoints(INFO), published[1]
    vague = period(1, episode("leak", 3000, 100, 100, "127.0.0.1", ongoing=True), partial=True)
    first = period(1, episode("leak", 3000, 600, 600, BACKEND, ongoing=True))
    for lines in points.so_far(vague), points.take(first):
        Database(bucket.influx.url).write(lines)
    for title in ("Who leaked", "Most slot time lost"):
        assert [(row["client"], row["cost"]) for row in shown(bucket, title, view)] == [(BACKEND, 600)]


def live(cell, so_far_s):
    start_at = START_AT + (cell - 1) * HOUR_S
    times = start_at, start_at + so_far_s, 4, 4 * so_far_s, {"idle": 4 * so_far_s}
    snapshot = WatchSnapshot(*times, Bounded(0, 0, 0), "clean", WatchReason("idle"))
    return LiveWatch(WatchPeriod(cell, start_at, LLAMA, []), snapshot)


def test_nothing_is_lost_over_an_outage_or_a_full_disk(published, bucket, tmp_path, capsys):
    periods, folder, feed = six_hours(), write_watch(tmp_path, []), InfluxWatch(bucket.influx.url, interval_s=0.05)
    feed.watch_started(folder)
    feed.watch_tick(live(1, 60))
    bucket.wait_for("SELECT window_s FROM watch_period WHERE window_s = 60")
    bucket.influx.kill()
    try:
        for each in periods:
            write_watch(tmp_path, [each] * (each.cell != 3))
            feed.period_ended(each)
        deadline = time.monotonic() + 60
        while "its points follow" not in capsys.readouterr().err:
            assert time.monotonic() < deadline
            time.sleep(0.05)
    finally:
        bucket.influx.start()
    feed.close()
    assert capsys.readouterr().err == "InfluxDB is taking points again.\n"
    assert bucket.dump() == published[0].dump()


def test_periods_older_than_the_bucket_keeps_hold_up_no_others(bucket, tmp_path, capsys):
    bucket.influx.series(f"ALTER RETENTION POLICY autogen ON {bucket.name} DURATION 1d SHARD DURATION 1h")
    old, new = (
        msgspec.structs.replace(period(cell), start_at=time.time() - age_s) for cell, age_s in [(1, 1e6), (2, 0)]
    )
    assert [point["period"] for point in sent(bucket, write_watch(tmp_path, [old, new]))["watch_period"]] == [2]
    assert "lacks" not in capsys.readouterr().err


def test_a_wrong_token_is_refused_at_the_start(bucket, monkeypatch):
    monkeypatch.setenv("SLOTHOUND_INFLUX_TOKEN", "tester:not-the-one")
    with pytest.raises(BadInput, match="refused the token"):
        InfluxWatch(bucket.influx.url)


def test_the_feed_and_the_review_load_neither_polars_nor_numpy():
    code = (
        "import sys, slothound.recording.influx_watch, slothound.report.watched.outputs, slothound.report.watched.page"
    )
    code += "; print({'polars', 'numpy', 'locust', 'reactivex'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"
