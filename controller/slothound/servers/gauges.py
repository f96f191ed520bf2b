"""The gauges of running and waiting requests in a /metrics page. No other metric says whether a server is busy."""

import math
import re
from typing import NamedTuple

from slothound.servers.control_client import Reply

_RUNNING = ("llamacpp:requests_processing", "vllm:num_requests_running")
_QUEUED = ("llamacpp:requests_deferred", "vllm:num_requests_waiting")
# What follows a metric's name: labels, whose quoted values may hold anything, the value, and perhaps a timestamp.
_SAMPLE = re.compile(r'(?:[ \t]*\{(?:[^"}]|"(?:[^"\\]|\\.)*")*\}[ \t]*|[ \t]+)(\S+)(?:[ \t]+-?\d+)?\s*')
_MAX_REQUESTS = 1e9


class Gauges(NamedTuple):
    running: int
    queued: int | None  # None where the server has no such gauge


def read_gauges(reply: Reply) -> Gauges | None:
    """Each is summed over its labels. None without a gauge of running requests, or if any value is not a count."""
    if reply.status != 200:
        return None
    page = reply.body.decode("utf-8", "replace")
    try:
        running, queued = _total(page, _RUNNING), _total(page, _QUEUED)
    except ValueError:
        return None
    return None if running is None else Gauges(running, queued)


def _total(page: str, names: tuple[str, ...]) -> int | None:
    samples = re.findall(rf"^[ \t]*(?:{'|'.join(names)})(?![\w:])(.*)", page, re.MULTILINE)
    return sum(map(_count, samples)) if samples else None


def _count(sample: str) -> int:
    found = _SAMPLE.fullmatch(sample)
    if not found or not 0 <= (value := float(found[1])) < _MAX_REQUESTS:
        raise ValueError(sample)
    return math.ceil(value)
