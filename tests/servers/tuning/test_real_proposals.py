"""What is proposed starts on the real servers, and their own logs show that it took effect."""

import re
import shutil
from pathlib import Path

import pytest
from pytest import approx

from servers.tuning.proposing import tuned
from slothound.servers.launch.tiny_model import tiny_model
from slothound.servers.manager import TargetOptions
from slothound.servers.tuning.launch_line import launch_line
from slothound.servers.tuning.model_size import gguf_size
from support import components
from support.servers import tiny_weights

pytestmark = pytest.mark.real
BUILDS = pytest.mark.parametrize("build", [9222, 6999])
MIB = 2**20
LOGGED = {
    "server.flags.batch-size": r"n_batch += (\d+)",
    "server.flags.ubatch-size": r"n_ubatch += (\d+)",
    "server.parallel": r"n_slots = (\d+)",
    "server.ctx_size": r"n_ctx += (\d+)",
    "server.flags.threads": r"n_threads = (\d+)",
    "server.flags.threads-batch": r"n_threads_batch = (\d+)",
    "server.flags.flash-attn": r"flash_attn += (\w+)",
    "server.flags.kv-unified": r"kv_unified += (\w+)\n",
    "server.flags.cache-ram": r"size limit: (\d+) MiB",
    "server.flags.cache-type-k": r"K \((\w+)\)",
    "server.flags.cache-type-v": r"V \((\w+)\)",
}


def llama(folder, build, server=None, **more):
    server = {"model": "tiny", "args": ["--verbose"]} | (server or {})
    return tuned(folder, TargetOptions(llama_server=components.llama_server(build)), server=server, **more)


def logged(pattern, log):
    return re.findall(pattern, log)[-1]


@BUILDS
def test_each_flags_default_and_farthest_values_are_what_llama_server_logs(build, tmp_path):
    with llama(tmp_path, build, {"ctx_size": 4096}, trade_quality=True) as found:
        assert set(LOGGED) - set(found.settings) <= {
            f"server.flags.{x}" for x in ("threads", "threads-batch", "cache-ram")
        }
        _, baseline_log = found.launch_llama({})
        for key, setting in found.settings.items():
            for value in {setting.values[0], setting.default, setting.values[-1]}:
                facts, log = (None, baseline_log) if value == setting.default else found.launch_llama({key: value})
                assert logged(LOGGED[key], log) == {"off": "disabled"}.get(value, str(value).lower()), (key, value)
                overrides = found.proposal.candidate({key: value}).overrides
                assert found.proposal.candidate(overrides).overrides == overrides
                assert not facts or facts.slot_context == found.proposal.candidate({key: value}).slot_context > 1200


@pytest.mark.parametrize(("build", "context"), [(9222, 32768), (6999, 4096)])
def test_the_baselines_context_is_each_builds_own(build, context, tmp_path):
    with llama(tmp_path, build) as found:
        assert found.proposal.candidate({}).overrides == {}
        assert found.proposal.candidate({}).slot_context == context
        assert not [key for key in found.settings if "cache-type" in key]
        assert found.proposal.on_request == ["server.flags.cache-type-k", "server.flags.cache-type-v"]


def test_flags_keep_the_scenarios_spelling_and_stay_consistent(tmp_path):
    server = {"flags": {"b": "1k", "ub": 256, "np": 2}, "args": ["-fa", "off"], "env": {"LLAMA_ARG_CACHE_RAM": "0"}}
    given = {"server.flags.t": [1], "server.flags.ctv": ["q8_0"], "server.flags.batch_size": [512, 64, 4]}
    with llama(tmp_path, 9222, server | {"ctx_size": 4096}, given=given) as found:
        settings, candidate = found.settings, found.proposal.candidate
        assert (settings["server.flags.b"].default, settings["server.flags.b"].values) == (1000, [4, 64, 512])
        assert settings["server.flags.cache-ram"].default == 0
        assert not [key for key in settings if "threads" in key or "flash" in key]
        assert candidate({"server.flags.b": 64}).overrides == {"server.flags.b": 64, "server.flags.ub": 64}
        assert candidate({"server.flags.b": 512}).overrides == {"server.flags.b": 512}
        assert candidate({"server.flags.np": 8}).overrides == {"server.flags.np": 8, "server.ctx_size": 8 * 2048}
        assert "8 slots" in candidate({"server.flags.np": 8, "server.flags.b": 4}).refusal
        assert "flash attention" in candidate({"server.flags.cache-type-v": "q8_0"}).refusal


def test_a_pinned_flag_is_never_changed_to_match_another(tmp_path):
    flags = {"ubatch-size": 512, "kv-unified": False, "ctx-size": 8000}
    given = {f"server.flags.{name}": [value] for name, value in flags.items()}
    with llama(tmp_path, 9222, {"flags": flags}, given=given) as found:
        choice = {"server.flags.batch-size": 128, "server.parallel": 2}
        assert found.proposal.candidate(choice).overrides == choice
        assert "pinned context" in found.proposal.candidate({"server.parallel": 8}).refusal


def test_a_pinned_context_is_not_divided_below_what_the_workload_needs(tmp_path):
    with llama(tmp_path, 9222, {"ctx_size": 4096}, given={"server.ctx_size": [4096]}) as found:
        assert "1,024 tokens" in found.proposal.candidate({"server.flags.kv-unified": False}).refusal


def test_llama_server_is_tuned_as_a_command_too_but_not_the_flags_that_it_spells_out(tmp_path):
    command = f"{components.llama_server()} -m ${{model}} -t 1 -b 512 -np ${{parallel}} --port ${{port}}"
    with tuned(tmp_path, TargetOptions(), server={"command": command, "model": "tiny", "parallel": 2}) as found:
        assert not {"server.flags.batch-size", "server.flags.threads"} & set(found.settings)
        facts, _ = found.launch({"server.parallel": 32})
        assert (facts.slots, facts.slot_context) == (32, 2048)


@BUILDS
@pytest.mark.parametrize("flags", [{}, {"flash-attn": "off", "cache-type-k": "q8_0", "ubatch-size": 256}])
def test_the_memory_estimate_is_the_servers_own(build, flags, tmp_path):
    server = {"model": str(components.trained_model()), "ctx_size": 8192, "flags": flags | {"warmup": False}}
    with llama(tmp_path, build, server) as found:
        log = (tmp_path / "server.log").read_text(errors="replace")
        own = sum(float(logged(rf"{part} buffer size = +([\d.]+) MiB", log)) for part in ("model", "KV", "compute"))
        assert found.proposal.candidate({}).memory_bytes / MIB == approx(own, rel=0.1)


def test_a_file_that_is_no_whole_model_has_no_size(tmp_path):
    whole = tiny_model().read_bytes()
    for content in (b"", b"not a model", whole[:300], whole[:16] + b"\xff" * 64):
        (tmp_path / "model.gguf").write_bytes(content)
        assert gguf_size(tmp_path / "model.gguf") is None
    assert gguf_size(tiny_model()).cache_bytes(1000) == 1000 * 2 * 64 * 2 * 2  # layers, width, K and V, bytes


@pytest.mark.heavy
def test_ollama_loads_its_model_with_the_proposed_variables(tmp_path):
    program, store = components.program("ollama"), tmp_path / "store"
    shutil.copytree(components.FOLDER / "ollama-models", store)
    env = {"OLLAMA_MODELS": str(store), "OLLAMA_NO_CLOUD": 1, "OLLAMA_CONTEXT_LENGTH": 2048}
    server = {"command": f"OLLAMA_HOST=${{host}}:${{port}} {program} serve", "env": env}
    choice = {"server.env.OLLAMA_NUM_PARALLEL": 8, "server.env.OLLAMA_KV_CACHE_TYPE": "q8_0"}
    with tuned(tmp_path, TargetOptions(), trade_quality=True, server=server) as found:
        assert found.settings["server.env.OLLAMA_NUM_PARALLEL"].values == [1, 2, 4, 8]
        more_bytes = found.proposal.candidate(choice).memory_bytes - found.proposal.candidate({}).memory_bytes
        before = (tmp_path / "server.log").read_text()
        facts, log = found.launch(choice)
        line = launch_line(found.scenario(choice), TargetOptions())
    shutil.rmtree(store)
    assert re.search(r"Parallel:8 .*FlashAttention:Enabled KvSize:16384 KvCacheType:q8_0", log)
    assert facts.slot_context == 2048
    cache_mib = [float(logged(r'"kv cache".* size="([\d.]+) MiB', each)) for each in (before, log)]
    assert more_bytes / MIB == approx(cache_mib[1] - cache_mib[0], rel=0.1)  # it counts 8 bits where q8_0 has 8.5
    assert (line[0], line[-2:]) == ("env", [program, "serve"])
    assert {"OLLAMA_NUM_PARALLEL=8", "OLLAMA_FLASH_ATTENTION=1"} < set(line) and "OLLAMA_HOST" not in str(line)


@pytest.mark.heavy
def test_mlx_lm_starts_with_the_proposed_flags(tmp_path):
    model, python = tiny_weights(tmp_path), components.FOLDER / "mlx-lm/bin/python"
    if not python.exists():
        components.missing("mlx-lm is not installed (see .ci/run)")
    command = [str(python), "-m", "mlx_lm", "server", "--model", str(model), "--host", "${host}", "--port=${port}"]
    server = {"command": command, "env": {"HF_HUB_OFFLINE": 1, "HF_HUB_CACHE": str(tmp_path)}}
    with tuned(tmp_path, TargetOptions(), server=server) as found:
        choice = {key: each.values[0] for key, each in found.settings.items() if "prompt" not in key}
        facts, _ = found.launch(choice)
        line = launch_line(found.scenario(choice), TargetOptions())
        assert found.proposal.on_request == ["server.flags.kv-bits"]
        assert found.proposal.candidate({}).memory_bytes > Path(model, "model.safetensors").stat().st_size
    flags = ["--prefill-step-size", "64", "--decode-concurrency", "1", "--prompt-concurrency", "1"]
    assert facts.name == "mlx-lm" and facts.command[-6:] == flags
    assert line[-12:] == [*command[:6], *flags]
