"""When a client asks: in a closed loop, on a schedule of arrivals, or through a backlog."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import count, islice
from time import monotonic

import gevent
from gevent.lock import Semaphore
from gevent.pool import Group

from slothound.scenario.arrival_times import arrival_times
from slothound.scenario.clients import Arrivals, Batch
from slothound.scenario.distributions import draw
from slothound.scenario.first_request import first_wait_s
from slothound.users.call import Lanes, Reader, sleep_until
from slothound.users.conversation import breather_s, converse
from slothound.users.role import Role

Spawn = Callable[[Callable[[], object]], object]


def play(role: Role, reader: Reader, report: Callable[[BaseException], None]) -> None:
    """Returns when this user has nothing more to ask. What it raises goes to `report` at once, from any greenlet."""

    def guarded(work: Callable[[], object]) -> None:
        try:
            work()
        except (Exception, gevent.Timeout, SystemExit) as error:
            report(error)

    group = Group()
    try:
        guarded(lambda: _follow_schedule(role, reader, lambda work: group.spawn(guarded, work)))
        group.join()
    finally:
        group.kill()


def _follow_schedule(role: Role, reader: Reader, spawn: Spawn) -> None:
    role.shift.started.wait()
    client, start_at = role.client, role.shift.started_at + role.client.start_after
    sleep_until(start_at)
    if client.closed_loop:
        _closed_loop(role, reader, start_at)
    elif client.arrivals:
        _open_loop(role, reader, client.arrivals, start_at, spawn)
    elif client.batch:
        _backlog(role, reader, client.batch, spawn)


def _closed_loop(role: Role, reader: Reader, start_at: float) -> None:
    client, user = role.client, next(role.user_numbers)
    rng, jitter = role.rng(user), role.rng(user, "jitter")
    users = role.users
    # Locust's dispatcher adds users at any time, and on any worker.
    start_at, leader = (monotonic(), role.share.first) if role.shift.manual else (start_at, 0)
    wait_s = first_wait_s(role.shift.scenario, role.name, role.rng(user, "start"), leads=user == leader)
    due_at, sent, failures = max(monotonic(), start_at + wait_s), 0, 0
    sleep_until(due_at)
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


def _open_loop(role: Role, reader: Reader, arrivals: Arrivals, start_at: float, spawn: Spawn) -> None:
    """Every worker draws the whole schedule and keeps its own stride of it."""
    first, step = role.share.first, role.share.step
    lanes = Lanes(Semaphore(len(range(first, arrivals.max_in_flight, step))), arrivals.max_wait)
    times = arrival_times(arrivals, [entry.at_s or 0 for entry in role.entries], role.rng("arrivals"))
    for item, after_s in islice(enumerate(times), first, role.client.max_requests, step):
        if role.shift.exhausted:
            return
        sleep_until(start_at + after_s)
        spawn(partial(converse, role, reader, 0, item, item, start_at + after_s, lanes))
        gevent.sleep(0)  # a schedule that is far behind must not keep the loop to itself


def _backlog(role: Role, reader: Reader, batch: Batch, spawn: Spawn) -> None:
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
        spawn(partial(work, items))
