"""Runs the simulator until SIGTERM or SIGINT. Its one line of output, with its URL, means that it is ready."""

import asyncio
import errno
import os
import signal
from contextlib import closing
from pathlib import Path
from typing import BinaryIO

from slothound.errors import BadInput, CannotMeasure
from slothound.file_limit import raise_open_file_limit
from slothound.listening import is_loopback, require_key_beyond_loopback
from slothound.security.secrets import API_KEY, secret
from slothound.simulator.connection import Connection
from slothound.simulator.engine import Engine
from slothound.simulator.routes import Routes
from slothound.simulator.settings import SimulatorSettings

_BACKLOG = 4096


def serve(settings: SimulatorSettings, host: str = "127.0.0.1", port: int = 0, truth_path: Path | None = None) -> None:
    """Port 0 picks a free one. The truth is appended to `truth_path`. LLAMA_API_KEY holds the keys, if any."""
    if not 0 <= port <= 65535:
        raise BadInput(f"The simulator cannot listen on port {port}. Give a port up to 65535, or 0 for any free one.")
    if settings.ctx_size > (settings.memory_tokens or settings.ctx_size):
        raise CannotMeasure(
            f"Out of memory: a ctx_size of {settings.ctx_size:,} is over the simulator's memory_tokens of "
            f"{settings.memory_tokens:,}."
        )
    if host and not (is_loopback(host) or secret("LLAMA_API_KEY").strip(",")):
        require_key_beyond_loopback(host, "--host")
        os.environ["LLAMA_API_KEY"] = secret(API_KEY)
    raise_open_file_limit()
    try:
        truth_file = Path(truth_path or os.devnull).open("ab", buffering=0)  # noqa: SIM115
    except OSError as error:
        raise BadInput(f"Cannot write the truth log {truth_path}: {error.strerror}. Give another path.") from error
    with truth_file, closing(asyncio.new_event_loop()) as loop:
        engine = loop.run_until_complete(_serve(settings, host, port, truth_file))
        engine.shut_down()  # the loop has stopped, so nothing can arrive after these last lines


async def _serve(settings: SimulatorSettings, host: str, port: int, truth_file: BinaryIO) -> Engine:
    loop = asyncio.get_running_loop()
    engine = Engine(settings, truth_file)
    routes = Routes(engine, [os.fsencode(key) for key in os.environ.get("LLAMA_API_KEY", "").split(",") if key])
    stop = asyncio.Event()
    for signum in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(signum, stop.set)
    try:
        server = await loop.create_server(
            lambda: Connection(routes.handle, settings.timeout_s), host or "127.0.0.1", port, backlog=_BACKLOG
        )
    except (OSError, UnicodeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise CannotMeasure(
                f"Port {port} on {host} is in use. Give the simulator another with --port, or 0 for any free one."
            ) from error
        raise BadInput(f"The simulator cannot listen on {host}:{port}: {error}. Check --host and --port.") from error
    address, port = server.sockets[0].getsockname()[:2]
    url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
    print(
        f"A simulated server (profile {settings.profile}, {settings.parallel} slots) is listening at {url}", flush=True
    )
    await stop.wait()
    server.close()
    return engine
