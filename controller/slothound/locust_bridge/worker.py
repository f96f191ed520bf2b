"""A worker process: a Locust worker with a station, which quits when its controller is gone."""

import locust  # noqa: F401  # isort: skip  # it patches the standard library, so it comes first

import logging
import os
import signal
import sys
from time import monotonic
from typing import NoReturn

import gevent
import msgspec
from gevent.event import Event as Signal
from gevent.fileobject import FileObjectPosix
from locust.env import Environment
from zmq import ZMQError

from slothound import __version__
from slothound.control.workers.options import host_and_port
from slothound.errors import EXIT_INTERRUPTED, CannotMeasure
from slothound.host import keep_awake, limit_worker_files
from slothound.locust_bridge.encryption import secure_locust
from slothound.locust_bridge.worker_agent import WorkerAgent
from slothound.records.worker_messages import ORPHANED_AFTER_S, TO_CONTROLLER, Hello
from slothound.scenario.model import Scenario
from slothound.security.listening import worker_secret
from slothound.security.secrets import API_KEY, secret

_LAST_WORDS_S = 0.2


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

    def leave(exit_code: int, message: str) -> NoReturn:
        try:
            if agent:
                agent.stop()
                gevent.sleep(_LAST_WORDS_S)
            print(message, file=sys.stderr, flush=True)
        finally:
            os._exit(exit_code)  # ZeroMQ would wait for ever to deliver what is queued

    for number in (signal.SIGINT, signal.SIGTERM):
        gevent.signal_handler(number, leave, EXIT_INTERRUPTED, "Interrupted.")
    environment, heard = Environment(), Signal()
    environment.events.heartbeat_received.add_listener(lambda **_: heard.set())
    print(f"Waiting for the controller at {controller}", file=sys.stderr, flush=True)
    try:
        runner = environment.create_worker_runner(host, port)
    except (ConnectionError, ZMQError):
        leave(
            CannotMeasure.exit_code,
            f"No controller answers at {controller}. Start it with --bind and --expect-workers.",
        )
    agent = WorkerAgent(environment, tag)
    runner.send_message(TO_CONTROLLER, {"version": __version__, "tag": tag, "body": msgspec.msgpack.encode(hello)})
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
            leave(CannotMeasure.exit_code, f"The controller at {controller} has been silent for {ORPHANED_AFTER_S} s.")
    os._exit(0)


if __name__ == "__main__":
    work("-", local=True)
