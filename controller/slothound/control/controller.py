"""Runs cells and keeps the run folder. `run`, `resume`, `audit` and the web UI all go through it."""

import dataclasses
import secrets
from collections import Counter
from functools import cache
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from slothound import clock
from slothound.control.attempt_plan import ID_RANGE, AttemptSpec, WorkerLost, check_open_files, plan
from slothound.control.attempt_runner import AttemptRunner
from slothound.control.budget import Budget
from slothound.control.idle_wait import IdleWaiter, SlotsBusy
from slothound.control.preflight.output_sizes import OutputSizes
from slothound.control.preflight.prompts import DoesNotFit, PromptPreflight
from slothound.control.preflight.unchanged import KnownServers, check_unchanged, fingerprints
from slothound.control.probes.prober import finish_probes, probe_hang_ups
from slothound.control.workers.pool import WorkerPool
from slothound.errors import SlothoundError
from slothound.host import keep_awake
from slothound.recording.recorder import Recorder
from slothound.recording.server_health.availability import AvailabilityCheck
from slothound.recording.server_health.expected_speeds import ExpectedSpeeds
from slothound.recording.server_health.generation_progress import GenerationProgress
from slothound.recording.server_health.hangs import HangDetector
from slothound.records.reader import RunFolder
from slothound.records.types import Attempt, Problem, ProblemKind, RunCommand
from slothound.scenario.loading.sweep import Sweep
from slothound.scenario.model import Scenario
from slothound.scenario.prompts.prompt_file import PromptFile
from slothound.servers.launch.server_process import LaunchFailed
from slothound.servers.manager import ReadyServer, ServerManager

if TYPE_CHECKING:
    from slothound.analysis.attempt import AttemptAnalysis

_SWEEPS = ("run", "tune")  # their cells are compared, and go on after one that cannot start
_RETRIED = ("worker_lost", "generator_lag", "server_down", "server_hung")
# What keeps one cell from starting and says nothing of the next.
_START_FAILURES: dict[type[SlothoundError], ProblemKind] = {
    WorkerLost: "worker_lost",
    LaunchFailed: "server_down",
    DoesNotFit: "not_started",
}


class Controller:
    """Call `begin` or `resume`, then `run_cell` any number of times."""

    def __init__(
        self,
        pool: WorkerPool,
        recorder: Recorder,
        manager: ServerManager,
        prompt_files: dict[str, PromptFile],
        budget: Budget | None = None,
    ) -> None:
        self.budget = budget or Budget()
        self.recorder, self.manager, self.say = recorder, manager, recorder.note
        self._pool, self._target, self.prompt_files = pool, manager.target, prompt_files
        say_once = cache(self.say)
        self.prompt_preflight = PromptPreflight(prompt_files, say_once)
        self._sizes = OutputSizes(self.prompt_preflight, say_once)
        self._idle_waiter = IdleWaiter(self.manager, self.say)
        self._servers = KnownServers()
        self._speeds: dict[str, dict[str | None, ExpectedSpeeds]] = {}  # by server, then by model
        self._attempts: Counter[int] = Counter()
        self._last: tuple[int, int] | None = None  # the cell and repeat that this process ran last
        keep_awake()

    @property
    def folder(self) -> RunFolder:
        return self.recorder.folder

    def begin(self, sweep: Sweep, command: RunCommand, options: dict[str, Any] | None = None) -> None:
        """Makes every check that can be made before the load, and then writes run.json."""
        scenarios = [cell.scenario for cell in sweep.cells]
        ready = self.prompt_preflight.preview(scenarios, self.manager, simulated=self._target.sim)
        self._sizes.check_agents(scenarios, ready)
        workers = self._pool.gather(self.say)
        for scenario in scenarios:
            check_open_files(workers, scenario)
        facts = replace(ready.facts, left_out=self.prompt_preflight.fields.omissions(scenarios[0], ready).refused)
        taken = fingerprints(scenarios, self.prompt_preflight.prompt_files, simulated=self._target.sim)
        base, target = sweep.base, self._target
        seed = secrets.randbelow(10**9) if base.seed is None else base.seed
        document = base.model_dump(mode="json") | {"seed": seed, "sweep": sweep.document.get("sweep") or {}}
        saved = {"document": sweep.document, "sim": target.sim, "llama_server": target.llama_server, **(options or {})}
        self.recorder.begin(base.name, command, facts, document, saved | {"fingerprints": taken})
        self._servers.learn(self.folder.info.scenario, self.folder.info.server)
        self.prompt_preflight.checks_fit = command != "audit"  # an audit sends a prompt that is too long on purpose

    def resume(self) -> None:
        if taken := RunFolder(self.recorder.writer.path).info.options.get("fingerprints"):
            check_unchanged(taken, self.prompt_preflight.prompt_files)
        self.recorder.resume()
        self._servers.learn(self.folder.info.scenario, self.folder.info.server)
        attempts = self.folder.attempts()
        self._attempts = Counter({attempt.cell: attempt.attempt for attempt in attempts})
        for attempt in attempts:
            if attempt.seed_base:  # one that never started has no facts of its own
                self._servers.learn(attempt.scenario, attempt.server)
                self._sizes.learn(attempt)
        self.manager.chosen_models |= self._servers.chosen_models
        for attempt in attempts[-1:]:
            self._idle_waiter.claim(range(attempt.seed_base, attempt.seed_base + ID_RANGE))

    def run_cell(self, spec: AttemptSpec) -> "AttemptAnalysis":
        """After a fault, the cell is tried once more."""
        analysis = self.run_attempt(spec)
        if any(problem.kind in _RETRIED for problem in analysis.attempt.problems):
            self.say(f"Trying cell {spec.cell.number} once more")
            return self.run_attempt(spec)
        return analysis

    def run_attempt(self, spec: AttemptSpec) -> "AttemptAnalysis":
        self._attempts[spec.cell.number] += 1
        spec = spec._replace(attempt=self._attempts[spec.cell.number])
        try:
            spec, ready, attempt = self._prepare(spec)
        except SlothoundError as error:
            self._record_start_failure(spec, error)
        else:
            self._load(spec, ready, attempt, self.recorder)
            probe_hang_ups(self.recorder, spec.cell.scenario, self._run_probe)
        self._last = spec.cell.number, spec.repeat
        return self.recorder.analyse_last()

    def skip(self, spec: AttemptSpec, reason: str) -> None:
        """Records a cell whose server must not be launched."""
        self._attempts[spec.cell.number] += 1
        self._record_start_failure(spec._replace(attempt=self._attempts[spec.cell.number]), DoesNotFit(reason))

    def idle_server(self, scenario: Scenario) -> ReadyServer:
        """For requests of the caller's own, between two cells."""
        return self._idle_waiter.idle_server(scenario)

    def finish_probes(self, sweep: Sweep) -> None:
        """Of the cell after which a resumed run was interrupted."""
        for attempt in self.folder.attempts()[-1:] if not sweep.base.search else ():
            finish_probes(self.recorder, sweep.cells[attempt.cell - 1].scenario, self._run_probe)

    def record_budget_end(self) -> None:
        """On the last attempt, so that the reports can tell a budget that ran out from any other early end."""
        writer = self.recorder.writer
        for last in RunFolder(writer.path).attempts()[-1:] if writer.has_attempts else ():
            if last.started_at > clock.now() - self.budget.spent_s():  # not one from before a resume
                writer.add_attempt(replace(last, spent_budget_s=self.budget.total_s))

    def _run_probe(self, spec: AttemptSpec, recorder: Recorder) -> None:
        self._load(*self._prepare(spec), recorder)

    def _prepare(self, spec: AttemptSpec) -> tuple[AttemptSpec, ReadyServer, Attempt]:
        """The spec comes back with its lengths sized."""
        scenario, info = spec.cell.scenario, self.folder.info
        self._pool.gather(self.say)  # first, so that the poll of the idle slots is fresh when the load begins
        ready = self._idle_waiter.idle_server(scenario)
        if info.command in _SWEEPS:
            self._servers.check(scenario.model_dump(mode="json"), ready.facts)
        if self._sizes.measure(scenario, ready):
            ready = self._idle_waiter.idle_server(scenario)
        sized, agents = self._sizes.sized(scenario, ready)
        spec = spec._replace(cell=dataclasses.replace(spec.cell, scenario=sized))
        self._pool.gather(self.say)  # again: a model may have taken minutes to load
        attempt = plan(spec, ready, self._pool, self.prompt_preflight, agents, info.seed, self._target.send_api_key)
        return spec, ready, replace(attempt, server=self._sizes.with_speeds(attempt.server, scenario))

    def _record_start_failure(self, spec: AttemptSpec, error: SlothoundError) -> None:
        """A cell of a sweep that cannot start is an invalid one. Raises `error` unless the sweep can go on."""
        in_sweep, kind, last = self.folder.info.command in _SWEEPS, _START_FAILURES.get(type(error)), self._last
        goes_on = kind is not None and (in_sweep or (kind == "worker_lost" and not spec.until))
        # The fault that made this cell invalid a moment ago is the better account of it.
        retrying = last == (spec.cell.number, spec.repeat)
        if not (goes_on or (in_sweep and last and not retrying)):
            raise error
        writer, attempt = self.recorder.writer, spec.record(replace(self.folder.info.server, command=None), seed_base=0)
        kind = kind or ("server_busy" if isinstance(error, SlotsBusy) else "not_started")
        no_time = dict.fromkeys(("window_start_at", "window_end_at", "stopped_at"), attempt.started_at)
        attempt = replace(attempt, **no_time, problems=[Problem(kind, str(error))], offsets=writer.offsets())
        writer.add_attempt(attempt)
        if not goes_on:
            raise error
        for observer in self.recorder.observers:
            observer.attempt_started(attempt)

    def _load(self, spec: AttemptSpec, ready: ReadyServer, attempt: Attempt, recorder: Recorder) -> None:
        scenario = spec.cell.scenario
        speeds = self._speeds.setdefault(scenario.model_dump_json(include={"server", "simulator", "proxy"}), {})
        server, progress = AvailabilityCheck(self.manager, ready, scenario), GenerationProgress(attempt, speeds)
        runner = AttemptRunner(spec, recorder, self._pool, HangDetector(scenario, server, progress))
        recording = runner.recording
        if self._idle_waiter.last:
            recording.add_poll_result(self._idle_waiter.last.relabelled(*attempt.key))
        runner.run()
        self._idle_waiter.claim(progress.our_ids)
        if not runner.server_failed:
            self._idle_waiter.settle(recording.sampler, scenario, recording.live.outcomes)
        runner.conclude()
        if runner.server_failed:
            self.manager.reset()
        elif recording.sampler.failure:
            self.say(f"The slots went unobserved for part of cell {attempt.cell}: {recording.sampler.failure}")
