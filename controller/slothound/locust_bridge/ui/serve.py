"""Puts the controller behind Locust: for `slothound ui`, and for plain `locust -f` in the process that is no worker."""

import logging
import sys
from argparse import Namespace
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import gevent
from locust import User, stats
from locust.env import Environment
from locust.log import setup_logging
from pydantic_core import PydanticSerializationError, to_jsonable_python
from rich.console import Console

from slothound.clients.kinds import LlmUser
from slothound.control.interrupts import interruptible
from slothound.control.workers.pool import WorkerPool
from slothound.control.workers.processes import WorkerProcesses
from slothound.errors import EXIT_INTERRUPTED, BadInput
from slothound.file_limit import limit_worker_files
from slothound.locust_bridge.master import LocustChannel, master
from slothound.locust_bridge.ui import mix_form as mix
from slothound.locust_bridge.ui.access import web_port
from slothound.locust_bridge.ui.pages import Pages
from slothound.locust_bridge.ui.run_manager import ObserverFactory, RunManager
from slothound.locust_bridge.ui.run_view import RunView
from slothound.locust_bridge.ui.start_form import spawn_rate
from slothound.locust_bridge.ui.start_request import ScenarioMenu, build_menu, host_text
from slothound.locust_bridge.worker_agent import WorkerAgent
from slothound.scenario.loading.keys import KeyLocations, resolve_files
from slothound.scenario.loading.overrides import ScenarioDraft, parse_override
from slothound.scenario.loading.sweep import Sweep
from slothound.scenario.target import checked_url
from slothound.servers.manager import TargetOptions, check_target


def serve(
    sweep: Sweep,
    overrides: Sequence[str],
    target: TargetOptions,
    processes: WorkerProcesses | None,
    host: str,
    port: int,
    allowed_hosts: list[str],
    out: Path | None,
    outputs: ObserverFactory,
) -> int:
    """`slothound ui`, until Ctrl-C. Without `processes`, the users run here. Returns the exit code."""
    del sys.argv[1:]  # Locust's page would parse them as its own
    setup_logging("INFO")
    logging.getLogger("locust").setLevel(logging.ERROR)
    check_target(sweep.base, target)
    port = web_port(host, port)
    with ExitStack() as stack:
        if processes:
            channel = stack.enter_context(master(processes))
        else:
            limit_worker_files()
            runner = Environment().create_local_runner()
            WorkerAgent(runner.environment)
            channel = LocustChannel(runner)
        pool, environment = WorkerPool(channel, processes), channel.runner.environment
        runs = RunManager(environment, pool, build_menu(sweep, overrides, target), target, out, outputs)
        runs.on_end = lambda run: run.print(Console())
        stack.callback(runs.shut_down)
        web_ui = environment.create_web_ui(host, port, delayed_start=True, allowed_hosts=allowed_hosts)
        Pages(web_ui, runs, {})
        try:
            with interruptible():
                runs.servers[target].prepare(sweep.base)
                pool.gather(runs.note)
                gevent.spawn(stats.stats_history, channel.runner)
                web_ui.start()
                gevent.sleep(0.01)  # by then it listens
                name = f"[{host}]" if ":" in host else host
                print(f"The web UI is at http://{name}:{port}/ (Ctrl-C ends it)", flush=True)
                assert web_ui.greenlet
                web_ui.greenlet.join()
        except KeyboardInterrupt:
            return 0 if runs.phase == "idle" else EXIT_INTERRUPTED
    return 0


def start_controller(environment: Environment, own_kinds: Mapping[str, str], outputs: ObserverFactory) -> None:
    """Under plain `locust -f`."""
    options, runner, web_ui = environment.parsed_options, environment.runner, environment.web_ui
    assert options
    assert runner
    assert environment.parsed_locustfiles
    overrides, target = options.slothound_set or [], TargetOptions()
    sweep = _as_sweep(environment.user_classes, Path(environment.parsed_locustfiles[0]), options.host, overrides)
    unattended = options.headless or options.autostart
    if host_text(sweep.base, target):
        check_target(sweep.base, target)
    elif unattended:
        raise BadInput("There is no server to test. Give its address, such as --host http://localhost:8080.")
    if environment.shape_class is None:
        sweep = _with_counts(sweep, options)
    menu = build_menu(sweep, overrides, target) if web_ui else ScenarioMenu({sweep.base.name: sweep}, {})
    out = Path(options.slothound_out) if options.slothound_out else None
    runs = RunManager(environment, WorkerPool(LocustChannel(runner)), menu, target, out, outputs)
    if web_ui:
        web_port(web_ui.host or "0.0.0.0", web_ui.port)
        Pages(web_ui, runs, own_kinds, options.web_base_path)
    _print_results(runs, environment, headless=web_ui is None, unattended=unattended)
    if unattended:
        runs.servers[target].prepare(sweep.base)  # now, or --run-time would count the model's loading


def _with_counts(sweep: Sweep, options: Namespace) -> Sweep:
    """Without --users each client gets one, where Locust would start one in all."""
    if options.spawn_rate is not None:
        spawn_rate(options.spawn_rate, "--spawn-rate")
    if options.num_users is not None:
        checked = mix.with_users(mix.edited(sweep.base, None), options.num_users, KeyLocations("--users"))
        sweep = Sweep.from_document(sweep.document | {"users": checked.base.users}, sweep.source)
    options.num_users = sum(sweep.base.user_counts().values())
    return sweep


def _print_results(runs: RunManager, environment: Environment, *, headless: bool, unattended: bool) -> None:
    """The findings go to standard error, which leaves standard output to --json. With no page, they come last."""
    unprinted: list[RunView] = []

    def print_runs(**_: object) -> None:
        while unprinted:
            unprinted.pop().print(Console(stderr=True))

    def on_end(run: RunView) -> None:
        assert environment.runner
        if run.folder or unattended:  # a start that the form refused has had its answer there
            environment.process_exit_code = result.exit_code if (result := run.error or run.summary) else 0
        unprinted.append(run)
        if not headless:
            print_runs()
        elif not run.is_over():  # a fault ended it, and Locust would wait out its run time
            gevent.spawn(environment.runner.quit)

    runs.on_end = on_end
    environment.events.quitting.add_listener(lambda **_: runs.shut_down())
    environment.events.quit.add_listener(print_runs)


def _as_sweep(classes: Sequence[type[User]], file: Path, host: str | None, overrides: Sequence[str]) -> Sweep:
    """Each user class is the client of its name."""
    ours = {each.__name__: each for each in classes if issubclass(each, LlmUser)}
    if others := [each.__name__ for each in classes if each.__name__ not in ours]:
        raise BadInput(
            f"{file.name}: {others[0]} is not one of slothound's user classes, and cannot run beside them. "
            "Run it from a locustfile of its own."
        )
    clients = {name: _client(each, f"{file.name}: {name}") for name, each in ours.items()}
    document = resolve_files({"name": file.stem, "clients": clients}, (), file.absolute().parent)
    draft = ScenarioDraft(document, KeyLocations(file.name))
    for text in overrides:
        draft.set(*parse_override(text), "--slothound-set")
    hosts = {host} if host else {each.host for each in classes if each.host}
    if len(hosts) > 1:
        raise BadInput(f"{file.name}: the classes name different hosts, and a run has one server. Give it with --host.")
    for url in hosts:
        try:
            draft.set("server.url", checked_url(url), "--host")
        except BadInput as error:
            raise BadInput(f"{'--host' if host else file.name}: {error}") from None
    return Sweep.from_document(draft.document, draft.source)


def _client(user: type[LlmUser[Any]], place: str) -> dict[str, Any]:
    """Refuses what Locust would heed and slothound would not."""
    if not hasattr(user, "kind"):
        raise BadInput(f"{place} has no kind. Derive it from FastReader, or another of the five classes.")
    if user.wait_time is not User.wait_time:
        raise BadInput(f'{place} has a wait_time, which is never used. Write settings = {{"think_time": "1s"}}.')
    if set(user.tasks) != set(LlmUser.tasks):
        raise BadInput(f"{place} has a task of its own, which would never run. Override `read` instead.")
    try:
        settings = to_jsonable_python(user.settings)
    except PydanticSerializationError:
        settings = None
    if not isinstance(settings, dict):
        raise BadInput(f'{place}.settings must be a dict of plain values, such as {{"think_time": "1s"}}.')
    if settings.get("kind", user.kind) != user.kind:
        raise BadInput(f"{place}.settings names a kind, and its class is {user.kind}. Derive it from the other class.")
    share = {"users": user.fixed_count} if user.fixed_count else {"weight": user.weight}
    return {"kind": user.kind, **share, **settings}
