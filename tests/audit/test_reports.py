from types import SimpleNamespace

from slothound.audit import remedies
from slothound.audit.model import CheckResult, Remedy
from slothound.audit.reports import _cases, _headlines, _remedies


def sentences(**remedy_by_check):
    checks = [SimpleNamespace(id=name, remedy=[remedy]) for name, remedy in remedy_by_check.items()]
    return [finding.sentence for finding in _remedies(SimpleNamespace(checks=checks))]


def test_streaming_is_one_remedy_whatever_each_check_measured():
    (said,) = sentences(a=remedies.streaming("was gone")[0], b=remedies.streaming()[0])
    assert said.startswith("For a and b. Send stream: true")


def test_two_remedies_that_begin_alike_are_both_given():
    said = sentences(a=Remedy(text="Restart. Then upgrade."), b=Remedy(text="Restart. Then wait."))
    assert said == ["For a. Restart. Then upgrade.", "For b. Restart. Then wait."]


def test_a_check_that_the_baseline_predates_is_not_said_to_be_in_it():
    failed = [CheckResult(id=name, question="", verdict="fail", evidence="It fails.", known=True) for name in "ab"]
    audit = SimpleNamespace(checks=failed, baseline="old.json", newer_than_baseline=["b", "c"], exit_code=0)
    audit.stopped, audit.unanswered = None, []
    said = {finding.label: finding.sentence for finding in _headlines(audit)}
    assert (list(said), said["KNOWN"]) == (["PASS", "KNOWN", "NEW"], "As in the baseline: a.")
    assert "b found a fault. To make them count, keep this audit.json as the baseline." in said["NEW"]
    assert [("older than this check" in case.message, case.status) for case in _cases(audit)] == [
        (False, "skipped"),
        (True, "skipped"),
    ]
