"""`slothound tune`."""

from typing import Annotated

from typer import Exit, Option

from slothound.cli import options
from slothound.control import interrupts
from slothound.control.workers.options import WorkerOptions


@options.with_worker_options
def tune(
    scenario: options.ScenarioName,
    url: Annotated[str | None, Option(hidden=True)] = None,  # to say why it cannot be tuned
    model: options.Model = None,
    hf: options.Hf = None,
    sim: options.Sim = None,
    budget_time: options.BudgetTime = "15min",
    out: options.Out = None,
    overrides: options.Overrides = None,
    trade_quality: Annotated[
        bool, Option("--trade-quality", help="Also try flags that may change the answers, such as a quantised cache.")
    ] = False,
    influx: options.Influx = None,
    llama_server: options.LlamaServerPath = None,
    *,
    worker_options: WorkerOptions,
) -> None:
    """Find the launch flags that best meet a scenario's gates, and print the line to paste.

    A flag that the scenario sets is pinned: --set server.flags.threads=4. One that it sweeps is tried at those
    values: --set 'sweep.server.flags.batch-size=[128, 512]'.
    """
    interrupts.hold()
    budget = options.budget(budget_time)
    from slothound.cli.measure import measure, refuse_ignored_sweep_keys, scenario_source
    from slothound.control.tuning.baseline import baseline_of, refuse_running_server
    from slothound.scenario.loading.loader import load
    from slothound.scenario.loading.overrides import parse_override

    refuse_running_server(url)
    sweep = load(scenario, overrides or [], options.target_keys(None, model, hf, sim, None))
    set_keys = [parse_override(text)[0] for text in overrides or []]
    baseline, plan = baseline_of(sweep, set_keys, budget.total_s, trade_quality=trade_quality)
    refuse_ignored_sweep_keys(sweep, simulated=sim is not None)
    source = scenario_source(scenario)
    raise Exit(measure(baseline, out, worker_options, sim is not None, llama_server, influx, budget, source, plan))
