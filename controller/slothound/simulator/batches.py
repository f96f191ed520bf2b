"""Prefill in logical batches, as llama-server does it. The simulator uses this only when it has a `batch_size`.

A batch has one token of each slot that decodes, and fills up with the prompts that wait, in order. Until it is over,
no slot gets a token, and the server takes up no request, hang-up or poll.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from slothound.clock import now
from slothound.simulator.settings import SimulatorSettings
from slothound.simulator.truth import RequestEnded


@dataclass(eq=False)
class BatchMember:
    truth: RequestEnded
    unread_tokens: int
    first_token: Callable[[float], None]  # given the start of its first batch
    next_token: Callable[[float], object]
    began_at: float | None = None


class Batches:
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
