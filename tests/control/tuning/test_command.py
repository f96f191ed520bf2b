"""`slothound tune` as a user runs it. It asserts only what holds on a starved machine."""

import json
import shlex
import signal

import pytest

from slothound import load_run
from support.faults import Running, background
from support.runs import COMMAND, json_lines, scenario_file, slothound

# A prefill of 1 s holds chat up, unless it is read in batches. The larger context does not fit in memory.
FREEZING = {
    "simulator": {"prefill_tokens_per_s": 2000, "batch_size": 2048, "memory_tokens": 32768},
    "clients": {
        "chat": {"kind": "fast", "workload": {"prompt_tokens": 40, "output_tokens": 30}},
        "documents": {"kind": "fast", "start_after": "100ms", "workload": {"prompt_tokens": 2000, "output_tokens": 2}},
    },
    "duration": "1s",
    "gates": ["clients.chat.gap.max < 20s"],
    "sweep": {"server.flags.batch-size": [128, 2048], "server.ctx_size": [32768, 65536]},
}


def test_a_tuning_that_is_interrupted_goes_on_and_ends_with_the_line_that_it_measured(tmp_path):
    out, outputs = tmp_path / "a run", (tmp_path / "stdout", tmp_path / "stderr")
    command = [*COMMAND, "tune", scenario_file(tmp_path, FREEZING), "--sim", "--out", out]
    with (
        outputs[0].open("w") as stdout,
        outputs[1].open("w") as stderr,
        background(command, stdout=stdout, stderr=stderr) as process,
    ):
        running = Running(process, out, outputs)
        running.until(lambda: "Confirming" in running.stderr, "the search was over")
        process.send_signal(signal.SIGINT)
        interrupted = running.finish(130)
    so_far = json.loads((out / "tune.json").read_text())
    assert (so_far["verdict"], so_far["rounds"]) == ("unconfirmed", 0)
    assert interrupted.stderr.endswith(f"slothound resume {shlex.quote(str(out))}\n")
    failed = [each["problem"] for each in so_far["candidates"] if each["settings"].get("server.ctx_size") == 65536]
    assert failed
    assert all("Out of memory" in problem for problem in failed)

    done = slothound("resume", out)
    result = json.loads((out / "tune.json").read_text())
    assert result["candidates"] == so_far["candidates"]
    assert done.returncode == result["exit_code"]
    assert shlex.split(done.stdout.splitlines()[-1]) == result["best"]["command"]
    launched = next(each for each in json_lines(out / "attempts.jsonl") if each["cell"] == result["best"]["cell"])
    settings = [
        words[words.index("--settings") + 1] for words in (launched["server"]["command"], result["best"]["command"])
    ]
    assert settings[0] == settings[1]
    assert not {"--host", "--port", "--truth"} & set(result["best"]["command"])

    written = {name: (out / name).read_text() for name in ("tune.json", "summary.json")}
    (out / "tune.json").unlink()
    assert slothound("report", out).returncode == done.returncode
    assert {name: (out / name).read_text() for name in written} == written
    loaded = load_run(out)
    assert loaded.summary == json.loads(written["summary.json"])
    assert {"search", "confirmation"} <= set(loaded.requests["stage"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--url", "127.0.0.1:1"], "cannot use one that is already running"),
        (["--sim", "--budget", "soon"], "--budget must be a time"),
        (["--sim", "--set", "server.parallel=2"], "nothing to tune"),
    ],
)
def test_bad_input_is_refused_before_any_load(tmp_path, arguments, message):
    scenario = scenario_file(tmp_path, {"clients": {"chat": {"kind": "fast"}}})
    done = slothound("tune", scenario, "--out", tmp_path / "run", *arguments)
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr
    assert not (tmp_path / "run/run.json").exists()
