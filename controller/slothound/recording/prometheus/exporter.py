"""`slothound watch --prometheus-port`: serves the metrics, on the watch's own event loop."""

import hmac
import time
from collections.abc import Iterable
from typing import Any

from gevent.pywsgi import WSGIServer
from prometheus_client import CollectorRegistry, make_wsgi_app

from slothound.errors import BadInput, CannotMeasure
from slothound.listening import is_loopback
from slothound.recording.prometheus.metrics import WatchMetrics
from slothound.recording.watch.observer import LiveWatch, WatchObserver
from slothound.security.secrets import secret
from slothound.text import one_line

TOKEN = "SLOTHOUND_PROMETHEUS_TOKEN"


class PrometheusExporter(WatchObserver):
    """It listens from the moment it is made. With a token in the environment, a scrape must bear it."""

    def __init__(self, host: str, port: int) -> None:
        host, self._token = host.strip("[]"), secret(TOKEN)
        if not (self._token or is_loopback(host)):
            raise BadInput(
                f"--prometheus-host: {one_line(host)!r} is not a loopback address, and the metrics name your clients. "
                f"Set {TOKEN} here, and give Prometheus the same value as its bearer token."
            )
        self._metrics, registry = WatchMetrics(time.time), CollectorRegistry()
        registry.register(self._metrics)
        self._serve_metrics = make_wsgi_app(registry)
        place = f"[{host}]" if ":" in host else host
        self._server = WSGIServer((host, port), self._serve, log=None, error_log=None)
        try:
            self._server.start()
        except (OSError, UnicodeError):
            raise CannotMeasure(
                f"--prometheus-port: cannot listen on {one_line(place)}:{port}. "
                "Is it in use, or not an address of this machine?"
            ) from None
        self.url = f"http://{place}:{self._server.server_port}/metrics"

    def _serve(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        given = environ.get("HTTP_AUTHORIZATION", "").encode()
        if self._token and not hmac.compare_digest(given, f"Bearer {self._token}".encode()):
            start_response("401 Unauthorized", [("WWW-Authenticate", "Bearer")])
            return [f"Send the watch's {TOKEN} as a bearer token.\n".encode()]
        return list(self._serve_metrics(environ, start_response))

    def watch_tick(self, live: LiveWatch) -> None:
        self._metrics.add(live)

    def close(self) -> None:
        self._server.stop()
