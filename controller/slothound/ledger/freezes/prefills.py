"""When one model was reading whose prompt, and for how much of that time.

A first token ends a prefill, and so does a buffered answer less the server's time for decoding it. The server's
timings give the start. Without them, it began once the streams had stopped flowing and the long prompts ahead of it
had been read. A request with neither end nor timings gets the standstill that began when its turn came, if no other
prefill explains that.

A short prompt that shares a batch with a long one waits just as long, and the server times it so. Therefore prefills
that overlap share their time by their uncached tokens, and none gets far more than its tokens can take.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from slothound.ledger.freezes.standstills import HELD, WATCHED, Standstills
from slothound.ledger.freezes.stretches import Flags, Stretches, Times
from slothound.ledger.pinned_slots import SLOWEST_PREFILL

BRIEF_S = 0.25  # whose time this was is not worth a doubt
_SMALL_PROMPT = 256  # tokens: too few for the cache to hide much
_UNKNOWN_PROMPT = 1000
_OVERHEAD_TOKENS = 8
_SLOWER = 4  # than is usual, and still the prompt's own time
_CONTEXT_TOKENS = 500  # each so many of them may add the usual time of a token again
_ROUNDS = 6
_APART_S = 0.02

c = pl.col
_TAKEN_UP = c("sent_at").is_not_null() & ~c("outcome").is_in(["rejected", "connect_error"])
_TAKEN_UP &= ~c("status").is_between(400, 499).fill_null(False)
_PROMPT = pl.coalesce("prompt_tokens", "asked_prompt_tokens")
_PROMPT = _PROMPT.fill_null(_PROMPT.mean().over("client")).fill_null(_UNKNOWN_PROMPT)
_UNCACHED = (_PROMPT - c("cached_tokens").fill_null(0)).clip(0)
_READ_LATE = HELD.fill_null(False) | c("paused_frames").eq_missing(0) | c("first_token_at").is_null()
_BY_TIMINGS = pl.when((c("outcome") == "completed") & ~c("paced")).then(c("closed_at") - c("server_decode_s"))
_COLUMNS = {
    "sent_at": c("sent_at"),
    "end_at": pl.when(_READ_LATE).then(_BY_TIMINGS).otherwise("first_token_at").clip(c("sent_at")),
    "until_at": pl.coalesce("first_token_at", "closed_at").fill_null(np.inf),
    "closed_at": c("closed_at").fill_null(np.inf),
    "timed_s": c("server_prefill_s"),
    "prompt_tokens": _PROMPT,
    "most_tokens": _UNCACHED + _OVERHEAD_TOKENS,
    "tokens": (_PROMPT - pl.coalesce("cached_tokens", "reusable_tokens", 0)).clip(0) + _OVERHEAD_TOKENS,
}
_FACTS = {
    "watched": WATCHED,
    "uncached_tokens": _UNCACHED,
    "counted": c("cached_tokens").is_not_null() | (_PROMPT <= _SMALL_PROMPT),
}


@dataclass(frozen=True)
class Prefills:
    """Each array has an entry for each row of `requests`. A prefill that could not be placed has no length."""

    requests: pl.DataFrame  # client, seed, phase, outcome, sent_at, prompt_tokens, ...
    starts: Times
    ends: Times
    weights: Times  # prefills that overlap share the time in this proportion
    edges: Times
    per_weight_s: Times  # up to each of `edges`: the seconds that went to one unit of weight
    split_known: Flags  # its wait for a first token can be split

    @property
    def own_s(self) -> Times:
        """Each one's share of the time from its start to its end."""
        return self.weights * (self._per_weight_s(self.ends) - self._per_weight_s(self.starts))

    def seconds_in(self, whose: Flags, from_at: Times, until_at: Times) -> Times:
        """How much of each stretch went to those prefills."""
        starts, ends = self._per_weight_s(self.starts[whose]), self._per_weight_s(self.ends[whose])
        edges, places = np.unique(np.append(starts, ends), return_inverse=True)
        so_far_s = np.append(0, np.cumsum(_load(places, self.weights[whose], edges.size) * np.diff(edges)))
        since, until = (np.interp(self._per_weight_s(at), edges, so_far_s) for at in (from_at, until_at))
        seconds: Times = until - since
        return seconds

    def _per_weight_s(self, at: Times) -> Times:
        return np.interp(at, self.edges, self.per_weight_s)


def find_prefills(requests: pl.DataFrame, standstills: Standstills, stall_s: float) -> Prefills | None:
    """None if no request reached the model."""
    columns = {name: column.cast(pl.Float64) for name, column in _COLUMNS.items()}
    taken_up = requests.lazy().filter(_TAKEN_UP).select("client", "seed", "phase", "outcome", **columns, **_FACTS)
    if (rows := taken_up.sort("sent_at").collect()).is_empty():
        return None
    sent, ends, until, closed, timed_s, prompt_tokens, most_tokens, tokens = (rows[name].to_numpy() for name in columns)
    dated = ~np.isnan(ends)
    timed, ends, slack_s = dated & ~np.isnan(timed_s), np.where(dated, ends, sent), standstills.slack_s
    starts = np.where(timed, ends - timed_s, standstills.flowing.last_end(ends - slack_s)).clip(sent, ends)

    took_s = np.where(timed, ends - starts, np.maximum(ends - starts, np.minimum(ends - sent, BRIEF_S)))
    token_s = _usual_token_s(took_s / most_tokens, dated, rows["counted"].to_numpy())
    usual_s, most_s = token_s * tokens, _SLOWER * token_s * most_tokens * (1 + prompt_tokens / _CONTEXT_TOKENS)
    long = usual_s > stall_s / 2
    ahead_until = np.append(-np.inf, np.maximum.accumulate(np.where(long & dated, ends, -np.inf))[:-1])
    starts = np.where(~timed & (ahead_until < ends - slack_s), np.maximum(starts, ahead_until), starts)
    # No standstill showed it: the server reads prompts beside its streams, or it held the first tokens back.
    unseen = dated & ~timed & (ends - starts < usual_s / _SLOWER) & (starts - sent > BRIEF_S) & (usual_s > BRIEF_S)
    starts = np.where(timed, starts, np.minimum(starts, np.maximum(sent, ends - np.minimum(usual_s, BRIEF_S))))

    gaps = standstills.gaps
    gaps_apart = Stretches.of(gaps["start_at"].to_numpy() + _APART_S, gaps["end_at"].to_numpy())
    explained = Stretches.of(starts[long], ends[long])
    handovers = np.sort(np.concatenate([closed, explained.ends, [np.inf]]))
    unplaced = (~dated | unseen) & (most_s > stall_s)
    candidates = [_Unplaced(i, sent[i], until[i], usual_s[i], most_s[i]) for i in np.flatnonzero(unplaced).tolist()]
    for each in _place(candidates, gaps_apart - explained, handovers, slack_s):
        starts[each.row], ends[each.row] = each.start_at, each.end_at

    group, length_s = _overlapping(starts, ends)
    too_long = length_s > _group_sums(group, most_s * (ends > starts)) + BRIEF_S
    starts = np.where(too_long, np.maximum(starts, ends - usual_s), starts)
    missed_cache = length_s > 2 * _group_sums(group, usual_s * (ends > starts))

    # With no stream under way, nothing shows what the server did for a request that shows nothing itself.
    hidden = ~dated & (most_s > stall_s)
    prefill_hidden, any_hidden = (
        (Stretches.of(sent[who], closed[who].clip(max=ends.max())) - standstills.watched).seconds_in(sent, ends)
        for who in (hidden, ~rows["watched"].to_numpy())
    )
    hidden_s = np.where(timed, np.minimum(prefill_hidden, starts - sent), any_hidden)
    known = dated & ~unseen & ~too_long & (hidden_s <= BRIEF_S)
    return Prefills(rows, starts, ends, *_shares(starts, ends, np.where(missed_cache, most_tokens, tokens)), known)


def _usual_token_s(token_s: Times, dated: Flags, counted: Flags) -> float:
    """A low quantile, since waiting only ever adds to a prefill's time."""
    sample = token_s[dated & counted if (dated & counted).any() else dated]
    return float(np.quantile(sample, 0.25, method="lower")) if sample.size else 1 / SLOWEST_PREFILL


@dataclass
class _Unplaced:
    row: int
    sent_at: float
    until_at: float  # its first token, or its close. After a hang-up, a prefill that has begun may go on.
    usual_s: float
    most_s: float
    start_at: float = 0
    end_at: float = 0


def _place(candidates: list[_Unplaced], gaps: Stretches, handovers: Times, slack_s: float) -> list[_Unplaced]:
    """Gives each gap to the request that had the one before, or was just sent, or has waited longest for a slot."""
    coming, waiting = candidates[::-1], list[_Unplaced]()
    last, began_at, ended_at, batch_s = None, -np.inf, -np.inf, 0.0  # of the run of gaps that is under way
    for start_at, end_at in gaps.between(-np.inf, np.inf) if candidates else ():
        if end_at - start_at < _APART_S * 2:
            continue
        if start_at > ended_at + slack_s:
            last, began_at = None, start_at
        ended_at = end_at
        while coming and coming[-1].sent_at <= start_at + slack_s:
            waiting.append(coming.pop())
        waiting = [each for each in waiting if each.until_at > began_at and each.end_at - each.start_at < slack_s]
        able = [each for each in waiting if each is not last and each.most_s >= end_at - start_at]
        alike, batch_s = end_at - start_at > batch_s / 3, end_at - start_at  # as the batches of one prompt are
        if last and alike and end_at - last.start_at <= (2 * last.usual_s if able else last.most_s):
            last.end_at = end_at
            continue
        just_sent = [each for each in able if each.sent_at >= began_at - 2 * slack_s]
        slot_freed = handovers[np.searchsorted(handovers, start_at - slack_s)] <= start_at + slack_s
        if last := next(iter(just_sent or able * bool(last or slot_freed)), None):
            last.start_at, last.end_at = max(start_at, last.sent_at), max(end_at, last.sent_at)
    return [each for each in candidates if each.end_at]


def _overlapping(starts: Times, ends: Times) -> tuple[np.ndarray, Times]:
    """Numbers the groups of prefills that overlap, and gives the length of each one's group."""
    groups = Stretches.of(starts, ends - _APART_S)
    # One that is too short to overlap anything is a group of its own.
    alone = ends - starts <= _APART_S
    group = np.where(alone, groups.starts.size + np.arange(starts.size), groups.index_at(starts))
    return group, np.append(groups.ends - groups.starts + _APART_S, ends - starts)[group]


def _group_sums(group: np.ndarray, values: Times) -> Times:
    sums: Times = np.bincount(group, values)[group]
    return sums


def _load(places: np.ndarray, weights: Times, edges: int) -> Times:
    """The weight under way from each edge to the next. `places` has the edge of each start, then that of each end."""
    return np.cumsum(np.bincount(places, np.append(weights, -weights), edges), dtype=float)[:-1]


def _shares(starts: Times, ends: Times, tokens: Times) -> tuple[Times, Times, Times]:
    """Fits the weights so that each prefill's share of its group's time is, as nearly as can be, that of its tokens."""
    group, length_s = _overlapping(starts, ends)
    weights = tokens / _group_sums(group, tokens)
    due_s = weights * length_s
    edges, places = np.unique(np.append(starts, ends), return_inverse=True)
    busy = _load(places, np.ones(starts.size), edges.size) > 0.5
    for left in reversed(range(_ROUNDS)):
        load = np.where(busy, _load(places, weights, edges.size), np.inf)
        per_weight_s = np.append(0, np.cumsum(np.diff(edges) / load))
        since, until = np.split(per_weight_s[places], 2)
        if left:
            weights = weights * ((due_s + 1e-6) / (weights * (until - since) + 1e-6)).clip(1 / 3, 3)
    return weights, edges, per_weight_s
