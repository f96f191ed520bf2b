"""A run as its charts need it, and the choice of the cells that get charts of their own."""

from collections.abc import Callable, Iterable, Sequence, Sized
from dataclasses import dataclass
from functools import cached_property

from slothound.analysis.attempt import AttemptAnalysis, analyse_all
from slothound.analysis.model import CellSummary, Summary
from slothound.analysis.summary import summarize
from slothound.formatting import capitalized, cell_name
from slothound.records.reader import RunFolder
from slothound.report import views
from slothound.report.findings.registry import worded
from slothound.report.html.page import Chart, Panel
from slothound.report.html.plot import Pen, client_pens

MAX_CELLS = 12


@dataclass(frozen=True)
class ReportedRun:
    folder: RunFolder
    summary: Summary
    attempts: Sequence[AttemptAnalysis]

    @classmethod
    def read(cls, folder: RunFolder, attempts: list[AttemptAnalysis] | None = None) -> "ReportedRun":
        """`attempts` are all of the folder's, in order, if they are analysed already."""
        attempts = analyse_all(folder.records()) if attempts is None else attempts
        return cls(folder, worded(summarize(folder.info, attempts), folder.info), attempts)

    @cached_property
    def pens(self) -> dict[str, Pen]:
        return client_pens(name for cell in self.summary.cells for name in cell.clients)

    @cached_property
    def _by_key(self) -> dict[tuple[int, int], AttemptAnalysis]:
        return {(each.attempt.cell, each.attempt.attempt): each for each in self.attempts}

    def attempts_of(self, cell: CellSummary) -> list[AttemptAnalysis]:
        return [self._by_key[cell.cell, number] for number in cell.attempts]

    @cached_property
    def ranked(self) -> list[CellSummary]:
        """First the cell that leads each finding, then the others that findings name, then the rest."""
        cells = {cell.cell: cell for cell in self.summary.cells}
        named = [finding.cells for finding in self.summary.findings]
        numbers = [*(number for each in named for number in each[:2]), *(n for each in named for n in each), *cells]
        return [cells[number] for number in dict.fromkeys(numbers)]

    def in_order(self, cells: Iterable[CellSummary]) -> list[CellSummary]:
        numbers = {cell.cell for cell in cells}
        return [cell for cell in views.in_order(self.summary) if cell.cell in numbers]

    def panels(
        self,
        charts_of: Callable[[CellSummary], Iterable[Chart]],
        cells: Sequence[CellSummary],
        unfolded: int = 1,
        flag_all: bool = False,
    ) -> list[Panel]:
        """`cells` are those with data, the most telling first. The folded ones follow in their own order."""
        shown = [*cells[:unfolded], *self.in_order(cells[unfolded:MAX_CELLS])]
        panels = []
        for index, cell in enumerate(shown):
            alone = len(self.summary.cells) == 1 and cell.valid
            title = "" if alone else capitalized(cell_name(cell.cell, cell.settings))
            flag = views.headline(cell) if flag_all or not cell.valid else ""
            panels.append(Panel(title, list(charts_of(cell)), index >= unfolded, flag))
        return panels


def some_drawn(limit: int, total: int, things: str) -> str:
    return f" {limit} of {total} {things} are drawn." if total > limit else ""


def left_out(cells: Sized, limit: int = MAX_CELLS, first: str = "that the findings name", in_json: bool = True) -> str:
    note = f"{limit} of {len(cells):,} cells are drawn, first those {first}."
    return note + " summary.json has them all." * in_json if len(cells) > limit else ""
