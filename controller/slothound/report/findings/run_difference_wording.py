"""What differed between two runs before any load: the server, and the scenario's settings."""

from collections.abc import Iterator
from typing import Any

from slothound.analysis.model import Summary
from slothound.formatting import setting_value
from slothound.security.header_values import hidden

Scenarios = tuple[dict[str, Any], dict[str, Any]]
_INCIDENTAL = ("name", "description", "seed")
# Their values are long, or may hold a key, so only that they differ is said.
_UNQUOTED = ("proxy.command", "proxy.config", "sweep.proxy")


def run_differences(base: Summary, new: Summary, scenarios: Scenarios) -> list[str]:
    """Each is a phrase, such as `users from 4 to 8`."""
    facts = (("the server's build", base.build, new.build), ("the model", base.model, new.model))
    found = [f"{name} from {was or 'unknown'} to {now or 'unknown'}" for name, was, now in facts if was != now]
    changed = {key: pair for key, *pair in _leaves("", *map(hidden, scenarios)) if key not in _INCIDENTAL}
    for key, (was, now) in changed.items():
        _, inherited, own_key = key.partition(".workload.")
        if inherited and changed.get(f"workload.{own_key}") == [was, now]:
            continue
        if key.startswith(_UNQUOTED) or (isinstance(was, dict) != isinstance(now, dict) and None in (was, now)):
            found.append(key + (" (added)" if was is None else " (removed)" if now is None else ""))
        else:
            found.append(f"{key} from {_shown(key, was)} to {_shown(key, now)}")
    return found


def _leaves(key: str, was: Any, now: Any) -> Iterator[tuple[str, Any, Any]]:
    if isinstance(was, dict) and isinstance(now, dict):
        for name in was | now:
            yield from _leaves(f"{key}.{name}" if key else name, was.get(name), now.get(name))
    elif was != now:
        yield key, was, now


def _shown(key: str, value: Any) -> str:
    text = setting_value(key, value)
    return "unset" if text == "null" else text
