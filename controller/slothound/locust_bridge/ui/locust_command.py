"""Makes plain `locust -f` run slothound's user classes: alone, as a master or as a worker, with or without the page."""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gevent
from locust import events
from locust.argument_parser import LocustArgumentParser
from locust.env import Environment
from locust.runners import MasterRunner, WorkerRunner

from slothound.clients.kinds import LlmUser
from slothound.errors import EXIT_INTERRUPTED, SlothoundError
from slothound.file_limit import limit_worker_files
from slothound.locust_bridge.encryption import secure_locust
from slothound.locust_bridge.worker_agent import WorkerAgent
from slothound.recording.observer import Observer

STOP_WAIT_S = 3


def extend_locust(influx_observers: Callable[[str | None], Sequence[Observer]]) -> None:
    def on_init(environment: Environment, **_: object) -> None:
        options = environment.parsed_options
        assert environment.runner
        assert options
        if not any(issubclass(each, LlmUser) for each in environment.user_classes):
            return
        available: Mapping[str, Any] = environment.available_user_classes or {}
        classes = {each.__name__: each for each in available.values() if issubclass(each, LlmUser)}
        try:
            if not isinstance(environment.runner, MasterRunner):
                limit_worker_files()
                WorkerAgent(environment, own_classes=classes)
            if isinstance(environment.runner, WorkerRunner):
                environment.events.quitting.add_listener(_await_stop)
            else:
                # A worker has no use for the analysis and the reports.
                from slothound.locust_bridge.ui.serve import start_controller

                kinds = {name: each.kind for name, each in classes.items()}
                start_controller(environment, kinds, lambda: influx_observers(options.slothound_influx))
        except SlothoundError as error:
            print(error, file=sys.stderr)
            environment.runner.quit()
            sys.exit(error.exit_code)
        except KeyboardInterrupt:
            sys.exit(EXIT_INTERRUPTED)

    secure_locust()
    events.init_command_line_parser.add_listener(_add_options)
    events.init.add_listener(on_init)


def _add_options(parser: LocustArgumentParser, **_: object) -> None:
    parser.set_defaults(web_host="127.0.0.1", master_bind_host="127.0.0.1")
    for option, metavar, action, text in (
        ("--slothound-out", "DIR", "store", "Where the run folders go. By default, runs/."),
        ("--slothound-set", "KEY=VALUE", "append", "Set a scenario key. May be repeated."),
        ("--slothound-influx", "URL", "store", "Also stream each run to InfluxDB."),
    ):
        parser.add_argument(option, metavar=metavar, action=action, help=text, include_in_web_ui=False)


def _await_stop(environment: Environment, **_: object) -> None:
    """Under --processes, Ctrl-C reaches the workers too, and they must stay to hand in their records."""
    assert environment.runner
    if environment.runner.user_count:
        environment.runner.user_greenlets.join(timeout=STOP_WAIT_S)
        gevent.sleep(0.2)
