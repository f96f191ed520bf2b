"""Whether the server takes what a prompt file holds beyond plain text, asked with a request for one token."""

from collections.abc import Callable, Iterable

import msgspec

from slothound.errors import BadInput
from slothound.scenario.prompts.prompt_file import PromptEntry, requests_of
from slothound.scenario.workload import Workload
from slothound.servers.control_client import NoAnswer
from slothound.servers.field_preflight import small_request
from slothound.servers.manager import ReadyServer

_REFUSED = (400, 415, 422, 500, 501)
_FEATURES: dict[str, Callable[[PromptEntry], object]] = {
    "tools": lambda entry: entry.tools,
    "tool calls": lambda entry: any("tool_calls" in message for message in entry.messages),
    "images or audio": lambda entry: any(isinstance(message["content"], list) for message in entry.messages),
}


def check_taken(
    name: str, workload: Workload, entries: list[PromptEntry], ready: ReadyServer, without: Iterable[str]
) -> None:
    """Raises BadInput where every request with one of these features would fail."""
    texts = [entry for entry in requests_of(entries) if entry.messages and workload.dialect.takes_messages]
    for feature, has in _FEATURES.items():
        if not (found := list(filter(has, texts))):
            continue
        entry = min(found, key=lambda each: len(msgspec.json.encode(each)))
        try:
            model = ready.model_of(workload)
            reply = small_request(ready.front, workload, model, without, messages=entry.messages, tools=entry.tools)
        except NoAnswer:
            continue
        if reply.status in _REFUSED:
            raise BadInput(
                f"clients.{name}: {workload.prompts} has requests with {feature}, and the server refuses the shortest "
                f"of them: {reply.complaint.rstrip('.')}. Use a server and a model that take {feature}, or send only "
                "the text, with --set workload.endpoint=completions."
            )
