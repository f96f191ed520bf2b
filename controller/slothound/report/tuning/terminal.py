"""A tuning in the terminal. Its last line is the one to paste, whole and alone."""

from collections import defaultdict
from pathlib import Path

from rich.console import Console

from slothound.analysis.model import Finding, Summary
from slothound.analysis.tuning.model import Tuning
from slothound.formatting import long_seconds, sentence
from slothound.report.layout import print_findings, print_heading, print_table
from slothound.report.table import plain
from slothound.report.tuning.flags import paste_line
from slothound.report.tuning.tables import candidates_table, comparison_table, why_lost
from slothound.report.tuning.wording import aim_paths, rivals_text, tuning_findings

_OTHER_ROWS = 3


def subtitle(tuning: Tuning, summary: Summary) -> str:
    tried = f"{rivals_text(tuning)} in {long_seconds(round(tuning.took_s))}"
    return ", ".join(filter(None, [summary.server_title, summary.model, tried]))


def line_title(tuning: Tuning) -> str:
    if tuning.verdict == "unconfirmed" and tuning.best.settings:
        return "The best launch line so far, not confirmed"
    return "The launch line" if tuning.best.settings else "The baseline's launch line"


def _losers(tuning: Tuning) -> list[Finding]:
    """Why candidates were lost, by their numbers: a terminal has no room for it in their table."""
    places = defaultdict(list)
    for place, each in enumerate(tuning.candidates, 1):
        places[why_lost(each)].append(place)
    return [
        Finding(kind="candidate", label="", sentence=sentence(f"#{', #'.join(map(str, numbers))}: {why}"))
        for why, numbers in places.items()
        if why
    ]


def print_tuning(tuning: Tuning, summary: Summary, console: Console, path: Path) -> None:
    """The answer comes after the tables, where it is still on the screen."""
    print_heading(f"tune {tuning.name}", subtitle(tuning, summary), tuning.simulated, console)
    if tuning.candidates:
        print_table(candidates_table(tuning, brief=True), console)
        print_findings(_losers(tuning), console)
    if (compared := comparison_table(tuning)).rows:
        telling = len({*aim_paths(tuning), *tuning.worse, *tuning.maybe_worse})
        print_table(compared.first(telling + _OTHER_ROWS, "in report.md"), console)
    console.print()
    print_findings(tuning_findings(tuning), console)
    console.print()
    console.out(plain(f"The reports are in {path}; open report.html for the charts."), highlight=False)
    if tuning.best.command:
        console.out(f"{line_title(tuning)}:", highlight=False)
        console.out(paste_line(tuning.best.command), highlight=False)
