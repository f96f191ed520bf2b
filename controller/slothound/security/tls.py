"""One rule of trust for every connection: the usual authorities, or else the one that the scenario names."""

import re
import ssl
from pathlib import Path
from typing import Any

import certifi
import requests
from requests.adapters import HTTPAdapter

from slothound.errors import BadInput


def read_certificates(ca_file: str | None, option: str = "server.ca_file") -> str | None:
    if ca_file is None:
        return None
    try:
        text = Path(ca_file).read_text("ascii", "ignore")
        ssl.create_default_context(cadata=text or "empty")
    except OSError as error:
        raise BadInput(f"{option}: {ca_file} cannot be read as PEM certificates ({error.strerror or error}).") from None
    # A bundle may hold a private key too, and this text travels to the workers.
    return "\n".join(re.findall(r"-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", text, re.DOTALL))


def tls_context(certificates: str | None) -> ssl.SSLContext:
    context = ssl.create_default_context(cadata=certificates)
    if certificates is None:
        context.load_verify_locations(certifi.where())  # Python from python.org does not see a Mac's keychain
    return context


class _Adapter(HTTPAdapter):
    """Makes requests follow that rule."""

    def __init__(self, context: ssl.SSLContext | None) -> None:
        self._context = context
        super().__init__(pool_maxsize=4096)

    def init_poolmanager(self, *args: Any, **kwargs: Any) -> None:
        super().init_poolmanager(*args, ssl_context=self._context, **kwargs)

    def cert_verify(self, *args: Any, **kwargs: Any) -> None:
        """Left to the context, which requests would otherwise load its own authorities into."""


def session(url: str, context: ssl.SSLContext | None) -> requests.Session:
    """It ignores the environment's proxies, which would be measured as if they were the server."""
    made = requests.Session()
    made.trust_env = False
    made.mount(url, _Adapter(context))
    return made
