"""Each check of long prompts and many requests fails on a real server, and passes there with its remedy.

What the verdict says is held against the server's own log.
"""

import re

import pytest

from audit.remedy_pairs import PAIRS, audited

pytestmark = [pytest.mark.real, pytest.mark.heavy]


def before_and_after(name, folder):
    """The check's result and the server's log, without the remedy and with it."""
    check, *starts = PAIRS[name]
    found = [audited(start, folder / str(index), check) for index, start in enumerate(starts)]
    assert [each.verdicts[check] for each, _ in found] == ["fail", "pass"], [each.stdout for each, _ in found]
    return [(each.checks[check], log) for each, log in found]


def remedies(check):
    return " ".join(each["text"] for each in check["remedy"])


def prefills(log):
    """From llama-server's log: the tokens that it read for each request, and the seconds."""
    return [(int(n), float(ms) / 1000) for ms, n in re.findall(r"prompt eval time = +([\d.]+) ms / +(\d+) tokens", log)]


def test_a_smaller_batch_ends_the_freeze(tmp_path):
    (before, log), (after, _) = before_and_after("llama-server, tiny: --batch-size 128", tmp_path)
    _, logged_s = min(reversed(prefills(log)), key=lambda each: abs(each[0] - before["figures"]["prompt_tokens"]))
    assert before["figures"]["freeze_s"] == pytest.approx(logged_s, rel=0.2)
    assert after["figures"]["freeze_s"] < 1 < after["figures"]["prefill_s"]
    assert "--batch-size" in remedies(before)


def test_a_retry_starts_again_in_another_slot(tmp_path):
    (before, log), (after, _) = before_and_after("llama-server: --parallel 1", tmp_path)
    figures = before["figures"]
    assert figures["prompt_tokens"] - figures["cached_tokens"] in dict(prefills(log))
    assert figures["cached_tokens"] < 100 < after["figures"]["cached_tokens"]
    assert "--parallel 1" in remedies(before)


def test_without_its_cache_llama_server_reads_each_turn_again(tmp_path):
    (before, log), (after, log_after) = before_and_after("llama-server: no --no-cache-prompt", tmp_path)
    assert prefills(log)[-1][0] > before["figures"]["prompt_tokens"]
    assert prefills(log_after)[-1][0] < 100 < after["figures"]["cached_tokens"]
    assert "--no-cache-prompt" in remedies(before)


def test_slots_that_share_a_context_fail_together(tmp_path):
    (before, log), (_, log_after) = before_and_after("llama-server: --parallel 4", tmp_path)
    assert ["Context size has been exceeded" in each for each in (before["evidence"], log, log_after)] == [1, 1, 0]
    assert "--parallel" in remedies(before)


def test_ollama_cuts_a_prompt_unless_it_is_told_not_to(tmp_path):
    (before, log), (_, log_after) = before_and_after("Ollama: truncate false", tmp_path)
    assert re.search(rf"truncating input prompt.* new={before['figures']['counted_tokens']}\b", log)
    assert "truncating input prompt" not in log_after
    assert '"truncate": false' in remedies(before)


def test_a_limit_in_nginx_leaves_slots_unused(tmp_path):
    (before, _), (after, _) = before_and_after("nginx: limit_conn 4", tmp_path)
    assert (before["figures"], after["figures"]) == ({"slots": 4, "at_once": 2}, {"slots": 4, "at_once": 4})
    assert "limit_conn" in remedies(before)
