"""Tells each worker its part in an attempt, and fixes the attempt's times once all are ready."""

import math
import secrets
from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from slothound import clock
from slothound.control.preflight.prompts import PromptPreflight, unfit_by_client
from slothound.control.workers.pool import Worker, WorkerPool
from slothound.errors import BadInput, CannotMeasure
from slothound.listening import is_loopback
from slothound.recording.observer import LiveAttempt, Observer
from slothound.records.steps import StepPlan
from slothound.records.types import Attempt, ServerFacts
from slothound.records.worker_messages import AgentSizes, AttemptPlan, ClientShare
from slothound.scenario.loading.sweep import Cell, cell_length_s
from slothound.scenario.model import Scenario
from slothound.security.secrets import API_KEY, secret
from slothound.servers.manager import ReadyServer

PLAN_S = 60
OWN_FILES = 32  # a worker's descriptors that are not connections to the server
ID_RANGE = 100_000_000  # the most request ids that one attempt takes
DRIFT = 100e-6  # between two machines' clocks, in seconds a second
_OPEN_ENDED_S = 600  # the length that is assumed for the drift, where a cell's is not known


class WorkerLost(CannotMeasure):
    """It went before the load began."""


class AttemptSpec(NamedTuple):
    """Which attempt this is, and how it ends."""

    cell: Cell
    repeat: int = 1
    silence_s: tuple[float, float] | None = None  # see `Sampler`
    until: Callable[[], bool] | None = None  # says when to stop; the caller starts the users at `attempt_started`
    enough: Callable[[LiveAttempt], bool] | None = None  # ends the attempt early, and it is valid
    attempt: int = 0  # the controller numbers it
    step: StepPlan | None = None
    launch_line: tuple[str, ...] = ()
    observers: tuple[Observer, ...] = ()  # they follow this attempt alone

    def record(self, server: ServerFacts, seed_base: int) -> Attempt:
        """The attempt, if it starts now."""
        scenario, started_at = self.cell.scenario, clock.now()
        window_s, window_start_at = None if self.until else scenario.window_s(), started_at + scenario.warmup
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
            step=self.step,
            launch_line=list(self.launch_line),
        )


def plan(
    spec: AttemptSpec,
    ready: ReadyServer,
    pool: WorkerPool,
    prompts: PromptPreflight,
    agents: dict[str, AgentSizes],
    run_seed: int,
    send_api_key: bool,
) -> Attempt:
    scenario, workers = spec.cell.scenario, pool.workers
    for worker in workers:
        if send_api_key and secret(API_KEY) and worker.hello and not worker.hello.has_api_key:
            raise BadInput(
                f"Worker {worker} has no {API_KEY}, and secrets are never sent to workers. Set it in that worker's "
                "own environment or, if the server needs no key, unset it here."
            )
    check_open_files(workers, scenario)
    calibrations, document = prompts.calibrations(scenario, ready), scenario.model_dump(mode="json")
    omissions = prompts.fields.omissions(scenario, ready)
    calibrations = {
        name: replace(each, overhead_tokens=each.overhead_tokens + omissions.support[name].added_tokens)
        for name, each in calibrations.items()
    }
    placed = _shares(scenario, len(workers), everywhere=spec.until is not None)
    quotas = _quotas(None if spec.until else scenario.requests, placed)
    # The offset is measured before the attempt, and another machine's clock drifts from there.
    drift_s = DRIFT * (cell_length_s(scenario) or _OPEN_ENDED_S)
    seed_base = 1 + secrets.randbelow(2**31 - ID_RANGE - 1)
    ready.adapter.sampling_ids.expect(seed_base)
    files = {name for client in scenario.clients.values() if (name := client.workload.prompts_key)}
    # Cells share their draws, so that they can be compared. The steps of a search must not share their luck.
    step = f" {spec.cell.settings.get(scenario.search.key)}" if scenario.search and spec.step else ""
    plans = {
        worker: AttemptPlan(
            cell=spec.cell.number,
            attempt=spec.attempt,
            scenario=document,
            url=ready.facts.url,
            model=ready.default_model,
            send_api_key=send_api_key,
            certificates=ready.certificates,
            random_seed=f"{run_seed} {spec.repeat}{step}",
            seed_base=seed_base,
            worker=worker.name,
            index=index,
            workers=len(workers),
            clock_offset_s=worker.clock_offset_s,
            clock_error_s=round(worker.clock_error_s + (drift_s if worker.remote else 0), 6),
            shares=placed[index],
            quota=quotas[index],
            calibrations=calibrations,
            prompt_files={name: prompts.prompt_files[name] for name in files - worker.prompt_files},
            left_out=omissions.by_client,
            api_support=omissions.support,
            agents=agents,
        )
        for index, worker in enumerate(workers)
    }
    for worker, answer in pool.ask(plans, PLAN_S).items():
        if answer is None:
            pool.dismiss(worker)
            raise WorkerLost(f"Worker {worker} was lost before the load began.")
        if answer.error:
            advice = (
                " On another machine, that address is the worker itself: give --url, or server.host, an address "
                "that it can reach."
            ) * (worker.remote and is_loopback(ready.front.address.host) and "cannot reach" in answer.error)
            raise CannotMeasure(
                f"Worker {worker} cannot run cell {spec.cell.number}: {answer.error.removesuffix('.')}.{advice}"
            )
        worker.prompt_files |= files
    exact = all(calibration.exact for calibration in calibrations.values())
    models = {name: ready.facts_of(client.workload).model for name, client in scenario.clients.items()}
    watched = {name: model for name, model in models.items() if model and model in ready.facts.model_slots}
    facts = replace(ready.facts, exact_prompts=exact, left_out=omissions.refused, client_models=watched)
    facts = replace(facts, unfit=unfit_by_client(calibrations))
    if scenario.slots == "ignore":
        facts = replace(facts, slots_off="the scenario says `slots: ignore`")
    return spec.record(facts, seed_base)


def _shares(scenario: Scenario, workers: int, *, everywhere: bool = False) -> list[dict[str, ClientShare]]:
    """Each client is shared out as evenly as it divides. `everywhere`: Locust's dispatcher may put it on any worker."""
    placed: list[dict[str, ClientShare]] = [{} for _ in range(workers)]
    counts, cursor = scenario.user_counts(), 0
    for name, client in scenario.clients.items():
        # A schedule takes one user on each worker, and a backlog stays on one, where its lanes share the items.
        users = min(workers, client.arrivals.max_in_flight) if client.arrivals else counts.get(name, 1)
        step = workers if everywhere else min(workers, users)
        for first in range(step):
            traces = len(range(first, scenario.traces, step))
            placed[(cursor + first) % workers][name] = ClientShare(first, step, len(range(first, users, step)), traces)
        cursor += users
    return placed


def _quotas(requests: int | None, placed: list[dict[str, ClientShare]]) -> list[int | None]:
    """In proportion to each worker's users."""
    if requests is None:
        return [None] * len(placed)
    users = [sum(share.users for share in worker.values()) for worker in placed]
    ends = [requests * sum(users[: index + 1]) // sum(users) for index in range(len(users))]
    return [end - start for start, end in zip([0, *ends], ends, strict=False)]


def check_open_files(workers: list[Worker], scenario: Scenario) -> None:
    """A worker's limit would look like the server's errors. What a schedule of arrivals needs shows only under load."""
    connections = [
        sum(batch.fan_out if (batch := scenario.clients[name].batch) else share.users for name, share in own.items())
        for own in _shares(scenario, len(workers))
    ]
    for worker, needed in zip(workers, connections, strict=True):
        if worker.hello and needed > (room := worker.hello.open_files - OWN_FILES):
            raise CannotMeasure(
                f"Worker {worker} would need {needed:,} connections, but it may open only "
                f"{worker.hello.open_files:,} files. Use --workers {math.ceil(sum(connections) / max(room, 1))}, or "
                f"raise the limit (ulimit -n {needed + OWN_FILES}; on a Mac, also set GEVENT_BACKEND=kqueue)."
            )
