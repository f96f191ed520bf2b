"""The commands. Each imports what it needs only when it runs, so that `--help` and `check` start at once."""

import gc
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Exit, Option

from slothound import __version__
from slothound.cli import audit, console, options, report, run, tune, ui, watch
from slothound.errors import EXIT_INTERRUPTED, SlothoundError
from slothound.security.secrets import API_KEY, redacted
from slothound.simulator import PROFILES

GC_THRESHOLD = 50_000  # at the default of 700, collecting takes a tenth of every import and of the ledger's fold

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"slothound {__version__}")
        raise Exit


@app.callback()
def _slothound(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Load for llama-server that shows which client held each slot, and whether anyone was still there.

    Exit codes: 0 done; 1 a gate, check or comparison failed; 2 bad input; 3 could not measure; 130 interrupted.
    """


app.command()(audit.audit)
app.command()(run.run)
app.command()(tune.tune)


@app.command()
def check(
    scenario: options.ScenarioName,
    overrides: options.Overrides = None,
    url: Annotated[str | None, Option(metavar="URL", help="Hold prompt files against this server's context.")] = None,
) -> None:
    """Validate a scenario, list its cells, and describe its prompt files. Sends no load."""
    from slothound.cli.check import check

    check(scenario, overrides or [], url)


app.command()(run.resume)
app.command()(watch.watch)


@app.command("report")
def _report(
    folder: Annotated[Path, Argument(metavar="DIR", help="A run folder, or a trace's CSV file to chart.")],
) -> None:
    """Rebuild a run's summary and reports from its raw records."""
    raise Exit(report.report(folder))


@app.command()
def compare(
    base: Annotated[Path, Argument(metavar="BASE", help="The earlier run's folder.")],
    new: Annotated[Path, Argument(metavar="NEW", help="The later run's folder.")],
    tolerance: Annotated[str, Option(metavar="SHARE", help="A smaller change is never a regression.")] = "5%",
    out: Annotated[Path | None, Option(metavar="DIR", help="Also write the comparison's reports here.")] = None,
) -> None:
    """Compare two runs, and exit 1 on a regression."""
    from slothound.cli.compare import compare

    raise Exit(compare(base, new, options.share(tolerance, "--tolerance"), out))


app.command()(ui.ui)


@app.command()
def publish(
    folder: Annotated[Path, Argument(metavar="DIR", help="A run folder.")],
    influx: Annotated[str, Option(metavar="URL", help="InfluxDB 1.8 or later.")],
) -> None:
    """Send a finished run to InfluxDB. Safe to repeat.

    SLOTHOUND_INFLUX_TOKEN holds the token. SLOTHOUND_INFLUX_BUCKET and SLOTHOUND_INFLUX_ORG default to slothound.
    """
    from slothound.influx.publish import publish

    print(publish(folder, influx))


@app.command()
def files() -> None:
    """Print the folder of the shipped scenarios, dashboards, alert rules and service files."""
    from slothound.shipped_files import shipped

    print(shipped("deploy").parent)


@app.command()
def worker(controller: Annotated[str, Option(metavar="HOST:PORT", help="The controller's --bind address.")]) -> None:
    """Be a worker for a controller on another machine. Both need the same SLOTHOUND_WORKER_SECRET."""
    from slothound.locust_bridge.worker import work

    work(controller)


@app.command()
def sim(
    profile: Annotated[str, Argument(metavar="[PROFILE]", help=", ".join(PROFILES))] = "llama-server",
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="0 picks a free one.")] = 8080,
    host: Annotated[str, Option(metavar="ADDRESS", help=f"Beyond loopback, it needs {API_KEY}.")] = "127.0.0.1",
    truth: Annotated[Path | None, Option(metavar="FILE", help="Log the ground truth here.")] = None,
    overrides: Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Such as parallel=8.")] = None,
) -> None:
    """Run the simulator on its own."""
    from slothound.scenario.loading.overrides import parse_override
    from slothound.simulator.serve import serve
    from slothound.simulator.settings import checked_settings

    serve(checked_settings({"profile": profile, **dict(map(parse_override, overrides or []))}), host, port, truth)


def main() -> None:
    gc.set_threshold(GC_THRESHOLD)
    console.ignore_write_errors()
    try:
        app(options.with_optional_profile(sys.argv[1:]), prog_name="slothound")
    except SlothoundError as error:
        print(redacted(str(error), headers=False), file=sys.stderr)
        sys.exit(error.exit_code)
    except KeyboardInterrupt:
        sys.exit(EXIT_INTERRUPTED)
