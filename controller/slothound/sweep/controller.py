"""Runs cells and keeps the run folder. `run`, `resume`, `audit` and the web UI all go through it."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal

import gevent
from msgspec.structs import replace

from slothound.errors import SlothoundError
from slothound.results.folder import RunFolder
from slothound.results.records import Attempt, Problem, ProblemKind
from slothound.results.writer import RunWriter
from slothound.scenario.prompt_file import Entry
from slothound.scenario.sweep import Cell, Sweep
from slothound.server.lexicon import DoesNotFit
from slothound.server.machine import keep_awake
from slothound.server.stage import LaunchFailed, Site, Stage, Target
from slothound.sweep.attempt import Watch
from slothound.sweep.briefing import Briefing
from slothound.sweep.fingerprints import check_unchanged, fingerprints
from slothound.sweep.fitness import check_api_key, check_open_files
from slothound.sweep.fleet import Fleet
from slothound.sweep.idleness import Idleness, SlotsBusy
from slothound.sweep.intake import Intake
from slothound.sweep.live import Live
from slothound.sweep.observer import Observer
from slothound.sweep.output_sizes import OutputSizes
from slothound.sweep.planning import SEED_RANGE, Turn, WorkerLost, plan
from slothound.sweep.run_info import run_info
from slothound.sweep.same_server import KnownServers
from slothound.sweep.sampler import SILENCE_S, Sampler
from slothound.sweep.server_watch import ServerWatch
from slothound.sweep.speeds import Speeds

if TYPE_CHECKING:
    from slothound.analysis.summary import AttemptAnalysis

_RETRIED = ("worker_lost", "generator_lag", "server_down", "server_hung")
# What keeps one cell from starting and says nothing of the next.
_SETBACKS: dict[type[SlothoundError], ProblemKind] = {
    WorkerLost: "worker_lost",
    LaunchFailed: "server_down",
    DoesNotFit: "not_started",
}


class Controller:
    """Call `begin` or `resume`, then `run_cell` any number of times, then `close`."""

    folder: RunFolder

    def __init__(
        self,
        fleet: Fleet,
        writer: RunWriter,
        target: Target,
        observers: Sequence[Observer] = (),
        prompt_files: dict[str, list[Entry]] | None = None,
        stage: Stage | None = None,
    ) -> None:
        """A `stage` that is given stays open afterwards."""
        self.writer = writer
        self.observers = list(observers)
        self.stage, self._owns_stage = stage or Stage(target, writer.path, self.say), stage is None
        self._fleet, self._target = fleet, target
        self._briefing = Briefing(prompt_files or {}, self.say_once)
        self._sizes = OutputSizes(self._briefing, self.say_once)
        self._idleness = Idleness(self.stage, self.say)
        self._servers = KnownServers()
        self._speeds: dict[str, dict[str | None, Speeds]] = {}  # by server, then by model
        self._attempts: Counter[int] = Counter()
        self._last: Attempt | None = None  # of this process
        self._said: set[str] = set()
        keep_awake()

    def say(self, text: str) -> None:
        for observer in self.observers:
            observer.note(text)

    def say_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self.say(text)

    def begin(
        self, sweep: Sweep, command: Literal["run", "audit", "ui"], options: dict[str, Any] | None = None
    ) -> None:
        """Makes every check that can be made before the load, and then writes run.json."""
        scenarios = [cell.scenario for cell in sweep.cells]
        site = self._briefing.preview(scenarios, self.stage, simulated=self._target.sim)
        members = self._fleet.muster(self.say)
        for scenario in scenarios:
            check_open_files(members, scenario)
        facts = replace(site.facts, left_out=self._briefing.fields.omissions(scenarios[0], site).refused)
        taken = fingerprints(scenarios, self._briefing.prompt_files, simulated=self._target.sim)
        self.writer.begin(run_info(sweep, command, self._target, facts, {**(options or {}), "fingerprints": taken}))
        self._open()

    def resume(self) -> None:
        if taken := RunFolder(self.writer.path).info.options.get("fingerprints"):
            check_unchanged(taken, self._briefing.prompt_files)
        self.writer.reopen()
        self.writer.end_open_attempts(RunFolder(self.writer.path))
        self._open()
        attempts = self.folder.attempts()
        self._attempts = Counter({attempt.cell: attempt.attempt for attempt in attempts})
        for attempt in attempts:
            if attempt.seed_base:  # one that never started has no facts of its own
                self._servers.learn(attempt.scenario, attempt.server)
                self._sizes.learn(attempt)
        self.stage.chosen_models |= self._servers.chosen_models
        for attempt in attempts[-1:]:
            self._idleness.claim(attempt.seed_base, attempt.seed_base + SEED_RANGE)

    def _open(self) -> None:
        self.folder = RunFolder(self.writer.path)
        self._servers.learn(self.folder.info.scenario, self.folder.info.server)
        for observer in self.observers:
            observer.run_started(self.folder)

    def run_cell(
        self,
        cell: Cell,
        repeat: int = 1,
        silence_s: tuple[float, float] = SILENCE_S,
        enough: Callable[[Live], bool] | None = None,
    ) -> "AttemptAnalysis":
        """An attempt that a fault spoils is tried once more. `silence_s` is for experiments on the sampler itself."""
        analysis = self.run_attempt(cell, repeat, silence_s, enough=enough)
        if any(problem.kind in _RETRIED for problem in analysis.attempt.problems):
            self.say(f"Trying cell {cell.number} once more")
            return self.run_attempt(cell, repeat, silence_s, enough=enough)
        return analysis

    def run_attempt(
        self,
        cell: Cell,
        repeat: int = 1,
        silence_s: tuple[float, float] = SILENCE_S,
        until: Callable[[], bool] | None = None,
        enough: Callable[[Live], bool] | None = None,
    ) -> "AttemptAnalysis":
        """With `until`, the caller starts users through Locust once `attempt_started` fires, and says when to stop.

        With `enough`, the cell ends early, and is valid, once that returns true.
        """
        self._attempts[cell.number] += 1
        turn = Turn(cell, self._attempts[cell.number], repeat, manual=until is not None)
        try:
            turn, site, attempt = self._prepare(turn)
        except SlothoundError as error:
            attempt = self._record_setback(turn, error)
        else:
            attempt = self._load(turn, site, attempt, silence_s, until, enough)
        self._last = attempt
        self.writer.check()
        analysis = self.analysed(attempt)
        for observer in self.observers:
            observer.attempt_ended(analysis)
        return analysis

    def _prepare(self, turn: Turn) -> tuple[Turn, Site, Attempt]:
        """The turn comes back with its output lengths sized."""
        scenario, info, send_api_key = turn.cell.scenario, self.folder.info, self._target.send_api_key
        self._fleet.muster(self.say)  # first, so that the look at the idle slots is fresh when the load begins
        site = self._idleness.quiet_site(scenario)
        if info.command == "run":
            self._servers.check(scenario.model_dump(mode="json"), site.facts)
        if self._sizes.measure(scenario, site):
            site = self._idleness.quiet_site(scenario)
        turn = turn.with_scenario(self._sizes.sized(scenario, site))
        members = self._fleet.muster(self.say)  # again: a model may have taken minutes to load
        check_api_key(members if send_api_key else [])
        check_open_files(members, scenario)
        attempt = plan(turn, site, self._fleet, self._briefing, info.seed, send_api_key=send_api_key)
        facts = replace(attempt.server, tokens_per_s=dict(self._sizes.speeds(scenario)))
        return turn, site, replace(attempt, server=facts, offsets=self.writer.offsets())

    def _record_setback(self, turn: Turn, error: SlothoundError) -> Attempt:
        """A cell of a sweep that cannot start is an invalid one. Raises `error` unless the sweep can go on."""
        in_sweep, kind, last = self.folder.info.command == "run", _SETBACKS.get(type(error)), self._last
        goes_on = kind is not None and (in_sweep or (kind == "worker_lost" and not turn.manual))
        # The fault that spoiled this cell a moment ago is the better account of it.
        retrying = last is not None and (last.cell, last.repeat) == (turn.cell.number, turn.repeat)
        if not (goes_on or (in_sweep and last and not retrying)):
            raise error
        attempt = turn.record(replace(self.folder.info.server, command=None), seed_base=0)
        kind = kind or ("server_busy" if isinstance(error, SlotsBusy) else "not_started")
        attempt = replace(
            attempt,
            window_start_at=attempt.started_at,
            window_end_at=attempt.started_at,
            stopped_at=attempt.started_at,
            problems=[Problem(kind, str(error))],
            offsets=self.writer.offsets(),
        )
        self.writer.add_attempt(attempt)
        if not goes_on:
            raise error
        for observer in self.observers:
            observer.attempt_started(attempt)
        return attempt

    def _load(
        self,
        turn: Turn,
        site: Site,
        attempt: Attempt,
        silence_s: tuple[float, float],
        until: Callable[[], bool] | None,
        enough: Callable[[Live], bool] | None,
    ) -> Attempt:
        scenario, observers = turn.cell.scenario, self.observers
        limit_s, sampled = scenario.server.hang_timeout, scenario.slots == "sample"
        live = Live(attempt, with_ledger=any(observer.wants_ledger for observer in observers))
        sampler = Sampler(
            site.monitor, attempt.cell, attempt.attempt, timeout_s=limit_s, ask_server=sampled, silence_s=silence_s
        )
        server = ServerWatch(self.stage, site, limit_s, sampled=sampler.watches)
        speeds = self._speeds.setdefault(scenario.model_dump_json(include={"server", "simulator", "proxy"}), {})
        intake = Intake(self.writer, self._fleet.members, live, server, observers, speeds)
        watch = Watch(scenario, self._fleet, self.writer, intake, server, sampler, observers)
        self._fleet.on_batch, sampler.on_look = intake.add_batch, intake.add_look
        self.writer.add_attempt(attempt)
        self.writer.check()
        if self._idleness.last:
            intake.add_look(self._idleness.last.relabelled(attempt.cell, attempt.attempt))
        watch.run(until, lambda: bool(enough and enough(live)))
        self._idleness.claim(attempt.seed_base, intake.highest_seed)
        if not watch.server_failed:
            self._idleness.settle(sampler, scenario, live.outcomes)
        watch.conclude()
        if intake.failure:
            raise intake.failure
        if watch.server_failed:
            self.stage.reset()
        elif sampler.failure:
            self.say(f"The slots went unobserved for part of cell {attempt.cell}: {sampler.failure}")
        return watch.attempt

    def analysed(self, attempt: Attempt) -> "AttemptAnalysis":
        """In a thread, so that the workers go on hearing from us however long it takes."""
        from slothound.analysis.summary import analyse

        analysis: AttemptAnalysis = gevent.get_hub().threadpool.apply(
            lambda: analyse(self.folder.records([attempt])[0])
        )
        return analysis

    def close(self) -> None:
        if self._owns_stage:
            self.stage.close()
        for observer in self.observers:
            observer.close()
