"""What the Slots tab shows of one run. It reads the controller's own ledger, and never asks the server anything.

The ledger knows only what the last answered poll showed. So `clean` is held back whenever that is not enough: while
polls go unanswered or tokens are overdue, from the end of the load until the run has been judged, and for good if the
run is invalid.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from slothound.analysis.attempt import AttemptAnalysis
from slothound.analysis.model import CellSummary
from slothound.formatting import (
    MISSING,
    Format,
    between,
    capitalized,
    count,
    listing,
    percent,
    plural,
    seconds,
    sentence,
)
from slothound.ledger.freezes.blocked import blocked_spans
from slothound.ledger.ledger import LedgerSnapshot
from slothound.ledger.slot_time import Bounded, SlotAccount, Span
from slothound.locust_bridge.ui.freezes_view import FreezesView
from slothound.recording.observer import LiveAttempt, Observer
from slothound.records.types import Attempt, Request, SlotSample
from slothound.report.findings.reason_wording import explain
from slothound.servers.poller import PollResult

TIMELINE_S = 60
SILENT_AFTER_S = 4  # two polls in a row are overdue


class _Caveat(NamedTuple):
    """Why the ledger's verdict does not stand at this moment."""

    label: str
    headline: str
    clause: str  # for each client
    keeps_leaks: bool = True  # what was proven stays proven


_INVALID = _Caveat(
    "invalid", "This run is invalid, so it has no verdict and no figures.", "the run is invalid", keeps_leaks=False
)
_ENDING = _Caveat(
    "ending", "The load is off, and the verdict comes with the report.", "the run has not been judged yet"
)


class SlotsView(Observer):
    wants_ledger = True

    def __init__(self) -> None:
        self._attempt: Attempt | None = None
        self._snapshot: LedgerSnapshot | None = None
        self._last_poll: PollResult | None = None  # the poll that the snapshot ends with
        self._spans: dict[int, list[Span]] = {}
        self._in_flight = 0
        self._live: LiveAttempt | None = None  # until the attempt ends; its polls go on after the last tick
        self._answered_at = 0.0  # the last poll that brought an answer
        self._stopping = False
        self._ended_at: float | None = None
        self._freezes = FreezesView()

    def attempt_started(self, attempt: Attempt) -> None:
        self._attempt, self._answered_at = attempt, attempt.started_at
        self._freezes.start(attempt)

    def requests_under_way(self, requests: Sequence[Request]) -> None:
        self._freezes.add(requests)

    def requests_ended(self, requests: list[Request]) -> None:
        self._freezes.add(requests)

    def tick(self, live: LiveAttempt) -> None:
        self._live, self._in_flight = live, live.in_flight
        self._note_answer()
        self._freezes.advance()
        result = live.last_poll if live.last_poll and not live.last_poll.poll.error else self._last_poll
        if live.snapshot is None:
            self._last_poll = result
        elif live.snapshot is not self._snapshot:
            self._snapshot, self._last_poll = live.snapshot, result
            self._extend(live.snapshot.spans)

    def _note_answer(self) -> None:
        if self._live and self._live.last_poll and not self._live.last_poll.poll.error:
            self._answered_at = max(self._answered_at, self._live.last_poll.poll.answered_at)

    def load_stopping(self) -> None:
        self._stopping = True

    def attempt_ended(self, analysis: AttemptAnalysis) -> None:
        """With hindsight the figures are the report's. The slots stay as the last poll under load showed them."""
        attempt, polls = analysis.attempt, analysis.records.polls
        answered = polls.filter(polls["error"].is_null())["answered_at"].to_list()
        self._snapshot, self._live = analysis.snapshot, None
        self._freezes.end(analysis.freezes)
        self._answered_at = max([attempt.started_at, *answered])
        self._ended_at = max([attempt.stopped_at or self._answered_at, *polls["answered_at"].to_list()])

    def _extend(self, spans: list[Span]) -> None:
        """A running request is accounted anew after each poll, so the new spans replace what they overlap."""
        fresh: dict[int, list[Span]] = {}
        for span in sorted(spans, key=lambda span: span.start_at):
            fresh.setdefault(span.slot, []).append(span)
        for slot, new in fresh.items():
            kept = [span for span in self._spans.get(slot, []) if span.start_at < new[0].start_at]
            self._spans[slot] = [span for span in kept + new if span.end_at > new[-1].end_at - TIMELINE_S]

    def view(self, now: float, cell: CellSummary | None = None, *, invalid: bool = False) -> dict[str, Any] | None:
        """`cell` is the run's summary, once there is one. Its verdicts then take the place of the ledger's."""
        if (attempt := self._attempt) is None:
            return None
        account, result = self._snapshot.account if self._snapshot else None, self._last_poll
        silent_s = self._silent_s(attempt, now)
        caveat = _INVALID if invalid else None if cell else self._caveat(silent_s)
        verdict: str = cell.verdict if cell else account.verdict if account else "unknown"
        reason = explain(account.reason) if account else "the first poll of /slots is on its way"
        reason = attempt.server.slots_off or reason
        if account and account.verdict == verdict:
            headline = _headline(account) or sentence(reason)
        else:
            headline = sentence(explain(cell.reason) if cell else reason)
        if caveat:
            leaks = caveat.keeps_leaks and verdict == "leak"
            verdict, reason = verdict if leaks else caveat.label, caveat.clause
            headline = f"{caveat.headline} {headline}" if leaks else caveat.headline
        end_at = self._answered_at + silent_s if silent_s else result.poll.answered_at if result else 0
        end_at = max(end_at, attempt.started_at + TIMELINE_S / 4)
        shown = None if caveat and verdict != "leak" else account
        freeze = None if invalid else self._freezes.headline()
        clients = [_client(name, attempt, account, cell, caveat) for name in attempt.scenario["clients"]]
        return {
            "verdict": verdict,
            "reason": sentence(reason),
            "headline": headline,
            "freeze": freeze,
            "silent": silent_s > 0,
            "invalid": invalid,
            "figures": [] if invalid else self._figures(attempt, shown, None if silent_s else result),
            "timeline": (max(end_at - TIMELINE_S, attempt.started_at), end_at),
            "slots": [self._slot(sample, silent_s, invalid=invalid) for sample in result.slots] if result else [],
            "clients": clients if invalid else [row | self._freezes.columns(row["name"]) for row in clients],
        }

    def _silent_s(self, attempt: Attempt, now: float) -> float:
        """For how long no poll has been answered, or 0 if that is within their usual pace."""
        self._note_answer()
        polled = attempt.scenario["slots"] == "sample" and (not attempt.server.slots_off or attempt.server.has_metrics)
        silent_s = (self._ended_at or now) - self._answered_at
        return silent_s if polled and silent_s > SILENT_AFTER_S else 0

    def _caveat(self, silent_s: float) -> _Caveat | None:
        if not silent_s and self._stopping:
            return _ENDING
        if not silent_s:
            overdue_s = self._live.overdue_s if self._live else 0
            clause = f"the server has generated nothing for {overdue_s:.0f} s, though clients are waiting"
            headline = f"{sentence(capitalized(clause))} It may be hung."
            return _Caveat("no tokens", headline, clause) if overdue_s else None
        clause = f"polls of the server have had no answer for {silent_s:.0f} s"
        headline = f"The {clause}, so its slots are unobserved. It may be paused, hung or in a long prefill."
        return _Caveat("no answer", headline, clause)

    def _figures(
        self, attempt: Attempt, account: SlotAccount | None, result: PollResult | None
    ) -> list[tuple[str, str, str]]:
        """Each has a label, a value, and its bounds or a remark."""
        slots, queued = result.slots if result else [], result.poll.queued if result else None
        share = leaked = wasted = (MISSING, "")
        if account and account.measurable:
            share = _bounded(Bounded(*(part / account.slot_s for part in account.leaked_s)), percent)
            leaked = _bounded(account.leaked_s, seconds)
            tokens = zip(*(client.tokens_for_nobody for client in account.clients.values()), strict=True)
            wasted = _bounded(Bounded(*map(sum, tokens)), count)
        busy = f"{sum(slot.busy for slot in slots)} of {len(slots)}" if slots else MISSING
        last = "at the last poll under load" if self._stopping and result else None
        return [
            ("Leaked share of slot time", *share),
            ("Leaked slot time", *leaked),
            ("Tokens for nobody", *wasted),
            ("Slots busy", busy, last or f"{plural(self._in_flight, 'request')} of ours in flight"),
            ("Queue", count(queued), (last or "requests waiting") if attempt.server.has_metrics else "needs --metrics"),
        ]

    def _slot(self, sample: SlotSample, silent_s: float, *, invalid: bool) -> dict[str, Any]:
        spans = list(blocked_spans(self._spans.get(sample.slot, []), self._freezes.latest))
        now = spans[-1] if spans and sample.busy and spans[-1].seed in (None, sample.seed) else None
        known = now if now and now.state != "idle" else None  # the ledger accounts for nothing during the warm-up
        if silent_s:
            known = Span(sample.slot, self._answered_at, self._answered_at + silent_s, "unobserved")
            spans = [*spans, known]
        # During prefill, the count is still that of the slot's last request.
        tokens = "prefill" if known and known.prefill else count(sample.decoded if known else None)
        return {
            "slot": sample.slot,
            "state": known.state if known else "busy" if sample.busy else "idle",
            "leaked": bool(known and known.leaked and known.proven),
            "client": known and known.client,
            "tokens": MISSING if silent_s or invalid else tokens,
            "spans": [
                (span.start_at, span.end_at, span.state, span.leaked and span.proven, span.client) for span in spans
            ],
        }


def _bounded(value: Bounded, show: Format) -> tuple[str, str]:
    return show(value.estimate), between((value.low, value.high), show) if value.high else ""


def _headline(account: SlotAccount) -> str | None:
    """Several clients' reasons do not fit one line, and each stands in the Slots tab."""
    if not account.measurable:
        return None
    names = [name for name, client in account.clients.items() if client.verdict == account.verdict]
    if account.verdict == "leak":
        return f"{percent(account.leaked_s.estimate / account.slot_s)} of slot time leaked. {explain(account.reason)}."
    if account.verdict == "clean":
        return sentence(capitalized(explain(account.reason)))
    if account.verdict == "unknown" and len(names) > 1:
        return f"No leak is proven, and there is not enough evidence to clear {listing(names)}."
    return None


def _client(
    name: str, attempt: Attempt, account: SlotAccount | None, cell: CellSummary | None, caveat: _Caveat | None
) -> dict[str, Any]:
    row = {"name": name, "kind": attempt.scenario["clients"][name]["kind"], "verdict": "unknown"}
    client = account.clients[name] if account and account.measurable else None
    if caveat and not (caveat.keeps_leaks and client and client.verdict == "leak"):
        return row | {"reason": caveat.clause}
    if account is None or client is None:
        return row
    judged = cell.clients[name] if cell else client
    return row | {
        "verdict": judged.verdict,
        "reason": explain(judged.reason),
        "held": percent(sum(client.state_s.values()) / account.slot_s),
        "leaked": seconds(client.leaked_s.estimate),
        "hang_ups": count(client.hang_ups),
        "wasted": count(client.tokens_for_nobody.estimate),
    }
