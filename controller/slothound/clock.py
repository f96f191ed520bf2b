"""Unix time that never steps: the wall clock is read once, and the monotonic clock runs on from there."""

import time

EPOCH_S = time.time() - time.monotonic()


def resync() -> None:
    """For a process that outlasts the machine's sleep or a change of its clock, and has noted the step."""
    global EPOCH_S
    EPOCH_S = time.time() - time.monotonic()


def now() -> float:
    return time.monotonic() + EPOCH_S
