"""Sets up what a cell runs against. A server or proxy starts again only when its settings change, or it has died."""

import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from dataclasses import replace as replace_fields
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from slothound.errors import BadInput, SlothoundError
from slothound.host import ProcessUsage
from slothound.listening import is_loopback, require_key_beyond_loopback
from slothound.records.server_title import UNKNOWN_SERVER
from slothound.records.types import ServerFacts
from slothound.scenario.model import Scenario
from slothound.scenario.target import TEMPLATE_KEYS
from slothound.scenario.templates import render
from slothound.scenario.workload import Workload
from slothound.security.secrets import request_headers
from slothound.security.tls import read_certificates
from slothound.servers.adapters import detect, launch_command
from slothound.servers.adapters.base import FactsByModel, ServerAdapter
from slothound.servers.control_client import LOADING_S, ControlClient, NoAnswer, Reply, field
from slothound.servers.discovery import choose_model, identified
from slothound.servers.field_preflight import FieldPreflight, id_fields, small_request
from slothound.servers.launch import commands
from slothound.servers.launch.server_process import ServerProcess
from slothound.servers.poller import Poller
from slothound.text import one_line

SERVER_LOG, PROXY_LOG, TRUTH = "server.log", "proxy.log", "truth.jsonl"
PROXY_START_S = 15


@dataclass(frozen=True)
class TargetOptions:
    """The part of the command line's TARGET that is not a scenario key."""

    sim: bool = False
    llama_server: str | None = None
    send_api_key: bool = True  # false for a server that the user did not name on the command line


@dataclass
class ReadyServer:
    """A server that is ready for load."""

    facts: ServerFacts  # its `url` is where the load goes
    control: ControlClient  # the server itself, behind any proxy
    poller: Poller
    certificates: str | None
    front: ControlClient  # where the load goes
    adapter: ServerAdapter  # of `control`
    front_adapter: ServerAdapter
    models: FactsByModel  # the monitored server's facts for each model, by its name in requests
    default_model: str | None  # the name that a client sends if it has none of its own
    gateway: bool  # the load goes to something that does not just pass the monitored server on

    def model_of(self, workload: Workload) -> str | None:
        return _model_of(workload, self.default_model)

    def facts_of(self, workload: Workload) -> ServerFacts:
        return self.models.get(self.model_of(workload), self.facts)

    def healthy(self, timeout_s: float | None = None) -> bool:
        controls = {each.url: each for each in (self.control, self.front)}
        return all(each.healthy(timeout_s or each.timeout_s) for each in controls.values())


def _model_of(workload: Workload, default: str | None) -> str | None:
    return default if workload.named_model is None else workload.named_model or None


def named_models(scenario: Scenario) -> tuple[str | None, ...]:
    """Each once, in the clients' order. None stands for the server's own choice."""
    names = (client.workload.named_model for client in scenario.clients.values())
    return tuple(dict.fromkeys(scenario.server.model_name if name is None else name for name in names))


def loading_options(scenario: Mapping[str, Any]) -> set[str]:
    """A request to Ollama may set the context with which its model is loaded."""
    bodies = (client["workload"]["body"] for client in scenario["clients"].values())
    return {str(context) for body in bodies if (context := field(body.get("options"), "num_ctx", int))}


def check_target(scenario: Scenario, target: TargetOptions) -> None:
    """All that can be known without starting anything."""
    server = scenario.server
    if not (target.sim or server.url or server.launched):
        raise BadInput(
            "There is no server to test. Give --url URL for a running one; --model FILE.gguf, --model tiny or "
            "--hf REPO to launch llama-server; or --sim for the simulator."
        )
    if server.url and scenario.needs.launch:
        raise BadInput(
            f"{scenario.name} sets how the server is started, so it cannot use a running one. Give --model or --hf."
        )
    if not (target.sim or server.url):
        launch_command(server, target.llama_server)
        if server.command and not is_loopback(server.host):
            raise BadInput(
                f"server.host: {one_line(server.host)} is not a loopback address, and slothound cannot make a "
                "server.command ask for a key. Listen on 127.0.0.1, or start the server yourself and give --url."
            )
    if scenario.proxy or not server.url:
        require_key_beyond_loopback(server.host, "server.host")
    if scenario.proxy:
        commands.find_proxy(scenario.proxy)
    read_certificates(server.ca_file)
    for client in scenario.clients.values():
        request_headers(client.workload.headers)  # which also marks its secrets, to keep them out of a child's log


class ServerManager:
    def __init__(self, target: TargetOptions, folder: Path, say: Callable[[str], None]) -> None:
        self.target, self._folder, self._say = target, folder, say
        self._scratch = tempfile.TemporaryDirectory(prefix="slothound-")
        self.server: ServerProcess | None = None
        self.proxy: ServerProcess | None = None
        self._server_key: object = None
        self._proxy_key: object = None
        self._ready_key: object = None
        self._ready: ReadyServer | None = None
        self._reached_urls: set[str] = set()
        self.chosen_models: dict[str, str | None] = {}  # by URL: what the clients that name no model were given

    def prepare(self, scenario: Scenario) -> ReadyServer:
        server = scenario.server
        if server.url:
            self._stop_server()  # an earlier cell's, which would hold memory that this one may need
        url = server.url or self._launch(scenario)
        certificates = read_certificates(server.ca_file)
        first = next(iter(scenario.clients.values())).workload
        headers, named = scenario.workload.headers or first.headers, named_models(scenario)
        connect = partial(
            ControlClient,
            certificates=certificates,
            headers=headers,
            api_key=self.target.send_api_key,
            timeout_s=server.hang_timeout,
        )
        load_url = self._start_proxy(scenario, connect(url))
        key: tuple[object, ...]
        key = (url, load_url, server.monitor_url, self.server, certificates, headers, named, server.hang_timeout)
        key += (loading_options(scenario.model_dump(include={"clients"})),)
        ready = self._ready
        if not (ready and key == self._ready_key and ready.facts.slots_off != ready.adapter.slots_unanswered):
            control, front = connect(server.monitor_url or url), connect(load_url)
            for each in {control.url: control, front.url: front}.values():
                each.wait_until_ready(server.hang_timeout if each.url in self._reached_urls else 0)  # it may restart
                self._reached_urls.add(each.url)
            with control.must_answer(self.log_tail):
                ready = self._discover(scenario, control, front, certificates)
            if self.server and server.command:
                self.server.check_listeners()  # again: it may have started a process for its model
            self._ready, self._ready_key = ready, key
        if scenario.needs.slots and (slots := ready.facts.slots) != scenario.needs.slots:
            raise BadInput(
                f"{scenario.name} needs a server with {scenario.needs.slots} slots, and this one has "
                f"{slots or 'none that it shows'}. "
                f"Start it with --parallel {scenario.needs.slots}, or let slothound launch it with --model."
            )
        return ready

    def _discover(
        self, scenario: Scenario, control: ControlClient, load: ControlClient, certificates: str | None
    ) -> ReadyServer:
        monitored, named = detect(control), named_models(scenario)
        monitored.check_api_key()
        front, gateway = replace_fields(monitored, control=load), monitored.is_gateway
        if scenario.server.monitor_url and load.url != control.url:
            front = detect(load)
            if front.is_gateway:
                front.check_api_key()
            same_kind = front.lists_own_models or front.name == monitored.name != UNKNOWN_SERVER
            gateway |= not (same_kind and front.models.keys() == monitored.models.keys())
        default = scenario.server.model_name or named[0] or None
        if None in named:
            url = scenario.server.url or control.url
            default = self.chosen_models[url] = choose_model(front, monitored, self.chosen_models.get(url))
        client_of = {_model_of(client.workload, default): name for name, client in scenario.clients.items()}

        def send(model: str | None) -> int:
            client = scenario.clients[client_of[model]]
            preflight = FieldPreflight(front, client_of[model], client.workload, model, client.streams, with_id=True)
            preflight.run()
            return preflight.request_id

        answer = Reply(0, b"")
        if monitored.needs_first_request:
            with suppress(NoAnswer):  # it is busy, which the checks before the load will say
                model, client = next(iter(client_of.items()))
                workload = scenario.clients[client].workload
                limit_s = scenario.server.start_timeout if self.server else LOADING_S
                answer = small_request(load, workload, model, id_fields(workload), timeout_s=limit_s)
            if side_effect := monitored.side_effect():
                self._say(one_line(side_effect, 400))
        facts, models = monitored.discover(list(client_of), default, send if gateway else None)
        facts = identified(facts, monitored, front if gateway else None, answer)
        command = self.server.command if self.server else None
        facts = replace(facts, url=load.url, model=front.display_name(default), command=command)
        address, process_name = control.address, monitored.process_name
        usage = ProcessUsage(self.server.pid, with_children=True) if self.server else None
        usage = usage or ProcessUsage.of_listener(address, process_name)
        poller = Poller(monitored, facts, usage)
        return ReadyServer(facts, control, poller, certificates, load, monitored, front, models, default, gateway)

    def _launch(self, scenario: Scenario) -> str:
        server, templated = scenario.server, scenario.server.command and not self.target.sim
        if self.target.sim:
            name, command = "the simulator", commands.simulator(scenario, self._folder / TRUTH)
        else:
            command = launch_command(server, self.target.llama_server)
            name = one_line(command[0] if server.binary else Path(command[0]).name if templated else "llama-server")
        in_templates = [getattr(server, key) for key in TEMPLATE_KEYS if server.uses(key)]
        key = (command, server.host, server.port, server.command, server.env, in_templates)
        if not (self.server and self.server.alive and key == self._server_key):
            if self.server and not self.server.alive:
                self._say(f"The server {self.server.exit_text} between cells.{self.server.log_tail()}")
            self._stop_server()
            port = commands.free_port(server.host, server.port)
            self._say(f"Starting {name}")
            values = commands.template_values(server, port, Path(self._scratch.name))
            if templated:
                command = [render(word, values) for word in command]
            else:
                command = [*command, "--host", server.host, "--port", str(port)]
            env, url = commands.server_environment(server, values), _url(server.host, port)
            self._server_key, loopback_only = key, is_loopback(server.host) and not self.target.sim
            self.server = ServerProcess(name, url, command, self._folder / SERVER_LOG, env, loopback_only)
            self._wait_for(self.server, server.start_timeout, None if templated else 200)
        return self.server.url

    def _start_proxy(self, scenario: Scenario, upstream: ControlClient) -> str:
        block, host = scenario.proxy, scenario.server.host
        key = (block, host, upstream.url)
        if self.proxy and not (self.proxy.alive and key == self._proxy_key):
            self._stop_proxy()
        if block is None:
            return upstream.url
        if self.proxy is None:
            healthy = upstream.wait_until_ready()
            self._say("Starting the proxy")
            port = commands.free_port(host)
            command = commands.proxy(block, host, port, upstream.address, Path(self._scratch.name))
            self._proxy_key, log = key, self._folder / PROXY_LOG
            self.proxy = ServerProcess("the proxy", _url(host, port), command, log, commands.environment(), False)
            self._wait_for(self.proxy, PROXY_START_S, healthy)
        return self.proxy.url

    def _wait_for(self, child: ServerProcess, timeout_s: float, healthy: int | None) -> None:
        try:
            child.wait_until_ready(timeout_s, healthy)
        except SlothoundError:
            self.reset()
            raise

    def child_exit_text(self) -> str | None:
        """Which of our own processes has ended, and how."""
        children = (("the server", self.server), ("the proxy", self.proxy))
        return next((f"{name} {child.exit_text}" for name, child in children if child and not child.alive), None)

    def log_tail(self) -> str:
        child = self.proxy if self.proxy and not self.proxy.alive else self.server
        return child.log_tail() if child else ""

    def reset(self) -> None:
        """After a fault: the next `prepare` starts afresh."""
        self._stop_proxy()
        self._stop_server()
        self._ready = None

    def _stop_server(self) -> None:
        if self.server:
            self.server.stop()
            self.server = None

    def _stop_proxy(self) -> None:
        if self.proxy:
            self.proxy.stop(patience_s=0.2)
            self.proxy = None

    def close(self) -> None:
        self.reset()
        self._scratch.cleanup()


def _url(host: str, port: int) -> str:
    reachable = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{reachable}]:{port}" if ":" in reachable else f"http://{reachable}:{port}"
