"""Makes plain `locust -f` run slothound's user classes: alone, as a master or as a worker, with or without the page."""

import sys
from collections.abc import Callable, Sequence

import gevent
from locust import events
from locust.argument_parser import LocustArgumentParser
from locust.env import Environment
from locust.runners import MasterRunner, WorkerRunner

from slothound.errors import EXIT_INTERRUPTED, SlothoundError
from slothound.host import limit_worker_files
from slothound.locust_bridge.encryption import secure_locust
from slothound.locust_bridge.ui.address import LOOPBACK
from slothound.locust_bridge.ui.user_classes import own_classes
from slothound.locust_bridge.worker_agent import WorkerAgent
from slothound.recording.observer import Observer

LAST_ORDER_S = 3


def extend_locust(influx_observers: Callable[[str | None], Sequence[Observer]]) -> None:
    def on_init(environment: Environment, **_: object) -> None:
        options = environment.parsed_options
        assert environment.runner
        assert options
        if not own_classes(environment.user_classes):
            return
        classes = own_classes(list((environment.available_user_classes or {}).values()))  # type: ignore[arg-type]
        try:
            if not isinstance(environment.runner, MasterRunner):
                limit_worker_files()
                WorkerAgent(environment, own_classes=classes)
            if isinstance(environment.runner, WorkerRunner):
                environment.events.quitting.add_listener(_await_last_order)
            else:
                from slothound.locust_bridge.ui.locust_command_controller import (
                    control,  # a worker has no use for the analysis and the reports
                )

                control(environment, classes, lambda: influx_observers(options.slothound_influx))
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
    parser.set_defaults(web_host=LOOPBACK, master_bind_host=LOOPBACK)
    for option, metavar, action, text in (
        ("--slothound-out", "DIR", "store", "Where the run folders go. By default, runs/."),
        ("--slothound-set", "KEY=VALUE", "append", "Set a scenario key. May be repeated."),
        ("--slothound-influx", "URL", "store", "Also stream each run to InfluxDB."),
    ):
        parser.add_argument(option, metavar=metavar, action=action, help=text, include_in_web_ui=False)


def _await_last_order(environment: Environment, **_: object) -> None:
    """Under --processes, Ctrl-C reaches the workers too, and they must stay to hand in their records."""
    assert environment.runner
    if environment.runner.user_count:
        environment.runner.user_greenlets.join(timeout=LAST_ORDER_S)
        gevent.sleep(0.2)
