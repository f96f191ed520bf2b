"""Numbers as people type them: `30s`, `30 s`, `250ms`, `2k`, `2%`."""

import math
import re
from collections.abc import Mapping
from typing import Annotated

from pydantic import BeforeValidator, Field

_QUANTITY = re.compile(r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*(\S*)\s*", re.IGNORECASE)
_SECONDS = {"": 1, "s": 1, "sec": 1, "ms": 1e-3, "m": 60, "min": 60, "h": 3600}
_COUNT = {"": 1, "k": 1000}


def _quantity(value: object, units: Mapping[str, float], expected: str) -> float:
    match = _QUANTITY.fullmatch(str(value))
    if not match or match[2].lower() not in units or not math.isfinite(float(match[1])):
        raise ValueError(f"{value!r} is not {expected}")
    return float(match[1]) * units[match[2].lower()]


def seconds(value: object) -> float:
    return _quantity(value, _SECONDS, "a time, such as 30s, 250ms or 2min")


def number(value: object) -> float:
    return _quantity(value, _COUNT, "a number, such as 500 or 2k")


Seconds = Annotated[float, Field(ge=0), BeforeValidator(seconds)]
Period = Annotated[float, Field(gt=0), BeforeValidator(seconds)]
Rate = Annotated[float, Field(gt=0), BeforeValidator(number)]
Count = Annotated[int, Field(ge=0), BeforeValidator(number)]
Size = Annotated[int, Field(ge=1), BeforeValidator(number)]
