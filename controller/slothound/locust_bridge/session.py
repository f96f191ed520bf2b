"""Puts a controller together for one command, and takes it apart again however that ends."""

import locust  # noqa: F401  # isort: skip  # it patches the standard library, so it comes first

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager

from slothound.control.controller import Controller
from slothound.control.interrupts import interruptible
from slothound.control.preflight.prompts import read_prompt_files
from slothound.control.workers.pool import WorkerPool
from slothound.control.workers.processes import WorkerProcesses
from slothound.locust_bridge.master import master
from slothound.recording.observer import Observer
from slothound.records.writer import RunWriter
from slothound.scenario.model import Scenario
from slothound.servers.manager import TargetOptions, check_target


@contextmanager
def session(
    processes: WorkerProcesses,
    writer: RunWriter,
    target: TargetOptions,
    scenarios: list[Scenario],
    observers: Sequence[Observer],
) -> Iterator[Controller]:
    """Ctrl-C and SIGTERM raise KeyboardInterrupt in the caller, once, at a point where it is waiting."""
    for scenario in scenarios:
        check_target(scenario, target)
    prompt_files = read_prompt_files(scenarios)
    with ExitStack() as stack:
        stack.callback(writer.finish)
        stack.callback(processes.close)
        pool = WorkerPool(stack.enter_context(master(processes)), processes)
        controller = stack.enter_context(closing(Controller(pool, writer, target, observers, prompt_files)))
        stack.enter_context(interruptible())
        yield controller
