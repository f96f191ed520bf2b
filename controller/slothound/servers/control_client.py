"""Requests to a server's control endpoints: bounded in time and size, never redirected, each on a new connection."""

import json
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urlencode

import msgspec

from slothound.errors import BadInput, CannotMeasure
from slothound.protocol.answer import error_message
from slothound.protocol.errors import ProtocolError
from slothound.protocol.http import Inflater
from slothound.protocol.request import Address
from slothound.security.secrets import API_KEY, redacted, request_headers, secret
from slothound.text import one_line

if TYPE_CHECKING:
    from http.client import HTTPResponse

MAX_BYTES = 64 * 1024 * 1024
LOADING_S = 120
HEALTH_S = 10
_HEADERS, _BODY_HEADERS = {"User-Agent": "slothound", "Accept": "*/*"}, {"Content-Type": "application/json"}


class NoAnswer(Exception):
    """The message says why."""


class Untrusted(NoAnswer):
    """The server's certificate did not verify."""


class Unreadable(NoAnswer):
    """It answered, but not with its slots or its gauges."""


class Reply(NamedTuple):
    status: int
    body: bytes

    def json(self) -> Any:
        """None unless it is a success, and JSON."""
        try:
            return msgspec.json.decode(self.body) if self.status == 200 else None
        except (ValueError, RecursionError):
            return None

    def field(self, name: str, kind: type) -> Any:
        return field(self.json(), name, kind)

    @property
    def loading(self) -> bool:
        return self.status == 503 and b"oading" in self.body

    @property
    def complaint(self) -> str:
        message = error_message(self.body.decode("utf-8", "replace"))
        return redacted(f"HTTP {self.status}: {message}" if message else f"HTTP {self.status}")


# LiteLLM's /health sends a real request to every model behind it, which would load them and add to the load.
LITELLM_HEALTH, LITELLM_ALIVE = "/health/liveliness", Reply(200, b'"I\'m alive!"')


def field(document: object, name: str, kind: type) -> Any:
    """A member of a server's JSON, or None if it is missing or of another type."""
    value = document.get(name) if isinstance(document, dict) else None
    return value if isinstance(value, kind) else None


class ControlClient:
    def __init__(
        self,
        url: str,
        certificates: str | None = None,
        headers: Mapping[str, str] | None = None,
        *,
        api_key: bool = True,
        timeout_s: float = 10,
    ) -> None:
        from slothound.security.tls import tls_context  # reports import the adapters, and should not load requests

        self.timeout_s = timeout_s
        self.api_key = secret(API_KEY) if api_key else ""
        self.address = Address.parse(url)
        self.url = self.address.url
        self.own_ports: deque[int] = deque(maxlen=64)  # of the latest connections, to tell them from other clients
        self._tls = tls_context(certificates) if self.address.tls else None
        self._headers = request_headers(headers or {}, api_key=api_key)
        self._health_path: str | None = None

    def request(
        self,
        path: str,
        body: object = None,
        *,
        params: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
        timeout_s: float | None = None,
    ) -> Reply:
        """A GET or, with a body, a POST. `headers` take the place of its own."""
        import ssl
        from http.client import HTTPConnection, HTTPException, HTTPSConnection  # a fifth of the CPU of requests

        timeout_s, (_, host, port, _, prefix) = timeout_s or self.timeout_s, self.address
        deadline = time.monotonic() + timeout_s
        connect = partial(HTTPSConnection, context=self._tls) if self._tls else HTTPConnection
        data = None if body is None else json.dumps(body).encode()
        given = {**_HEADERS, **(_BODY_HEADERS if data else {}), **(headers or self._headers), "Connection": "close"}
        sent = dict({name.lower(): (name, value) for name, value in given.items()}.values())
        try:
            with closing(connect(host, port, timeout=timeout_s)) as connection:
                connection.connect()
                self.own_ports.append(connection.sock.getsockname()[1])
                target = prefix + path + (f"?{urlencode(params)}" if params else "")
                connection.request("POST" if data else "GET", target, data, sent)
                with connection.getresponse() as response:
                    return Reply(response.status, _content(response, path, deadline))
        except TimeoutError:
            raise NoAnswer(f"no answer to {path} in {timeout_s:g} s") from None
        except (OSError, HTTPException, ValueError, ProtocolError) as error:
            kind = Untrusted if isinstance(error, ssl.SSLError) else NoAnswer
            raise kind(one_line(redacted(_root_cause(error)))) from None

    def health(self, timeout_s: float) -> Reply:
        if self._health_path is None:
            try:
                reply = self.request(LITELLM_HEALTH, timeout_s=timeout_s)
            except NoAnswer as error:  # it is most likely not LiteLLM, whose path would then be a false lead
                raise type(error)(str(error).replace(LITELLM_HEALTH, "/health")) from None
            if reply.status in (502, 504) or reply.loading:  # whatever is behind the proxy has not been heard yet
                return reply
            self._health_path = LITELLM_HEALTH if reply == LITELLM_ALIVE else "/health"
        return self.request(self._health_path, timeout_s=timeout_s)

    def healthy(self, timeout_s: float) -> bool:
        """Any answer will do, since not every server has /health, but for a model being loaded or a proxy's excuse."""
        try:
            reply = self.health(timeout_s)
        except NoAnswer:
            return False
        return not reply.loading and reply.status not in (502, 504)

    def wait_until_ready(self, patience_s: float = 0) -> int:
        """Waits while the server loads its model, and for `patience_s` while it is silent. Returns /health's status."""
        began_at = time.monotonic()
        while True:
            waited_s = time.monotonic() - began_at
            try:
                reply = self.health(min(HEALTH_S, self.timeout_s))
                if not reply.loading:
                    return reply.status
                if waited_s > LOADING_S:
                    raise CannotMeasure(f"{self.url} is still loading its model after {LOADING_S} s. Try again later.")
            except Untrusted as error:
                raise CannotMeasure(
                    f"No trusted TLS connection to {self.url}: {error}. If it uses an authority of your own, name its "
                    "certificate with --set server.ca_file=FILE. If it speaks plain HTTP, use http://."
                ) from None
            except NoAnswer as error:
                if time.monotonic() - began_at >= patience_s:
                    raise CannotMeasure(
                        f"Cannot reach {self.url}: {error}. Is the server running, and on that port?"
                    ) from None
            time.sleep(0.25)

    @contextmanager
    def must_answer(self, log_tail: Callable[[], str] = str) -> Iterator[None]:
        try:
            yield
        except NoAnswer as error:
            raise CannotMeasure(f"{self.url} stopped answering: {error}.{log_tail()}") from None

    def authorised(self, reply: Reply) -> Reply:
        if reply.status != 401:
            return reply
        way_out = f"Check {API_KEY}." if secret(API_KEY) else f"Set {API_KEY} in the environment."
        raise BadInput(f"{self.url} wants a valid API key ({reply.complaint}). {way_out}")


def _content(response: "HTTPResponse", path: str, deadline: float) -> bytes:
    content = bytearray()
    # A plain read would wait for a full buffer, however long a trickle of keep-alives takes to fill it.
    while chunk := response.read1(65536):
        content += chunk
        if len(content) > MAX_BYTES or time.monotonic() > deadline:
            raise NoAnswer(f"the answer to {path} does not end")
    if response.length:
        raise NoAnswer(f"the answer to {path} broke off")
    packed = response.getheader("Content-Encoding", "").lower() == "gzip"
    return Inflater(MAX_BYTES).feed(bytes(content)) if packed else bytes(content)


def _root_cause(error: BaseException) -> str:
    while cause := error.__cause__ or error.__context__:
        error = cause
    return getattr(error, "verify_message", None) or getattr(error, "strerror", None) or str(error)
