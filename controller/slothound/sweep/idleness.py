"""Keeps one cell's leftovers out of the next: every cell starts on slots that hold nothing of ours."""

from collections import Counter
from collections.abc import Callable

import gevent

from slothound.errors import CannotMeasure
from slothound.scenario.model import Scenario
from slothound.server.monitor import Look
from slothound.server.stage import Site, Stage
from slothound.sweep.sampler import Sampler

SEED_RANGE = 100_000_000  # the wire seeds of one attempt
_BLIND_WAIT_S = 2.5  # where nothing shows the slots: time for a quiet server to notice closed connections
_STRANGERS_S = 3


class Idleness:
    def __init__(self, note: Callable[[str], None]) -> None:
        self.seed_bases: list[int] = []
        self.last: Look | None = None  # the look on which the next cell starts
        self._note = note
        self._shared = False  # others use this server too, so only our own requests are waited for
        self._waited_in_vain = False

    def _ours(self, look: Look) -> bool:
        seeds = [slot.seed for slot in look.slots if slot.busy and slot.seed is not None]
        return any(0 <= seed - base < SEED_RANGE for seed in seeds for base in self.seed_bases)

    def _settled(self, look: Look) -> bool:
        """A server that does not answer is not waited for: that is a fault of its own."""
        return look.idle or bool(look.poll.error) or (self._shared and not self._ours(look))

    def settle(self, sampler: Sampler, scenario: Scenario, outcomes: Counter[str]) -> None:
        """After a cell. These looks belong to it, and show how long its slots took to come free."""
        if sampler.watches:
            self._waited_in_vain = not sampler.wait_until(self._settled, scenario.server.idle_timeout)
        elif outcomes.keys() & {"abandoned", "timed_out", "cut"}:
            gevent.sleep(_BLIND_WAIT_S)

    def quiet_site(self, stage: Stage, scenario: Scenario) -> Site:
        """Before a cell. A server of our own that stays busy is started again."""
        site, limit_s = stage.prepare(scenario), scenario.server.idle_timeout
        sampler = Sampler(
            site.monitor,
            0,
            0,
            lambda look: None,
            timeout_s=scenario.server.hang_timeout,
            ask_server=scenario.slots == "sample",
        )
        if not self._settled(sampler.look()) and not self._waited_in_vain:
            sampler.wait_until(self._settled, limit_s if self.seed_bases else _STRANGERS_S)
        self.last, self._waited_in_vain = sampler.last, False
        assert self.last
        if self._settled(self.last):
            return site
        if stage.server:
            self._note(
                f"The slots were still busy {limit_s:g} s after the load stopped, so the server is started again"
            )
            stage.reset()
            return self.quiet_site(stage, scenario) if self.seed_bases else stage.prepare(scenario)
        if self._ours(self.last):
            raise CannotMeasure(
                f"The slots never went idle: {limit_s:g} s after the load stopped, the server is still working on "
                "requests of ours. Restart it, or raise server.idle_timeout, and go on with `slothound resume`."
            )
        self._shared = True
        self._note(
            "Others are using this server. Their slot time shows as `foreign`, and their load is in every latency"
        )
        return site
