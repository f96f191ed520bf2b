"""Keeps a launched server from one run to the next, and gives each run folder its part of the logs."""

import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from slothound.servers.manager import ServerManager, TargetOptions


class ReusedServers:
    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._logs = tempfile.TemporaryDirectory(prefix="slothound-")
        self._stages: dict[TargetOptions, ServerManager] = {}
        self._copied_bytes: dict[Path, int] = {}

    def __getitem__(self, target: TargetOptions) -> ServerManager:
        if target not in self._stages:
            self._stages[target] = ServerManager(target, Path(self._logs.name), self._say)
        return self._stages[target]

    def copy_logs(self, folder: Path) -> None:
        """All that was logged since the last run."""
        for path in Path(self._logs.name).iterdir():
            try:
                with path.open("rb") as log:
                    if log.seek(self._copied_bytes.get(path, 0)) < path.stat().st_size:
                        with (folder / path.name).open("ab") as copy:
                            shutil.copyfileobj(log, copy)
                    self._copied_bytes[path] = log.tell()
            except OSError as error:
                self._say(f"{folder / path.name} cannot be written: {error.strerror}")

    def close(self) -> None:
        while self._stages:
            self._stages.popitem()[1].close()
        self._logs.cleanup()
