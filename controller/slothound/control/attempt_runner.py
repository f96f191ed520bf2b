"""One execution of a cell: start the load, watch it to the end of the drain, stop it, and say if it can be trusted."""

from dataclasses import dataclass, field
from time import monotonic, time
from typing import get_args

from gevent.event import Event

from slothound import clock
from slothound.control.attempt_plan import AttemptSpec
from slothound.control.budget import OutOfTime
from slothound.control.workers.pool import SILENT_S, Worker, WorkerPool
from slothound.errors import BadInput, SlothoundError
from slothound.recording.poll_schedule import Sampler
from slothound.recording.recorder import TICK_S, AttemptRecorder, Recorder
from slothound.recording.server_health.hangs import HangDetector
from slothound.recording.worker_lag import WorkerLag, generator_lag
from slothound.records.types import INTERRUPTED, OUT_OF_TIME, Problem, Request, ServerProblem
from slothound.records.worker_messages import RecordBatch, StartLoad, StopLoad

PARKED_S = 4  # beyond the grace period: long enough to see whether readers that stalled for good keep their slots
STOP_S = 10
HASTY_STOP_S = 1
LAST_POLL_S = 0.4


@dataclass
class _WorkerState:
    lag: WorkerLag
    heard_at: float = field(default_factory=monotonic)
    last: RecordBatch | None = None
    in_flight: dict[int, Request] = field(default_factory=dict)  # by request id
    skipped: bool = False  # a batch went missing
    admitted: bool = False  # the server took one of its requests
    refusal: str | None = None  # why it did not take another: the key, or the network

    def add(self, batch: RecordBatch) -> None:
        self.skipped |= batch.sequence != (self.last.sequence + 1 if self.last else 0)
        self.heard_at, self.last = monotonic(), batch
        self.lag.add(batch)
        self.in_flight |= {request.seed: request for request in (*batch.started, *batch.reading)}
        for request in batch.ended:
            self.in_flight.pop(request.seed, None)
            if request.outcome == "connect_error" or request.status in (401, 403):
                self.refusal = request.error
            else:
                self.admitted |= request.status is not None


class AttemptRunner:
    """The workers, as the recorder's source of load."""

    def __init__(self, spec: AttemptSpec, recorder: Recorder, pool: WorkerPool, hangs: HangDetector) -> None:
        self._spec, self._writer, self._pool = spec, recorder.writer, pool
        self._hangs, self._server, self._progress = hangs, hangs.server, hangs.progress
        scenario, attempt = self._scenario, self._attempt = spec.cell.scenario, hangs.progress.attempt
        poller, timeout_s = self._server.ready.poller, scenario.server.hang_timeout
        sampler = Sampler(poller, timeout_s, ask_server=scenario.slots == "sample", silence_s=spec.silence_s)
        self.recording = AttemptRecorder(recorder, attempt, sampler, hangs, *spec.observers)
        self._failure: SlothoundError | None = None  # raised by the loop, not where a batch arrives
        self._workers = {worker: _WorkerState(WorkerLag(attempt.window_start_at)) for worker in pool.workers}
        self._batch_arrived = Event()
        self._problems: list[Problem] = []
        self._window_end_at = attempt.window_end_at
        self._last_closed_at = 0.0  # of a measured request
        self._finished_at: float | None = None
        self._due_to_end_at: float | None = None

    def _add_batch(self, worker: Worker, batch: RecordBatch) -> None:
        state = self._workers.get(worker)
        if state is None or (batch.cell, batch.attempt) != self._attempt.key:
            return
        if batch.error:
            self._failure = BadInput(f"A user class on worker {worker} raised {batch.error}")
        if batch.frames > (state.last.frames if state.last else 0):
            self._server.heard_at = monotonic()
        state.add(batch)
        closed = (each.closed_at or 0 for each in batch.ended if each.phase == "measure" and each.outcome != "cut")
        self._last_closed_at = max([self._last_closed_at, *closed])
        self._progress.add_batch(worker, batch, state.in_flight, clock.now())
        self._server.add_requests(batch.started, batch.ended)
        self.recording.add_requests(batch.ended, [*batch.started, *batch.reading])
        self.recording.live.waiting = sum(len(each.last.waiting) for each in self._workers.values() if each.last)
        self._writer.add(batch.health)
        self._writer.add(batch.gaps)
        self._writer.add_traces(batch.cell, batch.attempt, batch.traces)
        self._batch_arrived.set()

    @property
    def server_failed(self) -> bool:
        return any(problem.kind in get_args(ServerProblem) for problem in self._problems)

    def run(self) -> None:
        """However it ends, the load is off afterwards, and the attempt's end is written."""
        try:
            self._load()
            self._stop(hasty=False)
            if not self.server_failed and (problem := self._server.wait_for_recovery()):
                self._add_server_problem(problem)
        except BaseException as error:
            self._problems.append(OUT_OF_TIME if isinstance(error, OutOfTime) else INTERRUPTED)
            self._stop(hasty=True)
            if not self._server.in_doubt:  # or the time since the last poll would read as a stall of /slots
                self.recording.sampler.poll(LAST_POLL_S)
            raise
        finally:
            in_doubt = self._server.in_doubt or self._hangs.in_doubt
            self.recording.write_end(self._window_end_at, self._problems or ([INTERRUPTED] if in_doubt else []))

    def conclude(self) -> None:
        """Adds what only shows once the load is off. Raises if the run cannot go on."""
        if not self.server_failed and (problem := self._server.final_problem()):
            self._add_server_problem(problem)
        if all(each.kind == "no_answers" for each in self._problems) and (problem := self._hangs.final_problem()):
            self._add_server_problem(problem)
        self.recording.write_end(self._window_end_at, self._problems)
        if failure := self._failure or self._hangs.fatal_hang():
            raise failure

    def _add_server_problem(self, problem: Problem) -> None:
        self._problems = [problem, *(each for each in self._problems if each.kind != "no_answers")]

    def _load(self) -> None:
        attempt, recording, until, enough = self._attempt, self.recording, self._spec.until, self._spec.enough
        start = StartLoad(attempt.started_at, attempt.window_start_at, attempt.window_end_at, spawn=until is None)
        self._pool.start(start, self._add_batch)
        recording.start()
        while not (self._has_failed() or (until() if until else self._over()) or (enough and enough(recording.live))):
            asleep_at = time()  # the monotonic clock stops while the machine sleeps
            self._batch_arrived.wait(TICK_S if until is None else 0.05)
            self._batch_arrived.clear()
            if self._failure:
                raise self._failure
            if (asleep_s := time() - asleep_at) > SILENT_S - 1:  # the others' silence is then our own
                self._problems.append(Problem("generator_lag", f"the controller was suspended for {asleep_s:.0f} s"))
                return
            recording.tick()

    def _over(self) -> bool:
        """A request that is overdue at the end is not cut, until it is served or shows a hang."""
        if self._due_to_end_at is None and self._due_to_end():
            self._due_to_end_at = clock.now()
        return self._due_to_end_at is not None and not self._hangs.overdue(self._due_to_end_at)

    def _due_to_end(self) -> bool:
        batches, now = [state.last for state in self._workers.values()], clock.now()
        if (end_at := self._attempt.window_end_at) is not None:
            return now >= end_at + self._scenario.drain or all(batch and batch.drained for batch in batches)
        parked = any(batch and batch.parked for batch in batches)
        if not all(batch and batch.finished for batch in batches):
            return parked and self._hangs.deadlocked()
        self._finished_at = self._finished_at or now
        return not parked or now >= self._finished_at + min(self._scenario.drain, self._scenario.grace + PARKED_S)

    def _has_failed(self) -> bool:
        """Checks the workers and the server, and notes what is wrong."""
        for worker, state in list(self._workers.items()):
            if self._pool.exited(worker):
                self._lose(worker, "exited")
            elif monotonic() - state.heard_at > SILENT_S:
                self._lose(worker, f"was silent for {SILENT_S} s: it is dead, frozen or cut off")
            elif state.skipped:
                self._lose(worker, "was cut off, and some of its records never arrived")
        if not self._problems and (problem := self._hangs.problem()):
            self._problems.append(problem)
        return bool(self._problems) or any(state.lag.shortage for state in self._workers.values())

    def _lose(self, worker: Worker, how: str | None) -> None:
        if how:
            self._problems.append(Problem("worker_lost", f"worker {worker} {how}"))
        state = self._workers.pop(worker)  # nothing more from it is taken
        self._progress.forget(worker)
        self.recording.add_requests(list(state.in_flight.values()))  # their outcome is `lost`
        self._pool.dismiss(worker, loading_at=state.heard_at)

    def _stop(self, *, hasty: bool) -> None:
        """Tears the load down and collects the last records. It may be cut short, and called again."""
        stopped_at = self.recording.stop()
        self._hangs.stop()
        end_at = self._window_end_at or stopped_at
        answers = self._pool.ask(dict.fromkeys(self._workers, StopLoad()), HASTY_STOP_S if hasty else STOP_S)
        for worker, answer in answers.items():
            state = self._workers[worker]
            if answer is None or state.skipped:
                # In a hurry, a slow worker invalidates nothing: the window ends where its records do.
                end_at = min(end_at, state.heard_at + clock.EPOCH_S)
                self._lose(worker, None if hasty and not state.skipped else "did not hand in all its records")
        parked = any(state.last and state.last.parked for state in self._workers.values())
        cut_short = hasty or self._spec.until or parked or self.recording.live.outcomes["cut"]
        if self._window_end_at is None and not cut_short:
            end_at = self._last_closed_at
        self._window_end_at = max(self._attempt.window_start_at, min(end_at, stopped_at))
        if lag := generator_lag({str(worker): state.lag for worker, state in self._workers.items()}):
            self._problems.append(lag)
        unanswered, step = self._server.no_answers() or self._refused_worker(), self._spec.step
        if unanswered and not self._problems and not (step and step.load_explains(unanswered.message)):
            self._problems.append(unanswered)

    def _refused_worker(self) -> Problem | None:
        """A server that takes the requests of one machine and none of another's says something about that machine."""
        others_admitted = any(state.admitted for state in self._workers.values())
        for worker, state in self._workers.items():
            if others_admitted and worker.remote and state.refusal and not state.admitted:
                return Problem(
                    "no_answers",
                    f"every request of worker {worker} failed ({state.refusal}), while others' were answered. "
                    "Check its API key and its network",
                )
        return None
