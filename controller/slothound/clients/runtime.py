"""What all the users of one client have in common on one worker."""

from functools import cached_property
from itertools import count
from random import Random

import requests

from slothound.clients.connection import Connector
from slothound.clients.prompts import Prompts
from slothound.clients.stream import RequestOptions, Stream
from slothound.clients.transports.socket_stream import SocketStream
from slothound.clients.transports.sseclient_stream import SseclientStream
from slothound.clients.worker_attempt import WorkerAttempt
from slothound.protocol.request import RequestBuilder
from slothound.scenario.clients import SlowClient, StreamingClient
from slothound.security.secrets import API_KEY, request_headers, secret
from slothound.security.tls import session


class ClientRuntime:
    def __init__(self, attempt: WorkerAttempt, name: str) -> None:
        plan, client = attempt.plan, attempt.scenario.clients[name]
        workload = client.workload
        self.attempt, self.name, self.client, self.share = attempt, name, client, plan.shares[name]
        self.user_numbers = count(self.share.first, self.share.step)
        self.users = attempt.scenario.user_counts().get(name, 1)  # on all workers
        self.entries = attempt.prompt_files[workload.prompts] if workload.prompts else []
        self.prompts = Prompts(workload, plan.calibrations[name], self.entries, plan.seed_base)
        self.streams = client.streams
        streaming = client if isinstance(client, StreamingClient) else None
        self.parser = streaming.parser if streaming else "incremental"
        self.render = (
            streaming.render if streaming and (streaming.render.per_chunk or streaming.render.per_1k_chars) else None
        )
        self.paced = isinstance(client, SlowClient) or self.render is not None
        closing = {} if client.keep_alive else {"Connection": "close"}
        self.builder = RequestBuilder(
            attempt.address,
            workload.dialect,
            model=workload.model or plan.model,
            stream=self.streams,
            ignore_eos=workload.ignore_eos,
            headers=closing | request_headers(workload.headers, api_key=False),
            api_key=secret(API_KEY) if plan.send_api_key else "",
            extra=dict.fromkeys(plan.left_out.get(name, ())) | workload.body,
        )
        self.connector = Connector(
            attempt.address, attempt.tls, client.receive_buffer if isinstance(client, SlowClient) else None
        )

    def rng(self, *names: object) -> Random:
        """The same numbers for the same seed, repeat, client and names, however many workers there are."""
        return Random(f"{self.attempt.plan.random_seed} {self.name} {names}")

    def stream(self, options: RequestOptions) -> Stream:
        if self.parser == "sseclient":
            return SseclientStream(options, self._session, self.builder)
        return SocketStream(options, self.connector, self.builder)

    @cached_property
    def _session(self) -> requests.Session:
        return session(self.attempt.address.url, self.attempt.tls)

    def close(self) -> None:
        self.connector.close()
        if self.parser == "sseclient":
            self._session.close()
