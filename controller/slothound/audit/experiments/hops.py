"""Which hop loses a hang-up: the gateway or proxy in front, the server behind it, or both.

The hang-up is repeated straight at the server. If that holds the slot by itself, it hides what the hop in front does.
But a server that loses a hang-up only while it is busy does not when it is silent, and there the hop in front shows.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from slothound.audit.experiments.context import AuditContext
from slothound.audit.experiments.evidence_interface import SlotOutcome
from slothound.audit.experiments.hang_up import run_hang_up, slot_outcome
from slothound.audit.experiments.plan import HangUpPlan
from slothound.audit.model import Remedy, ServerUnusable, Unknown
from slothound.audit.remedies import for_front, front_name, server_name
from slothound.errors import SlothoundError
from slothound.records.types import ServerFacts

_MONITOR = "Add --monitor-url with the server's own address to tell which"


class LostAt(NamedTuple):
    front: bool | None  # whether the hop in front loses it; None: that is not known
    server: bool | None
    sentence: str = ""  # follows the evidence

    def remedies(self, facts: ServerFacts, *for_server: Remedy) -> tuple[Remedy, ...]:
        """None for a hop that was seen to pass the hang-up on."""
        suspected = self.front or (self.front is None and not self.server)
        return (*[for_front(facts)] * bool(suspected), *(() if self.server is False else for_server))


def _outcome(audit: AuditContext, plan: HangUpPlan) -> SlotOutcome:
    return slot_outcome(audit, run_hang_up(audit, plan))


def find_hop(
    audit: AuditContext,
    plan: HangUpPlan,
    quiet: HangUpPlan | None = None,
    run: Callable[[AuditContext, HangUpPlan], SlotOutcome] = _outcome,
) -> LostAt:
    """`plan` held its slot. `quiet` is the same kind of request on a silent server, where `plan` is not."""
    scenario = audit.history[0].analysis.attempt.scenario
    monitored = scenario["server"].get("monitor_url")
    reachable = bool(scenario.get("proxy") or monitored not in (None, scenario["server"]["url"]))
    if not audit.options.revision or not (reachable or audit.facts.gateway):
        return LostAt(False, True)
    front, server = front_name(audit.facts), server_name(audit.facts)

    def held(each: HangUpPlan | None, *, direct: bool) -> bool | None:
        if each and (reachable or not direct):
            sent = replace(each, name=f"{each.name}-direct", direct=True) if direct else each
            try:
                return (run if each is plan else _outcome)(audit, sent).held
            except ServerUnusable:
                raise
            except (Unknown, SlothoundError):  # the server may refuse what only its gateway takes
                pass
        return None

    if (by_itself := held(plan, direct=True)) is False:
        cancelled = f"the same request, sent straight to {server}, was cancelled"
        return LostAt(True, False, f". It is {front} that loses the hang-up: {cancelled}")
    when_quiet = held(quiet, direct=False)
    passes_on = f"{front} passes it on while the server is silent"
    if not by_itself:
        if when_quiet is False:
            return LostAt(False, None, f". That points to {server}, since {passes_on}")
        step = "A request sent straight to the server settled nothing" if reachable else _MONITOR
        return LostAt(None, None, f". Either {front} or {server} loses the hang-up. {step}")
    itself = f". It is {server} that loses the hang-up: it also held the same request, sent straight to it"
    if when_quiet is False:
        return LostAt(False, True, f"{itself}, and {passes_on}")
    if when_quiet and held(quiet, direct=True) is False:
        return LostAt(True, True, f"{itself}. But {front} loses it too, even while the server is silent")
    return LostAt(None, True, f"{itself}. Mend that first, to see whether {front} passes it on")
