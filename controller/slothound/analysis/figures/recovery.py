"""The time to recover after a burst, which ends with the highest-rate stage of a client's `arrivals.stages`.

The server has recovered once its queue is empty and that client's requests succeed, for as long as the load goes on.
A server that calms down only because the load has stopped has not shown that.
"""

from itertools import accumulate
from typing import NamedTuple

import polars as pl

from slothound.analysis.attempt import FigureInputs
from slothound.analysis.model import Recovery
from slothound.analysis.reasons import MissingFigure
from slothound.analysis.requests.throughput import window
from slothound.analysis.requests.totals import COMPLETED, FAILED
from slothound.records.reader import AttemptRecords
from slothound.scenario.model import Scenario

SUCCESSES = 3

c = pl.col


class _Burst(NamedTuple):
    end_s: float  # from the attempt's start
    load_end_s: float
    client: str


def recovery(of: FigureInputs) -> Recovery | None:
    burst = _last_burst(of.scenario)
    if burst is None:
        return None
    repeats = [_recovery(records, burst) for records in of.records]
    observed_s = min(repeat.observed_s for repeat in repeats)
    if observed_s <= 0:
        of.notes.explain("recovery", MissingFigure("burst_unfinished"))
        return None
    times_s = [repeat.time_s for repeat in repeats if repeat.time_s is not None]
    if len(times_s) < len(repeats):
        of.notes.explain("recovery.time_s", MissingFigure("not_recovered", observed_s))
        return Recovery(time_s=None, observed_s=observed_s)
    return Recovery(time_s=of.notes.mean("recovery.time_s", times_s), observed_s=observed_s)


def _last_burst(scenario: Scenario) -> _Burst | None:
    bursts = []
    for name, client in scenario.clients.items():
        if stages := client.arrivals.stages if client.arrivals else []:
            ends_s = [client.start_after + end_s for end_s in accumulate(stage.duration for stage in stages)]
            peak = max(range(len(stages)), key=lambda index: (stages[index].rate, index))
            if any(stage.rate for stage in stages[peak + 1 :]):
                bursts.append(_Burst(ends_s[peak], ends_s[-1], name))
    return max(bursts, default=None)


def _recovery(records: AttemptRecords, burst: _Burst) -> Recovery:
    burst_end_at = records.attempt.started_at + burst.end_s
    horizon_at = min(records.attempt.started_at + burst.load_end_s, window(records)[1])
    requests = records.requests.lazy().filter(c("client") == burst.client, c("due_at") <= horizon_at)
    failed_at = requests.filter(FAILED).select(c("closed_at").max()).collect().item()
    # One poll that finds a queue is chance, and two in a row are a backlog. It ended somewhere before the next poll.
    queued, at = c("queued") > 0, c("answered_at")
    polls = records.polls.filter(c("queued").is_not_null(), at <= horizon_at)
    drained_at = polls.select(((at + at.shift(-1).fill_null(horizon_at)) / 2).filter(queued & queued.shift(1)).max())
    backlog_at_end = polls.select((queued & queued.shift(1)).last()).item()
    recovered_at = max(burst_end_at, failed_at or 0, drained_at.item() or 0)
    successes = requests.filter(COMPLETED, c("sent_at") >= recovered_at).select(pl.len()).collect().item()
    recovered = successes >= SUCCESSES and not backlog_at_end
    return Recovery(time_s=recovered_at - burst_end_at if recovered else None, observed_s=horizon_at - burst_end_at)
