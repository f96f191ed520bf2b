"""One adapter for each kind of server. A new server is one file here, and one line in ADAPTERS.

An adapter chooses how to ask a server, and which remedy to offer. No verdict derives from it.
"""

from functools import cache

from slothound.records.types import ServerFacts
from slothound.scenario.target import Server
from slothound.servers.adapters.base import Remedies, ServerAdapter, list_models
from slothound.servers.adapters.generic import GenericServer
from slothound.servers.adapters.litellm import LiteLlm
from slothound.servers.adapters.llama_router import LlamaRouter
from slothound.servers.adapters.llama_server import LlamaServer
from slothound.servers.adapters.llama_swap import LlamaSwap
from slothound.servers.adapters.lm_studio import LmStudio
from slothound.servers.adapters.mlx_lm import MlxLm
from slothound.servers.adapters.ollama import Ollama
from slothound.servers.adapters.omlx import Omlx
from slothound.servers.adapters.vllm import Vllm, VllmGauges
from slothound.servers.control_client import ControlClient

# The first that detects a server gets it.
ADAPTERS: list[type[ServerAdapter]] = [
    LlamaRouter,
    LlamaServer,
    MlxLm,
    LiteLlm,
    Vllm,
    VllmGauges,
    Ollama,
    Omlx,
    LmStudio,
    LlamaSwap,
]


def launch_command(server: Server, program: str | None = None) -> list[str]:
    """Launch keys and flags as arguments, without the host and port. `program` stands in for a `server.binary`."""
    return (GenericServer if server.command else LlamaServer).launch_command(server, program)


def detect(control: ControlClient) -> ServerAdapter:
    models, page = list_models(control), cache(control.request)
    candidates = (adapter(control, models, page) for adapter in ADAPTERS)
    return next((each for each in candidates if each.detected()), GenericServer(control, models, page))


def remedies_for(facts: ServerFacts) -> Remedies:
    """Of the server itself, behind any gateway."""
    return _remedies(facts.name or next((adapter.name for adapter in ADAPTERS if adapter.recognises(facts)), None))


def gateway_remedies_for(facts: ServerFacts) -> Remedies:
    return _remedies(facts.gateway)


def _remedies(name: str | None) -> Remedies:
    return next((adapter.remedies for adapter in ADAPTERS if adapter.name == name), Remedies())
