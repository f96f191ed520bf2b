"""When a watch may poll, in made-up time."""

import math
import random
from itertools import pairwise

import pytest

from slothound.ledger.between_polls import MISSED_AFTER_S
from slothound.recording.poll_schedule import shared_poll_at
from slothound.recording.watch.rest import ModelRest, shows_request
from slothound.records.watched import ClientSocket
from slothound.servers.adapters.llama_server import LlamaServer

INTERVAL_S = (1.5, 2.0)


def polls_of_an_idle_server(rest, active, until_s):
    times = []
    for now in range(0, until_s, 2):
        if rest.is_due(now, active):
            times.append(now)
            rest.polled(now, idle=True, tasks=[7])
    return times


def test_any_number_of_watchers_soon_leave_the_server_as_long_a_silence_as_one():
    rng, times = random.Random(1), []
    for _ in range(20):
        at = 1.8e9 + rng.uniform(0, 10)
        times += [at := shared_poll_at(at + rng.uniform(0, 0.1), INTERVAL_S) for _ in range(100)][5:]
    silences = [later - earlier for earlier, later in pairwise(sorted(set(times)))]
    assert min(silences) > 1.5
    assert max(silences) - min(silences) > 0.2  # no fixed period, which would alias with a periodic client


def test_no_slow_answer_makes_a_silence_unsafe_or_loses_a_poll():
    answers_at = [1.8e9 + step / 100 for step in range(2000)]
    silences = [shared_poll_at(at, INTERVAL_S) - at for at in answers_at]
    assert 1.499 < min(silences) < max(silences) < MISSED_AFTER_S - 0.4


def test_a_server_that_never_sleeps_is_polled_while_idle():
    assert polls_of_an_idle_server(ModelRest(math.inf), False, 10) == [0, 2, 4, 6, 8]


def test_an_idle_server_is_left_alone_until_it_shows_activity():
    rest = ModelRest(None)
    assert polls_of_an_idle_server(rest, False, 10_000) == [0]
    assert rest.is_due(10_000, True)
    rest.polled(10_000, idle=False, tasks=[8])
    assert rest.is_due(10_002, False)  # a wedged one shows no activity


def test_a_server_that_should_be_asleep_and_is_not_is_polled():
    assert polls_of_an_idle_server(ModelRest(60), False, 100) == [0, 66]


def test_two_watches_do_not_keep_a_server_awake_between_them():
    first = polls_of_an_idle_server(ModelRest(60), False, 1000)
    times = sorted(first + [at + 30 for at in first])
    assert next(at for at, later in pairwise(times) if later - at > 60) < 120


@pytest.mark.parametrize("timer_s", [3, 30, 300, 3000])
def test_where_activity_is_hidden_the_silence_grows_until_the_server_sleeps(timer_s):
    times = polls_of_an_idle_server(ModelRest(None), None, 20_000)
    last_at = next(at for at, later in pairwise(times) if later - at > timer_s)
    assert last_at < 2 * timer_s + 4


def test_a_server_that_stays_awake_for_an_hour_is_polled_as_usual():
    assert polls_of_an_idle_server(ModelRest(None), None, 20_000)[-2:] == [19_996, 19_998]


def test_a_request_between_two_polls_ends_the_long_silences():
    rest = ModelRest(None)
    polls_of_an_idle_server(rest, None, 500)
    rest.polled(800, idle=True, tasks=[8])
    assert rest.is_due(802, None)


@pytest.mark.parametrize(
    ("received_ago_s", "sent_ago_s", "shown"),
    [(5, 9, True), (20, 0.1, True), (0.1, 0.1, False), (4, 4, False), (30, 10, False), (None, None, None)],
    ids=["waiting", "streaming", "health check", "never used", "answered", "not told"],
)
def test_a_health_check_is_no_activity(received_ago_s, sent_ago_s, shown):
    row = ClientSocket(1, 1, 0, "ESTABLISHED", "127.0.0.1", 5, received_ago_s=received_ago_s, sent_ago_s=sent_ago_s)
    assert shows_request([row]) is shown


@pytest.mark.parametrize(
    ("command", "after_s"),
    [
        ("/opt/llama-server -m a.gguf", math.inf),
        ("llama-server --sleep-idle-seconds 300 -m a.gguf", 300),
        ("llama-server --sleep_idle_seconds 5 --sleep-idle-seconds -1", math.inf),
        ("ssh -L 8080:localhost:8080 llama-host", None),
        ("", None),
    ],
)
def test_the_idle_timer_is_read_from_the_command_line(command, after_s):
    assert LlamaServer.sleeps_after_s(command.split()) == after_s
