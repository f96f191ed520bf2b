"""Numbers as people type them: `30s`, `30 s`, `250ms`, `2k`, `2%`."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from slothound.scenario.base import Invalid
from slothound.text import one_line

MAX_SECONDS = 30 * 86400
MAX_COUNT = 1_000_000_000
MAX_TOKENS = 10_000_000
MAX_USERS = 100_000

NUMBER_PATTERN = r"[-+]?(?:\d+(?:_\d+)*(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
_QUANTITY = re.compile(rf"({NUMBER_PATTERN})\s*([a-zA-Z%]*)")
TIME_UNITS: Mapping[str, float] = {
    "ms": 1e-3,
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hour", "hours"), 3600),
}
BOOLEAN_WORDS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)
COMMA_ADVICE = "A comma in a number is ambiguous: write 2000 or 2k for thousands, and 1.5 for a fraction."


@dataclass(frozen=True, eq=False)
class Quantity:
    """Reads a bare number, or one with any of `units`, in the base unit."""

    name: str
    units: Mapping[str, float]
    expected: str

    def __call__(self, value: object) -> float:
        if not isinstance(value, str | int | float):
            raise Invalid(f"must be {self.expected}.")
        text = str(value).strip()
        if len(text) <= 64 and (match := _QUANTITY.fullmatch(text)):
            scale = self.units.get(match[2].lower()) if match[2] else 1
            if scale and math.isfinite(scaled := float(match[1]) * scale):
                # Scaling leaves binary noise, and 1.1k must be a whole number.
                return scaled if scale == 1 else float(f"{scaled:.15g}")
        advice = f" {COMMA_ADVICE}" if re.search(r"\d,\d", text) else ""
        raise Invalid(f"must be {self.expected}, not '{one_line(text, 40)}'.{advice}")


seconds = Quantity("seconds", TIME_UNITS, "a time, such as 30s, 250ms or 2min")
number = Quantity("number", {"k": 1000}, "a number, such as 500 or 2k")
share = Quantity("share", {"%": 0.01}, "a share, such as 0.2 or 20%")
# Its unit depends on another key.
amount = Quantity("amount", {**seconds.units, **number.units, **share.units}, "a number, such as 8, 2k or 500ms")


def boolean(value: object) -> bool:
    if (word := str(value).lower()) not in BOOLEAN_WORDS:
        raise Invalid("must be true or false.")
    return BOOLEAN_WORDS[word]


def scalar_as_text(value: object) -> object:
    return str(value).lower() if isinstance(value, int | float) else value


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise Invalid("cannot hold a NUL character.")
    return text


Seconds = Annotated[float, Field(ge=0, le=MAX_SECONDS), BeforeValidator(seconds)]
Period = Annotated[float, Field(gt=0, le=MAX_SECONDS), BeforeValidator(seconds)]
Rate = Annotated[float, Field(gt=0, le=MAX_COUNT), BeforeValidator(number)]
Number = Annotated[float, Field(ge=0, le=MAX_COUNT), BeforeValidator(number)]
Share = Annotated[float, Field(ge=0, le=1), BeforeValidator(share)]
Amount = Annotated[float, Field(gt=0, le=MAX_COUNT), BeforeValidator(amount)]
Count = Annotated[int, Field(ge=0, le=MAX_COUNT), BeforeValidator(number)]
Size = Annotated[int, Field(ge=1, le=MAX_COUNT), BeforeValidator(number)]
TokenCount = Annotated[int, Field(ge=0, le=MAX_TOKENS), BeforeValidator(number)]
TokenSize = Annotated[int, Field(ge=1, le=MAX_TOKENS), BeforeValidator(number)]
Users = Annotated[int, Field(ge=1, le=MAX_USERS), BeforeValidator(number)]
Text = Annotated[str, AfterValidator(_without_nul), BeforeValidator(scalar_as_text)]
Flag = Annotated[bool, BeforeValidator(boolean)]
