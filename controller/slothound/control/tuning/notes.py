"""What a tuning says while it runs. Its result is put into words in report/tuning/."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from slothound.analysis.model import CellSummary
from slothound.analysis.tuning.aims import Aims
from slothound.analysis.tuning.candidates import contest, leader_of
from slothound.analysis.tuning.model import Bottleneck, Candidate, TuningPlan
from slothound.figure_table import figure_label
from slothound.formatting import figure_text, listing, seconds, setting_value, settings_text
from slothound.scenario.model import Scenario
from slothound.text import one_line

OUT_OF_TIME = "The search ends here, to leave time for the confirmation"
CAPACITIES = "Now the capacity is searched, with the time that is left"
_CAUSES: dict[Bottleneck, str] = {
    "freeze": "Streams freeze during prefills",
    "queue": "Requests wait for a slot",
    "prefill": "Prompts take long to read",
    "decode": "Tokens come slowly",
    "context": "Requests fail for lack of context",
    "cache": "Prompts are read again that the cache should have had",
}
_SHOWN_FIGURES = 3


def _names(keys: Iterable[str]) -> str:
    return listing(one_line(key.rpartition(".")[2], 60) for key in keys)


def nothing_to_tune(pinned: Sequence[str]) -> str:
    why = f"the scenario pins {_names(pinned)}, and " if pinned else ""
    return (
        f"There is nothing to tune: {why}no other flag of this server is known to matter to this workload. "
        "Give values to try, as in --set 'sweep.server.flags.NAME=[1, 2, 4]'."
    )


def opening(scenario: Scenario, plan: TuningPlan) -> Iterator[str]:
    aims = Aims.of(scenario)
    gates = listing(gate.text for gate in aims.gates)
    if scenario.search:
        yield f"The goal is the highest value of {scenario.search.key} that meets {gates}"
    elif aims.goal == "room":
        yield f"The goal is the most room under {gates}" + ", from the scenario's targets" * (not scenario.gates)
    else:
        yield (
            "The scenario has no gates, so the goal is to shorten each client's wait for a first token, its longest "
            "gap and its whole answer, all alike. Gates would say what matters most"
        )
    if plan.load:
        last = settings_text(plan.load)
        yield f"A launch is tuned for one workload, so the sweep's last is taken ({last}). --set chooses another"
    if scenario.repeats > 1:
        yield "The scenario's `repeats` is not used: the confirmation takes as many rounds as it needs"
    pinned = plan.pinned
    yield f"Flags to try: {_names(plan.keys)}" + (f". Pinned: {_names(pinned)}" if pinned else "")


def sized(window_s: float | None, *, one_course: bool) -> str:
    if window_s and one_course:
        return (
            f"The budget is too short to run this scenario whole, so each candidate gets its first {seconds(window_s)}"
        )
    return f"Each candidate is measured for {f'{seconds(window_s)} at most' if window_s else 'the whole scenario'}"


def pointing(cause: Bottleneck, key: str, value: object) -> str:
    return f"{_CAUSES[cause]}, so {_names([key])} {setting_value(key, value)} is next"


def tried(candidates: list[Candidate], aims: Aims) -> str | None:
    """Of the last one. A fault has been told already."""
    candidate = candidates[-1]
    narrow = contest(leader_of(candidates), candidate) == "again"
    led = "the best so far" if candidate.settings else "the baseline"
    outcome = {
        "measured": led if candidate.led else "a narrow win, to be repeated" if narrow else "no clear gain",
        "dropped": "dropped early, since it could no longer win",
        "degraded": "left out, since it cut prompts or answers short",
        "skipped": f"not run: {candidate.problem}",
    }.get(candidate.outcome)
    return outcome and f"  {outcome}" + _figures(candidate.figures.get, aims)


def confirmed(number: int, settings: Mapping[str, object], cell: CellSummary, aims: Aims) -> str:
    return f"  round {number}, the {'best' if settings else 'baseline'}{_figures(cell.figure, aims)}"


def _figures(figure: Callable[[str], float | None], aims: Aims) -> str:
    known = [(path, value) for path in aims.paths if (value := figure(path)) is not None][:_SHOWN_FIGURES]
    return ": " * bool(known) + ", ".join(f"{figure_label(path)} {figure_text(path, value)}" for path, value in known)


def confirming(*, challenged: bool, window_s: float | None) -> str:
    who = "the best and the baseline run in turn" if challenged else "nothing beat the baseline, so it runs alone"
    return f"Confirming: {who}, on new requests" + (f", for {seconds(window_s)} a time" if window_s else "")
