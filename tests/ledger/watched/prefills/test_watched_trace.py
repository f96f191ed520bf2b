import pytest
from msgspec.structs import replace
from pytest import approx

from ledger.watched.prefills.batch_server import ZERO_AT, Asked, BatchServer
from scenario.prompts.reading_support import lengths, read
from slothound.errors import BadInput
from slothound.records.trace_file import TracedRequest, TraceFile
from slothound.scenario.prompts.shared_text import SharedText


def traffic():
    return [Asked(2, 40, 900), Asked(9, 1500, 60), Asked(11, 90, 300), Asked(30, 50, 200)]


def table(rows):
    return [(approx(row.at - ZERO_AT, abs=max(row.at_error_s, 0.01)), *row[1:3]) for row in rows]


@pytest.mark.parametrize("sources", ["slots log", "log", "verbose log", "slots metrics"])
def test_the_servers_counts_give_exact_lengths(sources):
    asked = traffic()
    _, rows = BatchServer(asked).watched(sources)
    assert table(rows) == [(each.at, each.prompt, each.output) for each in asked]
    assert {row.lengths_from for row in rows} == {sources.split()[-1]}
    assert "log" not in sources or max(row.at_error_s for row in rows) < 0.05


def test_with_slots_alone_a_prompts_length_is_an_estimate_and_says_so():
    _, rows = BatchServer(traffic()).watched("slots")
    assert [row.output_tokens for row in rows] == [900, 60, 300, 200]
    assert [row.prompt_tokens > 128 for row in rows] == [False, True, False, False]
    assert rows[1].prompt_tokens == approx(1500, rel=0.1)  # this server reads five times as fast as it writes
    assert {row.lengths_from for row in rows} == {"estimate"}


@pytest.mark.parametrize("sources", ["slots log", "log", "verbose log"])
def test_a_cancelled_request_has_the_tokens_that_it_got(sources):
    cancelled = Asked(9, 60, 900, cancel_at=15)
    _, (_, row) = BatchServer([Asked(1, output=300), cancelled]).watched(sources)
    assert row.prompt_tokens + row.output_tokens == 60 + len(cancelled.token_times)
    assert row.output_tokens == approx(len(cancelled.token_times), rel=0.1)


def test_a_request_that_a_poll_shows_long_after_the_log_is_traced_once():
    server = BatchServer([Asked(3.6, output=2), Asked(4, 5000)], batch=4096)
    rows = [*server.rows]
    waiting = next(n for n, row in enumerate(rows) if isinstance(row, tuple) and row[0].answered_at > ZERO_AT + 9)
    rows.insert(waiting - 3, lambda fold: fold.advance(ZERO_AT + 9))
    assert len(server.watched("slots log", rows)[1]) == 2


def test_a_request_that_outlasts_a_watch_is_shared_between_it_and_the_next():
    server = BatchServer([Asked(1, output=1000)])
    polls = [row for row in server.rows if isinstance(row, tuple)]
    (first,), (second,) = (server.watched("slots", part)[1] for part in (polls[:5], polls[4:]))
    assert first.output_tokens + second.output_tokens == 1000


def test_a_replay_shares_what_the_cache_found(tmp_path):
    asked = [Asked(1, 500), Asked(9, 700, cached=519), Asked(19, 900, cached=719), Asked(29, 400, cached=300)]
    trace = TraceFile(tmp_path, 10**6)
    trace.append(BatchServer(asked).watched("log")[1])
    file = read(trace.path, trace=True)
    assert (file.shape, lengths(file.entries)) == (
        "the trace of a watch",
        [(0, 500, 20), (8, 700, 20), (18, 900, 20), (28, 400, 20)],
    )
    assert SharedText(each.spans for each in file.entries).repeated_tokens == 500 + 700 + 300


def numbered(numbers):
    return [TracedRequest(ZERO_AT + number, number, 7, "estimate", 1.5) for number in numbers]


def test_the_trace_keeps_its_newest_rows_within_its_cap(tmp_path):
    trace = TraceFile(tmp_path, 3000)
    for number in range(1, 501):
        trace.append(numbered([number]))
        assert trace.path.stat().st_size <= 3000
    file = read(trace.path, trace=True)
    kept = [entry.prompt_tokens for entry in file.entries]
    assert kept == list(range(kept[0], 501))
    assert sum(file.remarks.values()) == len(kept) > 40
    assert [path.name for path in tmp_path.iterdir()] == ["trace.csv"]


@pytest.mark.parametrize("kept_bytes", [10, -10])
def test_a_row_that_a_crash_tore_is_taken_back(tmp_path, kept_bytes):
    trace = TraceFile(tmp_path, 10**6)
    trace.append(numbered([1, 2]))
    trace.path.write_bytes(trace.path.read_bytes()[:kept_bytes])
    trace.append(numbered([3]))
    assert [entry.prompt_tokens for entry in read(trace.path).entries] == ([3] if kept_bytes > 0 else [1, 3])


@pytest.mark.parametrize("parts", ["1f", "1f:9 2c:9", "text:5"])
def test_parts_that_no_watch_wrote_are_refused(tmp_path, parts):
    trace = TraceFile(tmp_path, 10**6)
    trace.append([TracedRequest(ZERO_AT, 9, 7, "log", 0, parts)])
    with pytest.raises(BadInput, match=r"trace\.csv:2: shared_parts must be"):
        read(trace.path)


def test_newer_builds_show_the_lengths_in_their_slots():
    asked = [Asked(2, 900, 300, cached=700)]
    server = BatchServer(asked)
    polls = [row for row in server.rows if isinstance(row, tuple)]
    shown = [(poll, [replace(each, prefilled=200, cached=700) for each in samples]) for poll, samples in polls]
    (row,) = server.watched("slots", shown)[1]
    assert row[1:4] == (900, 300, "slots")
