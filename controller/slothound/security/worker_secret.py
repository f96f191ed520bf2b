"""The secret that a controller shares with the workers that others start."""

from slothound.errors import BadInput
from slothound.security.listening import is_loopback
from slothound.security.secrets import WORKER_SECRET, secret
from slothound.text import one_line

MIN_CHARS = 16
_HOW = "Give the controller and every worker the same value, such as one from: openssl rand -hex 16"


def worker_secret(host: str, option: str) -> str:
    """Empty if there is none, which will do only where `host` is a loopback address."""
    value = secret(WORKER_SECRET)
    if not (value or is_loopback(host)):
        raise BadInput(f"{option}: {one_line(host)} is not a loopback address, so {WORKER_SECRET} must be set. {_HOW}")
    if 0 < len(value) < MIN_CHARS:
        raise BadInput(f"{WORKER_SECRET} has fewer than {MIN_CHARS} characters, so it could be guessed. {_HOW}")
    return value
