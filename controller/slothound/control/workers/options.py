"""Where the workers come from, as the command line says it."""

from typing import Annotated, NamedTuple

from slothound.errors import BadInput
from slothound.text import one_line

DEFAULT_PORT = 5557


class WorkerOptions(NamedTuple):
    """Each field is an option of every command that starts workers, with the settings in its annotation."""

    # By default, as many as the users need, or none beside remote ones.
    workers: Annotated[
        int | None, {"metavar": "N", "min": 0, "max": 256, "help": "Worker processes on this machine."}
    ] = None
    ssh: Annotated[
        list[str] | None, {"metavar": "HOST", "help": "Start a worker there, through ssh. May be repeated."}
    ] = None
    ssh_command: Annotated[str, {"metavar": "COMMAND", "help": "Your ssh, with its options."}] = "ssh"
    remote_command: Annotated[str, {"metavar": "COMMAND", "help": "How slothound is called there."}] = "slothound"
    bind: Annotated[
        str | None,
        {
            "metavar": "HOST:PORT",
            "help": "Listen for workers here. Beyond loopback, all need one SLOTHOUND_WORKER_SECRET.",
        },
    ] = None
    expect_workers: Annotated[int, {"metavar": "N", "min": 0, "help": "Wait for this many to join through --bind."}] = 0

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
