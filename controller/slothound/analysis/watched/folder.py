"""The periods of a watch's folder, read one at a time."""

from collections.abc import Iterator

from slothound.analysis.watched.model import PeriodSummary
from slothound.analysis.watched.period import summarise_period
from slothound.ledger.watched.fold import WatchLedger
from slothound.records.watch_folder import WatchFolder
from slothound.records.watched import WatchGap, time_of


def summary_of_open_period(folder: WatchFolder, cell: int) -> PeriodSummary | None:
    """From its raw rows, up to the last of them. None if it has none."""
    if (period := folder.period(cell)) is None or not (rows := folder.rows(cell)):
        return None
    ledger, gaps = WatchLedger(period.server, period.start_at), [row for row in rows if isinstance(row, WatchGap)]
    for row in rows:
        ledger.add(row)
    end_at = max(time_of(rows[-1]), *(gap.end_at for gap in gaps), period.start_at)
    return summarise_period(period, ledger.end_period(end_at), gaps, partial=True)


class FolderPeriods:
    """It gives the same periods each time that it is iterated, though the folder grows."""

    def __init__(self, folder: WatchFolder, *, with_open: bool = True) -> None:
        self._folder = folder
        self._open = {
            cell: each for cell in folder.open_cells() * with_open if (each := summary_of_open_period(folder, cell))
        }
        self._cells = sorted({*self._open, *folder.summarised_cells()})

    def __iter__(self) -> Iterator[PeriodSummary]:
        return (self._open.get(cell) or self._folder.summary(cell, PeriodSummary) for cell in self._cells)
