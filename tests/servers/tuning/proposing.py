"""A proposal for a scenario, with the means to launch any of its candidates."""

import json
import time
from contextlib import closing, contextmanager
from typing import NamedTuple

from slothound.scenario.loading.loader import load
from slothound.scenario.prompts.reading import read_files
from slothound.servers.manager import SERVER_LOG, ServerManager, TargetOptions
from slothound.servers.tuning import propose

CLIENTS = {"chat": {"kind": "fast", "users": 6, "workload": {"prompt_tokens": 1100, "output_tokens": 100}}}


class Tuned(NamedTuple):
    proposal: object
    manager: ServerManager
    folder: object

    @property
    def settings(self):
        return {each.key: each for each in self.proposal.settings}

    def scenario(self, choice):
        overrides = self.proposal.candidate(choice).overrides
        return _scenario(self.folder, *(f"{key}={json.dumps(value)}" for key, value in overrides.items()))

    def launch(self, choice):
        """The server's facts, and what it has logged since this launch."""
        self.manager.reset()
        (self.folder / SERVER_LOG).write_text("")
        facts = self.manager.prepare(self.scenario(choice)).facts
        return facts, (self.folder / SERVER_LOG).read_text(errors="replace")

    def launch_llama(self, choice):
        """The same, once its log has caught up with it."""
        (facts, log), end_at = self.launch(choice), time.monotonic() + 30
        while "all slots are idle" not in log and time.monotonic() < end_at:
            time.sleep(0.02)
            log = (self.folder / SERVER_LOG).read_text(errors="replace")
        return facts, log


def _scenario(folder, *overrides):
    return load(str(folder / "tuned.yaml"), overrides).cells[0].scenario


@contextmanager
def tuned(folder, target=TargetOptions(sim=True), given=None, trade_quality=False, **document):  # noqa: B008
    (folder / "tuned.yaml").write_text(json.dumps({"clients": CLIENTS} | document))
    scenario = _scenario(folder)
    with closing(ServerManager(target, folder, lambda _: None)) as manager:
        proposal = propose(scenario, manager, read_files([scenario]), given or {}, trade_quality=trade_quality)
        yield Tuned(proposal, manager, folder)
