"""What is worth tuning on each kind of server. A new one is a subclass of Proposal, and one line in PROPOSALS."""

from collections.abc import Mapping
from pathlib import PurePath
from types import MappingProxyType

from slothound.scenario.model import Scenario
from slothound.scenario.prompts.prompt_file import PromptFile
from slothound.servers.adapters.llama_server import LlamaServer
from slothound.servers.adapters.mlx_lm import MlxLm
from slothound.servers.adapters.ollama import Ollama
from slothound.servers.manager import ServerManager
from slothound.servers.tuning.demand import workload_demand
from slothound.servers.tuning.llama_server import LlamaProposal
from slothound.servers.tuning.mlx_lm import MlxProposal
from slothound.servers.tuning.ollama import OllamaProposal
from slothound.servers.tuning.proposal import Proposal
from slothound.servers.tuning.settings import GivenValues
from slothound.servers.tuning.simulator import SimulatorProposal

# For a `server.command`, by the name of the adapter that detects it.
PROPOSALS: dict[str | None, type[Proposal]] = {MlxLm.name: MlxProposal, Ollama.name: OllamaProposal}


def propose(
    scenario: Scenario,
    manager: ServerManager,
    files: Mapping[str, PromptFile],
    given: GivenValues = MappingProxyType({}),
    *,
    trade_quality: bool = False,
) -> Proposal:
    """Starts the baseline, which is `scenario`, unless it runs already. `files` are the workload's."""
    ready = manager.prepare(scenario)
    if manager.target.sim:
        kind: type[Proposal] = SimulatorProposal
    elif not scenario.server.command or PurePath((ready.facts.command or [""])[0]).name == LlamaServer.name:
        kind = LlamaProposal  # not for a script that starts it, which might do so again when asked for its --help
    else:
        kind = PROPOSALS.get(ready.facts.name, Proposal)
    with ready.control.must_answer(manager.log_tail):
        return kind(scenario, manager, ready, workload_demand(scenario, ready, files), given, trade_quality)
