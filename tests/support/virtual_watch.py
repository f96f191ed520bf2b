"""A watch on a virtual clock: the real recorder, ledger and folder, fed with the rows of a made-up server."""

import random
from dataclasses import dataclass

from slothound.recording.recorder import run_info
from slothound.recording.watch.periods import PeriodRecorder
from slothound.recording.watch.store import DiskLimits, WatchStore
from slothound.records.types import Poll, ServerFacts, SlotSample
from slothound.records.watch_folder import WatchFolder
from slothound.records.watched import ClientSocket, LoggedEvent, ServerStatus, SocketSample
from slothound.records.writer import RunWriter
from slothound.servers.poller import PollResult

START_AT = 1_800_000_000.0
POLL_S, TOKENS_PER_S = 1.9, 20
FACTS = ServerFacts("http://127.0.0.1:8080", "model.gguf", 4, has_metrics=True, name="llama-server")
EVIDENCE = ["slots", "gauge", "sockets", "log"]


@dataclass
class MadeUpRequest:
    task: int
    start_at: float
    end_at: float
    hang_up_at: float
    address: str


class VirtualWatch:
    """Each idle slot gets a request with the chance `busy` at each poll, and the share `leaking` of them hang up."""

    def __init__(self, path, *, now=START_AT, period_s=3600, limits=(14 * 86400, 10**9), observers=(), **traffic):
        self.now, self.facts, self.notes = now, FACTS, []
        self.busy, self.leaking = traffic.get("busy", 0), traffic.get("leaking", 0)
        self._rng, self._task, self._running = random.Random(0), 0, {}
        if not (path / "run.json").exists():
            writer = RunWriter.claim(path, "watch")
            writer.write_info(run_info("watch", "watch", FACTS, {}, {}))
            writer.close()
        self.folder = WatchFolder(path)
        self.store = WatchStore(self.folder, DiskLimits(*limits), self.notes.append)
        self.recorder = PeriodRecorder(self.store, period_s, observers)
        self.recorder.recover()
        for observer in observers:
            observer.watch_started(self.folder)
        self.recorder.begin(now, FACTS, EVIDENCE)
        self._poll()

    def run(self, time_s):
        end_at = self.now + time_s
        while self.now + POLL_S <= end_at:
            self.now = round(self.now + POLL_S, 6)
            self._poll()

    def skip(self, time_s, cause):
        self.recorder.skip(self.now, self.now + time_s, cause)
        self.now += time_s
        self._running.clear()
        self._poll()

    def close(self):
        self.recorder.close(self.now)

    def _poll(self):
        now, recorder, events = self.now, self.recorder, list(self._change_requests())
        status = ServerStatus(0, 1, now, "up", None, 4242, START_AT, self.facts.slots, self.facts.model)
        recorder.set_server(status, self.facts, EVIDENCE)
        recorder.add_status(status, polled=True)
        recorder.add(sorted(events, key=lambda event: event.at))
        slots = [SlotSample(0, 1, now, now, slot, *self._shown(slot)) for slot in range(self.facts.slots)]
        recorder.add_poll(PollResult(Poll(0, 1, now, now, None, 0, len(self._running)), slots))
        sockets = [self._socket(request) for request in self._running.values()]
        recorder.add([*sockets, SocketSample(0, 1, now, len(sockets), True, round((now - START_AT) % 1e6, 2))])
        recorder.tick(now)

    def _change_requests(self):
        rng = self._rng
        for slot in range(self.facts.slots):
            request = self._running.get(slot)
            if request and request.end_at <= self.now:
                del self._running[slot]
                tokens = round((request.end_at - request.start_at) * TOKENS_PER_S)
                for kind, value in (("prefilled", 200), ("generated", tokens), ("released", 200 + tokens)):
                    yield LoggedEvent(0, 1, request.end_at, kind, "", slot, request.task, value)
            elif not request and rng.random() < self.busy:
                self._task += 1
                start_at = round(self.now - rng.uniform(0.2, 1.5), 3)
                end_at = round(start_at + rng.uniform(15, 45), 3)
                hang_up_at = start_at + 5 if rng.random() < self.leaking else end_at
                address = f"10.0.{int((self.now - START_AT) // 3600) % 256}.{rng.randrange(1, 9)}"  # ever new clients
                self._running[slot] = MadeUpRequest(self._task, start_at, end_at, hang_up_at, address)
                yield LoggedEvent(0, 1, start_at, "launched", "", slot, self._task)

    def _shown(self, slot):
        if request := self._running.get(slot):
            return True, None, request.task, round((self.now - request.start_at) * TOKENS_PER_S)
        return (False,)

    def _socket(self, request):
        gone, age_s = self.now > request.hang_up_at, round(self.now - request.start_at, 3)
        heard_s = round(self.now - request.hang_up_at, 3) if gone else age_s
        state, port = "CLOSE_WAIT" if gone else "ESTABLISHED", 20_000 + request.task % 40_000
        activity = age_s, age_s + 0.001, heard_s, 900, 0, 0
        return ClientSocket(0, 1, self.now, state, request.address, port, None, False, None, *activity)
