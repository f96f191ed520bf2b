"""`--url` alone on real servers: each is named, and none loads, unloads or swaps a model."""

import json
import os
import shutil
import subprocess
import urllib.request

import pytest

from servers.fake_server import cell, prepared
from slothound.errors import BadInput
from slothound.servers.launch.tiny_model import tiny_model
from support.components import llama_server, program
from support.llama import llama
from support.runs import run
from support.servers import litellm, mlx_lm, ollama, tiny_weights

pytestmark = [pytest.mark.real, pytest.mark.heavy]


def chat(users=1, tokens=8):
    client = {"kind": "fast", "users": users, "max_requests": 1}
    return {"workload": {"prompt_tokens": 16, "output_tokens": tokens}, "clients": {"chat": client}}


def ask(url, body=None):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        url, body and json.dumps(body).encode()
    ) as r:
        return json.load(r)


def assert_named(result, title):
    assert title in result.summary["server_title"]
    assert title in result.stdout
    for name in ("report.md", "junit.xml", "report.html"):
        assert title in (result.path / name).read_text().replace("\\", "")


def test_ollama_keeps_the_model_that_it_has_loaded(tmp_path):
    with ollama(tmp_path, OLLAMA_MAX_LOADED_MODELS=1, OLLAMA_CONTEXT_LENGTH=1024) as server:
        (tmp_path / "Modelfile").write_text(f"FROM {tiny_model()}")
        env = os.environ | {"OLLAMA_HOST": server.url}
        subprocess.run([program("ollama"), "create", "other"], cwd=tmp_path, env=env, check=True, capture_output=True)
        with pytest.raises(BadInput, match=r"offers 2 models .* none of them as loaded"):
            prepared(tmp_path, cell(server.url))
        assert ask(f"{server.url}/api/ps") == {"models": []}

        ask(f"{server.url}/api/generate", {"model": "smollm2", "keep_alive": -1})
        loads = server.log.read_text().count("runner started in")
        result = run(tmp_path, chat(), "--url", server.url)
        (loaded,) = ask(f"{server.url}/api/ps")["models"]
        assert (loaded["name"], int(loaded["expires_at"][:4]) > 2200) == ("smollm2:latest", True)
        assert server.log.read_text().count("runner started in") == loads > 0
        assert result.attempts[0]["server"]["slot_context"] == 1024
        assert_named(result, f"Ollama {ask(f'{server.url}/api/version')['version']}")

        ask(f"{server.url}/api/generate", {"model": "smollm2", "options": {"num_ctx": 2048}})
        own_context = ["--set", "workload.endpoint=ollama", "--set", "workload.body.options.num_ctx=2048"]
        kept = run(tmp_path, chat(), "--url", server.url, *own_context, out="kept")
        assert (kept.attempts[0]["server"]["slot_context"], "Ollama loaded" in kept.stderr) == (2048, False)
        assert " ".join(own_context) in run(tmp_path, chat(), "--url", server.url, out="reloaded").stderr


def cached(folder, name):
    """The tiny weights as a download of `name`."""
    repository = folder / "hub-cache" / f"models--{name.replace('/', '--')}"
    snapshot = shutil.copytree(tiny_weights(folder), repository / "snapshots" / ("a" * 40))
    (snapshot / "model.safetensors.index.json").write_text("{}")
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("a" * 40)
    return snapshot


def test_mlx_lm_keeps_its_model_and_batches_four_users(tmp_path):
    snapshots = [cached(tmp_path, name) for name in ("org/other", "org/running")]
    with mlx_lm(tmp_path, model="org/running") as server:
        answer = ask(f"{server.url}/v1/completions", {"prompt": "Hello", "max_tokens": 1})
        for snapshot in snapshots:  # from now on, any load would fail
            (snapshot / "model.safetensors").unlink()
        assert len(ask(f"{server.url}/v1/models")["data"]) == 2
        result = run(tmp_path, chat(users=4, tokens=100), "--url", server.url)
    requests = result.requests()
    assert [each["outcome"] for each in requests] == ["completed"] * 4
    assert max(each["first_token_at"] for each in requests) < min(each["last_token_at"] for each in requests)
    assert result.summary["model"] == "org/running"
    assert_named(result, f"mlx-lm {answer['system_fingerprint'].split('-')[0]}")


def test_litellm_is_named_and_its_other_models_get_no_request(tmp_path, monkeypatch):
    with llama(tmp_path) as backend, litellm(tmp_path, backend) as gateway:
        monkeypatch.setenv("SLOTHOUND_API_KEY", gateway.api_key)
        alone = prepared(tmp_path, cell(gateway.url))
        assert alone.healthy()
        assert not any("id_task" in slot for slot in ask(f"{backend}/slots"))
        result = run(tmp_path, chat(), "--url", gateway.url, "--monitor-url", backend)
    assert (alone.facts.name, alone.facts.gateway, alone.default_model) == ("unknown server", "LiteLLM", "local")
    assert "--monitor-url" in alone.facts.slots_off
    assert_named(result, "(true build number not told) behind LiteLLM 1.")


def test_upgrade_check_launches_two_builds_in_turn(tmp_path):
    builds = [part for build in (6999, 9222) for part in ("--llama-server", llama_server(build))]
    short = ["--set", "repeats=2", "--set", "duration=2s", "--set", "clients.backend=null"]
    result = run(tmp_path, "upgrade-check", "--model", "tiny", *builds, *short, code=None)
    ran = [(each["cell"], each["server"]["command"][0]) for each in result.attempts if not each["problems"]]
    assert ran == [(1, builds[1]), (2, builds[3]), (2, builds[3]), (1, builds[1])]
    (found,) = result.summary["server_comparisons"]
    assert (result.code, len(found["changes"])) == (found["regression"], 3)
    for build, each in zip(builds[1::2], result.cells, strict=True):
        told = subprocess.run([build, "--version"], capture_output=True, text=True).stderr
        assert told.split("version: ")[1].split("(")[1][:7] in each["server_title"]
