"""Refuses a client that asks of its API what that API cannot do."""

from collections.abc import Mapping

from slothound.protocol.sse import SseFramer
from slothound.scenario.base import Invalid
from slothound.scenario.clients import Client, StreamingClient


def check_endpoints(clients: Mapping[str, Client]) -> None:
    for name, client in clients.items():
        if problem := _problem(client):
            text, *key = problem
            raise Invalid(text, "clients", name, *key)
    if all(client.workload.dialect.generates for client in clients.values()):
        for name, client in clients.items():
            if client.workload.inputs > 1:
                text = f"is for the endpoints embeddings and rerank, and this client's is {client.workload.endpoint}."
                raise Invalid(text, "clients", name, "workload", "inputs")


def _problem(client: Client) -> tuple[str, ...] | None:
    """The text, and then the key that it is about."""
    workload = client.workload
    dialect, endpoint = workload.dialect, workload.endpoint
    if dialect.prompt_field in workload.body:
        text = "is set by slothound, from workload.prompts or workload.prompt_tokens. Use that instead."
        return text, "workload", "body", dialect.prompt_field
    if any(dialect.flat(workload.body).get(field) is not None for field in dialect.limit_fields):
        text = f"holds {dialect.limit_fields[0]}, which slothound sets from workload.output_tokens. Use that instead."
        return text, "workload", "body"
    if dialect.generates:
        if isinstance(client, StreamingClient) and client.parser == "sseclient" and dialect.framer is not SseFramer:
            text = (
                f"cannot be sseclient, since the {endpoint} API sends no server-sent events. Use incremental or join."
            )
            return text, "parser"
        return None
    if client.kind != "buffered":
        way_out = "Make it buffered; with timeouts.total, it hangs up."
        return f"is {client.kind}, which reads a stream, and the {endpoint} API answers in one piece. {way_out}", "kind"
    if client.streams:
        return f"cannot be true, since the {endpoint} API answers in one piece. Remove it.", "stream"
    if workload.turns > 1:
        return f"must be 1, since the {endpoint} API holds no conversation.", "workload", "turns"
    return None
