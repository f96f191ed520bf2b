"""Staged run folders, published to a real influxd or followed as they grow."""

import shutil
from collections import Counter
from contextlib import closing

import msgspec
import pytest
from msgspec.structs import replace
from pytest import approx

from influx.grafana import DASHBOARDS, PANELS, ROOT, alerting, filled, shown
from influx.influxd import TOKEN, influxdb, view_of
from slothound import clock
from slothound.errors import BadInput
from slothound.influx.database import Database
from slothound.influx.feed import Feed
from slothound.influx.publish import publish
from slothound.records import tables
from slothound.records.reader import ATTEMPTS
from slothound.records.types import Health, Poll, Problem, Request, SlotSample
from slothound.records.writer import RunWriter
from support.frozen_records import one_freeze
from support.synthetic_records import CHAT, T0, SyntheticAttempt, leak_hunt, write_run

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("influx-points")]
ABOUT_THE_GENERATOR = {"Worker CPU", "Loop delay", "Requests in flight", "Worker memory", "Attempts", "Source"}
LEAKED_SHARE = 6.9 * 6 / 120  # leak_hunt: every 10 s, 8.9 s past the hang-up, less 2 s of grace; two slots for 60 s


def published(bucket, path, attempts, **options):
    return view_of(publish(write_run(path, attempts, **options).path, bucket.influx.url))


def retried(synthetic, attempt, **changes):
    """The same records as another attempt of its cell."""
    synthetic.attempt = replace(synthetic.attempt, attempt=attempt, **changes)
    synthetic.rows = {kind: [replace(row, attempt=attempt) for row in rows] for kind, rows in synthetic.rows.items()}
    return synthetic


def test_publishing_twice_changes_nothing(bucket, tmp_path):
    view = published(bucket, tmp_path, leak_hunt())
    first = bucket.dump()
    assert view_of(publish(tmp_path, bucket.influx.url)) == view
    assert bucket.dump() == first
    assert len(first["request"]) == sum(len(synthetic.rows[Request]) for synthetic in leak_hunt())
    assert alerting(bucket, view) == approx({"1": LEAKED_SHARE}, abs=0.03)


def test_requests_of_one_instant_are_all_kept_in_a_few_series(bucket, tmp_path):
    synthetic = SyntheticAttempt()
    for index in range(12_000):  # more than two batches
        synthetic.request(at=6, outcome="completed" if index % 2 else "rejected", ttft=0.2 if index % 2 else None)
    synthetic.request(at=6, outcome="dropped", ttft=None, sent_at=None, closed_at=None)
    published(bucket, tmp_path, [synthetic])
    counts = {row["outcome"]: row["count"] for row in bucket.rows("SELECT count(seed) FROM request GROUP BY outcome")}
    assert counts == {"completed": 6000, "rejected": 6000, "dropped": 1}
    assert len(bucket.rows("SHOW SERIES FROM request")) == 3
    assert bucket.rows("SELECT count(ttft_s) FROM request")[0]["count"] == 6000  # undefined is absent, not 0


def test_a_small_run_goes_in_one_write(bucket, tmp_path):
    before = len(bucket.influx.writes())
    published(bucket, tmp_path, leak_hunt())
    assert len(bucket.dump()) > 10
    assert bucket.influx.writes()[before:] == ["204", "204"]  # the first only tries the token


@pytest.mark.parametrize(("limit", "requests"), [("1m", 12_000), ("4k", 100), ("100", 1)])
def test_batches_shrink_to_a_proxys_body_limit(limit, requests, tmp_path, monkeypatch):
    synthetic = SyntheticAttempt()
    for index in range(requests):
        synthetic.request(at=6 + index / 1000)
    with influxdb(tmp_path, body_limit=limit) as influx:
        bucket = influx.bucket()
        for name, value in bucket.env.items():
            monkeypatch.setenv(name, value)
        if limit == "100":
            with pytest.raises(BadInput, match=r"even a single point.*client_max_body_size"):
                published(bucket, tmp_path / "run", [synthetic])
            return
        published(bucket, tmp_path / "run", [synthetic])
        assert bucket.rows("SELECT count(seed) FROM request")[0]["count"] == requests
        assert 1 <= influx.writes().count("413") <= 6


def test_tiles_and_variables_outlast_a_zoom_and_end_a_day_from_the_range(bucket, tmp_path):
    view = published(bucket, tmp_path, leak_hunt())
    zoomed, later = (view | {"from": [int(at * 1000)], "to": [int(at * 1000) + 5000]} for at in (T0 + 30, T0 + 90_000))
    assert [row["verdict"] for row in shown(bucket, "Verdict", zoomed)] == [2, 1]
    assert not any(shown(bucket, title, later) for title in PANELS)
    variables = DASHBOARDS["sweeps.json"]["templating"]["list"]
    assert all(bucket.rows(filled(variable["query"]["query"], zoomed)) for variable in variables)


@pytest.mark.parametrize(("ending", "said"), [(b"", "is damaged"), (b"#N/A\n", "cannot be read")])
def test_damaged_records_are_refused_before_anything_is_sent(ending, said, bucket, tmp_path):
    path = write_run(tmp_path, leak_hunt()).path / "slots.csv"
    path.write_bytes(path.read_bytes()[:-1] + ending)
    before = bucket.influx.writes()
    with pytest.raises(BadInput, match=f"slots.csv {said}"):
        publish(tmp_path, bucket.influx.url)
    assert bucket.influx.writes() == before


def test_a_file_that_windows_saved_gives_the_same_points(bucket, tmp_path, monkeypatch):
    publish(shutil.copytree(ROOT / "tests/fixtures/format-1", tmp_path / "run"), bucket.influx.url)
    for path in (tmp_path / "run").glob("*.csv"):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n").replace(b"True", b"TRUE"))
    fresh = bucket.influx.bucket()
    monkeypatch.setenv("SLOTHOUND_INFLUX_BUCKET", fresh.name)
    publish(tmp_path / "run", bucket.influx.url)
    assert fresh.dump() == bucket.dump()


def test_a_field_has_one_type_whatever_the_values(bucket, tmp_path):
    whole = (
        SyntheticAttempt(CHAT | {"duration": 4}, slots=1)
        .user(ttft=1, total=2, slot=0)
        .poll(every=2)
        .health(cpu=1, delay=0)
    )
    for name, attempts in (("whole", [whole]), ("empty", [SyntheticAttempt(cell=2)]), ("leaks", leak_hunt())):
        published(bucket, tmp_path / name, attempts, name=name)  # InfluxDB refuses a second type
    types = {row["fieldKey"]: row["fieldType"] for row in bucket.rows("SHOW FIELD KEYS")}
    assert {kind for name, kind in types.items() if name.endswith(("_s", "_share", ".low", ".high"))} == {"float"}
    assert types["output_tokens"] == "integer"


def test_text_from_servers_and_scenarios_stays_text(bucket, tmp_path):
    error = 'it said "no", x=1i \\ 💥 <b>\\'
    synthetic = SyntheticAttempt(settings={"workload.system": "a,b=c <img src=x>\n\\"})
    synthetic.request(at=6, outcome="server_error", ttft=None, error=error, worker="my mac,1")
    view = published(bucket, tmp_path, [synthetic], name="x'/ OR 1=1 $run\n")
    (row,) = bucket.rows("SELECT * FROM request")
    assert (row["error"], row["worker"]) == (error, "my mac,1")
    assert row["settings"] == "workload.system: a,b=c <img src=x> \N{REVERSE SOLIDUS OPERATOR}"
    assert view["var-run"] == [row["run"]] == ["20270115-080000-x-OR-1-1-run-run-1"]
    assert "&lt;img" in bucket.rows("SELECT annotation FROM attempt")[0]["annotation"]


def test_a_simulated_run_says_so_and_raises_no_alert(bucket, tmp_path):
    view = published(bucket, tmp_path, leak_hunt(simulated=True))
    assert {point["simulated"] for points in bucket.dump().values() for point in points} == {"true"}
    assert "simulated" in view["var-run"][0]
    assert [row["source"] for row in shown(bucket, "Source", view)] == [1]
    assert not alerting(bucket, view)


def test_an_invalid_attempt_gives_no_figure_about_the_server(bucket, tmp_path):
    view = published(bucket, tmp_path, [retried(leak_hunt()[0], 1, problems=[Problem("generator_lag", "it lagged")])])
    for title in PANELS.keys() - ABOUT_THE_GENERATOR:
        for row in shown(bucket, title, view):
            figures = {name for name, value in row.items() if type(value) in (int, float) and name != "time"}
            assert figures <= {"requests", "TTFT samples", "abandoned", "timed out", "verdict"}, title
            assert row.get("verdict") in (None, -1, "unknown")
    assert [row["problem"] for row in shown(bucket, "Attempts", view)] == ["left out: it lagged"]
    assert shown(bucket, "Worker CPU", view)
    assert not alerting(bucket, view)


def test_a_cell_that_never_started_has_only_its_verdict(bucket, tmp_path):
    times = dict.fromkeys(("window_start_at", "window_end_at", "stopped_at"), T0)
    view = published(
        bucket, tmp_path, [retried(SyntheticAttempt(), 1, problems=[Problem("not_started", "no model")], **times)]
    )
    assert [(row["verdict"], row["reason"]) for row in shown(bucket, "Verdict by client", view)] == [
        (-1, "left out: no model")
    ]


def test_repeats_pool_and_only_the_latest_summary_shows(bucket, tmp_path):
    cured = leak_hunt()[1]
    cured.attempt = replace(cured.attempt, cell=1, settings=leak_hunt()[0].attempt.settings)
    cured.rows = {kind: [replace(row, cell=1) for row in rows] for kind, rows in cured.rows.items()}
    view = published(bucket, tmp_path, [leak_hunt()[0], retried(cured, 2, repeat=2)])
    (cell,), (share,) = shown(bucket, "Cells", view), shown(bucket, "Leaked share", view)
    assert cell["verdict"] == "leak"
    assert cell["leaked"] == approx(share["estimate"]) == approx(LEAKED_SHARE / 2, abs=0.02)


def test_slots_that_echo_no_seed_give_no_leak_figures(bucket, tmp_path):
    view = published(bucket, tmp_path, [SyntheticAttempt().user().poll()])
    assert [row["verdict"] for row in shown(bucket, "Verdict", view)] == [0]
    assert not any(shown(bucket, title, view) for title in PANELS if title.startswith(("Leaked share", "Slot")))


def test_a_dead_controllers_requests_are_lost_and_its_torn_line_is_left_out(bucket, tmp_path):
    synthetic = SyntheticAttempt().user().health()
    synthetic.attempt = replace(synthetic.attempt, stopped_at=None)
    folder = write_run(tmp_path, [synthetic])
    flying = replace(synthetic.rows[Request][0], seed=1, outcome="lost", closed_at=None)
    (tmp_path / tables.IN_FLIGHT).write_bytes(tables.header(Request) + tables.lines([flying]))
    with (tmp_path / "requests.csv").open("a") as file:
        file.write("1,1,chat,fa")
    with closing(RunWriter(tmp_path)), pytest.raises(BadInput, match="still writing"):
        publish(folder.path, bucket.influx.url)
    publish(folder.path, bucket.influx.url)
    outcomes = Counter(row["outcome"] for row in bucket.dump()["request"])
    assert outcomes == {"completed": len(synthetic.rows[Request]), "lost": 1}
    assert [row["status"] for row in bucket.dump()["attempt"]] == ["partial"]


class Replay:
    """Writes an attempt's records as a controller would, and streams them."""

    def __init__(self, path, bucket, monkeypatch):
        self.folder = write_run(path, leak_hunt())
        for name in tables.FILES.values():
            (path / name).write_bytes((path / name).read_bytes().splitlines(keepends=True)[0])
        (path / ATTEMPTS).write_bytes(b"")
        self.feed, self.database, self.monkeypatch = Feed(self.folder), Database(bucket.influx.url), monkeypatch

    def send(self, batches):
        self.database.write(b"\n".join(batches))

    def append(self, name, data):
        with (self.folder.path / name).open("ab") as file:
            file.write(data)

    def play(self, synthetic, until_s, step_s=4):
        self.append(ATTEMPTS, msgspec.json.encode(replace(synthetic.attempt, stopped_at=None, problems=[])) + b"\n")
        times = {Request: "closed_at", SlotSample: "answered_at", Poll: "answered_at", Health: "at"}
        for now in range(int(T0), int(T0 + until_s), step_s):
            started = [row for row in synthetic.rows[Request] if now <= row.sent_at < now + step_s]
            flying = [replace(row, outcome="lost", closed_at=None) for row in started]
            self.append(tables.IN_FLIGHT, tables.lines(flying))
            for kind, name in times.items():
                due = [row for row in synthetic.rows[kind] if now <= getattr(row, name) < now + step_s]
                self.append(tables.FILES[kind], tables.lines(due))
            self.monkeypatch.setattr(clock, "now", lambda at=now + step_s: at)
            self.send(self.feed.running())

    def end(self, attempt):
        self.append(ATTEMPTS, msgspec.json.encode(attempt) + b"\n")
        self.send(self.feed.ended())


def test_a_blocked_slot_shows_while_its_cell_runs(bucket, tmp_path, monkeypatch):
    Replay(tmp_path / "run", bucket, monkeypatch).play(one_freeze(end=20), until_s=24)
    view = {"from": [int(T0 * 1000)], "to": [int(T0 * 1000) + 100_000]}
    assert sum(row["state"] == "blocked: chat" for row in shown(bucket, "Slots", view, "1s")) == 10


@pytest.mark.parametrize("problem", ["generator_lag", "interrupted"])
def test_what_was_streamed_is_withdrawn_once_a_retry_replaces_it(problem, bucket, tmp_path, monkeypatch):
    replay, first = Replay(tmp_path / "run", bucket, monkeypatch), leak_hunt()[0]
    view = {"from": [int(T0 * 1000)], "to": [int(T0 * 1000) + 100_000]}
    replay.play(first, until_s=48)
    assert [row["verdict"] for row in shown(bucket, "Verdict", view)] == [2]
    assert shown(bucket, "Leaked share", view)[0]["estimate"] == approx(LEAKED_SHARE, abs=0.06)
    assert "leaked: backend" in {row["state"] for row in shown(bucket, "Slots", view, "1s")}
    assert [row["verdict"] for row in shown(bucket, "Verdict by client", view | {"var-client": ["chat"]})] == [0]
    assert alerting(bucket, view)

    # Its window turns out to have ended before the last second that was streamed.
    replay.end(replace(first.attempt, window_end_at=T0 + 40, stopped_at=T0 + 48, problems=[Problem(problem, "staged")]))
    assert bool(shown(bucket, "Slots", view)) == (problem == "interrupted")
    second = retried(leak_hunt()[0], 2)
    replay.play(second, until_s=76, step_s=19)
    replay.end(second.attempt)
    streamed = bucket.dump()
    flags = {(point["attempt"], point.get("counted") or point.get("latest")) for m in streamed.values() for point in m}
    assert {attempt for attempt, shows in flags if shows} == {"2"}

    fresh = bucket.influx.bucket()
    monkeypatch.setenv("SLOTHOUND_INFLUX_BUCKET", fresh.name)
    publish(tmp_path / "run", bucket.influx.url)
    assert streamed == fresh.dump()


@pytest.mark.parametrize(
    ("env", "url", "message"),
    [
        ({"SLOTHOUND_INFLUX_TOKEN": ""}, "{url}", "wants a token"),
        ({"SLOTHOUND_INFLUX_BUCKET": "nothing"}, "{url}", "has no bucket 'nothing'.*SLOTHOUND_INFLUX_BUCKET"),
        ({}, "{url}/grafana", "check that this is the address of InfluxDB"),
        ({}, f"http://{TOKEN}@127.0.0.1", "^--influx: the URL holds a user name or password[^5]*$"),
        ({}, "", "^--influx: give an http"),
        ({"SLOTHOUND_GRAFANA_URL": "ftp://x"}, "{url}", "^SLOTHOUND_GRAFANA_URL: give an http"),
    ],
)
def test_bad_input_is_named(env, url, message, bucket, tmp_path, monkeypatch):
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(BadInput, match=message):
        publish(write_run(tmp_path, [SyntheticAttempt()]).path, url.format(url=bucket.influx.url))
    assert not bucket.dump()


def test_an_address_as_people_type_it(bucket, tmp_path):
    publish(write_run(tmp_path, [SyntheticAttempt().user()]).path, f" {bucket.influx.url.removeprefix('http://')}/ ")
    assert bucket.dump()["request"]
