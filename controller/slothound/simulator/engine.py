"""The state that all requests share."""

import itertools
from collections.abc import Callable
from typing import BinaryIO

import msgspec

from slothound.simulator.batches import Batches
from slothound.simulator.pacer import Pacer
from slothound.simulator.settings import SimulatorSettings
from slothound.simulator.slots import Slots
from slothound.simulator.truth import RequestEnded, RequestReceived
from slothound.socket_buffers import received_unread_bytes

_FRAME_BYTES = 240
_HIDDEN_FRAMES = 32


def _padding() -> bytes:
    """A comment to go with each token, where a slow reader's socket would otherwise hide a whole answer."""
    size = min(received_unread_bytes() // _HIDDEN_FRAMES - _FRAME_BYTES, 15_000)
    return b"%x\r\n:%b\n\r\n" % (size + 2, b" " * size) if size > 0 else b""


class Engine:
    def __init__(self, settings: SimulatorSettings, truth_file: BinaryIO) -> None:
        self.settings = settings
        self._truth_file = truth_file
        self.slots = Slots(settings.parallel)
        self.pacer = Pacer()
        self.batches = Batches(settings, lambda: self.token_gap_s)
        self.task_ids = itertools.count()
        self.running: dict[int, Callable[[], None]] = {}  # task -> how to end it at shutdown
        self.last_result_at = 0.0  # of any task: a streamed token, a finished answer, /slots or /metrics
        self.token_gap_s = 1 / settings.tokens_per_s
        self.prompt_tokens_total = self.predicted_tokens_total = 0
        self.prompt_total_s = self.predicted_total_s = 0.0
        self._decoding = 0
        self.padding = _padding() if settings.profile == "backpressure" else b""

    def add_decoding(self, change: int) -> None:
        self._decoding += change
        self.token_gap_s = (1 + self.settings.slowdown * max(self._decoding - 1, 0)) / self.settings.tokens_per_s

    def log_truth(self, line: RequestReceived | RequestEnded) -> None:
        self._truth_file.write(msgspec.json.encode(line) + b"\n")

    def shut_down(self) -> None:
        self.slots.queue.clear()  # or the slots freed below would start what waits
        for end in list(self.running.values()):
            end()
