"""Finds the process that listens at a server's address, and follows its CPU time."""

import os
import time
from collections.abc import Callable
from contextlib import suppress

import psutil

from slothound.host import process_title
from slothound.servers.sockets.tables import TcpSocket

_CHILDREN_S, _CORE_SHARE = 30, 0.0001  # finding them reads every process


class Listener:
    def __init__(self, process: psutil.Process, *, is_server: bool) -> None:
        self.pid, self.is_server = process.pid, is_server
        self._process, self._family_at = process, 0.0
        self._used_s: dict[psutil.Process, float | None] = {}
        self._total_s = 0.0

    @classmethod
    def find(cls, name: str, holds: Callable[[int], bool], socket: TcpSocket | None) -> "Listener | None":
        """`name` is part of the server's. A tunnel or a proxy has another, and its server may have other clients."""
        processes = [(name in process_title(each), each) for each in psutil.process_iter(["name", "cmdline", "uids"])]
        for named, process in sorted(processes, key=lambda pair: not pair[0]):
            if holds(process.pid):
                return cls(process, is_server=named)
        if not name or socket is None or os.geteuid() in (0, socket.uid):
            return None
        # Linux hides the files of another user's process, but not its command line or its network.
        likely = [each for named, each in processes if named and _may_hold(each, socket)]
        likely = [each for each in likely if str(socket.local[1]) in _words(each)] or likely
        return cls(likely[0], is_server=True) if len(likely) == 1 else None

    def cpu_s(self) -> float | None:
        """A counter, with its children's: Ollama and routers run each model in one."""
        if not self.is_server:
            return None
        if time.monotonic() > self._family_at:
            began_s = time.process_time()
            with suppress(psutil.Error):
                self._used_s = {each: self._used_s.get(each) for each in [self._process, *self._process.children(True)]}
            self._family_at = time.monotonic() + max(_CHILDREN_S, (time.process_time() - began_s) / _CORE_SHARE)
        seen = False
        for process, before_s in self._used_s.items():
            with suppress(psutil.Error):
                self._used_s[process] = used_s = sum(process.cpu_times()[:2])
                self._total_s += 0 if before_s is None else max(0, used_s - before_s)
                seen = True
        return round(self._total_s, 2) if seen else None


def _words(process: psutil.Process) -> list[str]:
    return [part for word in process.info["cmdline"] or [] for part in word.split("=", 1)]


def _may_hold(process: psutil.Process, socket: TcpSocket) -> bool:
    words = _words(process)
    if not process.info["uids"] or process.info["uids"].effective != socket.uid:
        return False
    with suppress(OSError):  # each network namespace has a file of its own
        ours, its = (os.stat(f"/proc/{pid}/net/tcp").st_ino for pid in ("self", process.pid))  # noqa: PTH116
        return ours == its and ("--port" not in words or str(socket.local[1]) in words)
    return False
