"""How long each measurement of a tuning is, from the pace of the baseline's first requests and the time left."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import polars as pl

from slothound.analysis.attempt import AttemptAnalysis
from slothound.analysis.tuning.aims import Aims
from slothound.figure_table import samples_needed, split_path
from slothound.scenario.distributions import typical
from slothound.scenario.loading.sweep import cell_length_s
from slothound.scenario.model import Scenario

ROUNDS, MOST_ROUNDS = 3, 6  # the confirmation is judged after each of these, and at no other time
_CANDIDATES = 9  # for which the budget is shared out
_CYCLES, _LEAST_CYCLES = 3, 1.25
_SEARCH_SAMPLES = 30
_LEAST_WINDOW_S, _LEAST_REQUEST_S = 2, 0.001
_LONGER = 2  # times a candidate's window, that a run of the confirmation is at most, unless a gate needs more samples
_SPARE_SAMPLES = 1.5
_COURSE_SHARES = 2  # a scenario that is one course may take the time of that many candidates


class ClientPace(NamedTuple):
    request_s: float
    cycle_s: float  # from one conversation of a user to the next, or between arrivals
    requests_per_s: float


class WorkloadPace(NamedTuple):
    """Of the baseline. It sizes the measurements, and is never reported."""

    clients: dict[str, ClientPace]
    finished_s: float | None  # how long a workload that ends by itself took, if it was seen to end

    @classmethod
    def of(cls, sized: AttemptAnalysis) -> Self:
        scenario, attempt, clients = sized.scenario, sized.attempt, {}
        # A request that was cut would have taken longer, so it counts only where none has ended.
        lasted_s, cut = pl.col("closed_at") - pl.col("sent_at"), pl.col("outcome") == "cut"
        of_clients = sized.records.requests.filter(pl.col("kind") != "stalled").group_by("client")
        seen = dict(of_clients.agg(s=lasted_s.filter(~cut).mean().fill_null(lasted_s.max())).drop_nulls().iter_rows())
        for name, client in scenario.clients.items():
            took_s = max(seen.get(name) or max(seen.values(), default=1), _LEAST_REQUEST_S)
            turns, arrivals = client.workload.turns, client.arrivals
            turn_s = took_s + typical(client.think_time) + typical(client.retrieval)
            if arrivals and arrivals.rate:
                between_s = (arrivals.burst if arrivals.pattern == "bursty" else 1) / arrivals.rate
                clients[name] = ClientPace(took_s, max(between_s, turns * took_s), turns * arrivals.rate)
            else:
                users = client.batch.fan_out if client.batch else scenario.user_counts().get(name, 1)
                clients[name] = ClientPace(took_s, turn_s * max(1, turns / _LEAST_CYCLES), users / turn_s)
        finished = is_one_course(scenario) and not attempt.stopped_early
        return cls(clients, (attempt.stopped_at or 0) - attempt.window_start_at if finished else None)

    @property
    def request_s(self) -> float:
        return max(each.request_s for each in self.clients.values())

    @property
    def cycle_s(self) -> float:
        return max(each.cycle_s for each in self.clients.values())

    def samples_s(self, samples: float, client: str | None) -> float:
        return samples / sum(each.requests_per_s for name, each in self.clients.items() if client in (None, name))


class Lengths(NamedTuple):
    scenario: Scenario
    pace: WorkloadPace

    def search_window_s(self, left_s: float, overhead_s: float) -> float | None:
        """None: the scenario runs as it is written."""
        samples_s = min(self._samples_s(lambda _: _SEARCH_SAMPLES), self._own_s / ROUNDS)
        wanted_s = max(_CYCLES * self.pace.cycle_s, _LEAST_WINDOW_S, samples_s)
        return self._within(min(wanted_s, self._own_s), left_s / (_CANDIDATES + 2 * ROUNDS), overhead_s)

    def confirmation_window_s(self, search_s: float | None, each_s: float, overhead_s: float) -> float | None:
        """`each_s` is the time that one run can have. A queue under open-loop load may grow for as long as it lasts."""
        if Aims.of(self.scenario).have_totals:  # the rounds are pooled, so together they must last as long as `run`
            return self._within(self._own_s * self.scenario.repeats / ROUNDS, each_s, overhead_s)
        open_loop = any(client.arrivals for client in self.scenario.clients.values())
        wanted_s = self._own_s if open_loop or not search_s else min(self._own_s, _LONGER * search_s)
        proof_s = self._samples_s(lambda needed: _SPARE_SAMPLES * needed / ROUNDS)
        return self._within(max(wanted_s, proof_s), each_s, overhead_s)

    def keys(self, window_s: float | None) -> dict[str, Any]:
        """What a cell changes of the scenario. The load stays on until slow candidates have finished, within reason."""
        if window_s is None:
            return {}
        drain_s = min(self.scenario.drain, max(window_s, _CYCLES * self.pace.request_s))
        return {"warmup": self._warmup_s, "duration": window_s, "requests": None, "drain": round(drain_s, 1)}

    def run_s(self, window_s: float | None, overhead_s: float) -> float:
        """From one launch to the next."""
        return overhead_s + (self.scenario.warmup + self._own_s if window_s is None else self._warmup_s + window_s)

    @property
    def _warmup_s(self) -> float:
        return round(min(self.scenario.warmup, _LEAST_CYCLES * self.pace.request_s), 1)

    @property
    def _own_s(self) -> float:
        scenario = self.scenario
        if scenario.requests and not is_one_course(scenario):
            return self.pace.samples_s(scenario.requests, None)
        return self.pace.finished_s or (cell_length_s(scenario) or math.inf) - scenario.warmup

    def _samples_s(self, samples: Callable[[float], float]) -> float:
        """Until each aim on a percentile of requests has its `samples`, of those that would prove it."""
        aims, needs_s = Aims.of(self.scenario), [0.0]
        for client, name in map(split_path, [] if aims.goal == "speed" else aims.paths):
            figure, _, statistic = name.rpartition(".")
            if figure != "gap" and statistic[1:].isdecimal():
                needs_s.append(self.pace.samples_s(samples(samples_needed(int(statistic[1:]))), client))
        return max(needs_s)

    def _within(self, wanted_s: float, each_s: float, overhead_s: float) -> float | None:
        if is_one_course(self.scenario):
            if self.run_s(None, overhead_s) <= _COURSE_SHARES * each_s:
                return None
            wanted_s = math.inf
        # A client that starts late must still have its turns.
        late_s = max(0, *(client.start_after - self._warmup_s for client in self.scenario.clients.values()))
        least_s = min(wanted_s, max(_LEAST_CYCLES * self.pace.cycle_s, _LEAST_WINDOW_S))
        return round(max(0.1, late_s + least_s, min(wanted_s, each_s - self.run_s(0, overhead_s))), 1)


def is_one_course(scenario: Scenario) -> bool:
    """Stages, a trace or a backlog: a part of it is not like the whole."""
    return any(client.finite for client in scenario.clients.values())
