"""Whether a log is that of the server that is polled: both then name the same task as the newest."""

from collections import deque
from collections.abc import Sequence

from slothound.records.types import SlotSample
from slothound.records.watched import LoggedEvent

_REMEMBERED = 64
_LAG_S = 1


class SameServer:
    def __init__(self) -> None:
        self._votes = 0  # two servers' numbers may agree by chance, and a line may be lost
        self._launches: deque[LoggedEvent] = deque(maxlen=_REMEMBERED)
        self._samples: Sequence[SlotSample] = ()
        self._first: tuple[int | None, float] | None = None  # the first poll's newest task, and its time
        self._doubted = False
        self._counted: object = None  # what the last vote was about

    @property
    def agrees(self) -> bool:
        """Also where there are no slots to hold it against."""
        return self._votes > 0 or self._first is None

    @property
    def differs(self) -> bool:
        return self._votes < 0

    def polled(self, samples: Sequence[SlotSample]) -> None:
        self._samples = samples or self._samples

    def logged(self, events: Sequence[LoggedEvent]) -> None:
        """Judges the last poll, so `events` must have been read after it."""
        for event in events:
            if event.kind == "started":
                self._launches.clear()
            elif event.kind == "launched":
                self._launches.append(event)
        samples, self._samples = self._samples, ()
        if not samples:
            return
        newest = max(samples, key=lambda sample: -1 if sample.task is None else sample.task)
        self._first = first_task, first_at = self._first or (newest.task, newest.sent_at)
        # Each model of a router numbers its own tasks, and /slots numbers their slots on from one to the next.
        for launch in reversed(self._launches):
            shown = samples if launch.process else [newest] * (launch.slot == newest.slot)
            if any(sample.task == launch.task for sample in shown):
                self._vote(launch.task, 1)
                return
        unshown = [each.task for each in self._launches if first_at < each.at < newest.sent_at - _LAG_S]
        if unshown or newest.task not in (first_task, None):
            if self._doubted:
                self._vote((newest.task, unshown[-1:]), -1)
            self._doubted = True  # at first, the line may be on its way

    def _vote(self, about: object, vote: int) -> None:
        if about != self._counted:
            self._votes = min(max(self._votes + vote, -1), 2)
        self._doubted, self._counted = False, about
