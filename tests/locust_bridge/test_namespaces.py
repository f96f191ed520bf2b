"""Workers on other machines, played by network namespaces."""

import json
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from subprocess import PIPE

import pytest

from locust_bridge.network import HUB, machines
from support.components import llama_server, missing
from support.faults import STEADY, assert_one_row_each, background, faults, message, outcomes, started
from support.runs import COMMAND, rows

pytestmark = pytest.mark.real

CONTROLLER_PORT, SERVER_PORT = 5557, 8080
BIND = ("--bind", f"{HUB}:{CONTROLLER_PORT}")
WORKER = [*COMMAND, "worker", "--controller", f"{HUB}:{CONTROLLER_PORT}"]
KEY, SECRET = "a-key-for-this-test", "a-secret-of-these-machines"


@pytest.fixture(scope="module", autouse=True)
def credentials():
    """Beyond loopback, a launched server needs the first and the controller the second."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLOTHOUND_API_KEY", KEY)
        patch.setenv("SLOTHOUND_WORKER_SECRET", SECRET)
        yield


def leak_hunt(folder):
    """The backend gives up after half a second on an answer of eight, and the chat's stream hides that."""
    prompts = folder / "prompts.jsonl"
    prompts.write_text(json.dumps({"prompt": "word " * 77}) + "\n")
    return {
        "server": {"parallel": 24, "host": HUB},
        "simulator": {"tokens_per_s": 25, "slowdown": 0},
        "workload": {"prompt_tokens": 32, "output_tokens": 200},
        "clients": {
            "chat": {"kind": "fast", "users": 2, "workload": {"output_tokens": 60, "prompts": str(prompts)}},
            "quitter": {"kind": "abandoning", "users": 4, "after": 2.2},
            "backend": {"kind": "buffered", "users": 2, "timeouts": {"total": 0.5}, "max_requests": 1},
        },
        "duration": 7,
    }


def clock_ahead(seconds):
    found = next(Path("/usr/lib").glob("*/faketime/libfaketime.so.1"), None) or missing("libfaketime is not installed")
    return {"LD_PRELOAD": str(found), "FAKETIME": f"+{seconds}", "DONT_FAKE_MONOTONIC": "1"}


@pytest.fixture(scope="module")
def spread(tmp_path_factory):
    """One worker's clock is 30 s ahead, and neither can see the prompt file, which is gone once it has been read."""
    folder = tmp_path_factory.mktemp("spread")
    skewed = clock_ahead(30)
    with machines() as (hub, one, other), ExitStack() as stack:
        arguments = ("--sim", *BIND, "--expect-workers", 2)
        running = stack.enter_context(started(folder, leak_hunt(folder), *arguments, prefix=hub.prefix))
        running.until(lambda: "Starting the simulator" in running.stderr, "the prompts were read")
        (folder / "prompts.jsonl").unlink()
        workers = [
            stack.enter_context(background([*machine.prefix, *WORKER], env=extra))
            for machine, extra in ((one, {}), (other, skewed))
        ]
        running.under_load()
        command_lines = [" ".join(each.cmdline()) for each in (running.process, *running.children(), *workers)]
        run = running.finish()
        return run, command_lines, [worker.wait(15) for worker in workers]


@pytest.mark.xdist_group("spread")
@pytest.mark.heavy
class TestSpread:
    def test_the_clock_really_is_off(self):
        command = [COMMAND[0], "-c", "import time; print(time.time())"]
        with background(command, env=clock_ahead(30), stdout=-1) as process:
            assert 20 < float(process.stdout.read()) - time.time() < 31

    def test_the_verdicts_are_those_of_one_machine(self, spread, tmp_path):
        with machines() as (hub, *_), started(tmp_path, leak_hunt(tmp_path), "--sim", prefix=hub.prefix) as running:
            alone = running.finish()
        for run in (alone, spread[0]):
            verdicts = {name: client["verdict"] for name, client in run.cells[0]["clients"].items()}
            assert verdicts == {"chat": "clean", "quitter": "clean", "backend": "leak"}

    def test_times_are_on_the_controllers_clock_within_their_stated_error(self, spread):
        run, truth = spread[0], spread[0].truth()
        answered = [row for row in run.requests() if row["answered_at"]]
        assert len({row["worker"] for row in answered}) == 2
        for row in answered:
            slack_s = row["clock_error_s"] + 0.002  # the processes read the wall clock a moment apart
            assert 0 < row["clock_error_s"] < 0.5
            assert row["sent_at"] - slack_s <= truth[row["seed"]]["received_at"] <= row["answered_at"] + slack_s

    def test_each_client_is_spread_evenly_and_seeds_are_unique(self, spread):
        users = {(row["client"], row["worker"], row["user"]) for row in spread[0].requests()}
        counts = Counter((client, worker) for client, worker, _ in users)
        assert counts == {
            (client, worker): each
            for client, each in (("chat", 1), ("quitter", 2), ("backend", 1))
            for worker in ("w1", "w2")
        }
        assert_one_row_each(spread[0])

    def test_the_prompt_file_reached_both_workers(self, spread):
        run, truth = spread[0], spread[0].truth()
        chats = run.requests(client="chat", outcome="completed")
        assert {row["worker"] for row in chats} == {"w1", "w2"}
        assert all(77 <= truth[row["seed"]]["prompt_tokens"] < 100 for row in chats)

    @pytest.mark.parametrize("secret", [KEY, SECRET])
    def test_no_secret_is_in_a_file_output_or_command_line(self, spread, secret):
        run, command_lines, _ = spread
        assert secret not in "".join([*command_lines, run.stdout, run.stderr])
        assert [path.name for path in run.path.rglob("*.*") if secret.encode() in path.read_bytes()] == []

    def test_the_workers_quit_with_the_run(self, spread):
        assert spread[2] == [0, 0]


def test_only_a_worker_with_the_secret_joins(tmp_path):
    def refusal(secret):
        env = {"SLOTHOUND_WORKER_SECRET": secret}
        with background([*one.prefix, *WORKER], env=env, stderr=PIPE, text=True) as worker:
            assert worker.wait(60) == 2
            return worker.stderr.read()

    scenario = STEADY | {"server": {"parallel": 8, "host": HUB}}
    with (
        machines() as (hub, one, other),
        started(tmp_path, scenario, "--sim", *BIND, "--expect-workers", 1, prefix=hub.prefix) as running,
    ):
        assert "so SLOTHOUND_WORKER_SECRET must be set" in refusal("")
        assert "do not have the same SLOTHOUND_WORKER_SECRET" in refusal("the-secret-of-other-machines")
        running.until(lambda: "Turned away a worker" in running.stderr, "the controller said so")
        assert not (running.path / "run.json").exists()
        with background([*other.prefix, *WORKER]):
            run = running.finish()
    assert {row["worker"] for row in run.requests(outcome="completed")} == {"w1"}


@pytest.mark.parametrize(
    ("arguments", "env", "said"),
    [
        (("run", "leak-hunt", "--sim", *BIND), {"SLOTHOUND_WORKER_SECRET": ""}, "SLOTHOUND_WORKER_SECRET must be set"),
        (("run", "leak-hunt", "--sim", *BIND), {"SLOTHOUND_WORKER_SECRET": "short"}, "fewer than 16 characters"),
        (("run", "leak-hunt", "--sim", "--set", f"server.host={HUB}"), {"SLOTHOUND_API_KEY": ""}, "Set SLOTHOUND_API"),
        (("sim", "--host", HUB), {"SLOTHOUND_API_KEY": ""}, "Set SLOTHOUND_API_KEY"),
    ],
)
def test_nothing_listens_beyond_loopback_without_a_credential(tmp_path, arguments, env, said):
    with (
        machines() as (hub, *_),
        background([*hub.prefix, *COMMAND, *arguments], env=env, cwd=tmp_path, stderr=PIPE, text=True) as process,
    ):
        assert process.wait(60) == 2
        assert said in process.stderr.read()


def test_a_worker_that_is_cut_off_is_lost_and_quits_by_itself(tmp_path):
    scenario = STEADY | {"server": {"parallel": 8, "host": HUB}, "users": 4, "drain": 60}
    with machines() as (hub, one, other), ExitStack() as stack:
        arguments = ("--sim", *BIND, "--expect-workers", 1, "--workers", 1)
        running = stack.enter_context(started(tmp_path, scenario, *arguments, prefix=hub.prefix))
        worker = stack.enter_context(background([*one.prefix, *WORKER]))
        running.under_load(requests=4)
        one.drop("1-65535")
        cut_at = time.time()
        stack.enter_context(background([*other.prefix, *WORKER]))
        assert worker.wait(20) == 3
        run = running.finish()
    assert faults(run, 1) == [["worker_lost"], []]
    assert "cut off" in message(run, 1)
    assert outcomes(run, 1)["lost"] >= 1
    assert_one_row_each(run, killed_at=[cut_at])


@pytest.mark.heavy
def test_llama_server_goes_on_generating_for_a_client_that_vanished(tmp_path):
    """The client times out and closes, but with its packets dropped the server gets neither FIN nor RST."""
    scenario = {
        "server": {"parallel": 1, "ctx_size": 16384, "host": HUB, "port": SERVER_PORT, "idle_timeout": 0.1},
        "workload": {"prompt_tokens": 64, "output_tokens": 16000},
        "clients": {"phone": {"kind": "fast", "max_requests": 1, "timeouts": {"gap": 1}}},
        "duration": 8,
    }
    arguments = ("--model", "tiny", "--llama-server", llama_server(), *BIND, "--expect-workers", 1)
    with (
        machines() as (hub, one, _),
        started(tmp_path, scenario, *arguments, prefix=hub.prefix) as running,
        background([*one.prefix, *WORKER]),
    ):
        running.under_load(requests=1)
        one.drop(SERVER_PORT)
        running.load_stopped()
        time.sleep(0.5)
    (request,) = rows(running.path / "requests.csv")[:1]
    assert (request["outcome"], request["reason"]) == ("timed_out", "gap")
    later = [slot for slot in rows(running.path / "slots.csv") if slot["sent_at"] > request["closed_at"] + 2]
    assert later[0]["busy"]
    assert later[0]["seed"] == request["seed"]
    assert later[0]["decoded"] > request["frames"]


def test_a_worker_that_cannot_reach_the_server_is_refused_before_any_load(tmp_path):
    """The server listens on the hub's loopback, which on the worker's machine is another."""
    with (
        machines() as (hub, one, _),
        started(tmp_path, STEADY, "--sim", *BIND, "--expect-workers", 1, prefix=hub.prefix) as running,
        background([*one.prefix, *WORKER]),
    ):
        run = running.finish(3)
    assert "cannot reach http://127.0.0.1:" in run.stderr
    assert "give --url, or server.host, an address that it can reach" in run.stderr
    assert run.truth("received") == {}
