import pytest
from pytest import approx

from support.synthetic_records import SyntheticAttempt, summary_of


def after_a_burst(failing_until, queued_until):
    stages = [{"rate": 1, "duration": 5}, {"rate": 20, "duration": 5}, {"rate": 1, "duration": 30}]
    attempt = SyntheticAttempt({"clients": {"chat": {"kind": "fast", "arrivals": {"stages": stages}}}, "duration": 50})
    for at in range(40):
        attempt.request(at=at, total=1, outcome="timed_out" if 6 <= at < failing_until else "completed")
    return attempt.poll(every=2, queued=lambda at: 9 if 6 <= at < queued_until or 32 < at < 33 else 0)


@pytest.mark.parametrize(("failing_until", "queued_until", "expected"), [(22, 15, 12), (12, 25, 15), (0, 0, 0)])
def test_recovery_needs_an_empty_queue_and_successes(failing_until, queued_until, expected):
    assert after_a_burst(failing_until, queued_until).cell().recovery.time_s == approx(expected, abs=0.1)


@pytest.mark.parametrize(("failing_until", "queued_until"), [(40, 0), (12, 44)])
def test_calm_after_the_load_has_stopped_is_no_recovery(failing_until, queued_until):
    summary = summary_of([after_a_burst(failing_until, queued_until)])
    assert summary.cells[0].recovery.time_s is None
    assert "After the burst, the server did not recover within 30 s." in [each.sentence for each in summary.findings]
