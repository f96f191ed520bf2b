"""The script of a file's entry that has its own lengths or turns: one request, or a session with its sub-agents."""

import math
from functools import partial
from time import monotonic

import gevent

from slothound.clients.conversation import Conversation
from slothound.protocol.dialects.base import WireMessage
from slothound.scenario.distributions import draw
from slothound.scenario.prompts.prompt_file import PromptEntry, requests_of


def replay_entry(conversation: Conversation) -> None:
    entries, arrivals = conversation.runtime.entries, conversation.runtime.client.arrivals
    entry = entries[conversation.entry % len(entries)]
    speed = arrivals.speed if arrivals and arrivals.pattern == "trace" else None
    _replay(entry.steps or [entry], conversation.due_at - (entry.at_s or 0) / (speed or 1), speed, conversation)


def _replay(steps: list[PromptEntry], zero_at: float, speed: float | None, conversation: Conversation) -> None:
    """A step waits for the answer before it, and for its pause. In a trace, which has a `speed`, also for its time.

    `zero_at` is when the file's time 0 falls.
    """
    runtime = conversation.runtime
    sub_agents: list[tuple[float, gevent.Greenlet[[], None]]] = []  # each with the time of its last request
    history: list[WireMessage] = []
    for step, later in zip(steps, [*steps[1:], None], strict=True):
        if step.steps:
            branch = conversation.beside(partial(_replay, step.steps, zero_at, speed))
            sub_agents.append((max(each.at_s or 0 for each in requests_of(step.steps)), branch))
            continue
        due_at = _due_at(conversation, step, zero_at, speed)
        if awaited := [branch for last_s, branch in sub_agents if step.at_s is None or last_s < step.at_s]:
            gevent.joinall(awaited)
            due_at = max(due_at, monotonic())
        conversation.wait_until(due_at)
        if not speed and step.at_s is not None:
            zero_at = due_at - step.at_s
        conversation.runtime = runtime.buffered if step.buffered else runtime
        continued = bool(later and later.continues)
        asked = (step, history if step.continues else [], conversation.entry, conversation.rng)
        prompt_for = partial(runtime.prompts.of_entry, *asked, client=runtime.name)
        answer = conversation.ask(prompt_for, keep_text=continued)
        conversation.runtime = runtime
        if conversation.exhausted or (continued and answer is None):
            return
        if continued and conversation.prompt:
            history = [*conversation.prompt.messages, {"role": "assistant", "content": answer}]


def _due_at(conversation: Conversation, step: PromptEntry, zero_at: float, speed: float | None) -> float:
    """The conversation's `due_at` is when it began, or when its last answer ended."""
    pause_s = step.pause_s if conversation.turn else None
    recorded_at = -math.inf if step.at_s is None else zero_at + step.at_s / (speed or 1)
    if pause_s is not None and not speed:
        return conversation.due_at + pause_s
    if pause_s is None and step.at_s is None and conversation.turn:
        return conversation.due_at + draw(conversation.runtime.client.think_time, conversation.rng)
    return max(recorded_at, conversation.due_at + (pause_s or 0) / (speed or 1))
