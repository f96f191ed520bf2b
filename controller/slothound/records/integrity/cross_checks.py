"""Holds a run's rows against its attempts, and against each other, where no checksum vouches for them."""

import math
from collections.abc import Iterator, Mapping

import polars as pl

from slothound.records import tables
from slothound.records.integrity import Damage
from slothound.records.reader import ATTEMPTS, SUMMARY, RunFolder, split
from slothound.records.types import Attempt, GapCount, Health, Poll, Request, SlotSample

_Frames = Mapping[str, pl.DataFrame]  # one attempt's rows, by file

c = pl.col
REQUESTS, SLOTS, POLLS, HEALTH, GAPS = (tables.FILES[kind] for kind in (Request, SlotSample, Poll, Health, GapCount))
_IDENTITY = {REQUESTS: ["seed"], SLOTS: ["sent_at", "slot"], POLLS: ["sent_at"], HEALTH: ["worker", "at"]}
_TIMES = {  # written to the microsecond
    REQUESTS: ["due_at", "sent_at", "closed_at", "ttft_s", "total_s"],
    SLOTS: ["sent_at", "answered_at"],
    POLLS: ["sent_at", "answered_at"],
    HEALTH: ["at"],
}
_COLUMNS = {
    REQUESTS: ["seed", "worker", "phase", "outcome", "paced", "frames", *_TIMES[REQUESTS]],
    SLOTS: ["slot", *_TIMES[SLOTS]],
    POLLS: ["error", *_TIMES[POLLS]],
    HEALTH: _IDENTITY[HEALTH],
    GAPS: ["count"],
    tables.IN_FLIGHT: ["seed", "phase"],
}
_SILENT_S = 3  # a worker writes its health each second
_ZEROS_BY_CHANCE = 7  # this many trailing zeros in all come about once in ten million columns


def row_damage(
    folder: RunFolder, attempts: list[Attempt], summarised: Mapping[tuple[int, ...], int]
) -> Iterator[Damage]:
    """`summarised` has the requests that the last summary counted, by (cell, its attempts...)."""
    whole = {
        name: tables.TableReader(folder.path / name, columns=["cell", "attempt", *_COLUMNS[name]]).read()
        for name in tables.KINDS
    }
    known = {attempt.key for attempt in folder.attempts()}  # again: the run may have gone on
    for name, frame in whole.items():
        for cell, number in sorted(set(frame.select("cell", "attempt").unique().iter_rows()) - known, key=str):
            if cell is None or number is None:
                yield name, "it has a row with no cell or attempt"
            yield ATTEMPTS, f"it lacks attempt {number} of cell {cell}, of which {name} has rows"
    parts = {name: split(frame, attempts) for name, frame in whole.items()}
    measured = {}
    for index, attempt in enumerate(attempts):
        frames = {name: each[index] for name, each in parts.items()}
        where = f"in attempt {attempt.attempt} of cell {attempt.cell}"
        yield from ((name, f"{where}, {fault}") for name, fault in _attempt_damage(attempt, frames))
        sources = (REQUESTS, tables.IN_FLIGHT) if attempt.stopped_at is None else (REQUESTS,)
        seeds = pl.concat(frames[name].filter(c("phase") == "measure")["seed"] for name in sources)
        measured[attempt.key] = seeds.n_unique()
    for (cell, *numbers), counted in summarised.items():
        if (found := sum(measured[cell, number] for number in numbers)) < counted:
            yield REQUESTS, f"it has {found:,} measured requests of cell {cell}, of which {SUMMARY} counted {counted:,}"


def _attempt_damage(attempt: Attempt, frames: _Frames) -> Iterator[Damage]:
    for name, columns in _TIMES.items() if attempt.offsets else ():
        if rounded := [column for column in columns if _is_rounded(frames[name][column])]:
            yield name, f"the times in {rounded[0]} have lost their last digits, as when a spreadsheet saves a file"
    for name, written in attempt.rows.items():
        found = frames[name].height if name in frames else written
        if found < written or (found > written and attempt.valid and name not in tables.POLLED):
            yield name, f"it has {found:,} rows, and the run wrote {written:,}"
    for name, columns in _IDENTITY.items():
        if doubled := frames[name].height - frames[name].n_unique(columns):
            yield name, f"it has {doubled:,} of its rows twice"
    if attempt.offsets and not attempt.rows and attempt.stopped_at is not None:
        yield from _poll_damage(attempt, frames[POLLS], frames[SLOTS])
        if attempt.valid:
            yield from _request_damage(attempt, frames)
            yield from _health_damage(attempt, frames[HEALTH], frames[REQUESTS])


def _is_rounded(times: pl.Series) -> bool:
    microseconds = (times.drop_nulls().unique() * 1e6).round().cast(pl.Int64, strict=False)
    microseconds = microseconds.filter(microseconds != 0)
    zeros = sum(bool((microseconds % 10**digits == 0).all()) for digits in range(1, 10))
    return zeros * len(microseconds) >= _ZEROS_BY_CHANCE


def _poll_damage(attempt: Attempt, polls: pl.DataFrame, slots: pl.DataFrame) -> Iterator[Damage]:
    if unknown := slots.join(polls, on="sent_at", how="anti")["sent_at"].n_unique():
        yield POLLS, f"it lacks {unknown:,} of the polls that {SLOTS} has rows of"
    if attempt.valid and polls.is_empty():
        yield POLLS, "it lacks even the poll before the load"
    if attempt.server.slots_off is None and attempt.scenario.get("slots") == "sample":
        answered = (polls if attempt.valid else polls[:-1]).filter(c("error").is_null())  # a kill may part the last
        sizes = answered.join(slots.group_by("sent_at").len(), on="sent_at", how="left")["len"].fill_null(0)
        if short := (sizes < (attempt.server.slots if attempt.valid and attempt.server.slots else 1)).sum():
            yield SLOTS, f"it lacks rows of {short:,} of the {answered.height:,} polls in {POLLS}"
    in_order = polls.join(slots, on="sent_at", how="semi", maintain_order="left")["sent_at"]
    if not slots["sent_at"].rle().struct.field("value").equals(in_order):
        yield SLOTS, f"its rows and those of {POLLS} are not in the same order: one of the two was sorted"


def _request_damage(attempt: Attempt, frames: _Frames) -> Iterator[Damage]:
    requests = frames[REQUESTS]
    if lost := frames[tables.IN_FLIGHT].join(requests, on="seed", how="anti")["seed"].n_unique():
        yield REQUESTS, f"it lacks {lost:,} of the requests that {tables.IN_FLIGHT} saw begin"
    for (worker,), own in requests.group_by("worker"):  # each counts its request ids up in equal steps
        steps = (own["seed"] - own["seed"].min()).unique()
        if holes := steps.sort()[-1] // max(1, math.gcd(*steps)) + 1 - own.height:
            yield REQUESTS, f"it lacks {holes:,} of the requests that worker {worker} sent"
    gaps = (c("frames") - 1).clip(0)
    measured = requests.filter(c("phase") == "measure")
    certain = measured.filter(c("outcome") == "completed", ~c("paced"), c("ttft_s").is_not_null())
    low, high = certain.select(gaps.sum()).item(), measured.select(gaps.sum()).item()
    found = frames[GAPS]["count"].sum()
    if found < low:
        yield GAPS, f"it counts {found:,} gaps between chunks, and the requests in {REQUESTS} had at least {low:,}"
    if found > high:
        yield GAPS, f"it counts {found:,} gaps between chunks, and the requests in {REQUESTS} had only {high:,}"


def _health_damage(attempt: Attempt, health: pl.DataFrame, requests: pl.DataFrame) -> Iterator[Damage]:
    for worker, closed_at in requests.group_by("worker").agg(c("closed_at").max()).drop_nulls().iter_rows():
        times = health.filter(c("worker") == worker)["at"]
        if (pl.Series([attempt.started_at, *times, closed_at]).sort().diff() > _SILENT_S).any():
            yield HEALTH, f"it lacks some seconds of worker {worker}"
