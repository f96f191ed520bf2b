"""Runs cells and keeps the run folder. `run`, `resume`, `audit` and the web UI all go through it."""

import platform
import secrets
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal

import gevent
import locust
from msgspec.structs import replace

from slothound import __version__, clock
from slothound.errors import CannotMeasure
from slothound.results.folder import RunFolder
from slothound.results.messages import Plan
from slothound.results.records import FORMAT, Attempt, RunInfo
from slothound.results.writer import RunWriter
from slothound.scenario.model import Scenario
from slothound.scenario.prompt_file import Entry
from slothound.scenario.sweep import Cell, Sweep
from slothound.server.machine import describe_host, keep_awake
from slothound.server.stage import Site, Stage, Target
from slothound.sweep import placement
from slothound.sweep.attempt import Watch
from slothound.sweep.briefing import Briefing
from slothound.sweep.fleet import Fleet, Member
from slothound.sweep.idleness import SEED_RANGE, Idleness
from slothound.sweep.intake import Intake
from slothound.sweep.live import Live
from slothound.sweep.observer import Observer
from slothound.sweep.sampler import SILENCE_S, Sampler

if TYPE_CHECKING:
    from slothound.analysis.summary import AttemptAnalysis

PLAN_S = 60
_RETRIED = ("worker_lost", "generator_lag", "server_down", "server_hung")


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
        self.writer = writer
        self.observers = list(observers)
        self.stage, self._owns_stage = stage or Stage(target, writer.path, self.say), stage is None
        self._fleet, self._target = fleet, target
        self._briefing = Briefing(prompt_files or {}, self.say_once)
        self._idleness = Idleness(self.say_once)
        self._attempts: Counter[int] = Counter()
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
        first = sweep.base
        site = self.stage.prepare(first)
        for cell in sweep.cells:
            if (cell.scenario.server, cell.scenario.simulator) == (first.server, first.simulator):
                self._briefing.lexicons(cell.scenario, site)
        seed = secrets.randbelow(10**9) if first.seed is None else first.seed
        self.writer.begin(
            RunInfo(
                format=FORMAT,
                id=secrets.token_hex(6),
                name=first.name,
                command=command,
                started_at=clock.now(),
                scenario=first.model_dump(mode="json") | {"seed": seed, "sweep": sweep.document.get("sweep") or {}},
                seed=seed,
                simulated=self._target.sim or site.facts.simulated,
                versions={"slothound": __version__, "locust": locust.__version__, "python": platform.python_version()},
                host=describe_host(),
                server=site.facts,
                options={
                    "document": sweep.document,
                    "sim": self._target.sim,
                    "llama_server": self._target.llama_server,
                    **(options or {}),
                },
            )
        )
        self._open()

    def resume(self) -> None:
        self.writer.reopen()
        self.writer.end_open_attempts(RunFolder(self.writer.path))
        self._open()
        for attempt in self.folder.attempts():
            self._attempts[attempt.cell] = attempt.attempt
            self._idleness.seed_bases.append(attempt.seed_base)

    def _open(self) -> None:
        self.folder = RunFolder(self.writer.path)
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
        """With `until`, the caller starts users through Locust once `attempt_started` fires, and says when to stop."""
        scenario, number = cell.scenario, self._attempts[cell.number] + 1
        self._attempts[cell.number] = number
        members = self._fleet.muster(self.say)
        site = self._idleness.quiet_site(self.stage, scenario)
        attempt = self._brief(cell, number, repeat, site, members, manual=until is not None)
        intake = Intake(
            self.writer, self.folder, members, Live(attempt, with_ledger=self._wants_ledger(scenario)), self.observers
        )
        sampler = Sampler(
            site.monitor,
            cell.number,
            number,
            intake.add_look,
            timeout_s=scenario.server.hang_timeout,
            ask_server=scenario.slots == "sample",
            silence_s=silence_s,
        )
        watch = Watch(scenario, self._fleet, self.stage, site.control, intake, sampler)
        self._fleet.on_batch = intake.add_batch
        self.writer.add_attempt(attempt)
        interrupted = True
        try:
            if self._idleness.last:
                intake.add_look(self._idleness.last.relabelled(cell.number, number))
            watch.run(self.observers, until, enough)
            interrupted = False
        finally:
            for observer in self.observers:
                observer.load_stopping()
            watch.stop(interrupted=interrupted, manual=until is not None)
            self.writer.add_attempt(watch.attempt)
        if not any(problem.kind.startswith("server") for problem in watch.attempt.problems):
            self._idleness.settle(sampler, scenario, intake.live.outcomes)
        watch.check_aftermath()
        self.writer.add_attempt(watch.attempt)
        if intake.failure:
            raise intake.failure
        if any(problem.kind.startswith("server") for problem in watch.attempt.problems):
            self.stage.reset()
        analysis = self.analysed(watch.attempt)
        for observer in self.observers:
            observer.attempt_ended(analysis)
        return analysis

    def _wants_ledger(self, scenario: Scenario) -> bool:
        return scenario.slots == "sample" and any(observer.wants_ledger for observer in self.observers)

    def analysed(self, attempt: Attempt) -> "AttemptAnalysis":
        """In a thread, so that the workers go on hearing from us however long it takes."""
        from slothound.analysis.summary import analyse

        analysis: AttemptAnalysis = gevent.get_hub().threadpool.apply(
            lambda: analyse(self.folder.records([attempt])[0])
        )
        return analysis

    def _brief(
        self, cell: Cell, number: int, repeat: int, site: Site, members: list[Member], *, manual: bool
    ) -> Attempt:
        scenario = cell.scenario
        lexicons, document = self._briefing.lexicons(scenario, site), scenario.model_dump(mode="json")
        placed = placement.shares(scenario, len(members), everywhere=manual)
        quotas = placement.quotas(None if manual else scenario.requests, placed)
        seed_base = 1 + secrets.randbelow(2**31 - SEED_RANGE - 1)
        self._idleness.seed_bases.append(seed_base)
        files = {name for client in scenario.clients.values() if (name := client.workload.prompts)}
        plans = {
            member: Plan(
                cell=cell.number,
                attempt=number,
                scenario=document,
                url=site.facts.url,
                model=site.facts.model,
                send_api_key=self._target.send_api_key,
                certificates=site.certificates,
                random_seed=f"{self.folder.info.seed} {repeat}",
                seed_base=seed_base,
                worker=member.name,
                index=index,
                workers=len(members),
                clock_offset_s=member.clock_offset_s,
                clock_error_s=round(member.clock_error_s, 6),
                shares=placed[index],
                quota=quotas[index],
                lexicons=lexicons,
                prompt_files={name: self._briefing.prompt_files[name] for name in files - member.prompt_files},
            )
            for index, member in enumerate(members)
        }
        for member, done in self._fleet.ask(plans, PLAN_S).items():
            if done is None or done.error:
                cause = done.error if done else "it does not answer"
                raise CannotMeasure(f"Worker {member.name} cannot run cell {cell.number}: {cause}")
            member.prompt_files |= files
        facts = replace(site.facts, exact_prompts=all(lexicon.exact for lexicon in lexicons.values()))
        if scenario.slots == "ignore":
            facts = replace(facts, slots_off="the scenario says `slots: ignore`")
        started_at = clock.now()
        window_s = None if manual else scenario.window_s()
        window_start_at = started_at + scenario.warmup
        return Attempt(
            cell.number,
            number,
            repeat,
            cell.settings,
            document,
            facts,
            seed_base,
            started_at,
            window_start_at,
            window_end_at=None if window_s is None else window_start_at + window_s,
            offsets=self.writer.offsets(),
        )

    def close(self) -> None:
        if self._owns_stage:
            self.stage.close()
        for observer in self.observers:
            observer.close()
