"""`--budget`: the time that a whole command may take, from its start to its last report."""

import math
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from time import monotonic

from slothound.control import interrupts

# Set aside for stopping the load and the server and for writing the reports, which take longer after a long run.
_WRAP_UP_S, _WRAP_UP_SHARE, _WRAP_UP_MOST = 6, 0.01, 1 / 3


class OutOfTime(BaseException):
    """Like KeyboardInterrupt, it is raised where the controller waits, and no handler of faults catches it."""


class Budget:
    """Its time runs from when it is made. With no `total_s`, it never runs out."""

    def __init__(self, total_s: float | None = None, now: Callable[[], float] = monotonic) -> None:
        self.total_s, self._now, self._began_at = total_s, now, now()

    def spent_s(self) -> float:
        return self._now() - self._began_at

    def left_s(self) -> float:
        """What can still be spent on measuring."""
        if self.total_s is None:
            return math.inf
        wrap_up_s = min(_WRAP_UP_S + _WRAP_UP_SHARE * self.total_s, _WRAP_UP_MOST * self.total_s)
        return max(0, self.total_s - wrap_up_s - self.spent_s())

    def allows(self, length_s: float) -> bool:
        return length_s < self.left_s()

    @contextmanager
    def enforced(self) -> Iterator[None]:
        """Raises OutOfTime in the caller, once, whatever it is waiting for."""
        import gevent

        caller = gevent.getcurrent()

        def throw() -> None:
            if not interrupts.received():  # or it would cut short the stop that Ctrl-C began
                caller.throw(OutOfTime)

        if not self.left_s():
            raise OutOfTime
        with closing(gevent.get_hub().loop.timer(min(self.left_s(), 1e9))) as timer:
            timer.start(throw, update=True)
            yield
