"""A server or proxy of our own: it is waited for, kept to loopback, and ended with all that it started."""

import secrets
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from slothound.errors import BadInput, CannotMeasure
from slothound.servers.control_client import ControlClient, NoAnswer
from slothound.servers.launch import descendants
from slothound.servers.launch.child_process import ChildProcess

_CHECK_EVERY_S = 0.5
_NO_SUCH_PAGE = (404, 405, 501)


class LaunchFailed(CannotMeasure):
    """A server or proxy of our own did not come up."""


class ServerProcess(ChildProcess):
    def __init__(
        self, name: str, url: str, command: Sequence[str], log: Path, env: Mapping[str, str], loopback_only: bool
    ) -> None:
        self.name, self.url, self._loopback_only, self._mark = name, url, loopback_only, secrets.token_hex(8)
        self._killed_for: str | None = None
        last_words = [sys.executable, "-P", descendants.__file__, self._mark]
        super().__init__(command, log, {**env, descendants.MARK: self._mark}, when_orphaned=last_words)

    def wait_until_ready(self, timeout_s: float, healthy: int | None) -> None:
        """`healthy` is the status that /health must give. With None, any answer but a server's error will do."""
        control, began_at, checked_s, last = ControlClient(self.url), time.monotonic(), 0.0, "no answer"
        while self.alive and (waited_s := time.monotonic() - began_at) < timeout_s:
            try:
                reply = control.health(2)
                if healthy is None and reply.status in _NO_SUCH_PAGE:
                    reply = control.request("/v1/models", timeout_s=10)
                if reply.status == healthy if healthy else reply.status < 500 or reply.status in _NO_SUCH_PAGE:
                    return self.check_listeners(None if healthy else control.address.port)
                last = reply.complaint
            except NoAnswer as error:
                last = str(error)
            if waited_s > checked_s + _CHECK_EVERY_S:  # it may listen long before it has loaded its model
                checked_s = waited_s
                self.check_listeners()
            time.sleep(min(0.02 + waited_s / 20, 0.5))
        cause = f"after {timeout_s:g} s, {self.url} gives {last}" if self.alive else f"it {self.exit_text}"
        if self._process.poll() == 0:
            cause += ", and it must stay in the foreground"
        raise LaunchFailed(f"Could not start {self.name}: {cause}.{self.log_tail()}")

    def check_listeners(self, port: int | None = None) -> None:
        """Goes by the sockets, since a program may ignore the address that it is given. It must itself hold `port`."""
        if not self._loopback_only:
            return
        found = descendants.listeners(descendants.descendants(self.group, self._mark))
        if exposed := sorted(address for address in found if descendants.is_exposed(address[0])):
            self.stop(patience_s=0)
            raise BadInput(
                f"Stopped {self.name}, since it listened on {exposed[0][0]} port {exposed[0][1]}, where other machines "
                "can reach it. Make it listen on ${host} alone, or start it yourself and give --url."
            )
        if port and self.alive and port not in {each for _, each in found}:
            raise BadInput(
                f"{self.url} is answered by a process that {self.name} did not start, such as a container's, so "
                "slothound can neither see where it listens nor end it. Start it yourself, and give --url."
            )

    @property
    def exit_text(self) -> str:
        return f"was stopped because {self._killed_for}" if self._killed_for else super().exit_text

    def kill(self, reason: str) -> None:
        """At once, and from any thread. Its owner finds it dead, as after a crash, with `reason` in `exit_text`."""
        self._killed_for = reason
        descendants.end(self.group, self._mark, patience_s=0)

    def stop(self, patience_s: float = 0.5) -> None:
        if not self._stopped:
            descendants.end(self.group, self._mark, patience_s)
        super().stop(0)
