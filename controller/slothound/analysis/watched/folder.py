"""The periods of a watch's folder, read one at a time."""

from collections.abc import Iterator

from slothound.analysis.watched.model import PeriodSummary
from slothound.records.watch_folder import WatchFolder


class FolderPeriods:
    """It gives the same periods each time that it is iterated, though the folder grows."""

    def __init__(self, folder: WatchFolder, *, with_open: bool = True) -> None:
        self._folder = folder
        self._open: dict[int, PeriodSummary] = {}
        self._cells = sorted({*self._open, *folder.summarised_cells()})

    def __iter__(self) -> Iterator[PeriodSummary]:
        return (self._open.get(cell) or self._folder.summary(cell, PeriodSummary) for cell in self._cells)
