"""What all the users of one client have in common on one worker."""

from functools import cached_property
from itertools import count
from random import Random

import requests

from slothound.scenario.clients import SlowClient, StreamingClient
from slothound.secrets import request_headers
from slothound.tls import session
from slothound.users.app_stream import AppStream
from slothound.users.connection import Connector
from slothound.users.prompts import Prompts
from slothound.users.shift import Shift
from slothound.users.socket_stream import SocketStream
from slothound.users.stream import Stream, Terms
from slothound.wire.request import Dialect


class Role:
    def __init__(self, shift: Shift, name: str) -> None:
        plan, client = shift.plan, shift.scenario.clients[name]
        workload = client.workload
        self.shift, self.name, self.client, self.share = shift, name, client, plan.shares[name]
        self.user_numbers = count(self.share.first, self.share.step)
        self.users = shift.scenario.user_counts().get(name, 1)  # on all workers
        self.entries = shift.prompt_files[workload.prompts] if workload.prompts else []
        self.prompts = Prompts(workload, plan.lexicons[name], self.entries, plan.seed_base)
        self.streams = client.streams
        streaming = client if isinstance(client, StreamingClient) else None
        self.parser = streaming.parser if streaming else "incremental"
        self.render = (
            streaming.render if streaming and (streaming.render.per_chunk or streaming.render.per_1k_chars) else None
        )
        self.paced = isinstance(client, SlowClient) or self.render is not None
        closing = {} if client.keep_alive else {"Connection": "close"}
        self.dialect = Dialect(
            shift.address,
            workload.endpoint,
            model=workload.model or plan.model,
            stream=self.streams,
            ignore_eos=workload.ignore_eos,
            headers=closing | request_headers(workload.headers, api_key=plan.send_api_key),
            extra=dict.fromkeys(plan.left_out.get(name, ())) | workload.body,
        )
        self.attributable, self.fixed_length = self.dialect.sends_id, self.dialect.fixes_length
        self.connector = Connector(
            shift.address, shift.tls, client.receive_buffer if isinstance(client, SlowClient) else None
        )

    def rng(self, *names: object) -> Random:
        """The same numbers for the same seed, repeat, client and names, however many workers there are."""
        return Random(f"{self.shift.plan.random_seed} {self.name} {names}")

    def stream(self, terms: Terms) -> Stream:
        if self.parser == "sseclient":
            return AppStream(terms, self._session, self.dialect)
        return SocketStream(terms, self.connector, self.dialect)

    @cached_property
    def _session(self) -> requests.Session:
        return session(self.shift.address.url, self.shift.tls)

    def close(self) -> None:
        self.connector.close()
        if self.parser == "sseclient":
            self._session.close()
