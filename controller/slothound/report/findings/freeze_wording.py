"""Who froze whom: the victim, the cause, the cost, and the cell that cured it or the setting to try."""

from collections.abc import Iterator
from typing import NamedTuple

from slothound.analysis.model import CellSummary, Finding, FreezeTotals
from slothound.analysis.sweeps.setting_effects import changed_settings
from slothound.formatting import capitalized, cell_name, count, listing, percent, plural, seconds
from slothound.report.advice import for_freeze
from slothound.report.findings.run_wording import FindingSource

_MOST_NAMED = 3
_MOSTLY = 0.8
_CURED = 0.5  # of the longest freeze, at most
_COSTLY = 1.5  # times as long a prefill


class _Case(NamedTuple):
    cell: CellSummary
    victim: str
    freeze: FreezeTotals
    causes: list[str]  # the worst first


def freezes(summary: FindingSource) -> Iterator[Finding]:
    """One finding for each client that was someone's main cause, about the longest freeze of all."""
    cases = [
        _Case(cell, name, client.freeze, list(client.stalled_by))
        for cell in summary.cells
        for name, client in cell.clients.items()
        if client.freeze and client.stalled_by and client.freeze.noticeable
    ]
    by_cause: dict[str, list[_Case]] = {}
    for case in sorted(cases, key=_weight, reverse=True):
        by_cause.setdefault(case.causes[0], []).append(case)
    for found in by_cause.values():
        cell = found[0].cell
        worst, *others = (case for case in found if case.cell is cell)
        frozen = worst.freeze.stalls > 0
        parts = [_what_happened(worst, frozen=frozen), *_other_victims(others)]
        numbers = list(dict.fromkeys(case.cell.cell for case in found))
        if len(summary.cells) > 1:
            among = f", the worst of {len(numbers)} in which that happened" * (len(numbers) > 1)
            parts.append(f"That was {cell_name(cell.cell, cell.settings)}{among}.")
        if cure := _cure(worst, summary.cells):
            parts.append(_what_cured(worst, cure))
        # A cell with a lighter load shows where the freeze begins, and is no cure.
        if not (cure and any(key.startswith(("server", "simulator")) for key in changed_settings(cell, cure))):
            parts.append(_advice(worst, summary, frozen=frozen))
        label = "FREEZE" if frozen else "SLOWED"
        yield Finding(kind="freeze", label=label, tone="warning", sentence=" ".join(parts), cells=numbers)


def _weight(case: _Case) -> tuple[bool, float, float]:
    """The victims of one prefill stand still for about as long, so the one that lost the most time is named."""
    return case.freeze.stalls > 0, round(case.freeze.longest_s, 1), case.freeze.total_s


def _what_happened(case: _Case, *, frozen: bool) -> str:
    longest, share, total = seconds(case.freeze.longest_s), percent(case.freeze.share), seconds(case.freeze.total_s)
    how = f"stood still for up to {longest}" if frozen else f"moved in steps of up to {longest}"
    causes = [_prompts(case, name) for name in case.causes[:_MOST_NAMED]]
    causes += [f"those of {plural(more, 'more client')}"] if (more := len(case.causes[_MOST_NAMED:])) else []
    text = f"{case.victim}'s streams {how}, {share} of their time ({total} in all), "
    text += f"while the server read {listing(causes)}."
    prefills = case.cell.clients[case.causes[0]].long_prefills
    if prefills and prefills.hung_up:
        which = "it" if prefills.n == 1 else f"{count(prefills.hung_up)} of those {count(prefills.n)}"
        text += f" {case.causes[0]} hung up on {which} before the first token."
    return text


def _prompts(case: _Case, name: str) -> str:
    prefills = case.cell.clients[name].long_prefills
    assert prefills
    text = f"{_roughly(prefills.prompt_tokens)}-token prompt{'s' * (prefills.n > 1)}"
    text = f"the {text} of other {name} users" if name == case.victim else f"{name}'s {text}"
    asides = [seconds(case.cell.figure(f"clients.{case.victim}.stalled_by.{name}"))] * (len(case.causes) > 1)
    if prefills.uncached_tokens < _MOSTLY * prefills.prompt_tokens:
        asides.append(f"{_roughly(prefills.uncached_tokens)} tokens not cached")
    return text + f" ({'; '.join(asides)})" * bool(asides)


def _roughly(tokens: float) -> str:
    return count(float(f"{tokens:.2g}"))


def _other_victims(others: list[_Case]) -> list[str]:
    names = [f"{case.victim} ({seconds(case.freeze.total_s)})" for case in others[:_MOST_NAMED]]
    names += [plural(more, "more client")] if (more := len(others[_MOST_NAMED:])) else []
    return [f"The same held up {listing(names)}."] if names else []


def _cure(case: _Case, cells: list[CellSummary]) -> CellSummary | None:
    """Of the cells most like this one in which the cause still asked, the one with the shortest freeze."""
    path = f"clients.{case.victim}.freeze.longest_s"
    better = [
        (len(changed_settings(case.cell, cell)), longest_s, cell)
        for cell in cells
        if cell.valid and cell.figure(f"clients.{case.causes[0]}.requests")
        if (longest_s := cell.figure(path)) is not None and longest_s <= _CURED * case.freeze.longest_s
    ]
    return min(better, key=lambda each: each[:2])[2] if better else None


def _what_cured(case: _Case, cure: CellSummary) -> str:
    """With its price. A smaller batch slows the prefill down, and with too few slots the victim waits in the queue."""
    cause, longest_s = case.causes[0], cure.figure(f"clients.{case.victim}.freeze.longest_s")
    text = capitalized(cell_name(cure.cell, changed_settings(case.cell, cure)))
    text += f" cut the longest freeze to {seconds(longest_s)}" if longest_s else " had no freeze"
    prices = []
    for label, path in (
        (f"{cause}'s prefill", f"clients.{cause}.long_prefills.mean_s"),
        (f"{case.victim}'s slowest first token", f"clients.{case.victim}.ttft.max"),
    ):
        before_s, after_s = case.cell.figure(path), cure.figure(path)
        if before_s and after_s and after_s > max(_COSTLY * before_s, _CURED * case.freeze.longest_s):
            prices.append(f"{label} took {seconds(after_s)} in place of {seconds(before_s)}")
    return f"{text}, but there {listing(prices)}." if prices else f"{text}."


def _advice(case: _Case, summary: FindingSource, *, frozen: bool) -> str:
    if not frozen:
        return "Smaller batches would only make more steps. Shorter or cached prompts would give that time back."
    prefills = case.cell.clients[case.causes[0]].long_prefills
    # Nothing says how much was read of a prompt whose client hung up.
    tokens_per_s = prefills.uncached_tokens / prefills.mean_s if prefills and not prefills.hung_up else None
    return for_freeze(summary.facts_of(case.cell), case.freeze.longest_s, tokens_per_s)
