import pytest

from slothound.report.html.plot import client_pens
from slothound.report.html.traces import Mark, trace_chart


@pytest.mark.parametrize("pause_s", [0.06, 0.24, 3])
@pytest.mark.parametrize("reads", [4, 60])
def test_a_pause_in_a_healthy_stream_is_drawn_flat(reads, pause_s):
    """Each frame is parsed at once, so no line may climb for longer than the usual 20 ms between two."""
    times_s = [0.02 * index + pause_s * (index >= reads // 2) for index in range(reads)]
    marks = [mark for at_s in times_s for mark in (Mark(at_s, "read", 240, None), Mark(at_s + 1e-4, "parse", 0, None))]
    held = trace_chart("", marks, client_pens(["chat"])["chat"]).figure["data"][0]
    points = list(zip(held["x"], held["y"], strict=True))
    climbs_s = [points[i][0] - points[i - 1][0] for i in range(1, len(points)) if points[i][1] > points[i - 1][1]]
    assert len(climbs_s) == reads - 1 and max(climbs_s) < 0.021
