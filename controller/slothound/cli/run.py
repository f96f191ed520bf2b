"""`slothound run` and `slothound resume`."""

import shlex
import sys
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from slothound.cli import options
from slothound.cli.report import report
from slothound.control import interrupts
from slothound.control.workers.options import WorkerOptions
from slothound.errors import EXIT_INTERRUPTED, BadInput, CannotMeasure, SlothoundError

if TYPE_CHECKING:
    from slothound.records.writer import RunWriter
    from slothound.scenario.loading.sweep import Sweep


@options.with_worker_options
def run(
    scenario: Annotated[str, Argument(metavar="SCENARIO", help="A YAML file, or a shipped scenario's name.")],
    url: options.ServerUrl = None,
    model: options.Model = None,
    hf: options.Hf = None,
    sim: options.Sim = None,
    out: options.Out = None,
    overrides: options.Overrides = None,
    influx: options.Influx = None,
    llama_server: options.LlamaServerPath = None,
    monitor_url: options.MonitorUrl = None,
    *,
    worker_options: WorkerOptions,
) -> None:
    """Run a scenario's sweep, and say where the slot time went."""
    interrupts.hold()
    from slothound.records.writer import RunWriter
    from slothound.scenario.loading.loader import load

    sweep = load(scenario, overrides or [], options.target_keys(url, model, hf, sim, monitor_url))
    _refuse_ignored_sweep_keys(sweep, simulated=sim is not None)
    source = str(Path(scenario).absolute()) if Path(scenario).is_file() else scenario
    with closing(RunWriter.claim(out, sweep.base.name)) as writer:
        raise Exit(_measure(sweep, writer, worker_options, sim is not None, llama_server, influx, source))


@options.with_worker_options
def resume(
    folder: Annotated[Path, Argument(metavar="DIR", help="The folder of an interrupted run.")],
    overrides: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="A header's value again, which the folder does not keep."),
    ] = None,
    influx: options.Influx = None,
    llama_server: options.LlamaServerPath = None,
    *,
    worker_options: WorkerOptions,
) -> None:
    """Finish an interrupted run. Cells that are done are not run again."""
    interrupts.hold()
    from slothound.cli.saved_sweep import saved_sweep
    from slothound.records.integrity.damage import intact_folder
    from slothound.records.reader import RunFolder
    from slothound.records.writer import RunWriter

    info = RunFolder(folder).info
    if info.command != "run" or not {"document", "sim", "llama_server"} <= info.options.keys():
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
    with closing(RunWriter(folder)) as writer:
        intact_folder(folder, to_append=True)
        raise Exit(
            _measure(sweep, writer, worker_options, saved["sim"], llama_server or saved["llama_server"], influx, None)
        )


def _refuse_ignored_sweep_keys(sweep: "Sweep", *, simulated: bool) -> None:
    """A swept key that the target does not heed would make every cell the same."""
    from slothound.scenario.target import LAUNCH_KEYS

    attached = all(cell.scenario.server.url for cell in sweep.cells)
    for key in (*sweep.swept, *([sweep.base.search.key] if sweep.base.search else [])):
        block, _, name = key.partition(".")
        if block == "simulator" and not simulated:
            raise sweep.source.error(("sweep", key), "is the simulator's, so every cell would be the same. Use --sim.")
        if block == "server" and name in LAUNCH_KEYS and attached:
            raise sweep.source.error(
                ("sweep", key),
                "is a launch setting, so against a running server every cell would be the same. Use --model or --hf.",
            )


def _measure(
    sweep: "Sweep",
    writer: "RunWriter",
    worker_options: WorkerOptions,
    sim: bool,
    llama_server: str | None,
    influx: str | None,
    source: str | None,
) -> int:
    """`source` is the file or shipped name of a new run's scenario, and None for a run that is resumed."""
    from slothound.control.workers.processes import WorkerProcesses

    scenarios, resuming = [cell.scenario for cell in sweep.cells], source is None
    with closing(WorkerProcesses(worker_options, scenarios)) as processes:  # first, so that they load while we do
        from slothound.locust_bridge.session import session  # isort: skip  # Locust must load before requests

        from slothound.cli.progress import progress
        from slothound.cli.publish import influx_observers
        from slothound.control.run_order import interleaved, run_sweep
        from slothound.scenario.loading.sweep import cell_length_s
        from slothound.servers.manager import TargetOptions

        planned = [] if sweep.base.search else interleaved(sweep)
        lengths_s = {(cell.number, repeat): cell_length_s(cell.scenario) for cell, repeat in planned}
        observers = [progress(lengths_s), *influx_observers(influx)]
        early_exit, message, recorder = None, "", None
        try:
            with session(processes, writer, TargetOptions(sim, llama_server), scenarios, observers) as controller:
                if resuming:
                    controller.resume()
                else:
                    saved = {"workers": worker_options.workers, "remote_workers": worker_options.remote}
                    controller.begin(sweep, "run", saved | {"source": source})
                recorder = controller.recorder
                run_sweep(controller, sweep)
        except KeyboardInterrupt:
            early_exit, message = EXIT_INTERRUPTED, "Interrupted."
        except SlothoundError as error:
            early_exit, message = error.exit_code, str(error)

    # Reports what there is. Why the run ended early comes last, where it is seen.
    writer.check_place()
    if early_exit is None:
        return report(writer.path, recorder)
    if writer.has_attempts:
        with suppress(BadInput):  # records that are damaged cannot be resumed either
            with suppress(CannotMeasure):  # a disk that is too full for the records is too full for this
                report(writer.path, recorder)
            message += f"\nTo finish the sweep: slothound resume {shlex.quote(str(writer.path))}"
        print(flush=True)
    elif not resuming:
        writer.discard()
    print(message, file=sys.stderr)
    return early_exit
