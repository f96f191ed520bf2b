"""Puts ZeroMQ's CURVE under Locust's sockets: controller and worker each prove a key, and the rest is encrypted.

Both keys derive from the shared secret. On loopback that may be empty: any local program can then join, but no web
page, which cannot make the handshake. The workers that a controller starts itself get a ticket, with a random key.
"""

import hashlib
import os
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, NoReturn

import gevent
import zmq.green as zmq
from locust.exception import RPCError
from locust.rpc import zmqrpc
from zmq.utils import z85
from zmq.utils.monitor import parse_monitor_message

from slothound.errors import BadInput
from slothound.listening import worker_secret
from slothound.security.secrets import WORKER_SECRET

_KEY_BYTES = 32
_ZAP = "inproc://zeromq.zap.01"  # where ZeroMQ asks whether a client's key is allowed
_GREETING = b"\xff"
_REFUSALS = zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL | zmq.EVENT_HANDSHAKE_FAILED_AUTH


class _Keys(NamedTuple):
    """The two secret keys, in Z85."""

    server: bytes
    client: bytes

    @classmethod
    def of(cls, material: bytes) -> "_Keys":
        return cls(z85.encode(material[:_KEY_BYTES]), z85.encode(material[_KEY_BYTES:]))

    @classmethod
    def shared(cls, host: str, option: str) -> "_Keys":
        try:
            value = worker_secret(host, option).encode()
        except BadInput as error:  # under Locust's own command line, which would show a traceback
            exit_now(str(error))
        return cls.of(hashlib.pbkdf2_hmac("sha256", value, b"slothound", 50_000 if value else 1, 2 * _KEY_BYTES))


def secure_locust(*, own_workers_only: bool = False, ticket: str = "") -> None:
    """Holds for every Locust runner that this process makes from now on."""
    own = _Keys.of(os.urandom(2 * _KEY_BYTES))
    zmqrpc.Server = partial(CurveServer, own=own, own_workers_only=own_workers_only)  # type: ignore[assignment, misc]
    zmqrpc.Client = partial(_CurveClient, ticket=ticket)  # type: ignore[assignment, misc]


class _MonitoredSocket(zmqrpc.BaseSocket):
    def __init__(self, kind: int, host: str, port: int, events: int, watch: Callable[[Iterator[int]], None]) -> None:
        zmqrpc.BaseSocket.__init__(self, kind, self.ipv4_only(host, port))
        monitor = self.socket.get_monitor_socket(events)
        handshakes = (parse_monitor_message(frames)["event"] for frames in iter(monitor.recv_multipart, None))
        self._helpers: dict[Any, gevent.Greenlet[..., None]] = {monitor: gevent.spawn(watch, handshakes)}

    def close(self, linger: int | None = None) -> None:
        if not self.socket.closed:
            self.socket.disable_monitor()
        while self._helpers:
            helper, greenlet = self._helpers.popitem()
            greenlet.kill()
            helper.close(linger=0)
        self.socket.close(linger)


class CurveServer(_MonitoredSocket):
    def __init__(self, host: str, port: int, *, own: _Keys, own_workers_only: bool) -> None:
        keys = own if own_workers_only else _Keys.shared(host, "--master-bind-host")
        super().__init__(zmq.ROUTER, host, port, _REFUSALS, self._count_refusals)
        self.refused = 0  # handshakes that failed
        self.ticket = (zmq.curve_public(keys.server) + own.client).decode()
        self._allowed = {z85.decode(zmq.curve_public(key)) for key in (keys.client, own.client)}
        zap = self.socket.context.socket(zmq.REP)
        zap.bind(_ZAP)
        self._helpers[zap] = gevent.spawn(self._authenticate, zap)
        self.socket.curve_secretkey, self.socket.curve_server, self.socket.zap_domain = keys.server, True, b"slothound"
        try:
            self.socket.bind(f"tcp://{host}:{port or '*'}")
        except zmq.ZMQError as error:
            self.close(linger=0)
            raise RPCError(f"Socket bind failure: {error}") from None  # Locust knows these words
        self.port = int(self.socket.getsockopt_string(zmq.LAST_ENDPOINT).rpartition(":")[2])

    def _authenticate(self, zap: "zmq.Socket[bytes]") -> None:
        while True:
            version, request, *_, key = zap.recv_multipart()
            zap.send_multipart([version, request, b"200" if key in self._allowed else b"400", b"", b"", b""])

    def _count_refusals(self, events: Iterator[int]) -> None:
        for _ in events:
            self.refused += 1


class _CurveClient(_MonitoredSocket):
    def __init__(self, host: str, port: int, identity: str, *, ticket: str) -> None:
        if ticket:
            server_key, own_key = ticket[: len(ticket) // 2].encode(), ticket[len(ticket) // 2 :].encode()
        else:
            keys = _Keys.shared(host, "--master-host")
            server_key, own_key = zmq.curve_public(keys.server), keys.client
        events = _REFUSALS | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL | zmq.EVENT_HANDSHAKE_SUCCEEDED
        super().__init__(zmq.DEALER, host, port, events, partial(_exit_if_refused, host, port))
        self.socket.identity, self.socket.curve_serverkey = identity.encode(), server_key
        self.socket.curve_secretkey, self.socket.curve_publickey = own_key, zmq.curve_public(own_key)
        self.socket.connect(f"tcp://{host}:{port}")


def _exit_if_refused(host: str, port: int, events: Iterator[int]) -> None:
    joined = False
    for event in events:
        joined |= event == zmq.EVENT_HANDSHAKE_SUCCEEDED
        if not joined and _greets(host, port):
            exit_now(
                f"The controller at {host}:{port} and this worker do not have the same {WORKER_SECRET}. Set one "
                "value on both, and check that both run one version of slothound."
            )


def _greets(host: str, port: int) -> bool:
    """A wrong key gets only a closed connection, and so does a tunnel with no controller behind it yet."""
    with suppress(OSError), socket.create_connection((host.strip("[]"), port), timeout=5) as connection:
        return connection.recv(1) == _GREETING
    return False


def exit_now(message: str, exit_code: int = BadInput.exit_code) -> NoReturn:
    try:
        print(message, file=sys.stderr, flush=True)
    finally:
        os._exit(exit_code)  # ZeroMQ would wait for ever to deliver what is queued
