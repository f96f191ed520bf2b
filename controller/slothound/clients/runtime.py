"""What all the users of one client have in common on one worker."""

from copy import copy
from functools import cached_property, partial
from itertools import count
from random import Random

from slothound.clients.cache_reuse import CacheReuse
from slothound.clients.connection import Connector
from slothound.clients.inputs import InputPrompts
from slothound.clients.prompts import Prompts
from slothound.clients.stream import ClientOptions, Stream
from slothound.clients.transports.socket_stream import SocketStream
from slothound.clients.transports.sseclient_stream import SseclientStream
from slothound.clients.worker_attempt import WorkerAttempt
from slothound.protocol.request import RequestBuilder
from slothound.protocol.response import ResponseState
from slothound.scenario.clients import BaseClient, BufferedClient, SlowClient, StreamingClient
from slothound.scenario.prompts.context_fit import fitted
from slothound.security.secrets import API_KEY, request_headers, secret
from slothound.security.tls import session


class ClientRuntime:
    def __init__(self, attempt: WorkerAttempt, name: str) -> None:
        plan, client = attempt.plan, attempt.scenario.clients[name]
        workload = client.workload
        self.attempt, self.name, self.client, self.share = attempt, name, client, plan.shares[name]
        self.user_numbers = count(self.share.first, self.share.step)
        self.users = attempt.scenario.user_counts().get(name, 1)  # on all workers
        entries = attempt.prompt_files.get(workload.prompts_key or "", [])
        self.entries = fitted(entries, workload, plan.calibrations[name].fit)
        prompts = Prompts if workload.dialect.generates else InputPrompts
        self.prompts = prompts(workload, plan.calibrations[name], self.entries, plan.seed_base)
        self.parser = client.parser if isinstance(client, StreamingClient) else "incremental"
        render = (
            client.render if isinstance(client, StreamingClient) and any(client.render.model_dump().values()) else None
        )
        receive_buffer = client.receive_buffer if isinstance(client, SlowClient) else None
        closing = {} if client.keep_alive else {"Connection": "close"}
        self._builder = partial(
            RequestBuilder,
            attempt.address,
            workload.dialect,
            model=workload.model or plan.model,
            ignore_eos=workload.ignore_eos,
            headers=closing | request_headers(workload.headers, api_key=False),
            api_key=secret(API_KEY) if plan.send_api_key else "",
            extra=dict.fromkeys(plan.left_out.get(name, ())) | workload.body,
            support=plan.api_support[name],
            first_id=plan.seed_base,
        )
        builder = self._builder(stream=client.streams)
        self.cache_reuse = CacheReuse(builder.url)
        paced = isinstance(client, SlowClient) or render is not None
        self.options = ClientOptions(builder, render, paced, client.close == "rst", client.keep_alive)
        self.connector = Connector(attempt.address, attempt.tls, receive_buffer)
        self._session = session(attempt.address.url, attempt.tls) if self.parser == "sseclient" else None

    @cached_property
    def buffered(self) -> "ClientRuntime":
        """For a request that its file says was not streamed. Only a plain fast client leaves that to the file."""
        if self.client.kind != "fast" or self.options.paced or self.parser != "incremental":
            return self
        other = copy(self)
        other.client = BufferedClient(
            kind="buffered", **{key: getattr(self.client, key) for key in BaseClient.model_fields}
        )
        other.options = self.options._replace(builder=self._builder(stream=False))
        return other

    def rng(self, *names: object) -> Random:
        """The same numbers for the same seed, repeat, client and names, however many workers there are."""
        return Random(f"{self.attempt.plan.random_seed} {self.name} {names}")

    def stream(self, response: ResponseState) -> Stream:
        if self._session:
            return SseclientStream(response, self.options, self._session)
        return SocketStream(response, self.options, self.connector)

    def close(self) -> None:
        self.connector.close()
        if self._session:
            self._session.close()
