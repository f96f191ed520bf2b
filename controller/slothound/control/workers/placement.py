"""Shares a cell's users, arrivals and quota out over the workers, each client as evenly as it divides."""

import math

from slothound.control.workers.pool import Worker
from slothound.errors import CannotMeasure
from slothound.records.worker_messages import ClientShare
from slothound.scenario.model import Scenario

OWN_FILES = 32  # a worker's descriptors that are not connections to the server


def shares(scenario: Scenario, workers: int, *, everywhere: bool = False) -> list[dict[str, ClientShare]]:
    """`everywhere`: every worker must be ready for every client, because Locust's dispatcher places the users."""
    placed: list[dict[str, ClientShare]] = [{} for _ in range(workers)]
    counts, cursor = scenario.user_counts(), 0
    for name, client in scenario.clients.items():
        # A schedule takes one user on each worker, and a backlog stays on one, where its lanes share the items.
        users = min(workers, client.arrivals.max_in_flight) if client.arrivals else counts.get(name, 1)
        step = workers if everywhere else min(workers, users)
        for first in range(step):
            traces = len(range(first, scenario.traces, step))
            placed[(cursor + first) % workers][name] = ClientShare(first, step, len(range(first, users, step)), traces)
        cursor += users
    return placed


def quotas(requests: int | None, placed: list[dict[str, ClientShare]]) -> list[int | None]:
    """In proportion to each worker's users."""
    if requests is None:
        return [None] * len(placed)
    users = [sum(share.users for share in worker.values()) for worker in placed]
    ends = [requests * sum(users[: index + 1]) // sum(users) for index in range(len(users))]
    return [end - start for start, end in zip([0, *ends], ends, strict=False)]


def check_open_files(workers: list[Worker], scenario: Scenario) -> None:
    """A worker's limit would look like the server's errors. What a schedule of arrivals needs shows only under load."""
    connections = [
        sum(batch.fan_out if (batch := scenario.clients[name].batch) else share.users for name, share in own.items())
        for own in shares(scenario, len(workers))
    ]
    for worker, needed in zip(workers, connections, strict=True):
        if worker.hello and needed > (room := worker.hello.open_files - OWN_FILES):
            raise CannotMeasure(
                f"Worker {worker} would need {needed:,} connections, but it may open only "
                f"{worker.hello.open_files:,} files. Use --workers {math.ceil(sum(connections) / max(room, 1))}, or "
                f"raise the limit (ulimit -n {needed + OWN_FILES}; on a Mac, also set GEVENT_BACKEND=kqueue)."
            )
