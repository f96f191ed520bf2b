"""Runs an audit against a server: each experiment is a cell of the same controller that runs any scenario."""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import count

import gevent
import msgspec

from slothound import clock
from slothound.analysis.attempt import AttemptAnalysis
from slothound.audit.checks import LOAD_CHECKS
from slothound.audit.experiments.context import AuditContext
from slothound.audit.experiments.plan import Experiment
from slothound.audit.experiments.result import ExperimentResult, HealthProbe
from slothound.audit.experiments.scenario import experiment_scenario
from slothound.audit.experiments.sizing import LONG_S
from slothound.audit.model import AuditResult
from slothound.audit.options import AuditOptions
from slothound.audit.replay import EXPERIMENT_SETTING, HEALTH_FILE
from slothound.audit.runner import run_checks
from slothound.control.attempt_plan import AttemptSpec
from slothound.control.controller import Controller
from slothound.errors import CannotMeasure
from slothound.formatting import plural
from slothound.recording.observer import LiveAttempt
from slothound.recording.poll_schedule import Sampler
from slothound.report.files import json_text, write_text
from slothound.scenario.loading.sweep import Sweep
from slothound.servers.control_client import ControlClient, NoAnswer
from slothound.servers.manager import ReadyServer
from slothound.socket_buffers import received_unread_bytes

_HEALTH_TIMEOUT_S = 2


def run_audit(controller: Controller, base: Sweep, options: AuditOptions) -> AuditResult:
    ready = controller.manager.prepare(base.base)
    if not ready.facts.command and (use := _current_use(ready, base.base.server.hang_timeout)):
        if not options.disruptive:
            raise CannotMeasure(
                f"{ready.facts.url} is in use: {use}. The audit fills every slot, which would hold others up. "
                "Try again when it is idle, or go ahead with --disruptive."
            )
        options = msgspec.structs.replace(options, shared=True)
    options = msgspec.structs.replace(options, hidden_bytes=received_unread_bytes())
    controller.begin(base, "audit", {"audit": msgspec.to_builtins(options)})
    controller.say(_announcement(ready, options))
    cells = count(1)
    audit = AuditContext(lambda each: _run(controller, base, each, next(cells)), controller.folder.info.server, options)
    return run_checks(audit, controller.folder, controller.say)


def _current_use(ready: ReadyServer, timeout_s: float) -> str | None:
    """Two polls, since a short request may come and go between them."""
    sampler = Sampler(ready.poller, timeout_s)
    if not sampler.sees_server:
        return None
    first = last = sampler.poll()
    if first.idle:
        gevent.sleep(ready.poller.interval_s[0])
        last = sampler.poll()
    if last.poll.error:
        return f"it does not show its slots ({last.poll.error})"
    if not last.idle:
        running = max(sum(slot.busy for slot in last.slots), last.poll.running or 0, 1)
        return f"it is working on {plural(running, 'request')}"
    served = [slot.task for slot in first.slots] != [slot.task for slot in last.slots]
    return "it served a request just now" if served else None


def _announcement(ready: ReadyServer, options: AuditOptions) -> str:
    facts = ready.facts
    most = facts.slots + 1 if facts.slots else options.stream_counts[-1]
    parts = [
        f"Auditing {facts.url} with {plural(len(options.checks), 'check')}. It sends filler prompts, up to "
        f"{plural(most, 'request')} at once, each limited in tokens and time. It hangs up on some and stops reading "
        f"others; an abandoned one asks for about {LONG_S} s of output."
    ]
    if "thread-exhaustion" in options.checks and (facts.command or options.disruptive):
        parts.append("thread-exhaustion opens more connections than that, and may hang the server while it runs.")
    if set(options.checks) & (set(LOAD_CHECKS) - {"concurrency"}):
        parts.append("Some prompts take seconds to read, and other streams may stand still meanwhile.")
    if "context-overcommit" in options.checks and (facts.command or options.disruptive):
        parts.append("context-overcommit may make every running request fail.")
    if ready.control.url != facts.url:
        parts.append(f"A hang-up that is lost is repeated straight at {ready.control.url}, to find the hop at fault.")
    if not ready.poller.sees_server:
        parts.append("The server shows no slots, so the audit cannot see whether others are using it.")
    return " ".join(parts)


def _run(controller: Controller, base: Sweep, experiment: Experiment, cell_number: int) -> ExperimentResult:
    document = experiment_scenario(base, experiment, controller.folder.info.server)
    server = base.base.server
    silence_is_result_s = (experiment.duration_s or 0) * experiment.probe_health
    limits = {
        "hang_timeout": server.hang_timeout + experiment.patience_s + silence_is_result_s,
        "idle_timeout": min(server.idle_timeout, experiment.idle_timeout_s or server.idle_timeout),
    }
    document["server"] = document.get("server", {}) | limits
    settings = {EXPERIMENT_SETTING: experiment.name}
    cell = replace(Sweep.from_document(document).cells[0], number=cell_number, settings=settings)

    def should_stop(live: LiveAttempt) -> bool:
        """A cell would be held past its end for a silent stream, which may be the very thing that we look for."""
        over = clock.now() >= (live.attempt.window_end_at or math.inf)
        return over or bool(experiment.stop_when and experiment.stop_when(live))

    def analysis_of(run: Callable[..., AttemptAnalysis]) -> AttemptAnalysis:
        """The records of a server that hung are read too, since a hang-up may have been the cause."""
        try:
            return run(AttemptSpec(cell, silence_s=experiment.silence_s, enough=should_stop))
        except CannotMeasure:
            attempts = [each for each in controller.folder.attempts() if each.cell == cell_number]
            if not any(problem.kind == "server_hung" for attempt in attempts[-1:] for problem in attempt.problems):
                raise
            return controller.recorder.analysis(attempts[-1])

    if not experiment.probe_health:
        return ExperimentResult(analysis_of(controller.run_cell), [])
    control = controller.manager.prepare(cell.scenario).control
    probes = [_probe_health(control)]
    loop = gevent.spawn(_keep_probing, control, probes)
    try:
        analysis = analysis_of(controller.run_attempt)
    finally:
        loop.kill()
    # A probe that the teardown set free says nothing of the time before it.
    probes = [probe for probe in probes if probe.sent_at + _HEALTH_TIMEOUT_S < (analysis.attempt.stopped_at or 0)]
    write_text(controller.folder.path / HEALTH_FILE.format(cell=cell_number), json_text(probes))
    return ExperimentResult(analysis, probes)


def _probe_health(control: ControlClient) -> HealthProbe:
    sent_at = round(clock.now(), 6)
    try:
        return HealthProbe(sent_at, control.health(_HEALTH_TIMEOUT_S).status < 500)
    except NoAnswer:
        return HealthProbe(sent_at, False)


def _keep_probing(control: ControlClient, probes: list[HealthProbe]) -> None:
    while True:
        gevent.sleep(0.5)
        probes.append(_probe_health(control))
