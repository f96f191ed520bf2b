"""A made-up history of a server and its clients, on virtual time: its truth, and the rows that a watch would record."""

import heapq
import itertools
import math
import random
from dataclasses import dataclass, field

from slothound.ledger.watched.fold import WatchLedger
from slothound.records.types import Poll, ServerFacts, SlotSample
from slothound.records.watched import ClientSocket, LoggedEvent, SocketSample

START = 1_800_000_000.0
GRACE_S = 2
_TOKEN_S, _PREFILL_S, _KEEP_ALIVE_S = 0.05, 0.1, 5


@dataclass
class User:
    stream: bool = False
    work_s: tuple[float, float] = (6, 12)
    patience_s: float = math.inf
    pause_s: tuple[float, float] = (0.5, 2)
    reset: bool = False
    keep_alive: bool = False
    half_close: bool = False
    answers: int = 1  # each takes a slot; 0 asks for /health
    address: str = "127.0.0.1"
    process: str | None = None
    proxy: bool = False
    times: float = math.inf
    from_s: float = 0


@dataclass
class Task:
    number: int
    slot: int
    start: float
    end: float
    ask: "Ask"


@dataclass
class Ask:
    user: User
    at: float
    end: float = 0  # the server is done with it
    left: float = math.inf
    tasks: list[Task] = field(default_factory=list)

    def sent(self, at):
        """When data last went to its client, and how much in all."""
        if not self.user.answers:
            return self.at, 150
        first = min((task.start for task in self.tasks), default=math.inf) + _PREFILL_S
        if self.user.stream and (last := min(at, self.end, self.left)) >= first:
            return last, 240 * round(1 + (last - first) / _TOKEN_S)
        return (self.end, 900) if self.end <= min(at, self.left) else (None, 0)


@dataclass
class History:
    users: list[User]
    seed: int = 0
    seconds: float = 120
    slots: int = 4
    leaks: bool = True  # a buffered request runs on after its hang-up
    shows: tuple[str, ...] = ("slots", "gauge", "sockets", "times", "cpu")  # or also "log"
    direct: bool = True
    keeps_sockets: bool = False  # it never closes one that its client closed

    def __post_init__(self):
        self.random, self.tasks, self.connections = random.Random(self.seed), [], []
        self._free, self._numbers = [START] * self.slots, itertools.count()
        due = [(START + user.from_s + self.random.random(), index, 1, []) for index, user in enumerate(self.users)]
        heapq.heapify(due)
        while due and due[0][0] < START + self.seconds:
            at, index, turn, asks = heapq.heappop(due)
            user = self.users[index]
            if not (asks and user.keep_alive and asks[-1].left == math.inf and at < asks[-1].end + _KEEP_ALIVE_S):
                self.connections.append(asks := [])
            asks.append(ask := self._serve(Ask(user, at, at)))
            if turn < user.times:
                heapq.heappush(
                    due, (min(ask.end, ask.left) + self.random.uniform(*user.pause_s), index, turn + 1, asks)
                )

    def _serve(self, ask):
        user, limit = ask.user, ask.at + ask.user.patience_s
        for _ in range(user.answers):
            slot = min(range(self.slots), key=lambda slot: max(self._free[slot], ask.at))
            start = max(self._free[slot], ask.at + 0.003)
            end = start + self.random.uniform(*user.work_s)
            if end > limit:
                ask.left = limit
                if user.stream:
                    end = min(end, max(start + _PREFILL_S, limit) + 2 * _TOKEN_S)
                elif not self.leaks:
                    end = min(end, limit + self.random.uniform(0.05, 1.2))
            ask.end = max(ask.end, end)
            if end > start:
                self._free[slot] = end
                ask.tasks.append(Task(next(self._numbers) + round((ask.at - START) / _TOKEN_S), slot, start, end, ask))
        self.tasks += ask.tasks
        return ask

    def leaked_s(self, until, grace_s=GRACE_S):
        return sum(max(0, min(task.end, until) - max(task.ask.left, task.start) - grace_s) for task in self.tasks)

    def busy_s(self, until):
        return sum(max(0, min(task.end, until) - task.start) for task in self.tasks)

    @property
    def facts(self):
        named = self.slots if {"slots", "gauge"} & set(self.shows) else None
        off = None if "slots" in self.shows else "off"
        return ServerFacts(
            "http://made.up", slots=named, slot_context=4096, slots_off=off, has_metrics="gauge" in self.shows
        )

    def rows(self):
        at, cpu_s, before, logged = START, 0.0, START, self._log()
        while at < START + self.seconds:
            answered, read = at + 0.004, at + 0.004 + self.random.choice([0.001, 0.001, 0.05])
            while logged and logged[-1].at <= read:
                yield logged.pop()
            yield from self._poll(at, answered)
            cpu_s += (read - before) * sum(bool(self._running(before + (read - before) * n / 8)) for n in range(8)) / 8
            if "sockets" in self.shows:
                rows = [row for port, asks in enumerate(self.connections) if (row := self._socket(port, asks, read))]
                yield from rows
                yield SocketSample(1, 1, read, len(rows), self.direct, cpu_s if "cpu" in self.shows else None)
            at, before = read + self.random.uniform(1.5, 2), read

    def _running(self, at):
        return [task for task in self.tasks if task.start <= at < task.end]

    def _poll(self, sent, answered):
        at = (sent + answered) / 2
        for slot in range(self.slots) if "slots" in self.shows else ():
            task = next((task for task in reversed(self.tasks) if task.slot == slot and task.start <= at), None)
            decoded = task and int(max(0, min(at, task.end) - task.start - _PREFILL_S) / _TOKEN_S)
            shown = (at < task.end, None, task.number, decoded) if task else (False,)
            yield SlotSample(1, 1, sent, answered, slot, *shown, stream=task and task.ask.user.stream)
        asks = (ask for asks in self.connections for ask in asks if ask.at <= at < ask.end)
        queued = sum(ask.user.answers - sum(task.start <= at for task in ask.tasks) for ask in asks)
        if "gauge" in self.shows:
            yield Poll(1, 1, sent, answered, None, queued, len(self._running(at)))
        elif "slots" in self.shows:
            yield Poll(1, 1, sent, answered)

    def _socket(self, port, asks, at):
        if not (asks := [ask for ask in asks if ask.at <= at]):
            return None
        ask, user = asks[-1], asks[-1].user
        gone, lingers = ask.left <= at, user.keep_alive and not user.half_close and ask.left == math.inf
        if (gone and user.reset) or (at >= ask.end + _KEEP_ALIVE_S * lingers and not (gone and self.keeps_sockets)):
            return None
        closed, timed, local = gone or user.half_close, "times" in self.shows, user.address == "127.0.0.1"
        state, client_open = ("CLOSE_WAIT", not gone if local and timed else None) if closed else ("ESTABLISHED", None)
        sent = [each.sent(at) for each in asks]
        sent_at = max([asks[0].at, *(when for when, _ in sent if when)])
        heard_at = ask.left if gone and not user.half_close else max(ask.at, sent_at)
        ago = [round(round((at - when) / 0.004) * 0.004, 3) for when in (ask.at, sent_at, heard_at)]
        activity = (*ago, len(asks) * (250 if user.answers else 50), sum(size for _, size in sent), 0) if timed else ()
        return ClientSocket(1, 1, at, state, user.address, port, user.process, user.proxy, client_open, *activity)

    def _log(self):
        events = []
        for task in self.tasks if "log" in self.shows else ():
            events += [(task.start + 1e-4, "launched", task), (task.end, "released", task)]
            if task.ask.left < task.end and (task.ask.user.stream or not self.leaks):
                events.append((task.end - 0.01, "cancelled", task))
        rows = [LoggedEvent(1, 1, at, kind, "", task.slot, task.number, 0, 0.02) for at, kind, task in events]
        return sorted(rows, key=lambda row: -row.at)

    def snapshot(self):
        return folded(self.facts, self.rows())


def folded(facts, rows):
    ledger = WatchLedger(facts, START)
    for row in rows:
        ledger.add(row)
    ledger.advance(math.inf)
    return ledger.snapshot()


def random_users(rng, *, hang_ups=True):
    users = []
    for _ in range(rng.randint(1, 5)):
        shortest_s = rng.choice([0.2, 1, 4, 10])
        user = User(
            rng.random() < 0.4, (shortest_s, 2 * shortest_s), pause_s=rng.choice([(0, 0.001), (0.5, 2), (3, 9)])
        )
        user.keep_alive, user.address = rng.random() < 0.5, rng.choice(["127.0.0.1", "192.0.2.7"])
        if hang_ups and rng.random() < 0.5:
            user.patience_s, user.reset = rng.choice([0.3, 1, 3, 8]), rng.random() < 0.5
        else:
            user.half_close, user.answers = rng.random() < 0.15, rng.choice([1, 1, 1, 1, 2])
        users.append(user)
    return users + [User(answers=0, keep_alive=True, pause_s=(2, 4))] * rng.choice([0, 0, 3])
