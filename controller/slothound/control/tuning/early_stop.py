"""Ends a measurement once its outcome is known: a candidate that can no longer lead, or a baseline whose pace shows."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from slothound import clock
from slothound.analysis.model import CellSummary
from slothound.analysis.tuning.aims import Aims
from slothound.figure_table import split_path
from slothound.recording.observer import Observer
from slothound.records.types import Attempt, Request

_MARGIN = 1.25
_MORE_REQUESTS = 1.5  # times the leader's, that a candidate may come to serve
_SLOWER, _SLOWER_S = 4, 1
_LEAST_SIZING_S = 2
_REPORT_S = 1  # that a worker's report may be old
_FIELDS = {"ttft": "ttft_s", "total": "total_s", "tpot": "tpot_s", "gap": "gap_max_s"}


class RequestsSoFar(Observer):
    """Of the attempt that is running."""

    def __init__(self, now: Callable[[], float] = clock.now) -> None:
        self.now = now
        self.silences: list[Request] = []  # streams that were reported while they stood still, with that as their gap
        self.ended: list[Request] = []
        self.in_flight: dict[int, Request] = {}
        self.started_at = 0.0

    def attempt_started(self, attempt: Attempt) -> None:
        self.ended, self.silences, self.in_flight, self.started_at = [], [], {}, attempt.started_at

    def requests_under_way(self, requests: Sequence[Request]) -> None:
        self.in_flight |= {request.seed: request for request in requests}
        reported_at = self.now() - _REPORT_S
        self.silences += [
            replace(each, gap_max_s=reported_at - each.last_token_at)
            for each in requests
            if each.last_token_at and not each.paced
        ]

    def requests_ended(self, requests: list[Request]) -> None:
        self.ended += requests
        for request in requests:
            self.in_flight.pop(request.seed, None)


StopRule = Callable[[RequestsSoFar], bool]


def pace_known(clients: set[str] | None, limit_s: float) -> StopRule:
    """Once each of `clients` has had an answer. With None, the workload is left to end by itself."""

    def known(requests: RequestsSoFar) -> bool:
        spent_s = requests.now() - requests.started_at
        answered = clients is not None and clients <= {each.client for each in requests.ended}
        return spent_s > limit_s or (answered and spent_s > _LEAST_SIZING_S)

    return known


class _Ceiling(NamedTuple):
    """With more than `allowed` requests above `seconds`, one aim alone costs more than all of the leader's."""

    client: str | None
    field: str
    seconds: float
    allowed: int


class Hopeless:
    """A stop rule for one candidate. It is also hopeless if a request takes several times the leader's slowest."""

    def __init__(self, leader: CellSummary, aims: Aims) -> None:
        self._read, self._above = 0, Counter[_Ceiling]()
        self._ceilings = [] if aims.goal == "speed" else _ceilings(leader, aims.shown_by(leader))
        whole = {name: each for name, each in leader.clients.items() if not (each.outcomes["cut"] or each.hang_ups)}
        self._slowest_s = {name: _SLOWER * each.total.max + _SLOWER_S for name, each in whole.items() if each.total.max}

    def __call__(self, requests: RequestsSoFar) -> bool:
        new, self._read = [*requests.ended[self._read :], *requests.silences], len(requests.ended)
        requests.silences = []
        self._above.update(
            ceiling
            for request in new
            for ceiling in self._ceilings
            if request.phase == "measure"
            and (ceiling.client == request.client if ceiling.client else not request.paced)
            if (getattr(request, ceiling.field) or 0) > ceiling.seconds
        )
        now = requests.now()
        return any(count > ceiling.allowed for ceiling, count in self._above.items()) or any(
            now - (each.sent_at or each.due_at) > self._slowest_s.get(each.client, math.inf)
            for each in requests.in_flight.values()
        )


def _ceilings(leader: CellSummary, aims: Aims) -> list[_Ceiling]:
    ceilings, share = [], _MARGIN * math.exp(aims.cost(leader))
    for gate in aims.gates:
        client, name = split_path(path := ".".join(gate.path))
        figure, _, statistic = name.replace("freeze.longest_s", "gap.max").partition(".")
        if figure in _FIELDS and gate.op.startswith("<") and (limit_s := float(gate.value)):
            if statistic == "max":
                # A freeze is a gap, but the leader may have longer gaps that are no freeze.
                longest_s = leader.figure(path.replace("freeze.longest_s", "gap.max")) or 0
                ceilings.append(_Ceiling(client, _FIELDS[figure], max(share * limit_s, _MARGIN * longest_s), 0))
            elif statistic.startswith("p") and figure != "gap":
                samples = _MORE_REQUESTS * (leader.figure(f"{path.rpartition('.')[0]}.n") or 0)
                allowed = math.ceil(samples * (1 - int(statistic[1:]) / 100))
                ceilings.append(_Ceiling(client, _FIELDS[figure], share * limit_s, allowed))
    return ceilings
