"""What llama-server's own log says of its slots, to hold the ledger against. It needs --log-timestamps --log-prefix.

The log names tasks and not seeds. Tasks are numbered as requests arrive, so the two are paired in order.
"""

import re
from typing import NamedTuple

from support.runs import rows

GRACE_S = 2
_LINE = re.compile(r"^(?:\[ *(\d+)\] )?(\d+)\.(\d\d)\.(\d{3})\.\d{3} \w (.*)", re.MULTILINE)
_EVENTS = {
    "started": re.compile(r"launch_slot_: id +\d+ \| task (\d+) \| processing task"),
    "released": re.compile(r"release: id +\d+ \| task (\d+) \| stop processing"),
    "cancelled": re.compile(r"cancel task, id_task = (\d+)"),
}


class Stay(NamedTuple):
    request: dict
    started_at: float
    released_at: float


def stays(log, requests, shown, port=None):
    """Of one model's `requests`. `shown` maps the seeds that /slots named to tasks; `port` is a router's child."""
    arrivals, tasks = [], {}
    for child, minutes, seconds, milliseconds, text in _LINE.findall(log):
        if child == str(port or ""):
            at = 60 * int(minutes) + int(seconds) + int(milliseconds) / 1000
            arrivals += [at] * ("Chat format" in text)
            for event, pattern in _EVENTS.items():
                if found := pattern.search(text):
                    tasks.setdefault(int(found[1]), {})[event] = at
    sent = sorted((row for row in requests if row["sent_at"]), key=lambda row: row["sent_at"])

    def offsets(first):
        return sorted(row["sent_at"] - at for row, at in zip(sent, arrivals[first:], strict=False))

    # slothound's own preflight requests, before the load and after it, are in the log too.
    first = min(range(len(arrivals) - len(sent) + 1), key=lambda first: offsets(first)[-1] - offsets(first)[0])
    zero_at = offsets(first)[len(sent) // 2]
    tasks = dict(sorted(tasks.items())[first:])
    # Requests that were sent together may have arrived in either order, so the server's own word comes first.
    paired = {shown[row["seed"]]: row for row in sent if row["seed"] in shown}
    rest = [row for row in sent if row["seed"] not in shown]
    paired |= zip(sorted(tasks.keys() - paired.keys()), rest, strict=False)  # a poll that we cut is a task too
    return [
        Stay(paired[task], zero_at + times["started"], zero_at + times["released"])
        for task, times in tasks.items()
        if "started" in times and task in paired
    ]


def true_shares(run, log, ports=None):
    """Shares of slot time in the window of a run with one attempt. `ports` maps each client to its router child."""
    attempt = run.attempts[-1]
    start_at, end_at = attempt["window_start_at"], attempt["window_end_at"]
    shown = {row["seed"]: row["task"] for row in rows(run.path / "slots.csv") if row["seed"]}
    ports = ports or dict.fromkeys(attempt["scenario"]["clients"])
    every = [
        stay
        for port in set(ports.values())
        for stay in stays(log, [row for row in run.all_requests if ports[row["client"]] == port], shown, port)
    ]
    left = [stay for stay in every if stay.request["outcome"] in ("timed_out", "abandoned")]

    def share(stretches):
        inside_s = sum(max(0, min(until, end_at) - max(since, start_at)) for since, until in stretches)
        return inside_s / (attempt["server"]["slots"] * (end_at - start_at))

    def after_the_close(grace_s):
        return share((max(stay.started_at, stay.request["closed_at"]) + grace_s, stay.released_at) for stay in left)

    busy = share(stay[1:] for stay in every)
    return {"busy": busy, "idle": 1 - busy, "orphaned": after_the_close(0), "leaked": after_the_close(GRACE_S)}
