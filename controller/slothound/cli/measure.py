"""What `run`, `tune` and `resume` share: from a sweep to its reports and exit code."""

import shlex
import sys
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from slothound.cli.report import report
from slothound.control.budget import Budget, OutOfTime
from slothound.control.workers.options import WorkerOptions
from slothound.control.workers.processes import WorkerProcesses
from slothound.errors import EXIT_INTERRUPTED, BadInput, CannotMeasure, SlothoundError
from slothound.records.integrity.damage import intact_folder
from slothound.records.writer import RunWriter
from slothound.scenario.loading.loader import load
from slothound.scenario.loading.overrides import parse_override
from slothound.scenario.loading.sweep import Sweep, cell_length_s
from slothound.scenario.target import LAUNCH_KEYS
from slothound.security.header_values import restored
from slothound.text import one_line

if TYPE_CHECKING:
    from slothound.analysis.tuning.model import TuningPlan


def refuse_ignored_sweep_keys(sweep: Sweep, *, simulated: bool) -> None:
    """A swept key that the target does not heed would make every cell the same."""
    servers = [cell.scenario.server for cell in sweep.cells]
    for key in (*sweep.swept, *([sweep.base.search.key] if sweep.base.search else [])):
        block, name, *_ = *key.split("."), ""
        if block == "simulator" and not simulated:
            raise sweep.source.error(("sweep", key), "is the simulator's, so every cell would be the same. Use --sim.")
        if block == "server" and name in LAUNCH_KEYS and not any(server.heeds(name) for server in servers):
            text = "is a launch setting, so against a running server every cell would be the same. Use --model or --hf."
            unused = "is not used by server.command, so every cell would be the same."
            raise sweep.source.error(("sweep", key), text if servers[0].url else unused)


def scenario_source(scenario: str) -> str:
    return str(Path(scenario).absolute()) if Path(scenario).is_file() else scenario


def saved_sweep(folder: Path, options: dict[str, Any], overrides: list[str]) -> Sweep:
    """The one in run.json. Its headers' values come from `overrides` or the scenario's file, if the run had those."""
    given = [dict([parse_override(text)]) for text in overrides]
    if others := [key for (key,) in given if "workload.headers" not in key]:
        raise BadInput(f"--set {one_line(others[0], 120)}: resume takes only header values, since it changes no cell.")
    document, missing = restored(options["document"], given)
    if missing and options.get("source"):
        with suppress(BadInput):  # it is gone, or changed
            document, missing = restored(document, [load(options["source"]).document])
    if missing:
        key = missing[0]
        raise BadInput(
            f"{folder} keeps no header's value, and that of {one_line(key, 120)} is not in {options.get('source')} "
            f"now. Give it as the run had it: slothound resume {shlex.quote(str(folder))} "
            f"--set {shlex.quote(one_line(key, 120))}=VALUE"
        )
    return Sweep.from_document(document, resumed=True)


def measure(
    sweep: Sweep,
    folder: Path | None,
    worker_options: WorkerOptions,
    sim: bool,
    llama_server: str | None,
    influx: str | None,
    budget: Budget,
    source: str | None = None,
    tuning: "TuningPlan | None" = None,
) -> int:
    """`source` is the file or shipped name of a new run's scenario. With none, the run in `folder` is resumed."""
    scenarios, resumed = [cell.scenario for cell in sweep.cells], folder if source is None else None
    with ExitStack() as stack:
        # First, so that a bad option leaves no folder behind, and so that the workers load while we do.
        processes = stack.enter_context(closing(WorkerProcesses(worker_options, scenarios)))
        writer = RunWriter(resumed) if resumed else RunWriter.claim(folder, sweep.base.name)
        stack.callback(writer.close)
        if resumed:
            intact_folder(resumed, to_append=True)
        from slothound.locust_bridge.master import session  # isort: skip  # Locust must load before requests

        from slothound.cli.progress import influx_observers, progress
        from slothound.control.run_order import interleaved, run_sweep
        from slothound.servers.manager import TargetOptions

        planned = [] if sweep.base.search or tuning else interleaved(sweep)
        lengths_s = {(cell.number, repeat): cell_length_s(cell.scenario) for cell, repeat in planned}
        observers = [progress(lengths_s, budget), *influx_observers(influx)]
        early_exit, message, recorder = None, "", None
        target = TargetOptions(sim, llama_server)
        try:
            with session(processes, writer, target, scenarios, observers, budget) as controller:
                saved = {"workers": worker_options.workers, "remote_workers": worker_options.remote, "source": source}
                if resumed:
                    controller.resume()
                recorder = controller.recorder
                if tuning:
                    from slothound.control.tuning.command import tune

                    tune(controller, sweep, tuning, None if resumed else saved)
                else:
                    if resumed:
                        controller.finish_probes(sweep)
                    else:
                        controller.begin(sweep, "run", saved)
                    run_sweep(controller, sweep)
        except KeyboardInterrupt:
            early_exit, message = EXIT_INTERRUPTED, "Interrupted."
        except OutOfTime:
            message = f"The budget ran out. To go on: slothound resume {shlex.quote(str(writer.path))}"
            if not writer.has_attempts:
                early_exit = CannotMeasure.exit_code
                message = "The time ran out before the first cell began, so nothing was measured. Raise --budget."
        except SlothoundError as error:
            early_exit, message = error.exit_code, str(error)

        # Reports what there is. Why the run ended early comes last, where it is seen.
        writer.check_place()
        if tuning and message and writer.has_attempts and early_exit in (None, EXIT_INTERRUPTED):
            # A tuning ends with its line to paste instead.
            to_finish = f"\nTo finish the tuning: slothound resume {shlex.quote(str(writer.path))}"
            print(f"\n{message}{to_finish * bool(early_exit)}", file=sys.stderr, flush=True)
            code = report(writer.path, recorder)
            return early_exit or code
        if early_exit is None:
            code = report(writer.path, recorder)
            if message:
                print(message, file=sys.stderr)
            return code
        if writer.has_attempts:
            with suppress(BadInput):  # records that are damaged cannot be resumed either
                with suppress(CannotMeasure):  # a disk that is too full for the records is too full for this
                    report(writer.path, recorder)
                message += f"\nTo finish the {'tuning' if tuning else 'sweep'}: "
                message += f"slothound resume {shlex.quote(str(writer.path))}"
            print(flush=True)
        elif not resumed:
            writer.discard()
        print(message, file=sys.stderr)
        return early_exit
