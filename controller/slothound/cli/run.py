"""`slothound run` and `slothound resume`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from slothound.cli import options
from slothound.control import interrupts
from slothound.control.workers.options import WorkerOptions
from slothound.errors import BadInput


@options.with_worker_options
def run(
    scenario: options.ScenarioName,
    url: options.ServerUrl = None,
    model: options.Model = None,
    hf: options.Hf = None,
    sim: options.Sim = None,
    out: options.Out = None,
    overrides: options.Overrides = None,
    influx: options.Influx = None,
    llama_server: Annotated[
        list[str] | None,
        Option(metavar="PATH", help="The program to launch, if it is not on PATH. Repeat it to compare builds."),
    ] = None,
    monitor_url: options.MonitorUrl = None,
    budget_time: options.BudgetTime = None,
    *,
    worker_options: WorkerOptions,
) -> None:
    """Run a scenario's sweep, and say where the slot time went."""
    interrupts.hold()
    budget = options.budget(budget_time)
    from slothound.cli.measure import measure, refuse_ignored_sweep_keys, scenario_source
    from slothound.scenario.loading.loader import load

    target, programs = options.target_keys(url, model, hf, sim, monitor_url), llama_server or []
    sweep = load(scenario, overrides or [], target | ({"sweep.server.binary": programs} if programs[1:] else {}))
    refuse_ignored_sweep_keys(sweep, simulated=sim is not None)
    source = scenario_source(scenario)
    program = next(iter(programs), None)
    raise Exit(measure(sweep, out, worker_options, sim is not None, program, influx, budget, source))


@options.with_worker_options
def resume(
    folder: Annotated[Path, Argument(metavar="DIR", help="The folder of an interrupted run.")],
    overrides: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="A header's value again, which the folder does not keep."),
    ] = None,
    influx: options.Influx = None,
    llama_server: options.LlamaServerPath = None,
    budget_time: options.BudgetTime = None,
    *,
    worker_options: WorkerOptions,
) -> None:
    """Finish an interrupted run or tuning. Cells that are done are not run again."""
    interrupts.hold()
    budget = options.budget(budget_time)
    from slothound.analysis.tuning.model import plan_of
    from slothound.cli.measure import measure, saved_sweep
    from slothound.records.reader import RunFolder

    info = RunFolder(folder).info
    if info.command not in ("run", "tune") or not {"document", "sim", "llama_server"} <= info.options.keys():
        raise BadInput(
            f"{folder} was made by `slothound {info.command}`, which has no sweep to finish. Start it again."
        )
    saved = info.options
    if saved.get("remote_workers") and not (worker_options.remote or worker_options.workers):
        raise BadInput(
            f"{folder} was measured from other machines. Name them again (--ssh, or --bind and --expect-workers), "
            "or choose this one with --workers."
        )
    if worker_options.workers is None and worker_options.remote == bool(saved.get("remote_workers")):
        worker_options = worker_options._replace(workers=saved.get("workers"))
    sweep = saved_sweep(folder, saved, overrides or [])
    program = llama_server or saved["llama_server"]
    plan = plan_of(info) if info.command == "tune" else None
    if plan and budget.total_s is None:
        budget.total_s = plan.budget_s
    raise Exit(measure(sweep, folder, worker_options, saved["sim"], program, influx, budget, tuning=plan))
