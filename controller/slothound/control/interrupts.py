"""What Ctrl-C, SIGTERM and a closed terminal do.

The first is held until the controller is waiting, and raised there as KeyboardInterrupt: in the middle of an import or
a write it would leave a traceback or a torn record. Others in the next moments are ignored, since wrappers pass a
signal on twice and the partial report is on its way. A later one ends the process at once.
"""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

from slothound.errors import EXIT_INTERRUPTED

PATIENCE_S = 3
_first_at: list[float] = []
_listeners: list[Callable[[], object]] = []


def _on_signal(*_: object) -> None:
    if not _first_at:
        _first_at.append(monotonic())
        for listener in _listeners:
            listener()
    elif monotonic() - _first_at[0] > PATIENCE_S:
        try:
            os.write(2, b"\x1b[?25h" * os.isatty(2) + b"\nStopped. `slothound report` can still read the records.\n")
        finally:
            os._exit(EXIT_INTERRUPTED)


def received() -> bool:
    return bool(_first_at)


def hold() -> None:
    """From now on, a signal has effect only inside `interruptible`."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) is not signal.SIG_IGN:  # nohup must keep working
            signal.signal(number, _on_signal)


@contextmanager
def interruptible() -> Iterator[None]:
    import gevent

    caller, loop = gevent.getcurrent(), gevent.get_hub().loop

    def throw() -> None:
        if listener in _listeners:
            caller.throw(KeyboardInterrupt)

    def listener() -> None:
        loop.run_callback_threadsafe(throw)

    hold()
    _listeners.append(listener)
    try:
        if _first_at:
            raise KeyboardInterrupt
        yield
    finally:
        _listeners.remove(listener)
