from functools import partial
from typing import get_args

import pytest
from msgspec.structs import replace

from slothound.analysis.reasons import GateReason, MissingCode, MissingFigure, Symptoms
from slothound.analysis.summary import summarize
from slothound.ledger.reasons import VerdictCode, VerdictReason
from slothound.report.findings import registry
from slothound.report.findings.grouping import Remark, per_cell
from slothound.report.findings.reason_wording import explain
from slothound.report.outputs import write_reports
from support.synthetic_records import CHAT, SyntheticAttempt, leak_hunt, run_info, said, write_run


def few_requests(cell):
    if cell.requests < 5:
        yield Remark("few", "Few requests ran", f"only {cell.requests} did", severity=-cell.requests)


def test_a_new_finding_is_one_function_and_one_registration(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "FINDINGS", [partial(per_cell, few_requests), *registry.FINDINGS])
    attempts = [SyntheticAttempt(cell=cell).user(every=every) for cell, every in enumerate((10, 15, 3), 1)]
    write_reports(write_run(tmp_path, attempts))
    for file in ("summary.json", "report.md", "report.html"):
        assert "Few requests ran (cells 1 and 2). In cell 2, the worst, only 2 did." in (tmp_path / file).read_text()


def decided(attempts, command="run"):
    info = replace(run_info(attempts), command=command)
    return summarize(info, [attempt.analysis() for attempt in attempts]), info


def test_the_analysis_decides_with_no_sentence():
    summary, _ = decided(leak_hunt(gates=["leaked_share < 2%"]))
    leaking = summary.cells[0]
    assert (summary.exit_code, summary.findings) == (1, [])
    assert leaking.clients["backend"].reason == VerdictReason("generation", requests=6)
    assert isinstance(leaking.gates[0].reason, GateReason)
    assert isinstance(leaking.clients["chat"].diagnosis.evidence, Symptoms)


def codes(union):
    return [code for each in get_args(union) for code in ([each] if isinstance(each, str) else codes(each))]


def test_each_reason_has_words_of_its_own():
    reasons = [VerdictReason(code, clients=(("chat", "why"),)) for code in codes(VerdictCode)]
    reasons += map(MissingFigure, codes(MissingCode))
    clauses = set(map(explain, reasons))
    assert len(clauses) == len(reasons) > 30
    assert all(clause and "{" not in clause for clause in clauses)


def two_hang_ups():
    attempt = SyntheticAttempt({**CHAT, "gates": ["leaked_share < 2%"]})
    return attempt.user(total=3, every=15, slot=0, outcome="timed_out", reason="total", asked_tokens=900).poll()


def cut_short():
    attempt = SyntheticAttempt({"clients": {"chat": {"kind": "buffered"}}}).user()
    attempt.request(at=5, total=40, outcome="cut", ttft=None, asked_tokens=5000)
    return attempt


@pytest.mark.parametrize(
    ("attempt", "kind", "in_a_scenario"),
    [
        (two_hang_ups, "unknown", "use a longer `duration`"),
        (two_hang_ups, "gate", "use a longer `duration`"),
        (SyntheticAttempt, "unserved", "use a longer `duration`"),
        (cut_short, "throughput", "raise `drain`"),
    ],
)
def test_a_run_that_lasts_until_stop_is_told_to_run_longer(attempt, kind, in_a_scenario):
    assert said(registry.worded(*decided([attempt()])), kind).endswith(f"{in_a_scenario}.")
    assert said(registry.worded(*decided([attempt()], "ui")), kind).endswith("let it run longer.")
