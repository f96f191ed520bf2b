"""Keeps one cell's leftovers out of the next: every cell starts on a live server whose slots hold nothing of ours."""

import math
from collections import Counter
from collections.abc import Callable
from functools import partial

import gevent

from slothound.errors import CannotMeasure
from slothound.formatting import plural
from slothound.ledger.evidence import sockets
from slothound.ledger.pinned_slots import SLOWEST_PREFILL
from slothound.recording.poll_schedule import Sampler
from slothound.records.types import CLOSED_BY_US
from slothound.scenario.distributions import largest
from slothound.scenario.model import Scenario
from slothound.servers.launch.child_process import ChildProcess
from slothound.servers.manager import ReadyServer, ServerManager
from slothound.servers.poller import PollResult

_BLIND_WAIT_S = 2.5  # where nothing shows the slots: time for a quiet server to notice closed connections
_FOREIGN_WAIT_S = 3  # for requests that cannot be ours
_STUCK_S = 6  # of quick polls that show the same count, beyond what the slowest prefill would take
_AT_REST_CORES = 0.02
_WORKING_PATIENCE = 5  # times the idle timeout, for a server that is seen to be working
_QUIET_WAIT_S = 15  # a shorter wait is not worth a message
_UNREPORTED_IDS = 100_000  # what a lost worker may have sent after its last batch


class SlotsBusy(CannotMeasure):
    """A server that is not ours to restart still works on our requests."""


def _kept_sockets(result: PollResult) -> int:
    at_rest = result.poll.server_cpu is not None and result.poll.server_cpu < _AT_REST_CORES
    return 0 if at_rest else len(sockets.peers(result.poll, sockets.HALF_CLOSED))


def _keeps_fewer(before: int, result: PollResult) -> bool:
    return _kept_sockets(result) < before


class IdleWaiter:
    def __init__(self, manager: ServerManager, say: Callable[[str], None]) -> None:
        self.last: PollResult | None = None  # the poll on which the next cell starts
        self._manager, self._say = manager, say
        self._our_ids: list[range] = []
        self._loaded: ChildProcess | None = None  # the server of our own that had the last load
        self._shared = False  # others use this server too, so only our own requests are waited for
        self._waited_in_vain = False
        self._keeps_sockets = False  # for good, so they are not waited for again
        self._still: tuple[object, float] = (None, 0)  # what the busy slots show, and since when

    def claim(self, ids: range) -> None:
        """Requests with these ids are ours."""
        self._our_ids.append(range(ids.start, ids.stop + _UNREPORTED_IDS))
        self._loaded = self._manager.server

    def _ours(self, result: PollResult) -> bool:
        busy = [slot.seed for slot in result.slots if slot.busy and slot.seed is not None]
        return any(request_id in ids for request_id in busy for ids in self._our_ids)

    def _settled(self, result: PollResult) -> bool:
        """A server that does not answer is not waited for: that is a fault of its own."""
        return result.idle or bool(result.poll.error) or (self._shared and not self._ours(result))

    def _stuck(self, result: PollResult, scenario: Scenario) -> bool:
        """Whether the busy slots have stood still for so long that waiting will not free them."""
        shown = [(slot.slot, slot.task, slot.decoded) for slot in result.slots if slot.busy]
        at = result.poll.answered_at
        if shown != self._still[0] or at - result.poll.sent_at > 1:  # a slow answer is evidence of a long batch
            self._still = shown, at
        workloads = [client.workload for client in scenario.clients.values()]
        longest = max(
            math.inf if each.prompts or each.agent else largest(each.prompt_tokens) * each.turns for each in workloads
        )
        return bool(shown) and at - self._still[1] > _STUCK_S + longest / SLOWEST_PREFILL

    def settle(self, sampler: Sampler, scenario: Scenario, outcomes: Counter[str]) -> None:
        """After a cell. These polls belong to it, and show how long its slots took to come free."""
        if sampler.sees_server:
            self._wait_for_slots(sampler, scenario, scenario.server.idle_timeout)
            self._waited_in_vain = not (sampler.last and self._settled(sampler.last))
        elif outcomes.keys() & CLOSED_BY_US:
            gevent.sleep(min(_BLIND_WAIT_S, scenario.server.idle_timeout))
            self._wait_for_sockets(sampler, scenario.server.idle_timeout)

    def _wait_for_sockets(self, sampler: Sampler, limit_s: float) -> None:
        """A server that keeps closed connections, and is not at rest, may still be working for them.

        The wait goes on for as long as one of them goes in every `limit_s`. Requests that share a batch all end late.
        """
        if not (sampler.last and sampler.last.poll.sockets) or self._keeps_sockets:
            return
        last = sampler.poll()
        limit_s *= 1 if last.poll.server_cpu is None else _WORKING_PATIENCE
        if (kept := _kept_sockets(last)) and not sampler.wait_until(partial(_keeps_fewer, 1), _QUIET_WAIT_S):
            self._say(f"Waiting for the server, which still keeps {plural(kept, 'connection')} that we closed")
        while (kept := _kept_sockets(sampler.last)) and not self._keeps_sockets:
            self._keeps_sockets = not sampler.wait_until(partial(_keeps_fewer, kept), limit_s)
        if kept:
            self._say(f"The server kept them for over {limit_s:g} s. If it works on for them, that slows what follows")

    def idle_server(self, scenario: Scenario) -> ReadyServer:
        """Before a cell. A server of our own that is silent or stays busy is started again, once."""
        manager, limit_s = self._manager, scenario.server.idle_timeout
        ready, result = self._wait(scenario)
        silent = result.silent if ready.poller.sees_server and scenario.slots == "sample" else not ready.healthy()
        stuck = self._stuck(result, scenario)
        resized = bool(result.slots) and len(result.slots) != ready.facts.slots
        if silent or resized or (manager.server and manager.server is self._loaded and not self._settled(result)):
            if manager.server:
                busy = "has a stuck slot" if stuck else f"still has busy slots {limit_s:g} s after the load stopped"
                why = "does not answer" if silent else busy
                self._say(f"The server {why}, so it is started again.{manager.log_tail()}")
            manager.reset()
            ready, result = self._wait(scenario)
        if self._settled(result):
            return ready
        if self._ours(result) and stuck:
            raise SlotsBusy(
                "A slot is stuck: it still holds a request of ours, and makes no tokens. Restart the server."
            )
        if self._ours(result):
            raise SlotsBusy(
                f"The slots never went idle: {limit_s:g} s after the load stopped, the server is still working on "
                "requests of ours. Wait for it, or restart it; server.idle_timeout sets that limit."
            )
        self._shared = True
        self._say(
            "The server is busy with requests that we cannot match to ours, so others may be using it. "
            "Their slot time shows as `foreign`, and their load is in every latency"
        )
        return ready

    def _wait_for_slots(self, sampler: Sampler, scenario: Scenario, limit_s: float) -> None:
        sampler.wait_until(lambda result: self._settled(result) or self._stuck(result, scenario), limit_s)

    def _wait(self, scenario: Scenario) -> tuple[ReadyServer, PollResult]:
        ready = self._manager.prepare(scenario)
        sampler = Sampler(ready.poller, scenario.server.hang_timeout, ask_server=scenario.slots == "sample")
        if not self._settled(sampler.poll()):
            had_load = self._our_ids and self._manager.server is self._loaded
            if not (had_load and self._waited_in_vain):
                self._wait_for_slots(sampler, scenario, scenario.server.idle_timeout if had_load else _FOREIGN_WAIT_S)
        assert sampler.last
        self.last, self._waited_in_vain = sampler.last, False
        return ready, sampler.last
