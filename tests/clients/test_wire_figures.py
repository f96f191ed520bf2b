"""Mistakes that users of load generators have reported, each scripted byte for byte. One run has them all."""

import pytest

from support.runs import run
from support.scripted import CLOSE, finish, frame, scripted, token

pytestmark = pytest.mark.xdist_group("wire-figures")
ROLE, PING = frame({"choices": [{"delta": {"role": "assistant", "content": None}}]}), b":\n\n"
THREE = [token("a"), token("b"), token("c")]


def note_how_it_closed(handler, seen):
    try:
        seen["closed_by"] = "fin" if handler.connection.recv(1) == b"" else "data"
    except ConnectionResetError:
        seen["closed_by"] = "rst"


SCRIPTS = {
    "reasoning": [0.3, token("hm", "reasoning_content"), 1.2, token("yes"), finish(2)],
    "role-and-pings": [ROLE, 0.3, PING, 0.6, token("a"), finish(1)],
    "pings-only": [ROLE, *[0.2, PING] * 20],
    "pings-after-token": [token("a"), *[0.2, PING] * 20],
    "slow-drip": [token("a"), 0.2] * 20,
    "error-then-done": [token("a"), frame({"error": {"message": "=out of memory"}}), b"data: [DONE]\n\n"],
    "one-read": [b"".join(THREE) + finish(3)],
    "three-reads": [THREE[0][:9], 0.05, THREE[0][9:30], 0.05, THREE[0][30:], *THREE[1:], finish(3)],
    "packed": [token(" word" * 20), 1.0, token(" word"), finish(21)],
    "cut": [*THREE, CLOSE],
    "cut-after-finish": [*THREE, finish(3).removesuffix(b"data: [DONE]\n\n"), CLOSE],
    "no-finish": [*THREE, b"data: [DONE]\n\n"],
    "no-usage": [*THREE, frame({"choices": [{"delta": {}, "finish_reason": "stop"}]})],
    "stall": [token("a"), 1.5, token("b"), 0.01, token("c"), finish(3)],
    "waits": [*THREE, note_how_it_closed],
    "silent": [note_how_it_closed],
}
CLIENTS = {name: {"kind": "fast"} for name in SCRIPTS if name not in ("waits", "silent")}
CLIENTS["pings-only"]["timeouts"] = {"first_token": 1}
CLIENTS["pings-after-token"]["timeouts"] = {"gap": 1}
CLIENTS["slow-drip"]["timeouts"] = {"gap": 3, "total": 1}
OTHERS = {
    "fin": ("waits", {"kind": "abandoning", "after_tokens": 3}),
    "rst": ("waits", {"kind": "abandoning", "after_tokens": 3, "close": "rst"}),
    "after-time": ("waits", {"kind": "abandoning", "after": 1}),
    "before-first": ("silent", {"kind": "abandoning", "after": 0.5}),
    "impatient": ("silent", {"kind": "fast", "patience": {"first_token": 0.7}}),
    "bored": ("waits", {"kind": "fast", "patience": {"gap": 0.7}}),
    "reused": ("one-read", {"kind": "fast", "max_requests": 3}),
    "fresh": ("one-read", {"kind": "fast", "max_requests": 3, "keep_alive": False}),
    "app-cut": ("cut", {"kind": "fast", "parser": "sseclient"}),
    "app-error": ("error-then-done", {"kind": "fast", "parser": "sseclient"}),
    "app-hangs-up": ("waits", {"kind": "abandoning", "after_tokens": 3, "parser": "sseclient"}),
    "app-gap": ("pings-after-token", {"kind": "fast", "parser": "sseclient", "timeouts": {"gap": 1}}),
    "joined": ("stall", {"kind": "fast", "parser": "join"}),
    "assembled": ("stall", {"kind": "buffered", "stream": True}),
    "rendered": ("one-read", {"kind": "fast", "render": {"per_chunk": 0.3}}),
}


@pytest.fixture(scope="module")
def rows_by_client(tmp_path_factory):
    clients = {name: (name, client) for name, client in CLIENTS.items()} | OTHERS
    scenario = {
        "clients": {
            name: {"max_requests": 1, **client, "workload": {"body": {"script": script, "client": name}}}
            for name, (script, client) in clients.items()
        },
        "probe_hang_ups": False,
    }
    with scripted(SCRIPTS) as server:
        result = run(tmp_path_factory.mktemp("run"), scenario, "--url", server.url)

    def rows_of(client):
        rows, seen = result.requests(client=client), [each for each in server.seen if each["body"]["client"] == client]
        return [row | {"seen": each} for row, each in zip(rows, seen[-len(rows) :], strict=True)]

    return rows_of


@pytest.fixture
def row(rows_by_client):
    return lambda client: rows_by_client(client)[0]


def about(seconds):
    """Nothing comes early; on a busy machine, anything may come a little late."""
    return pytest.approx(seconds + 0.2, abs=0.25)


def test_reasoning_sets_ttft_and_the_answer_has_its_own_time(row):
    assert (row("reasoning")["ttft_s"], row("reasoning")["first_answer_s"]) == (about(0.3), about(1.5))


def test_a_role_and_pings_do_not_set_ttft(row):
    assert row("role-and-pings")["ttft_s"] == about(0.9)
    assert row("role-and-pings")["frames"] == 1


@pytest.mark.parametrize(
    ("client", "reason"),
    [("pings-only", "first_token"), ("pings-after-token", "gap"), ("app-gap", "gap"), ("slow-drip", "total")],
)
def test_pings_reset_no_timeout(row, client, reason):
    assert (row(client)["outcome"], row(client)["reason"], row(client)["total_s"]) == ("timed_out", reason, about(1))


@pytest.mark.parametrize("client", ["error-then-done", "app-error"])
def test_an_error_before_done_is_a_server_error_and_no_formula(row, client):
    assert (row(client)["outcome"], row(client)["status"], row(client)["error"]) == (
        "server_error",
        200,
        "'=out of memory",
    )


@pytest.mark.parametrize("client", ["one-read", "three-reads"])
def test_any_split_gives_the_same_tokens(row, client):
    assert (row(client)["outcome"], row(client)["frames"], row(client)["output_tokens"]) == ("completed", 3, 3)


def test_tokens_that_all_came_at_once_have_no_speed(row):
    assert row("one-read")["tpot_s"] is None


def test_a_packed_first_frame_does_not_inflate_the_speed(row):
    assert (row("packed")["output_tokens"], row("packed")["frames"]) == (21, 2)
    assert row("packed")["tpot_s"] == pytest.approx(1, abs=0.4)  # over all 20 gaps it would be 0.05


@pytest.mark.parametrize("client", ["cut", "app-cut", "cut-after-finish", "no-finish"])
def test_a_cut_stream_is_truncated(row, client):
    assert (row(client)["outcome"], row(client)["tokens_counted_by"]) == ("truncated", "frames")


def test_without_the_servers_count_frames_are_counted_and_marked(row):
    assert [row("no-usage")[name] for name in ("outcome", "output_tokens", "tokens_counted_by")] == [
        "completed",
        3,
        "frames",
    ]


def test_a_long_gap_is_a_stall(row):
    assert (row("stall")["stalls"], row("stall")["gap_max_s"]) == (1, pytest.approx(1.5, abs=0.4))


@pytest.mark.parametrize(
    ("client", "reason", "frames", "closed_by"),
    [
        ("fin", "after_tokens", 3, "fin"),
        ("rst", "after_tokens", 3, "rst"),
        ("app-hangs-up", "after_tokens", 3, "fin"),
        ("after-time", "after", 3, "fin"),
        ("before-first", "after", 0, "fin"),
        ("impatient", "patience", 0, "fin"),
        ("bored", "patience", 3, "fin"),
    ],
)
def test_each_way_to_hang_up(row, client, reason, frames, closed_by):
    found = row(client)
    assert (found["outcome"], found["reason"], found["frames"]) == ("abandoned", reason, frames)
    assert found["seen"]["closed_by"] == closed_by


def test_connections_are_kept_alive_unless_told_otherwise(rows_by_client):
    assert len({row["seen"]["peer"] for row in rows_by_client("reused")}) == 1
    assert len({row["seen"]["peer"] for row in rows_by_client("fresh")}) == 3


@pytest.mark.parametrize("client", ["joined", "assembled"])
def test_a_client_that_waits_for_the_whole_shows_nothing_until_the_end(row, client):
    assert (row(client)["ttft_s"], row(client)["first_shown_s"]) == (about(0), about(1.5))


def test_rendering_delays_what_is_shown(row):
    assert (row("rendered")["first_shown_s"], row("rendered")["render_s"]) == (about(0.3), about(0.9))
