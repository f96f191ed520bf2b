"""The slot ledger: joins polls of /slots to requests by seed, and accounts for every second of every slot.

It is one incremental fold. Give it each request that was sent before a poll, finished or in flight, and then the
poll. The live display folds records as they come; a report folds the run folder, with hindsight.
"""

import math
from bisect import bisect_right
from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import accumulate, groupby
from typing import TYPE_CHECKING

from slothound.ledger import verdicts
from slothound.ledger.between_polls import MISSED_AFTER_S
from slothound.ledger.inputs import RequestTimes, SlotPoll, request_times_in, slot_polls_in
from slothound.ledger.slot_time import STATES, Bounded, HangUp, SlotAccount, Span
from slothound.ledger.slot_totals import SlotTotals
from slothound.ledger.slot_tracker import SlotTracker
from slothound.records.types import Attempt

if TYPE_CHECKING:
    from slothound.records.reader import AttemptRecords

BEHIND_S = 0.7  # in a live fold, a poll waits this long for the workers' news of the requests in it


class Ledger:
    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self.totals = SlotTotals(attempt.scenario["grace"], attempt.window_start_at, attempt.window_end_at or math.inf)
        # Each model of a router is a server of its own, with its own slots, queue and speed.
        model_slots = attempt.server.model_slots or {"": attempt.server.slots or 0}
        self._models = [SlotTracker(attempt, self.totals) for _ in model_slots]
        self._first_slots = [0, *accumulate(model_slots.values())]
        by_name = dict(zip(model_slots, self._models, strict=True))
        default = by_name.get(attempt.server.model or "", self._models[0])
        asks_for = attempt.server.client_models
        self._model_of = {name: by_name.get(asks_for.get(name, ""), default) for name in attempt.scenario["clients"]}
        self._fixed_seed: set[str] = set()
        self._loose_length: set[str] = set()

    def add_request(self, request: RequestTimes) -> None:
        """A later record of the same request replaces an earlier one."""
        if not request.attributable:
            self._fixed_seed.add(request.client)
            return
        if not request.fixed_length:
            self._loose_length.add(request.client)
        self._model_of[request.client].add_request(request)

    def add_poll(self, now: SlotPoll) -> None:
        if len(self._models) == 1:
            self._models[0].add_poll(now)
            return
        for index, slots in groupby(now.slots, lambda seen: bisect_right(self._first_slots[1:-1], seen.slot)):
            self._models[index].add_poll(replace(now, slots=list(slots)))

    def take(self) -> tuple[list[Span], list[HangUp]]:
        """Hands over what has been settled since the last call, so that a long cell's memory stays flat."""
        taken = self.totals.spans, self.totals.hang_ups
        self.totals.spans, self.totals.hang_ups = [], []
        return taken

    def snapshot(self, until_at: float | None = None) -> "LedgerSnapshot":
        """The books as if they closed now: running tenancies end at the last poll, and the rest is unobserved.

        With `until_at`, no more polls will come, so a request that could still have leaked stands against `clean`.
        """
        totals, slots = deepcopy(replace(self.totals, spans=[], hang_ups=[])), 0
        for model, first, end in zip(self._models, self._first_slots, self._first_slots[1:], strict=False):
            last = model.last
            for occupant in model.occupants.values():
                model.book(totals, occupant)
            for slot in [seen.slot for seen in last.slots] if last else range(first, end):
                totals.add_span(Span(slot, last.at if last else 0, until_at or 0, "unobserved"))
                slots += 1
            waiting = model.waiting()
            for request in waiting:
                totals.add_unfinished(request)
            if until_at is not None:
                ended_early = last is None or last.at < until_at - MISSED_AFTER_S + 1
                for request in (*waiting, *(each.request for each in model.occupants.values() if each.request)):
                    totals.client(request.client).unwatched += request.hung_up or (request.paced and ended_early)
        hang_ups = {hang_up.seed: hang_up for hang_up in self.totals.hang_ups + totals.hang_ups}
        return LedgerSnapshot(self._account(totals, slots), self.totals.spans + totals.spans, list(hang_ups.values()))

    def _account(self, totals: SlotTotals, slots: int) -> SlotAccount:
        clients = {name: totals.client(name) for name in self._attempt.scenario["clients"]}
        echoed, polled = any(each.seen for each in clients.values()), any(model.last for model in self._models)
        blind = self._attempt.server.slots_off or (None if echoed else verdicts.NO_ECHO if polled else verdicts.NO_POLL)
        slot_s, leaked_s = sum(totals.state_s.values()), totals.leaked_s()
        # A client that is seen here and also served elsewhere shows that its model has another server.
        split = {self._model_of[name] for name, account in clients.items() if account.seen and account.elsewhere}
        for name, account in clients.items():
            model = self._model_of[name]
            if name in self._fixed_seed and not self._attempt.server.slots_off:
                account.reason = (
                    verdicts.SEED_REFUSED if "seed" in self._attempt.server.left_out else verdicts.FIXED_SEED
                )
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


def fold(attempt: Attempt, requests: Iterable[RequestTimes], polls: Iterable[SlotPoll]) -> LedgerSnapshot:
    """Both must be in time order: the visits by `sent_at`."""
    ledger, requests = Ledger(attempt), iter(requests)
    waiting = next(requests, None)
    for poll in polls:
        while waiting and waiting.sent_at - waiting.clock_error_s <= poll.at:
            ledger.add_request(waiting)
            waiting = next(requests, None)
        ledger.add_poll(poll)
    while waiting and not attempt.server.slots_off:  # sent after the last poll
        ledger.add_request(waiting)
        waiting = next(requests, None)
    return ledger.snapshot(attempt.window_end_at)


def snapshot_of(records: "AttemptRecords") -> LedgerSnapshot:
    queued = dict(records.polls.select("sent_at", "queued").iter_rows())
    return fold(records.attempt, request_times_in(records.requests), slot_polls_in(records.slots, queued))
