"""The server's address, and a client's requests as bytes."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

import msgspec

from slothound.protocol.answer import Answer
from slothound.protocol.dialects import DIALECTS
from slothound.protocol.dialects.base import Dialect, Tool, WireMessage
from slothound.protocol.sampling_ids import SamplingIds


class Address(NamedTuple):
    tls: bool
    host: str
    port: int
    authority: str
    prefix: str

    @classmethod
    def parse(cls, url: str) -> "Address":
        """Takes a URL with or without a path prefix, /v1, an endpoint's path or a trailing slash."""
        parts = urlsplit(url)
        prefix = parts.path.rstrip("/")
        for suffix in (*(dialect.path for dialect in DIALECTS.values()), "/v1"):
            prefix = prefix.removesuffix(suffix)
        tls = parts.scheme == "https"
        return cls(tls, parts.hostname or "", parts.port or (443 if tls else 80), parts.netloc, quote(prefix, "/%:@"))

    @property
    def url(self) -> str:
        return f"http{'s' * self.tls}://{self.authority}{self.prefix}"


class ApiSupport(msgspec.Struct, frozen=True):
    """What was found, before the load, of how a server takes one client's API."""

    defaults: dict[str, float] = {}  # its own top_p, temperature, top_k and ignore_eos, where it tells them
    heeds_extensions: bool = True  # see Dialect.extended
    added_tokens: int = 0  # what it counts in each prompt, and its tokenizer does not show


class RequestBuilder:
    """Builds one client's requests. A field that is None in `extra` is left out."""

    def __init__(
        self,
        address: Address,
        dialect: Dialect,
        *,
        model: str | None,
        stream: bool,
        ignore_eos: bool,
        headers: Mapping[str, str],
        extra: Mapping[str, Any],
        api_key: str = "",
        support: ApiSupport | None = None,
        first_id: int = 0,
    ) -> None:
        self.dialect, self.url = dialect, address.url + dialect.path
        extra = dialect.flat(extra)
        dropped = {name for name, value in extra.items() if value is None}
        self._limit_field = next((name for name in dialect.limit_fields if name not in dropped), None)
        support = support or ApiSupport()
        heeded = support.heeds_extensions or not dialect.extended
        self._id_field = dialect.id_field if heeded and dialect.id_field not in extra else None
        by_sampling = dialect.takes_sampling_ids and not (heeded and dialect.id_field)
        self._sampling_ids = SamplingIds(support.defaults if by_sampling else {}, extra, first_id)
        force_field = self._limit_field and dialect.force_length_field  # with no limit, the answer would never end
        fields: dict[str, Any] = {"stream": stream} if dialect.generates else {}
        if model:
            fields["model"] = model
        if ignore_eos and force_field:
            fields[force_field] = True
        if stream:
            fields |= dialect.stream_fields
        self._fields = {name: value for name, value in (fields | dict(extra)).items() if name not in dropped}
        self._sends_tools = dialect.takes_messages and "tools" not in extra
        by_default = self._limit_field and support.defaults.get("ignore_eos")
        forced = heeded and self._fields.get(force_field or "", by_default)
        self.fixes_length = bool(forced) and not self._fields.keys() & {"stop", "stop_sequences"}
        defaults = {
            "Host": address.authority,
            "User-Agent": "slothound",
            "Content-Type": "application/json",
            "Accept": dialect.framer.content_type if stream else "application/json",
            "Accept-Encoding": "gzip",  # as browsers and SDKs ask, so that a proxy's compression shows
            **dialect.headers(api_key),
        }
        self.headers = {name.title(): value for name, value in (defaults | dict(headers)).items()}
        lines = [f"POST {address.prefix}{dialect.path} HTTP/1.1", *map(": ".join, self.headers.items())]
        self._head = "\r\n".join([*lines, "Content-Length: "]).encode()

    def sends_id(self, request_id: int) -> bool:
        return self._id_field is not None or self._sampling_ids.carries(request_id)

    def answer(self, messages: Sequence[WireMessage], *, keep_text: bool) -> Answer:
        """A decoder for the answer to these messages."""
        answer = self.dialect.decoder(keep_text=keep_text)
        if not self.dialect.generates:
            best = self._fields.get("top_n")
            answer.asked_results = min(len(messages), best) if isinstance(best, int) else len(messages)
        return answer

    def fields(
        self, messages: Sequence[WireMessage], output_tokens: int, request_id: int, tools: Sequence[Tool] = ()
    ) -> dict[str, Any]:
        named = ((self._limit_field, output_tokens), (self._id_field, request_id))
        own: dict[str, Any] = {name: value for name, value in named if name}
        own |= self._sampling_ids.fields(request_id)
        if tools and self._sends_tools:
            own["tools"] = list(map(self.dialect.tool, tools))
        return self.dialect.body(messages, own | self._fields)

    def body(
        self, messages: Sequence[WireMessage], output_tokens: int, request_id: int, tools: Sequence[Tool] = ()
    ) -> bytes:
        return msgspec.json.encode(self.fields(messages, output_tokens, request_id, tools))

    def with_head(self, body: bytes) -> bytes:
        return b"%b%d\r\n\r\n%b" % (self._head, len(body), body)
