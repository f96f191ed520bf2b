"""How displays and outputs follow a watch. Every call must return at once."""

from dataclasses import dataclass

from slothound.analysis.watched.model import PeriodSummary
from slothound.ledger.watched.model import Episode, WatchSnapshot
from slothound.records.watch_folder import WatchFolder, WatchPeriod
from slothound.records.watched import ServerStatus, WatchGap
from slothound.servers.poller import PollResult


@dataclass(frozen=True)
class LiveWatch:
    period: WatchPeriod
    snapshot: WatchSnapshot  # of the running period, so it starts from zero after each `period_ended`
    status: ServerStatus | None = None
    last_poll: PollResult | None = None
    disk_full: bool = False  # or the folder cannot be written for another reason


class WatchObserver:
    def note(self, text: str) -> None:
        """Something that the user should know."""

    def watch_started(self, folder: WatchFolder) -> None:
        """run.json is written, and the periods of an earlier watch on this folder are summarised."""

    def period_started(self, period: WatchPeriod) -> None:
        """Before its first tick."""

    def watch_tick(self, live: LiveWatch) -> None:
        """About every two seconds."""

    def episode_ended(self, episode: Episode) -> None:
        """With its figures since the period's start."""

    def gap_ended(self, gap: WatchGap) -> None:
        """Whole, though it may span periods."""

    def period_ended(self, summary: PeriodSummary) -> None:
        """Its file is written, unless the disk is full."""

    def close(self) -> None:
        """The last period has ended."""
