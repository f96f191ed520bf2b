"""The controller under plain `locust -f`, in the process that is not a worker."""

from argparse import Namespace
from pathlib import Path

import gevent
from locust.env import Environment
from rich.console import Console

from slothound.control.workers.pool import WorkerPool
from slothound.errors import BadInput
from slothound.locust_bridge.master import LocustChannel
from slothound.locust_bridge.ui import mix_form as mix
from slothound.locust_bridge.ui.address import web_port
from slothound.locust_bridge.ui.pages import Pages
from slothound.locust_bridge.ui.run_manager import Outputs, RunManager
from slothound.locust_bridge.ui.run_view import RunView
from slothound.locust_bridge.ui.scenario_menu import ScenarioMenu, compose
from slothound.locust_bridge.ui.start_request import host_text
from slothound.locust_bridge.ui.start_route import ramp
from slothound.locust_bridge.ui.user_classes import Classes, as_sweep
from slothound.scenario.loading.locations import KeyLocations
from slothound.scenario.sweep import Sweep
from slothound.servers.manager import TargetOptions, check_target


def control(environment: Environment, classes: Classes, outputs: Outputs) -> None:
    options, runner, web_ui, target = (
        environment.parsed_options,
        environment.runner,
        environment.web_ui,
        TargetOptions(),
    )
    assert options
    assert runner
    assert environment.parsed_locustfiles
    overrides = options.slothound_set or []
    sweep = as_sweep(environment.user_classes, Path(environment.parsed_locustfiles[0]), options.host, overrides)
    if host_text(sweep.base, target):
        check_target(sweep.base, target)
    elif options.headless or options.autostart:
        raise BadInput("There is no server to test. Give its address, such as --host http://localhost:8080.")
    if environment.shape_class is None:
        sweep = _with_counts(sweep, options)
    menu = compose(sweep, overrides, target) if web_ui else ScenarioMenu({sweep.base.name: sweep}, {})
    out = Path(options.slothound_out) if options.slothound_out else None
    runs = RunManager(environment, WorkerPool(LocustChannel(runner)), menu, target, out, outputs)
    if web_ui:
        web_port(web_ui.host or "0.0.0.0", web_ui.port)
        kinds = {name: each.kind for name, each in classes.items()}
        Pages(web_ui, runs, kinds, options.web_base_path)
    unattended = options.headless or options.autostart
    _follow(runs, environment, headless=web_ui is None, unattended=unattended)
    if unattended:
        runs.stages[target].prepare(sweep.base)  # now, or --run-time would count the model's loading


def _with_counts(sweep: Sweep, options: Namespace) -> Sweep:
    """Without --users each client gets one, where Locust would start one in all."""
    if options.spawn_rate is not None:
        ramp(options.spawn_rate, "--spawn-rate")
    if options.num_users is not None:
        checked = mix.with_users(mix.edited(sweep.base, None), options.num_users, KeyLocations("--users"))
        sweep = Sweep.from_document(sweep.document | {"users": checked.base.users}, sweep.source)
    options.num_users = sum(sweep.base.user_counts().values())
    return sweep


def _follow(runs: RunManager, environment: Environment, *, headless: bool, unattended: bool) -> None:
    """The findings go to standard error, which leaves standard output to --json. With no page, they come last."""
    unprinted: list[RunView] = []

    def print_runs(**_: object) -> None:
        while unprinted:
            unprinted.pop().print(Console(stderr=True))

    def on_end(run: RunView) -> None:
        assert environment.runner
        if run.folder or unattended:  # a start that the form refused has had its answer there
            environment.process_exit_code = run.exit_code
        unprinted.append(run)
        if not headless:
            print_runs()
        elif not run.is_over():  # a fault ended it, and Locust would wait out its run time
            gevent.spawn(environment.runner.quit)

    runs.on_end = on_end
    environment.events.quitting.add_listener(lambda **_: runs.shut())
    environment.events.quit.add_listener(print_runs)
