"""`output_tokens: {lasting: T}`: as many tokens as take that long, at the speed that was measured once."""

import json

import pytest

from servers.fake_server import cell, fake_server, llama_pages, server_manager, slots
from slothound.control.preflight import output_sizes
from slothound.control.preflight.output_sizes import OutputSizes, measure_tokens_per_s
from slothound.control.preflight.prompts import PromptPreflight
from slothound.errors import BadInput, CannotMeasure
from slothound.protocol.dialects import DIALECTS
from slothound.scenario.loading.sweep import Sweep
from slothound.servers.control_client import Reply
from support.runs import Run, run, scenario_file, slothound

CHAT = DIALECTS["chat"]


class Clock:
    """Stands still but for the time that a server at a known speed would take."""

    def __init__(self, monkeypatch, tokens_per_s, first_token_s=0.3, load_s=20):
        self.now, self.asked = 0, []
        self._tokens_per_s, self._first_token_s, self._load_s = tokens_per_s, first_token_s, load_s
        monkeypatch.setattr(output_sizes, "monotonic", lambda: self.now)

    def generate(self, tokens):
        self.now += self._load_s * (not self.asked) + self._first_token_s + (tokens - 1) / self._tokens_per_s
        self.asked.append(tokens)


def whole(tokens, finish="length"):
    body = {"choices": [{"message": {"content": "a"}, "finish_reason": finish}], "usage": {"completion_tokens": tokens}}
    return Reply(200, json.dumps(body).encode())


@pytest.mark.parametrize("tokens_per_s", [3, 10, 60, 700, 5000])
def test_the_speed_leaves_out_loading_and_the_first_token(monkeypatch, tokens_per_s):
    clock = Clock(monkeypatch, tokens_per_s)
    measured = measure_tokens_per_s(lambda tokens: clock.generate(tokens) or whole(tokens), CHAT, 2048)
    assert measured == pytest.approx(tokens_per_s)
    assert max(clock.asked) <= max(8, 1.3 * tokens_per_s)


def test_an_answer_that_ends_early_counts_as_what_it_was(monkeypatch):
    clock = Clock(monkeypatch, 100)
    measured = measure_tokens_per_s(lambda n: clock.generate(min(n, 30)) or whole(min(n, 30), "stop"), CHAT, 2048)
    assert measured == pytest.approx(100)


def test_a_server_that_fails_cannot_be_sized_for():
    with pytest.raises(CannotMeasure, match=r"HTTP 503.*give output_tokens as a number"):
        measure_tokens_per_s(lambda tokens: Reply(503, b""), CHAT, 2048)


@pytest.mark.parametrize(
    ("workload", "context", "tokens", "cut"),
    [
        ({"output_tokens": {"lasting": "8s"}}, 4096, range(400, 401), False),
        ({"output_tokens": {"lasting": "10ms"}}, 4096, range(8, 9), False),
        ({"output_tokens": {"lasting": "1min"}, "prompt_tokens": 200}, 1000, range(750, 800), True),
        ({"output_tokens": {"lasting": "1min"}, "prompt_tokens": 200, "turns": 2}, 1000, range(250, 300), True),
    ],
)
def test_the_length_lasts_as_asked_and_fits_the_slot(tmp_path, monkeypatch, workload, context, tokens, cut):
    clock, notes = Clock(monkeypatch, 50), []
    pages = llama_pages() | {"/slots": slots(2, context)}
    with (
        fake_server(pages, lambda body: clock.generate(body["max_tokens"])) as server,
        server_manager(tmp_path) as manager,
    ):
        scenario = cell(server.url, {"chat": workload, "fixed": {"output_tokens": 5}})
        sizes, ready = OutputSizes(PromptPreflight({}, lambda text: None), notes.append), manager.prepare(scenario)
        assert [sizes.measure(scenario, ready), sizes.measure(scenario, ready)] == [True, False]
        clients = sizes.sized(scenario, ready)[0].clients
    assert clients["chat"].workload.output_tokens in tokens
    assert clients["fixed"].workload.output_tokens == 5
    assert ("no more fit" in notes[0]) == cut


def test_every_cell_gets_one_length_also_after_resume(tmp_path):
    scenario = {
        "workload": {"output_tokens": {"lasting": "1ms"}},
        "clients": {"chat": {"kind": "fast"}},
        "requests": 1,
        "sweep": {"workload.body.top_k": [1, 2, 3]},
    }
    with fake_server(refuse=lambda body: (500, {}) if body["top_k"] == 3 else None) as server:
        folder = run(tmp_path, scenario, "--url", server.url, code=3).path
        server.refuse = lambda body: None
        server.preflights.clear()
        done = slothound("resume", folder)
    assert done.returncode == 0, done.stderr
    assert {body["max_tokens"] for body in server.preflights} == {1}
    (sent,) = {body["max_tokens"] for body in server.load}
    assert {each["scenario"]["clients"]["chat"]["workload"]["output_tokens"] for each in Run(folder).attempts} == {sent}
    assert json.loads((folder / "run.json").read_text())["scenario"]["workload"]["output_tokens"] == {"lasting": 0.001}


def test_check_copes_with_a_swept_time(tmp_path):
    scenario = {"clients": {"phone": {"kind": "lazy"}}, "gates": ["clients.phone.total.p95 < 9s"]}
    scenario |= {"sweep": {"workload.output_tokens.lasting": ["2s", "8s"]}}
    done = slothound("check", scenario_file(tmp_path, scenario))
    assert (done.returncode, "2 cells" in done.stdout, "sized from the server's speed" in done.stdout) == (
        0,
        True,
        True,
    )


@pytest.mark.parametrize(
    ("workload", "words"),
    [
        ({"output_tokens": {"lasting": 0}}, "workload.output_tokens.lasting must be above 0"),
        ({"output_tokens": {"lasting": "8s", "max": 9}}, "workload.output_tokens.max cannot stand beside lasting"),
        ({"prompt_tokens": {"lasting": "8s"}}, "workload.prompt_tokens.lasting is not a setting"),
    ],
)
def test_mistakes(workload, words):
    with pytest.raises(BadInput, match=words):
        Sweep.from_document({"workload": workload, "clients": {"chat": {"kind": "fast"}}})
