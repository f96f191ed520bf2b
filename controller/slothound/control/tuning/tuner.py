"""Runs a tuning: sizing, search and confirmation. Each step follows from the folder, so `resume` is the same."""

from collections.abc import Mapping
from statistics import median
from typing import Any

import msgspec
import polars as pl
from msgspec.structs import replace

from slothound.analysis.attempt import AttemptAnalysis
from slothound.analysis.cell import summarize_cell
from slothound.analysis.statistics.differences import settings_key
from slothound.analysis.tuning.aims import Aims
from slothound.analysis.tuning.candidates import candidates_of, cells_of, contest, leader_of
from slothound.analysis.tuning.model import STAGE, Candidate, TuningPlan, TuningStage
from slothound.analysis.tuning.result import tuning_of
from slothound.control.attempt_plan import AttemptSpec
from slothound.control.controller import Controller
from slothound.control.tuning import notes
from slothound.control.tuning.baseline import tuning_cell
from slothound.control.tuning.early_stop import Hopeless, RequestsSoFar, StopRule, pace_known
from slothound.control.tuning.lengths import MOST_ROUNDS, ROUNDS, Lengths, WorkloadPace, is_one_course
from slothound.control.tuning.moves import first_load, moves, next_load
from slothound.errors import BadInput, CannotMeasure
from slothound.recording.observer import LiveAttempt, SearchProgress
from slothound.scenario.loading.sweep import Cell, Sweep, cell_length_s
from slothound.servers.tuning import propose
from slothound.servers.tuning.launch_line import launch_line
from slothound.servers.tuning.memory import MemoryGuard
from slothound.servers.tuning.proposal import Proposal

_SIZING_SHARE = 1 / 8  # of the time left, at most
_CONFIRMATION_SHARE = 0.6  # the most that is kept from the search
_CAPACITY_SHARE = 0.5  # for the two capacity searches, where the goal is users
_FIRST_FRESH_REPEAT = 3  # a repeat's number chooses its requests, and the search has used those before
_OUR_OWN = ("generator_lag", "worker_lost")
_LIKELY_CANDIDATES = 8
_WORTH_MORE_ROUNDS = 1.1  # a gain that is not yet beyond the noise


def tune(controller: Controller, baseline: Sweep, plan: TuningPlan, options: dict[str, Any] | None) -> None:
    """`options` go into the run.json of a new tuning. With None, it is resumed."""
    scenario, manager, began_s = baseline.base, controller.manager, controller.budget.spent_s()
    with MemoryGuard(lambda: manager.server):
        proposal = propose(scenario, manager, controller.prompt_files, plan.given, trade_quality=plan.trade_quality)
        launch_s = controller.budget.spent_s() - began_s
        if not proposal.settings:
            raise BadInput(notes.nothing_to_tune(plan))
        if options is not None:
            keys = [each.key for each in proposal.settings if not each.needs_hint]
            risky = [each.key for each in proposal.settings if each.trades_quality]
            plan = replace(plan, keys=keys, on_request=proposal.on_request, trades_quality=risky)
            controller.begin(baseline, "tune", options | {"tuning": msgspec.to_builtins(plan)})
        for note in notes.opening(scenario, plan, proposal.settings):
            controller.say(note)
        Tuner(controller, baseline, proposal, launch_s).run()


class Tuner:
    def __init__(self, controller: Controller, baseline: Sweep, proposal: Proposal, launch_s: float) -> None:
        self._controller, self._baseline, self._proposal = controller, baseline, proposal
        self._budget, self._search, self._aims = controller.budget, baseline.base.search, Aims.of(baseline.base)
        self._launches_s = [launch_s]  # all that a measurement takes besides its load
        self._requests = RequestsSoFar()
        controller.recorder.observers = (*controller.recorder.observers, self._requests)

    def run(self) -> None:
        capacity_s = _CAPACITY_SHARE * self._budget.left_s() if self._search else 0
        load = first_load(self._search) if self._search else None
        lengths = self._size(load)
        searched = [each.attempt.scenario for own in self._cells("search") for each in own]
        window_s = lengths.search_window_s(self._budget.left_s() - capacity_s, self._launch_s)
        if searched:
            window_s = searched[0]["duration"]
        if not (self._cells("capacity") or self._cells("confirmation")):
            self._find_leader(lengths, window_s, load, capacity_s)
        leader = leader_of(self._candidates())
        sides = [{}, leader.settings] if leader.settings else [{}]
        self._confirm(sides, leader.load, lengths, window_s)

    def _size(self, load: float | None) -> Lengths:
        """A few of the baseline's requests, which also bring its model into memory."""
        scenario = self._baseline.base
        cell = self._cell("sizing", {}, load, {} if is_one_course(scenario) else {"warmup": 0})
        ending = {name for name, client in scenario.clients.items() if client.kind != "stalled"}
        if not (sized := next((each for own in self._cells("sizing") for each in own if each.attempt.valid), None)):
            to_the_end = is_one_course(scenario) and cell_length_s(scenario) is None
            rule = pace_known(None if to_the_end else ending, _SIZING_SHARE * self._budget.left_s())
            sized = self._measure(cell, rule=rule)
        attempt, requests = sized.attempt, sized.records.requests
        if not attempt.valid:
            raise CannotMeasure(f"The baseline could not be measured: {attempt.problems[0].message.rstrip('.')}.")
        took_s = (attempt.stopped_at or attempt.started_at) - attempt.started_at
        # One that was cut would have taken longer, so it counts only where none has ended.
        lasted_s, cut = pl.col("closed_at") - pl.col("sent_at"), pl.col("outcome") == "cut"
        by_client = requests.group_by("client").agg(s=lasted_s.filter(~cut).mean().fill_null(lasted_s.max()))
        seen = {name: seconds for name, seconds in by_client.iter_rows() if seconds and name in ending}
        request_s = {name: seen.get(name) or max(seen.values(), default=1) for name in scenario.clients}
        finished_s = took_s if is_one_course(scenario) and not attempt.stopped_early else None
        own = scenario.model_copy(update={"users": cell.scenario.users, "clients": cell.scenario.clients})
        return Lengths(own, WorkloadPace.of(own, request_s, finished_s))

    def _find_leader(self, lengths: Lengths, window_s: float | None, load: float | None, capacity_s: float) -> None:
        keys, say = lengths.keys(window_s), self._controller.say
        say(notes.sized(window_s))
        most_kept_s = _CONFIRMATION_SHARE * (self._budget.left_s() - capacity_s)
        if not (candidates := self._candidates()):
            self._try({}, load, keys)
        while candidates := self._candidates():
            leader, last = leader_of(candidates), candidates[-1]
            one_s = lengths.run_s(window_s, self._launch_s)
            kept_s = capacity_s + min(most_kept_s, self._rounds_s(lengths, window_s, 2))
            self._expect(kept_s + one_s * max(2, _LIKELY_CANDIDATES - len(candidates)))
            if not self._budget.allows(kept_s + one_s):
                return say(notes.OUT_OF_TIME)
            once = [each for each in (leader, last) if not self._attempts_of(each.cell, repeat=2)]
            if last is not leader and contest(leader, last) == "again" and once:
                say(notes.NARROW)
                for each in once:
                    self._measure(self._cell("search", each.settings, each.load, keys), repeat=2)
                self._tell()
            elif self._search and (load := next_load(self._search, candidates)) is not None:
                self._try(leader.settings, load, keys)
            elif not self._try_a_move(candidates, keys):
                return None
        return None

    def _try_a_move(self, candidates: list[Candidate], keys: dict[str, Any]) -> bool:
        leader = leader_of(candidates)
        known = [each.settings for each in candidates if each.load == leader.load or each.outcome == "skipped"]
        for move in moves(self._proposal.settings, candidates, waits_count=self._aims.count_waits):
            if (launch := self._proposal.candidate(move.choice)).overrides in known:
                continue
            if move.cause:
                self._controller.say(notes.pointing(move.cause, move.key, move.choice[move.key]))
            if launch.refusal:
                self._controller.skip(
                    AttemptSpec(self._cell("search", launch.overrides, leader.load, keys)), launch.refusal
                )
                self._tell()
            else:
                self._try(launch.overrides, leader.load, keys, self._hopeless(leader))
            return True
        return False

    def _hopeless(self, leader: Candidate) -> StopRule | None:
        if leader.outcome != "measured":
            return None
        cell = summarize_cell(self._attempts_of(leader.cell, repeat=1))
        return Hopeless(cell, self._aims.shown_by(cell))

    def _try(
        self, settings: Mapping[str, Any], load: float | None, keys: dict[str, Any], rule: StopRule | None = None
    ) -> None:
        self._measure(self._cell("search", settings, load, keys), rule=rule)
        self._tell()

    def _tell(self) -> None:
        if note := notes.tried(self._candidates()[-1], self._aims):
            self._controller.say(note)

    def _confirm(
        self, sides: list[dict[str, Any]], load: float | None, lengths: Lengths, search_s: float | None
    ) -> None:
        each_s = 0.9 * self._budget.left_s() / (ROUNDS * len(sides))
        window_s = lengths.confirmation_window_s(search_s, each_s, self._launch_s)
        if earlier := self._cells("confirmation"):
            window_s = earlier[0][0].attempt.scenario["duration"]
        self._controller.say(notes.confirming(challenged=len(sides) > 1, window_s=window_s))
        round_s = len(sides) * lengths.run_s(window_s, self._launch_s)
        for index in range(MOST_ROUNDS):
            repeat = _FIRST_FRESH_REPEAT + index
            cells = (
                self._cell("confirmation", each, load, lengths.keys(window_s))
                for each in sides[:: -1 if index % 2 else 1]
            )
            if index == ROUNDS and self._is_settled():
                return
            if index > 1 and not self._budget.allows(round_s):
                return
            self._expect(round_s * (ROUNDS - index % ROUNDS))
            began_s = self._budget.spent_s()
            for cell in cells:
                if not self._attempts_of(cell.number, repeat):
                    self._controller.manager.reset()  # each launch has luck of its own, and begins with an empty cache
                    self._measure(cell, repeat)
            round_s = max(round_s / 2, self._budget.spent_s() - began_s)

    def _is_settled(self) -> bool:
        tuning = tuning_of(self._controller.folder.info, self._attempts())
        gain = tuning.gain
        undecided = tuning.verdict != "better" and gain is not None and gain.factor > _WORTH_MORE_ROUNDS
        return not undecided and (tuning.exit_code != CannotMeasure.exit_code or self._search is not None)

    def _attempts_of(self, cell: int, repeat: int) -> list[AttemptAnalysis]:
        own = (each for each in self._attempts() if (each.attempt.cell, each.attempt.repeat) == (cell, repeat))
        return [each for each in own if not each.interrupted]

    def _measure(self, cell: Cell, repeat: int = 1, rule: StopRule | None = None) -> AttemptAnalysis:
        """A fault of the server is a result. After one of our own, it is tried once more."""
        controller, line = self._controller, launch_line(cell.scenario, self._controller.manager.target)

        def enough(live: LiveAttempt) -> bool:
            if stop := bool(rule and rule(self._requests)):
                live.attempt = replace(live.attempt, stopped_early=True)
            return stop

        for _ in range(2):
            began_s = self._budget.spent_s()
            analysis = controller.run_attempt(AttemptSpec(cell, repeat, enough=enough, launch_line=tuple(line)))
            attempt = analysis.attempt
            if attempt.valid and attempt.stopped_at:
                self._launches_s.append(self._budget.spent_s() - began_s - (attempt.stopped_at - attempt.started_at))
            if not any(problem.kind in _OUR_OWN for problem in attempt.problems):
                break
        return analysis

    def _cell(self, stage: TuningStage, settings: Mapping[str, Any], load: float | None, keys: dict[str, Any]) -> Cell:
        if self._search and load is not None:
            settings = {**settings, self._search.key: int(load) if float(load).is_integer() else load}
        numbers = {settings_key(each.settings): each.cell for each in self._controller.folder.attempts()}
        number = numbers.get(settings_key({STAGE: stage, **settings}), len(numbers) + 1)
        return tuning_cell(
            self._baseline, number, stage, settings, keys | ({} if stage == "capacity" else {"search": None})
        )

    def _attempts(self) -> list[AttemptAnalysis]:
        return [self._controller.recorder.analysis(each) for each in self._controller.folder.attempts()]

    def _cells(self, stage: TuningStage) -> list[list[AttemptAnalysis]]:
        return cells_of(self._attempts(), stage)

    def _candidates(self) -> list[Candidate]:
        """One that was interrupted is yet to be tried."""
        return candidates_of([each for each in self._attempts() if not each.interrupted], self._aims, self._search)

    @property
    def _launch_s(self) -> float:
        return median(self._launches_s)

    def _rounds_s(self, lengths: Lengths, window_s: float | None, sides: int) -> float:
        return 1.15 * ROUNDS * sides * lengths.run_s(window_s, self._launch_s)

    def _expect(self, left_s: float) -> None:
        for observer in self._controller.recorder.observers:
            observer.search_progressed(SearchProgress("", None, None, left_s))
