"""When a client asks: in a closed loop, on a schedule of arrivals, or through a backlog."""

from collections.abc import Iterator
from itertools import count, islice
from time import monotonic

import gevent
from gevent.lock import Semaphore
from gevent.pool import Group

from slothound.scenario.arrival_times import arrival_times
from slothound.scenario.clients import Arrivals, Batch
from slothound.scenario.distributions import draw
from slothound.users.call import Lanes, Reader, sleep_until
from slothound.users.conversation import breather_s, converse
from slothound.users.role import Role


def play(role: Role, reader: Reader) -> None:
    """Returns when this user has nothing more to ask."""
    role.shift.started.wait()
    client, start_at = role.client, role.shift.started_at + role.client.start_after
    sleep_until(start_at)
    if client.closed_loop:
        _closed_loop(role, reader)
        return
    group = Group()
    try:
        if client.arrivals:
            _open_loop(role, reader, client.arrivals, start_at, group)
        elif client.batch:
            _backlog(role, reader, client.batch, group)
        group.join(raise_error=True)
    finally:
        group.kill()


def _closed_loop(role: Role, reader: Reader) -> None:
    client, user = role.client, next(role.user_numbers)
    rng, jitter = role.rng(user), role.rng(user, "jitter")
    users = role.users
    due_at, sent, failures = max(monotonic(), role.shift.started_at), 0, 0
    for item in count():
        if (parting := converse(role, reader, user, item, user + item * users, due_at)) is None:
            return
        sent += parting.requests
        if role.shift.exhausted or (client.max_requests and sent >= client.max_requests):
            return
        wait_s = max(draw(client.think_time, rng), breather_s(parting, failures, jitter))
        failures = 0 if parting.last.outcome == "completed" else failures + 1
        due_at = monotonic() + wait_s
        sleep_until(due_at)


def _open_loop(role: Role, reader: Reader, arrivals: Arrivals, start_at: float, group: Group) -> None:
    """Every worker draws the whole schedule and keeps its own stride of it."""
    first, step = role.share.first, role.share.step
    lanes = Lanes(Semaphore(len(range(first, arrivals.max_in_flight, step))), arrivals.max_wait)
    times = arrival_times(arrivals, [entry.at_s or 0 for entry in role.entries], role.rng("arrivals"))
    for item, after_s in islice(enumerate(times), first, role.client.max_requests, step):
        if role.shift.exhausted:
            return
        sleep_until(start_at + after_s)
        group.spawn(converse, role, reader, 0, item, item, start_at + after_s, lanes)
        gevent.sleep(0)  # a schedule that is far behind must not keep the loop to itself


def _backlog(role: Role, reader: Reader, batch: Batch, group: Group) -> None:
    """With overlap there are twice as many hands as lanes: half retrieve while the others generate."""
    items = iter(range(batch.items))
    lanes = Lanes(Semaphore(batch.fan_out), retrieving=Semaphore(batch.fan_out))

    def work(items: Iterator[int]) -> None:
        jitter, failures = role.rng("jitter"), 0
        for item in items:
            if (parting := converse(role, reader, 0, item, item, monotonic(), lanes)) is None:
                return
            sleep_until(monotonic() + breather_s(parting, failures, jitter))
            failures = 0 if parting.last.outcome == "completed" else failures + 1

    for _ in range(min(batch.items, batch.fan_out * (2 if batch.overlap else 1))):
        group.spawn(work, items)
