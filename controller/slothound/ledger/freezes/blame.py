"""Blames each standstill of a stream on the prefills that overlapped it, and splits each wait for a first token.

A prefill is a cause if it took longer than a stall, in one piece or in many batches, and the streams did not flow on
beside it. Shorter ones, and those of tiny prompts however slow the server, are the ordinary price of batching, unless
several came back to back for longer than a stall.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import polars as pl

from slothound.ledger.freezes import TINY_PROMPT
from slothound.ledger.freezes.prefills import Prefills, find_prefills
from slothound.ledger.freezes.standstills import READ_AT_ONCE, Standstills, find_standstills, stretches_of
from slothound.ledger.freezes.stretches import Flags, Stretches, Times
from slothound.records.long_gaps import SHORTEST_S
from slothound.records.types import HANG_UPS, Attempt
from slothound.scenario.model import STALL_S

_BACK_TO_BACK_S = 0.05
_SHORT_PROMPTS_SHARE = 0.5  # of a run of prefills: with less, they only came along with a long one
_SLOW_POLL_S = 0.5

c = pl.col


class Freeze(NamedTuple):
    """One gap of one stream, during prefills."""

    client: str
    start_at: float
    end_at: float
    by: dict[str, float]  # the seconds that each client's prefills had of it

    @property
    def seconds(self) -> float:
        return sum(self.by.values())


class LongPrefill(NamedTuple):
    """One that was seen to hold the server up."""

    client: str
    seed: int
    start_at: float
    end_at: float
    prompt_tokens: float
    uncached_tokens: float
    hung_up: bool


class WaitTotals(NamedTuple):
    """Over the measured requests that got a first token."""

    n: int = 0  # whose wait could be split
    queue_s: float = 0
    others_prefill_s: float = 0
    own_prefill_s: float = 0
    unsplit_s: float = 0  # the waits of the rest


@dataclass
class Freezes:
    """Of one attempt. A measured stream counts whole, and any other for its part inside the window."""

    recorded: bool = True  # false for a folder from before the times of gaps were kept
    freezes: list[Freeze] = field(default_factory=list)
    prefills: list[LongPrefill] = field(default_factory=list)
    stream_s: dict[str, float] = field(default_factory=dict)  # for each client whose streams would show a freeze
    waits: dict[str, WaitTotals] = field(default_factory=dict)
    blocked: dict[str, Stretches] = field(default_factory=dict)  # by client: when a prefill held its model up
    unwatched_s: float = 0  # of long prefills during which neither a stream nor a poll showed what the other slots did

    def of(self, client: str | None) -> list[Freeze]:
        return [freeze for freeze in self.freezes if client in (None, freeze.client)]

    def stalled_by(self, client: str) -> dict[str, float] | None:
        """The worst first. None if its streams could not have shown a freeze."""
        seconds: Counter[str] = Counter()
        for freeze in self.of(client):
            seconds.update(freeze.by)
        return dict(seconds.most_common()) if client in self.stream_s else None

    def longest_s(self, client: str | None) -> float:
        return max((freeze.seconds for freeze in self.of(client)), default=0.0)


def find_freezes(attempt: Attempt, requests: pl.DataFrame, polls: pl.DataFrame | None = None) -> Freezes:
    """`requests` has the columns of requests.csv, and may have rows of requests in flight."""
    if requests["usual_gap_s"].null_count() == requests.height:
        return Freezes(recorded=requests["sent_at"].null_count() == requests.height)
    found = Freezes()
    stall_s, server = attempt.scenario.get("stall", STALL_S), attempt.server
    window = attempt.window_start_at, attempt.window_end_at or math.inf
    sharing: dict[str | None, list[str]] = {}  # each model of a router is a server of its own
    for name in requests["client"].unique().sort():
        sharing.setdefault(server.client_models.get(name, server.model), []).append(name)
    for clients in sharing.values():
        own = requests.filter(c("client").is_in(clients)) if len(sharing) > 1 else requests
        standstills = find_standstills(own, stall_s)
        found.stream_s |= _stream_s(own, _counted(standstills.streams, *window))
        if (prefills := find_prefills(own, standstills, stall_s)) is None:
            continue
        found.waits |= _waits(prefills)
        if (causes := _causes(prefills, standstills, stall_s)).any():
            gaps = _counted(standstills.gaps, *window).filter(c("client").is_in(list(found.stream_s)))
            found.freezes += _freezes(gaps.sort("start_at"), prefills, causes)
            blocked, unwatched = _blocked(prefills.starts[causes], prefills.ends[causes], standstills, polls)
            seen = blocked.seconds_in(prefills.starts, prefills.ends) > 0
            found.prefills += _long_prefills(prefills, causes & seen)
            found.blocked |= dict.fromkeys(clients, blocked)
            found.unwatched_s += sum(end_at - start_at for start_at, end_at in unwatched.between(*window))
    return found


def _counted(rows: pl.DataFrame, start_at: float, end_at: float) -> pl.DataFrame:
    times = c("start_at", "end_at")
    inside = pl.when(c("phase") == "measure").then(times).otherwise(times.clip(start_at, end_at))
    return rows.with_columns(inside).filter((c("phase") == "measure") | (c("end_at") > c("start_at")))


def _stream_s(requests: pl.DataFrame, watched: pl.DataFrame) -> dict[str, float]:
    """Where a proxy held most of a client's streams back, the rest prove nothing."""
    read = requests.lazy().filter(READ_AT_ONCE, phase="measure").group_by("client").len("read").collect()
    totals = watched.group_by("client").agg(pl.len(), seconds=(c("end_at") - c("start_at")).sum())
    enough = totals.join(read, on="client", how="left").filter(2 * c("len") >= c("read").fill_null(0))
    return dict(enough.select("client", "seconds").rows())


def _causes(prefills: Prefills, standstills: Standstills, stall_s: float) -> Flags:
    starts, ends, own_s = prefills.starts, prefills.ends, prefills.own_s
    run = Stretches.of(starts, ends, _BACK_TO_BACK_S).index_at(starts) + 1
    tokens = prefills.requests["prompt_tokens"].to_numpy()
    tiny, all_s = tokens <= TINY_PROMPT, np.bincount(run, own_s)[run]
    long = (own_s > stall_s) & ~tiny
    short = ~long & (ends > starts)

    def add_up(which: Flags) -> Flags:
        took_s, read = (np.bincount(run, each * which)[run] for each in (own_s, tokens))
        enough: Flags = (took_s > np.maximum(stall_s, _SHORT_PROMPTS_SHARE * all_s)) & (read > 2 * TINY_PROMPT)
        return which & enough

    many = (add_up(short) & ~tiny) | add_up(short & tiny)  # beside larger ones, a tiny prompt only came along
    flowing_s, watched_s = (each.seconds_in(starts, ends) for each in (standstills.flowing, standstills.watched))
    causes: Flags = (long | many) & (flowing_s <= watched_s / 2)
    return causes


def _freezes(gaps: pl.DataFrame, prefills: Prefills, causes: Flags) -> Iterator[Freeze]:
    starts, ends, clients = gaps["start_at"].to_numpy(), gaps["end_at"].to_numpy(), prefills.requests["client"]
    by: dict[int, dict[str, float]] = {}
    for name in clients.filter(causes).unique().sort():
        seconds = prefills.seconds_in(causes & (clients == name).to_numpy(), starts, ends)
        # The clients' times of one moment differ a little, so a gap's edge may reach into the next prefill.
        for row in np.flatnonzero(seconds > SHORTEST_S / 2).tolist():
            by.setdefault(row, {})[name] = float(seconds[row])
    rows = sorted(by)
    for row, (client, start_at, end_at) in zip(rows, gaps[rows, ["client", "start_at", "end_at"]].rows(), strict=True):
        yield Freeze(client, start_at, end_at, by[row])


def _long_prefills(prefills: Prefills, causes: Flags) -> Iterator[LongPrefill]:
    times = pl.Series("start", prefills.starts[causes]), pl.Series("end", prefills.ends[causes])
    hung_up = c("outcome").is_in(HANG_UPS) & c("end_at").is_null()
    rows = prefills.requests.filter(causes).select(
        "client", "seed", *times, "prompt_tokens", "uncached_tokens", hung_up
    )
    return map(LongPrefill._make, rows.iter_rows())


def _waits(prefills: Prefills) -> dict[str, WaitTotals]:
    rows = prefills.requests
    sent, ends, own_s = rows["sent_at"].to_numpy(), prefills.ends, prefills.own_s
    prefill_s = Stretches.of(prefills.starts, ends).seconds_in(sent, ends)
    parts = {"queue_s": ends - sent - prefill_s, "others_prefill_s": prefill_s - own_s, "own_prefill_s": own_s}
    rows = rows.with_columns(known=prefills.split_known, **{name: part.clip(0) for name, part in parts.items()})
    answered = rows.filter(c("end_at").is_not_null(), phase="measure").group_by("client")
    unsplit_s = (c("end_at") - c("sent_at")).filter(~c("known")).sum()
    totals = answered.agg(c("known").sum(), c(*parts).filter("known").sum(), unsplit_s)
    return {name: WaitTotals(*sums) for name, *sums in totals.iter_rows()}


def _blocked(
    starts: Times, ends: Times, standstills: Standstills, polls: pl.DataFrame | None
) -> tuple[Stretches, Stretches]:
    """When those prefills held the model up, and when nothing tells. A poll that waits shows it as a stream does."""
    all_of_them, seen = Stretches.of(starts, ends), stretches_of(standstills.gaps)
    if polls is not None:
        slow = polls.filter(c("answered_at") - c("sent_at") > _SLOW_POLL_S)
        waits = Stretches.of(slow["sent_at"].to_numpy(), slow["answered_at"].to_numpy())
        held_a_poll = waits.seconds_in(starts, ends) > _SLOW_POLL_S
        seen |= Stretches.of(starts[held_a_poll], ends[held_a_poll]) - standstills.flowing
    return all_of_them & seen, all_of_them - seen - standstills.watched
