"""`slothound audit`."""

import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from slothound.cli import options
from slothound.control import interrupts

Only = Annotated[
    list[str] | None, Option("--only", metavar="CHECK", help="Run only these checks. Repeat it, or use commas.")
]
Thorough = Annotated[bool, Option("--thorough", help="Run what takes long on this server too, and wait for a cap.")]
Disruptive = Annotated[
    bool, Option("--disruptive", help="Go ahead on a server that is in use, and run the checks that can harm others.")
]
BaselineFile = Annotated[
    Path | None, Option("--baseline", metavar="audit.json", help="An earlier result. Only new failures count.")
]
Endpoint = Annotated[
    str | None,
    Option(
        metavar="API", help="The API to go through: chat (the default), messages, responses, ollama or completions."
    ),
]
Context = Annotated[
    int | None,
    Option(
        metavar="TOKENS", min=256, max=10**7, help="The context of one request, for a server that does not tell it."
    ),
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
    endpoint: Endpoint = None,
    context: Context = None,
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
    from slothound.audit.options import REVISION, AuditOptions, base_sweep, read_baseline, selected_checks
    from slothound.control.workers.options import WorkerOptions
    from slothound.control.workers.processes import WorkerProcesses
    from slothound.records.writer import RunWriter

    keys = {**options.target_keys(url, model, hf, sim, monitor_url)}
    if endpoint is not None:
        keys["workload.endpoint"] = endpoint
    base = base_sweep(overrides or [], keys, simulated=sim is not None)
    earlier = read_baseline(baseline, base.base.workload.endpoint) if baseline else None
    # First, so that the worker loads while we do.
    with closing(WorkerProcesses(WorkerOptions(workers=1), [base.base])) as processes:
        from slothound.locust_bridge.master import session  # isort: skip  # Locust must load before requests

        from slothound.audit.checks import CHECKS, LOAD_CHECKS
        from slothound.audit.live import run_audit
        from slothound.audit.reports import publish_audit
        from slothound.cli.progress import influx_observers
        from slothound.recording.observer import Observer
        from slothound.servers.manager import TargetOptions

        class Notes(Observer):
            def note(self, text: str) -> None:
                print(text, file=sys.stderr, flush=True)

        asked = AuditOptions(
            selected_checks(only or [], list(CHECKS)),
            thorough,
            disruptive,
            baseline=str(baseline) if baseline else None,
            known=earlier.failures if earlier else [],
            named=bool(only),
            tests_harm=True,
            revision=REVISION,
            context=context,
            newer_than_baseline=list(LOAD_CHECKS) if earlier and earlier.predates(LOAD_CHECKS) and not only else [],
        )
        observers = [Notes(), *influx_observers(influx)]
        target = TargetOptions(sim is not None, llama_server)
        with closing(RunWriter.claim(out, "audit")) as writer:
            with session(processes, writer, target, [base.base], observers) as controller:
                result = run_audit(controller, base, asked)
            folder = controller.folder
            raise Exit(publish_audit(folder, result, controller.recorder.analyses(folder.attempts())))


def report_audit(path: Path) -> int:
    from slothound.analysis.attempt import analyse_all
    from slothound.audit.replay import replay
    from slothound.audit.reports import publish_audit
    from slothound.records.reader import RunFolder

    folder = RunFolder(path)
    analyses = analyse_all(folder.records())
    return publish_audit(folder, replay(folder, analyses), analyses)
