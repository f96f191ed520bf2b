from types import SimpleNamespace

from slothound.audit import remedies
from slothound.audit.model import Remedy
from slothound.audit.reports import _remedies


def sentences(**remedy_by_check):
    checks = [SimpleNamespace(id=name, remedy=[remedy]) for name, remedy in remedy_by_check.items()]
    return [finding.sentence for finding in _remedies(SimpleNamespace(checks=checks))]


def test_streaming_is_one_remedy_whatever_each_check_measured():
    (said,) = sentences(a=remedies.streaming("was gone")[0], b=remedies.streaming()[0])
    assert said.startswith("For a and b. Send stream: true")


def test_two_remedies_that_begin_alike_are_both_given():
    said = sentences(a=Remedy(text="Restart. Then upgrade."), b=Remedy(text="Restart. Then wait."))
    assert said == ["For a. Restart. Then upgrade.", "For b. Restart. Then wait."]
