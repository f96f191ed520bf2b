"""A generation request in each dialect, and the server's address."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

import msgspec

PATHS = {"chat": "/v1/chat/completions", "completions": "/v1/completions", "completion": "/completion"}
LIMITS = {
    "chat": ("max_tokens", "max_completion_tokens"),
    "completions": ("max_tokens", "max_completion_tokens"),
    "completion": ("n_predict",),
}
Message = dict[str, Any]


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
        for suffix in (*PATHS.values(), "/v1"):
            prefix = prefix.removesuffix(suffix)
        tls = parts.scheme == "https"
        return cls(tls, parts.hostname or "", parts.port or (443 if tls else 80), parts.netloc, quote(prefix, "/%:@"))

    @property
    def url(self) -> str:
        return f"http{'s' * self.tls}://{self.authority}{self.prefix}"


def plain_text(messages: Sequence[Message]) -> str:
    """A conversation for an endpoint that takes no messages."""
    contents = (message.get("content") or "" for message in messages)
    return "\n".join(
        content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
        for content in contents
    )


class Dialect:
    """Builds one client's requests. A field that is None in `extra` is left out."""

    def __init__(
        self,
        address: Address,
        endpoint: str,
        *,
        model: str | None,
        stream: bool,
        ignore_eos: bool,
        headers: Mapping[str, str],
        extra: Mapping[str, Any],
    ) -> None:
        self.url = address.url + PATHS[endpoint]
        self._chat = endpoint == "chat"
        dropped = {name for name, value in extra.items() if value is None}
        self._limit = next((name for name in LIMITS[endpoint] if name not in dropped), None)
        fields: dict[str, Any] = {"stream": stream}
        if model:
            fields["model"] = model
        if ignore_eos and self._limit:  # with no limit, the answer would never end
            fields["ignore_eos"] = True
        if stream and endpoint != "completion":
            fields["stream_options"] = {"include_usage": True}
        self._fields = {name: value for name, value in (fields | dict(extra)).items() if name not in dropped}
        self.sends_id = "seed" not in extra
        self.fixes_length = bool(self._limit and self._fields.get("ignore_eos")) and "stop" not in self._fields
        defaults = {
            "Host": address.authority,
            "User-Agent": "slothound",
            "Content-Type": "application/json",
            "Accept": "text/event-stream" if stream else "application/json",
            "Accept-Encoding": "gzip",  # as browsers and SDKs ask, so that a proxy's compression shows
        }
        self.headers = {name.title(): value for name, value in (defaults | dict(headers)).items()}
        lines = [f"POST {address.prefix}{PATHS[endpoint]} HTTP/1.1", *map(": ".join, self.headers.items())]
        self._head = "\r\n".join([*lines, "Content-Length: "]).encode()

    def fields(self, messages: Sequence[Message], output_tokens: int, seed: int) -> dict[str, Any]:
        fields: dict[str, Any] = {"messages": messages} if self._chat else {"prompt": plain_text(messages)}
        if self._limit:
            fields[self._limit] = output_tokens
        if self.sends_id:
            fields["seed"] = seed
        return fields | self._fields

    def body(self, messages: Sequence[Message], output_tokens: int, seed: int) -> bytes:
        return msgspec.json.encode(self.fields(messages, output_tokens, seed))

    def message(self, body: bytes) -> bytes:
        return b"%b%d\r\n\r\n%b" % (self._head, len(body), body)
