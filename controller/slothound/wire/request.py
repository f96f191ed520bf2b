"""A generation request in each dialect, and the server's address."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

import msgspec

PATHS = {"chat": "/v1/chat/completions", "completions": "/v1/completions", "completion": "/completion"}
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
    """Builds one client's requests."""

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
        self._limit = "n_predict" if endpoint == "completion" else "max_tokens"
        self._fields: dict[str, Any] = {"stream": stream}
        if model:
            self._fields["model"] = model
        if ignore_eos:
            self._fields["ignore_eos"] = True
        if stream and endpoint != "completion":
            self._fields["stream_options"] = {"include_usage": True}
        self._fields |= extra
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

    def body(self, messages: Sequence[Message], output_tokens: int, seed: int) -> bytes:
        prompt = {"messages": messages} if self._chat else {"prompt": plain_text(messages)}
        return msgspec.json.encode({**prompt, self._limit: output_tokens, "seed": seed, **self._fields})

    def message(self, body: bytes) -> bytes:
        return b"%b%d\r\n\r\n%b" % (self._head, len(body), body)
