"""`slothound report`: rebuilds a run's summary and reports from its raw records."""

from pathlib import Path


def report(folder: Path) -> int:
    from rich.console import Console

    from slothound.report.outputs import write_reports
    from slothound.report.table import plain
    from slothound.report.terminal import print_summary
    from slothound.results.folder import RunFolder

    summary = write_reports(RunFolder(folder))
    console = Console()
    print_summary(summary, console)
    console.out(plain(f"The reports are in {folder}"), highlight=False)
    return summary.exit_code
