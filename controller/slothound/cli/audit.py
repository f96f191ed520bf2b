"""`slothound audit`."""

import sys
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from slothound.cli import options
from slothound.control import interrupts

if TYPE_CHECKING:
    from slothound.analysis.attempt import AttemptAnalysis
    from slothound.audit.model import AuditResult
    from slothound.records.reader import RunFolder

Only = Annotated[
    list[str] | None, Option("--only", metavar="CHECK", help="Run only these checks. Repeat it, or use commas.")
]
Thorough = Annotated[bool, Option("--thorough", help="Fill socket buffers on a slow server too, and wait for a cap.")]
Disruptive = Annotated[
    bool, Option("--disruptive", help="Go ahead on a server that is in use, and run the check that can hang it.")
]
BaselineFile = Annotated[
    Path | None, Option("--baseline", metavar="audit.json", help="An earlier result. Only new failures count.")
]
AuditOverrides = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="A server.*, simulator.* or workload.* key. May be repeated."),
]


def audit(
    url: options.ServerUrl = None,
    model: options.Model = None,
    hf: options.Hf = None,
    sim: options.Sim = None,
    out: options.Out = None,
    only: Only = None,
    thorough: Thorough = False,
    disruptive: Disruptive = False,
    baseline: BaselineFile = None,
    overrides: AuditOverrides = None,
    influx: options.Influx = None,
    llama_server: options.LlamaServerPath = None,
    monitor_url: options.MonitorUrl = None,
) -> None:
    """Find the ways in which a server can lose capacity, with no scenario to write."""
    interrupts.hold()
    from slothound.audit.options import AuditOptions, base_sweep, known_failures, selected_checks
    from slothound.control.workers.options import WorkerOptions
    from slothound.control.workers.processes import WorkerProcesses
    from slothound.records.writer import RunWriter

    base = base_sweep(overrides or [], options.target_keys(url, model, hf, sim, monitor_url), simulated=sim is not None)
    known = known_failures(baseline) if baseline else []
    # First, so that the worker loads while we do.
    with closing(WorkerProcesses(WorkerOptions(workers=1), [base.base])) as processes:
        from slothound.locust_bridge.session import session  # isort: skip  # Locust must load before requests

        from slothound.audit.checks import CHECKS
        from slothound.audit.live import run_audit
        from slothound.cli.publish import influx_observers
        from slothound.recording.observer import Observer
        from slothound.servers.manager import TargetOptions

        class Notes(Observer):
            def note(self, text: str) -> None:
                print(text, file=sys.stderr, flush=True)

        checks = selected_checks(only or [], list(CHECKS))
        baseline_name = str(baseline) if baseline else None
        asked = AuditOptions(checks, thorough, disruptive, baseline_name, known, named=bool(only), tests_harm=True)
        observers = [Notes(), *influx_observers(influx)]
        with closing(RunWriter.claim(out, "audit")) as writer:
            with session(
                processes, writer, TargetOptions(sim is not None, llama_server), [base.base], observers
            ) as controller:
                result = run_audit(controller, base, asked)
            raise Exit(_publish(controller.folder, result, controller.recorder.analyses(controller.folder.attempts())))


def report_audit(path: Path) -> int:
    from slothound.analysis.attempt import analyse_all
    from slothound.audit.replay import replay
    from slothound.records.reader import RunFolder

    folder = RunFolder(path)
    analyses = analyse_all(folder.records())
    return _publish(folder, replay(folder, analyses), analyses)


def _publish(folder: "RunFolder", result: "AuditResult", analyses: "list[AttemptAnalysis]") -> int:
    from rich.console import Console

    from slothound.audit.reports import print_audit, write_audit
    from slothound.report.table import plain

    console = Console()
    write_audit(folder, result, analyses)
    print_audit(result, console)
    console.out(plain(f"The reports are in {folder.path}"), highlight=False)
    return result.exit_code
