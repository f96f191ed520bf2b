"""Lengths and times that are either one number or drawn from a distribution."""

import math
from functools import lru_cache
from itertools import accumulate
from random import Random
from statistics import NormalDist, fmean
from typing import Annotated, Any, ClassVar, Generic, Literal, Self, TypeVar

from pydantic import Discriminator, Tag, model_validator

from slothound.scenario.base import Block, Invalid
from slothound.scenario.units import Number, Period, Seconds, TokenCount, TokenSize

T = TypeVar("T", bound=float)
_Z95 = NormalDist().inv_cdf(0.95)
_REQUIRED = {
    "uniform": ("min", "max"),
    "normal": ("mean", "sd"),
    "lognormal": ("median", "p95"),
    "exponential": ("mean",),
    "choice": ("values",),
}
_QUANTILES = 2000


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
    weights: list[Number] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        required = _REQUIRED[self.dist]
        takes = f"The {self.dist} distribution takes {' and '.join(required)}."
        allowed = {"dist", "min", "max", *required, *(["weights"] if self.dist == "choice" else [])}
        for key, value in self:
            if value is not None and key not in allowed:
                raise Invalid(f"has no meaning here. {takes}", key)
        for key in required:
            if getattr(self, key) in (None, []):
                raise Invalid(f"is missing. {takes}", key)
        if self.min is not None and self.max is not None and self.min > self.max:
            raise Invalid(f"({self.min:g}) is above max ({self.max:g}).", "min")
        if self.median is not None and self.p95 is not None and not 1e-6 <= self.median <= self.p95:
            raise Invalid(f"must be above 0 and at most p95 ({self.p95:g}).", "median")
        if self.weights is not None and (len(self.weights) != len(self.values or ()) or not any(self.weights)):
            raise Invalid("must hold one weight for each of the values, and not only zeros.", "weights")
        return self

    def clamped(self, value: float) -> float:
        return min(max(value, self.min or 0), math.inf if self.max is None else self.max)

    def choices(self) -> tuple[list[float], list[float]]:
        """The values that a choice can give, and their weights."""
        values = self.values or []
        pairs = [pair for pair in zip(values, self.weights or [1.0] * len(values), strict=True) if pair[1]]
        return [self.clamped(value) for value, _ in pairs], [weight for _, weight in pairs]

    def quantile(self, share: float) -> float:
        """The value that `share` of the draws stay below, for any distribution but a choice."""
        mean, median = self.mean or 0, self.median or 1
        match self.dist:
            case "uniform":
                value = (self.min or 0) + share * ((self.max or 0) - (self.min or 0))
            case "exponential":
                value = -mean * math.log1p(-share)
            case "normal":
                value = mean + (self.sd or 0) * NormalDist().inv_cdf(share)
            case _:
                value = median * ((self.p95 or 1) / median) ** (NormalDist().inv_cdf(share) / _Z95)
        return self.clamped(value)


class Lasting(Block):
    """A length that is sized from the server's speed, measured before the load."""

    LEAST_TOKENS: ClassVar[int] = 8

    lasting: Period
    """About how long one request takes, alone on the server."""


NUMBER_TAG, DISTRIBUTION_TAG, LASTING_TAG = "<number>", "<distribution>", "<lasting>"


def _form(value: Any) -> str:
    return DISTRIBUTION_TAG if isinstance(value, dict | Distribution) else NUMBER_TAG


def _output_form(value: Any) -> str:
    lasts = isinstance(value, Lasting) or (isinstance(value, dict) and "lasting" in value)
    return LASTING_TAG if lasts else _form(value)


def _sized_form(value: Any) -> str:
    return LASTING_TAG if _output_form(value) == LASTING_TAG else NUMBER_TAG


# Tagged, so that a mistake is reported against the form that was written and not against both.
_Times = Annotated[Distribution[Seconds], Tag(DISTRIBUTION_TAG)]
_Lengths = Annotated[Distribution[TokenCount], Tag(DISTRIBUTION_TAG)]
Time = Annotated[Annotated[Seconds, Tag(NUMBER_TAG)] | _Times, Discriminator(_form)]
Length = Annotated[Annotated[TokenSize, Tag(NUMBER_TAG)] | _Lengths, Discriminator(_form)]
OutputLength = Annotated[
    Annotated[TokenSize, Tag(NUMBER_TAG)] | Annotated[Lasting, Tag(LASTING_TAG)] | _Lengths, Discriminator(_output_form)
]
SizedLength = Annotated[
    Annotated[TokenSize, Tag(NUMBER_TAG)] | Annotated[Lasting, Tag(LASTING_TAG)], Discriminator(_sized_form)
]
LengthOrZero = Annotated[Annotated[TokenCount, Tag(NUMBER_TAG)] | _Lengths, Discriminator(_form)]


def draw(value: float | Distribution[T], rng: Random) -> float:
    """One value, never below zero."""
    if not isinstance(value, Distribution):
        return value
    if value.dist == "choice":
        return rng.choices(*value.choices())[0]
    return value.quantile(rng.random() or 0.5)


def draw_length(value: float | Distribution[T], rng: Random) -> int:
    """One whole value, never below one."""
    return max(1, round(draw(value, rng)))


def typical(value: float | Distribution[T]) -> float:
    """The mean, for estimates."""
    if not isinstance(value, Distribution):
        return value
    if value.dist == "choice":
        return fmean(*value.choices())
    return _quantiles(value)[0]


@lru_cache
def _quantiles(value: Distribution[Any]) -> tuple[float, list[float], list[float]]:
    """Its mean, evenly spaced quantiles and their running sum. Clamping rules the textbook formulas out."""
    values = [value.quantile((step + 0.5) / _QUANTILES) for step in range(_QUANTILES)]
    return fmean(values), values, list(accumulate(values))


def draw_remainder(time: Time, rng: Random) -> float:
    """What is left of a time at a random moment. A long one is the more likely to hold that moment."""
    if not isinstance(time, Distribution):
        return rng.random() * time
    if time.dist == "choice":
        values, weights = time.choices()
        lengths = list(accumulate(value * weight for value, weight in zip(values, weights, strict=True)))
    else:
        _, values, lengths = _quantiles(time)
    return rng.random() * rng.choices(values, cum_weights=lengths)[0] if lengths[-1] else 0


def largest(value: float | Distribution[T]) -> float:
    """The upper bound or, where there is none, the 99.9th percentile."""
    if not isinstance(value, Distribution):
        return value
    if value.dist == "choice":
        return max(value.choices()[0])
    return value.quantile(0.999) if value.max is None else value.max
