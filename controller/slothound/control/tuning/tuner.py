"""A tuning's sizing, search and confirmation. Each step follows from the folder, so `resume` is the same."""

from typing import Any, NamedTuple

from slothound.analysis.tuning.candidates import contest, leader_of
from slothound.analysis.tuning.model import Candidate, Tuning, TuningStage
from slothound.analysis.tuning.result import tuning_of
from slothound.control.controller import Controller
from slothound.control.tuning import notes
from slothound.control.tuning.early_stop import Hopeless, StopRule, pace_known
from slothound.control.tuning.lengths import MOST_ROUNDS, ROUNDS, Lengths, WorkloadPace, is_one_course
from slothound.control.tuning.moves import first_load, moves, next_load
from slothound.control.tuning.runs import TuningRuns
from slothound.errors import CannotMeasure
from slothound.recording.observer import SearchProgress
from slothound.scenario.loading.sweep import Sweep, cell_length_s
from slothound.servers.tuning.proposal import Proposal

_SIZING_SHARE = 1 / 8  # of the time, at most
_CONFIRMATION_SHARE = 0.75  # the most that is kept from the search
_CAPACITY_SHARE = 0.5  # for the capacity searches, where the goal is users
_SPARE = 1.2  # on an estimate of time
_FIRST_FRESH_REPEAT = 3  # a repeat's number chooses its requests, and the search has used those before
_LIKELY_CANDIDATES = 8
_WORTH_MORE_ROUNDS = 1.1  # a gain that is not yet beyond the noise

Settings = dict[str, Any]


class _SearchStep(NamedTuple):
    settings: Settings
    load: float | None
    repeat: int = 1
    rule: StopRule | None = None
    why: str | None = None
    refusal: str | None = None


class Tuner:
    def __init__(self, controller: Controller, baseline: Sweep, proposal: Proposal, launch_s: float) -> None:
        self._controller, self._scenario, self._proposal, self._launch_s = controller, baseline.base, proposal, launch_s
        self._runs, self._search, self._say = TuningRuns(controller, baseline), baseline.base.search, controller.say
        resumed_late = self._runs.of_stage("confirmation")
        self._capacity_s = _CAPACITY_SHARE * controller.budget.left_s() if self._search and not resumed_late else 0

    def run(self) -> list[Settings]:
        """Returns the launches whose capacity is worth knowing, where the goal is users."""
        load = first_load(self._search) if self._search else None
        self._expect(self._left_s)
        self._lengths = self._size(load)
        window_s = self._window_s("search", self._lengths.search_window_s(self._left_s, self._overhead_s))
        if not self._runs.of_stage("confirmation"):
            self._find_leader(window_s, load)
        candidates = self._runs.candidates()
        leader = leader_of(candidates)
        held = [each.load or 0 for each in candidates if each.settings == leader.settings and (each.room or 0) > 0]
        sides = [{}, leader.settings] if leader.settings else [{}]
        self._confirm(sides, max(held, default=leader.load), window_s)
        return sides[::-1] if self._search and self._result().verdict != "as_good" else [{}]

    @property
    def _left_s(self) -> float:
        return self._controller.budget.left_s() - self._capacity_s

    @property
    def _overhead_s(self) -> float:
        return self._runs.overhead_s(otherwise=self._launch_s + self._lengths.pace.request_s)

    def _window_s(self, stage: TuningStage, otherwise: float | None) -> float | None:
        """A stage that is resumed keeps its length."""
        window_s = next((each.scenario.duration for each in self._runs.of_stage(stage)), otherwise)
        return None if is_one_course(self._scenario) and window_s == self._scenario.duration else window_s

    def _size(self, load: float | None) -> Lengths:
        """A few of the baseline's requests, which also bring its model into memory."""
        scenario, one_course = self._scenario, is_one_course(self._scenario)
        cell = self._runs.cell("sizing", {}, load, {} if one_course else {"warmup": 0})
        if not (sized := next((each for each in self._runs.of_stage("sizing") if each.attempt.valid), None)):
            ending = {name for name, client in scenario.clients.items() if client.kind != "stalled"}
            to_the_end = one_course and cell_length_s(scenario) is None
            sized = self._runs.measure(
                cell, rule=pace_known(None if to_the_end else ending, _SIZING_SHARE * self._left_s)
            )
        if problems := sized.attempt.problems:
            raise CannotMeasure(f"The baseline could not be measured: {problems[0].message.rstrip('.')}.")
        return Lengths(scenario, WorkloadPace.of(sized))

    def _find_leader(self, window_s: float | None, load: float | None) -> None:
        runs, keys, most_kept_s = self._runs, self._lengths.keys(window_s), _CONFIRMATION_SHARE * self._left_s
        self._say(notes.sized(window_s, one_course=is_one_course(self._scenario)))
        while step := self._next_step(candidates := runs.candidates(), load):
            one_s = self._lengths.run_s(window_s, self._overhead_s)
            kept_s = min(most_kept_s, _SPARE * 2 * ROUNDS * one_s)
            self._expect(kept_s + one_s * max(2, _LIKELY_CANDIDATES - len(candidates)))
            if any(each.settings for each in candidates) and self._left_s < kept_s + one_s:
                self._say(notes.OUT_OF_TIME)
                self._controller.record_budget_end()
                return
            if step.why:
                self._say(step.why)
            cell = runs.cell("search", step.settings, step.load, keys)
            if step.refusal:
                runs.skip(cell, step.refusal)
            else:
                runs.measure(cell, step.repeat, step.rule)
            candidates = runs.candidates()
            if cell.number == candidates[-1].cell and (note := notes.tried(candidates, runs.aims)):
                self._say(note)

    def _next_step(self, candidates: list[Candidate], start: float | None) -> _SearchStep | None:
        if not candidates:
            return _SearchStep({}, start)
        runs, leader, last = self._runs, leader_of(candidates), candidates[-1]
        if not last.led and contest(leader, last) == "again":
            for each in (leader, last):
                if not runs.of_cell(each.cell, repeat=2):
                    return _SearchStep(each.settings, each.load, repeat=2)
        if self._search and (load := next_load(self._search, candidates)) is not None:
            return _SearchStep(leader.settings, load)
        known = [each.settings for each in candidates if each.load == leader.load or each.outcome == "skipped"]
        for move in moves(self._proposal.settings, candidates, waits_count=runs.aims.count_waits):
            if (launch := self._proposal.candidate(move.choice)).overrides not in known:
                led = runs.summaries.of(runs.of_cell(leader.cell, repeat=1)[-1])
                why = move.cause and notes.pointing(move.cause, move.key, move.choice[move.key])
                rule = Hopeless(led, runs.aims) if led.valid else None
                return _SearchStep(launch.overrides, leader.load, 1, rule, why, launch.refusal)
        return None

    def _confirm(self, sides: list[Settings], load: float | None, search_s: float | None) -> None:
        runs, lengths, each_s = self._runs, self._lengths, self._left_s / (_SPARE * ROUNDS * len(sides))
        window_s = self._window_s("confirmation", lengths.confirmation_window_s(search_s, each_s, self._overhead_s))
        self._say(notes.confirming(challenged=len(sides) > 1, window_s=window_s))
        for index in range(MOST_ROUNDS):
            repeat, one_s = _FIRST_FRESH_REPEAT + index, lengths.run_s(window_s, self._overhead_s)
            if index >= ROUNDS and (self._left_s < len(sides) * one_s or (index == ROUNDS and self._is_settled())):
                return
            self._expect(len(sides) * one_s * (ROUNDS - index % ROUNDS))
            for settings in sides[:: -1 if index % 2 else 1]:
                cell = runs.cell("confirmation", settings, load, lengths.keys(window_s))
                if not runs.of_cell(cell.number, repeat) and (ended := runs.measure(cell, repeat)).attempt.valid:
                    self._say(notes.confirmed(index + 1, settings, runs.summaries.of(ended), runs.aims))

    def _is_settled(self) -> bool:
        result = self._result()
        undecided = result.verdict != "better" and result.gain and result.gain.factor > _WORTH_MORE_ROUNDS
        gates_open = result.exit_code == CannotMeasure.exit_code and not self._search
        return result.rounds == ROUNDS and (self._runs.aims.have_totals or not (undecided or gates_open))

    def _result(self) -> Tuning:
        return tuning_of(self._controller.folder.info, self._runs.attempts)

    def _expect(self, left_s: float) -> None:
        for observer in self._controller.recorder.observers:
            observer.search_progressed(SearchProgress("", None, None, left_s + self._capacity_s))
