"""How displays and outputs follow a run. Every call comes from the recorder, and must return at once."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from slothound.records.reader import RunFolder
from slothound.records.types import Attempt, Request

if TYPE_CHECKING:
    from slothound.analysis.attempt import AttemptAnalysis
    from slothound.ledger.ledger import LedgerSnapshot
    from slothound.servers.poller import PollResult


@dataclass(eq=False)
class LiveAttempt:
    """The running attempt: counts so far, and the ledger a moment behind."""

    attempt: Attempt
    outcomes: Counter[str] = field(default_factory=Counter)
    in_flight: int = 0
    waiting: int = 0  # those of them that have had no token yet, or none for a second
    overdue_s: float = 0  # for how long nothing has been generated, once the work in hand no longer explains that
    last_poll: "PollResult | None" = None
    snapshot: "LedgerSnapshot | None" = None  # its spans and hang-ups are those since the last, and the running


class SearchProgress(NamedTuple):
    """What a capacity search knows so far."""

    key: str
    passes: float | None  # the highest value that is proven to meet the gates
    fails: float | None  # the lowest that breaks one
    left_s: float | None  # an estimate for the rest of this search, whatever the budget


class Observer:
    wants_ledger = False  # whether `LiveAttempt.snapshot` is worth its cost

    def note(self, text: str) -> None:
        """Something that the user should know."""

    def run_started(self, folder: RunFolder) -> None:
        """run.json is written."""

    def search_progressed(self, progress: SearchProgress) -> None:
        """Before each step of a search."""

    def attempt_started(self, attempt: Attempt) -> None:
        """The workers are ready, and the load begins."""

    def tick(self, live: LiveAttempt) -> None:
        """A few times a second, while the load is on."""

    def requests_ended(self, requests: list[Request]) -> None:
        """With each batch of a worker's records."""

    def requests_under_way(self, requests: Sequence[Request]) -> None:
        """Those that have begun, or have got further, since the last batch."""

    def polled(self, result: "PollResult") -> None:
        """With each poll of the server, also a failed one."""

    def load_stopping(self) -> None:
        """The load is about to be torn down, however the attempt ends."""

    def attempt_ended(self, analysis: "AttemptAnalysis") -> None:
        """All its records are on disk."""

    def close(self) -> None:
        """The run is over, finished or not."""
