"""When one model was reading whose prompt, and for how much of that time.

A first token ends a prefill, and so does a buffered answer less the server's time for decoding it. The server's
timings give the start. Without them, it began once the streams had stopped flowing and the long prompts ahead of it
had been read.

A short prompt that shares a batch with a long one waits just as long, and the server times it so. Therefore prefills
that overlap share their time by their uncached tokens, and none gets far more than its tokens can take.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from slothound.ledger.freezes.standstills import APART_S, HELD, WATCHED, Standstills
from slothound.ledger.freezes.stretches import Flags, Stretches, Times
from slothound.ledger.freezes.unplaced import Unplaced, place
from slothound.ledger.pinned_slots import SLOWEST_PREFILL

BRIEF_S = 0.25  # whose time this was is not worth a doubt
_SMALL_PROMPT = 256  # tokens: too few for the cache to hide much
_UNKNOWN_PROMPT = 1000
_OVERHEAD_TOKENS = 8
_SLOWER = 4  # than is usual, and still the prompt's own time
_CONTEXT_TOKENS = 500  # each so many of them may add the usual time of a token again
_ROUNDS = 6

c = pl.col
_TAKEN_UP = c("sent_at").is_not_null() & ~c("outcome").is_in(["rejected", "connect_error"])
_TAKEN_UP &= ~c("status").is_between(400, 499).fill_null(False)
_PROMPT = pl.coalesce("prompt_tokens", "asked_prompt_tokens")
_PROMPT = _PROMPT.fill_null(_PROMPT.mean().over("client")).fill_null(_UNKNOWN_PROMPT)
_UNCACHED = (_PROMPT - c("cached_tokens").fill_null(0)).clip(0)
_READ_LATE = HELD.fill_null(False) | c("paused_frames").eq_missing(0) | c("first_token_at").is_null()
_BY_TIMINGS = pl.when((c("outcome") == "completed") & ~c("paced")).then(c("closed_at") - c("server_decode_s"))
_NUMBERS = {
    "sent_at": c("sent_at"),
    "end_at": pl.when(_READ_LATE).then(_BY_TIMINGS).otherwise("first_token_at").clip(c("sent_at")),
    "until_at": pl.coalesce("first_token_at", "closed_at").fill_null(np.inf),
    "closed_at": c("closed_at").fill_null(np.inf),
    "timed_s": c("server_prefill_s"),
    "prompt_tokens": _PROMPT,
    "uncached_tokens": _UNCACHED,
    "most_tokens": _UNCACHED + _OVERHEAD_TOKENS,
    "likely_tokens": (_PROMPT - pl.coalesce("cached_tokens", "reusable_tokens", 0)).clip(0) + _OVERHEAD_TOKENS,
}
_FLAGS = {
    "watched": WATCHED,
    "sized": c("cached_tokens").is_not_null() | (_PROMPT <= _SMALL_PROMPT),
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
    numbers = {name: column.cast(pl.Float64) for name, column in _NUMBERS.items()}
    taken_up = requests.lazy().filter(_TAKEN_UP).select("client", "seed", "phase", "outcome", **numbers, **_FLAGS)
    if (rows := taken_up.sort("sent_at").collect()).is_empty():
        return None
    windows = _Windows(rows, standstills, stall_s)
    windows.start_after_those_ahead()
    unseen = windows.widen_the_brief()
    windows.place_the_rest(unseen)
    too_long, tokens = windows.cut_to_their_tokens()
    known = windows.dated & ~unseen & ~too_long & (windows.hidden_s() <= BRIEF_S)
    return Prefills(rows, windows.starts, windows.ends, *_shares(windows.starts, windows.ends, tokens), known)


class _Windows:
    """The start and the end of each prefill, in the order sent. Each step makes them more exact."""

    def __init__(self, rows: pl.DataFrame, standstills: Standstills, stall_s: float) -> None:
        self._rows, self._standstills, self._stall_s = rows, standstills, stall_s
        self._sent, self._closed = self._column("sent_at"), self._column("closed_at")
        self.dated = rows["end_at"].is_not_null().to_numpy()
        self._timed = self.dated & rows["timed_s"].is_not_null().to_numpy()
        self.ends = ends = np.where(self.dated, self._column("end_at"), self._sent)
        flowed_until = standstills.flowing.last_end(ends - standstills.slack_s)
        self.starts = np.where(self._timed, ends - self._column("timed_s"), flowed_until).clip(self._sent, ends)

        # A low quantile, since waiting only ever adds to a prefill's time.
        took_s = np.maximum(ends - self.starts, np.minimum(ends - self._sent, BRIEF_S) * ~self._timed)
        most_tokens, sized = self._column("most_tokens"), self.dated & rows["sized"].to_numpy()
        sample = (took_s / most_tokens)[sized if sized.any() else self.dated]
        token_s = np.quantile(sample, 0.25, method="lower") if sample.size else 1 / SLOWEST_PREFILL
        self._usual_s = token_s * self._column("likely_tokens")
        self._most_s = _SLOWER * token_s * most_tokens * (1 + self._column("prompt_tokens") / _CONTEXT_TOKENS)
        self._long = self._usual_s > stall_s / 2

    def _column(self, name: str) -> Times:
        return self._rows[name].to_numpy()

    def start_after_those_ahead(self) -> None:
        """Unless it is clear that it had a slot and had much to read: then it may have shared their batches."""
        slack_s, closes = self._standstills.slack_s, np.sort(self._closed)
        ends_ahead = np.maximum.accumulate(np.where(self._long & self.dated, self.ends, -np.inf))
        ahead_until = np.append(-np.inf, ends_ahead[:-1])
        had_slot = np.searchsorted(closes, self._sent) == np.searchsorted(closes, ahead_until + slack_s)
        had_slot &= self._standstills.watched.last_end(ahead_until) > ahead_until
        shared = had_slot & (self._rows["sized"].to_numpy() | (self.ends - ahead_until > self._stall_s))
        behind = ~self._timed & ~shared & (ahead_until < self.ends - slack_s)
        self.starts = np.where(behind, np.maximum(self.starts, ahead_until), self.starts)

    def widen_the_brief(self) -> Flags:
        """A brief prefill makes no standstill. Returns the longer ones that made none either.

        For those, the server reads prompts beside its streams, or it held the first tokens back.
        """
        untimed, usual_s = self.dated & ~self._timed, self._usual_s
        unseen: Flags = untimed & (usual_s > BRIEF_S) & (self.ends - self.starts < usual_s / _SLOWER)
        unseen &= self.starts - self._sent > BRIEF_S
        brief_from = np.maximum(self._sent, self.ends - np.minimum(usual_s, BRIEF_S))
        self.starts = np.where(untimed, np.minimum(self.starts, brief_from), self.starts)
        return unseen

    def place_the_rest(self, unseen: Flags) -> None:
        rows = np.flatnonzero((~self.dated | unseen) & (self._most_s > self._stall_s))
        columns = (self._sent, self._column("until_at"), self._usual_s, self._most_s)
        candidates = list(map(Unplaced, rows.tolist(), *(column[rows].tolist() for column in columns)))
        explained = Stretches.of(self.starts[self._long], self.ends[self._long])
        handovers = np.sort(np.append(self._closed, explained.ends))
        short = Stretches.of(np.maximum(self.starts, self.ends - self._usual_s * ~self._long), self.ends)
        gaps, slack_s = self._standstills.batches - explained, self._standstills.slack_s
        for each in place(candidates, gaps, short, handovers, slack_s) if candidates else ():
            self.starts[each.row], self.ends[each.row] = each.start_at, each.end_at

    def cut_to_their_tokens(self) -> tuple[Flags, Times]:
        """Returns the prefills that took far too long to be their own doing, and the tokens that each had to read."""
        (group, length_s), placed = _overlapping(self.starts, self.ends), self.ends > self.starts
        too_long = length_s > _group_sums(group, self._most_s * placed) + BRIEF_S
        missed_cache = length_s > 2 * _group_sums(group, self._usual_s * placed)
        self.starts = np.where(too_long, np.maximum(self.starts, self.ends - self._usual_s), self.starts)
        return too_long, np.where(missed_cache, self._column("most_tokens"), self._column("likely_tokens"))

    def hidden_s(self) -> Times:
        """Of each wait: the time in which the server may have worked on another request, with no stream to show it."""

        def beside(others: Flags, until: Times) -> Times:
            under_way = Stretches.of(self._sent[others], self._closed[others].clip(max=self.ends.max()))
            return (under_way - self._standstills.watched).seconds_in(self._sent, until)

        in_prefill = beside(~self.dated & (self._most_s > self._stall_s), self.starts)
        return np.where(self._timed, in_prefill, beside(~self._rows["watched"].to_numpy(), self.ends))


def _overlapping(starts: Times, ends: Times) -> tuple[np.ndarray, Times]:
    """Numbers the groups of prefills that overlap, and gives the length of each one's group."""
    groups = Stretches.of(starts, ends - APART_S)
    # One that is too short to overlap anything is a group of its own.
    alone = ends - starts <= APART_S
    group = np.where(alone, groups.starts.size + np.arange(starts.size), groups.index_at(starts))
    return group, np.append(groups.ends - groups.starts + APART_S, ends - starts)[group]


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
