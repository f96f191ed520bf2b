"""Sets of stretches of time, on which a million look-ups take one sort."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

Times = NDArray[np.float64]
Flags = NDArray[np.bool_]


@dataclass(frozen=True)
class Stretches:
    """In order, and with no overlap."""

    starts: Times
    ends: Times

    @classmethod
    def of(cls, starts: Times, ends: Times, join_s: float = 0) -> Self:
        """The union. Stretches that are at most `join_s` apart become one."""
        real = np.flatnonzero(ends > starts)
        order = real[np.argsort(starts[real], kind="stable")]
        starts, ends = starts[order], np.maximum.accumulate(ends[order])
        first = np.flatnonzero(starts > np.append(-np.inf, ends[:-1]) + join_s)
        return cls(starts[first], ends[np.roll(first, -1) - 1])

    def index_at(self, at: Times) -> NDArray[np.intp]:
        """Of the last stretch that has begun by then, or -1."""
        return np.searchsorted(self.starts, at, side="right") - 1

    def last_end(self, at: Times) -> Times:
        """The end of the last stretch that has begun by then."""
        return np.append(self.ends, -np.inf)[self.index_at(at)]

    def seconds_in(self, from_at: Times, until_at: Times) -> Times:
        so_far_s = np.append(np.cumsum(self.ends - self.starts), 0)
        since, until = (so_far_s[self.index_at(at)] - (self.last_end(at) - at).clip(0) for at in (from_at, until_at))
        seconds: Times = (until - since).clip(0)
        return seconds

    def between(self, from_at: float, until_at: float) -> list[tuple[float, float]]:
        part = slice(np.searchsorted(self.ends, from_at, side="right"), np.searchsorted(self.starts, until_at))
        pairs = zip(self.starts[part].tolist(), self.ends[part].tolist(), strict=True)
        return [(max(start_at, from_at), min(end_at, until_at)) for start_at, end_at in pairs]

    def __or__(self, other: Self) -> Self:
        return self.of(np.append(self.starts, other.starts), np.append(self.ends, other.ends))

    def __sub__(self, other: Self) -> Self:
        edges = np.unique(np.concatenate([self.starts, self.ends, other.starts, other.ends]))
        starts, ends = edges[:-1], edges[1:]
        kept = (self.last_end(starts) > starts) & (other.last_end(starts) <= starts)
        return self.of(starts[kept], ends[kept])

    def __and__(self, other: Self) -> Self:
        return self - (self - other)
