"""`slothound ui`: the page, over workers of our own or with the users in this process."""

import logging
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import gevent
from locust import stats
from locust.env import Environment
from locust.log import setup_logging
from rich.console import Console

from slothound.control.interrupts import interruptible
from slothound.control.workers.pool import WorkerPool
from slothound.control.workers.processes import WorkerProcesses
from slothound.errors import EXIT_INTERRUPTED
from slothound.file_limit import limit_worker_files
from slothound.locust_bridge.master import LocustChannel, master
from slothound.locust_bridge.ui.access import web_port
from slothound.locust_bridge.ui.pages import Pages
from slothound.locust_bridge.ui.run_manager import ObserverFactory, RunManager
from slothound.locust_bridge.ui.start_request import build_menu
from slothound.locust_bridge.worker_agent import WorkerAgent
from slothound.scenario.loading.sweep import Sweep
from slothound.servers.manager import TargetOptions, check_target


def serve(
    sweep: Sweep,
    overrides: Sequence[str],
    target: TargetOptions,
    processes: WorkerProcesses | None,
    host: str,
    port: int,
    allowed_hosts: list[str],
    out: Path | None,
    outputs: ObserverFactory,
) -> int:
    """Until Ctrl-C. Without `processes`, the users run here. Returns the exit code."""
    del sys.argv[1:]  # Locust's page would parse them as its own
    setup_logging("INFO")
    logging.getLogger("locust").setLevel(logging.ERROR)
    check_target(sweep.base, target)
    port = web_port(host, port)
    with ExitStack() as stack:
        if processes:
            channel = stack.enter_context(master(processes))
        else:
            limit_worker_files()
            runner = Environment().create_local_runner()
            WorkerAgent(runner.environment)
            channel = LocustChannel(runner)
        pool, environment = WorkerPool(channel, processes), channel.runner.environment
        runs = RunManager(environment, pool, build_menu(sweep, overrides, target), target, out, outputs)
        runs.on_end = lambda run: run.print(Console())
        stack.callback(runs.shut_down)
        web_ui = environment.create_web_ui(host, port, delayed_start=True, allowed_hosts=allowed_hosts)
        Pages(web_ui, runs, {})
        try:
            with interruptible():
                runs.servers[target].prepare(sweep.base)
                pool.gather(runs.note)
                gevent.spawn(stats.stats_history, channel.runner)
                web_ui.start()
                gevent.sleep(0.01)  # by then it listens
                name = f"[{host}]" if ":" in host else host
                print(f"The web UI is at http://{name}:{port}/ (Ctrl-C ends it)", flush=True)
                assert web_ui.greenlet
                web_ui.greenlet.join()
        except KeyboardInterrupt:
            return 0 if runs.phase == "idle" else EXIT_INTERRUPTED
    return 0
