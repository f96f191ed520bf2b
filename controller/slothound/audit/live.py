"""Runs an audit against a server: each experiment is a cell of the same controller that runs any scenario."""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import count
from typing import Any

import gevent
import msgspec

from slothound import clock
from slothound.analysis.attempt import AttemptAnalysis
from slothound.audit.choices import Choices
from slothound.audit.conduct import conduct
from slothound.audit.crowd import SIZES, THOROUGH_SIZES
from slothound.audit.lab import Experiment, Lab
from slothound.audit.model import Audit, CheckResult, Measured
from slothound.audit.replay import knocks_path
from slothound.audit.sizing import LONG_S
from slothound.audit.trial import Knock, Trial
from slothound.control.controller import Controller
from slothound.errors import CannotMeasure
from slothound.formatting import number, plural
from slothound.recording.live import LiveAttempt
from slothound.recording.sampler import SILENCE_S, Sampler, SamplerOptions
from slothound.report.files import json_text, write_text
from slothound.scenario.sweep import Sweep
from slothound.servers.control_client import ControlClient, NoAnswer
from slothound.servers.manager import ReadyServer
from slothound.socket_buffers import received_unread_bytes

KNOCK_S = 2  # how long /health may take


def run_audit(controller: Controller, base: Sweep, choices: Choices) -> Audit:
    ready = controller.manager.prepare(base.base)
    if not ready.facts.command and (sign := _sign_of_use(ready, base.base.server.hang_timeout)):
        if not choices.disruptive:
            raise CannotMeasure(
                f"{ready.facts.url} is in use: {sign}. The audit fills every slot, which would hold others up. "
                "Try again when it is idle, or go ahead with --disruptive."
            )
        choices = msgspec.structs.replace(choices, shared=True)
    choices = msgspec.structs.replace(choices, hidden_bytes=received_unread_bytes())
    controller.begin(base, "audit", {"audit": msgspec.to_builtins(choices)})
    controller.say(_plan(ready, choices))
    numbers = count(1)

    def run(experiment: Experiment) -> Trial:
        return _run(controller, base, experiment, next(numbers))

    def tell(news: Measured | CheckResult) -> None:
        if isinstance(news, Measured):
            controller.say(f"It makes {number(news.tokens_per_s)} tokens/s, and the experiments are sized from that")
        else:
            controller.say(f"[{choices.checks.index(news.id) + 1}/{len(choices.checks)}] {news.id}: {news.verdict}")

    return conduct(Lab(run, controller.folder.info.server, choices), controller.folder, tell)


def _sign_of_use(ready: ReadyServer, timeout_s: float) -> str | None:
    """Two looks, since a short request may come and go between them."""
    sampler = Sampler(ready.poller, SamplerOptions(timeout_s))
    if not sampler.sees_server:
        return None
    first = last = sampler.poll()
    if first.idle:
        gevent.sleep(SILENCE_S[0])
        last = sampler.poll()
    if last.poll.error:
        return f"it does not show its slots ({last.poll.error})"
    if not last.idle:
        running = max(sum(slot.busy for slot in last.slots), last.poll.running or 0, 1)
        return f"it is working on {plural(running, 'request')}"
    served = [slot.task for slot in first.slots] != [slot.task for slot in last.slots]
    return "it served a request just now" if served else None


def _plan(ready: ReadyServer, choices: Choices) -> str:
    facts = ready.facts
    most = facts.slots + 1 if facts.slots else (THOROUGH_SIZES if choices.thorough else SIZES)[-1]
    parts = [
        f"Auditing {facts.url} with {plural(len(choices.checks), 'check')}. It sends filler prompts, up to "
        f"{plural(most, 'request')} at once, each limited in tokens and time. It hangs up on some and stops reading "
        f"others; an abandoned one asks for about {LONG_S} s of output."
    ]
    if "thread-exhaustion" in choices.checks and (facts.command or choices.disruptive):
        parts.append("thread-exhaustion opens more connections than that, and may hang the server while it runs.")
    if not ready.poller.sees_server:
        parts.append("The server shows no slots, so the audit cannot see whether others are using it.")
    return " ".join(parts)


def _run(controller: Controller, base: Sweep, experiment: Experiment, cell_number: int) -> Trial:
    # A kept connection would hold one of the server's HTTP threads into the next step.
    clients = {name: client | {"keep_alive": False} for name, client in experiment.clients.items()}
    document: dict[str, Any] = base.document | {"clients": clients, "duration": experiment.duration_s}
    server = base.base.server
    limits = {
        # With `knock`, the server's own silence is the result.
        "hang_timeout": server.hang_timeout + experiment.patience_s + (experiment.duration_s or 0) * experiment.knock,
        "idle_timeout": min(server.idle_timeout, experiment.idle_s or server.idle_timeout),
    }
    document["server"] = document.get("server", {}) | limits
    cell = replace(Sweep.from_document(document).cells[0], number=cell_number, settings={"experiment": experiment.name})
    silence_s = experiment.silence_s or SILENCE_S

    def enough(live: LiveAttempt) -> bool:
        """A cell would be held past its end for a silent stream, which may be the very thing that we look for."""
        over = clock.now() >= (live.attempt.window_end_at or math.inf)
        return over or bool(experiment.enough and experiment.enough(live))

    def analysis_of(run: Callable[..., AttemptAnalysis]) -> AttemptAnalysis:
        """The records of a server that hung are read too, since a hang-up may have been the cause."""
        try:
            return run(cell, silence_s=silence_s, enough=enough)
        except CannotMeasure:
            attempts = [each for each in controller.folder.attempts() if each.cell == cell_number]
            if not any(problem.kind == "server_hung" for attempt in attempts[-1:] for problem in attempt.problems):
                raise
            return controller.recorder.analysis(attempts[-1])

    if not experiment.knock:
        return Trial(analysis_of(controller.run_cell), [])
    control, knocks = controller.manager.prepare(cell.scenario).control, []
    knocks.append(_knock(control))
    loop = gevent.spawn(_keep_knocking, control, knocks)
    try:
        analysis = analysis_of(controller.run_attempt)
    finally:
        loop.kill()
    # A call that the teardown set free says nothing of the time before it.
    knocks = [knock for knock in knocks if knock.sent_at + KNOCK_S < (analysis.attempt.stopped_at or 0)]
    write_text(knocks_path(controller.folder, cell_number), json_text(knocks))
    return Trial(analysis, knocks)


def _knock(control: ControlClient) -> Knock:
    sent_at = round(clock.now(), 6)
    try:
        return Knock(sent_at, control.request("/health", timeout_s=KNOCK_S).status < 500)
    except NoAnswer:
        return Knock(sent_at, False)


def _keep_knocking(control: ControlClient, knocks: list[Knock]) -> None:
    while True:
        gevent.sleep(0.5)
        knocks.append(_knock(control))
