"""How many files a process may open. Each connection is one."""

import os
import resource
import sys
from contextlib import suppress

_MAC_OPEN_MAX = 10240  # it refuses more, whatever hard limit it reports
_SELECT_FILES = 1024


def raise_open_file_limit() -> int:
    """macOS starts at 256. Returns the limit now in force."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (65536, _MAC_OPEN_MAX):
        wanted = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        if soft == resource.RLIM_INFINITY or soft >= wanted:
            return wanted
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            return wanted
    return soft


def limit_worker_files() -> int:
    """Returns how many files a worker may open.

    On macOS gevent's loop waits with select(), which may fail as a whole past 1,024 descriptors. With the limit there,
    only the connection that is one too many fails, and says why.
    """
    limit = raise_open_file_limit()
    if sys.platform != "darwin" or os.environ.get("GEVENT_BACKEND") == "kqueue" or limit <= _SELECT_FILES:
        return limit
    resource.setrlimit(resource.RLIMIT_NOFILE, (_SELECT_FILES, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    return _SELECT_FILES
