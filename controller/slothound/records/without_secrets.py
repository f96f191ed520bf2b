"""A run's description as its folder keeps it: with no secret that a server repeated, and no header's value."""

from typing import Any

from msgspec.structs import asdict, replace

from slothound.records.types import Attempt, RunInfo, ServerFacts
from slothound.security.header_values import hidden
from slothound.security.secrets import redacted


def stored_facts(facts: ServerFacts) -> ServerFacts:
    """All but its address is the server's own word."""
    fields = {name: _redacted(value) for name, value in asdict(facts).items() if name != "url"}
    return replace(facts, **fields)


def stored_attempt(attempt: Attempt) -> Attempt:
    return replace(
        attempt,
        settings=hidden(attempt.settings),
        scenario=hidden(attempt.scenario),
        server=stored_facts(attempt.server),
        problems=[replace(problem, message=_redacted(problem.message)) for problem in attempt.problems],
    )


def stored_info(info: RunInfo) -> RunInfo:
    return replace(info, scenario=hidden(info.scenario), options=hidden(info.options), server=stored_facts(info.server))


def _redacted(node: Any) -> Any:
    if isinstance(node, dict):
        return {_redacted(key): _redacted(each) for key, each in node.items()}
    if isinstance(node, list):
        return list(map(_redacted, node))
    return redacted(node, headers=False) if isinstance(node, str) else node
