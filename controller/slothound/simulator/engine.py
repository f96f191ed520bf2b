"""The state that all requests share."""

import asyncio
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import BinaryIO

import msgspec

from slothound.clock import now
from slothound.simulator.pacer import Pacer
from slothound.simulator.settings import SimulatorSettings
from slothound.simulator.slots import Slots
from slothound.simulator.truth import RequestEnded, RequestReceived
from slothound.socket_buffers import received_unread_bytes

_FRAME_BYTES = 240
_HIDDEN_FRAMES = 32


def _padding() -> bytes:
    """A comment to go with each token, where a slow reader's socket would otherwise hide a whole answer."""
    size = min(received_unread_bytes() // _HIDDEN_FRAMES - _FRAME_BYTES, 15_000)
    return b"%x\r\n:%b\n\r\n" % (size + 2, b" " * size) if size > 0 else b""


@dataclass(eq=False)
class BatchMember:
    truth: RequestEnded
    unread_tokens: int
    first_token: Callable[[float], None]  # given the start of its first batch
    next_token: Callable[[float], object]
    began_at: float | None = None


class Batches:
    """Prefill in logical batches, as llama-server does it. It has members only if there is a `batch_size`.

    A batch has one token of each slot that decodes, and fills up with the prompts that wait, in order. Until it is
    over, no slot gets a token, and the server takes up no request, hang-up or poll.
    """

    def __init__(self, settings: SimulatorSettings, token_gap_s: Callable[[], float]) -> None:
        self.ends_at: float | None = None  # None between two batches
        self.members: dict[int, BatchMember] = {}  # by task
        self._settings, self._token_gap_s = settings, token_gap_s
        self._deferred: list[Callable[[], None]] = []

    def between(self, action: Callable[[], None]) -> None:
        """Does it now, or when the batch that is under way is over."""
        if self.ends_at is None:
            action()
        else:
            self._deferred.append(action)

    def add(self, task: int, member: BatchMember) -> None:
        self.members[task] = member
        asyncio.get_running_loop().call_soon(self._begin)  # requests that arrive together share a batch

    def _begin(self) -> None:
        waiting = [each for each in self.members.values() if each.unread_tokens]
        if self.ends_at is not None or not waiting:
            return
        settings, began_at, decoding = self._settings, now(), len(self.members) - len(waiting)
        room, taken = max(1, (settings.batch_size or 0) - decoding), {}
        for member in waiting:
            if tokens := min(room, member.unread_tokens):
                room -= tokens
                first_s = settings.first_token_s * (member.began_at is None)
                taken[member] = tokens, first_s + tokens / settings.prefill_tokens_per_s
                member.began_at = member.began_at or began_at
        cost_s = settings.batch_cost_s / len(taken)
        taken = {member: (tokens, seconds + cost_s) for member, (tokens, seconds) in taken.items()}
        batch_s = sum(seconds for _, seconds in taken.values()) + self._token_gap_s() * bool(decoding)
        self.ends_at = began_at + batch_s
        asyncio.get_running_loop().call_later(batch_s, self._end, taken)

    def _end(self, taken: dict[BatchMember, tuple[int, float]]) -> None:
        for member in list(self.members.values()):
            if member in taken:
                member.unread_tokens -= taken[member][0]
                member.truth.prefill_s += taken[member][1]
                if not member.unread_tokens:
                    member.first_token(member.began_at or 0)
            elif not member.unread_tokens:
                for cause, (_, seconds) in taken.items():
                    blocked_by, seed = member.truth.blocked_by, str(cause.truth.seed)
                    blocked_by[seed] = blocked_by.get(seed, 0) + seconds
                member.next_token(now())
        self.ends_at, deferred, self._deferred = None, self._deferred, []
        for action in deferred:
            action()
        self._begin()


class Engine:
    def __init__(self, settings: SimulatorSettings, truth_file: BinaryIO) -> None:
        self.settings = settings
        self._truth_file = truth_file
        self.slots = Slots(settings.parallel, settings.host_cache_tokens)
        self.pacer = Pacer()
        self.batches = Batches(settings, lambda: self.token_gap_s)
        self.task_ids = itertools.count()
        self.running: dict[int, Callable[[], None]] = {}  # task -> how to end it at shutdown
        self.last_result_at = 0.0  # of any task: a streamed token, a finished answer, /slots or /metrics
        self.token_gap_s = 1 / settings.tokens_per_s
        self.prompt_tokens_total = self.predicted_tokens_total = 0
        self.prompt_total_s = self.predicted_total_s = 0.0
        self._decoding = 0
        self.padding = _padding() if settings.profile == "backpressure" else b""

    def add_decoding(self, change: int) -> None:
        self._decoding += change
        self.token_gap_s = (1 + self.settings.slowdown * max(self._decoding - 1, 0)) / self.settings.tokens_per_s

    def log_truth(self, line: RequestReceived | RequestEnded) -> None:
        self._truth_file.write(msgspec.json.encode(line) + b"\n")

    def shut_down(self) -> None:
        self.slots.queue.clear()  # or the slots freed below would start what waits
        for end in list(self.running.values()):
            end()
