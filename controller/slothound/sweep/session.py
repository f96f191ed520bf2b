"""Puts a controller together for one command, and takes it apart again however that ends."""

import locust  # noqa: F401  # isort: skip  # it patches the standard library, so it comes first

import signal
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager

import gevent

from slothound.results.writer import RunWriter
from slothound.scenario.model import Scenario
from slothound.server.machine import raise_open_file_limit
from slothound.server.stage import Target, check_target
from slothound.sweep.briefing import read_prompt_files
from slothound.sweep.controller import Controller
from slothound.sweep.crew import Crew
from slothound.sweep.master import master
from slothound.sweep.observer import Observer


@contextmanager
def session(
    crew: Crew, writer: RunWriter, target: Target, scenarios: list[Scenario], observers: Sequence[Observer]
) -> Iterator[Controller]:
    """Ctrl-C and SIGTERM raise KeyboardInterrupt in the caller, once, at a point where it is waiting."""
    raise_open_file_limit()
    for scenario in scenarios:
        check_target(scenario, target)
    prompt_files = read_prompt_files(scenarios)
    with ExitStack() as stack:
        stack.callback(crew.close)
        fleet = stack.enter_context(master(crew))
        controller = stack.enter_context(closing(Controller(fleet, writer, target, observers, prompt_files)))
        stack.enter_context(interruptible())
        yield controller


@contextmanager
def interruptible() -> Iterator[None]:
    caller, armed = gevent.getcurrent(), [True]

    def interrupt() -> None:
        if armed and armed.pop():
            gevent.kill(caller, KeyboardInterrupt)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN or number == signal.SIGINT:  # nohup must keep working
            gevent.signal_handler(number, interrupt)
    try:
        yield
    finally:
        armed.clear()  # what is left is the cleaning up and the report, which a second Ctrl-C must not tear
