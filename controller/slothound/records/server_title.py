"""How every report names a server."""

import re

from slothound.records.types import ServerFacts

UNKNOWN_SERVER, UNKNOWN_GATEWAY = "unknown server", "unknown gateway"
_LLAMA_BUILD = re.compile(r"b(\d+)-(\w+)")
# llama.cpp numbers a build by counting commits, and /props began to tell it well after this one. A lower number comes
# from a shallow clone, as in conda-forge's packages.
_LEAST_TRUE_BUILD = 4000


def server_title(facts: ServerFacts) -> str | None:
    """Such as `Ollama 0.24.0 behind LiteLLM 1.108.0`. None for an older folder, which names no server."""
    if facts.name is None:
        return None
    title = "the simulator" if facts.simulated else _with_version(facts.name, facts.build)
    return f"{title} behind {_with_version(facts.gateway, facts.gateway_build)}" if facts.gateway else title


def _with_version(name: str, version: str | None) -> str:
    if name in (UNKNOWN_SERVER, UNKNOWN_GATEWAY):
        return f"an {name}"
    if (build := _LLAMA_BUILD.fullmatch(version or "")) and int(build[1]) < _LEAST_TRUE_BUILD:
        return f"{name} {version} (true build number not told)"
    return f"{name} {version or '(version not told)'}"
