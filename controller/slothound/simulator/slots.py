"""The slots, the first-in-first-out queue for them, each slot's prompt cache, and the cache in host memory."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field

_MIN_SIMILARITY = 0.1  # llama-server's --slot-prompt-similarity
_KEPT_SHARE = 0.5  # a slot that would keep less of its cache saves it to host memory first


def _shared_prefix(cache: list[str], prompt: list[str]) -> int:
    pairs = enumerate(zip(cache, prompt, strict=False))
    return next((index for index, (old, new) in pairs if old != new), min(len(cache), len(prompt)))


@dataclass(slots=True)
class Slot:
    """All but `busy` outlive the task, and the counts stay the last task's until the next one's first token."""

    id: int
    busy: bool = False
    task: int | None = None
    params: bytes = b""
    n_remain: int = -1
    n_decoded: int = 0
    cache: list[str] = field(default_factory=list)

    def shared_prefix(self, prompt: list[str]) -> int:
        return _shared_prefix(self.cache, prompt)


StartTask = Callable[[Slot], None]


class Slots:
    def __init__(self, count: int, host_cache_tokens: int = 0) -> None:
        self.all = [Slot(index) for index in range(count)]
        self.idle = OrderedDict((slot.id, slot) for slot in reversed(self.all))  # the longest idle comes first
        self.queue: OrderedDict[int, tuple[list[str], StartTask]] = OrderedDict()
        self._host_cache_tokens = host_cache_tokens
        self._saved: list[list[str]] = []  # the oldest first

    def request(self, task: int, prompt: list[str], start: StartTask) -> None:
        """Calls `start` with a slot, now or when this task's turn comes."""
        if not self.idle:
            self.queue[task] = prompt, start
            return
        slot = self.idle.pop(self._choose(prompt).id)
        slot.busy = True
        self._swap_cache(slot, prompt)
        start(slot)

    def release(self, slot: Slot) -> None:
        if self.queue:
            _, (prompt, start) = self.queue.popitem(last=False)
            self._swap_cache(slot, prompt)
            start(slot)
        else:
            slot.busy = False
            self.idle[slot.id] = slot

    def _swap_cache(self, slot: Slot, prompt: list[str]) -> None:
        """As llama-server's --cache-ram: saves what the slot would lose, and loads a saved prompt that fits better."""
        if not self._host_cache_tokens or slot.shared_prefix(prompt) > _KEPT_SHARE * len(slot.cache):
            return
        self._saved.append(slot.cache)
        best = max(reversed(self._saved), key=lambda saved: _shared_prefix(saved, prompt))
        if _shared_prefix(best, prompt) >= _KEPT_SHARE * len(best):
            self._saved.remove(best)
            slot.cache = best
        while sum(map(len, self._saved)) > self._host_cache_tokens:
            del self._saved[0]

    def _choose(self, prompt: list[str]) -> Slot:
        """The idle slot that has most of the prompt cached, if that is enough to matter, or else the longest idle."""
        best, to_beat = next(iter(self.idle.values())), int(_MIN_SIMILARITY * len(prompt))
        for slot in reversed(self.idle.values()):
            if slot.task is None or to_beat == len(prompt):  # from here on they were never used
                break
            # One comparison rules out nearly every slot, which counts when there are thousands.
            could_beat = len(slot.cache) > to_beat and slot.cache[to_beat] == prompt[to_beat]
            if could_beat and (shared := slot.shared_prefix(prompt)) > to_beat:
                best, to_beat = slot, shared
        return best
