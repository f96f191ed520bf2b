"""HOST:PORT, as the command line takes it."""

from slothound.errors import BadInput
from slothound.text import one_line

DEFAULT_PORT = 5557


def host_and_port(text: str, option: str) -> tuple[str, int]:
    host, colon, port = text.rpartition(":")
    if not colon or text.endswith("]"):
        host, port = text, str(DEFAULT_PORT)
    if not (host and port.isdecimal() and 0 < int(port) < 65536) or "/" in host:
        raise BadInput(f"{option}: {one_line(text)!r} is not HOST:PORT, such as 10.0.0.5:{DEFAULT_PORT}.")
    return host, int(port)
