"""Ties the requests in the slots to the connections that sent them.

No id joins the two, so `pair` only finds the likeliest, for names and estimates. A proof does not rest on that. It
counts the requests that are left over when every connection that could have sent one is given one.
"""

import math
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from slothound.ledger.watched.connections import ConnectionTable, SocketRequest
from slothound.ledger.watched.model import WatchCode
from slothound.ledger.watched.stays import ServerObservation, Stay

_TO_SLOT_S = 1.0  # from a request until it has a free slot
_SAME_MOMENT_S = 0.05
_NEAR_TASKS = 8  # those of one request are numbered in a row


def may_own(request: SocketRequest, stay: Stay) -> bool:
    if request.progress == "none" or request.asked.low > stay.asked_by:
        return False
    if request.progress in ("untimed", "waiting"):
        return True
    if stay.stream is False and request.answered_by < stay.seen_at:  # such an answer is sent only at its end
        return False
    return stay.queued or request.sent_at >= stay.asked_after_at - _TO_SLOT_S


def _may_share_request(one: Stay, other: Stay) -> bool:
    """One request takes several slots if it has several prompts, or asks for several answers."""
    return one.stream == other.stream and (one.polled_at == other.polled_at or one.queued or other.queued)


def pair(
    stays: Sequence[Stay],
    table: ConnectionTable,
    before: ServerObservation | None,
    now: ServerObservation,
    *,
    leaking: bool,
) -> None:
    """Gives each running request its likeliest connection. The queue is taken in order."""
    since_at = before.sent_at if before else now.sent_at - _TO_SLOT_S
    for stay in stays:
        if (owner := stay.owner) and owner.left is None:
            guessed = owner.progress == "untimed" and not (stay.connected or owner.half_closed)
            if guessed or not may_own(owner, stay):
                stay.owner, stay.connected = None, False
    taken = {stay.owner for stay in stays}
    free = [
        each
        for each in table.listed
        if each not in taken and (each.held or each.active(since_at) or each.progress == "status")
    ]
    free.sort(key=lambda each: each.asked.estimate)
    _move_queue(free, sum(stay.polled_at == now.sent_at for stay in stays), now)
    # Streams go last, since they can also take a connection that is being answered.
    for stay in sorted(stays, key=lambda stay: (bool(stay.stream), stay.start.estimate, stay.task or 0)):
        if stay.owner and (stay.owner.left is None or (stay.owner.held and now.may_queue)):
            continue
        all_fit_queue = leaking and _unanswered(free) <= (now.queued or 0)
        fitting = [each for each in free if may_own(each, stay) and _fits(each, stay, now, all_fit_queue)]
        if best := min(fitting, key=lambda each: _misfit(each, stay), default=None):
            free.remove(best)
            stay.owner, stay.connected, stay.presumed = best, False, True
    for stay in stays:
        stay.connected |= _is_surely_own(stay, now, queue_is_shown=_unanswered(free) >= (now.queued or 0))


def name_unpolled(stays: Sequence[Stay], table: ConnectionTable) -> None:
    """Names the clients of requests that no poll showed: by their start or, after a queue, by their order."""
    taken = {stay.owner for stay in stays}
    requests = [each for each in (*table.listed, *table.ended) if each not in taken and each.progress != "status"]
    unpolled = sorted((stay for stay in stays if stay.end and stay.read_at == math.inf), key=lambda stay: stay.start)
    for stay in unpolled:
        from_at, until_at = stay.start.low - _SAME_MOMENT_S, min(stay.start.high, stay.polled_at)
        names = {each.client for each in requests if each.asked.high >= from_at and each.asked.low <= until_at}
        stay.client = names.pop() if len(names) == 1 and not stay.queued else None
    were_queued = [
        each for each in requests if each.ahead is not None and (each.progress == "answered" or not each.listed)
    ]
    if len(were_queued) == len(unpolled) and all(stay.queued for stay in unpolled):
        for stay, request in zip(unpolled, sorted(were_queued, key=lambda each: each.asked.estimate), strict=True):
            stay.client = request.client


def _unanswered(requests: Sequence[SocketRequest]) -> int:
    return sum(each.progress not in ("answered", "status") for each in requests)


def _move_queue(free: Sequence[SocketRequest], launched: int, now: ServerObservation) -> None:
    """A request whose connection was reset keeps its place in the queue, and only the gauge shows it."""
    for place, request in enumerate(free):
        if request.ahead is None:
            request.ahead = (now.queued or 0) - _unanswered(free[place:])
        else:
            request.ahead -= launched


def _is_surely_own(stay: Stay, now: ServerObservation, *, queue_is_shown: bool) -> bool:
    if (owner := stay.owner) is None or owner.progress == "answered":
        return owner is not None
    fresh = owner.asked.high >= stay.asked_after_at > -math.inf
    if owner.progress == "untimed":
        return fresh and not (stay.queued or now.queued)
    return not now.may_queue or (fresh if now.queued is None else queue_is_shown)


def _fits(request: SocketRequest, stay: Stay, now: ServerObservation, all_fit_queue: bool) -> bool:
    if request.progress == "status" and not request.held:  # some servers send a stream's headers at once
        return bool(stay.stream and stay.tokens_per_s is None and request.left is None and not request.over)
    if request.progress == "answered" and not request.held:
        return stay.stream is not False
    on_time = stay.queued or request.asked.high >= stay.asked_after_at - _TO_SLOT_S
    if request.held:
        return on_time and not (stay.owner and stay.owner.listed)
    if stay.left_at or stay.owner:  # one whose connection has gone takes over no other that may be in the queue
        sure = request.progress != "untimed" or not (stay.owner and stay.owner.held)
        return sure and not now.may_queue and (on_time or request.progress == "waiting")
    return not (all_fit_queue and (request.ahead or 0) >= 0)


def _misfit(request: SocketRequest, stay: Stay) -> tuple[bool, int]:
    early = not stay.queued and request.asked.high < stay.asked_after_at - _TO_SLOT_S
    if request.progress == "untimed":
        return early, not (request.held or request.half_closed)
    order = (
        ("answered", "unclear", "waiting", "status") if stay.stream else ("waiting", "unclear", "answered", "status")
    )
    return early, order.index(request.progress)


def settle(stays: Sequence[Stay], now: ServerObservation, *, leaking: bool) -> None:
    """Says of each running request whether it has a client, and if that is not known, why."""
    for stay in stays:
        owner = stay.owner
        stay.read_at = min(stay.read_at, now.read_at) if now.read_at else math.inf
        stay.connected &= bool(now.read_at and owner and owner.left is None and not owner.half_closed)
        stay.presumed &= owner is None or _may_be_idle_or_queued(owner, now)
        stay.client = owner.client if owner else None
        stay.doubt = None if stay.connected else _doubt(stay, stays, now)
        stay.doubted_at = min(stay.doubted_at, now.at) if stay.doubt else math.inf
        stay.doubted_s = max(0, now.sent_at - stay.doubted_at)
        placed = now.running is not None and owner is not None and owner.progress != "untimed"
        likely = stay.doubt == "too_brief" or (stay.doubt == "maybe_queued" and placed)
        if not (likely or (leaking and stay.doubt in ("maybe_queued", "half_closed"))):
            stay.left_at = None
        elif stay.left_at is None:
            stay.left_at = owner.left.estimate if owner and owner.left else (stay.start.estimate + now.at) / 2


def _may_be_idle_or_queued(request: SocketRequest, now: ServerObservation) -> bool:
    return request.progress == "untimed" or (request.progress != "answered" and now.queued is None and now.may_queue)


def _doubt(stay: Stay, stays: Sequence[Stay], now: ServerObservation) -> WatchCode:
    """`too_brief` and `maybe_queued` are for one whose client has most likely gone."""
    owner = stay.owner
    if now.read_at is None:
        return "no_sockets"
    if owner and owner.held:
        return "too_brief" if owner.running_since else "maybe_queued"
    if owner and owner.left is None:
        return "half_closed" if owner.half_closed else "hidden"
    if not now.direct:
        return "forwarded"
    return "unmatched" if stay.slot is None or (may_be_shared(stay, stays) and not stay.proof) else "too_brief"


def may_be_shared(stay: Stay, stays: Sequence[Stay]) -> bool:
    """Whether it may be one more slot of a request whose client is there."""
    return any(
        each.owner and each.owner.left is None and _may_share_request(each, stay) and may_own(each.owner, stay)
        for each in stays
        if abs((each.task or 0) - (stay.task or 0)) < max(_NEAR_TASKS, len(stays))
    )


def without_connection(stays: Sequence[Stay], table: ConnectionTable, at: float) -> list[Stay]:
    """As many of the running requests as are proven to have had no client at that time."""
    requests = [each for each in (*table.listed, *table.ended) if each.left is None or each.left.high > at]
    options = {stay: {each for each in requests if may_own(each, stay)} for stay in stays if stay.read_at <= at}
    groups: list[list[Stay]] = []  # one connection may have sent all of a group
    for stay in filter(options.get, options):
        joined = [group for group in groups if any(_may_share_request(stay, other) for other in group)]
        groups = [*(group for group in groups if group not in joined), [stay, *chain(*joined)]]
    groups.sort(key=lambda group: all(stay.left_at for stay in group))  # so that the likeliest are left over
    senders = [set().union(*(options[stay] for stay in group)) for group in groups]
    given: dict[SocketRequest, int] = {}

    def give(group: int, tried: set[SocketRequest]) -> bool:
        for request in sorted(senders[group], key=given.__contains__):
            if request not in tried:
                tried.add(request)
                if request not in given or give(given[request], tried):
                    given[request] = group
                    return True
        return False

    left_over = [stay for number, group in enumerate(groups) if not give(number, set()) for stay in group]
    return [stay for stay in options if not options[stay]] + left_over


class QueuePlace(NamedTuple):
    ahead: int  # the most connections that can be before it
    behind: int  # later requests that are known to have had no answer
    maybe_behind: int  # with the connections that may be idle


def queue_places(table: ConnectionTable, since_at: float, polled_at: float) -> dict[SocketRequest, QueuePlace]:
    """Of each hang-up that the server holds. A request that may have come after the poll has no place yet."""
    counted = (each for each in table.listed if each.progress == "untimed" or each.asked.high <= polled_at)
    present = [each for each in counted if each.held or each.active(since_at)]
    present.sort(key=lambda each: each.asked_by + _SAME_MOMENT_S if each.held else each.asked.estimate)
    places, behind, maybe_behind = {}, 0, 0
    for ahead, request in reversed(list(enumerate(present))):
        if request.held:
            places[request] = QueuePlace(ahead, behind, maybe_behind)
        behind += request.held or request.progress == "waiting"
        maybe_behind += request.held or request.progress != "answered"
    return places


def with_closed_socket(stays: Sequence[Stay], at: float) -> list[Stay]:
    """Those whose client had closed its socket by that time, and which were out of the queue."""
    return [
        stay
        for stay in stays
        if (owner := stay.owner) and owner.held and owner.left and owner.running_since
        if max(owner.left.high, owner.running_since, stay.start.high) <= at
    ]
