"""Reads running and waiting requests from a Prometheus page. No other metric says whether a server is busy."""

import math
import re
from typing import NamedTuple

from slothound.servers.control_client import Reply

# What follows a metric's name: labels, whose quoted values may hold anything, the value, and perhaps a timestamp.
_SAMPLE = re.compile(r'(?:[ \t]*\{(?:[^"}]|"(?:[^"\\]|\\.)*")*\}[ \t]*|[ \t]+)(\S+)(?:[ \t]+-?\d+)?\s*')
_MAX_REQUESTS = 1e9


class Gauges(NamedTuple):
    running: int
    queued: int | None  # None where the server has no such gauge


def read_gauges(reply: Reply, running_name: str, queued_name: str) -> Gauges | None:
    """Each is summed over its labels. None without a gauge of running requests, or if any value is not a count."""
    if reply.status != 200:
        return None
    page = reply.body.decode("utf-8", "replace")
    try:
        running, queued = _total(page, running_name), _total(page, queued_name)
    except ValueError:
        return None
    return None if running is None else Gauges(running, queued)


def _total(page: str, name: str) -> int | None:
    samples = re.findall(rf"^[ \t]*{re.escape(name)}(?![\w:])(.*)", page, re.MULTILINE)
    values = [float(found[1]) if (found := _SAMPLE.fullmatch(sample)) else math.nan for sample in samples]
    if not all(0 <= value < _MAX_REQUESTS for value in values):
        raise ValueError(name)
    return sum(map(math.ceil, values)) if values else None
