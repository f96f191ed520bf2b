"""`resume` adds to a run only while the load and the server are still those that it began with."""

import json

import pytest
from msgspec.structs import replace

from servers.fake_server import cell, fake_server, listing, prepared
from slothound.control.preflight.unchanged import KnownServers, check_unchanged, fingerprints
from slothound.errors import BadInput
from slothound.records.types import ServerFacts
from slothound.scenario.prompts.reading import Need, take_prompts
from slothound.scenario.workload import Workload
from support.runs import Run, run, slothound

URL = "http://127.0.0.1:1"
FACTS = ServerFacts(URL, "alias", slots=4, slot_context=4096, build="b1", model_file="one.gguf")


def unfinished(folder, server, **workload):
    """A run whose second cell failed, on a server that has recovered since."""
    server.refuse = lambda body: (500, {}) if body["top_k"] == 2 else None
    scenario = {"workload": workload, "clients": {"chat": {"kind": "fast"}}, "requests": 2}
    result = run(folder, scenario | {"sweep": {"workload.body.top_k": [1, 2]}}, "--url", server.url, code=3)
    server.refuse = lambda body: None
    server.load.clear()
    return result.path


def test_a_changed_prompt_file_is_refused_and_the_model_stays(tmp_path):
    prompts = tmp_path / "prompts.txt"
    prompts.write_text("one\ntwo\n")
    with fake_server({"/v1/models": listing("small", "large"), "/api/ps": {"models": [{"name": "large"}]}}) as server:
        folder = unfinished(tmp_path, server, prompts="prompts.txt")
        records = (folder / "attempts.jsonl").read_bytes()

        prompts.write_text("one\nten\n")
        refused = slothound("resume", folder)
        assert (refused.returncode, server.load) == (2, [])
        assert f"The prompt file {prompts} has changed" in refused.stderr
        assert (folder / "attempts.jsonl").read_bytes() == records

        prompts.write_bytes(b"one\r\n\r\ntwo")  # the same prompts
        server.pages["/api/ps"] = {"models": []}  # as Ollama is after five idle minutes
        done = slothound("resume", folder)
    assert done.returncode == 0, done.stderr
    assert {body["model"] for body in server.load} == {"large"}


def test_a_folder_without_fingerprints_resumes(tmp_path):
    with fake_server() as server:
        folder = unfinished(tmp_path, server)
        info = json.loads((folder / "run.json").read_text())
        del info["options"]["fingerprints"]
        (folder / "run.json").write_text(json.dumps(info))
        done = slothound("resume", folder)
    assert done.returncode == 0, done.stderr
    assert (Run(folder).attempts[-1]["cell"], Run(folder).attempts[-1]["problems"]) == (2, [])


def test_a_trace_with_other_times_is_another_load(tmp_path):
    def trace(second_at):
        path = tmp_path / "trace.jsonl"
        path.write_text(f'{{"prompt": "a", "at": 0}}\n{{"prompt": "b", "at": {second_at}}}\n')
        return {str(path): take_prompts(Workload(prompts=str(path)), Need(trace=True)).entries}

    with pytest.raises(BadInput, match=r"trace\.jsonl has changed"):
        check_unchanged(fingerprints([], trace(1), simulated=False), trace(2))


@pytest.mark.parametrize("changed", ["model.gguf", "adapter.gguf", "LLAMA_ARG_FLASH_ATTN"])
def test_what_a_launch_reads_must_not_change(tmp_path, monkeypatch, changed):
    for name in ("model.gguf", "adapter.gguf", "server.log"):
        (tmp_path / name).write_bytes(bytes(200_000))
    args = ["--lora-scaled", f"{tmp_path}/adapter.gguf:0.5", "--log-file", f"{tmp_path}/server.log"]
    taken = fingerprints([cell(None, server={"model": f"{tmp_path}/model.gguf", "args": args})], {}, simulated=False)
    (tmp_path / "server.log").write_text("more")
    (tmp_path / "model.gguf").touch()
    check_unchanged(taken, {})

    if changed.endswith(".gguf"):
        (tmp_path / changed).write_bytes(bytes(199_999) + b"\1")
    else:
        monkeypatch.setenv(changed, "on")
    with pytest.raises(BadInput, match=f"{changed} has changed"):
        check_unchanged(taken, {})


def known(scenario, facts=FACTS):
    servers = KnownServers()
    servers.learn(scenario.model_dump(mode="json"), facts)
    return lambda scenario, **changes: servers.check(scenario.model_dump(mode="json"), replace(FACTS, **changes))


@pytest.mark.parametrize("model", [None, "alias"])
@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"model_file": "two.gguf"}, "its model file was one.gguf and is now two.gguf"),
        ({"build": "b2"}, "its build was b1 and is now b2"),
        ({"slots": 2}, "its number of slots was 4 and is now 2"),
        ({"slot_context": 512}, "its context for each slot was 4096 and is now 512"),
    ],
)
def test_another_server_at_the_same_address_is_refused(model, change, words):
    scenario = cell(URL, {"chat": {"model": model}})
    check = known(scenario)
    check(scenario)
    with pytest.raises(BadInput, match=words):
        check(scenario, **change)


def test_what_the_sweep_itself_changes_is_no_other_server():
    known(cell(URL, {"chat": {"model": "a"}}))(cell(URL, {"chat": {"model": "b"}}), slots=2, model_file="b.gguf")
    check = known(cell(None, server={"model": "one.gguf"}))
    check(cell(None, server={"model": "one.gguf", "parallel": 2}), slots=2, slot_context=8192, url="http://127.0.0.1:2")
    check(cell(None, server={"model": "two.gguf"}), model_file="two.gguf")
    with pytest.raises(BadInput, match=r"llama-server is no longer .* its build was b1"):
        check(cell(None, server={"model": "one.gguf"}), build="b2")


def test_what_an_older_folder_did_not_record_is_not_compared():
    known(cell(URL), replace(FACTS, model_file=None))(cell(URL))


def test_llama_server_tells_its_model_file(tmp_path):
    pages = {"/props": {"model_path": "/models/one.gguf"}, "/v1/models": listing("alias", meta={"size": 1234})}
    with fake_server(pages) as server:
        assert prepared(tmp_path, cell(server.url)).facts.model_file == "one.gguf (1,234 bytes of weights)"
