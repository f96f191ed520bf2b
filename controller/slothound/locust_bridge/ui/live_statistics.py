"""Feeds Locust's table from the records, and keeps the series for the charts by client. Both are for display only.

A request is counted once, in the row of its ending. TTFT and stalls have rows that stay out of Locust's total.
"""

from array import array
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from locust.env import Environment

from slothound.records.types import FAILURES, Request

BUCKET_S = 3
KEPT_BUCKETS = 600


def log_requests(environment: Environment, requests: Iterable[Request]) -> None:
    entries = environment.stats.entries
    for request in requests:
        if request.ttft_s is not None:
            entries[request.client, "TTFT"].log(round(request.ttft_s * 1000), 0)
        if request.stalls and not request.paced:
            entries[request.client, "stall"].log(round(request.stalled_s * 1000), 0)
        if request.outcome in ("cut", "lost"):  # our doing, and neither a success nor a failure
            continue
        failed = request.outcome in FAILURES
        cause = ": ".join(filter(None, (request.outcome, request.error or request.reason)))
        environment.events.request.fire(
            request_type="failed" if failed else "hang-up" if request.outcome == "abandoned" else "total",
            name=request.client,
            response_time=None if request.total_s is None else request.total_s * 1000,
            response_length=request.bytes_read,
            exception=cause if failed else None,
            context={"record": request},
        )


@dataclass
class _Bucket:
    values: "array[float]" = field(default_factory=lambda: array("f"))
    figure: float | None = None  # kept until another value comes


class ChartSeries:
    """By figure and client, the median time or the number of stalls in each bucket of the last half hour."""

    def __init__(self) -> None:
        self._buckets: dict[tuple[str, str], dict[int, _Bucket]] = defaultdict(dict)

    def add(self, requests: Iterable[Request]) -> None:
        for request in requests:
            self._add("ttft", request.client, request.first_token_at, request.ttft_s)
            if request.outcome == "completed":
                self._add("total", request.client, request.closed_at, request.total_s)
            if request.frames > 1 and not request.paced:
                self._add("stalls", request.client, request.closed_at, request.stalls)

    def _add(self, figure: str, client: str, at: float | None, value: float | None) -> None:
        if at is None or value is None:
            return
        buckets, number = self._buckets[figure, client], int(at // BUCKET_S)
        if number not in buckets:
            for old in [each for each in buckets if each <= number - KEPT_BUCKETS]:
                del buckets[old]
            buckets[number] = _Bucket()
        buckets[number].values.append(value)
        buckets[number].figure = None

    def view(self) -> dict[str, Any]:
        points: dict[str, Any] = {figure: defaultdict(list) for figure in ("ttft", "total", "stalls")}
        for (figure, client), buckets in self._buckets.items():
            for number, bucket in sorted(buckets.items()):
                if bucket.figure is None:
                    value = sum(bucket.values) if figure == "stalls" else np.median(bucket.values)
                    bucket.figure = round(float(value), 6)
                points[figure][client].append(((number + 0.5) * BUCKET_S, bucket.figure))
        return points
