"""Says a thing once for all the cells that share its reason, with the figures of the worst of them."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import NamedTuple

from slothound.analysis.model import CellSummary, Finding, Summary, Tone
from slothound.formatting import capitalized, cells_text, sentence


class Remark(NamedTuple):
    """What there is to say of one cell."""

    kind: str
    claim: str  # with no figure in it, so that it holds for every cell of its group
    evidence: str = ""  # this cell's own figures
    severity: float = 0
    reason: Hashable = ()  # what cells must share, besides the claim, to be named together
    advice: str = ""
    label: str = "NOTE"
    tone: Tone = "warning"


def per_cell(remarks: Callable[[CellSummary], Iterable[Remark]], summary: Summary) -> Iterator[Finding]:
    """A finding's `cells` begin with the one that it quotes. Of one kind, the severest finding comes first."""
    groups: dict[Hashable, list[tuple[int, Remark]]] = {}
    for cell in summary.cells:
        for remark in remarks(cell):
            groups.setdefault((remark.kind, remark.claim, remark.reason), []).append((cell.cell, remark))
    worst = [(*max(group, key=lambda each: each[1].severity), group) for group in groups.values()]
    kinds = list(dict.fromkeys((remark.kind, remark.reason) for _, remark, _ in worst))
    worst.sort(key=lambda each: (kinds.index((each[1].kind, each[1].reason)), -each[1].severity))
    for number, remark, group in worst:
        numbers = [each for each, _ in group]
        evidence = capitalized(remark.evidence)
        if any(other.evidence != remark.evidence for _, other in group):
            evidence = f"In cell {number}, the worst, {remark.evidence}"
        where = f" ({cells_text(numbers)})" if len(summary.cells) > 1 else ""
        text = " ".join(map(sentence, filter(None, (remark.claim + where, evidence, remark.advice))))
        quoted_first = list(dict.fromkeys([number, *numbers]))
        yield Finding(kind=remark.kind, label=remark.label, tone=remark.tone, sentence=text, cells=quoted_first)
