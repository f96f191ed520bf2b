"""The pool needs nothing of Locust: any channel will do."""

import subprocess
import sys

TOY_CHANNEL = """
import sys, time, msgspec
from slothound import __version__
from slothound.control.controller import Controller
from slothound.control.workers.pool import WorkerPool
from slothound.records.worker_messages import Acknowledgement


class Direct:
    "Two workers that answer at once. The second one's clock is 100 s ahead."
    in_process, ahead_s = False, {"near_1": 0, "far_2": 100}

    def listen(self, receive): self.receive = receive
    def nodes(self): return list(self.ahead_s)
    def is_missing(self, node): return False
    def disconnect(self, node): del self.ahead_s[node]
    def refused_handshakes(self): return 0

    def send(self, node, message):
        answer = Acknowledgement(msgspec.msgpack.decode(message["body"])["number"], time.time() + self.ahead_s[node])
        self.receive(node, {"version": __version__, "body": msgspec.msgpack.encode(answer)})


pool = WorkerPool(Direct())
print([(str(worker), round(worker.clock_offset_s, -1) + 0) for worker in pool.gather(print)])
pool.dismiss(pool.workers[0])
print([str(worker) for worker in pool.gather(print)], "locust" in sys.modules)
"""


def test_workers_join_and_are_dismissed_over_a_channel_that_is_not_locusts():
    done = subprocess.run(
        [sys.executable, "-c", TOY_CHANNEL], stdout=subprocess.PIPE, text=True, timeout=60, check=True
    )
    assert done.stdout.splitlines() == ["[('w1 on near', 0.0), ('w2 on far', -100.0)]", "['w2 on far'] False"]
