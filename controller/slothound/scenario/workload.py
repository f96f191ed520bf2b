"""What a client asks for."""

import re
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import BeforeValidator, Field, JsonValue, field_validator

from slothound.protocol.dialects import DIALECTS
from slothound.protocol.dialects.base import Dialect
from slothound.scenario.agent import AGENT_DEFAULTS, Agent, agent_block
from slothound.scenario.base import Block, Invalid
from slothound.scenario.distributions import Lasting, Length, OutputLength
from slothound.scenario.file_options import LengthScale, Slice, TimeUnit
from slothound.scenario.units import Flag, Text, TokenCount, number
from slothound.security.header_values import ONLY_VARIABLES, VARIABLE

if TYPE_CHECKING:
    Endpoint = str
else:
    Endpoint = Literal[*DIALECTS]
ENDPOINT_PATHS = {dialect.path: name for name, dialect in DIALECTS.items()}
FILE_OPTIONS = ("slice", "scale", "output_scale", "time_unit")

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"[\t -~]*")
_SECRET_HEADERS = {"authorization", "proxy-authorization", "x-api-key", "api-key", "cookie"}
_FRAMING_HEADERS = {"content-length", "transfer-encoding"}
_LIMIT_FIELDS = [name for dialect in DIALECTS.values() for name in dialect.limit_fields]
_OWN_BODY_FIELDS = {
    "stream": "the client's kind (and `stream`, on a buffered client)",
    **dict.fromkeys(_LIMIT_FIELDS, "workload.output_tokens"),
    **dict.fromkeys(("prompt", "messages"), "workload.prompts or workload.prompt_tokens"),
}


def endpoint_name(value: object) -> object:
    return ENDPOINT_PATHS.get(value, value) if isinstance(value, str) else value


def _check_header(name: str, value: str) -> None:
    """No message repeats the value, which may be a secret."""
    if not _HEADER_NAME.fullmatch(name):
        raise Invalid("has a header whose name holds a space, a colon or another character that HTTP forbids.")
    if name.lower() in _FRAMING_HEADERS:
        raise Invalid("is set by slothound, from the request's body. Remove it.", name)
    if not _HEADER_VALUE.fullmatch(value):
        raise Invalid("holds a line break or another character that is not printable ASCII.", name)
    if "${SLOTHOUND_INFLUX_TOKEN}" in value:
        raise Invalid("would send the InfluxDB token to the server under test. Use another variable.", name)
    if "${" in re.sub(VARIABLE, "", value):
        raise Invalid("can read only variables that are written like ${SLOTHOUND_NAME}, in capitals.", name)
    if name.lower() in _SECRET_HEADERS and not ONLY_VARIABLES.fullmatch(value):
        raise Invalid(
            "holds a secret, and scenarios are copied into run folders. Set SLOTHOUND_API_KEY in the environment "
            "for a bearer key, or write ${SLOTHOUND_NAME} here and set that variable.",
            name,
        )


class Workload(Block):
    prompt_tokens: Length = 128
    """The prompt's length as the server counts it, chat template included. In a conversation, each user turn's."""
    output_tokens: OutputLength = 256
    """A number, a distribution, or {lasting: 8s} for as many as take that long on this server."""
    prompts: Text | None = None
    """A file of prompts, a trace, llama-server's log, or a folder of sessions."""
    slice: Slice | None = None
    """Use only this stretch of the file's time."""
    scale: LengthScale = 1
    """Multiplies the lengths that the file gives."""
    output_scale: LengthScale | None = None
    """In place of `scale`, for the outputs."""
    time_unit: TimeUnit | None = None
    """Of the file's times, where its format leaves that in doubt."""
    inputs: Annotated[int, Field(ge=1, le=2048), BeforeValidator(number)] = 1
    """For embeddings, the inputs in each request; for rerank, the documents. Each has `prompt_tokens`."""
    unique: Flag = True
    """Start every conversation with words of its own, so that the prompt cache cannot flatter the result."""
    text_seed: Annotated[int, Field(ge=0), BeforeValidator(number)] | None = None
    """Picks one generated text, which every request then sends, in every cell and run."""
    shared_prefix_tokens: TokenCount = 0
    """How many of `prompt_tokens` are the same in every request, like a system prompt."""
    turns: Annotated[int, Field(ge=1, le=1000), BeforeValidator(number)] = 1
    """Requests per conversation. Each one sends the earlier turns and answers again."""
    next_turn_tokens: Length | None = None
    """The length of each user turn after the first, in place of `prompt_tokens`: short questions on a long text."""
    agent: Annotated[Agent | None, BeforeValidator(agent_block)] = None
    """Makes each conversation a coding agent's session, by default of 12 turns with answers of 100 tokens."""
    ignore_eos: Flag = True
    """Make the server generate all of `output_tokens`. Many ignore that, so the prompt also asks for a long story."""
    endpoint: Annotated[Endpoint, BeforeValidator(endpoint_name)] = "chat"
    """The API: OpenAI's, Anthropic's `messages`, Ollama's /api/chat or llama-server's /completion."""
    model: Text | None = None
    """The model's name in requests. By default the server is asked."""
    headers: dict[str, Text] = Field(default={})
    """Extra headers. `${SLOTHOUND_NAME}` in a value is read from the worker's environment."""
    body: dict[str, JsonValue] = Field(default={})
    """Extra fields of the request body. A null leaves a field out, also one that slothound adds."""

    @field_validator("headers")
    @classmethod
    def _check_headers(cls, headers: dict[str, str]) -> dict[str, str]:
        seen = set()
        for name, value in headers.items():
            _check_header(name, value)
            if name.lower() in seen:
                raise Invalid("is given twice: header names ignore case.", name)
            seen.add(name.lower())
        return headers

    @field_validator("body")
    @classmethod
    def _check_body(cls, body: dict[str, JsonValue]) -> dict[str, JsonValue]:
        for field, source in _OWN_BODY_FIELDS.items():
            if field in body and not (field in _LIMIT_FIELDS and body[field] is None):
                renaming = " With max_tokens: null, it is sent under this name." * (field == "max_completion_tokens")
                raise Invalid(f"is set by slothound, from {source}. Use that instead.{renaming}", field)
        return body

    @property
    def dialect(self) -> Dialect:
        return DIALECTS[self.endpoint]

    @property
    def prompts_key(self) -> str | None:
        """Equal for workloads that take the same entries from the same file."""
        options = self.model_dump(include=set(FILE_OPTIONS), exclude_defaults=True)
        return self.prompts and self.prompts + f" {options}" * bool(options)

    @property
    def output_length(self) -> Length:
        """`output_tokens`. One that is yet to be sized counts as the least that it can be."""
        return Lasting.LEAST_TOKENS if isinstance(self.output_tokens, Lasting) else self.output_tokens

    @property
    def named_model(self) -> str | None:
        """A `model` in `body` is what the server gets. Empty where `body` leaves the model out."""
        return str(self.body["model"] or "") if "model" in self.body else self.model or None

    def over(self, shared: "Workload") -> "Workload":
        """The keys that this workload was given, over `shared`. Blocks are merged key by key."""
        own = self.given()
        if self.agent and shared.agent:
            own["agent"] = shared.agent.model_copy(update=self.agent.given())
        if own.get("agent", shared.agent):
            own = AGENT_DEFAULTS | shared.given() | own
        own_headers = {name.lower() for name in self.headers}
        headers = {name: value for name, value in shared.headers.items() if name.lower() not in own_headers}
        if not DIALECTS[own.get("endpoint", shared.endpoint)].generates:  # so that no output is sized or expected
            own |= {"output_tokens": 1, "ignore_eos": False}
        return shared.model_copy(update=own | {"headers": headers | self.headers, "body": shared.body | self.body})
