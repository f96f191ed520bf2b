"""The exit code, junit.xml and the findings tell one story."""

from xml.etree import ElementTree

import pytest
from msgspec.structs import replace

from slothound.analysis.summary import summarize
from slothound.report.findings.registry import worded
from slothound.report.outputs import summary_junit
from support.synthetic_records import CHAT, SyntheticAttempt, run_info

GATED = {**CHAT, "gates": ["ttft.p50 < 1s"]}
UNGATED_TIMEOUTS = {"ttft": None, "outcome": "timed_out", "reason": "first_token"}
RUNS = {
    "sound": (0, "PASS", lambda: [SyntheticAttempt(GATED).user()], {}),
    "breach": (1, "FAIL", lambda: [SyntheticAttempt(GATED).user(ttft=2)], {}),
    "too few samples": (3, "UNKNOWN", lambda: [SyntheticAttempt(GATED).user(total=10)], {}),
    "interrupted": (3, "PARTIAL", lambda: [SyntheticAttempt(problem="interrupted").user()], {}),
    "a cell is missing": (
        3,
        "PARTIAL",
        lambda: [SyntheticAttempt(GATED, settings={"users": 1}).user()],
        {"users": [1, 2]},
    ),
    "a repeat is missing": (3, "PARTIAL", lambda: [SyntheticAttempt({**GATED, "repeats": 3}).user()], {}),
    "a repeat was interrupted": (
        3,
        "PARTIAL",
        lambda: [
            SyntheticAttempt(GATED).user(),
            SyntheticAttempt(GATED, attempt=2, repeat=2, problem="interrupted").user(),
        ],
        {},
    ),
    "all timed out": (3, "NO DATA", lambda: [SyntheticAttempt().user(**UNGATED_TIMEOUTS)], {}),
    "all rejected": (3, "NO DATA", lambda: [SyntheticAttempt().user(ttft=None, outcome="rejected")], {}),
    "all truncated": (
        3,
        "NO DATA",
        lambda: [SyntheticAttempt().user(outcome="truncated").user(start=29, outcome="cut")],
        {},
    ),
    "all went silent": (3, "NO DATA", lambda: [SyntheticAttempt().user(outcome="timed_out", reason="gap")], {}),
    "all hung up on purpose": (
        0,
        None,
        lambda: [SyntheticAttempt().user(outcome="abandoned", reason="after_tokens")],
        {},
    ),
    "all still waiting": (3, "NO DATA", lambda: [SyntheticAttempt().user(ttft=None, total=90, outcome="cut")], {}),
    "no request": (3, "NO DATA", lambda: [SyntheticAttempt({**CHAT, "gates": ["requests < 9"]})], {}),
    "one cell served nothing": (
        0,
        None,
        lambda: [SyntheticAttempt().user(), SyntheticAttempt(cell=2).user(**UNGATED_TIMEOUTS)],
        {},
    ),
    "a breach beside an invalid cell": (
        1,
        "INVALID",
        lambda: [SyntheticAttempt(GATED).user(ttft=2), SyntheticAttempt(GATED, cell=2, problem="server_down")],
        {},
    ),
}


@pytest.mark.parametrize(("code", "label", "attempts", "sweep"), RUNS.values(), ids=RUNS)
def test_a_run(code, label, attempts, sweep):
    built = attempts()
    info = replace(run_info(built), scenario={"sweep": sweep})
    summary = worded(summarize(info, [each.analysis() for each in built]), info)
    totals = ElementTree.fromstring(summary_junit(summary)).attrib
    labels = [finding.label for finding in summary.findings]
    assert summary.exit_code == code
    assert (totals["failures"] != "0", "FAIL" in labels) == (code == 1, code == 1)
    assert code == 1 or (totals["errors"] != "0") == (code == 3)
    assert label in (None, labels[0])
    assert code == 0 or "PASS" not in labels
