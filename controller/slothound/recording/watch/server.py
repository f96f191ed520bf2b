"""Finds out what the watched server is, again after each restart, and asks it only what is safe to ask."""

import math
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import NamedTuple, TypeVar

import psutil
from msgspec.structs import replace

from slothound import clock
from slothound.errors import BadInput
from slothound.recording.poll_schedule import Sampler
from slothound.recording.watch.rest import ModelRest, shows_request
from slothound.records.server_title import UNKNOWN_SERVER
from slothound.records.tables import as_text
from slothound.records.types import ServerFacts
from slothound.records.watch_folder import WatchSource
from slothound.records.watched import ClientSocket, ServerState, ServerStatus, SocketSample
from slothound.servers.adapters import detect
from slothound.servers.adapters.base import ServerAdapter, SleepState
from slothound.servers.control_client import HEALTH_S, ControlClient, NoAnswer, Reply, Untrusted
from slothound.servers.discovery import identified
from slothound.servers.poller import Poller, PollResult
from slothound.servers.sockets.reader import SocketReader
from slothound.text import one_line

POLL_TIMEOUT_S = 60  # the answer that ends a long batch is the evidence of it
_HEALTH_EVERY_S = 10  # where there is no poll
_DISCOVER_EVERY_S = 60  # where there is no evidence, by which a restart would show
_Found = TypeVar("_Found")
SocketRows = list[ClientSocket | SocketSample]


class ServerReading(NamedTuple):
    """The rows of one turn. Their `cell` is left to the recorder."""

    status: ServerStatus
    poll: PollResult | None
    sockets: SocketRows


class WatchedServer:
    def __init__(self, control: ControlClient, *, never_sleeps: bool = False) -> None:
        self._control, self._never_sleeps = control, never_sleeps
        self.facts = ServerFacts(control.url)
        self.reached = False  # ever
        self.trouble: str | None = None  # why it was last found down or silent
        self._adapter: ServerAdapter | None = None
        self._sampler: Sampler | None = None  # None until it is discovered, and once it may be another
        self._sockets: SocketReader | None = None
        self._sees_clients = False
        self._process: psutil.Process | None = None
        self._rests: dict[str | None, ModelRest] = {}
        self._last_task, self._green = -1, False
        self._discovered_at = self._health_at = -math.inf

    @property
    def interval_s(self) -> tuple[float, float]:
        return (self._adapter or ServerAdapter).poll_interval_s

    @property
    def evidence(self) -> list[WatchSource]:
        has_slots = self.reached and not self.facts.slots_off
        has: dict[WatchSource, bool] = {"slots": has_slots, "gauge": self.facts.has_metrics}
        has["sockets"] = self._sees_clients
        return [source for source, found in has.items() if found]

    @property
    def awaits_model(self) -> bool:
        """A router that has had none loaded yet."""
        return self.facts.router and not self.facts.model_slots

    @property
    def no_sockets(self) -> str | None:
        return self._sockets.unavailable if self._sockets else None

    @property
    def sleeps_after_s(self) -> float | None:
        """The least of its models'. None if any is unknown."""
        times = [rest.sleeps_after_s for rest in self._rests.values()]
        return None if None in times else min(filter(None, times), default=math.inf)

    @property
    def sees_activity(self) -> bool:
        """Without asking the server."""
        return all(rest.process for rest in self._rests.values())

    def meet(self) -> None:
        """Finds out what it is, if it is up. Raises BadInput for a wrong key or certificate."""
        self._guarded(self._discover)

    def read(self, *, logged: bool | None) -> ServerReading:
        """`logged`: its log has shown a request since the last turn; None without a log. It may take a minute."""
        state = self._guarded(self._discover) if self._needs_discovery() else "up"
        found = self._guarded(lambda: self._poll_if_safe(logged)) if state == "up" else state
        return found if isinstance(found, ServerReading) else self._absent(found)

    def _guarded(self, ask: Callable[[], _Found]) -> _Found | ServerState:
        try:
            return ask()
        except (NoAnswer, BadInput) as error:
            if isinstance(error, BadInput) and not self.reached:
                raise
            if isinstance(error, Untrusted) and not self.reached:
                raise BadInput(
                    f"No trusted TLS connection to {self._control.url}: {error}. If it uses an authority of your own, "
                    "name its certificate with --ca-file FILE. If it speaks plain HTTP, use http://."
                ) from None
            self.trouble = str(error)
            return "down"

    def read_sockets(self) -> SocketRows:
        return self._sockets.read(0, round(clock.now(), 6)) if self._sockets else []

    def check_health(self) -> ServerStatus:
        """For while a poll waits for its answer."""
        try:
            return self._status(self._health(), healthy=self._green)
        except NoAnswer as error:
            self.trouble = str(error)
            return self._status("up", healthy=False)

    def _needs_discovery(self) -> bool:
        processes = filter(None, [self._process, *(rest.process for rest in self._rests.values())])
        if self._sampler is None or not all(each.is_running() for each in set(processes)):
            return True
        return (
            not (self._process or self._sampler.sees_server) and monotonic() > self._discovered_at + _DISCOVER_EVERY_S
        )

    def _discover(self) -> ServerState:
        if (state := self._health()) != "up":
            return state
        adapter = detect(self._control)
        adapter.check_api_key()
        facts = identified(adapter.passive_facts(), adapter, None, Reply(0, b""))
        states = adapter.sleep_states()
        if (state := self._health()) != "up":  # what it said while it stopped or started is not to be trusted
            return state
        if not (facts.router and self.facts.router and not facts.model_slots):  # or it has merely unloaded them
            self.facts = replace(facts, model=facts.model and one_line(facts.model, 200)).without_secrets()
        if type(adapter) is not type(self._adapter) or self.no_sockets:
            name = "" if facts.simulated else adapter.process_name
            self._sockets = SocketReader(self._control.address, name, self._control.own_ports)
        direct = any(isinstance(row, SocketSample) and row.direct for row in self.read_sockets())
        is_model_server = not adapter.is_gateway and (adapter.name != UNKNOWN_SERVER or bool(adapter.models))
        self._sees_clients = not self.no_sockets and (direct or not facts.slots_off) and is_model_server
        process = _process(self._sockets.listener() if self._sockets else None)
        self._process = self._process if process == self._process else process  # a clock's step moves its start
        self._rests = {
            name: self._rest(adapter, states[name], direct=direct)
            for name in facts.model_slots or [None]
            if name in states
        }
        self._adapter, self._sampler = adapter, Sampler(Poller(adapter, facts, None), POLL_TIMEOUT_S)
        self.reached, self._last_task, self._discovered_at = True, -1, monotonic()
        return "up"

    def _rest(self, adapter: ServerAdapter, state: SleepState, *, direct: bool) -> ModelRest:
        if state.asleep is None or (self._never_sleeps and not state.asleep):
            return ModelRest(math.inf)
        process, command = self._process if direct else None, state.command
        with suppress(psutil.Error):
            if process and command:
                children, process = process.children(), None
                process = next((each for each in children if each.cmdline()[1:] == command[1:]), None)
            elif process:
                command = process.cmdline()
        after_s = adapter.sleeps_after_s(command or [])
        return ModelRest(None if state.asleep and after_s == math.inf else after_s, process)

    def _poll_if_safe(self, logged: bool | None) -> ServerReading:
        assert self._adapter
        if self.facts.router or self.sleeps_after_s != math.inf:
            states = self._adapter.sleep_states()
            if states.keys() != self._rests.keys() and (state := self._discover()) != "up":
                return self._absent(state)
        else:
            states = dict.fromkeys(self._rests, SleepState())
        assert self._sampler
        awake = {name: rest for name, rest in self._rests.items() if name in states and not states[name].asleep}
        for name in self._rests.keys() - awake.keys():
            self._rests[name].fell_asleep()
        if not awake:
            return ServerReading(self._status("sleeping"), None, self.read_sockets())
        if not self._sampler.sees_server:
            return self._without_poll()
        activity = self._activity(awake, logged)
        due = [name for name, rest in awake.items() if rest.is_due(monotonic(), activity.get(name))]
        if any(activity[name] is None for name in awake.keys() - due):  # it may be at work, and must not be asked
            return ServerReading(self._status("up"), None, self.read_sockets())
        if not due:
            return ServerReading(self._status("resting"), None, self.read_sockets())
        self._sampler.poller.resting = self._rests.keys() - due
        return self._poll(self._sampler, due)

    def _activity(self, awake: dict[str | None, ModelRest], logged: bool | None) -> dict[str | None, bool | None]:
        """Of each model that can sleep. A router's sockets and log do not tell which model a request is for."""
        found = {name: rest.uses_cpu(monotonic()) for name, rest in awake.items() if rest.sleeps_after_s != math.inf}
        if not found or len(self._rests) > 1:
            return found
        rows = self.read_sockets()
        connected = shows_request([row for row in rows if isinstance(row, ClientSocket)]) if rows else None
        direct = any(isinstance(row, SocketSample) and row.direct for row in rows)
        signs = [*found.values(), logged, connected if direct else connected or None]
        return dict.fromkeys(found, any(signs) if any(each is not None for each in signs) else None)

    def _poll(self, sampler: Sampler, due: list[str | None]) -> ServerReading:
        status, result = self._status("up"), sampler.poll()
        sockets = self.read_sockets()
        if error := result.poll.error:
            self._sampler = sampler if result.silent else None
            poll = replace(result.poll, error=error.partition(": ")[0])  # the rest is the server's own text
            try:
                state = self._health()
            except NoAnswer as failure:
                self.trouble, state = str(failure), "down"
            status = self._status(state, healthy=self._green) if state == "up" else self._absent(state).status
            return ServerReading(status, result._replace(poll=poll), sockets)
        if result.slots and len(result.slots) != self.facts.slots:
            self._sampler = None
            return ServerReading(status, None, sockets)
        last_task = max([-1, *(each.task for each in result.slots if each.task is not None)])
        if last_task < self._last_task and not (self._process or self.facts.router):  # it has restarted
            self._sampler = None
        self._last_task, first = last_task, 0
        for name, rest in self._rests.items():
            slots = result.slots[first : (first := first + self.facts.model_slots.get(name or "", len(result.slots)))]
            if name in due:
                idle = not any(each.busy for each in slots) if slots else result.idle
                rest.polled(monotonic(), idle=idle, tasks=[each.task for each in slots] or result.poll.prefilled_total)
        return ServerReading(status, result, sockets)

    def _without_poll(self) -> ServerReading:
        """/health is asked at once if it has stopped listening, and never while it listens with no connection."""
        sockets = self.read_sockets()
        asked_lately = monotonic() < self._health_at + _HEALTH_EVERY_S
        if (sockets and (asked_lately or len(sockets) == 1)) if self._process else asked_lately:
            return ServerReading(self._status("up"), None, sockets)
        if (state := self._health()) != "up":
            return self._absent(state)
        return ServerReading(self._status("up", healthy=self._green), None, self.read_sockets())

    def _health(self) -> ServerState:
        self._health_at, self._green = monotonic(), False
        reply = self._control.health(HEALTH_S)
        self._green, self.trouble = reply.status == 200, None
        if reply.status in (502, 504):
            raise NoAnswer(f"a proxy answers HTTP {reply.status} for it")
        return "loading" if reply.loading else "up"

    def _absent(self, state: ServerState) -> ServerReading:
        self._sampler = self._process = None
        return ServerReading(self._status(state, healthy=False), None, [])

    def _status(self, state: ServerState, *, healthy: bool | None = None) -> ServerStatus:
        pid, started_at = (self._process.pid, self._process.create_time()) if self._process else (None, None)
        model = self.facts.models and as_text(one_line(self.facts.models, 200))
        return ServerStatus(0, 1, round(clock.now(), 6), state, healthy, pid, started_at, self.facts.slots, model)


def _process(pid: int | None) -> psutil.Process | None:
    with suppress(psutil.Error):
        if pid:
            process = psutil.Process(pid)
            process.create_time()  # which it keeps
            return process
    return None
