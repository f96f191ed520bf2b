"""What the load is sent to: a server, a proxy in front of it, or the simulator."""

from typing import Annotated, Literal

from pydantic import Field

from slothound.scenario.base import Block
from slothound.scenario.units import Count, Period, Rate, Seconds, Size

Argument = Annotated[str, Field(coerce_numbers_to_str=True)]


class Server(Block):
    """`url` attaches to a running server. `model` or `hf` launches llama-server with the launch keys."""

    url: str | None = None
    monitor_url: str | None = None
    """Where /slots and /metrics are read, when `url` is a proxy that hides them."""
    ca_file: str | None = None
    """A certificate authority to trust for HTTPS, in place of the system's."""
    model: str | None = None
    """A GGUF file, or `tiny`."""
    hf: str | None = None
    parallel: Size | None = None
    ctx_size: Size | None = None
    timeout: Period | None = None
    args: list[Argument] = []
    host: str = "127.0.0.1"
    """The address that a launched server binds. Workers on other machines need one that they can reach."""
    port: Annotated[int, Field(ge=1, le=65535)] | None = None
    start_timeout: Period = 600


LAUNCH_KEYS = ("model", "hf", "parallel", "ctx_size", "timeout", "args", "host", "port", "start_timeout")


class Simulator(Block):
    """Used only under `--sim`. A null leaves the simulator's default."""

    profile: Literal["llama-server", "fixed", "backpressure"] | None = None
    tokens_per_s: Rate | None = None
    slowdown: Annotated[float, Field(ge=0)] | None = None
    prefill_tokens_per_s: Rate | None = None
    first_token: Seconds | None = None
    cap: Period | None = None
    max_queue: Count | None = None
    stall_every: Size | None = None
    stall: Seconds | None = None
    reasoning_tokens: Count | None = None


class Proxy(Block):
    """A program in front of the server.

    `command` and `config` are templates. They may use ${host}, ${port}, ${upstream} (the server's URL),
    ${upstream_host}, ${upstream_port}, ${dir} (a scratch folder), ${config} (the written file) and each of `settings`.
    """

    command: Annotated[list[Argument], Field(min_length=1)]
    config: str = ""
    config_name: Annotated[str, Field(pattern=r"^\w[\w.-]*$")] = "proxy.conf"
    settings: dict[str, Argument] = {}


class Needs(Block):
    """Checked before any load."""

    launch: bool = False
    """slothound must launch the server itself."""
    slots: Size | None = None
    """The server must have exactly this many slots."""
