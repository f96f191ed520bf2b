"""`slothound watch`."""

import os
import shlex
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from slothound.control import interrupts
from slothound.errors import EXIT_INTERRUPTED, BadInput

if TYPE_CHECKING:
    from slothound.recording.watch.observer import WatchObserver
    from slothound.recording.watch.session import WatchOptions
    from slothound.servers.control_client import ControlClient

DAY_S = 86_400
_BASES = {"": 1000, "b": 1000, "ib": 1024}
_SIZE_UNITS = {letter + unit: base**power for unit, base in _BASES.items() for power, letter in enumerate("kmgt", 1)}


def watch(
    url: Annotated[str, Option("--url", metavar="URL", help="The server's own address. It need not be up yet.")],
    duration: Annotated[
        str | None, Option(metavar="TIME", help="Such as 20min or 7d. By default, until Ctrl-C.")
    ] = None,
    out: Annotated[
        Path | None,
        Option(metavar="DIR", help="The folder; an earlier watch's is added to. By default, a new one under runs/."),
    ] = None,
    log: Annotated[Path | None, Option(metavar="FILE", help="llama-server's log, followed through rotation.")] = None,
    period: Annotated[str, Option(metavar="TIME", help="The length of a period, which gets one verdict.")] = "1h",
    retention: Annotated[str, Option(metavar="TIME", help="How long raw samples are kept. Summaries stay.")] = "14d",
    max_disk: Annotated[str, Option(metavar="SIZE", help="The folder's cap. The oldest raw samples go first.")] = "1GB",
    influx: Annotated[str | None, Option(metavar="URL", help="Also send the watch to InfluxDB.")] = None,
    prometheus_port: Annotated[
        int | None, Option(min=0, max=65535, metavar="N", help="Serve /metrics here. 0 picks a free port.")
    ] = None,
    prometheus_host: Annotated[
        str | None,
        Option(metavar="ADDRESS", help="127.0.0.1 by default. Beyond loopback, it needs SLOTHOUND_PROMETHEUS_TOKEN."),
    ] = None,
    never_sleeps: Annotated[
        bool, Option("--never-sleeps", help="The server has no --sleep-idle-seconds, so poll it also while it is idle.")
    ] = False,
    ca_file: Annotated[str | None, Option(metavar="FILE", help="The authority of an https:// server, in PEM.")] = None,
) -> None:
    """Record what a server's real clients do to it: leaks, freezes, queues and restarts. Sends no load."""
    interrupts.hold()
    from gevent import monkey

    monkey.patch_all()  # before requests loads
    from slothound.cli.report import report_watch
    from slothound.recording.watch.session import WatchSession
    from slothound.records.trace_file import TRACE
    from slothound.records.writer import RunWriter

    asked, control = _checked(duration, period, retention, max_disk, log, never_sleeps), _control(url, ca_file)
    if prometheus_host is not None and prometheus_port is None:
        raise BadInput("--prometheus-host needs --prometheus-port.")
    stopped = False
    with closing(RunWriter.claim(out, "watch", again=True)) as writer:
        with ExitStack() as stack:
            observers = _observers(stack, influx, prometheus_host, prometheus_port)
            session = WatchSession(control, writer, asked, observers)
            try:
                with interrupts.interruptible():
                    session.run()
            except KeyboardInterrupt:
                stopped = True
        if session.folder:
            report_watch(session.folder)
            if (trace := session.folder.path / TRACE).exists():
                print(f"To replay its traffic: slothound run {shlex.quote(str(trace))} --url {control.url}")
    if not stopped:
        session.check_seen()
    elif duration or not session.folder:  # without a duration, a signal is its usual end
        raise Exit(EXIT_INTERRUPTED)


def _checked(
    duration: str | None, period: str, retention: str, max_disk: str, log: Path | None, never_sleeps: bool
) -> "WatchOptions":
    from slothound.formatting import size
    from slothound.recording.watch.session import WatchOptions
    from slothound.recording.watch.store import DiskLimits
    from slothound.report.watched import times
    from slothound.scenario.base import Invalid
    from slothound.scenario.units import TIME_UNITS, Quantity

    days = {**dict.fromkeys(("d", "day", "days"), DAY_S), **dict.fromkeys(("w", "week", "weeks"), 7 * DAY_S)}
    time = Quantity("seconds", {**TIME_UNITS, **days}, "a time, such as 90s, 20min, 1h or 7d")
    space = Quantity("bytes", _SIZE_UNITS, "a size, such as 500MB or 2GB")

    def within(option: str, text: str, quantity: Quantity, least: float, most: float) -> float:
        try:
            value = quantity(text)
        except Invalid as error:
            raise BadInput(f"{option} {error}") from None
        if not least <= value <= most:
            show = times.duration if quantity is time else size
            raise BadInput(f"{option} must be from {show(least)} to {show(most)}, not '{text.strip()}'.")
        return value

    if log and log.exists() and not log.is_file():
        raise BadInput(f"--log: {log} is not a regular file. Name the file that the server writes its log to.")
    return WatchOptions(
        None if duration is None else within("--duration", duration, time, 1, 3650 * DAY_S),
        within("--period", period, time, 2, DAY_S),
        DiskLimits(
            within("--retention", retention, time, 1, 3650 * DAY_S),
            int(within("--max-disk", max_disk, space, 1e6, 1e13)),
        ),
        log and log.absolute(),
        never_sleeps,
    )


def _control(url: str, ca_file: str | None) -> "ControlClient":
    from slothound.scenario.base import Invalid
    from slothound.scenario.target import checked_url
    from slothound.security.tls import read_certificates
    from slothound.servers.control_client import ControlClient

    try:
        return ControlClient(checked_url(url), read_certificates(ca_file, "--ca-file"))
    except Invalid as error:
        raise BadInput(f"--url: {error}") from None


def _observers(stack: ExitStack, influx: str | None, host: str | None, port: int | None) -> "list[WatchObserver]":
    from rich.console import Console

    from slothound.recording.watch.display import WatchLog, WatchView
    from slothound.recording.watch.session import SummaryWriter

    live = sys.stderr.isatty() and not os.environ.get("CI") and os.environ.get("TERM") != "dumb"
    display = WatchView(Console(stderr=True)) if live else WatchLog()
    observers: list[WatchObserver] = [stack.enter_context(closing(each)) for each in (display, SummaryWriter())]
    if port is not None:
        from slothound.recording.prometheus.exporter import PrometheusExporter

        exporter = stack.enter_context(closing(PrometheusExporter(host or "127.0.0.1", port)))
        display.note(f"Prometheus can scrape {exporter.url}")
        observers.append(exporter)
    if influx is not None:
        from slothound.recording.influx_watch import InfluxWatch

        observers.append(stack.enter_context(closing(InfluxWatch(influx))))
    return observers
