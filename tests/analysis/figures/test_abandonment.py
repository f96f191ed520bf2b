from pytest import approx

from support.synthetic_records import SyntheticAttempt


def waited(hung_up, served):
    attempt = SyntheticAttempt({"clients": {"chat": {"kind": "fast", "patience": {"first_token": 1}}}})
    for wait in hung_up:
        attempt.request(at=0, ttft=None, total=wait, outcome="abandoned", reason="patience")
    for wait in served:
        attempt.request(at=0, ttft=wait, total=wait + 1)
    return attempt.cell().clients["chat"].abandonment


def test_those_served_are_censored():
    found = waited(hung_up=[1, 3], served=[0.5, 2, 4])
    assert found.curve == [(0, 0), (1, approx(1 / 4)), (3, approx(1 - 3 / 4 * 1 / 2))]
    assert (found.left_share, found.half_left_s, found.bend_s) == (0.4, 3, None)
    assert waited(hung_up=[], served=[1]).left_share == 0


def test_the_curve_bends_where_hang_ups_pick_up():
    assert waited([4 + n / 20 for n in range(40)], []).bend_s == approx(4)
    assert waited([n / 10 for n in range(1, 41)], []).bend_s is None
