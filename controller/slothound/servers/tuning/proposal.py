"""What one kind of server offers to tune for a scenario, given its baseline while that runs."""

import math
from dataclasses import replace
from functools import cached_property

from pydantic import JsonValue

from slothound.formatting import size
from slothound.scenario.base import Invalid
from slothound.scenario.flags import flag_name
from slothound.scenario.model import Scenario
from slothound.scenario.units import BOOLEAN_WORDS, number
from slothound.servers.manager import ReadyServer, ServerManager
from slothound.servers.tuning.demand import WorkloadDemand
from slothound.servers.tuning.memory import spare_bytes
from slothound.servers.tuning.settings import CandidateLaunch, GivenValues, SettingValues, TunableSetting

FLAGS = "server.flags."


class Proposal:
    """Of a server of which nothing is known, it has only the user's own values. A subclass adds `_offered`."""

    def __init__(
        self,
        scenario: Scenario,
        manager: ServerManager,
        ready: ReadyServer,
        demand: WorkloadDemand,
        given: GivenValues,
        trade_quality: bool,
    ) -> None:
        self._server, self._scenario, self._ready, self._demand = scenario.server, scenario, ready, demand
        self._spare_bytes = spare_bytes(manager.server.pid if manager.server else None)
        self._learn()
        self._given = {self.own_key(key): list(values) for key, values in given.items()}
        offered = {each.key: each for each in self._offered()}
        self.pinned = [key for key in offered if self._is_pinned(key)]
        """The keys that would be tried, had the user not fixed them."""
        for key, values in self._given.items():
            known = offered.get(key) or TunableSetting(key, self._in_scenario(key), [])
            values = [known.default if value == self._in_scenario(key) else value for value in values]
            offered[key] = replace(known, values=_in_order(values), needs_hint=False, given=True)
        self._defaults = {key: each.default for key, each in offered.items()}
        held_back = [each for each in offered.values() if each.trades_quality and not (trade_quality or each.given)]
        self.on_request = [each.key for each in held_back]
        """The keys that are left out, since they may change the answers."""
        self.settings = [each for each in offered.values() if each not in held_back and _has_other_values(each)]
        """The most promising first."""

    def candidate(self, choice: SettingValues) -> CandidateLaunch:
        """`choice` has values for any of `settings`. What depends on them is changed to match, unless it is pinned."""
        changed = {key: value for key, value in choice.items() if value != self._defaults.get(key)}
        launch = self._launch(changed)
        more_bytes = (launch.memory_bytes or 0) - (self._baseline.memory_bytes or 0)
        if launch.refusal or more_bytes <= self._spare_bytes:
            return launch
        return launch._replace(
            refusal=f"it would need about {size(more_bytes)} more memory than the baseline, and the machine has "
            f"{size(self._spare_bytes)} to spare"
        )

    def own_key(self, key: str) -> str:
        """The one key under which a setting is tuned, of the several that may name it."""
        if not key.startswith(FLAGS):
            return key
        name = flag_name(key.removeprefix(FLAGS))
        return FLAGS + next((each for each in self._server.flags if flag_name(each) == name), name)

    @cached_property
    def _baseline(self) -> CandidateLaunch:
        return self._launch({})

    def _learn(self) -> None:
        """Asks the running baseline all that later calls need, since it will be gone by then."""

    def _offered(self) -> list[TunableSetting]:
        return []

    def _launch(self, changed: dict[str, JsonValue]) -> CandidateLaunch:
        return CandidateLaunch(changed)

    def _is_pinned(self, key: str) -> bool:
        return len(self._given.get(key, ())) == 1

    def _in_scenario(self, key: str) -> JsonValue:
        node: JsonValue = self._scenario.model_dump(mode="json")
        for name in key.split("."):
            node = node.get(name) if isinstance(node, dict) else None
        return node


def _has_other_values(setting: TunableSetting) -> bool:
    return any(value != setting.default for value in setting.values)


def _in_order(values: list[JsonValue]) -> list[JsonValue]:
    numbers = [value for value in values if isinstance(value, int | float)]
    return [*sorted(set(numbers))] if len(numbers) == len(values) else values


def is_on(value: JsonValue) -> bool:
    return BOOLEAN_WORDS.get(str(value).lower(), value == "enabled")


def whole(value: JsonValue, otherwise: int) -> int:
    """A flag's value as a positive number. Anything else stands for the server's own choice."""
    try:
        parsed = number(value)
    except Invalid:
        return otherwise
    return math.floor(parsed) if parsed >= 1 else otherwise
