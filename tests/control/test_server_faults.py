"""Servers that crash, hang, restart, stall or stay busy."""

import json
import os
import signal
import socket
import sys
import threading
from contextlib import ExitStack, contextmanager, suppress

import pytest

from support.components import llama_server
from support.faults import (
    STEADY,
    STEADY_SIMULATOR,
    assert_one_row_each,
    faults,
    message,
    outcomes,
    relay_block,
    relayed,
    started,
)
from support.llama import free_port
from support.runs import rows, slothound
from support.sim import simulator

SIMULATOR = "slothound.simulator"
# Its one request would run for minutes, and is cut when the cell ends.
LINGERING = STEADY | {"workload": {"prompt_tokens": 32, "output_tokens": 4000}, "duration": 1}
STRANGERS_SEED = 7


def with_limits(scenario, **limits):
    return scenario | {"server": scenario["server"] | limits}


@contextmanager
def stranger(port):
    """Keeps a request that is not slothound's in a slot, whenever a server is there."""
    body = json.dumps({"prompt": "hello", "n_predict": 4000, "stream": True, "seed": STRANGERS_SEED})
    request = f"POST /completion HTTP/1.1\r\nHost: here\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
    over = threading.Event()

    def ask():
        while not over.wait(0.005):
            with suppress(OSError), socket.create_connection(("127.0.0.1", port), timeout=10) as connection:
                connection.sendall(request)
                while connection.recv(65536) and not over.is_set():
                    pass

    thread = threading.Thread(target=ask)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()


def test_a_launched_server_that_crashes_or_hangs_is_launched_again(tmp_path):
    scenario = with_limits(STEADY, hang_timeout=3) | {"drain": 60, "duration": 1.9, "sweep": {"users": [2, 3]}}
    with started(tmp_path, scenario, "--sim") as running:
        running.under_load(1)
        running.children(SIMULATOR)[0].kill()
        running.under_load(2)
        running.children(SIMULATOR)[0].suspend()
        run = running.finish()
    assert (faults(run, 1), faults(run, 2)) == ([["server_down"], []], [["server_hung"], []])
    assert "the server was ended by signal 9" in message(run, 1)
    assert "the server hung" in message(run, 2)
    for cell in (1, 2):
        assert "The end of its log:\n    A simulated server" in message(run, cell)
        assert set(outcomes(run, cell, 2)) <= {"completed", "cut"}
    assert run.stderr.count("Starting the simulator") == 3
    assert_one_row_each(run)


@pytest.mark.real
@pytest.mark.heavy
def test_a_real_server_that_crashes_is_launched_again(tmp_path):
    scenario = STEADY | {
        "server": {"parallel": 2},
        "workload": {"prompt_tokens": 64, "output_tokens": 200},
        "drain": 60,
    }
    key = "a-key-for-this-test"
    arguments = ("--model", "tiny", "--llama-server", llama_server())
    with started(tmp_path, scenario, *arguments, env={"SLOTHOUND_API_KEY": key}) as running:
        running.under_load()
        (server,) = running.children("--metrics")
        server.send_signal(signal.SIGKILL)
        run = running.finish()
    assert faults(run, 1) == [["server_down"], []]
    assert "slot" in message(run, 1).partition("The end of its log:")[2]
    assert outcomes(run, 1, 2)["completed"]
    assert [path.name for path in run.path.rglob("*.*") if key.encode() in path.read_bytes()] == []


def test_an_attached_server_that_restarts_and_then_goes_for_good(tmp_path):
    port, servers = free_port(), []
    scenario = with_limits(STEADY, hang_timeout=6) | {"sweep": {"users": [2, 3]}}
    with ExitStack() as stack:

        def start(**settings):
            servers.append(stack.enter_context(simulator(tmp_path, port=port, **STEADY_SIMULATOR | settings)))

        start()
        with started(tmp_path, scenario, "--url", servers[0].url) as running:
            running.under_load(1)
            os.kill(servers[0].pid, signal.SIGKILL)
            running.load_stopped(1)
            start()
            running.under_load(2)
            os.kill(servers[1].pid, signal.SIGKILL)
            run = running.finish(3)
        start(parallel=2)
        other = slothound("resume", run.path)
    assert (faults(run, 1), faults(run, 2)) == ([["server_down"], []], [["server_down"]])
    assert f"Cannot reach {servers[0].url}: Connection refused" in run.stderr
    assert run.stderr.endswith(f"To finish the sweep: slothound resume {run.path}\n")
    assert "There are no figures for cell 2: the server went down during the cell" in run.stdout
    assert_one_row_each(run, [line for server in servers for line in server.received()])
    assert other.returncode == 2
    assert "is no longer the server that this run began on" in other.stderr


def test_stalled_slots_are_unobserved_and_no_verdict_is_given(tmp_path):
    scenario = with_limits(STEADY, hang_timeout=3) | {"duration": 4}
    with (
        simulator(tmp_path, **STEADY_SIMULATOR) as sim,
        relayed(tmp_path, sim.url) as monitor_url,
        started(tmp_path, scenario, "--url", sim.url, "--monitor-url", monitor_url) as running,
    ):
        running.under_load()
        (tmp_path / "stall_slots").touch()
        run = running.finish()
    assert faults(run, 1)[0] == []
    assert "The slots went unobserved for part of cell 1: no answer to /slots" in run.stderr
    assert any("no answer to /slots" in (poll["error"] or "") for poll in rows(run.path / "polls.csv"))
    assert run.cells[0]["verdict"] == "unknown"
    assert outcomes(run, 1)["completed"]
    assert_one_row_each(run, sim.received())


def test_slots_that_never_go_idle_end_a_sweep_on_an_attached_server(tmp_path):
    (tmp_path / "hide_closes").touch()
    scenario = with_limits(LINGERING, idle_timeout=1) | {"sweep": {"users": [2, 3]}}
    with (
        simulator(tmp_path, **STEADY_SIMULATOR) as sim,
        relayed(tmp_path, sim.url) as url,
        started(tmp_path, scenario, "--url", url) as running,
    ):
        run = running.finish(3)
    assert "The slots never went idle: 1 s after the load stopped" in run.stderr
    assert len(sim.received()) == 2
    if run.cells[0]["valid"]:  # or it lagged, and its own second try met the busy slots
        assert faults(run, 2) == [["server_busy"]]
        assert slothound("report", run.path).returncode == 3
    assert_one_row_each(run, sim.received())


def test_a_launched_server_that_stays_busy_or_freezes_in_the_wait_is_launched_again(tmp_path):
    (tmp_path / "hide_closes").touch()
    scenario = with_limits(LINGERING, hang_timeout=3, idle_timeout=1.4) | {"proxy": relay_block(tmp_path)}
    with started(tmp_path, scenario | {"sweep": {"users": [2, 3]}}, "--sim") as running:
        running.load_stopped(2)
        running.children(SIMULATOR)[0].suspend()
        running.until(lambda: "Trying cell 2" in running.stderr, "the hang was seen")
        (tmp_path / "hide_closes").unlink()
        run = running.finish()
    assert "still has busy slots 1.4 s after the load stopped, so it is started again. The end of its log" in run.stderr
    assert faults(run, 1)[-1] == []
    assert faults(run, 2) == [["server_hung"], []]
    seeds = {row["seed"]: row["cell"] for row in run.all_requests}
    assert all(seeds[slot["seed"]] == slot["cell"] for slot in rows(run.path / "slots.csv") if slot["busy"])
    assert_one_row_each(run)


def test_a_launched_server_that_others_use_is_not_restarted_for_ever(tmp_path):
    port = free_port()
    scenario = with_limits(STEADY, port=port, idle_timeout=1) | {"duration": 0.5, "sweep": {"users": [2, 3]}}
    with stranger(port), started(tmp_path, scenario, "--sim") as running:
        run = running.finish()
    assert run.stderr.count("others may be using it") == 1
    assert run.stderr.count("Starting the simulator") <= 2
    assert faults(run, 2)[-1] == []
    assert STRANGERS_SEED in {slot["seed"] for slot in rows(run.path / "slots.csv") if slot["busy"]}
    assert_one_row_each(run, [line for seed, line in run.truth("received").items() if seed != STRANGERS_SEED])


def test_cells_that_cannot_start_are_invalid_and_the_sweep_goes_on(tmp_path):
    """The program here prints its key, as a server or proxy that logs its settings might."""
    program, key = tmp_path / "llama-server", "a-key-for-this-test"
    program.write_text(
        f"""#!/bin/sh
echo "starting with key $LLAMA_API_KEY"
case "$*" in *--too-large*) echo "failed to allocate the cache" >&2; exit 7;; *--small*) size=128;; esac
while [ "$1" != --host ]; do shift; done
exec {sys.executable} -m slothound.simulator --settings '{{"ctx_size": '${{size:-8192}}'}}' \\
    --truth {tmp_path}/run/truth.jsonl "$@"
"""
    )
    program.chmod(0o755)
    sweep = {"server.args": [[], ["--too-large"], ["--small"], ["--fine"]]}
    scenario = STEADY | {"duration": None, "requests": 2, "sweep": sweep}
    arguments = ("--model", "tiny", "--llama-server", program)
    with started(tmp_path, scenario, *arguments, env={"SLOTHOUND_API_KEY": key}) as running:
        run = running.finish(3)
    assert [faults(run, cell)[-1] for cell in (1, 2, 3, 4)] == [[], ["server_down"], ["not_started"], []]
    assert "exited with code 7. The end of its log:" in message(run, 2)
    assert "failed to allocate the cache" in run.stdout
    assert "a slot's context holds 32 tokens" in message(run, 3)
    assert outcomes(run, 4) == {"completed": 2}
    assert "starting with key [secret]" in (run.path / "server.log").read_text()
    assert [path.name for path in run.path.rglob("*.*") if key.encode() in path.read_bytes()] == []
    assert key not in run.stdout + run.stderr
    assert_one_row_each(run)
