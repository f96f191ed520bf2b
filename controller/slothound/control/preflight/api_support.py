"""Finds out, before the load, what a server makes of the API that a client speaks."""

from contextlib import suppress

from slothound.errors import BadInput
from slothound.protocol.errors import ProtocolError
from slothound.protocol.filler_words import LEAD
from slothound.protocol.request import ApiSupport
from slothound.scenario.distributions import largest
from slothound.scenario.workload import Workload
from slothound.servers.control_client import NoAnswer, Reply
from slothound.servers.field_preflight import id_fields, small_request
from slothound.servers.manager import ReadyServer

_SHORT_WORDS, _LONGER_WORDS = 8, 24
_TOO_LARGE = (400, 413, 422, 500)


def _text(words: int) -> str:
    """Each word after the lead is one token for any trained model."""
    return LEAD + " the" * words


def _ask(ready: ReadyServer, workload: Workload, without: list[str], *texts: str) -> Reply:
    """With one message for each text. The status is 0 where no answer came, which says nothing of the request."""
    messages = [{"role": "user", "content": text} for text in texts]
    with suppress(NoAnswer):
        model, without = ready.model_of(workload), [*without, *id_fields(workload)]
        return small_request(ready.front, workload, model, without, messages=messages)
    return Reply(0, b"")


def _prompt_tokens(workload: Workload, reply: Reply) -> int | None:
    with suppress(ProtocolError):
        return workload.dialect.read(reply.body)[0].prompt_tokens
    return None


def added_tokens(ready: ReadyServer, workload: Workload, without: list[str]) -> int:
    """What the server's `usage` counts in a prompt, and its tokenizer does not show.

    That is a reranker's query or, where there is no tokenizer to ask, the whole template, on which two lengths agree.
    """
    with ready.control.must_answer():
        shown = ready.adapter.count_tokens(_text(_SHORT_WORDS), ready.facts_of(workload).model)
    if shown and workload.dialect.generates:
        return 0
    if not (counted := _prompt_tokens(workload, _ask(ready, workload, without, _text(_SHORT_WORDS)))):
        return 0
    if shown:
        return max(0, counted - shown)
    longer = _prompt_tokens(workload, _ask(ready, workload, without, _text(_LONGER_WORDS)))
    return max(0, counted - _SHORT_WORDS) if longer == counted + _LONGER_WORDS - _SHORT_WORDS else 0


def check_input_sizes(ready: ReadyServer, name: str, workload: Workload) -> None:
    """For embeddings and rerank. Raises where the server takes a short input, but not this client's."""
    least, more = (_prompt_tokens(workload, _ask(ready, workload, [], _text(words))) for words in (0, _SHORT_WORDS))
    if not (least and more and more > least):  # without its counts, a refusal might be of a longer input than ours
        return
    longest = least if workload.prompts else round(largest(workload.prompt_tokens))
    words = (longest - least) * _SHORT_WORDS // (more - least)
    reply = _ask(ready, workload, [], _text(words), *[_text(0)] * (workload.inputs - 1))
    if reply.status in _TOO_LARGE:
        raise BadInput(
            f"clients.{name}: {ready.front.url} refuses a request with workload.inputs {workload.inputs:,} and "
            f"prompt_tokens {longest:,} ({reply.complaint}). Lower one of them, or raise the server's limit "
            "(llama-server's is --ubatch-size)."
        )


def known_support(ready: ReadyServer, workload: Workload) -> ApiSupport:
    """The part that takes no generation to find."""
    defaults = {}
    if workload.dialect.takes_sampling_ids:
        with ready.control.must_answer():
            defaults = ready.adapter.request_defaults(ready.facts_of(workload).model)
    return ApiSupport(defaults, heeds_extensions=ready.front_adapter.takes_all_fields and not ready.gateway)
