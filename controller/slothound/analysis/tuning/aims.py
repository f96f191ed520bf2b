"""What a tuning aims at, and one number for how well a cell does at it.

Each aim uses a share of its limit. The cost is the logarithm of the largest share, nearly: the others count a little,
so that a gain on one aim still shows while another is the tightest, and every breach counts in full.
"""

import math
from statistics import fmean
from typing import NamedTuple, Self

from slothound.analysis.model import CellSummary
from slothound.analysis.tuning.model import TuningGoal
from slothound.figure_table import figure_spec, split_path
from slothound.scenario.gates import Gate, parse_gate
from slothound.scenario.model import Scenario

NEVER = 1e9  # the share that is used by a figure for which nothing was served
_BREACH = 2.0  # and by one whose breach has no size
_NEGLIGIBLE = 0.05  # of a limit; halving less than this is no gain
_SHARPNESS = 8
_LOST_WEIGHT = 2  # of the share of requests that got no answer, without which the times of the rest flatter
_TARGET_FIGURES = {"ttft": "ttft.p95", "tpot": "tpot.p95", "gap": "gap.max", "total": "total.p95"}
_SPEED_FIGURES = ("ttft.p95", "gap.max", "total.p50")
_WITH_WAITS = ("ttft.", "first_", "total.", "job.", "queue.", "good", "tokens_per_s", "requests_per_s", "inputs_per_s")
_SUMS = ("stalled_s", "stalled_by", "freeze.total_s", "leaked_s", "orphaned_prefill_s", "cache.lost_prefill_s")


class Aims(NamedTuple):
    goal: TuningGoal
    gates: list[Gate]  # for `speed`, each figure against one second

    @classmethod
    def of(cls, scenario: Scenario) -> Self:
        if scenario.gates:
            gates = map(parse_gate, scenario.gates)
            own = [gate for gate in gates if gate.path[0] != "clients" or gate.path[1] in scenario.clients]
            return cls("users" if scenario.search else "room", own)
        if targets := scenario.targets.model_dump(exclude_none=True):
            return cls("room", [parse_gate(f"{_TARGET_FIGURES[name]} < {limit:g}s") for name, limit in targets.items()])
        paths = [
            f"clients.{name}.{figure}"
            for name, client in scenario.clients.items()
            for figure in (["job.completion_s"] if client.batch else _SPEED_FIGURES[0 if client.streams else -1 :])
        ]
        return cls("speed", [Gate(path, tuple(path.split(".")), "<", 1) for path in paths])

    @property
    def paths(self) -> list[str]:
        return list(dict.fromkeys(".".join(gate.path) for gate in self.gates if not isinstance(gate.value, str)))

    @property
    def count_waits(self) -> bool:
        """Whether a longer wait for a slot would show in them."""
        return any(split_path(path)[1].startswith(_WITH_WAITS) for path in self.paths)

    @property
    def have_totals(self) -> bool:
        """Whether one limits a count or a sum, which grows with the time that is measured."""
        limited = (".".join(gate.path) for gate in self.gates if gate.value and not isinstance(gate.value, str))
        specs = [figure_spec(path) for path in limited]
        return any(each.name in _SUMS or (each.unit == "number" and "queue" not in each.name) for each in specs)

    def shown_by(self, baseline: CellSummary) -> "Aims":
        """Those that this workload gives a figure for. One that a candidate then lacks counts against it."""
        return self._replace(gates=[gate for gate in self.gates if _used(gate, baseline) is not None])

    def shares(self, cell: CellSummary) -> dict[Gate, float]:
        """The tightest first."""
        found = {gate: NEVER if (share := _used(gate, cell)) is None else share for gate in self.gates}
        return dict(sorted(found.items(), key=lambda item: -item[1]))

    def room(self, cell: CellSummary) -> float | None:
        most = max(self.shares(cell).values(), default=NEVER)
        return 1 - most if most < NEVER and self.goal != "speed" else None

    def cost(self, cell: CellSummary) -> float:
        if not (cell.valid and cell.served):
            return math.log(NEVER) * max(1, len(self.gates))
        shares = list(self.shares(cell).values()) or [1]
        lost = (cell.errors + cell.outcomes["timed_out"] + cell.outcomes["cut"]) / max(1, cell.requests)
        if self.goal == "speed":
            return fmean(math.log(share + _NEGLIGIBLE) for share in shares) + _LOST_WEIGHT * lost
        largest = sum(min(share, 1) ** _SHARPNESS for share in shares) ** (1 / _SHARPNESS)
        return math.log(largest + _NEGLIGIBLE) + sum(math.log(max(share, 1)) for share in shares) + _LOST_WEIGHT * lost


def _used(gate: Gate, cell: CellSummary) -> float | None:
    """The share of the gate's limit that the cell uses: above 1 for a breach."""
    result = next((each for each in cell.gates if each.gate == gate.text), None)
    failed, path, limit = result is not None and result.status == "fail", ".".join(gate.path), gate.value
    if isinstance(limit, str) or gate.op == "!=" or (gate.op == "==" and limit):
        return _BREACH if failed else 0
    if (value := cell.figure(path)) is None:
        return NEVER if failed or not cell.served else None
    if gate.op.startswith(">"):  # a share must come near 1, so it is what it lacks that counts
        value, limit = (1 - value, 1 - limit) if figure_spec(path).is_share else (limit, value)
    if limit <= 0:
        return min(NEVER, _BREACH + value) if value > 0 else 0
    # A gate fails on a figure that holds where requests were never served.
    return _BREACH if failed and value < limit else min(NEVER, value / limit)
