"""When a client asks: in a closed loop, on a schedule of arrivals or through a backlog."""

from collections.abc import Callable
from functools import partial
from itertools import count, islice
from random import Random
from time import monotonic
from typing import NamedTuple

import gevent
from gevent.lock import Semaphore
from gevent.pool import Group

from slothound.clients.conversation import Conversation, Script, plain_turns
from slothound.clients.request import ConcurrencyLimit, Reader, sleep_until
from slothound.clients.runtime import ClientRuntime
from slothound.clients.scripts.agent import agent_session
from slothound.clients.scripts.replay import replay_entry
from slothound.records.types import Request
from slothound.scenario.clients import Arrivals, Batch
from slothound.scenario.distributions import draw
from slothound.scenario.start_times import arrival_times, first_wait_s

Spawn = Callable[[Callable[[], object]], object]


class ConversationEnd(NamedTuple):
    last: Request
    requests: int
    retry_after_s: float


def run_user(runtime: ClientRuntime, reader: Reader, report: Callable[[BaseException], None]) -> None:
    """Returns when this user has nothing more to ask. What it raises goes to `report` at once, from any greenlet."""

    def guarded(work: Callable[[], object]) -> None:
        try:
            work()
        except (Exception, gevent.Timeout, SystemExit) as error:
            report(error)

    group = Group()
    try:
        guarded(lambda: _follow_schedule(runtime, reader, lambda work: group.spawn(guarded, work)))
        group.join()
    finally:
        group.kill()


def _follow_schedule(runtime: ClientRuntime, reader: Reader, spawn: Spawn) -> None:
    runtime.attempt.started.wait()
    client, start_at = runtime.client, runtime.attempt.started_at + runtime.client.start_after
    sleep_until(start_at)
    if client.closed_loop:
        _closed_loop(runtime, reader, start_at)
    elif client.arrivals:
        _open_loop(runtime, reader, client.arrivals, start_at, spawn)
    elif client.batch:
        _backlog(runtime, reader, client.batch, spawn)


def _closed_loop(runtime: ClientRuntime, reader: Reader, start_at: float) -> None:
    client, user = runtime.client, next(runtime.user_numbers)
    rng, jitter = runtime.rng(user), runtime.rng(user, "jitter")
    # Locust's dispatcher adds users at any time, and on any worker.
    start_at, leader = (monotonic(), runtime.share.first) if runtime.attempt.manual else (start_at, 0)
    wait_s = first_wait_s(runtime.attempt.scenario, runtime.name, runtime.rng(user, "start"), leads=user == leader)
    due_at, sent, failures = max(monotonic(), start_at + wait_s), 0, 0
    sleep_until(due_at)
    for item in count():
        if (ending := run_conversation(runtime, reader, user, item, user + item * runtime.users, due_at)) is None:
            return
        sent += ending.requests
        if runtime.attempt.exhausted or (client.max_requests and sent >= client.max_requests):
            return
        wait_s = max(draw(client.think_time, rng), cooldown_s(ending, failures, jitter))
        failures = 0 if ending.last.outcome == "completed" else failures + 1
        due_at = monotonic() + wait_s
        sleep_until(due_at)


def _open_loop(runtime: ClientRuntime, reader: Reader, arrivals: Arrivals, start_at: float, spawn: Spawn) -> None:
    """Every worker draws the whole schedule and keeps its own stride of it."""
    first, step = runtime.share.first, runtime.share.step
    limit = ConcurrencyLimit(Semaphore(len(range(first, arrivals.max_in_flight, step))), arrivals.max_wait)
    times = arrival_times(arrivals, [entry.at_s or 0 for entry in runtime.entries], runtime.rng("arrivals"))
    for item, after_s in islice(enumerate(times), first, runtime.client.max_requests, step):
        if runtime.attempt.exhausted:
            return
        sleep_until(start_at + after_s)
        spawn(partial(run_conversation, runtime, reader, 0, item, item, start_at + after_s, limit))
        gevent.sleep(0)  # a schedule that is far behind must not keep the loop to itself


def _backlog(runtime: ClientRuntime, reader: Reader, batch: Batch, spawn: Spawn) -> None:
    """With overlap there are twice as many greenlets as `fan_out`: half retrieve while the others generate."""
    items = iter(range(batch.items))
    limit = ConcurrencyLimit(Semaphore(batch.fan_out), retrieving=Semaphore(batch.fan_out))

    def work() -> None:
        jitter, failures = runtime.rng("jitter"), 0
        for item in items:
            if (ending := run_conversation(runtime, reader, 0, item, item, monotonic(), limit)) is None:
                return
            sleep_until(monotonic() + cooldown_s(ending, failures, jitter))
            failures = 0 if ending.last.outcome == "completed" else failures + 1

    for _ in range(min(batch.items, batch.fan_out * (2 if batch.overlap else 1))):
        spawn(work)


def run_conversation(
    runtime: ClientRuntime,
    reader: Reader,
    user: int,
    item: int,
    entry: int,
    due_at: float,
    limit: ConcurrencyLimit | None = None,
) -> ConversationEnd | None:
    """None if the cell wants no more requests."""
    # A generator of its own, so that what happens to one conversation never changes what the next one draws.
    conversation = Conversation(runtime, reader, user, item, entry, due_at, limit, runtime.rng(user, item))
    conversation.run(script_of(runtime))
    if conversation.exhausted or conversation.last is None:
        return None
    return ConversationEnd(conversation.last, conversation.requests, conversation.retry_after_s)


def script_of(runtime: ClientRuntime) -> Script:
    if runtime.client.workload.agent:
        return agent_session
    return replay_entry if runtime.prompts.recorded else plain_turns


def cooldown_s(ending: ConversationEnd, failures_in_a_row: int, rng: Random) -> float:
    """The least that a user waits before it asks again, so that a server that refuses everything is not hammered."""
    last = ending.last
    if last.outcome == "completed":
        return 0
    if last.outcome in ("abandoned", "timed_out"):
        return 0.1 - (last.total_s or 0)
    return max(ending.retry_after_s, min(0.1 * 2.0 ** min(failures_in_a_row, 8), 2.0) * rng.uniform(0.5, 1))
