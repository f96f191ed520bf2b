"""A tuning's findings: the answer, whether the gates hold, what got worse, and what was not tried."""

from collections import Counter
from collections.abc import Iterable, Iterator

from slothound.analysis.gates import result_of, worst_first
from slothound.analysis.model import Difference, Finding, Tone
from slothound.analysis.statistics.differences import is_worse
from slothound.analysis.sweeps.servers import TOLERANCE
from slothound.analysis.tuning.model import Launch, Tuning
from slothound.errors import EXIT_FAILED
from slothound.figure_table import figure_label, figure_spec
from slothound.formatting import (
    between,
    capitalized,
    count,
    figure_text,
    format_for,
    listing,
    load_text,
    percent,
    plural,
    sentence,
    signed_percent,
)
from slothound.report.findings.gate_wording import gate_outcome
from slothound.report.findings.server_wording import greatest_loss
from slothound.report.tuning.flags import flags_text, key_text

_MOST_NAMED = 3
_LABELS = {"server.rss_peak_bytes": "the server's peak memory"}
_LOST = {"failed": "failed", "skipped": "could not be run", "degraded": "cut prompts or answers short"}
_SETTLE = "A larger --budget, or a quieter machine, would settle it."


def tuning_findings(tuning: Tuning) -> list[Finding]:
    return [_answer(tuning), *_losses(tuning), *_gates(tuning), *_not_tried(tuning)]


def aim_paths(tuning: Tuning) -> list[str]:
    return [path for path in tuning.baseline.figures if any(_is_about(aim, path) for aim in tuning.aims)]


def _is_about(aim: str, path: str) -> bool:
    return aim.startswith(path) and not aim.removeprefix(path)[:1].isalnum()


def label_of(path: str) -> str:
    """Without abbreviations, since the reader may have been mailed the page."""
    return _LABELS.get(path) or figure_label(path).replace("TTFT", "time to first token")


def change_texts(change: Difference) -> tuple[str, str]:
    """The change and its interval. A share changes by points, and what was zero by its own unit."""
    if figure_spec(change.path).is_share:
        step, bounds = signed_percent(change.new - change.base), between((change.low, change.high), signed_percent)
        return step.replace("%", " points"), bounds.replace("%", "")
    if change.change is None:
        show = format_for(change.path)
        return f"+{show(change.new)}", between((change.low, change.high), show)
    return signed_percent(change.change), between((change.change_low, change.change_high), signed_percent)


def _finding(kind: str, label: str, tone: Tone, *sentences: str) -> Finding:
    return Finding(kind=kind, label=label, tone=tone, sentence=" ".join(filter(None, sentences)))


def _changes(changes: Iterable[Difference]) -> str:
    """Starts no sentence, since a client's name keeps its case."""
    texts = [
        f"{label_of(each.path)} {'rose' if each.new > each.base else 'fell'} from {format_for(each.path)(each.base)} "
        f"to {figure_text(each.path, each.new)} ({', 95% interval '.join(change_texts(each))})"
        for each in changes
    ]
    more = len(texts) - _MOST_NAMED
    return "; ".join(texts[:_MOST_NAMED]) + f"; and {more} more in the table" * (more > 0)


def _answer(tuning: Tuning) -> Finding:
    challenger, rounds = tuning.challenger, f"{plural(tuning.rounds, 'fresh round')} against the baseline"
    flags, resume = flags_text(challenger.settings) if challenger else "", "`slothound resume` goes on from here."
    if tuning.verdict == "unknown":
        problem = next((each.problem for each in tuning.candidates[:1] if each.outcome != "measured"), None)
        text = sentence("No other launch was compared with the baseline" + (f": {problem}" if problem else ""))
        step = "Give it a larger --budget." if tuning.cut_short else "List the values to try under `sweep`."
        return _finding("tuning", "UNKNOWN", "warning", text, step if tuning.rounds else resume)
    if tuning.verdict == "unconfirmed":
        best = f"The best so far is {flags}." if flags else "Nothing has beaten the baseline so far."
        doubt = "The run ended before it could confirm that, so all figures here are exploratory."
        return _finding("tuning", "SO FAR", "warning", best, doubt, resume)
    if tuning.verdict == "better":
        gained = [each for each in tuning.changes if each.beyond_noise and not is_worse(each)]
        aimed = [each for each in gained if each.path in aim_paths(tuning)] or gained[:1]
        shown = _changes(aimed) or "it did better on the aims together"
        evidence = f"In {rounds}{at_load(tuning)}, {shown}."
        if tuning.exit_code == EXIT_FAILED:
            short = f"The best launch has {flags}, and still fails a gate."
            return _finding("tuning", "NOT ENOUGH", "warning", short, evidence)
        return _finding("tuning", "TUNED", "good", f"Launch with {flags}.", _capacities(tuning), evidence)
    best_one = f"In {rounds}{at_load(tuning)}, the best candidate, {flags},"
    aimed_at = _changes(each for each in tuning.changes if each.path in aim_paths(tuning))
    tried = sentence(f"{best_one} did not beat it by more than the noise" + f": {aimed_at}" * bool(aimed_at))
    if tuning.best.settings:
        alone = f"Launch with {flags}: it was shown to meet the gates, and the baseline was not."
        return _finding("tuning", "UNPROVEN", "warning", alone, _capacities(tuning), tried, _SETTLE)
    if tuning.verdict == "unproven":
        keep = "As far as could be shown, the defaults are as good: keep the baseline."
        return _finding("tuning", "UNPROVEN", "warning", keep, _capacities(tuning), tried, _SETTLE)
    if not challenger:
        tried = f"The search tried {rivals_text(tuning)}, and none beat it."
    elif tuning.gain and tuning.gain.low > 1:
        tried = f"{best_one} gained too little, or lost elsewhere: see the table."
    elif tuning.gain and tuning.gain.high < 1:
        tried = f"{best_one} did worse."
    keep = f"The defaults are as good{' as what there was time to try' * tuning.cut_short}: keep the baseline."
    return _finding("tuning", "NO GAIN", "info", keep, _capacities(tuning), tried)


def rivals_text(tuning: Tuning) -> str:
    """How many candidates there were beside the baseline."""
    return plural(sum(bool(each.settings) for each in tuning.candidates), "candidate")


def at_load(tuning: Tuning) -> str:
    """A phrase, for a workload whose load was searched or swept."""
    loads = [
        load_text(key, value) if isinstance(value, int | float) else flags_text({key: value})
        for key, value in tuning.load.items()
    ]
    return f" at {listing(loads)}" if loads else ""


def capacity_text(launch: Launch) -> str | None:
    if not (found := launch.capacity):
        return None
    if found.value is None:
        return "no load that was tried"
    return ("" if found.finished and found.fails_at is not None else "at least ") + load_text(found.key, found.value)


def _capacities(tuning: Tuning) -> str:
    if not (best := capacity_text(tuning.best)):
        return ""
    base = capacity_text(tuning.baseline) if tuning.best.settings else None
    return f"It meets the gates with {best}{f', and the baseline with {base}' if base else ''}."


def _losses(tuning: Tuning) -> Iterator[Finding]:
    if not tuning.best.settings:
        return
    worse, doubtful = ([c for c in tuning.changes if c.path in paths] for paths in (tuning.worse, tuning.maybe_worse))
    sentences = [f"The price: {_changes(worse)}."] * bool(worse)
    before, after = tuning.baseline.slot_context, tuning.best.slot_context
    if before and after and after < before:
        sentences.append(
            f"A request may now have {count(after)} tokens of context, down from {count(before)}. "
            "Check that yours need no more than this workload's."
        )
    if quantised := [key for key in tuning.best.settings if key in tuning.trades_quality]:
        sentences.append(f"{listing(map(key_text, quantised))} may change the answers, whose quality was not measured.")
    maybe = f"Within the noise, {_changes(doubtful)}." * bool(doubtful)
    if sentences:
        yield _finding("worse", "WORSE", "warning", *sentences, maybe)
    elif tuning.changes:
        yield _finding(
            "worse", "PRICE", "info", "No figure was shown to get much worse.", maybe or _hidden_loss(tuning)
        )


def _hidden_loss(tuning: Tuning) -> str:
    """The most that the intervals leave open."""
    loss, path = max((greatest_loss(each), each.path) for each in tuning.changes)
    return f"The noise could hide a loss of up to {percent(loss)} in {label_of(path)}." * (loss > TOLERANCE)


def _gates(tuning: Tuning) -> Iterator[Finding]:
    best, tuned = tuning.best, bool(tuning.best.settings)
    if not best.gates or tuning.verdict in ("unknown", "unconfirmed"):
        return
    whose, found = "with these flags" if tuned else "with the baseline", best.capacity
    if found and found.value is not None:  # the answer has said at which load they hold
        return
    whose += "" if found else at_load(tuning)
    if unmet := [gate for gate in worst_first(best.gates) if not gate.passed]:
        outcomes = "; ".join(f"{gate.gate} {gate_outcome(gate)}" for gate in unmet[:_MOST_NAMED])
        if result_of(*unmet) == "fail":
            first = "Give it a larger --budget, lighten" if tuning.cut_short else "Lighten"
            advice = f"{first} the workload, loosen the gate, or use faster hardware."
            none = f"No launch was found that meets the gates. {capitalized(whose)}, {outcomes}."
            yield _finding("gate", "FAIL", "bad", none, advice)
        else:
            yield _finding("gate", "UNKNOWN", "warning", f"{capitalized(whose)}, {outcomes}.", _SETTLE)
        return
    n = len(best.gates)
    held = {1: f"The gate {best.gates[0].gate} holds", 2: "Both gates hold"}.get(n, f"All {n} gates hold")
    broken = [gate.gate for gate in tuning.baseline.gates if tuned and gate.status == "fail"]
    before = f"The baseline fails {listing(broken) if n > 1 else 'it'}." if broken else ""
    yield _finding("gate", "PASS", "good", f"{held} {whose}.", before)


def _not_tried(tuning: Tuning) -> Iterator[Finding]:
    def named(keys: list[str], text: str) -> str:
        return text.format(listing(map(key_text, keys))) if keys else ""

    outcomes = Counter[str](each.outcome for each in tuning.candidates if each.settings)
    lost = [f"{outcomes[name]} {text}" for name, text in _LOST.items() if outcomes[name]]
    sentences = [
        f"Of {rivals_text(tuning)}, {listing(lost)}." if lost else "",
        "The search ran out of time, and a larger --budget would try more." * tuning.cut_short,
        named(tuning.untried, "Not tried: {}."),
        named(tuning.pinned, "Pinned, and so not tuned: {}."),
        named(tuning.on_request, "Tried only with --trade-quality, since the answers may change: {}."),
    ]
    if any(sentences):
        yield _finding("search", "SEARCH", "info", *sentences)
