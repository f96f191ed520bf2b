"""The scenarios that the form offers: the one given at start, and the shipped ones on the same server.

They are all read before the page is served. The form picks one by its name in this menu, and never by a path.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from slothound.errors import BadInput, SlothoundError
from slothound.scenario.base import suggestion
from slothound.scenario.loading.loader import load, shipped_scenarios
from slothound.scenario.loading.sweep import Cell, Sweep
from slothound.servers.manager import TargetOptions, check_target
from slothound.text import one_line

# The overrides that say how to reach or launch the server, and so hold whichever scenario is chosen.
_SERVER_OVERRIDES = ("server.", "simulator.", "workload.model", "workload.headers")


@dataclass(frozen=True)
class ScenarioMenu:
    sweeps: dict[str, Sweep]  # the given one first
    unavailable: dict[str, str]  # why a shipped one cannot run on this server

    @property
    def given(self) -> Sweep:
        return next(iter(self.sweeps.values()))

    def cell(self, name: str | None, number: str | None) -> Cell:
        if name in self.unavailable:
            raise BadInput(self.unavailable[name])
        if name and name not in self.sweeps:
            raise BadInput(f"Scenario: '{one_line(name, 60)}' is not on offer. {suggestion(name, self.sweeps)}")
        cells = {str(cell.number): cell for cell in (self.sweeps[name] if name else self.given).cells}
        if (cell := cells.get(number or "1")) is None:
            raise BadInput(f"Cell: this scenario has no cell '{one_line(str(number), 20)}'. Choose 1 to {len(cells)}.")
        return cell


def build_menu(given: Sweep, overrides: Sequence[str], target: TargetOptions) -> ScenarioMenu:
    base = given.base
    keys = {
        "server.url": base.server.url,
        "server.model": base.server.model,
        "server.hf": base.server.hf,
        "server.monitor_url": base.server.monitor_url,
        "server.ca_file": base.server.ca_file,
        "workload.model": base.workload.model,
        "workload.headers": base.workload.headers,
    }
    same_server = {key: value for key, value in keys.items() if value}
    kept = [text for text in overrides if text.strip().startswith(_SERVER_OVERRIDES)]
    menu = ScenarioMenu({base.name: given}, {})
    for name, path in shipped_scenarios().items():
        if name == base.name:
            continue
        try:
            sweep = load(str(path), kept, same_server)
            if target.sim or any(keys[f"server.{key}"] for key in ("url", "model", "hf")):
                check_target(sweep.base, target)
            menu.sweeps[name] = sweep
        except SlothoundError as error:
            menu.unavailable[name] = str(error).replace(str(path), path.name)
    return menu
