import json

import msgspec
import pytest

from slothound.audit.options import AuditOptions, base_sweep, read_baseline, selected_checks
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
        ("workload.endpoint=embeddings", "needs one that writes text: chat, "),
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
    for path in (tmp_path, tmp_path / "audit.json"):
        assert read_baseline(path, "chat").failures == ["a", "c:stuck"]


def test_a_baseline_through_another_api_is_refused(tmp_path):
    (tmp_path / "audit.json").write_text(json.dumps({"checks": [], "endpoint": "messages"}))
    assert read_baseline(tmp_path, "messages").failures == []
    with pytest.raises(BadInput, match="went through the messages API, and this audit through chat"):
        read_baseline(tmp_path, "chat")


@pytest.mark.parametrize(
    ("ids", "more", "predates"), [("a", {}, True), ("a new", {}, False), ("a", {"endpoint": "chat"}, False)]
)
def test_only_an_older_versions_baseline_predates_a_check(tmp_path, ids, more, predates):
    checks = [{"id": name, "verdict": "pass"} for name in ids.split()]
    (tmp_path / "audit.json").write_text(json.dumps({"checks": checks, **more}))
    assert read_baseline(tmp_path, "chat").predates(["new", "newer"]) == predates


@pytest.mark.parametrize(
    "content", [None, b"", b"\xff", b'{"cells": []}', b"[" * 100_000, b" " * 2_000_000], ids=range(6)
)
def test_a_baseline_that_is_no_audit_is_refused(tmp_path, content):
    path = tmp_path / "old.json"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(BadInput, match=r"--baseline: .*old\.json"):
        read_baseline(path, "chat")
