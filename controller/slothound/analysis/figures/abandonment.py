"""How many hang up, against how long they have waited for a first token.

It is a Kaplan-Meier estimate. Someone who was served after 2 s shows only that they would wait at least that long.
"""

import numpy as np

from slothound.analysis.model import Abandonment
from slothound.analysis.requests.totals import RequestTotals
from slothound.analysis.statistics.intervals import Floats

CURVE_POINTS = 100
MIN_HANG_UPS_FOR_BEND = 10
MIN_BEND = 0.1  # of the curve's height


def abandonment(totals: RequestTotals, expected: bool) -> Abandonment | None:
    """`expected`: the client has a patience, so that nobody hung up is a result too."""
    hung_up_s = totals.sample("hung_up_after")
    if not (hung_up_s.size or expected):
        return None
    everyone_s = np.sort(totals.sample("hung_up_after", "waited_for"))
    if not everyone_s.size:
        return None
    if not hung_up_s.size:
        flat = [(0.0, 0.0), (float(everyone_s[-1]), 0.0)]
        return Abandonment(n=everyone_s.size, left=0, left_share=0.0, half_left_s=None, bend_s=None, curve=flat)
    waits_s, hang_ups = np.unique(hung_up_s, return_counts=True)
    still_waiting = everyone_s.size - np.searchsorted(everyone_s, waits_s)
    gone = 1 - np.cumprod(1 - hang_ups / still_waiting)
    shown = np.unique(np.linspace(0, waits_s.size - 1, CURVE_POINTS).round().astype(int))
    return Abandonment(
        n=everyone_s.size,
        left=hung_up_s.size,
        left_share=hung_up_s.size / everyone_s.size,
        half_left_s=float(waits_s[np.argmax(gone >= 0.5)]) if gone[-1] >= 0.5 else None,
        bend_s=_bend_s(waits_s, gone) if hung_up_s.size >= MIN_HANG_UPS_FOR_BEND else None,
        curve=[(0.0, 0.0), *zip(waits_s[shown].tolist(), gone[shown].tolist(), strict=True)],
    )


def _bend_s(waits_s: Floats, gone: Floats) -> float | None:
    """Where hang-ups pick up: the point that lies furthest below the line from the origin to the curve's midpoint."""
    middle = int(np.argmax(gone >= gone[-1] / 2))
    if waits_s[middle] <= 0:
        return None
    before = np.append(0, gone[:middle])
    sag = waits_s[: middle + 1] / waits_s[middle] * gone[middle] - before
    return float(waits_s[np.argmax(sag)]) if sag.max() > MIN_BEND * gone[-1] else None
