"""Puts a controller together for one command, and takes it apart again however that ends."""

import locust  # noqa: F401  # isort: skip  # it patches the standard library, so it comes first

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager

from slothound.results.writer import RunWriter
from slothound.scenario.model import Scenario
from slothound.server.stage import Target, check_target
from slothound.sweep.briefing import read_prompt_files
from slothound.sweep.controller import Controller
from slothound.sweep.crew import Crew
from slothound.sweep.interrupts import interruptible
from slothound.sweep.master import master
from slothound.sweep.observer import Observer

__all__ = ["interruptible", "session"]


@contextmanager
def session(
    crew: Crew, writer: RunWriter, target: Target, scenarios: list[Scenario], observers: Sequence[Observer]
) -> Iterator[Controller]:
    """Ctrl-C and SIGTERM raise KeyboardInterrupt in the caller, once, at a point where it is waiting."""
    for scenario in scenarios:
        check_target(scenario, target)
    prompt_files = read_prompt_files(scenarios)
    with ExitStack() as stack:
        stack.callback(writer.finish)
        stack.callback(crew.close)
        fleet = stack.enter_context(master(crew))
        controller = stack.enter_context(closing(Controller(fleet, writer, target, observers, prompt_files)))
        stack.enter_context(interruptible())
        yield controller
