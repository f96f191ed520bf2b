"""Made-up snapshots, as a scrape reads them."""

import re
import subprocess

import pytest
from prometheus_client import CollectorRegistry, generate_latest

from slothound.ledger.slot_time import STATES, Bounded
from slothound.ledger.watched.model import Episode, ServerMoment, WatchReason, WatchSnapshot
from slothound.recording.prometheus.metrics import WatchMetrics
from slothound.recording.watch.observer import LiveWatch
from slothound.records.watched import ServerStatus
from slothound.shipped_files import shipped
from support.components import program


class Scraped:
    def __init__(self):
        self.at, self.registry = 0, CollectorRegistry()
        self.metrics = WatchMetrics(lambda: self.at)
        self.registry.register(self.metrics)

    def tick(self, start_at, at, leaked_s=0, state=None, **fields):
        self.at = at
        healthy = {
            "slots": 2,
            "slot_s": 2 * (at - start_at),
            "state_s": dict.fromkeys(STATES, 0) | {"serving": at - start_at, "idle": at - start_at},
            "leaked_s": Bounded(leaked_s, 2 * leaked_s, 3 * leaked_s),
            "verdict": "leak" if leaked_s else "clean",
            "reason": WatchReason("all_connected"),
            "evidence": ("slots", "gauge", "sockets"),
            "full_s": 0,
            "waited_s": 0,
            "last": ServerMoment(at, running=1, queued=0, orphans=0, connections=1),
        }
        status = state and ServerStatus(1, 1, at, state)
        self.metrics.add(LiveWatch(None, WatchSnapshot(start_at, at, **healthy | fields), status))

    def value(self, name, **labels):
        return self.registry.get_sample_value(f"slothound_{name}", labels)

    def text(self):
        return generate_latest(self.registry).decode()


@pytest.fixture
def watch():
    return Scraped()


def episode(kind, start_at, end_at, client="10.0.0.7", cost_s=1, ongoing=False):
    return Episode(kind, start_at, end_at, Bounded(cost_s, cost_s, cost_s), client, ongoing=ongoing)


def test_counters_go_on_across_periods_and_never_fall(watch):
    watch.tick(0, 50, leaked_s=3)
    watch.tick(
        0, 60, leaked_s=4, episodes=[episode("leak", 40, 60, cost_s=8, ongoing=True)], episode_counts={"leak": 1}
    )
    watch.tick(60, 70, leaked_s=2, episodes=[episode("leak", 40, 65, cost_s=4)])
    watch.tick(60, 80, leaked_s=1.5, episodes=[episode("leak", 40, 65, cost_s=4)])
    assert watch.value("leaked_slot_seconds_total") == 6
    assert watch.value("slot_seconds_total", state="serving") == 80
    assert watch.value("episodes_total", kind="leak") == 1
    assert watch.value("episode_cost_seconds_total", kind="leak", client="10.0.0.7") == 12
    assert watch.value("episode_recent_seconds", kind="leak", client="10.0.0.7") == 25
    assert watch.value("episode_ongoing", kind="leak") == 0


def test_an_episode_is_recent_for_five_minutes_even_in_the_next_period(watch):
    watch.tick(0, 60, episodes=[episode("freeze", 40, 52), episode("freeze", 55, 56)])
    seen = []
    for at in (350, 354, 360):
        watch.tick(60, at)
        seen.append(watch.value("episode_recent_seconds", kind="freeze", client="10.0.0.7"))
    assert seen == [12, 1, None]


def test_what_the_evidence_cannot_show_has_no_sample(watch):
    last = ServerMoment(9, running=1, queued=None, orphans=None, connections=None)
    watch.tick(0, 9, verdict="unknown", evidence=("sockets",), slots=None, full_s=None, waited_s=None, last=last)
    assert (watch.value("leak_verdict", verdict="unknown"), watch.value("leak_verdict", verdict="clean")) == (1, 0)
    samples = re.sub("#.*", "", watch.text())
    assert not re.search(r'leaked|orphaned|queue|full_seconds|_slots|"(leak|freeze|wedged|saturation)"} [^0]', samples)
    assert re.findall(r'episodes_total{kind="(\w+)"', samples) == ["restart"]


def test_a_server_that_is_not_seen_is_neither_idle_nor_clean(watch):
    watch.tick(0, 50)
    assert (watch.value("leaked_slot_seconds_total"), watch.value("requests_running")) == (0, 1)
    watch.tick(0, 55, state="down", last=None, unobserved_s=5)
    assert (watch.value("leaked_slot_seconds_total"), watch.value("requests_running")) == (None, None)
    assert watch.value("episode_ongoing", kind="wedged") is None
    assert watch.value("leak_verdict", verdict="unknown") == watch.value("server_state", state="down") == 1
    assert watch.value("unobserved_seconds_total") == 5


def test_a_poll_from_long_ago_says_nothing_of_now(watch):
    watch.tick(0, 100, last=ServerMoment(10, running=0, queued=0, orphans=0, connections=0))
    assert (watch.value("requests_running"), watch.value("leak_verdict", verdict="clean")) == (None, 0)


def test_a_wedged_server_shows_though_no_poll_is_answered(watch):
    watch.tick(0, 90, last=None, episodes=[episode("wedged", 20, 90, client=None, ongoing=True)])
    assert watch.value("episode_ongoing", kind="wedged") == 1


def test_old_figures_are_not_served_as_new(watch):
    watch.tick(0, 50)
    watch.at = 3600  # the machine slept
    names = re.findall(r"^slothound_(\w+)", watch.text(), re.MULTILINE)
    assert names == ["watch_info", "watch_updated_timestamp_seconds"]


def test_ever_new_clients_add_no_series_and_lose_no_time(watch):
    sizes = []
    for at in range(0, 300_000, 1000):
        watch.tick(at, at + 9, episodes=[episode("leak", at, at + 5, client=f"10.0.0.{at}")])
        sizes.append(watch.text().count("\n"))
    assert sizes[-1] == sizes[30] == max(sizes)
    assert watch.value("episode_cost_seconds_total", kind="leak", client="others") == 280


@pytest.mark.real
def test_promtool_accepts_the_metrics_and_the_rules_read_only_those(watch):
    watch.tick(0, 9, leaked_s=1, episodes=[episode("leak", 0, 5, client='1.2.3.4 (a"} 1\nb\\)')])
    done = subprocess.run([program("promtool"), "check", "metrics"], input=watch.text(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    read = set(re.findall(r"slothound_\w+", (shipped("deploy") / "prometheus-alerts.yml").read_text()))
    assert read <= set(re.findall(r"^\w+", watch.text(), re.MULTILINE))
