"""How late the system may let a timer fire on purpose, to save power. Data on a socket wakes a worker all the same."""

import sys
from contextlib import suppress
from pathlib import Path

_MACOS_SLACK_S = 0.1  # it takes 5 to 10 ms, and 75 ms from a process in the background, and does not say which
_NEGLIGIBLE_S = 0.002


def _slack_s() -> float:
    if sys.platform == "darwin":
        return _MACOS_SLACK_S
    with suppress(OSError, ValueError):
        slack_s = int(Path("/proc/self/timerslack_ns").read_text()) / 1e9
        return slack_s if slack_s > _NEGLIGIBLE_S else 0
    return 0


SLACK_S = _slack_s()
