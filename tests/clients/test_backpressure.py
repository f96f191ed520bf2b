"""Back-pressure: on synthetic samples as any kernel gives them, and on sockets with a large buffer."""

import pytest

from slothound.protocol.backpressure import Backpressure
from support.runs import run
from support.scripted import finish, scripted, token

MAC_BYTES = 326_000


def pressed(unread, reads=0, window_open=None, whole=False):
    """A sample every 0.31 s, with `reads` bytes read between two. Returns the answer after each."""
    state, answers = Backpressure(), []
    for number, each in enumerate(unread):
        state.add(0.31 * number, 1000 + reads * number, each, window_open, lambda: whole)
        answers.append(state.pressed)
    return answers


@pytest.mark.parametrize("reads", [0, 400], ids=["stalled", "lazy"])
def test_a_buffer_that_still_fills_is_no_pressure_however_much_it_holds(reads):
    filling = list(range(2000, MAC_BYTES, 2000))
    assert not any(pressed(filling, reads))
    assert pressed([*filling, *(MAC_BYTES - reads * number for number in range(3))], reads)[-1]


def test_an_answer_that_fitted_is_no_pressure():
    assert not any(pressed([5000] * 20, whole=True))


def test_a_server_that_pauses_is_no_pressure():
    assert not any(pressed([5000] * 20, window_open=True))
    assert not pressed([5000] * 5 + [5240])[-1]
    assert not pressed(range(8000, -1, -400), reads=400)[-1]


@pytest.mark.parametrize(("more_bytes", "expected"), [(0, False), (3000, True)])
def test_a_server_that_was_held_up_sends_more_once_the_reader_is_back(more_bytes, expected):
    state = Backpressure()
    for at in range(3):
        state.add(at, 1000, 5000, None, lambda: False)
    state.add_resumed(6000 + more_bytes)
    assert state.pressed == expected


def test_a_slow_server_is_given_time_to_fill_the_buffer():
    assert not any(pressed([240 * (1 + number // 4) for number in range(100)]))


def test_a_window_that_refills_as_it_is_read_has_pressed_for_good():
    assert pressed([3000, 2000, 1000, 100, 2900, 1900, 900, 0, 0], reads=1000)[-1]


def test_the_size_of_the_receive_buffer_decides_nothing(tmp_path):
    """Buffers of 200 kB, which Linux doubles, and of the default size, which macOS grows. A frame has 2 kB."""
    frame = token("x" * 2000)
    scripts = {
        "pauses": [token("a"), 0.1, frame * 60, 4, finish(61)],
        "fits": [token("a"), 0.1, frame * 60, finish(61)],
        "overflows": [token("a"), 0.1, *[frame * 50] * 20, finish(1001)],
    }
    tab = {"kind": "stalled", "max_requests": 1, "after_tokens": 1, "receive_buffer": 200_000}
    clients = {name: tab | {"workload": {"output_tokens": 1001, "body": {"script": name}}} for name in scripts}
    clients["pauses"] |= {"pause": 2}
    narrow = {"max_requests": 1, "workload": clients["overflows"]["workload"]}
    clients["resumes"] = narrow | {"kind": "stalled", "pause": 2}
    clients["lazy"] = narrow | {"kind": "lazy", "tokens_per_s": 5, "timeouts": {"total": 3}}
    with scripted(scripts) as server:
        result = run(
            tmp_path, {"clients": clients, "drain": 0.5, "probe_hang_ups": False}, "--url", server.url, code=None
        )
    found = {row["client"]: row for row in result.requests()}
    assert all(found[name]["unread_peak_bytes"] > 120_000 for name in scripts)
    assert {name for name, row in found.items() if row["backpressure"]} == {"overflows", "resumes", "lazy"}
    assert (found["resumes"]["outcome"], found["resumes"]["frames"]) == ("completed", 1001)
