"""Turns Locust's start and stop into one cell of the controller. One run is on at a time.

No event of Locust can refuse a start or hold back a stop, so the manager takes the place of the runner's two methods.
The page, `--headless`, a load shape and the keyboard then all come through here. Locust's own start follows once the
workers are ready, and its own stop once the controller has taken the load down.
"""

import logging
import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, Literal
from uuid import uuid4

import gevent
from gevent.event import Event
from locust.env import Environment
from locust.runners import STATE_STOPPING, MasterRunner

from slothound.clients.kinds import KINDS
from slothound.control.attempt_plan import AttemptSpec
from slothound.control.controller import Controller
from slothound.control.workers.pool import WorkerPool
from slothound.errors import BadInput, CannotMeasure, SlothoundError
from slothound.locust_bridge.ui.dispatch import Dispatcher
from slothound.locust_bridge.ui.run_view import RunView
from slothound.locust_bridge.ui.start_request import ScenarioMenu, StartRequest, host_text, make_start
from slothound.recording.observer import Observer
from slothound.recording.recorder import Recorder
from slothound.records.types import Attempt
from slothound.records.writer import RunWriter
from slothound.servers.manager import ServerManager, TargetOptions

RunPhase = Literal["idle", "starting", "loading", "ending"]
ObserverFactory = Callable[[], Sequence[Observer]]
REJOIN_S = 5
log = logging.getLogger("slothound")


class ReusedServers:
    """Keeps a launched server from one run to the next, and gives each run folder its part of the logs."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._logs = tempfile.TemporaryDirectory(prefix="slothound-")
        self._managers: dict[TargetOptions, ServerManager] = {}
        self._copied_bytes: dict[Path, int] = {}

    def __getitem__(self, target: TargetOptions) -> ServerManager:
        if target not in self._managers:
            self._managers[target] = ServerManager(target, Path(self._logs.name), self._say)
        return self._managers[target]

    def copy_logs(self, folder: Path) -> None:
        """All that was logged since the last run."""
        for path in Path(self._logs.name).iterdir():
            try:
                with path.open("rb") as log:
                    if log.seek(self._copied_bytes.get(path, 0)) < path.stat().st_size:
                        with (folder / path.name).open("ab") as copy:
                            shutil.copyfileobj(log, copy)
                    self._copied_bytes[path] = log.tell()
            except OSError as error:
                self._say(f"{folder / path.name} cannot be written: {error.strerror}")

    def close(self) -> None:
        while self._managers:
            self._managers.popitem()[1].close()
        self._logs.cleanup()


class RunManager(Observer):
    def __init__(
        self,
        environment: Environment,
        pool: WorkerPool,
        menu: ScenarioMenu,
        target: TargetOptions,
        out: Path | None,
        outputs: ObserverFactory,
    ) -> None:
        """`out` holds the run folders. `outputs` makes the further observers of each run."""
        assert environment.runner
        self.environment, self.menu, self.target = environment, menu, target
        self.phase: RunPhase = "idle"
        self.runs: list[RunView] = []  # those whose load began
        self.latest_start = ""  # names it, to tell an update that was meant for an earlier one
        self.latest_note = ""
        self.servers = ReusedServers(self.note)
        self.on_end: Callable[[RunView], None] = lambda run: None  # of every start, also a failed one
        self._runner, self._pool, self._out, self._outputs = environment.runner, pool, out, outputs
        self._run: RunView | None = None
        self._greenlet: gevent.Greenlet[Any, None] | None = None
        self._ramp: gevent.Greenlet[Any, None] | None = None
        self._loading_or_failed = Event()
        self._locust_start, self._locust_stop = self._runner.start, self._runner.stop
        self._runner.start = self._start  # type: ignore[method-assign,assignment]
        self._runner.stop = lambda **_: self.stop()  # type: ignore[method-assign]

    def note(self, text: str) -> None:
        self.latest_note = text
        log.info("%s", text)

    def begin(self, start: StartRequest, limit_s: float | None = None) -> RunView:
        """Returns once the workers are ready for users, or the run has failed."""
        if self.phase != "idle":
            raise BadInput("A run is still on. Stop it, or wait for its report, and start again.")
        self.phase, self.latest_note = "starting", "Checking the server"
        self.latest_start = uuid4().hex
        self._run = run = RunView(self.environment, start, limit_s)
        self._loading_or_failed.clear()
        self._greenlet = gevent.spawn(self._execute, run)
        self._loading_or_failed.wait()
        return run

    def _start(self, user_count: int, spawn_rate: float, **_: object) -> None:
        if self.phase == "idle" and host_text(self.menu.given.base, self.target):
            self.begin(make_start(self.menu.given.base, self.target, None))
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

    def attempt_started(self, attempt: Attempt) -> None:
        assert self._run
        scenario, environment = self._run.start.sweep.base, self.environment
        dispatcher = Dispatcher(scenario, [worker.node for worker in self._pool.workers])
        environment.dispatcher_class = lambda **_: dispatcher  # type: ignore[assignment]
        environment.host = host_text(scenario, self._run.start.target)
        if isinstance(self._runner, MasterRunner):  # for the Current Ratio tab
            environment.user_classes = [type(name, (KINDS[each.kind],), {}) for name, each in scenario.clients.items()]
        if self.runs:
            self.runs[-1].drop_charts()
        self.runs.append(self._run)
        self.phase, self.latest_note = "loading", ""
        self._loading_or_failed.set()

    def load_stopping(self) -> None:
        self.phase, self.latest_note = "ending", "Waiting for the slots to go idle"
        self._end_ramp()
        gevent.sleep(0.005)  # Locust sends from timers, and its last spawn must not follow the message to stop

    def _end_ramp(self) -> None:
        gevent.killall([each for each in (self._ramp, self._runner.spawning_greenlet) if each is not None])

    def _execute(self, run: RunView) -> None:
        try:
            try:
                self._measure(run)
            finally:
                self.phase = "ending"
                self._stop_locust()
                if run.folder:
                    self.latest_note = "Writing the report"
                    self.servers.copy_logs(run.folder.path)
                    # In a thread, so that the page and the workers go on hearing from us.
                    gevent.get_hub().threadpool.apply(run.write_reports)
        except SlothoundError as error:
            run.error = error
            log.error("%s", error)
        except Exception as error:  # the page must outlive it, and must not take the run for a good one
            run.error = CannotMeasure(f"The run failed with {type(error).__name__}. The Logs tab has the details.")
            log.exception("The run failed")
        finally:
            self.phase, self.latest_note = "idle", ""
            self._loading_or_failed.set()
        self.on_end(run)

    def _measure(self, run: RunView) -> None:
        start, name = run.start, f"{time.strftime('%Y%m%d-%H%M%S')}-{len(self.runs) + 1}"
        with ExitStack() as stack:
            writer = stack.enter_context(
                closing(RunWriter.claim(self._out and self._out / name, start.sweep.base.name))
            )
            stack.callback(lambda: None if run.folder else writer.discard())  # a start with no load leaves nothing
            run.outputs = self._outputs()
            observers = [run.slots_view, run, self, *run.outputs]
            recorder = stack.enter_context(closing(Recorder(writer, observers)))
            controller = Controller(self._pool, recorder, self.servers[start.target], prompt_files={})
            controller.begin(start.sweep, "ui")
            controller.run_attempt(AttemptSpec(start.sweep.cells[0], until=run.is_over))

    def _stop_locust(self) -> None:
        if self._ramp is None:
            return
        self._ramp = None
        self._locust_stop()
        with gevent.Timeout(REJOIN_S, False):  # a stopped worker disconnects, and joins the master again
            while self._runner.state == STATE_STOPPING:
                gevent.sleep(0.02)

    def shut_down(self) -> None:
        self.stop()
        self.servers.close()
