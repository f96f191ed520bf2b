"""A gate is one comparison of a summary figure with a limit: `clients.chat.ttft.p95 < 800ms`."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal, cast

from slothound.figure_table import figure_paths, figure_spec
from slothound.scenario.base import Invalid, nearest, suggestion
from slothound.scenario.units import TIME_UNITS, amount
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
    """Raises BadInput. Whether the figure exists, and has the limit's unit, is for `check_figure` to say."""
    text = " ".join(text[:1000].split())
    match = _GATE.fullmatch(text.replace("≤", "<=").replace("≥", ">="))
    if not match:
        raise _refusal(text, "must be a figure, one of < <= > >= == != and a value, such as leaked_share < 2%.")
    path, op, limit = tuple(match[1].split(".")), cast(Operator, match[2]), match[3].strip("'\" ")
    if path[-1] == "verdict":
        if op not in ("==", "!="):
            raise _refusal(text, "compares a verdict, which takes == or !=.")
        if limit.lower() not in VERDICTS:
            raise _refusal(text, f"names no verdict. {suggestion(limit, VERDICTS)}")
        return Gate(text, path, op, limit.lower())
    try:
        return Gate(text, path, op, amount(limit))
    except Invalid as error:
        raise _refusal(text, f"has a limit that {error}") from None


def check_figure(gate: Gate, clients: Collection[str]) -> None:
    if gate.path[0] == "clients" and len(gate.path) > 1 and gate.path[1] not in clients:
        raise _refusal(gate.text, f"names no client of this scenario. {suggestion(gate.path[1], clients)}")
    # Only the named client's figures are compared, or the nearest name might be another client's.
    named = gate.path[1:2] if gate.path[0] == "clients" else [name for name in clients if name == gate.path[0]]
    valid = figure_paths(named, causes=clients)
    figure = ".".join(gate.path)
    if figure not in valid:
        guesses = (f"{figure}.p95", f"clients.{figure}", *(f"{figure}.{name}" for name in clients if name not in named))
        meant = next((each for each in guesses if each in valid), nearest(figure, valid))
        advice = f"Did you mean {meant}?" if meant else "Gates take figures such as leaked_share or ttft.p95."
        raise _refusal(gate.text, f"names no figure of the summary. {advice}")
    spec, limit_unit = figure_spec(figure), re.sub(r".*[\d. ]", "", gate.text.rstrip("'\" ")).lower()
    if limit_unit == "%" and spec.unit == "seconds":
        raise _refusal(gate.text, "compares a time with a percentage. Give a time, such as 800ms.")
    if limit_unit == "%" and not spec.is_share and spec.unit != "cores":  # 80% of a core is 0.8
        raise _refusal(gate.text, "compares a figure that is not a share with a percentage. Give a plain number.")
    if limit_unit in TIME_UNITS and spec.unit != "seconds":
        raise _refusal(gate.text, "compares a figure that is not a time with one that is.")
    if spec.is_share and float(gate.value) > 1:
        raise _refusal(gate.text, f"compares a share, which runs from 0 to 1. Did you mean {gate.value:g}%?")
