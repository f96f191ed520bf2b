"""The speed from which every experiment is sized."""

import pytest

from slothound.audit.experiments.calibration import decode_rate
from support.synthetic_records import SyntheticAttempt


@pytest.mark.parametrize(("finish_reason", "rate"), [("length", 50), ("stop", 10)])
def test_frames_of_several_tokens_do_not_make_a_server_look_slow(finish_reason, rate):
    """200 tokens in 4 s, five to a frame, with no count. Too low a speed would size answers that end by themselves."""
    uncounted = {"asked_tokens": 200, "tokens_counted_by": "frames", "finish_reason": finish_reason}
    request = SyntheticAttempt().request(at=0, ttft=0.1, total=4, tokens=40, **uncounted)
    assert decode_rate(request) == pytest.approx(rate)
