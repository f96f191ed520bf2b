"""Finds out before the load which request fields a server takes, with requests for one token.

A refusal's wording differs from server to server, so fields are judged by leaving them out and putting them back.
"""

import re
import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import product

from slothound.errors import BadInput, CannotMeasure, SlothoundError
from slothound.protocol import sampling_ids
from slothound.protocol.dialects.base import Tool, WireMessage
from slothound.protocol.dialects.openai_decoder import OpenAiAnswer
from slothound.protocol.request import ApiSupport, RequestBuilder
from slothound.scenario.distributions import largest
from slothound.scenario.workload import Workload
from slothound.security.secrets import request_headers
from slothound.servers.adapters.base import ServerAdapter
from slothound.servers.control_client import ControlClient, NoAnswer, Reply
from slothound.text import one_line

HEADER = "X-Slothound-Preflight"
# The fields that a load can go without. Each text completes "The server refuses FIELD, so ...".
CONSEQUENCES = {
    "max_tokens": "the output limit is sent as max_completion_tokens",
    "ignore_eos": "answers may end before output_tokens",
    "stream_options": "a stream's tokens are counted by its chunks, unless the server gives a count unasked",
    "seed": "requests carry no id, and no slot can be matched to a client",
    **dict.fromkeys(sampling_ids.FIELDS, "it carries no part of the request id"),
}
_WAYS_OUT = {
    endpoint: f"Use a server and a model (workload.model) that do; llama-server needs {flag}."
    for endpoint, flag in (("embeddings", "--embeddings"), ("rerank", "--reranking"))
}
_LIMIT_S = 30
_PROMPT = [{"role": "user", "content": "Write a very long story in ten chapters."}]
_REFUSED = (400, 403, 422)
_NOT_SERVED = (404, 405, 501)
_UNSUPPORTED = re.compile(r"unsupported|not (?:support|implement)|unexpected endpoint", re.IGNORECASE)
_CHAT_OR_HTML = re.compile(rb'\s*<|[^\n]{0,400}"choices":')
_ERROR_FRAME = re.compile(rb'^(?:error:|(?:data: ?)?\{\s*(?:"type":\s*"error",\s*)?"error":\s*["{]).*', re.MULTILINE)


def id_fields(workload: Workload) -> list[str]:
    """All that may carry a request id."""
    dialect = workload.dialect
    sampling = [name for name in sampling_ids.FIELDS if dialect.takes_sampling_ids and name not in workload.body]
    return [*filter(None, [dialect.id_field]), *sampling]


def small_request(
    front: ControlClient,
    workload: Workload,
    model: str | None,
    without: Iterable[str],
    *,
    stream: bool = False,
    tokens: int = 1,
    request_id: int = 0,
    timeout_s: float | None = None,
    messages: Sequence[WireMessage] = _PROMPT,
    tools: Sequence[Tool] = (),
    support: ApiSupport | None = None,
) -> Reply:
    """Sends a request like a client's, with a short prompt and `without` some fields. Raises NoAnswer."""
    builder = RequestBuilder(
        front.address,
        workload.dialect,
        model=model,
        stream=stream,
        ignore_eos=workload.ignore_eos,
        headers={},
        extra=workload.body | dict.fromkeys(without),
        support=support,
        first_id=request_id,
    )
    headers = workload.dialect.headers(front.api_key)
    headers |= request_headers(workload.headers | {HEADER: "1"}, api_key=False)
    body = builder.fields(messages, tokens, request_id, tools)
    return front.request(workload.dialect.path, body, headers=headers, timeout_s=timeout_s)


def _failure(reply: Reply) -> str:
    """The text of a 500, or of an error inside a 200, as from a gateway that answers before its backend does."""
    if reply.status == 500:
        return reply.body.decode("utf-8", "replace")
    found = _ERROR_FRAME.search(reply.body) if reply.status == 200 else None
    return found[0].decode("utf-8", "replace") if found else ""


@dataclass
class FieldPreflight:
    """For one client's kind of request. Once `run` has returned, `refused` holds the fields to leave out."""

    front: ServerAdapter
    client: str
    workload: Workload
    model: str | None
    stream: bool
    with_id: bool
    support: ApiSupport | None = None
    request_id: int = field(default_factory=lambda: 1 + secrets.randbelow(2**31 - 1))
    refused: list[str] = field(default_factory=list)
    inconclusive: str | None = None  # why it could not tell
    _silent: bool = False

    def run(self) -> None:
        """Raises where the server would refuse every request of this client."""
        if not (first := self._refusal([])):
            return
        if self._not_served(first):
            raise self._unusable_error(first)
        body, names = self.workload.body, self.workload.dialect.limit_fields
        ours = self._optional_fields()
        theirs = [name for name, value in body.items() if value is not None and name != "model"]
        limits = [list(names[:skipped]) for skipped in range(1 if body.keys() & set(names) else len(names) or 1)]
        # One token may itself be what is refused, as it is beside a `min_tokens`.
        for tokens, limit in product(dict.fromkeys((1, round(largest(self.workload.output_length)))), limits):
            if not self._refusal([*limit, *ours], tokens):
                self.refused = [*limit, *self._put_back(ours, limit, tokens)]
                return
        for limit in limits if theirs else []:
            if not self._refusal([*limit, *ours, *theirs]) and (found := self._put_back(theirs, [*limit, *ours], 1)):
                listed = " and ".join(f"{one_line(name, 60)} ({reply.complaint})" for name, reply in found.items())
                raise BadInput(
                    f"clients.{self.client}: {self.front.control.url} refuses what workload.body sets: {listed}. "
                    "Change that, or set it to null to leave it out."
                )
        raise self._unusable_error(self._refusal([*ours, *theirs]) or first)

    def _optional_fields(self) -> list[str]:
        """Those that we add. One that the scenario's `body` sets is the user's."""
        dialect = self.workload.dialect
        forced = [dialect.force_length_field] * self.workload.ignore_eos
        sent = [*forced, *[*dialect.stream_fields] * self.stream, *id_fields(self.workload) * self.with_id]
        return [name for name in sent if name and name not in self.workload.body]

    def _put_back(self, names: Sequence[str], without: Sequence[str], tokens: int) -> dict[str, Reply]:
        """Puts the fields back one at a time, and returns those that are refused."""
        refused: dict[str, Reply] = {}
        for index, name in enumerate(names):
            if refusal := self._refusal([*without, *refused, *names[index + 1 :]], tokens):
                refused[name] = refusal
        return refused

    def _refusal(self, without: Sequence[str], tokens: int = 1) -> Reply | None:
        """None also where the server is busy, failing or silent, which says nothing of the request."""
        if self._silent:
            return None
        control = self.front.control
        no_id = [name for name in id_fields(self.workload) if not (self.with_id or name in self.workload.body)]
        try:
            reply = small_request(
                control,
                self.workload,
                self.model,
                [*without, *no_id],
                stream=self.stream,
                tokens=tokens,
                request_id=self.request_id,
                support=self.support,
                timeout_s=min(control.timeout_s, _LIMIT_S),
            )
        except NoAnswer as error:
            self.inconclusive, self._silent = str(error), True
            return None
        if control.authorised(reply).status in _REFUSED or self._not_served(reply) or self._names_a_field(reply):
            return reply
        if reply.status != 200:
            self.inconclusive = reply.complaint
        return None

    def _names_a_field(self, reply: Reply) -> bool:
        return bool(set(re.findall(r"\w+", _failure(reply))) & {*CONSEQUENCES, *self.workload.body})

    def _other_shape(self, reply: Reply) -> bool:
        """Older llama-servers answer /api/chat as chat."""
        is_new = self.workload.dialect.decoder is not OpenAiAnswer
        return is_new and reply.status == 200 and bool(_CHAT_OR_HTML.match(reply.body))

    def _not_served(self, reply: Reply) -> bool:
        """A gateway may say so with a 500, and LM Studio with a 200."""
        said = _UNSUPPORTED.search(_failure(reply)) and not self._names_a_field(reply)
        return reply.status in _NOT_SERVED or bool(said) or self._other_shape(reply)

    def _unusable_error(self, reply: Reply) -> SlothoundError:
        front, complaint, endpoint = self.front, reply.complaint, self.workload.endpoint
        url, unsupported = front.control.url + self.workload.dialect.path, _UNSUPPORTED.search(complaint)
        names_listed_model = endpoint == "chat" and str(self.model) in complaint
        if self._other_shape(reply):
            complaint = f"it answers in another shape: {one_line(complaint.partition(': ')[2], 60)}"
        elif "model" in complaint.lower() and (names_listed_model or not (unsupported or front.listed_as(self.model))):
            return front.cannot_serve(self.model, complaint)
        if endpoint != "chat" and (unsupported or self._not_served(reply)):
            way_out = _WAYS_OUT.get(endpoint, "Use --set workload.endpoint=chat, or a server or a version that has it.")
            return CannotMeasure(
                f"clients.{self.client}: {url} does not serve the {endpoint} API ({complaint}). {way_out}"
            )
        if self._not_served(reply):
            return CannotMeasure(
                f"clients.{self.client}: nothing generates text at {url} ({complaint}). Check the path in --url, and "
                "workload.endpoint."
            )
        sent = f" for the model {one_line(self.model, 120)}" if self.model else ""
        return CannotMeasure(
            f"clients.{self.client}: {url} refuses even the plainest request{sent} ({complaint}). Check "
            "workload.model, workload.endpoint, and any field or header that the server requires."
        )
