"""The search through the command, on the simulator, whose speeds are known."""

import pytest

from support.runs import run, slothound

SCENARIO = {
    "server": {"parallel": 2},
    "simulator": {"prefill_tokens_per_s": 1000},
    "workload": {"prompt_tokens": {"dist": "choice", "values": [50, 900], "weights": [4, 1]}, "output_tokens": 10},
    "clients": {"chat": {"kind": "fast"}},
    "search": {"max": 8},
    "gates": ["ttft.p95 < 700ms"],
}


@pytest.mark.heavy
def test_one_request_that_breaks_a_target_alone_ends_the_search_for_good(tmp_path):
    result = run(tmp_path, SCENARIO, "--sim", code=1)
    (found,) = result.summary["capacity"]
    alone = found["alone"]
    assert (found["value"], found["limit"]["cause"], found["speed"]["slots"]) == (None, "prefill", 2)
    assert (alone["prompt_tokens"], alone["figure"]) == (900, "ttft")
    assert alone["measured_s"] >= 0.85 and (alone["fits_prompt_tokens"] or 0) < 720
    assert "No user fits" in result.stdout

    records = (result.path / "requests.csv").read_bytes()
    assert slothound("resume", result.path).returncode == 1
    assert (result.path / "requests.csv").read_bytes() == records


def test_check_does_not_warn_of_too_few_samples_where_steps_run_until_they_have_them():
    assert "samples" not in slothound("check", "capacity").stdout
    short = slothound("check", "capacity", "--set", "requests=20")
    assert "needs 72 samples" in short.stdout + short.stderr
