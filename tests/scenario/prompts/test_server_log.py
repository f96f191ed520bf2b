"""Logs written here, line by line. tests/clients/test_replay_on_llama.py has those of real servers."""

import pytest

from scenario.prompts.reading_support import lengths, read
from slothound.errors import BadInput
from slothound.scenario.prompts.log_lines import LogEvent, LogParser
from slothound.scenario.prompts.shared_text import SharedText

START = "system_info: n_threads = 4"
ARRIVAL = "srv  params_from_: Chat format: Content-only"
IDLE = "srv  update_slots: all slots are idle"


def slot(task, text, number=0):
    return f"slot update_slots: id  {number} | task {task} | {text}"


def served(at, task, prompt, output, cached=0, number=0):
    timings = (
        f"\nprompt eval time =      10.00 ms / {prompt - cached:5} tokens (1 ms per token)"
        f"\n       eval time =      20.00 ms / {output:5} tokens (1 ms per token)"
    )
    return [
        (at, slot(task, "processing task", number)),
        (at + 0.5, slot(task, timings, number)),
        (at + 0.5, slot(task, f"stop processing: n_tokens = {prompt + output - 1}, truncated = 0", number)),
    ]


def cancel(at, task):
    return at, f"srv          stop: cancel task, id_task = {task}"


def stamp(at):
    return f"{int(at // 60)}.{int(at % 60):02}.{round(at % 1 * 1000):03}.000 I "


def log(*events, own=stamp, added=lambda at: ""):
    """`added` is what another program puts before each line."""
    return "".join(f"{added(at)}{line}\n" for at, text in events for line in (own(at) + text).split("\n"))


def nothing(at):
    return ""


TWO = [(0, START), (3, ARRIVAL), *served(3, 0, 300, 7), (65.5, ARRIVAL), *served(65.5, 9, 1200, 9)]


def dated(form):
    return lambda at: form.format(f"10:{int(at // 60):02}:{at % 60:09.6f}")


@pytest.mark.parametrize(
    ("added", "own"),
    [
        (nothing, stamp),
        (nothing, lambda at: f"\x1b[34m{stamp(at)[:-3]}\x1b[0m \x1b[32mI \x1b[0m"),
        (lambda at: "[ 8081] ", stamp),
        (dated("2025-05-01T{}000Z "), nothing),
        (dated("llama-1  | 2025-05-01T{}Z "), nothing),
        (dated("May  1 {} studio llama-server[77]: "), nothing),
        (dated("2025-05-01T{}+0200 studio llama-server[77]: "), stamp),
    ],
)
def test_times_and_lengths_under_each_prefix(saved, added, own):
    entries = read(saved("yesterday", log(*TWO, own=own, added=added)), trace=True).entries
    assert lengths(entries) == [(0, 300, 7), (62.5, 1200, 9)]


def test_without_timestamps_there_are_only_lengths(saved):
    path = saved("server.log", log(*TWO, own=nothing).encode() + b"caf\xe9 \0\n")
    assert lengths(read(path).entries) == [(None, 300, 7), (None, 1200, 9)]
    with pytest.raises(BadInput, match="--log-timestamps --log-prefix"):
        read(path, trace=True)


def test_a_restart_without_timestamps_is_no_burst(saved):
    with pytest.raises(BadInput, match="--log-timestamps"):
        read(saved("server.log", log(*TWO) + log(*TWO, own=nothing)), trace=True)


def test_a_log_of_a_server_that_served_nothing_is_no_list_of_prompts(saved):
    with pytest.raises(BadInput, match="no requests in this log"):
        read(saved("server.log", log((0, START), (1, "srv    load_model: loading model"))))


def test_queued_requests_keep_their_arrival_though_one_hangs_up(saved):
    first, *rest = served(1, 0, 10, 1)
    queued = [(1.1, ARRIVAL), (1.2, ARRIVAL), (1.3, ARRIVAL), cancel(1.4, 5)]
    text = log((1, ARRIVAL), first, *queued, *rest, *served(2, 3, 20, 1), *served(3, 7, 40, 1), (4, IDLE))
    file = read(saved("server.log", text), trace=True)
    assert lengths(file.entries) == [(0, 10, 1), (0.1, 20, 1), (0.3, 40, 1)]
    assert list(file.remarks.values()) == [1]


def test_a_restart_goes_on_where_the_log_stopped(saved):
    crashed = [(70, ARRIVAL), (70, slot(20, "processing task"))]
    file = read(saved("server.log", log(*TWO, *crashed, *TWO[:5])), trace=True)
    assert lengths(file.entries) == [(0, 300, 7), (62.5, 1200, 9), (70, 300, 7)]
    assert list(file.remarks.values()) == [1]


def test_a_cancelled_request_counts_only_where_its_prompt_is_known(saved):
    def cancelled(at, task, *said):
        ended = (at + 1, slot(task, "stop processing: n_tokens = 129, truncated = 0"))
        return [
            (at, slot(task, "processing task")),
            *((at, slot(task, each)) for each in said),
            cancel(at, task),
            ended,
        ]

    text = log(*cancelled(1, 0, "new prompt, n_ctx_slot = 4096, n_keep = 0, task.n_tokens = 100"), *cancelled(3, 40))
    file = read(saved("server.log", text), trace=True)
    assert lengths(file.entries) == [(0, 100, 30)]
    assert "-lv 4" in next(iter(file.remarks))


def test_a_cache_hit_shares_text_with_the_prompt_that_was_held_or_restored(saved):
    restored = (4, "srv          load:  - found better prompt with f_keep = 0.800, sim = 0.500")
    events = [*served(1, 0, 496, 5), *served(2, 1, 900, 5), *served(3, 2, 1000, 5, cached=904), restored]
    first, second, third, fourth = read(saved("server.log", log(*events, *served(4, 3, 800, 5, cached=400)))).entries
    pairs = [(first, second), (second, third), (first, fourth), (third, fourth)]
    assert [SharedText([one.spans, other.spans]).repeated_tokens for one, other in pairs] == [0, 900, 400, 0]


def test_the_parser_answers_each_line_at_once():
    parser = LogParser()
    assert [parser.feed(line) for line in log(*served(61, 7, 30, 4, number=2)).splitlines()] == [
        LogEvent("launched", 61, "", 2, 7),
        None,
        LogEvent("prefilled", 61.5, "", 2, 7, 30, 0.01),
        LogEvent("generated", 61.5, "", 2, 7, 4, 0.02),
        LogEvent("released", 61.5, "", 2, 7, 33),
    ]
