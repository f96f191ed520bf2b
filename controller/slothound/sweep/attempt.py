"""One execution of a cell: start the load, watch it to the end of the drain, stop it, and say if it can be trusted."""

from collections.abc import Callable, Sequence
from time import monotonic

from msgspec.structs import replace

from slothound import clock
from slothound.results.messages import Start, Stop
from slothound.results.records import Attempt, Problem
from slothound.scenario.model import Scenario
from slothound.server.control import Control, NoAnswer
from slothound.server.stage import Stage
from slothound.sweep.fleet import Fleet, Member
from slothound.sweep.intake import Intake
from slothound.sweep.live import Live
from slothound.sweep.observer import Observer
from slothound.sweep.sampler import Sampler
from slothound.sweep.validity import generator_lag

SILENT_WORKER_S = 4
TICK_S = 0.25
PARKED_S = 4  # beyond the grace period: long enough to see whether readers that stalled for good keep their slots


class Watch:
    def __init__(
        self, scenario: Scenario, fleet: Fleet, stage: Stage, control: Control, intake: Intake, sampler: Sampler
    ) -> None:
        self.attempt: Attempt = intake.live.attempt
        self._scenario, self._fleet, self._stage, self._control = scenario, fleet, stage, control
        self._intake, self._sampler = intake, sampler
        self._problems: list[Problem] = []
        self._finished_at: float | None = None
        self._healthy_at = monotonic()

    def run(
        self, observers: Sequence[Observer], until: Callable[[], bool] | None, enough: Callable[[Live], bool] | None
    ) -> None:
        """With `until`, Locust's dispatcher starts the users, and the load stays on until that returns true."""
        attempt, intake = self.attempt, self._intake
        start = Start(
            started_at=attempt.started_at,
            window_start_at=attempt.window_start_at,
            window_end_at=attempt.window_end_at,
            spawn=until is None,
        )
        self._fleet.ask(dict.fromkeys(intake.posts, start), SILENT_WORKER_S)
        self._sampler.start()
        for observer in observers:
            observer.attempt_started(attempt)
        ticked_at = 0.0
        while not (self._in_trouble() or (until() if until else self._over()) or (enough and enough(intake.live))):
            intake.news.wait(TICK_S if until is None else 0.05)
            intake.news.clear()
            if intake.failure:
                raise intake.failure
            if monotonic() - ticked_at >= TICK_S:
                ticked_at = monotonic()
                intake.live.catch_up()
                for observer in observers:
                    observer.tick(intake.live)

    def _over(self) -> bool:
        batches, now = [post.last for post in self._intake.posts.values()], clock.now()
        if (end_at := self.attempt.window_end_at) is not None:
            return now >= end_at + self._scenario.drain or all(batch and batch.drained for batch in batches)
        if not all(batch and batch.finished for batch in batches):
            return False
        self._finished_at = self._finished_at or now
        parked = any(batch and batch.parked for batch in batches)
        return not parked or now >= self._finished_at + min(self._scenario.drain, self._scenario.grace + PARKED_S)

    def _in_trouble(self) -> bool:
        intake, now = self._intake, monotonic()
        for member, post in list(intake.posts.items()):
            if self._fleet.exited(member):
                self._lose(member, "exited")
            elif now - post.heard_at > SILENT_WORKER_S:
                self._lose(member, f"was silent for {SILENT_WORKER_S} s: it is frozen, or cut off")
        self._check_server()
        limit_s = self._scenario.server.hang_timeout
        alive_at = max(intake.progress_at, self._sampler.answered_at if self._sampler.watches else self._healthy_at)
        if now - alive_at > limit_s and not self._problems:
            if not self._sampler.watches and self._answers():
                self._healthy_at = monotonic()
            else:
                self._blame(
                    "server_hung", f"the server hung: it answered neither the sampler nor a client for {limit_s:g} s"
                )
        return bool(self._problems)

    def _check_server(self) -> None:
        if any(problem.kind.startswith("server") for problem in self._problems):
            return
        last = self._sampler.last
        if dead := self._stage.dead():
            self._blame("server_down", f"{dead} exited during the cell")
        elif self._intake.restarted:
            self._blame("server_down", "the server restarted during the cell: its task numbers began again")
        elif self._intake.refused or (last and "refused" in (last.poll.error or "").lower()):
            self._blame("server_down", "the server went down during the cell: it refused connections")

    def _answers(self) -> bool:
        try:
            self._control.call("/health", timeout_s=min(3, self._scenario.server.hang_timeout))
        except NoAnswer:
            return False
        return True

    def _blame(self, kind: str, message: str) -> None:
        self._problems.append(Problem(kind, f"{message}.{self._stage.log_tail()}".removesuffix(".")))  # type: ignore[arg-type]

    def _lose(self, member: Member, how: str) -> None:
        self._problems.append(Problem("worker_lost", f"worker {member.name} {how}"))
        self._intake.write_off(member)
        self._fleet.dismiss(member)

    def stop(self, *, interrupted: bool, manual: bool) -> None:
        """Tears the load down and collects the last records. `attempt` then has its end."""
        intake, stopped_at = self._intake, clock.now()
        self._sampler.stop()
        answers = self._fleet.ask(dict.fromkeys(intake.posts, Stop()), 1 if interrupted else SILENT_WORKER_S + 6)
        for member, done in answers.items():
            if done is None or intake.posts[member].skipped:
                self._lose(member, "did not hand in all its records")
        end_at = self.attempt.window_end_at
        if end_at is None:
            parked = (
                any(post.last and post.last.parked for post in intake.posts.values()) or intake.live.outcomes["cut"]
            )
            end_at = stopped_at if manual or interrupted or parked else intake.last_closed_at
        if interrupted:
            self._problems.append(Problem("interrupted", "the run was interrupted"))
        health = {member.name: post.health for member, post in intake.posts.items()}
        if lag := generator_lag(health, self.attempt.window_start_at):
            self._problems.append(lag)
        end_at = max(self.attempt.window_start_at, min(end_at, stopped_at))
        self.attempt = replace(self.attempt, window_end_at=end_at, stopped_at=stopped_at, problems=list(self._problems))

    def check_aftermath(self) -> None:
        """What only shows once the load is off: a hang too short for the watch, or a server that only gave errors."""
        self._check_server()
        intake, last = self._intake, self._sampler.last
        silent = last.poll.error if self._sampler.watches and last else not intake.answered
        if not self._problems and silent and not self._answers():
            self._blame("server_hung", "the server hung: even with the load off, it does not answer /health")
        if not self._problems and intake.errors and not intake.answered:
            self._problems.append(
                Problem("no_answers", f"every request failed, most with: {intake.errors.most_common(1)[0][0]}")
            )
        self.attempt = replace(self.attempt, problems=list(self._problems))
