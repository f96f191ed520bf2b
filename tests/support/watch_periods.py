"""Watch folders whose periods are made up, with round figures that a test can add up by itself."""

import random
from collections import Counter

import msgspec

from slothound.analysis.watched.period import summarise_period
from slothound.ledger.slot_time import STATES, Bounded
from slothound.ledger.watched.model import Episode, WatchedClient, WatchReason, WatchSnapshot
from slothound.records.types import FORMAT, RunInfo, ServerFacts
from slothound.records.watch_folder import WatchFolder, WatchPeriod
from slothound.records.watched import WatchGap

START_AT = 1_799_020_800  # Monday 4 January 2027, 00:00 UTC
HOUR_S = 3600
SLOTS = 4
LLAMA = ServerFacts("http://127.0.0.1:8080", "qwen3-8b", SLOTS, has_metrics=True, name="llama-server", build="b9222")
INFO = RunInfo(FORMAT, "abcdef012345", "watch", "watch", START_AT, {}, 0, False, {}, {}, LLAMA)
BACKEND, AGENT, CHAT = "127.0.0.1 (gunicorn)", "192.168.1.23", "127.0.0.1 (open-webui)"


def episode(kind, start_s, lasted_s, cost_s, client=None, requests=1, tokens=None, ongoing=False):
    """`start_s` counts from the watch's start."""
    cost = Bounded(0.9 * cost_s, cost_s, 1.1 * cost_s) if kind == "leak" else Bounded(cost_s, cost_s, cost_s)
    start_at = START_AT + start_s
    return Episode(kind, start_at, start_at + lasted_s, cost, client, ("slots", "sockets"), requests, tokens, ongoing)


def period(cell, *episodes, length_s=HOUR_S, serving_s=None, gap_s=0, unknown=None, counts=None, partial=False):
    """CHAT keeps one slot busy, with 100 requests. A gap lies at the period's end. `unknown` is a reason's code."""
    start_at, end_at = (START_AT + number * length_s for number in (cell - 1, cell))
    leaks = [each for each in episodes if each.kind == "leak"]

    def cost_s(kind):
        return sum(each.cost_s.estimate for each in episodes if each.kind == kind)

    serving_s = length_s - gap_s if serving_s is None else serving_s
    state_s = dict.fromkeys(STATES, 0) | {"serving": serving_s, "orphaned": cost_s("leak")}
    state_s |= {"blocked": cost_s("freeze"), "unobserved": SLOTS * gap_s}
    state_s["idle"] = SLOTS * length_s - sum(state_s.values())
    requests = 100 * bool(serving_s)
    clients = {CHAT: WatchedClient(serving_s, requests=requests)} if serving_s else {}
    for name in {each.client for each in leaks} - {None}:
        own = [each for each in leaks if each.client == name]
        time_s, n = sum(each.cost_s.estimate for each in own), sum(each.requests for each in own)
        clients[name] = WatchedClient(time_s, time_s, Bounded(0.9 * time_s, time_s, 1.1 * time_s), n, n)
    unknown = unknown or ("unobserved" if gap_s > length_s / 5 else None)
    verdict = "leak" if leaks else "unknown" if unknown else "clean"
    snapshot = WatchSnapshot(
        start_at,
        end_at,
        SLOTS,
        SLOTS * length_s,
        state_s,
        Bounded(0.9 * cost_s("leak"), cost_s("leak"), 1.1 * cost_s("leak") + SLOTS * gap_s),
        verdict,
        WatchReason("closed_socket" if leaks else unknown or ("all_connected" if requests else "idle")),
        ("slots", "gauge", "sockets") if gap_s < length_s else (),
        clients,
        list(episodes),
        counts or dict(Counter(each.kind for each in episodes if each.start_at >= start_at)),
        requests=requests + sum(each.requests for each in leaks),
        leaked_requests=sum(each.requests for each in leaks),
        tokens_for_nobody=sum(each.tokens or 0 for each in leaks),
        waited_s=cost_s("queueing"),
        most_queued=max((each.requests for each in episodes if each.kind == "queueing"), default=0),
        full_s=cost_s("saturation") / SLOTS,
        unobserved_s=gap_s,
        gap_s=gap_s,
    )
    gaps = [WatchGap(cell, 1, end_at - gap_s, end_at, "suspended")] * bool(gap_s)
    return summarise_period(WatchPeriod(cell, start_at, LLAMA, []), snapshot, gaps, partial=partial)


def write_watch(path, periods):
    """As after retention: it has no raw sample. It may be called again, with more periods."""
    (path / "periods").mkdir(parents=True, exist_ok=True)
    (path / "run.json").write_bytes(msgspec.json.encode(INFO))
    folder = WatchFolder(path)
    for each in periods:
        folder.summary_path(each.cell).write_bytes(msgspec.json.encode(each))
    return folder


def six_hours(backend=BACKEND):
    """Every kind of episode. One leak goes on from the second period into the third, and the fifth is a gap."""
    return [
        period(1),
        period(
            2,
            episode("leak", 4000, 100, 200, backend, requests=2, tokens=4000),
            episode("freeze", 5000, 8, 24, AGENT, requests=3, tokens=6000),
            episode("leak", 7000, 200, 400, backend, requests=3, tokens=8000, ongoing=True),
        ),
        period(
            3,
            episode("leak", 7000, 300, 120, backend, requests=1, tokens=2000),
            episode("queueing", 8000, 60, 150, backend, requests=5),
            episode("saturation", 8000, 90, 360, requests=5),
        ),
        period(
            4,
            episode("leak", 11000, 40, 36, CHAT + " 2", tokens=700),
            episode("lost_cache", 12000, 12, 12, AGENT, tokens=9000),
            episode("wedged", 13000, 70, 280, requests=2),
            episode("restart", 13070, 10, 40, requests=2),
        ),
        period(5, gap_s=HOUR_S),
        period(6, serving_s=0),
    ]


def office_hours(days, each_kind=1):
    """Busy by day and asleep from 1 to 5 at night. A busy hour has up to `each_kind` episodes of four kinds."""
    chance = random.Random(1)
    for hour in range(24 * days):
        busy = 8 <= hour % 24 < 19 and hour // 24 % 7 < 5
        episodes = [
            episode(
                kind, hour * HOUR_S + chance.uniform(0, 3300), lasted_s, 2 * lasted_s, client, 2, int(40 * lasted_s)
            )
            for kind, client, longest_s in [
                ("leak", BACKEND, 200),
                ("freeze", AGENT, 20),
                ("lost_cache", AGENT, 15),
                ("queueing", CHAT, 100),
            ]
            for _ in range(each_kind * busy)
            if chance.random() < 0.15 * each_kind and (lasted_s := chance.uniform(2, longest_s) / each_kind)
        ]
        asleep = 1 <= hour % 24 < 5
        serving_s = 0 if asleep else chance.uniform(4000, 9000) if busy else chance.uniform(0, 1500)
        yield period(hour + 1, *episodes, serving_s=serving_s, gap_s=HOUR_S * asleep)
