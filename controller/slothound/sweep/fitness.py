"""Refuses a worker whose own limits would come back looking like the server's errors."""

import math

from slothound.errors import BadInput, CannotMeasure
from slothound.scenario.model import Scenario
from slothound.secrets import API_KEY, secret
from slothound.sweep import placement
from slothound.sweep.fleet import Member

OWN_FILES = 32  # a worker's descriptors that are not connections to the server


def check_api_key(members: list[Member]) -> None:
    for member in members:
        if member.hello and not member.hello.has_api_key and secret(API_KEY):
            raise BadInput(
                f"Worker {member} has no {API_KEY}, and secrets are never sent to workers. Set it in that worker's "
                "own environment or, if the server needs no key, unset it here."
            )


def check_open_files(members: list[Member], scenario: Scenario) -> None:
    """How many connections a schedule of arrivals needs depends on the server, so that shows only under load."""
    connections = [
        sum(batch.fan_out if (batch := scenario.clients[name].batch) else share.users for name, share in shares.items())
        for shares in placement.shares(scenario, len(members))
    ]
    for member, needed in zip(members, connections, strict=True):
        if member.hello and needed > (room := member.hello.open_files - OWN_FILES):
            raise CannotMeasure(
                f"Worker {member} would need {needed:,} connections, but it may open only "
                f"{member.hello.open_files:,} files. Use --workers {math.ceil(sum(connections) / max(room, 1))}, or "
                f"raise the limit (ulimit -n {needed + OWN_FILES}; on a Mac, also set GEVENT_BACKEND=kqueue)."
            )
