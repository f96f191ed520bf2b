"""One execution of a cell: start the load, watch it to the end of the drain, stop it, and say if it can be trusted."""

from collections.abc import Callable, Sequence
from time import monotonic, time

from msgspec.structs import replace

from slothound import clock
from slothound.results.messages import Start, Stop
from slothound.results.records import Attempt, Problem
from slothound.results.writer import RunWriter
from slothound.scenario.model import Scenario
from slothound.sweep.fleet import SILENT_S, Fleet, Member
from slothound.sweep.hang_watch import HangWatch
from slothound.sweep.intake import Intake
from slothound.sweep.observer import Observer
from slothound.sweep.sampler import Sampler
from slothound.sweep.server_watch import ServerWatch
from slothound.sweep.validity import generator_lag

TICK_S = 0.25
PARKED_S = 4  # beyond the grace period: long enough to see whether readers that stalled for good keep their slots
STOP_S = 10
HASTY_STOP_S = 1
LAST_LOOK_S = 0.4
INTERRUPTED = Problem("interrupted", "the run ended before this cell did")


class Watch:
    def __init__(
        self,
        scenario: Scenario,
        fleet: Fleet,
        writer: RunWriter,
        intake: Intake,
        server: ServerWatch,
        sampler: Sampler,
        observers: Sequence[Observer],
    ) -> None:
        self.attempt: Attempt = intake.live.attempt
        self._scenario, self._fleet, self._writer, self._observers = scenario, fleet, writer, observers
        self._intake, self._server, self._sampler = intake, server, sampler
        self._hangs = HangWatch(scenario, server, intake.progress)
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
                self._sampler.look(LAST_LOOK_S)  # or the time since the last one would read as a stall of /slots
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
        self._intake.failure = self._intake.failure or self._hangs.beyond_retry()

    def _blame_server(self, problem: Problem) -> None:
        self._problems = [problem, *(each for each in self._problems if each.kind != "no_answers")]

    def _write(self, unsettled: list[Problem]) -> None:
        self.attempt = replace(self.attempt, problems=[*self._problems, *unsettled])
        self._writer.add_attempt(self.attempt)

    def _load(self, until: Callable[[], bool] | None, enough: Callable[[], bool]) -> None:
        attempt, intake = self.attempt, self._intake
        start = Start(
            started_at=attempt.started_at,
            window_start_at=attempt.window_start_at,
            window_end_at=attempt.window_end_at,
            spawn=until is None,
        )
        self._fleet.ask(dict.fromkeys(intake.posts, start), SILENT_S)
        self._sampler.start()
        for observer in self._observers:
            observer.attempt_started(attempt)
        ticked_at = 0.0
        while not (self._in_trouble() or (until() if until else self._over()) or enough()):
            asleep_at = time()  # the monotonic clock stops while the machine sleeps
            intake.news.wait(TICK_S if until is None else 0.05)
            intake.news.clear()
            self._writer.check()
            if intake.failure:
                raise intake.failure
            if (asleep_s := time() - asleep_at) > SILENT_S - 1:  # the others' silence is then our own
                self._problems.append(Problem("generator_lag", f"the controller was suspended for {asleep_s:.0f} s"))
                return
            if monotonic() - ticked_at >= TICK_S:
                ticked_at = monotonic()
                intake.live.catch_up()
                intake.live.overdue_s = self._hangs.overdue_s
                for observer in self._observers:
                    observer.tick(intake.live)

    def _over(self) -> bool:
        """A request that is overdue at the end is not cut, until it is served or shows a hang."""
        if self._due_to_end_at is None and self._due_to_end():
            self._due_to_end_at = clock.now()
        return self._due_to_end_at is not None and not self._hangs.overdue(self._due_to_end_at)

    def _due_to_end(self) -> bool:
        batches, now = [post.last for post in self._intake.posts.values()], clock.now()
        if (end_at := self.attempt.window_end_at) is not None:
            return now >= end_at + self._scenario.drain or all(batch and batch.drained for batch in batches)
        parked = any(batch and batch.parked for batch in batches)
        if not all(batch and batch.finished for batch in batches):
            return parked and self._hangs.deadlocked()
        self._finished_at = self._finished_at or now
        return not parked or now >= self._finished_at + min(self._scenario.drain, self._scenario.grace + PARKED_S)

    def _in_trouble(self) -> bool:
        posts = self._intake.posts
        for member, post in list(posts.items()):
            if self._fleet.exited(member):
                self._lose(member, "exited")
            elif monotonic() - post.heard_at > SILENT_S:
                self._lose(member, f"was silent for {SILENT_S} s: it is dead, frozen or cut off")
            elif post.skipped:
                self._lose(member, "was cut off, and some of its records never arrived")
        if not self._problems and (problem := self._hangs.problem()):
            self._problems.append(problem)
        return bool(self._problems) or any(post.strain.shortage for post in posts.values())

    def _lose(self, member: Member, how: str | None) -> None:
        if how:
            self._problems.append(Problem("worker_lost", f"worker {member} {how}"))
        heard_at = self._intake.posts[member].heard_at
        self._intake.write_off(member)
        self._fleet.dismiss(member, loading_at=heard_at)

    def _stop(self, *, hasty: bool, manual: bool) -> None:
        """Tears the load down and collects the last records. It may be cut short, and called again."""
        intake = self._intake
        if self._stopped_at is None:
            self._stopped_at = clock.now()
            for observer in self._observers:
                observer.load_stopping()
        self._hangs.stop()
        self._sampler.stop()
        end_at = self.attempt.window_end_at or self._stopped_at
        answers = self._fleet.ask(dict.fromkeys(intake.posts, Stop()), HASTY_STOP_S if hasty else STOP_S)
        for member, done in answers.items():
            post = intake.posts[member]
            if done is None or post.skipped:
                # In a hurry, a slow worker spoils nothing: the window ends where its records do.
                end_at = min(end_at, post.heard_at + clock.EPOCH_S)
                self._lose(member, None if hasty and not post.skipped else "did not hand in all its records")
        parked = any(post.last and post.last.parked for post in intake.posts.values())
        if self.attempt.window_end_at is None and not (manual or parked or intake.live.outcomes["cut"]):
            end_at = intake.last_closed_at
        end_at = max(self.attempt.window_start_at, min(end_at, self._stopped_at))
        self.attempt = replace(self.attempt, window_end_at=end_at, stopped_at=self._stopped_at)
        if lag := generator_lag({str(member): post.strain for member, post in intake.posts.items()}):
            self._problems.append(lag)
        if not self._problems and (unanswered := self._server.no_answers() or self._shut_out()):
            self._problems.append(unanswered)

    def _shut_out(self) -> Problem | None:
        """A server that takes the requests of one machine and none of another's says something about that machine."""
        posts = self._intake.posts
        for member, post in posts.items() if any(post.admitted for post in posts.values()) else ():
            if member.remote and post.turned_away and not post.admitted:
                return Problem(
                    "no_answers",
                    f"every request of worker {member} failed ({post.turned_away}), while others' were answered. "
                    "Check its API key and its network",
                )
        return None
