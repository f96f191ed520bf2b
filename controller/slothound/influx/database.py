"""Where the points go, and what a failed write means.

Every write is synchronous: the client's batching interface loses errors, and blocks on closing during an outage.
"""

import os
from dataclasses import dataclass
from http import HTTPStatus

from influxdb_client.client.influxdb_client import InfluxDBClient
from influxdb_client.rest import ApiException
from influxdb_client.service.write_service import WriteService
from urllib3.exceptions import HTTPError
from urllib3.exceptions import TimeoutError as TimedOut

from slothound.errors import BadInput, CannotMeasure
from slothound.scenario.target import checked_url
from slothound.secrets import redacted, secret
from slothound.text import one_line
from slothound.tls import tls_context

TOKEN, BUCKET, ORG = "SLOTHOUND_INFLUX_TOKEN", "SLOTHOUND_INFLUX_BUCKET", "SLOTHOUND_INFLUX_ORG"
WRITE_TIMEOUT_S = 30
CHECK_TIMEOUT_S = 2


class Unreachable(CannotMeasure):
    """The same write may succeed later."""


class Refused(BadInput):
    """It would be refused again."""


class BadPoints(Refused):
    """The token and the bucket are right, and the body is not."""


def base_url(text: str, place: str) -> str:
    if "@" in text:
        raise BadInput(f"{place}: the URL holds a user name or password. Take it out; InfluxDB's go in {TOKEN}.")
    try:
        return checked_url(text).rstrip("/")
    except BadInput:
        raise BadInput(
            f"{place}: give an http:// or https:// base address with no query, such as http://localhost:8086."
        ) from None


@dataclass(frozen=True)
class Database:
    url: str
    bucket: str
    org: str

    @classmethod
    def at(cls, url: str) -> "Database":
        bucket, org = (os.environ.get(name, "").strip() or "slothound" for name in (BUCKET, ORG))
        return cls(base_url(url, "--influx"), bucket, org)

    def check(self, timeout_s: float = CHECK_TIMEOUT_S) -> None:
        """Tries the token and the bucket with a write that holds no point."""
        try:
            self.write(b"\n", timeout_s)
        except BadPoints:
            return  # InfluxDB 2 and 3 may object to the empty body, which they read last

    def write(self, lines: bytes, timeout_s: float = WRITE_TIMEOUT_S) -> None:
        context = tls_context(None) if self.url.startswith("https:") else None
        with InfluxDBClient(self.url, secret(TOKEN), timeout=int(timeout_s * 1000), ssl_context=context) as client:
            try:
                _, status, _ = WriteService(client.api_client).post_write_with_http_info(  # type: ignore[no-untyped-call]
                    self.org, self.bucket, lines, precision="ns", content_type="text/plain; charset=utf-8"
                )
            except ApiException as error:
                raise self._failure(error.status, error.body or error.reason or "") from None
            except (HTTPError, OSError) as error:
                # urllib3 counts a refused connection among its timeouts, so the root cause comes first.
                cause = getattr(error.__cause__, "strerror", None) or (
                    f"no answer in {timeout_s:g} s" if isinstance(error, TimedOut) else one_line(str(error), 120)
                )
                raise Unreachable(f"InfluxDB at {self.url} cannot be reached ({cause}).") from None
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
                f"{place} {'refused the token' if secret(TOKEN) else 'wants a token'} ({said}). Set {TOKEN} to one "
                f"that may write to {self.bucket!r}; for InfluxDB 1 it is USER:PASSWORD."
            )
        if status == 404:
            return Refused(
                f"{place} has no bucket {self.bucket!r} ({said}). Create it, or name another in {BUCKET} and {ORG}. "
                "If it exists, check that this is the address of InfluxDB 1.8 or later."
            )
        if status in (400, 413, 422):
            return BadPoints(
                f"{place} refused points ({said}). Name a bucket in {BUCKET} that is slothound's alone, "
                "and keeps data as old as this run."
            )
        return Refused(f"{self.url} does not answer as InfluxDB does ({said}). Check the address in --influx.")
