"""One execution of a cell: start the load, watch it to the end of the drain, stop it, and say if it can be trusted."""

from collections.abc import Callable, Sequence
from time import monotonic, time

from msgspec.structs import replace

from slothound import clock
from slothound.control.workers.pool import SILENT_S, Worker, WorkerPool
from slothound.recording.observer import Observer
from slothound.recording.record_sink import RecordSink
from slothound.recording.sampler import Sampler
from slothound.recording.server_health.availability import AvailabilityCheck
from slothound.recording.server_health.hangs import HangDetector
from slothound.recording.worker_lag import generator_lag
from slothound.records.types import Attempt, Problem
from slothound.records.worker_messages import Start, Stop
from slothound.records.writer import RunWriter
from slothound.scenario.model import Scenario

TICK_S = 0.25
PARKED_S = 4  # beyond the grace period: long enough to see whether readers that stalled for good keep their slots
STOP_S = 10
HASTY_STOP_S = 1
LAST_POLL_S = 0.4
INTERRUPTED = Problem("interrupted", "the run ended before this cell did")


class AttemptRunner:
    def __init__(
        self,
        scenario: Scenario,
        pool: WorkerPool,
        writer: RunWriter,
        sink: RecordSink,
        server: AvailabilityCheck,
        sampler: Sampler,
        observers: Sequence[Observer],
    ) -> None:
        self.attempt: Attempt = sink.live.attempt
        self._scenario, self._pool, self._writer, self._observers = scenario, pool, writer, observers
        self._sink, self._server, self._sampler = sink, server, sampler
        self._hangs = HangDetector(scenario, server, sink.progress)
        self._problems: list[Problem] = []
        self._finished_at: float | None = None
        self._due_to_end_at: float | None = None
        self._stopped_at: float | None = None

    @property
    def server_failed(self) -> bool:
        return any(problem.kind.startswith("server") for problem in self._problems)

    def run(self, until: Callable[[], bool] | None, enough: Callable[[], bool]) -> None:
        """With `until`, Locust's dispatcher starts the users, and the load stays on until that returns true.

        However it ends, the load is off afterwards, and the attempt's end is written.
        """
        try:
            self._load(until, enough)
            self._stop(hasty=False, manual=until is not None)
            if not self.server_failed and (problem := self._server.outwait()):
                self._blame_server(problem)
        except BaseException:
            self._problems.append(INTERRUPTED)
            self._stop(hasty=True, manual=True)
            if not self._server.in_doubt:
                self._sampler.look(LAST_POLL_S)  # or the time since the last one would read as a stall of /slots
            raise
        finally:
            in_doubt = self._server.in_doubt or self._hangs.in_doubt
            self._write([INTERRUPTED] if in_doubt and not self._problems else [])

    def conclude(self) -> None:
        """Adds what only shows once the load is off."""
        if not self.server_failed and (problem := self._server.aftermath()):
            self._blame_server(problem)
        if all(each.kind == "no_answers" for each in self._problems) and (problem := self._hangs.aftermath()):
            self._blame_server(problem)
        self._write([])
        self._sink.failure = self._sink.failure or self._hangs.beyond_retry()

    def _blame_server(self, problem: Problem) -> None:
        self._problems = [problem, *(each for each in self._problems if each.kind != "no_answers")]

    def _write(self, unsettled: list[Problem]) -> None:
        self.attempt = replace(self.attempt, problems=[*self._problems, *unsettled])
        self._writer.add_attempt(self.attempt)

    def _load(self, until: Callable[[], bool] | None, enough: Callable[[], bool]) -> None:
        attempt, sink = self.attempt, self._sink
        start = Start(
            started_at=attempt.started_at,
            window_start_at=attempt.window_start_at,
            window_end_at=attempt.window_end_at,
            spawn=until is None,
        )
        self._pool.ask(dict.fromkeys(sink.states, start), SILENT_S)
        self._sampler.start()
        for observer in self._observers:
            observer.attempt_started(attempt)
        ticked_at = 0.0
        while not (self._in_trouble() or (until() if until else self._over()) or enough()):
            asleep_at = time()  # the monotonic clock stops while the machine sleeps
            sink.news.wait(TICK_S if until is None else 0.05)
            sink.news.clear()
            self._writer.check()
            if sink.failure:
                raise sink.failure
            if (asleep_s := time() - asleep_at) > SILENT_S - 1:  # the others' silence is then our own
                self._problems.append(Problem("generator_lag", f"the controller was suspended for {asleep_s:.0f} s"))
                return
            if monotonic() - ticked_at >= TICK_S:
                ticked_at = monotonic()
                sink.live.catch_up()
                sink.live.overdue_s = self._hangs.overdue_s
                for observer in self._observers:
                    observer.tick(sink.live)

    def _over(self) -> bool:
        """A request that is overdue at the end is not cut, until it is served or shows a hang."""
        if self._due_to_end_at is None and self._due_to_end():
            self._due_to_end_at = clock.now()
        return self._due_to_end_at is not None and not self._hangs.overdue(self._due_to_end_at)

    def _due_to_end(self) -> bool:
        batches, now = [state.last for state in self._sink.states.values()], clock.now()
        if (end_at := self.attempt.window_end_at) is not None:
            return now >= end_at + self._scenario.drain or all(batch and batch.drained for batch in batches)
        parked = any(batch and batch.parked for batch in batches)
        if not all(batch and batch.finished for batch in batches):
            return parked and self._hangs.deadlocked()
        self._finished_at = self._finished_at or now
        return not parked or now >= self._finished_at + min(self._scenario.drain, self._scenario.grace + PARKED_S)

    def _in_trouble(self) -> bool:
        states = self._sink.states
        for worker, state in list(states.items()):
            if self._pool.exited(worker):
                self._lose(worker, "exited")
            elif monotonic() - state.heard_at > SILENT_S:
                self._lose(worker, f"was silent for {SILENT_S} s: it is dead, frozen or cut off")
            elif state.skipped:
                self._lose(worker, "was cut off, and some of its records never arrived")
        if not self._problems and (problem := self._hangs.problem()):
            self._problems.append(problem)
        return bool(self._problems) or any(state.worker_lag.shortage for state in states.values())

    def _lose(self, worker: Worker, how: str | None) -> None:
        if how:
            self._problems.append(Problem("worker_lost", f"worker {worker} {how}"))
        heard_at = self._sink.states[worker].heard_at
        self._sink.write_off(worker)
        self._pool.dismiss(worker, loading_at=heard_at)

    def _stop(self, *, hasty: bool, manual: bool) -> None:
        """Tears the load down and collects the last records. It may be cut short, and called again."""
        sink = self._sink
        if self._stopped_at is None:
            self._stopped_at = clock.now()
            for observer in self._observers:
                observer.load_stopping()
        self._hangs.stop()
        self._sampler.stop()
        end_at = self.attempt.window_end_at or self._stopped_at
        answers = self._pool.ask(dict.fromkeys(sink.states, Stop()), HASTY_STOP_S if hasty else STOP_S)
        for worker, done in answers.items():
            state = sink.states[worker]
            if done is None or state.skipped:
                # In a hurry, a slow worker spoils nothing: the window ends where its records do.
                end_at = min(end_at, state.heard_at + clock.EPOCH_S)
                self._lose(worker, None if hasty and not state.skipped else "did not hand in all its records")
        parked = any(state.last and state.last.parked for state in sink.states.values())
        if self.attempt.window_end_at is None and not (manual or parked or sink.live.outcomes["cut"]):
            end_at = sink.last_closed_at
        end_at = max(self.attempt.window_start_at, min(end_at, self._stopped_at))
        self.attempt = replace(self.attempt, window_end_at=end_at, stopped_at=self._stopped_at)
        if lag := generator_lag({str(worker): state.worker_lag for worker, state in sink.states.items()}):
            self._problems.append(lag)
        if not self._problems and (unanswered := self._server.no_answers() or self._shut_out()):
            self._problems.append(unanswered)

    def _shut_out(self) -> Problem | None:
        """A server that takes the requests of one machine and none of another's says something about that machine."""
        states = self._sink.states
        for worker, state in states.items() if any(state.admitted for state in states.values()) else ():
            if worker.remote and state.turned_away and not state.admitted:
                return Problem(
                    "no_answers",
                    f"every request of worker {worker} failed ({state.turned_away}), while others' were answered. "
                    "Check its API key and its network",
                )
        return None
