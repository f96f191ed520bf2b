"""Where the page listens."""

from slothound.errors import CannotMeasure
from slothound.servers.launch.commands import free_port
from slothound.text import one_line

LOOPBACK = "127.0.0.1"


def web_port(host: str, port: int) -> int:
    """`port`, or a free one for 0."""
    try:
        return free_port(host, port)
    except (CannotMeasure, OverflowError):
        raise CannotMeasure(
            f"The page cannot listen on {one_line(host)}:{port}. Is that in use, or not an address of this machine? "
            "Choose another --web-port or --web-host."
        ) from None
