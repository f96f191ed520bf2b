"""Tells each worker its part in an attempt, and fixes the attempt's times once all are ready."""

import dataclasses
import secrets
from dataclasses import dataclass

from msgspec.structs import replace

from slothound import clock
from slothound.errors import CannotMeasure
from slothound.results.messages import Plan
from slothound.results.records import Attempt, ServerFacts
from slothound.scenario.model import Scenario
from slothound.scenario.sweep import Cell, cell_length_s
from slothound.server.machine import is_loopback
from slothound.server.stage import Site
from slothound.sweep import placement
from slothound.sweep.briefing import Briefing
from slothound.sweep.fleet import Fleet, Member

PLAN_S = 60
SEED_RANGE = 100_000_000  # the most wire seeds that one attempt takes
DRIFT = 100e-6  # between two machines' clocks, in seconds a second
_OPEN_ENDED_S = 600  # the length that is assumed for the drift, where a cell's is not known


class WorkerLost(CannotMeasure):
    """It went before the load began."""


@dataclass(frozen=True)
class Turn:
    """Which attempt this is."""

    cell: Cell
    attempt: int
    repeat: int
    manual: bool  # Locust's dispatcher places the users, and the caller ends the cell

    def with_scenario(self, scenario: Scenario) -> "Turn":
        return dataclasses.replace(self, cell=dataclasses.replace(self.cell, scenario=scenario))

    def record(self, server: ServerFacts, seed_base: int) -> Attempt:
        """The attempt, if it starts now."""
        scenario, started_at = self.cell.scenario, clock.now()
        window_s, window_start_at = None if self.manual else scenario.window_s(), started_at + scenario.warmup
        return Attempt(
            self.cell.number,
            self.attempt,
            self.repeat,
            self.cell.settings,
            scenario.model_dump(mode="json"),
            server,
            seed_base,
            started_at,
            window_start_at,
            window_end_at=None if window_s is None else window_start_at + window_s,
        )


def plan(turn: Turn, site: Site, fleet: Fleet, briefing: Briefing, run_seed: int, *, send_api_key: bool) -> Attempt:
    scenario, members = turn.cell.scenario, fleet.members
    lexicons, document = briefing.lexicons(scenario, site), scenario.model_dump(mode="json")
    omissions = briefing.fields.omissions(scenario, site)
    placed = placement.shares(scenario, len(members), everywhere=turn.manual)
    quotas = placement.quotas(None if turn.manual else scenario.requests, placed)
    seed_base = 1 + secrets.randbelow(2**31 - SEED_RANGE - 1)
    files = {name for client in scenario.clients.values() if (name := client.workload.prompts)}
    plans = {
        member: Plan(
            cell=turn.cell.number,
            attempt=turn.attempt,
            scenario=document,
            url=site.facts.url,
            model=site.default_model,
            send_api_key=send_api_key,
            certificates=site.certificates,
            random_seed=f"{run_seed} {turn.repeat}",
            seed_base=seed_base,
            worker=member.name,
            index=index,
            workers=len(members),
            clock_offset_s=member.clock_offset_s,
            clock_error_s=_clock_error_s(member, scenario),
            shares=placed[index],
            quota=quotas[index],
            lexicons=lexicons,
            prompt_files={name: briefing.prompt_files[name] for name in files - member.prompt_files},
            left_out=omissions.by_client,
        )
        for index, member in enumerate(members)
    }
    answers = fleet.ask(plans, PLAN_S)
    for member, done in answers.items():
        if done is None:
            fleet.dismiss(member)
            raise WorkerLost(f"Worker {member} was lost before the load began.")
        if done.error:
            advice = (
                " On another machine, that address is the worker itself: give --url, or server.host, an address "
                "that it can reach."
            ) * (member.remote and is_loopback(site.front.address.host) and "cannot reach" in done.error)
            raise CannotMeasure(
                f"Worker {member} cannot run cell {turn.cell.number}: {done.error.removesuffix('.')}.{advice}"
            )
        member.prompt_files |= files
    exact = all(lexicon.exact for lexicon in lexicons.values())
    facts = replace(
        site.facts, exact_prompts=exact, left_out=omissions.refused, client_models=_client_models(scenario, site)
    )
    if scenario.slots == "ignore":
        facts = replace(facts, slots_off="the scenario says `slots: ignore`")
    return turn.record(facts, seed_base)


def _client_models(scenario: Scenario, site: Site) -> dict[str, str]:
    models = {name: site.facts_of(client.workload).model for name, client in scenario.clients.items()}
    return {name: model for name, model in models.items() if model and model in site.facts.model_slots}


def _clock_error_s(member: Member, scenario: Scenario) -> float:
    """The offset is measured before the attempt, and another machine's clock drifts from there."""
    drift_s = DRIFT * (cell_length_s(scenario) or _OPEN_ENDED_S) if member.remote else 0
    return round(member.clock_error_s + drift_s, 6)
