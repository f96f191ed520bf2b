"""`slothound ui`: the page, over workers of our own or with the users in this process."""

import logging
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import gevent
from locust import stats
from locust.env import Environment
from locust.log import setup_logging
from rich.console import Console

from slothound.errors import EXIT_INTERRUPTED
from slothound.scenario.sweep import Sweep
from slothound.server.machine import limit_worker_files
from slothound.server.stage import Target, check_target
from slothound.sweep.crew import Crew
from slothound.sweep.fleet import Fleet
from slothound.sweep.interrupts import interruptible
from slothound.sweep.master import master
from slothound.ui.address import web_port
from slothound.ui.desk import Desk, Outputs
from slothound.ui.menu import compose
from slothound.ui.web import Pages
from slothound.users.station import Station


@dataclass(frozen=True)
class Listener:
    host: str
    port: int
    allowed_hosts: list[str]


def serve(
    sweep: Sweep,
    overrides: Sequence[str],
    target: Target,
    crew: Crew | None,
    at: Listener,
    out: Path | None,
    outputs: Outputs,
) -> int:
    """Until Ctrl-C. Without a crew, the users run here. Returns the exit code."""
    del sys.argv[1:]  # Locust's page would parse them as its own
    setup_logging("INFO")
    logging.getLogger("locust").setLevel(logging.ERROR)
    check_target(sweep.base, target)
    port = web_port(at.host, at.port)
    with ExitStack() as stack:
        fleet = stack.enter_context(master(crew)) if crew else _in_this_process()
        environment = fleet.runner.environment
        desk = Desk(environment, fleet, compose(sweep, overrides, target), target, out, outputs)
        desk.on_end = lambda run: run.print(Console())
        stack.callback(desk.shut)
        web_ui = environment.create_web_ui(at.host, port, delayed_start=True, allowed_hosts=at.allowed_hosts)
        Pages(web_ui, desk, {})
        try:
            with interruptible():
                desk.stages[target].prepare(sweep.base)
                fleet.muster(desk.note)
                gevent.spawn(stats.stats_history, fleet.runner)
                web_ui.start()
                gevent.sleep(0.01)  # by then it listens
                host = f"[{at.host}]" if ":" in at.host else at.host
                print(f"The web UI is at http://{host}:{port}/ (Ctrl-C ends it)", flush=True)
                assert web_ui.greenlet
                web_ui.greenlet.join()
        except KeyboardInterrupt:
            return 0 if desk.phase == "idle" else EXIT_INTERRUPTED
    return 0


def _in_this_process() -> Fleet:
    limit_worker_files()
    environment = Environment()
    runner = environment.create_local_runner()
    Station(environment)
    return Fleet(runner)
