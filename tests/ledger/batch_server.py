"""Random traffic on a model of llama-server's main loop, with the records that it would leave and the truth.

Between two batches the loop takes up hang-ups and polls, the newest first, and then new requests. A batch gives each
decoding slot one token, and works on the prompts of the others, so a long prompt holds everything up.
"""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from ledger.folding import PolledSlot
from slothound.ledger.inputs import RequestTimes, SlotPoll

WINDOW_S, GRACE_S, T0 = 40, 2, 1000.0
TOKEN_S, PREFILL_RATE, BATCH, LATENCY_S = 0.04, 250, 2048, 0.002


@dataclass
class Task:
    seed: int
    client: str
    stream: bool
    sent_at: float
    prompt: int
    asked: int
    leaves_at: float
    noticed_at: float  # infinite: the server never notices that it left
    read: int = 0  # of its prompt
    made: int = 0
    started_at: float | None = None
    prefilled_at: float | None = None
    released_at: float | None = None
    token_times: tuple = ()

    def request(self):
        done = self.made == self.asked and self.released_at <= self.leaves_at
        times = [T0 + at for at in self.token_times if at <= self.leaves_at] if self.stream else []
        fields = {"frames": len(times), "asked_tokens": self.asked, "asked_prompt_tokens": self.prompt}
        if len(times) > 1:
            fields["gap_max_s"] = max(later - earlier for earlier, later in pairwise(times))
        if done:
            fields |= {"output_tokens": self.asked, "prompt_tokens": self.prompt}
            fields |= {"server_prefill_s": self.prefilled_at - self.started_at}
            fields |= {"server_decode_s": self.released_at - self.prefilled_at}
        edges = (times[0], times[-1]) if times else (None, None)
        outcome, closed_at = ("completed", self.released_at) if done else ("timed_out", self.leaves_at)
        return RequestTimes(
            self.seed, self.client, outcome, T0 + self.sent_at, *edges, T0 + closed_at, stream=self.stream, **fields
        )


class History(NamedTuple):
    slots: int
    requests: list[RequestTimes]
    polls: list[SlotPoll]
    leaked_s: dict[str, float]
    busy_s: float


def random_tasks(rng, slots):
    tasks, miss_chance = [], rng.choice([0, 0, 0.1, 1])
    clients = {"chat": (True, 30, 100, math.inf), "quitter": (True, 30, 400, 1), "backend": (False, 30, 200, 0.7)}
    if rng.random() < 0.4:
        clients["agent"] = (True, rng.choice([300, 900, 3000]), 50, rng.choice([1, 3]))
    for client, (stream, prompt, asked, patience_s) in clients.items():
        at, every_s = rng.uniform(0, 3), rng.uniform(3, 6) * (3 if prompt > 100 else 1) * (1 + 2 / slots)
        while at < WINDOW_S:
            leaves_at = at + patience_s * rng.uniform(0.5, 1.5)
            missed = not stream and rng.random() < miss_chance
            noticed_at = math.inf if missed else leaves_at + rng.uniform(0, 1)
            tasks.append(Task(len(tasks) + 1, client, stream, at, prompt, asked, leaves_at, noticed_at))
            at += rng.expovariate(1 / every_s)
    return sorted(tasks, key=lambda task: task.sent_at)


def random_history(rng):
    slots = rng.choice([1, 2, 4, 8])
    tasks = random_tasks(rng, slots)
    coming, queue, held, last, counts = tasks[::-1], [], [None] * slots, [None] * slots, [None] * slots
    now, poll_at, polls = 0.0, -0.01, []

    def start(task, slot):
        held[slot], last[slot], task.started_at = task, task.seed, now

    def release(slot):
        held[slot].released_at, held[slot] = now, None
        if queue:
            start(queue.pop(0), slot)

    def poll():
        nonlocal poll_at
        shown = [PolledSlot(slot, bool(held[slot]), last[slot], last[slot], counts[slot]) for slot in range(slots)]
        polls.append(SlotPoll(T0 + poll_at, T0 + max(now, poll_at) + LATENCY_S, shown, len(queue)))
        poll_at = max(now, poll_at) + rng.uniform(1.5, 2)

    while coming or any(held) or polls[-1].at < T0 + WINDOW_S or any(sample.busy for sample in polls[-1].slots):
        queue[:] = [task for task in queue if task.noticed_at > now]
        urgent = [(task.noticed_at, slot) for slot, task in enumerate(held) if task and task.noticed_at <= now]
        for _, slot in sorted(urgent + [(poll_at, -1)] * (poll_at <= now), reverse=True):
            poll() if slot < 0 else release(slot)
        while coming and coming[-1].sent_at <= now:
            if (task := coming.pop()).noticed_at > now:
                start(task, rng.choice(free)) if (free := [s for s in range(slots) if not held[s]]) else queue.append(
                    task
                )
        room = BATCH
        for task in filter(None, held):
            taken = min(room, task.prompt - task.read)
            task.read, room = task.read + taken, room - taken
        now += TOKEN_S + (BATCH - room) / PREFILL_RATE
        for slot, task in enumerate(held):
            if task and task.read == task.prompt:
                task.prefilled_at, task.made = task.prefilled_at or now, task.made + 1
                task.token_times, counts[slot] = (*task.token_times, now), task.made
                if task.stream and task.leaves_at < now:  # the write fails
                    task.noticed_at = min(task.noticed_at, now)
                if task.made == task.asked:
                    release(slot)

    def inside_s(from_at, until_at):
        return max(0, min(until_at, WINDOW_S) - from_at)

    served, leaked_s = [task for task in tasks if task.started_at is not None], {task.client: 0 for task in tasks}
    for task in served:
        leaked_s[task.client] += inside_s(max(task.started_at, task.leaves_at) + GRACE_S, task.released_at)
    busy_s = sum(inside_s(task.started_at, task.released_at) for task in served)
    return History(slots, [task.request() for task in tasks], polls, leaked_s, busy_s)
