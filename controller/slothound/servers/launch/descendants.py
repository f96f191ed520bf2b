"""Every process that a launched server started, also one that left its process group or lost its parent.

The watchdog runs this file when the controller is gone, so it imports nothing of slothound.
"""

import ipaddress
import os
import sys
import time
from contextlib import suppress

import psutil

MARK = "LAUNCHED_BY_SLOTHOUND"  # a variable that they all inherit
_CLOCK_SLACK_S = 60  # older processes are not looked into, and the clock may have been set since the launch


def descendants(group: int, mark: str) -> set[psutil.Process]:
    """Without the watchdog, which leads `group`, and without the caller."""
    found: set[psutil.Process] = set()
    children: dict[int, list[psutil.Process]] = {}
    launched_at = 0.0
    with suppress(psutil.Error):
        launched_at = psutil.Process(group).create_time()
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.create_time() >= launched_at - _CLOCK_SLACK_S and process.pid not in (group, os.getpid()):
                children.setdefault(process.ppid(), []).append(process)
                if os.getpgid(process.pid) == group or process.environ().get(MARK) == mark:
                    found.add(process)
    parents = list(found)
    while parents:
        born = children.pop(parents.pop().pid, [])
        found.update(born)
        parents += born
    return found


def listeners(processes: set[psutil.Process]) -> set[tuple[str, int]]:
    found = set()
    for process in processes:
        with suppress(psutil.Error):
            found |= {each.laddr[:2] for each in process.net_connections("tcp") if each.status == psutil.CONN_LISTEN}
    return {(host, port) for host, port in found}


def is_exposed(host: str) -> bool:
    return not ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback


def end(group: int, mark: str, patience_s: float) -> None:
    """Asks them to end, and then kills those that have not, with any that they started meanwhile."""
    processes = descendants(group, mark)
    for process in processes:
        with suppress(psutil.Error):
            process.terminate()
    _wait(processes, patience_s)
    processes |= descendants(group, mark)
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
    _wait(processes, 5)  # a large model takes a while to give back its memory


def _wait(processes: set[psutil.Process], limit_s: float) -> None:
    """psutil's own wait would take the exit code from the controller's Popen."""
    deadline = time.monotonic() + limit_s
    for process in processes:
        with suppress(psutil.Error):
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.005)


if __name__ == "__main__":
    end(os.getpgrp(), sys.argv[1], patience_s=2)
