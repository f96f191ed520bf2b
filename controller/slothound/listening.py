"""Who may reach what slothound listens on: nobody beyond loopback without a secret."""

import ipaddress
import socket

from slothound.errors import BadInput
from slothound.security.secrets import API_KEY, WORKER_SECRET, secret
from slothound.text import one_line

MIN_CHARS = 16
_HOW = "Give the controller and every worker the same value, such as one from: openssl rand -hex 16"


def is_loopback(host: str) -> bool:
    """Whether every address of `host` is this machine's own. A name that does not resolve is not."""
    try:
        found = socket.getaddrinfo(host.strip("[]"), None, type=socket.SOCK_STREAM)
        return all(ipaddress.ip_address(address[0]).is_loopback for *_, address in found)
    except (OSError, ValueError):
        return False


def require_key_beyond_loopback(host: str, place: str) -> None:
    if not (is_loopback(host) or secret(API_KEY)):
        raise BadInput(
            f"{place}: {one_line(host)} is not a loopback address, so anyone on that network could use the server. "
            f"Set {API_KEY} here and wherever its clients run, or listen on 127.0.0.1."
        )


def worker_secret(host: str, option: str) -> str:
    """Shared by a controller and the workers that others start. It may be empty only where `host` is loopback."""
    value = secret(WORKER_SECRET)
    if not (value or is_loopback(host)):
        raise BadInput(f"{option}: {one_line(host)} is not a loopback address, so {WORKER_SECRET} must be set. {_HOW}")
    if 0 < len(value) < MIN_CHARS:
        raise BadInput(f"{WORKER_SECRET} has fewer than {MIN_CHARS} characters, so it could be guessed. {_HOW}")
    return value
