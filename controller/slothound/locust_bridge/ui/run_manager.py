"""Turns Locust's start and stop into one cell of the controller. One run is on at a time.

No event of Locust can refuse a start or hold back a stop, so the desk takes the place of the runner's two methods.
The page, `--headless`, a load shape and the keyboard then all come through here. Locust's own start follows once the
workers are briefed, and its own stop once the controller has taken the load down.
"""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, Literal
from uuid import uuid4

import gevent
from gevent.event import Event as Signal
from locust.env import Environment
from locust.runners import STATE_STOPPING, MasterRunner

from slothound.clients.kinds import KINDS
from slothound.control.controller import Controller
from slothound.control.workers.pool import WorkerPool
from slothound.errors import BadInput, CannotMeasure, SlothoundError
from slothound.locust_bridge.ui.dispatch import Dispatcher
from slothound.locust_bridge.ui.run_view import RunView
from slothound.locust_bridge.ui.scenario_menu import ScenarioMenu
from slothound.locust_bridge.ui.server_reuse import ReusedServers
from slothound.locust_bridge.ui.start_request import StartRequest, host_text, make_order
from slothound.recording.observer import Observer
from slothound.records.writer import RunWriter
from slothound.report.outputs import write_reports
from slothound.servers.manager import TargetOptions

Phase = Literal["idle", "starting", "loading", "ending"]
Outputs = Callable[[], Sequence[Observer]]
REJOIN_S = 5
log = logging.getLogger("slothound")


class RunManager(Observer):
    def __init__(
        self,
        environment: Environment,
        pool: WorkerPool,
        menu: ScenarioMenu,
        target: TargetOptions,
        out: Path | None,
        outputs: Outputs,
    ) -> None:
        """`out` holds the run folders. `outputs` makes the further observers of each run."""
        assert environment.runner
        self.environment, self.menu, self.target = environment, menu, target
        self.phase: Phase = "idle"
        self.runs: list[RunView] = []  # those whose load began
        self.latest_start = ""  # names it, so that an order that was meant for an earlier one can be told
        self.latest_note = ""
        self.stages = ReusedServers(self.note)
        self.on_end: Callable[[RunView], None] = lambda run: None  # of every start, also a failed one
        self._runner, self._pool, self._out, self._outputs = environment.runner, pool, out, outputs
        self._run: RunView | None = None
        self._greenlet: gevent.Greenlet[Any, None] | None = None
        self._ramp: gevent.Greenlet[Any, None] | None = None
        self._decided = Signal()
        self._locust_start, self._locust_stop = self._runner.start, self._runner.stop
        self._runner.start = self._start  # type: ignore[method-assign,assignment]
        self._runner.stop = lambda **_: self.stop()  # type: ignore[method-assign]

    def note(self, text: str) -> None:
        self.latest_note = text
        log.info("%s", text)

    def begin(self, order: StartRequest, limit_s: float | None = None) -> RunView:
        """Returns once the workers are ready for users, or the run has failed."""
        if self.phase != "idle":
            raise BadInput("A run is still on. Stop it, or wait for its report, and start again.")
        self.phase, self.latest_note = "starting", "Checking the server"
        self.latest_start = uuid4().hex
        self._run = run = RunView(self.environment, order, limit_s, self._on_load, self._on_unload)
        self._decided.clear()
        self._greenlet = gevent.spawn(self._conduct, run)
        self._decided.wait()
        return run

    def _start(self, user_count: int, spawn_rate: float, **_: object) -> None:
        if self.phase == "idle" and host_text(self.menu.given.base, self.target):
            self.begin(make_order(self.menu.given.base, self.target, None))
        if self.phase == "loading":
            self._end_ramp()
            self.runs[-1].resized(user_count, spawn_rate)
            self._ramp = gevent.spawn(self._locust_start, user_count, spawn_rate)

    def stop(self, *, wait: bool = True) -> None:
        """With `wait`, returns once the reports are written."""
        if self.phase == "idle" or self._greenlet is gevent.getcurrent():
            return
        assert self._run
        assert self._greenlet
        self._run.stop_at = 0
        if self.phase == "starting":  # a model may take minutes to load
            self._greenlet.kill(CannotMeasure("The run was stopped before its load began."), block=False)
        self.phase = "ending"
        if wait:
            self._greenlet.join()

    def _on_load(self) -> None:
        assert self._run
        scenario, environment = self._run.order.scenario, self.environment
        dispatcher = Dispatcher(scenario, [worker.node for worker in self._pool.workers])
        environment.dispatcher_class = lambda **_: dispatcher  # type: ignore[assignment]
        environment.host = host_text(scenario, self._run.order.target)
        if isinstance(self._runner, MasterRunner):  # for the Current Ratio tab
            environment.user_classes = [type(name, (KINDS[each.kind],), {}) for name, each in scenario.clients.items()]
        if self.runs:
            self.runs[-1].forget()
        self.runs.append(self._run)
        self.phase, self.latest_note = "loading", ""
        self._decided.set()

    def _on_unload(self) -> None:
        self.phase, self.latest_note = "ending", "Waiting for the slots to go idle"
        self._end_ramp()
        gevent.sleep(0.005)  # Locust sends from timers, and its last spawn must not follow the order to stop

    def _end_ramp(self) -> None:
        gevent.killall([each for each in (self._ramp, self._runner.spawning_greenlet) if each is not None])

    def _conduct(self, run: RunView) -> None:
        try:
            try:
                self._measure(run)
            finally:
                self.phase = "ending"
                self._stop_locust()
                if run.folder:
                    self.latest_note = "Writing the report"
                    self.stages.copy_logs(run.folder.path)
                    # In a thread, so that the page and the workers go on hearing from us.
                    run.summary = gevent.get_hub().threadpool.apply(write_reports, (run.folder,))
        except SlothoundError as error:
            run.error = error
            log.error("%s", error)
        except Exception as error:  # the page must outlive it, and must not take the run for a good one
            run.error = CannotMeasure(f"The run failed with {type(error).__name__}. The Logs tab has the details.")
            log.exception("The run failed")
        finally:
            self.phase, self.latest_note = "idle", ""
            self._decided.set()
        self.on_end(run)

    def _measure(self, run: RunView) -> None:
        order = run.order
        with ExitStack() as stack:
            writer = stack.enter_context(closing(RunWriter.claim(self._folder(), order.scenario.name)))
            stack.callback(lambda: None if run.folder else writer.discard())  # a start with no load leaves nothing
            run.outputs = self._outputs()
            observers = [self, run.slots_view, run, *run.outputs]
            controller = Controller(self._pool, writer, order.target, observers, manager=self.stages[order.target])
            stack.enter_context(closing(controller))
            controller.begin(order.sweep, "ui")
            controller.run_attempt(order.sweep.cells[0], until=run.is_over)

    def _folder(self) -> Path | None:
        return self._out and self._out / f"{time.strftime('%Y%m%d-%H%M%S')}-{len(self.runs) + 1}"

    def _stop_locust(self) -> None:
        if self._ramp is None:
            return
        self._ramp = None
        self._locust_stop()
        with gevent.Timeout(REJOIN_S, False):  # a stopped worker leaves the master, and joins it again
            while self._runner.state == STATE_STOPPING:
                gevent.sleep(0.02)

    def shut(self) -> None:
        self.stop()
        self.stages.close()
