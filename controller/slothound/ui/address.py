"""Where the page listens."""

import ipaddress
import logging

from slothound.errors import CannotMeasure
from slothound.server.commands import free_port
from slothound.text import one_line

LOOPBACK = "127.0.0.1"


def web_port(host: str, port: int, *, has_login: bool = False) -> int:
    """`port`, or a free one for 0. It warns of a page that other machines can use."""
    try:
        port = free_port(host, port)
    except (CannotMeasure, OverflowError):
        raise CannotMeasure(
            f"The page cannot listen on {one_line(host)}:{port}. Is that in use, or not an address of this machine? "
            "Choose another --web-port or --web-host."
        ) from None
    if not (has_login or _is_loopback(host)):
        logging.getLogger("slothound").warning("The page has no login: whoever can reach it can start load")
    return port


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
