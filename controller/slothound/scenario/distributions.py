"""Lengths and times that are either one number or drawn from a distribution."""

import math
from random import Random
from typing import Generic, Literal, TypeVar

from slothound.scenario.base import Block
from slothound.scenario.units import Count, Seconds, Size

T = TypeVar("T", bound=float)
_Z95 = 1.6448536


class Distribution(Block, Generic[T]):
    """`min` and `max` bound a uniform distribution and clamp any other."""

    dist: Literal["uniform", "normal", "lognormal", "exponential", "choice"]
    min: T | None = None
    max: T | None = None
    mean: T | None = None
    sd: T | None = None
    median: T | None = None
    p95: T | None = None
    values: list[T] | None = None
    weights: list[float] | None = None


Time = Seconds | Distribution[Seconds]
Length = Size | Distribution[Count]


def draw(value: float | Distribution[T], rng: Random) -> float:
    """One value, never below zero."""
    if not isinstance(value, Distribution):
        return value
    raise NotImplementedError


def draw_length(value: float | Distribution[T], rng: Random) -> int:
    """One whole value, never below one."""
    return max(1, round(draw(value, rng)))


def typical(value: float | Distribution[T]) -> float:
    """The mean, for estimates."""
    return draw(value, Random(0))


def largest(value: float | Distribution[T]) -> float:
    """The upper bound or, where there is none, the 99.9th percentile."""
    return math.ceil(draw(value, Random(0)))
