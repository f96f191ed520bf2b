"""What a search is given: the settings worth trying, and the launch that any choice among them comes to."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from pydantic import JsonValue

# What a diagnosis found: streams froze during a prefill; requests queued; prompts were read slowly; tokens came
# slowly; requests failed for lack of context; prompts were read again that the cache should have had.
TuningHint = Literal["freeze", "queue", "prefill", "decode", "context", "cache"]
LOWER, HIGHER = -1, 1

SettingValues = Mapping[str, JsonValue]  # by scenario key
GivenValues = Mapping[str, Sequence[JsonValue]]  # the user's own, by scenario key. One value pins a setting.


@dataclass(frozen=True)
class TunableSetting:
    key: str  # of the scenario, such as server.flags.batch-size
    default: JsonValue  # what the baseline runs with, whether or not the scenario sets it
    values: Sequence[JsonValue]  # in order, from the least; `default` is among them unless the user's list lacks it
    hints: Mapping[TuningHint, int] = field(default_factory=dict)  # which way along `values` each diagnosis points
    needs_hint: bool = False  # it can help only where one of `hints` was diagnosed
    trades_quality: bool = False  # values other than `default` may change the answers
    given: bool = False  # the values are the user's


class CandidateLaunch(NamedTuple):
    overrides: dict[str, JsonValue]  # scenario keys to lay over the baseline. Equal for choices that launch the same.
    slot_context: int | None = None  # the most tokens that one request may have
    memory_bytes: int | None = None  # an estimate
    refusal: str | None = None  # why it must not be launched, as a clause


def around(default: int, steps: Iterable[int]) -> list[JsonValue]:
    return [*sorted({default, *steps})]


def doublings(least: int, most: float) -> list[int]:
    return [value for power in range(32) if (value := least << power) <= most]
