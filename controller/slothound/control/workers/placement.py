"""Shares a cell's users, arrivals and quota out over the workers, each client as evenly as it divides."""

from slothound.records.worker_messages import ClientShare
from slothound.scenario.model import Scenario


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
