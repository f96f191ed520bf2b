"""A whole tuning on virtual time: the real search and analysis, with a function in place of the server."""

import dataclasses
from collections import Counter
from types import SimpleNamespace

import msgspec
from msgspec.structs import replace

from slothound.analysis.tuning.result import tuning_of
from slothound.control.budget import Budget, OutOfTime
from slothound.control.tuning.baseline import baseline_of
from slothound.control.tuning.tuner import Tuner
from slothound.scenario.loading.sweep import Sweep
from slothound.servers.manager import TargetOptions
from slothound.servers.tuning.settings import HIGHER, LOWER, CandidateLaunch, TunableSetting
from support.synthetic_records import SyntheticAttempt, run_info

BATCH, SLOTS, OTHER = "server.flags.batch-size", "server.parallel", "server.flags.other"
SETTINGS = [
    TunableSetting(OTHER, 1, [1, 2]),
    TunableSetting(SLOTS, 4, [1, 2, 4, 8, 16], {"queue": HIGHER, "decode": LOWER}),
    TunableSetting(BATCH, 2048, [32, 64, 128, 256, 512, 1024, 2048], {"freeze": LOWER, "prefill": HIGHER}),
]
DEFAULTS = {each.key: each.default for each in SETTINGS}
SCENARIO = {"clients": {"chat": {"kind": "fast"}}, "duration": 30, "gates": ["gap.max < 1s"]}
LAUNCH_S = 2


class VirtualTuning:
    """It stands in for the controller. `server(flags, spec)` gives keys of `_attempt`, such as `gap` or `problem`."""

    def __init__(self, server, scenario=SCENARIO, settings=SETTINGS, refuses=lambda flags: None):
        self._server, self._refuses, self.settings = server, refuses, settings
        self._baseline, plan = baseline_of(Sweep.from_document(scenario), [], None, trade_quality=False)
        options = {"tuning": msgspec.to_builtins(replace(plan, keys=[each.key for each in settings]))}
        info = replace(run_info([]), command="tune", scenario=self._baseline.base.model_dump(mode="json"))
        self.analyses, self.notes, self.now_s, self.launches = [], [], 0, 0
        self.folder = SimpleNamespace(info=replace(info, options=options), attempts=self._attempts)
        self.recorder = SimpleNamespace(observers=[], analysis=self._analysis)
        self.manager = SimpleNamespace(target=TargetOptions(sim=True), reset=self._reset)
        self.say, self._numbers = self.notes.append, Counter()

    def run(self, budget_s=900, interrupt_at=None):
        """Again, it resumes. `interrupt_at` counts attempts from 0."""
        self.budget, self._interrupt_at = Budget(budget_s, lambda: self.now_s), interrupt_at
        try:
            Tuner(self, self._baseline, self, LAUNCH_S).run()
        except OutOfTime:
            self.record_budget_end()
        except KeyboardInterrupt:
            pass
        return tuning_of(self.folder.info, self.analyses)

    def ran(self, stage=None):
        """The settings and the repeat of each attempt that ended."""
        attempts = (each.attempt for each in self.analyses if not each.interrupted)
        return [(each.settings, each.repeat) for each in attempts if stage in (None, each.settings["stage"])]

    def candidate(self, choice):
        changed = {key: value for key, value in choice.items() if value != DEFAULTS[key]}
        return CandidateLaunch(changed, refusal=self._refuses(DEFAULTS | changed))

    def record_budget_end(self):
        last = self.analyses[-1]
        attempt = replace(last.attempt, spent_budget_s=self.budget.total_s)
        self.analyses[-1] = dataclasses.replace(last, records=dataclasses.replace(last.records, attempt=attempt))

    def skip(self, spec, reason):
        self._attempt(spec, problem="not_started")

    def run_attempt(self, spec):
        needed_s = LAUNCH_S + (5 if spec.cell.settings["stage"] == "sizing" else spec.cell.scenario.duration)
        if len(self.analyses) == self._interrupt_at or not self.budget.allows(needed_s):
            self._attempt(spec, problem="interrupted")
            raise KeyboardInterrupt if self.budget.allows(needed_s) else OutOfTime
        self.now_s += needed_s
        return self._attempt(spec, **self._server(DEFAULTS | spec.cell.settings, spec))

    def _attempt(self, spec, problem=None, gap=0.1, ttft=0.2, total=2.2, **fields):
        cell = spec.cell
        self._numbers[cell.number] += 1
        numbers = {"cell": cell.number, "attempt": self._numbers[cell.number], "repeat": spec.repeat}
        attempt = SyntheticAttempt(cell.scenario.model_dump(), settings=cell.settings, problem=problem, **numbers)
        attempt.attempt = replace(attempt.attempt, launch_line=list(spec.launch_line))
        attempt.user(ttft=ttft, total=total, every=0.5, **fields).gaps("chat", {0.02: 1000, gap: 1})
        self.analyses.append(attempt.analysis())
        return self.analyses[-1]

    def _attempts(self):
        return [each.attempt for each in self.analyses]

    def _analysis(self, attempt):
        return next(each for each in self.analyses if each.attempt.key == attempt.key)

    def _reset(self):
        self.launches += 1
