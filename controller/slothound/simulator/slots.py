"""The slots, the first-in-first-out queue for them, and each slot's prompt cache."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field

_MIN_SIMILARITY = 0.1  # llama-server's --slot-prompt-similarity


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
        pairs = enumerate(zip(self.cache, prompt, strict=False))
        return next((index for index, (old, new) in pairs if old != new), min(len(self.cache), len(prompt)))


StartTask = Callable[[Slot], None]


class Slots:
    def __init__(self, count: int) -> None:
        self.all = [Slot(index) for index in range(count)]
        self.idle = OrderedDict((slot.id, slot) for slot in reversed(self.all))  # the longest idle comes first
        self.queue: OrderedDict[int, StartTask] = OrderedDict()

    def request(self, task: int, prompt: list[str], start: StartTask) -> None:
        """Calls `start` with a slot, now or when this task's turn comes."""
        if not self.idle:
            self.queue[task] = start
            return
        slot = self.idle.pop(self._choose(prompt).id)
        slot.busy = True
        start(slot)

    def release(self, slot: Slot) -> None:
        if self.queue:
            _, start = self.queue.popitem(last=False)
            start(slot)
        else:
            slot.busy = False
            self.idle[slot.id] = slot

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
