"""A tuning's tables, for any format to render."""

import re
from collections.abc import Iterator
from typing import Any

from slothound.analysis.model import Difference
from slothound.analysis.statistics.differences import is_worse, magnitude
from slothound.analysis.sweeps.servers import TOLERANCE
from slothound.analysis.tuning.model import Candidate, Launch, Tuning
from slothound.figure_table import figure_label, figure_spec
from slothound.formatting import MISSING, between, figure_text, format_for, number, plural, seconds
from slothound.report.table import Column, Table
from slothound.report.tuning.flags import flags_text
from slothound.report.tuning.wording import aim_paths, at_load, change_texts, label_of

EXPLORATORY = "These runs are short, and the best of many is partly luck, so their figures only chose what to confirm."
_MOST_AIMS = 6
_LOG_TAIL, _COMPLAINT = " The end of its log:", re.compile("error|fail|memory|invalid", re.IGNORECASE)
_WHY = {
    "dropped": "stopped early, since it could no longer win",
    "degraded": "it cut prompts or answers short, where the baseline did not",
}


def comparison_table(tuning: Tuning) -> Table:
    """Of the confirmation: the aims, then what got worse, then the rest. Without one, it has the search's figures."""
    base, rival, changes = tuning.baseline, tuning.challenger, {each.path: each for each in tuning.changes}
    name = "best" if tuning.best.settings else "candidate"
    columns = [Column("figure", numeric=False), Column("baseline"), Column("95% interval", spare=1)]
    columns += [Column(name), Column("95% interval", spare=1), Column("change"), Column("95% interval")]
    columns.append(Column("", numeric=False))
    others = [path for path in base.figures if base.figures[path] or (rival and rival.figures.get(path))]
    rows = []
    for path in dict.fromkeys([*aim_paths(tuning), *tuning.worse, *tuning.maybe_worse, *others]):
        change, unit = changes.get(path), figure_spec(path).unit
        judged = [*change_texts(change), _judgement(change, tuning)] if change else ["", "", ""]
        label = label_of(path) + f" ({unit})" * unit.endswith("/s")
        rows.append([label, *_measured(base, path), *_measured(rival, path), *judged])
    title = f"Baseline against {name}" if rival else "The baseline"
    if not tuning.rounds:
        title, note = f"{title} (exploratory)", "These figures are from the search's short runs, and are not confirmed."
    else:
        length = f" of {seconds(tuning.window_s)} a run" if tuning.window_s else ""
        note = f"From {plural(tuning.rounds, 'round')}{length}{at_load(tuning)}, on requests that the search never saw."
        note += " Each round launched both anew, in turn, and compared them on the same requests." * bool(rival)
    return Table(title, columns, rows, note).without_empty_columns()


def _measured(launch: Launch | None, path: str) -> list[str]:
    if launch is None:
        return ["", ""]
    return [format_for(path)(launch.figures.get(path)), between(launch.bounds.get(path), format_for(path))]


def _judgement(change: Difference, tuning: Tuning) -> str:
    if change.path in tuning.maybe_worse:
        return "maybe worse"
    if not change.beyond_noise:
        return "within noise"
    if is_worse(change):
        return "worse" if change.path in tuning.worse else "slightly worse"
    return "better" if magnitude(change) > TOLERANCE else "slightly better"


def candidate_steps(tuning: Tuning) -> Iterator[tuple[Candidate, dict[str, Any]]]:
    """Each candidate, with what sets it apart from the one that led when it was tried."""
    leading: dict[str, Any] = {}
    for each in tuning.candidates:
        step = {key: each.settings.get(key) for key in leading | each.settings}
        yield each, {key: value for key, value in step.items() if key not in leading or leading[key] != value}
        leading = each.settings if each.led else leading


def candidates_table(tuning: Tuning, *, brief: bool = False) -> Table:
    """`brief` is for a terminal: it has short titles, and does not say why a candidate was lost."""
    paths = aim_paths(tuning)[:_MOST_AIMS]
    columns = [Column("#"), Column("change from the baseline", numeric=False), Column("load")]
    columns += [Column((figure_label if brief else label_of)(path), spare=index) for index, path in enumerate(paths)]
    columns += [Column("outcome", numeric=False), Column("why", numeric=False)]
    rows = [
        [
            str(place),
            flags_text(each.settings) or "none: the baseline",
            number(each.load),
            *(figure_text(path, each.figures.get(path)) if each.figures else MISSING for path in paths),
            each.outcome if each.outcome != "measured" or not step else "took the lead" if each.led else "no better",
            "" if brief else why_lost(each),
        ]
        for place, (each, step) in enumerate(candidate_steps(tuning), 1)
    ]
    return Table("All that was tried (exploratory)", columns, rows, EXPLORATORY).without_empty_columns()


def why_lost(candidate: Candidate) -> str:
    """Of the end of a server's log, only the line that most likely says why."""
    cause, _, log = (candidate.problem or "").partition(_LOG_TAIL)
    if lines := [line.strip() for line in log.splitlines() if line.strip()]:
        cause += f" Its log: {next(filter(_COMPLAINT.search, lines), lines[-1])}"
    return "" if candidate.outcome == "measured" else _WHY.get(candidate.outcome, cause)
