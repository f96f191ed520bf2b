"""A gate is one comparison of a summary figure with a limit: `clients.chat.ttft.p95 < 800ms`."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal, cast

from slothound.scenario.base import Invalid, way_out
from slothound.scenario.units import amount
from slothound.text import one_line

Operator = Literal["<", "<=", ">", ">=", "==", "!="]
VERDICTS = ("clean", "leak", "unknown")

_GATE = re.compile(r"([\w.-]+) ?(<=|>=|==|!=|<|>) ?([^<>=]+)")


@dataclass(frozen=True)
class Gate:
    text: str
    path: tuple[str, ...]
    op: Operator
    value: float | str
    """In base units: seconds, and shares from 0 to 1."""


def _refusal(text: str, cause: str) -> Invalid:
    return Invalid(f"The gate '{one_line(text, 100)}' {cause}")


def parse_gate(text: str) -> Gate:
    """Raises BadInput. Whether the figure exists is for `check_figure` to say."""
    text = " ".join(text.split())
    match = _GATE.fullmatch(text.replace("≤", "<=").replace("≥", ">="))
    if not match:
        raise _refusal(text, "must be a figure, one of < <= > >= == != and a value, such as leaked_share < 2%.")
    path, op, limit = tuple(match[1].split(".")), cast(Operator, match[2]), match[3].strip("'\" ")
    if path[-1] == "verdict":
        if op not in ("==", "!="):
            raise _refusal(text, "compares a verdict, which takes == or !=.")
        if limit.lower() not in VERDICTS:
            raise _refusal(text, f"names no verdict. {way_out(limit, VERDICTS)}")
        return Gate(text, path, op, limit.lower())
    try:
        value = amount(limit)
    except Invalid as error:
        raise _refusal(text, f"has a limit that {error}") from None
    if path[-1].endswith("_share") and value > 1:
        raise _refusal(text, f"compares a share, which runs from 0 to 1. Did you mean {value:g}%?")
    return Gate(text, path, op, value)


def check_figure(gate: Gate, clients: Collection[str]) -> None:
    if gate.path[0] == "clients" and len(gate.path) > 1 and gate.path[1] not in clients:
        raise _refusal(gate.text, f"names no client of this scenario. {way_out(gate.path[1], clients)}")
    # FIG
