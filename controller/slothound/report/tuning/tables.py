"""A tuning's tables, for any format to render."""

import re
from collections.abc import Iterator
from typing import Any

from slothound.analysis.model import Difference
from slothound.analysis.statistics.differences import is_worse
from slothound.analysis.tuning.model import Candidate, Launch, Tuning
from slothound.formatting import MISSING, between, figure_text, format_for, number, plural, seconds
from slothound.report.table import Column, Table
from slothound.report.tuning.flags import flags_text
from slothound.report.tuning.wording import aim_paths, at_load, change_text, label_of

EXPLORATORY = "These runs are short, and the best of many is partly luck, so their figures only chose what to confirm."
_MOST_AIMS = 4
_LOG_TAIL, _COMPLAINT = " The end of its log:", re.compile("error|fail|memory|invalid", re.IGNORECASE)
_WHY = {
    "dropped": "stopped early, far behind the best so far",
    "degraded": "it cut prompts or answers short, where the baseline did not",
}


def comparison_table(tuning: Tuning) -> Table:
    """Of the confirmation. Without one, it has the search's figures, and says so."""
    base, rival, changes = tuning.baseline, tuning.challenger, {each.path: each for each in tuning.changes}
    name = "best" if tuning.best.settings else "candidate"
    columns = [Column("figure", numeric=False), Column("baseline"), Column("95% interval", spare=1)]
    columns += [Column(name), Column("95% interval", spare=1), Column("change (95% interval)"), Column("", False)]
    rows = []
    for path in base.figures:
        if any(each.figures.get(path) for each in (base, rival) if each) or path in aim_paths(tuning):
            change = changes.get(path)
            judged = [change_text(change), _judgement(change, tuning)] if change else ["", ""]
            rows.append([label_of(path), *_measured(base, path), *_measured(rival, path), *judged])
    title = f"Baseline against {name}" if rival else "The baseline"
    if tuning.verdict in ("unconfirmed", "unknown") or not tuning.rounds:
        title, note = f"{title} (exploratory)", "These figures are from the search's short runs, and are not confirmed."
    else:
        length = f" of {seconds(tuning.window_s)} a run" if tuning.window_s else ""
        note = f"From {plural(tuning.rounds, 'round')}{length}{at_load(tuning)}, on requests that the search never saw."
        note += " Each round launched both anew, in turn, and compared them on the same requests." * bool(rival)
    return Table(title, columns, rows, note).without_empty_columns()


def _measured(launch: Launch | None, path: str) -> list[str]:
    if launch is None:
        return ["", ""]
    return [figure_text(path, launch.figures.get(path)), between(launch.bounds.get(path), format_for(path))]


def _judgement(change: Difference, tuning: Tuning) -> str:
    if change.path in tuning.maybe_worse:
        return "maybe worse"
    if not change.beyond_noise:
        return "within noise"
    return "better" if not is_worse(change) else "worse" if change.path in tuning.worse else "slightly worse"


def candidate_steps(tuning: Tuning) -> Iterator[tuple[Candidate, dict[str, Any]]]:
    """Each candidate, with what sets it apart from the one that led when it was tried."""
    leading: dict[str, Any] = {}
    for each in tuning.candidates:
        step = {key: each.settings.get(key) for key in leading | each.settings}
        yield each, {key: value for key, value in step.items() if key not in leading or leading[key] != value}
        leading = each.settings if each.led else leading


def candidates_table(tuning: Tuning) -> Table:
    paths = aim_paths(tuning)[:_MOST_AIMS]
    columns = [Column("#"), Column("change from the baseline", numeric=False), Column("load")]
    columns += [Column(label_of(path), spare=index) for index, path in enumerate(paths)]
    columns += [Column("outcome", numeric=False), Column("why", numeric=False)]
    rows = [
        [
            str(place),
            flags_text(each.settings) or "none: the baseline",
            number(each.load),
            *(figure_text(path, each.figures.get(path)) if each.figures else MISSING for path in paths),
            outcome_of(each),
            why_lost(each),
        ]
        for place, each in enumerate(tuning.candidates, 1)
    ]
    return Table("All that was tried (exploratory)", columns, rows, EXPLORATORY).without_empty_columns()


def outcome_of(candidate: Candidate) -> str:
    if candidate.outcome != "measured":
        return candidate.outcome
    return "no better" if not candidate.led else "took the lead" if candidate.settings else "measured"


def why_lost(candidate: Candidate) -> str:
    """Of the end of a server's log, only the line that most likely says why."""
    cause, _, log = (candidate.problem or "").partition(_LOG_TAIL)
    if lines := [line.strip() for line in log.splitlines() if line.strip()]:
        cause += f" Its log: {next(filter(_COMPLAINT.search, lines), lines[-1])}"
    return "" if candidate.outcome == "measured" else _WHY.get(candidate.outcome, cause)
