"""What the Slots tab shows of one run. It reads the controller's own ledger, and never asks the server anything."""

from typing import TYPE_CHECKING, Any

from slothound.analysis.slot_time import Account, Bounded, Span
from slothound.analysis.wording import MISSING, Format, between, count, listing, percent, plural, seconds, sentence
from slothound.results.records import Attempt, SlotSample
from slothound.server.monitor import Look
from slothound.sweep.observer import Observer

if TYPE_CHECKING:
    from slothound.analysis.ledger import Settlement
    from slothound.analysis.summary import AttemptAnalysis
    from slothound.sweep.live import Live

TIMELINE_S = 60


class Board(Observer):
    wants_ledger = True

    def __init__(self) -> None:
        self._attempt: Attempt | None = None
        self._settlement: Settlement | None = None
        self._look: Look | None = None  # the poll that the settlement ends with
        self._spans: dict[int, list[Span]] = {}
        self._in_flight = 0
        self._ended = False

    def attempt_started(self, attempt: Attempt) -> None:
        self._attempt = attempt

    def tick(self, live: "Live") -> None:
        self._in_flight = live.in_flight
        if live.settlement is None:
            self._look = live.look
        elif live.settlement is not self._settlement:
            self._settlement, self._look = live.settlement, live.look
            self._extend(live.settlement.spans)

    def attempt_ended(self, analysis: "AttemptAnalysis") -> None:
        """With hindsight the figures are the report's. The slots stay as the last poll under load showed them."""
        self._settlement, self._ended = analysis.settlement, True

    def _extend(self, spans: list[Span]) -> None:
        """A running request is booked anew after each poll, so the new spans replace what they overlap."""
        fresh: dict[int, list[Span]] = {}
        for span in sorted(spans, key=lambda span: span.start_at):
            fresh.setdefault(span.slot, []).append(span)
        for slot, new in fresh.items():
            kept = [span for span in self._spans.get(slot, []) if span.start_at < new[0].start_at]
            self._spans[slot] = [span for span in kept + new if span.end_at > new[-1].end_at - TIMELINE_S]

    def view(self) -> dict[str, Any] | None:
        if (attempt := self._attempt) is None:
            return None
        account = self._settlement.account if self._settlement else None
        look = self._look
        reason = attempt.server.slots_off or (account.reason if account else "the first poll of /slots is on its way")
        end_at = max(look.poll.answered_at if look else 0, attempt.started_at + TIMELINE_S / 4)
        return {
            "verdict": account.verdict if account else "unknown",
            "reason": sentence(reason),
            "headline": _headline(account) or sentence(reason),
            "figures": self._figures(attempt, account),
            "timeline": (max(end_at - TIMELINE_S, attempt.started_at), end_at),
            "slots": [self._slot(sample) for sample in look.slots] if look else [],
            "clients": [_client(name, attempt, account) for name in attempt.scenario["clients"]],
        }

    def _figures(self, attempt: Attempt, account: Account | None) -> list[tuple[str, str, str]]:
        """Each has a label, a value, and its bounds or a remark."""
        look = self._look
        slots, queued = look.slots if look else [], look.poll.queued if look else None
        share = leaked = wasted = (MISSING, "")
        if account and account.measurable:
            share = _bounded(Bounded(*(part / account.slot_s for part in account.leaked_s)), percent)
            leaked = _bounded(account.leaked_s, seconds)
            tokens = zip(*(client.tokens_for_nobody for client in account.clients.values()), strict=True)
            wasted = _bounded(Bounded(*map(sum, tokens)), count)
        busy = f"{sum(slot.busy for slot in slots)} of {len(slots)}" if slots else MISSING
        last = "at the last poll under load" if self._ended else None
        return [
            ("Leaked share of slot time", *share),
            ("Leaked slot time", *leaked),
            ("Tokens for nobody", *wasted),
            ("Slots busy", busy, last or f"{plural(self._in_flight, 'request')} of ours in flight"),
            ("Queue", count(queued), (last or "requests waiting") if attempt.server.has_metrics else "needs --metrics"),
        ]

    def _slot(self, sample: SlotSample) -> dict[str, Any]:
        spans = self._spans.get(sample.slot, [])
        now = spans[-1] if spans and sample.busy and spans[-1].seed in (None, sample.seed) else None
        known = now if now and now.state != "idle" else None  # the ledger books nothing during the warm-up
        return {
            "slot": sample.slot,
            "state": known.state if known else "busy" if sample.busy else "idle",
            "leaked": bool(known and known.leaked),
            "client": known and known.client,
            # During prefill, the count is still that of the slot's last request.
            "tokens": "prefill" if known and known.prefill else count(sample.decoded if known else None),
            "spans": [(span.start_at, span.end_at, span.state, span.leaked, span.client) for span in spans],
        }


def _bounded(value: Bounded, show: Format) -> tuple[str, str]:
    return show(value.estimate), between((value.low, value.high), show) if value.high else ""


def _headline(account: Account | None) -> str | None:
    """Several clients' reasons do not fit one line, and each stands in the Slots tab."""
    if account is None or not account.measurable:
        return None
    names = [name for name, client in account.clients.items() if client.verdict == account.verdict]
    if account.verdict == "leak":
        return f"{percent(account.leaked_s.estimate / account.slot_s)} of slot time leaked. {account.reason}."
    if account.verdict == "clean":
        return sentence(account.reason.capitalize())
    if account.verdict == "unknown" and len(names) > 1:
        return f"No leak is proven, and there is not enough evidence to clear {listing(names)}."
    return None


def _client(name: str, attempt: Attempt, account: Account | None) -> dict[str, Any]:
    row = {"name": name, "kind": attempt.scenario["clients"][name]["kind"], "verdict": "unknown"}
    if account is None or not account.measurable:
        return row
    client = account.clients[name]
    return row | {
        "verdict": client.verdict,
        "reason": client.reason,
        "held": percent(sum(client.state_s.values()) / account.slot_s),
        "leaked": seconds(client.leaked_s.estimate),
        "hang_ups": count(client.hang_ups),
        "wasted": count(client.tokens_for_nobody.estimate),
    }
