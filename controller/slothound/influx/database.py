"""Where the points go, and what a failed write means.

Every write is synchronous: the client's batching interface loses errors, and blocks on closing during an outage.
It uses the layer beneath InfluxDBClient, which light_client.py can load alone.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from http import HTTPStatus

from influxdb_client._sync.api_client import ApiClient
from influxdb_client.configuration import Configuration
from influxdb_client.rest import ApiException
from influxdb_client.service.write_service import WriteService
from urllib3.exceptions import HTTPError, ProtocolError
from urllib3.exceptions import TimeoutError as TimedOut

from slothound.errors import BadInput, CannotMeasure
from slothound.scenario.target import checked_url
from slothound.security.secrets import redacted, secret
from slothound.security.tls import tls_context
from slothound.text import one_line

TOKEN, BUCKET, ORG = "SLOTHOUND_INFLUX_TOKEN", "SLOTHOUND_INFLUX_BUCKET", "SLOTHOUND_INFLUX_ORG"
WRITE_TIMEOUT_S = 30
CHECK_TIMEOUT_S = 2
BODY_BYTES = 5_000_000  # InfluxDB 3 takes 10 MB, and the others more
_BUFFERED_BYTES = 128 * 1024  # a smaller body is sent whole before any proxy can hang up on it
_COMPOSE_TOKEN = "docker compose exec influxdb cat /credentials/influxdb-token"


class Unreachable(CannotMeasure):
    """The same write may succeed later."""


class Refused(BadInput):
    """It would be refused again."""


class BadPoints(Refused):
    """The token and the bucket are right, and the body is not."""


class TooLarge(Refused):
    """A smaller body may pass."""


def joined(batches: Iterable[bytes], limit_bytes: int = BODY_BYTES) -> Iterator[bytes]:
    """As few bodies as will do, since InfluxDB 3 takes a second to answer each. No batch is split."""
    waiting: list[bytes] = []
    size_bytes = 0
    for batch in batches:
        if waiting and size_bytes + len(batch) > limit_bytes:
            yield b"\n".join(waiting)
            waiting, size_bytes = [], 0
        waiting.append(batch)
        size_bytes += len(batch) + 1
    if waiting:
        yield b"\n".join(waiting)


def base_url(text: str, place: str) -> str:
    if "@" in text:
        raise BadInput(f"{place}: the URL holds a user name or password. Take it out; InfluxDB's go in {TOKEN}.")
    try:
        return checked_url(text).rstrip("/")
    except BadInput:
        raise BadInput(
            f"{place}: give an http:// or https:// base address with no query, such as http://localhost:8086."
        ) from None


class Database:
    def __init__(self, url: str) -> None:
        self.url = base_url(url, "--influx")
        self.bucket, self.org = (os.environ.get(name, "").strip() or "slothound" for name in (BUCKET, ORG))
        self._token = secret(TOKEN, after_user=True)
        self._tls = tls_context(None) if self.url.startswith("https:") else None
        self.body_bytes = BODY_BYTES  # it shrinks to what InfluxDB, and any proxy in front of it, takes

    def check(self, timeout_s: float = CHECK_TIMEOUT_S) -> None:
        """Tries the token and the bucket with a write that holds no point."""
        with suppress(BadPoints):  # InfluxDB 2 and 3 may object to the empty body, which they read last
            self._post(b"\n", timeout_s)

    def write(self, lines: bytes) -> None:
        if len(lines) > self.body_bytes and b"\n" in lines:
            for body in joined(lines.split(b"\n"), self.body_bytes):
                self.write(body)
            return
        try:
            self._post(lines, WRITE_TIMEOUT_S)
        except TooLarge:
            if b"\n" not in lines:
                raise
            self.body_bytes = len(lines) // 2
            self.write(lines)

    def _post(self, lines: bytes, timeout_s: float) -> None:
        settings = Configuration()  # type: ignore[no-untyped-call]
        settings.host, settings.timeout, settings.ssl_context = self.url, int(timeout_s * 1000), self._tls
        login = ("Authorization", f"Token {self._token}") if self._token else ()
        client = ApiClient(settings, *login)  # type: ignore[no-untyped-call]
        try:
            _, status, _ = WriteService(client).post_write_with_http_info(  # type: ignore[no-untyped-call]
                self.org, self.bucket, lines, precision="ns", content_type="text/plain; charset=utf-8"
            )
        except ApiException as error:
            raise self._failure(error.status, error.body or error.reason or "") from None
        except (HTTPError, OSError) as error:
            if isinstance(error, ProtocolError) and len(lines) > _BUFFERED_BYTES:
                raise self._failure(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, "") from None  # some only hang up
            # urllib3 counts a refused connection among its timeouts, so the root cause comes first.
            cause = getattr(error.__cause__, "strerror", None) or (
                f"no answer in {timeout_s:g} s" if isinstance(error, TimedOut) else one_line(str(error), 120)
            )
            raise Unreachable(f"InfluxDB at {self.url} cannot be reached ({cause}).") from None
        finally:
            client.rest_client.pool_manager.clear()
        if status != HTTPStatus.NO_CONTENT:
            raise self._failure(status, "")

    def _failure(self, status: int, body: str | bytes) -> Unreachable | Refused:
        text = one_line(redacted(body if isinstance(body, str) else body.decode("utf-8", "replace")), 200)
        said = f"HTTP {status}: {text}" if text else f"HTTP {status}"
        place = f"InfluxDB at {self.url}"
        if not status or status >= 500 or status in (408, 429):
            return Unreachable(f"{place} cannot take points now ({said if status else text}).")
        if status in (401, 403):
            return Refused(
                f"{place} {'refused the token' if self._token else 'wants a token'} ({said}). Set {TOKEN} to one "
                f"that may write to {self.bucket!r}; for InfluxDB 1 it is USER:PASSWORD. For slothound's own "
                f"containers: export {TOKEN}=$({_COMPOSE_TOKEN})"
            )
        if status == 404:
            return Refused(
                f"{place} has no bucket {self.bucket!r} ({said}). Create it, or name another in {BUCKET} and {ORG}. "
                "If it exists, check that this is the address of InfluxDB 1.8 or later."
            )
        if status == 413:
            return TooLarge(
                f"{place} refuses even a single point as too large ({said}). Raise the limit on a request's body "
                "there, or in the proxy in front of it (nginx: client_max_body_size)."
            )
        if status in (400, 422):
            return BadPoints(
                f"{place} refused points ({said}). Name a bucket in {BUCKET} that is slothound's alone, "
                "and keeps data as old as this run."
            )
        return Refused(f"{self.url} does not answer as InfluxDB does ({said}). Check the address in --influx.")
