"""A run's description as its folder keeps it: with no secret that a server repeated, and no header's value."""

from msgspec.structs import replace

from slothound.header_values import hidden
from slothound.results.records import Attempt, RunInfo, ServerFacts
from slothound.secrets import redacted


def stored_facts(facts: ServerFacts) -> ServerFacts:
    return replace(
        facts,
        model=facts.model and _text(facts.model),
        build=facts.build and _text(facts.build),
        slots_off=facts.slots_off and _text(facts.slots_off),
        command=facts.command and list(map(_text, facts.command)),
        left_out={name: _text(effect) for name, effect in facts.left_out.items()},
        model_slots={_text(model): slots for model, slots in facts.model_slots.items()},
    )


def stored_attempt(attempt: Attempt) -> Attempt:
    return replace(
        attempt,
        settings=hidden(attempt.settings),
        scenario=hidden(attempt.scenario),
        server=stored_facts(attempt.server),
        problems=[replace(problem, message=_text(problem.message)) for problem in attempt.problems],
    )


def stored_info(info: RunInfo) -> RunInfo:
    return replace(info, scenario=hidden(info.scenario), options=hidden(info.options), server=stored_facts(info.server))


def _text(text: str) -> str:
    return redacted(text, headers=False)
