"""A watch's snapshots as Prometheus metrics. What is not known has no sample, so that it never reads as zero."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any, get_args

from msgspec.structs import replace
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from slothound import __version__
from slothound.ledger.slot_time import Verdict
from slothound.ledger.watched.model import MAX_CLIENTS, OTHER_CLIENTS, Episode, EpisodeKind, WatchSnapshot
from slothound.recording.watch.observer import LiveWatch
from slothound.records.watched import ServerState
from slothound.text import one_line

RECENT_S = 300  # longer than any usual scrape interval, so that an alert sees even a brief episode
STALE_S = 30
Labels = tuple[str, ...]
Samples = Mapping[Any, float] | float | None  # by the values of the labels, or the one sample, or none


class WatchMetrics(Collector):
    """A snapshot's figures start from zero in each period, and the counters go on across periods."""

    def __init__(self, now: Callable[[], float]) -> None:
        self._now, self._ticked_at = now, now()
        self._live: LiveWatch | None = None
        self._earlier: Counter[Labels] = Counter()  # by the counter's name, and then its labels
        self._running: Counter[Labels] = Counter()
        self._clients = {""}
        self._recent: dict[tuple[str, str | None, float], Episode] = {}

    def add(self, live: LiveWatch) -> None:
        if self._live and self._live.snapshot.start_at != live.snapshot.start_at:
            self._earlier.update(self._running)
            self._running.clear()
        self._live, self._ticked_at = live, self._now()
        if (last := live.snapshot.last) and self._ticked_at - last.at > STALE_S:  # a poll hangs
            self._live = dataclasses.replace(live, snapshot=replace(live.snapshot, last=None))
        self._running |= self._counted(live.snapshot)  # the larger of each, since a fall would read as a restart
        self._recent |= {(each.kind, each.client, each.start_at): each for each in live.snapshot.episodes}
        self._recent = {key: each for key, each in self._recent.items() if each.end_at > self._ticked_at - RECENT_S}

    def _counted(self, snapshot: WatchSnapshot) -> Counter[Labels]:
        counted: dict[Labels, float] = {("slot", state): time_s for state, time_s in snapshot.state_s.items()}
        counted |= {("episodes", kind): n for kind, n in snapshot.episode_counts.items()}
        counted |= {("leaked",): snapshot.leaked_s.low, ("unobserved",): snapshot.unobserved_s}
        counted |= {("full",): snapshot.full_s or 0, ("queued",): snapshot.waited_s or 0}
        for episode in snapshot.episodes:
            key = ("cost", episode.kind, self._label(episode.client))
            counted[key] = counted.get(key, 0) + episode.cost_s.estimate
        return Counter(counted)

    def _label(self, client: str | None) -> str:
        """Only a client that caused an episode takes up one of the names."""
        name = one_line(client or "", 80)
        if len(self._clients) <= MAX_CLIENTS:
            self._clients.add(name)
        return name if name in self._clients else OTHER_CLIENTS

    def collect(self) -> Iterator[Metric]:
        yield _gauge("watch_info", "The watch's version.", {(__version__,): 1}, "version")
        yield _gauge("watch_updated_timestamp_seconds", "When the watch last updated these.", self._ticked_at)
        if self._live and abs(self._now() - self._ticked_at) < STALE_S:
            yield _gauge("watch_disk_full", "1 while the run folder cannot be written.", self._live.disk_full)
            yield from _moment(self._live)
            yield from self._totals(self._live.snapshot)
            yield from self._episodes(self._live.snapshot)

    def _total(self, *key: str) -> float:
        return self._earlier[key] + self._running[key]

    def _totals(self, snapshot: WatchSnapshot) -> Iterator[Metric]:
        verdict = snapshot.verdict if snapshot.verdict == "leak" or _is_observed(snapshot) else "unknown"
        judged = verdict != "unknown"
        totals = {(state,): self._total("slot", state) for state in snapshot.state_s}
        states = {key: time_s for key, time_s in totals.items() if time_s or (judged and key == ("orphaned",))}
        leaked_s = self._total("leaked") if judged else None
        full_s = None if snapshot.full_s is None or not _is_observed(snapshot) else self._total("full")
        queued_s = None if snapshot.waited_s is None or not _is_observed(snapshot) else self._total("queued")
        verdicts = {(each,): each == verdict for each in get_args(Verdict)}
        yield _gauge("leak_verdict", "1 for the running period's verdict.", verdicts, "verdict")
        yield _counter("slot_seconds", "Slot time, by state.", states, "state")
        yield _counter("leaked_slot_seconds", "Slot time that is proven to have leaked.", leaked_s)
        yield _counter("full_seconds", "Time in which every slot was busy.", full_s)
        yield _counter("queued_seconds", "Time that requests waited for a slot, summed over them.", queued_s)
        yield _counter("unobserved_seconds", "Time in which the server was not seen.", self._total("unobserved"))

    def _episodes(self, snapshot: WatchSnapshot) -> Iterator[Metric]:
        ongoing = {episode.kind for episode in snapshot.episodes if episode.ongoing}
        kinds = sorted(_detectable(snapshot) | ongoing | snapshot.episode_counts.keys())
        counts = {(kind,): self._total("episodes", kind) for kind in kinds}
        costs = {key[1:]: self._total(*key) for key in sorted(self._earlier | self._running) if key[0] == "cost"}
        longest_s: dict[Labels, float] = {}
        for episode in self._recent.values():
            key = (episode.kind, self._label(episode.client))
            longest_s[key] = max(longest_s.get(key, 0), episode.end_at - episode.start_at)
        now = {(kind,): kind in ongoing for kind in kinds if kind in ongoing or _is_observed(snapshot)}
        yield _counter("episodes", "Episodes of trouble that have begun.", counts, "kind")
        yield _counter("episode_cost_seconds", "Their cost, by the client that caused them.", costs, "kind", "client")
        yield _gauge("episode_ongoing", "1 while an episode goes on.", now, "kind")
        yield _gauge("episode_recent_seconds", "The longest of the last 5 minutes.", longest_s, "kind", "client")


def _moment(live: LiveWatch) -> Iterator[Metric]:
    last = live.snapshot.last if _is_observed(live.snapshot) else None
    state = live.status.state if live.status else last and "up"
    states = {(each,): each == state for each in get_args(ServerState) if state}
    yield _gauge("server_state", "1 for the state that the server is in.", states, "state")
    yield _gauge("slots", "The server's slots.", live.snapshot.slots)
    yield _gauge("requests_running", "Requests that the server is working on.", last.running if last else None)
    yield _gauge("requests_queued", "Requests that wait for a slot.", last.queued if last else None)
    yield _gauge("requests_orphaned", "Running requests whose client has gone.", last.orphans if last else None)


def _is_observed(snapshot: WatchSnapshot) -> bool:
    return snapshot.last is not None


def _detectable(snapshot: WatchSnapshot) -> set[EpisodeKind]:
    """The kinds of episode that the period's evidence would have shown."""
    shown: dict[EpisodeKind, bool] = {
        "leak": snapshot.verdict != "unknown",
        "freeze": snapshot.sees_freezes,
        "lost_cache": snapshot.sees_lost_caches,
        "queueing": snapshot.waited_s is not None,
        "saturation": snapshot.full_s is not None,
        "restart": True,
        "wedged": "slots" in snapshot.evidence,
    }
    return {kind for kind, seen in shown.items() if seen and _is_observed(snapshot)}


def _gauge(name: str, text: str, samples: Samples, *labels: str) -> Metric:
    return _metric(Metric(f"slothound_{name}", text, "gauge"), "", samples, labels)


def _counter(name: str, text: str, samples: Samples, *labels: str) -> Metric:
    return _metric(Metric(f"slothound_{name}", text, "counter"), "_total", samples, labels)


def _metric(metric: Metric, suffix: str, samples: Samples, labels: Labels) -> Metric:
    for values, value in (samples if isinstance(samples, Mapping) else {(): samples}).items():
        if value is not None:
            metric.add_sample(metric.name + suffix, dict(zip(labels, values, strict=True)), float(value))
    return metric
