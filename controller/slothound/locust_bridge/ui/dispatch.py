"""Tells Locust which users to start on which worker.

Locust's own dispatcher can leave a light client without a user, and hands users to a worker that joins halfway, which
has no plan. This one shares the count out as a scenario does, over the workers that have one.
"""

import math
from collections.abc import Iterator, Sequence

import gevent

from slothound.scenario.model import Scenario

Placement = dict[str, dict[str, int]]  # worker -> client -> users


def shared_out(scenario: Scenario, users: int) -> dict[str, int]:
    """A load shape or a key press may ask for a count that the mix cannot have. It gets the nearest, or none at all."""
    least = scenario.model_copy(update={"users": None}).user_counts()
    if users == 0:
        return dict.fromkeys(least, 0)
    if users <= sum(least.values()) or all(scenario.clients[name].users for name in least):
        return least
    return scenario.model_copy(update={"users": users}).user_counts()


class Dispatcher:
    """It has the methods of Locust's UsersDispatcher that the runners call."""

    dispatch_in_progress = True  # or the master would dispatch again when a worker joins or leaves

    def __init__(self, scenario: Scenario, workers: Sequence[str]) -> None:
        self._scenario, self._workers = scenario, workers
        self._counts = shared_out(scenario, 0)
        self._wanted, self._per_s = self._counts, 1.0

    def new_dispatch(self, target_user_count: int, spawn_rate: float, user_classes: object = None) -> None:
        self._wanted, self._per_s = shared_out(self._scenario, target_user_count), spawn_rate

    def __iter__(self) -> Iterator[Placement]:
        together = max(1, math.floor(self._per_s))
        while True:
            for _ in range(together):
                if not self._step():
                    break
            yield self._placement()
            if self._counts == self._wanted:
                return
            gevent.sleep(together / self._per_s)

    def _step(self) -> bool:
        """Moves one user, for the client that is furthest from its share. So each has one before any has two."""
        counts, wanted = self._counts, self._wanted
        if over := [name for name in counts if counts[name] > wanted[name]]:
            counts[max(over, key=lambda name: counts[name] / (wanted[name] or 1))] -= 1
        elif under := [name for name in counts if counts[name] < wanted[name]]:
            counts[min(under, key=lambda name: counts[name] / wanted[name])] += 1
        return bool(over or under)

    def _placement(self) -> Placement:
        """A client's users go round the workers, from one of its own, so a change of count moves no other user."""
        size = len(self._workers)
        return {
            worker: {
                name: len(range((index - first) % size, count, size))
                for first, (name, count) in enumerate(self._counts.items())
            }
            for index, worker in enumerate(self._workers)
        }

    def add_worker(self, worker_node: object) -> None:
        """It takes part from the next run."""

    def remove_worker(self, worker_node: object) -> None:
        """The controller ends a run that loses a worker."""
