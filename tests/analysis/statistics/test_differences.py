from slothound.analysis.statistics.differences import difference, repeats_to_settle
from support.synthetic_records import SyntheticAttempt


def job_of(total_s):
    attempt = SyntheticAttempt({"clients": {"chat": {"kind": "buffered", "batch": {"items": 1}}}})
    attempt.request(at=0, total=total_s)
    return attempt.cell()


def test_a_figure_with_no_interval_in_one_repeat_needs_three():
    base, new = job_of(2), job_of(4)
    assert repeats_to_settle(base, new, difference(base, new, "clients.chat.job.completion_s")) == 3
