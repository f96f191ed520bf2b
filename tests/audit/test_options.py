import json

import msgspec
import pytest

from slothound.audit.options import AuditOptions, base_sweep, known_failures, selected_checks
from slothound.errors import BadInput

URL = {"server.url": "http://127.0.0.1:1"}


def test_checks_run_once_each_in_the_audits_order():
    assert selected_checks(["c, a", "a"], ["a", "b", "c"]) == ["a", "c"]
    assert selected_checks([], ["a", "b"]) == ["a", "b"]
    with pytest.raises(BadInput, match="names no check"):
        selected_checks([","], ["a"])


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [
        ("users=4", "not a setting of an audit"),
        ("workload.output_tokens=5", "sizes its own"),
        ("server={parallel: 2}", "not a setting of an audit"),
        ("simulator.tokens_per_s=30", "Use --sim"),
        ("server.parallel=2", "launch setting"),
        ("server.idle_timeot=5s", "idle_timeout"),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(setting, complaint):
    with pytest.raises(BadInput, match=complaint):
        base_sweep([setting], URL, simulated=False)


def test_the_tiny_model_gets_room_unless_the_user_sized_it():
    def server(*settings):
        found = base_sweep(settings, {"server.model": "tiny"}, simulated=False).base.server
        return found.parallel, found.ctx_size

    assert server() == (4, 65536)
    assert server("server.parallel=1") == (1, 65536)
    assert server("server.args=[-np, 2]") == (None, None)


def test_the_options_keep_the_keys_that_run_folders_have():
    stored = {"checks": ["a"], "looks_for_harm": True}
    assert msgspec.convert(stored, AuditOptions).tests_harm
    assert msgspec.to_builtins(AuditOptions(["a"], tests_harm=True)).items() >= stored.items()
    assert not msgspec.convert({"checks": ["a"]}, AuditOptions).tests_harm


def test_a_baseline_is_a_file_or_its_folder(tmp_path):
    checks = [{"id": "a", "verdict": "fail"}, {"id": "b", "verdict": "unknown"}]
    checks.append({"id": "c", "verdict": "fail", "fault": "stuck"})
    (tmp_path / "audit.json").write_text(json.dumps({"checks": checks}))
    assert known_failures(tmp_path) == known_failures(tmp_path / "audit.json") == ["a", "c:stuck"]


@pytest.mark.parametrize(
    "content", [None, b"", b"\xff", b'{"cells": []}', b"[" * 100_000, b" " * 2_000_000], ids=range(6)
)
def test_a_baseline_that_is_no_audit_is_refused(tmp_path, content):
    path = tmp_path / "old.json"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(BadInput, match=r"--baseline: .*old\.json"):
        known_failures(path)
