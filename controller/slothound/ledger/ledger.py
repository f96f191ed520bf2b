"""The slot ledger: joins polls of /slots to requests by seed, and accounts for every second of every slot.

It is one incremental fold, for live views, InfluxDB and reports alike: `add` records in any order, `advance` to a time
up to which all of them have come, and take a `snapshot`.
"""

import heapq
import math
from bisect import bisect_right
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, field, replace
from itertools import accumulate, groupby, starmap
from operator import attrgetter
from typing import TYPE_CHECKING

from slothound.ledger import verdicts, without_id
from slothound.ledger.between_polls import MISSED_AFTER_S
from slothound.ledger.evidence.accounts import OutsideAccount, from_outside
from slothound.ledger.inputs import RequestTimes, SlotPoll, request_times_in
from slothound.ledger.reasons import VerdictReason
from slothound.ledger.slot_time import STATES, Bounded, HangUp, SlotAccount, Span
from slothound.ledger.slot_totals import SlotTotals
from slothound.ledger.slot_tracker import SlotTracker
from slothound.records.types import Attempt, Poll, Request, SlotSample
from slothound.scenario.model import GRACE_S

if TYPE_CHECKING:
    import polars as pl

    from slothound.records.reader import AttemptRecords

BEHIND_S = 0.7  # in a live fold, a poll waits this long for the workers' news of the requests in it


class Ledger:
    def __init__(self, attempt: Attempt) -> None:
        self.last_poll_at: float | None = None  # the answer to the last one that was folded
        self._attempt = attempt
        self._totals = SlotTotals(
            attempt.scenario.get("grace", GRACE_S), attempt.window_start_at, attempt.window_end_at or math.inf
        )
        # Each model of a router is a server of its own, with its own slots, queue and speed.
        model_slots = attempt.server.model_slots or {"": attempt.server.slots or 0}
        self._models = [SlotTracker(attempt, self._totals) for _ in model_slots]
        self._first_slots = [0, *accumulate(model_slots.values())]
        by_name = dict(zip(model_slots, self._models, strict=True))
        default = by_name.get(attempt.server.model or "", self._models[0])
        asks_for = attempt.server.client_models
        self._model_of = {
            name: by_name.get(asks_for.get(name, ""), default) for name in attempt.scenario.get("clients", ())
        }
        self._fixed_seed: dict[str, set[str]] = {}  # clients with no request ids, and their outcomes
        self._loose_length: set[str] = set()
        self._requests: dict[int, RequestTimes] = {}  # added, and not yet folded
        self._samples: dict[tuple[float, float], list[SlotSample]] = {}  # on a router, a poll's models answer apart
        self._queued: dict[float, int | None] = {}  # by the poll's `sent_at`

    def add(self, record: Request | RequestTimes | Poll | SlotSample) -> None:
        """A later record of the same request replaces an earlier one."""
        if self._attempt.server.slots_off or record.sent_at is None:
            return
        if isinstance(record, SlotSample):
            self._samples.setdefault((record.answered_at, record.sent_at), []).append(record)
        elif isinstance(record, Poll):
            self._queued[record.sent_at] = record.queued
        else:
            self._requests[record.seed] = RequestTimes.of(record) if isinstance(record, Request) else record

    def add_frames(
        self, requests: "pl.DataFrame", polls: "pl.DataFrame", slots: "pl.DataFrame", until_at: float
    ) -> None:
        """Adds rows of a run folder, and advances. It does so as it goes, to keep few of them in memory."""
        for row in polls.select(Poll.__struct_fields__).iter_rows():
            self.add(Poll(*row))
        samples = starmap(SlotSample, slots.select(SlotSample.__struct_fields__).iter_rows())
        poll_at = -math.inf
        streams: list[Iterator[RequestTimes | SlotSample]] = [request_times_in(requests), samples]
        for record in heapq.merge(*streams, key=_known_at):
            if isinstance(record, SlotSample) and record.answered_at != poll_at:
                self.advance(min(poll_at, until_at))
                poll_at = record.answered_at
            self.add(record)
        self.advance(until_at)

    def advance(self, until_at: float) -> None:
        """Folds what happened up to then: each poll, after the requests that were sent before it."""
        for at, sent_at in sorted(key for key in self._samples if key[0] <= until_at):
            self._fold_requests(at)
            samples, self.last_poll_at = self._samples.pop((at, sent_at)), at
            for index, shown in groupby(samples, lambda sample: bisect_right(self._first_slots[1:-1], sample.slot)):
                self._models[index].add_poll(SlotPoll(sent_at, at, list(shown), self._queued.get(sent_at)))
        self._fold_requests(until_at)

    def _fold_requests(self, until_at: float) -> None:
        due = (request for request in self._requests.values() if _known_at(request) <= until_at)
        for request in sorted(due, key=attrgetter("sent_at")):
            del self._requests[request.seed]
            if not request.attributable:
                self._fixed_seed.setdefault(request.client, set()).add(request.outcome)
                continue
            if not request.fixed_length:
                self._loose_length.add(request.client)
            self._model_of[request.client].add_request(request)

    def take(self) -> tuple[list[Span], list[HangUp]]:
        """Hands over what has been settled since the last call, so that a long cell's memory stays flat."""
        taken = self._totals.spans, self._totals.hang_ups
        self._totals.spans, self._totals.hang_ups = [], []
        return taken

    def snapshot(self, until_at: float | None = None) -> "LedgerSnapshot":
        """The accounts as if they closed now: running requests end at the last poll, and the rest is unobserved.

        With `until_at`, no more polls will come, so a request that could still have leaked stands against `clean`.
        """
        totals, slots = deepcopy(replace(self._totals, spans=[], hang_ups=[])), 0
        for model, first, end in zip(self._models, self._first_slots, self._first_slots[1:], strict=False):
            last = model.last
            for occupant in model.occupants.values():
                model.add_to(totals, occupant)
            for slot in [sample.slot for sample in last.slots] if last else range(first, end):
                totals.add_span(Span(slot, last.at if last else 0, until_at or 0, "unobserved"))
                slots += 1
            waiting = model.waiting()
            for request in waiting:
                totals.add_unsettled(request)
            if until_at is not None:
                ended_early = last is None or last.at < until_at - MISSED_AFTER_S + 1
                for request in (*waiting, *(each.request for each in model.occupants.values() if each.request)):
                    totals.client(request.client).unwatched += request.hung_up or (request.paced and ended_early)
        hang_ups = {hang_up.seed: hang_up for hang_up in self._totals.hang_ups + totals.hang_ups}
        return LedgerSnapshot(self._account(totals, slots), self._totals.spans + totals.spans, list(hang_ups.values()))

    def _account(self, totals: SlotTotals, slots: int) -> SlotAccount:
        clients = {name: totals.client(name) for name in self._model_of}
        echoed, polled = any(each.polled for each in clients.values()), any(model.last for model in self._models)
        blind = self._attempt.server.slots_off or (
            None if echoed else VerdictReason("no_echo" if polled else "no_poll")
        )
        slot_s, leaked_s = sum(totals.state_s.values()), totals.leaked_s()
        # A client that is seen here and also served elsewhere shows that its model has another server.
        split = {self._model_of[name] for name, account in clients.items() if account.polled and account.elsewhere}
        for name, account in clients.items():
            model = self._model_of[name]
            if name in self._fixed_seed and not self._attempt.server.slots_off:
                account.verdict, account.reason = without_id.judge(self._attempt, name, self._fixed_seed[name])
            elif blind:
                account.reason = blind
            else:
                visibility = verdicts.Visibility(
                    unobserved_share=totals.state_s.get("unobserved", 0) / slot_s if slot_s else 0,
                    most_leaked_share=(account.leaked_s if leaked_s.low else leaked_s).high / slot_s if slot_s else 0,
                    length_known=model.speed.full_length and name not in self._loose_length,
                    other_server=model in split,
                    anonymous=model.anonymous,
                )
                account.verdict, account.reason, account.in_doubt = verdicts.judge_client(account, visibility)
        verdict, reason = verdicts.judge_cell(clients)
        if blind and (self._attempt.server.slots_off or not self._fixed_seed):
            reason = blind
        if self._fixed_seed:  # some of what looks foreign is ours
            leaked_s = leaked_s._replace(high=min(slot_s, leaked_s.high + totals.state_s.get("foreign", 0)))
        states = {state: totals.state_s.get(state, 0.0) for state in STATES}
        time_to_idle_s = self._time_to_idle() if echoed else None
        return SlotAccount(
            slots, slot_s, not blind and slot_s > 0, states, leaked_s, clients, verdict, reason, time_to_idle_s
        )

    def _time_to_idle(self) -> Bounded | None:
        stopped_at = self._attempt.stopped_at
        if stopped_at is None:
            return None
        for model in self._models:
            running = any(
                occupant.request and occupant.request.outcome != "cut" for occupant in model.occupants.values()
            )
            if running or not model.last or model.last.at < stopped_at:
                return None
        ends = zip(*(model.last_end for model in self._models), strict=True)
        return Bounded(*(max(0.0, max(each) - stopped_at) for each in ends))


@dataclass(frozen=True)
class LedgerSnapshot:
    account: SlotAccount
    spans: list[Span]
    hang_ups: list[HangUp]
    outside: dict[str, OutsideAccount] = field(default_factory=dict)  # by client, where the server shows no slots


def _known_at(record: RequestTimes | SlotSample) -> float:
    return record.answered_at if isinstance(record, SlotSample) else record.sent_at - record.clock_error_s


def snapshot_of(records: "AttemptRecords") -> LedgerSnapshot:
    """Of an attempt that has ended."""
    ledger = Ledger(records.attempt)
    ledger.add_frames(records.requests, records.polls, records.slots, math.inf)
    snapshot = ledger.snapshot(records.attempt.window_end_at)
    account, outside = from_outside(snapshot.account, records)
    return replace(snapshot, account=account, outside=outside)
