"""What a run advises for an answer that ran on after its hang-up, in the terms of the server and gateway at hand."""

from slothound.records.types import ServerFacts
from slothound.servers.adapters import gateway_remedies_for, remedies_for

_WHICH_HOP = "`slothound audit` with --monitor-url finds the hop that loses the hang-up."


def for_lost_hang_up(facts: ServerFacts, *, stream: bool, cured: bool) -> list[str]:
    """Sentences. `cured`: a cell has measured a cure, so only what would be better than that is said."""
    steps = []
    if setting := gateway_remedies_for(facts).lost_hang_up:
        steps.append(f"{facts.gateway} may not pass the hang-up on. {setting}")
    if not stream and (upgrade := remedies_for(facts).buffered_leak_hint):
        steps.append(upgrade)
    if not (stream or cured):
        steps.append("If you cannot, have the client stream." if steps else "Have the client stream.")
    if facts.gateway:
        steps.append(_WHICH_HOP)
    elif stream and not cured:
        steps.append("Check that every proxy on the way passes a hang-up on: `slothound audit` tests each address.")
    return steps
