"""The controller's machine: what it is, and what a server on it uses. On Apple Silicon, memory is the ceiling."""

import os
import platform
import subprocess
import sys
from contextlib import suppress
from functools import cache
from typing import Any, Self

import psutil

from slothound.listening import is_loopback
from slothound.protocol.request import Address
from slothound.text import one_line

_MAC_FACTS = {
    "chip": ["sysctl", "-n", "machdep.cpu.brand_string"],
    "power": ["pmset", "-g", "batt"],
    "thermal": ["pmset", "-g", "therm"],
}


def describe_host() -> dict[str, Any]:
    facts: dict[str, Any] = {
        "system": f"{platform.system()} {platform.release()}",
        "machine": platform.machine(),
        "cores": os.cpu_count(),
        "memory_bytes": psutil.virtual_memory().total,
    }
    if sys.platform == "darwin":
        for name, command in _MAC_FACTS.items():
            with suppress(OSError, subprocess.SubprocessError):
                facts[name] = one_line(subprocess.run(command, capture_output=True, text=True, timeout=2).stdout)
    return facts


@cache
def keep_awake() -> None:
    """Until this process ends."""
    if sys.platform == "darwin":
        with suppress(OSError):
            subprocess.Popen(["caffeinate", "-i", "-w", str(os.getpid())])


def process_title(process: psutil.Process) -> str:
    """A server that Python runs has its name only in its command line."""
    return " ".join([process.info["name"] or "", *(process.info["cmdline"] or [])[:3]]).lower()


class ProcessUsage:
    """A server's memory and CPU, with its children's: a router runs each model in one."""

    def __init__(self, pid: int | None, *, with_children: bool = False) -> None:
        self._processes: list[psutil.Process] = []
        with suppress(psutil.Error):
            if pid:
                process = psutil.Process(pid)
                self._processes = [process, *(process.children(True) if with_children else ())]
        self._first = True
        self._listeners: list[psutil.Process] = []
        self._is_server = True  # the sockets of a tunnel or a proxy are worth reading, but not its memory
        self._swap_used_bytes, self._swap_growth_bytes = psutil.swap_memory().used, 0

    @classmethod
    def of_listener(cls, address: Address, name: str) -> Self | None:
        """None for another machine. Without root, only the user's own processes can be found."""
        if not is_loopback(address.host):
            return None
        named = ((name in process_title(each), each) for each in psutil.process_iter(["name", "cmdline"]))
        for is_server, process in sorted(named, key=lambda pair: not pair[0]):
            with suppress(psutil.Error):
                sockets = process.net_connections("tcp")
                if any(each.status == psutil.CONN_LISTEN and each.laddr.port == address.port for each in sockets):
                    usage = cls(process.pid, with_children=True)
                    usage._is_server = is_server
                    return usage
        return cls(None)

    def connections(self, port: int) -> list[tuple[str, str]] | None:
        """The TCP state and the peer of each socket that it accepted on `port`. None unless it listens there."""
        sockets, listeners = [], []
        for process in self._listeners or self._processes:  # each one costs a reading of the machine's whole table
            with suppress(psutil.Error):
                own = [each for each in process.net_connections("tcp") if each.laddr[1:] == (port,)]
                sockets += own
                listeners += [process] * any(each.status == psutil.CONN_LISTEN for each in own)
        self._listeners = listeners
        if not listeners:
            return None
        return sorted({(each.status, f"{each.raddr[0]}:{each.raddr[1]}") for each in sockets if each.raddr})

    def sample(self) -> tuple[int | None, float | None, int, int]:
        """Four fields of a `Poll`, from `server_rss_bytes` on."""
        rss_bytes = cpu = None
        with suppress(psutil.Error):
            if self._processes and self._is_server:
                rss_bytes = sum(process.memory_info().rss for process in self._processes)
                cores = round(sum(process.cpu_percent() for process in self._processes) / 100, 3)
                cpu, self._first = None if self._first else cores, False
        swap = psutil.swap_memory()
        self._swap_growth_bytes += max(0, swap.used - self._swap_used_bytes)
        self._swap_used_bytes = swap.used
        # On macOS psutil's counter is of page-outs, which leave out the compressor's swapping.
        swapped_out_bytes = self._swap_growth_bytes if sys.platform == "darwin" else swap.sout
        return rss_bytes, cpu, psutil.virtual_memory().available, swapped_out_bytes
