"""Refuses a worker whose own limits would come back looking like the server's errors."""

import math

from slothound.control.workers import placement
from slothound.control.workers.pool import Worker
from slothound.errors import BadInput, CannotMeasure
from slothound.scenario.model import Scenario
from slothound.security.secrets import API_KEY, secret

OWN_FILES = 32  # a worker's descriptors that are not connections to the server


def check_api_key(workers: list[Worker]) -> None:
    for worker in workers:
        if worker.hello and not worker.hello.has_api_key and secret(API_KEY):
            raise BadInput(
                f"Worker {worker} has no {API_KEY}, and secrets are never sent to workers. Set it in that worker's "
                "own environment or, if the server needs no key, unset it here."
            )


def check_open_files(workers: list[Worker], scenario: Scenario) -> None:
    """How many connections a schedule of arrivals needs depends on the server, so that shows only under load."""
    connections = [
        sum(batch.fan_out if (batch := scenario.clients[name].batch) else share.users for name, share in shares.items())
        for shares in placement.shares(scenario, len(workers))
    ]
    for worker, needed in zip(workers, connections, strict=True):
        if worker.hello and needed > (room := worker.hello.open_files - OWN_FILES):
            raise CannotMeasure(
                f"Worker {worker} would need {needed:,} connections, but it may open only "
                f"{worker.hello.open_files:,} files. Use --workers {math.ceil(sum(connections) / max(room, 1))}, or "
                f"raise the limit (ulimit -n {needed + OWN_FILES}; on a Mac, also set GEVENT_BACKEND=kqueue)."
            )
