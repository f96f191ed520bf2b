"""The analysis of one attempt, the choice of the attempts that count, and those of a cell taken together."""

from dataclasses import dataclass

from pydantic import ValidationError

from slothound.analysis.requests.throughput import BatchRates, batch_rates, window
from slothound.analysis.requests.totals import RequestTotals, TotalsByClient, pool, total_requests
from slothound.analysis.statistics.intervals import FigureNotes
from slothound.errors import BadInput
from slothound.ledger.freezes.blame import Freezes, find_freezes
from slothound.ledger.freezes.blocked import with_blocked
from slothound.ledger.ledger import LedgerSnapshot, snapshot_of
from slothound.records.reader import AttemptRecords
from slothound.records.types import Attempt
from slothound.scenario.model import Scenario


@dataclass(frozen=True)
class AttemptAnalysis:
    records: AttemptRecords
    scenario: Scenario
    snapshot: LedgerSnapshot
    client_totals: TotalsByClient
    batch_rates: dict[str | None, BatchRates]
    freezes: Freezes

    @property
    def attempt(self) -> Attempt:
        return self.records.attempt

    @property
    def window_s(self) -> float:
        start_at, end_at = window(self.records)
        return end_at - start_at

    @property
    def interrupted(self) -> bool:
        """It ended early, and nothing else is wrong with it."""
        return not self.attempt.valid and all(problem.kind == "interrupted" for problem in self.attempt.problems)

    def totals(self, client: str | None = None, paced: bool | None = None) -> RequestTotals:
        """None takes all."""
        return pool(
            totals
            for (name, is_paced), totals in self.client_totals.items()
            if client in (None, name) and paced in (None, is_paced)
        )


class FigureInputs:
    """The attempts of one cell, for one client or, with None, for all."""

    def __init__(self, notes: FigureNotes, attempts: list[AttemptAnalysis], client: str | None = None) -> None:
        self.notes, self.attempts, self.client = notes, attempts, client
        self.scenario, self.records = attempts[0].scenario, [each.records for each in attempts]
        self.repeats = [each.totals(client) for each in attempts]
        # A cell's times leave paced readers out.
        self.timed_repeats = self.repeats if client else [each.totals(paced=False) for each in attempts]
        self.totals, self.timed = pool(self.repeats), pool(self.timed_repeats)

    def for_client(self, name: str) -> "FigureInputs":
        return FigureInputs(self.notes.under(f"clients.{name}"), self.attempts, name)


def analyse(records: AttemptRecords) -> AttemptAnalysis:
    return analyse_all([records])[0]


def analyse_all(attempts: list[AttemptRecords]) -> list[AttemptAnalysis]:
    """Much quicker than one by one, where there are many."""
    pairs = [(records, _scenario(records)) for records in attempts]
    client_totals = total_requests([(records.requests, scenario) for records, scenario in pairs])
    return [_analysis(*pair, totals) for pair, totals in zip(pairs, client_totals, strict=True)]


def _analysis(records: AttemptRecords, scenario: Scenario, totals: TotalsByClient) -> AttemptAnalysis:
    freezes = find_freezes(records.attempt, records.requests, records.polls)
    snapshot = with_blocked(snapshot_of(records), freezes)
    return AttemptAnalysis(records, scenario, snapshot, totals, batch_rates(records, scenario), freezes)


def _scenario(records: AttemptRecords) -> Scenario:
    try:
        return Scenario.model_validate(records.attempt.scenario)
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}. Use the version of slothound that made the run."
        raise BadInput(f"The recorded scenario of cell {records.attempt.cell} cannot be read: {cause}") from error


def final_attempts(attempts: list[AttemptAnalysis]) -> list[AttemptAnalysis]:
    """One attempt for each repeat of each cell, in the order given: its last valid one, or else its last."""
    chosen: dict[tuple[int, int], AttemptAnalysis] = {}
    for each in attempts:
        key = (each.attempt.cell, each.attempt.repeat)
        if each.attempt.valid or key not in chosen or not chosen[key].attempt.valid:
            chosen[key] = each
    return list(chosen.values())
