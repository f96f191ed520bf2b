"""A worker process: a Locust worker with a `WorkerAgent`, which quits when its controller is gone."""

import locust  # noqa: F401  # isort: skip  # it patches the standard library, so it comes first

import logging
import os
import signal
import sys
from time import monotonic
from typing import NoReturn

import gevent
from gevent.event import Event
from gevent.fileobject import FileObjectPosix
from locust.env import Environment
from zmq import ZMQError

from slothound.control.workers.options import host_and_port
from slothound.errors import EXIT_INTERRUPTED, CannotMeasure
from slothound.file_limit import limit_worker_files
from slothound.host import keep_awake
from slothound.listening import worker_secret
from slothound.locust_bridge.encryption import exit_now, secure_locust
from slothound.locust_bridge.worker_agent import WorkerAgent
from slothound.records.worker_messages import ORPHANED_AFTER_S, Hello
from slothound.scenario.model import Scenario
from slothound.security.secrets import API_KEY, secret

_LAST_BATCH_S = 0.2  # for it to be sent


def work(controller: str, *, local: bool = False) -> None:
    """`controller` is HOST:PORT, or `-` to read that, a tag and a ticket from standard input, and quit when it closes.

    A `local` worker knows from that pipe that a silent controller is only held up, so it drops its load and stays.
    """
    logging.getLogger("locust").setLevel(logging.ERROR)
    hello = Hello(limit_worker_files(), has_api_key=bool(secret(API_KEY)))
    keep_awake()
    Scenario.model_rebuild()
    tag, ticket, agent = "", "", None
    if controller == "-":
        parent = FileObjectPosix(sys.stdin.fileno(), "r", close=False)
        controller, tag, ticket, *_ = *str(parent.readline()).split(), "", "", ""
        if not controller:
            return
        gevent.spawn(parent.read).link(lambda _: os._exit(0))
    host, port = host_and_port(controller, "--controller")
    if not ticket:
        worker_secret(host, "--controller")
    secure_locust(ticket=ticket)

    def stop_and_exit(message: str, exit_code: int = CannotMeasure.exit_code) -> NoReturn:
        try:
            if agent:
                agent.stop()
                gevent.sleep(_LAST_BATCH_S)
        finally:
            exit_now(message, exit_code)

    for number in (signal.SIGINT, signal.SIGTERM):
        gevent.signal_handler(number, stop_and_exit, "Interrupted.", EXIT_INTERRUPTED)
    environment, heard = Environment(), Event()
    environment.events.heartbeat_received.add_listener(lambda **_: heard.set())
    print(f"Waiting for the controller at {controller}", file=sys.stderr, flush=True)
    try:
        runner = environment.create_worker_runner(host, port)
    except (ConnectionError, ZMQError):
        stop_and_exit(f"No controller answers at {controller}. Start it with --bind and --expect-workers.")
    agent = WorkerAgent(environment, tag)
    agent.send(hello)
    print("Joined", file=sys.stderr, flush=True)
    heard_at = monotonic()
    while not runner.greenlet.join(timeout=0.5):
        heard_at = monotonic() if heard.is_set() else heard_at
        heard.clear()
        if monotonic() - heard_at > ORPHANED_AFTER_S:
            if local:
                agent.stop()
                heard_at = monotonic()
                continue
            stop_and_exit(f"The controller at {controller} has been silent for {ORPHANED_AFTER_S} s.")
    os._exit(0)


if __name__ == "__main__":
    work("-", local=True)
