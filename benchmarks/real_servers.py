"""The real servers that the tests start, as targets of the `slothound` command. `.ci/run` installs all but vLLM."""

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import pytest

from audit import audits, raw_socket
from support import servers
from support.components import llama_server, trained_model
from support.llama import llama

signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that the servers are stopped
__all__ = ["audits", "llama", "raw_socket", "servers", "trained_model"]  # for the benchmarks that import this first
NotInstalled = (pytest.skip.Exception, pytest.fail.Exception)


class Target(NamedTuple):
    arguments: list[str]
    api_key: str = ""


Start = Callable[[Path], AbstractContextManager[Target]]


@contextmanager
def launched(program: int | str, _folder: Path) -> Iterator[Target]:
    """slothound starts it, from a path or from the number of an installed build."""
    path = llama_server(program) if isinstance(program, int) else program
    yield Target(["--model", "tiny", "--llama-server", path, "--set", "server.parallel=2"])


@contextmanager
def attached(start: Callable[..., Any], folder: Path, *arguments: object, **settings: object) -> Iterator[Target]:
    with start(folder, *arguments, **settings) as server:
        yield Target(["--url", server.url])


@contextmanager
def litellm(folder: Path, *, monitored: bool = True, **settings: object) -> Iterator[Target]:
    """Before llama-server 9222."""
    trained = llama(folder, "-np", 2, "-c", 8192, source=["-m", trained_model()])
    with trained as backend, servers.litellm(folder, backend, **settings) as gateway:
        yield Target(["--url", gateway.url, *["--monitor-url", backend] * monitored], gateway.api_key)


SERVERS: dict[str, Start] = {
    "llama-6999": partial(launched, 6999),
    "llama-9222": partial(launched, 9222),
    "ollama": partial(attached, servers.ollama),
    "mlx-lm": partial(attached, servers.mlx_lm),
    "vllm": partial(attached, servers.vllm),
    "litellm": litellm,
    "litellm-cancel": partial(litellm, cancel_on_disconnect=True),
}
