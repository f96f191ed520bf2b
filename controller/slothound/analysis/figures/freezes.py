"""Who froze whom, and where the wait for a first token went, pooled over repeats."""

from collections import Counter
from statistics import fmean
from typing import Any

from slothound.analysis.attempt import FigureInputs
from slothound.analysis.model import FirstTokenWait, FreezeTotals, LongPrefills
from slothound.analysis.reasons import MissingCode, MissingFigure
from slothound.ledger.freezes.blame import WaitTotals

MAX_UNSPLIT = 0.2  # of the time waited; it is the long waits that cannot be split, so the rest would flatter


def freeze_figures(of: FigureInputs) -> dict[str, Any]:
    figures: dict[str, Any] = {"freeze": _totals(of), "first_token_wait": _first_token_wait(of)}
    if of.client is None:
        return figures
    stalled_by: Counter[str] = Counter()
    for each in of.attempts:
        stalled_by.update(each.freezes.stalled_by(of.client))
    figures["stalled_by"] = dict(stalled_by.most_common()) if figures["freeze"] else None
    return figures | {"long_prefills": _long_prefills(of)}


def _totals(of: FigureInputs) -> FreezeTotals | None:
    stream_s = [s for each in of.attempts for name, s in each.freezes.stream_s.items() if of.client in (None, name)]
    if not stream_s:
        for name in ("freeze", "stalled_by") if of.client else ("freeze",):
            of.notes.explain(name, MissingFigure(_why_unwatched(of)))
        return None
    repeats = [[freeze.seconds for freeze in each.freezes.of(of.client)] for each in of.attempts]
    longest_s, total_s = [max(each, default=0.0) for each in repeats], float(sum(map(sum, repeats)))
    if len(repeats) > 1:
        of.notes.bound("freeze.longest_s", min(longest_s), max(longest_s))
    stalls = sum(seconds > of.scenario.stall for each in repeats for seconds in each)
    share = min(1.0, total_s / (sum(stream_s) or 1))
    return FreezeTotals(longest_s=max(longest_s), total_s=total_s, stalls=stalls, share=share)


def _why_unwatched(of: FigureInputs) -> MissingCode:
    if not any(each.freezes.recorded for each in of.attempts):
        return "gaps_not_recorded"
    if not of.totals.sums["flowing"]:
        return "no_stream"
    return (
        "held_streams" if any(each.totals(of.client, paced=False).sums["flowing"] for each in of.attempts) else "paced"
    )


def _first_token_wait(of: FigureInputs) -> FirstTokenWait | None:
    parts = [waits for each in of.attempts for name, waits in each.freezes.waits.items() if of.client in (None, name)]
    n, *split_s, unsplit_s = map(sum, zip(WaitTotals(), *parts, strict=True))
    if n and unsplit_s <= MAX_UNSPLIT * (unsplit_s + sum(split_s)):
        queue_s, others_s, own_s = (seconds / n for seconds in split_s)
        return FirstTokenWait(n=n, queue_s=queue_s, others_prefill_s=others_s, own_prefill_s=own_s)
    old = not any(each.freezes.recorded for each in of.attempts)
    code: MissingCode = "gaps_not_recorded" if old else "unsplit_wait" if parts else "no_first_token"
    of.notes.explain("first_token_wait", MissingFigure(code))
    return None


def _long_prefills(of: FigureInputs) -> LongPrefills | None:
    if not (own := [one for each in of.attempts for one in each.freezes.prefills if one.client == of.client]):
        return None
    return LongPrefills(
        n=len(own),
        prompt_tokens=fmean(one.prompt_tokens for one in own),
        uncached_tokens=fmean(one.uncached_tokens for one in own),
        mean_s=fmean(one.end_at - one.start_at for one in own),
        hung_up=sum(one.hung_up for one in own),
    )


def why_blocked_is_unknown(of: FigureInputs) -> MissingFigure | None:
    """None where `states.blocked` rests on something that was seen."""
    freezes = [each.freezes for each in of.attempts]
    if not any(each.recorded for each in freezes):
        return MissingFigure("gaps_not_recorded")
    unwatched = any(each.unwatched_s > of.scenario.stall for each in freezes)
    return MissingFigure("unwatched_prefills") if unwatched and not any(each.stream_s for each in freezes) else None
