"""The exit code of each mix of verdicts."""

import pytest

from slothound.audit.model import CheckResult
from slothound.audit.options import AuditOptions
from slothound.audit.runner import exit_code

IDS = ["stream-disconnect", "queued-disconnect", "stream-buffering"]
KINDS = {"known": {"verdict": "fail", "known": True}, "n/a": {"verdict": "skipped", "applies": False}}


@pytest.mark.parametrize(
    ("verdicts", "whole", "named"),
    [
        ("pass pass pass", 0, 0),
        ("pass unknown info", 0, 3),
        ("pass pass skipped", 0, 3),
        ("pass n/a pass", 0, 0),
        ("unknown unknown pass", 3, 3),
        ("unknown n/a pass", 3, 3),
        ("n/a n/a n/a", 3, 3),
        ("unknown unknown fail", 1, 1),
        ("unknown unknown known", 3, 3),
        ("known unknown pass", 0, 3),
        ("known pass pass", 0, 0),
    ],
)
def test_exit_code_0_needs_an_answer(verdicts, whole, named):
    results = [
        CheckResult(id=name, question="", evidence="", **KINDS.get(verdict, {"verdict": verdict}))
        for name, verdict in zip(IDS, verdicts.split(), strict=True)
    ]
    assert exit_code(results, AuditOptions(IDS), 0) == whole
    assert exit_code(results, AuditOptions(IDS, named=True), 0) == named
    assert exit_code(results, AuditOptions(IDS), 3) == (1 if whole == 1 else 3)
    assert exit_code(results, AuditOptions(IDS), 130) == 130
