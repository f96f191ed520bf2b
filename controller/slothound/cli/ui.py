"""`slothound ui`, and the way into the same page from Locust's own command line."""

from contextlib import closing, nullcontext
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from slothound.cli import options
from slothound.control import interrupts
from slothound.control.workers.options import WorkerOptions

_PAGE = "The page"


@options.with_worker_options
def ui(
    scenario: Annotated[
        str, Argument(metavar="[SCENARIO]", help="What the form opens with: a YAML file, or a shipped scenario's name.")
    ] = "leak-hunt",
    url: options.ServerUrl = None,
    model: options.Model = None,
    hf: options.Hf = None,
    sim: options.Sim = None,
    out: Annotated[
        Path | None, Option("--out", metavar="DIR", help="Where the run folders go. By default, runs/.")
    ] = None,
    overrides: options.Overrides = None,
    influx: options.Influx = None,
    llama_server: options.LlamaServerPath = None,
    monitor_url: options.MonitorUrl = None,
    web_host: Annotated[
        str,
        Option(metavar="ADDRESS", help="Listen here. Beyond loopback, it asks for a password.", rich_help_panel=_PAGE),
    ] = "127.0.0.1",
    web_port: Annotated[
        int, Option(min=0, max=65535, metavar="N", help="0 picks a free one.", rich_help_panel=_PAGE)
    ] = 8089,
    web_allowed_hosts: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A further name under which it is served. May be repeated.", rich_help_panel=_PAGE),
    ] = None,
    *,
    worker_options: WorkerOptions,
) -> None:
    """Start, resize and stop load from Locust's web UI, and watch the slots.

    With --workers 0, the users run in this process.
    """
    interrupts.hold()
    from slothound.control.workers.processes import WorkerProcesses
    from slothound.scenario.loading.loader import load
    from slothound.servers.launch.commands import key_launched_server

    sweep = load(scenario, overrides or [], options.target_keys(url, model, hf, sim, monitor_url))
    scenarios, processes = [cell.scenario for cell in sweep.cells], None
    if worker_options.workers != 0 or worker_options.remote or worker_options.bind:
        processes = WorkerProcesses(worker_options, scenarios)  # first, so that the workers load while we do
    else:
        key_launched_server(scenarios)
    with closing(processes) if processes else nullcontext():
        from slothound.locust_bridge.ui.serve import serve  # isort: skip  # Locust must load before requests

        from slothound.cli.progress import influx_observers
        from slothound.servers.manager import TargetOptions

        target, outputs = TargetOptions(sim is not None, llama_server), lambda: influx_observers(influx)
        shared = [*(overrides or []), *([f"simulator.profile={sim}"] if sim else [])]
        raise Exit(serve(sweep, shared, target, processes, web_host, web_port, web_allowed_hosts or [], out, outputs))


def extend_locust() -> None:
    from slothound.cli.progress import influx_observers
    from slothound.locust_bridge.ui.locust_command import extend_locust

    extend_locust(influx_observers)
