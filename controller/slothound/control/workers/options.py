"""Where the workers come from, as the command line says it."""

from typing import Annotated, NamedTuple

from slothound.errors import BadInput
from slothound.text import one_line

DEFAULT_PORT = 5557


class WorkerOptions(NamedTuple):
    """Each field is an option of every command that starts workers: its type, metavar, help, and any limits."""

    # By default, as many as the users need, or none beside remote ones.
    workers: Annotated[int | None, "N", "Worker processes on this machine.", ("min", 0), ("max", 256)] = None
    ssh: Annotated[list[str] | None, "HOST", "Start a worker there, through ssh. May be repeated."] = None
    ssh_command: Annotated[str, "COMMAND", "Your ssh, with its options."] = "ssh"
    remote_command: Annotated[str, "COMMAND", "How slothound is called there."] = "slothound"
    bind: Annotated[
        str | None, "HOST:PORT", "Listen for workers here. Beyond loopback, all need one SLOTHOUND_WORKER_SECRET."
    ] = None
    expect_workers: Annotated[int, "N", "Wait for this many to join through --bind.", ("min", 0)] = 0

    @property
    def remote(self) -> bool:
        return bool(self.ssh or self.expect_workers)


def host_and_port(text: str, option: str) -> tuple[str, int]:
    host, colon, port = text.rpartition(":")
    if not colon or text.endswith("]"):
        host, port = text, str(DEFAULT_PORT)
    if not (host and port.isdecimal() and 0 < int(port) < 65536) or "/" in host:
        raise BadInput(f"{option}: {one_line(text)!r} is not HOST:PORT, such as 10.0.0.5:{DEFAULT_PORT}.")
    return host, int(port)
