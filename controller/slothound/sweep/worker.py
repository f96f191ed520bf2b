"""A worker process: a Locust worker with a station, which quits when its controller is gone."""

import locust  # noqa: F401  # isort: skip  # it patches the standard library, so it comes first

import logging
import os
import sys
from time import monotonic

import gevent
from gevent.event import Event as Signal
from gevent.fileobject import FileObjectPosix
from locust.env import Environment

from slothound.errors import CannotMeasure
from slothound.scenario.model import Scenario
from slothound.server.machine import keep_awake, raise_open_file_limit
from slothound.sweep.addresses import host_and_port
from slothound.users.station import Station

ORPHANED_AFTER_S = 7


def work(controller: str) -> None:
    """`controller` is HOST:PORT, or `-` to read that and a tag from standard input, and to quit when it closes."""
    logging.getLogger("locust").setLevel(logging.ERROR)
    raise_open_file_limit()
    keep_awake()
    Scenario.model_rebuild()
    tag = ""
    if controller == "-":
        parent = FileObjectPosix(sys.stdin.fileno(), "r", close=False)
        controller, _, tag = parent.readline().strip().partition(" ")
        if not controller:
            return
        gevent.spawn(parent.read).link(lambda _: os._exit(0))
    host, port = host_and_port(controller, "--controller")
    environment, heard = Environment(), Signal()
    environment.events.heartbeat_received.add_listener(lambda **_: heard.set())
    try:
        runner = environment.create_worker_runner(host, port)
    except ConnectionError:
        raise CannotMeasure(
            f"No controller answers at {controller}. Start it with --bind and --expect-workers."
        ) from None
    station = Station(environment, tag)
    heard_at = monotonic()
    while not runner.greenlet.join(timeout=1):
        heard_at = monotonic() if heard.is_set() else heard_at
        heard.clear()
        if monotonic() - heard_at > ORPHANED_AFTER_S:
            station.stop()
            print(
                f"The controller at {controller} has been silent for {ORPHANED_AFTER_S} s.", file=sys.stderr, flush=True
            )
            os._exit(CannotMeasure.exit_code)  # ZeroMQ would wait for ever to deliver what is queued
    os._exit(0)


if __name__ == "__main__":
    work("-")
