"""What went wrong with a client's answers: they failed, hung, were not what was asked for, or came slowly."""

from collections.abc import Iterator

from slothound.analysis.diagnosis import READS_SLOWLY, title
from slothound.analysis.findings.grouping import Remark
from slothound.analysis.model import Cause, CellSummary, Tone
from slothound.formatting import count, percent, plural, seconds

_NO_ANSWER: dict[Cause, tuple[str, Tone]] = {
    "failing": ("ERRORS", "bad"),
    "hanging": ("HUNG", "bad"),
    "waiting": ("WAITING", "bad"),
}


def harm_from_hang_ups(cell: CellSummary) -> Iterator[Remark]:
    if found := cell.lockout:
        yield Remark(
            "lockout",
            "After our hang-ups the server refused everything, with nothing of ours in flight",
            f"it refused the last {plural(found.refused, 'request')}, over {seconds(found.for_s)}, "
            f"after {plural(found.hang_ups, 'hang-up')}",
            found.for_s,
            advice="It may never give back the place of a request that was hung up on: see if it needs a restart",
            label="REFUSED",
            tone="bad",
        )
    for name, client in cell.clients.items():
        if harm := client.collateral:
            other = f"other {name} users'" if harm.after == name else f"{harm.after}'s"
            which = f"{count(harm.followed)} of the {count(harm.broken)} answers that broke off"
            which = "the one answer that broke off" if harm.broken == 1 else which
            yield Remark(
                "collateral",
                f"{name}'s failures followed {other} hang-ups",
                f"{which} did so at the moment of such a hang-up, "
                f"which would happen by chance in {percent(harm.chance)} of runs",
                harm.followed,
                advice="A hang-up must not end anyone else's answer: `slothound audit` tests that",
                label="HARM",
                tone="bad",
            )


def missing_answers(cell: CellSummary) -> Iterator[Remark]:
    for name, client in cell.clients.items():
        if (found := client.diagnosis) and found.cause in _NO_ANSWER:
            label, tone = _NO_ANSWER[found.cause]
            yield _diagnosed(name, cell)._replace(kind="failures", label=label, tone=tone)


def wrong_answers(cell: CellSummary) -> Iterator[Remark]:
    completed = cell.outcomes["completed"]

    def remark(kind: str, claim: str, n: int, evidence: str, advice: str) -> Remark:
        evidence = f"{count(n)} of {plural(completed, 'answer')} {evidence}"
        return Remark(kind, claim, evidence, n / max(1, completed), advice=advice, label="ANSWERS")

    if n := cell.filtered_answers:
        claim = "The server's content filter ended answers early"
        yield remark("filtered", claim, n, "finished with content_filter", "They are completed, but not good requests")
    if (short := cell.short_answers) and short.n:
        evidence = f"had {count(short.counted_tokens)} of {plural(short.asked_tokens or 0, 'token')} on average"
        advice = "The load was lighter than the scenario describes: the server may not heed `ignore_eos`"
        yield remark("short", "Answers were far shorter than asked", short.n, evidence, advice)
    if (cut := cell.cut_prompts) and cut.n:
        evidence = (
            f"came with a count of {count(cut.counted_tokens)} prompt tokens on average, "
            f"for {count(cut.asked_tokens)} or more that were sent"
        )
        yield remark("cut_prompts", "The server may be cutting prompts", cut.n, evidence, "Check its context size")


def own_timeouts(cell: CellSummary) -> Iterator[Remark]:
    for name, client in cell.clients.items():
        if client.diagnosis and client.diagnosis.cause == "timeouts":
            yield _diagnosed(name, cell)._replace(kind="timed_out", label="GAVE UP")


def latency(cell: CellSummary) -> Iterator[Remark]:
    """The diagnoses that name a cause and have no finding above. The clients' table has the rest."""
    told = (*_NO_ANSWER, "healthy", "timeouts", "incomplete")
    for name, client in cell.clients.items():
        if (found := client.diagnosis) and found.cause not in told and title(client) != READS_SLOWLY:
            yield _diagnosed(name, cell)._replace(tone="info" if found.cause == "unknown" else "warning")


def _diagnosed(name: str, cell: CellSummary) -> Remark:
    client = cell.clients[name]
    found = client.diagnosis
    assert found
    claim = f"{name}: {'no diagnosis' if found.cause == 'unknown' else title(client)}"
    return Remark("diagnosis", claim, found.evidence, found.severity, (found.cause, found.sign), label="LATENCY")
