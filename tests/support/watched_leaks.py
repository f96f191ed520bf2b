"""Runs `slothound watch` beside raw-socket traffic, and takes the true size of a leak from llama-server's own log."""

import json
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from types import SimpleNamespace

GRACE_S = 2
_EVENT = re.compile(
    r"^(\d+)\.(\d\d\.\d{3})\.\d{3} .*?(?:task (\d+) \| (processing task|stop processing)|cancel task, id_task = (\d+))",
    re.MULTILINE,
)


@contextmanager
def watching(url, out, *options):
    """From its first reading to the end of the block. Then what it yields has `summary`, `output` and `code`."""
    command = [sys.executable, "-m", "slothound", "watch", "--url", url, "--out", out, *options]
    watch, output = SimpleNamespace(), out.with_suffix(".txt")
    with output.open("w") as file:
        process = subprocess.Popen(list(map(str, command)), stdout=file, stderr=subprocess.STDOUT)
    try:
        deadline = time.monotonic() + 60
        while not any(out.glob("raw/*/sockets.csv")):
            assert process.poll() is None, output.read_text()
            assert time.monotonic() < deadline, output.read_text()
            time.sleep(0.05)
        yield watch
        process.send_signal(signal.SIGTERM)
        watch.code, watch.output = process.wait(60), output.read_text()
        watch.summary = json.loads((out / "summary.json").read_text())
    finally:
        process.kill()
        process.wait()


def true_leaked_s(log, sent, until_at):
    """Slot-seconds beyond the grace period. `sent` is all that the server was asked, which numbers them in order."""
    tasks = {}
    for minutes, seconds, task, event, cancelled in _EVENT.findall(log):
        tasks.setdefault(int(task or cancelled), {})[event] = 60 * int(minutes) + float(seconds)
    # A request that went into a keep-alive connection as the server closed it never became a task.
    sent = [each for each in sent if each.status or each.hung_up or not each.closed_at]
    pairs = zip(sorted(sent, key=lambda each: each.sent_at), (tasks[task] for task in sorted(tasks)), strict=False)
    started = [(request, times) for request, times in pairs if "processing task" in times]
    zero_at = max(request.sent_at - times["processing task"] for request, times in started[:3])
    leaked_s = 0
    for request, times in started:
        from_at = max(request.closed_at, zero_at + times["processing task"]) + GRACE_S
        leaked_s += request.hung_up * max(0, min(zero_at + times.get("stop processing", until_at), until_at) - from_at)
    return leaked_s
