"""Which part of a workload file a client uses, and at what size."""

from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from slothound.scenario.base import Block
from slothound.scenario.units import TIME_UNITS, Quantity, share

_UNITS = {**TIME_UNITS, **dict.fromkeys(("d", "day", "days"), 86400)}
_long_time = Quantity("seconds", _UNITS, "a time, such as 90s, 10min or 2d")
_offset = Quantity("seconds", _UNITS, "a time, such as 10min or 2d, or a date, such as 2025-01-31T09:30")
FIRST_DATE_S = 1e8  # a time past this is a Unix time, and does not count from the file's start
SECONDS_PER_UNIT = {"s": 1, "ms": 1e-3}


def unix_s(text: str) -> float:
    """Of an ISO date. One without a zone is taken as UTC."""
    moment = datetime.fromisoformat(text.upper().replace("/", "-").replace(" UTC", "Z"))
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _start(value: object) -> float:
    try:
        return unix_s(str(value)) if str(value)[4:5] in "-/" and len(str(value)) > 9 else _offset(value)
    except ValueError:
        return _offset(value)


class Slice(Block):
    """A stretch of a file's own time."""

    start: Annotated[float, Field(ge=0), BeforeValidator(_start)] = 0
    """From the file's first entry, or a date."""
    duration: Annotated[float, Field(gt=0), BeforeValidator(_long_time)] | None = None


LengthScale = Annotated[float, Field(gt=0, le=1), BeforeValidator(share)]
TimeUnit = Literal["s", "ms"]
